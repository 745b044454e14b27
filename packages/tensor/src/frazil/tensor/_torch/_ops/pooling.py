"""Max, average and adaptive pooling, with their gradients."""

from collections.abc import Callable, Sequence
from typing import Any

from ... import _native
from ..._arguments import expand
from ..._array._dtypes import widen
from ..._array._indexing import take
from ..._array._manipulation import moveaxis
from ..._native import Tensor
from ...nn.functional._pooling import adaptive_average, adaptive_windows, places_of_maxima
from .common import filled_like, gradients, transposed
from .registry import aten, lowers, not_floating


def _window(rank: int, size: Any, stride: Any, *others: Any) -> list[tuple[int, ...]]:
    return [expand("pooling", "an option", v, rank) for v in (size, stride or size, *others)]


def _windows(x: Tensor, y: Tensor, fill: float, *window: Sequence[int]) -> Tensor:
    """The window of x for each element of y, on new last axes, with `fill` in the padding."""
    size, stride, padding, dilation = window
    rank = len(size)
    lead = [0] * (x.ndim - rank)
    # In ceil mode the last window may reach up to a stride past the padding.
    after = [p + s for p, s in zip(padding, stride, strict=True)]
    padded = _native.pad(x, [*lead, *padding], [*lead, *after], fill)
    found = _native.windows(padded, size, stride, dilation)
    return found[(..., *map(slice, y.shape[-rank:]), *[slice(None)] * rank)]


def _max_window(
    rank: int,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> list[Any]:
    return [*_window(rank, size, stride, padding, dilation), ceil_mode]


def _max_pool(rank: int) -> Callable[..., Tensor]:
    return lambda x, *options: _native.max_pool(x, *_max_window(rank, *options))


def _max_pool_with_indices(rank: int) -> Callable[..., tuple[Tensor, Tensor]]:
    def lowering(x: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
        window = _max_window(rank, *options)
        # As under a derivative, the kernel also stores its choices. The backward operator repeats
        # this operation, and the compiler merges the two.
        y = _native.in_session(lambda session: _native.max_pool(session.watch(x), *window))
        return y, places_of_maxima(x, y, rank, lambda t, fill: _windows(t, y, fill, *window[:4]))

    return lowering


def _max_pool_backward(rank: int) -> Callable[..., Tensor]:
    """The last argument has the indices, which follow from the input."""
    pool = _max_pool(rank)
    return lambda grad, x, *options: gradients(lambda x: pool(x, *options[:-1]), grad, x)[0]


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
        y = _native.avg_pool(x, size, stride, padding, ceil_mode, count_include_pad)
        if divisor is None:
            return y
        windows = _windows(widen(x), y, 0, size, stride, padding, [1] * rank)
        return (windows.sum(axis=range(-rank, 0)) / divisor).astype(x.dtype)

    return lowering


def _avg_pool_backward(rank: int) -> Callable[..., Tensor]:
    pool = _avg_pool(rank)
    return lambda grad, x, *options: transposed(lambda x: pool(x, *options), grad, x.shape)


def _adaptive_backward(rank: int) -> Callable[..., Tensor]:
    def lowering(grad: Tensor, x: Tensor) -> Tensor:
        sizes: Sequence[int] = grad.shape[-rank:]
        return transposed(lambda x: adaptive_average(x, sizes), grad, x.shape)

    return lowering


def _adaptive_max(x: Tensor, sizes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Pools one axis at a time, the last first, and carries each element's position along."""
    rank = len(sizes)
    places = _native.broadcast_to(_native.iota(x.shape[-rank:], x.device), x.shape)
    for axis in range(-1, -rank - 1, -1):
        x, places = moveaxis(x, axis, -1), moveaxis(places, axis, -1)
        windows, _ = adaptive_windows(
            _native.iota((sizes[axis],), x.device), x.shape[-1], sizes[axis]
        )
        best = windows[:, 0] + take(x, windows, axis=-1).argmax(axis=-1)
        x, places = (moveaxis(_native.gather(t, best, -1), -1, axis) for t in (x, places))
    return x, places


for _rank in (2, 3):
    for _name, _lowering in {
        "max_pool{}d": _max_pool(_rank),
        "max_pool{}d_with_indices": _max_pool_with_indices(_rank),
        "max_pool{}d_with_indices_backward": _max_pool_backward(_rank),
        "adaptive_max_pool{}d": _adaptive_max,
        "adaptive_max_pool{}d_backward": _unpool(_rank),
        "avg_pool{}d": _avg_pool(_rank),
        "avg_pool{}d_backward": _avg_pool_backward(_rank),
        "_adaptive_avg_pool{}d": adaptive_average,
        "_adaptive_avg_pool{}d_backward": _adaptive_backward(_rank),
    }.items():
        lowers(getattr(aten, _name.format(_rank)), unless=not_floating)(_lowering)
lowers(aten.max_pool1d, unless=not_floating)(_max_pool(1))
