"""Reports to `_watch.Watch` which lines a traced function runs, and which attributes it uses.

Lines come from `sys.settrace`, and attributes from access methods that are patched onto the classes
of the objects that the function has reached. Both exist only while a function is traced. Files come
from an audit hook.
"""

import os
import random
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Protocol

from .._array import _dlpack
from .._locks import fork_safe_lock
from . import _files
from ._objects import MISSING, is_library, metaclass_of
from ._sources import Sources

# What these packages do is no part of a function: it prints, logs, imports or debugs.
_ASIDES = frozenset({"absl", "logging", "loguru", "rich", "structlog", "tqdm", "warnings"})
_ASIDES |= {"bdb", "importlib", "ipykernel", "IPython", "pdb", "_frozen_importlib"}
_METHODS = ("__getattribute__", "__setattr__", "__delattr__")
_START = threading.Thread.start.__code__
# No check can follow what these do, so a function that calls one is traced at every call.
_UNREPEATABLE = {
    id(subprocess.Popen.__init__.__code__): "what a subprocess returns",
    id(threading.Event.set.__code__): "an Event that it sets",
    id(threading.Event.clear.__code__): "an Event that it clears",
}
_SEED = random.Random.seed.__code__
_ENTROPY = [
    random.SystemRandom.random,
    random.SystemRandom.getrandbits,
    random.SystemRandom.randbytes,
    uuid.uuid1,
    uuid.uuid4,
]
_ENTROPY_CODE = frozenset(id(function.__code__) for function in _ENTROPY)
_IMPORT = _dlpack.from_dlpack.__code__
# These raise no audit event. True for those that ask more of a path than whether it exists.
_PATH_QUERIES = {
    id(function.__code__): function.__name__.startswith(("get", "stat"))
    for function in (
        *(Path.exists, Path.is_file, Path.is_dir, os.path.exists, os.path.isfile, os.path.isdir),
        *(Path.stat, os.path.getsize, os.path.getmtime, os.path.getctime),
    )
}


class Listener(Protocol):
    """What the hooks and the rest of the library report to. `_watch.Watch` implements it."""

    is_jit: bool
    is_reusable: bool
    sources: Sources
    kept: dict[Hashable, Any]

    def enter(self, code: CodeType, scope: dict[str, Any]) -> None: ...
    def run_line(self, code: CodeType, scope: dict[str, Any], number: int | None) -> None: ...
    def touch(self, value: Any, name: str, reader: CodeType | None) -> None: ...
    def has_seen(self, value: Any) -> bool: ...
    def note_copies(self, copies: Sequence[Any], originals: Sequence[Any]) -> None: ...
    def read_parts(self, value: Any, names: Iterable[str]) -> None: ...
    def depend_on(self, value: Any, name: str) -> None: ...
    def note_file(self, path: Any, is_read: bool) -> None: ...
    def note_import(self, array: Any) -> None: ...
    def note_volatile(self, what: str) -> None: ...


class _Thread(threading.local):
    watches: tuple[Listener, ...] = ()
    aside: object = None  # The frame that is not to be watched until it returns, or True.
    settings = True
    is_reported = False  # The tracing hook has seen the call of `report` that is beginning.


_thread = _Thread()
_lock = fork_safe_lock()
# For each class that has the methods, how many watches need them, and what they replaced.
_hooked: dict[type, tuple[int, list[Any]]] = {}


def watches() -> Sequence[Listener]:
    """Those of this thread, outermost first."""
    return () if _thread.aside else _thread.watches


def reads_settings() -> bool:
    return _thread.settings


class only_tensors:
    """For flattening modules whose other attributes will have no effect on the trace."""

    def __enter__(self) -> None:
        self._before, _thread.settings = _thread.settings, False

    def __exit__(self, *_: object) -> None:
        _thread.settings = self._before


def unwatched(function: Callable[..., Any], *args: Any) -> Any:
    before, _thread.aside = _thread.aside, True
    try:
        return function(*args)
    finally:
        _thread.aside = before


def untraced(function: Callable[..., Any], *args: Any) -> Any:
    """`unwatched` for a long job. The tracing hook slows it, but takes time to switch."""
    if not _thread.watches:
        return function(*args)
    if not _is_ours(tracer := sys.gettrace()):
        return unwatched(function, *args)
    try:
        sys.settrace(None)
        return unwatched(function, *args)
    finally:
        sys.settrace(tracer)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    for watch in watches() if event in _files.EVENTS else ():
        unwatched(watch.note_file, _files.path_read(event, args), True)


@cache
def listen_for_files() -> None:
    """An audit hook cannot be removed, and slows even `id`. So it waits until it may be needed."""
    sys.addaudithook(_audit)


