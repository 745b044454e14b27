"""Joins this process to a job, and leaves it so that no other rank is left waiting."""

import atexit
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from .. import _native, cuda
from .._arguments import CPU, as_device
from .._array._creation import asarray
from .._docs import shared_docs
from .._native import Device
from .._typing import DeviceLike
from . import _launch
from ._group import Group, Member, encoded, joined
from ._waiting import Waits, end_process, pause

_EXIT = "the end of its program"

group_docs = shared_docs("""
    Args:
        group: The ranks that take part. None means all.
""")
collective_docs = shared_docs("""
    Raises:
        RuntimeError: If `init` has not been called, this rank is not in the group, or the ranks do
            not all make the same call with equal shapes, dtypes and options.
        TimeoutError: If another rank does not arrive within the timeout of `init`.
""")
_joined_docs = shared_docs("""
    Raises:
        RuntimeError: If `init` has not been called, or this rank is not in the group.
""")


def current(op: str, group: Group | None = None) -> Group:
    """The group that a call means, checked."""
    if not is_initialized():
        raise RuntimeError(
            f"{op}: this process has joined no job; call ft.distributed.init() first"
        )
    if group is None:
        return joined[0]
    if not isinstance(group, Group):
        raise TypeError(f"{op}: group must come from mesh or new_group, got {type(group).__name__}")
    if joined[0]._rank not in group.ranks:
        raise RuntimeError(f"{op}: rank {joined[0]._rank} is not in {group}; only those call it")
    return group


def outside_transforms(op: str) -> None:
    if _native.is_tracing():
        raise RuntimeError(f"{op}: it would not be part of the trace; call it outside transforms")


def _abort(world: Group) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    world._transport.abort()
    end_process()


def _fail(world: Group, previous_hook: Callable[..., Any], *exception: Any) -> None:
    """Python would go on to `_leave`, and wait for ranks that may be waiting for this one."""
    previous_hook(*exception)
    if world._size > 1 and not world._member.waits.is_forked:
        _abort(world)


def _wait_for_all_to_leave() -> None:
    """A rank that still calls collectives is told, each time, that this one has finished."""
    meetings = {group: group._start_meeting(_EXIT) for group in joined}
    start = time.monotonic()
    while meetings:
        pause(time.monotonic() - start)
        for group, arrival in list(meetings.items()):
            if (intents := arrival()) == encoded(_EXIT) * group._size:
                del meetings[group]
            elif intents is not None:
                meetings[group] = group._start_meeting(_EXIT)


def _leave(world: Group) -> None:
    waits = world._member.waits
    if waits.is_forked or world._transport.is_closed():
        return
    try:
        waits.check_usable()
        for group in joined:
            group._native.close()
        _wait_for_all_to_leave()
    except (RuntimeError, IndexError) as error:
        print(error, file=sys.stderr)
        _abort(world)
    world._member.chains.clear()
    for group in joined:
        group._transport.close()


def init(device: DeviceLike = "cpu", *, timeout: float = 1800.0) -> Device:
    """Joins the processes that `torchrun`, `srun` or `mpirun` started. Every rank calls it once.

    From here on, an uncaught exception on any rank ends the whole job. A process that was started
    by itself is a job of one rank.

    Args:
        device: "cpu", or "cuda", with which the ranks of a machine take its GPUs in turn, or one
            GPU such as "cuda:1". That GPU becomes the current one, which "cuda" then means. Tensors
            on the CPU can be exchanged in any case.
        timeout: How many seconds a rank waits for the others, on the host or on its GPU.

    Returns:
        The device for this process to use.

    Raises:
        ImportError: If the launcher needs PyTorch, or mpi4py and an MPI library, which is missing.
        RuntimeError: If it is called twice or inside a transform, the GPU cannot be used, or the
            environment tells of other ranks that cannot be joined.
        ValueError: If `timeout` is not positive.
    """
    chosen = as_device(device)
    if not timeout > 0:
        raise ValueError(f"distributed.init: timeout must be positive, got {timeout}")
    if joined or _native.is_tracing():
        raise RuntimeError("distributed.init: call it once in a process, outside any transform")
    transport = _launch.join(os.environ, timeout)
    member = Member(transport.rank, Waits(transport.rank, timeout))
    world = Group._joined(range(transport.size), member, transport)
    sys.excepthook = partial(_fail, world, sys.excepthook)
    atexit.register(_leave, world)
    world._agree(f"init on {chosen.type}")
    if chosen.type == "cuda":
        cuda.init()
        turn = transport.local_rank() % cuda.device_count()
        cuda.set_device(turn if isinstance(device, str) and device == "cuda" else chosen)
        member.device = Device("cuda")
        world._link_gpus()
    for each in {CPU, member.device}:
        member.chains[each] = asarray(False, device=each)
        member.chains[each]._make_global()
    return member.device


def is_initialized() -> bool:
    """Tests whether this process has joined a job.

    Returns:
        Whether `init` has succeeded.
    """
    return bool(joined and joined[0]._member.chains)


@_joined_docs
def get_rank(group: Group | None = None) -> int:
    """Tells which of the job's processes this is.

    Args:
        group: The ranks among which to count. None means all.

    Returns:
        Its rank, from 0.
    """
    return current("get_rank", group)._rank


@_joined_docs
def get_world_size(group: Group | None = None) -> int:
    """Tells how many processes the job has.

    Args:
        group: The ranks to count. None means all.

    Returns:
        The number of ranks.
    """
    return current("get_world_size", group)._size


@collective_docs
@group_docs
def barrier(group: Group | None = None) -> None:
    """Waits until every rank has called it. It does not wait for their GPUs.

    Raises:
        RuntimeError: If it is called before `init` or inside a transform, or another rank makes
            another call.
    """
    outside_transforms("barrier")
    current("barrier", group)._agree("barrier")
