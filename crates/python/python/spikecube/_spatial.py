"""Whitening, and other weighted sums of channels."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import DeviceArray, Traces, like, placed
from ._checks import (
    packed,
    real,
)
from ._spikes import Neighbourhoods, native_near


def whitening_matrix(
    traces: NDArray[Any] | DeviceArray,
    near: Neighbourhoods | None = None,
    *,
    floor: float = 1e-6,
    device: str | None = None,
) -> NDArray[np.float64]:
    """The ``[channel, channel]`` ZCA matrix of the traces: each row from its neighbourhood, or from all channels.

    Each eigenvalue is raised to at least `floor` times their mean. A channel with no variance gets a row of zeros.
    """
    array = placed(traces, device)
    table = None if near is None else native_near(near)
    return _native.whitening(array, table, real("floor", floor)).reshape(array.shape[0], array.shape[0])


def mix_channels(matrix: ArrayLike, traces: Traces, *, device: str | None = None) -> Traces:
    """``matrix @ traces``. Zeros of the matrix cost nothing, and pass on no NaN."""
    mixed = _native.mix_channels(placed(traces, device), packed("matrix", matrix, np.float64, 2))
    return like(traces, mixed, None if mixed.shape[0] == 1 else mixed.shape)


def whiten(
    traces: Traces, near: Neighbourhoods | None = None, *, floor: float = 1e-6, device: str | None = None
) -> Traces:
    """The traces times their own `whitening_matrix`. For many chunks, give one matrix to `mix_channels`."""
    there = DeviceArray(array := placed(traces, device), array.shape)
    return like(traces, mix_channels(whitening_matrix(there, near, floor=floor), there)._array)


def laplacian(traces: Traces, near: Neighbourhoods, *, device: str | None = None) -> Traces:
    """Each channel less the mean of the others in its neighbourhood. One with no others is left as it is."""
    return like(traces, _native.laplacian(placed(traces, device), native_near(near)))
