"""Checks of the collectives, data parallelism and sharded layers, which every rank runs."""

import copy

import numpy as np
from this_rank import DEVICE, LAST, RANK, N, close, everyones, mine, raises

import frazil.tensor as ft
from frazil.tensor import distributed as dist
from frazil.tensor import nn
from frazil.tensor.distributed import _group
from frazil.tensor.nn import functional as F


def alike(x, xp):
    return xp.stack([x] * N)


def parts(x, xp):
    width = x.shape[1] // N
    return xp.stack([x[:, r * width : (r + 1) * width] for r in range(N)])


# Each collective, and its effect on the stacked values of all ranks.
COLLECTIVES = [
    (dist.all_reduce, lambda x, xp: alike(x.sum(axis=0), xp)),
    (lambda x: dist.all_reduce(x, "avg"), lambda x, xp: alike(x.mean(axis=0), xp)),
    (lambda x: dist.all_reduce(x, "max"), lambda x, xp: alike(x.max(axis=0), xp)),
    (lambda x: dist.all_reduce(x, "min"), lambda x, xp: alike(x.min(axis=0), xp)),
    (dist.all_gather, lambda x, xp: alike(xp.concat(list(x), axis=0), xp)),
    (lambda x: dist.all_gather(x, -1), lambda x, xp: alike(xp.concat(list(x), axis=1), xp)),
    (lambda x: dist.reduce_scatter(x, axis=1), lambda x, xp: parts(x.sum(axis=0), xp)),
    (lambda x: dist.reduce_scatter(x, "avg", 1), lambda x, xp: parts(x.mean(axis=0), xp)),
    (lambda x: dist.broadcast(x, LAST), lambda x, xp: alike(x[LAST], xp)),
]


