"""Recurrent layers and cells, and the packed sequences that they take.

Only `from_torch` meets the layers and cells whole. Dynamo leaves the layers to PyTorch.
"""

from collections.abc import Sequence
from typing import Any

from ..._array._autocast import autocast
from ..._native import Tensor
from ..._typing import Scalar
from ...nn import _sequences as rnn
from ...nn.functional._recurrence import GATES, recurrent_layers
from .promotion import number_as
from .registry import aten, lowers

_Results = tuple[Tensor, ...]
_States = Tensor | Sequence[Tensor]


def _listed(states: _States) -> Sequence[Tensor]:
    return [states] if isinstance(states, Tensor) else states


def _register(cell: str) -> None:
    def run(
        x: Tensor,
        states: _States,
        weights: Sequence[Tensor],
        has_biases: bool = True,
        layers: int = 1,
        dropout: float = 0.0,
        training: bool = False,
        bidirectional: bool = False,
        lengths: Tensor | None = None,
    ) -> _Results:
        rate = dropout if training else 0.0
        with autocast(x.device, enabled=False):
            return recurrent_layers(
                cell, x, _listed(states), weights, layers, bidirectional, rate, lengths
            )

    @lowers(getattr(aten, cell).input)
    def padded(x: Tensor, *args: Any) -> _Results:
        *args, batch_first = args  # type: ignore[assignment]
        y, *last = run(x.swapaxes(0, int(batch_first)), *args)
        return y.swapaxes(0, int(batch_first)), *last

    @lowers(getattr(aten, cell).data)
    def packed(data: Tensor, batch_sizes: Tensor, *args: Any) -> _Results:
        sequences = rnn.PackedSequence(data, batch_sizes)
        x, lengths = rnn.pad_packed_sequence(sequences)
        y, *last = run(x, *args, lengths=lengths.to(x.device))  # type: ignore[misc]
        return rnn.packed_like(sequences, y).data, *last

    def lacks_a_bias(*args: Any) -> bool:
        return sum(bias is not None for bias in args[4:]) == 1

    @lowers(getattr(aten, f"{cell}_cell"), unless=lacks_a_bias)
    def step(x: Tensor, states: _States, *weights: Tensor | None) -> Tensor | _Results:
        given = [weight for weight in weights if weight is not None]
        _, *last = run(x[None], [state[None] for state in _listed(states)], given)
        return last[0][0] if isinstance(states, Tensor) else tuple(state[0] for state in last)


for _cell in GATES:
    _register(_cell)


@lowers(aten._pack_padded_sequence)
def pack(x: Tensor, lengths: Tensor, batch_first: bool) -> _Results:
    packed = rnn.pack_padded_sequence(x, lengths, batch_first)
    return packed.data, packed.batch_sizes


@lowers(aten._pad_packed_sequence)
def unpack(
    data: Tensor, batch_sizes: Tensor, batch_first: bool, value: Scalar, total_length: int
) -> _Results:
    return rnn.pad_packed_sequence(
        rnn.PackedSequence(data, batch_sizes),
        batch_first,
        number_as(value, data.dtype),  # type: ignore[arg-type]
        total_length if total_length > 0 else None,
    )
