"""Reads the graphs that AOTAutograd makes: what is live, what is a view, and what sizes are."""

import operator
from collections.abc import Iterable, Iterator
from typing import Any

import sympy
import torch
from torch._ops import OpOverload
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from .._native import Device, DType
from ._types import from_torch_device, from_torch_dtype

Spec = tuple[tuple[int, ...], DType, Device]

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
WRITE = torch.ops.aten.copy_.default  # How a graph says that it changes an input.


def example(node: Node) -> Any:
    """The node's value while it was traced, with fake tensors and perhaps symbolic sizes."""
    if node.op == "get_attr":
        return operator.attrgetter(str(node.target))(node.graph.owning_module)
    return node.meta.get("val")


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def has_effects(node: Node) -> bool:
    """Drawing random numbers does not count, nor do the profiler's marks."""
    is_mark = isinstance(node.target, OpOverload) and node.target.namespace == "profiler"
    return node.op == "call_function" and not is_mark and node.is_impure(impure_random=False)


def viewed(node: Node) -> Node | None:
    """The node whose memory this one's result lies in, if it is a view."""
    source = node.args[0] if node.target is operator.getitem else node
    target = source.target if isinstance(source, Node) else None
    is_view = isinstance(target, OpOverload) and (target.is_view or target is WRITE)
    return node.all_input_nodes[0] if is_view else None


def root_of(node: Node) -> Node:
    while (source := viewed(node)) is not None:
        node = source
    return node


class Joint:
    """A forward pass with its backward pass, as one graph. For inference there is just the first.

    Attributes:
        primals: The forward pass's inputs.
        cotangents: The backward pass's.
        results: The forward pass's outputs, which are nodes or plain values.
        gradients: The backward pass's, or None if there is none.
        forward: The live nodes that run in the forward pass, in order.
        backward: The other live nodes.
    """

    def __init__(self, module: GraphModule, result_count: int | None = None) -> None:
        self.module = module
        nodes = list(module.graph.nodes)
        inputs = [node for node in nodes if node.op == "placeholder"]
        self.cotangents = [node for node in inputs if str(node.target).startswith("tangents")]
        self.primals = [node for node in inputs if not str(node.target).startswith("tangents")]
        outputs = tree_leaves(nodes[-1].args)
        self.results: list[Any] = outputs[:result_count]
        self.gradients: list[Any] | None = None if result_count is None else outputs[result_count:]

        effects = [node for node in nodes if has_effects(node)]
        early = _ancestors([*self.results, *(n for n in effects if not self._is_late(n))])
        live = _ancestors([*outputs, *effects])
        # Random numbers are drawn in the forward pass, even if only the backward pass reads them.
        early |= _ancestors(n for n in live if n.meta.get("partitioner_tag") == "is_forward")
        self.forward = [node for node in nodes if node in early and node.op != "placeholder"]
        self.backward = [n for n in nodes if n in live and n not in early and n.op != "placeholder"]

    def _is_late(self, node: Node) -> bool:
        tag = node.meta.get("partitioner_tag")
        return self.gradients is not None and tag in ("is_backward", "must_be_in_backward")


def _ancestors(values: Iterable[object]) -> set[Node]:
    found = {value for value in values if isinstance(value, Node)}
    waiting = list(found)
    while waiting:
        new = set(waiting.pop().all_input_nodes) - found
        found |= new
        waiting.extend(new)
    return found


class Sizes:
    """The values that one call gives to a graph's symbolic sizes."""

    def __init__(self, examples: Iterable[Any], arguments: Iterable[Any]) -> None:
        self._known: dict[sympy.Basic, Any] = {}
        equations = [
            (symbolic.node.expr, number)
            for pair in zip(examples, arguments, strict=True)
            for symbolic, number in _paired_numbers(*pair)
            if isinstance(symbolic, SYMBOLIC)
        ]
        self._symbols = {expr: sympy.sympify(n) for expr, n in equations if expr.is_Symbol}
        # PyTorch may have replaced a symbol by a multiple of one that is no size by itself.
        for expr, number in equations:
            rest = expr.xreplace(self._symbols)
            if len(rest.free_symbols) == 1:
                self._symbols |= sympy.solve(rest - number, dict=True)[0]

    def number(self, value: Any) -> Any:
        if not isinstance(value, SYMBOLIC):
            return value
        expr = value.node.expr
        if expr not in self._known:
            self._known[expr] = expr.xreplace(self._symbols)
        return value.node.pytype(self._known[expr])

    def numbers(self, values: Iterable[Any]) -> tuple[int, ...]:
        return tuple(map(self.number, values))

    def spec(self, tensor: torch.Tensor) -> Spec:
        shape = self.numbers(tensor.shape)
        return shape, from_torch_dtype(tensor.dtype), from_torch_device(tensor.device)

    def dense_strides(self, tensor: torch.Tensor) -> tuple[int, ...] | None:
        """The tensor's strides, if its elements fill their memory without gaps or repeats."""
        shape, strides = self.numbers(tensor.shape), self.numbers(tensor.stride())
        filled = 1
        for stride, extent in sorted(zip(strides, shape, strict=True)):
            if extent > 1 and stride != filled and 0 not in shape:
                return None
            filled *= extent
        return strides


def _paired_numbers(traced: Any, given: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(traced, torch.Tensor):
        yield from zip(
            (*traced.shape, *traced.stride()), (*given.shape, *given.stride()), strict=True
        )
        yield traced.storage_offset(), given.storage_offset()
    else:
        yield traced, given
