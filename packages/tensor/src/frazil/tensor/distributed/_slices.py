"""Records which tensors are one rank's slices of larger ones, and how they were cut.

The record is kept twice. A module has that of its parameters, and so do its gradients and copies.
A parameter has its own, for where it is met without its module, as in an optimiser.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .._array._creation import zeros
from .._array._manipulation import concat
from .._native import Tensor
from .._state import Parameter, _shards, members
from .._state._hooks import only_tensors
from .._state._objects import Opaque
from .._state._tree import tree_leaves
from ..nn import Module
from ._collectives import gathered, scattered
from ._group import Group


@dataclass(frozen=True)
class Cut(Opaque):
    """A tensor of `shape`, shared out evenly among a group."""

    group: Group
    shape: tuple[int, ...]
    axis: int | None  # None if it is flattened first, and padded with zeros.

    def part_of(self, op: str, whole: Tensor) -> Tensor:
        """This rank's slice, in memory of its own."""
        if self.axis is None:
            # A slice of one element would broadcast unnoticed where it was taken for the whole.
            length = max(2, -(-whole.size // self.group._size)) * self.group._size
            padding = zeros(length - whole.size, dtype=whole.dtype, device=whole.device)
            whole = concat([whole.reshape(-1), padding])
        return scattered(op, self.group, whole, self.axis or 0, "take")

    def whole_of(self, op: str, part: Tensor) -> Tensor:
        return self.unpadded(gathered(op, self.group, part, self.axis or 0, "take"))

    def unpadded(self, joined: Tensor) -> Tensor:
        return joined.reshape(-1)[: math.prod(self.shape)].reshape(self.shape)


Cuts = tuple[Cut, ...]  # In the order in which they were made.
_FIELD = "_cuts"
# How the slices of each shape were cut, in any model.
_cuts_by_shape: dict[tuple[int, ...], set[Cut]] = {}


def cuts_of(parameter: Tensor) -> Cuts:
    cuts: Cuts = getattr(parameter, _FIELD, ())
    return cuts


def cuts_by_name(module: Module) -> dict[str, Cuts]:
    """Of its own parameters."""
    return dict(getattr(module, _FIELD, ()))


def record(module: Module, name: str, cuts: Cuts) -> None:
    """The parameter is already the slice."""
    parameter = members(module)[name]
    vars(parameter)[_FIELD] = cuts
    vars(module)[_FIELD] = tuple((cuts_by_name(module) | {name: cuts}).items())
    if cuts:
        _cuts_by_shape.setdefault(parameter.shape, set()).update(cuts)
        _shards.sharding = _Ranks()


def slices_of(module: Module) -> Iterator[tuple[str, Tensor, Cuts]]:
    """Of its own parameters."""
    own = members(module)
    for name, cuts in cuts_by_name(module).items():
        if cuts and name in own:
            yield name, own[name], cuts


def cuts_in(op: str, tree: Any, matters: Callable[[Cut], bool] = bool) -> dict[int, Cuts]:
    """By address. It refuses a tensor that may be a slice, if the cut would matter."""
    if not _cuts_by_shape:
        return {}
    with only_tensors():
        parts = tree_leaves(tree, lambda x: isinstance(x, Module))
    modules = [inner for x in parts if isinstance(x, Module) for inner in x.modules()]
    found = {id(x): cuts for module in modules for _, x, cuts in slices_of(module)}
    loose = [x for x in parts if isinstance(x, Tensor) and id(x) not in found]
    marked = {id(x): cuts_of(x) for x in loose if cuts_of(x)}
    # What was taken out of its layer and computed with no longer says what it is.
    for x in loose:
        is_known = marked and isinstance(x, Parameter)
        if not is_known and any(map(matters, _cuts_by_shape.get(x.shape, ()))):
            raise ValueError(
                f"{op}: a tensor of shape {x.shape} may be one rank's slice of a sharded layer, "
                "whose weights differ between ranks; pass the model or its gradient whole, not "
                "tensors taken from it"
            )
    return found | marked


class _Ranks:
    """The `Sharding` of a job that has cut a parameter."""

    def slices_in(self, op: str, tree: Any) -> dict[int, _shards.Groups]:
        found = cuts_in(op, tree).items()
        return {address: tuple(cut.group for cut in cuts) for address, cuts in found}

    def gather(self, op: str, scalar: Tensor, groups: Any) -> Tensor:
        vector = scalar[None]
        for group in groups:
            vector = gathered(op, group, vector, 0, "take")
        return vector
