"""RNN, GRU and LSTM, as the layers that `nn` runs."""

from collections.abc import Sequence
from typing import Literal

from ... import _native
from ..._array import _elementwise as E
from ..._array._autocast import lowered, uses_tf32
from ..._array._creation import zeros
from ..._array._manipulation import concat, split
from ..._native import Tensor
from .registry import op

_Direction = Literal["forward", "reverse", "bidirectional"]
_Activations = Sequence[Literal["Sigmoid", "Tanh", "Relu"]]
# For each kind of cell: which of ONNX's gates each of ours is, and what its activations are for.
FORMS = {
    "rnn": ([0], ["candidate"]),
    "gru": ([1, 0, 2], ["gate", "candidate"]),
    "lstm": ([0, 2, 3, 1], ["gate", "candidate", "output"]),
}
PEEPHOLES = [0, 2, 1]


def _reordered(gates: Tensor, order: Sequence[int]) -> Tensor:
    parts = split(gates, len(order))
    return concat([parts[i] for i in order])


def _layer(
    kind: str,
    operands: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
    initial: Sequence[Tensor | None],
    activations: Sequence[str],
    clip: float | None,
    direction: str,
    layout: int,
    peepholes: Tensor | None = None,
) -> tuple[Tensor, ...]:
    (order, roles), (x, w, r, b, lengths) = FORMS[kind.rpartition("_")[2]], operands
    count = 2 if direction == "bidirectional" else 1
    if len(activations) and len(activations) < count * len(roles):
        raise ValueError(f"onnx: needs {count * len(roles)} activations, got {activations}")
    if layout:
        x, initial = x.swapaxes(0, 1), [s if s is None else s.swapaxes(0, 1) for s in initial]
    blank = zeros((count, x.shape[1], r.shape[-1]), dtype=x.dtype, device=x.device)
    b = zeros((count, 2 * w.shape[1]), dtype=x.dtype, device=x.device) if b is None else b
    outputs, finals = [], []
    for d in range(count):
        weights = [_reordered(part, order) for part in (w[d], r[d], *split(b[d], 2))]
        if peepholes is not None:
            weights.append(_reordered(peepholes[d].reshape(3, -1), PEEPHOLES))
        names = (name.lower() for name in activations[d * len(roles) :])
        y, *last = _native.recurrence(
            kind,
            lowered(x)[0],
            lowered(*((blank if s is None else s)[d : d + 1] for s in initial)),
            lowered(*weights),
            None if lengths is None else E.clip(lengths, 0, len(x)),
            bool(d) or direction == "reverse",
            clip=clip,
            tf32=uses_tf32("products"),
            **dict(zip(roles, names, strict=False)),
        )
        # As in onnxruntime, a sequence of no steps ends in zeros, and not in its initial state.
        if lengths is not None:
            last = [E.where(lengths[:, None] > 0, state, 0) for state in last]
        outputs.append(y[:, None])
        finals.append(last if len(x) else [blank[:1]] * len(last))
    y = concat(outputs, axis=1)
    states = (concat(parts).swapaxes(0, layout) for parts in zip(*finals, strict=True))
    return y.transpose(2, 0, 1, 3) if layout else y, *states


@op("RNN")
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    *,
    activations: _Activations = (),
    clip: float | None = None,
    direction: _Direction,
    hidden_size: int = 0,
    layout: Literal[0, 1] = 0,
) -> tuple[Tensor, ...]:
    return _layer("rnn", (x, w, r, b, lengths), [h], activations, clip, direction, layout)


@op("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    *,
    activations: _Activations = (),
    clip: float | None = None,
    direction: _Direction,
    hidden_size: int = 0,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int,
) -> tuple[Tensor, ...]:
    kind = "gru" if linear_before_reset else "reset_first_gru"
    return _layer(kind, (x, w, r, b, lengths), [h], activations, clip, direction, layout)


@op("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activations: _Activations = (),
    clip: float | None = None,
    direction: _Direction,
    hidden_size: int = 0,
    layout: Literal[0, 1] = 0,
) -> tuple[Tensor, ...]:
    kind = "lstm" if peepholes is None else "peephole_lstm"
    return _layer(
        kind, (x, w, r, b, lengths), [h, c], activations, clip, direction, layout, peepholes
    )
