"""A parameter's slots: the tensors that an optimiser keeps for it, and a rule sees as `state`."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from .._array._creation import asarray
from .._array._dtypes import widen
from .._native import Tensor

Slots = dict[str, Tensor]


def new_slots(op: str, given: Any) -> Slots:
    """From what `init_state` returned, in which one tensor may occur twice."""
    if not isinstance(given, Mapping) or not all(isinstance(x, Tensor) for x in given.values()):
        raise TypeError(f"{op}.init_state: must return a dict of tensors, got {given!r}")
    if "step" in given:
        raise ValueError(f'{op}.init_state: steps are counted already; read options["step"]')
    return {name: Tensor(x) for name, x in given.items()}


class WorkingState(Slots):
    """Copies of the slots, for a rule to change. One that the options now call for is added."""

    def __init__(self, slots: Slots, initial: Callable[[], Slots]) -> None:
        super().__init__({name: Tensor(widen(x)) for name, x in slots.items()})
        self._slots, self._initial = slots, initial

    def _add(self, name: str) -> Tensor:
        initial = self._initial()
        if name not in initial:
            raise KeyError(f"the state has no {name!r}; return it from init_state")
        return self._slots.setdefault(name, initial[name])

    def __missing__(self, name: str) -> Tensor:
        return self.setdefault(name, Tensor(widen(self._add(name))))

    def changes(self, op: str) -> Iterator[tuple[Tensor, Tensor]]:
        """Each slot with its new value."""
        for name, new in self.items():
            old = self._slots[name] if name in self._slots else self._add(name)
            yield old, in_place_of(old, new, op, f"state[{name!r}]")


def in_place_of(old: Tensor, new: Any, op: str, what: str) -> Tensor:
    """A rule's result, in the dtype that it is kept in."""
    if not isinstance(new, Tensor):
        raise TypeError(f"{op}.update: {what} must be a tensor, got {type(new).__name__}")
    if new.shape != old.shape:
        raise ValueError(f"{op}.update: {what} has shape {new.shape}, expected {old.shape}")
    return new.astype(old.dtype)


def loaded_slots(
    what: str, entry: Mapping[str, Any], initial: Slots, needed: Collection[str]
) -> tuple[int, Slots]:
    """The step count and slots in a saved entry, which is empty before a first step."""
    saved = {name for name, x in entry.items() if x is not None} - {"step"}
    if extra := saved - set(initial):
        raise ValueError(
            f"{what} has {sorted(extra)}, which this optimiser does not keep; "
            "make one of the saved kind"
        )
    slots = dict(initial)
    for name, like in initial.items():
        if name in saved:
            slots[name] = asarray(entry[name], dtype=like.dtype, device=like.device, copy=True)
        elif entry and name in needed:
            raise ValueError(f"{what} has no {name!r}")
        if slots[name].shape != like.shape:
            raise ValueError(
                f"{what} has {name!r} of shape {slots[name].shape}, expected {like.shape}"
            )
    # PyTorch's SGD and Muon count no steps.
    return int(entry.get("step", 1 if entry else 0)), slots
