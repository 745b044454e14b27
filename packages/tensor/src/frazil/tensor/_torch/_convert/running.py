"""Sets PyTorch up for the length of a call: its modes, its autocast, and a few replaced parts."""

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ... import _native
from ..._array import _autocast
from ..._native import DType
from .._idioms import recognizing
from .._types import from_torch_dtype, to_torch_dtype
from .dispatch import Lowering
from .wrapper import Wrapper, unwrap

Policy = tuple[tuple[str, DType], ...]

_KINDS = ("cpu", "cuda")
_ABSENT = object()
# Set while this thread runs a converted module's code.
idioms: ContextVar[recognizing | None] = ContextVar("idioms", default=None)


class Patch:
    """Replaces an attribute for as long as any thread is inside this context."""

    _lock = threading.RLock()

    def __init__(self, owner: Any, name: str, value: Any) -> None:
        self._owner, self._name, self._value, self._users = owner, name, value, 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._original = vars(self._owner).get(self._name, _ABSENT)
                setattr(self._owner, self._name, self._value)
            self._users += 1

    def __exit__(self, *details: Any) -> None:
        with self._lock:
            self._users -= 1
            if not self._users and self._original is _ABSENT:
                delattr(self._owner, self._name)
            elif not self._users:
                setattr(self._owner, self._name, self._original)


def inside_calls(owner: Any, name: str, ours: Callable[..., Any]) -> Patch:
    """Replaces a function for the code of converted modules, but not for other threads."""
    theirs = getattr(owner, name)

    def run(*args: Any, **kwargs: Any) -> Any:
        return (theirs if idioms.get() is None else ours)(*args, **kwargs)

    return Patch(owner, name, run)


# In evaluation, PyTorch's transformer layers would switch to nested tensors and kernels of its own.
_NO_FAST_PATH = Patch(torch.backends.mha, "_is_fastpath_enabled", False)
# Libraries ask `torch.compiler.is_compiling()` before they branch on a tensor's values.
_COMPILING = Patch(torch.compiler, "_is_compiling_flag", True)
_their_check = torch._check_tensor_all_with


def _check(error_type: Any, condition: Any, message: Any = None) -> None:
    """What libraries call in place of such a branch. PyTorch's own reads the value at once."""
    if isinstance(condition, Wrapper) and unwrap(condition)._abstract:
        torch._assert_async(condition.all())
    else:
        _their_check(error_type, condition, message)


def _is_all_true(condition: torch.Tensor) -> Any:
    """`torch.distributions` asks this of its arguments, and raises if the answer is no."""
    if isinstance(condition, Wrapper) and unwrap(condition)._abstract:
        torch._assert_async(condition.all())
        return True
    return torch.ops.aten._is_all_true(condition)


_CHECK = Patch(torch, "_check_tensor_all_with", _check)
_VALIDATION = Patch(torch, "_is_all_true", _is_all_true)


@functools.cache
def _without_dynamo() -> Patch:
    """A function with `@torch.compile` on it then runs as it is written."""
    frames = sys.modules["torch._dynamo.eval_frame"]
    return Patch(frames, "_stance", frames.DynamoStance("force_eager"))


def torch_policy() -> Policy:
    """The state of PyTorch's autocast, in the form of ours."""
    active = filter(torch.is_autocast_enabled, _KINDS)
    return tuple((kind, from_torch_dtype(torch.get_autocast_dtype(kind))) for kind in active)


@contextmanager
def with_policy(policy: Policy) -> Iterator[None]:
    """Sets our own autocast."""
    with ExitStack() as stack:
        for kind in _KINDS:
            dtype = dict(policy).get(kind)
            stack.enter_context(_autocast.autocast(kind, dtype, enabled=dtype is not None))
        yield


@contextmanager
def running(policy: Policy) -> Iterator[Lowering]:
    """PyTorch's operators run on our tensors here, and its autocast applies `policy` for ours."""
    with ExitStack() as stack:
        stack.enter_context(with_policy(()))
        for kind in _KINDS:
            stack.callback(torch.set_autocast_enabled, kind, torch.is_autocast_enabled(kind))
            stack.callback(torch.set_autocast_dtype, kind, torch.get_autocast_dtype(kind))
            torch.set_autocast_enabled(kind, kind in dict(policy))
        for kind, dtype in policy:
            torch.set_autocast_dtype(kind, to_torch_dtype(dtype))
        stack.enter_context(_NO_FAST_PATH)
        if "torch._dynamo.eval_frame" in sys.modules:
            stack.enter_context(_without_dynamo())
        if _native.is_replayed():
            stack.enter_context(_COMPILING)
            stack.enter_context(_CHECK)
            stack.enter_context(_VALIDATION)
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch._C._AutoDispatchBelowADInplaceOrView())
        stack.enter_context(_disable_current_modes())
        lowering = stack.enter_context(Lowering())
        stack.callback(idioms.reset, idioms.set(stack.enter_context(recognizing())))
        yield lowering
