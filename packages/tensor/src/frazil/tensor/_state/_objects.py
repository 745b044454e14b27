"""The one walker of Python objects: what each holds, and how to make another like it.

Nothing here runs a method that a user's class defines.
"""

import gc
import os
import sys
import threading
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from functools import lru_cache, partial
from itertools import chain
from types import (
    BuiltinFunctionType,
    CellType,
    FrameType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    TracebackType,
)
from typing import Any, Literal, TypeVar

import numpy as np

from .._native import Tensor
from ._bytecode import analyse

_T = TypeVar("_T")

MISSING: Any = object()
CACHED_FUNCTION = type(lru_cache(len))
ATOMS = frozenset({type(None), bool, int, float, str, bytes})
DICTS = frozenset({dict, OrderedDict, defaultdict})
MUTABLE = DICTS | {list, set, deque}
CONTAINERS = MUTABLE | {tuple, frozenset}
# These are made from their items, and cannot be filled afterwards.
FIXED = frozenset({tuple, frozenset, MappingProxyType, MethodType, partial, FunctionType})
_KINDS = CONTAINERS | FIXED | {object, SimpleNamespace, CellType, Tensor}

_LIBRARIES = frozenset({"frazil", "numpy", "jax", "jaxlib", "torch"})
_STANDARD_FOLDER = os.path.dirname(os.__file__)
# The parts of those libraries whose classes only hold what users put in them.
_HOLDERS = frozenset(
    {"argparse", "collections", "configparser", "contextlib", "functools", "os", "types", "weakref"}
)
# The objects of these packages lead to all of a program, or to nothing of a user's.
_CLOSED = frozenset(
    {"asyncio", "logging", "multiprocessing", "threading", "_thread", "_io", "typing"}
)
_CLOSED |= _LIBRARIES - {"numpy"}
_MIXINS = frozenset({"abc", "collections.abc", "typing"})
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9


class Opaque:
    """Marks one of our classes as not to be looked into."""

    __slots__ = ()


class Attachments(tuple[Any, ...]):
    """What a module calls but does not own, as its hooks. No tensor there is one of its leaves."""

    __slots__ = ()


def per_class(function: Callable[[type], _T]) -> Callable[[type], _T]:
    return lru_cache(maxsize=4096)(function)


@lru_cache(maxsize=4096)
def is_library(module: str | None) -> bool:
    """Whether the module of this name keeps no state of the user's in its globals."""
    package = str(module).partition(".")[0]
    # A user's own module may have the name of a standard one.
    file = getattr(sys.modules.get(package), "__file__", None) or _STANDARD_FOLDER
    is_standard = package in sys.stdlib_module_names and file.startswith(_STANDARD_FOLDER)
    return is_standard or package in _LIBRARIES


def is_python_class(cls: type) -> bool:
    return cls.__flags__ & (_IMMUTABLE_TYPE | _HEAP_TYPE) == _HEAP_TYPE


def metaclass_of(cls: type) -> Any:
    """The built-in one, whose methods run no code of a user's."""
    return type(Tensor) if issubclass(cls, Tensor) else type


@per_class
def kind_of(cls: type) -> type | None:
    """The built-in type that an instance is one of, or None if we cannot see its contents."""
    if cls is object or issubclass(cls, Opaque | Enum):
        return None
    for base in cls.__mro__:
        module = base.__module__
        if base in _KINDS:
            return base
        if base is not cls and module in _MIXINS:
            continue
        is_native = isinstance(vars(base).get("__new__"), BuiltinFunctionType)
        # A user's subclass of Thread or of PyTorch's Dataset has attributes like any other.
        is_open = (
            module in _HOLDERS
            or str(module).startswith("frazil.tensor")
            or not is_library(cls.__module__)
        )
        if is_native or not is_python_class(base) or (is_library(module) and not is_open):
            break
    return None


