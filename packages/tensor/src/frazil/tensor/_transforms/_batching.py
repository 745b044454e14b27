"""`vmap`, which runs a function of one element on a whole batch."""

from collections.abc import Callable
from typing import Any

from .. import _native
from .._native import Session, Tensor
from .._state import _random
from .._state._hooks import only_tensors
from .._state._once import call_once
from .._state._stand_ins import handle_like, is_stateful
from .._state._tree import (
    TreeDef,
    broadcast_prefix,
    tree_flatten,
    tree_leaves,
    tree_map,
    tree_unflatten,
)
from .._state._tree_copy import Change, TreeCopy
from ._leaves import NUMBERS, Tensors, as_tensor, is_array
from ._transformed import named_after


def _axis(name: str, axis: Any, ndim: int) -> int:
    if not isinstance(axis, int) or isinstance(axis, bool):
        raise TypeError(f"vmap: {name} may hold only integers and None, got {axis!r}")
    if not -ndim <= axis < ndim:
        raise ValueError(
            f"vmap: {name} asks for axis {axis} of a value with {ndim} axes; "
            "use None for what is not mapped"
        )
    return axis % ndim


def _moved(x: Tensor, source: int, destination: int) -> Tensor:
    order = [i for i in range(x.ndim) if i != source]
    order.insert(destination, source)
    return _native.transpose(x, order)


def _batch_size(batches: list[Tensor]) -> int:
    sizes = [batch.shape[0] for batch in batches]
    if not sizes:
        raise ValueError("vmap: no argument is mapped; give at least one an axis in in_axes")
    if len(set(sizes)) > 1:
        raise ValueError(
            f"vmap: the mapped axes have the sizes {sizes}, which must be equal; "
            "use None in in_axes for what is not mapped"
        )
    return sizes[0]


def _result(leaf: Any, batch: Tensor | None, axis: Any, size: int, like: Tensor) -> Any:
    if axis is None:
        if batch is not None:
            raise ValueError(
                f"vmap: out_axes is None for a result of shape {leaf.shape} that differs between "
                "elements; give it an axis"
            )
        return leaf
    if batch is None:
        x = as_tensor("vmap", "the result", leaf)
        if isinstance(leaf, NUMBERS):
            x = _native.to_device(x, like.device)
        batch = _native.broadcast_to(x, (size, *x.shape))
    return _moved(batch, 0, _axis("out_axes", axis, batch.ndim))


def _with_leaves(tree: Any, treedef: TreeDef, old: list[Any], new: list[Any]) -> tuple[Any, bool]:
    """The tree with new leaves, and whether a module was copied. One with no new leaf is not."""
    rebuilt = tree_unflatten(treedef, new)
    if not any(map(is_stateful, tree_leaves(tree, is_stateful))):
        return rebuilt, False
    changed = {id(x) for x, y in zip(old, new, strict=True) if x is not y}
    copied: list[Any] = []

    def choose(original: Any, copy: Any) -> Any:
        if not is_stateful(original):
            return copy
        with only_tensors():
            if changed.isdisjoint(map(id, tree_leaves(original))):
                return original
        copied.append(copy)
        return copy

    return tree_map(choose, tree, rebuilt, is_leaf=is_stateful), bool(copied)


def _rebound(
    change: Change, x: Tensor, batch: Tensor | None, axes: dict[int, int], size: int
) -> Any:
    """A tensor that the function has put in an argument gets the axis of what was there."""
    old = tree_leaves(change.old)
    axis = next((axes[id(leaf)] for leaf in old if id(leaf) in axes), None if old else 0)
    if batch is None and (axis is None or not old):
        return x
    if axis is None:
        raise ValueError(
            f"vmap: the function puts a different value for each element in the entry "
            f"{change.key!r} of an argument that is not mapped; return the value, or map that too"
        )
    return _result(x, batch, min(axis, x.ndim), size, x)


