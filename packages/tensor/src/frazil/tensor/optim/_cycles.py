"""`OneCycleLR` and `CosineAnnealingWarmRestarts`, whose rates rise as well as fall."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from .._arguments import one_of
from .._array import _elementwise as E
from .._array._creation import asarray, full_like
from .._array._dtypes import float64, int64
from .._native import Tensor
from ._optimizer import Optimizer
from ._scheduler import (
    AbsoluteScheduler,
    LRScheduler,
    check_not_negative,
    check_positive,
    for_each_group,
    groups_of,
    schedule_docs,
)


def annealed(strategy: str, start: Tensor | float, end: float, done: Tensor) -> Tensor:
    """The value when the share `done` of the way is covered."""
    left = 1 - done if strategy == "linear" else E.cos(done * (math.pi / 2)) ** 2
    return E.add(end, (start - end) * left)


def _count(scheduler: LRScheduler, name: str, value: Any) -> int:
    if not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(
            f"{type(scheduler).__name__}: {name} must be a positive integer, got {value}"
        )
    return int(value)


@schedule_docs
class CosineAnnealingWarmRestarts(AbsoluteScheduler):
    """Lowers the rate along half a period of a cosine, again and again (Loshchilov and Hutter).

    It sets the rate from the initial one, whatever it was before.

    Args:
        T_0: The number of steps before the first restart.
        T_mult: The whole factor by which each period is longer than the one before.
        eta_min: The rate that each period falls towards.

    Raises:
        ValueError: If `T_0` or `T_mult` is not a positive integer, or `eta_min` is negative.
    """

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0
    ) -> None:
        self.T_0, self.T_mult = _count(self, "T_0", T_0), _count(self, "T_mult", T_mult)
        self.eta_min = check_not_negative(self, "eta_min", eta_min)
        super().__init__(optimizer)

    def _share_done(self, step: Tensor) -> Tensor:
        first, growth = self.T_0, self.T_mult
        if growth == 1:
            return step % first / first
        # On this scale, period n runs from first * growth**n to first * growth**(n + 1).
        position = step * (growth - 1) + first
        start = first * E.round(growth ** E.round(E.log(position / first) / math.log(growth)))
        start = E.where(start > position, start / growth, start)
        return (position - start) / (start * (growth - 1))

    def curve(self, base_lr: float, step: Tensor, group: int) -> Tensor:
        return annealed("cos", base_lr, self.eta_min, self._share_done(step))

    def step(self, epoch: Tensor | float | None = None) -> None:
        """Advances by one step, or goes to a given one. It may be called under `jit`.

        Args:
            epoch: The step to go to, which may have a fraction, as in `epoch + batch / batches`.

        Raises:
            ValueError: If `epoch` is a negative number.
        """
        if epoch is None:
            super().step()
            return
        if not isinstance(epoch, Tensor):
            check_not_negative(self, "epoch", epoch)
        step = asarray(epoch, dtype=float64, device=self.last_epoch.device)
        groups = range(len(self.optimizer.param_groups))
        self._set([self._curve(self._base(i), step, i) for i in groups], step.astype(int64))


@schedule_docs
class OneCycleLR(AbsoluteScheduler):
    """Raises the rate to a peak and then lowers it far, while the momentum does the opposite.

    Step it after every batch. It sets the rate, whatever it was before, and past `total_steps`
    holds its last value. The policy is that of Smith and Topin.

    Args:
        max_lr: The peak, or one for each parameter group.
        total_steps: The length of the cycle. None means `epochs * steps_per_epoch`.
        epochs: The number of epochs, if there is no `total_steps`.
        steps_per_epoch: The number of batches in each.
        pct_start: The share of the cycle in which the rate rises.
        anneal_strategy: "cos" or "linear", the shape of each phase.
        cycle_momentum: Whether to move the optimiser's "momentum", or the first of its "betas".
        base_momentum: The momentum at the peak, or one for each group.
        max_momentum: The momentum at both ends, or one for each group.
        div_factor: The first rate is `max_lr` divided by this.
        final_div_factor: The last rate is the first divided by this.
        three_phase: Whether the rate falls back as fast as it rose, and then goes on to the last.

    Raises:
        ValueError: If the length is missing, an argument is out of range, or the optimiser has no
            momentum to cycle.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
    ) -> None:
        groups = groups_of(self, optimizer)
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR: give total_steps, or epochs and steps_per_epoch")
            total_steps = _count(self, "epochs", epochs)
            total_steps *= _count(self, "steps_per_epoch", steps_per_epoch)
        self.total_steps = _count(self, "total_steps", total_steps)
        if not 0 <= pct_start <= 1:
            raise ValueError(f"OneCycleLR: pct_start must be from 0 to 1, got {pct_start}")
        one_of("OneCycleLR", "anneal_strategy", anneal_strategy, ("cos", "linear"))
        check_positive(self, "div_factor", div_factor)
        check_positive(self, "final_div_factor", final_div_factor)
        self.anneal_strategy, self.cycle_momentum = anneal_strategy, cycle_momentum
        peak = pct_start * self.total_steps - 1
        self._corners = (0, peak, *([2 * peak] if three_phase else []), self.total_steps - 1)

        entries = {"max_lr": for_each_group(self, optimizer, "max_lr", max_lr)}
        entries["initial_lr"] = [rate / div_factor for rate in entries["max_lr"]]
        entries["min_lr"] = [rate / final_div_factor for rate in entries["initial_lr"]]
        if cycle_momentum:
            if not {"momentum", "betas"} & set(optimizer.defaults):
                raise ValueError(
                    f"OneCycleLR: {type(optimizer).__name__} has no momentum or betas; "
                    "pass cycle_momentum=False"
                )
            for name, value in (("base_momentum", base_momentum), ("max_momentum", max_momentum)):
                entries[name] = for_each_group(self, optimizer, name, value)
                for group, momentum in zip(optimizer.param_groups, entries[name], strict=True):
                    options = group.for_checking()
                    optimizer.check_options(options | self._with_momentum(options, momentum))
        for i, own in enumerate(groups):
            own.update({name: values[i] for name, values in entries.items()})
        super().__init__(optimizer)

    @staticmethod
    def _with_momentum(group: dict[str, Any], momentum: Tensor | float) -> dict[str, Any]:
        if "betas" in group:
            return {"betas": (momentum, *group["betas"][1:])}
        return {"momentum": momentum}

    def _entry(self, group: int, name: str) -> float:
        if name not in self.optimizer.param_groups[group]:
            raise ValueError(
                f"OneCycleLR: parameter group {group} was added after the schedule was made; "
                f"give it {name!r}"
            )
        return float(self.optimizer.param_groups[group][name])

    def _through(self, first: float, peak: float, last: float, step: Tensor) -> Tensor:
        corners = self._corners
        values = (first, peak, first, last) if len(corners) == 4 else (first, peak, last)
        step = E.where(step > self.total_steps, self.total_steps - 1, step)
        result = None
        for i in reversed(range(len(corners) - 1)):
            if (length := corners[i + 1] - corners[i]) > 0:
                done = (step - corners[i]) / length
                value = annealed(self.anneal_strategy, values[i], values[i + 1], done)
                result = value if result is None else E.where(step <= corners[i + 1], value, result)
        return full_like(step, peak) if result is None else result

    def curve(self, base_lr: float, step: Tensor, group: int) -> Tensor:
        last = self._entry(group, "min_lr")
        rate = self._through(base_lr, self._entry(group, "max_lr"), last, step)
        # The line goes on below zero at step `total_steps`.
        return E.where(rate < 0, last, rate)

    def options_at(self, step: Tensor, group: int) -> dict[str, Any]:
        if not self.cycle_momentum:
            return {}
        high, low = (self._entry(group, name) for name in ("max_momentum", "base_momentum"))
        momentum = self._through(high, low, high, step)
        return self._with_momentum(self.optimizer.param_groups[group], momentum)
