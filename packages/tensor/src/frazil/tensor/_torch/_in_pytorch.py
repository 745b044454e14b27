"""What the back end leaves to PyTorch: single operators, and now and then a whole graph."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten

from .._native import HostedTrace, Tensor
from ._fx import SYMBOLIC, WRITE, Joint, Sizes, example, has_effects, tensors_in
from ._types import DTYPES

_logger = logging.getLogger("frazil.tensor")


@functools.cache
def report(message: str) -> None:
    """Logs each message once."""
    _logger.warning("frazil: %s", message)


def name_of(node: Node) -> str:
    """A higher-order operator is named by the operator that it wraps, if there is one."""
    wrapped = [argument for argument in node.args if isinstance(argument, OpOverload)]
    return str(wrapped[0] if wrapped else node.target)


def obstacle(joint: Joint) -> str | None:
    """Why no part of the graph can run on frazil, if none can."""
    for node in (*joint.primals, *joint.cotangents):
        value = example(node)
        if not isinstance(value, (torch.Tensor, int, float, *SYMBOLIC)):
            return f"it takes a {type(value).__name__}"
        if isinstance(value, torch.Tensor) and (value.is_conj() or value.is_neg()):
            return "it takes a tensor that is lazily conjugated or negated"
    for node in (*joint.primals, *joint.cotangents, *joint.forward, *joint.backward):
        if reason := _obstacle_in(node):
            return reason
    if any(node.target is WRITE for node in joint.backward):
        return "its backward pass writes to an input"
    return None


def _obstacle_in(node: Node) -> str | None:
    value, op = example(node), node.target
    tensors = tensors_in(value)
    for x in tensors:
        if x.dtype not in DTYPES or x.layout is not torch.strided or not (x.is_cpu or x.is_cuda):
            return f"it has a {x.layout} tensor of {x.dtype} on {x.device}"
    sized = [value] if isinstance(value, SYMBOLIC) else tensors
    if free_unbacked_symbols([x for x in sized if _is_symbolic(x)]):
        return f"a size or a number from {name_of(node)} depends on values"
    if not isinstance(op, OpOverload):
        return None
    if op is torch.ops.aten._local_scalar_dense.default:
        return f"a number from {op} depends on values"
    # Waiting for a collective finds it by its tensor's storage.
    if "c10d" in op.namespace:
        return f"it communicates, by {op}"
    if op._schema.is_mutable and not (op is WRITE and node.all_input_nodes[0].op == "placeholder"):
        return f"{op} changes a tensor in place"
    if "as_strided" in op.name() and not _owns_its_memory(example(node.all_input_nodes[0])):
        return f"{op} may read memory outside its tensor"
    return None


def _is_symbolic(value: Any) -> bool:
    return not isinstance(value, torch.Tensor) or value._has_symbolic_sizes_strides


def _owns_its_memory(x: torch.Tensor) -> bool:
    fills_storage = x.numel() * x.element_size() == x.untyped_storage().nbytes()
    return bool(fills_storage) and torch._prims_common.is_non_overlapping_and_dense_or_false(x)


def _with_strides(x: torch.Tensor, strides: Sequence[int] | None) -> torch.Tensor:
    """Operators may count on the layout that they were traced with, and on its alignment."""
    if strides is None:
        return x.contiguous()
    if x.stride() == strides and x.data_ptr() % 16 == 0:
        return x
    return x.new_empty_strided(x.shape, strides).copy_(x)


def call(trace: HostedTrace, sizes: Sizes, node: Node, args: Any, kwargs: Any) -> Any:
    """The node's result, which PyTorch will compute in each call from these arguments."""
    leaves, structure = tree_flatten((args, kwargs))
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
    operands = [leaves[i] for i in places]
    traced = tensors_in(torch.fx.map_arg((node.args, node.kwargs), example))
    strides = [sizes.dense_strides(x) for x in traced]
    constants = [None if isinstance(leaf, Tensor) else leaf for leaf in leaves]
    expected, _ = tree_flatten(example(node))
    wanted = [(i, x) for i, x in enumerate(expected) if isinstance(x, torch.Tensor)]
    specs = [sizes.spec(x) for _, x in wanted]
    function: Any = node.target

    def run(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        given = constants.copy()
        for place, x, layout in zip(places, tensors, strides, strict=True):
            given[place] = _with_strides(x, layout)
        positional, named = tree_unflatten(given, structure)
        found, _ = tree_flatten(function(*positional, **named))
        lent = {x.untyped_storage().data_ptr() for x in tensors}
        return [
            _settled(found[i], x, spec[0], lent) for (i, x), spec in zip(wanted, specs, strict=True)
        ]

    results = iter(trace.call(name_of(node), run, operands, specs, has_effects(node)))
    return tree_map(
        lambda x: next(results) if isinstance(x, torch.Tensor) else sizes.number(x), example(node)
    )


def _settled(
    result: torch.Tensor | None, traced: torch.Tensor, shape: Sequence[int], lent: set[int]
) -> torch.Tensor:
    """A result whose memory holds its values, and is not an operand's."""
    if result is None:  # Operators leave out what their arguments say is not needed.
        return torch.empty((), dtype=traced.dtype, device=traced.device).expand(shape)
    if result.untyped_storage().data_ptr() in lent:
        result = result.clone()
    return result.resolve_conj().resolve_neg()
