"""Lets a function that is being differentiated recognise a model's layers and parameters.

A stand-in has its original's hash and is equal to it, which serves `in`, `==` and dicts. Nothing
can serve `is` and `id`, so code that uses them is looked for, and is given the originals.
"""

import gc
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .._native import Tensor
from ._bytecode import GETS, analyse, steps_and_heights
from ._objects import CONTAINERS, DICTS, attributes_of, is_library, items_of, kind_of, own_dict

# A search takes this many objects, the nearest first, and this many items of each container.
_MAX_OBJECTS, _MAX_ITEMS = 256, 32

# By the address of each stand-in that is in use, in any thread.
_originals: dict[int, Any] = {}


def identity(value: Any) -> int:
    """The same for a module or parameter and its stand-ins: the address of the original's dict."""
    while id(value) in _originals:
        value = _originals[id(value)]
    return id(own_dict(value))


def identity_hash(value: Any) -> int:
    return identity(value) >> 4  # The low bits of an address are zero.


@contextmanager
def standing_in(pairs: Iterable[tuple[Any, Any]]) -> Iterator[None]:
    """For stand-ins and their originals. One that is kept afterwards must share the dict."""
    added = {id(stand_in): original for stand_in, original in pairs}
    _originals.update(added)
    try:
        yield
    finally:
        for address in added:
            del _originals[address]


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


def _is_users(function: FunctionType, packages: set[str]) -> bool:
    """Of installed packages only `packages` count, to which that of the first function is added."""
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    if is_library(package):
        return False
    if not packages:
        packages.add(package)
    return package in packages or "-packages" not in function.__code__.co_filename


def tests_identity(root: Any) -> bool:
    """Whether `is` or `id` is used by a user's code that the root leads to, by the names in it."""
    pending, seen, packages = deque([root]), set[int](), set[str]()
    names, namespaces = {"__call__", "forward"}, list[Mapping[str, Any]]()
    while pending and len(seen) < _MAX_OBJECTS:
        value = pending.popleft()
        if id(value) not in seen:
            seen.add(id(value))
            cls, kind = type(value), kind_of(type(value))
            if issubclass(cls, type | ModuleType):
                namespaces += _namespaces(value)
            elif cls in (staticmethod, classmethod, property):
                pending += gc.get_referents(value)
            elif kind in CONTAINERS:
                base: Any = kind
                items = base.values(value) if kind in DICTS else base.__iter__(value)
                pending += filter(gc.is_tracked, islice(items, _MAX_ITEMS))
            elif kind and kind is not Tensor:
                pending += filter(gc.is_tracked, (cls, *items_of(value, kind)))
                namespaces += filter(None, [attributes_of(value)])
            if cls is FunctionType and _is_users(value, packages):
                if _may_test_a_model(value):
                    return True
                code = analyse(value.__code__)
                names |= code.all_attributes
                pending += map(value.__globals__.get, sorted(code.all_globals))
        if not pending:
            named = (space[n] for space in namespaces for n in sorted(space.keys() & names))
            pending += (x for x in named if id(x) not in seen and gc.is_tracked(x))
    return False
