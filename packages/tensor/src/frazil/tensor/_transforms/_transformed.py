"""What a transform returns: a function that a deep copy of its owner takes along."""

import sys
from collections.abc import Callable
from functools import partial, reduce, update_wrapper
from types import MethodType
from typing import Any, TypeVar, cast

from .._native import Tensor
from .._state._variables import Stateful, copy_of_function

_F = TypeVar("_F", bound=Callable[..., Any])


class Transformed(partial[Any]):
    """`deepcopy` shares a plain function, so the copy of an object with `self.step = jit(...)`
    would go on training the original. A `partial` is called without a frame of its own."""

    __qualname__: str

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<transformed {vars(self).get('__wrapped__')!r}>"

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self if self._has_name() else copy_of_function(self, memo, (Tensor, Stateful))

    def __reduce__(self) -> Any:
        return self.__qualname__ if self._has_name() else super().__reduce__()

    def _has_name(self) -> bool:
        """Whether it is found by its name in its module, as a decorated function is."""
        names = vars(self).get("__qualname__", "").split(".")
        module = sys.modules.get(self.__module__)
        return reduce(lambda x, name: getattr(x, name, None), names, module) is self


def require_function(op: str, function: Any) -> None:
    if not callable(function):
        raise TypeError(f"{op}: expected a function, got {type(function).__name__}")


def named_after(function: Callable[..., Any], op: str) -> Callable[[_F], _F]:
    """`functools.wraps`, without copying the attributes of a function that is a module."""
    require_function(op, function)
    return lambda wrapper: cast(Any, update_wrapper(Transformed(wrapper), function, updated=()))
