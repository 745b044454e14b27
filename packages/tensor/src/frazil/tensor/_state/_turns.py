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
from typing import Any, TypeVar

from .._locks import fork_safe_lock
from .._native import Tensor

_R = TypeVar("_R")

_MAX_WAIT_SECONDS = 120.0
# For a trace that is itself waiting for a thread, which is likely to be this one.
_MAX_STANDOFF_SECONDS = 3.0
_POLL_SECONDS = 0.05

_calls = fork_safe_lock()  # So that no call reads what another is about to replace.
_traces = fork_safe_lock()
_tracer = 0  # The thread that holds that.
_met: Collection[int] = ()  # The addresses of the objects that its trace has met.
_being_written: Sequence[Any] = ()


def _refuse(seconds: float) -> None:
    raise RuntimeError(
        f"jit: waited {seconds:.0f} s for another thread, since one function is traced at a time; "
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
    global _being_written
    with _calls:
        before = _being_written
        try:
            _being_written = objects
            if not _met or not any(id(x) in _met for x in objects if not isinstance(x, Tensor)):
                return call(*args)
        finally:
            _being_written = before
    with alone(), _calls:
        return call(*args)
