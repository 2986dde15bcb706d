"""Spikes on a probe: detection, snippets and features."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import DeviceArray, Traces, like, placed
from ._checks import flag, indices, numbered, real, real_array, reals, whole
from ._peaks import Peaks, Polarity, heights_of, peaks_of, span


class Neighbourhoods:
    """For each channel, the `max_channels` nearest within `radius_um` on its own shank: itself first, then by distance.

    `positions` is ``[channel, (x, y)]`` in µm, and `shanks` has a label for each channel.
    """

    channels: NDArray[np.int64]
    """``[channel, neighbour]``. A short row ends in -1."""

    def __init__(
        self,
        positions: ArrayLike,
        *,
        radius_um: float = math.inf,
        max_channels: int = 32,
        shanks: ArrayLike | None = None,
    ) -> None:
        points = real_array("positions", positions, 2).astype(np.float64)
        if points.shape[1] != 2:
            raise ValueError(f"positions has the shape {points.shape}: give a row (x, y) for each channel")
        self._near = (
            points.tolist(),
            numbered("shanks", shanks, len(points)),
            real("radius_um", radius_um),
            whole("max_channels", max_channels),
        )
        rows = _native.neighbours(self._near)
        self._width = max(map(len, rows))
        self.channels = np.array([row + [-1] * (self._width - len(row)) for row in rows], np.int64)
        self.channels.flags.writeable = False


def _near(near: Neighbourhoods) -> Any:
    if not isinstance(near, Neighbourhoods):
        raise TypeError(f"near is a {type(near).__name__}: give spikecube.Neighbourhoods(positions)")
    return near._near


def _spikes(array: _native.Array, samples: ArrayLike, channels: ArrayLike) -> tuple[list[int], list[int]]:
    times, mains = indices("samples", samples, array.shape[1]), indices("channels", channels, array.shape[0])
    if len(times) != len(mains):
        raise ValueError(f"{len(times)} samples but {len(mains)} channels: give one of each for every spike")
    return times, mains


def _window(before: int, after: int) -> tuple[int, int]:
    return whole("before", before), whole("after", after)


def detect_spikes(
    traces: NDArray[Any] | DeviceArray,
    heights: ArrayLike,
    near: Neighbourhoods,
    *,
    polarity: Polarity = "negative",
    exclusion: int = 15,
    start: int = 0,
    end: int | None = None,
    device: str | None = None,
) -> Peaks:
    """The `peak_candidates` with no larger one within `exclusion` samples on a neighbour, by time and channel."""
    array = placed(traces, device)
    each, apart = heights_of(array, heights), whole("exclusion", exclusion)
    return peaks_of(array, _native.detect(array, each, _near(near), polarity, apart, span(array, start, end)))


def extract_snippets(
    traces: Traces,
    samples: ArrayLike,
    channels: ArrayLike,
    near: Neighbourhoods,
    *,
    before: int,
    after: int,
    align: bool = False,
    radius: int = 5,
    subtract_mean: bool = False,
    device: str | None = None,
) -> tuple[Traces, NDArray[np.int64]]:
    """Gives ``[kept spike, neighbour, before + after]``, and the indices of the spikes that were kept.

    `align` moves each trough onto sample `before` by less than a sample, with a sinc of ``2 * radius + 1`` taps. A
    spike is dropped if its window, taps included, leaves the traces. A padded neighbour's row is 0.
    """
    array, window = placed(traces, device), _window(before, after)
    options = (flag("align", align), whole("radius", radius), flag("subtract_mean", subtract_mean))
    values, kept = _native.snippets(array, _spikes(array, samples, channels), _near(near), window, *options)
    return like(traces, values, (len(kept), near._width, sum(window))), kept.astype(np.int64)


def fit_basis(
    traces: NDArray[Any] | DeviceArray,
    samples: ArrayLike,
    channels: ArrayLike,
    *,
    before: int,
    after: int,
    components: int,
    device: str | None = None,
) -> NDArray[np.float64]:
    """``[component, before + after]``: the leading right singular vectors of the spikes on their main channels.

    A spike counts only if its window's largest absolute value is at its own sample.
    """
    array, window = placed(traces, device), _window(before, after)
    flat = _native.fit_basis(array, _spikes(array, samples, channels), window, whole("components", components))
    return flat.reshape(-1, sum(window))


def svd_features(
    traces: Traces,
    samples: ArrayLike,
    channels: ArrayLike,
    near: Neighbourhoods,
    basis: ArrayLike,
    *,
    before: int,
    device: str | None = None,
) -> Traces:
    """Projects each spike on the rows of `basis`, on each of its neighbours: ``[spike, component, neighbour]``.

    Past either end of the traces the edge sample repeats. A padded neighbour gives 0.
    """
    array, rows = placed(traces, device), real_array("basis", basis, 2)
    before = whole("before", before, max(rows.shape[1] - 1, 0))
    spikes, window = _spikes(array, samples, channels), (before, rows.shape[1] - before)
    values = _native.features(array, spikes, _near(near), window, reals("basis", rows.ravel()))
    return like(traces, values, (len(spikes[0]), len(rows), near._width))
