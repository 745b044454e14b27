"""Helpers that the transforms share to pick out, convert and check the tensors in pytrees."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .. import _native
from .._array._creation import asarray
from .._native import Tensor
from .._state._stand_ins import handle_like as handle_like
from .._state._tree import tree_flatten, tree_unflatten

NUMBERS = (bool, int, float, complex, np.generic)


def is_array(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) or hasattr(type(leaf), "__dlpack__")


def as_tensor(op: str, what: str, leaf: Any, like: Tensor | None = None) -> Tensor:
    """A number takes the dtype and device of `like`, and another library's array its device."""
    if isinstance(leaf, Tensor):
        return leaf
    if like is not None and isinstance(leaf, (int, float, complex)):
        return asarray(leaf, dtype=like.dtype, device=like.device)
    if is_array(leaf) or isinstance(leaf, NUMBERS):
        return asarray(leaf, device=None if like is None else like.device)
    raise TypeError(
        f"{op}: {what} holds a {type(leaf).__name__}, where only tensors and numbers can go; "
        "pass it another way, or make its class a container with register_pytree_node"
    )


def describe(x: Tensor) -> str:
    return f"{x.dtype} {x.shape} on {x.device}"


def matching(op: str, what: str, leaves: Iterable[Any], likes: Sequence[Tensor]) -> list[Tensor]:
    """Derivatives, checked against the values that they belong to. None stands for zero."""
    tensors = []
    for leaf, like in zip(leaves, likes, strict=True):
        if leaf is None or like.dtype.kind not in "fc":
            tensors.append(_native.full(like.shape, 0, like.dtype, like.device))
            continue
        x = as_tensor(op, what, leaf, like)
        if (x.shape, x.dtype, x.device) != (like.shape, like.dtype, like.device):
            error = TypeError if x.dtype != like.dtype else ValueError
            raise error(
                f"{op}: {what} is {describe(x)}, but must be {describe(like)} like its value"
            )
        tensors.append(x)
    return tensors


class Tensors:
    """The tensors in a pytree, whose other leaves are carried along unchanged."""

    def __init__(self, tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> None:
        leaves, self._treedef = tree_flatten(tree, is_leaf)
        self.values: list[Tensor] = [x for x in leaves if isinstance(x, Tensor)]
        self._others = [None if isinstance(x, Tensor) else x for x in leaves]

    def replaced(self, values: Iterable[Tensor]) -> Any:
        new = iter(values)
        return tree_unflatten(self._treedef, [next(new) if x is None else x for x in self._others])

    def take(self) -> list[Tensor]:
        """Gives the tensors up, so that keeping the structure does not keep them alive."""
        values, self.values = self.values, []
        return values
