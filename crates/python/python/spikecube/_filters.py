"""Operations from traces to traces."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import Traces, like, placed, to_change
from ._checks import (
    flag,
    for_each_channel,
    index_array,
    indices,
    numbered,
    packed,
    positive,
    real,
    real_array,
    reals,
    whole,
)

Edge = Literal["zero", "nearest", "symmetric", "even", "odd", "wrap"]


def _sections(sos: ArrayLike) -> list[list[float]]:
    array = real_array("sos", sos, 2)
    if array.shape[1] != 6:
        raise ValueError(f"sos has the shape {array.shape}: give rows [b0, b1, b2, a0, a1, a2]")
    return [reals("sos", row) for row in array]


def sosfiltfilt(
    sos: ArrayLike, traces: Traces, *, edge: Edge = "odd", padding: int | None = None, device: str | None = None
) -> Traces:
    """Filters forward and backward, as SciPy does. `edge` and `padding` are its ``padtype`` and ``padlen``."""
    sections = _sections(sos)
    if padding is None:
        first_order = min(sum(row[2] == 0 for row in sections), sum(row[5] == 0 for row in sections))
        padding = 3 * (2 * len(sections) + 1 - first_order)
    return like(traces, _native.zero_phase(placed(traces, device), sections, edge, whole("padding", padding)))


class CausalFilter:
    """Filters the consecutive chunks of one stream, and keeps its state on the device between them.

    Before the first sample came zeros or, with `steady`, that sample for ever. All chunks have the device, dtype and
    channels of the first.
    """

    def __init__(self, sos: ArrayLike, *, steady: bool = False, device: str | None = None) -> None:
        self._sections, self._steady, self._device = _sections(sos), flag("steady", steady), device
        self._stream: _native.Causal | None = None

    def __call__(self, chunk: Traces) -> Traces:
        """Filters the next chunk."""
        array = placed(chunk, self._device)
        if self._stream is None:
            self._stream = _native.Causal(array, self._sections, self._steady)
        return like(chunk, self._stream.apply(array))


def sosfilt(sos: ArrayLike, traces: Traces, *, steady: bool = False, device: str | None = None) -> Traces:
    """Filters forward, as SciPy does: one chunk of a `CausalFilter`."""
    return CausalFilter(sos, steady=steady, device=device)(traces)


def convolve(
    traces: Traces, taps: ArrayLike, *, centre: int | None = None, edge: Edge = "zero", device: str | None = None
) -> Traces:
    """``y[t] = sum(taps[k] * x[t - k + centre])``: by default SciPy's ``"same"``, and at a centre of 0 ``lfilter``."""
    listed = reals("taps", taps)
    centre = max(len(listed) - 1, 0) // 2 if centre is None else whole("centre", centre)
    return like(traces, _native.fir(placed(traces, device), listed, centre, True, edge))


def correlate(
    traces: Traces, taps: ArrayLike, *, centre: int | None = None, edge: Edge = "zero", device: str | None = None
) -> Traces:
    """``y[t] = sum(taps[k] * x[t + k - centre])``, a matched filter. The default centre is ``len(taps) // 2``."""
    listed = reals("taps", taps)
    centre = len(listed) // 2 if centre is None else whole("centre", centre)
    return like(traces, _native.fir(placed(traces, device), listed, centre, False, edge))


def gaussian_filter(traces: Traces, sigma: float, *, edge: Edge = "symmetric", device: str | None = None) -> Traces:
    """Smooths with a Gaussian of `sigma` samples: ``scipy.ndimage.gaussian_filter1d``."""
    return like(traces, _native.gaussian(placed(traces, device), real("sigma", sigma), edge))


def median_filter(traces: Traces, window: int, *, edge: Edge = "symmetric", device: str | None = None) -> Traces:
    """The median of the odd `window` of samples around each sample."""
    return like(traces, _native.median(placed(traces, device), whole("window", window), edge))


def teager_kaiser(traces: Traces, lag: int = 1, *, edge: Edge = "nearest", device: str | None = None) -> Traces:
    """The energy ``x[t]**2 - x[t - lag] * x[t + lag]``."""
    return like(traces, _native.teager_kaiser(placed(traces, device), whole("lag", lag), edge))


