"""Distinct elements and slices, and runs of equal ones."""

from ... import _native
from ..._array._indexing import take
from ..._array._manipulation import moveaxis
from ..._array._nonzero import flat_nonzero
from ..._array._reductions import diff
from ..._array._sorting import unique_all
from ..._native import Tensor
from .common import filled_like
from .registry import aten, lowers

_Results = tuple[Tensor, ...]


def _if_asked(is_asked: bool, x: Tensor) -> Tensor:
    return x if is_asked else filled_like(x, 0, (0,))


@lowers(aten._unique2)
def unique(x: Tensor, sorted: bool = True, inverse: bool = False, counts: bool = False) -> _Results:
    found = unique_all(x)
    return found.values, _if_asked(inverse, found.inverse_indices), _if_asked(counts, found.counts)


lowers(aten._unique)(lambda *args: unique(*args)[:2])


def _as_rows(x: Tensor, dim: int) -> Tensor:
    return moveaxis(x, dim, 0)[..., None].flatten(1)


def _runs(rows: Tensor) -> _Results:
    """Where each run of equal rows starts, the run of each row, and the runs' lengths."""
    is_first = _native.pad((rows[1:] != rows[:-1]).any(axis=1), [min(len(rows), 1)], [0], True)
    starts = flat_nonzero("unique", is_first)
    return starts, _native.cumulative("sum", is_first, 0) - 1, diff(starts, append=len(rows))


@lowers(aten.unique_dim_consecutive)
def consecutive_slices(x: Tensor, dim: int, *wanted: bool) -> _Results:
    starts, runs, lengths = _runs(_as_rows(x, dim))
    return take(x, starts, axis=dim), runs, lengths


@lowers(aten.unique_consecutive)
def unique_consecutive(
    x: Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None
) -> _Results:
    if dim is not None and x.ndim and (dim, x.ndim) != (0, 1):
        return consecutive_slices(x, dim)
    values, runs, lengths = consecutive_slices(x.flatten(), 0)
    return values, _if_asked(inverse, runs.reshape(x.shape)), _if_asked(counts, lengths)


@lowers(aten.unique_dim)
def unique_slices(x: Tensor, dim: int, *wanted: bool) -> _Results:
    """A stable sort by each column, the last first, brings equal slices together."""
    rows = _as_rows(x, dim)
    order = _native.iota((len(rows),), x.device)
    for column in reversed(range(rows.shape[1])):
        order = take(order, _native.argsort(take(rows[:, column], order), 0, False))
    values, runs, lengths = consecutive_slices(take(x, order, axis=dim), dim)
    return values, _native.scatter("set", runs, order, runs, 0), lengths
