"""Reductions, running totals and differences."""

import builtins
import math
from typing import Literal

from .. import _native
from .._arguments import normalize_axes, normalize_axis, replaced
from .._docs import shared_docs
from .._native import DType, Tensor
from .._typing import Axes, Operand
from . import _elementwise as E
from ._creation import full, operand
from ._dtypes import astype, bool_, finfo, inexact, int64, result_type, uint64, unrounded, widen
from ._graph_cache import cached_graph
from ._manipulation import concat, narrow, squeeze

_docs = shared_docs("""
    Args:
        x: The tensor.
        axis: The axis or axes to reduce. None means all.
        keepdims: Whether the reduced axes stay, with size one.
        dtype: The dtype to convert to first, and of the result. By default bool and signed integers
            give int64, unsigned ones uint64, and the rest keep their dtype.
        correction: What is subtracted from the number of elements in the divisor. 1 gives the
            unbiased estimate of the variance.
        include_initial: Whether the result starts with the value for no elements, which makes the
            axis one longer.

    Raises:
        ValueError: If an axis is out of range or repeated.
""")
_ordering_docs = shared_docs("""
    Raises:
        ValueError: If an axis is out of range, repeated or empty.
        TypeError: If the tensor is complex.
""")


def _accumulator(x: Tensor, dtype: DType | None) -> Tensor:
    """Integers are summed in 64 bits unless a dtype is named."""
    return astype(
        x, dtype or {"b": int64, "i": int64, "u": uint64}.get(x.dtype.kind, x.dtype), copy=False
    )


@cached_graph
def _total(
    op: Literal["sum", "prod"], x: Tensor, axis: Axes, dtype: DType | None, keepdims: bool
) -> Tensor:
    x = _accumulator(x, dtype)
    return astype(_native.reduce(op, x, normalize_axes(op, axis, x.ndim), keepdims), x.dtype)


@_docs
def sum(
    x: Tensor, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False
) -> Tensor:
    """Adds up the elements along some axes.

    Returns:
        The sums, which are 0 for no elements.

    Examples:
        >>> x = ft.reshape(ft.arange(6), (2, 3))
        >>> ft.sum(x).item(), ft.sum(x, axis=1).tolist()
        (15, [3, 12])
    """
    return _total("sum", x, axis, dtype, keepdims)


@_docs
def prod(
    x: Tensor, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False
) -> Tensor:
    """Multiplies the elements along some axes.

    Returns:
        The products, which are 1 for no elements.
    """
    return _total("prod", x, axis, dtype, keepdims)


