"""Aliases for annotations."""

from collections.abc import Sequence
from typing import TypeAlias

from ._native import Device, Tensor

Scalar: TypeAlias = bool | int | float | complex
Operand: TypeAlias = Tensor | Scalar
Ints: TypeAlias = int | Sequence[int]
Axes: TypeAlias = int | Sequence[int] | None
DeviceLike: TypeAlias = Device | str | None
