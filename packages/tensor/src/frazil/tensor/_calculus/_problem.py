"""An initial value problem as flat lists of tensors, and what its derivatives share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from .._array import _elementwise as E
from .._array._dtypes import astype
from .._native import Tensor
from ._runge_kutta import Control, Slope, State, largest

_T = TypeVar("_T")


class Problem(NamedTuple):
    """Its inputs are the initial state, the times, and the parameters, in one list."""

    # From the state, one time and the parameters, in one list, to the slope.
    field: Callable[[list[Tensor]], State]
    # The number of tensors in the state.
    size: int
    control: Control

    def split(self, inputs: list[_T]) -> tuple[list[_T], _T, list[_T]]:
        return inputs[: self.size], inputs[self.size], inputs[self.size + 1 :]

    def slope(self, params: list[Tensor]) -> Slope:
        return lambda y, t: self.field([*y, t, *params])


def replaced(items: Sequence[Any], places: list[int], values: Sequence[Any]) -> list[Any]:
    new = dict(zip(places, values, strict=True))
    return [new.get(i, x) for i, x in enumerate(items)]


def normalized(seeds: State, zero: Tensor) -> tuple[State, Tensor]:
    """A derivative's seeds, divided so that `atol` suits them, and the divisor."""
    top = largest(seeds, zero)
    scale = E.where(top == 0, 1.0, top)
    return [astype(x / scale, x.dtype) for x in seeds], scale
