"""Norms and rank."""

import math
from numbers import Real
from typing import Literal

from .._arguments import normalize_axes, one_of
from .._array import _elementwise as E
from .._array import _reductions as R
from .._array._annotations import is_exporting
from .._array._creation import asarray
from .._array._dtypes import astype, finfo, float32, float64
from .._array._graph_cache import cached_graph
from .._array._manipulation import expand_dims, moveaxis, squeeze
from .._native import Tensor
from .._typing import Axes
from ._core import Method, Vectors, check_matrices, factor, floating, matrix_docs


def _like(result: Tensor, x: Tensor) -> Tensor:
    return astype(result, x.dtype) if x.dtype.kind == "f" else result


def _extreme(sizes: Tensor, axes: tuple[int, ...], largest: bool) -> Tensor:
    """Of values that are not negative, keeping the axes. Among none, 0 or infinity."""
    if any(sizes.shape[axis] == 0 for axis in axes):
        return R.sum(sizes, axis=axes, keepdims=True) + (0.0 if largest else math.inf)
    return (R.max if largest else R.min)(sizes, axis=axes, keepdims=True)


def factored_norm(x: Tensor, axes: tuple[int, ...], p: float) -> tuple[Tensor, Tensor]:
    """A constant scale and the p-norm of x / scale, keeping the axes. p is finite and not zero.

    The scale is the element that weighs most, so that no power overflows or vanishes.
    """
    top = E.stop_gradient(_extreme(E.abs(x), axes, p > 0))
    scaled = (top > 0) & E.isfinite(top)
    if p in (1, 2):
        # Ordinary numbers are left alone, which keeps exact results exact.
        bound = finfo(x).max ** 0.25
        scaled = scaled & ((top > bound) | (top < 1 / bound))
    scale = E.where(scaled, top, 1.0)
    if p == 2:
        # Without abs, whose kink would spoil second derivatives where an element is zero.
        parts = (E.real(x), E.imag(x)) if x.dtype.kind == "c" else (x,)
        terms = sum((E.square(part / scale) for part in parts[1:]), E.square(parts[0] / scale))
    elif p == 1:
        terms = E.abs(x) / scale
    else:
        # Below p = 1 the slope at zero is infinite. As in PyTorch, it is taken to be zero.
        sizes = E.abs(x) / scale
        terms = E.where(sizes == 0, 0.0, E.where(sizes == 0, 1.0, sizes) ** p)
    # So is the gradient of a norm that is zero.
    total = E.where(top == 0, 1.0, R.sum(terms, axis=axes, keepdims=True))
    return scale, E.where(top == 0, 0.0, E.sqrt(total) if p == 2 else total ** (1 / p))


@cached_graph
def vector_norm(
    x: Tensor, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """Computes the norm `sum(abs(x) ** ord) ** (1 / ord)` along some axes, without overflow.

    Args:
        x: The tensor.
        axis: The axis or axes that make up a vector. None means all.
        keepdims: Whether those axes stay, with size one.
        ord: Any real number. 0 counts the nonzero elements, and `inf` and `-inf` give the largest
            and smallest magnitude.

    Returns:
        A real floating-point tensor. Where a norm is zero, so is its gradient.

    Raises:
        ValueError: If `ord` is not a real number, or an axis is out of range or repeated.

    Examples:
        >>> ft.linalg.vector_norm(ft.asarray([3.0, 4.0])).item()
        5.0
    """
    if not isinstance(ord, Real) or math.isnan(ord):
        raise ValueError(f"vector_norm: ord must be a real number, inf or -inf, got {ord!r}")
    axes, wide = normalize_axes("vector_norm", axis, x.ndim), floating(x)
    if math.isinf(ord):
        result = _extreme(E.abs(wide), axes, ord > 0)
    elif ord in (0, 1):
        sizes = E.abs(wide) if ord else astype(wide != 0, finfo(wide).dtype)
        result = R.sum(sizes, axis=axes, keepdims=True)
    elif ord == 2 and wide.dtype is float32 and not is_exporting():
        # float64 holds these squares, which spares the pass that finds a scale.
        exact = astype(wide, float64)
        total = R.sum(exact * exact, axis=axes, keepdims=True)
        result = astype(E.where(total == 0, 0.0, E.sqrt(E.where(total == 0, 1.0, total))), float32)
    else:
        result = E.multiply(*factored_norm(wide, axes, float(ord)))
    return _like(result if keepdims else squeeze(result, axes), x)


@matrix_docs
@cached_graph
def matrix_norm(
    x: Tensor, /, *, keepdims: bool = False, ord: float | Literal["fro", "nuc"] | None = "fro"
) -> Tensor:
    """Computes a norm of each matrix.

    Args:
        keepdims: Whether the last two axes stay, with size one.
        ord: "fro" or None for the Frobenius norm, and "nuc" for the sum of the singular values. 1,
            2 and `inf` give the largest column sum of magnitudes, singular value and row sum of
            magnitudes. Their negatives give the smallest.

    Returns:
        A real floating-point tensor with one value for each matrix.

    Raises:
        ValueError: If `x` has fewer than two axes, or `ord` is none of these.
    """
    check_matrices("matrix_norm", x)
    if ord is None or ord == "fro":
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    one_of("matrix_norm", "ord", ord, ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf))
    if ord in ("nuc", 2, -2):
        sizes = factor("matrix_norm", Method.SVD, x, Vectors.NONE)[0]
    else:
        sizes = R.sum(E.abs(floating(x)), axis=-2 if ord in (1, -1) else -1)
    if isinstance(ord, str):
        result = R.sum(sizes, axis=-1, keepdims=True)
    else:
        result = _extreme(sizes, (-1,), ord > 0)
    return _like(result[..., None] if keepdims else result[..., 0], x)