@per_class
def slots_of(cls: type) -> dict[str, MemberDescriptorType]:
    members = (vars(base).items() for base in cls.__mro__ if "__slots__" in vars(base))
    return {
        name: member
        for name, member in chain.from_iterable(members)
        if isinstance(member, MemberDescriptorType)
    }


def own_dict(value: Any) -> dict[str, Any] | None:
    try:
        found: dict[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return found


def attribute(value: Any, name: str) -> Any:
    """`getattr` for a slot, a cell's contents and the like, or MISSING if it is empty."""
    try:
        return object.__getattribute__(value, name)
    except (AttributeError, ValueError):
        return MISSING


@per_class
def _attribute_reader(cls: type) -> Callable[[Any], dict[str, Any]]:
    slots = slots_of(cls)
    own = next((vars(base)["__dict__"] for base in cls.__mro__ if "__dict__" in vars(base)), None)
    if not slots and type(own) is GetSetDescriptorType and not issubclass(cls, type):
        return own.__get__
    if not slots and not cls.__dictoffset__:
        return lambda _: {}

    def read(value: Any) -> dict[str, Any]:
        filled = {name: x for name in slots if (x := attribute(value, name)) is not MISSING}
        return (own_dict(value) or {}) | filled if slots else own_dict(value) or {}

    return read


def attributes_of(value: Any) -> dict[str, Any]:
    """Those of its own dict and of its slots. Do not change the result."""
    return _attribute_reader(type(value))(value)


def set_attributes(value: Any, attributes: dict[str, Any]) -> None:
    if slots := slots_of(type(value)):
        for name in slots.keys() & attributes.keys():
            slots[name].__set__(value, attributes[name])
        attributes = {name: x for name, x in attributes.items() if name not in slots}
    if attributes:
        object.__getattribute__(value, "__dict__").update(attributes)


def items_of(value: Any, kind: Any) -> list[Any]:
    """What it holds besides attributes. A dict gives each key and then its value."""
    if kind in DICTS:
        return list(chain.from_iterable(kind.items(value)))
    if kind in CONTAINERS:
        return list(kind.__iter__(value))
    if kind is FunctionType:
        return [value.__closure__, value.__defaults__, value.__kwdefaults__]
    if kind is CellType:
        return [x for x in [attribute(value, "cell_contents")] if x is not MISSING]
    if kind is MappingProxyType:
        return gc.get_referents(value)
    if kind is MethodType:
        return [value.__func__, value.__self__]
    return [value.func, value.args, value.keywords] if kind is partial else []


def origin_of(value: Any, kind: type) -> Any:
    """What `make` needs besides the class and the items."""
    if kind is FunctionType:
        return value
    return value.default_factory if kind is defaultdict else value.maxlen if kind is deque else None


def make(cls: Any, kind: Any, origin: Any, items: Sequence[Any]) -> Any:
    """A new object without attributes. Unless its kind is FIXED it is empty: see `fill`."""
    if kind is FunctionType:
        closure, defaults, keyword_defaults = items
        function = FunctionType(
            origin.__code__, origin.__globals__, origin.__name__, defaults, closure
        )
        function.__kwdefaults__ = keyword_defaults
        return function
    if kind is partial:
        return partial.__new__(cls, items[0], *items[1], **items[2])
    if kind in FIXED:
        return kind.__new__(cls, items) if kind in CONTAINERS else kind(*items)
    new = kind.__new__(cls)
    if origin is not None:
        kind.__init__(new, *([origin] if kind is defaultdict else [(), origin]))
    return new


def fill(value: Any, kind: Any, items: Sequence[Any]) -> None:
    """Replaces the items of an object whose kind is not FIXED."""
    for function, *arguments in steps_to_fill(value, kind, items):
        function(*arguments)


def steps_to_fill(value: Any, kind: Any, items: Sequence[Any]) -> list[tuple[Any, ...]]:
    """`fill`, as calls of built-in functions."""
    if kind in DICTS:
        pairs = zip(items[::2], items[1::2], strict=True)
        return [(kind.clear, value), *((kind.__setitem__, value, k, x) for k, x in pairs)]
    if kind in MUTABLE:
        return [(kind.clear, value), (set.update if kind is set else kind.extend, value, items)]
    return [(setattr, value, "cell_contents", x) for x in items]


def class_members(cls: type) -> dict[str, Any]:
    """The data that a class and its bases hold, leaving out those of libraries."""
    own = (vars(base) for base in reversed(cls.__mro__) if not is_library(base.__module__))
    members = (pair for held in own for pair in held.items() if not pair[0].startswith("__"))
    return {name: x for name, x in members if not hasattr(type(x), "__get__")}


def referents(value: Any) -> list[Any]:
    """What an object that has no kind holds, as the function in an `np.vectorize`."""
    cls = type(value)
    is_closed = str(cls.__module__).partition(".")[0] in _CLOSED
    if is_closed or issubclass(cls, (Opaque, FrameType, TracebackType)):
        return []
    return [x for x in gc.get_referents(value) if not issubclass(type(x), type | ModuleType)]


def _is_state(value: Any) -> bool:
    return getattr(type(value), "_is_state", False) is True


def _module_data(module: ModuleType) -> Iterable[Any]:
    """Of an imported module, only state and plain holders: the rest leads to all of a program."""
    scope = vars(module)
    name = scope.get("__name__")
    if sys.modules.get(str(name)) is not module:
        return [x for key, x in scope.items() if key != "__builtins__"]
    data = () if is_library(name) else (x for key, x in scope.items() if key[:2] != "__")
    return [x for x in data if _is_state(x) or kind_of(type(x)) in (*CONTAINERS, SimpleNamespace)]


def _glimpsed(value: Any, with_globals: bool) -> Iterable[Any]:
    """What an object refers to, though `make` could not put anything else in its place."""
    if issubclass(type(value), np.ndarray):
        return value.flat if value.dtype == object else ()
    if type(value) is FunctionType:
        is_users = with_globals and not is_library(value.__globals__.get("__name__"))
        names = analyse(value.__code__).all_globals if is_users else ()
        named = map(value.__globals__.get, names)
        return [x for x in named if _is_state(x)]
    cls = type(value)
    if cls is weakref.ref:
        return [value()] if with_globals else ()
    if issubclass(cls, ModuleType):
        return _module_data(value)
    if issubclass(cls, type):
        return class_members(value).values()
    if issubclass(cls, threading.local):
        return vars(value).values()
    if issubclass(cls, defaultdict):
        return [value.default_factory]
    hidden = [] if kind_of(cls) else referents(value)
    return [cls, *hidden] if is_python_class(cls) else hidden


def find(
    root: Any,
    classes: Any,
    *,
    depth: Literal["parts", "glimpses", "globals"] = "parts",
    plain_tensors: bool = False,
    seen: dict[int, Any] | None = None,
) -> Iterator[Any]:
    """The instances of `classes` that `root` is or holds, not counting those inside another.

    Beyond the parts of objects it can look into arrays, classes, Python's modules and all else, and
    beyond those at weak references, and the modules and parameters that functions name as globals.
    """
    pending, seen = [root], {} if seen is None else seen
    while pending:
        value = pending.pop()
        if issubclass(cls := type(value), classes):
            yield value
        elif id(value) not in seen and ((kind := kind_of(cls)) or depth != "parts"):
            seen[id(value)] = value
            parts = [*items_of(value, kind), *attributes_of(value).values()] if kind else []
            parts += _glimpsed(value, depth == "globals") if depth != "parts" else ()
            # The garbage collector knows, at no cost, what can hold no instance of a Python class.
            pending += parts if plain_tensors else filter(gc.is_tracked, parts)


def holds(root: Any, classes: Any, test: Callable[[Any], object] | None = None) -> bool:
    """Whether `find` has a result that passes the test. With one, plain tensors are found too."""
    found = find(root, classes, plain_tensors=test is not None)
    return any(test is None or test(x) for x in found)
