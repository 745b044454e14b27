"""An average of a model's weights, and the batch statistics and schedule that go with it."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from .. import _native
from .._arguments import one_of
from .._array import _elementwise as E
from .._array._creation import asarray, ones_like, zeros, zeros_like
from .._array._dtypes import NARROW_FLOATS, float32, int64, widen
from .._docs import shared_docs
from .._native import Tensor
from .._state import settle
from .._typing import DeviceLike
from ..nn import Module
from ..nn._normalization import _BatchNorm
from ._cycles import annealed
from ._optimizer import Optimizer
from ._scheduler import LRScheduler, check_not_negative, for_each_group, schedule_docs

AvgFn = Callable[[Tensor, Tensor, Tensor], Tensor]
MultiAvgFn = Callable[[list[Tensor], list[Tensor], Tensor], None]

_decay_docs = shared_docs("""
    Args:
        decay: The weight of the average so far, against the new value.

    Raises:
        ValueError: If `decay` is not from 0 to 1.
""")


def _towards(average: Tensor, current: Tensor, share: Tensor | float) -> Tensor:
    """What does not change stays exact, even if it is infinite, as in a mask."""
    return E.where(average == current, current, average + share * (current - average))


def _mean(average: Tensor, current: Tensor, count: Tensor) -> Tensor:
    return _towards(average, current, 1 / (count + 1).astype(average.dtype))


def _moving_mean(decay: float, average: Tensor, current: Tensor, count: Tensor) -> Tensor:
    return _towards(average, current, 1 - decay)


def _each(function: AvgFn, averages: list[Tensor], currents: list[Tensor], count: Tensor) -> None:
    for average, current in zip(averages, currents, strict=True):
        average.copy_(function(average, current, count.to(average.device)))


def get_swa_avg_fn() -> AvgFn:
    """Gives the rule of an average in which all updates weigh the same.

    Returns:
        An `avg_fn` for `AveragedModel`.
    """
    return _mean


def get_swa_multi_avg_fn() -> MultiAvgFn:
    """Gives the rule of an average in which all updates weigh the same.

    Returns:
        A `multi_avg_fn` for `AveragedModel`.
    """
    return partial(_each, _mean)


@_decay_docs
def get_ema_avg_fn(decay: float = 0.999) -> AvgFn:
    """Gives the rule of an exponential moving average.

    Returns:
        An `avg_fn` for `AveragedModel`.
    """
    if not 0 <= decay <= 1:
        raise ValueError(f"the decay of a moving average must be from 0 to 1, got {decay}")
    return partial(_moving_mean, decay)


@_decay_docs
def get_ema_multi_avg_fn(decay: float = 0.999) -> MultiAvgFn:
    """Gives the rule of an exponential moving average.

    Returns:
        A `multi_avg_fn` for `AveragedModel`.
    """
    return partial(_each, get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of a model whose weights are an average of that model's over time.

    16-bit weights are averaged in float32: a buffer `remainder_N` keeps what rounding takes from
    each. These buffers may be missing from a state dict that is loaded.

    Args:
        model: The model to copy.
        device: Where the copy is kept. None means where the model is.
        avg_fn: `avg_fn(average, current, count)` returns one tensor's new average, after `count`
            updates so far. By default all updates weigh the same.
        multi_avg_fn: As `avg_fn`, but takes lists, and overwrites the tensors in the first.
        use_buffers: Whether floating-point buffers are averaged too. Other buffers are copied.

    Attributes:
        module: The copy.
        n_averaged: The number of updates so far, as an int64 scalar.

    Raises:
        ValueError: If both `avg_fn` and `multi_avg_fn` are given.

    Examples:
        >>> model = ft.nn.Linear(1, 1)
        >>> average = ft.optim.swa_utils.AveragedModel(model)
        >>> for value in (1.0, 2.0, 6.0):
        ...     model.bias[0] = value
        ...     average.update_parameters(model)
        >>> average.module.bias.tolist()
        [3.0]
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: DeviceLike = None,
        avg_fn: AvgFn | None = None,
        multi_avg_fn: MultiAvgFn | None = None,
        use_buffers: bool = False,
    ) -> None:
        if avg_fn is not None and multi_avg_fn is not None:
            raise ValueError("AveragedModel: give avg_fn or multi_avg_fn, not both")
        self.module = copy.deepcopy(model).to(device)
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers
        home = next((x.device for x in self.module.parameters()), device)
        self.register_buffer("n_averaged", zeros((), dtype=int64, device=home))
        self._remainders()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the averaged model.

        Args:
            *args: Its arguments.
            **kwargs: Its keyword arguments.

        Returns:
            Its result.
        """
        return self.module(*args, **kwargs)

    def _split(self, model: Module) -> tuple[list[Tensor], list[Tensor]]:
        """The tensors that are averaged, and those that are copied."""
        averaged: list[Tensor] = []
        copied: list[Tensor] = []
        for tensors, wanted in ((model.parameters(), True), (model.buffers(), self.use_buffers)):
            for x in tensors:
                (averaged if wanted and x.dtype.kind in "fc" else copied).append(x)
        return averaged, copied

    def _remainders(self) -> dict[int, Tensor]:
        """By the position of each averaged tensor that has 16 bits. A missing one is made."""
        found = {}
        for i, x in enumerate(self._split(self.module)[0]):
            if x.dtype in NARROW_FLOATS:
                if not hasattr(self, f"remainder_{i}"):
                    self.register_buffer(f"remainder_{i}", zeros_like(x, dtype=float32))
                found[i] = getattr(self, f"remainder_{i}")
        return found

    def _migrated(
        self, given: Mapping[str, Any], prefix: str
    ) -> AbstractContextManager[Mapping[str, Any]]:
        name = f"{prefix}remainder_"
        kept = {
            f"{name}{i}": given.get(f"{name}{i}", zeros_like(x))
            for i, x in self._remainders().items()
        }
        return nullcontext({k: x for k, x in given.items() if not k.startswith(name)} | kept)

    def update_parameters(self, model: Module) -> None:
        """Takes a model's current weights into the average. It may be called under `jit`.

        The first call copies them.

        Args:
            model: The model that is being trained.

        Raises:
            ValueError: If its tensors differ from the copy's in number or shape.
        """
        (averaged, copied), theirs = self._split(self.module), self._split(model)
        own, given = [*averaged, *copied], [*theirs[0], *theirs[1]]
        if [x.shape for x in own] != [x.shape for x in given]:
            raise ValueError(
                "AveragedModel.update_parameters: the model's tensors differ from the copy's in "
                "number or shape; pass the model that it was made from"
            )
        _native.exclusively(own, partial(self._update, own, given, len(averaged)))

    def _update(self, own: list[Tensor], given: list[Tensor], averaged: int) -> None:
        count, remainders = self.n_averaged, self._remainders()
        averages = [Tensor(widen(x)) for x in own[:averaged]]
        for i, remainder in remainders.items():
            averages[i] += remainder
        likes = [*averages, *own[averaged:]]
        news = [x.to(like.device, like.dtype) for x, like in zip(given, likes, strict=True)]
        rule = self.multi_avg_fn or partial(_each, self.avg_fn or _mean)
        rule(averages, list(map(Tensor, news[:averaged])), Tensor(count))
        for i, average in enumerate(averages):
            news[i] = E.where(count.to(average.device) == 0, news[i], average)
        rounded = [new.astype(x.dtype) for new, x in zip(news, own, strict=True)]
        lost = [
            E.where(E.isfinite(rounded[i]), news[i] - rounded[i], 0.0).astype(remainder.dtype)
            for i, remainder in remainders.items()
        ]
        olds = [*own, *remainders.values(), count]
        _native.assign_all(olds, _native.compute_step(olds, [*rounded, *lost, count + 1], []))


