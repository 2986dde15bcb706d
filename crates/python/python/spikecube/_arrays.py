"""Devices, and arrays that stay on them."""

import functools
import math
import os
import warnings
from typing import Any, NoReturn, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _native
from ._checks import DLPACK_HOST, Floats, flag, packed, real_array
from ._dlpack import DLPACK_CUDA, copy_of, cuda_device_of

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


def synchronize(device: str | None = None) -> None:
    """Waits for a device's queued work, as a timing must. Results are right without it."""
    open_device(device).synchronize()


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
        backend, _, index = self.device.partition(":")
        if backend not in ("host", "cuda"):
            raise BufferError(
                f"this DeviceArray is on {self.device}, and DLPack serves the host and CUDA: pass its .numpy()"
            )
        return (DLPACK_HOST, 0) if backend == "host" else (DLPACK_CUDA, int(index))

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Lends the memory, read-only. It waits for the work that makes the array, which then suits any `stream`."""
        if dl_device == (DLPACK_HOST, 0) and self.device != "host" and copy is not False:
            return self.numpy().__dlpack__()
        own = self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) != own:
            raise BufferError(f"this DeviceArray is on {self.device}, and cannot be lent on another device")
        versioned = max_version is not None and max_version[0] >= 1
        if copy is None:
            # Before its version 1, DLPack could not mark memory as read-only. On CUDA that is how JAX asks.
            copy = not versioned and self.device == "host"
        return _native.to_dlpack(self._array, self._shape, versioned, bool(copy))

    def __len__(self) -> int:
        return self._shape[0]

    def __reduce__(self) -> NoReturn:
        raise TypeError("a DeviceArray cannot be pickled: pickle its .numpy()")

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self.device!r})"


# What an operation takes and gives back.
Traces = TypeVar("Traces", NDArray[Any], DeviceArray)


def to_device(traces: ArrayLike, device: str | None = None) -> DeviceArray:
    """Uploads ``[channel, sample]`` traces, or one channel: an array, or a tensor that speaks DLPack.

    float64 and integers of 32 bits or more become float64, and other types float32. A CUDA tensor, which must be of
    those two types and contiguous, is copied within its device. A `DeviceArray` is moved, through the host, only if
    another device is named.
    """
    if isinstance(traces, DeviceArray) and (device is None or traces.device == open_device(device).name):
        return traces
    if cuda_device_of(traces):
        return _warn_if_transposed(adopted("traces", traces, device))
    return _warn_if_transposed(uploaded(real_array("traces", traces, 1, 2), device))


def points_to_device(points: ArrayLike, device: str | None = None) -> DeviceArray:
    """As `to_device`, of ``[point, dimension]`` or ``[set, point, dimension]``, for k-means and mixtures."""
    there = adopted("points", points, device)
    if isinstance(there, DeviceArray) and (device is None or there.device == open_device(device).name):
        return there
    return uploaded(packed("points", there, np.float32, 2, 3), device)


def _warn_if_transposed(array: DeviceArray) -> DeviceArray:
    if array.ndim == 2 and len(array) > max(_MANY_CHANNELS, array.shape[1]):
        warnings.warn(
            f"traces are [channel, sample], so these are {len(array)} channels of {array.shape[1]} samples: "
            "if they are [sample, channel], as SpikeInterface's are, pass their .T",
            stacklevel=3,
        )
    return array


def adopted(name: str, values: Any, device: str | None) -> Any:
    """Another library's CUDA tensor as a `DeviceArray`, and anything else as it is."""
    if (own := cuda_device_of(values)) is None:
        return values
    if device is not None and open_device(device).name != own:
        raise ValueError(
            f"{name} is a tensor on another device, {own} and not {device}: "
            "leave device out, or move it first, as with .cpu()"
        )
    try:
        there = open_device(own)
    except (ValueError, RuntimeError) as cause:
        raise ValueError(f"{name} is a tensor on another device ({cause}): move it first, as with .cpu()") from cause
    array, shape = copy_of(name, values, there)
    if not shape:
        raise ValueError(f"{name} has the shape (): give an array of 1 or more axes")
    return DeviceArray(array, shape)


def uploaded(array: NDArray[Any], device: str | None) -> DeviceArray:
    dtype = np.float32 if np.can_cast(array.dtype, np.float32) else np.float64
    matrix = np.require(np.atleast_2d(array), dtype, ["C", "A", "E"])
    matrix = matrix.reshape(len(matrix), math.prod(matrix.shape[1:]))
    return DeviceArray(_native.Array(open_device(device), matrix), array.shape)


def placed(traces: NDArray[Any] | DeviceArray, device: str | None) -> _native.Array:
    """The ``[channel, sample]`` buffer of an operation's input."""
    if isinstance(traces, DeviceArray) and device is not None and traces.device != open_device(device).name:
        raise ValueError(
            f"the traces are on {traces.device}, not on {device}: leave device out, or move them with to_device"
        )
    there = to_device(traces, device)
    if there.ndim > 2:
        raise ValueError(f"traces has the shape {there.shape}: give an array of 1 or 2 axes")
    return there._array


def to_change(traces: NDArray[Any] | DeviceArray, overwrite: bool) -> bool:
    """Whether an operation may write in the buffer of `placed`. That of any other array is a copy already."""
    return flag("overwrite", overwrite) or not isinstance(traces, DeviceArray)


def like(traces: Traces, result: _native.Array, shape: tuple[int, ...] | None = None) -> Traces:
    """A result in the kind of array that `traces` came in, and unless `shape` is given with as many axes."""
    array = DeviceArray(result, shape or result.shape[-np.ndim(traces) :])
    stays = isinstance(traces, DeviceArray) or cuda_device_of(traces)
    return cast(Any, array if stays else array.numpy())  # type: ignore[no-any-return]
