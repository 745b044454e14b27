"""Checks in which one rank fails. All but the first two end the job."""

import os
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from this_rank import DEVICE, LAST, RANK, N, close, everyones, mine, raises

import frazil.tensor as ft
from frazil.tensor import distributed as dist
from frazil.tensor import nn
from frazil.tensor.distributed import _group
from frazil.tensor.nn import functional as F


def small_model():
    ft.random.seed(0)
    return nn.Linear(2, 3, device=DEVICE, dtype=ft.float64)


def assert_a_bad_label_stops_all(model, gradient, runs):
    optimizer = ft.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
    x = mine(everyones(4, 2))

    def step(labels, late):
        optimizer.step(model, gradient(lambda m: F.cross_entropy(m(x), labels)))
        return ft.take(x, late, axis=0)

    def values():
        return np.concatenate([np.asarray(p).ravel() for p in model.parameters()])

    def finish(stepper, *arguments):
        stepper(*arguments)
        ft.synchronize(DEVICE)

    good = ft.asarray([0, 1, 2, 0], device=DEVICE)
    bad = ft.asarray([0, 1, 7 if RANK == LAST else 2, 0], device=DEVICE)
    for run in runs:
        stepper = run(step)
        # Only a jitted step is all or nothing for a lookup that follows the update.
        for arguments in [(bad, good), (good, bad), (bad, good)][:: 1 if run is ft.jit else 2]:
            start = values()
            stepper(good, good)
            before = values()
            assert (before != start).any()
            raises(IndexError, "index 7 is out of range", finish, stepper, *arguments)
            close(values(), before, 0)


def a_bad_label_on_one_rank_stops_the_step_on_all():
    model = small_model()

    def gradient(loss):
        return dist.average_gradients(ft.grad(loss)(model), bucket_bytes=8)

    assert_a_bad_label_stops_all(model, gradient, (ft.jit, lambda f: f))
    close(model.weight, dist.broadcast(model.weight), 0)
    sharded = dist.fully_shard(small_model())
    assert_a_bad_label_stops_all(sharded, lambda loss: ft.grad(loss)(sharded), (ft.jit,))


def a_bad_label_reaches_ranks_that_share_no_group_with_it():
    across, within = dist.mesh(2, N // 2)
    model = dist.fully_shard(small_model(), group=within)

    def gradient(loss):
        return dist.average_gradients(ft.grad(loss)(model), group=across)

    assert_a_bad_label_stops_all(model, gradient, (ft.jit,))


def last_rank(ends):
    x = mine(everyones(2))
    ft.eval(dist.all_reduce(x))
    if RANK == LAST:
        ends()
    print(dist.all_reduce(x))


def throws():
    last_rank(lambda: {}["a fault on one rank"])


def exits():
    """The others wait in a smaller group than that of all ranks, if there is one."""
    pair = dist.new_group([LAST - 1, LAST])
    if RANK == LAST:
        sys.exit()
    if RANK in pair.ranks:
        dist.barrier(pair)
    time.sleep(600)


def is_killed():
    last_rank(lambda: os.kill(os.getpid(), signal.SIGKILL))


def own_sockets():
    found = set()
    for path in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if path.is_socket():
                found.add((int(path.name), path.stat().st_ino))
    return found


def is_cut_off():
    """The rank lives on, and still answers over MPI, but closes its connections for NCCL's data."""
    signal.alarm(40)
    earlier = own_sockets()  # NCCL connects at the first collective.

    def cut():
        ft.cuda.synchronize()
        for descriptor, _ in own_sockets() - earlier:
            with suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as connection:
                if connection.family != socket.AF_UNIX and connection.getpeername():
                    connection.shutdown(socket.SHUT_RDWR)

    last_rank(cut)


def stalls():
    last_rank(lambda: time.sleep(600))


def stalls_after_the_meeting():
    """The others have gone on to the exchange, on the host or in their GPUs' graphs."""
    world, x = _group.joined[0], mine(everyones(2))
    step = ft.jit(lambda x: dist.all_reduce(ft.sin(dist.all_reduce(x))))

    def meet_and_stall(intent):
        dist.Group._meet(world, intent)
        time.sleep(600)

    for i in range(4):
        if (i, RANK) == (3, LAST):
            world._meet = meet_and_stall
        step(x).sum().item()


def fails_amid_agreed_exchanges():
    """It catches the error, but must not pair its next exchange with one that it has missed."""
    world, x = _group.joined[0], mine(everyones(2))
    step = ft.jit(lambda x: dist.all_reduce(ft.sin(dist.all_reduce(x))))

    def exchange_and_fail(*arguments):
        dist.Group._exchange(world, *arguments)
        del world._exchange
        raise MemoryError

    if RANK == LAST:
        world._exchange = exchange_and_fail
        raises(MemoryError, "", step, x)
    step(x)
