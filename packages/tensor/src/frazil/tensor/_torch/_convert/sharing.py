"""Finds the tensors of a model that share memory in PyTorch, such as a buffer and a slice of it.

Between calls each is a tensor of its own. That is the same until one of them changes, so the pairs
are recorded, and a call that would use the stale one raises.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from .memory import Memory, may_have_derivative
from .wrapper import Wrapper

RECORD = "_shares_memory"  # The hidden attribute in which a module keeps its pairs.


class Pair(NamedTuple):
    """Two tensors that overlap, and how to name them."""

    first: Any
    second: Any
    names: str


class _Held(NamedTuple):
    tensor: torch.Tensor
    module: torch.nn.Module
    name: str

    @property
    def place(self) -> tuple[int, int]:
        """Which memory, and the first byte."""
        x = self.tensor
        memory = id(x.memory.root) if isinstance(x, Wrapper) else x.untyped_storage().data_ptr()
        return memory, int(x.storage_offset()) * x.itemsize


def span(x: torch.Tensor) -> int:
    """The bytes from the start of the first element to the end of the last."""
    steps = zip(x.shape, x.stride(), strict=True)
    return (1 + sum((size - 1) * stride for size, stride in steps)) * x.itemsize


def _tensors_in(value: object, depth: int = 3) -> Iterator[torch.Tensor]:
    if type(value) in (Wrapper, torch.Tensor, torch.nn.Parameter):
        assert isinstance(value, torch.Tensor)
        if value.layout is torch.strided and not value.is_nested and value.numel():
            yield value
    elif depth and isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item, depth - 1)


def _held(modules: Iterable[torch.nn.Module]) -> dict[int, _Held]:
    found: dict[int, _Held] = {}
    for module in modules:
        for name, value in (module._parameters | module._buffers | vars(module)).items():
            for x in _tensors_in(value) if name != RECORD else ():
                found.setdefault(id(x), _Held(x, module, f"{type(module).__name__}.{name}"))
    return found


def _pairs_among(tensors: Iterable[_Held]) -> dict[int, list[Pair]]:
    found: dict[int, list[Pair]] = defaultdict(list)
    families: dict[int, list[_Held]] = defaultdict(list)
    for held in tensors:
        families[held.place[0]].append(held)
    for family in (family for family in families.values() if len(family) > 1):
        earlier: list[_Held] = []
        for b in sorted(family, key=lambda x: x.place):
            earlier = [a for a in earlier if b.place[1] < a.place[1] + span(a.tensor)]
            for a in earlier:
                # Two that both have gaps count as interleaved, unless they start together.
                if a.place == b.place or any(span(x.tensor) <= x.tensor.nbytes for x in (a, b)):
                    found[id(a.module)].append(Pair(a.tensor, b.tensor, f"{a.name} and {b.name}"))
            earlier.append(b)
    return found


def pairs_in(model: torch.nn.Module) -> dict[int, list[Pair]]:
    """By the address of the module that holds the first of each."""
    return _pairs_among(_held(model.modules()).values())


def _refusal(names: str) -> RuntimeError:
    return RuntimeError(
        f"from_torch: {names} share memory in PyTorch, but not from one call to the next here, "
        "and one of them changes; keep one, and take the view of it in forward"
    )


class _Link(NamedTuple):
    """Tells one tensor of a pair about the other."""

    own: Memory
    other: Memory
    is_trained: bool
    names: str

    def check(self, memory: Memory) -> None:
        if memory is self.own and (self.is_trained or self.other.version):
            raise _refusal(self.names)


class Watch:
    """Guards the recorded pairs for the length of one call."""

    def __init__(self) -> None:
        self._pairs: list[tuple[torch.nn.Module, Pair, Memory, Memory]] = []

    def add(self, module: torch.nn.Module) -> None:
        for pair in vars(module).get(RECORD, ()):
            self._pairs.append((module, pair, pair.first.memory, pair.second.memory))
            for x, other in (pair[:2], pair[1::-1]):
                is_trained = other._is_leaf and may_have_derivative(other.memory.read())
                x.guards += (_Link(x.memory, other.memory, is_trained, pair.names).check,)

    def update_records(self, modules: list[torch.nn.Module]) -> None:
        """After the call. A pair ends when one of its tensors is dropped, or gets new `data`."""
        held = _held(modules)
        found = _pairs_among(held.values())
        for module, pair, *memories in self._pairs:
            both = zip(pair[:2], memories, strict=True)
            if all(id(x) in held and x.lasting_memory is memory for x, memory in both):
                if any(memory.version for memory in memories):
                    raise _refusal(pair.names)
                found[id(module)].append(pair)
        for module in modules:
            pairs, old = found.get(id(module), []), vars(module).get(RECORD, [])
            if list(map(id, pairs)) != list(map(id, old)):
                vars(module)[RECORD] = pairs
