"""Stacks of recurrent layers, for the modules and for PyTorch's operators."""

from collections.abc import Sequence

from ... import _native
from ..._array._autocast import lowered, uses_tf32
from ..._array._creation import zeros
from ..._array._manipulation import concat
from ..._native import Tensor
from ._activation import dropout as dropped

GATES = {"rnn_tanh": 1, "rnn_relu": 1, "gru": 3, "lstm": 4}


def _with_biases(weights: Sequence[Tensor]) -> list[Tensor]:
    """One direction's weights. Those without biases have two, or three with a projection."""
    if len(weights) >= 4:
        return list(weights)
    none = zeros(len(weights[0]), dtype=weights[0].dtype, device=weights[0].device)
    return [*weights[:2], none, none, *weights[2:]]


def recurrent_layers(
    cell: str,
    x: Tensor,
    states: Sequence[Tensor],
    weights: Sequence[Tensor],
    num_layers: int = 1,
    bidirectional: bool = False,
    dropout: float = 0.0,
    lengths: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """The last layer's output (T, B, features), and then the last states.

    `cell` is a key of GATES. x is (T, B, features), and each state (layers * directions, B, ...).
    `weights` has those of each layer and direction in PyTorch's order. `lengths` must be from 0 to
    T; past its length, a sequence gives zeros and keeps its state.
    """
    directions = 1 + bidirectional
    each = len(weights) // (num_layers * directions)
    kind = "projected_lstm" if each % 2 else cell.partition("_")[0]
    activation = "relu" if cell == "rnn_relu" else "tanh"
    last = []
    for layer in range(num_layers):
        first, end = layer * directions, (layer + 1) * directions
        own = [w for i in range(first, end) for w in _with_biases(weights[i * each :][:each])]
        (x,), initial = (
            lowered(dropped(x, dropout, layer > 0)),
            lowered(*(s[first:end] for s in states)),
        )
        x, *found = _native.recurrence(
            kind,
            x,
            initial,
            lowered(*own),
            lengths,
            candidate=activation,
            tf32=uses_tf32("products"),
        )
        last.append(found)
    return x, *map(concat, zip(*last, strict=True))
