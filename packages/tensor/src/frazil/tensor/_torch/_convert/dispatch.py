"""Computes each ATen operator that a module calls, by the table of lowerings."""

import functools
import operator
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch._C import DispatchKey
from torch._ops import OpOverload
from torch.overrides import enable_reentrant_dispatch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from ... import _native
from ..._array._dtypes import int64
from ..._native import Tensor
from .._decompositions import decompositions
from .._ops.common import checked
from .._table import LOWERINGS, supports
from . import layout
from .composites import COMPOSITES
from .memory import Memory, unrecorded_write
from .variants import functional_variant, is_written
from .wrapper import Wrapper, check_constant, copied, unwrap, with_layout, wrap

aten = torch.ops.aten

_Args = Sequence[Any]
_Kwargs = dict[str, Any]
_AUTOCAST_KEYS = {"cpu": DispatchKey.AutocastCPU, "cuda": DispatchKey.AutocastCUDA}
_RECURRENT = (aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu)
_decompositions = functools.cache(decompositions)


def _mapped(function: Callable[[Any], Any], cls: type, value: Any) -> Any:
    if isinstance(value, cls):
        return function(value)
    if type(value) in (list, tuple):
        return type(value)([_mapped(function, cls, item) for item in value])
    if type(value) is dict:
        return {name: _mapped(function, cls, item) for name, item in value.items()}
    return value


