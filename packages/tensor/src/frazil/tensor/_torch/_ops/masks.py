"""Operators that select by a mask. Those that write keep their shape, and so work under `jit`."""

from collections.abc import Sequence

from ... import _native
from ..._array import _elementwise as E
from ..._array._dtypes import int64
from ..._array._indexing import take
from ..._array._manipulation import broadcast_arrays
from ..._array._nonzero import _unravel, flat_nonzero
from ..._native import Tensor
from .common import along, checked, filled_like, transposed
from .registry import aten, lowers


def _ranks(mask: Tensor) -> Tensor:
    """For each element in row-major order, how many are set up to and including it."""
    return _native.cumulative("sum", mask.flatten().astype(int64), 0)


def masked_put(x: Tensor, axis: int, mask: Tensor, values: Tensor, accumulate: bool) -> Tensor:
    """`x[:, ..., mask] = values`, where the mask covers the axes from `axis` on."""
    end = axis + mask.ndim
    if mask.shape != x.shape[axis:end]:
        raise IndexError(
            f"index_put: a mask of shape {mask.shape} does not fit axis {axis} of shape {x.shape}"
        )
    flat = x.reshape(*x.shape[:axis], mask.size, *x.shape[end:])
    values = values.reshape(((1,) * flat.ndim + values.shape)[-flat.ndim :])
    count = values.shape[axis]
    if not count:
        return x
    if count > 1:
        values = take(
            values, checked(E.maximum(_ranks(mask) - 1, 0), mask.sum() == count), axis=axis
        )
    chosen = along(mask, axis, flat.ndim)
    return E.where(chosen, flat + values if accumulate else values, flat).reshape(x.shape)


@lowers(aten.masked_scatter, allows_complex=True)
def masked_scatter(x: Tensor, mask: Tensor, values: Tensor) -> Tensor:
    x, mask = broadcast_arrays(x, mask)
    # The spare element is for the places before the first that is set.
    padded = _native.pad(values.flatten(), [1], [0], 0)
    return E.where(mask, take(padded, _ranks(mask)).reshape(x.shape), x)


@lowers(aten.masked_scatter_backward, allows_complex=True)
def masked_scatter_backward(grad: Tensor, mask: Tensor, shape: Sequence[int]) -> Tensor:
    return transposed(
        lambda values: masked_scatter(filled_like(grad, 0), mask, values), grad, shape
    )


@lowers(aten.masked_select, allows_complex=True)
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = broadcast_arrays(x, mask)
    return take(x, flat_nonzero("masked_select", mask))


def _coordinates(places: Tensor, shape: tuple[int, ...]) -> Tensor:
    columns = [column[:, None] for column in _unravel(places, shape)]
    return _native.concatenate(columns, 1) if columns else filled_like(places, 0, (len(places), 0))


@lowers(aten.nonzero, allows_complex=True)
def nonzero(x: Tensor) -> Tensor:
    return _coordinates(flat_nonzero("nonzero", x), x.shape)


@lowers(aten.nonzero_static, allows_complex=True)
def nonzero_static(x: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    places = _native.searchsorted(_ranks(x != 0), _native.iota((size,), x.device), True)
    return E.where((places < x.size)[:, None], _coordinates(places, x.shape), fill_value)