def common_reference(
    traces: Traces,
    operator: Literal["median", "average"] = "median",
    *,
    groups: ArrayLike | None = None,
    masked: ArrayLike = (),
    overwrite: bool = False,
    device: str | None = None,
) -> Traces:
    """Subtracts each group's median or average. `groups` labels every channel; the `masked` ones do not vote.

    A channel that votes alone in its group becomes zeros. `overwrite` gives a `DeviceArray` up, to save a copy.
    """
    array = placed(traces, device)
    labels = numbered("groups", groups, array.shape[0])
    return like(
        traces, _native.reference(array, operator, labels, indices("masked", masked), to_change(traces, overwrite))
    )


def resample(
    traces: Traces, up: int, down: int, *, taps: ArrayLike | None = None, edge: Edge = "zero", device: str | None = None
) -> Traces:
    """Resamples to ``up / down`` times the rate: SciPy's ``resample_poly``, with `taps` for its ``window``.

    Unlike there, `taps` are applied also where `up` equals `down`.
    """
    listed = None if taps is None else reals("taps", taps)
    return like(traces, _native.resample(placed(traces, device), whole("up", up), whole("down", down), listed, edge))


def decimate(traces: Traces, factor: int, *, kind: Literal["iir", "fir"] = "iir", device: str | None = None) -> Traces:
    """A zero-phase low-pass, then one sample in every `factor`: SciPy's ``decimate``."""
    return like(traces, _native.decimate(placed(traces, device), whole("factor", factor), kind))


def delay(
    traces: Traces, delays: ArrayLike, *, radius: int = 5, edge: Edge = "nearest", device: str | None = None
) -> Traces:
    """``y(t) = x(t - delay)``, in samples and for each channel, by a windowed sinc of ``2 * radius + 1`` taps."""
    array = placed(traces, device)
    each = for_each_channel("delays", delays, array.shape[0])
    return like(traces, _native.delay(array, each, whole("radius", radius), edge))


def template_filter(
    traces: Traces,
    template: ArrayLike,
    events: ArrayLike,
    *,
    centre: int,
    max_lag: int = 8,
    scale: bool = True,
    overwrite: bool = False,
    device: str | None = None,
) -> tuple[Traces, NDArray[np.int64], NDArray[np.bool_]]:
    """Subtracts a ``[channel, sample]`` template, whose sample `centre` lies at each of the `events`, in their order.

    Each event takes the lag within ``max_lag`` that fits best and, with `scale`, a factor of at least 0 for each
    channel. Gives the traces, each event's lag, and whether it was fitted: one is left alone, with the lag 0, if the
    template lies inside the traces at no lag, or meets a NaN. `overwrite` gives a `DeviceArray` up, to save a copy.
    """
    matrix = np.atleast_2d(packed("template", template, np.float64, 1, 2))
    rest, lags, fitted = _native.subtract_template(
        placed(traces, device),
        matrix,
        whole("centre", centre),
        index_array("events", events),
        whole("max_lag", max_lag),
        flag("scale", scale),
        to_change(traces, overwrite),
    )
    return like(traces, rest), lags, fitted


def subtract_tones(
    traces: Traces,
    frequencies_hz: ArrayLike,
    *,
    sample_rate: float,
    step: int,
    overwrite: bool = False,
    device: str | None = None,
) -> Traces:
    """Fits a sinusoid of each frequency to each channel, and subtracts it. Unlike a notch, this does not ring.

    Size and phase are measured every `step` samples, which should hold many periods. Traces of up to two steps are
    left as they are. `overwrite` gives a `DeviceArray` up, to save a copy.
    """
    rest = _native.subtract_tones(
        placed(traces, device),
        reals("frequencies_hz", real_array("frequencies_hz", frequencies_hz, 0, 1).ravel()),
        positive("sample_rate", sample_rate),
        whole("step", step),
        to_change(traces, overwrite),
    )
    return like(traces, rest)


def settling(sos: ArrayLike, tolerance: float) -> int:
    """The margin of samples that makes the error of a filtered chunk about `tolerance` of the signal's range.

    After so many, the rest of the impulse response, summed in absolute value, is at most that share of the whole.
    """
    return _native.settling(_sections(sos), positive("tolerance", tolerance))


def sinc_taps(shift: float, radius: int = 5) -> NDArray[np.float64]:
    """The ``2 * radius + 1`` taps with which `correlate` reads ``x(t + shift)``, for a shift from -0.5 to 0.5."""
    return _native.sinc_taps(real("shift", shift), whole("radius", radius))
