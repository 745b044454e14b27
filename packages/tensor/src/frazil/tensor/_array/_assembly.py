"""NumPy's shorthands for joining and multiplying vectors and matrices."""

import operator
from collections.abc import Sequence

from .._docs import shared_docs
from .._native import Tensor
from ._contraction import matmul, tensordot
from ._dtypes import bool_
from ._elementwise import where
from ._grids import eye
from ._indexing import diagonal
from ._manipulation import concat, reshape
from ._padding import pad

_joining_docs = shared_docs("""
    Args:
        arrays: The tensors. They are promoted to one dtype.

    Returns:
        The joined tensor.

    Raises:
        ValueError: If there is none, or their other axes differ.
""")


def _at_least(x: Tensor, ndim: int) -> Tensor:
    return reshape(x, (1,) * (ndim - x.ndim) + x.shape)


@_joining_docs
def vstack(arrays: Sequence[Tensor], /) -> Tensor:
    """Joins tensors along their first axis. A vector counts as a row."""
    return concat([_at_least(x, 2) for x in arrays])


@_joining_docs
def hstack(arrays: Sequence[Tensor], /) -> Tensor:
    """Joins tensors along their second axis, or vectors end to end."""
    return concat([_at_least(x, 1) for x in arrays], axis=int(any(x.ndim > 1 for x in arrays)))


@_joining_docs
def column_stack(arrays: Sequence[Tensor], /) -> Tensor:
    """Joins tensors along their second axis. A vector counts as a column."""
    return concat([x if x.ndim > 1 else reshape(x, (x.size, 1)) for x in arrays], axis=1)


def diag(x: Tensor, /, k: int = 0) -> Tensor:
    """Puts a vector on the diagonal of a matrix of zeros, or takes a matrix's diagonal.

    Args:
        x: A vector or a matrix.
        k: Which diagonal: above the main one if positive, and below it if negative.

    Returns:
        A square matrix for a vector, and a vector for a matrix.

    Raises:
        ValueError: If `x` is neither.
    """
    if x.ndim == 2:
        return diagonal(x, offset=k)
    if x.ndim != 1:
        raise ValueError(f"diag: needs a vector or a matrix, got shape {x.shape}")
    above, below = max(operator.index(k), 0), max(-k, 0)
    square = where(eye(x.size, dtype=bool_, device=x.device), x, False)
    return pad(square, ((below, above), (above, below))) if k else square


def dot(x1: Tensor, x2: Tensor, /) -> Tensor:
    """Sums the products over the last axis of `x1` and the last but one, or only one, of `x2`.

    For vectors and matrices this is `matmul`, and with a scalar it is `multiply`.

    Args:
        x1: A tensor.
        x2: Another.

    Returns:
        A tensor with the other axes of `x1`, and then those of `x2`.

    Raises:
        ValueError: If the two axes differ in length.
    """
    if not x1.ndim or not x2.ndim:
        return x1 * x2
    return matmul(x1, x2) if x2.ndim <= 2 else tensordot(x1, x2, axes=([-1], [-2]))


def kron(x1: Tensor, x2: Tensor, /) -> Tensor:
    """Computes the Kronecker product: a block `x1[i, j] * x2` for each element of `x1`.

    Args:
        x1: A tensor.
        x2: Another. The one with fewer axes gets more in front.

    Returns:
        A tensor in which each axis has the product of the two lengths.
    """
    sizes = list(zip(_at_least(x1, x2.ndim).shape, _at_least(x2, x1.ndim).shape, strict=True))
    blocks = reshape(x1, [size for n, _ in sizes for size in (n, 1)])
    within = reshape(x2, [size for _, n in sizes for size in (1, n)])
    return reshape(blocks * within, [a * b for a, b in sizes])
