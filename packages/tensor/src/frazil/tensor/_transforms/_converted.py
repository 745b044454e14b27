"""Converts other libraries' arrays in a jitted call's arguments to tensors, and writes back."""

from collections.abc import Set
from typing import Any

import numpy as np

from .._array._creation import asarray, to_numpy
from .._native import Tensor
from .._state._stand_ins import is_stateful
from .._state._tree import tree_leaves, tree_map
from .._state._tree_copy import TreeCopy
from ._leaves import is_array


def _is_foreign(leaf: Any) -> bool:
    return is_array(leaf) and not isinstance(leaf, Tensor)


class Converted:
    """The arguments with those arrays as tensors, in copies of the containers that hold them."""

    def __init__(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], static: Set[int | str]
    ) -> None:
        self._tensors: dict[int, tuple[Any, Tensor]] = {}
        self._copies: list[TreeCopy] = []
        self.args = tuple(
            x if static & {i, i - len(args)} else self._tree(x) for i, x in enumerate(args)
        )
        self.kwargs = {name: x if name in static else self._tree(x) for name, x in kwargs.items()}

    def _tree(self, tree: Any) -> Any:
        if not any(map(_is_foreign, tree_leaves(tree, is_stateful))):
            return tree
        copy = tree_map(self._leaf, tree, is_leaf=is_stateful)
        self._copies.append(TreeCopy(tree, copy))
        return copy

    def _leaf(self, leaf: Any) -> Any:
        if not _is_foreign(leaf):
            return leaf
        if id(leaf) not in self._tensors:
            self._tensors[id(leaf)] = leaf, asarray(leaf)
        return self._tensors[id(leaf)][1]

    def written_arrays(self, values: list[Any], written: list[int]) -> list[tuple[Any, Tensor]]:
        """Refuses those that cannot take a write. JAX's need none: `x += 1` makes a new one."""
        addresses = {id(values[i]) for i in written} if self._tensors else ()
        pairs = [
            (a, x)
            for a, x in self._tensors.values()
            if id(x) in addresses and hasattr(a, "__iadd__")
        ]
        for array, _ in pairs:
            if not isinstance(array, np.ndarray) or not array.flags.writeable:
                raise TypeError(
                    f"jit: the function writes to an argument that is a {type(array).__module__}."
                    f"{type(array).__name__}, which it cannot change; pass ft.asarray of it"
                )
        return pairs

    def write_back(self, arrays: list[tuple[Any, Tensor]], containers: bool) -> None:
        for array, x in arrays:
            array[...] = to_numpy(x)
        for copy in self._copies if containers else ():
            copy.write_back(lambda x, originals: originals.get(id(x), x))
