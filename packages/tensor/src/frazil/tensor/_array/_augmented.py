"""Makes the statement `x[key] += v`, and its kin, one indivisible write.

Python runs it as a read, an operator and a store, between which another thread may write. So the
read gives a `Deferred`, which only the interpreter's stack ever holds, and the store does it all.
"""

import operator
import sys
from collections.abc import Callable
from dis import opmap
from typing import Any

from .._native import Tensor
from ._indexing import getitem

# Nothing but an augmented assignment duplicates an object and its key, or a slice's two bounds.
_DUPLICATES = frozenset(bytes([opmap["COPY"], depth] * 2) for depth in (2, 3))
_OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul"


class Deferred:
    __slots__ = ("operand", "operation")
    operand: Any
    operation: Callable[[Any, Any], Any]

    def value(self, x: Tensor, key: Any) -> Any:
        """What to store. The caller keeps other threads from writing to `x`."""
        part = self.operation(getitem(x, key), self.operand)
        # It is a written copy of part of x, and must be read before x is.
        return Tensor(part) if isinstance(part, Tensor) else part


def _noting(operation: Callable[[Any, Any], Any]) -> Callable[[Deferred, Any], Deferred]:
    def method(self: Deferred, operand: Any) -> Deferred:
        self.operation, self.operand = operation, operand
        return self

    return method


for _name in _OPERATORS.split():
    setattr(Deferred, f"__i{_name}__", _noting(getattr(operator, f"i{_name}")))


def getitem_or_defer(x: Tensor, key: Any, /) -> Tensor:
    if caller := sys._getframe().f_back:
        code, at = caller.f_code.co_code, caller.f_lasti
        while not code[at]:  # The interpreter may already be at the instruction's inline cache.
            at -= 2
        if code[at - 4 : at] in _DUPLICATES and type(x).__setitem__ is Tensor.__setitem__:
            return Deferred()  # type: ignore[return-value]
    return getitem(x, key)
