"""Operators that address a tensor's memory.

Our tensors have no strides, so these are lowered only where PyTorch's input is contiguous and the
addresses stay within it. Memory is then the same as the row-major order of the elements.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ... import _native
from ..._array._dtypes import int64
from ..._native import Tensor
from .._types import from_torch_dtype
from .common import along
from .registry import aten, lowers


def _leaves_elements(
    x: torch.Tensor, size: Sequence[int], stride: Sequence[int], offset: int | None = None
) -> bool:
    if not x.is_contiguous() or (offset is not None and x.storage_offset() != 0):
        return True
    last = (offset or 0) + sum((n - 1) * step for n, step in zip(size, stride, strict=True))
    return bool(last >= x.numel())


def _addresses(x: Tensor, size: Sequence[int], stride: Sequence[int], offset: int) -> Any:
    """An index into the flattened tensor: a slice if the elements are neighbours."""
    if all(size[i] == 1 or step == math.prod(size[i + 1 :]) for i, step in enumerate(stride)):
        return slice(offset, offset + math.prod(size))
    places = _native.full((), offset, int64, x.device)
    for axis, (n, step) in enumerate(zip(size, stride, strict=True)):
        places = places + along(_native.iota((n,), x.device), axis, len(size)) * step
    return places.flatten()


@lowers(aten.as_strided, aten.as_strided_copy, unless=_leaves_elements, allows_complex=True)
def as_strided(
    x: Tensor, size: Sequence[int], stride: Sequence[int], offset: int | None = None
) -> Tensor:
    return x.flatten()[_addresses(x, size, stride, offset or 0)].reshape(size)


@lowers(
    aten.as_strided_scatter,
    unless=lambda x, values, *view: _leaves_elements(x, *view),
    allows_complex=True,
)
def as_strided_scatter(
    x: Tensor, values: Tensor, size: Sequence[int], stride: Sequence[int], offset: int | None = None
) -> Tensor:
    place = x.flatten().at[_addresses(x, size, stride, offset or 0)]
    return place.set(values.astype(x.dtype).flatten()).reshape(x.shape)


def _is_reordered(x: torch.Tensor, size: Sequence[int], *, memory_format: Any = None) -> bool:
    return not x.is_contiguous() or memory_format not in (None, torch.contiguous_format)


@lowers(aten.resize, unless=_is_reordered, allows_complex=True)
def resize(x: Tensor, size: Sequence[int], *, memory_format: Any = None) -> Tensor:
    count = math.prod(size)
    return _native.pad(x.flatten()[:count], [0], [max(count - x.size, 0)], 0).reshape(size)


@lowers(aten._reshape_alias, allows_complex=True)
def reshape_alias(x: Tensor, size: Sequence[int], stride: Sequence[int]) -> Tensor:
    """`reshape` calls this with the strides that keep the order of the elements."""
    return x.reshape(size)


@lowers(
    aten.view.dtype,
    aten.view_copy.dtype,
    unless=lambda x, dtype: dtype.itemsize != x.element_size() or torch.bool in (dtype, x.dtype),
)
def view_as_dtype(x: Tensor, dtype: torch.dtype) -> Tensor:
    return _native.bitcast(x, from_torch_dtype(dtype))