@_docs
@_ordering_docs
@cached_graph
def max(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Finds the largest element along some axes.

    Returns:
        The maxima, which are NaN where any element is.
    """
    return _native.reduce("max", x, normalize_axes("max", axis, x.ndim), keepdims)


@_docs
@_ordering_docs
@cached_graph
def min(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Finds the smallest element along some axes.

    Returns:
        The minima, which are NaN where any element is.
    """
    return _native.reduce("min", x, normalize_axes("min", axis, x.ndim), keepdims)


@_docs
@_ordering_docs
@cached_graph
def argmax(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Finds the position of the first largest element, or of the first NaN.

    Returns:
        int64 indices. Over several axes, they count in row-major order.
    """
    return _native.reduce("argmax", x, normalize_axes("argmax", axis, x.ndim), keepdims)


@_docs
@_ordering_docs
@cached_graph
def argmin(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Finds the position of the first smallest element, or of the first NaN.

    Returns:
        int64 indices. Over several axes, they count in row-major order.
    """
    return _native.reduce("argmin", x, normalize_axes("argmin", axis, x.ndim), keepdims)


@_docs
@cached_graph
def any(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Tests whether some element along the axes is nonzero.

    Returns:
        A tensor of bool, which is False for no elements.
    """
    return _native.reduce("max", astype(x, bool_), normalize_axes("any", axis, x.ndim), keepdims)


@_docs
@cached_graph
def all(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Tests whether every element along the axes is nonzero.

    Returns:
        A tensor of bool, which is True for no elements.
    """
    return _native.reduce("min", astype(x, bool_), normalize_axes("all", axis, x.ndim), keepdims)


@_docs
@cached_graph
def count_nonzero(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Counts the nonzero elements along some axes.

    Returns:
        A tensor of int64.
    """
    return sum(
        astype(x, bool_), axis=normalize_axes("count_nonzero", axis, x.ndim), keepdims=keepdims
    )


@_docs
@cached_graph
def mean(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Computes the arithmetic mean along some axes.

    Returns:
        The means, which are NaN for no elements. Integers and bool give float32. As in NumPy, a sum
            beyond the range of float32 (or of a wider `x`) gives infinity.
    """
    axes = normalize_axes("mean", axis, x.ndim)
    count = math.prod(x.shape[i] for i in axes)
    return astype(_native.reduce("sum", unrounded(x), axes, keepdims) / count, inexact(x).dtype)


def _scaled_squares(x: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The sum of squares of `factor * (x - mean)`, and that factor, which keeps the sum in range.

    It takes two passes, since E[x²] - E[x]² cancels when the mean is large against the spread.
    """
    if not x.size:
        nothing = sum(x, axis=axes, keepdims=True)
        return nothing, E.stop_gradient(nothing) + 1
    low, high = (E.stop_gradient(f(x, axis=axes, keepdims=True)) for f in (min, max))
    plain, shrunk = (mean(terms, axis=axes, keepdims=True) for terms in (x, x * 2.0**-64))
    centre = E.where(E.isfinite(plain), plain, shrunk * 2.0**64)
    # Rounding must not take the mean of equal values away from them.
    centre = centre + E.stop_gradient(E.where(low == high, low - centre, 0.0))
    most = math.frexp(finfo(x).max)[1]
    exponent = E.floor(E.log2(E.where(low == high, 1.0, E.minimum(high - low, finfo(x).max))))
    factor = E.where(
        abs(exponent) < most // 4, 1.0, 2.0 ** -E.clip(exponent, -most * 0.75, most * 0.75)
    )
    deviations = x * factor - centre * factor
    return sum(deviations * deviations, axis=axes, keepdims=True), factor


@cached_graph
def _dispersion(op: str, x: Tensor, axis: Axes, correction: float, keepdims: bool) -> Tensor:
    """`var` or `std`, as `op` says."""
    if isinstance(axis, bool):
        raise TypeError(f"{op}: axis must be an integer; for unbiased={axis}, give correction=")
    axes = normalize_axes(op, axis, x.ndim)
    if x.dtype.kind == "c":
        parts = (_dispersion(op, part(x), axes, correction, keepdims) for part in (E.real, E.imag))
        return (E.add if op == "var" else E.hypot)(*parts)
    total, factor = _scaled_squares(unrounded(x), axes)
    freedom = math.prod(x.shape[i] for i in axes) - correction
    scaled = total / (freedom if freedom > 0 else math.nan)
    if op == "var":
        result = scaled / factor / factor
    else:
        # As in PyTorch, the gradient at equal values is zero.
        result = E.where(scaled == 0, 0.0, E.sqrt(E.where(scaled == 0, 1.0, scaled))) / factor
    return astype(result if keepdims else squeeze(result, axes), inexact(x).dtype)


@_docs
def var(
    x: Tensor, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """Computes the variance, the sum of squared deviations over `N - correction`.

    Returns:
        A real tensor, which is NaN where the divisor is not positive. Integers give float32.

    Raises:
        TypeError: If `axis` is a bool, as PyTorch's `unbiased` would be.
    """
    return _dispersion("var", x, axis, correction, keepdims)


@_docs
def std(
    x: Tensor, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """Computes the standard deviation, even where the variance would overflow.

    Where all the values are equal, the gradient is zero.

    Returns:
        The square root of what `var` returns.

    Raises:
        TypeError: If `axis` is a bool, as PyTorch's `unbiased` would be.
    """
    return _dispersion("std", x, axis, correction, keepdims)


@_docs
@cached_graph
def logsumexp(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Computes `log(sum(exp(x)))` along some axes, without overflow.

    Returns:
        A floating-point tensor. Where all elements are -inf it is -inf, with a zero gradient.

    Raises:
        TypeError: If the tensor is complex.
    """
    wide, axes = widen(inexact(x)), normalize_axes("logsumexp", axis, x.ndim)
    top = E.stop_gradient((max if x.size else sum)(wide, axis=axes, keepdims=True))
    vacant = top == -math.inf
    total = sum(E.exp(wide - E.where(E.isfinite(top), top, 0.0)), axis=axes, keepdims=True)
    result = E.log(E.where(vacant, 1.0, total)) + top
    return astype(result if keepdims else squeeze(result, axes), inexact(x).dtype)


@cached_graph
def _running(
    op: Literal["sum", "prod"],
    x: Tensor,
    axis: int | None,
    dtype: DType | None,
    include_initial: bool,
) -> Tensor:
    if axis is None and x.ndim != 1:
        raise ValueError(f"cumulative_{op}: give an axis for a tensor of shape {x.shape}")
    axis = normalize_axis(f"cumulative_{op}", axis or 0, x.ndim)
    x = _accumulator(x, dtype)
    result = astype(_native.cumulative(op, x, axis), x.dtype)
    if not include_initial:
        return result
    initial = full(replaced(x.shape, axis, 1), int(op == "prod"), dtype=x.dtype, device=x.device)
    return concat([initial, result], axis=axis)


@_docs
def cumulative_sum(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Tensor:
    """Computes the running sums along an axis.

    Args:
        axis: The axis to run along. It may be left out only for a vector.

    Returns:
        A tensor whose element i is the sum of elements 0 to i.

    Raises:
        ValueError: If the axis is out of range, or is missing.

    Examples:
        >>> ft.cumulative_sum(ft.asarray([1, 2, 3]), include_initial=True)
        Tensor([0, 1, 3, 6], dtype=int64)
    """
    return _running("sum", x, axis, dtype, include_initial)


@_docs
def cumulative_prod(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Tensor:
    """Computes the running products along an axis.

    Args:
        axis: The axis to run along. It may be left out only for a vector.

    Returns:
        A tensor whose element i is the product of elements 0 to i.

    Raises:
        ValueError: If the axis is out of range, or is missing.
    """
    return _running("prod", x, axis, dtype, include_initial)


@cached_graph
def diff(
    x: Tensor,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: Operand | None = None,
    append: Operand | None = None,
) -> Tensor:
    """Computes the differences `x[i + 1] - x[i]` along an axis.

    Args:
        x: The tensor. For bool, a difference says whether the neighbours differ.
        axis: The axis to take differences along.
        n: How many times to do so.
        prepend: A number or tensor to put before `x` along the axis first.
        append: A number or tensor to put after `x` along the axis first.

    Returns:
        A tensor whose axis is `n` shorter than that of the joined input, or empty.

    Raises:
        ValueError: If `n` is negative, the axis is out of range, or the shapes do not fit.
    """
    axis = normalize_axis("diff", axis, x.ndim)
    if n < 0:
        raise ValueError(f"diff: n must not be negative, got {n}")
    parts = [operand(part, x) for part in (prepend, x, append) if part is not None]
    dtype = result_type(*parts)
    if dtype.kind == "f" and len(parts) > 1:
        # Joining the parts must round none of them.
        x = unrounded(x)
        parts = [unrounded(p) if isinstance(p, Tensor) else p for p in parts]
    edge = full(replaced(x.shape, axis, 1), True, device=x.device)
    x = concat(
        [
            p
            if getattr(p, "ndim", 0)
            else E.where(edge, p, full((), 0, dtype=x.dtype, device=x.device))
            for p in parts
        ],
        axis=axis,
    )
    if n >= x.shape[axis] or not x.size:
        return astype(narrow(x, axis, 0, builtins.max(x.shape[axis] - n, 0)), dtype)
    for _ in range(n):
        later, earlier = (narrow(x, axis, start, x.shape[axis] - 1) for start in (1, 0))
        x = later != earlier if x.dtype is bool_ else later - earlier
    return astype(x, dtype)
