"""Data parallelism in which each rank keeps a slice of every parameter, and of its optimiser state.

A module gets a subclass that gathers the slices when it is called, and puts the whole parameters
in their place for the length of the call. The gradient of that gathering is the ranks' mean.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, TypeVar

from .. import _native
from .._native import Tensor
from .._state import Parameter, members, settle
from .._transforms._custom import checkpoint
from ..nn import Module
from ._collectives import broadcast
from ._group import Group
from ._job import collective_docs, current, outside_transforms
from ._slices import Cut, Cuts, cuts_by_name, cuts_of, record, slices_of

_M = TypeVar("_M", bound=Module)
_OP = "fully_shard"
# The attribute of a module that `fully_shard` was called on, which holds its `recompute`.
_UNIT = "_gathers_again"


class _Place(NamedTuple):
    """Where a module holds a flat slice."""

    owner: Module
    name: str
    part: Tensor
    cuts: Cuts


def _unit(root: Module) -> list[Module]:
    """The module and those below it, less those that gather their own parameters."""
    found, waiting = {id(root): root}, [root]
    while waiting:
        for child in waiting.pop().children():
            if id(child) not in found and not hasattr(child, _UNIT):
                found[id(child)] = child
                waiting.append(child)
    return list(found.values())


def _places(modules: list[Module]) -> list[_Place]:
    places = (_Place(module, *held) for module in modules for held in slices_of(module))
    return [place for place in places if place.cuts[-1].axis is None]


def _gather(places: list[_Place]) -> dict[int, Tensor]:
    """The whole parameters, by the addresses of their slices."""
    messages: dict[Any, list[_Place]] = {}
    for place in {id(place.part): place for place in places}.values():
        kind = place.cuts[-1].group, place.part.dtype, place.part.device
        messages.setdefault(kind, []).append(place)
    wholes = {}
    for (group, *_), message in messages.items():
        parts = [place.part for place in message]
        stacks = group._native.gather_slices(_OP, parts, group._chain(_OP, parts[0]))
        for place, stack in zip(message, stacks, strict=True):
            wholes[id(place.part)] = place.cuts[-1].unpadded(stack)
    return wholes


@contextmanager
def _whole(places: list[_Place]) -> Iterator[None]:
    values = _gather(places)
    parameters = {address: Parameter(x) for address, x in values.items()}
    try:
        for owner, name, part, cuts in places:
            vars(parameters[id(part)]).update(vars(part))
            vars(owner)[name] = parameters[id(part)]
            record(owner, name, cuts[:-1])
        yield
        for owner, name, part, _ in places:
            whole = parameters[id(part)]
            if vars(owner).get(name) is not whole or not _native.same_value(
                whole, values[id(part)]
            ):
                raise RuntimeError(
                    f"{_OP}: {type(owner).__name__}.{name} was changed while it was gathered, "
                    "which its slices would miss; change it before sharding, or with load"
                )
    finally:
        for owner, name, part, cuts in places:
            vars(owner)[name] = part
            record(owner, name, cuts)


def _gathering(base: type[Module], name: str) -> Callable[..., Any]:
    def method(self: Module, *args: Any, **kwargs: Any) -> Any:
        places = _places(_unit(self))

        def call() -> Any:
            with _whole(places):
                return getattr(base, name)(self, *args, **kwargs)

        return checkpoint(call)() if places and getattr(self, _UNIT, False) else call()

    return method


@cache
def _gathering_class(base: type) -> type[Module]:
    """It keeps the name, for `repr` and error messages."""
    methods = {
        name: _gathering(base, name) for name in ("__call__", "forward") if hasattr(base, name)
    }
    return type(
        base.__name__, (base,), {**methods, "__module__": base.__module__, "_gathers": True}
    )


def _cut(owner: Module, name: str, group: Group) -> None:
    parameter = members(owner)[name]
    cuts = cuts_of(parameter) or cuts_by_name(owner).get(name, ())
    # A tied parameter has been cut where it was first met.
    if not cuts or cuts[-1].axis is not None:
        cut = Cut(group, parameter.shape, None)
        part = cut.part_of(_OP, broadcast(parameter, group=group))
        settle(part)
        _native.assign_all([parameter], [part])
        cuts += (cut,)
    record(owner, name, cuts)


@collective_docs
def fully_shard(module: _M, /, *, group: Group | None = None, recompute: bool = True) -> _M:
    """Leaves each rank a flat slice of each parameter, and gathers them while the module is called.

    All ranks start from the values of the group's first. Gradients come out as slices, already
    averaged, and an optimiser that is made afterwards keeps state for the slices alone. Call it on
    each block of a model and then on the model, so that one block at a time is whole.

    Args:
        module: The module, which is changed in place. Those below it that were sharded earlier go
            on gathering their own parameters.
        group: The ranks that share the parameters, each with its own part of the batch. None means
            all.
        recompute: Whether the backward pass gathers the parameters and runs the module again, as
            under `ft.checkpoint`. If not, they stay whole between the two passes, which is faster.

    Returns:
        `module`.

    Raises:
        TypeError: If `module` is not a module that can be called.
        ValueError: If a parameter is already shared out among other ranks of the group, or this
            module has been sharded before.
    """
    outside_transforms(_OP)
    group = current(_OP, group)
    if not isinstance(module, Module) or not hasattr(module, "forward"):
        raise TypeError(
            f"{_OP}: expected a module with a forward method, got {type(module).__name__}; "
            "shard the modules of a container one by one"
        )
    if hasattr(module, _UNIT):
        raise ValueError(f"{_OP}: this {type(module).__name__} is sharded already")
    shapes = [parameter.shape for parameter in module.parameters()]
    owners = _unit(module)
    places = [
        (m, name, x) for m in owners for name, x in members(m).items() if isinstance(x, Tensor)
    ]
    cuts = [cut for m, name, x in places for cut in cuts_of(x) or cuts_by_name(m).get(name, ())]
    for cut in cuts:
        if cut.group._overlaps(group) and (cut.axis is not None or cut.group is not group):
            raise ValueError(
                f"{_OP}: a parameter is already shared out among {cut.group}, so the ranks of "
                f"{group} hold different weights; pass the group along the other axis of the mesh"
            )
    if group._size == 1:
        return module
    group._agree(
        f"{_OP} of {shapes}, slices {[cut.group._rank for cut in cuts if cut.axis is not None]}"
    )
    for owner, name, x in places:
        if isinstance(x, Parameter):
            _cut(owner, name, group)
        else:
            x.copy_(broadcast(x, group=group))
    for owner in owners:
        if (owner is module or cuts_by_name(owner)) and not hasattr(owner, "_gathers"):
            base: type = type(owner)
            owner.__class__ = _gathering_class(base)
    setattr(module, _UNIT, bool(recompute))
    return module


@collective_docs
@contextmanager
def unsharded(module: Module, /) -> Iterator[None]:
    """Makes the parameters that `fully_shard` has cut whole, within a `with` statement.

    Use it to read them outside `forward`, or to call the module many times for one gathering. Every
    rank must enter it.

    Args:
        module: The module, or its gradient.

    Yields:
        Nothing.

    Raises:
        TypeError: If `module` is not a module.
        RuntimeError: If the ranks do not all make the same call, or a whole parameter is changed.
    """
    if not isinstance(module, Module):
        raise TypeError(f"unsharded: expected a module, got {type(module).__name__}")
    with _whole(_places(list(module.modules()))):
        yield
