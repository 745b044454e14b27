"""One step of each recurrent layer."""

from typing import Any

from .._native import DType, Tensor
from .._typing import DeviceLike
from ._layer import parameter_docs
from ._recurrent_base import Recurrent, plain_cell, recurrent_docs
from .functional._recurrence import recurrent_layers


class _Cell(Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self._configure(input_size, hidden_size, bias)
        self._allocate("", input_size, 0, device, dtype)
        if not bias:
            self.bias_ih = self.bias_hh = None
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        """Takes one step.

        Args:
            input: Shape (N, input_size), with or without N.
            hx: The state h, of shape (N, hidden_size); for an LSTM the pair (h, c). None means
                zeros.

        Returns:
            The next state, in the same form.

        Raises:
            ValueError: If a shape does not fit the layer.
        """
        x = self._input(input, (1, 2))
        states = self._states(hx, x, x.shape[:-1], self.hidden_size)
        x, *initial = (t.reshape(1, x.size // self.input_size, t.shape[-1]) for t in (x, *states))
        _, *last = recurrent_layers(self._cell, x, initial, self._weights())
        h, *c = (state.reshape(states[0].shape) for state in last)
        return (h, *c) if c else h


@parameter_docs
@recurrent_docs
class RNNCell(_Cell):
    """One step of an `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self._cell, self.nonlinearity = plain_cell("RNNCell", nonlinearity), nonlinearity
        super().__init__(input_size, hidden_size, bias, device, dtype)


@parameter_docs
@recurrent_docs
class GRUCell(_Cell):
    """One step of a `GRU`."""

    _cell = "gru"


@parameter_docs
@recurrent_docs
class LSTMCell(_Cell):
    """One step of an `LSTM`."""

    _cell = "lstm"
