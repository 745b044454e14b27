"""One trace of a function as ONNX nodes, and a model of those nodes."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import onnx
from onnx import ModelProto, helper, numpy_helper

from ... import _native
from ..._array._annotations import recording_annotations
from ..._native import Tensor
from ..._state._tree import tree_leaves
from .._files import code_of
from . import networks, recurrent, resampling  # noqa: F401 (they register all the rules)
from .writer import Writer, Written


def checked_names(role: str, given: Sequence[str] | None, count: int) -> list[str]:
    if given is None:
        return [role] if count == 1 else [f"{role}_{i}" for i in range(count)]
    valid = all(isinstance(name, str) and name[:1] not in ("", "/") for name in given)
    if isinstance(given, str) or len(given) != count or len(set(given)) != count or not valid:
        raise ValueError(
            f"onnx.export: {role}_names must be {count} distinct names that do not start with a "
            f"slash, got {given!r}"
        )
    return list(given)


def as_written(tree: Any) -> list[Any]:
    """The leaves, with those of a dict in its own order, which names follow, and not by key."""
    return [
        leaf
        for part in tree_leaves(tree, is_leaf=lambda node: type(node) in (dict, defaultdict))
        for leaf in (as_written(list(part.values())) if isinstance(part, dict) else [part])
    ]


class Trace:
    """Calls the function, with nothing computed. `write` then makes the nodes."""

    def __init__(
        self, function: Callable[[list[Tensor]], Any], inputs: Mapping[str, Tensor]
    ) -> None:
        def call() -> list[Tensor]:
            results = as_written(function(list(inputs.values())))
            if not results or not all(isinstance(y, Tensor) for y in results):
                kinds = [type(y).__name__ for y in results]
                raise TypeError(f"onnx.export: the function must return tensors, got {kinds}")
            return results

        self.inputs = inputs
        with recording_annotations() as self._annotations:
            self._results, self._read = _native.trace_nodes(call)

    def write(
        self,
        weight_names: Mapping[int, str],
        output_names: Sequence[str] | None,
        opset: int,
        varying: Collection[int] = (),
    ) -> None:
        inputs, results = self.inputs, self._results
        names = checked_names("output", output_names, len(results))
        if shared := set(inputs) & set(names):
            raise ValueError(f"onnx.export: {shared.pop()!r} names both an input and an output")
        self.outputs = {name: (y.dtype, y.shape) for name, y in zip(names, results, strict=True)}
        self.writer = w = Writer(opset, self._annotations, varying)
        weights: dict[str, Tensor] = {}
        input_names = {id(x): name for name, x in inputs.items()}
        for handle, stand_in, _ in self._read:
            if not (name := input_names.get(id(handle), "")):
                name = weight_names.get(id(handle), f"tensor_{len(weights)}").lstrip("/")
                while name in inputs or name in self.outputs or name in weights:
                    name += "_"
                weights[name] = handle
            w.define(stand_in, name)
        w.write(results)
        if changed := [w.operand(x).name for _, x, assigned in self._read if assigned]:
            raise ValueError(
                f"onnx.export: the function changes {changed[0]!r}, which an ONNX model cannot; "
                "call eval() on the model, or return the new value"
            )
        for name, y in zip(names, results, strict=True):
            w.nodes.append(Written("Identity", (w.whole(y),), (name,), {}))
        needed = w.finish(names)
        self.weights = {name: x for name, x in weights.items() if name in needed}
        del self._results, self._read, self._annotations

    @property
    def structure(self) -> Hashable:
        """All but the values of its constants."""
        w = self.writer
        return (
            repr(w.nodes),
            frozenset((name, x.dtype, x.shape) for name, x in w.constants.items()),
            frozenset((name, id(x)) for name, x in self.weights.items()),
        )

    @property
    def length(self) -> int:
        """A measure of the work of tracing."""
        return len(self.writer.nodes) + sum(x.size for x in self.writer.constants.values()) // 8

    @property
    def elements(self) -> int:
        """A measure of the work of running it."""
        return sum(math.prod(s) for k, s in self.writer.shapes.items() if k not in self.weights)

    def model(self, w: Writer | None = None) -> ModelProto:
        """With its own nodes or those of `w`, no shapes, and the weights as further inputs."""
        w = w or self.writer
        opsets = [helper.make_opsetid("", w.opset)]
        proto = ModelProto(
            ir_version=helper.find_min_ir_version_for(opsets),
            opset_import=opsets,
            producer_name="frazil",
        )
        graph = proto.graph
        for name, x in (*self.inputs.items(), *self.weights.items()):
            graph.input.append(helper.make_tensor_value_info(name, code_of(x.dtype), None))
        for name, (dtype, _) in self.outputs.items():
            graph.output.append(helper.make_tensor_value_info(name, code_of(dtype), None))
        _add_nodes(graph, w)
        return proto


def _add_nodes(graph: onnx.GraphProto, w: Writer) -> None:
    """Constants are nodes and each is written once, so that the initializers are the weights."""
    first: dict[tuple[Any, ...], str] = {}
    merged = {}
    for name, x in w.constants.items():
        merged[name] = first.setdefault((x.dtype, x.shape, x.tobytes()), name)
        if merged[name] == name:
            value = numpy_helper.from_array(x)
            graph.node.append(helper.make_node("Constant", [], [name], value=value))
    for op, inputs, outputs, attributes in w.nodes:
        names = [merged.get(name, name) for name in inputs]
        graph.node.append(helper.make_node(op, names, outputs, **attributes))
