"""Rules for views, indexing and reductions."""

import math
from collections.abc import Sequence

from ..._dtypes import int64
from .elementwise import narrowed, widened
from .writer import Step, Writer, filling, made_by, rule

BEFORE_ALL = 1 - 2**63  # As a bound of Slice.


def halves(values: Sequence[int], count: int, parts: int = 2) -> list[list[int]]:
    return [list(values[i * count : (i + 1) * count]) for i in range(parts)]


def _range(w: Writer, count: int) -> str:
    return w.node("Range", *(w.constant(n, int64) for n in (0, count, 1)))


def _positions(w: Writer, shape: Sequence[int]) -> str:
    flat = _range(w, math.prod(shape))
    return flat if len(shape) == 1 else w.reshape(flat, shape)


@rule("arange")
def arange(w: Writer, step: Step) -> str:
    return _positions(w, step.output.shape)


@rule("reshape")
def reshape(w: Writer, step: Step) -> str:
    x = step.inputs[0]
    while (inner := made_by(x, "reshape")) and inner.output.shape == x.shape:
        x = inner.inputs[0]
    return w.whole(x) if x.shape == step.output.shape else w.reshape(w.whole(x), step.output.shape)


@rule("transpose")
def transpose(w: Writer, step: Step) -> str:
    return w.node("Transpose", w.whole(step.inputs[0]), perm=step.settings)


@rule("concat")
def concat(w: Writer, step: Step) -> str:
    return w.node("Concat", *map(w.whole, step.inputs), axis=step.settings[0])


def _slice(w: Writer, name: str, settings: Sequence[int], shape: Sequence[int]) -> str:
    if not shape:
        return name
    starts, steps = halves(settings, len(shape))
    ends = [
        a + s * (n - 1) + (1 if s > 0 else -1) for a, s, n in zip(starts, steps, shape, strict=True)
    ]
    # Going backwards, an end of -1 would mean the last element.
    ends = [
        a if not n else BEFORE_ALL if e < 0 else e
        for a, e, n in zip(starts, ends, shape, strict=True)
    ]
    return w.node("Slice", name, *map(w.ints, (starts, ends, range(len(shape)), steps)))


@rule("slice")
def sliced(w: Writer, step: Step) -> str:
    return _slice(w, w.whole(step.inputs[0]), step.settings, step.output.shape)


def _put(w: Writer, target: str, shape: Sequence[int], places: str, values: str, how: str) -> str:
    """`values` at the row-major `places` of `target`."""
    flat = (w.reshape(name, [-1]) for name in (target, places, values))
    return w.reshape(w.node("ScatterElements", *flat, axis=0, reduction=how), shape)


@rule("slice_update")
def slice_update(w: Writer, step: Step) -> str:
    x, update = step.inputs
    places = _slice(w, _positions(w, x.shape), step.settings, update.shape)
    return _put(w, w.whole(x), x.shape, places, w.whole(update), "none")


def margins(step: Step) -> tuple[list[int], list[int], float] | None:
    """What a pad puts before and after each axis, and its value; None if it also spreads."""
    x, y = step.inputs[0], step.output
    before, steps = halves(step.settings, x.ndim)
    after = [m - n - a for m, n, a in zip(y.shape, x.shape, before, strict=True)]
    return (before, after, filling(step)) if set(steps) <= {1} else None


@rule("pad")
def pad(w: Writer, step: Step) -> str:
    x, y = step.inputs[0], step.output
    value = w.constant(filling(step), y.dtype)
    if found := margins(step):
        return w.node("Pad", w.whole(x), w.ints(found[0] + found[1]), value)
    places = _slice(w, _positions(w, y.shape), step.settings, x.shape)
    return _put(w, w.node("Expand", value, w.ints(y.shape)), y.shape, places, w.whole(x), "none")


def _windows(
    w: Writer, name: str, shape: Sequence[int], strides: Sequence[int], gaps: Sequence[int]
) -> str:
    """`shape` is (..., *positions, *size)."""
    count = len(strides)
    first = len(shape) - 2 * count
    for i in reversed(range(count)):
        starts = w.node("Mul", _positions(w, (shape[first + i], 1)), w.constant(strides[i], int64))
        offsets = w.node("Mul", _range(w, shape[first + count + i]), w.constant(gaps[i], int64))
        name = w.node("Gather", name, w.node("Add", starts, offsets), axis=first + i)
    order = [*range(first), *range(first, len(shape), 2), *range(first + 1, len(shape), 2)]
    return w.node("Transpose", name, perm=order)


@rule("windows")
def windows(w: Writer, step: Step) -> str:
    _, strides, gaps = halves(step.settings, len(step.settings) // 3, 3)
    return _windows(w, w.whole(step.inputs[0]), step.output.shape, strides, gaps)


@rule("overlap_add")
def overlap_add(w: Writer, step: Step) -> str:
    x, y = step.inputs[0], step.output
    strides, gaps = halves(step.settings, len(step.settings) // 2)
    places = _windows(w, _positions(w, y.shape), x.shape, strides, gaps)
    zeros = w.node("Expand", w.constant(0, y.dtype), w.ints(y.shape))
    return _put(w, zeros, y.shape, places, w.whole(x), "add")


@rule("gather")
def gather(w: Writer, step: Step) -> str:
    (x, indices), (axis,) = step.inputs, step.settings
    name, shape = w.operand(indices)
    shape = (1,) * (x.ndim - len(shape)) + shape
    if shape[axis] == indices.shape[axis] and set(shape[:axis] + shape[axis + 1 :]) <= {1}:
        return w.node("Gather", w.whole(x), w.reshape(name, [-1]), axis=axis)
    return w.node("GatherElements", w.whole(x), w.whole(indices), axis=axis)


@rule("scatter")
def scatter(w: Writer, step: Step) -> str:
    axis, combine = step.settings
    reduction = ("none", "add", "mul", "max", "min")[combine]
    return w.node("ScatterElements", *map(w.whole, step.inputs), axis=axis, reduction=reduction)


@rule("argsort")
def argsort(w: Writer, step: Step) -> str:
    axis, descending = step.settings
    count = w.ints([step.output.shape[axis]])
    return w.node(
        "TopK", widened(w, step.inputs[0]), count, outputs=2, axis=axis, largest=descending
    )


@rule("cumulative_sum")
def cumulative_sum(w: Writer, step: Step) -> str:
    name = w.node("CumSum", widened(w, step.inputs[0]), w.constant(step.settings[0], int64))
    return narrowed(w, name, step.output)


def reduced(w: Writer, op: str, name: str, step: Step) -> str:
    keeps = step.output.ndim == step.inputs[0].ndim
    return w.node(op, name, w.ints(step.settings), keepdims=int(keeps))


@rule("sum", "prod", "max", "min")
def reduction(w: Writer, step: Step) -> str:
    name = reduced(w, f"Reduce{step.name.title()}", widened(w, step.inputs[0]), step)
    return narrowed(w, name, step.output)


@rule("argmax", "argmin")
def position(w: Writer, step: Step) -> str:
    x, name, axes = step.inputs[0], widened(w, step.inputs[0]), step.settings
    op = "ArgMax" if step.name == "argmax" else "ArgMin"
    if len(axes) == 1:
        return w.node(op, name, axis=axes[0], keepdims=int(step.output.ndim == x.ndim))
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    rows = w.node("Flatten", w.node("Transpose", name, perm=kept + axes), axis=len(kept))
    return w.reshape(w.node(op, rows, axis=1), step.output.shape)
