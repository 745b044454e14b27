"""New tensors, copies and conversions. What PyTorch leaves uninitialised is zero here."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ... import _native
from ..._arguments import CPU
from ..._array import _grids
from ..._array._creation import asarray
from ..._array._dtypes import int64
from ..._native import Device, DType, Tensor
from ..._typing import Operand, Scalar
from .._types import from_torch_device, from_torch_dtype
from .promotion import converted, default_float, floating, number_as, number_dtype, result_dtype
from .registry import aten, lowers


def placement(options: dict[str, Any], dtype: DType, device: Device = CPU) -> tuple[DType, Device]:
    """The dtype and device that a factory's keyword arguments ask for, or else the given ones."""
    return (
        from_torch_dtype(options["dtype"]) if options.get("dtype") else dtype,
        from_torch_device(options["device"]) if options.get("device") else device,
    )


def _filled(size: Sequence[int], value: Operand, dtype: DType, device: Device) -> Tensor:
    if isinstance(value, Tensor):
        return _native.broadcast_to(converted(value, dtype, device), size)
    return _native.full(size, number_as(value, dtype), dtype, device)


@lowers(aten.full, allows_complex=True)
def full(size: Sequence[int], value: Scalar, **options: Any) -> Tensor:
    return _filled(size, value, *placement(options, number_dtype(value)))


@lowers(aten.full_like, allows_complex=True)
def full_like(x: Tensor, value: Scalar, **options: Any) -> Tensor:
    return new_full(x, x.shape, value, **options)


@lowers(aten.fill, allows_complex=True)
def fill(x: Tensor, value: Operand) -> Tensor:
    return _filled(x.shape, value, x.dtype, x.device)


@lowers(aten.new_full, allows_complex=True)
def new_full(x: Tensor, size: Sequence[int], value: Scalar, **options: Any) -> Tensor:
    return _filled(size, value, *placement(options, x.dtype, x.device))


@lowers(aten.scalar_tensor, allows_complex=True)
def scalar_tensor(value: Scalar, **options: Any) -> Tensor:
    return _filled((), value, *placement(options, default_float()))


def _constant(value: float) -> Callable[..., Tensor]:
    return lambda size, *strides, **options: full(size, value, **options)


def _constant_like(value: float) -> Callable[..., Tensor]:
    return lambda x, **options: full_like(x, value, **options)


def _new_constant(value: float) -> Callable[..., Tensor]:
    return lambda x, size, *strides, **options: new_full(x, size, value, **options)


for _ops, _lowering in (
    ((aten.zeros, aten.empty, aten.empty_strided, aten.empty_permuted), _constant(0.0)),
    ((aten._efficientzerotensor,), _constant(0.0)),
    ((aten.ones,), _constant(1.0)),
    ((aten.zeros_like, aten.empty_like, aten.zero), _constant_like(0)),
    ((aten.ones_like,), _constant_like(1)),
    ((aten.new_zeros, aten.new_empty, aten.new_empty_strided), _new_constant(0)),
    ((aten.new_ones,), _new_constant(1)),
):
    lowers(*_ops, allows_complex=True)(_lowering)


@lowers(aten.arange)
def arange(*bounds: float, **options: Any) -> Tensor:
    whole = all(isinstance(bound, int) for bound in bounds)
    dtype, device = placement(options, int64 if whole else default_float())
    if dtype is int64:
        bounds = tuple(map(int, bounds))
    return _grids.arange(*bounds, dtype=dtype, device=device)


@lowers(aten.eye, allows_complex=True)
def eye(rows: int, columns: int | None = None, **options: Any) -> Tensor:
    dtype, device = placement(options, default_float())
    return _grids.eye(rows, columns, dtype=dtype, device=device)


@lowers(aten._to_copy, allows_complex=True)
def to_copy(x: Tensor, **options: Any) -> Tensor:
    return converted(x, *placement(options, x.dtype, x.device))


@lowers(torch.ops.prims.convert_element_type, allows_complex=True)
def convert(x: Tensor, dtype: torch.dtype) -> Tensor:
    return to_copy(x, dtype=dtype)


@lowers(aten.copy, allows_complex=True)
def copy(x: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return fill(x, source)


@lowers(
    aten.clone,
    aten.alias,
    aten.alias_copy,
    aten.lift,
    aten.lift_fresh,
    aten.lift_fresh_copy,
    allows_complex=True,
)
def clone(x: Tensor, *, memory_format: torch.memory_format | None = None) -> Tensor:
    return Tensor(x)


lowers(aten.detach, aten.detach_copy, allows_complex=True)(_native.stop_gradient)
lowers(aten._local_scalar_dense, allows_complex=True)(_native.item)


lowers(aten.is_same_size, allows_complex=True)(lambda x, y: x.shape == y.shape)
lowers(aten.sym_size.int, allows_complex=True)(lambda x, dim: x.shape[dim])
lowers(aten.sym_numel, allows_complex=True)(lambda x: x.size)


@lowers(
    aten._assert_tensor_metadata,
    aten.sym_constrain_range,
    aten.sym_constrain_range_for_size,
    allows_complex=True,
)
def hint(*args: Any, **kwargs: Any) -> None:
    """These record what tracing assumed, and compute nothing."""


@lowers(aten._assert_async, allows_complex=True)
def assert_async(condition: Tensor, message: str = "an assertion failed") -> None:
    if not condition._abstract:
        assert_scalar(bool(condition), message)


@lowers(aten._assert_scalar)
def assert_scalar(condition: Scalar, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


@lowers(aten.linspace, allows_complex=True)
def linspace(start: Operand, end: Operand, steps: int, **options: Any) -> Tensor:
    dtype, device = placement(options, floating(result_dtype(start, end, 0.0)))
    ends = [converted(x, dtype, device) if dtype.kind in "iu" else x for x in (start, end)]
    return _grids.linspace(ends[0], ends[1], steps, dtype=dtype, device=device)


def _triangle_indices(find: Callable[..., Any]) -> Callable[..., Tensor]:
    def lowering(rows: int, columns: int, offset: int = 0, **options: Any) -> Tensor:
        dtype, device = placement(options, int64)
        return asarray(np.stack(find(rows, offset, columns)), dtype=dtype, device=device)

    return lowering


lowers(aten.tril_indices)(_triangle_indices(np.tril_indices))
lowers(aten.triu_indices)(_triangle_indices(np.triu_indices))
