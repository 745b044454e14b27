"""The schedules that run other schedules."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from .._array import _elementwise as E
from .._array._creation import asarray, full_like, zeros_like
from .._array._dtypes import float64
from .._native import Tensor
from ._optimizer import Optimizer
from ._scheduler import LRScheduler


def _selected(condition: Tensor, new: Any, old: Any) -> Any:
    """Between two values of an option, which may be tuples."""
    if isinstance(new, tuple):
        return tuple(_selected(condition, a, b) for a, b in zip(new, old, strict=True))
    if new is old:
        return new
    return E.where(condition, asarray(new, dtype=float64, device=condition.device), old)


class _Combination(LRScheduler):
    """Runs other schedules by its own count of steps."""

    def __init__(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler]) -> None:
        op, self._schedulers = type(self).__name__, tuple(schedulers)
        owners = [getattr(scheduler, "optimizer", None) for scheduler in self._schedulers]
        optimizer = optimizer or next(iter(owners), None)
        if optimizer is None or not owners or any(owner is not optimizer for owner in owners):
            raise ValueError(f"{op}: needs one or more schedulers, all made for this optimiser")
        if any(scheduler.last_epoch != 0 for scheduler in self._schedulers):
            raise ValueError(f"{op}: a scheduler has already been stepped; give it new ones")
        for scheduler in self._schedulers:
            if scheduler._own_state():
                raise ValueError(
                    f"{op}: {type(scheduler).__name__} depends on more than the step; "
                    "step it by itself"
                )
        super().__init__(optimizer)
        # What moved the rates before was the inner schedules.
        self._first_rates = tuple(self._rates())

    def _rebase(self, bases: tuple[float, ...]) -> None:
        super()._rebase(bases)
        for scheduler in self._schedulers:
            scheduler._rebase(bases)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restores the step count and the rates; the curve's shape is the constructor's.

        Args:
            state_dict: What `state_dict` returned, here or in PyTorch.

        Raises:
            ValueError: If it is not a schedule's state, or was saved for another number of
                parameter groups.
        """
        # PyTorch leaves some of the state to the inner schedules.
        while inner := state_dict.get("_schedulers"):
            state_dict = {**inner[0], **state_dict, "_schedulers": inner[0].get("_schedulers")}
        super().load_state_dict(state_dict)


class SequentialLR(_Combination):
    """Runs several schedules one after another.

    Each starts at its own step zero, from the initial rate.

    Args:
        optimizer: The optimiser that all the schedules were made for.
        schedulers: The schedules. Step only this one, and not those.
        milestones: The increasing steps at which each schedule but the first takes over.

    Raises:
        ValueError: If the milestones do not fit, or a schedule is for another optimiser or has been
            stepped.
    """

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
    ) -> None:
        if len(milestones) != len(schedulers) - 1 or list(milestones) != sorted(milestones):
            raise ValueError(
                f"SequentialLR: {len(schedulers)} schedulers need {len(schedulers) - 1} "
                f"increasing milestones, got {list(milestones)}"
            )
        self._milestones = tuple(milestones)
        super().__init__(optimizer, schedulers)
        self._rebase(self.base_lrs)

    def curve(self, base_lr: float, step: Tensor, group: int) -> Tensor:
        rate = self._schedulers[0]._curve(base_lr, step, group)
        for start, scheduler in zip(self._milestones, self._schedulers[1:], strict=True):
            later = scheduler._curve(base_lr, E.maximum(step - start, 0.0), group)
            rate = E.where(step >= start, later, rate)
        return rate

    def _first(self, rate: float, zero: Tensor, group: int) -> Tensor:
        return self._curve(self._base(group), zero, group)

    def next_lr(self, lr: Tensor, step: Tensor, group: int) -> Tensor:
        new = self._schedulers[0]._moved(lr, step, group)
        for start, scheduler in zip(self._milestones, self._schedulers[1:], strict=True):
            first = scheduler._curve(self._base(group), zeros_like(step), group)
            later = scheduler._moved(lr, E.maximum(step - start, 1.0), group)
            new = E.where(step > start, later, E.where(step == start, first, new))
        return new

    def options_at(self, step: Tensor, group: int) -> dict[str, Any]:
        options: dict[str, Any] = {}
        starts, ends = (0, *self._milestones), (*self._milestones, math.inf)
        for start, end, scheduler in zip(starts, ends, self._schedulers, strict=True):
            # A schedule's options hold their first values before its turn, and their last after.
            own_step = E.clip(step - start, 0, max(end - start - 1, 0))
            for name, value in scheduler.options_at(own_step, group).items():
                options[name] = _selected(step >= start, value, options.get(name, value))
        return options


class ChainedScheduler(_Combination):
    """Runs several schedules at once, so that their factors multiply.

    Args:
        schedulers: The schedules. Step only this one, and not those.
        optimizer: The optimiser that they were all made for. None means that of the first.

    Raises:
        ValueError: If there is no schedule, or one is for another optimiser or has been stepped.
    """

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        super().__init__(optimizer, schedulers)

    def curve(self, base_lr: float, step: Tensor, group: int) -> Tensor:
        rate = full_like(step, base_lr)
        for scheduler in self._schedulers if base_lr else ():
            rate = rate * scheduler._curve(base_lr, step, group) / base_lr
        return rate

    def _first(self, rate: float, zero: Tensor, group: int) -> Tensor:
        # The schedules' own constructors have applied their first factors.
        return full_like(zero, rate)

    def next_lr(self, lr: Tensor, step: Tensor, group: int) -> Tensor:
        for scheduler in self._schedulers:
            lr = scheduler._moved(lr, step, group)
        return lr

    def options_at(self, step: Tensor, group: int) -> dict[str, Any]:
        return {k: v for own in self._schedulers for k, v in own.options_at(step, group).items()}
