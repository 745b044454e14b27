"""Reductions, running totals and sorting."""

from collections.abc import Callable
from typing import Any

import torch

from ... import _native
from ..._array import _reductions as R
from ..._array import _sorting
from ..._array._dtypes import int64, uint8
from ..._native import DType, Tensor
from .._types import from_torch_dtype
from .common import Dims, axes_of, axis_of, with_an_axis
from .registry import aten, lowers


def _total_dtype(x: Tensor, dtype: torch.dtype | None) -> DType:
    if dtype is not None:
        return from_torch_dtype(dtype)
    return x.dtype if x.dtype.kind in "fc" else int64


def _total(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def lowering(
        x: Tensor, dims: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
    ) -> Tensor:
        return function(x, axis=axes_of(x, dims), keepdims=keepdim, dtype=_total_dtype(x, dtype))

    return lowering


def _running(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def lowering(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
        return function(with_an_axis(x), axis=dim, dtype=_total_dtype(x, dtype)).reshape(x.shape)

    return lowering


def _plain(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, dims=None, keepdim=False: function(x, axis=axes_of(x, dims), keepdims=keepdim)


def _truth(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def lowering(x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
        # Here an empty list means no axis.
        found = function(x, axis=() if dims in ([], ()) else axes_of(x, dims), keepdims=keepdim)
        return found.astype(uint8) if x.dtype is uint8 else found

    return lowering


def _with_position(position: Callable[..., Tensor]) -> Callable[..., tuple[Tensor, Tensor]]:
    def lowering(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
        rows, axis = with_an_axis(x), axis_of(x, dim)
        places = position(rows, axis=axis, keepdims=True)
        # Looking the value up gives the whole gradient to that place, as PyTorch does.
        values = _native.gather(rows, places, axis)
        if keepdim and x.ndim:
            return values, places
        return values.squeeze(axis), places.squeeze(axis)

    return lowering


lowers(aten.sum, allows_complex=True)(_total(R.sum))
lowers(aten.prod, allows_complex=True)(_total(R.prod))
lowers(aten.cumsum, allows_complex=True)(_running(R.cumulative_sum))
lowers(aten.cumprod, allows_complex=True)(_running(R.cumulative_prod))
lowers(aten.amax, aten.max.default)(_plain(R.max))
lowers(aten.amin, aten.min.default)(_plain(R.min))
lowers(aten.argmax)(_plain(R.argmax))
lowers(aten.argmin)(_plain(R.argmin))
lowers(aten.logsumexp)(_plain(R.logsumexp))
lowers(aten.any, allows_complex=True)(_truth(R.any))
lowers(aten.all, allows_complex=True)(_truth(R.all))
lowers(aten.max.dim)(_with_position(R.argmax))
lowers(aten.min.dim)(_with_position(R.argmin))


@lowers(aten.mean, allows_complex=True)
def mean(
    x: Tensor, dims: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor:
    return R.mean(x.astype(_total_dtype(x, dtype)), axis=axes_of(x, dims), keepdims=keepdim)


def _spread(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def lowering(
        x: Tensor, dims: Dims = None, *, correction: float | None = None, keepdim: bool = False
    ) -> Tensor:
        correction = 1 if correction is None else correction
        return function(x, axis=axes_of(x, dims), correction=correction, keepdims=keepdim)

    return lowering


def _with_mean(spread: Callable[..., Tensor]) -> Callable[..., tuple[Tensor, Tensor]]:
    def lowering(x: Tensor, dims: Dims = None, **options: Any) -> tuple[Tensor, Tensor]:
        return spread(x, dims, **options), mean(x, dims, options.get("keepdim", False))

    return lowering


lowers(aten.var.correction, allows_complex=True)(_spread(R.var))
lowers(aten.std.correction, allows_complex=True)(_spread(R.std))
lowers(aten.var_mean.correction, allows_complex=True)(_with_mean(_spread(R.var)))
lowers(aten.std_mean.correction, allows_complex=True)(_with_mean(_spread(R.std)))


@lowers(aten.topk)
def top_k(
    x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    if not x.ndim:
        return x, _native.full((), 0, int64, x.device)
    values, places = _sorting.top_k(x, k, axis=dim, mode="largest" if largest else "smallest")
    return values, places


@lowers(aten.sort)
def sort(
    x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> tuple[Tensor, Tensor]:
    return top_k(x, with_an_axis(x).shape[dim], dim, descending)
