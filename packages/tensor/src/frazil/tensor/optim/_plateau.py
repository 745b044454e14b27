"""`ReduceLROnPlateau`, the schedule that follows a metric."""

import math
from collections.abc import Sequence
from functools import partial

from .._arguments import one_of
from .._array import _elementwise as E
from .._array._creation import asarray, full, zeros
from .._array._dtypes import float64, int64
from .._native import Tensor, exclusively
from ._optimizer import Optimizer
from ._scheduler import LRScheduler, Number, for_each_group, groups_of, rate_of, schedule_docs


@schedule_docs
class ReduceLROnPlateau(LRScheduler):
    """Lowers the rate when a metric has stopped improving.

    Args:
        mode: "min" if a lower metric is better, and "max" if a higher one is.
        factor: The factor on the rate, from 0 to below 1.
        patience: How many steps in a row may bring no improvement. One more lowers the rate.
        threshold: How much better than the best so far counts as an improvement.
        threshold_mode: "rel" if that is a share of the best, and "abs" if it is a difference.
        cooldown: How many steps after a change are not counted.
        min_lr: The lowest rate, or one for each parameter group.
        eps: A change of the rate that is no larger than this is left out.

    Attributes:
        best: The best metric so far, as a scalar tensor.
        num_bad_epochs: The number of steps that have counted against the patience.
        cooldown_counter: What is left of the cooldown.

    Raises:
        ValueError: If a mode is unknown, or `factor` or `min_lr` is out of range.

    Examples:
        >>> optimizer = ft.optim.SGD([ft.ones(1)], lr=1.0)
        >>> schedule = ft.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1)
        >>> for loss in (3.0, 2.0, 2.0, 2.1):
        ...     schedule.step(loss)
        >>> schedule.get_last_lr()
        [0.5]
    """

    best = Number()
    num_bad_epochs = Number()
    cooldown_counter = Number()

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        one_of("ReduceLROnPlateau", "mode", mode, ("min", "max"))
        one_of("ReduceLROnPlateau", "threshold_mode", threshold_mode, ("rel", "abs"))
        if not 0 <= factor < 1:
            raise ValueError(f"ReduceLROnPlateau: factor must be in [0, 1), got {factor}")
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode, self.eps = threshold, threshold_mode, eps
        self.min_lrs = for_each_group(self, optimizer, "min_lr", min_lr)
        self._one_for_all = not isinstance(min_lr, Sequence)
        device = groups_of(self, optimizer)[0]["lr"].device
        self.best = full((), math.inf if mode == "min" else -math.inf, dtype=float64, device=device)
        self.num_bad_epochs = zeros((), dtype=int64, device=device)
        self.cooldown_counter = zeros((), dtype=int64, device=device)
        super().__init__(optimizer)

    def curve(self, base_lr: float, step: Tensor, group: int) -> float:
        return base_lr

    def _is_better(self, metric: Tensor) -> Tensor:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return metric < bar if self.mode == "min" else metric > bar

    def _lowered(self, rate: Tensor, group: int) -> Tensor:
        if group >= len(self.min_lrs) and not self._one_for_all:
            raise ValueError(f"ReduceLROnPlateau: has no min_lr for the added group {group}")
        lower = E.maximum(rate * self.factor, self.min_lrs[min(group, len(self.min_lrs) - 1)])
        return E.where(rate - lower > self.eps, lower, rate)

    def step(self, metrics: Tensor | float) -> None:  # type: ignore[override]
        """Notes a metric, and lowers the rates if it is time to. It may be called under `jit`.

        Args:
            metrics: One number, such as a validation loss. NaN is no improvement.

        Raises:
            ValueError: If it is not one number.
        """
        metric = asarray(metrics, dtype=float64, device=self.best.device)
        if metric.size != 1:
            raise ValueError(f"ReduceLROnPlateau.step: needs one number, got shape {metric.shape}")
        exclusively([self._last_epoch], partial(self._note, E.stop_gradient(metric.reshape(()))))

    def _note(self, metric: Tensor) -> None:
        better, cooling = self._is_better(metric), self.cooldown_counter > 0
        bad = E.where(better | cooling, 0, self.num_bad_epochs + 1)
        due = bad > self.patience
        state = {
            "best": E.where(better, metric, self.best),
            "num_bad_epochs": E.where(due, 0, bad),
            "cooldown_counter": E.where(due, self.cooldown, self.cooldown_counter - cooling),
        }
        found = enumerate(map(rate_of, self.optimizer.param_groups))
        rates = [E.where(due.to(rate.device), self._lowered(rate, i), rate) for i, rate in found]
        self._set(rates, self.last_epoch + 1, state)
