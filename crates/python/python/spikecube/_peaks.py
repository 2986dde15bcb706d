"""Peaks of each channel. Lists come back as NumPy arrays, wherever the traces are."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import DeviceArray, placed
from ._checks import Floats, flag, for_each_channel, real, whole, whole_or_none

Polarity = Literal["negative", "positive", "both"]
Bounds = float | tuple[float | None, float | None] | None


class Peaks(NamedTuple):
    """Each peak's sample and channel, and the trace's value there."""

    samples: NDArray[np.int64]
    channels: NDArray[np.int64]
    values: Floats


class FoundPeaks(NamedTuple):
    """As `Peaks`, with each one's prominence, and width in samples."""

    samples: NDArray[np.int64]
    channels: NDArray[np.int64]
    values: Floats
    prominences: Floats
    widths: Floats


def peaks_of(array: _native.Array, listed: tuple[NDArray[np.uint32], NDArray[np.uint32], Floats]) -> Peaks:
    # Signed, so that `samples - before` does not wrap.
    return Peaks(listed[0].astype(np.int64), listed[1].astype(np.int64), listed[2].astype(array.dtype))


def span(array: _native.Array, start: int, end: int | None) -> tuple[int, int]:
    return whole("start", start), array.shape[1] if end is None else whole("end", end)


def heights_of(array: _native.Array, heights: ArrayLike) -> list[float]:
    each = for_each_channel("heights", heights, array.shape[0])
    for channel, height in enumerate(each):
        if math.isnan(height):
            raise ValueError(f"the height of channel {channel} is NaN, as is the noise level of a trace that holds one")
        if -math.inf < height < 0:
            raise ValueError(f"the height of channel {channel} is {height}: give its size, and the sign as polarity")
    return each


def noise_level(traces: NDArray[Any] | DeviceArray, *, device: str | None = None) -> Floats:
    """Each channel's median absolute deviation over 0.6745: the standard deviation of the noise under the spikes."""
    array = placed(traces, device)
    return _native.noise_level(array).astype(array.dtype)


def peak_candidates(
    traces: NDArray[Any] | DeviceArray,
    heights: ArrayLike,
    *,
    polarity: Polarity = "negative",
    start: int = 0,
    end: int | None = None,
    device: str | None = None,
) -> Peaks:
    """The local extremes from sample `start` to before `end` that reach their channel's height, by channel and time.

    A minimum must reach ``-height``, and a height of ``-inf`` takes all. A plateau counts at its first sample, unlike
    in `find_peaks`.
    """
    array = placed(traces, device)
    each = heights_of(array, heights)
    return peaks_of(array, _native.candidates(array, each, polarity, span(array, start, end)))


def _bounds(name: str, bounds: Bounds) -> tuple[float, float]:
    if not isinstance(bounds, tuple) and np.ndim(np.array(bounds, object)):
        raise ValueError(f"{name} is an array: give one least value for all samples, or the tuple (least, most)")
    pair: Any = bounds if isinstance(bounds, tuple) else (bounds, None)
    if len(pair) != 2:
        raise ValueError(f"{name} is {bounds!r}: give the least, or (least, most)")
    return -math.inf if pair[0] is None else real(name, pair[0]), math.inf if pair[1] is None else real(name, pair[1])


def find_peaks(
    traces: NDArray[Any] | DeviceArray,
    *,
    height: Bounds = None,
    distance: float | None = None,
    prominence: Bounds = None,
    width: Bounds = None,
    wlen: int | None = None,
    rel_height: float = 0.5,
    minima: bool = False,
    device: str | None = None,
) -> FoundPeaks:
    """SciPy's ``find_peaks`` on each channel, by channel and time. A condition is a least value or ``(least, most)``.

    With `minima` the conditions apply to the negated traces. Of two equal peaks within `distance`, SciPy may keep the
    other.
    """
    array = placed(traces, device)
    bounds = (_bounds("height", height), _bounds("prominence", prominence), _bounds("width", width))
    apart = 1 if distance is None else whole("distance", np.ceil(real("distance", distance)).item())
    listed, prominences, widths = _native.find_peaks(
        array, flag("minima", minima), bounds, apart, whole_or_none("wlen", wlen), real("rel_height", rel_height)
    )
    return FoundPeaks(*peaks_of(array, listed), prominences.astype(array.dtype), widths.astype(array.dtype))
