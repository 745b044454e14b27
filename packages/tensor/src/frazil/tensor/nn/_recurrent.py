"""Recurrent layers over whole sequences."""

import operator
from typing import Any

from .._array._creation import asarray
from .._docs import shared_docs
from .._native import DType, Tensor
from .._typing import DeviceLike, Ints
from ._layer import parameter_docs
from ._recurrent_base import Recurrent, plain_cell, recurrent_docs
from ._sequences import PackedSequence, packed_like, pad_packed_sequence
from .functional._counts import integers, within
from .functional._recurrence import recurrent_layers

_docs = shared_docs("""
    Layer k has the parameters `weight_ih_l{k}`, `weight_hh_l{k}`, `bias_ih_l{k}` and
    `bias_hh_l{k}`, and for a second direction the same with `_reverse`.

    Args:
        num_layers: How many layers are stacked. Each reads the output of the one before.
        batch_first: Whether input and output are (N, T, features), instead of (T, N, features).
            States keep their shape.
        dropout: The probability of dropping each output of every layer but the last, in training.
        bidirectional: Whether each layer also reads backwards, which doubles its output.
        proj_size: Unless it is 0, `weight_hr_l{k}` maps the hidden units to this many outputs.
""")


class _Layers(Recurrent):
    proj_size = 0

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        op = type(self).__name__
        self._configure(input_size, hidden_size, bias)
        if operator.index(num_layers) < 1:
            raise ValueError(f"{op}: num_layers must be positive, got {num_layers}")
        if isinstance(dropout, bool) or not 0 <= dropout <= 1:
            raise ValueError(f"{op}: dropout must be a number within [0, 1], got {dropout}")
        if not 0 <= self.proj_size < hidden_size:
            raise ValueError(
                f"{op}: proj_size must be from 0 to below hidden_size={hidden_size}, "
                f"got {self.proj_size}"
            )
        self.num_layers, self.batch_first = num_layers, batch_first
        self.dropout, self.bidirectional = float(dropout), bool(bidirectional)
        suffixes = ("", "_reverse")[: 1 + self.bidirectional]
        for layer in range(num_layers):
            inputs = len(suffixes) * (self.proj_size or hidden_size) if layer else input_size
            for suffix in suffixes:
                self._allocate(f"_l{layer}{suffix}", inputs, self.proj_size, device, dtype)
        self.reset_parameters()

    def flatten_parameters(self) -> None:
        """Does nothing: the weights are laid out for cuDNN at each call."""

    def _lengths(self, lengths: Any, x: Tensor) -> Tensor:
        op, (steps, count, _) = type(self).__name__, x.shape
        found = integers(op, "lengths", asarray(lengths))
        if found.size != count or found.ndim > 1:
            raise ValueError(
                f"{op}: lengths needs one entry for each of the {count} sequences, "
                f"got shape {found.shape}"
            )
        rule = f"lengths must be from 0 to the {steps} steps"
        return within(op, rule, found.reshape(count), steps).to(x.device)

    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: Any = None,
        *,
        lengths: Tensor | Ints | None = None,
    ) -> tuple[Any, Any]:
        """Runs the layers over T steps of N sequences, in D directions.

        Args:
            input: Shape (T, N, input_size), or (N, T, input_size) if `batch_first`, or
                (T, input_size) for one sequence; or a `PackedSequence`.
            hx: The first state h, of shape `(num_layers * D, N, hidden_size)`, without N if the
                input has none. For an LSTM it is the pair (h, c), where h has `proj_size` features
                if that is set. None means zeros.
            lengths: How many steps each padded sequence has. This has the effect of packing them,
                but the lengths may be traced, so new ones need no new trace.

        Returns:
            The last layer's h at each step, in the form of `input` and with the directions side by
                side; and the last state, in the form of `hx`. Past a length the former is zero.

        Raises:
            IndexError: If a length is out of range. On a GPU and under `jit` this is raised when
                the result is computed.
            TypeError: If the input is not floating-point, or an LSTM's `hx` is not a pair.
            ValueError: If a shape does not fit the layer.
        """
        if isinstance(input, PackedSequence):
            if lengths is not None:
                raise ValueError(f"{type(self).__name__}: a PackedSequence has its own lengths")
            padded, lengths = pad_packed_sequence(input)
            y, last = self._run(self._input(padded, (3,)), hx, lengths)
            return packed_like(input, y), last
        x = self._input(input, (2, 3))
        swapped = int(self.batch_first and x.ndim == 3)
        y, last = self._run(x.swapaxes(0, swapped), hx, lengths)
        return y.swapaxes(0, swapped), last

    def _run(self, x: Tensor, hx: Any, lengths: Any) -> tuple[Tensor, Any]:
        outer = (self.num_layers * (1 + self.bidirectional), *x.shape[1:-1])
        states = self._states(hx, x, outer, self.proj_size or self.hidden_size)
        if single := x.ndim == 2:
            x, *states = (t[:, None] for t in (x, *states))
        results = recurrent_layers(
            self._cell,
            x,
            states,
            self._weights(),
            self.num_layers,
            self.bidirectional,
            self.dropout if self.training else 0.0,
            None if lengths is None else self._lengths(lengths, x),
        )
        y, h, *c = (t[:, 0] if single else t for t in results)
        return y, (h, *c) if c else h


@parameter_docs
@recurrent_docs
@_docs
class RNN(_Layers):
    """Elman's recurrent layers: `h = tanh(W_ih x + b_ih + W_hh h + b_hh)`, or with a ReLU."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self._cell, self.nonlinearity = plain_cell("RNN", nonlinearity), nonlinearity
        options = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, *options, device, dtype)


@parameter_docs
@recurrent_docs
@_docs
class GRU(_Layers):
    """Gated recurrent units. The rows of a weight are for reset, update and candidate, in turn."""

    _cell = "gru"


@parameter_docs
@recurrent_docs
@_docs
class LSTM(_Layers):
    """Long short-term memory. The rows of a weight are for input, forget, cell and output, in turn.

    Examples:
        >>> lstm = ft.nn.LSTM(3, 8, num_layers=2, bidirectional=True)
        >>> output, (h, c) = lstm(ft.ones((5, 2, 3)), lengths=[5, 3])
        >>> output.shape, h.shape
        ((5, 2, 16), (4, 2, 8))
    """

    _cell = "lstm"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self.proj_size = proj_size
        options = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, *options, device, dtype)
