"""Finding nonzero elements. Their number decides a shape, so it is read back to the host."""

import math

from .. import _native
from .._native import Tensor
from ._graph_cache import cached_graph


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
    count = concrete_size(op, _native.reduce("sum", kept, (0,), False)) if x.size else 0
    return _native.argsort(kept, 0, True, count)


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
