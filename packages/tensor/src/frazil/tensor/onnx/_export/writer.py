"""Turns the graph of one trace into a list of ONNX nodes, a primitive at a time."""

from collections.abc import Callable, Collection, Iterable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ... import _native
from ..._array._annotations import Annotation
from ..._native import DType, Tensor
from .._files import code_of
from .._graph import to_array


class Step(NamedTuple):
    """One use of a primitive, or of an annotated operation."""

    name: str
    settings: SimpleNamespace  # By the names that the primitive or the annotation gives them.
    inputs: list[Tensor]
    output: Tensor


class _Unsupported(NotImplementedError):
    def __init__(self, step: Step) -> None:
        super().__init__(
            f"onnx.export: {step.name} with a result of {step.output.dtype} is not supported; "
            "write it in other operations, or compute it outside the model"
        )


class Written(NamedTuple):
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


class Operand(NamedTuple):
    """A value whose broadcast is put off, since ONNX's elementwise operators do their own."""

    name: str
    shape: tuple[int, ...]


# Gives the step's result, or None to have its decomposition into primitives written instead.
Rule = Callable[["Writer", Step], "str | Operand | None"]
RULES: dict[str, Rule] = {}
FOR_ALL_RESULTS = {"recurrence"}  # Other rules give only a primitive's first result.


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def step_of(x: Tensor) -> Step | None:
    if (found := _native.producer(x)) is None:
        return None
    name, settings, inputs = found
    return Step(name, SimpleNamespace(**settings), inputs, x)


def made_by(x: Tensor, name: str) -> Step | None:
    """The step that made x, if it is this one, looking through broadcasts and aliases."""
    while (step := step_of(x)) and step.name in ("broadcast_to", "identity", "stop_gradient"):
        x = step.inputs[0]
    return step if step and step.name == name else None


def number(x: Tensor) -> Any:
    """The one value that x has everywhere, or None."""
    step = made_by(x, "full")
    return step and step.settings.value


