"""NumPy's indexing, `.at[...]`, and the functions that pick elements by position.

A key becomes one strided slice and, if it has index arrays, one gather or scatter along a single
axis into which all the indexed axes are merged.
"""

import math
import operator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .. import _native
from .._arguments import normalize_axis, replaced
from .._docs import shared_docs
from .._native import Tensor
from ._creation import as_view, asarray, full, operand
from ._dtypes import NARROW_FLOATS, astype, kind_rank, result_type, widen
from ._foreign import resolved, resolved_items
from ._graph_cache import cached_graph
from ._manipulation import broadcast_shapes, flatten, moveaxis, narrow, reshape
from ._nonzero import flat_nonzero

_Update = Literal["set", "add", "multiply", "max", "min"]
_COMBINE = {
    "add": _native.add,
    "multiply": _native.multiply,
    "max": _native.maximum,
    "min": _native.minimum,
}

_update_docs = shared_docs("""
    Args:
        values: A tensor, array or number that broadcasts to the shape of the selection.

    Returns:
        A new tensor. The original does not change.

    Raises:
        IndexError: If the key does not fit the tensor.
        ValueError: If `values` does not broadcast to the selection, or is on another device.
        TypeError: If storing `values` would drop a fraction or an imaginary part.
""")
_take_docs = shared_docs("""
    Args:
        x: The tensor.

    Raises:
        IndexError: If an index is out of range. For indices in a tensor, this is raised when the
            result is computed.
        TypeError: If the indices are not integers.
        ValueError: If the axis is out of range.
""")


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor | np.ndarray) and item.dtype.kind == "b"


def _host_indices(indices: Any) -> np.ndarray:
    indices = resolved_items("indexing", indices)
    return np.asarray(indices, dtype=None if np.size(indices) else np.int64)


def _key_item(item: Any) -> Any:
    """None, Ellipsis, a slice, an int, or a tensor or NumPy array of integers or bool."""
    if item is None or item is Ellipsis or type(item) in (int, slice):
        return item
    if isinstance(item, list | tuple) and any(isinstance(i, Tensor) for i in item):
        item = asarray(item)
    elif isinstance(item, list | tuple | range | bool | np.bool_):
        item = _host_indices(item)
    elif isinstance(item, np.ndarray):
        item = resolved("indexing", item)
    if isinstance(item, Tensor | np.ndarray):
        if item.dtype.kind not in "biu":
            raise IndexError(
                f"indexing: index arrays hold integers or bool, got {item.dtype}; use astype"
            )
        return item
    if not hasattr(item, "__index__"):
        raise IndexError(
            f"indexing: an index is an integer, slice, None, ... or array, got {item!r}"
        )
    return operator.index(item)


def _check_range(index: int, axis: int, shape: tuple[int, ...]) -> None:
    if not -shape[axis] <= index < shape[axis]:
        raise IndexError(f"indexing: {index} is out of range for axis {axis} of shape {shape}")


def _index_tensor(index: Any, x: Tensor, axis: int) -> Tensor:
    """Indices on x's device. Those still on the host are checked at once."""
    if not isinstance(index, Tensor):
        index = _host_indices(index)
        if index.size and index.dtype.kind in "iu":
            _check_range(int(index.min()), axis, x.shape)
            _check_range(int(index.max()), axis, x.shape)
    return asarray(index, device=x.device)


