"""The table itself: adding a lowering, and asking whether a call has one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch._ops import OpOverload, OpOverloadPacket

from .._types import DTYPES

_F = TypeVar("_F", bound=Callable[..., Any])

aten = torch.ops.aten

LOWERINGS: dict[OpOverload, Callable[..., Any]] = {}
_REFUSALS: dict[OpOverload, Callable[..., object] | None] = {}
_ALLOWS_COMPLEX: dict[OpOverload, bool] = {}
# Besides those that PyTorch's tags name.
_READ_VALUES = (aten._linalg_check_errors, aten._assert_async, aten._pack_padded_sequence)
_WRITES = (
    "{} writes to an argument; give a lowering to an operator that returns new tensors instead"
)


def _overloads(op: OpOverload | OpOverloadPacket) -> Iterator[OpOverload]:
    """The overload itself, or those of a packet that compute new tensors."""
    if isinstance(op, OpOverload):
        if op._schema.is_mutable:
            raise ValueError(_WRITES.format(op))
        yield op
    elif isinstance(op, OpOverloadPacket):
        for name in op.overloads():
            overload = getattr(op, name)
            # A packet also holds TorchScript's functions of numbers and lists.
            is_dispatched = torch._C._dispatch_has_kernel(overload.name())
            if is_dispatched and not overload._schema.is_mutable and not _takes_names(overload):
                yield overload
    else:
        raise TypeError(
            f"expected a PyTorch operator such as torch.ops.aten.add.Tensor, got {op!r}"
        )


def _takes_names(op: OpOverload) -> bool:
    """Whether it is for named tensors, whose axes are strings."""
    return any(
        argument.name == "names" or ("dim" in argument.name and "str" in str(argument.type))
        for argument in op._schema.arguments
    )


def lowers(
    *ops: OpOverload | OpOverloadPacket,
    unless: Callable[..., object] | None = None,
    allows_complex: bool = False,
) -> Callable[[_F], _F]:
    """Makes a decorator that enters a function in the table as the lowering of `ops`.

    Args:
        ops: Overloads, or packets for all their overloads that write to no argument.
        unless: Takes the operator's arguments, with PyTorch's tensors, and says whether the
            function cannot serve them. It must not read their values.
        allows_complex: Whether the function serves complex tensors and numbers too.
    """
    overloads = [overload for op in ops for overload in _overloads(op)]
    if not overloads:
        raise ValueError(_WRITES.format(ops[0]))

    def register(function: _F) -> _F:
        for op in overloads:
            LOWERINGS[op], _REFUSALS[op], _ALLOWS_COMPLEX[op] = function, unless, allows_complex
        return function

    return register


def _is_representable(value: Any, allows_complex: bool) -> bool:
    if isinstance(value, torch.Tensor):
        return not value.is_nested and _is_representable(
            (value.dtype, value.layout, value.device), allows_complex
        )
    if isinstance(value, list | tuple):
        return all(_is_representable(item, allows_complex) for item in value)
    if isinstance(value, torch.dtype):
        return value in DTYPES and (allows_complex or not value.is_complex)
    if isinstance(value, torch.layout):
        return value is torch.strided
    if isinstance(value, torch.device):
        return value.type in ("cpu", "cuda")
    if isinstance(value, complex):
        return allows_complex
    return not isinstance(value, torch.Generator)


def supports(op: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether the table has a lowering for a call, given with PyTorch's real or fake tensors."""
    if not isinstance(op, OpOverload) or op not in LOWERINGS or kwargs.get("pin_memory"):
        return False
    if not _is_representable([*args, *kwargs.values()], _ALLOWS_COMPLEX[op]):
        return False
    refuses = _REFUSALS[op]
    return refuses is None or not refuses(*args, **kwargs)


def depends_on_values(
    op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None
) -> bool:
    """Whether the lowering reads values, for a shape or a number, and so cannot run under `jit`."""
    if op in (aten.index.Tensor, aten.index_put.default):
        indices = [i for i in args[1] if i is not None]
        has_mask = any(i.dtype in (torch.bool, torch.uint8) for i in indices)
        return has_mask and (op is aten.index.Tensor or len(indices) > 1)
    if op is aten.repeat_interleave.Tensor:
        return (kwargs or {}).get("output_size") is None
    return (
        op.overloadpacket in _READ_VALUES
        or torch.Tag.dynamic_output_shape in op.tags
        or torch.Tag.data_dependent_output in op.tags
    )


def not_floating(x: torch.Tensor, *args: Any, **kwargs: Any) -> bool:
    """For `unless`: whether the first argument holds integers or bool."""
    return not (x.is_floating_point() or x.is_complex())