def update_bn(loader: Iterable[Any], model: Module, device: DeviceLike = None) -> None:
    """Sets the running statistics of a model's batch norms to their means over some data.

    An averaged model needs this, since the statistics that it holds belong to other weights. On an
    error they stay as they were.

    Args:
        loader: The batches. Of a list or tuple, the first item is the model's input.
        model: The model. It runs in training mode, and then returns to the mode that it had.
        device: Where the inputs are moved. None leaves them where they are.

    Raises:
        ValueError: If the model has a batch norm and the loader gives no batch.
    """
    norms = [m for m in model.modules() if isinstance(m, _BatchNorm) and m.track_running_stats]
    if not norms:
        return
    # Wide tensors stand in for the statistics until all the data has been seen.
    starts = {
        "running_mean": zeros_like,
        "running_var": ones_like,
        "num_batches_tracked": zeros_like,
    }
    statistics = [(m, name, getattr(m, name)) for m in norms for name in starts]
    fresh = [starts[name](widen(x)) for _, name, x in statistics]
    settings = [(m, "momentum", m.momentum) for m in norms]
    settings += [(m, "training", m.training) for m in model.modules()]  # type: ignore[misc]
    batches = 0
    try:
        for (norm, name, _), x in zip(statistics, fresh, strict=True):
            setattr(norm, name, x)
            norm.momentum = None
        model.train()
        for batch in loader:
            x = batch[0] if isinstance(batch, list | tuple) else batch
            model(x if device is None else asarray(x, device=device))
            settle(*fresh)
            batches += 1
    finally:
        for module, name, value in (*statistics, *settings):
            setattr(module, name, value)
    if not batches:
        raise ValueError("update_bn: the loader gave no batch; an iterator can be used only once")
    olds = [x for _, _, x in statistics]
    _native.assign_all(olds, [x.astype(old.dtype) for x, old in zip(fresh, olds, strict=True)])


@schedule_docs
class SWALR(LRScheduler):
    """Takes the rate that it finds to a fixed one, for the time in which weights are averaged.

    Args:
        swa_lr: The fixed rate, or one for each parameter group.
        anneal_epochs: The number of steps that the change takes.
        anneal_strategy: "cos" or "linear", the shape of the change.

    Raises:
        ValueError: If a number is negative, or the strategy is unknown.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
    ) -> None:
        one_of("SWALR", "anneal_strategy", anneal_strategy, ("cos", "linear"))
        self.anneal_epochs = check_not_negative(self, "anneal_epochs", anneal_epochs)
        self.anneal_strategy = anneal_strategy
        rates = for_each_group(self, optimizer, "swa_lr", swa_lr)
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["swa_lr"] = rate
        super().__init__(optimizer)

    def _left(self, step: Tensor) -> Tensor:
        """The share of the way that is still to go."""
        left = annealed(self.anneal_strategy, 1.0, 0.0, step / (self.anneal_epochs or 1))
        return E.where(step < self.anneal_epochs, left, 0.0)

    def curve(self, base_lr: float, step: Tensor, group: int) -> Tensor:
        end = self.optimizer.param_groups[group]["swa_lr"]
        return E.add(end, (base_lr - end) * self._left(step))

    def next_lr(self, lr: Tensor, step: Tensor, group: int) -> Tensor:
        end, now = self.optimizer.param_groups[group]["swa_lr"], self._left(step)
        return E.add(end, E.where(now == 0, 0.0, (lr - end) * (now / self._left(step - 1))))
