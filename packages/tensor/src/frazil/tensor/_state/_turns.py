"""Orders the threads whose jitted calls write to Python objects, and those that trace.

A trace writes to objects and then puts back what it found, which would undo another thread's write.
So a call waits for a trace that has met the same objects, and a trace for a call that is writing to
the object that it meets. Each side says what it has before it looks at the other's.
"""

import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from .._locks import fork_safe_lock
from .._native import Tensor

_R = TypeVar("_R")

_MAX_WAIT_SECONDS = 120.0
# For a trace that is itself waiting for a thread, which is likely to be this one.
_MAX_STANDOFF_SECONDS = 3.0
_POLL_SECONDS = 0.05
_TRACED = object()  # Stands for the result of a call that must first wait for a trace.

_calls = fork_safe_lock()  # So that no call reads what another is about to replace.
_traces = fork_safe_lock()
_tracer = 0  # The thread that holds that.
_met: Collection[int] = ()  # The addresses of the objects that its trace has met.
_being_written: Sequence[Any] = ()


def _refuse(seconds: float, reason: str = "one function is traced at a time") -> None:
    raise RuntimeError(
        f"jit: waited {seconds:.0f} s for another thread, since {reason}; "
        "a jitted function must not wait for a thread that uses jit"
    )


def _is_waiting(thread: int) -> bool:
    frame = sys._current_frames().get(thread)
    return frame is not None and frame.f_globals is vars(threading)


@contextmanager
def alone() -> Iterator[None]:
    """No other thread traces meanwhile."""
    global _tracer, _met
    start = moved = time.monotonic()
    while not _traces.acquire(timeout=_POLL_SECONDS):
        now = time.monotonic()
        moved = moved if _is_waiting(_tracer) else now
        if now - moved > _MAX_STANDOFF_SECONDS or now - start > _MAX_WAIT_SECONDS:
            _refuse(now - start)
    before = _met
    try:
        _tracer = threading.get_ident()
        yield
    finally:
        _met = before
        _traces.release()


def begin_trace(met: Collection[int]) -> None:
    """The caller is `alone`. It adds each object to `met`, and then calls `await_writes`."""
    global _met
    _met = met


def await_writes(value: Any) -> None:
    if not _being_written or isinstance(value, Tensor) or _tracer != threading.get_ident():
        return
    start = time.monotonic()
    while _met and any(x is value for x in _being_written):
        if (waited := time.monotonic() - start) > _MAX_WAIT_SECONDS:
            _refuse(waited)
        time.sleep(1e-4)


def writing(objects: Sequence[Any], call: Callable[..., _R], *args: Any) -> _R:
    """Makes a call that writes to some of these objects. Tensors have locks of their own."""
    if (result := _in_turn(objects, call, args)) is _TRACED:
        with alone():
            result = _in_turn((), call, args)
    return cast(_R, result)


def _in_turn(objects: Sequence[Any], call: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    global _being_written
    before = None
    try:
        # The call that has the lock may be waiting for this thread, as in a `Primitive`.
        if not _calls.acquire(True, _MAX_WAIT_SECONDS):
            _refuse(_MAX_WAIT_SECONDS, "calls that write to Python objects take turns")
        before, _being_written = _being_written, objects
        if _met and any(id(x) in _met for x in objects if not isinstance(x, Tensor)):
            return _TRACED
        return call(*args)
    finally:
        if before is not None:
            _being_written = before
        # Ctrl-C may come just after the lock is taken, so only the lock knows whether it was.
        try:  # noqa: SIM105
            _calls.release()
        except RuntimeError:
            pass
