"""Lets clipping and loss scaling see that some gradients are one rank's slices of larger ones.

They may not import `distributed`, so that sets `sharding` here when it first cuts a parameter.
"""

from collections.abc import Hashable
from typing import Any, Protocol

from .._native import Tensor

# The groups of ranks among which a tensor is shared out, one after another.
Groups = tuple[Hashable, ...]


class Sharding(Protocol):
    """What is needed of the ranks that share out a model."""

    def slices_in(self, op: str, tree: Any) -> dict[int, Groups]:
        """By address, the leaves that differ between ranks."""

    def gather(self, op: str, scalar: Tensor, groups: Groups) -> Tensor:
        """The vector of the scalars of all ranks that these groups reach."""


class _OneRank:
    def slices_in(self, op: str, tree: Any) -> dict[int, Groups]:
        return {}

    def gather(self, op: str, scalar: Tensor, groups: Groups) -> Tensor:
        return scalar[None]


sharding: Sharding = _OneRank()
