"""Sorting, and what is built on it: searching, sets and histograms."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from .. import _native
from .._arguments import normalize_axis, one_of
from .._docs import shared_docs
from .._native import DType, Tensor
from .._typing import Operand
from . import _elementwise as E
from ._creation import asarray, full, holds_tensor, host_array, ones, operand, zeros
from ._dtypes import (
    astype,
    bool_,
    comparable,
    finfo,
    float32,
    float64,
    int64,
    result_type,
    uint64,
    widen,
)
from ._graph_cache import cached_graph
from ._grids import linspace
from ._indexing import take
from ._manipulation import concat, flatten, reshape
from ._nonzero import concrete_size, flat_nonzero
from ._reductions import cumulative_sum, diff

_MANY = 1 << 14  # Elements whose sort takes longer than finding their range.

_sort_docs = shared_docs("""
    The sort is stable, and NaN counts as largest. Complex numbers are ordered by their real parts,
    and then by their imaginary parts.

    Args:
        x: The tensor.
        axis: The axis to sort along.
        descending: Whether the largest comes first.
        stable: Accepted for the array API. Equal elements always keep their order.

    Raises:
        ValueError: If the axis is out of range.
""")
_unique_docs = shared_docs("""
    Every NaN counts as distinct.

    Args:
        x: A tensor of any shape, which is read in row-major order.

    Raises:
        TypeError: Under `jit` or `vmap`, since the shape of the result depends on the values.
""")


class TopK(NamedTuple):
    """What `top_k` returns."""

    values: Tensor
    indices: Tensor


class UniqueAll(NamedTuple):
    """What `unique_all` returns."""

    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    """What `unique_counts` returns."""

    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    """What `unique_inverse` returns."""

    values: Tensor
    inverse_indices: Tensor


def _first_positions(x: Tensor, axis: int, descending: bool, count: int) -> Tensor:
    if x.dtype.kind != "c":
        return _native.argsort(x, axis, descending, count)
    minor = _native.argsort(E.imag(x), axis, descending)
    major = _native.argsort(_native.gather(E.real(x), minor, axis), axis, descending, count)
    return _native.gather(minor, major, axis)


@_sort_docs
def argsort(
    x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    """Finds the indices that sort a tensor along an axis.

    Returns:
        int64 indices, in the shape of `x`.
    """
    axis = normalize_axis("argsort", axis, x.ndim)
    return _first_positions(x, axis, descending, x.shape[axis])


@_sort_docs
@cached_graph
def sort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Sorts a tensor along an axis.

    Returns:
        A tensor with the shape and dtype of `x`.

    Examples:
        >>> ft.sort(ft.asarray([3, 1, 2]), descending=True)
        Tensor([3, 2, 1], dtype=int64)
    """
    axis = normalize_axis("sort", axis, x.ndim)
    return _native.gather(x, argsort(x, axis=axis, descending=descending), axis)


@cached_graph
def top_k(x: Tensor, k: int, /, *, axis: int = -1, mode: str = "largest") -> TopK:
    """Finds the `k` largest or smallest elements along an axis, by a stable sort.

    Args:
        x: The tensor.
        k: How many to find.
        axis: The axis to search along.
        mode: "largest" or "smallest".

    Returns:
        A named tuple of their `values` and `indices`, with the most extreme first.

    Raises:
        ValueError: If `k` is negative or more than the axis has, or `mode` is unknown.

    Examples:
        >>> values, indices = ft.top_k(ft.asarray([3, 9, 5]), 2)
        >>> values.tolist(), indices.tolist()
        ([9, 5], [1, 2])
    """
    one_of("top_k", "mode", mode, ("largest", "smallest"))
    axis = normalize_axis("top_k", axis, x.ndim)
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"top_k: k={k} is not within the {x.shape[axis]} elements of axis {axis}")
    indices = _first_positions(x, axis, mode == "largest", k)
    return TopK(_native.gather(x, indices, axis), indices)


def _stands_for_nearest(value: float, dtype: DType) -> bool:
    limits = finfo(dtype)
    return isinstance(value, float) and limits.smallest_normal <= abs(value) <= limits.max


def _alongside(x: Operand, other: Tensor) -> Tensor:
    """x as a tensor to compare with the other. Python's numbers mean what they mean in `==`."""
    if other.dtype.kind in "biu" and isinstance(x, list | tuple) and not holds_tensor(x):
        x = host_array(x)
    value = operand(x, other)
    if isinstance(value, Tensor):
        return value
    dtype = result_type(other, value)
    if dtype.kind == "f" and (other.dtype.kind != "f" or not _stands_for_nearest(value, dtype)):
        dtype = float64
    return full((), value, dtype=dtype, device=other.device)


