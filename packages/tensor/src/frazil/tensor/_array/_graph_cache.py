"""Lets a function that is composed of many operations skip its Python when it is called eagerly."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from .._native import call_cached
from ._autocast import _policy

_F = TypeVar("_F", bound=Callable[..., Any])


def cached_graph(function: _F) -> _F:
    """Traces `function` once for each kind of arguments, and from then on only copies its graph.

    It must depend on nothing but its arguments and autocast, and have no effect in Python. It is
    simply called if it reads values, writes to a tensor, draws random numbers, returns a view of an
    argument, or gets anything but tensors and plain settings.
    """

    @wraps(function)
    def cached(*args: Any, **kwargs: Any) -> Any:
        return call_cached(function, args, kwargs, _policy.get())

    return cast(_F, cached)
