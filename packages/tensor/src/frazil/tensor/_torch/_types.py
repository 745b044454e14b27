"""PyTorch's dtypes and devices as ours, and ours as PyTorch's."""

import torch

from .. import _native
from .._arguments import CPU
from .._native import Device, DType

# Both libraries use the same names.
DTYPES: dict[torch.dtype, DType] = {
    getattr(torch, name): dtype for name, dtype in _native.dtypes.items()
}
_TORCH_DTYPES = {ours: theirs for theirs, ours in DTYPES.items()}


def from_torch_dtype(dtype: torch.dtype) -> DType:
    if dtype not in DTYPES:
        raise TypeError(f"frazil.tensor has no dtype for {dtype}")
    return DTYPES[dtype]


def to_torch_dtype(dtype: DType) -> torch.dtype:
    return _TORCH_DTYPES[dtype]


def from_torch_device(device: torch.device) -> Device:
    if device.type == "cuda" and device.index is None:
        return Device(f"cuda:{torch.cuda.current_device()}")
    return CPU if device.type == "cpu" else Device(str(device))


def to_torch_device(device: Device) -> torch.device:
    return torch.device("cuda", device.index) if device.type == "cuda" else torch.device("cpu")


def aligned(x: torch.Tensor) -> torch.Tensor:
    """x, or a copy if our kernels cannot read it, as in a mapped file with an odd header."""
    return x.clone() if x.data_ptr() % x.element_size() else x
