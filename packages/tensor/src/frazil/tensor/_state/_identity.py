"""Lets a function that is being differentiated recognise a model's layers and parameters.

A stand-in has its original's hash and is equal to it, which serves `in`, `==` and dicts. Nothing
can serve `is` and `id`, so code that uses them is looked for, and is given the originals.
"""

import gc
from collections import deque
from collections.abc import Iterable, Mapping
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .._native import Tensor
from ._bytecode import GETS, analyse, steps_and_heights
from ._objects import (
    CONTAINERS,
    DICTS,
    attributes_of,
    is_library,
    items_of,
    kind_of,
    own_dict,
    referents,
)

# A search that meets more objects, or a longer container, assumes that it would have found a test.
_MAX_OBJECTS, _MAX_ITEMS = 2**10, 2**14
# The methods that run without being named.
_CALLED = frozenset({"__call__", "__contains__", "__getitem__", "__iter__", "forward"})

# By the address of each stand-in that is in use, in any thread.
_originals: dict[int, Any] = {}


def identity(value: Any) -> int:
    """The same for a module or parameter and its stand-ins: the address of the original's dict."""
    while id(value) in _originals:
        value = _originals[id(value)]
    return id(own_dict(value))


def identity_hash(value: Any) -> int:
    return identity(value) >> 4  # The low bits of an address are zero.


def stand_in_for(originals: Mapping[int, Any]) -> None:
    """Takes them by the address of each stand-in, which `retire` must be given before it dies."""
    _originals.update(originals)


def retire(stand_in: Any) -> None:
    """It may have been kept, so it gets its original's attributes, now and later."""
    object.__setattr__(stand_in, "__dict__", own_dict(_originals.pop(id(stand_in))))


def _start(heights: list[int], end: int) -> int:
    """Of the expression whose last step comes before `end`."""
    return next((i for i in range(end - 1, 0, -1) if heights[i - 1] < heights[end - 1]), 0)


@lru_cache(maxsize=4096)
def _identity_tests(code: CodeType) -> frozenset[str | None]:
    """For each `is`, the global that its right side is a part of, or None. `id` gives None too.

    Left out are tests against a constant, and of two parts of one object, as in `m.a is m.b`.
    """
    steps, heights = steps_and_heights(code)
    found: set[str | None] = set()
    for i, step in enumerate(steps):
        if (step.opname, step.argval) == ("LOAD_GLOBAL", "id"):
            found.add(None)
        elif step.opname == "IS_OP":
            middle = _start(heights, i)
            left, (right, *rest) = steps[_start(heights, middle)], steps[middle:i]
            is_within = left is not right and left.argval == right.argval and bool(rest)
            if right.opname != "LOAD_CONST" and not is_within:
                is_global = right.opname == "LOAD_GLOBAL" and all(s.opname in GETS for s in rest)
                found.add(right.argval if is_global else None)
    inner = (_identity_tests(c) for c in code.co_consts if isinstance(c, CodeType))
    return frozenset(found).union(*inner)


def _may_test_a_model(function: FunctionType) -> bool:
    """A comparison with a class, an enum's member or a sentinel does not count."""
    return any(
        name is None or kind_of(type(function.__globals__.get(name)))
        for name in _identity_tests(function.__code__)
    )


def _namespaces(value: Any) -> list[Mapping[str, Any]]:
    """Where its attributes are, apart from those of libraries."""
    if isinstance(value, ModuleType):
        return [] if is_library(vars(value).get("__name__")) else [vars(value)]
    return [vars(base) for base in value.__mro__ if not is_library(base.__module__)]


def _is_users(function: FunctionType, packages: set[str], of_layers: set[str]) -> bool:
    """Of installed packages only these count. That of the first function is added to `packages`."""
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    if is_library(package):
        return False
    if not packages:
        packages.add(package)
    return package in packages | of_layers or "-packages" not in function.__code__.co_filename


def _held(value: Any, kind: Any) -> Iterable[Any]:
    """What code can reach through an object without naming an attribute."""
    if kind is FunctionType:
        cells = gc.get_referents(*value.__closure__ or ())
        return *cells, value.__defaults__, value.__kwdefaults__
    if kind in CONTAINERS:
        items: Iterable[Any] = kind.values(value) if kind in DICTS else kind.__iter__(value)
        return items
    if kind:
        return type(value), *items_of(value, kind)
    return referents(value) if callable(value) or hasattr(type(value), "__get__") else ()


def may_test_identity(function: Any, *parts: Any) -> bool:
    """False only if no user's code that these lead to, by the names in it, has `is` or `id`."""
    pending, seen = deque((function, *parts)), set[int]()
    of_layers = {str(x.__module__).partition(".")[0] for x in parts if isinstance(x, type)}
    packages = set[str]()
    names, namespaces = set(_CALLED), list[Mapping[str, Any]]()
    while pending:
        value = pending.popleft()
        cls = type(value)
        kind: Any = kind_of(cls)
        if id(value) not in seen and kind is not Tensor:
            seen.add(id(value))
            is_long = kind in CONTAINERS and kind.__len__(value) > _MAX_ITEMS
            if is_long or len(seen) > _MAX_OBJECTS:
                return True
            if not kind and issubclass(cls, (type, ModuleType)):
                namespaces += _namespaces(value)
            else:
                pending += filter(gc.is_tracked, _held(value, kind))
                if kind and kind not in CONTAINERS and (attributes := attributes_of(value)):
                    namespaces.append(attributes)
            if cls is FunctionType and _is_users(value, packages, of_layers):
                if _may_test_a_model(value):
                    return True
                code = analyse(value.__code__)
                names |= code.all_attributes
                pending += map(value.__globals__.get, sorted(code.all_globals))
        if not pending and namespaces:
            named = (space[n] for space in namespaces for n in sorted(space.keys() & names))
            pending += [x for x in named if id(x) not in seen and _may_hold_code(x)]
    return False


def _may_hold_code(value: Any) -> bool:
    return gc.is_tracked(value) and not issubclass(type(value), Tensor)
