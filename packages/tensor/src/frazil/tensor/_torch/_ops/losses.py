"""Losses, with their gradients."""

from ... import _native
from ..._arguments import replaced
from ..._array import _elementwise as E
from ..._array._dtypes import int64, widen
from ..._array._indexing import take
from ..._array._manipulation import expand_dims
from ..._native import Tensor
from ...nn import functional as F
from .common import filled_like
from .registry import aten, lowers

_REDUCTIONS = ("none", "mean", "sum")


def _label_weights(x: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int) -> Tensor:
    counted = target != ignore_index
    if weight is None:
        return counted.astype(widen(x).dtype)
    return E.where(counted, take(widen(weight), E.where(counted, target, 0)), 0.0)


@lowers(aten.nll_loss_forward, aten.nll_loss2d_forward)
def nll_loss(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> tuple[Tensor, Tensor]:
    target = target.astype(int64).reshape(target.shape if x.ndim > 1 else ())
    loss = F.nll_loss(
        x, target, weight, ignore_index=ignore_index, reduction=_REDUCTIONS[reduction]
    )
    if reduction == 0 and x.ndim > 1:
        return loss.astype(x.dtype), filled_like(x, 0, ())
    total = _label_weights(x, target, weight, ignore_index).sum()
    return loss.astype(x.dtype), E.stop_gradient(total).astype(x.dtype)


@lowers(aten.nll_loss_backward, aten.nll_loss2d_backward)
def nll_loss_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: Tensor,
) -> Tensor:
    axis = min(x.ndim - 1, 1)
    target = target.astype(int64).reshape(replaced(x.shape, axis))
    slope = widen(grad) / widen(total_weight) if _REDUCTIONS[reduction] == "mean" else widen(grad)
    slope = E.where(
        target == ignore_index, 0, -slope * _label_weights(x, target, weight, ignore_index)
    )
    classes = _native.iota(replaced((1,) * x.ndim, axis, x.shape[axis]), x.device)
    return E.where(classes == expand_dims(target, axis), expand_dims(slope, axis), 0).astype(
        x.dtype
    )
