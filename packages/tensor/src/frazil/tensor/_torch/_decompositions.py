"""PyTorch's own rewrites of the operators that the table lacks into those that it has."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._ops import OpOverload

from ._ops.common import inverse_order
from ._ops.registry import aten
from ._table import LOWERINGS

# Besides those that lead to Core ATen. Most others lead to PyTorch's primitives, which we lack.
_EXTRA = ("_addmm_activation", "dist", "ldexp", "narrow_copy", "rrelu_with_noise_backward")


@functools.cache
def _available() -> dict[OpOverload, Callable[..., Any]]:
    extra = get_decompositions([getattr(aten, name) for name in _EXTRA])
    return {**core_aten_decompositions(), **extra}


def _in_memory_order(op: OpOverload) -> Callable[..., Any]:
    """For an operator that addresses memory: the same call on a contiguous view of its input."""

    def rule(x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if x.is_contiguous():
            return NotImplemented
        order = sorted(range(x.ndim), key=lambda axis: -x.stride(axis))
        if not (ordered := x.permute(order)).is_contiguous():
            return NotImplemented
        y = op(ordered, *args, **kwargs)
        return y.permute(inverse_order(order)) if op is aten.as_strided_scatter.default else y

    return rule


def decompositions() -> dict[OpOverload, Callable[..., Any]]:
    """One for each operator that has no lowering, or whose lowering needs another layout."""
    strided = (aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter)
    return {
        **{op: rule for op, rule in _available().items() if op not in LOWERINGS},
        **{packet.default: _in_memory_order(packet.default) for packet in strided},
    }
