"""The schedules that scale the rate by a function of the step."""

import math
from collections.abc import Callable, Iterable, Sequence

from .._array import _elementwise as E
from .._array._creation import asarray, full_like, zeros_like
from .._array._dtypes import float64
from .._docs import shared_docs
from .._native import Tensor
from ._optimizer import Optimizer
from ._scheduler import (
    ALMOST_ZERO,
    AbsoluteScheduler,
    LRScheduler,
    check_not_negative,
    check_positive,
    is_withheld,
    schedule_docs,
)

_decay_docs = shared_docs("""
    Args:
        gamma: The factor on the rate.
""")


_Factor = Callable[[Tensor], Tensor | float]


@schedule_docs
class LambdaLR(AbsoluteScheduler):
    """Sets the rate to the initial rate times `lr_lambda(step)`, whatever it was before.

    Args:
        lr_lambda: A function from the step to a factor, or one for each parameter group. The step
            is a float64 scalar tensor. To step inside `jit`, branch on it with `ft.where`.

    Raises:
        ValueError: If the functions are not one for each group.
    """

    def __init__(self, optimizer: Optimizer, lr_lambda: _Factor | Sequence[_Factor]) -> None:
        count = len(optimizer.param_groups)
        self.lr_lambdas = (lr_lambda,) * count if callable(lr_lambda) else tuple(lr_lambda)
        if len(self.lr_lambdas) != count:
            raise ValueError(
                f"LambdaLR: got {len(self.lr_lambdas)} functions for {count} parameter groups"
            )
        self._one_for_all = callable(lr_lambda)
        super().__init__(optimizer)

    def curve(self, base_lr: float, step: Tensor, group: int) -> Tensor:
        if group >= len(self.lr_lambdas) and not self._one_for_all:
            raise ValueError(f"LambdaLR: has no function for the added parameter group {group}")
        function = self.lr_lambdas[min(group, len(self.lr_lambdas) - 1)]
        return base_lr * asarray(function(step), dtype=float64, device=step.device)


class _Decaying(LRScheduler):
    """Multiplies the rate by gamma at some of the steps."""

    gamma: float

    def _decays(self, step: Tensor) -> Tensor:
        """How many times it has done so by this step."""
        raise NotImplementedError

    def curve(self, base_lr: float, step: Tensor, group: int) -> Tensor:
        return base_lr * self.gamma ** self._decays(step)

    def next_lr(self, lr: Tensor, step: Tensor, group: int) -> Tensor:
        return lr * self.gamma ** (self._decays(step) - self._decays(step - 1))


@schedule_docs
@_decay_docs
class StepLR(_Decaying):
    """Multiplies the rate by `gamma` at regular intervals.

    Args:
        step_size: The number of steps from one change to the next.

    Raises:
        ValueError: If `step_size` is not positive.

    Examples:
        >>> optimizer = ft.optim.SGD([ft.ones(1)], lr=1.0)
        >>> schedule = ft.optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.5)
        >>> for _ in range(4):
        ...     schedule.step()
        >>> schedule.get_last_lr()
        [0.25]
    """

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self.step_size, self.gamma = check_positive(self, "step_size", step_size), gamma
        super().__init__(optimizer)

    def _decays(self, step: Tensor) -> Tensor:
        return step // self.step_size


@schedule_docs
@_decay_docs
class MultiStepLR(_Decaying):
    """Multiplies the rate by `gamma` at given steps.

    Args:
        milestones: The steps at which it does.
    """

    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        self.milestones, self.gamma = tuple(milestones), gamma
        super().__init__(optimizer)

    def _decays(self, step: Tensor) -> Tensor:
        return sum((step >= milestone for milestone in self.milestones), zeros_like(step))


@schedule_docs
@_decay_docs
class ExponentialLR(_Decaying):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        self.gamma = gamma
        super().__init__(optimizer)

    def _decays(self, step: Tensor) -> Tensor:
        return step


