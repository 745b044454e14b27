"""The static description of one draw."""

from typing import NamedTuple

import numpy as np

from ._native import Kind, Source, Type


class Operand(NamedTuple):
    """How the kernel reads an operand. A 64-bit type may come as uint32 with a last axis of 2."""

    type: Type
    elementwise: bool = False


class Spec(NamedTuple):
    """The operands that go with it: the key's words, the position if any, then the parameters.

    Element i of the result is element `first + position * size + i` of the key's stream.
    """

    kind: Kind
    shape: tuple[int, ...]
    dtype: np.dtype
    rounds: int = 20
    source: Source = Source.key
    params: tuple[Operand, ...] = ()
    first: int = 0
    positioned: bool = False
    # Some parameter's value was not seen in Python, so the kernel's verdict must be awaited.
    unchecked: bool = False

    @property
    def elementwise(self) -> list[bool]:
        """For each operand, whether it has the result's shape."""
        return [False] * (1 + self.positioned) + [param.elementwise for param in self.params]

    def __str__(self) -> str:
        return f"{self.kind.name}, {self.rounds} rounds"
