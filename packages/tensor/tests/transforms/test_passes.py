"""What jit's passes make of a program, and that none of them changes its values."""

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor import nn
from frazil.tensor.nn import functional as F

PASSES = (
    *("simplify", "cse", "constants", "layout", "pointwise", "reductions", "recompute"),
    *("batching", "epilogues", "autotune", "arena", "donation", "cuda_graph"),
)
SHAPES = [(24,), (4, 6), (6, 4), (2, 12), (2, 3, 4), (2, 2, 6), (4, 1, 6), (2, 2, 2, 3)]


def random_program(seed, length=30):
    """A function of an array namespace and three arrays of 24 elements. Its values stay tame."""

    def program(xp, *arrays):
        rng = np.random.default_rng(seed)
        values = list(arrays)
        device = arrays[0].device

        def pick(options):
            return options[rng.integers(len(options))]

        def recent():
            return values[-1 - min(int(rng.geometric(0.4)) - 1, len(values) - 1)]

        def some_axes(x):
            if rng.random() < 0.5:
                return pick([(x.ndim - 1,), tuple(range(x.ndim - 1)) or (0,)])
            return tuple(sorted({int(a) for a in rng.integers(x.ndim, size=2)}))

        def reduced(x):
            f = pick([xp.sum, xp.sum, xp.mean, xp.max, xp.min, xp.var])
            return f(x, axis=some_axes(x), keepdims=True)

        def other(x):
            y = recent()
            return xp.reshape(y, x.shape) if y.size == x.size else xp.sum(y)

        def product(x):
            a = xp.reshape(x, (-1, x.shape[-1]))
            w = xp.sin(xp.arange(x.shape[-1] ** 2, dtype=x.dtype, device=device))
            y = a @ xp.reshape(w, (x.shape[-1], -1)) + pick([a, a[0], 0.5])
            return F.relu(y) if xp is ft else np.maximum(y, 0)

        steps = [
            lambda x: xp.tanh(x),
            lambda x: xp.sin(x) * 1 - 0,
            lambda x: -(-x) / 3 + xp.ones_like(x) * 2,  # noqa: B002
            lambda x: x + other(x),
            lambda x: xp.tanh(x * other(x)),
            lambda x: xp.where(x > 0.123, x, other(x) / 2),
            lambda x: x - reduced(x),
            lambda x: x / xp.sqrt(1 + reduced(x) ** 2),
            lambda x: xp.cos(reduced(x)),
            lambda x: reduced(x * other(x)) / 8,
            lambda x: x + xp.argmax(xp.round(x + 0.01), axis=-1, keepdims=True) / 7.0,
            lambda x: x * xp.cos(xp.arange(x.shape[-1], dtype=x.dtype, device=device)),
            lambda x: xp.reshape(x, pick(SHAPES) if x.size == 24 else (-1,)),
            lambda x: xp.reshape(x, pick(SHAPES) if x.size == 24 else (1, -1)),
            lambda x: xp.permute_dims(x, tuple(int(a) for a in rng.permutation(x.ndim))),
            lambda x: xp.flip(x, axis=-1),
            lambda x: xp.concat([x[..., 1:], x[..., :1]], axis=-1),
            lambda x: xp.cumulative_sum(x, axis=-1) / 4,
            product,
        ]
        for _ in range(length):
            values.append(xp.astype(pick(steps)(recent()), arrays[0].dtype))
        return [values[-1], *(x for x in values[3:-1] if rng.random() < 0.15)]

    return program


def arguments(seed):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(SHAPES[i]) for i in rng.integers(len(SHAPES), size=3)]


