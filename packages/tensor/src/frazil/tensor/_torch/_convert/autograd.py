"""Gives `torch.autograd.Function` and `torch.utils.checkpoint` their meaning under our `grad`.

Neither goes through PyTorch's dispatcher, so both are intercepted for the length of a call.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn

import torch
import torch.utils.checkpoint
from torch.autograd.function import FunctionCtx, FunctionMeta, _is_setup_context_defined
from torch.utils._pytree import tree_map_only

from ... import _native
from ..._native import Tensor
from ..._transforms._custom import custom_vjp
from . import seeding
from .dispatch import Lowering
from .memory import may_have_derivative, recomputed
from .running import Patch, Policy, idioms, inside_calls, running
from .wrapper import Wrapper, unwrap, with_layout, wrap

_Rule = Callable[[list[Tensor], list[Tensor]], Sequence[Tensor | None]]


class _Context(FunctionCtx):
    """The `ctx` of a Function. PyTorch's own works only inside its autograd."""

    to_save: Sequence[Any] = ()
    dirty_tensors: Sequence[Any] = ()
    non_differentiable: Sequence[Any] = ()

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return tuple(self.to_save)


class _Saved:
    """Stands in a context for a tensor: the one at this place among the residuals."""

    def __init__(self, place: int) -> None:
        self.place = place


def _with_rule(
    inputs: list[Tensor], outputs: list[Tensor], residuals: list[Tensor], rule: _Rule
) -> list[Tensor]:
    """The outputs, with `rule(residuals, cotangents)` as their derivative by the inputs."""
    constants = list(map(_native.stop_gradient, outputs))
    function = custom_vjp(lambda *_: constants)
    function.defvjp(lambda *_: (constants, residuals), rule)
    return function(*inputs)  # type: ignore[no-any-return]


class _Backward(NamedTuple):
    """The rule of one call of a Function. Its residuals are the inputs, outputs and the rest."""

    cls: Any
    attributes: dict[str, Any]
    arguments: list[int]  # Where the differentiable inputs are among the arguments.
    results: list[int | None]  # For each result, its place among the outputs, if it is a tensor.

    def attached(self, residuals: list[Tensor]) -> list[Tensor]:
        count = len(self.arguments)
        outputs = residuals[count : count + sum(place is not None for place in self.results)]
        return _with_rule(residuals[:count], outputs, residuals, self.rule)

    def rule(self, residuals: list[Tensor], cotangents: list[Tensor]) -> list[Tensor | None]:
        inputs = residuals[: len(self.arguments)]
        # A second derivative also passes through the outputs that were saved.
        saved = [*inputs, *self.attached(residuals), *residuals[len(inputs) + len(cotangents) :]]
        context = _Context()
        context.__dict__.update(
            tree_map_only(_Saved, lambda x: wrap(saved[x.place]), self.attributes)
        )
        given = [None if place is None else wrap(cotangents[place]) for place in self.results]
        backward = (
            self.cls.vjp if self.cls.vjp is not torch.autograd.Function.vjp else self.cls.backward
        )
        is_final = getattr(backward, "__code__", None) is _ONCE_DIFFERENTIABLE
        with calling(()) as lowering:
            found = (backward.__wrapped__ if is_final else backward)(
                context, *([given] if getattr(self.cls, "boxed_grads_call", False) else given)
            )
            found = found if isinstance(found, tuple) else (found,)
            if len(found) < len(context.needs_input_grad):
                raise RuntimeError(
                    f"{self.cls.__name__}.backward returned {len(found)} gradients for "
                    f"{len(context.needs_input_grad)} arguments"
                )
            gradients = [
                _native.full(x.shape, 0, x.dtype, x.device)
                if found[i] is None
                else unwrap(found[i].sum_to_size(x.shape)).to(x.device, x.dtype)
                for i, x in zip(self.arguments, inputs, strict=True)
            ]
        if is_final:
            gradients = _with_rule([*inputs, *cotangents], gradients, [], self._refuse)
        return list(map(lowering.asserted, gradients))

    def _refuse(self, *_: Any) -> NoReturn:
        raise RuntimeError(
            f"{self.cls.__name__}.backward is once_differentiable, so there is no second derivative"
        )


_ONCE_DIFFERENTIABLE = torch.autograd.function.once_differentiable(lambda: None).__code__


