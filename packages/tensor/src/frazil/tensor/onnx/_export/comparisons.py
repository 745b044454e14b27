"""Finds the sizes at which a comparison in the user's code changes its answer.

The code is given sizes that stay marked through arithmetic, and note by how much the two sides of
each comparison differ. Where that changes sign between two sizes, bisection finds the place.
"""

import builtins
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import pairwise
from types import FrameType
from typing import Any

from ..._locks import fork_safe_lock
from ..._native import Tensor
from ..._state._objects import is_library

_GRID = (2, 19, 128, 1001, 100_003)
_MOST_CALLS = 120
_BINARY = (
    "add",
    "sub",
    "mul",
    "floordiv",
    "truediv",
    "mod",
    "pow",
    "and",
    "or",
    "lshift",
    "rshift",
)
_ARITHMETIC = (*_BINARY, *(f"r{name}" for name in _BINARY), "neg", "abs", "round", "ceil", "floor")

_lock = fork_safe_lock()
# Each comparison so far, by its place in the code, with the sign of the difference.
_signs: ContextVar[list[tuple[Hashable, int]] | None] = ContextVar("signs", default=None)


def _is_observed(frame: FrameType) -> bool:
    return _signs.get() is not None and not is_library(frame.f_globals.get("__name__"))


def _marked(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_marked, value))
    return _MARKED[type(value)](value) if type(value) in _MARKED else value


def _marked_class(base: Any) -> type:
    def computing(name: str) -> Callable[..., Any]:
        def method(self: Any, *others: Any) -> Any:
            # An int would leave the sum with a float to the float, which marks nothing.
            kind = float if any(isinstance(x, float) for x in others) else base
            plain = getattr(kind(self), name, lambda *_: NotImplemented)
            return _marked(plain(*others))

        return method

    def comparing(name: str) -> Callable[..., Any]:
        def method(self: Any, *others: Any) -> Any:
            frame, (other,) = sys._getframe(1), others or (0,)
            if _is_observed(frame) and isinstance(other, int | float):
                a, b = float(self), float(other)
                signs: Any = _signs.get()
                signs.append(((frame.f_code, frame.f_lasti), (a > b) - (a < b)))
            return getattr(base, name)(self, *others)

        return method

    tests = ("eq", "ne", "lt", "le", "gt", "ge", "bool")
    methods = {f"__{name}__": computing(f"__{name}__") for name in _ARITHMETIC}
    methods |= {f"__{name}__": comparing(f"__{name}__") for name in tests}
    return type(base.__name__, (base,), methods | {"__hash__": base.__hash__})


_MARKED = {base: _marked_class(base) for base in (int, float)}


def _marking(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def marking(x: Any) -> Any:
        is_size = isinstance(x, Tensor) and _is_observed(sys._getframe(1))
        return _marked(read(x)) if is_size else read(x)

    return marking


@contextmanager
def _observing(signs: list[tuple[Hashable, int]]) -> Iterator[None]:
    """Other threads, and libraries, get plain numbers as ever."""
    with _lock:
        length, members = builtins.len, {name: vars(Tensor)[name] for name in ("shape", "size")}
        token = _signs.set(signs)
        try:
            builtins.len = _marking(length)
            for name, member in members.items():
                setattr(Tensor, name, property(_marking(member.fget)))
            yield
        finally:
            builtins.len = length
            for name, member in members.items():
                setattr(Tensor, name, member)
            _signs.reset(token)


def turning_points(call: Callable[[int], object]) -> set[int]:
    """`call` traces the function with one axis at a size."""
    known: dict[int, dict[Hashable, int]] = {}

    def probe(size: int) -> None:
        signs: list[tuple[Hashable, int]] = []
        # Where the function has no value, it may have made comparisons all the same.
        with _observing(signs), suppress(Exception):
            call(size)
        known[size], counts = {}, Counter[Hashable]()
        for place, sign in signs:
            counts[place] += 1
            known[size][place, counts[place]] = sign

    def gaps() -> list[tuple[int, int]]:
        return [
            (a, b)
            for a, b in pairwise(sorted(known))
            if any(known[b].get(place, sign) != sign for place, sign in known[a].items())
        ]

    for size in _GRID:
        probe(size)
    while len(known) < _MOST_CALLS and (wide := [(a, b) for a, b in gaps() if b - a > 1]):
        probe(sum(wide[0]) // 2)
    return {size for a, b in gaps() if b - a == 1 for size in (a, b)}