def assert_all_close(found, expected):
    for x, y in zip(found, expected, strict=True):
        np.testing.assert_allclose(np.asarray(x), np.asarray(y), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("seed", range(26))
def test_random_programs_agree_with_and_without_each_pass(seed, device):
    program, host = random_program(seed), arguments(seed)
    arrays = [ft.asarray(x, device=device) for x in host]

    def with_gradient(*xs):
        def total(xs):
            return sum(ft.sum(ft.sin(y)) for y in program(ft, *xs))

        return [*program(ft, *xs), *ft.grad(total)(xs)]

    plain = ft.jit(with_gradient, disable=PASSES)(*arrays)
    assert_all_close(plain[:-3], program(np, *host))
    assert_all_close(with_gradient(*arrays), plain)
    # A GPU compiles every variant's kernels, so there the seeds share the passes out.
    some = PASSES if device == "cpu" else [PASSES[seed % len(PASSES)]]
    for disabled in [[], *([name] for name in some)]:
        jitted = ft.jit(with_gradient, disable=disabled)
        for _ in range(3):
            assert_all_close(jitted(*arrays), plain)
    for x, original in zip(arrays, host, strict=True):
        np.testing.assert_array_equal(np.asarray(x), original)


@pytest.mark.parametrize("dtype", [ft.float16, ft.bfloat16, ft.float32])
def test_identities_keep_every_bit(dtype, device):
    def f(x):
        zero, third = ft.zeros_like(x), ft.ones_like(x) / 3
        wide = x.astype(ft.float64)
        return [x + zero, x - zero, x * zero, x + -zero, x * third, wide.astype(ft.float16), x / 1]

    x = ft.asarray([-0.0, 0.0, np.inf, 1e-7, -2.5, 65504.0], device=device).astype(dtype)
    for found, expected in zip(ft.jit(f)(x), ft.jit(f, disable=PASSES)(x), strict=True):
        a, b = (np.asarray(y.astype(ft.float64)) for y in (found, expected))
        np.testing.assert_array_equal(a, b)
        np.testing.assert_array_equal(np.signbit(a[a == 0]), np.signbit(b[b == 0]))


@pytest.mark.parametrize(
    "identity",
    [
        lambda x: x * 1,
        lambda x: ft.where(ft.ones(4, dtype=ft.bool), (x * 1)[::-1], 0)[1:],
        lambda x: (x / 1).reshape(2, 2) - 0,
        lambda x: x.astype(ft.float64).astype(ft.float32),
    ],
)
def test_an_identity_does_not_make_a_result_share_an_arguments_memory(identity):
    host = np.ones(4, np.float32)
    result = ft.jit(identity)(ft.from_dlpack(host))
    host[:] = 7
    np.testing.assert_array_equal(np.asarray(result), 1)


def test_an_identity_on_a_slice_lets_go_of_the_whole():
    last = ft.jit(lambda x: ft.sin(x)[-1] * 1)
    x = ft.zeros((256, 1024))
    ft.eval(x)
    before = ft.memory_stats()["bytes_in_use"]
    rows = [last(x) for _ in range(4)]
    assert ft.memory_stats()["bytes_in_use"] - before < len(rows) * 2 * 1024 * 4


def kinds(f, *args, **options):
    return [kernel.name.partition("[")[0] for kernel in ft.jit(f, **options).kernels(*args)]


def test_a_norm_is_one_kernel_with_the_sum_before_it_and_so_is_its_gradient():
    x, w = ft.ones((4, 8, 16)), ft.ones(16)

    def norm(x, y, w, b):
        return F.layer_norm(x + y.reshape(x.shape), 16, w, b)

    assert kinds(norm, x, ft.ones((32, 16)), w, w + 0) == ["rows"]
    assert len(kinds(norm, x, ft.ones((32, 16)), w, w + 0, disable=["reductions"])) > 3
    both = kinds(lambda g, *xs: ft.vjp(norm, *xs)[1](g), x + 0, x, ft.ones((32, 16)), w, w + 0)
    assert both == ["rows"]


def test_batch_norm_reads_its_input_once_for_its_statistics():
    def norm(x):
        return F.relu(F.batch_norm(x, None, None, training=True))

    assert kinds(norm, ft.ones((4, 8, 5, 5))) == ["columns", "map"]


def test_batch_norm_is_accurate_far_from_zero(device, rng):
    x = (1e4 + rng.standard_normal((64, 3, 9, 9))).astype(np.float32)
    x[0, :, 0, 0] = 1e4 + 50
    wide = x.astype(np.float64)
    expected = (wide - wide.mean((0, 2, 3), keepdims=True)) / wide.std((0, 2, 3), keepdims=True)
    found = F.batch_norm(ft.asarray(x, device=device), None, None, training=True)
    np.testing.assert_allclose(np.asarray(found), expected, atol=5e-3)


def test_the_gradient_of_cross_entropy_takes_the_place_of_the_logits():
    def f(x, w, labels):
        return ft.value_and_grad(lambda x: F.cross_entropy(x @ w, labels))(x)

    args = ft.ones((256, 4)), ft.ones((4, 4096)), ft.zeros(256, dtype=ft.int64)
    ft.eval(args)
    jitted = ft.jit(f, disable=["arena"])
    ft.eval(jitted(*args))
    before = ft.memory_stats()["bytes_in_use"]
    ft._native.reset_cpu_peak_memory()
    ft.eval(jitted(*args))
    assert ft.memory_stats()["peak_bytes_in_use"] - before < 1.5 * 256 * 4096 * 4


def test_an_activation_keeps_only_its_input_for_the_gradient():
    def f(x, w):
        return ft.grad(lambda x: ft.sum(ft.sin(F.silu(x @ w) @ w)))(x)

    def stored(**options):
        kernels = ft.jit(f, **options).kernels(ft.ones((8, 8)), ft.ones((8, 8)))
        return sum(len(kernel.outputs) for kernel in kernels if kernel.name.startswith("map"))

    assert stored() == 3
    assert stored(disable=["recompute"]) > 3


def test_equal_work_is_done_once_unless_it_is_a_checkpoint():
    x = ft.ones((8, 8))
    assert kinds(lambda x: x @ x + x @ x, x).count("matmul") == 1
    assert kinds(lambda x: x @ x + x @ x, x, disable=["cse"]).count("matmul") == 2

    def products(wrap):
        return kinds(ft.value_and_grad(lambda x: ft.sum(wrap(lambda x: ft.sin(x @ x))(x))), x)

    assert products(ft.checkpoint).count("matmul") == products(lambda f: f).count("matmul") + 1


def test_tables_are_computed_once_and_results_stay_their_own():
    def f(x):
        angles = ft.cumulative_sum(ft.arange(8.0))
        return x * ft.cos(angles), ft.arange(8.0) * 2

    x = ft.ones(8)
    assert "cumulative_sum" not in kinds(f, x)
    assert "cumulative_sum" in kinds(f, x, disable=["constants"])
    jitted = ft.jit(f)
    first, second = (np.from_dlpack(jitted(x)[1]) for _ in range(2))
    assert not np.shares_memory(first, second)


@pytest.mark.parametrize("use", [lambda x, i: x[i], lambda x, i: x.at[i].set(0)[:1]])
def test_a_bad_constant_index_raises_from_each_call_that_reaches_it(use, device):
    def bad(x):
        return x + use(ft.arange(3.0, device=device), ft.arange(1, device=device) + 9)

    x = ft.ones(1, device=device)
    guarded = ft.jit(lambda x: ft.cond(x[0] < 0, bad, lambda x: x * 2, x))
    assert guarded(x).tolist() == [2]
    jitted = ft.jit(bad)
    for _ in range(3):
        with pytest.raises(IndexError, match="out of range"):
            jitted(x).tolist()


def test_an_optimisers_updates_share_a_launch():
    model = nn.Sequential(*(nn.Linear(n, n + 1) for n in range(3, 12)))
    optimizer = ft.optim.AdamW(model.parameters())

    def step(x):
        optimizer.step(model, ft.grad(lambda model: ft.sum(model(x) ** 2))(model))

    updates = [k.name for k in ft.jit(step).kernels(ft.ones((5, 3))) if "sqrt" in k.name]
    assert len(updates) <= 2


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (0, 0, 2), (0, 1)])
def test_the_gradients_of_a_split_add_up(order, device, rng):
    x = rng.standard_normal((2, 6))

    def f(x):
        parts = ft.split(x, 3, axis=1)
        return sum(ft.sum(parts[i] ** 2) for i in order) + ft.sum(x)

    counts = np.repeat(np.bincount(order, minlength=3), 2)
    assert_all_close([ft.grad(f)(ft.asarray(x, device=device))], [2 * x * counts + 1])