class _Selection:
    """A key resolved against a tensor."""

    def __init__(self, x: Tensor, key: Any) -> None:
        self.x = x
        items = [_key_item(item) for item in (key if isinstance(key, tuple) else (key,))]
        used = sum(i.ndim if _is_mask(i) else i is not None and i is not Ellipsis for i in items)
        ellipses = sum(item is Ellipsis for item in items)
        if used > x.ndim or ellipses > 1:
            problem = "only one ... is allowed" if ellipses > 1 else f"{used} indices are too many"
            raise IndexError(f"indexing: {problem} for shape {x.shape}")

        shape = x.shape
        self.starts, self.steps, self.sliced = [0] * x.ndim, [1] * x.ndim, list(shape)
        # The slice's shape with integers' axes dropped and None's added, and its indexed axes.
        self.view: list[int] = []
        self.arrays: dict[int, Tensor] = {}
        advanced: list[int] = []
        place = axis = 0
        for number, item in enumerate(items if ellipses else [*items, Ellipsis]):
            if item is None:
                self.view.append(1)
            elif item is Ellipsis:
                self.view += shape[axis : axis + x.ndim - used]
                axis += x.ndim - used
            elif isinstance(item, slice):
                chosen = range(shape[axis])[item]
                self._cut(axis, chosen)
                self.view.append(len(chosen))
                axis += 1
            else:
                place = place if advanced else len(self.view)
                advanced.append(number)
                axis += self._pick(item, axis)
        # As in NumPy, index arrays with anything else between them put their axes first.
        self.place = place if advanced and advanced[-1] - advanced[0] < len(advanced) else 0

    def _cut(self, axis: int, chosen: range) -> None:
        self.starts[axis] = chosen.start if chosen else 0
        self.steps[axis] = chosen.step if len(chosen) > 1 else 1
        self.sliced[axis] = len(chosen)

    def _pick(self, item: Any, axis: int) -> int:
        """Records an integer or array, and returns how many axes it uses."""
        x = self.x
        if isinstance(item, int):
            _check_range(item, axis, x.shape)
            self._cut(axis, range(item % x.shape[axis], item % x.shape[axis] + 1))
            return 1
        if not _is_mask(item):
            self.arrays[len(self.view)] = _index_tensor(item, x, axis)
            self.view.append(x.shape[axis])
            return 1
        covered = x.shape[axis : axis + item.ndim]
        if any(m not in (0, n) for m, n in zip(item.shape, covered, strict=True)):
            raise IndexError(
                f"indexing: a mask of shape {item.shape} does not fit shape {x.shape} at axis "
                f"{axis}"
            )
        if isinstance(item, Tensor):
            positions = flat_nonzero("indexing with a mask", item)
        else:
            positions = asarray(np.flatnonzero(item))
        self.arrays[len(self.view)] = asarray(positions, device=x.device)
        self.view.append(math.prod(covered))
        return len(covered)

    def _sliced(self) -> Tensor:
        if tuple(self.sliced) == self.x.shape and -1 not in self.steps:
            return _native.reshape(self.x, self.view)
        return _native.reshape(
            _native.slice(self.x, self.starts, self.steps, self.sliced), self.view
        )

    def _merged(self) -> tuple[Tensor, Tensor, tuple[int, ...]]:
        """The slice with its indexed axes merged at `place`, the indices, the result's shape."""
        try:
            picked = broadcast_shapes(*(index.shape for index in self.arrays.values()))
        except ValueError as error:
            raise IndexError(f"indexing: among the index arrays, {error}") from None
        (first, index), *others = self.arrays.items()
        if others:
            index = _native.wrap_index(index, self.view[first])
        for axis, other in others:
            index = index * self.view[axis] + _native.wrap_index(other, self.view[axis])
        end = self.place + len(self.arrays)
        moved = moveaxis(self._sliced(), list(self.arrays), range(self.place, end))
        merged = flatten(moved, self.place, end - 1)
        index = _native.reshape(index, replaced((1,) * merged.ndim, self.place, index.size))
        return merged, index, replaced(merged.shape, self.place, *picked)

    def get(self) -> Tensor:
        if not self.arrays:
            return self._sliced()
        merged, index, shape = self._merged()
        picked = _native.reshape(_native.gather(merged, index, self.place), shape)
        # PyTorch takes a tensor of one integer for that integer.
        is_view = not any(index.ndim for index in self.arrays.values())
        return as_view(self._sliced(), picked) if is_view else picked

    def updated(self, op: _Update, value: Tensor) -> Tensor:
        if self.arrays:
            merged, index, shape = self._merged()
            updates = _native.reshape(
                _spread(value, shape), replaced(merged.shape, self.place, index.size)
            )
            whole = _native.scatter_through(op, self.x, merged, index, updates, self.place)
            if whole is not None:
                return whole
            merged = _native.scatter(op, merged, index, updates, self.place)
            sizes = [self.view[axis] for axis in self.arrays]
            moved = _native.reshape(merged, replaced(merged.shape, self.place, *sizes))
            part = moveaxis(moved, range(self.place, self.place + len(sizes)), list(self.arrays))
        else:
            part = _spread(value, tuple(self.view))
            if op != "set":
                part = _COMBINE[op](self._sliced(), part)
        part = _native.reshape(part, self.sliced)
        if part.shape == self.x.shape and -1 not in self.steps:
            return part
        return _native.slice_update(self.x, part, self.starts, self.steps)


