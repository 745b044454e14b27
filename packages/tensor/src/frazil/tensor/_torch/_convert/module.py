"""The converted module, and the copies between it and the PyTorch module that runs each call.

The converted module is the only home of its state. The PyTorch module is built for one call, and
whatever the call changes in it, or in its arguments, is copied back.
"""

import functools
import inspect
import operator
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FunctionType, MethodType
from typing import Any, ClassVar

import torch

from ... import _native
from ..._array import _autocast
from ..._native import Device, DType, Tensor
from ..._state import Parameter
from ..._state._objects import ATOMS, MISSING, attributes_of, set_attributes
from ...distributed._fully_sharded import _UNIT
from ...nn import Module
from .._types import DTYPES, from_torch_device, to_torch_device, to_torch_dtype
from . import checks, loading, sharing
from .autograd import calling
from .copying import Copier, read_attributes, replace_attributes
from .parts import Parts, fill_module, parts_of
from .results import finished, register_like_torch
from .running import torch_policy, with_policy
from .wrapper import Wrapper, copied, unwrap, wrap

# Methods that Python or nn.Module looks up on the class. They run the original's, if it has any.
_FORWARDED = (
    *("__len__", "__iter__", "__contains__", "__getitem__", "__setitem__", "__delitem__"),
    *("train", "extra_repr", "get_extra_state", "set_extra_state"),
)


