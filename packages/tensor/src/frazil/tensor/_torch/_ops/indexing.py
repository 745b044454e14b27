"""Lookups and indexed writes. A bad index raises IndexError when the result is computed."""

from collections.abc import Sequence
from typing import Any

from ... import _native
from ..._arguments import replaced
from ..._array import _elementwise as E
from ..._array._dtypes import bool_, int64, uint8, value_range, widen
from ..._array._indexing import take
from ..._array._scatter import corner, gather_elements, scatter_elements
from ..._native import DType, Tensor
from ..._typing import Operand, Scalar
from .common import along, axis_of, filled_like, source, with_an_axis
from .masks import masked_put
from .promotion import converted, number_as
from .registry import aten, lowers


def unwrapped(index: Tensor, extent: int) -> Tensor:
    """Makes negative indices out of range, for operators that do not count from the end."""
    # An index that is repeated along other axes stays a view.
    if (repeated := source(index, "broadcast_to")) is not None:
        return _native.broadcast_to(unwrapped(repeated, extent), index.shape)
    index = _native.astype(index, int64)
    return _native.where(index < 0, index - extent, index)


def _key(x: Tensor, indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    return tuple(
        slice(None) if i is None else converted(i, bool_ if i.dtype is uint8 else i.dtype, x.device)
        for i in indices
    )


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor, allows_complex=True)
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return x[_key(x, indices)]


@lowers(aten.index_put.default, aten._unsafe_index_put, allows_complex=True)
def index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    key, values = _key(x, indices), converted(values, x.dtype, x.device)
    arrays = [(axis, i) for axis, i in enumerate(key) if isinstance(i, Tensor)]
    if len(arrays) == 1 and arrays[0][1].dtype is bool_:
        return masked_put(x, *arrays[0], values, accumulate)
    return x.at[key].add(values) if accumulate else x.at[key].set(values)


@lowers(aten.take, allows_complex=True)
def take_flat(x: Tensor, index: Tensor) -> Tensor:
    return take(x, index)


@lowers(aten.put, allows_complex=True)
def put(x: Tensor, index: Tensor, values: Tensor, accumulate: bool = False) -> Tensor:
    return index_put(x.flatten(), [index.flatten()], values.flatten(), accumulate).reshape(x.shape)


@lowers(aten.index_select, allows_complex=True)
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    rows = with_an_axis(x)
    found = take(rows, unwrapped(index.reshape(index.size), rows.shape[dim]), axis=dim)
    return found if x.ndim else found.reshape(())


@lowers(aten.gather, allows_complex=True)
def gather(x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    if not index.size:
        return filled_like(x, 0, index.shape)
    x, places, axis = with_an_axis(x), with_an_axis(index), axis_of(x, dim)
    return gather_elements(x, unwrapped(places, x.shape[axis]), axis).reshape(index.shape)


def _scattered(combine: Any, x: Tensor, dim: int, index: Tensor, values: Operand) -> Tensor:
    """The index may be shorter than x and the values along any axis."""
    if not index.size:
        return x
    whole, places, axis = with_an_axis(x), with_an_axis(index), axis_of(x, dim)
    updates = converted(values, x.dtype, x.device)
    updates = corner(updates, places.shape) if updates.ndim else updates
    places = unwrapped(places, whole.shape[axis])
    return scatter_elements(combine, whole, places, updates, axis).reshape(x.shape)


@lowers(aten.scatter, allows_complex=True)
def scatter(x: Tensor, dim: int, index: Tensor, values: Operand, *, reduce: str = "set") -> Tensor:
    return _scattered(reduce, x, dim, index, values)


@lowers(aten.scatter_add, allows_complex=True)
def scatter_add(x: Tensor, dim: int, index: Tensor, values: Tensor) -> Tensor:
    return _scattered("add", x, dim, index, values)


def _neutral(reduce: str, dtype: DType) -> float:
    """The value that a reduction leaves out."""
    if reduce not in ("amax", "amin"):
        return int(reduce == "prod")
    extreme: float = value_range(dtype)[reduce == "amin"]
    return extreme


@lowers(aten.scatter_reduce)
def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, values: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    start = x if include_self else _scattered("set", x, dim, index, _neutral(reduce, x.dtype))
    combine = {"prod": "multiply", "amax": "max", "amin": "min"}.get(reduce, "add")
    total = _scattered(combine, widen(start), dim, index, values)
    if reduce == "mean":
        counts = _native.full(x.shape, int(include_self), int64, x.device)
        counts = E.maximum(_scattered("add", counts, dim, index, 1), 1)
        total = total / counts if x.dtype.kind == "f" else total // counts
    return total.astype(x.dtype)


def _slices(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """A vector of indices along one axis, as an index for `scatter`."""
    shape, axis = x.shape or (1,), axis_of(x, dim)
    places = along(converted(index, int64, x.device), axis, len(shape))
    return _native.broadcast_to(places, replaced(shape, axis, index.size))


@lowers(aten.index_add, allows_complex=True)
def index_add(x: Tensor, dim: int, index: Tensor, values: Tensor, *, alpha: Scalar = 1) -> Tensor:
    terms = values if alpha == 1 else values * number_as(alpha, x.dtype)
    return _scattered("add", x, dim, _slices(x, dim, index), terms)


@lowers(aten.index_copy, allows_complex=True)
def index_copy(x: Tensor, dim: int, index: Tensor, values: Tensor) -> Tensor:
    return _scattered("set", x, dim, _slices(x, dim, index), values)


@lowers(aten.index_fill, allows_complex=True)
def index_fill(x: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    key = [*[None] * axis_of(x, dim), index.flatten()]
    return index_put(with_an_axis(x), key, converted(value, x.dtype, x.device)).reshape(x.shape)


@lowers(aten.index_reduce)
def index_reduce(x: Tensor, dim: int, index: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return scatter_reduce(x, dim, _slices(x, dim, index), *args, **kwargs)
