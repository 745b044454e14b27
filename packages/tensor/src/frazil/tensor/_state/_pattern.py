"""Builds jit's guards: the checks, before each call, that what a trace read is still the same.

`bindings/pattern.cpp` runs them. Tensors and the objects that hold them are matched by structure,
and not by identity. So another batch, another model of the same architecture, or a new tensor in an
attribute, all reuse the trace.
"""

import gc
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from types import BuiltinMethodType, FunctionType, MappingProxyType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from .._native import Tensor
from ._identity import identity_hash
from ._objects import ATOMS, CACHED_FUNCTION, CONTAINERS, MISSING, items_of
from ._record import Node, has_contents
from ._variables import Stateful
from ._watch import Watch

Step = tuple[str, int, Any]

_FETCHES = frozenset({"constant", "item", "attribute", "attributes", "call"})
_BY_IDENTITY = (object.__hash__, Tensor.__hash__, identity_hash)
# Which of these is which makes no difference to a program.
VALUES = frozenset({tuple, frozenset, MethodType})


class Steps:
    """The steps of a `_native.Pattern`, and the register that each object ends up in."""

    def __init__(self, watch: Watch, operands: Sequence[Tensor]) -> None:
        self.steps: list[Step] = []
        self.registers: dict[int, int] = {}
        self.labels: dict[int, str] = {}  # Of each register.
        self.holds_arrays = False
        self._operands = set(map(id, operands))
        self._count = len(watch.given)
        self._pinned: set[int] = set()
        self._addresses = set(_addresses_in_keys(watch))
        self._expand(deque((node, i, True) for i, node in enumerate(watch.given)))
        for node in watch.roots.values():
            if node.edges or node.is_whole or node.contents or id(node.value) in self._operands:
                self.pin(node)
        for x in operands:
            if id(x) not in self.registers:
                self.pin(watch.nodes.get(id(x)) or Node(x, ""))

    def pin(self, node: Node) -> int:
        """Requires this very object, and gives its register."""
        address = id(node.value)
        if address not in self.registers:
            self._pinned.add(address)
            self._expand(deque([(node, self._add("constant", 0, node.value), False)]))
        elif address not in self._pinned:
            self._pinned.add(address)
            self._add("is", self.registers[address], node.value)
        return self.registers[address]

    def _add(self, name: str, register: int, operand: Any = None) -> int:
        self.steps.append((name, register, operand))
        first = self._count
        if name == "call":
            self.labels[first] = self.labels.get(register, "")
        self._count += operand if name == "unpack" else name in _FETCHES
        return first

    def _expand(self, pending: deque[tuple[Node, int, bool]]) -> None:
        # Breadth first, so that the arguments' shapes, which differ most often, are checked early.
        while pending:
            node, register, is_unknown = pending.popleft()
            value = node.value
            self.labels[register] = node.label
            if type(value) in ATOMS or value is MISSING:
                self._add("equal", register, value)
                continue
            if id(value) in self.registers and not self._is_value(node):
                self._add("same", register, self.registers[id(value)])
                continue
            self.registers[id(value)] = register
            if is_unknown:
                self._identify(node, register)
            if isinstance(value, Tensor) or (
                is_unknown
                and node.kind
                and not self._is_value(node)
                and node.kind is not FunctionType
            ):
                self._add("distinct", register)
            self._check_contents(node, register)
            if node.is_whole:
                first = self._unpack(node, register)
                pending += ((child, first + i, True) for i, child in enumerate(node.children))
            for (step, operand), child in node.edges.items():
                if not (node.is_whole and step == "item"):
                    pending.append(
                        (child, self._add(step, register, operand), step != "attributes")
                    )

    def _is_value(self, node: Node) -> bool:
        cls = type(node.value)
        is_method = cls is BuiltinMethodType and bool(node.edges)
        return node.kind in VALUES or is_method or (node.kind is None and _has_equality(cls))

    def _identify(self, node: Node, register: int) -> None:
        value = node.value
        cls = type(value)
        if issubclass(cls, np.generic | complex):
            self._add("type", register, cls)
            self._add("equal", self._add("call", register, repr), repr(value))
        elif self._is_structural(node):
            self._add("type", register, cls)
        elif node.kind is None and _has_equality(cls):
            self._add("equal", register, value)
        else:
            self._pinned.add(id(value))
            self._add("is", register, value)

    def _is_structural(self, node: Node) -> bool:
        cls = type(node.value)
        if id(node.value) in self._addresses and cls.__hash__ in _BY_IDENTITY:
            return False
        if node.kind is None:
            return cls is np.ndarray and bool(node.contents or node.edges)
        if node.kind in CONTAINERS or cls in (Tensor, MethodType, SimpleNamespace):
            return True
        if node.kind in (FunctionType, MappingProxyType, partial):
            return False
        if cls.__eq__ is not object.__eq__ and node.kind is not Tensor:
            return True
        # An object of which nothing was read may be a sentinel.
        return bool(node.edges) or issubclass(cls, Tensor | Stateful)

    def _check_contents(self, node: Node, register: int) -> None:
        value = node.value
        if id(value) in self._operands:
            self._add("like", register, value)
        if node.keys_count and not node.is_whole:
            self._add("equal keys", register, tuple(node.entries))
        if node.contents:
            self.holds_arrays = True
            self._add("is", self._add("call", register, partial(has_contents, node.contents)), True)
        elif (
            type(value).__module__.startswith("torch")
            and hasattr(value, "__dlpack__")
            and not isinstance(value, type)
        ):
            # PyTorch counts the writes to a tensor.
            self._add(
                "equal",
                self._add("call", register, attrgetter("_version")),
                getattr(value, "_version", MISSING),
            )

    def _unpack(self, node: Node, register: int) -> int:
        if node.kind is OrderedDict or node.kind in (set, frozenset, deque):
            register = self._add("call", register, partial(items_of, kind=node.kind))
        if not node.children:
            return self._add("equal items", register, tuple(node.items))
        return self._add("unpack", register, len(node.children))


def _addresses_in_keys(watch: Watch) -> Iterator[int]:
    """Of objects that a cache may tell apart, however alike they look."""
    for node in watch.nodes.values():
        yield from (key for key in node.entries if type(key) is int)
        if type(node.value) is CACHED_FUNCTION:
            for held in gc.get_referents(node.value):
                for key in held if type(held) is dict else [held]:
                    yield from map(id, key if type(key) is tuple else [key])


def _has_equality(cls: type) -> bool:
    is_array = hasattr(cls, "__dlpack__")
    return issubclass(cls, Hashable) and cls.__eq__ is not object.__eq__ and not is_array
