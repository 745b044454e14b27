"""Lookups of rows by number: one at a time, or in bags."""

import math

from ... import _native
from ..._arguments import one_of
from ..._array import _elementwise as E
from ..._array._creation import full, zeros
from ..._array._dtypes import int64, widen
from ..._array._graph_cache import cached_graph
from ..._array._manipulation import concat
from ..._docs import shared_docs
from ..._native import Tensor
from ...linalg._norms import vector_norm
from ._counts import integers, passed, within

bag_docs = shared_docs("""
    Args:
        max_norm: If it is given, each row that is looked up and has a larger norm is first scaled
            down to it, in the table itself.
        norm_type: The order of that norm.
        scale_grad_by_freq: Whether a row's gradient is divided by how often the input has it.
        mode: "sum", "mean" or "max" of each bag's rows.
        sparse: Ignored: gradients are always dense.
        include_last_offset: Whether `offsets` has one more entry, where the last bag ends.
        padding_idx: A row that is left out of the bags, and so gets no gradient.
""")


def padding_row(op: str, padding_idx: int | None, rows: int) -> int | None:
    """Counted from zero."""
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise ValueError(f"{op}: padding_idx={padding_idx} is not one of the {rows} rows")
    return None if padding_idx is None else padding_idx % rows


@cached_graph
def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """Looks up rows of a table.

    Args:
        input: The numbers of the rows, as integers of any shape.
        weight: The table, of shape (rows, features).
        padding_idx: A row that gets no gradient.

    Returns:
        A tensor of shape `(*input.shape, features)`.

    Raises:
        IndexError: If a number is negative or too large. This is raised when the result is
            computed.
        TypeError: If `input` does not hold integers.
        ValueError: If `padding_idx` is not one of the rows.
    """
    rows = _native.embedding(weight, input)
    if padding_idx is None:
        return rows
    row = padding_row("embedding", padding_idx, len(weight))
    return E.where((input == row)[..., None], E.stop_gradient(rows), rows)


@cached_graph
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Turns each label into a vector with a one at that position, and zeros elsewhere.

    Args:
        tensor: Integer labels, of any shape.
        num_classes: The length of the vectors. -1 means the largest label plus one, which `jit` and
            `vmap` cannot read.

    Returns:
        An int64 tensor of shape `(*tensor.shape, num_classes)`.

    Raises:
        IndexError: If a label is out of range. This is raised when the result is computed.
    """
    if num_classes == -1:
        num_classes = int(tensor.max()) + 1
    # Looking the labels up reports those that are out of range.
    labels = _native.wrap_index(
        E.where(tensor < 0, tensor.astype(int64) - num_classes, tensor), num_classes
    )
    return (labels[..., None] == _native.iota((num_classes,), tensor.device)).astype(int64)


def _sums(count: int, places: Tensor, values: Tensor) -> Tensor:
    """For each of `count` places, the sum of the rows of `values` that go there."""
    empty = zeros((count, values.shape[1]), dtype=values.dtype, device=values.device)
    return _native.scatter("add", empty, places[:, None], values, 0)


def with_gradient_by_frequency(rows: Tensor, indices: Tensor, count: int) -> Tensor:
    """Rows from a table of `count`, each with its gradient divided by how often it occurs."""
    each = _native.full((indices.size, 1), 1, int64, indices.device)
    uses = _native.embedding(_sums(count, indices.flatten(), each), indices)
    fixed = E.stop_gradient(rows)
    return fixed + (widen(E.where(E.isfinite(fixed), rows - fixed, 0)) / uses).astype(rows.dtype)


def first_maxima(count: int, places: Tensor, values: Tensor) -> Tensor:
    """For each place and column, the first of the largest rows that go there, or `len(values)`."""
    shape, index, fixed = (count, values.shape[1]), places[:, None], E.stop_gradient(values)
    lowest = full(shape, -math.inf, dtype=values.dtype, device=values.device)
    best = _native.gather(_native.scatter("max", lowest, index, fixed, 0), index, 0)
    none, numbers = len(values), _native.iota((len(values), 1), values.device)
    winners = E.where((fixed == best) | E.isnan(fixed), numbers, none)
    return _native.scatter("min", _native.full(shape, none, int64, index.device), index, winners, 0)


def _maxima(count: int, places: Tensor, values: Tensor) -> Tensor:
    """As `_sums`, with zeros where nothing goes. A tie's gradient goes to its first row."""
    first = first_maxima(count, places, values)
    return _native.gather(_native.pad(values, (0, 0), (1, 0), 0), first, 0)


