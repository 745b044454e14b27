"""Max, average and adaptive pooling, with their gradients."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ... import _native
from ..._arguments import expand
from ..._array import _elementwise as E
from ..._array._dtypes import widen
from ..._native import Tensor
from ...nn.functional._pooling import adaptive_average
from .common import filled_like, transposed
from .registry import aten, lowers, not_floating


def _window(rank: int, size: Any, stride: Any, *others: Any) -> list[tuple[int, ...]]:
    return [expand("pooling", "an option", v, rank) for v in (size, stride or size, *others)]


def _max_pool(rank: int) -> Callable[..., tuple[Tensor, Tensor]]:
    def lowering(
        x: Tensor,
        size: Any,
        stride: Any = (),
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
    ) -> tuple[Tensor, Tensor]:
        size, stride, padding, dilation = _window(rank, size, stride, padding, dilation)
        y = _native.max_pool(x, size, stride, padding, dilation, ceil_mode)
        lead = [0] * (x.ndim - rank)
        after = [p + s for p, s in zip(padding, stride, strict=True)]

        def windows(x: Tensor, fill: float) -> Tensor:
            padded = _native.pad(x, [*lead, *padding], [*lead, *after], fill)
            found = _native.windows(padded, size, stride, dilation)
            return found[(..., *map(slice, y.shape[-rank:]), *[slice(None)] * rank)]

        places = _native.iota((1,) * len(lead) + x.shape[-rank:], x.device)
        values, top = windows(x, -math.inf), y.reshape(y.shape + (1,) * rank)
        places = E.where((values == top) | E.isnan(values), windows(places, x.size), x.size)
        return y, places.min(axis=range(-rank, 0))

    return lowering


def _unpool(rank: int) -> Callable[..., Tensor]:
    def lowering(grad: Tensor, x: Tensor, *options: Any) -> Tensor:
        rows, places = (t.flatten(-rank) for t in (widen(grad), options[-1]))
        zeros = filled_like(rows, 0, x.flatten(-rank).shape)
        return _native.scatter("add", zeros, places, rows, -1).reshape(x.shape).astype(grad.dtype)

    return lowering


def _avg_pool(rank: int) -> Callable[..., Tensor]:
    def lowering(
        x: Tensor,
        size: Any,
        stride: Any = (),
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor: int | None = None,
    ) -> Tensor:
        size, stride, padding = _window(rank, size, stride, padding)
        if divisor is None:
            return _native.avg_pool(x, size, stride, padding, ceil_mode, count_include_pad)
        shape = _native.avg_pool(x, size, stride, padding, ceil_mode, True).shape
        lead = [0] * (x.ndim - rank)
        after = [p + s for p, s in zip(padding, stride, strict=True)]
        padded = _native.pad(widen(x), [*lead, *padding], [*lead, *after], 0)
        sums = _native.windows(padded, size, stride, [1] * rank).sum(axis=range(-rank, 0))
        return (sums[tuple(map(slice, shape))] / divisor).astype(x.dtype)

    return lowering


def _avg_pool_backward(rank: int) -> Callable[..., Tensor]:
    pool = _avg_pool(rank)
    return lambda grad, x, *options: transposed(lambda x: pool(x, *options), grad, x.shape)


def _adaptive_backward(rank: int) -> Callable[..., Tensor]:
    def lowering(grad: Tensor, x: Tensor) -> Tensor:
        sizes: Sequence[int] = grad.shape[-rank:]
        return transposed(lambda x: adaptive_average(x, sizes), grad, x.shape)

    return lowering


for _rank in (2, 3):
    for _name, _lowering in {
        "max_pool{}d_with_indices": _max_pool(_rank),
        "max_pool{}d_with_indices_backward": _unpool(_rank),
        "avg_pool{}d": _avg_pool(_rank),
        "avg_pool{}d_backward": _avg_pool_backward(_rank),
        "_adaptive_avg_pool{}d": adaptive_average,
        "_adaptive_avg_pool{}d_backward": _adaptive_backward(_rank),
    }.items():
        lowers(getattr(aten, _name.format(_rank)), unless=not_floating)(_lowering)
