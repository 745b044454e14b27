"""Finds the objects that a dataset can reach, through attributes, containers and functions.

The loader uses them to decide what to copy for each worker, and whether workers may run together.
Unlike the walker of `_state`, this one looks only at the ends of long containers, which hold data.
"""

import dis
import functools
import gc
import heapq
import io
import mmap
import random
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from inspect import getattr_static
from itertools import count, islice
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from .._native import Tensor
from .._state import Stateful
from .._state._objects import attributes_of
from ._datasets import Dataset

# An attribute or variable is (".", name), and an item ("[]", key).
Parts = dict[tuple[str, Any], Any]

_PLAIN = (type(None), int, float, complex, str, bytes, np.generic)
_CONTAINERS = (list, tuple, dict, deque)
_LOCKING = ("threading", "_thread", "multiprocessing.synchronize")
# Modules whose objects never change, or are made for use by several threads.
_SAFE = (*_LOCKING, "queue", "_queue", "logging", "_operator", "operator", "_struct", "weakref")
_CONSTANT = ("dtype", "DType", "ellipsis", "SeedSequence")
_WRAPPERS = (
    functools.partial,
    type(functools.cache(min)),
    BuiltinMethodType,
    property,
    staticmethod,
    classmethod,
)
# What is one of more than _MANY items is data, of which a container's ends are a fair sample.
# No more of it is looked at once there are _MOST nodes.
_MANY, _ENDS, _MOST = 256, 2, 1000


class Kind(Enum):
    """What an object is, as far as copying it for a worker goes."""

    COPYABLE = auto()  # A copy can be given other parts.
    FIXED = auto()  # Its parts can be seen, but not replaced.
    ARRAY = auto()
    FILE = auto()
    GENERATOR = auto()
    OPAQUE = auto()  # A native object, whose state cannot be seen.


@dataclass(eq=False)
class Node:
    """An object that was reached, its parts, and the parent and key that first led to it."""

    value: Any
    kind: Kind
    parts: Parts
    parent: "Node | None"
    key: tuple[str, Any]

    def __str__(self) -> str:
        """The way to it, as in `dataset.files[0]`."""
        how, name = self.key
        if self.parent is None or self.parent.parent is None:
            return str(name)
        if isinstance(self.parent.value, FunctionType):
            return f"{name} in {self.parent.value.__qualname__}"
        steps = {".": f".{name}", "[]": f"[{name!r:.40}]"}
        return f"{self.parent}{steps.get(how, '')}"


@functools.cache
def _is_users(module: str | None) -> bool:
    package = str(module).partition(".")[0]
    file = getattr(sys.modules.get(str(module)), "__file__", None) or ""
    return (
        package not in sys.stdlib_module_names and package != "frazil" and "-packages" not in file
    )


def is_dataset(value: Any) -> bool:
    """Ours, or a user's subclass of another library's."""
    cls = type(value)
    named = any(base.__name__ == "Dataset" for base in cls.__mro__)
    return issubclass(cls, Dataset) or (named and _is_users(cls.__module__))


def _is_lock(value: Any) -> bool:
    cls = type(value)
    return cls.__module__ in _LOCKING and (hasattr(cls, "acquire") or hasattr(cls, "wait"))


def _is_native(cls: type) -> bool:
    """Whether its instances hold more than their attributes."""
    made = any(isinstance(vars(c).get("__new__"), BuiltinMethodType) for c in cls.__mro__[:-1])
    return made or not (cls.__dictoffset__ or hasattr(cls, "__slots__") or cls is object)


def _attributes(value: Any) -> Parts:
    # Copied first, since another worker may be adding to them.
    parts: Parts = {(".", name): item for name, item in attributes_of(value).copy().items()}
    return parts | {("class", 0): type(value)} if _is_users(type(value).__module__) else parts


def _holds_sources(container: Any) -> bool:
    first = next(iter(container.values() if isinstance(container, dict) else container), None)
    return isinstance(first, io.IOBase) or is_dataset(first)


def _items(container: Any, limit: int) -> tuple[Parts, bool]:
    """And whether they are all of them."""
    size, keyed = len(container), isinstance(container, dict)
    whole = size <= max(limit, 2 * _ENDS) or _holds_sources(container)
    pairs: Iterable[tuple[Any, Any]]
    if whole:
        pairs = list(dict.items(container) if keyed else enumerate(container))
    elif keyed:
        pairs = [*islice(container.items(), _ENDS), *islice(reversed(container.items()), _ENDS)]
    else:
        pairs = [(i, container[i]) for i in (*range(_ENDS), *range(size - _ENDS, size))]
    return {("[]", key): item for key, item in pairs}, whole


