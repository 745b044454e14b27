"""Data parallelism: every rank has the whole model, and its own part of each batch."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from itertools import compress
from typing import Any, TypeVar, cast

from .._array._manipulation import concat
from .._native import Tensor, is_tracing
from .._state import Parameter, is_trained, settle
from .._state._tree import tree_flatten, tree_leaves, tree_unflatten
from .._transforms._leaves import is_array
from ._collectives import broadcast
from ._group import Group
from ._job import collective_docs, current, group_docs
from ._slices import Cuts, cuts_in

_T = TypeVar("_T")
_BUCKET_BYTES = 25 * 2**20


def _tensors(op: str, tree: Any, group: Group) -> tuple[list[Tensor], dict[int, Cuts]]:
    """Each tensor once, and by address how those that are slices were cut."""
    leaves = tree_leaves(tree)
    for x in leaves:
        if is_array(x) and not isinstance(x, Tensor):
            raise TypeError(f"{op}: a {type(x)} would not be exchanged; convert it with asarray")
    tensors = {id(x): x for x in leaves if isinstance(x, Tensor)}
    return list(tensors.values()), cuts_in(op, tree, lambda cut: cut.group._overlaps(group))


def _layout(op: str, tensors: list[Tensor], cuts: dict[int, Cuts], group: Group) -> list[object]:
    """What the ranks must agree on, of each tensor. Slices are alike only at one place in a cut."""
    own = [cuts.get(id(x), ()) for x in tensors]
    for cut in (cut for each in own for cut in each if cut.group._overlaps(group)):
        raise ValueError(
            f"{op}: a layer is sharded among {cut.group}, so its weights differ between ranks of "
            f"{group}. Pass the group of ranks that hold the same slice, from mesh. If there is "
            "none, the model needs no such call"
        )
    return [
        (x.shape, [cut.group._rank for cut in each]) for x, each in zip(tensors, own, strict=True)
    ]


def _digest(value: object) -> str:
    return f"[{zlib.crc32(repr(value).encode()):08x}]"


def _used(op: str, grads: list[Tensor], group: Group) -> list[bool]:
    """Whether any rank's loss used each parameter.

    One rank may be traced again alone, so a trace cannot ask. There the ranks must agree.
    """
    own = bytes(not x._absent for x in grads)
    if is_tracing():
        return list(map(bool, own))
    try:
        settle(*grads)
    except Exception as error:
        group._give_up(error)
        raise
    group._agree(f"{op} of {len(grads)} tensors")
    return list(map(any, zip(*group._gather(own, op), strict=True)))


def _divided_first(x: Tensor) -> bool:
    """A narrow sum might overflow. Others are divided later, in the kernels that read them."""
    return x.dtype.itemsize < 4


def _buckets(tensors: list[Tensor], limit: int) -> Iterator[list[Tensor]]:
    """Runs of one dtype and device, in order. A tensor above the limit goes alone."""
    filling: dict[Any, tuple[list[Tensor], int]] = {}
    for x in tensors:
        bucket, size = filling.get((x.dtype, x.device), ([], 0))
        more = x.size * x.dtype.itemsize
        if bucket and size + more > limit:
            yield bucket
            bucket, size = [], 0
        bucket.append(x)
        filling[x.dtype, x.device] = bucket, size + more
    yield from (bucket for bucket, _ in filling.values())


def _in_buckets(
    collective: Callable[[Tensor], Tensor], tensors: list[Tensor], limit: int
) -> dict[int, Tensor]:
    """The result for each tensor, by its id."""
    results = {}
    for bucket in _buckets(tensors, limit):
        flat, start = collective(concat([x.reshape(-1) for x in bucket])), 0
        for x in bucket:
            results[id(x)] = flat[start : start + x.size].reshape(x.shape)
            start += x.size
    return results


@collective_docs
@group_docs
def average_gradients(
    grads: _T, /, *, bucket_bytes: int = _BUCKET_BYTES, group: Group | None = None
) -> _T:
    """Averages gradients over the ranks. Call it between `ft.grad` and the optimiser's step.

    A parameter that no rank has used is not sent, and the optimiser skips it. Under `jit` all ranks
    must use the same ones. The gradients of what `fully_shard` has cut are means already.

    Args:
        grads: This rank's gradients, as any pytree.
        bucket_bytes: Small gradients are sent together, in messages of about this size.

    Returns:
        A new pytree of the same structure, with the means.

    Raises:
        ValueError: If there is no floating-point tensor, the ranks hold different slices of a
            layer, or `bucket_bytes` is not positive.
        TypeError: If a leaf is another library's array.
    """
    if not bucket_bytes > 0:
        raise ValueError(f"average_gradients: bucket_bytes must be positive, got {bucket_bytes}")
    leaves, structure = tree_flatten(grads)
    op = "average_gradients"
    group = current(op, group)
    tensors, cuts = _tensors(op, grads, group)
    tensors = [x for x in tensors if x.dtype.kind in "fc" and is_trained(x)]
    if not tensors:
        raise ValueError(
            f"average_gradients: found no floating-point tensors in a {type(grads).__name__}; "
            "pass the gradients that ft.grad returned"
        )
    done = {key for key, own in cuts.items() if (own[-1].group, own[-1].axis) == (group, None)}
    tensors = [x for x in tensors if id(x) not in done]
    if not tensors:
        return cast(_T, tree_unflatten(structure, leaves))
    layout, used = _layout(op, tensors, cuts, group), _used(op, tensors, group)
    # Every message names all that is sent, so that no rank finishes before another differs.
    call = f"{op} of {sum(used)} used parameters {_digest((layout, used, bucket_bytes))}"
    # The backward pass makes the last ones first, and goes on while they are sent.
    sent = list(compress(tensors, used))[::-1]

    def total(x: Tensor) -> Tensor:
        terms = x / group._size if _divided_first(x) else x
        return group._collective(call, "all_reduce", "all_reduce", terms)

    means = {
        key: x if _divided_first(x) else x / group._size
        for key, x in _in_buckets(total, sent, bucket_bytes).items()
    }
    return cast(_T, tree_unflatten(structure, [means.get(id(x), x) for x in leaves]))


@collective_docs
@group_docs
def broadcast_parameters(
    tree: Any, /, src: int | None = None, *, group: Group | None = None
) -> None:
    """Overwrites every tensor of a pytree with that of one rank, so that all start alike.

    Args:
        tree: A model, an optimiser, `model.parameters()` or another pytree.
        src: The rank whose values are taken, by its number in the whole job. None means the
            group's first.

    Raises:
        ValueError: If there is no tensor, the ranks hold different slices of a layer, or `src` is
            not in the group.
        TypeError: If a leaf is another library's array, or `tree` is a dict without a `Parameter`,
            such as a state dict, whose owner would not change.
    """
    op = "broadcast_parameters"
    group = current(op, group)
    tensors, cuts = _tensors(op, list(tree) if isinstance(tree, Iterator) else tree, group)
    if not tensors:
        raise ValueError(f"broadcast_parameters: found no tensors in a {type(tree).__name__}")
    if isinstance(tree, Mapping) and not any(isinstance(x, Parameter) for x in tensors):
        raise TypeError(
            "broadcast_parameters: a dict without a Parameter may be a state_dict(), which is a "
            "snapshot, so its owner would stay as it is; pass the model or optimiser itself, or "
            "for tensors of your own use ft.tree_map(broadcast, tree)"
        )
    layout = _layout(op, tensors, cuts, group)
    if not is_tracing():
        settle(*tensors)
        group._agree(f"{op} of {len(tensors)} tensors {_digest(layout)}")
    received = _in_buckets(lambda x: broadcast(x, src, group=group), tensors, _BUCKET_BYTES)
    for x in tensors:
        x.copy_(received[id(x)])
