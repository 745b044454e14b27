"""Finds the Python objects that a traced function can reach, and which parts of them it reads.

When a line first runs, the globals and closure cells that it names are added. What the bytecode
does with each name then decides how much of a container, an array or a module counts as read.
"""

import builtins
import ctypes
import gc
import os
import sys
import threading
import weakref
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, MappingView
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum
from functools import cache, partial
from itertools import chain
from mmap import mmap
from operator import methodcaller
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from .._native import Tensor
from ._bytecode import LENGTH, WHOLE, Line, Use
from ._caches import Unchanged, held_by_cache
from ._native_state import asks_the_system, native_members, setting_reader
from ._objects import (
    ATOMS,
    CACHED_FUNCTION,
    CONTAINERS,
    DICTS,
    MISSING,
    Opaque,
    is_library,
    items_of,
    own_dict,
)
from ._record import APPENDS, Edge, Node, contents, fetch_attribute, is_foreign, is_same
from ._sources import Sources, package_of
from ._turns import await_writes

_ARRAY_LAYOUT = frozenset(("attribute", name) for name in ("shape", "ndim", "size", "dtype"))
_PARTS = {MethodType: ("__func__", "__self__"), partial: ("func", "args", "keywords")}
_REFLECTION = frozenset({"getattr", "hasattr", "vars", "dir", "__dict__", "getmembers"})
_HOOKED = ("__getattribute__", "__setattr__", "__delattr__")
_SMALL_ARRAY = (
    2**16
)  # Without jit, a larger one would be copied at every call, just to see a write.
# A user's subclass of one of these is opaque, but for its attributes.
_VALUES = (Enum, int, float, complex, str, bytes, np.ndarray, BaseException)
# The attributes of these packages' objects are caches, buffers and locks, and none of their value.
_PLUMBING = frozenset({"asyncio", "builtins", "functools", "logging", "threading", "typing"})
_OWN_DICT = ("attributes", None)
_CURRENT_VALUE = methodcaller("get", MISSING)


@cache
def _item_at(index: int) -> Callable[[Any], Any]:
    """One function for each index, so that equal edges are equal."""
    return lambda items: items[index] if -len(items) <= index < len(items) else MISSING


def _modules_named(line: Line, scope: dict[str, Any]) -> set[str]:
    """The full names of all that a line may import."""
    names = {*line.imports, *(line.texts if "import_module" in line.words else ())}
    parts = (scope.get("__package__") or "").split(".")
    packages = [".".join(parts[:n]) for n in range(len(parts) + 1)]
    return {f"{package}.{name}".strip(".") for package in packages for name in names}


