"""Norms and clipping of pytrees of gradients."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from .. import _native
from .._docs import shared_docs
from .._native import Tensor
from .._state import _shards
from .._state._gradients import floating_leaves, gradient_leaves
from ._total_norm import norm_and_clipping_factor, total_norm, wide_norm

_docs = shared_docs("""
    Args:
        grads: The gradients, as any pytree. They are changed in place.
        norm_type: The order of the norm, which is positive and may be infinite.
""")


def _counted(op: str, leaves: list[Tensor], norm_type: float) -> list[Tensor]:
    """Those that add to the norm, or any one if none does."""
    if not leaves:
        raise ValueError(
            f"{op}: found no floating-point tensors; pass the gradients that ft.grad returned"
        )
    if not norm_type > 0:
        raise ValueError(f"{op}: norm_type must be positive, got {norm_type}")
    return [x for x in leaves if not x._absent] or leaves[:1]


def _over_ranks(op: str, tree: Any, leaves: Sequence[Tensor], norm_type: float) -> Tensor:
    """Counts the slices of every rank, and once what all ranks hold alike."""
    sliced = _shards.sharding.slices_in(op, tree)
    if not sliced:
        return wide_norm(leaves, norm_type)
    kinds: dict[_shards.Groups, list[Tensor]] = {}
    for x in leaves:
        kinds.setdefault(sliced.get(id(x), ()), []).append(x)
    norms = [
        _shards.sharding.gather(op, wide_norm(own, norm_type), groups)
        for groups, own in kinds.items()
    ]
    return wide_norm(norms, norm_type)


@_docs
def get_total_norm(tensors: Any, norm_type: float = 2.0) -> Tensor:
    """Computes the norm of many tensors, taken as one vector.

    With sharded layers it covers the slices of all ranks, and every rank must call it.

    Args:
        tensors: Any pytree of them.

    Returns:
        A scalar, in float32 or wider.

    Raises:
        ValueError: If there is no floating-point tensor, or `norm_type` is not positive.
    """
    op, tensors = "get_total_norm", list(tensors) if isinstance(tensors, Iterator) else tensors
    leaves = _counted(op, floating_leaves(tensors), norm_type)
    return total_norm(leaves, norm_type, partial(_over_ranks, op, tensors))


@_docs
def clip_grad_norm_(grads: Any, max_norm: float, norm_type: float = 2.0) -> Tensor:
    """Scales gradients down so that their joint norm is at most `max_norm`.

    With sharded layers every rank must call it, with the model's whole gradient.

    Args:
        max_norm: The largest norm to allow.

    Returns:
        The norm before clipping, as a scalar.

    Raises:
        ValueError: If there is no floating-point tensor, or a number is out of range.
        TypeError: If `grads` is an iterator, or holds a model's weights instead of gradients.

    Examples:
        >>> grads = [ft.asarray([3.0, 4.0])]
        >>> ft.nn.utils.clip_grad_norm_(grads, 2.5).item()
        5.0
        >>> [round(value, 3) for value in grads[0].tolist()]
        [1.5, 2.0]
    """
    if not max_norm >= 0:
        raise ValueError(f"clip_grad_norm_: max_norm must not be negative, got {max_norm}")
    op = "clip_grad_norm_"
    leaves = _counted(op, gradient_leaves(op, grads), norm_type)
    norm, factor = norm_and_clipping_factor(
        leaves, max_norm, norm_type, partial(_over_ranks, op, grads)
    )
    _native.assign_all(leaves, [(x * factor).astype(x.dtype) for x in leaves])
    return norm


@_docs
def clip_grad_value_(grads: Any, clip_value: float) -> None:
    """Clips each element of some gradients.

    Args:
        clip_value: The largest magnitude to allow.

    Raises:
        ValueError: If `clip_value` is negative.
        TypeError: If `grads` is an iterator, or holds a model's weights instead of gradients.
    """
    if not clip_value >= 0:
        raise ValueError(f"clip_grad_value_: clip_value must not be negative, got {clip_value}")
    leaves = [x for x in gradient_leaves("clip_grad_value_", grads) if not x._absent]
    _native.assign_all(leaves, [x.clip(-clip_value, clip_value) for x in leaves])