class _Tracer:
    """Python's tracing hook, or if a debugger has that the profiling hook, which sees no lines."""

    def __init__(self, active: Sequence[Listener], sees_lines: bool) -> None:
        self._active, self._sees_lines, self._thread = active, sees_lines, vars(_thread)
        self._libraries: dict[int, CodeType] = {}  # By address, since hashing code is slow.

    def on_event(self, frame: FrameType, event: str, _: Any) -> Any:
        thread = self._thread
        if aside := thread.get("aside"):
            if aside is frame and event == "return":
                thread["aside"] = None
            return None
        code = frame.f_code
        if event == "call" and id(code) in self._libraries:
            return None
        # Python traces nothing that its hook calls, so the work costs far less here.
        thread["aside"] = True
        try:
            if event == "line":
                for watch in self._active:
                    watch.run_line(code, frame.f_globals, frame.f_lineno)
            elif event == "call" and code is _REPORT:
                given = frame.f_locals
                _report(given["self"], given["name"], frame.f_back, given["is_read"])
                thread["is_reported"] = True
                return None
            elif event == "call":
                return self._on_call(frame, code)
            return self.on_event
        finally:
            if thread["aside"] is True:
                thread["aside"] = None

    def _on_call(self, frame: FrameType, code: CodeType) -> Any:
        """What it returns gets the events of the frame."""
        scope = frame.f_globals
        package = str(scope.get("__name__")).partition(".")[0]
        if package in _ASIDES:
            self._thread["aside"], frame.f_trace_lines = frame, False
            return self.on_event
        if id(code) in _ENTROPY_CODE or code is _SEED:
            for watch in self._active if frame.f_locals.get("a") is None else ():
                watch.sources.note_entropy()
            return None
        if code is _START:
            for watch in self._active:
                watch.sources.note_thread()
            return None
        if id(code) in _UNREPEATABLE:
            for watch in self._active:
                watch.note_volatile(_UNREPEATABLE[id(code)])
            return None
        if frame.f_back and id(frame.f_back.f_code) in _PATH_QUERIES:
            return None  # As Path.exists calls Path.stat.
        if code is _IMPORT or id(code) in _PATH_QUERIES:
            first = frame.f_locals[code.co_varnames[0]]
            for watch in self._active:
                if code is _IMPORT:
                    watch.note_import(first)
                else:
                    watch.note_file(first, _PATH_QUERIES[id(code)])
            return None
        is_users = not is_library(package)
        for watch in self._active:
            watch.enter(code, scope)
            if is_users and not self._sees_lines:
                watch.run_line(code, scope, None)
        if not is_users:
            self._libraries[id(code)] = code
        return self.on_event if is_users else None


def _is_ours(hook: Any) -> bool:
    return isinstance(getattr(hook, "__self__", None), _Tracer)


def _restore_profiler(profiler: Any) -> None:
    sys.setprofile(profiler if callable(profiler) else None)
    # Before Python 3.12, cProfile shows here as an object that cannot be called.
    if profiler is not None and not callable(profiler):
        profiler.enable()


def watching(
    watch: Listener, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Calls the function with the hooks in place."""
    outer, aside = _thread.watches, _thread.aside
    sees_lines = sys.gettrace() is None or _is_ours(sys.gettrace())
    get, put = (sys.gettrace, sys.settrace) if sees_lines else (sys.getprofile, _restore_profiler)
    before: Any = get()
    hook = _Tracer((*outer, watch), sees_lines).on_event
    try:
        _thread.watches, _thread.aside, _thread.is_reported = (*outer, watch), None, False
        put(hook)
        return function(*args, **kwargs)
    finally:
        _thread.watches, _thread.aside = outer, aside
        if get() is hook or get() is None:
            put(before)
        else:  # As after breakpoint(): some lines ran unseen.
            watch.is_reusable = False


def _report(value: Any, name: str, caller: FrameType | None, is_read: bool) -> None:
    # A class's method may call that of a base class, which is hooked too.
    if (code := caller and caller.f_code) is not _REPORT:
        for watch in _thread.watches:
            watch.touch(value, name, code if is_read else None)


def _reporting(cls: Any, method: str, own: Any) -> Callable[..., Any]:
    """A method that reports, and then does what the class's own or an inherited one would."""
    is_read = method == "__getattribute__"

    def report(self: Any, name: str, *value: Any) -> Any:
        if _thread.is_reported:
            _thread.is_reported = False
        elif _thread.watches and not _thread.aside:
            unwatched(_report, self, name, sys._getframe(1), is_read)
        if own is MISSING:
            return getattr(super(cls, self), method)(name, *value)
        return own(self, name, *value)

    return report


_REPORT = _reporting(object, "", None).__code__


def hook(cls: type) -> None:
    """Each call must be matched by one of `unhook`."""
    with _lock:
        own = [vars(cls).get(name, MISSING) for name in _METHODS]
        count, replaced = _hooked.get(cls, (0, own))
        _hooked[cls] = count + 1, replaced
        for name, method in zip(_METHODS, replaced, strict=True) if not count else ():
            metaclass_of(cls).__setattr__(cls, name, _reporting(cls, name, method))


def unhook(cls: type) -> None:
    with _lock:
        count, replaced = _hooked.pop(cls)
        if count > 1:
            _hooked[cls] = count - 1, replaced
            return
        for name, method in zip(_METHODS, replaced, strict=True):
            if method is MISSING:
                metaclass_of(cls).__delattr__(cls, name)
            else:
                metaclass_of(cls).__setattr__(cls, name, method)