def values():
    for collective, oracle in COLLECTIVES:
        jitted = ft.jit(collective)
        for seed in range(3):
            x = everyones(3, 2 * N, seed=seed)
            close(jitted(mine(x)), oracle(x, np)[RANK])
        close(collective(mine(x)), oracle(x, np)[RANK])
        close(collective(mine(x)[::-1, ::2]), oracle(x[:, ::-1, ::2], np)[RANK])
        close(collective(mine(x)[:0]), oracle(x[:, :0], np)[RANK])
    close(dist.all_reduce(ft.asarray(RANK)), np.asarray(N * LAST // 2))
    assert np.isnan(dist.all_reduce(mine(np.array([1.0] * LAST + [np.nan])), "max").item())


def messages_in_pieces():
    whole, _group._PIECE_BYTES = _group._PIECE_BYTES, 40 * N
    x = everyones(7, 3 * N)
    for collective, oracle in COLLECTIVES:
        close(collective(mine(x)), oracle(x, np)[RANK])
    _group._PIECE_BYTES = whole


def dtypes():
    small = np.random.default_rng(0).integers(1, 40, (N, 2 * N))
    for dtype in [*ft.__array_namespace_info__().dtypes().values(), ft.float16, ft.bfloat16]:
        x = small * (1 + 2j) if dtype.kind == "c" else small
        wide = ft.complex128 if dtype.kind == "c" else ft.int64
        x = x % 2 if dtype is ft.bool else x
        cases = [(dist.all_gather, x.ravel()), (dist.broadcast, x[0])]
        if dtype is not ft.bool:
            cases += [
                (dist.all_reduce, x.sum(0)),
                (dist.reduce_scatter, x.sum(0).reshape(N, 2)[RANK]),
            ]
        for collective, want in cases:
            got = collective(mine(x).astype(dtype))
            assert got.dtype is dtype
            close(got.astype(wide), want)
    many = np.full((N, 256), 200, np.uint8)
    close(dist.all_reduce(mine(many)), many.sum(0, dtype=np.uint8))


def derivatives():
    """The gradient on a rank is that of the sum of all ranks' losses."""
    x, tangent = everyones(2, N), everyones(2, N, seed=1)
    for collective, oracle in COLLECTIVES:
        weights = everyones(*oracle(x, np).shape[1:], seed=2)

        def local(x, collective=collective, weights=weights):
            return (ft.sin(collective(x * x)) * mine(weights)).sum()

        def total(x, oracle=oracle, weights=weights):
            return (ft.sin(oracle(x * x, ft)) * ft.asarray(weights)).sum()

        want, second = ft.jvp(ft.grad(total), (ft.asarray(x),), (ft.asarray(tangent),))
        close(ft.grad(local)(mine(x)), want[RANK])
        close(ft.jit(ft.grad(ft.checkpoint(local)))(mine(x)), want[RANK])
        close(ft.vjp(local, mine(x))[1](mine(np.ones(N)))[0], want[RANK])
        close(ft.jvp(ft.grad(local), (mine(x),), (mine(tangent),))[1], second[RANK])


def batching():
    x = everyones(3, 2, N)
    for collective, oracle in COLLECTIVES:
        want = np.stack([oracle(x[:, i], np)[RANK] for i in range(3)])
        close(ft.vmap(collective)(mine(x)), want)
        close(ft.jit(ft.vmap(collective))(mine(x)), want)


def order_is_that_of_the_program():
    x, y = everyones(4), everyones(4, seed=1)

    def both(a, b):
        return [dist.all_reduce(a), dist.all_reduce(b)]

    # The ranks ask for the results in opposite orders, and then for different ones.
    wanted = [x.sum(0), y.sum(0)]
    results = both(mine(x), mine(y))
    for i in (RANK % 2, 1 - RANK % 2):
        close(results[i], wanted[i])
    for run in (lambda f: f, ft.jit):
        close(run(lambda a, b: both(a, b)[RANK % 2])(mine(x), mine(y)), wanted[RANK % 2])
    gradients = ft.grad(lambda a, b: ft.vecdot(*both(a, b)), argnums=(0, 1))(mine(x), mine(y))
    close(gradients[RANK % 2], N * wanted[1 - RANK % 2])
    # A constant on some ranks only, and two calls that are equal on some ranks only.
    close(ft.jit(lambda a: dist.broadcast(ft.zeros_like(a) if RANK else a))(mine(x)), x[0])
    twice = ft.jit(lambda a, b: both(a, b if RANK else a)[1])
    close(twice(mine(x), mine(y)), x[0] + y[1:].sum(0))


def control_flow():
    x = everyones(3, 2)

    def scanned(x, total):
        return ft.scan(lambda carry, row: (ft.sin(total(carry * row)), None), x[0], x[1:])[0].sum()

    def in_one_process(x):
        return scanned(x.swapaxes(0, 1), lambda y: alike(y.sum(axis=0), ft))

    want = ft.grad(in_one_process)(ft.asarray(x))[RANK]
    for run in (lambda f: f, ft.jit):
        close(run(ft.grad(lambda x: scanned(x, dist.all_reduce)))(mine(x)), want)
        choose = run(lambda p, x: ft.cond(p, dist.all_reduce, dist.broadcast, x))
        close(choose(ft.asarray(True, device=DEVICE), mine(x)), x.sum(0))
        close(choose(ft.asarray(False, device=DEVICE), mine(x)), x[0])
        grow = run(lambda v: ft.while_loop(lambda v: dist.all_reduce(v) < 20, lambda v: v + 1, v))
        steps = -(-(20 - N * LAST // 2) // N)
        assert grow(mine(np.arange(N))).item() == RANK + steps


def network():
    layers = nn.Conv2d(2, 4, 3), nn.GELU(), nn.Flatten(), nn.LayerNorm(16), nn.Linear(16, 3)
    return nn.Sequential(*layers).to(DEVICE)


def train(model, batches, reduce, run):
    optimizer = ft.optim.AdamW(model.parameters(), lr=1e-2, eps=1e-4)

    @run
    def step(x, y):
        loss, grads = ft.value_and_grad(lambda m: F.cross_entropy(m(x), y))(model)
        loss, grads = reduce(loss, grads)
        optimizer.step(model, grads)
        return loss

    return [float(step(*(ft.asarray(a, device=DEVICE) for a in batch))) for batch in batches]


def training_matches_one_process():
    rng = np.random.default_rng(0)
    batches = [(rng.standard_normal((4 * N, 2, 4, 4), "f"), rng.integers(3, size=4 * N))] * 6
    ft.random.seed(0)
    single = network()
    want = train(single, batches, lambda *both: both, ft.jit)
    assert want[-1] < 0.8 * want[0]
    for run, limit in ((ft.jit, 2**20), (ft.jit, 100), (lambda f: f, 300)):

        def reduce(loss, grads, limit=limit):
            return dist.all_reduce(loss, "avg"), dist.average_gradients(grads, bucket_bytes=limit)

        ft.random.seed(RANK)
        model = network()
        dist.broadcast_parameters(model)
        close(train(model, [(x[RANK::N], y[RANK::N]) for x, y in batches], reduce, run), want, 1e-5)
        for ours, theirs in zip(model.parameters(), single.parameters(), strict=True):
            close(ours, theirs, 1e-4)
            close(ours, dist.broadcast(ours), 0)


def buckets():
    x = everyones(8)
    tree = {"a": [mine(x)] * 2, "b": mine(x, ft.float32), "c": mine(2 * x), "n": mine(np.arange(N))}
    world, intents = _group.joined[0], []
    world._agree = lambda intent: (intents.append(intent), dist.Group._agree(world, intent))
    for limit, messages in ((128, 2), (127, 3)):
        intents.clear()
        got = dist.average_gradients(tree, bucket_bytes=limit)
        assert sum(x.startswith("all_reduce") for x in intents) == messages, intents
        close(got["a"][1], x.mean(0))
        close(got["b"], x.mean(0).astype("f"), 1e-6)
        close(got["c"], 2 * x.mean(0))
        assert got["n"].item() == RANK
    del world._agree
    large = mine(np.full((N, 2), 40960), ft.float16)
    close(dist.average_gradients([large])[0], large, 1e-3)
    swapped = [mine(x)[:2], mine(x)[2:]][:: -1 if RANK else 1]
    for run in (lambda f: f, ft.jit):
        raises(RuntimeError, "average_gradients", run(dist.average_gradients), swapped)


def unused_parameters_are_skipped():
    """As in one process, where weight decay leaves them alone."""
    model = nn.ParameterList([nn.Parameter(mine(np.ones((N, 3)))) for _ in range(3)])
    optimizer = ft.optim.SGD(model.parameters(), lr=1.0, weight_decay=0.5)

    def step(used, more=lambda g: g):
        grads = ft.grad(lambda m: sum(m[i].sum() for i in used))(model)
        optimizer.step(model, dist.average_gradients(ft.tree_map(more, grads)))
        return [p[0] for p in model]

    close(ft.stack(ft.jit(step)([0])), [-0.5, 1, 1])
    own = [0] if RANK else [0, 1]
    close(ft.stack(step(own)), [-1.25, 0.5 - 1 / N, 1])
    raises(RuntimeError, "used parameters", ft.jit(step), own)
    close(ft.jit(step)(own, lambda g: g + ft.zeros_like(g))[2], 0.5)


def sharded_layers():
    ft.random.seed(0)
    first, second = (
        nn.Linear(*s, device=DEVICE, dtype=ft.float64) for s in ((5, 2 * N), (2 * N, 3))
    )
    whole = nn.Sequential(first, nn.Tanh(), second)
    x = ft.asarray(everyones(4, 5)[0], device=DEVICE)
    gradients = ft.value_and_grad(lambda model, x: ft.sin(model(x)).sum(), argnums=(0, 1))
    want, (full, want_x) = gradients(whole, x)
    own = slice(2 * RANK, 2 * RANK + 2)
    for joined in (False, True):
        model = nn.Sequential(
            dist.ColumnParallelLinear.from_linear(first, gather_output=joined),
            nn.Tanh(),
            dist.RowParallelLinear.from_linear(second, input_is_parallel=not joined),
        )
        for run in (gradients, ft.jit(gradients)):
            got, (shards, got_x) = run(model, x)
            close(got, want)
            close(got_x, want_x)
            close(shards[0].weight, full[0].weight[own])
            close(shards[0].bias, full[0].bias[own])
            close(shards[2].weight, full[2].weight[:, own])
            close(shards[2].bias, full[2].bias)
            raises(ValueError, "weights differ between ranks", dist.average_gradients, shards)
        close(ft.jvp(model, (x,), (x * x,))[1], ft.jvp(whole, (x,), (x * x,))[1])
        close(ft.vmap(model)(x), whole(x))
    optimizer = ft.optim.SGD(model.parameters(), lr=0.1)
    for held in (model, model.parameters(), optimizer, copy.deepcopy(model).to(ft.float32)):
        raises(ValueError, "differ between ranks", dist.broadcast_parameters, held)
    frozen = dist.ColumnParallelLinear.from_linear(first.requires_grad_(False))
    assert not any(p.requires_grad for p in frozen.parameters())
    raises(ValueError, "multiple of the", dist.ColumnParallelLinear, 4, N + 1)
    ft.random.seed(RANK)
    y = dist.RowParallelLinear(N, 2, device=DEVICE)(ft.ones(N, device=DEVICE))
    close(y, dist.broadcast(y), 0)


def sharded_gradients_are_judged_whole():
    ft.random.seed(0)
    whole = nn.Sequential(nn.Linear(5, 2 * N), nn.Tanh(), nn.Linear(2 * N, 3), nn.Linear(3, 2))
    whole.to(DEVICE, ft.float64)
    model = copy.deepcopy(whole)
    model[0] = dist.ColumnParallelLinear.from_linear(whole[0])
    model[2] = dist.RowParallelLinear.from_linear(whole[2])
    x = ft.asarray(everyones(4, 5)[0], device=DEVICE)
    gradient = ft.grad(lambda m: ft.sin(m(x)).sum())
    full = gradient(whole)
    flat = np.concatenate([np.asarray(g).ravel() for g in full.parameters()])
    own = np.asarray(full[0].weight)[2 * RANK : 2 * RANK + 2]
    for run in (lambda f: f, ft.jit):
        for order in (2, 1, np.inf):
            want, grads = np.linalg.norm(flat, order), run(gradient)(model)
            close(nn.utils.get_total_norm(grads.parameters(), order), want)
            grads = ft.tree_map(lambda g: 2 * g, grads)
            close(run(nn.utils.clip_grad_norm_)(grads, 0.01, order), 2 * want)
            close(grads[0].weight, own * 0.02 / (2 * want + 1e-6))
        for loose in (grads.state_dict(), [g + 0 for g in grads.parameters()]):
            raises(ValueError, "slice of a sharded", nn.utils.get_total_norm, loose)

        scaler, optimizer = ft.amp.GradScaler(DEVICE, 8.0), ft.optim.SGD(model.parameters(), 0.1)
        grads, before = gradient(model), np.array(model[3].bias)
        if RANK == LAST:
            grads[2].weight[0, 0] = np.inf
        run(scaler.step)(optimizer, model, grads)
        scaler.update()
        assert scaler.get_scale() == 4
        close(model[3].bias, before, 0)
    slopes = ft.grad(nn.utils.get_total_norm)
    close(slopes(model)[0].weight, slopes(whole)[0].weight[2 * RANK : 2 * RANK + 2])


def bad_calls_leave_the_job_usable():
    x = mine(everyones(N + 1))
    raises(RuntimeError, "all_reduce of float64 (0,)", dist.all_reduce, x[:RANK])
    raises(RuntimeError, "float32", ft.jit(dist.all_gather), x.astype(ft.float32) if RANK else x)
    raises(RuntimeError, f"with root {RANK}", dist.broadcast, x, RANK)
    raises(RuntimeError, "barrier", lambda: dist.all_reduce(x) if RANK else dist.barrier())
    square, first = mine(everyones(N, N)), int(RANK == 0)
    for run in (lambda f: f, ft.jit):
        for text, call in (
            ("op=avg", lambda x: dist.all_reduce(x, ("sum", "avg")[first])),
            ("op=min", lambda x: dist.all_reduce(x, ("max", "min")[first])),
            ("op=max", lambda x: dist.all_reduce(x, "max") if first else dist.all_gather(x)),
            ("op=avg", lambda x: dist.reduce_scatter(x, ("sum", "avg")[first])),
            ("axis=1", lambda x: dist.reduce_scatter(x, axis=first)),
            ("axis=1", lambda x: dist.all_gather(x, first)),
        ):
            raises(RuntimeError, text, run(call), square)
    close(dist.all_gather(square, (1, -1)[first]), np.concatenate(everyones(N, N), axis=1))
    long = (1,) * 60
    raises(RuntimeError, "same collective", dist.all_reduce, x[:RANK].reshape((*long, RANK)))
    raises(ValueError, "evenly", dist.reduce_scatter, x)
    raises(ValueError, "src must be a rank", dist.broadcast, x, N)
    raises(ValueError, "'prod'", dist.all_reduce, x, "prod")
    raises(TypeError, "bool", dist.all_reduce, x > 0)
    raises(TypeError, "floating-point", dist.all_reduce, x.astype(ft.int32), "avg")
    raises(TypeError, "asarray", dist.all_gather, np.ones(2))
    raises(TypeError, "asarray", dist.average_gradients, [x, np.ones(2)])
    raises(TypeError, "snapshot", dist.broadcast_parameters, nn.Linear(1, 1).state_dict())
    raises(RuntimeError, "once", dist.init)
    raises(RuntimeError, "outside transforms", ft.jit(dist.barrier))
    close(dist.all_reduce(x), everyones(N + 1).sum(0))
