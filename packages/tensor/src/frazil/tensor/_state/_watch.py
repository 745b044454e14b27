"""Runs a function, and records what it reads from and writes to the Python objects around it."""

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from types import CodeType
from typing import Any

from .._native import Tensor, next_birth
from . import _hooks
from ._appends import Appends
from ._bytecode import Code, analyse
from ._caches import held_by_cache
from ._files import OPENERS, File
from ._objects import (
    ATOMS,
    CACHED_FUNCTION,
    MUTABLE,
    attributes_of,
    is_library,
    is_python_class,
    kind_of,
    own_dict,
    slots_of,
)
from ._races import is_another_threads, is_as_met
from ._reach import Reach, class_attribute
from ._record import Node, Write, has_contents, is_foreign, writes_to
from ._sources import SWITCHES, is_stream
from ._variables import Parameter

_RAW_ACCESS = ("__getattribute__", "__setattr__", "__delattr__")
_OF_TENSOR = frozenset(name for name in vars(Tensor) if not name.startswith("__"))
_SWITCH_NAMES = frozenset(name for names, _ in SWITCHES.values() for name in names)


def _has_own_hooks(cls: type) -> bool:
    """Whether its own code has a reason to call `object.__setattr__` and the like."""
    is_frozen = getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
    return bool(is_frozen) or (hasattr(cls, "__getattr__") and not hasattr(cls, "_is_state"))


