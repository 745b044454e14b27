"""Changing shapes, joining and splitting."""

import itertools
import math
import operator
from collections.abc import Sequence

from .. import _native
from .._arguments import as_ints, normalize_axes, normalize_axis, replaced
from .._docs import shared_docs
from .._native import Tensor
from .._typing import Axes, Ints
from ._annotations import annotated
from ._creation import as_shape, as_view
from ._graph_cache import cached_graph

# A tensor takes hundreds of bytes even if it is empty, and an empty one may have any length.
_MAX_PARTS = 2**24

_docs = shared_docs("""
    Args:
        x: The tensor.

    Returns:
        A tensor of the same dtype.

    Raises:
        ValueError: If an axis is out of range.
""")


def _check_parts(op: str, count: int) -> None:
    if count > _MAX_PARTS:
        raise ValueError(f"{op}: {count} parts are more than {_MAX_PARTS}; use reshape or vmap")


def narrow(x: Tensor, axis: int, start: int, length: int, step: int = 1) -> Tensor:
    """`length` elements of one axis, counted from zero."""
    starts, steps = (
        replaced((0,) * x.ndim, axis, start if length else 0),
        replaced((1,) * x.ndim, axis, step),
    )
    return _native.slice(x, starts, steps, replaced(x.shape, axis, length))


@_docs
def reshape(x: Tensor, /, shape: Ints, *, copy: bool | None = None) -> Tensor:
    """Gives the same elements, in row-major order, another shape.

    Args:
        shape: The new sizes. One may be -1, and is then worked out from the others.
        copy: Accepted for the array API. The result always behaves as a copy.

    Raises:
        ValueError: If the shape has another number of elements.

    Examples:
        >>> ft.reshape(ft.arange(6), (2, -1))
        Tensor([[0, 1, 2],
                [3, 4, 5]], dtype=int64)
    """
    return _native.reshape(_native.copy(x) if copy else x, as_ints(shape))


@_docs
def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    """Reorders the axes.

    Args:
        axes: For each axis of the result, the axis of `x` that it comes from.

    Raises:
        ValueError: If `axes` does not name every axis once.
    """
    return _native.transpose(x, axes)


@_docs
def swapaxes(x: Tensor, axis1: int, axis2: int, /) -> Tensor:
    """Exchanges two axes.

    Args:
        axis1: One axis.
        axis2: The other.
    """
    axes = list(range(x.ndim))
    i, j = normalize_axis("swapaxes", axis1, x.ndim), normalize_axis("swapaxes", axis2, x.ndim)
    axes[i], axes[j] = j, i
    return _native.transpose(x, axes)


@_docs
def matrix_transpose(x: Tensor, /) -> Tensor:
    """Transposes each matrix, by exchanging the last two axes.

    Raises:
        ValueError: If `x` has fewer than two axes.
    """
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose: needs at least 2 axes, got shape {x.shape}")
    return swapaxes(x, -1, -2)


@_docs
def moveaxis(x: Tensor, source: Ints, destination: Ints, /) -> Tensor:
    """Moves some axes, and keeps the others in order.

    Args:
        source: The axis or axes to move.
        destination: Where each of them goes.

    Raises:
        ValueError: If an axis is out of range or repeated, or the two differ in length.
    """
    sources, targets = (normalize_axes("moveaxis", axes, x.ndim) for axes in (source, destination))
    if len(sources) != len(targets):
        raise ValueError(
            f"moveaxis: source {source} and destination {destination} differ in length"
        )
    moved = dict(zip(targets, sources, strict=True))
    rest = (axis for axis in range(x.ndim) if axis not in sources)
    return _native.transpose(x, [moved[i] if i in moved else next(rest) for i in range(x.ndim)])


@_docs
def expand_dims(x: Tensor, /, axis: Ints = 0) -> Tensor:
    """Inserts axes of size one.

    Args:
        axis: The position or positions that they have in the result.

    Raises:
        ValueError: If a position is out of range or repeated.
    """
    ndim = x.ndim + len(as_ints(axis))
    axes, sizes = normalize_axes("expand_dims", axis, ndim), iter(x.shape)
    return _native.reshape(x, [1 if i in axes else next(sizes) for i in range(ndim)])


