"""Spikes on a probe: detection, snippets and features."""

import math
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import DeviceArray, Traces, adopted, like, open_device, placed, uploaded
from ._checks import flag, numbered, one_each, real, real_array, reals, whole
from ._peaks import Peaks, Polarity, heights_of, span
from ._spike_lists import DevicePeaks, columns_of, placed_channels, placed_spikes


def probe_of(positions: ArrayLike, shanks: ArrayLike | None) -> tuple[list[list[float]], list[int]]:
    points = real_array("positions", positions, 2).astype(np.float64)
    if points.shape[1] != 2:
        raise ValueError(f"positions has the shape {points.shape}: give a row (x, y) for each channel")
    return points.tolist(), numbered("shanks", shanks, len(points))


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
        probe = probe_of(positions, shanks)
        self._near = _native.Near((*probe, real("radius_um", radius_um), whole("max_channels", max_channels)))
        rows = self._near.rows()
        self._width = max(map(len, rows))
        self.channels = np.array([row + [-1] * (self._width - len(row)) for row in rows], np.int64)
        self.channels.flags.writeable = False


def native_near(near: Neighbourhoods) -> _native.Near:
    if not isinstance(near, Neighbourhoods):
        raise TypeError(f"near is a {type(near).__name__}: give spikecube.Neighbourhoods(positions)")
    return near._near


def _window(before: int, after: int) -> tuple[int, int]:
    return whole("before", before), whole("after", after)


@overload
def detect_spikes(
    traces: NDArray[Any] | DeviceArray,
    heights: ArrayLike,
    near: Neighbourhoods,
    *,
    polarity: Polarity = "negative",
    exclusion: int = 15,
    start: int = 0,
    end: int | None = None,
    on_device: Literal[False] = False,
    device: str | None = None,
) -> Peaks: ...


@overload
def detect_spikes(
    traces: NDArray[Any] | DeviceArray,
    heights: ArrayLike,
    near: Neighbourhoods,
    *,
    polarity: Polarity = "negative",
    exclusion: int = 15,
    start: int = 0,
    end: int | None = None,
    on_device: Literal[True],
    device: str | None = None,
) -> DevicePeaks: ...


def detect_spikes(
    traces: NDArray[Any] | DeviceArray,
    heights: ArrayLike,
    near: Neighbourhoods,
    *,
    polarity: Polarity = "negative",
    exclusion: int = 15,
    start: int = 0,
    end: int | None = None,
    on_device: bool = False,
    device: str | None = None,
) -> Peaks | DevicePeaks:
    """The `peak_candidates` with no larger one within `exclusion` samples on a neighbour, by time and channel.

    With `on_device` the list stays there, for the operations that take spikes.
    """
    array, stays = placed(traces, device), flag("on_device", on_device)
    each, apart = heights_of(array, heights), whole("exclusion", exclusion)
    spikes, values = _native.detect(array, each, native_near(near), polarity, apart, span(array, start, end))
    found = DevicePeaks(*columns_of(spikes, array.shape), DeviceArray(values, (len(spikes),)))
    return found if stays else Peaks(found.samples.numpy(), found.channels.numpy(), found.values.numpy())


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
    values, kept = _native.snippets(array, placed_spikes(array, samples, channels), native_near(near), window, *options)
    return like(traces, values, (len(kept), near._width, sum(window))), kept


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
    flat = _native.fit_basis(array, placed_spikes(array, samples, channels), window, whole("components", components))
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
    spikes, window = placed_spikes(array, samples, channels), (before, rows.shape[1] - before)
    values = _native.features(array, spikes, native_near(near), window, reals("basis", rows.ravel()))
    return like(traces, values, (len(spikes), len(rows), near._width))


def localize(
    features: NDArray[Any] | DeviceArray,
    channels: ArrayLike,
    near: Neighbourhoods,
    *,
    method: Literal["point_source", "centre_of_mass"] = "point_source",
    device: str | None = None,
) -> NDArray[np.float32]:
    """Each spike's ``(x, y, z, amplitude)``, from its `svd_features` on `near` and its main channel.

    ``z`` is the distance from the probe's plane in µm, or 0 for the centre of mass. The amplitude is that channel's.
    """
    features = adopted("features", features, device)
    is_there = isinstance(features, DeviceArray) and (device is None or features.device == open_device(device).name)
    if not isinstance(features, DeviceArray) or not is_there or features.ndim != 3:
        features = uploaded(real_array("features", features, 3), device)
    table = native_near(near)
    spikes = placed_channels(features._array.device, channels, len(near.channels))
    one_each(features=features, channels=spikes)
    return _native.localize(features._array, features.shape, spikes, table, method).reshape(-1, 4)


def matched_filter(
    traces: Traces,
    positions: ArrayLike,
    waveform: ArrayLike,
    *,
    centre: int,
    sizes_um: ArrayLike,
    shanks: ArrayLike | None = None,
    device: str | None = None,
) -> Traces:
    """Correlates whitened traces with one waveform, under Gaussian footprints that are centred on each channel.

    The waveform's peak is its sample `centre`, and `sizes_um` are the footprints' standard deviations. All are scaled
    to a norm of 1, and the response of largest absolute value is kept. A spike like the waveform gives a positive
    one, so pass it to `detect_spikes` with ``polarity="positive"``.
    """
    response = _native.matched_filter(
        placed(traces, device),
        probe_of(positions, shanks),
        reals("waveform", waveform),
        whole("centre", centre),
        reals("sizes_um", real_array("sizes_um", sizes_um, 0, 1).ravel()),
    )
    return like(traces, response)
