"""Follows a value through a function's bytecode, to see whether it is only ever printed."""

from collections.abc import Set
from types import CodeType

from ._bytecode import GETS, LOADS, steps_and_heights, texts_in

_PRINTERS = frozenset({"print", "write", "debug", "info", "warning", "error", "critical"})
_CONVERTERS = frozenset(
    {"float", "format", "int", "isoformat", "repr", "round", "str", "strftime", "total_seconds"}
)
# What makes a new value of its operands, and has no other effect.
_PURE = ("BINARY_OP", "BUILD_STRING", "BUILD_TUPLE", "CONVERT_", "FORMAT_", "KW_NAMES", *GETS)


class _Flow:
    def __init__(self, code: CodeType) -> None:
        self.steps, self._heights = steps_and_heights(code)
        self.variables: set[str] = set()  # The local ones that hold what is being followed.

    def is_harmless(self, load: int, depth: int = 0) -> bool:
        """Whether what a step has left `depth` below the top is printed, or put in `variables`."""
        top = self._heights[load] - depth
        for i, step in enumerate(self.steps[load + 1 :], load + 1):
            if "JUMP" in step.opname:
                return False
            if self._heights[i] > top:
                continue
            top = self._heights[i]
            if step.opname.startswith("STORE_FAST"):
                self.variables.update(texts_in(step.argval))
                return True
            if step.opname in ("CALL", "CALL_KW"):
                callee = next(j for j in reversed(range(i)) if self._heights[j] <= top + 1)
                if self.steps[callee].argval in _PRINTERS:
                    return True
                if callee != load and self.steps[callee].argval not in _CONVERTERS:
                    return False
            elif not step.opname.startswith(_PURE) or step.argrepr.endswith(("=", "[]")):
                return False
        return False


def is_only_printed(code: CodeType, names: Set[str]) -> bool:
    """For the results of the functions with these names. False wherever there is any doubt."""
    if names.isdisjoint((*code.co_names, *code.co_freevars, *code.co_cellvars)):
        return True
    flow = _Flow(code)
    for i, step in enumerate(flow.steps):
        # In `time.time`, the first is a module.
        is_source = step.opname in LOADS and step.argval in names
        if is_source and flow.steps[i + 1].opname not in GETS and not flow.is_harmless(i):
            return False
    followed: set[str] = set()
    while new := flow.variables - followed:
        followed |= new
        for i, step in enumerate(flow.steps):
            # One instruction may load two variables.
            loaded = texts_in(step.argval)[::-1][: step.opname.count("LOAD_FAST")]
            if not all(flow.is_harmless(i, n) for n, name in enumerate(loaded) if name in new):
                return False
    return True
