"""Gathers, scatters, sorting, and selections whose size depends on the data."""

from typing import Any, Literal

import numpy as np

from ... import _native
from ..._arguments import normalize_axis, replaced
from ..._array import _elementwise as E
from ..._array import _indexing, _nonzero, _scatter, _sorting
from ..._array import _manipulation as M
from ..._array._creation import asarray, ones_like
from ..._array._dtypes import int64, widen
from ..._native import Tensor
from .._graph import known, to_array
from .registry import op, scalar

_Reduction = Literal["none", "add", "mul", "max", "min", "mean"]

op("Gather")(lambda x, indices, *, axis: _indexing.take(x, indices, axis=axis))


def positions(x: Tensor, axis: int, ndim: int | None = None) -> Tensor:
    """0, 1, 2... along one axis of x, among axes of size one."""
    return _native.iota(replaced((1,) * (ndim or x.ndim), axis, x.shape[axis]), x.device)


@op("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return _scatter.gather_elements(x, indices, normalize_axis("GatherElements", axis, x.ndim))


@op("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batch = [positions(x, axis, indices.ndim - 1) for axis in range(batch_dims)]
    return x[(*batch, *M.unstack(indices, axis=-1))]


def _scattered(scatter: Any, x: Tensor, updates: Tensor, reduction: _Reduction) -> Tensor:
    if reduction == "mean":
        counts = scatter("add", ones_like(x, dtype=int64), ones_like(updates, dtype=int64))
        if x.dtype.kind == "f":
            return (scatter("add", widen(x), widen(updates)) / counts).astype(x.dtype)
        return (scatter("add", x.astype(int64), updates.astype(int64)) // counts).astype(x.dtype)
    names = {"none": "set", "mul": "multiply"}
    if x.dtype.kind == "b":
        names |= {"add": "max", "mul": "min"}
    result: Tensor = scatter(names.get(reduction, reduction), x, updates)
    return result


@op("Scatter")
@op("ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: _Reduction = "none"
) -> Tensor:
    axis = normalize_axis("ScatterElements", axis, x.ndim)

    def scatter(how: Any, target: Tensor, values: Tensor) -> Tensor:
        return _scatter.scatter_elements(how, target, indices, values, axis)

    return _scattered(scatter, x, updates, reduction)


@op("ScatterND")
def scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, *, reduction: _Reduction = "none"
) -> Tensor:
    # A leading axis of one gives even an empty tuple of indices something to index.
    first = _native.full(indices.shape[:-1], 0, int64, x.device)
    key = (first, *M.unstack(indices, axis=-1))

    def scatter(how: Any, target: Tensor, values: Tensor) -> Tensor:
        return _indexing.update(how, target[None], key, values)[0]

    return _scattered(scatter, x, updates, reduction)


@op("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int,
    mode: Literal["linear", "circular"],
) -> Tensor:
    axis = normalize_axis("TensorScatter", axis, cache.ndim)
    places = positions(update, axis)
    if starts is not None:
        places = places + M.expand_dims(starts, range(1, cache.ndim))
    if mode == "circular":
        places = places % cache.shape[axis]
    return _native.scatter("set", cache, places, update, axis)


@op("OneHot", host="depth")
def one_hot(indices: Tensor, depth: Any, values: Tensor, *, axis: int) -> Tensor:
    axis, count = normalize_axis("OneHot", axis, indices.ndim + 1), int(scalar(depth))
    labels = M.expand_dims(indices.astype(int64), axis)
    classes = _native.iota(replaced((1,) * labels.ndim, axis, count), indices.device)
    return E.where(E.where(labels < 0, labels + count, labels) == classes, values[1], values[0])


@op("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    times = positions(x, time_axis)
    lengths = lengths.reshape(replaced((1,) * x.ndim, batch_axis, x.shape[batch_axis]))
    return _native.gather(x, E.where(times < lengths, lengths - 1 - times, times), time_axis)


@op("TopK", host="k")
def top_k(x: Tensor, k: Any, *, axis: int, largest: int = 1, sorted: int = 1) -> tuple[Tensor, ...]:
    return _sorting.top_k(x, scalar(k), axis=axis, mode="largest" if largest else "smallest")


@op("NonZero")
def non_zero(x: Tensor) -> Tensor:
    found = M.stack(_nonzero.nonzero(x if x.ndim else x[None]))
    return found if x.ndim else found[:0]


@op("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return _indexing.take(x, _nonzero.flat_nonzero("Compress", condition), axis=axis)


@op("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int) -> tuple[Tensor, ...]:
    known(x[..., :0], "the input of Unique")
    _, first, inverse, counts = np.unique(to_array(widen(x)), True, True, True, axis)
    order = np.arange(len(first)) if sorted else np.argsort(first)
    rest = first[order], np.argsort(order)[inverse.reshape(-1)], counts[order]
    values = _indexing.take(x, first[order], axis=axis)
    return values, *(asarray(part, device=x.device) for part in rest)


@op("NonMaxSuppression", host="limit overlap floor")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    limit: Any = None,
    overlap: Any = None,
    floor: Any = None,
    *,
    center_point_box: Literal[0, 1],
) -> Tensor:
    """Greedy and serial, so it runs on the host."""
    known(M.concat([boxes, scores], axis=None)[:0], "the input of NonMaxSuppression")
    first, second = np.split(to_array(boxes), 2, axis=-1)
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    areas, ranks = (high - low).prod(axis=-1), to_array(scores)
    chosen = []
    for image, label in np.ndindex(ranks.shape[:2]):
        left = np.argsort(-ranks[image, label], kind="stable")
        if floor is not None:
            left = left[ranks[image, label, left] > scalar(floor)]
        for _ in range(min(scalar(limit) or 0, len(left))):
            if not len(left):
                break
            best, left = left[0], left[1:]
            chosen.append((image, label, best))
            near = np.maximum(low[image, best], low[image, left])
            far = np.minimum(high[image, best], high[image, left])
            shared = np.maximum(far - near, 0).prod(axis=-1)
            union = areas[image, best] + areas[image, left] - shared
            left = left[shared / np.where(union > 0, union, 1) <= (scalar(overlap) or 0)]
    return asarray(np.array(chosen, np.int64).reshape(-1, 3), device=boxes.device)
