"""Finding nonzero elements. Their number decides a shape, so it is read back to the host."""

import math

from .. import _native
from .._native import Tensor
from ._creation import zeros
from ._dtypes import astype, int64
from ._graph_cache import cached_graph

# With at most one element in this many, a search for each costs less than a pass over all.
_SPARSE = 16


def concrete_size(op: str, count: Tensor) -> int:
    if count._abstract:
        raise TypeError(
            f"{op}: the result's shape depends on values, which jit and vmap do not have; "
            "use ft.where, or do this outside them"
        )
    return int(count)


def flat_nonzero(op: str, x: Tensor) -> Tensor:
    """The row-major positions of the nonzero elements."""
    kept = _native.reshape(x if x.dtype.kind == "b" else x != 0, (x.size,))
    if not x.size:
        return _native.iota((0,), x.device)
    totals, last = _running_counts(kept)
    return _positions(kept, totals, concrete_size(op, last))


@cached_graph
def _running_counts(kept: Tensor) -> tuple[Tensor, Tensor]:
    totals = _native.cumulative("sum", astype(kept, int64), 0)
    return totals, totals[-1]


@cached_graph
def _positions(kept: Tensor, totals: Tensor, count: int) -> Tensor:
    if count * _SPARSE <= kept.size:
        return _native.searchsorted(totals, _native.iota((count,), kept.device), True)
    # The others add zero, which a GPU skips.
    positions = _native.iota(kept.shape, kept.device) * kept
    found = zeros(count + 1, dtype=int64, device=kept.device)
    return _native.scatter("add", found, totals, positions, 0)[1:]


@cached_graph
def _unravel(positions: Tensor, shape: tuple[int, ...]) -> tuple[Tensor, ...]:
    if len(shape) == 1:
        return (positions,)
    return tuple(
        positions // max(math.prod(shape[i + 1 :]), 1) % max(n, 1) for i, n in enumerate(shape)
    )


def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """Finds the nonzero elements.

    Args:
        x: A tensor with at least one axis.

    Returns:
        One int64 vector for each axis, with the indices of those elements in row-major order.

    Raises:
        ValueError: If `x` has no axis.
        TypeError: Under `jit` or `vmap`, since the shape of the result depends on the values.
    """
    if x.ndim == 0:
        raise ValueError("nonzero: needs at least one axis, got shape ()")
    return _unravel(flat_nonzero("nonzero", x), x.shape)
