"""Turning arguments into what the native module takes, with errors that name them."""

import importlib.util
import math
import numbers
from collections.abc import Sized
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Floats = NDArray[np.floating[Any]]

# Positions within an array are 32-bit.
MOST_INDEX = 2**32 - 1
# Differences between the samples of a recording fit a signed 64-bit integer.
MOST_SAMPLE = 2**62
# A seed has 64 bits, and several starts take those that follow it.
MOST_SEED = 2**63 - 1
# DLPack's kDLCPU and kDLCUDAHost.
DLPACK_HOST = 1
_DLPACK_PINNED = 3


def require(module: str, user: str, extra: str | None = None) -> None:
    """Fails, saying how to install it, unless the optional `module` is there."""
    if importlib.util.find_spec(module) is None:
        raise ModuleNotFoundError(f"{user} needs {module}: pip install 'spikecube[{extra or module}]'", name=module)


def whole(name: str, value: Any, most: int = MOST_INDEX) -> int:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or not 0 <= value <= most or value % 1:
        raise ValueError(f"{name} is {value!r}: give a whole number from 0 to {most}")
    return int(value)


def real(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise ValueError(f"{name} is {value!r}: give a number")
    return float(value)


def positive(name: str, value: Any) -> float:
    if not 0 < real(name, value) < math.inf:
        raise ValueError(f"{name} is {value}: give a positive number")
    return float(value)


def flag(name: str, value: object) -> bool:
    """Text such as ``"False"`` is refused, where `bool` would take it for true."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} is {value!r}: give True or False")
    return bool(value)


def whole_or_none(name: str, value: object, most: int = MOST_INDEX) -> int | None:
    return None if value is None else whole(name, value, most)


def refuse_masked(name: str, values: Any) -> None:
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values: fill them first")


def _as_numpy(name: str, values: Any) -> NDArray[Any]:
    if isinstance(values, np.ndarray):
        return np.asarray(values)
    if hasattr(values, "__dlpack_device__") and not hasattr(values, "_downloads_itself"):
        if values.__dlpack_device__()[0] not in (DLPACK_HOST, _DLPACK_PINNED):
            raise ValueError(f"{name} is a tensor on another device: move it to the host first, as with .cpu()")
        if not hasattr(values, "__array__"):
            return np.from_dlpack(values)
    array = np.asarray(values)
    # pandas gives its nullable types, such as Int64, as objects.
    if array.dtype == object and hasattr(values, "isna"):
        if np.any(values.isna()):
            raise ValueError(f"{name} has missing values: fill them first")
        return np.array(array.tolist()).reshape(array.shape)
    return array


def real_array(name: str, values: ArrayLike, *axes: int) -> NDArray[Any]:
    """The values as an array of real numbers, with one of the given numbers of axes."""
    refuse_masked(name, values)
    array = _as_numpy(name, values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} has the dtype {array.dtype}: give real numbers")
    if array.ndim not in axes:
        raise ValueError(f"{name} has the shape {array.shape}: give an array of {' or '.join(map(str, axes))} axes")
    return array


def reals(name: str, values: ArrayLike) -> list[float]:
    listed: list[float] = real_array(name, values, 1).astype(np.float64).tolist()
    return listed


def packed(name: str, values: ArrayLike, dtype: DTypeLike, *axes: int) -> NDArray[Any]:
    """A `real_array` as the native module reads it. One that is so already is not copied."""
    return np.require(real_array(name, values, *axes), dtype, ["C", "A", "E"])


def finite(name: str, values: ArrayLike, dtype: DTypeLike, *axes: int) -> NDArray[Any]:
    """As `packed`, of values that are all finite."""
    array = packed(name, values, dtype, *axes)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} has a NaN or an infinity: leave those out")
    return array


def index_array(name: str, values: ArrayLike, length: int = MOST_INDEX + 1) -> NDArray[Any]:
    """Integers below `length`, as uint32 where that holds them all, else as uint64."""
    array = real_array(name, values, 1)
    if array.size and array.dtype.kind not in "iu":
        raise ValueError(f"{name} has the dtype {array.dtype}: give integers")
    if array.size and not 0 <= int(array.min()) <= int(array.max()) < length:
        raise ValueError(f"{name} runs from {array.min()} to {array.max()}: give values from 0 to {length - 1}")
    return packed(name, array, np.uint32 if length <= MOST_INDEX + 1 else np.uint64, 1)


def indices(name: str, values: ArrayLike, length: int = MOST_INDEX + 1) -> list[int]:
    listed: list[int] = index_array(name, values, length).tolist()
    return listed


def train_of(name: str, samples: ArrayLike, end: int = MOST_SAMPLE) -> NDArray[np.uint64]:
    """The samples of spikes in a whole recording."""
    return index_array(name, samples, end).astype(np.uint64, copy=False)


def one_each(**lists: Sized) -> None:
    """Fails unless the lists, which describe the same spikes, have one length."""
    if len({len(values) for values in lists.values()}) > 1:
        lengths = " but ".join(f"{len(values)} {name}" for name, values in lists.items())
        raise ValueError(f"{lengths}: give one of each for every spike")


def for_each_channel(name: str, values: ArrayLike, channels: int) -> list[float]:
    """One number for each channel, from as many or from one for all."""
    array = real_array(name, values, 0, 1)
    if array.ndim and len(array) != channels:
        raise ValueError(f"{name} has {len(array)} values for {channels} channels: give one for each, or one for all")
    return reals(name, np.broadcast_to(array, channels))


def numbered(name: str, labels: ArrayLike | None, channels: int) -> list[int]:
    """Each channel's label, of any type, as a number from 0. No labels are one group."""
    array = np.zeros(channels) if labels is None else np.asarray(labels)
    if array.shape != (channels,):
        raise ValueError(f"{name} has the shape {array.shape}: give one label for each of the {channels} channels")
    return indices(name, np.unique(array, return_inverse=True)[1])
