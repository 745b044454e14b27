"""Linear systems, inverses and determinants."""

import math
from collections.abc import Callable
from typing import NamedTuple

from .. import _native
from .._array._dtypes import promote, widen
from .._array._elementwise import conj, isfinite, where
from .._array._graph_cache import cached_graph
from .._array._grids import tril, triu
from .._array._indexing import diagonal
from .._array._manipulation import broadcast_shapes, broadcast_to, matrix_transpose
from .._array._reductions import all
from .._docs import shared_docs
from .._native import Tensor
from .._transforms import custom_vjp
from ._core import (
    Method,
    adjoint,
    check_matrices,
    factor,
    floating,
    matrix_docs,
    product,
    square_docs,
)
from ._norms import as_tolerance, significant

_solve_docs = shared_docs("""
    Args:
        x1: A square matrix of shape (M, M), or a stack of them.
        x2: One vector of length M, or matrices of shape (..., M, K). Give a stack of vectors as
            `b[..., None]`.

    Returns:
        The solutions, with the leading axes broadcast. They are NaN where `x1` is singular.

    Raises:
        ValueError: If `x1` is not square, or `x2` does not fit it.
""")


class SlogdetResult(NamedTuple):
    """What `slogdet` returns."""

    sign: Tensor
    logabsdet: Tensor


def _solved(op: str, a: Tensor, b: Tensor, method: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    check_matrices(op, a, square=True)
    if b.ndim == 0 or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        n = a.shape[-1]
        raise ValueError(
            f"{op}: a matrix of shape {a.shape} needs a right-hand side of shape ({n},) or "
            f"(..., {n}, k), got {b.shape}; give a stack of vectors as b[..., None]"
        )
    a, b = map(floating, promote(widen(a), widen(b)))
    return method(a, b[:, None])[..., 0] if b.ndim == 1 else method(a, b)


@_solve_docs
@cached_graph
def solve(x1: Tensor, x2: Tensor, /) -> Tensor:
    """Solves the linear system `x1 @ x == x2` for x.

    Examples:
        >>> a = ft.asarray([[2.0, 0.0], [1.0, 1.0]])
        >>> ft.linalg.solve(a, ft.asarray([2.0, 4.0]))
        Tensor([1., 3.], dtype=float32)
    """
    return _solved("solve", x1, x2, _native.solve)


@_solve_docs
@cached_graph
def solve_triangular(
    x1: Tensor, x2: Tensor, /, *, lower: bool = False, unit_diagonal: bool = False
) -> Tensor:
    """Solves `x1 @ x == x2` for x, reading only one triangle of `x1`.

    Args:
        lower: Whether the lower triangle is read, instead of the upper one.
        unit_diagonal: Whether the diagonal is taken to be ones, and is not read.
    """

    def method(a: Tensor, b: Tensor) -> Tensor:
        skip = int(bool(unit_diagonal))
        ok = all(isfinite(tril(a, k=-skip) if lower else triu(a, k=skip)), axis=(-2, -1))
        if not unit_diagonal:
            ok = ok & all(diagonal(a, axis1=-2, axis2=-1) != 0, axis=-1)
        # As a factor, the NaN reaches the gradients too.
        x = _native.solve_triangular(a, b, bool(lower), bool(unit_diagonal))
        return x * where(ok, 1.0, math.nan)[..., None, None]

    return _solved("solve_triangular", x1, x2, method)


@square_docs
@cached_graph
def inv(x: Tensor, /) -> Tensor:
    """Computes the inverse of each matrix.

    Returns:
        A floating-point tensor with the shape of `x`. A singular matrix gives NaN.
    """
    return _native.inv(floating(x))


@square_docs
@cached_graph
def det(x: Tensor, /) -> Tensor:
    """Computes the determinant of each matrix.

    Returns:
        A floating-point tensor with one value for each matrix.
    """
    return _native.det(floating(x))


@square_docs
@cached_graph
def slogdet(x: Tensor, /) -> SlogdetResult:
    """Computes the determinant as a sign and a logarithm, which does not overflow.

    Returns:
        A named tuple of `sign` and `logabsdet`, the logarithm of the magnitude. A singular matrix
            gives 0 and -inf.
    """
    return SlogdetResult(*_native.slogdet(floating(x)))


@custom_vjp
def _pseudoinverse(x: Tensor, rtol: Tensor | None) -> Tensor:
    s, u, vh = factor("pinv", Method.SVD, x)
    return adjoint(product(u * _reciprocals(x, s, rtol)[..., None, :], vh))


def _reciprocals(x: Tensor, s: Tensor, rtol: Tensor | None) -> Tensor:
    kept = significant(x, s, rtol)
    # A value that overflowed is not kept, but must not pass for zero.
    return where(kept, 1 / where(kept, s, 1.0), 0.0 * s)


_Saved = tuple[Tensor, Tensor, Tensor | None]


def _forward(x: Tensor, rtol: Tensor | None) -> tuple[Tensor, _Saved]:
    inverse = _pseudoinverse(x, rtol)
    return inverse, (x, inverse, rtol)


def _coupling(a: Tensor, rtol: Tensor, gh: Tensor) -> Tensor:
    """What dropped singular values add to the gradient, by turning the vectors of those kept."""
    s, u, vh = factor("pinv", Method.SVD, a)
    f = _reciprocals(a, s, rtol)
    mixed = (f != 0)[..., :, None] & (f == 0)[..., None, :]
    kept, dropped = where(mixed, s[..., :, None], 1.0), where(mixed, s[..., None, :], 0.0)
    even, odd = (dropped / kept / kept / (dropped * sign + kept) / 2 for sign in (-1, 1))
    b = product(adjoint(u), gh, adjoint(vh))
    turn = (even + even.mT) * (b + adjoint(b)) - (odd + odd.mT) * (b - adjoint(b))
    return product(u, turn, vh)


def _backward(saved: _Saved, cotangent: Tensor) -> tuple[Tensor, None]:
    """Golub and Pereyra's rule for constant rank. Unlike the SVD's, it allows equal values."""
    a, p, rtol = saved
    gh, ph = matrix_transpose(cotangent), adjoint(p)

    def chain(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        """By way of the smaller of the two square products."""
        return product(x, product(y, z)) if a.shape[-2] > a.shape[-1] else product(x, y, z)

    left, right = chain(gh, p, ph), chain(ph, p, gh)
    total = left - chain(a, p, left) + right - chain(right, p, a) - chain(ph, conj(cotangent), ph)
    return conj(total if rtol is None else total + _coupling(a, rtol, gh)), None


_pseudoinverse.defvjp(_forward, _backward)


@matrix_docs
def pinv(x: Tensor, /, *, rtol: float | Tensor | None = None) -> Tensor:
    """Computes the Moore-Penrose pseudoinverse of each matrix.

    Args:
        rtol: Singular values up to this times the largest count as zero. It is a number, or a
            tensor with one for each matrix. None means `max(M, N)` times the dtype's epsilon.

    Returns:
        A floating-point tensor of shape (..., N, M).

    Raises:
        ValueError: If `x` has fewer than two axes, or `rtol` is NaN.
    """
    check_matrices("pinv", x)
    x, tolerance = floating(x), as_tolerance("pinv", x, rtol)
    if tolerance is not None:
        x = broadcast_to(x, (*broadcast_shapes(x.shape[:-2], tolerance.shape), *x.shape[-2:]))
    result: Tensor = _pseudoinverse(x, tolerance)
    return result