class Writer:
    def __init__(
        self, opset: int, annotations: Iterable[Annotation] = (), varying: Collection[int] = ()
    ) -> None:
        self.opset = opset
        self.shapes: dict[str, tuple[int, ...]] = {}
        # What `varies` was asked about, and which of these questions get a yes.
        self.questions: list[Any] = []
        self._varying = varying
        self._annotations = {_native.value_id(a.marked): a for a in annotations}
        self.nodes: list[Written] = []
        self.constants: dict[str, np.ndarray] = {}
        self._values: dict[tuple[int, int], Operand] = {}
        self._count = 0

    def _fresh(self, stem: str) -> str:
        # No name of a weight starts with a slash.
        self._count += 1
        return f"/{stem}_{self._count}"

    def define(self, x: Tensor, value: "str | Operand") -> None:
        operand = Operand(value, x.shape) if isinstance(value, str) else value
        self._values[_native.value_id(x)] = operand
        self.shapes[operand.name] = operand.shape

    def define_all(self, step: Step, results: Sequence[Operand]) -> Operand:
        """Defines each result of a step that has several, and gives the one that it stands for."""
        number, index = _native.value_id(step.output)
        for i, result in enumerate(results):
            self._values[number, i], self.shapes[result.name] = result, result.shape
        return results[index]

    def varies(self, extents: Any) -> bool:
        """Whether these follow a dynamic axis, for a rule that is simpler if they do not."""
        self.questions.append(extents)
        return len(self.questions) - 1 in self._varying

    def node(self, op: str, /, *inputs: str, outputs: int = 1, **attributes: Any) -> str:
        """Adds a node, and names its last output."""
        names = tuple(self._fresh(op) for _ in range(outputs))
        self.nodes.append(Written(op, inputs, names, attributes))
        return names[-1]

    def constant(self, value: Any, dtype: DType | None = None) -> str:
        name = self._fresh("constant")
        self.constants[name] = np.asarray(value, dtype.name if dtype else None)
        return name

    def ints(self, values: Iterable[int]) -> str:
        return self.constant(np.array(list(values), np.int64))

    def cast(self, name: str, dtype: DType) -> str:
        return self.node("Cast", name, to=code_of(dtype))

    def reshape(self, name: str, shape: Sequence[int]) -> str:
        return self.node("Reshape", name, self.ints(shape), allowzero=1)

    def operand(self, x: Tensor) -> Operand:
        return self._values[_native.value_id(x)]

    def whole(self, x: Tensor) -> str:
        name, shape = self.operand(x)
        return name if shape == x.shape else self.node("Expand", name, self.ints(x.shape))

    def reshaped_from(self, x: Tensor) -> Tensor | None:
        """What x, before any broadcast, is a reshape of. An annotation's mark does not count."""
        step = made_by(x, "reshape")
        return (
            step.inputs[0]
            if step and _native.value_id(step.output) not in self._annotations
            else None
        )

    def shaped(self, x: Tensor, shape: tuple[int, ...]) -> str | None:
        """x before its broadcast, in this shape; None if it has another number of elements."""
        if (source := self.reshaped_from(x)) is not None and source.shape == shape:
            return self.whole(source)
        name, found = self.operand(x)
        if np.prod(found) == 1 != np.prod(shape):
            return self.node("Expand", self.reshape(name, ()), self.ints(shape))
        return self.reshape(name, shape) if np.prod(found) == np.prod(shape) else None

    def write(self, results: Sequence[Tensor]) -> None:
        """Defines these, and all that they need."""
        steps: dict[tuple[int, int], Step] = {}
        pending = list(results)
        while pending:
            x = pending.pop()
            if (key := _native.value_id(x)) in self._values or key in steps:
                continue
            if noted := self._annotations.get(key):
                steps[key] = Step(noted.name, SimpleNamespace(**noted.settings), [noted.input], x)
                pending.append(noted.input)
            elif step := step_of(x):
                steps[key] = step
                pending += step.inputs
            else:
                self.define(x, self.constant(to_array(x)))
        # Ids grow with time, so inputs come first.
        for key, step in sorted(steps.items(), key=lambda pair: pair[0]):
            if step.output.dtype.kind == "c":
                raise _Unsupported(step)
            if key in self._values:
                continue
            has_rule = step.name in RULES and (not key[1] or step.name in FOR_ALL_RESULTS)
            value = RULES[step.name](self, step) if has_rule else None
            if not value and key in self._annotations:
                self.write([result := self._annotations[key].result])
                value = self.operand(result)
            self.define(step.output, value or self._decomposition(step, key[1]))

    def _decomposition(self, step: Step, index: int) -> Operand:
        try:
            result = _native.decomposed(step.output)[index]
        except RuntimeError:
            if step.name != "philox":
                raise _Unsupported(step) from None
            raise NotImplementedError(
                "onnx.export: drawing random numbers is not supported; "
                "call eval() on the model, to stop dropout"
            ) from None
        try:
            self.write([result])
        except _Unsupported:
            # The user knows the operation that was called, and not its parts.
            raise _Unsupported(step) from None
        return self.operand(result)

    def finish(self, outputs: Iterable[str]) -> set[str]:
        """Drops what a coarse operator has made needless, and gives the names that remain.

        The rest is numbered anew, so that traces of the same nodes have the same names.
        """
        needed, kept = set(outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        names: dict[str, str] = {}

        def renamed(name: str) -> str:
            if name.startswith("/"):
                return names.setdefault(name, f"{name.rpartition('_')[0]}_{len(names)}")
            return name

        self.nodes = [
            Written(op, tuple(map(renamed, inputs)), tuple(map(renamed, made)), attributes)
            for op, inputs, made, attributes in reversed(kept)
        ]
        self.constants = {renamed(k): x for k, x in self.constants.items() if k in needed}
        self.shapes = {renamed(k): shape for k, shape in self.shapes.items() if k in needed}
        self._values, self._annotations = {}, {}
        return needed
