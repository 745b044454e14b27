"""What resizing and adaptive pooling share: each result mixes a few neighbours along one axis.

The positions of those neighbours are computed on the tensor's device. They take several times the
memory of a signal's own values, so a long axis is done in blocks.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ... import _native
from ..._arguments import check_tabulated
from ..._array import _elementwise as E
from ..._array._annotations import is_exporting
from ..._array._dtypes import float32, float64
from ..._array._indexing import take
from ..._array._manipulation import concat, narrow
from ..._native import Tensor

_BLOCK = 1 << 20  # Positions that are not worth dividing.
_MOST_BLOCKS = 32
_MOST_TAPS = 64  # The kernel adds them one after another, which longer sums would not survive.


def has_kernel(x: Tensor, taps: int) -> bool:
    """Whether `_native.resample` is the way to add up so many weighted elements of x."""
    return x.dtype in (float32, float64) and taps <= _MOST_TAPS and not is_exporting()


class Reader(NamedTuple):
    """Reads an axis, of which x is the part from `start` on."""

    x: Tensor
    axis: int
    start: int = 0

    def _within(self, places: Tensor) -> Tensor:
        return places - self.start if self.start else places

    def __call__(self, places: Tensor) -> Tensor:
        """The elements at these places, whose own axes replace the axis."""
        return take(self.x, self._within(places), axis=self.axis)

    def weighted(self, places: Tensor, weights: Tensor) -> Tensor:
        """Sums over the first axis of two matrices, where -1 reads a zero. Needs `has_kernel`."""
        return _native.resample(self.x, self._within(places)[None], weights[None], self.axis)


def resample(
    op: str,
    x: Tensor,
    axis: int,
    count: int,
    source: Callable[[int], float],
    taps: int,
    mix: Callable[[Tensor, Reader], Tensor],
) -> Tensor:
    """x with `count` elements along an axis. `mix` computes those whose numbers it is given.

    Result i may read no further than `taps` from the inputs source(i) to source(i + 1), or
    from the nearest of them that exists. `source` only rises or only falls.
    """
    extent = x.shape[axis]
    check_tabulated(op, extent, count)
    blocks = min(-(-count * taps // _BLOCK), count, _MOST_BLOCKS)
    if blocks == 1:
        return mix(_native.iota((count,), x.device), Reader(x, axis))

    def block(first: int, last: int) -> Tensor:
        # Reading a slice keeps the block's gradient as small as the block.
        margin = taps + 2
        low, high = sorted((source(first), source(last)))
        start = min(max(math.floor(low) - margin, 0), extent - 1)
        stop = min(max(math.ceil(high) + margin, 1), extent)
        part = narrow(x, axis, start, stop - start)
        numbers = _native.iota((last - first,), x.device) + first
        return mix(numbers, Reader(part, axis, start))

    return concat(
        [block(count * i // blocks, count * (i + 1) // blocks) for i in range(blocks)], axis=axis
    )


def cubic_kernel(distance: Tensor, a: float) -> Tensor:
    """Keys' cubic convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return E.where(distance < 1, near, E.where(distance >= 2, 0, far))


def axis_order(x: Tensor, sizes: Sequence[int], *, last_first: bool = False) -> list[int]:
    """The order in which to give the last axes these sizes.

    Shrinking goes first if growing first could make a tensor much larger than x and the result.
    """
    first = x.ndim - len(sizes)
    axes, extents = list(range(first, x.ndim))[:: -1 if last_first else 1], x.shape[first:]
    largest = math.prod(map(max, extents, sizes))
    if largest > max(2 * math.prod(extents), 2 * math.prod(sizes), _BLOCK // 64):
        axes.sort(key=lambda axis: sizes[axis - first] > x.shape[axis])
    return axes
