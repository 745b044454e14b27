"""The export rule for recurrent layers."""

import math
from typing import Any

import numpy as np

from ..._array._dtypes import int32
from ..._native import Tensor
from .._ops.recurrent import FORMS, PEEPHOLES
from .writer import Operand, Step, Writer, rule


def _reordered(w: Writer, weight: Tensor, order: list[int]) -> str:
    """With its gates in ONNX's order."""
    rows = np.arange(len(weight)).reshape(len(order), -1)[np.argsort(order)]
    return w.node("Gather", w.whole(weight), w.ints(rows.ravel().tolist()), axis=0)


def _weights(w: Writer, weights: list[Tensor], directions: int, order: list[int]) -> list[str]:
    """ONNX's W, R and B, and P if there are peepholes."""
    each = len(weights) // directions

    def joined(places: tuple[int, ...], order: list[int], *shape: int) -> str:
        parts = (weights[d * each + i] for d in range(directions) for i in places)
        whole = w.node("Concat", *(_reordered(w, part, order) for part in parts), axis=0)
        return w.reshape(whole, (directions, *shape))

    found = [joined((i,), order, *weights[i].shape) for i in range(2)]
    found.append(joined((2, 3), order, 2 * len(weights[2])))
    return found + [joined((4,), PEEPHOLES, last.size) for last in weights[4:each]]


@rule("recurrence")
def recurrence(w: Writer, step: Step) -> Operand | None:
    cell, (x, *rest) = step.settings, step.inputs
    if cell.kind == "projected_lstm":
        return None
    family = cell.kind.rpartition("_")[2]
    (order, roles), count = FORMS[family], 1 + (family == "lstm")
    lengths = w.whole(rest.pop()) if cell.lengths else ""
    states, (directions, batch, width) = list(map(w.whole, rest[:count])), rest[0].shape
    weights = _weights(w, rest[count:], directions, order)
    options: dict[str, Any] = {
        "hidden_size": width,
        "direction": "bidirectional"
        if directions > 1
        else "reverse"
        if cell.reverse
        else "forward",
        "activations": [getattr(cell, role).capitalize() for role in roles] * directions,
    }
    if cell.clip != math.inf:
        options["clip"] = cell.clip
    if family == "gru":
        options["linear_before_reset"] = int(cell.kind == "gru")
    inputs = w.whole(x), *weights[:3], lengths and w.cast(lengths, int32), *states, *weights[3:]
    w.node(family.upper(), *inputs, outputs=1 + count, **options)
    y, *last = w.nodes[-1].outputs
    if lengths:  # A runtime may end a sequence of no steps in zeros.
        ran = w.node("Greater", w.node("Unsqueeze", lengths, w.ints([1])), w.ints([0]))
        last = [w.node("Where", ran, new, old) for new, old in zip(last, states, strict=True)]
    shape = (len(x), batch, directions * width)
    y = w.reshape(w.node("Transpose", y, perm=[0, 2, 1, 3]), shape)
    return w.define_all(step, [Operand(y, shape), *(Operand(s, rest[0].shape) for s in last)])
