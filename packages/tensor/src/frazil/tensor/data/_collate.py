"""`default_collate`, which stacks samples into a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._array._creation import asarray, host_array
from .._array._manipulation import stack
from .._native import Tensor
from .._state._tree import flatten_up_to, tree_flatten, tree_unflatten


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks samples into a batch. It is what a `DataLoader` uses by default.

    Args:
        batch: The samples, which are pytrees of one structure.

    Returns:
        One such pytree, with each leaf stacked along a new first axis. Tensors, arrays and numbers
            become tensors, as `ft.asarray` makes them. Strings become a list.

    Raises:
        ValueError: If there is no sample, or the samples differ in structure or shape.
        TypeError: If a leaf is of any other type, such as an image of Pillow's.

    Examples:
        >>> ft.data.default_collate([{"x": 1.5, "name": "a"}, {"x": 2.5, "name": "b"}])["x"]
        Tensor([1.5, 2.5], dtype=float32)
    """
    if not len(batch):
        raise ValueError("default_collate: got no samples")
    first, types = batch[0], set(map(type, batch))
    # The usual samples are taken a column at a time, which spares a walk of each.
    if types == {dict} and all(sample.keys() == first.keys() for sample in batch):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if types == {tuple} and len(set(map(len, batch))) == 1:
        return tuple(map(default_collate, zip(*batch, strict=True)))
    if types <= {np.ndarray, Tensor, int, float}:
        return _stacked(batch)
    structure = tree_flatten(first)[1]
    rows = [flatten_up_to("default_collate", structure, sample) for sample in batch]
    return tree_unflatten(structure, [_stacked(column) for column in zip(*rows, strict=True)])


def _stacked(leaves: Sequence[Any]) -> Any:
    examples = {type(leaf): leaf for leaf in leaves}.values()
    if all(isinstance(leaf, str | bytes) for leaf in examples):
        return list(leaves)
    if all(isinstance(leaf, Mapping) for leaf in examples):
        return default_collate([dict(leaf) for leaf in leaves])
    for leaf in examples:
        if not isinstance(leaf, int | float | complex | np.generic) and not hasattr(
            leaf, "__dlpack__"
        ):
            raise TypeError(
                f"default_collate: cannot stack a {type(leaf).__name__}; make it a tensor or "
                "number (an image with transforms.ToTensor), or pass a collate_fn"
            )
    shapes = list(dict.fromkeys(tuple(getattr(leaf, "shape", ())) for leaf in leaves))
    if len(shapes) > 1:
        raise ValueError(
            f"default_collate: the samples of a batch have the shapes {shapes[0]} and {shapes[1]}; "
            "resize them, or pad them in a collate_fn"
        )
    if all(type(leaf) in (bool, int, float, complex) for leaf in examples):
        return asarray(list(leaves))
    if all(isinstance(leaf, np.ndarray | np.generic | int | float) for leaf in examples):
        return asarray(host_array(leaves))
    return stack([leaf if isinstance(leaf, Tensor) else asarray(leaf) for leaf in leaves])
