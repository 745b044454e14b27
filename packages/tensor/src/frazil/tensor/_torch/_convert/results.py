"""Makes the classes that PyTorch treats as containers, such as `ModelOutput`, pytrees here too."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from torch.utils._pytree import SUPPORTED_NODES

from ..._native import Tensor
from ..._state._objects import holds, kind_of
from ..._state._structure import Describer, build, static
from ..._state._tree import register_pytree_node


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
