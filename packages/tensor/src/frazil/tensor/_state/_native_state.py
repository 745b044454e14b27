"""Tells which of the things that a traced function reaches have their state in C.

What a cheap call can read is checked before each jitted call. With anything else, such as a hash or
the pixels of a Pillow image, a trace serves one call.
"""

import builtins
import os
import sys
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any

from ._objects import is_python_class, per_class

# These packages' objects are values, locks or logs, or are followed in another way.
_FOLLOWED = {"frazil", "jax", "jaxlib", "numpy", "torch", "io", "random", "threading"}
_FOLLOWED |= {"collections", "contextvars", "functools", "operator", "re", "regex", "struct"}
_FOLLOWED |= {"asyncio", "pydantic_core", "thread", "types", "typing", "weakref", "zoneinfo"}
_QUERIES = ("access", "fstat", "getloadavg", "lstat", "readlink", "stat", "statvfs", "times")
_QUERY_ADDRESSES = frozenset(id(getattr(os, name)) for name in _QUERIES)
_SETTING_ADDRESSES = frozenset(map(id, (os.getcwd, os.getcwdb, os.getpid, os.getppid)))


@per_class
def native_members(cls: type) -> frozenset[str]:
    """The methods and properties by which an instance's state in C may be read or changed."""
    return frozenset(
        name
        for base in cls.__mro__
        if not _is_followed(base)
        for name, member in vars(base).items()
        if (name == "__getitem__" or not name.startswith("__")) and _is_native(base, member)
    )


def _is_followed(cls: type) -> bool:
    # An extension's class that names no module, as Pillow's, passes for a built-in one.
    if cls.__module__ == "builtins":
        return cls.__name__.islower() or hasattr(builtins, cls.__name__)
    return str(cls.__module__).partition(".")[0].lstrip("_") in _FOLLOWED


def _is_native(cls: type, member: Any) -> bool:
    if not is_python_class(cls):
        return hasattr(type(member), "__get__")
    # pybind11, nanobind and PyO3 make classes that look like Python's.
    return type(member).__name__ in ("instancemethod", "nb_method", "method_descriptor")


def asks_the_system(value: Any) -> bool:
    """Whether it is a function such as `os.stat`, which raises no audit event."""
    return id(value) in _QUERY_ADDRESSES


def _result_of(function: Callable[[], Any]) -> Any:
    return function()


def _decimal_context(_: Any) -> str:
    c = sys.modules["decimal"].getcontext()
    return f"{c.prec} {c.rounding} {c.Emin} {c.Emax} {c.capitals} {c.clamp} {c.traps}"


def setting_reader(value: Any) -> Callable[[Any], Any] | None:
    """A function of `value` that reads the setting of the process on which it depends, if any."""
    if id(value) in _SETTING_ADDRESSES:
        return _result_of
    owner = value if issubclass(type(value), type | BuiltinFunctionType) else type(value)
    is_decimal = owner.__module__ == "decimal" and "decimal" in sys.modules
    return _decimal_context if is_decimal else None
