"""Snapshots of the Python objects that a traced function reached, to find and undo its writes."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from operator import is_
from types import CellType, MethodType
from typing import Any, NamedTuple

import numpy as np

from .._array._creation import to_numpy
from .._array._dlpack import from_dlpack
from .._native import Tensor
from ._bytecode import Use
from ._objects import (
    ATOMS,
    DICTS,
    MISSING,
    MUTABLE,
    attribute,
    items_of,
    kind_of,
    metaclass_of,
    steps_to_fill,
)

# How one object is fetched from another: a step of `Pattern`, and its operand.
Edge = tuple[str, Any]
APPENDS = frozenset({("attribute", "append"), ("attribute", "extend")})


def is_foreign(value: Any) -> bool:
    """Whether it is an array that can be written, of a library other than NumPy and this one."""
    cls = type(value)
    is_writable = hasattr(cls, "__dlpack__") and hasattr(cls, "__iadd__")
    return is_writable and not issubclass(cls, np.ndarray | Tensor)


def _on_host(array: Any) -> Any:
    if type(array) is np.ndarray or not is_foreign(array):
        return np.asarray(array)
    return to_numpy(from_dlpack(array.detach() if getattr(array, "requires_grad", 0) else array))


def contents(array: Any) -> tuple[Any, ...]:
    """Of anything with a buffer, or that `is_foreign`."""
    array = _on_host(array)
    return array.shape, array.dtype, array.tobytes()


def has_contents(expected: tuple[Any, ...], array: Any) -> bool:
    array = _on_host(array)
    if (array.shape, array.dtype) != expected[:2]:
        return False
    # `startswith` compares with the array's memory where it lies.
    is_plain = array.flags.c_contiguous and array.dtype.kind in "biufc"
    return bool(expected[2].startswith(array.data if is_plain else array.tobytes()))


def fetch_attribute(value: Any, name: str) -> Any:
    return attribute(value, name) if type(value) is CellType else getattr(value, name, MISSING)


class Node:
    """One object, and the parts of it that the function may have read."""

    # There are thousands of nodes, and most keep these defaults, which are never changed in place.
    items: Sequence[Any] = ()  # A container's, when it was met.
    entries: dict[Any, Any] = {}  # The same for a dict.  # noqa: RUF012
    is_whole = False  # All items count. Unless they are atoms, they are `children`.
    children: Sequence["Node"] = ()
    keys_count = False
    is_settable = False  # Whether its "attribute" edges can be written.
    contents: tuple[Any, ...] | None = None  # Of an array whose values count.
    # For an instance's dict, the attributes that were set. If not read first they are no edges.
    assigned: set[str] | None = None
    # For a list that other threads may append to, where our own items went.
    appended: list[int] | None = None

    def __init__(self, value: Any, label: str) -> None:
        self.value, self.label = value, label
        self.kind: Any = kind_of(type(value))
        self.uses: set[Use] = set()
        self.edges: dict[Edge, Node] = {}


class Write(NamedTuple):
    """A change to an object. `key` is MISSING if it concerns all the items."""

    node: Node
    how: str  # "item", "attribute", "items", or "extend" for those added to a list.
    key: Any
    old: Any
    new: Any

    @property
    def label(self) -> str:
        name = self.node.label
        if self.key is MISSING or self.node.kind is CellType:
            return name
        if self.how == "item" and self.node.assigned is None:
            return f"{name}[{self.key!r}]" if name else str(self.key)
        return f"{name}.{self.key}"

    @property
    def is_void(self) -> bool:
        """Whether it sets an attribute to the value that it had."""
        return is_same(self.old, self.new)

    @property
    def was_read(self) -> bool:
        return self.node.is_whole or (self.how, self.key) in self.node.edges


def is_same(old: Any, new: Any) -> bool:
    if old is new or type(old) is not type(new):
        return old is new
    return repr(old) == repr(new) if type(old) in ATOMS else type(old) is MethodType and old == new


def _dict_writes(node: Node, stores: set[str]) -> Iterator[Write]:
    if not node.is_whole and node.assigned == set():
        return
    fills_itself = node.kind is defaultdict
    old, new = node.entries, dict(node.kind.items(node.value))
    if node.is_whole:
        kept = [key for key in old if key in new]
        if not all(map(is_same, kept, new)):
            yield Write(node, "items", MISSING, node.items, items_of(node.value, node.kind))
            return
        keys: Any = old | new
    else:
        keys = (
            {key for step, key in node.edges if step == "item" and (key in stores or fills_itself)}
            if node.assigned is None
            else node.assigned
        )
        keys = [key for key in old | new if key in keys]
    for key in keys:
        before, after = old.get(key, MISSING), new.get(key, MISSING)
        is_blind = key in (node.assigned or ()) and ("item", key) not in node.edges
        if is_blind or not is_same(before, after):
            yield Write(node, "item", key, before, after)


def _added(node: Node, new: list[Any]) -> list[Any]:
    """The items that were appended. A deque may have dropped as many from its other end."""
    if node.appended is not None:
        return [new[i] for i in node.appended if i < len(new)]
    old = node.items
    # A full deque of equal items looks the same after an append.
    is_full = node.kind is deque and len(old) == node.value.maxlen
    shifts = range(is_full, len(old) + 1) if node.kind is deque else [0]
    shift = next((n for n in shifts if all(map(is_, old[n:], new))), 0)
    return new[len(old) - shift :]


def writes_to(node: Node, stores: set[str]) -> Iterator[Write]:
    """What has been done to the object since it was met.

    `stores` are the names that the function has set. A change to another is another thread's.
    """
    if node.kind in DICTS:
        yield from _dict_writes(node, stores)
    elif node.kind in MUTABLE and node.uses:
        old, new = node.items, items_of(node.value, node.kind)
        if not node.is_whole and node.uses & APPENDS and (added := _added(node, new)):
            yield Write(node, "extend", MISSING, old, added)
        elif node.is_whole and (len(old) != len(new) or not all(map(is_same, old, new))):
            yield Write(node, "items", MISSING, old, new)
    for (step, name), child in node.edges.items():
        is_set = node.kind is object or "setattr" in stores
        stored_as = node.label if node.kind is CellType else name
        if step == "attribute" and node.is_settable and (is_set or stored_as in stores):
            now = fetch_attribute(node.value, name)
            if not is_same(child.value, now):
                yield Write(node, "attribute", name, child.value, now)


def steps_to_write(how: str, holder: Any, key: Any, value: Any) -> list[tuple[Any, ...]]:
    """A write as calls of built-in functions, which no signal handler can come between."""
    kind: Any = kind_of(type(holder))
    if how == "item":
        if value is MISSING:
            return [(kind.pop, holder, key, None)]
        return [(kind.__setitem__, holder, key, value)]
    if how == "attribute":
        # A class's own methods, such as those of a frozen dataclass, have already had their say.
        owner: Any = metaclass_of(holder) if isinstance(holder, type) else kind or type(holder)
        if value is MISSING:
            return [(owner.__delattr__, holder, key)]
        return [(owner.__setattr__, holder, key, value)]
    return [(kind.extend, holder, value)] if how == "extend" else steps_to_fill(holder, kind, value)


def undo(writes: list[Write]) -> None:
    for write in writes:
        if write.how == "extend" and write.node.appended is not None:
            for i in reversed(write.node.appended):
                del write.node.value[i]
            continue
        how = "items" if write.how == "extend" else write.how
        for function, *arguments in steps_to_write(how, write.node.value, write.key, write.old):
            function(*arguments)
