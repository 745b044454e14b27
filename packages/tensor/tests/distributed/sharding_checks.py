"""Checks of groups, fully sharded parameters, batch norm and checkpoints, which every rank runs."""

import copy
import gc
import os
import signal
from functools import cache
from pathlib import Path

import numpy as np
from this_rank import DEVICE, LAST, RANK, N, close, everyones, mine, raises

import frazil.tensor as ft
from frazil.tensor import distributed as dist
from frazil.tensor import nn
from frazil.tensor._io import _safetensors
from frazil.tensor.nn import functional as F

STEPS, SAVED_AFTER = 5, 2


def the_job_is_joined():
    assert int(os.environ["RANKS_EXPECTED"]) == N
    close(dist.all_gather(ft.asarray([RANK], device=DEVICE)), np.arange(N))
    if DEVICE.type == "cuda":
        assert DEVICE.index == ft.cuda.current_device() == RANK % ft.cuda.device_count()
        assert ft.ones(1, device="cuda").device == DEVICE


def groups():
    columns, rows = dist.mesh(-1, 2)
    assert rows.ranks == (RANK // 2 * 2, RANK // 2 * 2 + 1)
    assert columns.ranks == tuple(range(RANK % 2, N, 2))
    x = everyones(N)
    for group in (rows, columns):
        own, rank, size = x[list(group.ranks)], dist.get_rank(group), dist.get_world_size(group)
        assert (group.ranks[rank], len(group.ranks)) == (RANK, size)
        close(dist.all_reduce(mine(x), "avg", group=group), own.mean(0))
        close(dist.all_gather(mine(x), group=group), own.ravel())
        close(dist.reduce_scatter(mine(x), group=group), own.sum(0).reshape(size, -1)[rank])
        close(dist.broadcast(mine(x), group=group), own[0])
        close(dist.broadcast(mine(x), group.ranks[-1], group=group), own[-1])
    ends = dist.new_group([LAST, 0])
    if RANK in (0, LAST):
        close(dist.all_reduce(mine(x), group=ends), x[0] + x[LAST])
    else:
        raises(RuntimeError, f"rank {RANK} is not in", dist.all_reduce, mine(x), group=ends)
    raises(ValueError, "do not fill", dist.mesh, N + 1, -1)
    raises(ValueError, "distinct ranks", dist.new_group, [0, N])
    raises(RuntimeError, "new_group of [0]", dist.new_group, [RANK])
    raises(TypeError, "mesh or new_group", dist.barrier, [0, 1])


class Block(nn.Module):
    def __init__(self):
        self.norm, self.up, self.down = nn.LayerNorm(7), nn.Linear(7, 12), nn.Linear(12, 7)
        self.unused = nn.Parameter(ft.ones(5))

    def forward(self, x):
        return x + self.down(ft.tanh(self.up(self.norm(x))))


class Model(nn.Module):
    """It has tied, frozen, unused and scalar parameters, in sizes that the ranks do not divide."""

    def __init__(self):
        self.table, self.head = nn.Embedding(11, 7), nn.Linear(7, 11, bias=False)
        self.head.weight = self.table.weight
        self.blocks = nn.Sequential(Block(), Block())
        self.blocks[1].norm.bias.requires_grad = False
        self.gain = nn.Parameter(ft.asarray(0.5))

    def forward(self, tokens):
        return self.gain * self.head(self.blocks(self.table(tokens)))


def new_model(seed=0, *, tensor=None, shards=None, recompute=True):
    ft.random.seed(seed)
    model = Model().to(DEVICE, ft.float64)
    for block in model.blocks:
        if tensor:
            block.up = dist.ColumnParallelLinear.from_linear(
                block.up, gather_output=False, group=tensor
            )
            block.down = dist.RowParallelLinear.from_linear(
                block.down, input_is_parallel=True, group=tensor
            )
        if shards:
            dist.fully_shard(block, group=shards, recompute=recompute)
    return dist.fully_shard(model, group=shards, recompute=False) if shards else model


def new_optimizer(model):
    return ft.optim.AdamW(model.parameters(), lr=0.03, eps=1e-4, weight_decay=0.5)


def train(model, optimizer, steps, batches=None, average=None, run=ft.jit):
    """The ranks of `batches` share each batch out. Gives each step's loss and gradient norm."""

    @run
    def step(tokens):
        loss, grads = ft.value_and_grad(lambda m: F.cross_entropy(m(tokens), 10 - tokens))(model)
        if batches:
            loss = dist.all_reduce(loss, "avg", group=batches)
            grads = dist.average_gradients(grads, group=average or batches)
        norm = nn.utils.clip_grad_norm_(grads, 0.5)
        optimizer.step(model, grads)
        return ft.stack([loss, norm])

    own = slice(dist.get_rank(batches), None, len(batches.ranks)) if batches else slice(None)
    tokens = np.random.default_rng(0).integers(11, size=(STEPS, 12))
    return np.stack([np.asarray(step(ft.asarray(tokens[i, own], device=DEVICE))) for i in steps])


@cache
def one_process():
    """Its losses and norms, and its state when it is saved and at the end."""
    model = new_model()
    optimizer = new_optimizer(model)
    first = train(model, optimizer, range(SAVED_AFTER))
    saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    curve = np.concatenate([first, train(model, optimizer, range(SAVED_AFTER, STEPS))])
    assert curve[-1, 0] < 0.9 * curve[0, 0]
    assert curve[:, 1].min() > 0.5  # So clipping matters.
    return curve, saved, model.state_dict()


def assert_same_trees(got, want):
    (ours, structure), (theirs, wanted) = ft.tree_flatten(got), ft.tree_flatten(want)
    assert structure == wanted
    for x, y in zip(ours, theirs, strict=True):
        close(x, y, 1e-9)


def assert_follows(model, *args, **kwargs):
    curve, _, final = one_process()
    close(train(model, new_optimizer(model), range(STEPS), *args, **kwargs), curve, 1e-9)
    with dist.unsharded(model):
        for name in ("gain", "head.weight", "blocks.0.unused", "blocks.1.norm.bias"):
            close(model.state_dict()[name], final[name], 1e-9)


def fully_sharded_training_follows_one_process():
    (world,) = dist.mesh(N)
    assert_follows(new_model(RANK, shards=world), world)


def other_ways_to_shard_follow_one_process():
    (world,) = dist.mesh(N)
    assert_follows(new_model(), world)
    assert_follows(new_model(shards=world, recompute=False), world)
    assert_follows(new_model(shards=world), world, run=lambda f: f)


def data_and_tensor_parallelism_follow_one_process():
    data, tensor = dist.mesh(-1, 2)
    model = new_model(tensor=tensor)
    dist.broadcast_parameters(model, group=data)
    assert_follows(model, data)
    raises(ValueError, "differ between ranks", dist.broadcast_parameters, model)
    raises(ValueError, "other axis", dist.fully_shard, model)


def slices_and_their_copies_follow_one_process():
    (world,), (copies, shards) = dist.mesh(N), dist.mesh(-1, 2)
    model = new_model(shards=shards)
    assert_follows(model, world, copies)
    raises(ValueError, "differ between ranks", dist.average_gradients, model)


def a_fully_sharded_model_acts_as_the_whole():
    (world,) = dist.mesh(N)
    whole, model = new_model(), new_model(shards=world)
    tokens, x = ft.asarray([1, 5, 9], device=DEVICE), mine(everyones(3, 7))
    assert list(model.state_dict()) == list(whole.state_dict())
    for run in (lambda f: f, ft.jit):
        for call in (
            lambda m: m(tokens),
            lambda m: m.forward(tokens),
            lambda m: m.head(x),
            lambda m: m.blocks[0].up(x),
            lambda m: ft.vmap(m.blocks[0])(x),
            lambda m: ft.jvp(lambda m: m(tokens), (m,), (m,))[1],
        ):
            close(run(call)(model), call(whole))
    close(copy.deepcopy(model)(tokens), whole(tokens))

    # A jitted function sees later changes of the slices.
    forward = ft.jit(lambda: model(tokens))
    forward()
    for each in (model, whole):
        each.blocks[0].up.weight *= 2
    close(forward(), whole(tokens))

    def curvature(m):
        return ft.jvp(ft.grad(lambda m: ft.sin(m(tokens)).sum()), (m,), (m,))[1]

    with dist.unsharded(got := curvature(model)):
        close(got.blocks[0].up.weight, curvature(whole).blocks[0].up.weight)

    def write():
        with dist.unsharded(model):
            model.gain += 1

    raises(RuntimeError, "Model.gain was changed", write)
    close(model(tokens), whole(tokens))
    raises(ValueError, "sharded already", dist.fully_shard, model)
    raises(TypeError, "forward method", dist.fully_shard, nn.ModuleList([nn.Linear(1, 1)]))
    raises(RuntimeError, "fully_shard of", dist.fully_shard, nn.Linear(1, 1 + RANK))

    whole_rule, grads = ft.optim.Adafactor(model.parameters()), ft.tree_map(ft.ones_like, model)
    for run in (lambda f: f, ft.jit):
        raises(ValueError, "needs the whole", run(whole_rule.step), model, grads)

    scaler, grads = ft.amp.GradScaler(DEVICE, 8.0), ft.grad(lambda m: m(tokens).sum())(model)
    if RANK == LAST:
        grads.table.weight[0] = np.inf
    scaler.step(new_optimizer(model), model, grads)
    close(model(tokens), whole(tokens))


def memory_of_a_rank_falls():
    """It must come first in its job, since the CPU's peak cannot be reset."""
    # A GPU does not reuse the first few MiB of small buffers.
    layers, width = 16, 256 if DEVICE.type == "cpu" else 640
    weights = layers * width * (width + 1) * 4

    def measure(shard):
        gc.collect()
        start = ft.memory_stats(DEVICE)["bytes_in_use"]
        model = nn.Sequential(*(shard(nn.Linear(width, width).to(DEVICE)) for _ in range(layers)))
        optimizer = ft.optim.Adam(model.parameters())

        @ft.jit
        def step(x):
            grads = ft.grad(lambda m: m(x).sum())(model)
            optimizer.step(model, dist.average_gradients(grads))

        for last in (False, True):
            if last and DEVICE.type == "cuda":  # Leaves out the trials of cuBLAS's algorithms.
                ft.cuda.reset_peak_memory_stats()
            step(ft.ones((2, width), device=DEVICE))
        stats = ft.memory_stats(DEVICE)
        return (np.array([stats["bytes_in_use"], stats["peak_bytes_in_use"]]) - start) / weights

    sharded, whole = measure(dist.fully_shard), measure(lambda layer: layer)
    if RANK == 0:
        print(f"in weights, at rest and at the peak: {sharded} a rank of {N}, {whole} unsharded")
    # The weights and Adam's two moments.
    assert 3 / N <= sharded[0] < 3.2 / N
    assert whole[0] >= 3
    if DEVICE.type == "cpu":
        # Also the gradients, and a few whole layers.
        assert sharded[1] < 4 / N + 6 / layers
    assert sharded[1] < whole[1] - 2.5 * (1 - 1 / N)


def batch_norm_takes_the_statistics_of_all_ranks():
    # The batches differ in size, and the means dwarf the deviations.
    x, weights = everyones(N * (N + 1) // 2, 3, 2, 2)[:2]
    x = 1e5 + x
    own = slice(RANK * (RANK + 1) // 2, (RANK + 1) * (RANK + 2) // 2)

    def outcome(model, rows, run):
        def loss(model, x):
            y = model(x)
            return ft.sin(y * ft.asarray(weights[rows], device=DEVICE)).sum(), y

        gradient = run(ft.grad(loss, (0, 1), has_aux=True))
        for scale in (2, 1):
            (grads, slopes), y = gradient(model, ft.asarray(scale * x[rows], device=DEVICE))
        return grads[0], slopes, y, model.eval()(ft.asarray(x[rows], device=DEVICE))

    for momentum, run in ((0.3, ft.jit), (None, lambda f: f)):
        whole = nn.Sequential(nn.BatchNorm2d(3, momentum=momentum)).to(DEVICE, ft.float64)
        whole[0].weight *= 1.5
        model = dist.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(whole))
        (grads, *got), (full, *want) = outcome(model, own, run), outcome(whole, slice(None), run)
        for ours, theirs in zip(got, want, strict=True):
            close(ours, theirs[own], 1e-8)
        for name in ("weight", "bias"):
            close(dist.all_reduce(getattr(grads, name)), getattr(full, name), 1e-8)
        assert_same_trees(model.state_dict(), whole.state_dict())
    raises(ValueError, "a sample on each rank", model.train(), mine(everyones(0, 3)))
    rows = everyones(2, 3)
    y = dist.SyncBatchNorm(3, 0.0, affine=False, device=DEVICE)(mine(rows, ft.float32))
    close(y, ((rows - rows.mean((0, 1))) / rows.std((0, 1)))[RANK].astype("f"), 1e-5)


def checkpoint():
    return Path(os.environ["RANKS_FOLDER"]) / "run.safetensors"


def a_checkpoint_is_that_of_one_process():
    data, tensor = dist.mesh(-1, 2)
    model = new_model(tensor=tensor, shards=data)
    optimizer, (curve, saved, _) = new_optimizer(model), one_process()
    close(train(model, optimizer, range(SAVED_AFTER), data), curve[:SAVED_AFTER], 1e-9)
    dist.save({"model": model, "optimizer": optimizer, "step": SAVED_AFTER}, checkpoint())
    assert_same_trees(ft.load(checkpoint()), {**saved, "step": SAVED_AFTER})

    weights = checkpoint().with_name("weights.safetensors")
    dist.save(model, weights)
    assert_same_trees(ft.load(weights), saved["model"])
    other = new_model(1, tensor=data)
    assert dist.load(other, weights) == {}
    tokens = ft.asarray([1, 5, 9], device=DEVICE)
    close(other(tokens), model(tokens))

    raises(ValueError, "slice of a sharded", dist.save, {"model": model.state_dict()}, weights)
    raises(TypeError, "only tensors", dist.save, {"model": model, "what": object()}, weights)
    raises(FileNotFoundError, "missing", dist.save, model, weights.parent / "missing" / "file")
    raises(FileNotFoundError, "missing", dist.load, model, weights.with_name("missing"))
    raises(RuntimeError, "distributed.save of", dist.save, nn.Linear(1, 1 + RANK), weights)
    raises(ValueError, "under the key 'net'", dist.load, {"net": model}, checkpoint())
    dist.save(nn.Linear(4, 6, False), weights)
    raises(
        ValueError, "of shape (4, 6)", dist.load, dist.fully_shard(nn.Linear(6, 4, False)), weights
    )


def is_killed_while_saving():
    def write(file, *_):
        file.write(b"the start of a file")
        file.flush()
        os.kill(os.getpid(), signal.SIGKILL)

    _safetensors.write = write
    dist.save({"model": new_model(1), "step": 99}, checkpoint())


def training_resumes_on_other_ranks():
    (world,) = dist.mesh(N)
    model = new_model(1, shards=world)
    optimizer = new_optimizer(model)
    assert dist.load({"model": model, "optimizer": optimizer}, checkpoint()) == {
        "step": SAVED_AFTER
    }
    losses = train(model, optimizer, range(SAVED_AFTER, STEPS), world)
    close(losses, one_process()[0][SAVED_AFTER:], 1e-9)
