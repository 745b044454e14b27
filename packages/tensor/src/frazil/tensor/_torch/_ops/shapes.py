"""Views, and operators that cut, join or pad."""

import itertools
from collections.abc import Callable, Sequence

from ... import _native
from ..._arguments import as_ints, replaced
from ..._array import _grids
from ..._array import _manipulation as M
from ..._array._indexing import diagonal as _diagonal
from ..._native import Tensor
from ..._typing import Scalar
from ...nn import functional as F
from .common import Dims, axis_of, filled_like, transposed
from .promotion import number_as, promoted
from .registry import LOWERINGS, aten, lowers, not_floating

lowers(aten.view.default, aten._unsafe_view, allows_complex=True)(_native.reshape)
lowers(aten.permute, allows_complex=True)(_native.transpose)
lowers(aten.unsqueeze, allows_complex=True)(M.expand_dims)
lowers(aten.repeat, allows_complex=True)(M.tile)


@lowers(aten.t, allows_complex=True)
def t(x: Tensor) -> Tensor:
    return x.transpose()


@lowers(aten.transpose, allows_complex=True)
def transpose(x: Tensor, first: int, second: int) -> Tensor:
    return M.swapaxes(x, first, second) if x.ndim else x


@lowers(aten.squeeze, allows_complex=True)
def squeeze(x: Tensor, dims: Dims = None) -> Tensor:
    axes = range(x.ndim) if dims is None else [axis_of(x, dim) for dim in as_ints(dims)]
    return _native.reshape(x, [n for i, n in enumerate(x.shape) if n != 1 or i not in axes])


@lowers(aten.expand, allows_complex=True)
def expand(x: Tensor, size: Sequence[int], *, implicit: bool = False) -> Tensor:
    shape = [x.shape[i - len(size)] if n == -1 else n for i, n in enumerate(size)]
    return _native.broadcast_to(x, shape)