def _spread(value: Tensor, shape: tuple[int, ...]) -> Tensor:
    extra = max(value.ndim - len(shape), 0)
    sizes = zip(reversed(value.shape), (*reversed(shape), *(1,) * extra), strict=False)
    if any(have not in (1, want) for have, want in sizes):
        raise ValueError(
            f"indexed update: a value of shape {value.shape} does not broadcast to the "
            f"selection's shape {shape}"
        )
    return _native.broadcast_to(_native.reshape(value, value.shape[extra:]), shape)


def stored(op: str, x: Tensor, value: Any) -> Tensor:
    """`value` in x's dtype and on its device. Dropping a fraction or imaginary part is refused."""
    value = operand(value, x)
    if not isinstance(value, Tensor):
        if not isinstance(value, int | float | complex):
            raise TypeError(f"{op}: expected a tensor, array or number, got {type(value).__name__}")
        if result_type(x, value) is not x.dtype:
            # Whole numbers lose nothing: mask[i] = 1, counts[i] = 0.0.
            if (
                isinstance(value, complex)
                or value % 1
                or (x.dtype.kind == "b" and value not in (0, 1))
            ):
                raise TypeError(f"{op}: {value} cannot be stored in {x.dtype}; convert one of them")
            value = int(value)
        return full((), value, dtype=x.dtype, device=x.device)
    if kind_rank(value.dtype) > kind_rank(x.dtype):
        raise TypeError(f"{op}: values of {value.dtype} cannot be stored in {x.dtype}; use astype")
    if value.device != x.device:
        raise ValueError(
            f"{op}: the value is on {value.device} but the tensor is on {x.device}; use .to(device)"
        )
    return astype(value, x.dtype)


def _is_lookup(key: Any) -> bool:
    """Whether it picks by tensors alone. Numbers vary too much to keep a graph for each."""
    if type(key) is tuple:
        return bool(key) and all(map(_is_lookup, key))
    return isinstance(key, Tensor) and key.ndim > 0 and key.dtype.kind != "b"


def getitem(x: Tensor, key: Any) -> Tensor:
    if isinstance(key, Tensor) and key.dtype.kind == "b" and key.shape == x.shape:
        x, key = _native.reshape(x, (x.size,)), flat_nonzero("indexing with a mask", key)
    return _lookup(x, key) if _is_lookup(key) else _Selection(x, key).get()


@cached_graph
def _lookup(x: Tensor, key: Any) -> Tensor:
    return _Selection(x, key).get()


def _would_round(x: Tensor, value: Any) -> bool:
    """Whether `value` is a number and x a narrow float, so that the work must be in float32."""
    return isinstance(value, int | float) and x.dtype in NARROW_FLOATS


def update(op: _Update, x: Tensor, key: Any, value: Any) -> Tensor:
    if op in ("add", "multiply") and _would_round(x, value):
        return astype(update(op, widen(x), key, value), x.dtype)
    value = stored("indexed update", x, value)
    if isinstance(key, Tensor) and _is_mask(key) and key.shape == x.shape[: key.ndim]:
        rest = x.shape[key.ndim :]
        if math.prod(value.shape[: max(value.ndim - len(rest), 0)]) == 1:
            # One value for every selected place needs no count, so this also works under jit.
            value = _spread(value, rest)
            mask = asarray(reshape(key, key.shape + (1,) * len(rest)), device=x.device)
            return _native.where(mask, value if op == "set" else _COMBINE[op](x, value), x)
    return _scatter(op, x, key, value) if _is_lookup(key) else _Selection(x, key).updated(op, value)


@cached_graph
def _scatter(op: _Update, x: Tensor, key: Any, value: Tensor) -> Tensor:
    return _Selection(x, key).updated(op, value)


