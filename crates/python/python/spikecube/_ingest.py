"""From frames as they are stored to traces on a device."""

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._arrays import DeviceArray, open_device
from ._checks import for_each_channel, indices, packed, real_array

_STORED = ("int16", "uint16", "int32", "float32")
# The native module counts a uint16 from here.
_UINT16_ZERO = 32768


def frames_to_device(
    frames: ArrayLike,
    *,
    columns: ArrayLike | None = None,
    offset: ArrayLike = 0.0,
    gain: ArrayLike = 1.0,
    device: str | None = None,
) -> DeviceArray:
    """The float32 traces ``((frames[:, columns] - offset) * gain).T`` of ``[sample, column]`` frames.

    The frames, of int16, uint16, int32 or float32, are uploaded as they are and converted on the device. `offset` and
    `gain` have one value for each of the `columns`, or one for all.
    """
    stored = real_array("frames", frames, 2)
    if stored.dtype.name not in _STORED:
        raise ValueError(f"frames has the dtype {stored.dtype}: give one of {', '.join(_STORED)}, or use to_device")
    taken = indices("columns", np.arange(stored.shape[1]) if columns is None else columns, stored.shape[1])
    zero = _UINT16_ZERO if stored.dtype.name == "uint16" else 0
    offsets = [value - zero for value in for_each_channel("offset", offset, len(taken))]
    channels = list(zip(taken, offsets, for_each_channel("gain", gain, len(taken))))
    traces = _native.ingest(open_device(device), packed("frames", stored, stored.dtype.name, 2), channels)
    return DeviceArray(traces, traces.shape)
