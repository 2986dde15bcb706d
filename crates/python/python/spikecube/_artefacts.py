"""Artefacts and bad channels."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import DeviceArray, Traces, like, placed, to_change
from ._checks import index_array, real, whole
from ._stats import covariance


def blank_artefacts(
    raw: NDArray[Any] | DeviceArray,
    filtered: Traces,
    *,
    level: float = 30.0,
    min_loud_channels: int = 24,
    padding: int = 160,
    overwrite: bool = False,
    device: str | None = None,
) -> tuple[Traces, NDArray[np.int64]]:
    """Zeroes `filtered` around each block of 16 samples in which more than half the channels are stuck or loud.

    A channel is stuck where `raw`, the traces before filtering, holds one value throughout the block. It is loud where
    `filtered` passes `level`, whose default suits traces in units of their noise; that takes `min_loud_channels` too.
    `padding` samples, rounded up to blocks, go with it on either side. Gives the traces, and a row ``(start, end)`` for
    each stretch. `overwrite` gives a `DeviceArray` up, to save a copy.
    """
    array = placed(filtered, device)
    rest, ends = _native.blank_artefacts(
        placed(raw, array.device.name),
        array,
        real("level", level),
        whole("min_loud_channels", min_loud_channels),
        whole("padding", padding),
        to_change(filtered, overwrite),
    )
    return like(filtered, rest), ends.reshape(-1, 2)


def find_bad_channels(
    traces: NDArray[Any] | DeviceArray, *, saturated: ArrayLike = (), device: str | None = None
) -> dict[int, str]:
    """The faulty channels of traces that are band-passed but not referenced, each with its fault in words.

    A channel is flat, has under a quarter or over 4 times the median noise, or repeats an earlier one. Filtered traces
    do not show which channels lie at a limit of their sample type: those in `saturated` are reported as such.
    """
    array = placed(traces, device)
    at_limit = np.isin(np.arange(array.shape[0]), index_array("saturated", saturated, array.shape[0]))
    noise = _native.noise_level(array)
    matrix = covariance(DeviceArray(array, array.shape))
    if len(spoilt := np.flatnonzero(~np.isfinite(matrix.diagonal()))):
        raise ValueError(f"channel {spoilt[0]} has a NaN or an infinity: fill those, or leave the channel out")
    faults = _native.channel_faults(noise.tolist(), at_limit.tolist(), matrix)
    return {channel: fault for channel, fault in enumerate(faults) if fault is not None}
