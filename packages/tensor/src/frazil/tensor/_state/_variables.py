"""Parameters, and the objects that hold them (modules, optimisers, schedules) as pytrees."""

import copy
from collections.abc import Hashable, Sequence
from contextvars import ContextVar
from functools import partial
from operator import is_
from types import CellType, FunctionType, MappingProxyType
from typing import Any, ClassVar, Literal, Self
from weakref import WeakValueDictionary

from .. import _native
from .._array._creation import asarray
from .._native import Tensor
from . import _hooks
from ._identity import identity, identity_hash
from ._objects import (
    ATOMS,
    MISSING,
    Attachments,
    attributes_of,
    find,
    holds,
    kind_of,
    set_attributes,
)
from ._structure import Describer, build, difference, leaf_paths, static
from ._tree import TreeDef, parent_types, register_pytree_node


class _Recognised(Tensor):
    """What `==` gives for a parameter and its stand-in. `in` and dicts take it for a match."""

    def __bool__(self) -> bool:
        return True


class Parameter(Tensor):
    """A tensor that a module lists in `parameters()`, and that optimisers train.

    Args:
        data: The first values, as anything that `asarray` takes.
        requires_grad: Whether it is trained. Set this attribute to freeze or thaw it later.
    """

    _is_state = True

    def __init__(self, data: Any, requires_grad: bool = True) -> None:
        super().__init__(asarray(data))
        self.requires_grad = requires_grad
        _native.set_weight(self, True)

    def __setattr__(self, name: str, value: Any) -> None:
        # Code from PyTorch would otherwise set a label, and leave the weight as it was.
        if name == "data":
            raise AttributeError("a Parameter has no .data; overwrite its values with .copy_()")
        super().__setattr__(name, value)

    def __eq__(self, other: object) -> Tensor:  # type: ignore[override]
        equal: Tensor = super().__eq__(other)
        is_twin = isinstance(other, Parameter) and identity(other) == identity(self)
        return _Recognised(equal) if is_twin and other is not self else equal

    __hash__ = identity_hash

    @staticmethod
    def _in_place_of(leaf: Any, requires_grad: bool) -> Any:
        """What a tree holds where it had a Parameter. It may be a gradient, so is no weight."""
        if not isinstance(leaf, Tensor) or isinstance(leaf, Parameter):
            return leaf
        parameter = Parameter.__new__(Parameter)
        Tensor.__init__(parameter, leaf)
        vars(parameter)["requires_grad"] = requires_grad
        return parameter


# For each derivative under way, outermost first: by address, the copy that stands in for each
# original, and the original of each copy.
Counterparts = tuple[dict[int, Any], dict[int, Any]]
stand_ins: ContextVar[tuple[Counterparts, ...]] = ContextVar("stand_ins", default=())


def _mirror(active: tuple[Counterparts, ...], holder: Any, name: str, value: Any) -> None:
    """Sets an attribute on a module's originals and stand-ins, so that they never disagree."""
    if value is MISSING:
        return
    tables = [*(originals for _, originals in reversed(active)), *(copies for copies, _ in active)]
    values = {id(holder): (holder, value)}
    for table in tables:
        for address, (_, x) in list(values.items()):
            if address in table:
                values.setdefault(id(table[address]), (table[address], table.get(id(x), x)))
    for other, x in values.values():
        set_attributes(other, {name: x})


class Stateful:
    """Every subclass is a pytree. Its leaves are the tensors among its attributes, in lists, tuples
    and dicts there, and in any other object that leads to a Parameter or a Stateful."""

    _is_state = True
    # Whether a tensor that is not a Parameter is a constant to derivatives.
    _has_buffers: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        register_pytree_node(cls, _flatten, _unflatten)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if active := stand_ins.get():
            _mirror(active, self, name, attributes_of(self).get(name, MISSING))

    def __eq__(self, other: object) -> bool:
        return identity(self) == identity(other) if isinstance(other, Stateful) else NotImplemented

    __hash__ = identity_hash

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """`deepcopy` shares functions, and one that holds a layer would keep using the original."""
        memo[id(self)] = new = object.__new__(type(self))
        custom = type(self).__getstate__ is not object.__getstate__
        state: Any = (
            self.__getstate__()
            if custom or hasattr(self, "__setstate__")
            else vars(self) | attributes_of(self)
        )
        state = copy.deepcopy(_with_own_functions(state, memo), memo)
        getattr(new, "__setstate__", partial(set_attributes, new))(state)
        return new

    @staticmethod
    def _first_difference(structure: Any, other: Any, settings: bool) -> str | None:
        """For `tree_map`, which overlooks `training` and `requires_grad`."""
        name = structure[1].__name__
        if not settings and list(leaf_paths(structure)) == list(leaf_paths(other)):
            return None
        return difference(structure, other, name)


STATE = (Parameter, Stateful)
SHARED_BY_DEEPCOPY = (FunctionType, MappingProxyType)


