"""Checkpoints of a whole job: one ordinary file with whole tensors, whatever ranks made it.

Rank 0 writes and reads it, so the others need no shared file system. Tensors are joined or cut one
at a time.
"""

import os
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from .._arguments import CPU
from .._array._creation import asarray, to_numpy, zeros
from .._io import _serialization
from .._native import DType, Tensor
from .._state import members, settle
from .._state._tree import tree_leaves, tree_map
from ..nn import Module
from ..optim import Optimizer
from ._collectives import broadcast
from ._group import Group
from ._job import collective_docs, current, outside_transforms
from ._slices import Cuts, cuts_in

_T = TypeVar("_T")


@dataclass(frozen=True)
class _Stored:
    """Stands for a tensor that rank 0 has read."""

    number: int
    shape: tuple[int, ...]
    dtype: DType


def _on_first_rank(op: str, world: Group, work: Callable[[], _T]) -> _T:
    """Gives every rank its result, or its error."""
    error, message = None, b""
    if world._rank == 0:
        try:
            message = pickle.dumps(work())
        except Exception as raised:
            error, message = raised, pickle.dumps(raised)
    length = int.from_bytes(world._gather(len(message).to_bytes(8), op)[0])
    received = broadcast(asarray(np.frombuffer(message.ljust(length), np.uint8)))
    result: _T | Exception = error or pickle.loads(to_numpy(received).tobytes())
    if isinstance(result, Exception):
        raise result
    return result


def _member(module: Any, key: str) -> Any:
    for name in key.split("."):
        module = members(module).get(name) if isinstance(module, Module) else None
    return module


def _cuts_of_state(op: str, holder: Any, state: Any, modules: list[Module]) -> dict[int, Cuts]:
    """By their addresses, how the leaves of a state dict are cut in its holder."""
    if isinstance(holder, Module):
        cuts = cuts_in(op, holder)
        return {id(x): cuts.get(id(_member(holder, key)), ()) for key, x in state.items()}
    if not isinstance(holder, Optimizer):
        return {}
    parameters = [p for group in holder.param_groups for p in group["params"]]
    cuts, found = cuts_in(op, [*modules, *parameters]), {}
    for number, slots in state.get("state", {}).items():
        own = cuts.get(id(parameters[int(number)]), ()) if int(number) < len(parameters) else ()
        for name, x in slots.items():
            # A count is the same on all ranks. The state of a scalar parameter is cut as that is.
            is_count = name == "step" or (
                getattr(x, "shape", ()) == () and own and own[0].shape != ()
            )
            found[id(x)] = () if is_count else own
    return found


def _entries(op: str, state: Any) -> dict[Any, Any]:
    """One object by itself gets the key None."""
    outside_transforms(op)
    if not isinstance(state, Mapping) and not hasattr(state, "state_dict"):
        raise TypeError(f"{op}: expected a model, or a dict of objects, got {type(state).__name__}")
    return dict(state) if isinstance(state, Mapping) else {None: state}


@collective_docs
def save(state: Any, f: str | os.PathLike[str]) -> None:
    """Writes a checkpoint that any number of ranks can resume from. Every rank calls it.

    Slices are joined, so the file is the one that `ft.save` would write in a single process. All
    else is that of rank 0. If saving fails or a rank is killed, a file already at `f` stays whole.

    Args:
        state: A dict of models, optimisers, other objects with a `state_dict`, and values that
            `ft.save` takes. Or one such object.
        f: The path of the file, on the machine of rank 0.

    Raises:
        TypeError: If `state` holds anything else.
        ValueError: If it holds slices apart from their model, as a sharded model's state dict does.
        OSError: If the file cannot be written. All ranks raise it.
    """
    op = "distributed.save"
    world, entries = current(op), _entries(op, state)
    modules = [x for x in entries.values() if isinstance(x, Module)]
    states = {key: x.state_dict() if hasattr(x, "state_dict") else x for key, x in entries.items()}
    cuts: dict[int, Cuts] = {}
    sizes = {}
    for key, holder in entries.items():
        if isinstance(holder, Module | Optimizer):
            cuts |= _cuts_of_state(op, holder, states[key], modules)
            sizes[key] = [x.shape for x in tree_leaves(states[key]) if isinstance(x, Tensor)]
        elif cuts_in(op, states[key]):
            raise ValueError(f"{op}: {key!r} holds slices; give each model an entry of its own")
    # Ranks with different models would lose all but the first.
    world._agree(f"{op} of {sizes}")

    def whole(x: Any) -> Any:
        if not cuts.get(id(x)):
            return x
        for cut in reversed(cuts[id(x)]):
            x = cut.whole_of(op, x)
        if world._rank != 0:
            return None
        settle(x := x.to(CPU))
        return x

    wholes = {key: tree_map(whole, x) if key in sizes else x for key, x in states.items()}
    saved = wholes if isinstance(state, Mapping) else wholes[None]
    _on_first_rank(op, world, lambda: _serialization.save(saved, f))


@collective_docs
def load(state: Any, f: str | os.PathLike[str]) -> dict[str, Any]:
    """Restores objects from a checkpoint, and gives each rank its own slices. Every rank calls it.

    Args:
        state: A dict of models, optimisers and other objects with a `load_state_dict`, under the
            keys that they were saved with. Or one object, if it was saved so.
        f: The path of a file from `save` or `ft.save`, on the machine of rank 0.

    Returns:
        The file's other entries, with their tensors on the CPU.

    Raises:
        TypeError: If an object has no `load_state_dict`.
        ValueError: If the file is damaged, lacks one of the keys, or has a sharded parameter in
            another shape. The objects raise their own errors besides.
        OSError: If the file cannot be read. All ranks raise it.
    """
    op = "distributed.load"
    world, entries = current(op), _entries(op, state)
    for key, holder in entries.items():
        if not hasattr(holder, "load_state_dict"):
            raise TypeError(
                f"{op}: {key!r} is a {type(holder).__name__}, which cannot be loaded into; leave "
                "it out, and find its value in the result"
            )
    world._agree(f"{op} of {list(entries)}")
    tensors: list[Tensor] = []

    def put_aside(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        tensors.append(x)
        return _Stored(len(tensors) - 1, x.shape, x.dtype)

    saved = _on_first_rank(op, world, lambda: tree_map(put_aside, _serialization.load(f)))
    saved = saved if isinstance(state, Mapping) else {None: saved}
    if not isinstance(saved, dict):
        raise ValueError(f"{op}: {os.fspath(f)!r} holds a {type(saved).__name__}, and no dict")
    modules = [x for x in entries.values() if isinstance(x, Module)]
    cuts: dict[int, Cuts] = {}
    for key, holder in entries.items():
        if not isinstance(saved.get(key), dict):
            raise ValueError(f"{op}: {os.fspath(f)!r} has no state dict under the key {key!r}")
        cuts |= _cuts_of_state(op, holder, saved[key], modules)

    def own_part(stored: Any) -> Any:
        if not isinstance(stored, _Stored):
            return stored
        own = cuts.get(id(stored), ())
        if own and stored.shape != own[0].shape:
            raise ValueError(
                f"{op}: {os.fspath(f)!r} has a tensor of shape {stored.shape} for a sharded "
                f"parameter of shape {own[0].shape}"
            )
        x = broadcast(
            tensors[stored.number] if tensors else zeros(stored.shape, dtype=stored.dtype)
        )
        for cut in own:
            x = cut.part_of(op, x)
        settle(x)
        return x

    parts: dict[Any, Any] = tree_map(own_part, saved)
    for key, holder in entries.items():
        holder.load_state_dict(parts.pop(key))
    return parts
