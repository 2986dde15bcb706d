"""Taking the CUDA tensors of other libraries."""

from typing import Any

from . import _native

# DLPack's kDLCUDA.
DLPACK_CUDA = 2
# The protocol's name for the legacy default stream, on which the copy is made.
_LEGACY_STREAM = 1


def cuda_device_of(values: Any) -> str | None:
    """The device of another library's CUDA tensor; None for anything else."""
    if not hasattr(values, "__dlpack_device__") or hasattr(values, "_downloads_itself"):
        return None
    kind, index = values.__dlpack_device__()
    return f"cuda:{index}" if kind == DLPACK_CUDA else None


def copy_of(name: str, tensor: Any, device: _native.Device) -> tuple[_native.Array, tuple[int, ...]]:
    """A copy of a CUDA tensor on its own device, and its shape."""
    try:
        capsule = tensor.__dlpack__(stream=_LEGACY_STREAM, max_version=(1, 0))
    except TypeError:
        capsule = tensor.__dlpack__(stream=_LEGACY_STREAM)
    array, shape = _native.from_dlpack(name, device, capsule)
    return array, tuple(shape)