@lowers(aten.slice.Tensor, allows_complex=True)
def slice_axis(
    x: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    axis = axis_of(x, dim)
    chosen = range(x.shape[axis])[start:end:step]
    return M.narrow(x, axis, chosen.start, len(chosen), step if len(chosen) > 1 else 1)


def _position(x: Tensor, axis: int, index: int) -> int:
    if not -x.shape[axis] <= index < x.shape[axis]:
        raise IndexError(f"select: {index} is out of range for axis {axis} of shape {x.shape}")
    return index % x.shape[axis]


@lowers(aten.select.int, allows_complex=True)
def select(x: Tensor, dim: int, index: int) -> Tensor:
    axis = axis_of(x, dim)
    return _native.reshape(M.narrow(x, axis, _position(x, axis, index), 1), replaced(x.shape, axis))


@lowers(aten.slice_scatter, allows_complex=True)
def slice_scatter(
    x: Tensor,
    source: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    return x.at[(slice(None),) * axis_of(x, dim) + (slice(start, end, step),)].set(
        source.astype(x.dtype)
    )


@lowers(aten.select_scatter, allows_complex=True)
def select_scatter(x: Tensor, source: Tensor, dim: int, index: int) -> Tensor:
    return x.at[(slice(None),) * axis_of(x, dim) + (index,)].set(source.astype(x.dtype))


@lowers(aten.slice_backward, allows_complex=True)
def slice_backward(grad: Tensor, shape: Sequence[int], *where: int) -> Tensor:
    return transposed(lambda x: slice_axis(x, *where), grad, shape)


@lowers(aten.select_backward, allows_complex=True)
def select_backward(grad: Tensor, shape: Sequence[int], dim: int, index: int) -> Tensor:
    return transposed(lambda x: select(x, dim, index), grad, shape)


@lowers(aten.split_with_sizes, aten.unsafe_split_with_sizes, allows_complex=True)
def split_with_sizes(x: Tensor, sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    axis, starts = axis_of(x, dim), itertools.accumulate(sizes, initial=0)
    return [M.narrow(x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


@lowers(aten.split.Tensor, aten.unsafe_split.Tensor, allows_complex=True)
def split(x: Tensor, size: int, dim: int = 0) -> list[Tensor]:
    return M.split(x, range(size, x.shape[dim], size or 1), dim)


@lowers(aten.unbind, allows_complex=True)
def unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return list(M.unstack(x, axis=dim))


@lowers(aten.cat, allows_complex=True)
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    tensors = promoted(*tensors)
    # An empty vector may stand beside tensors of any shape.
    parts = [x for x in tensors if x.shape != (0,)]
    return _native.concatenate(parts, dim) if parts else tensors[0]


@lowers(aten.stack, allows_complex=True)
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return M.stack(promoted(*tensors), axis=dim)


@lowers(aten.flip, allows_complex=True)
def flip(x: Tensor, dims: Sequence[int]) -> Tensor:
    return M.flip(x, axis=tuple(dims)) if x.ndim else x


@lowers(aten.roll, allows_complex=True)
def roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    return M.roll(x, shifts, axis=tuple(dims) or None) if x.size > 1 else x


@lowers(aten.constant_pad_nd, allows_complex=True)
def constant_pad(x: Tensor, amounts: Sequence[int], value: Scalar = 0) -> Tensor:
    return F.pad(x, amounts, value=number_as(value, x.dtype))  # type: ignore[arg-type]


@lowers(aten.tril, allows_complex=True)
def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    return _grids.tril(x, k=diagonal)


@lowers(aten.triu, allows_complex=True)
def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    return _grids.triu(x, k=diagonal)


@lowers(aten.diagonal, allows_complex=True)
def diagonal(x: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    return _diagonal(x, offset=offset, axis1=first, axis2=second)


@lowers(aten.diagonal_scatter, allows_complex=True)
def diagonal_scatter(
    x: Tensor, source: Tensor, offset: int = 0, first: int = 0, second: int = 1
) -> Tensor:
    matrices = M.moveaxis(x, (first, second), (-2, -1))
    start, step = max(-offset, 0) * matrices.shape[-1] + max(offset, 0), matrices.shape[-1] + 1
    flat = slice_scatter(
        matrices.flatten(-2), source, -1, start, start + source.shape[-1] * step, step
    )
    return M.moveaxis(flat.reshape(matrices.shape), (-2, -1), (first, second))


@lowers(aten.unfold, allows_complex=True)
def unfold(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    if not x.ndim:
        return x.reshape(1)[:size]
    axis = axis_of(x, dim)
    if not size:
        return filled_like(x, 0, (*replaced(x.shape, axis, x.shape[axis] // step + 1), 0))
    return M.moveaxis(_native.windows(M.moveaxis(x, axis, -1), [size], [step], [1]), -2, axis)


@lowers(aten.unfold_backward, allows_complex=True)
def unfold_backward(grad: Tensor, shape: Sequence[int], *window: int) -> Tensor:
    return transposed(lambda x: unfold(x, *window), grad, shape)


def _padding(mode: str) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    """The lowerings of a padding and of its gradient."""

    def forward(x: Tensor, amounts: Sequence[int]) -> Tensor:
        return F.pad(x, amounts, mode)

    return forward, lambda grad, x, amounts: transposed(
        lambda x: forward(x, amounts), grad, x.shape
    )


for _name, _mode in (("reflection", "reflect"), ("replication", "replicate")):
    for _suffix, _lowering in zip(("", "_backward"), _padding(_mode), strict=True):
        _ops = (getattr(aten, f"{_name}_pad{rank}d{_suffix}") for rank in (1, 2, 3))
        lowers(*_ops, allows_complex=True)(_lowering)

lowers(aten.im2col, unless=not_floating)(F.unfold)
lowers(aten.col2im, unless=not_floating)(F.fold)
lowers(aten.pixel_shuffle, allows_complex=True)(F.pixel_shuffle)
lowers(aten.pixel_unshuffle, allows_complex=True)(F.pixel_unshuffle)

# Each view has a twin that copies, and nothing here tells the two apart.
for _name in (
    *("view", "permute", "unsqueeze", "t", "transpose", "squeeze", "expand", "slice", "select"),
    *("split", "split_with_sizes", "unbind", "diagonal", "unfold"),
):
    _views, _twins = getattr(aten, _name), getattr(aten, f"{_name}_copy")
    for _overload in set(_views.overloads()) & set(_twins.overloads()):
        if (_view := getattr(_views, _overload)) in LOWERINGS:
            lowers(getattr(_twins, _overload), allows_complex=True)(LOWERINGS[_view])