@dataclass(frozen=True, eq=False)
class Place:
    """The selection `x.at[key]`, whose updates return a new tensor.

    If the key repeats an index, every update but `set` applies once for each repeat.

    Examples:
        >>> ft.zeros(3).at[[0, 0, 2]].add(1.0)
        Tensor([2., 0., 1.], dtype=float32)
    """

    _x: Tensor
    _key: Any

    def get(self) -> Tensor:
        """Reads the selection.

        Returns:
            The same as `x[key]`.

        Raises:
            IndexError: If the key does not fit the tensor.
        """
        return getitem(self._x, self._key)

    @_update_docs
    def set(self, values: Any) -> Tensor:
        """Replaces the selection. Where an index repeats, one of its values wins."""
        return update("set", self._x, self._key, values)

    @_update_docs
    def add(self, values: Any) -> Tensor:
        """Adds `values` to the selection."""
        return update("add", self._x, self._key, values)

    @_update_docs
    def subtract(self, values: Any) -> Tensor:
        """Subtracts `values` from the selection."""
        if _would_round(self._x, values):
            return self.add(-values)
        return self.add(-stored("indexed update", self._x, values))

    @_update_docs
    def multiply(self, values: Any) -> Tensor:
        """Multiplies the selection by `values`."""
        return update("multiply", self._x, self._key, values)

    @_update_docs
    def divide(self, values: Any) -> Tensor:
        """Divides the selection by `values`."""
        if _would_round(self._x, values):
            return astype(Place(widen(self._x), self._key).divide(values), self._x.dtype)
        items = map(_key_item, self._key if isinstance(self._key, tuple) else (self._key,))
        repeats = any(_is_mask(item) or getattr(item, "ndim", 0) for item in items)
        if self._x.dtype.kind in "fc" and not repeats:
            old = self.get()
            return self.set(old / _spread(stored("indexed update", self._x, values), old.shape))
        return self._x / Place(
            full(self._x.shape, 1, dtype=self._x.dtype, device=self._x.device), self._key
        ).multiply(values)

    @_update_docs
    def min(self, values: Any) -> Tensor:
        """Lowers the selection to `values`, where those are smaller."""
        return update("min", self._x, self._key, values)

    @_update_docs
    def max(self, values: Any) -> Tensor:
        """Raises the selection to `values`, where those are larger."""
        return update("max", self._x, self._key, values)


@dataclass(frozen=True, eq=False)
class At:
    """What `x.at` is. Indexing it gives a `Place`."""

    _x: Tensor

    def __getitem__(self, key: Any) -> Place:
        return Place(self._x, key)


@_take_docs
@cached_graph
def take(x: Tensor, indices: Any, /, *, axis: int | None = None) -> Tensor:
    """Picks slices along an axis by their indices.

    Args:
        indices: Integers, of any shape. Negative ones count from the end.
        axis: The axis to pick along. None flattens the tensor first.

    Returns:
        A tensor in which the axes of `indices` replace that axis.
    """
    if axis is None:
        x, axis = flatten(x), 0
    axis = normalize_axis("take", axis, x.ndim)
    index = _index_tensor(indices, x, axis)
    taken = _native.gather(x, reshape(index, replaced((1,) * x.ndim, axis, index.size)), axis)
    return reshape(taken, replaced(x.shape, axis, *index.shape))


@_take_docs
@cached_graph
def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Tensor:
    """Picks elements along an axis, with indices of their own for each line of the tensor.

    Args:
        indices: Integers, with as many axes as `x`. The other axes broadcast against those of `x`.
        axis: The axis to pick along.

    Returns:
        A tensor that is as long as `indices` along that axis.

    Raises:
        ValueError: If the axis is out of range, or the shapes do not fit.

    Examples:
        >>> x = ft.asarray([[1, 9], [8, 2]])
        >>> ft.take_along_axis(x, ft.argmax(x, axis=1, keepdims=True)).tolist()
        [[9], [8]]
    """
    axis = normalize_axis("take_along_axis", axis, x.ndim)
    return _native.gather(x, _index_tensor(indices, x, axis), axis)


def diagonal(x: Tensor, /, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Takes a diagonal of two axes.

    Args:
        x: A tensor with at least two axes.
        offset: Which diagonal: 0 is the main one, and positive numbers lie above it.
        axis1: The axis of the rows.
        axis2: The axis of the columns.

    Returns:
        A tensor without those two axes, and with the diagonal as its last axis.

    Raises:
        ValueError: If `x` has fewer than two axes, or an axis is out of range or repeated.
    """
    if x.ndim < 2:
        raise ValueError(f"diagonal: needs at least 2 axes, got shape {x.shape}")
    x = moveaxis(x, (axis1, axis2), (-2, -1))
    rows, columns = x.shape[-2:]
    row, column = max(-offset, 0), max(offset, 0)
    length = max(min(rows - row, columns - column), 0)
    return narrow(flatten(x, -2), x.ndim - 2, row * columns + column, length, columns + 1)
