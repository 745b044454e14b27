"""Losses as modules. Arguments that PyTorch places after its deprecated ones are keyword-only."""

from dataclasses import KW_ONLY

from .._native import Tensor
from . import functional as F
from ._module import Module, layer


class _Weighted(Module):
    """Keeps class weights as buffers, so that they follow `to` and appear in the state dict."""

    def __post_init__(self) -> None:
        for name in ("weight", "pos_weight"):
            if name in vars(self):
                self.register_buffer(name, getattr(self, name))


@layer
class MSELoss(Module):
    """The squared error."""

    _: KW_ONLY
    reduction: str = "mean"

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.mse_loss(input, target, reduction=self.reduction)


@layer
class L1Loss(Module):
    """The absolute error."""

    _: KW_ONLY
    reduction: str = "mean"

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.l1_loss(input, target, reduction=self.reduction)


@layer
class SmoothL1Loss(Module):
    """The absolute error, rounded off within beta of zero."""

    _: KW_ONLY
    reduction: str = "mean"
    beta: float = 1.0

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.smooth_l1_loss(input, target, reduction=self.reduction, beta=self.beta)


@layer
class HuberLoss(Module):
    """Half the squared error within delta of zero, and linear beyond."""

    reduction: str = "mean"
    delta: float = 1.0

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.huber_loss(input, target, reduction=self.reduction, delta=self.delta)


@layer
class CrossEntropyLoss(_Weighted):
    """Cross entropy of logits against class indices or probabilities."""

    weight: Tensor | None = None
    _: KW_ONLY
    ignore_index: int = -100
    reduction: str = "mean"
    label_smoothing: float = 0.0

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy(
            input,
            target,
            weight=self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )


@layer
class NLLLoss(_Weighted):
    """Minus the log-probability of the target class."""

    weight: Tensor | None = None
    _: KW_ONLY
    ignore_index: int = -100
    reduction: str = "mean"

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.nll_loss(
            input,
            target,
            weight=self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
        )


@layer
class BCELoss(_Weighted):
    """Binary cross entropy of probabilities."""

    weight: Tensor | None = None
    _: KW_ONLY
    reduction: str = "mean"

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy(input, target, weight=self.weight, reduction=self.reduction)


@layer
class BCEWithLogitsLoss(_Weighted):
    """Binary cross entropy of logits."""

    weight: Tensor | None = None
    _: KW_ONLY
    reduction: str = "mean"
    pos_weight: Tensor | None = None

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(
            input, target, weight=self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )


@layer
class KLDivLoss(Module):
    """The Kullback-Leibler divergence of log-probabilities from a target."""

    _: KW_ONLY
    reduction: str = "mean"
    log_target: bool = False

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.kl_div(input, target, reduction=self.reduction, log_target=self.log_target)


@layer
class CosineSimilarity(Module):
    """The cosine of the angle between vectors along `dim`."""

    dim: int = 1
    eps: float = 1e-8

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return F.cosine_similarity(x1, x2, dim=self.dim, eps=self.eps)
