"""PyTorch's type promotion, and the wrapper that applies it to an elementwise function."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ... import _native
from ..._array._dtypes import NARROW_FLOATS, bool_, complex64, float32, int64, kind_rank
from ..._native import Device, DType, Tensor
from ..._typing import Operand, Scalar
from .._types import from_torch_dtype
from .common import maker


def default_float() -> DType:
    return from_torch_dtype(torch.get_default_dtype())


def number_dtype(value: Scalar) -> DType:
    """The dtype that PyTorch gives a Python number."""
    if isinstance(value, int):
        return bool_ if isinstance(value, bool) else int64
    if isinstance(value, float):
        return default_float()
    return _native.promote_types(default_float(), complex64)


def result_dtype(*operands: Operand | None) -> DType:
    """Tensors with axes decide. Those without, and then numbers, count only if of a higher kind."""
    classes: list[DType | None] = [None, None, None]
    for x in operands:
        if x is not None:
            i, dtype = (not x.ndim, x.dtype) if isinstance(x, Tensor) else (2, number_dtype(x))
            classes[i] = _native.promote_types(classes[i] or dtype, dtype)
    result, *weaker = filter(None, classes)
    for dtype in weaker:
        if kind_rank(dtype) > kind_rank(result):
            result = _native.promote_types(result, complex64) if result.kind == "f" else dtype
    return result


def floating(dtype: DType) -> DType:
    return dtype if dtype.kind in "fc" else default_float()


def compute_dtype(dtype: DType) -> DType:
    return float32 if dtype in NARROW_FLOATS else dtype


def common_device(*operands: Operand | None) -> Device:
    """A tensor with no axes may be on the CPU while the others are on a GPU."""
    devices = [x.device for x in operands if isinstance(x, Tensor)]
    return next((device for device in devices if device.type != "cpu"), devices[0])


def number_as(value: Scalar, dtype: DType) -> Scalar:
    """A number as C++ would convert it, except that a float is not yet rounded."""
    if dtype.kind in "fc":
        return value + 0.0 if isinstance(value, int) else value
    if dtype is bool_:
        return bool(value)
    span = 1 << 8 * dtype.itemsize
    lowest = -span // 2 if dtype.kind == "i" else 0
    return (int(value.real) - lowest) % span + lowest


def converted(x: Operand, dtype: DType, device: Device) -> Tensor:
    """A tensor or number as a tensor of `dtype` on `device`."""
    if not isinstance(x, Tensor):
        return _native.full((), number_as(x, dtype), dtype, device)
    if x.device != device:
        # A constant is made again there, since a transfer cannot be part of a CUDA graph.
        name, settings, _ = maker(x)
        if name == "full":
            x = _native.full(x.shape, settings["value"], x.dtype, device)
        x = _native.to_device(x, device)
    return x if x.dtype is dtype else _native.astype(x, dtype)


def promoted(*operands: Operand) -> list[Tensor]:
    """The operands as tensors of one dtype on one device."""
    dtype, device = result_dtype(*operands), common_device(*operands)
    return [converted(x, dtype, device) for x in operands]


def pointwise(
    function: Callable[..., Tensor], arity: int = 1, *, to_float: bool = False
) -> Callable[..., Tensor]:
    """Promotes the first `arity` arguments. 16-bit floats are widened, and rounded once.

    Numbers stay numbers, so that the function can treat some specially.
    """

    @functools.wraps(function)
    def lowering(*args: Any, **kwargs: Any) -> Tensor:
        operands = args[:arity]
        dtype, device = result_dtype(*operands), common_device(*operands)
        dtype = floating(dtype) if to_float else dtype
        wide = compute_dtype(dtype)
        given = [
            converted(x, wide, device) if isinstance(x, Tensor) else number_as(x, wide)
            for x in operands
        ]
        result = function(*given, *args[arity:], **kwargs)
        return _native.astype(result, dtype) if result.dtype is wide else result

    return lowering


def exact(
    function: Callable[..., Tensor], arity: int = 1, *, to_float: bool = False
) -> Callable[..., Tensor]:
    """Like `pointwise`, for one native operation, which widens 16-bit floats by itself.

    Operands that already agree go straight to it, so the graph is the one that native code makes.
    """
    general = pointwise(function, arity, to_float=to_float)

    def lowering(x: Operand, y: Operand | None = None) -> Tensor:
        if isinstance(x, Tensor) and x.dtype.kind == "f":
            if arity == 1:
                return function(x)
            if isinstance(y, int | float) or (
                isinstance(y, Tensor) and y.dtype is x.dtype and y.device == x.device
            ):
                return function(x, y)
        return general(*(x, y)[:arity])

    return lowering
