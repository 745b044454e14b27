"""Finds the memory, device and stream of NumPy, torch and CuPy arrays, importing neither peer."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ._gpu import require_gpu


class DeviceMemory(NamedTuple):
    address: int
    bytes: int
    device: int
    stream: int


# Takes contiguous, aligned elements: DeviceMemory, or an array on the host.
Fill = Callable[[Any], None]


def is_instance(array: Any, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(array, getattr(sys.modules[module], name))


def _refuse_overlap(operation: str, shape: Any, strides: Any) -> None:
    """Each axis must step past all that the axes of shorter strides reach."""
    reach = 0
    for stride, length in sorted(zip(map(abs, strides), shape, strict=True)):
        if length > 1 and stride <= reach and 0 not in shape:
            raise ValueError(
                f"{operation}: the array is broadcast or its windows overlap (strides "
                f"{tuple(strides)}), so its elements could share values; fill a copy"
            )
        reach += stride * (length - 1)


def _fill_numpy(operation: str, array: np.ndarray, fill: Fill) -> None:
    flags = array.flags
    if not flags.writeable:
        raise ValueError(f"{operation}: the array is read-only; fill a copy")
    dense = array
    if not (flags.c_contiguous and flags.aligned and array.dtype.isnative):
        _refuse_overlap(operation, array.shape, array.strides)
        dense = np.array(array, array.dtype.newbyteorder("="), order="C")
    fill(np.asarray(dense).ravel().view(np.uint8))
    if dense is not array:
        np.asarray(array)[...] = dense  # A masked array would lose its mask, or keep old values.


def _fill_cupy(operation: str, array: Any, fill: Fill) -> None:
    cupy = sys.modules["cupy"]
    require_gpu("rocm" if cupy.cuda.runtime.is_hip else "cuda")
    _refuse_overlap(operation, array.shape, array.strides)
    with array.device:
        usable = array.flags.c_contiguous and array.data.ptr % array.itemsize == 0
        dense = array if usable else array.copy(order="C")
        stream = cupy.cuda.get_current_stream().ptr
        fill(DeviceMemory(dense.data.ptr, dense.nbytes, array.device.id, stream))
        if dense is not array:
            array[...] = dense


@cache
def _torch_streams() -> Callable[[int], int]:
    """Readies the GPU, and gives the function from a device's number to torch's current stream."""
    torch = sys.modules["torch"]
    require_gpu("rocm" if torch.version.hip else "cuda")
    # The public way builds an object, which takes longer than a launch. Triton reads this one too.
    raw = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return raw or (lambda device: torch.cuda.current_stream(device).cuda_stream)


def _fill_torch(operation: str, array: Any, fill: Fill) -> None:
    torch = sys.modules["torch"]
    if not (array.is_cpu or array.is_cuda) or array.layout != torch.strided:
        raise ValueError(
            f"{operation}: expected a dense tensor on a CPU or CUDA device, got {array.layout} on "
            f"{array.device}"
        )
    if array.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"{operation}: the tensor requires grad; fill it under torch.no_grad()")
    if not array.is_contiguous():
        _refuse_overlap(operation, array.shape, array.stride())
    dense = array.resolve_neg().contiguous()
    try:
        address = dense.data_ptr()
    except RuntimeError as error:
        raise ValueError(
            f"{operation}: the tensor has no memory of its own, as inside torch.func's "
            "transformations; fill one outside, and pass it in"
        ) from error
    if address % dense.element_size():
        dense = dense.clone()
    if dense.numel() and not address:
        raise ValueError(
            f"{operation}: a {type(array).__name__} has no memory of its own; fill its local tensor"
        )
    if array.is_cuda:
        device = array.get_device()
        memory = DeviceMemory(dense.data_ptr(), dense.nbytes, device, _torch_streams()(device))
        if device == torch.cuda.current_device():
            fill(memory)
        else:  # Unlike CUDA, torch goes back to the previous device without making a context on it.
            with torch.cuda.device(device):
                fill(memory)
    else:
        fill(torch.utils.dlpack.to_dlpack(dense.detach()))
    if dense is not array:
        array.copy_(dense)
    else:  # Lets autograd notice if it had saved the old values.
        torch.autograd.graph.increment_version(array)


@cache
def _name(dtype: np.dtype) -> str:
    return dtype.name  # NumPy works it out in Python each time, which takes longer than a fill.


def adapt(operation: str, array: Any) -> tuple[str, Callable[[str, Any, Fill], None]]:
    """The name of the array's dtype, and the function that runs a `Fill` on it in C order."""
    if isinstance(array, np.ndarray):
        return _name(array.dtype), _fill_numpy
    if is_instance(array, "torch", "Tensor"):
        return str(array.dtype).removeprefix("torch."), _fill_torch
    if is_instance(array, "cupy", "ndarray"):
        return _name(array.dtype), _fill_cupy
    remedy = "a fill works in place, so give it np.array(x) and use the result"
    if is_instance(array, "jax", "Array"):
        remedy = "JAX arrays cannot change, so draw those with chacha.key()"
    raise TypeError(
        f"{operation}: expected a NumPy, torch or CuPy array, got {type(array).__name__}; {remedy}"
    )
