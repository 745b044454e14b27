"""Copies a graph of Python objects, with other tensors and modules in place of those it holds."""

import functools
import weakref
from collections import namedtuple
from operator import is_
from types import CellType, FunctionType
from typing import Any

from ..._state._objects import (
    ATOMS,
    FIXED,
    MISSING,
    attribute,
    attributes_of,
    fill,
    holds,
    items_of,
    kind_of,
    make,
    origin_of,
    set_attributes,
    slots_of,
)


def are_same(first: Any, second: Any) -> bool:
    """For two lists, or two dicts: whether they hold the same objects, or equal numbers."""
    if isinstance(first, dict):
        return list(first) == list(second) and are_same([*first.values()], [*second.values()])
    return len(first) == len(second) and all(
        a is b or (type(a) is type(b) and type(a) in ATOMS and repr(a) == repr(b))
        for a, b in zip(first, second, strict=True)
    )


def read_attributes(value: Any) -> dict[str, Any]:
    """`attributes_of`, by ordinary means. A trace then guards them all, and sees any write."""
    for name in ("__dict__", *slots_of(type(value))):
        getattr(value, name, None)
    return dict(attributes_of(value))


def replace_attributes(value: Any, old: dict[str, Any], new: dict[str, Any]) -> None:
    for name in old.keys() - new.keys():
        object.__delattr__(value, name)
    set_attributes(value, new)


@functools.cache
def _counterpart(cls: Any) -> type:
    """Our transforms cannot see into PyTorch's own named tuples, so plain ones take their place."""
    fields = getattr(cls, "__match_args__", ())
    if kind_of(cls) or not fields:
        return vars(cls).get("_torch_class", cls)  # type: ignore[no-any-return]
    plain: Any = namedtuple(cls.__name__, fields)  # type: ignore[misc]
    plain._torch_class = cls  # type: ignore[attr-defined]
    return plain  # type: ignore[no-any-return]


class Copier:
    """An object that is reached twice is copied once. One that we cannot see into is shared."""

    # A function's variable is shared, unless it is such a tensor or leads to such state.
    tensors: Any
    state: Any

    def __init__(self) -> None:
        self.pairs: dict[int, tuple[Any, Any]] = {}  # By its address, each object and its copy.
        self._filled: list[tuple[Any, Any, Any, list[Any], dict[str, Any]]] = []

    def replacement(self, value: Any) -> Any:
        """What takes the place of a tensor or a module. For anything else, MISSING."""
        raise NotImplementedError

    def note_filled(self, value: Any, copy: Any, kind: Any) -> None:
        """Is told of each copy that can be changed later."""
        self._filled.append((value, copy, kind, items_of(copy, kind), dict(attributes_of(copy))))

    def update_originals(self, back: "Copier") -> None:
        """Repeats in each original the changes that have been made to its copy."""
        for value, copy, kind, items, attributes in self._filled:
            if not are_same(items, now := items_of(copy, kind)):
                fill(value, kind, list(map(back, now)))
            if not are_same(attributes, attributes_of(copy)):
                replace_attributes(value, attributes, back.values(attributes_of(copy)))

    def remember(self, value: Any, copy: Any) -> Any:
        self.pairs[id(value)] = value, copy
        return copy

    def __call__(self, value: Any) -> Any:
        cls = type(value)
        if cls in ATOMS:
            return value
        if pair := self.pairs.get(id(value)):
            return pair[1]
        if (new := self.replacement(value)) is not MISSING:
            return self.remember(value, new)
        if cls is weakref.ref and isinstance(value(), self.state):
            return self.remember(value, weakref.ref(self(value())))
        kind = kind_of(cls) or (tuple if issubclass(cls, tuple) else None)
        if kind is None or (kind in (FunctionType, CellType) and not self._holds_state(value)):
            return value
        if kind in FIXED:
            return self._fixed(value, kind)
        new = self.remember(value, make(cls, kind, origin_of(value, kind), ()))
        if items := items_of(value, kind):
            fill(new, kind, list(map(self, items)))
        set_attributes(new, self.values(read_attributes(value)))
        self.note_filled(value, new, kind)
        return new

    def values(self, mapping: dict[str, Any]) -> dict[str, Any]:
        return {name: self(value) for name, value in mapping.items()}

    def _holds_state(self, value: Any) -> bool:
        cells = [value] if type(value) is CellType else value.__closure__ or ()
        is_tensor = (isinstance(attribute(cell, "cell_contents"), self.tensors) for cell in cells)
        return any(is_tensor) or holds(value, self.state)

    def _fixed(self, value: Any, kind: Any) -> Any:
        cls, old = type(value), items_of(value, kind)
        items = list(map(self, old))
        if all(map(is_, items, old)):
            return value
        if pair := self.pairs.get(id(value)):  # One of its items led back to it.
            return pair[1]
        cls = _counterpart(cls) if kind is tuple else cls  # type: ignore[arg-type]
        is_native = hasattr(cls, "n_sequence_fields")
        new = cls(items) if is_native else make(cls, kind, origin_of(value, kind), items)
        self.remember(value, new)
        set_attributes(new, self.values(attributes_of(value)))
        return new
