"""Describes a graph of objects as nested tuples and a list of leaves, and builds it again.

An object that is reached twice is described once, so tied weights stay tied. A description is an
atom of a PLAIN type, or a tuple that starts with a tag. It can be hashed and compared.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, fields, is_dataclass
from types import FunctionType
from typing import Any

import numpy as np

from ._equivalence import equivalent
from ._objects import (
    DICTS,
    FIXED,
    Attachments,
    attributes_of,
    fill,
    items_of,
    kind_of,
    make,
    origin_of,
    set_attributes,
)

_PLAIN = frozenset({type(None), int, str})


def _key(value: Any) -> Any:
    """Equal for values that act alike, unlike 0.0 and -0.0, or 1 and True."""
    cls: Any = type(value)
    if isinstance(value, float | complex | np.generic):
        return cls, repr(value)
    if isinstance(value, tuple):
        return cls, tuple(map(_key, value))
    try:
        hash(value)
    except TypeError:
        return id(value)
    if is_dataclass(cls) and cls.__eq__ is not object.__eq__:
        return cls, *(_key(getattr(value, f.name)) for f in fields(cls) if f.compare)
    return id(value) if hasattr(cls, "__dlpack__") else (cls, value)


@dataclass(frozen=True)
class _Static:
    value: Any = field(compare=False)
    key: Hashable


def static(value: Any) -> tuple[Any, ...]:
    """As ("shared", value), which is not copied when it is built, but can also be compared."""
    return "static", _Static(value, _key(value))


class Describer:
    """A subclass says which objects are leaves, which are static and which are taken apart."""

    def __init__(self) -> None:
        self.objects: list[Any] = []  # The leaves and what is taken apart, as `build` numbers them.
        self.opened: list[Any] = []  # All that is taken apart.
        self._numbers: dict[int, int] = {}

    def special(self, value: Any) -> tuple[Any, ...] | None:
        """("leaf", label), ("shared", value), `static(value)`, or None to take it apart."""
        raise NotImplementedError

    def describe(self, value: Any) -> Any:
        cls = type(value)
        if cls in _PLAIN:
            return value
        if cls is float or cls is bool:
            return "number", value, cls, value or repr(value)
        if (cls is tuple or cls is frozenset) and _PLAIN.issuperset(map(type, value)):
            return "shared", value
        if (number := self._numbers.get(id(value))) is not None:
            return "again", number
        special = self.special(value)
        if special and special[0] != "leaf":
            return special
        kind: Any = None if special else kind_of(cls)
        if kind not in FIXED:
            self._numbers[id(value)] = len(self.objects)
            self.objects.append(value)
        if special:
            return special
        self.opened.append(value)
        origin = None if kind is object else origin_of(value, kind)
        attributes = attributes_of(value)
        return (
            "object",
            cls,
            kind,
            origin and _Static(origin, origin.__code__ if kind is FunctionType else _key(origin)),
            () if kind is object else tuple(map(self.describe, items_of(value, kind))),
            tuple(attributes),
            tuple([x if type(x) in _PLAIN else self.describe(x) for x in attributes.values()]),
        )


def build(description: Any, leaf: Callable[[Any], Any], built: list[Any]) -> Any:
    """`leaf(label)` supplies each leaf in turn. `built` is filled as `Describer.objects` was."""
    if type(description) is not tuple:
        return description
    tag = description[0]
    if tag == "leaf":
        built.append(leaf(description[1]))
        return built[-1]
    if tag != "object":
        detail = description[1]
        return built[detail] if tag == "again" else detail.value if tag == "static" else detail
    _, cls, kind, origin, items, names, values = description
    origin = origin and origin.value
    if kind in FIXED:
        new = make(cls, kind, origin, [build(x, leaf, built) for x in items])
    else:
        built.append(new := make(cls, kind, origin, ()))
        if items:
            fill(new, kind, [build(x, leaf, built) for x in items])
    if names:
        parts = [build(x, leaf, built) if type(x) is tuple else x for x in values]
        set_attributes(new, dict(zip(names, parts, strict=True)))
    return new


def _is_attached(description: Any) -> bool:
    is_static = type(description) is tuple and description[0] == "static"
    return is_static and type(description[1].value) is Attachments


def _parts(description: tuple[Any, ...]) -> dict[str, Any]:
    """By the step of a path that leads to each."""
    _, _, kind, _, items, names, values = description
    named = zip(names, values, strict=True)
    parts = {f".{name}": x for name, x in named if name != "training" and not _is_attached(x)}
    if kind in DICTS and all(type(key) in _PLAIN for key in items[::2]):
        return parts | {f"[{k!r}]": x for k, x in zip(items[::2], items[1::2], strict=True)}
    return parts | {f"[{i}]": x for i, x in enumerate(items)}


def leaf_paths(description: Any, path: str = "") -> Iterator[str]:
    """Where each leaf is."""
    match description:
        case "leaf", _:
            yield path
        case "object", *_:
            for step, part in _parts(description).items():
                yield from leaf_paths(part, path + step)


def difference(first: Any, second: Any, path: str) -> str | None:
    """The place where two descriptions first disagree, other than in modes, hooks and labels."""
    match first, second:
        case ("leaf", _), ("leaf", _):
            return None
        case ("static", a), ("static", b):
            return None if a == b or equivalent(a.value, b.value) else path
        case ("object", *_), ("object", *_) if first[1:4] == second[1:4]:
            ours, theirs = _parts(first), _parts(second)
        case _:
            return None if first == second else path
    if list(ours) != list(theirs):
        odd = [step for step in ours | theirs if step not in ours or step not in theirs]
        return path + odd[0] if odd else f"the order within {path}"
    found = (difference(ours[step], theirs[step], path + step) for step in ours)
    return next(filter(None, found), None)
