"""PyTorch's views and in-place writes, on top of our tensors, which share no memory.

A view is a function of its parent. A write updates each parent in turn, and the other views of the
same memory compute their values again when they are next read.
"""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from ... import _native
from ..._native import Tensor
from ..._transforms._custom import custom_vjp

# The memory that has got a new value in the innermost `recomputed` block.
_written: ContextVar["weakref.WeakKeyDictionary[Memory, None] | None"] = ContextVar(
    "written", default=None
)


class View(NamedTuple):
    """How a view is read from its parent, and `put(parent, new)`, the parent after a write."""

    take: Callable[[Tensor], Tensor]
    put: Callable[[Tensor, Tensor], Tensor]


_replaced = custom_vjp(lambda old, new: new)
_replaced.defvjp(lambda old, new: (new, None), lambda _, cotangent: (cotangent, None))


def may_have_derivative(x: Tensor) -> bool:
    """A loop's body is differentiated after it is traced, so placeholders give no answer."""
    return (
        x.dtype.kind in "fc"
        and _native.is_tracing()
        and (x._abstract or _native.carries_derivative(x))
    )


def unrecorded_write(old: Tensor, new: Tensor) -> Tensor:
    """The new values with the old derivative, as after a write that autograd does not see."""
    new = _native.stop_gradient(new)
    is_alike = (old.shape, old.dtype, old.device) == (new.shape, new.dtype, new.device)
    return _replaced(old, new) if is_alike and may_have_derivative(old) else new


DETACHED = View(_native.stop_gradient, unrecorded_write)


class Memory:
    """The contents of one tensor. The root of a family of views counts the writes to them all."""

    __slots__ = ("__weakref__", "_root", "_value", "parent", "strides", "version", "view")

    def __init__(
        self, value: Tensor, parent: "Memory | None" = None, view: View = DETACHED
    ) -> None:
        self._value, self.parent, self.view = value, parent, view
        self._root: Memory | None = parent and parent.root
        self.version: int = parent.root.version if parent else 0
        self.strides: tuple[int, ...] | None = None  # A root's, unless it is in row-major order.
        if parent is None:
            self._note_new_value()

    @property
    def root(self) -> "Memory":
        return self._root or self

    def lineage(self) -> Iterator[tuple["Memory", "Memory"]]:
        """Each view from this one up, with its parent."""
        memory = self
        while memory.parent is not None:
            yield memory, memory.parent
            memory = memory.parent

    def read(self) -> Tensor:
        version = self.root.version
        if self.version != version:
            for memory, parent in reversed(list(self.lineage())):
                if memory.version != version:
                    memory._value, memory.version = memory._taken_from(parent._value), version
        return self._value

    def write(self, value: Tensor) -> None:
        self.read()
        root = self.root
        values = [(self, value)]
        for memory, parent in self.lineage():
            values.append((parent, memory.view.put(parent._value, values[-1][1])))
        version = root.version + 1
        for memory, new in values:
            memory._value, memory.version = new, version
        root._note_new_value()

    def _taken_from(self, parent: Tensor) -> Tensor:
        # A write may have given a detached tensor a derivative of its own.
        is_detached = self.view is DETACHED
        return unrecorded_write(self._value, parent) if is_detached else self.view.take(parent)

    def _note_new_value(self) -> None:
        if (written := _written.get()) is not None:
            written[self] = None


@contextmanager
def recomputed() -> Iterator[None]:
    """`ft.checkpoint` for a block. Its results are the tensors that are still alive at its end."""
    written: weakref.WeakKeyDictionary[Memory, None] = weakref.WeakKeyDictionary()
    since, token = _native.mark(), _written.set(written)
    try:
        yield
    finally:
        _written.reset(token)
    results = [memory for memory in written if may_have_derivative(memory.read())]
    values = _native.checkpoint([memory.read() for memory in results], since)
    for memory, value in zip(results, values, strict=True):
        memory.write(value)
