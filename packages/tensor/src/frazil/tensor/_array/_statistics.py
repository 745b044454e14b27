"""NumPy's reductions beyond the array API: those that leave out NaN, averages and covariances."""

import math
from collections.abc import Callable

from .. import _native
from .._arguments import normalize_axes
from .._docs import shared_docs
from .._native import DType, Tensor
from .._typing import Axes
from . import _elementwise as E
from . import _reductions as R
from ._dtypes import astype, inexact, result_type, unrounded
from ._graph_cache import cached_graph
from ._indexing import diagonal
from ._manipulation import concat, flatten, moveaxis, reshape, squeeze

_docs = shared_docs("""
    Args:
        x: The tensor.
        axis: The axis or axes to reduce. None means all.
        dtype: As for `sum`.
        correction: What is subtracted from the number of elements in the divisor.
        keepdims: Whether the reduced axes stay, with size one.

    Returns:
        The results, which are NaN where all the elements are.

    Raises:
        ValueError: If an axis is out of range or repeated.
""")
_running_docs = shared_docs("""
    Args:
        axis: The axis to run along. None means that of the flattened tensor.

    Returns:
        A tensor whose element i combines elements 0 to i.
""")
_variables_docs = shared_docs("""
    Args:
        x: A matrix with a row of observations for each variable, or a vector for one variable.
        y: Further variables, in the same form.
        rowvar: Whether the variables are the rows. If not, they are the columns.

    Returns:
        A square matrix with a row for each variable, or a scalar for one. Integers give float32.

    Raises:
        ValueError: If an input has more than two axes, or the numbers of observations differ.
""")


@_docs
@_running_docs
def cumsum(x: Tensor, /, axis: int | None = None, dtype: DType | None = None) -> Tensor:
    """Computes running sums, as `cumulative_sum` does."""
    return R.cumulative_sum(flatten(x) if axis is None else x, axis=axis, dtype=dtype)


@_docs
@_running_docs
def cumprod(x: Tensor, /, axis: int | None = None, dtype: DType | None = None) -> Tensor:
    """Computes running products, as `cumulative_prod` does."""
    return R.cumulative_prod(flatten(x) if axis is None else x, axis=axis, dtype=dtype)


def _filled(x: Tensor, value: Tensor | float) -> Tensor:
    return E.where(E.isnan(x), value, x) if x.dtype.kind in "fc" else x


@_docs
@cached_graph
def nansum(
    x: Tensor, /, axis: Axes = None, dtype: DType | None = None, *, keepdims: bool = False
) -> Tensor:
    """Adds up the elements that are not NaN.

    Returns:
        The sums, which are 0 for no elements.
    """
    return R.sum(_filled(x, 0), axis=axis, dtype=dtype, keepdims=keepdims)


@_docs
@cached_graph
def nanprod(
    x: Tensor, /, axis: Axes = None, dtype: DType | None = None, *, keepdims: bool = False
) -> Tensor:
    """Multiplies the elements that are not NaN.

    Returns:
        The products, which are 1 for no elements.
    """
    return R.prod(_filled(x, 1), axis=axis, dtype=dtype, keepdims=keepdims)


@cached_graph
def _extreme(
    find: Callable[..., Tensor], worst: float, x: Tensor, axis: Axes, keepdims: bool
) -> Tensor:
    result = find(_filled(x, worst), axis=axis, keepdims=keepdims)
    if x.dtype.kind != "f":
        return result
    return E.where(R.all(E.isnan(x), axis=axis, keepdims=keepdims), math.nan, result)