@cached_graph
def searchsorted(
    x1: Tensor, x2: Operand, /, *, side: str = "left", sorter: Tensor | None = None
) -> Tensor:
    """Finds where values would be inserted into a sorted vector to keep it sorted.

    Args:
        x1: The vector, in ascending order unless `sorter` is given.
        x2: The values, of any shape.
        side: "left" gives the place before equal elements, and "right" the place after them.
        sorter: The indices that sort `x1`.

    Returns:
        int64 indices, in the shape of `x2`.

    Raises:
        ValueError: If `x1` is not a vector, or `side` is unknown.
        TypeError: If the values are complex.
    """
    one_of("searchsorted", "side", side, ("left", "right"))
    if x1.ndim != 1:
        raise ValueError(f"searchsorted: x1 must be a vector, got shape {x1.shape}")
    table, values = comparable(x1 if sorter is None else take(x1, sorter), _alongside(x2, x1))
    return _native.searchsorted(table, values, side == "right")


@cached_graph
def _runs(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The order that sorts the flattened x, the sorted values, and where a new value starts."""
    order = argsort(flatten(x))
    ordered = take(x, order)
    first = ones(min(x.size, 1), dtype=bool_, device=x.device)
    return order, ordered, concat([first, ordered[1:] != ordered[:-1]])


def _counted(x: Tensor) -> UniqueCounts | None:
    """Many integers from a range no longer than themselves are counted, which needs no sort."""
    if x.dtype.kind not in "iu" or x.size < _MANY or x._abstract:
        return None
    least = x.min()
    span = int(x.max()) - int(least) + 1
    if span > x.size:
        return None
    start = astype(least, int64)  # Where uint64 wraps round, the distances stay right.
    counts = _tally("unique", flatten(astype(x, int64) - start), span, None)
    found = flat_nonzero("unique", counts)
    return UniqueCounts(astype(found + start, x.dtype), take(counts, found))


def _unsorted(order: Tensor, values: Tensor) -> Tensor:
    return zeros(order.shape, dtype=values.dtype, device=order.device).at[order].set(values)


@_unique_docs
def unique_all(x: Tensor, /) -> UniqueAll:
    """Finds the distinct values, where they occur, and how often.

    Returns:
        A named tuple of the sorted `values`, the flat `indices` of their first occurrences, the
            `inverse_indices` into `values` that rebuild `x`, and their `counts`.
    """
    order, ordered, fresh = _runs(x)
    starts = flat_nonzero("unique", fresh)
    inverse = reshape(_unsorted(order, cumulative_sum(fresh) - 1), x.shape)
    return UniqueAll(
        take(ordered, starts), take(order, starts), inverse, diff(starts, append=x.size)
    )


@_unique_docs
def unique_counts(x: Tensor, /) -> UniqueCounts:
    """Finds the distinct values, and how often each occurs.

    Returns:
        A named tuple of the sorted `values` and their `counts`.
    """
    found = _counted(x) or unique_all(x)
    return UniqueCounts(found.values, found.counts)


@_unique_docs
def unique_inverse(x: Tensor, /) -> UniqueInverse:
    """Finds the distinct values, and which of them each element is.

    Returns:
        A named tuple of the sorted `values`, and the `inverse_indices` into them that rebuild `x`.
    """
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


@_unique_docs
def unique_values(x: Tensor, /) -> Tensor:
    """Finds the distinct values.

    Returns:
        A sorted vector.
    """
    if counted := _counted(x):
        return counted.values
    _, ordered, fresh = _runs(x)
    return take(ordered, flat_nonzero("unique", fresh))


@cached_graph
def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Tensor:
    """Tests whether each element of `x1` occurs in `x2`.

    Args:
        x1: The elements to look for.
        x2: The values to look among, of any shape.
        invert: Whether to test for absence instead.

    Returns:
        A tensor of bool, in the shape of `x1`.
    """
    if isinstance(x1, Tensor):
        wanted, known = x1, _alongside(x2, x1)
    else:
        known = asarray(x2)
        wanted = _alongside(x1, known)
    if not known.size or not wanted.size:
        return full(wanted.shape, invert, device=wanted.device)
    # The sort is stable, so a run of equal values starts with one from x2 if it has any.
    order, _, fresh = _runs(concat(comparable(known, wanted), axis=None))
    run = cumulative_sum(fresh) - 1
    has_known = zeros(run.shape, dtype=int64, device=run.device).at[run].add(order < known.size)
    found = reshape(_unsorted(order, take(has_known, run) > 0)[known.size :], wanted.shape)
    return ~found if invert else found


@cached_graph
def _tally(op: str, bins: Tensor, count: int, weights: Tensor | None) -> Tensor:
    if weights is None:
        return zeros(count, dtype=int64, device=bins.device).at[bins].add(1)
    if weights.shape != bins.shape:
        raise ValueError(
            f"{op}: weights have shape {weights.shape}, but the values have {bins.shape}"
        )
    # A scatter adds one term at a time, and float32 would stall at 2**24 times a term.
    floating = weights.dtype.kind == "f"
    totals = (
        zeros(count, dtype=float64 if floating else int64, device=bins.device).at[bins].add(weights)
    )
    return astype(totals, widen(weights).dtype) if floating else totals


def bincount(
    x: Tensor, /, weights: Tensor | None = None, minlength: int = 0, *, length: int | None = None
) -> Tensor:
    """Counts how often each of 0, 1, 2... occurs in a vector.

    Args:
        x: A vector of integers, none negative.
        weights: What each element adds to its bin instead of 1, in the shape of `x`.
        minlength: The least number of bins. It is ignored if `length` is given.
        length: The exact number of bins, which `jit` and `vmap` need. None means `max(x) + 1`.

    Returns:
        The counts as int64, or the sums of the weights.

    Raises:
        TypeError: If `x` is not a vector of integers, or `length` is missing under `jit` or `vmap`.
        ValueError: If `weights` has another shape, or a value is negative and `length` is None.
        IndexError: If a value is not one of the `length` bins. This is raised when the result is
            computed.
    """
    if x.ndim != 1 or x.dtype.kind not in "iu":
        raise TypeError(f"bincount: needs a vector of integers, got {x.dtype} of shape {x.shape}")
    x = astype(x, int64)
    if length is not None:
        # A negative value must be reported, not wrapped round like an index.
        return _tally("bincount", E.where(x < 0, x - length, x), length, weights)
    # As uint64 a negative value is the greatest, so one pass both checks and measures.
    greatest = concrete_size("bincount without length", astype(x, uint64).max()) if x.size else -1
    if greatest >= 2**63:
        raise ValueError(f"bincount: values must not be negative, got {int(x.min())}")
    return _tally("bincount", x, max(greatest + 1, minlength), weights)


def _edges(x: Tensor, count: int, limits: tuple[float, float] | None) -> Tensor:
    if count < 1:
        raise ValueError(f"histogram: bins must be positive, got {count}")
    if limits is None and x.size:
        low, high = x.min(), x.max()
    else:
        low, high = (full((), v, dtype=float64, device=x.device) for v in limits or (0.0, 1.0))
    if not low._abstract and not -math.inf < low.item() <= high.item() < math.inf:
        raise ValueError(
            f"histogram: the range [{low.item()}, {high.item()}] is not finite and increasing; "
            "give `range`"
        )
    margin = E.where(low == high, 0.5, 0.0)
    edges = linspace(low - margin, high + margin, count + 1, dtype=x.dtype)
    if not edges._abstract and not (diff(edges) > 0).all():
        raise ValueError(
            f"histogram: {x.dtype} cannot tell {count} bins apart in [{low.item()}, "
            f"{high.item()}]; use fewer bins or float64"
        )
    return edges


def histogram(
    x: Tensor,
    /,
    bins: int | Tensor | Sequence[float] = 10,
    range: tuple[float, float] | None = None,
    density: bool = False,
    weights: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Counts the elements in each of a row of bins, as `numpy.histogram` does.

    Each bin includes its left edge, and the last one its right edge too.

    Args:
        x: The values, of any shape. Those outside the bins are ignored.
        bins: The number of equal bins, or their increasing edges.
        range: The outer edges of equal bins. None means the least and greatest value.
        density: Whether to scale the counts so that they integrate to one.
        weights: What each element adds to its bin instead of 1, in the shape of `x`.

    Returns:
        The counts, and the edges, of which there is one more.

    Raises:
        ValueError: If there is no bin, the edges do not increase, the range is not finite, or
            `weights` has another shape.
    """
    floats = widen(x) if x.dtype.kind in "fc" else astype(x, float64)
    if isinstance(bins, Sequence) or getattr(bins, "ndim", 0) > 0:
        listed = isinstance(bins, Sequence)
        edges = asarray(
            host_array(bins) if listed and not holds_tensor(bins) else bins, device=x.device
        )
        if (
            edges.ndim != 1
            or edges.size < 2
            or not (edges._abstract or (edges[1:] >= edges[:-1]).all())
        ):
            raise ValueError(f"histogram: bins must be two or more increasing edges, got {bins}")
        # The edges count as they were given, and are returned as floats.
        integers = edges.dtype.kind in "biu"
        dtype = floats.dtype if listed or integers else edges.dtype
    else:
        edges = _edges(floats, operator.index(bins), range)
        dtype = edges.dtype
    # No integer dtype holds both signed integers and uint64.
    if {x.dtype.kind, edges.dtype.kind} == {"i", "u"} and uint64 in (x.dtype, edges.dtype):
        x = floats
    count = edges.size - 1
    inside = (x >= edges[0]) & (x <= edges[-1])
    position = E.minimum(searchsorted(edges, x, side="right") - 1, count - 1)
    counts = _tally("histogram", E.where(inside, position, count), count + 1, weights)[:count]
    if density:
        counts = astype(
            astype(counts, float64) / counts.sum() / diff(edges), result_type(dtype, float32)
        )
    return counts, astype(edges, dtype)