class _Scaling(LRScheduler):
    """Scales the rate's height above a floor by a function of the step."""

    def _factor(self, step: Tensor) -> Tensor:
        raise NotImplementedError

    def _floor(self) -> float:
        return 0.0

    def _rises_from_zero(self) -> bool:
        return False

    def curve(self, base_lr: float, step: Tensor, group: int) -> Tensor:
        factor = self._factor(step)
        return base_lr * factor + self._floor() * (1 - factor)

    def next_lr(self, lr: Tensor, step: Tensor, group: int) -> Tensor:
        before, now, floor = self._factor(step - 1), self._factor(step), self._floor()
        base = self._base(group)
        # A factor of zero left nothing to scale, so what follows it comes from the initial rate.
        risen = lr + (base - floor) * now if self._rises_from_zero() else lr
        new = E.where(before == 0, risen, floor + (lr - floor) * (now / before))
        if floor and "withheld_lr" in self.optimizer.param_groups[group]:
            ratio = self._curve(base, step, group) / self._curve(base, step - 1, group)
            return E.where(is_withheld(lr), lr * ratio, new)
        if not self._starts_at_zero:
            return new
        # A rate that was set in the meantime does not hold the tiny factor.
        kept = E.where(lr == 0, base * now, lr)
        return E.where(is_withheld(before) & ~is_withheld(lr), kept, new)


@schedule_docs
class ConstantLR(_Scaling):
    """Scales the rate by a constant factor at first, and then restores it.

    Args:
        factor: The factor on the rate.
        total_iters: The step at which the factor becomes 1.

    Raises:
        ValueError: If `factor` is negative.
    """

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5) -> None:
        self.factor, self.total_iters = check_not_negative(self, "factor", factor), total_iters
        self._starts_at_zero = factor == 0
        super().__init__(optimizer)

    def _factor(self, step: Tensor) -> Tensor:
        return E.where(step < self.total_iters, full_like(step, self.factor or ALMOST_ZERO), 1.0)


@schedule_docs
class LinearLR(_Scaling):
    """Scales the rate by a factor that changes linearly, as in a warm-up.

    Args:
        start_factor: The factor at step 0.
        end_factor: The factor from step `total_iters` on.
        total_iters: The number of steps that the change takes.

    Raises:
        ValueError: If a factor is negative, or `total_iters` is not positive.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
    ) -> None:
        self.start_factor = check_not_negative(self, "start_factor", start_factor)
        self.end_factor = check_not_negative(self, "end_factor", end_factor)
        self.total_iters = check_positive(self, "total_iters", total_iters)
        self._starts_at_zero = start_factor == 0
        super().__init__(optimizer)

    def _factor(self, step: Tensor) -> Tensor:
        done = E.where(step < self.total_iters, step / self.total_iters, 1.0)
        return (self.start_factor or ALMOST_ZERO) * (1 - done) + self.end_factor * done


@schedule_docs
class PolynomialLR(_Scaling):
    """Decays the rate to zero, by the factor `(1 - step / total_iters) ** power`.

    Args:
        total_iters: The step at which the rate reaches zero.
        power: The exponent.

    Raises:
        ValueError: If `total_iters` is not positive.
    """

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0) -> None:
        self.total_iters, self.power = check_positive(self, "total_iters", total_iters), power
        super().__init__(optimizer)

    def _factor(self, step: Tensor) -> Tensor:
        return (E.maximum(self.total_iters - step, 0.0) / self.total_iters) ** self.power


@schedule_docs
class CosineAnnealingLR(_Scaling):
    """Lowers the rate along half a period of a cosine. After that, it rises again.

    Args:
        T_max: The step at which the rate is lowest.
        eta_min: The lowest rate.

    Raises:
        ValueError: If `T_max` is not positive.
    """

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        self.T_max, self.eta_min = check_positive(self, "T_max", T_max), eta_min
        super().__init__(optimizer)

    def _floor(self) -> float:
        return self.eta_min

    def _rises_from_zero(self) -> bool:
        return True

    def _factor(self, step: Tensor) -> Tensor:
        # (1 + cos) / 2, in a form that is accurate near its zeros and exact at them.
        to_go = self.T_max - step % (2 * self.T_max)
        return E.sin(to_go * (math.pi / (2 * self.T_max))) ** 2
