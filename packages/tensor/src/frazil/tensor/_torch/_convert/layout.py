"""The strides that PyTorch would give a result, and how to write through each kind of view.

Our tensors need no strides. PyTorch's code reads them to decide whether `reshape` and `contiguous`
copy, and so whether a later write reaches the source.
"""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._ops import OpOverload

from ... import _native
from ..._native import Tensor
from .._table import LOWERINGS
from .memory import DETACHED, Memory, View
from .wrapper import Wrapper

aten = torch.ops.aten

_RESHAPES = (aten.view, aten.squeeze, aten.unsqueeze, aten.alias, aten._reshape_alias)
_OWN_INVERSES = (aten.t, aten.transpose, aten._conj, aten._neg_view)
_SCATTERS = {aten.slice: aten.slice_scatter.default, aten.select: aten.select_scatter.default}
# Their results have the channels last if an operand has, or for `cat` if all have.
_FOLLOWS_CHANNELS = re.compile(
    r"_?(native_)?(convolution|conv(_transpose)?[23]d|(batch|group)_norm|upsample_|cat$"
    r"|(adaptive_)?(max|avg)_pool|pixel_|channel_shuffle|constant_pad|re(flec|plica)tion_pad)"
)


def _in_order(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """Strides with no gaps, for axes that lie in memory in this order, outermost first."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * max(shape[axis], 1)
    return tuple(strides)


def _order_of(strides: Sequence[int]) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


@functools.cache
def _keeps_order(op: OpOverload) -> bool:
    has_format = any(argument.name == "memory_format" for argument in op._schema.arguments)
    return has_format or torch.Tag.pointwise in op.tags


def _channels_last(shape: Sequence[int]) -> tuple[int, ...]:
    return _in_order(shape, [0, *range(2, len(shape)), 1])


def _has_channels_last(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return bool(x) and all(map(_has_channels_last, x))
    if not isinstance(x, torch.Tensor) or x.is_contiguous():
        return False
    return torch._prims_common.suggest_memory_format(x) != torch.contiguous_format


def result_strides(
    op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], shape: Sequence[int]
) -> tuple[int, ...] | None:
    """Copies and elementwise results are laid out like their first full-sized operand."""
    if len(shape) in (4, 5) and _FOLLOWS_CHANNELS.match(op._opname):
        return _channels_last(shape) if any(map(_has_channels_last, args[:2])) else None
    if len(shape) < 2 or not _keeps_order(op):
        return None
    chosen = kwargs.get("memory_format")
    if chosen in (torch.channels_last, torch.channels_last_3d):
        return _channels_last(shape)
    for x in args if chosen != torch.contiguous_format else ():
        if isinstance(x, torch.Tensor) and x.shape == shape and all(x.stride()):
            return None if x.is_contiguous() else _in_order(shape, _order_of(x.stride()))
    return None


@functools.cache
def _endless(dtype: torch.dtype) -> torch.Tensor:
    with torch.inference_mode(False):
        return torch.empty(2**56, dtype=dtype, device="meta")


def view_layouts(op: OpOverload, x: Wrapper, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """What a view operator returns for a tensor like x that has no data. None if it would copy.

    A fused kernel's result may have other strides than we gave it, so `view` must not fail here.
    """
    like = _endless(x.dtype).as_strided(x.shape, x.stride(), x.storage_offset())
    if op is aten.view.default and not x.is_contiguous():
        view = like.reshape(*args)
        return view if torch._C._is_alias_of(view, like) else None
    return op(like, *args, **kwargs)


def _put_by_position(take: Callable[[Tensor], Tensor], parent: Tensor, new: Tensor) -> Tensor:
    positions = take(_native.iota(parent.shape, parent.device)).reshape(new.size)
    flat = _native.scatter("set", parent.reshape(parent.size), positions, new.reshape(new.size), 0)
    return flat.reshape(parent.shape)


def view_for(op: OpOverload, args: Sequence[Any], take: Callable[[Tensor], Tensor]) -> View:
    packet = op.overloadpacket

    def put(parent: Tensor, new: Tensor) -> Tensor:
        if packet is aten.view_as_real:
            return _native.make_complex(new[..., 0], new[..., 1])
        if parent.dtype is not new.dtype:
            raise NotImplementedError(f"from_torch: cannot write through a view made by {op}")
        if packet in _RESHAPES:
            return new.reshape(parent.shape)
        if packet in _OWN_INVERSES:
            return take(new)
        if packet is aten.permute:
            axes = [axis % new.ndim for axis in args[0]]
            return _native.transpose(new, sorted(range(new.ndim), key=axes.__getitem__))
        if packet in _SCATTERS:
            return LOWERINGS[_SCATTERS[packet]](parent, new, *args)  # type: ignore[no-any-return]
        return _put_by_position(take, parent, new)

    return View(take, put)


def strided(x: Wrapper, shape: Sequence[int], strides: Sequence[int], offset: int) -> Memory:
    """`as_strided`, which addresses the memory of the whole family of views."""
    root = x.memory.root
    if any(memory.view is DETACHED for memory, _ in x.memory.lineage()):
        root = Memory(_native.stop_gradient(root.read()), root)
    order = x.memory.root.strides and _order_of(x.memory.root.strides)

    def take(whole: Tensor) -> Tensor:
        flat = (_native.transpose(whole, order) if order else whole).reshape(whole.size)
        return LOWERINGS[aten.as_strided.default](flat, shape, strides, offset)  # type: ignore[no-any-return]

    return Memory(take(root.read()), root, View(take, functools.partial(_put_by_position, take)))
