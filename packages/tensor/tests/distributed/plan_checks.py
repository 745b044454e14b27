"""Checks of how a jitted step meets the other ranks and orders its transfers."""

import os
import re
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from this_rank import DEVICE, LAST, RANK, N, close, everyones, mine, raises

import frazil.tensor as ft
from frazil.tensor import distributed as dist
from frazil.tensor import nn
from frazil.tensor.distributed import _group
from frazil.tensor.nn import functional as F

LAYERS, WIDTH = 4, 8


def deep_model(width=WIDTH):
    ft.random.seed(0)
    layers = (part for _ in range(LAYERS) for part in (nn.Linear(width, width), nn.Tanh()))
    return nn.Sequential(*layers).to(DEVICE, ft.float64)


def new_step(model, loss, *, together=True):
    """It sends a bucket for each layer."""
    optimizer = ft.optim.SGD(model.parameters(), lr=0.5, momentum=0.5)
    bucket = sum(8 * p.size for p in model[0].parameters())

    def step(*batch):
        value, grads = ft.value_and_grad(loss)(model, *batch)
        if together:
            grads = dist.average_gradients(grads, bucket_bytes=bucket)
            value = dist.all_reduce(value, "avg")
        optimizer.step(model, grads)
        return value

    return step


def squared_error(model, x):
    return F.mse_loss(model(x), ft.sin(x))


@contextmanager
def counting_meetings():
    world, intents = _group.joined[0], []
    world._meet = lambda intent: (intents.append(intent), dist.Group._meet(world, intent))[1]
    yield intents
    del world._meet


def a_step_meets_once_even_if_one_rank_retraces():
    model, single = deep_model(), deep_model()
    step = ft.jit(new_step(model, squared_error))
    oracle = new_step(
        single, lambda m, *parts: sum(squared_error(m, x) for x in parts) / N, together=False
    )
    # On a GPU, the third call with a length replays a graph.
    for seed, odd_length in enumerate((4, 4, 4, 6, 6, 4, 6, 6)):
        rows = everyones(6, WIDTH, seed=seed)
        parts = [ft.asarray(x[:4], device=DEVICE) for x in rows[:LAST]]
        parts.append(ft.asarray(rows[LAST, :odd_length], device=DEVICE))
        with counting_meetings() as intents:
            loss = step(parts[RANK])
        assert len(intents) == 1, intents
        close(loss, oracle(*parts))
    for ours, theirs in zip(model.parameters(), single.parameters(), strict=True):
        close(ours, theirs)


def ranks_may_jit_different_parts():
    x = everyones(3)

    def twice(x):
        return dist.all_reduce(ft.sin(dist.all_reduce(x)))

    def thrice(x):
        return dist.all_gather(twice(x))

    whole, part = ft.jit(thrice), ft.jit(twice)
    for other in (whole, whole, thrice, lambda x: dist.all_gather(part(x)), whole):
        close((other if RANK else whole)(mine(x)), np.tile(N * np.sin(x.sum(0)), N))
    late = ft.jit(lambda x: dist.all_reduce(twice(x), "avg" if RANK else "sum"))
    raises(RuntimeError, "op=avg", late, mine(x))
    close(part(mine(x)), N * np.sin(x.sum(0)))


def buckets_start_during_the_backward_pass():
    kernels = ft.kernels(new_step(deep_model(), squared_error), mine(everyones(4, WIDTH)))
    marks = {"matmul": "m", "all_reduce": "A"}
    order = "".join(mark for op in kernels for name, mark in marks.items() if name in op.name)
    # Each layer's gradients and their bucket, and then the loss.
    assert re.fullmatch("m+A" * LAYERS + "A", order), kernels


def transfers_overlap_in_the_captured_graph():
    # Buckets of 2 MiB, which the arena would reuse at once.
    step, x = ft.jit(new_step(deep_model(512), squared_error)), mine(everyones(512, 512))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FRAZIL_DUMP_GRAPHS"] = folder
        losses = [step(x).item() for _ in range(6)]
        del os.environ["FRAZIL_DUMP_GRAPHS"]
        text = max((path.read_text() for path in Path(folder).iterdir()), key=len)
    assert losses[-1] < losses[0]
    labels = dict(re.findall(r'(?ms)^\s*"(\w+)"\s*\[(.*?)\];', text))
    later = {node: set() for node in labels}
    for first, second in re.findall(r'"(\w+)" -> "(\w+)"', text):
        later[first].add(second)
    for middle in labels:
        for node in labels:
            if middle in later[node]:
                later[node] |= later[middle]

    def beside(node, others):
        return sum(x != node and x not in later[node] and node not in later[x] for x in others)

    kernels = [node for node, label in labels.items() if "KERNEL" in label]
    transfers = [node for node in kernels if "nccl" in labels[node]]
    transfers.sort(key=lambda node: -len(later[node]))
    counts = [beside(node, kernels) for node in transfers]
    if RANK == 0:
        print(f"of {len(kernels)} kernels, beside each transfer: {counts}")
    # The buckets, the loss, and the ranks' bad indices, in one chain.
    assert len(transfers) == LAYERS + 2, text[:3000]
    assert not any(beside(node, transfers) for node in transfers)
    # Each layer that is still to come has a product, at least.
    assert all(counts[i] >= LAYERS - 1 - i for i in range(LAYERS)), counts


def a_bad_label_is_skipped_though_one_rank_alone_reads_the_loss():
    model, x = deep_model(), mine(everyones(4, WIDTH))
    step = ft.jit(new_step(model, lambda m, labels: F.cross_entropy(m(x), labels)))
    good, bad = (ft.asarray([0, 1, 2, last], device=DEVICE) for last in (3, 99))
    errors, losses = [], []
    for i in range(9):
        try:
            loss = step(bad if (i, RANK) == (3, LAST) else good)
            losses.append(loss.item() if RANK == 0 else None)
        except IndexError as error:
            errors.append(str(error))
    assert errors
    assert all("index 99 is out of range" in error for error in errors)
    if RANK == 0:
        assert len(losses) >= 6
        assert (np.diff(losses) < 0).all(), losses
    for parameter in model.parameters():
        assert np.isfinite(np.asarray(parameter)).all()
        close(parameter, dist.broadcast(parameter), 0)