@functools.lru_cache(maxsize=1024)
def _dotted_names(code: CodeType) -> list[list[str]]:
    """The globals and captured variables that the code uses, each with the attributes after it."""
    names: list[list[str]] = []
    last: list[str] = []
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_DEREF"):
            names.append(last := [instruction.argval])
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            last.append(instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            last = []
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return names + [name for nested in inner for name in _dotted_names(nested)]


def _captured(function: FunctionType) -> Parts:
    if not _is_users(function.__globals__.get("__name__")):
        return {("wrapped", 0): vars(function).get("__wrapped__")}
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    # A cell that is still empty has no referent.
    closure = {name: value for name, cell in cells for value in gc.get_referents(cell)}
    parts: Parts = {(".", name): value for name, value in closure.items()}
    for name, *attributes in _dotted_names(function.__code__):
        value = closure.get(name, function.__globals__.get(name))
        own = True
        while isinstance(value, ModuleType) and attributes:
            own = _is_users(value.__name__)
            name, value = f"{name}.{attributes[0]}", vars(value).get(attributes.pop(0))
        # A library's constants, such as its dtypes, are no state of the dataset.
        if own or callable(value):
            parts[".", name] = value
    defaults = {"a default": function.__defaults__, "a keyword's default": function.__kwdefaults__}
    return parts | {(".", name): value for name, value in defaults.items()}


def _members(cls: type) -> Parts:
    bases = [base for base in reversed(cls.__mro__) if _is_users(base.__module__)]
    return {
        (".", name if base is cls else f"{base.__name__}.{name}"): member
        for base in bases
        for name, member in list(vars(base).items())
        # What only the constructor names, it has used or stored.
        if name not in ("__init__", "_abc_impl") and (name[:2] != "__" or callable(member))
    }


def _referents(value: Any, limit: int) -> Parts:
    found = _items(gc.get_referents(value), limit)[0].values()
    return {("referent", id(item)): item for item in found}


def _look(value: Any, limit: int) -> tuple[Kind, Parts]:
    cls = type(value)
    users = _is_users(cls.__module__)
    if issubclass(cls, _CONTAINERS):
        parts, whole = _items(value, limit)
        if users:
            return Kind.FIXED, parts | _attributes(value)
        return Kind.COPYABLE if whole and cls in (list, tuple, dict) else Kind.FIXED, parts
    if cls is MethodType:
        return Kind.COPYABLE, {(".", "__func__"): value.__func__, (".", "__self__"): value.__self__}
    if cls is FunctionType:
        return Kind.FIXED, _captured(value)
    if issubclass(cls, type):
        return Kind.FIXED, _members(value)
    if issubclass(cls, _WRAPPERS):
        return Kind.FIXED, _referents(value, limit)
    if issubclass(cls, io.IOBase):
        # One that is only written, such as a log, has no rows to mix up.
        return Kind.FILE if not value.closed and value.readable() else Kind.FIXED, {}
    if cls in (random.Random, np.random.RandomState, np.random.Generator):
        shared = (random.random.__self__, np.random.random.__self__)  # type: ignore[attr-defined]
        return Kind.FIXED if value in shared else Kind.GENERATOR, {}
    if issubclass(cls, np.ndarray | Tensor | bytearray | memoryview | mmap.mmap):
        return Kind.ARRAY, {}
    if cls.__module__ in _SAFE or issubclass(cls, ModuleType | set | Enum):
        return Kind.FIXED, {}
    if not users and not is_dataset(value):
        if hasattr(cls, "__array_interface__"):
            # Pillow reads an image, or its next frame, only when that is needed.
            return Kind.FIXED, {(".", "fp"): getattr_static(value, "fp", None)}
        is_table = any(hasattr(cls, n) for n in ("__array__", "__arrow_c_stream__", "typecode"))
        # What is hashed by its value does not change.
        if is_table or cls.__hash__ not in (None, object.__hash__, Stateful.__hash__):
            return Kind.FIXED, {}
    if _is_native(cls) and cls is not SimpleNamespace:
        is_function = hasattr(cls, "__get__") or (callable(value) and hasattr(value, "__name__"))
        if is_function or cls.__eq__ is not object.__eq__ or cls.__name__ in _CONSTANT:
            return Kind.FIXED, {}
        inside = cls.__module__.partition(".")[0] in sys.stdlib_module_names
        return Kind.OPAQUE, _referents(value, limit) if inside else {}
    parts = _attributes(value)
    if not users and any(map(_is_lock, parts.values())):
        return Kind.FIXED, {}
    # A copy's __del__ would close what the original still uses.
    plain = not hasattr(cls, "__del__") and not any(
        getattr(c, "__slots__", ()) for c in cls.__mro__
    )
    ours = users or cls is SimpleNamespace or is_dataset(value)
    return Kind.COPYABLE if ours and plain else Kind.FIXED, parts


class Reach:
    """The nodes by the address of their values, the data last. `roots` is the first."""

    def __init__(self, roots: dict[str, Any]) -> None:
        self.roots = roots
        self.nodes: dict[int, Node] = {}
        # By the number of items that the value is one of, through all the containers around it.
        order = count(1)
        pending: list[tuple[int, int, Any, Node | None, Any]] = [(1, 0, roots, None, ("", ""))]
        while pending:
            peers, _, value, parent, key = heapq.heappop(pending)
            if peers > _MANY and len(self.nodes) >= _MOST:
                break
            if id(value) in self.nodes:
                continue
            node = self.nodes[id(value)] = Node(value, *_look(value, _MANY // peers), parent, key)
            if issubclass(type(value), _CONTAINERS) and not _holds_sources(value):
                peers *= max(len(value), 1)
            for key, part in node.parts.items():
                if not issubclass(type(part), _PLAIN):
                    heapq.heappush(pending, (peers, next(order), part, node, key))

    def holds_lock(self) -> bool:
        return any(_is_lock(node.value) for node in self.nodes.values())

    def waits(self) -> bool:
        """Whether the code may wait at a barrier, an event or a condition."""
        locks = (node.value for node in self.nodes.values() if _is_lock(node.value))
        called = self.mentions("wait") or self.mentions("wait_for")
        return called and any(hasattr(lock, "wait") for lock in locks)

    def mentions(self, attribute: str) -> bool:
        """Whether a function that was met uses an attribute of this name."""
        values = (node.value for node in self.nodes.values())
        return any(type(f) is FunctionType and attribute in f.__code__.co_names for f in values)

    def functions(self, *names: str) -> Iterator[Any]:
        """The functions of these names that the user's code may call."""
        for node in self.nodes.values():
            named = node.parent and isinstance(node.parent.value, FunctionType)
            if named and callable(node.value) and getattr(node.value, "__name__", "") in names:
                yield node.value
