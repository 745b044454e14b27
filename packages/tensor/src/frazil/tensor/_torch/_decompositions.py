"""PyTorch's own rewrites of the operators that the table lacks into those that it has."""

import functools
from collections.abc import Callable
from typing import Any

from torch._decomp import core_aten_decompositions
from torch._ops import OpOverload

from ._table import LOWERINGS


@functools.cache
def _available() -> dict[OpOverload, Callable[..., Any]]:
    return dict(core_aten_decompositions())


def decompositions() -> dict[OpOverload, Callable[..., Any]]:
    """A decomposition for each operator that has one and no lowering."""
    return {op: rule for op, rule in _available().items() if op not in LOWERINGS}