def norm(
    x: Tensor,
    /,
    ord: float | Literal["fro", "nuc"] | None = None,
    axis: Axes = None,
    keepdims: bool = False,
) -> Tensor:
    """Computes a vector norm over one axis, or a matrix norm over two.

    Args:
        x: The tensor.
        ord: As for `vector_norm` or `matrix_norm`. None means the root of the sum of squares.
        axis: One axis or two. None means all, which must be one or two if there is an `ord`.
        keepdims: Whether those axes stay, with size one.

    Returns:
        A real floating-point tensor.

    Raises:
        ValueError: If the axes are neither one nor two, or `ord` is no norm for that many.

    Examples:
        >>> ft.linalg.norm(ft.asarray([[3.0, 4.0], [0.0, 1.0]]), axis=1)
        Tensor([5., 1.], dtype=float32)
    """
    axes = normalize_axes("norm", axis, x.ndim)
    if ord is None and (axis is None or len(axes) == 1):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)  # type: ignore[arg-type]
    if len(axes) != 2:
        raise ValueError(
            f"norm: needs one axis or two, got {len(axes)} of shape {x.shape}; "
            "vector_norm takes any number"
        )
    result = matrix_norm(moveaxis(x, axes, (-2, -1)), ord=ord)
    return expand_dims(result, axes) if keepdims else result


def as_tolerance(op: str, x: Tensor, rtol: float | Tensor | None) -> Tensor | None:
    """`rtol` in the dtype and on the device of x's singular values."""
    if isinstance(rtol, Real) and math.isnan(rtol):
        raise ValueError(f"{op}: rtol must be a number, or None for the default, got {rtol}")
    return None if rtol is None else asarray(rtol, dtype=finfo(floating(x)).dtype, device=x.device)


def significant(x: Tensor, values: Tensor, rtol: Tensor | None) -> Tensor:
    """Which of the singular values of x count as other than zero."""
    ratio = max(x.shape[-2:]) * finfo(values).eps if rtol is None else rtol[..., None]
    return values > ratio * values[..., :1]


@matrix_docs
def matrix_rank(x: Tensor, /, *, rtol: float | Tensor | None = None) -> Tensor:
    """Counts the singular values that exceed `rtol` times the largest.

    Args:
        rtol: A number, or a tensor with one for each matrix. None means `max(M, N)` times the
            dtype's epsilon.

    Returns:
        An int64 tensor with one rank for each matrix, or -1 where the singular values are not
            finite.

    Raises:
        ValueError: If `x` has fewer than two axes, or `rtol` is NaN.
    """
    (values,) = factor("matrix_rank", Method.SVD, x, Vectors.NONE)
    rank = R.sum(significant(x, values, as_tolerance("matrix_rank", x, rtol)), axis=-1)
    return E.where(R.all(E.isfinite(values), axis=-1), rank, -1)
