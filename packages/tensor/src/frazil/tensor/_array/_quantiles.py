"""Medians and quantiles, by sorting."""

import math
from typing import Any

import numpy as np

from .. import _native
from .._arguments import normalize_axes, one_of
from .._docs import shared_docs
from .._native import Tensor
from .._typing import Axes
from . import _elementwise as E
from . import _reductions as R
from ._creation import asarray, full, holds_tensor
from ._dtypes import astype, float64, inexact, int64, unrounded
from ._graph_cache import cached_graph
from ._manipulation import broadcast_to, moveaxis, permute_dims, reshape
from ._sorting import argsort

# Hyndman and Fan's (1996) continuous definitions: element k of n, counted from 1, is the quantile
# (k - alpha) / (n + 1 - alpha - beta).
_ALPHA_AND_BETA = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_PICKING = ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")
_METHODS = ("linear", "midpoint", "averaged_inverted_cdf", *_ALPHA_AND_BETA, *_PICKING)

_docs = shared_docs("""
    Args:
        x: A real tensor.
        q: A number, or a list or tensor of them. If it is traced, one out of range gives NaN.
        axis: The axis or axes to reduce. None means all.
        method: Any of NumPy's. "lower", "higher", "nearest", "inverted_cdf" and
            "closest_observation" pick an element, and keep the dtype. "linear", "midpoint",
            "averaged_inverted_cdf", "interpolated_inverted_cdf", "hazen", "weibull",
            "median_unbiased" and "normal_unbiased" interpolate, and give float32 for integers.
        keepdims: Whether the reduced axes stay, with size one.

    Returns:
        A tensor with the axes of `q`, if there is one, and then those that are not reduced. It is
            NaN where there are no elements.

    Raises:
        ValueError: If an argument is out of range or unknown.
        TypeError: If `x` is complex.
""")


def _position(method: str, q: Tensor, n: Tensor | int) -> Tensor:
    """Where the quantile lies among n sorted elements, counted from 0."""
    if method in _ALPHA_AND_BETA:
        alpha, beta = _ALPHA_AND_BETA[method]
        return q * n + (alpha + q * (1 - alpha - beta)) - 1
    if method == "closest_observation":
        return E.round(q * n) - 1
    if method == "inverted_cdf":
        return E.ceil(q * n) - 1
    if method == "averaged_inverted_cdf":
        return (E.ceil(q * n) + E.floor(q * n) - 1) / 2
    position = q * (n - 1)
    if method == "midpoint":
        return (E.floor(position) + E.ceil(position)) / 2
    return {"lower": E.floor, "higher": E.ceil, "nearest": E.round}.get(method, Tensor)(position)


def _between(low: Tensor, high: Tensor, share: Tensor) -> Tensor:
    """Exact at both ends, and right where `high - low` is not finite."""
    ordinary = E.isfinite(high - low)
    gap = E.where(ordinary, high - low, 0.0)
    plain = E.where(share < 0.5, low + share * gap, high - (1 - share) * gap)
    # A share of 0 comes with high == low, and would make an infinity NaN.
    weight = E.stop_gradient(E.where(share == 0, 0.5, share))
    return E.where(ordinary, plain, (1 - weight) * low + weight * high)


def _fractions(op: str, q: Any, whole: int, x: Tensor) -> Tensor:
    if holds_tensor(q):
        q = asarray(q, dtype=float64)
    if not (isinstance(q, Tensor) and q._abstract):
        known = np.asarray(q.numpy() if isinstance(q, Tensor) else q, float)
        if (bad := known[~((known >= 0) & (known <= whole))]).size:
            raise ValueError(f"{op}: q must be from 0 to {whole}, got {bad[0]}")
    return asarray(q, dtype=float64, device=x.device) / whole


@cached_graph
def _quantile(op: str, x: Tensor, q: Any, axis: Axes, method: str, keepdims: bool) -> Tensor:
    """`op` says whether NaN is left out, and whether `q` is in per cent."""
    one_of(op, "method", method, _METHODS)
    if x.dtype.kind == "c":
        raise TypeError(f"{op}: needs a real tensor, got {x.dtype}")
    axes = normalize_axes(op, axis, x.ndim)
    q = _fractions(op, q, 100 if op.endswith("percentile") else 1, x)
    kept = [i for i in range(x.ndim) if i not in axes]
    others, length = [x.shape[i] for i in kept], math.prod(x.shape[i] for i in axes)
    sizes = [1 if i in axes else size for i, size in enumerate(x.shape)] if keepdims else others
    if not length:
        return full((*q.shape, *sizes), math.nan, dtype=inexact(x).dtype, device=x.device)
    rows = reshape(permute_dims(x, (*kept, *axes)), (*others, length))
    order = argsort(rows)
    skips = op.startswith("nan")
    count = R.sum(~E.isnan(rows), axis=-1, keepdims=True) if skips else length
    q, shape = reshape(q, (q.size,)), (*q.shape, *sizes)
    valid = (q >= 0) & (q <= 1)
    position = _position(method, E.where(valid, q, 0.0), count)
    position = E.clip(E.clip(position, max=count - 1), min=0)

    def at(place: Tensor) -> Tensor:
        indices = broadcast_to(astype(place, int64), (*others, q.size))
        return _native.gather(rows, _native.gather(order, indices, -1), -1)

    if method in _PICKING:
        result = at(position)
    else:
        low, high = (unrounded(at(rounding(position))) for rounding in (E.floor, E.ceil))
        share = astype(position - E.floor(position), low.dtype)
        result = astype(_between(low, high, share), inexact(x).dtype)
    if result.dtype.kind == "f":
        # NaN sorts last.
        valid = valid if skips else valid & ~E.isnan(_native.gather(rows, order[..., -1:], -1))
        result = E.where(valid, result, math.nan)
    return reshape(moveaxis(result, -1, 0), shape)


@_docs
def quantile(
    x: Tensor, /, q: Any, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """Finds the value below which the share `q` of the elements lie, or NaN if any is.

    Examples:
        >>> ft.quantile(ft.asarray([4.0, 1.0, 2.0]), [0.25, 1.0])
        Tensor([1.5, 4. ], dtype=float32)
    """
    return _quantile("quantile", x, q, axis, method, keepdims)


@_docs
def percentile(
    x: Tensor, /, q: Any, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """As `quantile`, with `q` from 0 to 100."""
    return _quantile("percentile", x, q, axis, method, keepdims)


@_docs
def median(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Finds the middle value, or the mean of the middle two. It is NaN if any element is."""
    return _quantile("median", x, 0.5, axis, "linear", keepdims)


@_docs
def nanquantile(
    x: Tensor, /, q: Any, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """As `quantile`, of the elements that are not NaN."""
    return _quantile("nanquantile", x, q, axis, method, keepdims)


@_docs
def nanpercentile(
    x: Tensor, /, q: Any, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """As `percentile`, of the elements that are not NaN."""
    return _quantile("nanpercentile", x, q, axis, method, keepdims)


@_docs
def nanmedian(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """As `median`, of the elements that are not NaN."""
    return _quantile("nanmedian", x, 0.5, axis, "linear", keepdims)
