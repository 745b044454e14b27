"""Makes groups of ranks."""

import itertools
import math
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from ._group import Group, joined
from ._job import collective_docs, current, outside_transforms
from ._transport import Alone

_numbers = itertools.count(1)  # All ranks make all groups, so they count alike.


def _group_of(world: Group, ranks: Sequence[int]) -> Group:
    number, member = next(_numbers), world._member
    if world._rank not in ranks:
        return Group._outside(ranks)
    for known in joined:
        if known.ranks == tuple(ranks):
            return known
    with member.waits.blocking():
        transport = world._transport.subset(ranks, number) if len(ranks) > 1 else Alone()
    group = Group._joined(ranks, member, transport)
    if member.device.type == "cuda":
        group._link_gpus()
    return group


@collective_docs
def new_group(ranks: Iterable[int]) -> Group:
    """Makes a group of some ranks. Every rank of the job calls it, with the same ones.

    Args:
        ranks: Their numbers. Within the group they are counted from 0, in rising order.

    Returns:
        The group. Only its own ranks may use it.

    Raises:
        ValueError: If there is no rank, one is out of range, or one is listed twice.
    """
    outside_transforms("new_group")
    world, chosen = current("new_group"), sorted(map(operator.index, ranks))
    if not chosen or len(set(chosen) & set(world.ranks)) != len(chosen):
        raise ValueError(
            f"new_group: expected distinct ranks from 0 to {world._size - 1}, got {chosen}"
        )
    world._agree(f"new_group of {chosen}")
    return _group_of(world, chosen)


@collective_docs
def mesh(*sizes: int) -> tuple[Group, ...]:
    """Lays all ranks out on a grid, and makes a group of each line. Every rank calls it.

    Neighbouring ranks lie along the last axis. They usually share a machine, so that axis suits
    sharded layers: `data, tensor = mesh(-1, 8)`.

    Args:
        *sizes: The length of each axis. One may be -1, for whatever is left.

    Returns:
        For each axis, the group along it that has this rank.

    Raises:
        ValueError: If the grid does not have one place for each rank.
    """
    outside_transforms("mesh")
    world, sizes = current("mesh"), tuple(map(operator.index, sizes))
    given = math.prod(n for n in sizes if n > 0)
    shape = tuple(world._size // given if n == -1 else n for n in sizes)
    if not shape or min(shape) < 1 or sizes.count(-1) > 1 or math.prod(shape) != world._size:
        raise ValueError(f"mesh: the {world._size} ranks do not fill a grid of shape {sizes}")
    world._agree(f"mesh of shape {shape}")
    grid = np.reshape(world.ranks, shape)
    place = np.unravel_index(world._rank, shape)
    lines = (np.moveaxis(grid, i, -1)[place[:i] + place[i + 1 :]] for i in range(len(shape)))
    return tuple(_group_of(world, line.tolist()) for line in lines)