def _tensors(value: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    _mapped(found.append, torch.Tensor, value)
    return found


@functools.cache
def _has_kernel(op: OpOverload, key: DispatchKey) -> bool:
    name = op.name()
    return bool(
        torch._C._dispatch_has_kernel(name)
        and torch._C._dispatch_has_kernel_for_dispatch_key(name, key)
    )


@functools.cache
def _starts_with_a_tensor(op: OpOverload) -> bool:
    return any(isinstance(first.type, torch.TensorType) for first in op._schema.arguments[:1])


def _definition(op: OpOverload) -> Callable[..., Any] | None:
    """PyTorch's own code for an operator that only calls others."""
    if _has_kernel(op, DispatchKey.CompositeImplicitAutograd):
        return functools.partial(op._op_dk, DispatchKey.CompositeImplicitAutograd)
    return getattr(op, "impl_aten", None)  # One of `torch.ops.prims`.


def _missing(op: OpOverload, args: _Args) -> NotImplementedError:
    dtypes = ", ".join(dict.fromkeys(str(x.dtype) for x in _tensors(args)))
    detail = f" for these arguments ({dtypes})" if op in LOWERINGS else ""
    return NotImplementedError(
        f"from_torch: the operator {op} has no lowering{detail}; give it one with "
        'register_lowering, or use torch.compile(backend="frazil"), which leaves it to PyTorch'
    )


def _write(target: torch.Tensor, value: Tensor) -> None:
    if not isinstance(target, Wrapper):
        raise RuntimeError(
            f"from_torch: the module writes to a PyTorch tensor of shape {tuple(target.shape)} "
            "that is no part of it; make that, or the cache that holds it, an attribute of the "
            "module before you convert it, or pass it as one of our tensors"
        )
    old = target.memory.read()
    if value.shape != old.shape:
        raise RuntimeError(f"a result of shape {value.shape} does not fit a tensor of {old.shape}")
    value = value.to(old.device, old.dtype)
    target.memory.write(value if torch.is_grad_enabled() else unrecorded_write(old, value))


class Lowering(TorchDispatchMode):
    """It runs below autograd, so it gets composite operators, such as `linear`, whole."""

    def __init__(self) -> None:
        super().__init__()
        self._conditions: list[Tensor] = []  # What was asserted while it had no value.

    def asserted(self, x: Tensor) -> Tensor:
        """x. Computing it, or a derivative through it, raises if an assertion has failed."""
        if not self._conditions:
            return x
        holds = functools.reduce(operator.and_, (c.to(x.device) for c in self._conditions))
        return x * checked(_native.full((), 1, int64, x.device), holds).astype(x.dtype)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first operator would import Dynamo, which takes seconds.

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: _Args = (), kwargs: _Kwargs | None = None
    ) -> Any:
        return _handler(op)(self, op, args, kwargs or {})

    def _inside(self, function: Callable[..., Any], args: _Args, kwargs: _Kwargs) -> Any:
        with self:
            return function(*args, **kwargs)

    def _composite(self, op: OpOverload, args: _Args, kwargs: _Kwargs) -> Any:
        return self._inside(COMPOSITES[op], args, kwargs)

    def _defined(self, op: OpOverload, args: _Args, kwargs: _Kwargs) -> Any:
        """Autocast applies to an operator's parts, unless it has a rule for the whole."""
        definition = _definition(op)
        assert definition is not None
        is_cast = self._autocast_dtype(op, args) is not None
        with enable_reentrant_dispatch() if is_cast else nullcontext():
            return self._inside(definition, args, kwargs)

    def _autocast_dtype(self, op: OpOverload, args: _Args) -> torch.dtype | None:
        """The dtype of the autocast that the parts of a composite operator are under, if any."""
        first = next(iter(_tensors(args)), None)
        kind = "cuda" if first is not None and first.is_cuda else "cpu"
        if _has_kernel(op, _AUTOCAST_KEYS[kind]):
            return None
        with enable_reentrant_dispatch():
            return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None

    def _whole(self, op: OpOverload, args: _Args, kwargs: _Kwargs) -> Any:
        """A composite operator, for which the table may have something better than its parts."""
        if not supports(op, args, kwargs):
            return self._defined(op, args, kwargs)
        if dtype := self._autocast_dtype(op, args):
            if op is aten.cross_entropy_loss.default:
                dtype = torch.float32
            elif op.overloadpacket not in _RECURRENT:
                return self._defined(op, args, kwargs)

            def cast(x: torch.Tensor) -> torch.Tensor:
                return x.to(dtype) if x.is_floating_point() and x.itemsize <= 4 else x

            args = self._inside(_mapped, (cast, torch.Tensor, args), {})
        return self._new(op, args, kwargs)

    def _values(self, op: OpOverload, args: _Args, kwargs: _Kwargs) -> Any:
        """The results, as our tensors."""
        if _starts_with_a_tensor(op) and not _tensors(args):  # As in `torch.div(7, 2)`.
            args = (self._inside(torch.tensor, args[:1], {}), *args[1:])
        if supports(op, args, kwargs):
            args, kwargs = _mapped(unwrap, torch.Tensor, (args, kwargs))
            return LOWERINGS[op](*args, **kwargs)
        if rule := _decompositions().get(op):
            found = self._inside(rule, args, kwargs)
            if found is not NotImplemented:
                return _mapped(unwrap, torch.Tensor, found)
        raise _missing(op, args)

    def _new(self, op: OpOverload, args: _Args, kwargs: _Kwargs) -> Any:
        def result(value: Tensor) -> Wrapper:
            value = value if torch.is_grad_enabled() else _native.stop_gradient(value)
            return wrap(value, layout.result_strides(op, args, kwargs, value.shape))

        return _mapped(result, Tensor, self._values(op, args, kwargs))

    def _uniform(self, op: OpOverload, args: _Args, kwargs: _Kwargs) -> Any:
        draw = self._new(op, args, kwargs)
        draw._uniform_value = draw.memory.read()
        return draw

    def _below(self, op: OpOverload, args: _Args, kwargs: _Kwargs) -> Any:
        """Models skip a layer `if torch.rand([]) < rate`. For a rate of 0, jit can follow that."""
        x, bound = args
        is_draw = isinstance(x, Wrapper) and x._uniform_value is x.memory.read()
        if is_draw and bound <= 0:
            return self._inside(torch.zeros_like, [x], {"dtype": torch.bool})
        return self._new(op, args, kwargs)

    def _assertion(self, op: OpOverload, args: _Args, kwargs: _Kwargs) -> None:
        if (condition := unwrap(args[0]))._abstract:
            self._conditions.append((condition != 0).reshape(()))
        else:
            self._values(op, args, kwargs)

    def _fresh(self, op: OpOverload, args: _Args, kwargs: _Kwargs) -> Any:
        """The result of `torch.tensor`, which PyTorch has just filled."""
        return args[0] if isinstance(args[0], Wrapper) else wrap(copied(args[0]))

    def _detached(self, op: OpOverload, args: _Args, kwargs: _Kwargs) -> Any:
        if not isinstance(x := args[0], Wrapper):
            return x.detach()
        memory = Memory(_native.stop_gradient(unwrap(x)), x.memory)
        return with_layout(memory, x.stride(), x.storage_offset())

    def _view(self, op: OpOverload, args: _Args, kwargs: _Kwargs) -> Any:
        if not isinstance(args[0], Wrapper):
            check_constant(args[0])
            return op(*args, **kwargs)
        x = args[0] if torch.is_grad_enabled() else self._detached(op, args, kwargs)
        rest = args[1:]
        like = layout.view_layouts(op, x, rest, kwargs)
        if op is aten.as_strided.default:
            placement = like.stride(), like.storage_offset()
            return with_layout(layout.strided(x, like.shape, *placement), *placement)

        def view(value: Tensor, like: torch.Tensor | None, index: int | None) -> Wrapper:
            def take(parent: Tensor) -> Tensor:
                # A view may be read again in any mode, and even after the call.
                with torch.enable_grad(), _disable_current_modes():
                    found = self._values(op, (wrap(parent), *rest), kwargs)
                return found if index is None else found[index]  # type: ignore[no-any-return]

            memory = Memory(value, x.memory, layout.view_for(op, rest, take))
            if like is None:
                return with_layout(memory, None)
            return with_layout(memory, like.stride(), like.storage_offset())

        values = self._values(op, (x, *rest), kwargs)
        if isinstance(values, Tensor):
            return view(values, like, None)
        return [view(*pair, i) for i, pair in enumerate(zip(values, like, strict=True))]

    def _view_in_place(self, op: OpOverload, args: _Args, kwargs: _Kwargs) -> Any:
        variant = functional_variant(op)
        if variant is None or not isinstance(args[0], Wrapper):
            raise _missing(op, args)
        # It is the same tensor afterwards, so it keeps its derivative in any grad mode.
        with torch.enable_grad():
            args[0].become(self._inside(variant, args, kwargs))
        return args[0]

    def _in_place(self, op: OpOverload, args: _Args, kwargs: _Kwargs) -> Any:
        variant, written = functional_variant(op), list(filter(is_written, op._schema.arguments))
        if variant is None or not (written[0].is_out or len(written) == 1):
            raise _missing(op, args)
        kwargs, targets = dict(kwargs), [args[0]]
        if written[0].is_out:
            targets = [kwargs.pop(argument.name) for argument in written]
            if any(argument.name == "pin_memory" for argument in variant._schema.arguments):
                kwargs |= {"dtype": targets[0].dtype, "device": targets[0].device}
        results = _tensors(self._inside(variant, args, kwargs))
        for target, result in zip(_tensors(targets), results, strict=True):
            if written[0].is_out and isinstance(target, Wrapper) and target.shape != result.shape:
                target.become(wrap(unwrap(result).astype(unwrap(target).dtype)))
            else:
                _write(target, unwrap(result))
        return (targets[0] if len(targets) == 1 else tuple(targets)) if op._schema.returns else None


_SPECIAL = {
    aten._assert_async.default: Lowering._assertion,
    aten._assert_async.msg: Lowering._assertion,
    aten.detach.default: Lowering._detached,
    aten.lift_fresh.default: Lowering._fresh,
    aten.rand.default: Lowering._uniform,
    aten.lt.Scalar: Lowering._below,
}


@functools.cache
def _handler(op: OpOverload) -> Callable[[Lowering, OpOverload, _Args, _Kwargs], Any]:
    schema = op._schema
    is_alias = any(argument.alias_info is not None for argument in schema.arguments)
    if op in COMPOSITES:
        return Lowering._composite
    if op in _SPECIAL:
        return _SPECIAL[op]
    if _definition(op):
        return Lowering._defined if is_alias else Lowering._whole
    if torch.Tag.inplace_view in op.tags:
        return Lowering._view_in_place
    return (
        Lowering._in_place if schema.is_mutable else Lowering._view if is_alias else Lowering._new
    )