@_docs
def squeeze(x: Tensor, /, axis: Axes = None) -> Tensor:
    """Removes axes of size one.

    Args:
        axis: The axis or axes to remove. None removes all that have size one.

    Raises:
        ValueError: If an axis is out of range, or does not have size one.
    """
    axes = normalize_axes("squeeze", axis, x.ndim)
    if axis is not None and any(x.shape[i] != 1 for i in axes):
        raise ValueError(f"squeeze: axis {axis} of shape {x.shape} does not have size 1")
    return _native.reshape(x, [n for i, n in enumerate(x.shape) if n != 1 or i not in axes])


@_docs
def flatten(x: Tensor, /, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merges neighbouring axes into one.

    Args:
        start_dim: The first axis to merge.
        end_dim: The last axis to merge, which is included.

    Raises:
        ValueError: If an axis is out of range, or `start_dim` comes after `end_dim`.
    """
    shape = x.shape or (1,)
    start, end = (normalize_axis("flatten", axis, len(shape)) for axis in (start_dim, end_dim))
    if start > end:
        raise ValueError(
            f"flatten: start_dim={start_dim} comes after end_dim={end_dim} in shape {x.shape}"
        )
    return _native.reshape(
        x, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :])
    )


@_docs
def unflatten(x: Tensor, /, dim: int, sizes: Sequence[int]) -> Tensor:
    """Splits one axis into several.

    Args:
        dim: The axis to split.
        sizes: The sizes of the new axes. One may be -1, and is then worked out from the others.

    Raises:
        ValueError: If the axis is out of range, or the sizes do not multiply to its size.
    """
    axis = normalize_axis("unflatten", dim, x.ndim)
    known = math.prod(n for n in sizes if n != -1)
    filled = [x.shape[axis] // max(known, 1) if n == -1 else n for n in sizes]
    if math.prod(filled) != x.shape[axis]:
        raise ValueError(
            f"unflatten: axis {dim} of shape {x.shape} does not split into {tuple(sizes)}"
        )
    return _native.reshape(x, replaced(x.shape, axis, *filled))


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """Gives the shape that several shapes broadcast to.

    Args:
        *shapes: The shapes, which are aligned at their last axes.

    Returns:
        The common shape.

    Raises:
        ValueError: If two sizes of an axis differ, and neither is 1.
    """
    result = []
    for sizes in itertools.zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1):
        distinct = set(sizes) - {1}
        if len(distinct) > 1:
            raise ValueError(
                f"the shapes {' and '.join(map(str, shapes))} do not broadcast together"
            )
        result.append(distinct.pop() if distinct else 1)
    return tuple(reversed(result))


@_docs
def broadcast_to(x: Tensor, /, shape: Ints) -> Tensor:
    """Repeats a tensor along new leading axes and axes of size one, without a copy.

    Args:
        shape: The shape of the result.

    Raises:
        ValueError: If the tensor does not broadcast to `shape`.
    """
    return as_view(x, _native.broadcast_to(x, as_shape("broadcast_to", shape)))


def broadcast_arrays(*arrays: Tensor) -> tuple[Tensor, ...]:
    """Broadcasts several tensors to one shape.

    Args:
        *arrays: The tensors.

    Returns:
        One tensor for each, in its own dtype.

    Raises:
        ValueError: If the shapes do not broadcast together.
    """
    shape = broadcast_shapes(*(x.shape for x in arrays))
    return tuple(broadcast_to(x, shape) for x in arrays)


@cached_graph
def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    """Joins tensors along an existing axis.

    Args:
        arrays: One or more tensors, whose shapes differ only along `axis`.
        axis: The axis to join along. None flattens the tensors first.

    Returns:
        A tensor of the promoted dtype.

    Raises:
        ValueError: If there is no tensor, the shapes do not fit, or the axis is out of range.

    Examples:
        >>> ft.concat([ft.zeros(2), ft.ones(1)])
        Tensor([0., 0., 1.], dtype=float32)
    """
    if axis is None:
        return _native.concatenate([flatten(x) for x in arrays], 0)
    return _native.concatenate(list(arrays), axis)


@cached_graph
def stack(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Tensor:
    """Joins tensors along a new axis.

    Args:
        arrays: One or more tensors of one shape.
        axis: The position of the new axis in the result.

    Returns:
        A tensor of the promoted dtype.

    Raises:
        ValueError: If there is no tensor, the shapes differ, or the axis is out of range.

    Examples:
        >>> ft.stack([ft.zeros(3), ft.ones(3)], axis=1).shape
        (3, 2)
    """
    shapes = list(dict.fromkeys(x.shape for x in arrays))
    if len(shapes) != 1:
        raise ValueError(f"stack: needs one or more tensors of one shape, got the shapes {shapes}")
    axis = normalize_axis("stack", axis, len(shapes[0]) + 1)
    return _native.concatenate([expand_dims(x, axis) for x in arrays], axis)


@_docs
def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Takes a tensor apart along an axis. This undoes `stack`.

    Args:
        axis: The axis, which the parts lack.

    Returns:
        One tensor for each index of the axis.

    Raises:
        ValueError: If the axis is out of range, or longer than 2**24.
    """
    axis = normalize_axis("unstack", axis, x.ndim)
    _check_parts("unstack", x.shape[axis])
    shape = replaced(x.shape, axis)
    return tuple(_native.reshape(narrow(x, axis, i, 1), shape) for i in range(x.shape[axis]))


@_docs
def split(x: Tensor, indices_or_sections: Ints, /, axis: int = 0) -> list[Tensor]:
    """Cuts a tensor into parts along an axis, as `numpy.split` does.

    Args:
        indices_or_sections: The number of equal parts, or the indices before which to cut.
        axis: The axis to cut.

    Returns:
        The parts, which keep that axis.

    Raises:
        ValueError: If the axis is out of range, or does not divide into that many equal parts.

    Examples:
        >>> [part.tolist() for part in ft.split(ft.arange(5), [1, 3])]
        [[0], [1, 2], [3, 4]]
    """
    axis = normalize_axis("split", axis, x.ndim)
    size = x.shape[axis]
    if isinstance(indices_or_sections, Sequence) or getattr(indices_or_sections, "ndim", 0) > 0:
        cuts = as_ints(indices_or_sections)
    else:
        count = operator.index(indices_or_sections)
        if count < 1 or size % count:
            raise ValueError(
                f"split: axis {axis} of shape {x.shape} does not divide into {count} equal parts; "
                "give the indices to cut at"
            )
        _check_parts("split", count)
        cuts = tuple(i * (size // count) for i in range(1, count))
    parts = (range(size)[start:stop] for start, stop in itertools.pairwise((0, *cuts, size)))
    return [narrow(x, axis, part.start, len(part)) for part in parts]


@_docs
def flip(x: Tensor, /, *, axis: Axes = None) -> Tensor:
    """Reverses the order of the elements along some axes.

    Args:
        axis: The axis or axes to reverse. None means all.
    """
    axes = normalize_axes("flip", axis, x.ndim)
    starts = [max(n - 1, 0) if i in axes else 0 for i, n in enumerate(x.shape)]
    return _native.slice(x, starts, [-1 if i in axes else 1 for i in range(x.ndim)], x.shape)


@_docs
@cached_graph
def roll(x: Tensor, /, shift: Ints, *, axis: Axes = None) -> Tensor:
    """Shifts the elements cyclically, so that those that leave at one end return at the other.

    Args:
        shift: How far to shift towards higher indices: one amount, or one for each axis.
        axis: The axis or axes to shift. None shifts the flattened tensor, and restores its shape.

    Raises:
        ValueError: If an axis is out of range, or the numbers of shifts and axes do not fit.
    """
    if axis is None:
        return reshape(roll(flatten(x), sum(as_ints(shift)), axis=0), x.shape)
    shifts, axes = as_ints(shift), as_ints(axis)
    if len(shifts) not in (1, len(axes)):
        raise ValueError(
            f"roll: got the shifts {shift} for the axes {axis}; give one, or one for each"
        )
    x = Tensor(x)
    for amount, given in zip(itertools.cycle(shifts), axes):
        i = normalize_axis("roll", given, x.ndim)
        cut = -amount % max(x.shape[i], 1)
        rolled = concat(split(x, [cut], i)[::-1], axis=i) if cut else x
        x = annotated(rolled, "roll", x, axis=i, shift=amount)
    return x


@_docs
@cached_graph
def tile(x: Tensor, repetitions: Ints, /) -> Tensor:
    """Repeats a tensor as a whole along each axis.

    Args:
        repetitions: How many copies to make along each axis, aligned at the last. With more counts
            than axes, the tensor gains leading axes.

    Raises:
        ValueError: If a count is negative.
    """
    counts = as_shape("tile", repetitions)
    shape = (1,) * (len(counts) - x.ndim) + x.shape
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, shape, strict=True))
    # Axes of size one are left out, so that the rank in between stays low.
    kept = [(n, i == 1) for pair in pairs for i, n in enumerate(pair) if n != 1]
    spread = _native.broadcast_to(
        reshape(x, [n if own else 1 for n, own in kept]), [n for n, _ in kept]
    )
    return reshape(spread, [count * size for count, size in pairs])
