"""Remembers which PyTorch calls made a tensor, so that `_idioms` can recognise formulas."""

import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

# No formula spans more steps. Older ones are forgotten, or they would keep their tensors alive.
_WINDOW = 96

# For each kind of step, the names of the parameters after the first, and PyTorch's names for it.
_KINDS: dict[str, tuple[tuple[str, ...], str]] = {
    "add": (("other",), "add add_ __add__ __radd__ __iadd__"),
    "mul": (("other",), "mul mul_ multiply __mul__ __rmul__ __imul__"),
    "div": (("other",), "div div_ true_divide __truediv__ __itruediv__"),
    "pow": (("exponent",), "pow __pow__"),
    "matmul": (("other",), "matmul bmm __matmul__"),
    "mean": (("dim", "keepdim"), "mean"),
    "softmax": (("dim",), "softmax"),
    "log_softmax": (("dim",), "log_softmax"),
    "dropout": (("p", "training", "inplace"), ""),
    "masked_fill": (("mask", "value"), "masked_fill masked_fill_"),
    "transpose": (("dim0", "dim1"), "transpose"),
    "repeat_interleave": (("repeats", "dim"), "repeat_interleave"),
    **{name: ((), name) for name in ("square", "sqrt", "rsqrt", "tanh", "erf")},
}
CASTS = ("to", "type", "type_as", "float", "half", "bfloat16", "double", "contiguous")
# The result's shape and dtype tell all that their arguments do.
_PLAIN_KINDS = {
    "cast": " ".join(CASTS),
    "reshape": "reshape view flatten",
    "expand": "expand",
}


def _functions(names: str) -> list[Callable[..., Any]]:
    found = (
        getattr(owner, name, None) for name in names.split() for owner in (torch.Tensor, torch, F)
    )
    return [function for function in found if callable(function)]


_KIND_OF = {
    **{function: kind for kind, (_, names) in _KINDS.items() for function in _functions(names)},
    **{function: kind for kind, names in _PLAIN_KINDS.items() for function in _functions(names)},
    F.dropout: "dropout",
}
_AUGMENTED = frozenset(
    f"__i{name}__"
    for name in "add sub mul div truediv floordiv mod pow and or xor lshift rshift".split()  # noqa: SIM905
)
_CHANGES = _AUGMENTED | {"__setitem__", "__set__", "register_hook", "retain_grad"}


@dataclass(eq=False)
class Step:
    """A call. The tensors among its operands are Values, and an operand left out is None."""

    kind: str = ""
    operands: tuple[Any, ...] = ()


@dataclass(eq=False, slots=True)
class Value:
    """A tensor as it was at one moment, with the step that gave it those contents."""

    tensor: torch.Tensor
    version: int
    step: Step

    @property
    def is_current(self) -> bool:
        return _version(self.tensor) == self.version

    def made_by(self, kind: str) -> tuple[Any, ...]:
        """The operands if the step is of this kind, and otherwise nothing."""
        return self.step.operands if self.step.kind == kind else ()


def _version(tensor: torch.Tensor) -> int:
    return -1 if tensor.is_inference() else int(tensor._version)


def _settings() -> tuple[Any, ...]:
    return torch.is_grad_enabled(), *map(torch.is_autocast_enabled, ("cpu", "cuda"))


def _changes_a_tensor(func: Any, kwargs: dict[str, Any]) -> bool:
    name = getattr(func, "__name__", "").partition(".")[0]
    is_in_place = name.endswith("_") and not name.endswith("__")
    return is_in_place or name in _CHANGES or bool(kwargs.get("inplace")) or "out" in kwargs


class History:
    """The latest steps. All of them ran in one grad mode and one state of autocast."""

    def __init__(self) -> None:
        self._made: dict[int, tuple[weakref.ref[torch.Tensor], int, Step]] = {}
        self._recent: deque[weakref.ref[Step]] = deque()
        self._settings = _settings()

    def clear(self) -> None:
        self._made.clear()
        self._recent.clear()

    def value_of(self, tensor: torch.Tensor) -> Value:
        if (settings := _settings()) != self._settings:
            self._settings = settings
            self.clear()
        version, made = _version(tensor), self._made.get(id(tensor))
        return Value(tensor, version, made[2] if made and made[1] == version else Step())

    def step_for(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Step | None:
        """Describes a call that is about to be made, if it can be part of a formula."""
        kind = _KIND_OF.get(func, "") if args and isinstance(args[0], torch.Tensor) else ""
        operands = self._operands(kind, args, kwargs) if kind else None
        # A write through `.data`, or to a tensor of inference mode, does not change a version.
        if _changes_a_tensor(func, kwargs) and not (
            operands and operands[0].version >= 0 and operands[0].step.kind in _KINDS
        ):
            self.clear()
            return None
        return Step(kind, operands) if operands else None

    def _operands(
        self, kind: str, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Any, ...] | None:
        if kind in _PLAIN_KINDS:
            return (self.value_of(args[0]),)
        names = _KINDS[kind][0][len(args) - 1 :]
        ignored = ("dtype", "_stacklevel") if kind.endswith("softmax") else ()
        if len(args) > len(_KINDS[kind][0]) + 1 or kwargs.keys() - {*names, *ignored}:
            return None
        given = (*args, *map(kwargs.get, names))
        return tuple(self.value_of(x) if isinstance(x, torch.Tensor) else x for x in given)

    def add(self, result: torch.Tensor, step: Step) -> None:
        first, version = step.operands[0], _version(result)
        is_unchanged = result is first.tensor and version == first.version
        is_reinterpreted = step.kind == "reshape" and result.dtype != first.tensor.dtype
        if is_unchanged or is_reinterpreted or result.device != first.tensor.device:
            return
        made, address = self._made, id(result)
        made[address] = weakref.ref(result, lambda _: made.pop(address, None)), version, step
        self._recent.append(weakref.ref(step))
        if len(self._recent) > _WINDOW and (old := self._recent.popleft()()):
            old.kind, old.operands = "", ()
