"""What all schedules share: the step count, moving the optimiser's rates, and state dicts."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

from .. import _native
from .._array import _elementwise as E
from .._array._creation import asarray, zeros, zeros_like
from .._array._dtypes import float64, int64
from .._docs import shared_docs
from .._native import Tensor
from .._state import Stateful
from .._state._variables import members
from .._transforms import _evaluation
from ._optimizer import Optimizer

_Number = TypeVar("_Number", bound=float)

schedule_docs = shared_docs("""
    Args:
        optimizer: The optimiser whose rates are moved. The constructor sets them for step 0.

    Raises:
        TypeError: If `optimizer` is not an `Optimizer`.
""")


# A factor of 0 would erase the factors of other schedules, so this one is applied in its place. The
# group then has a rate of exactly 0, and keeps the tiny product as its "withheld_lr".
ALMOST_ZERO = 2.0**-160


def is_withheld(rate: Tensor) -> Tensor:
    return (rate > 0) & (rate < ALMOST_ZERO * 2.0**40)


def rate_of(group: Mapping[str, Any]) -> Tensor:
    """The rate that schedules move."""
    rate: Tensor = group["lr"]
    if "withheld_lr" not in group:
        return rate
    return E.where(rate == 0, group["withheld_lr"], rate)


def _same_rates(first: Sequence[float], second: Sequence[float]) -> bool:
    """Equal, but for the rounding of many steps."""
    return len(first) == len(second) and all(map(math.isclose, first, second))


class Step(Tensor):
    """A step that finds its entry in a dict, set or list, as the integer in PyTorch does."""

    def __hash__(self) -> int:
        return hash(float(self))

    def __index__(self) -> int:
        if not (value := float(self)).is_integer():
            raise TypeError(f"an index must be a whole number, got {value}")
        return int(value)


def _keeping_step(name: str) -> Callable[[Tensor, Any], Tensor]:
    return lambda step, other: Step(getattr(Tensor, name)(step, other))


for _name in ("add", "sub", "mul", "floordiv", "mod"):
    for _method in (f"__{_name}__", f"__r{_name}__"):
        setattr(Step, _method, _keeping_step(_method))


class Number:
    """An attribute that is kept in a scalar tensor, under its name with an underscore before it.

    Reading gives a copy, which later steps leave alone. Setting writes to the tensor.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = f"_{name}"

    def __get__(self, schedule: Any, owner: type | None = None) -> Tensor:
        stored = getattr(schedule, self._name) if schedule is not None else None
        return cast(Tensor, self) if stored is None else _native.view_of(stored, stored, True)

    def __set__(self, schedule: Any, value: Tensor | float) -> None:
        if hasattr(schedule, self._name):
            getattr(schedule, self._name).copy_(value)
        else:
            setattr(schedule, self._name, asarray(value))


