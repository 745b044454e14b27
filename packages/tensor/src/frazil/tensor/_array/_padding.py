"""Growing a tensor from its own elements: `pad` and `repeat`."""

import operator
from collections.abc import Sequence

import numpy as np

from .. import _native
from .._arguments import check_tabulated, normalize_axis, one_of, replaced
from .._native import Device, Tensor
from .._typing import Ints, Scalar
from ._annotations import is_exporting
from ._creation import asarray
from ._graph_cache import cached_graph
from ._indexing import take
from ._manipulation import broadcast_to, expand_dims, flatten, reshape
from ._nonzero import concrete_size
from ._reductions import cumulative_sum

_FEWEST_IMAGES = 8


def _sources(mode: str, size: int, before: int, after: int, device: Device) -> Tensor:
    """For each element of a padded axis, the one of the `size` it had that it repeats."""
    places = _native.iota((before + size + after,), device) - before
    if mode == "edge":
        return _native.minimum(_native.maximum(places, 0), size - 1)
    if mode == "wrap":
        return places % size
    if mode == "symmetric":
        places = places % (2 * size)
        return _native.minimum(places, 2 * size - 1 - places)
    period = max(2 * size - 2, 1)
    return _native.minimum(places % period, period - places % period)


@cached_graph
def pad(
    x: Tensor,
    /,
    pad_width: Ints | Sequence[Sequence[int]],
    mode: str = "constant",
    *,
    constant_values: Scalar = 0,
) -> Tensor:
    """Adds elements before and after each axis, as `numpy.pad` does.

    Args:
        x: The tensor.
        pad_width: How many to add: one number, one `(before, after)` pair for all axes, or a pair
            for each axis.
        mode: "constant" adds `constant_values`, and "edge" repeats the outermost element. "reflect"
            mirrors the tensor about that element, "symmetric" mirrors it with that element
            included, and "wrap" continues from the other end.
        constant_values: The number to add in mode "constant".

    Returns:
        A tensor of the same dtype.

    Raises:
        ValueError: If the widths are negative or do not fit the axes, or the mode is unknown. In
            any mode but "constant", also if a padded axis is empty or would reach 2**28 elements.

    Examples:
        >>> ft.pad(ft.asarray([1, 2, 3]), (2, 1), mode="reflect")
        Tensor([3, 2, 1, 2, 3, 2], dtype=int64)
    """
    one_of("pad", "mode", mode, ("constant", "edge", "reflect", "symmetric", "wrap"))
    given = np.asarray(pad_width)
    if (given.size and (given.dtype.kind not in "iu" or given.min() < 0)) or given.shape not in (
        (),
        (1,),
        (2,),
        (1, 1),
        (1, 2),
        (x.ndim, 1),
        (x.ndim, 2),
    ):
        raise ValueError(
            "pad: pad_width must be an integer, a (before, after) pair, "
            f"or a pair for each of the {x.ndim} axes, none negative; got {pad_width}"
        )
    widths = np.broadcast_to(given, (x.ndim, 2))
    if mode == "constant":
        return _native.pad(x, widths[:, 0].tolist(), widths[:, 1].tolist(), constant_values)
    x, sources = Tensor(x), {}
    for axis, width in enumerate(widths):
        if width.any():
            if not x.shape[axis]:
                raise ValueError(
                    f"pad: mode {mode!r} cannot extend the empty axis {axis} of shape {x.shape}"
                )
            before, after = width.tolist()
            check_tabulated(f"pad, in mode {mode!r}", before + x.shape[axis] + after)
            sources[axis] = _sources(mode, x.shape[axis], before, after, x.device)
    for axis in list(sources):
        # A table for two neighbouring axes saves a pass, and is small if many images share it.
        if (
            axis in sources
            and axis + 1 in sources
            and x.size >= _FEWEST_IMAGES * x.shape[axis] * x.shape[axis + 1]
            and not is_exporting()
        ):
            places = sources.pop(axis)[:, None] * x.shape[axis + 1] + sources.pop(axis + 1)
            x = take(x.flatten(axis, axis + 1), places, axis=axis)
        elif axis in sources:
            x = take(x, sources[axis], axis=axis)
    return x


def repeat(x: Tensor, repeats: Ints | Tensor, /, *, axis: int | None = None) -> Tensor:
    """Repeats each element, or each slice along an axis, next to itself.

    Args:
        x: The tensor.
        repeats: One count for all slices, or a count for each.
        axis: The axis to repeat along. None flattens the tensor first.

    Returns:
        A tensor of the same dtype.

    Raises:
        ValueError: If a count is negative or not an integer, or their number does not fit the axis.
        TypeError: If the counts are traced by `jit` or `vmap`, since they decide the shape.
    """
    if axis is None:
        x, axis = flatten(x), 0
    axis = normalize_axis("repeat", axis, x.ndim)
    size = x.shape[axis]
    if isinstance(repeats, int | np.integer):
        count = operator.index(repeats)
        if count < 0:
            raise ValueError(f"repeat: repeats must not be negative, got {count}")
        spread = broadcast_to(expand_dims(x, axis + 1), replaced(x.shape, axis, size, count))
        return reshape(spread, replaced(x.shape, axis, size * count))
    counts = asarray(repeats, device=x.device)
    if counts.dtype.kind not in "iu" or counts.shape not in ((), (1,), (size,)):
        raise ValueError(
            f"repeat: needs one integer count or {size} of them, "
            f"got {counts.dtype} of shape {counts.shape}"
        )
    if counts.size and concrete_size("repeat", counts.min()) < 0:
        raise ValueError(f"repeat: repeats must not be negative, got {int(counts.min())}")
    ends = cumulative_sum(broadcast_to(counts, (size,)), dtype=_native.dtypes["int64"])
    positions = _native.iota((int(ends[-1]) if size else 0,), x.device)
    return take(x, _native.searchsorted(ends, positions, True), axis=axis)
