"""Views, and operators that cut, join or pad."""

import itertools
from collections.abc import Sequence

from ... import _native
from ..._arguments import as_ints, replaced
from ..._array import _grids
from ..._array import _manipulation as M
from ..._array._indexing import diagonal as _diagonal
from ..._native import Tensor
from ..._typing import Scalar
from ...nn import functional as F
from .common import Dims, axis_of, transposed
from .promotion import number_as, promoted
from .registry import aten, lowers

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
    return F.pad(x, amounts, value=number_as(value, x.dtype))


@lowers(aten.tril, allows_complex=True)
def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    return _grids.tril(x, k=diagonal)


@lowers(aten.triu, allows_complex=True)
def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    return _grids.triu(x, k=diagonal)


@lowers(aten.diagonal, allows_complex=True)
def diagonal(x: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    return _diagonal(x, offset=offset, axis1=first, axis2=second)