# By address, large objects in which no state was found, such as a tokenizer that a model holds.
_large: WeakValueDictionary[int, Any] = WeakValueDictionary()


def holds_state(value: Any, depth: Literal["parts", "globals"] = "parts") -> bool:
    """Whether it leads to a Parameter or a Stateful. A large object is searched only once."""
    if id(value) in _large:
        return False
    seen: dict[int, Any] = {}
    if next(find(value, STATE, depth=depth, seen=seen), None) is not None:
        return True
    if len(seen) > 200 and type(value).__weakrefoffset__:
        _large[id(value)] = value
    return False


class _Copier(Describer):
    """Makes a function, or a read-only view of a mapping, anew around deep copies of its state."""

    def __init__(self, memo: dict[int, Any], state: Any) -> None:
        super().__init__()
        self._memo, self._state = memo, state

    def special(self, value: Any) -> tuple[Any, ...] | None:
        seen: dict[int, Any] = {}
        found = find(value, self._state, plain_tensors=True, seen=seen)
        if next(found, None) is None and self._memo.keys().isdisjoint(seen):
            return "shared", value
        is_part = kind_of(type(value)) in (*SHARED_BY_DEEPCOPY, CellType, partial)
        return None if is_part or type(value) in (tuple, dict) else ("leaf", value)


def copy_of_function(function: Any, memo: dict[int, Any], state: Any = STATE) -> Any:
    """With copies of all that leads to instances of `state`, or to what `memo` has copied."""
    return build(_Copier(memo, state).describe(function), lambda x: copy.deepcopy(x, memo), [])


def _with_own_functions(value: Any, memo: dict[int, Any]) -> Any:
    """`value` with a copy of each such function that it is, or holds in lists, tuples and dicts."""
    cls = type(value)
    if cls in SHARED_BY_DEEPCOPY and holds(value, STATE):
        new = copy_of_function(value, memo)
        return memo.setdefault(id(new), new)
    if cls not in (list, tuple, dict, Attachments):
        return value
    old = list(value.values() if cls is dict else value)
    items = [_with_own_functions(x, memo) for x in old]
    if all(map(is_, items, old)):
        return value
    return dict(zip(value, items, strict=True)) if cls is dict else cls(items)


class _Flattener(Describer):
    def __init__(self) -> None:
        super().__init__()
        self.leaves: list[Tensor] = []

    def special(self, value: Any) -> tuple[Any, ...] | None:
        cls = type(value)
        if issubclass(cls, Tensor):
            self.leaves.append(value)
            is_parameter = issubclass(cls, Parameter)
            return "leaf", attributes_of(value).get("requires_grad", True) if is_parameter else None
        if cls is tuple or cls is list or cls is dict or issubclass(cls, Stateful):
            return None
        is_part = cls is not Attachments and kind_of(cls) and holds_state(value)
        return None if is_part else static(value)


def _note_reads(watch: _hooks.Listener, opened: list[Any]) -> None:
    """Makes a trace depend on what flattening has read."""
    for value in filter(watch.has_seen, opened):
        every = _hooks.reads_settings() or not issubclass(type(value), Stateful)
        own = attributes_of(value).items()
        watch.read_parts(value, [name for name, x in own if every or _has_tensors(x)])


def _has_tensors(value: Any) -> bool:
    return type(value) not in ATOMS and holds(value, (Tensor, Stateful), id)


def members(holder: Stateful) -> dict[str, Any]:
    """The attributes that are tensors or Stateful."""
    own = attributes_of(holder).items()
    found = {name: x for name, x in own if issubclass(type(x), (Tensor, Stateful))}
    for watch in _hooks.watches():
        watch.read_parts(holder, found)
    return found


def _flatten(root: Stateful) -> tuple[list[Tensor], Hashable]:
    flattener = _Flattener()
    description = _hooks.untraced(flattener.describe, root)
    for watch in _hooks.watches():
        _hooks.untraced(_note_reads, watch, flattener.opened)
    return flattener.leaves, description


def _unflatten(structure: Any, children: Sequence[Any]) -> Any:
    leaves = iter(children)

    def leaf(requires_grad: bool | None) -> Any:
        x = next(leaves)
        return x if requires_grad is None else Parameter._in_place_of(x, requires_grad)

    return _hooks.untraced(build, structure, leaf, [])


def is_trained(leaf: Any) -> bool:
    return not isinstance(leaf, Parameter) or leaf.requires_grad


def constants(leaves: Sequence[Any], treedef: TreeDef) -> list[bool]:
    """Which leaves are frozen parameters or a module's buffers."""
    return [
        not is_trained(leaf)
        if isinstance(leaf, Parameter)
        else isinstance(leaf, Tensor) and getattr(parent, "_has_buffers", False)
        for leaf, parent in zip(leaves, parent_types(treedef), strict=True)
    ]


def settle(*tensors: Tensor) -> None:
    """Computes state that was just updated, lest its graph grow with every step."""
    _native.evaluate(tensors)
