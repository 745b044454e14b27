"""The base class of layers and models."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any, Self

from .. import _native
from .._docs import shared_docs
from .._native import Device, DType, Tensor
from .._state import Parameter, members
from .._state._objects import attributes_of
from ._hooks import Hooked
from ._loading import IncompatibleKeys, load
from ._registration import check_registered

_EXTRA = "_extra_state"

_docs = shared_docs("""
    Args:
        name: The name of the attribute.
        prefix: What is put before each name, with a dot.
        recurse: Whether those of the modules below are included.
""")
_register_docs = shared_docs("""
    Raises:
        TypeError: If the value is of another type.
        KeyError: If the name is empty, has a dot, or is that of a method.
""")
_listing_docs = shared_docs("""
    Raises:
        TypeError: If a layer or parameter is held only by the class, a plain container or a
            function, where it would be neither trained nor saved.
""")


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Module(Hooked):
    """A network or part of one, and a pytree. Calling it calls `forward`.

    Attributes that are a `Parameter` or a `Module` are registered by assignment. Any other tensor
    attribute is a buffer; `register_buffer` also puts it in the state dict.

    Examples:
        >>> class Scale(ft.nn.Module):
        ...     def __init__(self, width):
        ...         self.gain = ft.nn.Parameter(ft.ones(width))
        ...
        ...     def forward(self, x):
        ...         return self.gain * x
        >>> ft.grad(lambda m: m(ft.asarray([2.0, 3.0])).sum())(Scale(2)).gain.tolist()
        [2.0, 3.0]
    """

    training: bool = True
    _persistent: frozenset[str] = frozenset()
    _has_buffers = True

    def __setattr__(self, name: str, value: Any) -> None:
        # Anything else would drop out of training, or out of the state dict.
        old = attributes_of(self).get(name)
        kind = Parameter if isinstance(old, Parameter) else Tensor
        is_kept = kind is Parameter or (isinstance(old, Tensor) and name in self._persistent)
        if is_kept and value is not None and not isinstance(value, kind):
            raise TypeError(
                f"{type(self).__name__}.{name} is a {kind.__name__}, got {type(value).__name__}; "
                "assign another, or overwrite its values with .copy_()"
            )
        super().__setattr__(name, value)

    def _register(self, op: str, name: str, value: Any, kind: type) -> None:
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"{op}: {name!r} must be a {kind.__name__}, got {type(value).__name__}")
        if not name or "." in name or (hasattr(type(self), name) and name not in vars(self)):
            raise KeyError(
                f"{op}: {name!r} is empty, has a dot or hides a method; choose another name"
            )
        super().__setattr__(name, value)

    @_docs
    @_register_docs
    def add_module(self, name: str, module: "Module | None") -> None:
        """Adds a child, as assigning an attribute does.

        Args:
            module: The module, or None.
        """
        self._register("add_module", name, module, Module)

    @_docs
    @_register_docs
    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Adds a parameter, as assigning an attribute does.

        Args:
            param: The parameter, or None.
        """
        self._register("register_parameter", name, param, Parameter)

    @_docs
    @_register_docs
    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds a tensor that is not trained, such as a running mean.

        Args:
            tensor: The tensor, or None.
            persistent: Whether it is part of the state dict.
        """
        self._register(
            "register_buffer",
            name,
            Tensor(tensor) if isinstance(tensor, Tensor) else tensor,
            Tensor,
        )
        self._persistent = self._persistent | {name} if persistent else self._persistent - {name}

    def _children(self) -> Iterator[tuple[str, "Module"]]:
        for name, value in members(self).items():
            if isinstance(value, Module):
                yield name, value

    def named_children(self) -> Iterator[tuple[str, "Module"]]:
        """Lists the modules directly below this one, each once.

        Returns:
            An iterator of pairs of name and module.
        """
        return _distinct(self._children())

    def children(self) -> Iterator["Module"]:
        """Lists the modules directly below this one, each once.

        Returns:
            An iterator of the modules.
        """
        return (module for _, module in self.named_children())

    def _walk(self, prefix: str = "") -> Iterator[tuple[str, "Module"]]:
        yield prefix, self
        for name, child in self._children():
            yield from child._walk(_join(prefix, name))

    @_docs
    def named_modules(self, *, prefix: str = "") -> Iterator[tuple[str, "Module"]]:
        """Lists this module and all below it, each once.

        Returns:
            An iterator of pairs of dotted name and module.
        """
        return _distinct(self._walk(prefix))

    def modules(self) -> Iterator["Module"]:
        """Lists this module and all below it, each once.

        Returns:
            An iterator of the modules.
        """
        return (module for _, module in self.named_modules())

    def _tensors(self, prefix: str, recurse: bool, parameters: bool) -> Iterator[tuple[str, Any]]:
        for path, module in self._walk(prefix) if recurse else [(prefix, self)]:
            for name, value in members(module).items():
                if isinstance(value, Tensor) and isinstance(value, Parameter) == parameters:
                    yield _join(path, name), value

    def _check_registered(self) -> None:
        parameters = (parameter for _, parameter in self._tensors("", True, True))
        check_registered(dict(self._walk()), parameters, Module)

    @_docs
    @_listing_docs
    def named_parameters(
        self, prefix: str = "", recurse: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Lists each parameter once, under its first name.

        Returns:
            An iterator of pairs of dotted name and parameter.
        """
        self._check_registered()
        return _distinct(self._tensors(prefix, recurse, True))

    @_docs
    @_listing_docs
    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Lists each parameter once, frozen ones included.

        Returns:
            An iterator of the parameters.
        """
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    @_docs
    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        """Lists each buffer once, persistent or not.

        Returns:
            An iterator of pairs of dotted name and tensor.
        """
        return _distinct(self._tensors(prefix, recurse, False))

    @_docs
    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Lists each buffer once, persistent or not.

        Returns:
            An iterator of the tensors.
        """
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> "Module":
        """Finds a module below this one.

        Args:
            target: Its dotted name, such as "layers.0".

        Returns:
            The module.

        Raises:
            AttributeError: If there is none of that name.
        """
        for name, module in self._walk():
            if name == target:
                return module
        raise AttributeError(f"{type(self).__name__} has no submodule {target!r}")

    def apply(self, fn: Callable[["Module"], object]) -> Self:
        """Calls a function on every module, children first, and on this one last.

        Args:
            fn: A function of a module.

        Returns:
            This module.
        """
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Switches dropout and batch statistics on or off, here and below.

        Args:
            mode: Whether the modules are in training.

        Returns:
            This module.
        """
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Calls `train(False)`. It computes nothing, unlike `ft.eval`.

        Returns:
            This module.
        """
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freezes or thaws every parameter.

        Args:
            requires_grad: Whether they are trained.

        Returns:
            This module.
        """
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def to(self, device: Device | DType | str | None = None, dtype: DType | None = None) -> Self:
        """Moves all tensors, and converts the floating-point ones, in place.

        Args:
            device: The device, or a dtype if that is all that is given. None keeps the device.
            dtype: The dtype. None keeps it.

        Returns:
            This module.

        Raises:
            TypeError: If the dtype is not real floating-point.
        """
        if isinstance(device, DType):
            device, dtype = None, device
        if dtype is not None and getattr(dtype, "kind", None) != "f":
            raise TypeError(f"Module.to: dtype must be real floating-point, got {dtype!r}")
        tensors = [*self.parameters(), *self.buffers()]
        moved = [x.to(device, dtype if x.dtype.kind == "f" else None) for x in tensors]
        _native.assign_all(tensors, moved)
        return self

    def cpu(self) -> Self:
        """Moves all tensors to the CPU, in place.

        Returns:
            This module.
        """
        return self.to("cpu")

    def cuda(self, device: int | None = None) -> Self:
        """Moves all tensors to a GPU, in place.

        Args:
            device: The GPU's number. None means the current one.

        Returns:
            This module.
        """
        return self.to("cuda" if device is None else f"cuda:{device}")

    def _entries(self) -> dict[str, Any]:
        """Each tensor of the state dict, and for extra state the module that has it."""
        self._check_registered()
        entries: dict[str, Any] = {}
        for path, module in self._walk():
            entries.update(module._tensors(path, False, True))
            entries.update(
                (_join(path, k), v)
                for k, v in module._tensors("", False, False)
                if k in module._persistent
            )
            if type(module).get_extra_state is not Module.get_extra_state:
                entries[_join(path, _EXTRA)] = module
        return entries

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to keep a value of your own in the state dict.

        Returns:
            Anything that `ft.save` can store.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define get_extra_state")

    def set_extra_state(self, state: Any) -> None:
        """Override this to restore a value of your own. `load_state_dict` calls it.

        Args:
            state: What `get_extra_state` returned.
        """
        raise NotImplementedError(
            f"{type(self).__name__} defines get_extra_state, and so must define set_extra_state"
        )

    @_listing_docs
    def state_dict(self) -> dict[str, Any]:
        """Takes a snapshot of the parameters and persistent buffers, which costs no copy.

        Returns:
            The tensors under their dotted names, which are PyTorch's keys.
        """
        return {
            name: _native.view_of(x, _native.copy(x), True)
            if isinstance(x, Tensor)
            else x.get_extra_state()
            for name, x in self._entries().items()
        }

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> IncompatibleKeys:
        """Overwrites the tensors, which keep their dtype and device. On an error none changes.

        A tied weight needs only one of its keys, and several must agree. Extra state and batch
        norm's `num_batches_tracked` may be left out.

        Args:
            state_dict: Tensors or arrays by name, as `state_dict` returns them.
            strict: Whether missing and unexpected keys are errors.

        Returns:
            A named tuple of the `missing_keys` and the `unexpected_keys`.

        Raises:
            RuntimeError: If a shape differs, tied weights disagree, or with `strict` the keys do.
        """
        with ExitStack() as stack:
            for path, module in list(self._walk()):
                state_dict = stack.enter_context(module._migrated(state_dict, path and f"{path}."))
            return load(type(self).__name__, self._entries(), state_dict, strict)

    def _migrated(
        self, given: Mapping[str, Any], prefix: str
    ) -> AbstractContextManager[Mapping[str, Any]]:
        """Converts this module's keys from an earlier release's. An error undoes any change."""
        return nullcontext(given)

    def extra_repr(self) -> str:
        """Describes the options for `repr`. Override it to show others.

        Returns:
            By default, the public attributes that have plain values, as `name=value`.
        """
        return ", ".join(
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if isinstance(value, int | float | str | tuple)
            and name != "training"
            and name[0] != "_"
        )

    def __repr__(self) -> str:
        lines = [f"({name}): {child!r}" for name, child in self._children()]
        if not lines:
            return f"{type(self).__name__}({self.extra_repr()})"
        body = "\n".join(filter(None, [self.extra_repr(), *lines])).replace("\n", "\n  ")
        return f"{type(self).__name__}(\n  {body}\n)"


def _distinct(named: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for pair in named:
        first.setdefault(id(pair[1]), pair)
    return iter(first.values())
