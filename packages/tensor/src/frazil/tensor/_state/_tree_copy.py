"""Passes on to a pytree what a function has changed in the containers of a rebuilt copy of it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from .._native import Tensor
from . import _hooks
from ._objects import MISSING, attributes_of
from ._tree import children_of
from ._variables import Stateful


class Change(NamedTuple):
    """`new` is MISSING for a deletion. For a new entry, `old` is a list of those beside it."""

    original: Any
    key: Any
    old: Any
    new: Any

    def apply(self, value: Any) -> None:
        holder, key = self.original, self.key
        if not isinstance(holder, list | dict):
            if value is MISSING:
                object.__delattr__(holder, key)
            else:
                object.__setattr__(holder, key, value)
        elif value is not MISSING:
            holder[key] = value
        elif key in holder:
            del holder[key]


def _entries(container: Any) -> dict[Any, Any]:
    if isinstance(container, list):
        return dict(enumerate(container))
    return dict(container if isinstance(container, dict) else attributes_of(container))


class TreeCopy:
    """Lists, dicts and registered classes are followed. Modules are not: see `_stand_ins`."""

    def __init__(self, original: Any, copy: Any) -> None:
        self.originals: dict[int, Any] = {}  # By the address of each container and leaf.
        self._before: list[tuple[Any, Any, dict[Any, Any]]] = []
        self._copy = copy  # With `_before`, it keeps those addresses in use.
        self._pair(original, copy)

    def _pair(self, original: Any, copy: Any) -> None:
        self.originals[id(copy)] = original
        if isinstance(copy, (Tensor, Stateful)) or (children := children_of(copy)) is None:
            return
        if not isinstance(copy, tuple):
            self._before.append((original, copy, _entries(copy)))
        is_builtin = isinstance(copy, (tuple, list, dict))
        for watch in () if is_builtin else _hooks.watches():
            watch.note_copies([copy], [original])
        # A registered class may make its children anew each time.
        self._copy = self._copy, children
        for a, b in zip(children_of(original) or (), children, strict=False):
            if a is not b:
                self._pair(a, b)

    def changes(self) -> Iterator[Change]:
        for original, copy, before in self._before:
            now = _entries(copy)
            if isinstance(copy, list) and len(now) != len(before):
                common = min(len(now), len(before))
                yield Change(original, slice(common, None), [*before.values()], copy[common:])
                before, now = ({i: x[i] for i in range(common)} for x in (before, now))
            for key in before | now:
                if (new := now.get(key, MISSING)) is not before.get(key, MISSING):
                    yield Change(
                        original, key, before[key] if key in before else [*before.values()], new
                    )

    def write_back(self, restored: Any) -> None:
        """`restored(value, originals)` gives a value with originals in the place of copies."""
        for change in list(self.changes()):
            if isinstance(change.key, slice):
                change.apply([restored(x, self.originals) for x in change.new])
            else:
                change.apply(restored(change.new, self.originals))
