"""`torch.compile(model, backend="frazil")`. PyTorch finds `compile_graph` by an entry point.

Dynamo hands over a graph of Python calls, and AOTAutograd turns that into ATen's operators, with
the backward pass. PyTorch would now cut the graph in two. We compile it whole and cut our schedule
instead, so AOTAutograd gets two outlines that only tell it what goes in and what comes out.
"""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import default_partition
from torch._guards import TracingContext
from torch.fx import Graph, GraphModule, Node

from . import _in_pytorch
from ._compiled import CompiledGraph
from ._decompositions import decompositions
from ._fx import Joint
from ._idioms import recognizing

_Boxed = Callable[[list[Any]], Any]


def _compiled_by_frazil(*args: Any) -> NoReturn:
    raise RuntimeError("frazil's back end does not work with compiled autograd; switch one off")


def _outline(inputs: Sequence[Node], outputs: Sequence[Any]) -> GraphModule:
    graph = Graph()
    call = graph.call_function(_compiled_by_frazil, tuple(map(graph.node_copy, inputs)))

    def stand_in(position: int, output: Any) -> Any:
        if not isinstance(output, Node):
            return output
        node = graph.call_function(operator.getitem, (call, position))
        node.meta = output.meta.copy()
        return node

    graph.output(tuple(stand_in(*pair) for pair in enumerate(outputs)))
    return GraphModule({}, graph)


def _boxed(function: _Boxed) -> _Boxed:
    def call(arguments: list[Any]) -> Any:
        return function(arguments)

    call._boxed_call = True  # type: ignore[attr-defined]
    return call


def _unchanged(module: GraphModule) -> _Boxed:
    return _boxed(torch.fx.Interpreter(module).boxed_run)


class _Compiler:
    """The steps that AOTAutograd calls for one graph."""

    def __init__(self, obstacle: str | None) -> None:
        self._obstacle = obstacle
        self._graph: CompiledGraph | None = None

    def _compile(self, module: GraphModule, result_count: int | None) -> CompiledGraph | None:
        joint = Joint(module, result_count)
        if reason := self._obstacle or _in_pytorch.obstacle(joint):
            _in_pytorch.report(f"a whole graph runs in PyTorch, since {reason}")
        else:
            self._graph = CompiledGraph(joint)
        return self._graph

    def partition(
        self, module: GraphModule, inputs: Any, *, num_fwd_outputs: int, **kwargs: Any
    ) -> tuple[GraphModule, GraphModule]:
        if (graph := self._compile(module, num_fwd_outputs)) is None:
            return default_partition(module, inputs, num_fwd_outputs=num_fwd_outputs, **kwargs)
        joint = graph.joint
        return _outline(joint.primals, joint.results), _outline(
            joint.cotangents, joint.gradients or ()
        )

    def forward(self, module: GraphModule, inputs: Any) -> _Boxed:
        if (graph := self._graph) is None:
            return _unchanged(module)
        # From 2.14 on, PyTorch keeps a flag for each saved tensor, and the outline declares none.
        flags = getattr(TracingContext.get().fw_metadata, "saved_tensor_is_graph_input", [])

        def forward(arguments: list[Any]) -> list[Any]:
            values = graph.forward(arguments)
            flags.extend([True] * (len(values) - len(flags)))
            return values

        return _boxed(forward)

    def backward(self, module: GraphModule, inputs: Any) -> _Boxed:
        return _boxed(self._graph.backward) if self._graph else _unchanged(module)

    def inference(self, module: GraphModule, inputs: Any) -> _Boxed:
        self._compile(module, None)
        return self.forward(module, inputs)


@contextmanager
def _recognizing_idioms(module: GraphModule) -> Iterator[None]:
    """Meanwhile the graph's own calls go through `recognizing`, and none of AOTAutograd's do."""
    graph, entered = module.graph, ExitStack()

    def enter() -> None:
        entered.enter_context(recognizing(graph))

    def leave() -> None:
        entered.close()

    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        first = graph.call_function(enter)
    with graph.inserting_before(graph.output_node()):
        last = graph.call_function(leave)
    try:
        with entered:
            yield
    finally:
        graph.erase_node(first)
        graph.erase_node(last)


def compile_graph(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Every `mode` gives the same: we always tune, and use CUDA graphs where we can."""
    if options:
        raise ValueError(f"frazil's back end takes no options, got {sorted(options)}")
    # AOTAutograd would cut each such region by itself, and call the outlines.
    has_regions = any(
        node.target is torch.ops.higher_order.invoke_subgraph for node in module.graph.nodes
    )
    compiler = _Compiler("it has a nested compile region" if has_regions else None)
    backend = aot_autograd(
        fw_compiler=compiler.forward,
        bw_compiler=compiler.backward,
        inference_compiler=compiler.inference,
        partition_fn=compiler.partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    with _recognizing_idioms(module):
        return backend(module, inputs)