def _apply(cls: Any, context: _Context, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if cls is torch.utils.checkpoint.CheckpointFunction:
        function, _preserves_random_state, *rest = args
        with _checkpoint():
            return function(*rest)
    context.needs_input_grad = tuple(
        torch.is_grad_enabled() and isinstance(x, Wrapper) and may_have_derivative(unwrap(x))
        for x in args
    )
    arguments = [i for i, is_needed in enumerate(context.needs_input_grad) if is_needed]
    inputs = [(args[i], unwrap(args[i])) for i in arguments]
    with torch.no_grad():
        if _is_setup_context_defined(cls.setup_context):
            returned = cls.forward(*args, **kwargs)
            cls.setup_context(context, args, returned)
        else:
            returned = cls.forward(context, *args, **kwargs)
    results = list(returned) if isinstance(returned, tuple) else [returned]
    tensors = [i for i, x in enumerate(results) if isinstance(x, torch.Tensor)]
    if not arguments or not tensors:
        return returned

    kept = inputs + [(results[i], unwrap(results[i])) for i in tensors]
    dirty, constant = (set(map(id, x)) for x in (context.dirty_tensors, context.non_differentiable))

    def save(x: Wrapper) -> _Saved:
        known = (i for i, (y, value) in enumerate(kept) if y is x and value is unwrap(x))
        if (place := next(known, len(kept))) == len(kept):
            kept.append((x, unwrap(x)))
        return _Saved(place)

    places = [tensors.index(i) if i in tensors else None for i in range(len(results))]
    backward = _Backward(cls, tree_map_only(Wrapper, save, vars(context)), arguments, places)
    for i, value in zip(tensors, backward.attached([value for _, value in kept]), strict=True):
        if id(results[i]) in dirty:
            results[i].memory.write(value)
        else:
            results[i] = wrap(_native.stop_gradient(value) if id(results[i]) in constant else value)
    return tuple(results) if isinstance(returned, tuple) else results[0]


def _forward(cls: Any, is_grad_enabled: bool, *args: Any, **kwargs: Any) -> Any:
    """What PyTorch's `apply` calls in place of `forward`. Its results have their derivatives."""
    theirs, context = None, _Context()
    if not _is_setup_context_defined(cls.setup_context):
        theirs, args = args[0], args[1:]
    with torch.set_grad_enabled(is_grad_enabled):
        returned = _apply(cls, context, args, kwargs)
    if theirs is not None:
        theirs.mark_dirty(*context.dirty_tensors)
    # PyTorch would detach an argument that comes back and is not marked as written.
    clean = set(map(id, args)) - set(map(id, context.dirty_tensors))

    def alias(x: Any) -> Any:
        is_argument = isinstance(x, Wrapper) and id(x) in clean
        return with_layout(x.memory, x.stride(), x.storage_offset()) if is_argument else x

    return tuple(map(alias, returned)) if isinstance(returned, tuple) else alias(returned)


# The Function that is about to be applied, and the grad mode of its caller.
_starting: ContextVar[tuple[Any, bool] | None] = ContextVar("starting", default=None)


def _class_attribute(cls: Any, name: str) -> Any:
    """`apply` is native, and often bound at import, so it cannot be replaced itself.

    It looks up `_backward_cls`, switches the grad mode off, and then looks up `forward`.
    """
    if name == "_backward_cls" and idioms.get() is not None:
        _starting.set((cls, torch.is_grad_enabled()))
    elif name == "forward" and (starting := _starting.get()) and starting[0] is cls:
        _starting.set(None)
        return functools.partial(_forward, *starting)
    return type.__getattribute__(cls, name)


@contextmanager
def _checkpoint() -> Iterator[None]:
    with recomputed() if _native.is_tracing() and torch.is_grad_enabled() else nullcontext():
        yield
        # What is remembered is alive, and would count as a result.
        if recognizer := idioms.get():
            recognizer.forget()


# It pauses while the function runs. PyTorch 2.14 gave it the longer name.
_GENERATOR = max(
    name
    for name in vars(torch.utils.checkpoint)
    if name.startswith("_checkpoint_without_reentrant")
)


def _generator(*args: Any, **kwargs: Any) -> Iterator[None]:
    with _checkpoint():
        yield


def _refuse_autograd(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(
        "from_torch: the module calls PyTorch's autograd, which does not see its tensors; "
        "take that derivative with ft.grad, outside the module"
    )


_PATCHES = (
    Patch(FunctionMeta, "__getattribute__", _class_attribute),
    inside_calls(torch.utils.checkpoint, _GENERATOR, _generator),
    inside_calls(torch.autograd, "_engine_run_backward", _refuse_autograd),
    *seeding.PATCHES,
)


@contextmanager
def calling(policy: Policy) -> Iterator[Lowering]:
    """`running`, with the replacements of this file and of `seeding`."""
    with ExitStack() as stack:
        for patch in _PATCHES:
            stack.enter_context(patch)
        yield stack.enter_context(running(policy))