def vmap(fun: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """Makes a function that maps `fun` over an axis, as one batched computation.

    Args:
        fun: A function of single elements.
        in_axes: The axis of the positional arguments to map over, or None for what is not mapped.
            It may be a tuple with an entry for each argument, and entries may be pytrees that are
            prefixes of the arguments. Keyword arguments are mapped over their first axis.
        out_axes: Where the results get the mapped axis, in the same form.

    Returns:
        A function of batches. It raises ValueError if no argument is mapped, the mapped axes differ
            in size, or an axis is out of range.

    Raises:
        TypeError: If `fun` is not a function.

    Examples:
        >>> scale = ft.vmap(lambda row, factor: row * factor, in_axes=(0, 0))
        >>> scale(ft.ones((2, 3)), ft.asarray([1.0, 2.0])).tolist()
        [[1.0, 1.0, 1.0], [2.0, 2.0, 2.0]]
    """
    positional = tuple(in_axes) if isinstance(in_axes, list) else in_axes
    prefix = 0 if type(in_axes) is int and in_axes == 0 else (positional, 0)

    @named_after(fun, "vmap")
    def transformed(*args: Any, **kwargs: Any) -> Any:
        leaves, inputs = tree_flatten((args, kwargs))
        originals = leaves.copy()
        axes = broadcast_prefix("vmap: in_axes and the arguments", prefix, (args, kwargs))
        mapped: list[tuple[int, Tensor, int]] = []
        for i, (leaf, axis) in enumerate(zip(leaves, axes, strict=True)):
            if axis is not None:
                x = as_tensor("vmap", "a mapped argument", leaf)
                mapped.append((i, x, _axis("in_axes", axis, x.ndim)))
            elif is_array(leaf):
                leaves[i] = as_tensor("vmap", "an argument", leaf)
        batches = [_moved(x, axis, 0) for _, x, axis in mapped]
        size = _batch_size(batches)

        rows = _native.iota((size,), batches[0].device)

        def trace(session: Session) -> tuple[Any, list[Tensor], list[Tensor], list[Change]]:
            variables = [session.element(batch) for batch in (*batches, rows)]
            for (i, x, _), variable in zip(mapped, variables, strict=False):
                leaves[i] = handle_like(x, variable)
            (elements, keywords), has_copies = _with_leaves(
                (args, kwargs), inputs, originals, leaves
            )
            copy = TreeCopy((args, kwargs), (elements, keywords))
            with _random.in_rows(variables[-1], size):
                value = call_once(
                    "vmap", fun, elements, keywords, is_body=False, has_copies=has_copies
                )
            return value, variables, [leaves[i] for i, _, _ in mapped], list(copy.changes())

        value, variables, handles, changes = _native.in_session(trace)
        inner, outputs = tree_flatten(value)
        tensors = [Tensor(y) for y in inner if isinstance(y, Tensor)]
        unread = [handle._has_unread_write for handle in handles]
        stored = [Tensors(change.new, is_stateful) for change in changes]
        tensors += handles + [x for new in stored for x in new.values]
        found = iter(_native.vectorize(variables, tensors, [*batches, rows]))
        result_axes = broadcast_prefix("vmap: out_axes and the result", out_axes, value)
        results = [
            _result(y, next(found) if isinstance(y, Tensor) else None, axis, size, batches[0])
            for y, axis in zip(inner, result_axes, strict=True)
        ]
        for y, result in zip(inner, results, strict=True):
            if isinstance(y, Tensor):
                _native.pass_on_views([y], [result], handles, [x for _, x, _ in mapped])
        for i, (_, x, axis) in enumerate(mapped):
            batch = next(found)
            if not _native.same_value(handles[i], variables[i]):
                write = x._write if unread[i] else x._assign
                write(_result(handles[i], batch, axis, size, x))
        if changes:
            places = {id(x): axis for x, (_, _, axis) in zip(handles, mapped, strict=True)}
            values = [
                new.replaced([_rebound(change, x, next(found), places, size) for x in new.values])
                for change, new in zip(changes, stored, strict=True)
            ]
            for change, x in zip(changes, values, strict=True):
                change.apply(x)
        return tree_unflatten(outputs, results)

    return transformed
