"""Copies the arguments of a function being differentiated, with traced tensors as their leaves.

These copies are the stand-ins. What the function writes to them is passed back to the originals.
"""

from collections.abc import Callable, Iterable, Sequence
from operator import is_
from types import SimpleNamespace
from typing import Any, TypeVar

from .. import _native
from .._native import Tensor
from . import _hooks
from ._identity import may_test_identity, retire, stand_in_for
from ._objects import (
    Attachments,
    attributes_of,
    fill,
    find,
    holds,
    is_library,
    items_of,
    kind_of,
    own_dict,
    set_attributes,
)
from ._structure import Describer, build
from ._tree import TreeDef, parent_types, tree_flatten, tree_unflatten
from ._tree_copy import TreeCopy
from ._variables import STATE, Parameter, Stateful, holds_state, stand_ins

_R = TypeVar("_R")
_OWN = (Stateful, Tensor)


def handle_like(like: Tensor, value: Tensor) -> Tensor:
    """A new handle on `value`, of the same subclass and attributes (a frozen Parameter, say)."""
    cls = type(like)
    if cls is Tensor:
        return Tensor(value)
    handle = cls.__new__(cls)
    Tensor.__init__(handle, value)
    set_attributes(handle, attributes_of(like))
    return handle


def write_back(original: Tensor, stand_in: Tensor, start: Tensor) -> None:
    """Passes on a write to a handle whose value was `start`."""
    _native.check_writes([stand_in])
    if not _native.same_value(stand_in, start):
        (original._write if stand_in._has_unread_write else original._assign)(stand_in)


def is_stateful(value: Any) -> bool:
    return issubclass(type(value), Stateful)


def _is_copyable(module: Any, holder: Any) -> bool:
    """Whether a copy of something that a module holds would lead to stand-ins alone."""
    seen: dict[int, Any] = {}
    found = set(map(id, find(holder, STATE, seen=seen)))
    if found != set(map(id, find(holder, STATE, depth="globals"))):
        return False
    # An object that holds the model, such as a trainer, is no part of it.
    is_outer = id(module) in found or any(
        x is module for m in find(holder, Stateful) for x in _modules_in(m)
    )
    return not (
        is_outer and any(kind_of(type(x)) in (object, SimpleNamespace) for x in seen.values())
    )


def _can_be_copied(layers: list[Any], holders: list[Any]) -> bool:
    """`holders` are all that the layers hold, other than tensors and layers."""
    addresses = set(map(id, holders))
    return not any(type(x) is Attachments for x in holders) and all(
        _is_copyable(layer, x)
        for layer in layers
        for x in attributes_of(layer).values()
        if id(x) in addresses and holds_state(x, "globals")
    )


def _modules_in(root: Any) -> Iterable[Any]:
    return root.modules() if hasattr(root, "modules") else [root]


