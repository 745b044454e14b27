"""The tensors that a compiled graph returns, with the strides and the aliasing of eager PyTorch's.

PyTorch allocates them, and our kernels write into them. Views among them are taken by PyTorch.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import Node, map_arg

from ._fx import WRITE, Sizes, example, root_of, viewed


class Destination:
    """Where the value of a node is to be written."""

    def __init__(self, node: Node, sizes: Sizes, like: torch.Tensor) -> None:
        """`like` has the node's shape, and the strides that are wanted."""
        traced = example(node)
        self.node, self.spec = node, sizes.spec(traced)
        shape = self.spec[0]
        strides = sizes.dense_strides(like) or torch._prims_common.make_contiguous_strides_for(
            shape
        )
        self.order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        self.allocate: Callable[[], torch.Tensor] = partial(
            torch.empty_strided, shape, strides, dtype=traced.dtype, device=traced.device
        )


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Node) and isinstance(example(value), torch.Tensor)


class Results:
    """Those of the forward pass."""

    def __init__(self, results: Sequence[Any], primals: Sequence[Node], sizes: Sizes) -> None:
        self._results, self._sizes = results, sizes
        self._positions = {node: i for i, node in enumerate(primals)}
        tensors = dict.fromkeys(filter(_is_tensor, results))
        sharers = Counter(map(root_of, tensors))
        written: dict[Node, None] = {}
        for node in tensors:
            root, traced = root_of(node), example(node)
            is_whole = sizes.dense_strides(traced) is not None and not sizes.number(
                traced.storage_offset()
            )
            if root.op != "placeholder":
                written[node if is_whole and sharers[root] == 1 else root] = None
        self.destinations = [Destination(node, sizes, example(node)) for node in written]
        self._written = list(written)

    def assemble(self, arguments: Sequence[Any], tensors: Sequence[torch.Tensor]) -> list[Any]:
        """`tensors` has one for each destination."""
        known: dict[Node, Any] = dict(zip(self._written, tensors, strict=True))
        return [
            self._value(arguments, known, result) if isinstance(result, Node) else result
            for result in self._results
        ]

    # As a nested function it would refer to itself, and keep results until a garbage collection.
    def _value(self, arguments: Sequence[Any], known: dict[Node, Any], node: Node) -> Any:
        if node in known:
            return known[node]
        if node in self._positions:
            return arguments[self._positions[node]]
        if viewed(node) is None:
            return self._sizes.number(example(node))
        args, kwargs = map_arg((node.args, node.kwargs), lambda n: self._value(arguments, known, n))
        view: Any = node.target
        known[node] = args[0] if view is WRITE else view(*args, **kwargs)
        return known[node]


def gradient_destinations(
    gradients: Sequence[Any], primals: Sequence[Node], sizes: Sizes
) -> list[Destination | None]:
    """A gradient is laid out like its input, so that autograd can keep it without a copy."""
    found: list[Destination | None] = []
    for i, node in enumerate(gradients):
        like = example(primals[i]) if i < len(primals) else None
        if not _is_tensor(node):
            found.append(None)
        elif isinstance(like, torch.Tensor) and sizes.spec(like) == sizes.spec(example(node)):
            found.append(Destination(node, sizes, like))
        else:
            found.append(Destination(node, sizes, example(node)))
    return found