def _is_writable(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        base = value.base
        # A read-only array may be on the memory of a file, or of another library.
        is_borrowed = not isinstance(base, np.ndarray | bytes | None)
        return value.flags.writeable or is_borrowed or _is_writable(base)
    return isinstance(value, bytearray | array | memoryview | mmap | ctypes.Array)


def _may_change(value: Any) -> bool:
    """Whether an object that we cannot take apart is another library's, and no mere value."""
    cls = type(value)
    is_value = cls.__eq__ is not object.__eq__ and cls.__hash__ is not None
    is_followed = issubclass(cls, (Opaque, *weakref.ProxyTypes)) or hasattr(cls, "__dlpack__")
    return not (is_value or is_followed or package_of(value) == "frazil")


def _is_stored(value: Any, name: str) -> bool:
    """Whether the attribute is data, and not a method or a new object at each access."""
    try:
        found = fetch_attribute(value, name)
        return type(found) is not MethodType and is_same(found, fetch_attribute(value, name))
    except Exception:  # The function will meet it too, if it reads the attribute.
        return False


def class_attribute(cls: type, name: str) -> Any:
    for base in cls.__mro__:
        if name in vars(base):
            return vars(base)[name]
    return MISSING


class Reach:
    """Unless it `is_exact`, only the writes must be complete, and not what was read."""

    def __init__(self, is_jit: bool, is_exact: bool) -> None:
        self.is_jit, self.is_exact = is_jit, is_exact or is_jit
        self._reflected: set[str] = set()  # The texts on lines that use getattr and its kin.
        self.stores: set[str] = set()  # The names that the lines so far have set.
        self.nodes: dict[int, Node] = {}  # By the address of each object, atoms aside.
        self.roots: dict[int, Node] = {}  # Those that the function reaches by identity.
        self.sources = Sources()
        self.caches: list[tuple[Node, Unchanged]] = []  # Users' functions with an `lru_cache`.
        self._uses: defaultdict[str, set[Use]] = defaultdict(set)
        self._named: defaultdict[str, list[Node]] = defaultdict(list)
        self._words: set[str] = set()
        self._open: list[Node] = []  # Modules and classes, of which any word may be an attribute.
        self._ran: set[int] = set()  # The addresses of code.
        # Functions whose code has not run, each with the class and name that make it a method.
        self._waiting: defaultdict[int, list[tuple[Any, ...]]] = defaultdict(list)
        self._cells: defaultdict[str, list[CellType]] = defaultdict(list)  # That no line has named.
        self._cell_names: set[str] = set()
        self._imports: set[str] = set()  # Modules that a line imports, until they are there.
        self._pending: list[tuple[Node, Use]] = []
        # Objects whose state is in C: those that the code names, and those that it only passes on.
        self._native: list[Node] = []
        self._passed_native: list[Node] = []

    def _on_node(self, node: Node) -> None:
        """Is told of each class and instance that is met."""
        raise NotImplementedError

    def unchecked_state(self) -> str | None:
        """The name of something with state in C that the function has used, if there is one."""
        passed = (n for n in self._passed_native if native_members(type(n.value)) & self._words)
        node = next(chain(self._native, passed), None)
        return f"the state of {node.label} (a {type(node.value).__name__})" if node else None

    # Adding to the graph. Nothing is followed until `_work` is called.

    def _root(self, value: Any, label: str) -> Node:
        self.roots[id(value)] = node = self._meet(value, label)
        return node

    def _edge(self, node: Node, edge: Edge, value: Any, label: str) -> Node:
        if edge not in node.edges:
            node.edges[edge] = self._meet(value, label)
        return node.edges[edge]

    def _entry(self, node: Node, key: str, label: str) -> Node:
        return self._edge(node, ("item", key), node.entries.get(key, MISSING), label)

    def _attribute(self, node: Node, name: str) -> Node:
        label = node.label if node.kind is CellType else f"{node.label}.{name}"
        return self._edge(node, ("attribute", name), fetch_attribute(node.value, name), label)

    def _own_dict(self, node: Node) -> Node:
        if (own := node.edges.get(_OWN_DICT)) is None:
            own = self._edge(node, _OWN_DICT, own_dict(node.value), type(node.value).__name__)
            own.assigned = own.assigned or set()
        return own

    def _follow(self, node: Node, name: str | None = None) -> None:
        """Applies what the code does with this name, now and later. Without one, anything."""
        if type(node.value) in ATOMS or node.value is MISSING:
            return
        if name is None:
            self._pending.append((node, WHOLE))
            return
        self._named[name].append(node)
        self._pending += [(node, use) for use in self._uses[name]]
        if node.kind is None:
            self.sources.note_name(node.value, node.label, name)
            # PyTorch's count of writes misses those through `.data` and through shared memory.
            if self.is_jit and is_foreign(node.value) and getattr(node.value, "is_cpu", False):
                self._read_foreign(node)

    def _read_foreign(self, node: Node) -> None:
        # An array that DLPack refuses, such as a sparse one, has no memory to share.
        with suppress(BufferError, RuntimeError, TypeError):
            node.contents = node.contents or contents(node.value)

    def _follow_class_attribute(self, node: Node, attribute: str, name: str | None) -> None:
        member = class_attribute(node.value, attribute)
        # Any other descriptor makes a new object at each access.
        is_stable = type(member) is FunctionType or not hasattr(type(member), "__get__")
        if is_stable and not attribute.startswith("__"):
            self._follow(self._attribute(node, attribute), name)

    def _meet(self, value: Any, label: str) -> Node:
        cls = type(value)
        if cls in ATOMS or value is MISSING:
            return Node(value, label)
        if id(value) in self.nodes:
            return self.nodes[id(value)]
        self.nodes[id(value)] = node = Node(value, label)
        await_writes(value)
        if node.kind in CONTAINERS:
            node.items = items_of(value, node.kind)
            node.entries = dict(node.kind.items(value)) if node.kind in DICTS else {}
        elif node.kind in _PARTS:
            for name in _PARTS[node.kind]:
                self._follow(self._attribute(node, name))
        elif node.kind is FunctionType:
            self._meet_function(value)
        elif issubclass(cls, type):
            self._meet_class(node)
        elif node.kind in (None, MappingProxyType):
            self._meet_opaque(node)
        if self.is_jit and not node.kind and (read := setting_reader(value)):
            self.roots[id(value)] = node
            self._edge(node, ("call", read), read(value), label)
        if node.kind and cls is not node.kind:
            if id(cls) not in self.roots:
                self._root(cls, cls.__name__)
            self._on_node(node)
        return node

    def _meet_function(self, function: FunctionType, *place: Any) -> None:
        if id(function.__code__) in self._ran:
            self._read_function(function, *place)
        else:
            self._waiting[id(function.__code__)].append((function, *place))

    def _meet_class(self, node: Node) -> None:
        cls = node.value
        node.label, node.is_settable = cls.__name__, True
        self._on_node(node)
        if is_library(cls.__module__):
            return
        self._follow(node)
        # A member can be had by its value or in a loop, without its name.
        for member in cls if issubclass(cls, Enum) else ():
            if type(member.value) not in ATOMS or any(key[-1] != "_" for key in vars(member)):
                self._root(member, str(member))
        if not is_library(type(cls).__module__):
            self._root(type(cls), type(cls).__name__)
        # Operators, properties and super() call methods without touching an attribute.
        for base in cls.__mro__:
            for name, member in list(vars(base).items()) if not is_library(base.__module__) else ():
                wrapped = gc.get_referents(member) if hasattr(type(member), "__get__") else ()
                for function in [member] if type(member) is FunctionType else wrapped:
                    if type(function) is FunctionType:
                        self._meet_function(function, base, name)

    def _meet_opaque(self, node: Node) -> None:
        value, held = node.value, []
        if type(value) in weakref.ProxyTypes:
            with suppress(ReferenceError):
                self._follow(self._root(value.__repr__.__self__, node.label))
            return
        self.sources.meet(value, node.label)
        if asks_the_system(value):
            self._native.append(node)
        if isinstance(value, BuiltinMethodType | MethodWrapperType):
            if not isinstance(value.__self__, ModuleType | type | None):
                self._follow(owner := self._attribute(node, "__self__"))
                if native_members(type(owner.value)):
                    self._pending.append((owner, ("attribute", value.__name__)))
                self.sources.note_name(value.__self__, node.label)
        elif isinstance(value, MappingProxyType | MappingView):
            held = gc.get_referents(value)
        elif isinstance(value, weakref.ref):
            held = [value()]
        elif isinstance(value, CACHED_FUNCTION):
            held = held_by_cache(value)
            if self.is_jit and not is_library(getattr(value, "__module__", None)):
                self.caches.append((node, Unchanged(value)))
        elif isinstance(value, np.ndarray) and hasattr(value, "_mask"):
            self._follow(self._attribute(node, "_mask"))
        elif isinstance(value, _VALUES) and not is_library(type(value).__module__):
            held = [type(value)]
            if own_dict(value) is not None:
                self._follow(self._own_dict(node))
        for x in held:
            self._follow(self._root(x, node.label))

    # Code that begins to run.

    def _read_line(self, line: Line, scope: dict[str, Any]) -> None:
        self.stores |= line.stores | (line.words & {"setattr"})
        for name, uses in line.uses.items():
            new = uses - self._uses[name]
            self._pending += [(node, use) for use in new for node in self._named[name]]
            self._uses[name] |= new
        if is_reflective := not line.words.isdisjoint(_REFLECTION):
            self._reflected |= line.texts
        if not line.words <= self._words or line.stores or is_reflective:
            self._words |= line.words
            for node in self._open:
                self._read_words(node)
        for name in line.globals:
            if name in scope or not hasattr(builtins, name):
                self._follow(self._entry(self._root(scope, ""), name, name), name)
        if line.takes_any_global:
            self._follow(self._root(scope, ""))
        self._cell_names.update(line.cells)
        for name in line.cells:
            for cell in self._cells.pop(name, ()):
                self._read_cell(cell, name, name)
        if line.imports or "import_module" in line.words:
            self._imports.update(_modules_named(line, scope))
        for name in self._imports & sys.modules.keys() if self._imports else ():
            self._imports.remove(name)
            self._follow(self._root(sys.modules[name], name))
        if "getenv" in line.words:
            self._follow(self._root(os.environ, "os.environ"))

    def _note_run(self, code: object) -> None:
        self._ran.add(id(code))
        for waiting in self._waiting.pop(id(code), ()):
            self._read_function(*waiting)

    def _read_cell(self, cell: CellType, label: str, name: str | None) -> None:
        node = self._root(cell, label)
        node.is_settable = True
        self._follow(self._attribute(node, "cell_contents"), name)

    def _read_function(self, function: FunctionType, cls: Any = None, member: str = "") -> None:
        is_users = not is_library(function.__globals__.get("__name__"))
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for name, cell in cells:
            if not is_users or name in self._cell_names:
                self._read_cell(cell, name, name if is_users else None)
            else:
                self._cells[name].append(cell)
        if not is_users:
            return
        node = self._root(function, function.__name__)
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            if getattr(function, name) and (self.is_exact or name != "__code__"):
                self._follow(self._attribute(node, name))
        if cls is not None and member not in _HOOKED:
            (members,) = gc.get_referents(vars(cls))
            self._entry(self._root(members, cls.__name__), member, f"{cls.__name__}.{member}")

    def _read_words(self, node: Node) -> None:
        """For a module or class that is passed around: whatever the code may take from it."""
        value = node.value
        is_module = isinstance(value, ModuleType)
        is_users = not is_library(value.__name__ if is_module else value.__module__)
        holders = (
            [value] if is_module else [c for c in value.__mro__ if not is_library(c.__module__)]
        )
        names = {name for holder in holders for name in vars(holder)}
        if is_users and not self._words.isdisjoint(_REFLECTION):
            data = (n for n in names if not callable(getattr(value, n, None)))
            names = {*data, *self._reflected, *(self._words & names)}
        else:
            names &= self._words
        # As in `type(self).last = x`.
        names |= (
            self.stores if is_users and not self._words.isdisjoint(("type", "__class__")) else set()
        )
        self._pending += [(node, ("attribute", name)) for name in names if name[:2] != "__"]
        for base in holders[1:] if "super" in self._words and not is_module else ():
            self._root(base, base.__name__)

    # Following.

    def _work(self) -> None:
        while self._pending:
            node, use = self._pending.pop()
            if use not in node.uses:
                node.uses.add(use)
                if node.kind is not object and node.kind is not Tensor:
                    self._apply(node, use)

    def _apply_to_container(self, node: Node, use: Use) -> None:
        cls, (how, detail) = type(node.value), use
        if node.uses & APPENDS and not node.uses <= APPENDS:
            self._read_items(node, WHOLE)  # An append moves what the other use finds.
        elif use == LENGTH and cls in CONTAINERS:
            self._edge(node, ("call", len), len(node.entries or node.items), node.label)
        elif cls in DICTS and how in ("item", "get"):
            entry = self._entry(node, detail, f"{node.label}[{detail!r}]")
            self._follow(entry, detail if how == "item" else None)
        elif (
            cls in (list, tuple) and how == "index" and -len(node.items) <= detail < len(node.items)
        ):
            self._follow_index(node, detail, node.items[detail])
        elif cls in CONTAINERS and how == "each":
            self._read_items(node, detail)
        elif not (cls in (list, deque) and use in APPENDS):
            self._read_items(node, WHOLE)

    def _follow_index(self, node: Node, index: int, item: Any) -> None:
        edge = "call", _item_at(index)
        self._follow(self._edge(node, edge, item, f"{node.label}[{index}]"))

    def _apply_to_array(self, node: Node, use: Use) -> None:
        value, (how, detail) = node.value, use
        if use == LENGTH:
            self._edge(node, ("call", len), len(value), node.label)
        elif use in _ARRAY_LAYOUT:
            self._follow(self._attribute(node, detail))
        elif how == "index" and np.ndim(value) and -len(value) <= detail < len(value):
            self._follow_index(node, detail, value[detail])
        elif node.contents is None and (self.is_jit or np.asarray(value).nbytes < _SMALL_ARRAY):
            node.contents = contents(value)
            for item in value.flat if getattr(value, "dtype", None) == np.dtype(object) else ():
                self._follow(self._root(item, f"an item of {node.label}"))

    def _apply(self, node: Node, use: Use) -> None:
        value, (how, name) = node.value, use
        cls = type(value)
        if node.kind in CONTAINERS:
            self._apply_to_container(node, use)
        elif _is_writable(value):
            self._apply_to_array(node, use)
        elif issubclass(cls, ModuleType | type):
            self._apply_to_namespace(node, use)
        elif cls is ContextVar:
            edge = "call", _CURRENT_VALUE
            self._follow(self._edge(node, edge, _CURRENT_VALUE(value), node.label))
        elif cls in (SimpleNamespace, FunctionType) or issubclass(cls, threading.local):
            if how == "attribute" and not name.startswith("__"):
                node.is_settable = True
                self._follow(self._attribute(node, name), name)
            elif issubclass(cls, threading.local):
                self._pending += [(node, ("attribute", text)) for text in self._reflected]
            elif cls is SimpleNamespace or (cls is FunctionType and "getattr" in self._words):
                self._follow(self._own_dict(node))
        elif self.is_jit and node.kind is None and _may_change(value):
            self._apply_to_opaque(node, use)

    def _apply_to_opaque(self, node: Node, use: Use) -> None:
        value, (how, name) = node.value, use
        if how == "attribute" and not name.startswith("__") and _is_stored(value, name):
            node.is_settable = True
            self._follow(self._attribute(node, name), name)
        elif not hasattr(value, "write"):
            if own_dict(value) and package_of(value) not in _PLUMBING:
                self._follow(self._own_dict(node))
            if members := native_members(type(value)):
                is_named = any(node in nodes for nodes in self._named.values())
                is_used = use != WHOLE or is_named or "__getitem__" in members
                (self._native if is_used else self._passed_native).append(node)

    def _read_items(self, node: Node, use: Use) -> None:
        if not node.is_whole and not ATOMS.issuperset(map(type, node.items)):
            keys: Iterable[Any] = range(len(node.items))
            if node.kind in DICTS:
                keys = [key if type(key) in ATOMS else ... for key in node.items[::2] for _ in "kv"]
            step = "{}[{!r}]" if node.assigned is None else "{}.{}"
            node.children = [
                self._meet(item, step.format(node.label, key))
                for key, item in zip(keys, node.items, strict=True)
                if self.is_exact or not (type(item) in ATOMS or isinstance(item, Tensor))
            ]
        node.is_whole = True
        self._pending += [(child, use) for child in node.children if id(child.value) in self.nodes]

    def _apply_to_namespace(self, node: Node, use: Use) -> None:
        value, (how, name) = node.value, use
        if how != "attribute":
            self._open.append(node)
            self._read_words(node)
        elif isinstance(value, type):
            self._follow_class_attribute(node, name, name)
        else:
            # A module may load an attribute on its first use, which is not the function's write.
            is_lazy = name not in vars(value) and hasattr(value, name)
            scope = self._root(vars(value), value.__name__)
            if name in vars(value) and (is_lazy or is_library(value.__name__)):
                scope.entries[name] = vars(value)[name]
            self._follow(self._entry(scope, name, f"{node.label}.{name}"), name)
