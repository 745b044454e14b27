"""Losses other than cross entropy, with their gradients."""

from collections.abc import Callable, Sequence

from ..._array._creation import asarray
from ..._array._manipulation import broadcast_arrays
from ..._native import Tensor
from ...nn import functional as F
from .common import REDUCTIONS, gradients
from .promotion import result_dtype
from .registry import aten, lowers


def _like_input(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Our losses are at least float32, while ATen's have the dtype of their operands."""
    return lambda x, y, *options: function(x, y, *options).astype(result_dtype(x, y))


def _backward_of(loss: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda grad, x, *rest: gradients(lambda x: loss(x, *rest), grad, x)[0]


def _mse(x: Tensor, y: Tensor, reduction: int = 1) -> Tensor:
    return F.mse_loss(*broadcast_arrays(x, y), reduction=REDUCTIONS[reduction])


def _huber(x: Tensor, y: Tensor, reduction: int = 1, delta: float = 1.0) -> Tensor:
    x, y = broadcast_arrays(x, y)
    return F.huber_loss(x, y, reduction=REDUCTIONS[reduction], delta=delta)


def _smooth_l1(x: Tensor, y: Tensor, reduction: int = 1, beta: float = 1.0) -> Tensor:
    return F.smooth_l1_loss(*broadcast_arrays(x, y), reduction=REDUCTIONS[reduction], beta=beta)


def _binary(x: Tensor, y: Tensor, weight: Tensor | None = None, reduction: int = 1) -> Tensor:
    return F.binary_cross_entropy(x, y, weight, reduction=REDUCTIONS[reduction])


_LOSSES: dict[str, Callable[..., Tensor]] = {
    "mse_loss": _mse,
    "huber_loss": _huber,
    "smooth_l1_loss": _smooth_l1,
    "binary_cross_entropy": _binary,
}
for _name, _loss in _LOSSES.items():
    lowers(getattr(aten, _name))(_like_input(_loss))
    lowers(getattr(aten, f"{_name}_backward"))(_backward_of(_loss))


@lowers(aten.binary_cross_entropy_with_logits)
def binary_cross_entropy_with_logits(
    x: Tensor,
    y: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: int = 1,
) -> Tensor:
    return F.binary_cross_entropy_with_logits(
        x, y, weight, reduction=REDUCTIONS[reduction], pos_weight=pos_weight
    ).astype(y.dtype)


@lowers(aten.ctc_loss)
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: int = 1,
    zero_infinity: bool = False,
) -> Tensor:
    """PyTorch's gradient has one more term, which the gradient of a log-softmax cancels."""
    lengths = asarray(input_lengths), asarray(target_lengths)
    loss = F.ctc_loss(log_probs, targets, *lengths, blank, REDUCTIONS[reduction], zero_infinity)
    return loss.astype(log_probs.dtype)