class StandIns(Describer):
    """`tree` with `handles` in place of its leaves.

    Modules are copied, with whatever in them leads to a parameter, stored functions included. All
    else is shared with the original. If a path cannot be copied, such as one through a global, a
    trainer or a hook, no module is. Nor is any if `function` or a layer uses `is` or `id`. The
    function then gets the originals: see `unreplaced`.
    """

    def __init__(
        self,
        function: Any,
        tree: Any,
        treedef: TreeDef,
        leaves: Sequence[Any],
        handles: Sequence[Any],
    ) -> None:
        super().__init__()
        self._handles: dict[int, Tensor] = {}
        bare = []
        for leaf, handle, parent in zip(leaves, handles, parent_types(treedef), strict=True):
            if parent is None or not issubclass(parent, Stateful):
                bare.append((leaf, handle))
            elif handle is not leaf:
                self._handles[id(leaf)] = handle
        outer, structure = tree_flatten(tree, is_stateful)
        self._has_plain = any(type(x) is Tensor for x in self._handles.values())
        self._shared: list[Any] = []
        self._copies: list[Any] = []
        self._is_copied = True
        self._loose = [(h, x) for x, h in bare if isinstance(x, Parameter) and h is not x]
        # By address, the leaves that the function gets as they are, in place of their handles.
        self.unreplaced: set[int] = set()
        modules = iter(_hooks.untraced(self._copy, function, list(filter(is_stateful, outer))))
        others = (x if id(x) in self.unreplaced else handle for x, handle in bare)
        self._tree = tree_unflatten(
            structure, [next(modules if is_stateful(x) else others) for x in outer]
        )
        self._containers, self._outer = TreeCopy(tree, self._tree), (structure, outer)
        for watch in _hooks.watches():
            watch.note_copies(self._copies, self.objects)

    def original(self) -> Any:
        """The tree with its modules as they are now, and its containers as they were."""
        return tree_unflatten(*self._outer)

    def _copy(self, function: Any, modules: list[Any]) -> list[Any]:
        described = list(map(self.describe, modules))
        layers: list[Any] = []
        holders = [*self._shared]
        for x in self.opened:
            (layers if issubclass(type(x), Stateful) else holders).append(x)
        classes = [
            cls for cls in dict.fromkeys(map(type, layers)) if not is_library(cls.__module__)
        ]
        is_told = bool(layers or self._loose) and may_test_identity(
            function, *classes, *filter(callable, holders)
        )
        if is_told:
            self.unreplaced.update(id(x) for _, x in self._loose)
        self._is_copied = not is_told and (not holders or _can_be_copied(layers, holders))
        if self._is_copied:
            modules = [build(one, self._handles.__getitem__, self._copies) for one in described]
        else:
            self.objects = []
            self.unreplaced.update(self._handles)
        self._before = list(map(_contents, self._copies))
        self._originals = dict(zip(map(id, self._copies), self.objects, strict=True))
        self._holders = [(x, _contents(x)) for x in self.objects if not isinstance(x, _OWN)]
        pairs = (*zip(self._copies, self.objects, strict=True), *self._loose)
        self._twins = [pair for pair in pairs if issubclass(type(pair[0]), STATE)]
        return modules

    def special(self, value: Any) -> tuple[Any, ...] | None:
        if id(value) in self._handles:
            return "leaf", id(value)
        if issubclass(type(value), Tensor):
            return "shared", value
        if type(value) is not Attachments and (
            is_stateful(value)
            or holds_state(value)
            or (self._has_plain and holds(value, Tensor, lambda x: id(x) in self._handles))
        ):
            return None
        self._shared.append(value)
        return "shared", value

    def call(self, op: str, function: Callable[[Any], _R]) -> _R:
        """Calls the function on the copy. What it sets on a module or its copy shows in both."""
        copies = dict(zip(map(id, self.objects), self._copies, strict=True))
        token = stand_ins.set((*stand_ins.get(), (copies, self._originals)))
        stand_in_for({id(stand_in): original for stand_in, original in self._twins})
        try:
            result = function(self._tree)
            for holder, before in self._holders:
                if not _is_unchanged(holder, before):
                    raise TypeError(
                        f"{op}: the function changes a {type(holder).__name__} of the outer model, "
                        "which its argument does not see; reach it through the argument"
                    )
        finally:
            stand_ins.reset(token)
            self.may_have_changed: bool = _hooks.untraced(self._finish)
        return result

    def _finish(self) -> bool:
        try:
            return self._write_back()
        finally:
            for stand_in, _ in self._twins:
                retire(stand_in)

    def _write_back(self) -> bool:
        """Also what did not go through `setattr`, and with no stand-in left in any new value."""
        self._containers.write_back(lambda x, more: _restored(x, self._originals | more))
        containers = [x for x in self._shared if type(x) in (list, dict)]
        changed = bool(containers) or not self._is_copied
        for container in filter(holds_state, containers):
            self._refill(container, container)
        for copy, before in zip(self._copies, self._before, strict=True):
            if _is_unchanged(copy, before):
                continue
            original, changed = self._originals[id(copy)], True
            (old, old_items), (new, new_items) = before, _contents(copy)
            if not _are_same(old_items, new_items):
                self._refill(original, copy)
            different = {k: x for k, x in new.items() if k not in old or old[k] is not x}
            set_attributes(
                original, {k: _restored(x, self._originals) for k, x in different.items()}
            )
            for name in old.keys() - new.keys():
                (own_dict(original) or {}).pop(name, None)
        return changed

    def _refill(self, target: Any, source: Any) -> None:
        kind = kind_of(type(source))
        fill(target, kind, [_restored(x, self._originals) for x in items_of(source, kind)])


_Contents = tuple[dict[str, Any], list[Any] | None]


def _contents(value: Any) -> _Contents:
    """Its attributes, and its items if it can have any."""
    kind = kind_of(type(value))
    items = None if kind is object or kind is Tensor else items_of(value, kind)
    return attributes_of(value).copy(), items


def _is_unchanged(value: Any, before: _Contents) -> bool:
    (attributes, items), now = before, attributes_of(value)
    return (
        len(now) == len(attributes)
        and all(map(is_, now.values(), attributes.values()))
        and (items is None or _are_same(items, _contents(value)[1]))
    )


def _are_same(first: list[Any] | None, second: list[Any] | None) -> bool:
    return len(first or ()) == len(second or ()) and all(map(is_, first or (), second or ()))


def _restored(value: Any, originals: dict[int, Any]) -> Any:
    """A value that may refer to the copies, as one that refers to the originals."""
    if id(value) in originals or not holds(value, STATE):
        return originals.get(id(value), value)
    return build(_Restorer(originals).describe(value), originals.__getitem__, [])


class _Restorer(Describer):
    def __init__(self, originals: dict[int, Any]) -> None:
        super().__init__()
        self._originals = originals

    def special(self, value: Any) -> tuple[Any, ...] | None:
        if id(value) in self._originals:
            return "leaf", id(value)
        is_holder = kind_of(type(value)) and not isinstance(value, STATE) and holds(value, STATE)
        return None if is_holder else ("shared", value)
