"""The traces of one jitted function: making one, choosing one for a call, and running it."""

import warnings
from collections import deque
from collections.abc import Callable
from itertools import starmap
from operator import call
from typing import Any

from .. import _native
from .._array import _autocast
from .._native import Tensor
from .._state import _turns
from .._state._effects import Effects
from .._state._objects import MISSING, Opaque
from .._state._pattern import Steps
from .._state._record import Write, undo
from .._state._stand_ins import is_stateful
from .._state._tree import tree_leaves
from .._state._watch import Watch

_MAX_TRACES = 256
# Each of these holds copies of the NumPy arrays that it read.
_MAX_TRACES_WITH_ARRAYS = 8
# After this many traces in a row that served one call each, the cause is named.
_MAX_RETRACES = 16


class Trace(_native.Pattern):
    """A plan, with the pattern that a call must match and the Python effects that it has."""

    def __init__(
        self,
        fun: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        disabled: list[int],
    ) -> None:
        watch = Watch(is_jit=True)
        _turns.begin_trace(watch.nodes)
        writes: list[Write] = []

        def trace() -> list[Tensor]:
            # Inputs are numbered as they are first read, and the arguments should come first.
            for x in tree_leaves((args, kwargs), is_stateful):
                getattr(x, "_abstract", None)
            try:
                result = watch.run(
                    "jit", fun, args, kwargs, [args, kwargs, (fun, _autocast.current())]
                )
            except BaseException:
                undo(watch.writes())
                raise
            writes.extend(watch.writes())
            try:
                self._effects = Effects(watch, result, writes)
            finally:
                undo(writes)
            return self._effects.outputs

        operands: list[Tensor] = []
        self.compiled = _native.Compiled(trace, operands, disabled)
        watch.check_inputs(operands)
        steps = Steps(watch, operands)
        wanted = [steps.registers[id(x)] for x in operands]
        wanted += self._effects.wanted(steps, len(wanted))
        super().__init__(steps.steps, wanted, MISSING)
        self._borrowed = [operand for name, _, operand in steps.steps if name != "like"]
        self._count, self.written = len(wanted), self.compiled.written()
        self.place = None if writes else self._effects.place
        self.has_writes, self.holds_arrays = bool(writes), steps.holds_arrays
        self.is_reusable, self.labels, self.first_match = watch.is_reusable, steps.labels, 0
        self.volatile = watch.volatile

    def run(self, values: list[Any]) -> Any:
        """The result, or MISSING if another thread has just changed an input's shape."""
        calls = None
        try:
            if not self.compiled(values):
                return MISSING
            result, found = self._effects.repeat(values)
            calls = iter(found)
            deque(starmap(call, calls), 0)
        except KeyboardInterrupt:
            # Once the tensors are written, the rest of the step must follow.
            if self.has_writes and len(values) > self._count:
                deque(starmap(call, calls or self._effects.repeat(values)[1]), 0)
            raise
        return result


class Cache(Opaque):
    """The function is part of each pattern, since deep copies of it share the cache."""

    def __init__(self, disabled: list[int], static: set[int | str]) -> None:
        self._disabled, self.static = disabled, static
        self.traces: tuple[Trace, ...] = ()
        self._retraces, self._volatile = 0, ""

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self._disabled, self.static)

    def find(
        self, fun: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Trace, list[Any]]:
        """A trace that fits the call, made now if need be, and the values that it runs on."""
        if found := _native.first_match(self.traces, args, kwargs, (fun, _autocast.current())):
            return found
        with _turns.alone():
            return self._find_alone(fun, args, kwargs)

    def _find_alone(
        self, fun: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Trace, list[Any]]:
        context = fun, _autocast.current()
        if found := _native.first_match(self.traces, args, kwargs, context):
            return found
        self._note_miss(fun)
        for _ in range(3):
            trace = Trace(fun, args, kwargs, self._disabled)
            if found := _native.first_match((trace,), args, kwargs, context):
                trace.first_match, self._volatile = trace.last_match, trace.volatile
                if trace.is_reusable:
                    self._keep(trace)
                return found
        raise RuntimeError(
            "jit: what the function reads keeps changing while it is traced; is another thread "
            "writing to it? Pass the values as arguments"
        )

    def _note_miss(self, fun: Callable[..., Any]) -> None:
        newest = self.traces[0] if self.traces else None
        # A call that writes to Python objects matches twice.
        served_once = newest is not None and newest.last_match <= newest.first_match + 1
        cause = newest.labels.get(newest.last_failure) if newest and served_once else None
        cause = cause or self._volatile
        self._retraces = self._retraces + 1 if cause else 0
        if self._retraces == _MAX_RETRACES:
            warnings.warn(
                f"jit: {getattr(fun, '__name__', type(fun).__name__)} is compiled anew at every "
                f"call, because {cause} keeps changing; keep that in a tensor of a fixed shape",
                RuntimeWarning,
                stacklevel=5,
            )

    def _keep(self, trace: Trace) -> None:
        recent = sorted((trace, *self.traces), key=lambda t: -t.last_match)[:_MAX_TRACES]
        heavy = [t for t in recent if t.holds_arrays][_MAX_TRACES_WITH_ARRAYS:]
        self.traces = tuple(t for t in recent if t not in heavy)
