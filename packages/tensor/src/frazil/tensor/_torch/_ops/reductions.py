"""Reductions, norms and running totals."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ... import _native, linalg
from ..._array import _elementwise as E
from ..._array import _reductions as R
from ..._array._dtypes import int64, uint8, widen
from ..._array._manipulation import narrow
from ..._native import DType, Tensor
from .._types import from_torch_dtype
from .common import Dims, along, axes_of, axis_of, filled_like, gradients, with_an_axis
from .promotion import promoted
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


@lowers(aten.linalg_vector_norm, allows_complex=True)
def vector_norm(
    x: Tensor,
    order: float = 2,
    dims: Dims = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Tensor:
    x = x.astype(_total_dtype(x, dtype))
    return linalg.vector_norm(x, axis=axes_of(x, dims), keepdims=keepdim, ord=order)


@lowers(aten._cdist_forward)
def cross_distances(x: Tensor, y: Tensor, p: float, compute_mode: int | None = None) -> Tensor:
    differences = widen(x)[..., :, None, :] - widen(y)[..., None, :, :]
    return linalg.vector_norm(differences, axis=-1, ord=p).astype(x.dtype)


@lowers(aten._cdist_backward)
def cross_distances_backward(grad: Tensor, x: Tensor, y: Tensor, p: float, _: Tensor) -> Tensor:
    if not (grad.size and x.size):
        return filled_like(x, 0)
    # PyTorch sums over the broadcast axes afterwards.
    x = _native.broadcast_to(x, grad.shape[:-2] + x.shape[-2:])
    return gradients(lambda x: cross_distances(x, y, p), grad, x)[0]


@lowers(aten._pdist_forward)
def pair_distances(x: Tensor, p: float = 2) -> Tensor:
    first, second = np.triu_indices(len(x), 1)
    return cross_distances(x, x, p)[first, second]


@lowers(aten._pdist_backward)
def pair_distances_backward(grad: Tensor, x: Tensor, p: float, _: Tensor) -> Tensor:
    return gradients(lambda x: pair_distances(x, p), grad, x)[0]


def _prefixes(combine: Callable[..., Sequence[Tensor]], axis: int, *parts: Tensor) -> list[Tensor]:
    """Running results of an associative function of (*earlier, *later), in log2(n) rounds."""
    found, length, shift = list(parts), parts[0].shape[axis], 1
    while shift < length:
        merged = combine(*(narrow(x, axis, i, length - shift) for i in (0, shift) for x in found))
        heads = (narrow(x, axis, 0, shift) for x in found)
        found = [_native.concatenate(pair, axis) for pair in zip(heads, merged, strict=True)]
        shift *= 2
    return found


@lowers(aten.logcumsumexp, aten._logcumsumexp)
def running_logsumexp(x: Tensor, dim: int) -> Tensor:
    (found,) = _prefixes(lambda a, b: [E.logaddexp(a, b)], axis_of(x, dim), widen(with_an_axis(x)))
    return found.reshape(x.shape).astype(x.dtype)


def _running_extreme(beats: Callable[..., Tensor]) -> Callable[..., tuple[Tensor, Tensor]]:
    def better(old: Tensor, old_place: Tensor, new: Tensor, new_place: Tensor) -> list[Tensor]:
        wins = E.isnan(new) | beats(new, old)
        return [E.where(wins, new, old), E.where(wins, new_place, old_place)]

    def lowering(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
        rows, axis = with_an_axis(x), axis_of(x, dim)
        places = along(_native.iota((rows.shape[axis],), x.device), axis, rows.ndim)
        values, places = _prefixes(better, axis, rows, _native.broadcast_to(places, rows.shape))
        return values.reshape(x.shape), places.reshape(x.shape)

    return lowering


lowers(aten.cummax)(_running_extreme(E.greater_equal))
lowers(aten.cummin)(_running_extreme(E.less_equal))
lowers(aten._is_all_true)(R.all)
lowers(aten._is_any_true)(R.any)


@lowers(aten.equal, allows_complex=True)
def equal(x: Tensor, y: Tensor) -> bool:
    return x.shape == y.shape and bool(R.all(_native.equal(*promoted(x, y))))