class Watch(Reach):
    def __init__(self, is_jit: bool = False, is_exact: bool = True) -> None:
        super().__init__(is_jit, is_exact)
        self.is_reusable = True
        self.volatile = ""  # What may change unseen, which is why it is not reusable.
        self._since = next_birth()
        self.given: list[Node] = []
        self._files: dict[tuple[str, bool], File] = {}
        self.kept: dict[Hashable, Any] = {}  # These last until the end, where `close` may refuse.
        self._users_code: dict[int, tuple[CodeType, Code]] = {}
        self._lines: set[tuple[int, int, int | None]] = set()
        self._originals: dict[int, tuple[Any, Any]] = {}
        self._touched: set[tuple[int, str, bool | None]] = set()
        self._defaults: dict[tuple[int, str], Any] = {}
        self._hooked: list[type] = []
        self._bypasses_hooks = False
        self._appends = Appends(self.nodes)

    def run(
        self,
        op: str,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        given: Sequence[Any],
    ) -> Any:
        """Calls the function. Of its arguments, only `given` counts as being from outside."""
        try:
            _hooks.unwatched(self._start, function, given)
            result = _hooks.watching(self, function, args, kwargs)
        finally:
            self._appends.stop()
            while self._hooked:
                _hooks.unhook(self._hooked.pop())
        _hooks.unwatched(self._check, op)
        return result

    def writes(self) -> list[Write]:
        used = (node for node in self.nodes.values() if node.edges or node.kind in MUTABLE)
        found = (write for node in used for write in writes_to(node, self.stores))
        return list(_hooks.untraced(list, filter(self._is_own, found)))

    def check_inputs(self, inputs: Iterable[Tensor]) -> None:
        """Comes after the writes are undone. An input that was never met is taken to be fixed, but
        another thread may have put it in the place of one that was."""
        if any(x._birth and id(x) not in self.nodes for x in inputs):
            for node in self.nodes.values():
                if not is_as_met(node):
                    self._note_race(node.label or "a global")

    def _is_own(self, write: Write) -> bool:
        if is_others := is_another_threads(write, self._since):
            self._note_race(write.label)
        return not is_others

    def _note_race(self, label: str) -> None:
        self.note_volatile(f"{label}, which another thread sets,")

    def _start(self, function: Any, given: Sequence[Any]) -> None:
        self.given = [self._meet(value, "an argument") for value in given]
        for node in (*self.given, self._root(function, "the function")):
            self._follow(node)
        self._work()
        # An iterator that is passed is used up, so no later call is like this one.
        self.is_reusable = not any(is_stream(x.value) for node in self.given for x in node.children)
        if not self.is_reusable:
            self.sources.forget_streams()

    def _check(self, op: str) -> None:
        self.sources.check(op, self.is_jit, (code for code, _ in self._users_code.values()))
        if self.is_jit and (state := self.unchecked_state()):
            self.note_volatile(state)
        for file in self._files.values():
            if file.is_told_by_stamp():
                self.depend_on(file, "stamp", f"the file {file.path}")
            else:
                self.note_volatile(f"the file {file.path}")
        for node, check in self.caches:
            if check.has_served(node.value):
                self._edge(self._root(node.value, node.label), ("call", check), True, node.label)
        for kept in self.kept.values():
            kept.close()
        for node in self.nodes.values():
            if type(node.value) is CACHED_FUNCTION:
                # An object that the function has just put in a cache is outside to the next call.
                new = (x for x in held_by_cache(node.value) if id(x) not in self.nodes)
                self.is_reusable &= not any(kind_of(type(x)) in (object, dict, list) for x in new)
            if node.contents and not has_contents(node.contents, node.value):
                raise TypeError(
                    f"{op}: the function writes to the array {node.label}, but its Python runs "
                    "only once; make that a tensor, or write to it outside"
                )

    def _on_node(self, node: Node) -> None:
        is_class = isinstance(node.value, type)
        cls = node.value if is_class else type(node.value)
        kind = kind_of(cls) if is_python_class(cls) and cls is not Tensor else None
        # Hooks cost more than a look at all of one of our own layers.
        is_hooked = kind and (
            self.is_exact or not (hasattr(cls, "_is_state") and is_library(cls.__module__))
        )
        is_seen = not (self._bypasses_hooks and _has_own_hooks(cls))
        if is_class and is_hooked:
            _hooks.hook(cls)
            self._hooked.append(cls)
        elif not is_class and kind is object and cls.__dictoffset__ and not (is_hooked and is_seen):
            self._follow(self._own_dict(node))

    # What the rest of the library reports.

    def has_seen(self, value: Any) -> bool:
        return id(value) in self.nodes or id(value) in self._originals

    def note_copies(self, copies: Sequence[Any], originals: Sequence[Any]) -> None:
        """What is read from or set on each copy counts for its original."""
        for copy, original in zip(copies, originals, strict=True):
            self._originals[id(copy)] = copy, self._original(original)

    def read_parts(self, value: Any, names: Iterable[str]) -> None:
        """Its items, the names of its attributes, and all of these attributes."""
        if node := self.nodes.get(id(self._original(value))):
            _hooks.unwatched(self._read_parts, node, names)

    def depend_on(self, value: Any, name: str, label: str = "") -> None:
        """For a property of an Opaque object."""
        node = self._root(value, type(value).__name__)
        self._edge(node, ("attribute", name), getattr(value, name), label or name)

    # What the hooks report.

    def note_volatile(self, what: str) -> None:
        """The function reads something that no check can follow, so the trace serves one call."""
        self.is_reusable, self.volatile = False, what

    def note_file(self, path: Any, is_read: bool) -> None:
        is_path = self.is_jit and isinstance(path, str | bytes | os.PathLike)
        if is_path and (key := (os.fsdecode(path), is_read)) not in self._files:
            self._files[key] = File(*key)

    def note_import(self, array: Any) -> None:
        """Another library's array is becoming a tensor, which the trace takes for a constant."""
        if self.is_jit and is_foreign(array):
            self._read_foreign(self._root(array, f"of {type(array).__module__}"))

    def enter(self, code: CodeType, scope: dict[str, Any]) -> None:
        if id(code) not in self._ran:
            if not is_library(scope.get("__name__")):
                self._users_code[id(code)] = code, analyse(code)
            if self.is_jit and not OPENERS.isdisjoint(code.co_names):
                _hooks.listen_for_files()
            self._note_run(code)
            self._work()

    def run_line(self, code: CodeType, scope: dict[str, Any], number: int | None) -> None:
        """Without a number, any of the code's lines may be about to run."""
        if id(code) not in self._users_code:
            self._users_code[id(code)] = code, analyse(code)
        lines = self._users_code[id(code)][1].lines
        is_new = (id(code), id(scope), number) not in self._lines
        self._lines.add((id(code), id(scope), number))
        for line in lines.values() if number is None else filter(None, [lines.get(number)]):
            if is_new:
                self._read_line(line, scope)
                if "object" in line.globals and not self._bypasses_hooks:
                    self._bypasses_hooks = not line.words.isdisjoint(_RAW_ACCESS)
                    for node in list(self.nodes.values()) if self._bypasses_hooks else ():
                        if node.kind is object:
                            self._on_node(node)
                self._work()
                if not line.words.isdisjoint(("append", "extend")):
                    self._appends.start()
                if self.is_jit and not line.words.isdisjoint(_SWITCH_NAMES):
                    for cls in SWITCHES.keys() - self._hooked:
                        _hooks.hook(cls)
                        self._hooked.append(cls)
                if self.is_jit and id(open) in self.nodes:
                    _hooks.listen_for_files()
            self.sources.note_line(line)

    def touch(self, value: Any, name: str, reader: CodeType | None) -> None:
        """An attribute is about to be read by this code, or else set or deleted."""
        if pair := self._originals.get(id(value)):
            value = pair[1]
        if name in _SWITCH_NAMES and self.is_jit:
            self._read_switch(value, name)
        code = self._users_code.get(id(reader))
        # Whether the bytecode tells what becomes of it. None is a write.
        by_name = None if reader is None else code is not None and name in code[1].attributes
        # What a parameter has from Tensor, such as its shape, is the same for all of them.
        is_own = id(value) in self.nodes and not (type(value) is Parameter and name in _OF_TENSOR)
        key = id(value if is_own else type(value)), name, by_name
        if key not in self._touched:
            self._touched.add(key)
            self._touch(value, name, by_name)

    def _read_switch(self, value: Any, name: str) -> None:
        for cls, (names, read) in SWITCHES.items():
            if name in names and issubclass(type(value), cls):
                label = f"{cls.__name__}.{name}"
                self._edge(self._root(value, label), ("call", read), read(value), label)

    def _original(self, value: Any) -> Any:
        return self._originals[id(value)][1] if id(value) in self._originals else value

    def _read_parts(self, node: Node, names: Iterable[str]) -> None:
        self._follow(node)
        if own_dict(node.value) is not None:
            self._own_dict(node).keys_count = True
        for name in names:
            if (key := (id(node.value), name, False)) not in self._touched:
                self._touched.add(key)
                self._touch(node.value, name, False)
        self._work()

    def _default(self, cls: type, name: str) -> Any:
        if (key := (id(cls), name)) not in self._defaults:
            self._defaults[key] = class_attribute(cls, name)
        return self._defaults[key]

    def _touch(self, value: Any, name: str, by_name: bool | None) -> None:
        cls, own = type(value), own_dict(value)
        if not kind_of(cls):  # One of SWITCHES.
            return
        default = self._default(cls, name)
        if not self.is_exact and by_name is False and type((own or {}).get(name, self)) in ATOMS:
            return
        if node := self.nodes.get(id(value)):
            self._touch_instance(node, name, default, by_name)
        if by_name is not None and name not in (own or ()):
            is_fixed = issubclass(cls, Tensor) and default is self._default(Tensor, name)
            if not is_fixed and (self.is_exact or not is_library(cls.__module__)):
                node = self._root(cls, cls.__name__)
                self._follow_class_attribute(node, name, name if by_name else None)
        self._work()

    def _touch_instance(self, node: Node, name: str, default: Any, by_name: bool | None) -> None:
        cls, alias = type(node.value), name if by_name else None
        if name in slots_of(cls):
            node.is_settable = True
            self._follow(self._attribute(node, name), name if by_name is None else alias)
        elif name in ("__reduce_ex__", "__getstate__"):  # As by copy and pickle.
            self._read_parts(node, attributes_of(node.value))
        elif not cls.__dictoffset__:
            return
        elif name == "__dict__":
            self._follow(self._own_dict(node))
        # A property has the last word, and nobody replaces a tensor's method.
        elif not hasattr(type(default), "__set__") and not (
            node.kind is Tensor and callable(default)
        ):
            own = self._own_dict(node)
            assert own.assigned is not None
            if by_name is None:
                own.assigned.add(name)
            elif name not in own.assigned or ("item", name) in own.edges:
                self._follow(self._entry(own, name, f"{cls.__name__}.{name}"), alias)
