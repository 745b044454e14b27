"""A PyTorch tensor that has a shape, strides, a dtype and a device, but our tensor as its data."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch.utils._pytree import tree_map_only

from ... import _native
from ..._array._creation import asarray
from ..._array._reading import constant
from ..._native import Tensor
from ..._state._hooks import untraced
from .._types import aligned, to_torch_device, to_torch_dtype
from .memory import Memory, unrecorded_write


def _refuse_address() -> NoReturn:
    raise NotImplementedError(
        "from_torch: a converted module's tensors have no address. To save them with PyTorch's "
        "tools, load the state dict into the original module first. For a kernel, make it a "
        "torch.library.custom_op, and give that a lowering with register_lowering"
    )


class Wrapper(torch.Tensor):
    """One that outlives its call, in a hook's list or a cache, can be read like any tensor."""

    memory: Memory
    guards: tuple[Callable[[Memory], None], ...] = ()  # Each raises if the value is out of date.
    _thawed: Memory | None = None  # While it is frozen, the memory that has its derivative.
    _is_leaf = False  # Whether it has been told that it requires a gradient.
    _uniform_value: Tensor | None = None  # Its first value, if `torch.rand` made it.

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(
        cls, op: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if op._schema.is_mutable and isinstance(args[0], Wrapper):
            raise RuntimeError(
                f"from_torch: {op} writes to a tensor that a converted module made, outside that "
                "module's call; write to a clone() of it"
            )
        args, kwargs = tree_map_only(Wrapper, Wrapper.to_torch, (args, kwargs or {}))
        return op(*args, **kwargs)

    def to_torch(self) -> torch.Tensor:
        """A copy with memory of PyTorch's own."""
        value = constant(self.memory.read(), "a PyTorch tensor", "detach()")
        with torch._C._DisableTorchDispatch():
            return torch.from_dlpack(value.__dlpack__(copy=True))

    def become(self, other: "Wrapper") -> None:
        """Takes another's memory and layout, as `unsqueeze_` and the like need."""
        with torch._C._DisableTorchDispatch():
            torch._C.TensorBase.data.__set__(self, other)
        self.memory, self._thawed = other.memory, None

    @property
    def _version(self) -> int:
        return self.memory.root.version

    @property
    def requires_grad(self) -> bool:
        return self._is_leaf or _native.carries_derivative(self.memory.read())

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self.requires_grad_(requires_grad)

    def requires_grad_(self, requires_grad: bool = True) -> "Wrapper":
        self._is_leaf = requires_grad
        if requires_grad:
            self.memory, self._thawed = self.lasting_memory, None
        elif self._thawed is None:
            self._thawed = self.memory
            self.memory = Memory(_native.stop_gradient(self.memory.read()), self.memory)
        return self

    @property
    def lasting_memory(self) -> Memory:
        """The memory as the caller knows it, even if the module has frozen the tensor since."""
        return self._thawed or self.memory

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, other: torch.Tensor) -> None:
        self.become(wrap(unrecorded_write(self.memory.read(), unwrap(other))))

    def register_hook(self, hook: Callable[..., Any]) -> NoReturn:
        raise NotImplementedError(
            "from_torch: a hook on a tensor's gradient would never run; "
            "write it as a torch.autograd.Function"
        )

    def data_ptr(self) -> NoReturn:
        _refuse_address()

    def untyped_storage(self) -> torch.UntypedStorage:
        storage = super().untyped_storage()
        vars(storage)["data_ptr"] = _refuse_address
        return storage

    # PyTorch reads these straight from memory, at least inside `torch.tensor`.

    def tolist(self) -> Any:
        return self.memory.read().tolist()

    def __float__(self) -> float:
        return float(self.memory.read().item())  # type: ignore[arg-type]

    def __int__(self) -> int:
        return int(self.memory.read().item())  # type: ignore[arg-type]

    def __index__(self) -> int:
        if self.is_floating_point() or self.numel() != 1:
            raise TypeError("only integer tensors of a single element can be converted to an index")
        return int(self)

    def __bool__(self) -> bool:
        return bool(self.memory.read())

    def numpy(self, *, force: bool = False) -> Any:
        array = (self.detach() if force else self).to_torch()
        with torch._C._DisableTorchDispatch():
            array = array.numpy(force=force)
        array.flags.writeable = False  # A write would not reach the tensor.
        return array

    def __dlpack__(self, **options: Any) -> Any:
        return self.memory.read().__dlpack__(**options)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self.detach().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.to_torch().__reduce_ex__(protocol)

    def __format__(self, spec: str) -> str:
        # Models build the message of a check even if it passes, and under jit there is no value.
        if not spec and self.memory.read()._abstract:
            return repr(self)
        return super().__format__(spec) if self.ndim else format(self.tolist(), spec)

    def __repr__(self) -> str:
        return repr(self.memory.read())


def with_layout(
    memory: Memory, strides: Sequence[int] | None, offset: int | None = None
) -> Wrapper:
    value = memory.read()
    wrapper: Wrapper = torch.Tensor._make_wrapper_subclass(
        Wrapper,
        value.shape,
        strides=strides,
        storage_offset=offset,
        dtype=to_torch_dtype(value.dtype),
        device=to_torch_device(value.device),
    )
    torch._C._set_throw_on_mutable_data_ptr(wrapper)
    wrapper.memory = memory
    return wrapper


def wrap(value: Tensor, strides: tuple[int, ...] | None = None) -> Wrapper:
    """A tensor that is no view. Without strides it is in row-major order."""
    memory = Memory(value)
    memory.strides = strides
    return with_layout(memory, strides)


def copied(tensor: torch.Tensor) -> Tensor:
    """The values of one of PyTorch's own tensors."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        plain = aligned(tensor.detach().resolve_conj().resolve_neg().contiguous())
    # A trace would compare it with a copy at every call. Its version tells as much.
    return untraced(asarray, plain)  # type: ignore[no-any-return]


def check_constant(tensor: torch.Tensor) -> None:
    """For a tensor from outside the module, such as a global one."""
    if tensor.requires_grad and torch.is_grad_enabled():
        # PyTorch's operators, such as `*`, would swallow a TypeError.
        raise RuntimeError(
            f"from_torch: a PyTorch tensor of shape {tuple(tensor.shape)} requires a gradient, but "
            "is no part of the converted module and would get none; make it an attribute of the "
            "module, pass it as one of our tensors, or detach() it"
        )


def unwrap(tensor: torch.Tensor) -> Tensor:
    if isinstance(tensor, Wrapper):
        for guard in tensor.guards:
            guard(tensor.lasting_memory)
        return tensor.memory.read()
    check_constant(tensor)
    return copied(tensor)
