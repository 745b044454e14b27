"""Operators that address a tensor's memory.

Our tensors have no strides, so these are lowered only where PyTorch's input is contiguous and the
addresses stay within it. Memory is then the same as the row-major order of the elements.
`_decompositions.py` first puts the axes of any other dense input in the order of its memory.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from ... import _native
from ..._array._manipulation import narrow
from ..._native import Tensor
from .._types import from_torch_dtype
from .common import filled_like, inverse_order
from .registry import aten, lowers


def _leaves_elements(
    x: torch.Tensor, size: Sequence[int], stride: Sequence[int], offset: int | None = None
) -> bool:
    if not x.is_contiguous() or (offset is not None and x.storage_offset() != 0):
        return True
    last = (offset or 0) + sum((n - 1) * step for n, step in zip(size, stride, strict=True))
    return bool(last >= x.numel())


class _View:
    """Axes that step through a vector. Those that move are taken by falling stride."""

    def __init__(self, size: Sequence[int], stride: Sequence[int], offset: int | None) -> None:
        self.size, self.offset = tuple(size), offset or 0
        self.order = sorted(range(len(size)), key=lambda axis: -stride[axis])
        self.shape = [size[axis] if stride[axis] else 1 for axis in self.order]
        moving = [(size[i], stride[i]) for i in self.order if size[i] > 1 and stride[i]]
        # How many neighbours the axes from each one on reach over.
        self.spans = [1 + sum((n - 1) * s for n, s in moving[i:]) for i in range(len(moving) + 1)]
        self.steps = [step for _, step in moving]

    def read(self, flat: Tensor) -> Tensor:
        """Each axis cuts the last one into windows, so nothing is copied or looked up."""
        y = narrow(flat, 0, self.offset, self.spans[0])
        for step, span in zip(self.steps, self.spans[1:], strict=True):
            y = (
                _native.windows(y, [span], [step], [1])
                if step != span
                else y.unflatten(-1, (-1, span))
            )
        y = _native.transpose(y.reshape(self.shape), inverse_order(self.order))
        return _native.broadcast_to(y, self.size)

    def write(self, flat: Tensor, values: Tensor) -> Tensor:
        if math.prod(self.shape) < values.size or any(map(operator.lt, self.steps, self.spans[1:])):
            places = self.read(_native.iota(flat.shape, flat.device))
            return flat.at[places].set(values)
        ordered = _native.transpose(values, self.order)

        def written(y: Tensor, level: int) -> Tensor:
            """y has the first `level` axes, and then the neighbours that the others reach over."""
            if y.size == values.size:
                return ordered.reshape(y.shape)
            step, span, length = self.steps[level], self.spans[level + 1], y.shape[-1]
            rows = _native.pad(y, [0] * y.ndim, [0] * level + [step - span], 0).unflatten(
                -1, (-1, step)
            )
            rows = rows.at[..., :span].set(written(rows[..., :span], level + 1))
            return rows.flatten(-2)[..., :length]

        reach = slice(self.offset, self.offset + self.spans[0])
        return flat.at[reach].set(written(flat[reach], 0))


@lowers(aten.as_strided, aten.as_strided_copy, unless=_leaves_elements, allows_complex=True)
def as_strided(
    x: Tensor, size: Sequence[int], stride: Sequence[int], offset: int | None = None
) -> Tensor:
    return filled_like(x, 0, size) if 0 in size else _View(size, stride, offset).read(x.flatten())


@lowers(
    aten.as_strided_scatter,
    unless=lambda x, values, *view: _leaves_elements(x, *view),
    allows_complex=True,
)
def as_strided_scatter(
    x: Tensor, values: Tensor, size: Sequence[int], stride: Sequence[int], offset: int | None = None
) -> Tensor:
    if 0 in size:
        return x
    return _View(size, stride, offset).write(x.flatten(), values.astype(x.dtype)).reshape(x.shape)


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