def _limit_norms(weight: Tensor, indices: Tensor, max_norm: float, order: float) -> None:
    rows = widen(_native.embedding(E.stop_gradient(weight), indices))
    norms = vector_norm(rows, axis=1, keepdims=True, ord=order)
    rows = E.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    fixed = E.stop_gradient(weight)
    limited = _native.scatter("set", fixed, indices[:, None], rows.astype(weight.dtype), 0)
    # As in PyTorch, the gradient is by the table that results.
    weight.copy_(limited + (weight - fixed))


def bag_numbers(offsets: Tensor, size: int, include_last_offset: bool) -> tuple[Tensor, int]:
    """The bag of each of `size` indices, and the number of bags, which is also that of no bag."""
    op, what = "embedding_bag", "offsets must start at 0, and rise to at most the input's length"
    if offsets.ndim != 1 or len(offsets) < include_last_offset:
        raise ValueError(
            f"{op}: offsets must be a vector, with an entry for each bag and one more if "
            f"include_last_offset; got shape {offsets.shape}"
        )
    starts, count = integers(op, "offsets", offsets), len(offsets) - include_last_offset
    before = concat([starts[:1] * 0, starts[:-1]])
    limits = E.where(_native.iota(starts.shape, starts.device) == 0, 0, size)
    starts = within(op, what, starts, size, (before <= starts) & (starts <= limits))
    return passed(starts[1:], size), count


@bag_docs
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """Looks up rows of a table, and reduces each bag of them to one. An empty bag gives zeros.

    Args:
        input: The numbers of the rows: a matrix with a bag in each of its rows, or a vector of all
            bags one after another.
        weight: The table, of shape (rows, features).
        offsets: For a vector, where in it each bag starts.
        per_sample_weights: In mode "sum", a factor for each entry of `input`.

    Returns:
        A tensor of shape (bags, features).

    Raises:
        IndexError: If a number or an offset is out of range, or the offsets fall. On a GPU and
            under `jit` this is raised when the result is computed.
        TypeError: If `input` or `offsets` does not hold integers, or `weight` not floats.
        ValueError: If the shapes or the options do not fit each other.

    Examples:
        >>> table = ft.asarray([[1.0], [10.0], [100.0]])
        >>> ft.nn.functional.embedding_bag([0, 1, 2], table, [0, 2, 2], mode="sum").tolist()
        [[11.0], [0.0], [100.0]]
    """
    op, factors = "embedding_bag", per_sample_weights
    one_of(op, "mode", mode, ("sum", "mean", "max"))
    if input.ndim != (2 if offsets is None else 1) or weight.ndim != 2:
        raise ValueError(
            f"{op}: needs a matrix as weight, and as input a vector with offsets or a matrix "
            f"without; got the shapes {weight.shape} and {input.shape}"
        )
    if weight.dtype.kind != "f":
        raise TypeError(f"{op}: weight must be floating-point, got {weight.dtype}")
    if factors is not None and (mode != "sum" or factors.shape != input.shape):
        raise ValueError(
            f"{op}: per_sample_weights needs mode='sum' and the input's shape {input.shape}, "
            f"got mode={mode!r} and {factors.shape}"
        )
    if scale_grad_by_freq and mode == "max":
        raise ValueError(f"{op}: scale_grad_by_freq needs mode 'sum' or 'mean'")
    indices = integers(op, "input", input).reshape(input.size)
    if offsets is None:
        bags, count = (
            _native.iota(indices.shape, input.device) // max(input.shape[1], 1),
            len(input),
        )
    else:
        bags, count = bag_numbers(offsets, input.size, include_last_offset)
    if (padding := padding_row(op, padding_idx, len(weight))) is not None:
        bags = E.where(indices == padding, count, bags)
    if max_norm is not None:
        _limit_norms(weight, indices, max_norm, norm_type)

    rows = widen(_native.embedding(weight, indices))
    each = _native.full((input.size, 1), 1, int64, input.device)
    if scale_grad_by_freq:
        rows = with_gradient_by_frequency(rows, indices, len(weight))
    if factors is not None:
        rows = rows * factors.reshape(input.size, 1)
    if offsets is None and padding is None and mode != "max":
        result = rows.reshape(*input.shape, weight.shape[1]).sum(axis=1)
    else:
        result = (_maxima if mode == "max" else _sums)(count + 1, bags, rows)[:count]
    if mode == "mean" and padding is not None:
        result = result / E.maximum(_sums(count + 1, bags, each)[:count], 1)
    elif mode == "mean" and offsets is not None:
        edges = _native.pad(offsets.astype(int64), (0,), (1,), input.size)[: count + 1, None]
        result = result / E.maximum(edges[1:] - edges[:-1], 1)
    elif mode == "mean":
        result = result / max(input.shape[1], 1)
    return result.astype(weight.dtype)
