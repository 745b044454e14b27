"""Lets the public functions take arrays and lists wherever they are annotated with `Tensor`."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from .._native import Tensor, are_converted
from ._creation import beside
from ._manipulation import unstack


def _converting(function: Callable[..., Any]) -> Callable[..., Any]:
    parameters = inspect.signature(function).parameters.values()
    # Each tensor parameter, by position and by name, and whether it is a sequence of tensors.
    places = {
        place: p.annotation == Sequence[Tensor]
        for position, p in enumerate(parameters)
        if p.annotation in (Tensor, Tensor | None, Sequence[Tensor])
        for place in (position, p.name)
    }
    if not places:
        return function

    def converted(place: int | str, value: Any, given: tuple[Any, ...]) -> Any:
        if place not in places or value is None:
            return value
        if places[place]:
            items = unstack(value) if isinstance(value, Tensor) else tuple(value)
            return [_joining(item, items) for item in items]
        return _joining(value, given)

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if are_converted(places, args, kwargs):
            return function(*args, **kwargs)
        given = (*args, *kwargs.values())
        return function(
            *[converted(i, value, given) for i, value in enumerate(args)],
            **{name: converted(name, value, given) for name, value in kwargs.items()},
        )

    return wrapper


def _joining(value: Any, others: tuple[Any, ...]) -> Tensor:
    return value if isinstance(value, Tensor) else beside(value, *others)


def accept_arrays(namespace: dict[str, Any]) -> None:
    """Wraps a package's exports. Calls within the package pass tensors, and skip this."""
    for name in namespace["__all__"]:
        function = namespace[name]
        if inspect.isfunction(function) and (wrapper := _converting(function)) is not function:
            # pickle finds a function by its module and name.
            wrapper.__module__ = namespace["__name__"]
            namespace[name] = wrapper