class Converted(Module):
    """What `from_torch` returns. There is a subclass for each class of PyTorch module."""

    _torch_class: ClassVar[Any]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return _call(operator.call, self, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        """The original's own methods and properties, which take and return our tensors."""
        cls = self._torch_class
        member = inspect.getattr_static(cls, name, MISSING)
        is_delegated = cls.__getattr__ is not torch.nn.Module.__getattr__ and name[0] != "_"
        if (
            hasattr(torch.nn.Module, name)
            or name[:2] == "__"
            or not (is_delegated or member is not MISSING)
        ):
            raise AttributeError(f"the converted {cls.__name__} has no attribute {name!r}")
        if type(member) is FunctionType:
            return functools.partial(_call, member, self)
        found = _call(getattr, self, name)
        if type(found) is MethodType and isinstance(found.__self__, Converted):
            return functools.partial(_call, found.__func__, found.__self__)
        if isinstance(found, torch.device) and found.type in ("cpu", "cuda"):
            return from_torch_device(found)
        return DTYPES.get(found, found) if isinstance(found, torch.dtype) else found

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, convert(value) if isinstance(value, torch.nn.Module) else value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _empty, (self._torch_class,), vars(self)

    def _check_registered(self) -> None:
        """As in PyTorch, a module may hold others that are neither trained nor saved."""

    @contextmanager
    def _migrated(self, given: Mapping[str, Any], prefix: str) -> Iterator[Mapping[str, Any]]:
        hooks = vars(self).get("_torch_hidden", ())
        if "_load_state_dict_pre_hooks" in hooks:
            own = {key: x for key, x in given.items() if key.startswith(prefix)}
            others = {key: x for key, x in given.items() if key not in own}
            given = others | _call(loading.before, self, own, prefix)
        yield given
        if "_load_state_dict_post_hooks" in hooks:
            _call(loading.after, self, [key for key in given if key.startswith(prefix)], prefix)


def _forwarded(method: Callable[..., Any]) -> Callable[..., Any]:
    if method.__name__ == "__iter__":
        return lambda self: iter(_call(list, self))
    return lambda self, *args, **kwargs: _call(method, self, *args, **kwargs)


@functools.cache
def _class_for(cls: type) -> type[Converted]:
    own = (
        name
        for name in _FORWARDED
        if getattr(cls, name, None) is not getattr(torch.nn.Module, name, None)
    )
    methods = {name: _forwarded(getattr(cls, name)) for name in own}
    return type(
        cls.__name__, (Converted,), {"extra_repr": lambda self: "", **methods, "_torch_class": cls}
    )


def _empty(cls: type) -> Converted:
    return object.__new__(_class_for(cls))


def _labels(tensor: Any) -> dict[str, Any]:
    """The plain attributes that users have put on a tensor."""
    own = attributes_of(tensor).items()
    return {k: x for k, x in own if type(x) in ATOMS and k not in ("requires_grad", "_is_param")}


class _Native(torch.nn.Module):
    """Stands for one of our own modules that has been put inside a converted one."""

    def __init__(self, module: Module, inward: "_Inward") -> None:
        super().__init__()
        self.__dict__.update(training=module.training, _ours=module, _inward=inward)

    def __getattr__(self, name: str) -> Any:
        return self._inward(getattr(self._ours, name))

    def train(self, mode: bool = True) -> "_Native":
        self.__dict__["training"] = self._ours.train(mode).training
        return self

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._inward.call_ours(self._ours, *args, **kwargs)


class _Inward(Copier):
    """Copies our objects for PyTorch's code, and afterwards copies back what that has changed."""

    tensors, state = Tensor, (Module, Parameter)

    def __init__(self, known: Sequence[tuple[Any, Any]] = (), is_constant: bool = False) -> None:
        super().__init__()
        self.pairs.update((id(ours), (ours, theirs)) for ours, theirs in known)
        self._is_constant = is_constant
        self._tensors: list[tuple[Tensor, Wrapper, Tensor]] = []
        self._modules: list[tuple[Converted, torch.nn.Module, Parts]] = []
        self._watch = sharing.Watch()

    def replacement(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._tensor(value)
        if isinstance(value, Converted):
            return self._module(value)
        if isinstance(value, Module):
            return _Native(value, self)
        if isinstance(value, DType | Device):
            return to_torch_dtype(value) if isinstance(value, DType) else to_torch_device(value)
        return value if isinstance(value, torch.Tensor) else MISSING

    def _tensor(self, x: Tensor) -> Wrapper:
        value = _native.stop_gradient(x) if self._is_constant else Tensor(x)
        wrapper = wrap(value)
        if isinstance(x, Parameter):
            wrapper.__dict__.update(_labels(x), _is_param=True, _is_leaf=x.requires_grad)
        self._tensors.append((x, wrapper, value))
        return wrapper

    def _module(self, ours: Converted) -> torch.nn.Module:
        module = self.remember(ours, object.__new__(ours._torch_class))
        torch.nn.Module.__init__(module)
        parts = Parts.from_attributes(attributes := read_attributes(ours))
        fill_module(module, parts, parts.mapped(self.values))
        self._modules.append((ours, module, parts_of(module)))
        self._watch.add(module)
        # PyTorch calls this in place of the module, so a parent's call meets what we have added.
        if "forward" in attributes or _UNIT in attributes:
            vars(module)["_compiled_call_impl"] = functools.partial(self.call_ours, ours)
        elif ours._forward_pre_hooks or ours._forward_hooks:
            vars(module)["_compiled_call_impl"] = functools.partial(self._hooked, ours, module)
        return module

    def _hooked(self, ours: Converted, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        def before(hook: Any, *given: Any) -> Any:
            return self.call_ours(functools.partial(ours._call_before, hook), *given)

        def after(hook: Any, *given: Any) -> Any:
            return self.call_ours(functools.partial(ours._call_after, hook), *given)

        return ours._call_hooked(module._call_impl, before, after, args, kwargs)

    def call_ours(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Lets PyTorch's code call a function of our tensors, which may change its arguments."""
        outward = _Outward([pair for pair in self.pairs.values() if isinstance(pair[0], Module)])
        args, kwargs = outward((args, kwargs))
        given = [(ours, theirs) for theirs, ours in outward.pairs.values()]
        before = [(x, Tensor(x), y) for x, y in given if isinstance(y, Wrapper)]
        with with_policy(torch_policy()):
            result = function(*args, **kwargs)
        for x, old, wrapper in before:
            if not _native.same_value(x, old):
                wrapper.copy_(wrap(Tensor(x)))
        inward = _Inward(given, is_constant=not torch.is_grad_enabled())
        outward.update_originals(inward)
        return inward(result)

    def _check_thawed(self) -> None:
        parameters = [(x, y, value) for x, y, value in self._tensors if isinstance(x, Parameter)]
        thawed = any(wrapper._is_leaf and not x.requires_grad for x, wrapper, _ in parameters)
        if thawed and any(_native.carries_derivative(value) for *_, value in parameters):
            raise RuntimeError(
                "from_torch: the module unfreezes a parameter, but grad has already left that out "
                "and would give it no gradient; set requires_grad before you call grad"
            )

    def copy_back(self, result: Any, finish: Callable[[Tensor], Tensor]) -> Any:
        """Each new value goes through `finish`."""
        outward = _Outward(list(self.pairs.values()), finish)
        self._watch.update_records([module for _, module, _ in self._modules])
        self._check_thawed()
        result = outward(result)
        for x, wrapper, value in self._tensors:
            if isinstance(x, Parameter) and wrapper._is_leaf != x.requires_grad:
                x.requires_grad = wrapper._is_leaf
            if (now := wrapper.lasting_memory.read()) is not value:
                x._write(finish(now))
        for ours, module, before in self._modules:
            if not before.is_same(parts := parts_of(module)):
                _replace_parts(ours, parts.mapped(outward.values).as_attributes())
        self.update_originals(outward)
        return result


def _replace_parts(module: Converted, new: dict[str, Any]) -> None:
    old = Parts.from_attributes(vars(module)).as_attributes()
    # Children run and are saved in the order of their attributes.
    ours, theirs = ([k for k in x if isinstance(new.get(k), Module)] for x in (vars(module), new))
    for name in ours if ours != theirs[: len(ours)] else ():
        object.__delattr__(module, name)
    replace_attributes(module, old, new)


class _Outward(Copier):
    """Copies PyTorch's objects as ours. Those that were copied from ours give the originals."""

    tensors, state = torch.Tensor, (torch.nn.Module, torch.nn.Parameter)

    def __init__(
        self, known: Sequence[tuple[Any, Any]] = (), finish: Callable[[Tensor], Tensor] = Tensor
    ) -> None:
        super().__init__()
        self._finish = finish
        self.shared: dict[int, list[sharing.Pair]] = {}  # For modules that have no record yet.
        known = [pair for pair in known if not isinstance(pair[0], DType | Device)]
        self.pairs.update((id(theirs), (theirs, ours)) for ours, theirs in known)

    def replacement(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if isinstance(value, _Native):
            return value._ours
        if isinstance(value, torch.nn.Module):
            checks.check_module(value)
            ours = self.remember(value, _empty(type(value)))
            parts = parts_of(value)
            if pairs := self.shared.get(id(value)):
                parts.hidden[sharing.RECORD] = pairs
            set_attributes(ours, parts.mapped(self.values).as_attributes())
            return ours
        return value if isinstance(value, Tensor | Module) else MISSING

    def note_filled(self, value: Any, copy: Any, kind: Any) -> None:
        super().note_filled(value, copy, kind)
        register_like_torch(type(value))

    def _tensor(self, tensor: torch.Tensor) -> Tensor:
        if isinstance(tensor, Wrapper):
            x = Tensor(self._finish(unwrap(tensor)))
        else:
            checks.check_tensor(tensor, "a tensor")
            x = copied(tensor)
        if isinstance(tensor, torch.nn.Parameter):
            x = Parameter(x, tensor.requires_grad)
            vars(x).update(_labels(tensor))
        return x


def _caller(error: BaseException, root: torch.nn.Module) -> str:
    """The innermost module whose code was running."""
    names = {id(module): name for name, module in root.named_modules()}
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    module = [root, *(owner for owner in owners if id(owner) in names)][-1]
    name = names[id(module)]
    return f"{name!r} ({type(module).__name__})" if name else type(module).__name__


def _call(function: Callable[..., Any], module: Converted, /, *args: Any, **kwargs: Any) -> Any:
    """Runs `function(module, *args, **kwargs)` as PyTorch's code."""
    inward = _Inward()
    root, args, kwargs = inward(module), list(map(inward, args)), inward.values(kwargs)  # type: ignore[assignment]
    if function is operator.call:  # Our own `__call__` has done what that would.
        vars(root).pop("_compiled_call_impl", None)
    try:
        with calling(_autocast.current()) as lowering:
            result = finished(function(root, *args, **kwargs))
    except Exception as error:
        if str(error).startswith("from_torch: ") and "\n" not in str(error):
            error.args = (f"{error}\nIt was called by {_caller(error, root)}.",)
        elif function is not getattr:
            error.add_note(f"In the converted module {_caller(error, root)}.")
        raise
    return inward.copy_back(result, lowering.asserted)


def convert(module: Any) -> Module:
    checks.check_model(module)
    outward = _Outward()
    outward.shared = sharing.pairs_in(module)
    converted: Module = outward(module)
    checks.check_memory(
        [x for x, _ in outward.pairs.values() if isinstance(x, torch.Tensor)], module
    )
    checks.check_keys(module, converted)
    return converted
