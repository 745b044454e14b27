"""Reads from a function's bytecode which names each line uses, and how much of each.

A dict or a module cannot report who reads it. But if `config` only ever comes before `["lr"]`, a
trace depends on that entry alone, and a list that only comes before `.append` is never read.
"""

import dis
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate
from types import CodeType
from typing import Any

# What code does with a value: ("attribute", name), ("item", text), ("index", integer), ("each",
# the use of an item whose key is a variable), or one of these.
Use = tuple[str, Any]
WHOLE: Use = ("whole", None)
LENGTH: Use = ("length", None)
BARE_CALL: Use = ("call without arguments", None)

_GLOBAL = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"})
GETS = frozenset({"LOAD_ATTR", "LOAD_METHOD"})
LOADS = GETS | {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "IMPORT_FROM"}
LOADS |= {"LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_ATTRIBUTE = GETS | {"STORE_ATTR", "DELETE_ATTR"}
_VARIABLES = frozenset({"LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_DEREF", "LOAD_GLOBAL"})
_CONSTANTS = frozenset({"LOAD_CONST", "LOAD_SMALL_INT"})
_FILLERS = frozenset({"EXTENDED_ARG", "NOP", "PRECALL", "PUSH_NULL"})
_LOOKAHEAD = 8


@dataclass
class Line:
    globals: list[str] = field(default_factory=list)
    cells: list[str] = field(default_factory=list)
    imports: list[str] = field(default_factory=list)
    words: set[str] = field(default_factory=set)  # Names and texts, which getattr may be given.
    texts: set[str] = field(default_factory=set)
    takes_any_global: bool = False  # It uses `globals()`, other than with a constant key.
    stores: set[str] = field(default_factory=set)  # Variables, attributes and keys that it sets.
    # By the name of a variable or attribute, or by a dict's key.
    uses: defaultdict[str, set[Use]] = field(default_factory=lambda: defaultdict(set))


@dataclass
class Code:
    lines: dict[int, Line]
    attributes: frozenset[str]  # Those that it reads by name.
    # With those of the functions that it defines.
    all_globals: frozenset[str]
    all_attributes: frozenset[str]


def _is_lookup(step: dis.Instruction) -> bool:
    return step.opname == "BINARY_SUBSCR" or (step.opname, step.argrepr) == ("BINARY_OP", "[]")


def _constant(step: dis.Instruction, cls: type) -> bool:
    return step.opname in _CONSTANTS and type(step.argval) is cls


def _key(steps: list[dis.Instruction]) -> str | None:
    """The text in `["text"]`, if the steps start with that."""
    is_subscript = (
        _is_lookup(steps[1])
        or steps[1].opname in ("STORE_SUBSCR", "DELETE_SUBSCR")
        or (steps[1].opname, steps[1].arg) == ("COPY", 2)  # An augmented assignment.
    )
    return str(steps[0].argval) if _constant(steps[0], str) and is_subscript else None


def _key_of_get(steps: list[dis.Instruction]) -> str | None:
    """The text in `.get("text")` or `.get("text", constant)`, if the steps start with that."""
    count = 2 if steps[2].opname in _CONSTANTS else 1
    is_call = (steps[count + 1].opname, steps[count + 1].arg) == ("CALL", count)
    is_get = steps[0].opname in GETS and steps[0].argval == "get"
    return str(steps[1].argval) if is_get and _constant(steps[1], str) and is_call else None


def _use(steps: list[dis.Instruction]) -> Use:
    """What these steps do with the value that was just loaded."""
    if (key := _key(steps)) is not None:
        return "item", key
    if (key := _key_of_get(steps)) is not None:
        return "get", key
    first = steps[1] if (steps[0].opname, steps[0].arg) == ("COPY", 1) else steps[0]
    if first.opname in _ATTRIBUTE:
        return "attribute", first.argval
    if _constant(first, int) and _is_lookup(steps[1]):
        return "index", first.argval
    if first.opname in _VARIABLES and _is_lookup(steps[1]) and steps[2].opname in GETS:
        return "each", ("attribute", steps[2].argval)
    return BARE_CALL if (first.opname, first.arg) == ("CALL", 0) else WHOLE


def _is_measured(steps: list[dis.Instruction], end: int) -> bool:
    """Whether the load at `end` completes the argument in `len(a.b.c)`."""
    start = end
    while steps[start].opname in GETS:
        start -= 1
    before, after = steps[start - 1], steps[end + 1]
    is_len = (before.opname, before.argval, after.opname, after.arg) == (
        "LOAD_GLOBAL",
        "len",
        "CALL",
        1,
    )
    return is_len and steps[start].opname in _VARIABLES


def texts_in(constant: Any) -> list[str]:
    items = constant if isinstance(constant, tuple | frozenset) else [constant]
    return [item for item in items if isinstance(item, str)]


def _add(line: Line, steps: list[dis.Instruction], i: int) -> None:
    step, ahead = steps[i], steps[i + 1 : i + _LOOKAHEAD]
    if step.opname in LOADS:
        line.uses[step.argval].add(LENGTH if _is_measured(steps, i) else _use(ahead))
    elif (key := _key([step, *ahead])) is not None:
        line.uses[key].add(_use(ahead[1:]))
        line.stores.update([] if _is_lookup(ahead[0]) else [key])
    if step.opname.startswith(("STORE_", "DELETE_")) and "FAST" not in step.opname:
        line.stores.update(texts_in(step.argval))
    if "FAST" not in step.opname:
        line.words.update(texts_in(step.argval))
    if step.opname in _CONSTANTS:
        line.texts.update(texts_in(step.argval))
    elif step.opname in _GLOBAL:
        line.globals.append(step.argval)
        line.takes_any_global |= step.argval == "globals" and _key(ahead[1:]) is None
    elif step.opname.endswith("DEREF"):
        line.cells.append(step.argval)
    elif step.opname == "IMPORT_NAME":
        line.imports.append(step.argval)


def steps_and_heights(code: CodeType) -> tuple[list[dis.Instruction], list[int]]:
    """The instructions, and the height of the stack after each. Compare those of one expression."""
    steps = list(dis.get_instructions(code))
    heights = accumulate(dis.stack_effect(s.opcode, s.arg, jump=False) for s in steps)
    kept = [(s, h) for s, h in zip(steps, heights, strict=True) if s.opname not in _FILLERS]
    return [step for step, _ in kept], [height for _, height in kept]


@lru_cache(maxsize=4096)
def analyse(code: CodeType) -> Code:
    steps = [step for step in dis.get_instructions(code) if step.opname not in _FILLERS]
    padded = steps + steps[-1:] * _LOOKAHEAD
    lines: defaultdict[int, Line] = defaultdict(Line)
    number = code.co_firstlineno
    for i, step in enumerate(steps):
        number = (step.positions and step.positions.lineno) or number
        _add(lines[number], padded, i)
    for line in lines.values():
        for word in line.words if "globals" in line.globals else ():
            line.globals.append(word)
            line.uses[word].add(WHOLE)
            line.stores.add(word)
    inner = [analyse(c) for c in code.co_consts if isinstance(c, CodeType)]
    attributes = frozenset(step.argval for step in steps if step.opname in GETS)
    # These read attributes too, and the bytecode does not tell what becomes of them.
    reflects = any(
        step.opname == "MATCH_CLASS" or step.argval == "getattr"
        for step in steps
        if step.opname != "LOAD_CONST"
    )
    return Code(
        dict(lines),
        frozenset() if reflects else attributes,
        frozenset().union(*(x.globals for x in lines.values()), *(c.all_globals for c in inner)),
        attributes.union(*(c.all_attributes for c in inner)),
    )