@_docs
def nanmax(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Finds the largest element that is not NaN."""
    return _extreme(R.max, -math.inf, x, axis, keepdims)


@_docs
def nanmin(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Finds the smallest element that is not NaN."""
    return _extreme(R.min, math.inf, x, axis, keepdims)


def _count(x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    """Of the elements that are not NaN, in x's real dtype."""
    return astype(R.sum(~E.isnan(x), axis=axis, keepdims=keepdims), E.real(x).dtype)


@_docs
@cached_graph
def nanmean(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Computes the mean of the elements that are not NaN."""
    wide = unrounded(x)
    total = nansum(wide, axis, keepdims=keepdims)
    return astype(total / _count(wide, axis, keepdims), inexact(x).dtype)


@cached_graph
def _dispersion(op: str, x: Tensor, axis: Axes, correction: float, keepdims: bool) -> Tensor:
    """The mean in the place of NaN adds no deviation, so only the divisor needs correcting."""
    wide, axes = unrounded(x), normalize_axes(op, axis, x.ndim)
    count = _count(wide, axes, True)
    centre = R.sum(_filled(wide, 0) / E.maximum(count, 1), axis=axes, keepdims=True)
    if wide.dtype.kind == "f" and x.size:
        # Rounding must not take the mean of equal values away from them.
        bounds = (find(wide, axes, keepdims=True) for find in (nanmin, nanmax))
        centre = centre + E.stop_gradient(E.clip(centre, *bounds) - centre)
    freedom = E.where(count > max(correction, 0), count - correction, math.nan)
    ratio = math.prod(x.shape[i] for i in axes) / freedom
    if op == "nanvar":
        result = R.var(_filled(wide, centre), axis=axes, keepdims=True) * ratio
    else:
        result = R.std(_filled(wide, centre), axis=axes, keepdims=True) * E.sqrt(ratio)
    return astype(result if keepdims else squeeze(result, axes), E.real(inexact(x)).dtype)


@_docs
def nanvar(
    x: Tensor, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """As `var`, of the elements that are not NaN."""
    return _dispersion("nanvar", x, axis, correction, keepdims)


@_docs
def nanstd(
    x: Tensor, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """As `std`, of the elements that are not NaN."""
    return _dispersion("nanstd", x, axis, correction, keepdims)


@_docs
def average(
    x: Tensor, /, axis: Axes = None, weights: Tensor | None = None, *, keepdims: bool = False
) -> Tensor:
    """Computes a weighted mean.

    Args:
        weights: In the shape of `x`, or of the axes that `axis` names. None weighs all the same.

    Returns:
        `sum(x * weights) / sum(weights)`. Integers give float32.

    Raises:
        ValueError: If an axis is out of range or repeated, or the weights have another shape.
    """
    axes = normalize_axes("average", axis, x.ndim)
    if weights is None:
        return R.mean(x, axis=axes, keepdims=keepdims)
    if weights.shape != x.shape:
        if weights.shape != tuple(x.shape[i] for i in axes):
            raise ValueError(
                f"average: weights of shape {weights.shape} fit neither the shape {x.shape} nor "
                f"its axes {axes}"
            )
        padded = reshape(weights, weights.shape + (1,) * (x.ndim - len(axes)))
        weights = moveaxis(padded, range(len(axes)), axes)
    dtype, wide = result_type(x, weights, 0.0), unrounded(weights)
    total, weight = (R.sum(y, axis=axes, keepdims=keepdims) for y in (unrounded(x) * wide, wide))
    return astype(total / weight, dtype)


def _deviations(op: str, x: Tensor, y: Tensor | None, rowvar: bool) -> tuple[Tensor, DType]:
    """A row for each variable, less its mean, and the dtype of the result."""
    parts = [x] if y is None else [x, y]
    if any(part.ndim > 2 for part in parts):
        raise ValueError(f"{op}: takes vectors and matrices, got {[part.shape for part in parts]}")
    matrices = [reshape(p, (1, p.size)) if p.ndim < 2 else p if rowvar else p.T for p in parts]
    rows = concat([unrounded(matrix) for matrix in matrices])
    # Measured from the first value, the mean of equal values is exact.
    rows = rows - E.stop_gradient(rows[:, :1])
    return rows - R.mean(rows, axis=1, keepdims=True), result_type(*parts, 0.0)


@_variables_docs
def cov(
    x: Tensor,
    /,
    y: Tensor | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: float | None = None,
) -> Tensor:
    """Estimates the covariance of each pair of variables, from N observations.

    Args:
        bias: Whether the divisor is N, and not N - 1.
        ddof: If given, the divisor is `N - ddof`.
    """
    rows, dtype = _deviations("cov", x, y, rowvar)
    freedom = rows.shape[1] - (int(not bias) if ddof is None else ddof)
    products = _native.matmul(rows / (freedom if freedom > 0 else math.nan), E.conj(rows).T)
    return astype(squeeze(products if freedom > 0 else products * math.nan), dtype)


@_variables_docs
def corrcoef(x: Tensor, /, y: Tensor | None = None, rowvar: bool = True) -> Tensor:
    """Computes Pearson's correlation of each pair of variables. It is NaN for a constant one."""
    rows, dtype = _deviations("corrcoef", x, y, rowvar)
    if rows.size:
        # So that no square overflows or vanishes.
        rows = rows / E.stop_gradient(R.max(E.abs(rows), axis=1, keepdims=True))
    products = _native.matmul(rows, E.conj(rows).T)
    norms = E.sqrt(E.real(diagonal(products)))
    result = products / norms[:, None] / norms
    if result.dtype.kind == "f":
        # Only rounding takes it past 1, so the derivative stays.
        result = result + E.stop_gradient(E.clip(result, -1, 1) - result)
    return astype(squeeze(result), dtype)
