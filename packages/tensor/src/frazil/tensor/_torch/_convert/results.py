"""Prepares what a call returns. PyTorch's containers, such as `ModelOutput`, become pytrees."""

from collections.abc import Iterator, MappingView, Sequence
from contextlib import AbstractContextManager, suppress
from types import GeneratorType
from typing import Any

from torch.utils._pytree import SUPPORTED_NODES

from ..._native import Tensor
from ..._state._objects import holds, kind_of
from ..._state._structure import Describer, build, static
from ..._state._tree import register_pytree_node


def finished(result: Any) -> Any:
    """What ran later would see the PyTorch module of this call, which is by then a stale copy."""
    if isinstance(result, MappingView):
        return list(result)  # type: ignore[call-overload]
    if isinstance(result, GeneratorType) and result.__name__ == "<genexpr>":
        return list(result)
    if isinstance(result, Iterator | AbstractContextManager):
        raise NotImplementedError(
            "from_torch: the method returns an iterator or a context manager, whose code would run "
            "after the call, apart from the converted module; return a list, or call the methods "
            "that it calls, such as peft's disable_adapter_layers and enable_adapter_layers"
        )
    return result


class _Flattener(Describer):
    """The leaves are the tensors, however deep they lie in other objects, such as a cache."""

    def __init__(self) -> None:
        super().__init__()
        self.leaves: list[Tensor] = []

    def special(self, value: Any) -> tuple[Any, ...] | None:
        if isinstance(value, Tensor):
            self.leaves.append(value)
            return "leaf", None
        is_container = isinstance(value, list | tuple | dict) or holds(value, Tensor, id)
        return None if is_container and kind_of(type(value)) else static(value)


def _flatten(value: Any) -> tuple[list[Tensor], Any]:
    flattener = _Flattener()
    return flattener.leaves, flattener.describe(value)


def _unflatten(description: Any, leaves: Sequence[Any]) -> Any:
    remaining = iter(leaves)
    return build(description, lambda _: next(remaining), [])


def register_like_torch(cls: type) -> None:
    if cls in SUPPORTED_NODES and kind_of(cls) is not cls:
        with suppress(ValueError):  # It is one already.
            register_pytree_node(cls, _flatten, _unflatten)
