"""Finds, from its bytecode, what a dataset may overwrite while loading, such as a cached shard.

Watching the first samples misses this if they happen to find there what they need.
"""

import dis
import functools
from collections.abc import Iterable, Iterator
from itertools import pairwise
from types import CodeType, FunctionType
from typing import NamedTuple

from .._state._bytecode import steps_and_heights, texts_in
from ._reach import Kind, Node, Reach

_NOT_WHILE_LOADING = ("__post_init__", "__setstate__", "__del__", "__enter__", "__exit__")
_DISPLACING = ("clear", "pop", "popitem", "popleft", "remove", "seek")
_FILLING = ("copy_", "fill", "put")
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_NAMED = (*_ATTRIBUTE, "LOAD_GLOBAL", "LOAD_DEREF")


class Writes(NamedTuple):
    """Names that code assigns to, and names of objects whose contents it displaces."""

    attributes: set[str]
    variables: set[str]
    contents: set[str]
    arrays: set[str]  # Those that it writes into, should they be arrays.


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _written_arrays(
    code: CodeType, steps: list[dis.Instruction], heights: list[int]
) -> Iterator[dis.Instruction]:
    """The steps that name the `a` of `a[k] = x`, `o.a += x`, `a.fill(x)` and `f(out=a)`."""
    for i, (last, step) in enumerate(pairwise(steps), 1):
        is_augmented = last.opname == "SWAP"
        if step.opname in ("STORE_SUBSCR", "STORE_SLICE"):
            # The key is worked out above the array, and a plain store's value lies below it.
            place = heights[i] + (1 if is_augmented else 2)
            yield steps[next((j for j in reversed(range(i)) if heights[j] <= place), i)]
        elif step.opname == "STORE_ATTR" and is_augmented:
            yield step
        elif step.opname in _ATTRIBUTE and step.argval in _FILLING:
            yield last
        elif step.opname in ("KW_NAMES", "LOAD_CONST"):
            keywords = code.co_consts[step.arg or 0]
            yield from [last] if type(keywords) is tuple and keywords[-1:] == ("out",) else ()


@functools.lru_cache(maxsize=1024)
def writes_of(code: CodeType) -> Writes:
    found = Writes(set(), set(), set(), set())
    for part in _nested(code):
        steps, heights = steps_and_heights(part)
        # As in `buffer = self.buffer`.
        aliases = {
            texts_in(b.argval)[0]: a.argval
            for a, b in pairwise(steps)
            if a.opname in _NAMED and b.opname.startswith("STORE_FAST")
        }
        for array in _written_arrays(part, steps, heights):
            found.arrays.update(aliases.get(name, name) for name in texts_in(array.argval)[-1:])
        for earlier, last, step in zip(steps, steps[1:], steps[2:], strict=False):
            op, name = step.opname, step.argval
            # A fixed key is overwritten. One that varies is how a cache fills.
            fixed_key = op == "STORE_SUBSCR" and last.opname in ("LOAD_CONST", "LOAD_SMALL_INT")
            if op == "STORE_ATTR":
                found.attributes.add(name)
                found.contents.update([last.argval] if last.opname in _NAMED else ())
            elif op == "STORE_GLOBAL" or (op == "STORE_DEREF" and name in code.co_freevars):
                found.variables.add(name)
            elif op in _ATTRIBUTE and name in _DISPLACING and last.opname in _NAMED:
                found.contents.add(last.argval)
            elif (fixed_key or op == "DELETE_SUBSCR") and earlier.opname in _NAMED:
                found.contents.add(earlier.argval)
    return found


def _is_member(node: Node) -> bool:
    """Whether the function is reached only by naming it: a method, a property or a global."""
    parent = node.parent.value if node.parent else None
    named = isinstance(parent, type | FunctionType | property | staticmethod | classmethod)
    return named and node.key[0] in (".", "referent")


def _code_that_loads(reaches: Iterable[Reach]) -> Iterator[CodeType]:
    """That of special methods and stored functions, and of all that these name, and so on."""
    pending, by_name = [], dict[str, list[CodeType]]()
    for node in (node for reach in reaches for node in reach.nodes.values()):
        # A library's function has no variables among its parts.
        if type(node.value) is FunctionType and ("wrapped", 0) not in node.parts:
            name = node.key[1].rpartition(".")[2] if node.key[0] == "." else node.value.__name__
            if not _is_member(node) or (name[:2] == "__" and name not in _NOT_WHILE_LOADING):
                pending.append(node.value.__code__)
            else:
                by_name.setdefault(name, []).append(node.value.__code__)
    while pending:
        yield (code := pending.pop())
        for part in _nested(code):
            for name in (*part.co_names, *part.co_freevars):
                pending += by_name.pop(name, ())


class Overwrites:
    """What the code that these reach may write, by its names alone."""

    def __init__(self, *reaches: Reach) -> None:
        self._writes = Writes(set(), set(), set(), set())
        for code in _code_that_loads(reaches):
            for names, more in zip(self._writes, writes_of(code), strict=True):
                names |= more

    def within(self, node: Node) -> str | None:
        """The way to what may be overwritten in this object, if anything."""
        if type(node.value) is FunctionType:
            names = writes_of(node.value.__code__).variables & self._writes.variables
            return f"{min(names)} in {node.value.__qualname__}" if names else None
        users = ("class", 0) in node.parts or node.kind is Kind.COPYABLE
        if users and (names := self._writes.attributes.intersection(object.__dir__(node.value))):
            return f"{node}.{min(names)}"
        name = node.key[1].rpartition(".")[2] if node.key[0] == "." else None
        displaced = name in self._writes.contents or (
            node.kind is Kind.ARRAY and name in self._writes.arrays
        )
        return str(node) if displaced else None
