"""What recurrent layers and their cells share: the weights, and the checks of a state."""

import operator
from collections.abc import Sequence
from typing import Any

from .._arguments import one_of
from .._array._creation import beside, empty, zeros
from .._docs import shared_docs
from .._native import DType, Tensor
from .._state import Parameter
from .._typing import DeviceLike
from . import init
from ._module import Module
from .functional._recurrence import GATES

recurrent_docs = shared_docs("""
    Args:
        input_size: The number of features of the input.
        hidden_size: The number of hidden units.
        bias: Whether the products with the input and with the state have learned offsets.
        nonlinearity: "tanh" or "relu".

    Raises:
        ValueError: If a size or an option is out of range.
""")


def plain_cell(op: str, nonlinearity: str) -> str:
    one_of(op, "nonlinearity", nonlinearity, ("tanh", "relu"))
    return f"rnn_{nonlinearity}"


class Recurrent(Module):
    """Its parameters are attributes with PyTorch's names, which `_names` lists in order."""

    _cell: str

    def _configure(self, input_size: int, hidden_size: int, bias: bool) -> None:
        if min(operator.index(input_size), operator.index(hidden_size)) < 1:
            raise ValueError(
                f"{type(self).__name__}: input_size and hidden_size must be positive, "
                f"got {input_size} and {hidden_size}"
            )
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self._names: tuple[str, ...] = ()

    def _allocate(
        self, suffix: str, inputs: int, proj_size: int, device: DeviceLike, dtype: DType | None
    ) -> None:
        """The weights of one direction of one layer."""
        rows = GATES[self._cell] * self.hidden_size
        shapes: dict[str, tuple[int, ...]] = {
            "weight_ih": (rows, inputs),
            "weight_hh": (rows, proj_size or self.hidden_size),
        }
        if self.bias:
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
        if proj_size:
            shapes["weight_hr"] = (proj_size, self.hidden_size)
        for name, shape in shapes.items():
            setattr(self, name + suffix, Parameter(empty(shape, dtype=dtype, device=device)))
            self._names += (name + suffix,)

    def _weights(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._names]

    def reset_parameters(self) -> None:
        """Draws every parameter uniformly within 1 / sqrt(hidden_size) of zero."""
        bound = self.hidden_size**-0.5
        for weight in self._weights():
            init.uniform_(weight, -bound, bound)

    def _input(self, input: Any, ranks: Sequence[int]) -> Tensor:
        x = input if isinstance(input, Tensor) else beside(input, self._weights()[0])
        op = type(self).__name__
        if x.ndim not in ranks or x.shape[-1] != self.input_size:
            raise ValueError(
                f"{op}: expected {' or '.join(map(str, ranks))} axes, the last of "
                f"input_size={self.input_size}, got shape {x.shape}"
            )
        if x.dtype.kind != "f":
            raise TypeError(f"{op}: the input must be floating-point, got {x.dtype}; use astype")
        return x

    def _states(self, hx: Any, x: Tensor, outer: tuple[int, ...], width: int) -> list[Tensor]:
        """h, of shape `(*outer, width)`, and for an LSTM also c."""
        op, shapes = type(self).__name__, [(*outer, width)]
        if self._cell == "lstm":
            shapes.append((*outer, self.hidden_size))
        if hx is None:
            return [zeros(shape, dtype=x.dtype, device=x.device) for shape in shapes]
        if len(shapes) == 2 and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise TypeError(f"{op}: hx must be a pair (h, c), got {type(hx).__name__}")
        states = [
            s if isinstance(s, Tensor) else beside(s, x) for s in (hx if shapes[1:] else [hx])
        ]
        if [state.shape for state in states] != shapes:
            raise ValueError(
                f"{op}: for this input hx must have the shape {' and '.join(map(str, shapes))}, "
                f"got {' and '.join(str(state.shape) for state in states)}"
            )
        return states
