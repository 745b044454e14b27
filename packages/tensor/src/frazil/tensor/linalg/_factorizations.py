"""Factorisations, eigenvalues and singular values."""

from typing import Literal, NamedTuple

from .. import _native
from .._arguments import one_of
from .._array._dtypes import astype
from .._array._elementwise import where
from .._array._graph_cache import cached_graph
from .._array._grids import eye, tril, triu
from .._array._reductions import any
from .._array._sorting import argsort
from .._docs import shared_docs
from .._native import Tensor
from ._core import (
    Method,
    Vectors,
    adjoint,
    check_matrices,
    factor,
    floating,
    matrix_docs,
    square_docs,
)

_hermitian_docs = shared_docs("""
    Args:
        x: A Hermitian matrix of shape (M, M), or a stack of them. One triangle may be left as
            zeros. Otherwise it stands for `(x + xᴴ) / 2`.
""")


class EigResult(NamedTuple):
    """What `eig` and `eigh` return."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class LUResult(NamedTuple):
    """What `lu` returns."""

    P: Tensor
    L: Tensor
    U: Tensor


class QRResult(NamedTuple):
    """What `qr` returns."""

    Q: Tensor
    R: Tensor


class SVDResult(NamedTuple):
    """What `svd` returns."""

    U: Tensor
    S: Tensor
    Vh: Tensor


def _hermitian(op: str, x: Tensor) -> Tensor:
    """The Hermitian matrix that x stands for. Reading both triangles makes the gradient Hermitian.

    NumPy and PyTorch read only one, so code written for them may leave the other empty.
    """
    check_matrices(op, x, square=True)
    x = floating(x)
    below, above = (
        any(part, axis=(-2, -1), keepdims=True) for part in (tril(x, k=-1), triu(x, k=1))
    )
    rows, columns = (_native.iota(shape, x.device) for shape in ((x.shape[-1], 1), x.shape[-1:]))
    shared, given = (below == above) | (rows == columns), below == (rows > columns)
    part = x * where(shared, 0.5, given)
    return part + adjoint(part)


@square_docs
@_hermitian_docs
@cached_graph
def cholesky(x: Tensor, /, *, upper: bool = False) -> Tensor:
    """Computes the Cholesky factor, the lower triangular L with `L @ Lᴴ == x`.

    Args:
        upper: Whether to return the upper triangular Lᴴ instead.

    Returns:
        A tensor with the shape of `x`. A matrix that is not positive definite gives NaN.

    Examples:
        >>> ft.linalg.cholesky(ft.asarray([[4.0, 2.0], [2.0, 10.0]])).tolist()
        [[2.0, 0.0], [1.0, 3.0]]
    """
    (lower,) = factor("cholesky", Method.CHOLESKY, _hermitian("cholesky", x))
    return adjoint(lower) if upper else lower


@matrix_docs
@cached_graph
def lu(x: Tensor, /, *, p_indices: bool = False) -> LUResult:
    """Computes the factorisation `x == P @ L @ U`, by partial pivoting.

    Args:
        p_indices: Whether P holds row numbers instead of a matrix, so that for one matrix
            `x == L[P] @ U`.

    Returns:
        A named tuple of the permutation `P`, a lower triangular `L` of shape (M, K) with ones on
            its diagonal, and an upper triangular `U` of shape (K, N), where K is `min(M, N)`.
    """
    packed, order, _ = factor("lu", Method.LU, x)
    rows, k = x.shape[-2], min(x.shape[-2:])
    lower = tril(packed[..., :k], k=-1) + eye(rows, k, dtype=packed.dtype, device=x.device)
    if p_indices:
        permutation = argsort(order)
    else:
        permutation = astype(order[..., None, :] == _native.iota((rows, 1), x.device), packed.dtype)
    return LUResult(permutation, lower, triu(packed[..., :k, :]))


@matrix_docs
def qr(x: Tensor, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """Computes the factorisation `x == Q @ R`.

    Args:
        mode: "reduced" gives Q `min(M, N)` columns, and "complete" makes it square.

    Returns:
        A named tuple of `Q`, whose columns are orthonormal, and the upper triangular `R`.

    Raises:
        ValueError: If `x` has fewer than two axes, or `mode` is unknown.
    """
    one_of("qr", "mode", mode, ("reduced", "complete"))
    return QRResult(
        *factor("qr", Method.QR, x, Vectors.FULL if mode == "complete" else Vectors.REDUCED)
    )


@square_docs
@_hermitian_docs
@cached_graph
def eigh(x: Tensor, /) -> EigResult:
    """Computes the eigenvalues and eigenvectors of a Hermitian matrix.

    Returns:
        A named tuple of the real `eigenvalues` in ascending order, and the orthonormal
            `eigenvectors` as columns.

    Examples:
        >>> ft.linalg.eigh(ft.asarray([[2.0, 1.0], [1.0, 2.0]])).eigenvalues
        Tensor([1., 3.], dtype=float32)
    """
    return EigResult(*factor("eigh", Method.EIGH, _hermitian("eigh", x)))


@square_docs
@_hermitian_docs
@cached_graph
def eigvalsh(x: Tensor, /) -> Tensor:
    """Computes the eigenvalues of a Hermitian matrix.

    Returns:
        Real values of shape (..., M), in ascending order.
    """
    return factor("eigvalsh", Method.EIGH, _hermitian("eigvalsh", x), Vectors.NONE)[0]


@square_docs
def eig(x: Tensor, /) -> EigResult:
    """Computes the eigenvalues and right eigenvectors of any square matrix.

    Returns:
        A named tuple of the complex `eigenvalues` in no set order, and the `eigenvectors` as
            columns of length 1.
    """
    return EigResult(*factor("eig", Method.EIG, x))


@square_docs
def eigvals(x: Tensor, /) -> Tensor:
    """Computes the eigenvalues of any square matrix.

    Returns:
        Complex values of shape (..., M), in no set order.
    """
    return factor("eigvals", Method.EIG, x, Vectors.NONE)[0]


@matrix_docs
def svd(x: Tensor, /, *, full_matrices: bool = True) -> SVDResult:
    """Computes the singular value decomposition.

    Args:
        full_matrices: Whether U and Vh are square. If not, their shapes are (M, K) and (K, N),
            where K is `min(M, N)`, and `x == U * S @ Vh` for one matrix.

    Returns:
        A named tuple of the left vectors `U` as columns, the singular values `S` in descending
            order, and the conjugated right vectors `Vh` as rows.

    Examples:
        >>> u, s, vh = ft.linalg.svd(ft.ones((5, 3)), full_matrices=False)
        >>> u.shape, s.shape, vh.shape
        ((5, 3), (3,), (3, 3))
    """
    s, u, vh = factor("svd", Method.SVD, x, Vectors.FULL if full_matrices else Vectors.REDUCED)
    return SVDResult(u, s, vh)


@matrix_docs
def svdvals(x: Tensor, /) -> Tensor:
    """Computes the singular values.

    Returns:
        Real values of shape `(..., min(M, N))`, in descending order.
    """
    return factor("svdvals", Method.SVD, x, Vectors.NONE)[0]
