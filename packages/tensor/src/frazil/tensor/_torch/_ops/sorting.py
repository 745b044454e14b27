"""Sorting, order statistics, searching and counting."""

import math
from collections.abc import Callable
from typing import Any

from ... import _native
from ..._array import _elementwise as E
from ..._array import _sorting as S
from ..._array._dtypes import float32, float64, int32, int64, widen
from ..._array._manipulation import moveaxis, narrow
from ..._array._nonzero import concrete_size
from ..._array._quantiles import nanquantile, quantile
from ..._native import Tensor
from ..._transforms import vmap
from ..._typing import Operand
from .common import axes_of, axis_of, checked, filled_like, with_an_axis
from .promotion import promoted
from .registry import aten, lowers

_Pair = tuple[Tensor, Tensor]


@lowers(aten.topk)
def top_k(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> _Pair:
    if not x.ndim:
        return x, _native.full((), 0, int64, x.device)
    values, places = S.top_k(x, k, axis=dim, mode="largest" if largest else "smallest")
    return values, places


@lowers(aten.sort)
def sort(
    x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> _Pair:
    return top_k(x, with_an_axis(x).shape[dim], dim, descending)


def _picking(find: Callable[[Tensor, int], Tensor]) -> Callable[..., _Pair]:
    """For an operator that gives one element of each row and its place, which `find` computes."""

    def lowering(x: Tensor, dim: int = -1, keepdim: bool = False) -> _Pair:
        rows, axis = with_an_axis(x), axis_of(x, dim)
        places = find(rows, axis)
        # Looking the value up gives the whole gradient to that place, as PyTorch does.
        values = _native.gather(rows, places, axis)
        if keepdim and x.ndim:
            return values, places
        return values.squeeze(axis), places.squeeze(axis)

    return lowering


def _median_place(x: Tensor, axis: int, skips_nan: bool) -> Tensor:
    """The lower of two middle elements. NaNs sort last."""
    count = (x == x).sum(axis=axis, keepdims=True)
    middle = E.maximum(count - 1, 0) // 2
    rank = middle if skips_nan else E.where(count < x.shape[axis], count, middle)
    return _native.gather(_native.argsort(x, axis, False), rank, axis)


def _of_all(along_axis: Callable[..., _Pair]) -> Callable[[Tensor], Tensor]:
    def lowering(x: Tensor) -> Tensor:
        if not x.size:
            return filled_like(x, math.nan, ())
        found = along_axis(x.flatten())[0]
        if x.dtype.kind != "f":
            return found
        # As the largest of those that are no larger, it shares its gradient among ties.
        return E.where((x <= found) | E.isnan(found), x, -math.inf).max()

    return lowering


lowers(aten.max.dim)(_picking(lambda x, axis: x.argmax(axis=axis, keepdims=True)))
lowers(aten.min.dim)(_picking(lambda x, axis: x.argmin(axis=axis, keepdims=True)))
_median = lowers(aten.median.dim)(_picking(lambda x, axis: _median_place(x, axis, False)))
_nanmedian = lowers(aten.nanmedian.dim)(_picking(lambda x, axis: _median_place(x, axis, True)))
lowers(aten.median.default)(_of_all(_median))
lowers(aten.nanmedian.default)(_of_all(_nanmedian))


def _mode_place(x: Tensor, axis: int) -> Tensor:
    """The last occurrence of the smallest among the most frequent values."""
    order = moveaxis(_native.argsort(x, axis, False), axis, -1)
    rows = _native.gather(moveaxis(x, axis, -1), order, -1)
    counts = _native.iota(rows.shape[-1:], x.device) - search_sorted(rows, rows)
    return moveaxis(_native.gather(order, counts.argmax(axis=-1, keepdims=True), -1), -1, axis)


lowers(aten.mode)(_picking(_mode_place))


def _quantile(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def lowering(
        x: Tensor,
        q: Operand,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        interpolation: str = "linear",
    ) -> Tensor:
        return function(x, q, axes_of(x, dim), method=interpolation, keepdims=keepdim)

    return lowering


lowers(aten.quantile)(_quantile(quantile))
lowers(aten.nanquantile)(_quantile(nanquantile))


@lowers(aten.kthvalue)
def kth_value(x: Tensor, k: int, *where: Any) -> _Pair:
    find = _picking(lambda x, axis: narrow(_native.argsort(x, axis, False), axis, k - 1, 1))
    return find(x, *where)


@lowers(aten.searchsorted)
def search_sorted(
    table: Tensor,
    values: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    table, wanted = promoted(table if sorter is None else _native.gather(table, sorter, -1), values)

    def search(row: Tensor, wanted: Tensor) -> Tensor:
        if row.ndim > 1:
            found: Tensor = vmap(search)(row, wanted)
            return found
        return _native.searchsorted(row, wanted, right or side == "right")

    return search(table, wanted).astype(int32 if out_int32 else int64)


@lowers(aten.bucketize)
def bucketize(values: Operand, boundaries: Tensor, **options: Any) -> Tensor:
    return search_sorted(boundaries, values, **options)


@lowers(aten.isin)
def is_in(
    x: Operand, known: Operand, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    x, known = promoted(x, known)
    if known.size > 64:
        return S.isin(x, known, invert=invert)
    return (x[..., None] == known.flatten()).any(axis=-1) != invert


@lowers(aten.repeat_interleave.Tensor)
def repeated_indices(counts: Tensor, *, output_size: int | None = None) -> Tensor:
    total = counts.sum()
    size = concrete_size("repeat_interleave", total) if output_size is None else output_size
    ends = _native.cumulative("sum", counts.astype(int64), 0)
    found = _native.searchsorted(ends, _native.iota((size,), counts.device), True)
    return checked(found, (total == size) & (counts >= 0).all()).astype(counts.dtype)


@lowers(aten.bincount)
def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    if weights is not None and not x.size:
        weights = None
    elif weights is not None and weights.dtype is not float32:
        weights = weights.astype(float64)
    return S.bincount(x, weights, minlength)


@lowers(aten.histc)
def histogram(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    values = widen(x).flatten() if x.dtype.kind == "f" else x.astype(float64).flatten()
    low, high = filled_like(values, min, ()), filled_like(values, max, ())
    if min == max and x.size:
        low, high = values.min(), values.max()
    low, high = E.where(low == high, low - 1, low), E.where(low == high, high + 1, high)
    places = E.minimum(((values - low) * bins / (high - low)).astype(int64), bins - 1)
    places = E.where((low <= values) & (values <= high), places, bins)
    return S.bincount(places, length=bins + 1)[:bins].astype(x.dtype)
