"""Cross entropy.

Autograd splits it into a log-softmax and a lookup, and its gradient into a one-hot tensor and the
log-softmax's gradient. The second of each pair looks at what made its argument, and uses our one
operation on the logits instead, which stores nothing of their size.
"""

from typing import Any

import torch

from ... import _native
from ..._arguments import replaced
from ..._array import _elementwise as E
from ..._array._dtypes import NARROW_FLOATS, float32, int64, widen
from ..._array._manipulation import expand_dims, moveaxis
from ..._native import Tensor
from ...nn import functional as F
from ...nn.functional._loss import label_weights
from .._types import from_torch_dtype
from .common import REDUCTIONS, axes_of, filled_like, gradients, maker, source
from .promotion import result_dtype
from .registry import aten, lowers

_NO_LABEL = -1


def _before_widening(x: Tensor) -> Tensor:
    """The 16-bit tensor that x was widened from, if it was. The wide one is then never stored."""
    if (whole := source(x, "reshape")) is not None:
        narrow = _before_widening(whole)
        return x if narrow is whole else narrow.reshape(x.shape)
    given = source(x, "astype") if x.dtype is float32 else None
    return given if given is not None and given.dtype in NARROW_FLOATS else x


def _logits(x: Tensor, axis: int) -> Tensor | None:
    """The tensor of which x is the log-softmax, if it is one."""
    name, settings, inputs = maker(_before_widening(x))
    if name == "stop_gradient":  # Autograd detaches the results that it saves.
        logits = _logits(inputs[0], axis)
        return None if logits is None else E.stop_gradient(logits)
    is_match = name == "log_softmax" and settings["axis"] == axis
    return _before_widening(inputs[0]) if is_match else None


def _one_hot(labels: Tensor, values: Tensor, axis: int, classes: int) -> Tensor:
    """Zero but for one value in each row. Both tensors have size 1 along the axis."""
    numbers = _native.iota(replaced((1,) * labels.ndim, axis, classes), labels.device)
    return _native.where(numbers == labels, values, 0)


def _one_hot_parts(x: Tensor, axis: int) -> tuple[Tensor, Tensor] | None:
    """The labels and values from which `_one_hot` made x, if it did."""
    while (given := source(x, "astype")) is not None and given.dtype.kind == "f":
        x = given
    name, _, inputs = maker(x)
    if name != "where" or maker(inputs[2])[:2] != ("full", {"value": 0}):
        return None
    name, _, compared = maker(inputs[0])
    parts = [source(part, "broadcast_to") for part in (*compared, inputs[1])]
    if name != "equal" or any(part is None for part in parts):
        return None
    numbers, labels, values = (part for part in parts if part is not None)
    is_match = (
        maker(numbers)[0] == "arange"
        and numbers.shape == replaced((1,) * x.ndim, axis, x.shape[axis])
        and labels.shape == values.shape == replaced(x.shape, axis, 1)
    )
    return (labels, values) if is_match else None


def _class_axis(x: Tensor) -> int:
    return min(x.ndim - 1, 1)


def _labels(x: Tensor, target: Tensor) -> Tensor:
    return target.astype(int64).reshape(replaced(x.shape, _class_axis(x)))


@lowers(aten.cross_entropy_loss, unless=lambda x, *args: x.numel() == 0)
def cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = 1,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor:
    options: dict[str, Any] = {"ignore_index": ignore_index, "label_smoothing": label_smoothing}
    given = target if target.dtype.kind == "f" else _labels(x, target)
    loss = F.cross_entropy(
        _before_widening(x), given, weight, reduction=REDUCTIONS[reduction], **options
    )
    return loss.astype(result_dtype(x, target))


@lowers(aten.nll_loss_forward, aten.nll_loss2d_forward)
def nll_loss(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> tuple[Tensor, Tensor]:
    target, logits = _labels(x, target), _logits(x, _class_axis(x))
    function, scores = (F.nll_loss, x) if logits is None else (F.cross_entropy, logits)
    loss = function(
        scores, target, weight, ignore_index=ignore_index, reduction=REDUCTIONS[reduction]
    )
    if REDUCTIONS[reduction] == "none" and x.ndim > 1:
        return loss.astype(x.dtype), filled_like(x, 0, ())
    total = label_weights("nll_loss", x, target, weight, ignore_index).sum()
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
    axis, target = _class_axis(x), _labels(x, target)
    slope = widen(grad) / widen(total_weight) if REDUCTIONS[reduction] == "mean" else widen(grad)
    slope = -slope * label_weights("nll_loss", x, target, weight, ignore_index)
    slope = E.where(target == ignore_index, 0, slope)
    target, slope = expand_dims(target, axis), expand_dims(slope, axis)
    return _one_hot(target, slope, axis, x.shape[axis]).astype(x.dtype)


@lowers(aten._log_softmax_backward_data)
def log_softmax_backward(grad: Tensor, y: Tensor, dim: int, input_dtype: torch.dtype) -> Tensor:
    dtype, axes = from_torch_dtype(input_dtype), axes_of(y, dim)
    if axes and (parts := _one_hot_parts(grad, axes[0])):
        logits = _logits(y, axes[0])
        if logits is not None:
            labels, slopes = (part.squeeze(dim) for part in parts)
            labels = E.where((labels >= 0) & (labels < y.shape[dim]), labels, _NO_LABEL)

            def loss(x: Tensor) -> Tensor:
                return _native.cross_entropy(moveaxis(x, dim, -1), labels, _NO_LABEL)

            return gradients(loss, -slopes, logits)[0].astype(dtype)
    dy = widen(grad)
    return (dy - E.exp(widen(y)) * dy.sum(axis=axes, keepdims=True)).astype(dtype)
