"""Losses as modules. Arguments that PyTorch places after its deprecated ones are keyword-only."""

from dataclasses import KW_ONLY

from .._docs import arguments_of
from .._native import Tensor
from .._typing import Ints
from . import functional as F
from ._layer import Functional, applies


class _Loss(Functional):
    def __post_init__(self) -> None:
        # As buffers, class weights follow `to` and appear in the state dict.
        for name in ("weight", "pos_weight"):
            if name in vars(self):
                self.register_buffer(name, getattr(self, name))

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """Computes the loss.

        Args:
            input: The predictions, as the loss's function in `nn.functional` takes them.
            target: What they should have been.

        Returns:
            The loss, which is a scalar unless `reduction` is "none".
        """
        return self._call(input, target)


@applies(F.mse_loss)
class MSELoss(_Loss):
    """The squared error."""

    _: KW_ONLY
    reduction: str = "mean"


@applies(F.l1_loss)
class L1Loss(_Loss):
    """The absolute error."""

    _: KW_ONLY
    reduction: str = "mean"


@applies(F.smooth_l1_loss)
class SmoothL1Loss(_Loss):
    """The absolute error, rounded off within beta of zero."""

    _: KW_ONLY
    reduction: str = "mean"
    beta: float = 1.0


@applies(F.huber_loss)
class HuberLoss(_Loss):
    """Half the squared error within delta of zero, and linear beyond."""

    reduction: str = "mean"
    delta: float = 1.0


@applies(F.cross_entropy)
class CrossEntropyLoss(_Loss):
    """Cross entropy of logits against class indices or probabilities."""

    weight: Tensor | None = None
    _: KW_ONLY
    ignore_index: int = -100
    reduction: str = "mean"
    label_smoothing: float = 0.0


@applies(F.nll_loss)
class NLLLoss(_Loss):
    """Minus the log-probability of the target class."""

    weight: Tensor | None = None
    _: KW_ONLY
    ignore_index: int = -100
    reduction: str = "mean"


@applies(F.binary_cross_entropy)
class BCELoss(_Loss):
    """Binary cross entropy of probabilities."""

    weight: Tensor | None = None
    _: KW_ONLY
    reduction: str = "mean"


@applies(F.binary_cross_entropy_with_logits)
class BCEWithLogitsLoss(_Loss):
    """Binary cross entropy of logits."""

    weight: Tensor | None = None
    _: KW_ONLY
    reduction: str = "mean"
    pos_weight: Tensor | None = None


@applies(F.kl_div)
class KLDivLoss(_Loss):
    """The Kullback-Leibler divergence of log-probabilities from a target."""

    _: KW_ONLY
    reduction: str = "mean"
    log_target: bool = False


@applies(F.ctc_loss)
class CTCLoss(Functional):
    """The loss of connectionist temporal classification, for targets that are not aligned."""

    blank: int = 0
    reduction: str = "mean"
    zero_infinity: bool = False

    @arguments_of(F.ctc_loss)
    def forward(
        self,
        log_probs: Tensor,
        targets: Tensor,
        input_lengths: Tensor | Ints,
        target_lengths: Tensor | Ints,
    ) -> Tensor:
        """Computes the loss.

        Returns:
            The loss, which is a scalar unless `reduction` is "none".
        """
        return self._call(
            log_probs, targets, input_lengths=input_lengths, target_lengths=target_lengths
        )


@applies(F.cosine_similarity)
class CosineSimilarity(Functional):
    """The cosine of the angle between vectors along `dim`."""

    dim: int = 1
    eps: float = 1e-8

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        """Compares two sets of vectors.

        Args:
            x1: The first vectors.
            x2: The second vectors. The two broadcast to one shape.

        Returns:
            The cosines, in a tensor without the axis `dim`.
        """
        return self._call(x1, x2)
