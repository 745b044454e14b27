"""Sums of the gradients of slices.

Autograd pads the gradient of each slice with zeros, to the size of the whole, and adds those up.
Here the parts are joined instead, so that the zeros are never stored.
"""

from ... import _native
from ..._arguments import replaced
from ..._native import Tensor
from .common import maker

# A smaller part is added in place. That bounds how many parts are joined.
_SMALL = 1 / 16


def _unpadded(x: Tensor) -> tuple[Tensor, tuple[int, ...]] | None:
    """If x is a block with zeros around it: the block, and where it starts."""
    name, settings, inputs = maker(x)
    is_match = name == "pad" and settings["value"] == 0 and set(settings["steps"]) == {1}
    return (inputs[0], tuple(settings["starts"])) if is_match else None


def _pieces(x: Tensor, axis: int) -> list[Tensor]:
    name, settings, inputs = maker(x)
    return inputs if name == "concat" and settings["axis"] == axis else [x]


def sum_of_blocks(x: Tensor, y: Tensor) -> Tensor | None:
    """x + y, if one is a small block among zeros, or if both are blocks and they adjoin."""
    if (x.shape, x.dtype, x.device) != (y.shape, y.dtype, y.device) or x.dtype.kind != "f":
        return None
    blocks = []
    for padded, other in ((y, x), (x, y)):
        if found := _unpadded(padded):
            block, starts = found
            if block.size < _SMALL * x.size:
                where = (slice(i, i + n) for i, n in zip(starts, block.shape, strict=True))
                return other.at[tuple(where)].add(block)
            blocks.append(found)
    if len(blocks) < 2:
        return None
    (first, starts), (second, later) = sorted(blocks, key=lambda pair: pair[1])
    for axis in range(x.ndim):
        follows = later == replaced(starts, axis, starts[axis] + first.shape[axis])
        if follows and replaced(first.shape, axis) == replaced(second.shape, axis):
            joined = _native.concatenate(_pieces(first, axis) + _pieces(second, axis), axis)
            after = [n - i - m for n, i, m in zip(x.shape, starts, joined.shape, strict=True)]
            return joined if joined.shape == x.shape else _native.pad(joined, starts, after, 0)
    return None
