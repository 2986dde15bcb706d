"""Devices, and arrays that stay on them."""

import functools
import math
import os
import warnings
from typing import Any, NoReturn, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _native
from ._checks import DLPACK_HOST, Floats, flag, real_array

DEVICE_VARIABLE = "SPIKECUBE_DEVICE"
_MANY_CHANNELS = 1024

_open = functools.cache(_native.Device)


def open_device(name: str | None) -> _native.Device:
    if name is not None and not isinstance(name, str):
        raise ValueError(f"device is {name!r}: give a name such as 'auto', 'host' or 'cuda:0'")
    return _open((os.environ.get(DEVICE_VARIABLE) or "auto") if name is None else name)


def devices() -> list[str]:
    """The names of this machine's devices, in the order in which ``"auto"`` prefers them."""
    return _native.devices()


def release_memory(device: str | None = None) -> None:
    """Gives back the memory that a device keeps for reuse. Arrays that are still alive keep theirs."""
    open_device(device).release_memory()


class DeviceArray:
    """An array of float32 or float64 that stays on a device and never changes. `to_device` makes one.

    Operations on it queue their work and give another. `numpy` downloads it, as does ``numpy.asarray``.
    """

    __slots__ = ("_array", "_shape")
    # Unlike the tensor of another library, it is taken as an argument from any device.
    _downloads_itself = True

    def __init__(self, array: _native.Array, shape: tuple[int, ...]) -> None:
        if not isinstance(array, _native.Array):
            raise TypeError("use spikecube.to_device to make a DeviceArray")
        # The buffer has two axes, and may have spare rows at its end.
        self._array, self._shape = array, shape

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """float32 or float64."""
        return np.dtype(self._array.dtype)

    @property
    def device(self) -> str:
        """The name of its device, such as ``"cuda:0"``."""
        return self._array.device.name

    def numpy(self) -> Floats:
        """Waits for the work that makes it, and downloads it."""
        return self._array.download()[: np.prod(self._shape, dtype=np.int64)].reshape(self._shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a DeviceArray cannot become a NumPy array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        if self.device != "host":
            raise BufferError(
                f"this DeviceArray is on {self.device}, and DLPack serves only the host: pass its .numpy()"
            )
        return DLPACK_HOST, 0

    def __dlpack__(self, **asked: Any) -> Any:
        """Lends the memory of an array on the host, read-only."""
        self.__dlpack_device__()
        view = np.asarray(self._array.lend())[: np.prod(self._shape, dtype=np.int64)].reshape(self._shape)
        # Before its version 1, DLPack could not mark memory as read-only.
        if (asked.get("max_version") or (0, 0))[0] < 1 and asked.get("copy") is not False:
            view = view.copy()
        return view.__dlpack__(**asked)

    def __len__(self) -> int:
        return self._shape[0]

    def __reduce__(self) -> NoReturn:
        raise TypeError("a DeviceArray cannot be pickled: pickle its .numpy()")

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self.device!r})"


# What an operation takes and gives back.
Traces = TypeVar("Traces", NDArray[Any], DeviceArray)


def to_device(traces: ArrayLike, device: str | None = None) -> DeviceArray:
    """Uploads ``[channel, sample]`` traces, or one channel: an array, or any tensor on the host that speaks DLPack.

    float64 and integers of 32 bits or more become float64, and other types float32. A `DeviceArray` is moved, through
    the host, only if another device is named.
    """
    if isinstance(traces, DeviceArray) and (device is None or traces.device == open_device(device).name):
        return traces
    array = real_array("traces", traces, 1, 2)
    if array.ndim == 2 and len(array) > max(_MANY_CHANNELS, array.shape[1]):
        warnings.warn(
            f"traces are [channel, sample], so these are {len(array)} channels of {array.shape[1]} samples: "
            "if they are [sample, channel], as SpikeInterface's are, pass their .T",
            stacklevel=2,
        )
    return uploaded(array, device)


def uploaded(array: NDArray[Any], device: str | None) -> DeviceArray:
    dtype = np.float32 if np.can_cast(array.dtype, np.float32) else np.float64
    matrix = np.require(np.atleast_2d(array), dtype, ["C", "A", "E"])
    matrix = matrix.reshape(len(matrix), math.prod(matrix.shape[1:]))
    return DeviceArray(_native.Array(open_device(device), matrix), array.shape)


def placed(traces: NDArray[Any] | DeviceArray, device: str | None) -> _native.Array:
    """The ``[channel, sample]`` buffer of an operation's input."""
    if isinstance(traces, DeviceArray):
        if traces.ndim > 2:
            raise ValueError(f"traces has the shape {traces.shape}: give an array of 1 or 2 axes")
        if device is not None and traces.device != open_device(device).name:
            raise ValueError(
                f"the traces are on {traces.device}, not on {device}: leave device out, or move them with to_device"
            )
    return to_device(traces, device)._array


def to_change(traces: NDArray[Any] | DeviceArray, overwrite: bool) -> bool:
    """Whether an operation may write in the buffer of `placed`. That of a NumPy array is a copy already."""
    return flag("overwrite", overwrite) or not isinstance(traces, DeviceArray)


def like(traces: Traces, result: _native.Array, shape: tuple[int, ...] | None = None) -> Traces:
    """A result in the kind of array that `traces` came in, and unless `shape` is given with as many axes."""
    array = DeviceArray(result, shape or result.shape[-np.ndim(traces) :])
    return cast(Any, array if isinstance(traces, DeviceArray) else array.numpy())  # type: ignore[no-any-return]
