"""Gathers and scatters along one axis, as ATen and ONNX define them.

The index has as many axes as x. Off the given axis it may cover less than all of x.
"""

from collections.abc import Sequence
from typing import Any

from .. import _native
from .._arguments import replaced
from .._native import Tensor


def corner(x: Tensor, shape: Sequence[int]) -> Tensor:
    """The block of x that starts at its first element, and is at most of this shape."""
    return _native.slice(x, [0] * x.ndim, [1] * x.ndim, tuple(map(min, shape, x.shape)))


def _covered(x: Tensor, index: Tensor, axis: int) -> Tensor:
    if index.ndim != x.ndim:
        raise ValueError(f"indices of shape {index.shape} need as many axes as shape {x.shape} has")
    return corner(x, replaced(index.shape, axis, x.shape[axis]))


def gather_elements(x: Tensor, index: Tensor, axis: int) -> Tensor:
    return _native.gather(_covered(x, index, axis), index, axis)


def scatter_elements(combine: Any, x: Tensor, index: Tensor, updates: Tensor, axis: int) -> Tensor:
    part = _native.scatter(combine, _covered(x, index, axis), index, updates, axis)
    if part.shape == x.shape:
        return part
    return _native.slice_update(x, part, [0] * x.ndim, [1] * x.ndim)