@pytest.mark.parametrize("keeps", [False, True])
def test_columns_appended_in_place_change_nothing_else(keeps, device, rng):
    def f(xp, x, margin):
        y = xp.exp(x - x.max(axis=-1, keepdims=True))
        wide = xp.concat([y.reshape(15, 67), margin], axis=1)
        again = xp.concat([wide[:, :67], -margin], axis=1)
        return [again, *([wide, y, y.sum(axis=1)] if keeps else [])]

    arrays = rng.standard_normal((3, 5, 67)), rng.standard_normal((15, 3))
    tensors = [ft.asarray(x, device=device) for x in arrays]
    for run in f, ft.jit(f, static_argnums=0):
        for _ in range(3):
            assert_all_close(run(ft, *tensors), f(np, *arrays))


@pytest.mark.parametrize("cut", [1, 2])
def test_concatenating_views_of_one_array(cut, device, rng):
    host = rng.standard_normal((3, 4))
    x = ft.asarray(host, device=device)
    for pieces in (
        lambda x: [x[:cut], x[cut:]],
        lambda x: [x[cut:], x[:cut]],
        lambda x: [x[:1], x[2:]],
        lambda x: [x[:1], x[:1]],
        lambda x: [x[:1], x[1:2, ::-1]],
        lambda x: [x[:1], x[1:1], x[1:]],
    ):
        assert_all_close([ft.concat(pieces(x))], [np.concat(pieces(host))])


