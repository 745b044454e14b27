"""Runs one of AOTAutograd's graphs, with a program of ours for each set of sizes that it meets."""

import functools
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .._array._autocast import allow_tf32
from .._native import HostedProgram, HostedTrace
from . import _in_pytorch
from ._fx import WRITE, Joint, Sizes, example
from ._interpreter import Interpreter, lowerings_of
from ._results import Destination, Results, gradient_destinations
from ._types import aligned

_KEPT_PROGRAMS = 256  # For each graph. One that was dropped is built again.
_UNALIGNED = (
    "a tensor is not aligned in memory, and is copied at every call; "
    "for weights in a mapped file, compile a copy.deepcopy of the model"
)


class _Case(NamedTuple):
    """All that a program depends on."""

    sizes: Sizes
    tf32_products: bool
    tf32_convolutions: bool


class _Program:
    def __init__(self, graph: "CompiledGraph", case: _Case) -> None:
        joint, sizes = graph.joint, case.sizes
        self.results = Results(joint.results, joint.primals, sizes)
        self.gradients = gradient_destinations(joint.gradients or (), joint.primals, sizes)
        self.allocate = [d.allocate for d in self.gradients if d]
        self._graph, self._sizes = graph, sizes
        with allow_tf32(products=case.tf32_products, convolutions=case.tf32_convolutions):
            self.native = HostedProgram(torch.Tensor, self._trace)

    def _trace(self, trace: HostedTrace) -> None:
        joint, sizes = self._graph.joint, self._sizes
        interpreter = Interpreter(trace, sizes, self._graph.lowerings)

        def deliver(destinations: Sequence[Destination], writes: dict[Any, Any]) -> None:
            values = [interpreter.value(d.node) for d in destinations]
            places = [trace.input(d.spec) for d in destinations]
            trace.write(
                [x.astype(place.dtype) for x, place in zip(values, places, strict=True)]
                + list(writes.values()),
                places + [interpreter.value(node) for node in writes],
                [d.order for d in destinations] + [None] * len(writes),
            )

        for node in joint.primals:
            value = example(node)
            is_tensor = isinstance(value, torch.Tensor)
            interpreter.bind(
                node, trace.input(sizes.spec(value)) if is_tensor else sizes.number(value)
            )
        interpreter.run(joint.forward)
        deliver(self.results.destinations, interpreter.writes)
        self.forward_suppliers = interpreter.suppliers
        if joint.gradients is None:
            return

        interpreter.start_backward()
        cotangents = trace.start_backward([sizes.spec(example(node)) for node in joint.cotangents])
        for node, cotangent in zip(joint.cotangents, cotangents, strict=True):
            interpreter.bind(node, cotangent)
        interpreter.run(joint.backward)
        deliver(list(filter(None, self.gradients)), {})
        self.backward_suppliers = interpreter.suppliers


def _fill_tokens(arguments: list[Any]) -> None:
    """Empty tensors, traced as inputs, keep side effects in order. A call gives None for each."""
    arguments[:] = [torch.empty(0, device="cpu") if x is None else x for x in arguments]


class CompiledGraph:
    """`forward` and `backward` take a list of arguments, which they empty, as AOTAutograd asks.

    Attributes:
        profile: While it is a list, each call also times its kernels, and appends their rows.
    """

    profile: list[Any] | None = None

    def __init__(self, joint: Joint) -> None:
        self.joint, self.lowerings = joint, lowerings_of(joint)
        self._examples = [example(node) for node in joint.primals]
        positions = range(len(self._examples))
        self._tensors = [i for i in positions if isinstance(self._examples[i], torch.Tensor)]
        self._numbers = [i for i in positions if not isinstance(self._examples[i], torch.Tensor)]
        self._resizable = [
            i for i in self._tensors if self._examples[i]._has_symbolic_sizes_strides
        ]
        self._on_cpu = [i for i in self._tensors if self._examples[i].is_cpu]
        written = {node.args[0] for node in joint.forward if node.target is WRITE}
        self._written = [i for i in self._on_cpu if joint.primals[i] in written]
        self._has_tokens = any(
            node.target is torch.ops.higher_order.with_effects for node in joint.module.graph.nodes
        )
        self._tags: dict[tuple[Any, ...], int] = {}
        self._cases: list[_Case] = []
        self._lock = threading.Lock()
        self.program = functools.lru_cache(_KEPT_PROGRAMS)(
            lambda tag: _Program(self, self._cases[tag])
        )

    def _tag(self, arguments: list[Any]) -> int:
        """The number of the call's case."""
        tf32 = (
            torch.backends.cuda.matmul.fp32_precision == "tf32",
            torch.backends.cudnn.conv.fp32_precision == "tf32",  # type: ignore[attr-defined]
        )
        key = (
            *tf32,
            *[arguments[i] for i in self._numbers],
            *[(arguments[i].shape, arguments[i].stride()) for i in self._resizable],
        )
        with self._lock:
            if key not in self._tags:
                self._cases.append(_Case(Sizes(self._examples, arguments), *tf32))
                self._tags[key] = len(self._cases) - 1
            return self._tags[key]

    def _readable(self, arguments: list[Any]) -> list[Any]:
        """With copies of the tensors that are not aligned."""
        readable = arguments.copy()
        for i in self._on_cpu:
            readable[i] = aligned(arguments[i])
            if readable[i] is not arguments[i]:
                _in_pytorch.report(_UNALIGNED)
        return readable

    def forward(self, arguments: list[Any]) -> list[Any]:
        """The results, and after them however many tensors the backward pass needs."""
        if self._has_tokens:
            _fill_tokens(arguments)
        tag = self._tag(arguments)
        program = self.program(tag)
        readable = self._readable(arguments)
        operands = [readable[i] for i in self._tensors]
        operands += [supply() for supply in program.forward_suppliers]
        try:
            outputs = [d.allocate() for d in program.results.destinations]
            saved = program.native.forward(operands + outputs, tag, self.profile)
        except MemoryError as error:
            raise torch.OutOfMemoryError(*error.args) from None
        for i in self._written:
            if readable[i] is not arguments[i]:
                arguments[i].data.copy_(readable[i])
        results = program.results.assemble(arguments, outputs)
        arguments.clear()
        return results + saved

    def backward(self, arguments: list[Any]) -> list[torch.Tensor | None]:
        """Takes what `forward` saved, and then the cotangents."""
        if self._has_tokens:
            _fill_tokens(arguments)
        count = len(arguments) - len(self.joint.cotangents)
        saved, cotangents = arguments[:count], arguments[count:]
        arguments.clear()
        program = self.program(int(saved[0][0]))
        operands = [aligned(x.resolve_conj().resolve_neg()) for x in cotangents]
        operands += [supply() for supply in program.backward_suppliers]
        try:
            made = iter(program.native.backward(saved, operands, program.allocate, self.profile))
        except MemoryError as error:
            raise torch.OutOfMemoryError(*error.args) from None
        return [d and next(made) for d in program.gradients]