@schedule_docs
class LRScheduler(Stateful):
    """The base class of the schedules. Call `step` after each step, or each epoch.

    A subclass defines `curve`, and sets its own attributes before it calls this constructor. It
    then composes with other schedules, has a state dict and works under `jit`. Attributes that are
    tensors are saved in the state dict too.

    Attributes:
        last_epoch: The number of steps so far, as an int64 scalar on the device.
        base_lrs: The rate of each parameter group that the curve starts from.

    Examples:
        >>> class Harmonic(ft.optim.lr_scheduler.LRScheduler):
        ...     def curve(self, base_lr, step, group):
        ...         return base_lr / (1 + step)
        >>> schedule = Harmonic(ft.optim.SGD([ft.ones(1)], lr=1.0))
        >>> schedule.step()
        >>> schedule.get_last_lr()
        [0.5]
    """

    last_epoch = Number()
    _last_epoch: Tensor
    # Whether its first factor is ALMOST_ZERO.
    _starts_at_zero = False

    def __init__(self, optimizer: Optimizer) -> None:
        groups = groups_of(self, optimizer)
        if hasattr(self, "get_lr"):
            raise NotImplementedError(
                f"{type(self).__name__}: get_lr is never called; in its place, define "
                "curve(self, base_lr, step, group)"
            )
        self.optimizer = optimizer
        found = tuple(self._rates())
        self.base_lrs = initial = tuple(float(g.get("initial_lr", g["lr"])) for g in groups)
        self.last_epoch = zeros((), dtype=int64, device=groups[0]["lr"].device)
        if type(self).next_lr is LRScheduler.next_lr:
            pairs = zip(initial, self._on_curve(0), strict=True)
            self._starts_at_zero = any(base and not first for base, first in pairs)
        for group, base in zip(groups, initial, strict=True):
            group.setdefault("initial_lr", base)
            if self._starts_at_zero:
                group.setdefault("withheld_lr", zeros_like(group["lr"]))
        step = self.last_epoch.astype(float64)
        self._set([self._first(rate, step, i) for i, rate in enumerate(found)], self.last_epoch)
        first = tuple(self._rates())
        # Rates that were moved before, and that this schedule left alone, are not its own.
        self._first_rates = () if first == found != initial else first

    def curve(self, base_lr: float, step: Tensor, group: int) -> Tensor | float:
        """Override this to give the rate of a schedule that nothing else disturbs.

        It must change nothing. To work under `jit`, it branches on the step by `where`.

        Args:
            base_lr: The rate that the curve starts from.
            step: The number of steps so far, as a float64 scalar.
            group: The position of the parameter group.

        Returns:
            The rate at that step.
        """
        raise NotImplementedError(
            f"{type(self).__name__}: a subclass of LRScheduler must define "
            "curve(self, base_lr, step, group)"
        )

    def next_lr(self, lr: Tensor, step: Tensor, group: int) -> Tensor | float:
        """Moves a rate on by one step. By default it changes by the same factor as the curve.

        Args:
            lr: The rate that the step finds, which other schedules or the user may have changed.
            step: The step to move to, which is 1 or more, as a float64 scalar.
            group: The position of the parameter group.

        Returns:
            The new rate.
        """
        before, now = (self._curve(self._base(group), at, group) for at in (step - 1, step))
        # A rate that was set in the meantime does not hold the tiny factor.
        no_ratio = (before == 0) | (is_withheld(before) & ~is_withheld(lr))
        return E.where(no_ratio, E.where(lr == 0, now, lr), lr * (now / before))

    def options_at(self, step: Tensor, group: int) -> dict[str, Any]:
        """Override this to schedule other options of the optimiser, such as "weight_decay".

        Args:
            step: The number of steps so far, as a float64 scalar.
            group: The position of the parameter group.

        Returns:
            The values to assign in that group, as scalar tensors or tuples that hold them.
        """
        return {}

    def _rebase(self, bases: tuple[float, ...]) -> None:
        self.base_lrs = bases

    def _base(self, group: int) -> float:
        if group < len(self.base_lrs):
            return self.base_lrs[group]
        if "initial_lr" not in self.optimizer.param_groups[group]:
            raise ValueError(
                f"{type(self).__name__}: parameter group {group} was added after the schedule was "
                'made; to step inside jit, give the group an "initial_lr"'
            )
        return float(self.optimizer.param_groups[group]["initial_lr"])

    def _curve(self, base: float, step: Tensor, group: int) -> Tensor:
        rate = asarray(self.curve(base, Step(step), group), dtype=float64, device=step.device)
        return E.where(rate == 0, base * ALMOST_ZERO, rate) if self._starts_at_zero else rate

    def _first(self, rate: float, zero: Tensor, group: int) -> Tensor:
        """The rate for step 0, from the one that the constructor finds."""
        return self._curve(rate, zero, group)

    def _moved(self, rate: Tensor, step: Tensor, group: int) -> Tensor:
        new = self.next_lr(Tensor(rate), Step(step), group)
        return asarray(new, dtype=float64, device=step.device)

    def _own_state(self) -> dict[str, Tensor]:
        """The tensors that a subclass keeps."""
        return {
            name[1:] if isinstance(getattr(type(self), name[1:], None), Number) else name: x
            for name, x in members(self).items()
            if isinstance(x, Tensor) and name != "_last_epoch"
        }

    def _set(
        self,
        rates: Sequence[Tensor | float],
        count: Tensor | int,
        state: Mapping[str, Tensor] | None = None,
    ) -> None:
        groups, step = self.optimizer.param_groups, asarray(count, dtype=float64)
        changes = [
            dict(self.options_at(Step(step.to(group["lr"].device)), i))
            for i, group in enumerate(groups)
        ]
        for group, change, given in zip(groups, changes, rates, strict=False):
            change["lr"] = rate = asarray(given, dtype=float64, device=group["lr"].device)
            if "withheld_lr" in group:
                withheld = E.where(is_withheld(rate), rate, 0.0)
                change.update(lr=rate - withheld, withheld_lr=withheld)
        # Evaluated first, so that an error changes nothing.
        _evaluation.eval(changes, count, state)
        self.last_epoch = count
        for group, change in zip(groups, changes, strict=True):
            group.update(change)
        for name, value in (state or {}).items():
            self._own_state()[name].copy_(value)

    def step(self) -> None:
        """Advances by one step and moves the optimiser's rates. It may be called under `jit`."""
        _native.exclusively([self._last_epoch], self._advance)

    def _advance(self) -> None:
        count, rates = self.last_epoch + 1, []
        for i, group in enumerate(self.optimizer.param_groups):
            rate = rate_of(group)
            if "initial_lr" not in group and not _native.is_tracing():
                group["initial_lr"] = rate.item()
            rates.append(self._moved(rate, asarray(count, dtype=float64, device=rate.device), i))
        self._set(rates, count)

    def get_last_lr(self) -> list[float]:
        """Reads the current rates. This waits for the device, so call it outside `jit`.

        Returns:
            The rate of each parameter group.
        """
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def _rates(self) -> list[float]:
        return [float(rate_of(group)) for group in self.optimizer.param_groups]

    def _on_curve(self, count: int) -> list[float]:
        step = asarray(count, dtype=float64, device=self.last_epoch.device)
        return [float(self._curve(base, step, i)) for i, base in enumerate(self.base_lrs)]

    def state_dict(self) -> dict[str, Any]:
        """Gives the state that is needed to resume the schedule.

        Returns:
            A dict with the step count, the initial rates and a subclass's own tensors, and with the
                current rates if they do not follow from those.
        """
        count, rates = int(self.last_epoch), self._rates()
        state: dict[str, Any] = {"last_epoch": count, "base_lrs": list(self.base_lrs)}
        for name, x in self._own_state().items():
            state[name] = _native.view_of(x, x, True) if x.ndim else x.item()
        return state if _same_rates(rates, self._on_curve(count)) else state | {"_last_lr": rates}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restores the step count and the rates; the curve's shape is the constructor's.

        Rates that were set by hand, or loaded with the optimiser's state, are kept.

        Args:
            state_dict: What `state_dict` returned, here or in PyTorch.

        Raises:
            ValueError: If it is not a schedule's state, or was saved for another number of
                parameter groups.
        """
        op, groups = f"{type(self).__name__}.load_state_dict", len(self.optimizer.param_groups)
        if "last_epoch" not in state_dict:
            raise ValueError(f"{op}: this is no schedule's state; it lacks 'last_epoch'")
        count = int(state_dict["last_epoch"])
        bases = tuple(map(float, state_dict.get("base_lrs", self.base_lrs)))
        saved = list(map(float, state_dict.get("_last_lr", ())))
        if not len(self.base_lrs) <= max(len(bases), len(saved)) <= groups:
            raise ValueError(
                f"{op}: the schedule was saved for {max(len(bases), len(saved))} parameter "
                f"groups, but the optimiser has {groups}"
            )
        state = {}
        for name, x in self._own_state().items():
            if name not in state_dict:
                raise ValueError(f"{op}: this is another schedule's state; it lacks {name!r}")
            state[name] = Tensor(x).copy_(state_dict[name])
        rates, now = self._rates(), int(self.last_epoch)
        own = _same_rates(rates, self._on_curve(now) if now else self._first_rates)
        self._rebase(bases)
        restored = saved or self._on_curve(count)
        self._set(restored if own and not _same_rates(rates, restored) else (), count, state)


class AbsoluteScheduler(LRScheduler):
    """Sets the rate to its curve, whatever it was before."""

    def _first(self, rate: float, zero: Tensor, group: int) -> Tensor:
        return self._curve(self._base(group), zero, group)

    def next_lr(self, lr: Tensor, step: Tensor, group: int) -> Tensor:
        return self._curve(self._base(group), step, group)


def check_positive(scheduler: LRScheduler, name: str, value: _Number) -> _Number:
    if not value > 0:
        raise ValueError(f"{type(scheduler).__name__}: {name} must be positive, got {value}")
    return value


def check_not_negative(scheduler: LRScheduler, name: str, value: float) -> float:
    if not value >= 0:
        raise ValueError(f"{type(scheduler).__name__}: {name} must not be negative, got {value}")
    return value


def groups_of(scheduler: LRScheduler, optimizer: Optimizer) -> Sequence[dict[str, Any]]:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"{type(scheduler).__name__}: expected an optimiser, got a {type(optimizer).__name__}"
        )
    return optimizer.param_groups


def for_each_group(
    scheduler: LRScheduler, optimizer: Optimizer, name: str, value: float | Sequence[float]
) -> list[float]:
    """From one rate or momentum for all the groups, or a list with one for each."""
    count = len(groups_of(scheduler, optimizer))
    values = list(value) if isinstance(value, Sequence) else [value] * count
    if len(values) != count:
        raise ValueError(
            f"{type(scheduler).__name__}: {name} has {len(values)} values, but the optimiser has "
            f"{count} parameter groups"
        )
    return [check_not_negative(scheduler, name, float(x)) for x in values]
