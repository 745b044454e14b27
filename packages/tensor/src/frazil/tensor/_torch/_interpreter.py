"""Builds our graph from one of AOTAutograd's, for the sizes of one call."""

import itertools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Node, map_arg
from torch.fx.node import map_aggregate
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import CheckpointPolicy

from .. import _native
from .._array._creation import asarray
from .._array._dtypes import uint64
from .._native import Device, HostedTrace, Tensor
from .._state._random import drawing_from
from . import _in_pytorch
from ._fx import SYMBOLIC, WRITE, Joint, Sizes, example, tensors_in
from ._registration import is_registered_by_user
from ._table import LOWERINGS, depends_on_values, supports, to_torch_device

_RECOMPUTED = (CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE)
_DRAWS_A_NODE = 1 << 20


def lowerings_of(joint: Joint) -> dict[Node, Callable[..., Any]]:
    """The nodes that need no PyTorch when they run, each with what builds its result."""
    found: dict[Node, Callable[..., Any]] = {}
    for node in (*joint.forward, *joint.backward):
        op = node.target
        if op is operator.getitem:
            found[node] = operator.getitem
        elif isinstance(op, OpOverload):
            args, kwargs = map_arg((node.args, node.kwargs), example)
            if supports(op, args, kwargs) and not depends_on_values(op, args):
                found[node] = LOWERINGS[op]
    return found


class Interpreter:
    """Runs the forward nodes, and then the backward ones.

    Attributes:
        suppliers: For each input that the current half has declared of its own accord, what gives
            its tensor in each call.
        writes: The new values of the forward pass's inputs.
    """

    def __init__(
        self, trace: HostedTrace, sizes: Sizes, lowerings: dict[Node, Callable[..., Any]]
    ) -> None:
        self.suppliers: list[Callable[[], torch.Tensor]] = []
        self.writes: dict[Node, Tensor] = {}
        self._trace, self._sizes, self._lowerings = trace, sizes, lowerings
        self._values: dict[Node, Any] = {}
        self._numbers: dict[Node, int] = {}
        self._keys: dict[tuple[Device, bool], Tensor] = {}
        self._forward: set[Node] | None = None  # Once the forward pass has ended.
        self._repeats: dict[Node, Any] = {}
        self._barriers: dict[Node, Any] = {}
        self._constants: dict[tuple[Any, str], tuple[Tensor, Any]] = {}

    def bind(self, node: Node, value: Any) -> None:
        self._values[node] = value

    def run(self, nodes: list[Node]) -> None:
        for node in nodes:
            self._numbers[node] = len(self._numbers)
            self._values[node] = self._evaluate(node, self.value)

    def start_backward(self) -> None:
        self._forward, self.suppliers = set(self._values), []

    def value(self, node: Node) -> Any:
        """What the current half finds for a node that has run."""
        if self._forward is None or not self._is_checkpointed(node):
            return self._values[node]
        waiting, needed = [node], set()
        while waiting:
            if (last := waiting.pop()) not in needed and last not in self._repeats:
                needed.add(last)
                waiting.extend(filter(self._is_checkpointed, last.all_input_nodes))
        for earlier in sorted(needed, key=self._numbers.__getitem__):
            self._repeats[earlier] = self._evaluate(earlier, self._for_repeat)
        return self._repeats[node]

    def _is_checkpointed(self, node: Node) -> bool:
        """Whether the backward pass computes it again. One that ends a checkpoint is kept."""
        maker = node.all_input_nodes[0] if node.target is operator.getitem else node
        if maker.meta.get("recompute") not in _RECOMPUTED or maker not in self._lowerings:
            return False
        region = maker.meta.get("ac_graph_id", 0)
        is_last = any(user.meta.get("ac_graph_id", region) > region for user in node.users)
        return self._forward is not None and node in self._forward and not is_last

    def _for_repeat(self, node: Node) -> Any:
        if self._is_checkpointed(node):
            return self._repeats[node]
        if node not in self._barriers:  # Or the compiler would merge the repeat with the original.
            value = self._values[node]
            self._barriers[node] = _native.barrier(value) if isinstance(value, Tensor) else value
        return self._barriers[node]

    def _evaluate(self, node: Node, value_of: Callable[[Node], Any]) -> Any:
        traced = example(node)
        if node.op == "get_attr":
            return self._constant(node, traced) if isinstance(traced, torch.Tensor) else traced
        if isinstance(traced, (int, float, *SYMBOLIC)):
            return self._sizes.number(traced)
        args, kwargs = map_arg((node.args, node.kwargs), value_of)
        if node.target is WRITE:
            written = LOWERINGS[torch.ops.aten.copy.default](*args, **kwargs)
            self.writes[node.all_input_nodes[0]] = written
            return written
        if node.target is torch.ops.aten._assert_scalar.default:
            return node.target(*args, **kwargs)
        if lowering := self._lowerings.get(node):
            with drawing_from(self._source_for(node)):
                found = lowering(*args, **kwargs)
            if is_registered_by_user(lowering):
                self._check(node, found)
            elif isinstance(found, Tensor) and not found._abstract:
                return self._first_like(found, node.target, (args, kwargs))
            return found
        _in_pytorch.report(f"{_in_pytorch.name_of(node)} runs in PyTorch, between our kernels")
        return _in_pytorch.call(self._trace, self._sizes, node, args, kwargs)

    def _first_like(self, constant: Tensor, op: Any, operands: Any) -> Tensor:
        """Each layer may spell out the same mask. Once computed, the compiler cannot merge them."""
        work = map_aggregate(operands, lambda x: f"#{id(x)}" if isinstance(x, Tensor) else x)
        return self._constants.setdefault((op, repr(work)), (constant, operands))[0]

    def _check(self, node: Node, found: Any) -> None:
        """A result of another shape or dtype would broadcast or promote, and go unnoticed."""
        expected = [self._sizes.spec(x) for x in tensors_in(example(node))]
        leaves = [x for x in tree_leaves(found) if isinstance(x, Tensor)]
        if (given := [(x.shape, x.dtype, x.device) for x in leaves]) != expected:
            raise TypeError(
                f"the lowering of {node.target} must return frazil tensors with the shapes, dtypes "
                f"and devices {expected}, as the operator does; got {given}"
            )

    def _constant(self, node: Node, tensor: torch.Tensor) -> Tensor:
        """A literal cannot change, but any other tensor may."""
        if all(user.target is torch.ops.aten.lift_fresh_copy.default for user in node.users):
            return asarray(tensor.cpu().clone(), device=self._sizes.spec(tensor)[2], copy=True)
        self.suppliers.append(lambda: tensor)
        return self._trace.input(self._sizes.spec(tensor))

    def _source_for(self, node: Node) -> Callable[[Device], tuple[Tensor, int]]:
        """Each node has draws of its own, so that a checkpoint can repeat them."""
        draws = itertools.count(self._numbers[node] * _DRAWS_A_NODE)
        return lambda device: (self._key(device, node), next(draws))

    def _key(self, device: Device, node: Node) -> Tensor:
        """A seed that each call of a half takes from PyTorch's generator for the device."""
        if self._forward is not None and node in self._forward:
            return _native.barrier(self._keys[device, True])
        is_forward = self._forward is None
        if (device, is_forward) not in self._keys:
            where = to_torch_device(device)
            self.suppliers.append(
                lambda: torch.randint(2**63 - 1, (), device=where).view(torch.uint64)
            )
            self._keys[device, is_forward] = self._trace.input(((), uint64, device))
        return self._keys[device, is_forward]
