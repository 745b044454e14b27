"""`all_reduce`, `all_gather`, `reduce_scatter` and `broadcast`, differentiable and out of place."""

import operator

from .._arguments import normalize_axis, one_of
from .._array._manipulation import moveaxis
from .._docs import shared_docs
from .._native import Tensor
from ._group import Group
from ._job import collective_docs, current, group_docs

_docs = shared_docs("""
    Args:
        x: This rank's tensor, on the CPU or on the device that `init` returned.

    Raises:
        TypeError: If `x` is not a tensor.
        ValueError: If `x` is on another device, or an option is out of range.
""")


def _checked(op: str, x: Tensor) -> Tensor:
    if not isinstance(x, Tensor):
        raise TypeError(f"{op}: expected a Tensor, got {type(x).__name__}; convert it with asarray")
    return x


def _divisor(name: str, op: str, x: Tensor, group: Group) -> int:
    if op == "avg" and x.dtype.kind not in "fc":
        raise TypeError(f"{name}: 'avg' needs a floating-point tensor, got {x.dtype}; use astype")
    return group._size if op == "avg" else 1


def gathered(op: str, group: Group, x: Tensor, axis: int, transpose: str) -> Tensor:
    """Concatenates the ranks' tensors."""
    axis = normalize_axis(op, axis, _checked(op, x).ndim)
    stacked = moveaxis(group._collective(op, "all_gather", transpose, x, axis=axis), 0, axis)
    return stacked.reshape((*x.shape[:axis], group._size * x.shape[axis], *x.shape[axis + 1 :]))


def scattered(
    op: str, group: Group, x: Tensor, axis: int, exchange: str, /, **options: str
) -> Tensor:
    """Cuts an axis into a part for each rank, and keeps this rank's."""
    axis = normalize_axis(op, axis, _checked(op, x).ndim)
    part, rest = divmod(x.shape[axis], group._size)
    if rest:
        raise ValueError(
            f"{op}: axis {axis} of shape {x.shape} cannot be shared evenly by {group._size} ranks; "
            f"pad it to a multiple of {group._size}"
        )
    parts = x.reshape((*x.shape[:axis], group._size, part, *x.shape[axis + 1 :]))
    return group._collective(
        op, exchange, "all_gather", moveaxis(parts, axis, 0), 0, axis=axis, **options
    )


@collective_docs
@group_docs
@_docs
def all_reduce(x: Tensor, /, op: str = "sum", *, group: Group | None = None) -> Tensor:
    """Combines the tensors of all ranks, element by element, and gives each rank the result.

    Args:
        op: "sum", "avg", "max" or "min".

    Returns:
        A new tensor with the shape of `x`.

    Raises:
        TypeError: If `x` is not a tensor, or is not floating-point although `op` is "avg".
    """
    one_of("all_reduce", "op", op, ("sum", "avg", "max", "min"))
    group, x = current("all_reduce", group), _checked("all_reduce", x)
    if op in ("max", "min"):
        # Neither MPI nor NCCL promises that a NaN wins, and the gradient needs every rank's value.
        stacked = group._collective("all_reduce", "all_gather", "reduce_scatter", x, op=op)
        return stacked.max(axis=0) if op == "max" else stacked.min(axis=0)
    # Dividing first keeps a float16 average from overflowing.
    divisor = _divisor("all_reduce", op, x, group)
    return group._collective(
        "all_reduce", "all_reduce", "all_reduce", x / divisor if divisor > 1 else x, op=op
    )


@collective_docs
@group_docs
@_docs
def all_gather(x: Tensor, /, axis: int = 0, *, group: Group | None = None) -> Tensor:
    """Gives each rank the tensors of all, joined in the order of the ranks.

    Args:
        axis: The axis to join along. To stack them instead, pass `x[None]`.

    Returns:
        A new tensor, in which that axis is as many times longer as there are ranks.
    """
    return gathered("all_gather", current("all_gather", group), x, axis, "reduce_scatter")


@collective_docs
@group_docs
@_docs
def reduce_scatter(
    x: Tensor, /, op: str = "sum", axis: int = 0, *, group: Group | None = None
) -> Tensor:
    """Combines the tensors of all ranks, and gives each rank an equal part of the result.

    Args:
        op: "sum" or "avg".
        axis: The axis to cut. Its size must be a multiple of the number of ranks.

    Returns:
        This rank's part, as a new tensor.

    Raises:
        TypeError: If `x` is not a tensor, or is not floating-point although `op` is "avg".
    """
    one_of("reduce_scatter", "op", op, ("sum", "avg"))
    group = current("reduce_scatter", group)
    divisor = _divisor("reduce_scatter", op, _checked("reduce_scatter", x), group)
    return scattered(
        "reduce_scatter", group, x / divisor if divisor > 1 else x, axis, "reduce_scatter", op=op
    )


@collective_docs
@group_docs
@_docs
def broadcast(x: Tensor, /, src: int | None = None, *, group: Group | None = None) -> Tensor:
    """Gives each rank the tensor of one.

    Args:
        src: The rank that sends, by its number in the whole job. None means the group's first. The
            others pass a tensor of the same shape and dtype, whose values are ignored.

    Returns:
        A new tensor with the sender's values.
    """
    group = current("broadcast", group)
    src = group.ranks[0] if src is None else operator.index(src)
    if src not in group.ranks:
        raise ValueError(f"broadcast: src must be a rank of {group}, got {src}")
    x, root = _checked("broadcast", x), group.ranks.index(src)
    return group._collective("broadcast", "broadcast", "reduce", x, root)