def test_a_repeated_evaluation_sees_new_values_constants_and_wiring(device, rng):
    def chain(xp, a, b, c, swap):
        for _ in range(20):
            a, b = xp.tanh(a @ b * c), (a if swap else b).T
        return a

    results = []
    for c, swap, alias in [(0.5, 0, 0)] * 5 + [(0.6, 0, 0), (0.5, 1, 0), (0.5, 0, 1)]:
        host = rng.standard_normal((2, 4, 4))
        a, b = (ft.asarray(x, device=device) for x in host)
        found = chain(ft, a, a if alias else b, c, swap)
        ft.eval(found)
        results.append((found, chain(np, host[0], host[1 - alias], c, swap)))
    assert_all_close(*zip(*results, strict=True))


@pytest.mark.parametrize(
    ("size", "padding"), [((7, 7), (3, 3)), ((4, 5), (0, 1)), ((6, 11), (2, 0))]
)
def test_a_first_layer_on_tensor_cores_matches_float32(size, padding, cuda, rng):
    def layer(x, w, g):
        y, pull_back = ft.vjp(lambda w: F.conv2d(x, w, stride=2, padding=padding), w)
        return y, *pull_back(g[..., : y.shape[2], : y.shape[3]])

    shapes = (20, 3, 130, 131), (64, 3, *size), (20, 64, 70, 70)
    halves = [ft.asarray(rng.standard_normal(s), device=cuda).astype(ft.bfloat16) for s in shapes]
    singles = [x.astype(ft.float32) for x in halves]
    for found, expected in zip(ft.jit(layer)(*halves), layer(*singles), strict=True):
        assert float(ft.max(abs(found - expected)) / ft.max(abs(expected))) < 1e-2

    halves[0] = halves[0].at[0, 0, 50, 50].set(np.inf)
    spoilt = ft.sum(~ft.isfinite(layer(*halves)[0][0, 0]))
    covering = [
        sum((50 + p - r) % 2 == 0 for r in range(k)) for k, p in zip(size, padding, strict=True)
    ]
    assert int(spoilt) == covering[0] * covering[1]
