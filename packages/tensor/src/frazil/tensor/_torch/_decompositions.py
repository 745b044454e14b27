"""PyTorch's own rewrites of the operators that the table lacks into those that it has."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._ops import OpOverload

from ._table import LOWERINGS

# Besides those that lead to Core ATen. Most others lead to PyTorch's primitives, which we lack.
_EXTRA = ("_addmm_activation", "dist", "ldexp", "narrow_copy", "rrelu_with_noise_backward")


@functools.cache
def _available() -> dict[OpOverload, Callable[..., Any]]:
    extra = get_decompositions([getattr(torch.ops.aten, name) for name in _EXTRA])
    return {**core_aten_decompositions(), **extra}


def decompositions() -> dict[OpOverload, Callable[..., Any]]:
    """A decomposition for each operator that has one and no lowering."""
    return {op: rule for op, rule in _available().items() if op not in LOWERINGS}
