"""Lookups and indexed writes. A bad index raises IndexError when the result is computed."""

from collections.abc import Sequence
from typing import Any

from ... import _native
from ..._arguments import replaced
from ..._array import _elementwise as E
from ..._array._dtypes import bool_, int64, uint8, widen
from ..._array._indexing import take
from ..._native import Tensor
from ..._typing import Operand
from ...nn import functional as F
from .common import axis_of, filled_like, with_an_axis
from .promotion import converted
from .registry import aten, lowers


def unwrapped(index: Tensor, extent: int) -> Tensor:
    """Makes negative indices out of range, for operators that do not count from the end."""
    index = _native.astype(index, int64)
    return _native.where(index < 0, index - extent, index)


def _key(x: Tensor, indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    return tuple(
        slice(None) if i is None else converted(i, bool_ if i.dtype is uint8 else i.dtype, x.device)
        for i in indices
    )


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor, allows_complex=True)
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return x[_key(x, indices)]


@lowers(aten.index_put.default, aten._unsafe_index_put, allows_complex=True)
def index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    place, values = x.at[_key(x, indices)], converted(values, x.dtype, x.device)
    return place.add(values) if accumulate else place.set(values)


@lowers(aten.index_select, allows_complex=True)
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    rows = with_an_axis(x)
    found = take(rows, unwrapped(index.reshape(index.size), rows.shape[dim]), axis=dim)
    return found if x.ndim else found.reshape(())


def _corner(x: Tensor, shape: Sequence[int]) -> Tensor:
    return _native.slice(x, [0] * x.ndim, [1] * x.ndim, shape)


@lowers(aten.gather, allows_complex=True)
def gather(x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    if not index.size:
        return filled_like(x, 0, index.shape)
    x, places, axis = with_an_axis(x), with_an_axis(index), axis_of(x, dim)
    part = _corner(x, replaced(places.shape, axis, x.shape[axis]))
    return _native.gather(part, unwrapped(places, x.shape[axis]), axis).reshape(index.shape)


def _scattered(combine: Any, x: Tensor, dim: int, index: Tensor, source: Operand) -> Tensor:
    """The index may be shorter than x and the source along any axis."""
    if not index.size:
        return x
    whole, places, axis = with_an_axis(x), with_an_axis(index), axis_of(x, dim)
    updates = converted(source, x.dtype, x.device)
    updates = _corner(updates, places.shape) if updates.ndim else updates
    part = _corner(whole, replaced(places.shape, axis, whole.shape[axis]))
    part = _native.scatter(combine, part, unwrapped(places, whole.shape[axis]), updates, axis)
    if part.shape != whole.shape:
        part = _native.slice_update(whole, part, [0] * whole.ndim, [1] * whole.ndim)
    return part.reshape(x.shape)


@lowers(aten.scatter, allows_complex=True)
def scatter(x: Tensor, dim: int, index: Tensor, source: Operand, *, reduce: str = "set") -> Tensor:
    return _scattered(reduce, x, dim, index, source)


@lowers(aten.scatter_add, allows_complex=True)
def scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _scattered("add", x, dim, index, source)


@lowers(
    aten.embedding,
    unless=lambda weight, indices, padding=-1, by_frequency=False, sparse=False: by_frequency,
)
def embedding(weight: Tensor, indices: Tensor, padding_idx: int = -1, *unused: bool) -> Tensor:
    return F.embedding(indices, weight, None if padding_idx < 0 else padding_idx)


@lowers(aten.embedding_dense_backward)
def embedding_backward(
    grad: Tensor, indices: Tensor, count: int, padding_idx: int, by_frequency: bool
) -> Tensor:
    places = unwrapped(indices, count).reshape(indices.size, 1)
    rows = widen(grad).reshape(indices.size, grad.shape[-1])
    if by_frequency:
        uses = _native.scatter(
            "add", filled_like(rows, 0, (count, 1)), places, filled_like(rows, 1, ()), 0
        )
        rows = rows / _native.gather(uses, places, 0)
    if padding_idx >= 0:
        rows = E.where(places == padding_idx, 0, rows)
    table = filled_like(rows, 0, (count, grad.shape[-1]))
    return _native.scatter("add", table, places, rows, 0).astype(grad.dtype)
