"""Lists of spikes that stay on a device."""

from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _native
from ._arrays import DeviceArray, open_device
from ._checks import index_array, one_each, packed, real_array


class DeviceIndices:
    """The samples or the channels of spikes on a device. Given both, an operation there uploads and checks nothing."""

    def __init__(self, spikes: _native.SpikeList, is_channels: bool, end: int) -> None:
        self._spikes = spikes
        self._is_channels = is_channels
        # Every value is below this.
        self._end = end

    def numpy(self) -> NDArray[np.int64]:
        """Downloads them."""
        return self._spikes.download(self._is_channels).astype(np.int64)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("DeviceIndices cannot become a NumPy array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __len__(self) -> int:
        return len(self._spikes)

    def __reduce__(self) -> NoReturn:
        raise TypeError("DeviceIndices cannot be pickled: pickle their .numpy()")


class DevicePeaks(NamedTuple):
    """As `Peaks`, on a device."""

    samples: DeviceIndices
    channels: DeviceIndices
    values: DeviceArray


def columns_of(spikes: _native.SpikeList, shape: tuple[int, int]) -> tuple[DeviceIndices, DeviceIndices]:
    """The samples and channels of spikes that lie within traces of `shape`."""
    return DeviceIndices(spikes, False, shape[1]), DeviceIndices(spikes, True, shape[0])


def spikes_to_device(
    samples: ArrayLike, channels: ArrayLike, device: str | None = None
) -> tuple[DeviceIndices, DeviceIndices]:
    """Uploads the samples and channels of spikes once, for several operations."""
    times, mains = index_array("samples", samples), index_array("channels", channels)
    one_each(samples=times, channels=mains)
    shape = int(mains.max(initial=0)) + 1, int(times.max(initial=0)) + 1
    return columns_of(_native.SpikeList(open_device(device), times, mains, shape), shape)


def _held(values: object, is_channels: bool, end: int, device: _native.Device) -> _native.SpikeList | None:
    """The list that `values` are this column of, if it is on the device and known to be in range."""
    if not isinstance(values, DeviceIndices) or values._is_channels != is_channels or values._end > end:
        return None
    return values._spikes if values._spikes.device.name == device.name else None


def _column(name: str, values: ArrayLike, end: int) -> NDArray[Any]:
    """Indices for a `SpikeList`, which checks and narrows NumPy's usual type as it uploads."""
    array = real_array(name, values, 1)
    return packed(name, array, np.int64, 1) if array.dtype == np.int64 else index_array(name, array, end)


def placed_spikes(traces: _native.Array, samples: ArrayLike, channels: ArrayLike) -> _native.SpikeList:
    """Spikes within the traces, on their device."""
    held = _held(samples, False, traces.shape[1], traces.device)
    if held is not None and held is _held(channels, True, traces.shape[0], traces.device):
        return held
    times, mains = _column("samples", samples, traces.shape[1]), _column("channels", channels, traces.shape[0])
    one_each(samples=times, channels=mains)
    return _native.SpikeList(traces.device, times, mains, traces.shape)


def placed_channels(device: _native.Device, channels: ArrayLike, end: int) -> _native.SpikeList:
    """A list for an operation that reads only its channels."""
    if (held := _held(channels, True, end, device)) is not None:
        return held
    mains = _column("channels", channels, end)
    return _native.SpikeList(device, np.zeros(len(mains), np.uint32), mains, (end, 1))
