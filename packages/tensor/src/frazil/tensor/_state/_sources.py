"""Detects a traced function's use of random generators, iterators and clocks.

Their values differ at each call, but a trace would keep the first as constants.
"""

import io
import logging
import os
import random
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import BuiltinFunctionType, CodeType, ModuleType
from typing import Any

from ._bytecode import BARE_CALL, Line
from ._objects import kind_of
from ._printing import is_only_printed

_COUNTERS = ("time", "monotonic", "perf_counter", "process_time", "thread_time")
_CLOCKS = [*_COUNTERS, *(f"{name}_ns" for name in _COUNTERS)]
_CLOCKS += ["asctime", "clock_gettime", "ctime", "gmtime", "localtime", "strftime"]
_DATES = frozenset({"now", "today", "utcnow"})
_READS = frozenset({"getvalue", "load", "loadtxt", "read", "readinto", "readline", "readlines"})
_CLOCK_ADDRESSES = frozenset(id(getattr(time, name)) for name in _CLOCKS)
_CHANNELS = frozenset({"queue", "_queue", "multiprocessing", "concurrent", "socket", "sqlite3"})


def _levels(logger: Any) -> str:
    while isinstance(logger, logging.LoggerAdapter):
        logger = logger.logger
    return f"{logger.level} {logger.getEffectiveLevel()} {logger.disabled} {logger.manager.disable}"


# The standard library's switches: the attributes that ask about one, and what reads all its state.
_LEVEL_NAMES = frozenset({"disabled", "getEffectiveLevel", "isEnabledFor", "level", "manager"})
SWITCHES: dict[type, tuple[frozenset[str], Callable[[Any], Any]]] = {
    logging.Logger: (_LEVEL_NAMES, _levels),
    logging.LoggerAdapter: (_LEVEL_NAMES, _levels),
    threading.Event: (frozenset({"is_set"}), threading.Event.is_set),
}


def _state_reader(value: Any) -> Callable[[], Any] | None:
    """For a random generator of Python, NumPy or PyTorch."""
    cls = type(value)
    if isinstance(value, random.Random):
        return None if isinstance(value, random.SystemRandom) else value.getstate
    if of_numpy := {
        c.__name__ for c in cls.__mro__ if str(c.__module__).startswith("numpy.random")
    }:
        if "RandomState" in of_numpy:
            return partial(value.get_state, legacy=False)
        bits = getattr(value, "bit_generator", value)
        seeds = getattr(bits, "seed_seq", None)  # It counts the generators that were spawned.
        return lambda: {x: getattr(x, "state", None) for x in (bits, seeds)}
    if (cls.__module__, cls.__name__) != ("torch._C", "Generator"):
        return None
    return lambda: value.get_state().numpy()


def package_of(value: Any) -> str:
    """The package that a module, class or built-in function is part of, or else its class."""
    if isinstance(value, ModuleType):
        name = vars(value).get("__name__")
    else:
        name = (value if isinstance(value, type | BuiltinFunctionType) else type(value)).__module__
    return str(name).partition(".")[0]


def _comparable(state: Any) -> Any:
    if isinstance(state, dict):
        return list(map(_comparable, state.values()))
    return state.tobytes() if hasattr(state, "tobytes") else state


def _allows(question: Callable[[], bool]) -> bool:
    try:
        return question()
    except ValueError:  # The file is closed.
        return False


def is_stream(value: Any) -> bool:
    """An iterator, a queue or the like, whose state we cannot see. A writable file is a log."""
    cls = type(value)
    if cls in weakref.ProxyTypes:
        return False
    if issubclass(cls, io.IOBase):
        return _allows(value.readable) and not _allows(value.writable)
    is_channel = cls.__module__.partition(".")[0] in _CHANNELS
    return (
        (is_channel or issubclass(cls, Iterator)) and not kind_of(cls) and not hasattr(cls, "write")
    )


class Sources:
    """The random generators, iterators and clocks from outside that a function has met."""

    def __init__(self) -> None:
        self._states: list[tuple[str, Callable[[], Any], Any]] = []
        self._drawn = self._stream = self._held_stream = self._file = ""
        self._clocks: dict[int, str] = {}  # The labels of those that have been met, by address.
        self._clock_names: dict[str, int] = {}
        self._seeds_legacy = self._reads = self._starts_thread = self._has_torch = False

    def meet(self, value: Any, label: str) -> None:
        if not self._has_torch and package_of(value) == "torch":
            self._has_torch = True  # Any part of it may draw from its default generator.
            self.meet(sys.modules["torch"].default_generator, "PyTorch's generator")
        if reader := _state_reader(value):
            self._states.append((label, reader, _comparable(reader())))
        elif value is os.urandom:
            self._drawn = label
        elif id(value) in _CLOCK_ADDRESSES:
            self._clocks[id(value)] = label
        elif is_stream(value):
            self._held_stream = label
        elif isinstance(value, io.IOBase) and _allows(value.readable):
            self._file = label

    def note_name(self, value: Any, label: str, name: str = "") -> None:
        """For what the code names. A stream within a container may just lie there."""
        if name and id(value) in self._clocks:
            self._clock_names[name] = id(value)
        elif is_stream(value):
            self._stream = label

    def forget_streams(self) -> None:
        self._stream = self._held_stream = ""

    def note_line(self, line: Line) -> None:
        self._reads |= not line.words.isdisjoint(_READS)
        if self._held_stream and not line.words.isdisjoint(("next", "islice", "__next__")):
            self._stream = self._held_stream
        for name in line.words & _DATES if not line.words.isdisjoint(("datetime", "date")) else ():
            self._clocks[0], self._clock_names[name] = f"datetime.{name}", 0
        # NumPy's RandomState asks the operating system for a seed even if it is given one.
        self._seeds_legacy = BARE_CALL not in line.uses.get("RandomState", {BARE_CALL})

    def note_thread(self) -> None:
        self._starts_thread = True

    def note_entropy(self) -> None:
        if not self._seeds_legacy:
            self._drawn = "the operating system"

    def _uses_clock(self, ran: Iterable[CodeType]) -> bool:
        """For anything but printing."""
        names = self._clock_names
        is_named = self._clocks.keys() <= {*names.values()}
        return not (is_named and all(is_only_printed(code, names.keys()) for code in ran))

    def check(self, op: str, is_replayed: bool, ran: Iterable[CodeType]) -> None:
        if self._starts_thread:
            raise TypeError(
                f"{op}: the function hands work to another thread, which a trace does not follow; "
                "do the work in the function itself"
            )
        moved = (name for name, reader, state in self._states if _comparable(reader()) != state)
        if source := self._drawn or next(moved, None):
            deed, remedy = f"draws random numbers from {source}", "use ft.random, or draw outside"
        elif self._stream:
            deed, remedy = f"uses the file, iterator or queue {self._stream}", "use it outside"
        elif self._file and self._reads:
            deed, remedy = f"reads the open file {self._file}", "read it outside"
        elif self._clocks and is_replayed and self._uses_clock(ran):
            deed, remedy = f"reads the clock {min(self._clocks.values())}", "read it outside"
        else:
            return
        raise TypeError(
            f"{op}: the function {deed}, but its Python runs only once, so the values would "
            f"repeat; {remedy}, and pass them in"
        )
