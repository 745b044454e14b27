"""Chooses the sizes at which a function with dynamic axes is traced, and traces it at each."""

import random
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from ..._native import Tensor
from ..._state._objects import attributes_of, is_library, items_of, kind_of
from .comparisons import turning_points
from .trace import Trace

Sizes = Mapping[str, int]

# Every small size, and larger ones that are round, odd or far away.
_ALWAYS = {*range(19), 31, 32, 33, 47, 64, 101, 128, 256, 333, 512, 1001, 1024, 4096, 100_003}
_LARGEST = 2**26
_MOST_NUMBERS = 40
_MOST_OBJECTS = 100_000
_COMBINATIONS = 20


class Sample(NamedTuple):
    sizes: Sizes
    trace: Trace


def depends(what: str) -> NotImplementedError:
    return NotImplementedError(
        f"onnx.export: {what} depends on a dynamic axis in a way that cannot be written; "
        "leave that axis out of dynamic_axes"
    )


def numbers_in(root: Any) -> list[int]:
    """The integers that a function holds or can reach: a branch or a limit is likely at one."""
    found: dict[int, None] = {}
    seen, pending = set(), [root]
    for item in pending:
        if type(item) in (int, float) and 18 < abs(item) < _LARGEST and item == int(item):
            found[abs(int(item))] = None
        elif id(item) not in seen and len(pending) < _MOST_OBJECTS:
            seen.add(id(item))
            pending += _parts(item)
    return list(found)[:_MOST_NUMBERS]


def _parts(item: Any) -> Iterable[Any]:
    if isinstance(item, Tensor):
        return item.shape
    if isinstance(item, list | tuple | set | frozenset | dict):
        return () if len(item) > 64 else item.values() if isinstance(item, dict) else item
    if isinstance(item, CodeType):
        return item.co_consts
    if (kind := kind_of(type(item))) in (MethodType, partial, CellType):
        return items_of(item, kind)
    if isinstance(item, FunctionType | type):
        if is_library(item.__module__):
            return [vars(item).get("__wrapped__")]
        if isinstance(item, type):
            return [*vars(item).values(), *item.__bases__]
        names = [name for code in _codes(item.__code__) for name in code.co_names]
        defaults = item.__defaults__, item.__kwdefaults__
        named = [item.__globals__.get(name) for name in names]
        modules = [vars(m) for m in named if isinstance(m, ModuleType)]
        named += [m[k] for m in modules for k in names if k in m]
        return [item.__code__, *defaults, *(item.__closure__ or ()), *named]
    if isinstance(item, ModuleType):
        return ()
    return [*attributes_of(item).values(), type(item)]


def _codes(code: CodeType) -> list[CodeType]:
    inner = (c for part in code.co_consts if isinstance(part, CodeType) for c in _codes(part))
    return [code, *inner]


class Sampler:
    """Traces at many sizes, and sorts the traces by their structure.

    `call` runs the function at some sizes, and `write` makes the nodes of its trace.
    """

    def __init__(
        self, call: Callable[[Sizes], Trace], write: Callable[[Trace, Collection[int]], None]
    ) -> None:
        self._call, self._write = call, write
        self._varying: set[int] = set()
        self._tried: dict[tuple[int, ...], Trace | None] = {}
        self.groups: dict[Hashable, list[Sample]] = {}
        # For each axis, the function's first complaint about a larger size.
        self.errors: dict[str, Exception] = {}

    def _trace(self, sizes: Sizes, symbol: str = "") -> Trace | None:
        """None where the function has no value, as for an image smaller than a kernel."""
        try:
            try:
                trace = self._call(sizes)
            except Exception as error:
                # Such as that of reading a value, which the function could do outside a trace.
                if isinstance(error, TypeError) and all(sizes.values()):
                    raise
                error.add_note(f"while tracing with the dynamic axes at {dict(sizes)}")
                self.errors.setdefault(symbol, error)
                return None
            self._write(trace, self._varying)
        except Exception as error:
            error.add_note(f"while tracing with the dynamic axes at {dict(sizes)}")
            raise
        return trace

    def _call_with(self, sizes: Sizes, symbol: str, size: int) -> Trace:
        return self._call({**sizes, symbol: size})

    def _add(self, sizes: Sizes, symbol: str = "") -> Trace | None:
        if (key := tuple(sizes.values())) not in self._tried:
            self._tried[key] = trace = self._trace(sizes, symbol)
            if trace:
                group = self.groups.setdefault(trace.structure, [])
                # A constant that is the same is kept once, and is then the same object.
                for name, x in group[0].trace.writer.constants.items() if group else ():
                    if x.tobytes() == trace.writer.constants[name].tobytes():
                        trace.writer.constants[name] = x
                group.append(Sample(sizes, trace))
        return self._tried[key]

    def _start(self, example: Sizes) -> Sample:
        """Sizes near the example's at which few operations vanish, as many do at size one.

        These first traces also show which of the extents that rules ask about vary.
        """
        base = {symbol: max(size, 2) for symbol, size in example.items()}
        steps = ((2, 0), (2, 1), (4, 0), (6, 0), (2, -1), (1, 0))
        tries = [{s: max(n * halves // 2 + k, 1) for s, n in base.items()} for halves, k in steps]
        tries += [{**base, s: n * 2} for s, n in base.items() if len(base) > 1]
        probes = [Sample(sizes, t) for sizes in (*tries, example) if (t := self._trace(sizes))]
        # Rules ask in the same order in all traces where none is left out.
        asked = [probe.trace.writer.questions for probe in probes]
        whole = [questions for questions in asked if len(questions) == max(map(len, asked))]
        self._varying = {i for i, x in enumerate(whole[0]) if any(q[i] != x for q in whole)}
        return max(probes, key=lambda probe: len(probe.trace.writer.nodes))

    def explore(self, example: Sizes, numbers: Iterable[int]) -> None:
        """Varies each axis alone, and then all together."""
        base = self._start(example).sizes
        first = self._add(base)
        assert first
        self._add(example)
        special = _ALWAYS | {n + step for n in numbers for step in (-1, 0, 1)}
        usable: dict[str, dict[int, int]] = {}
        for symbol, size in base.items():
            around = {*range(max(size - 2, 0), size + 7), example[symbol], 2 * size, 3 * size}
            around |= turning_points(partial(self._call_with, base, symbol))
            lengths = usable[symbol] = {}
            for n in sorted(special | around | {size // 2, 5 * size}):
                if trace := self._add({**base, symbol: n}, symbol if n > size else ""):
                    # A loop over the axis, or a table as long as it, would only grow further.
                    if n > size and trace.length > 4 * first.length + 500:
                        raise depends("the number of operations, or the size of a constant,")
                    if 2 <= n <= max(5000, size):
                        lengths[n] = len(trace.writer.nodes)
        if len(base) == 1 or min(base.values()) < 2:
            return
        choices = random.Random(0)
        for i in range(_COMBINATIONS):
            self._add({s: choices.choice(_fullest(usable[s], i % 2)) for s in base})
        for n in (1, 2, 7, *base.values()):
            self._add(dict.fromkeys(base, n))
        large = {s: max(n for n in usable[s] if n <= max(base[s], 333)) for s in base}
        for symbol in base:
            self._add({**large, symbol: 1})


def _fullest(lengths: Mapping[int, int], only_the_longest: int) -> list[int]:
    """The sizes whose traces have at least the usual number of nodes, or the most."""
    ordered = sorted(lengths.values())
    least = ordered[-1 if only_the_longest else len(ordered) // 2]
    return [n for n, length in lengths.items() if length >= least]
