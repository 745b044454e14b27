import math
import subprocess
import sys

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor import random

N = 20_000
normal_cdf = np.vectorize(lambda x: (1 + math.erf(x / math.sqrt(2))) / 2)


def philox(key, counter):
    """Philox4x32-10 as Salmon et al. give it, on Python integers."""
    (k0, k1), (a, b, c, d) = key, counter
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(0xD2511F53 * a, 2**32), divmod(0xCD9E8D57 * c, 2**32)
        a, b, c, d = high1 ^ b ^ k0, low1, high0 ^ d ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return a, b, c, d


def test_the_default_stream_is_philox_of_position_and_draw(device):
    assert philox((0, 0), (0, 0, 0, 0)) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    random.seed(5 + (7 << 32))
    for draw in range(2):
        words = [philox((5, 7), (position, 0, draw, 0)) for position in range(6)]
        assert random.bits((2, 3), device=device).flatten().tolist() == [
            w[0] + (w[1] << 32) for w in words
        ]


@pytest.mark.parametrize("dtype", [ft.float32, ft.float64])
@pytest.mark.parametrize(
    ("draw", "cdf"),
    [
        (lambda **k: random.uniform(-1, 3, N, **k), lambda x: (x + 1) / 4),
        (lambda **k: random.normal(N, loc=1, scale=2, **k), lambda x: normal_cdf((x - 1) / 2)),
        (lambda **k: random.gumbel(N, **k), lambda x: np.exp(-np.exp(-x))),
        (
            lambda **k: random.truncated_normal(0, 1, N, **k),
            lambda x: (normal_cdf(x) - 0.5) / (normal_cdf(1) - 0.5),
        ),
    ],
    ids=["uniform", "normal", "gumbel", "truncated_normal"],
)
def test_distributions_pass_kolmogorov_smirnov(draw, cdf, dtype, device):
    x = draw(dtype=dtype, key=random.key(1, device=device))
    assert (x.dtype, x.device) == (dtype, ft.Device(device))
    distance = np.abs(cdf(np.sort(x.numpy())) - np.arange(N) / N).max()
    assert distance < 1.95 / math.sqrt(N)


def test_discrete_distributions(device):
    key = random.key(2, device=device)
    p = np.array([0.1, 0.0, 0.6, 0.3])
    logits = ft.broadcast_to(ft.log(ft.asarray(p, device=device)), (N, 4))
    np.testing.assert_allclose(np.bincount(random.categorical(logits, key=key)) / N, p, atol=0.015)
    np.testing.assert_allclose(
        np.bincount(random.randint(-2, 3, N, key=key) + 2) / N, 0.2, atol=0.015
    )
    assert float(random.bernoulli(0.3, N, key=key).mean()) == pytest.approx(0.3, abs=0.015)
    assert random.bernoulli(ft.asarray([0.0, 1.0], device=device), key=key).tolist() == [
        False,
        True,
    ]
    order = random.permutation(100, key=key).tolist()
    assert order != sorted(order) == list(range(100))


@pytest.mark.parametrize("dtype", [ft.bfloat16, ft.float16])
def test_uniform_never_rounds_up_to_its_bound(dtype, device):
    x = random.uniform(shape=N, dtype=dtype, key=random.key(0, device=device))
    assert 0.99 < float(x.max()) < 1


def test_devices_agree(cuda):
    def draws(device):
        random.seed(3)
        return (
            random.uniform(shape=999, device=device),
            random.randint(0, 10**12, 999, device=device),
            random.normal(999, device=device),
        )

    host, gpu = draws("cpu"), draws(cuda)
    np.testing.assert_array_equal(host[0], gpu[0])
    np.testing.assert_array_equal(host[1], gpu[1])
    np.testing.assert_allclose(host[2], gpu[2], rtol=1e-5)


def test_keys_are_pure_and_independent(device):
    key = random.key(0, device=device)
    keys = [key, *random.split(key, 3), random.fold_in(key, 0), random.fold_in(key, 1)]
    rows = np.array([random.bits(4, key=k).numpy() for k in keys])
    assert len(np.unique(rows)) == rows.size
    np.testing.assert_array_equal(ft.vmap(lambda k: random.bits(4, key=k))(ft.stack(keys)), rows)


def test_jit_draws_what_eager_code_would(device):
    def draw():
        return random.bits(3, device=device) ^ random.bits(3, device=device)

    jitted = ft.jit(draw)
    runs = []
    for function in (draw, jitted, jitted):
        random.seed(0)
        runs.append([function().tolist() for _ in range(3)])
    assert runs[0] == runs[1] == runs[2]
    assert runs[0][0] != runs[0][1]


def test_a_stream_first_used_under_jit_still_advances():
    code = (
        "import frazil.tensor as ft; f = ft.jit(ft.random.bits); "
        "print(*map(int, [f(), f(), ft.random.bits()]))"
    )
    assert len(set(subprocess.check_output([sys.executable, "-c", code]).split())) == 3


def test_arrays_are_shuffled_and_sampled_as_tensors_are():
    values, key = np.arange(9.0), random.key(1)
    for draw in (random.permutation, random.categorical):
        assert draw(values, key=key).tolist() == draw(ft.asarray(values), key=key).tolist()


def test_state_round_trip(device):
    state = random.get_rng_state(device)
    first = random.bits(2, device=device).tolist()
    random.seed(9)
    random.set_rng_state(state, device)
    assert random.bits(2, device=device).tolist() == first


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: random.uniform((2, 3)), TypeError, "shape="),
        (lambda: random.normal(random.key(3)), TypeError, "pass it as key="),
        (lambda: random.uniform(random.key(3), shape=(2,)), TypeError, "pass it as key="),
        (lambda: random.normal(loc=np.zeros(3)), TypeError, "loc is a number or a tensor"),
        (lambda: random.bernoulli([0.5, 0.5]), TypeError, "p is a number or a tensor"),
        (lambda: random.uniform(-3e38, 3e38), ValueError, "overflows float32"),
        (lambda: random.fold_in(random.key(0), ft.asarray(1.5)), TypeError, "integers"),
        (lambda: random.uniform(1, 0), ValueError, "low=1"),
        (lambda: random.normal(3, key=0), TypeError, "normal: expected one key"),
        (lambda: random.normal(3, dtype=ft.int32), TypeError, "int32"),
        (lambda: random.randint(0, 300, dtype=ft.uint8), ValueError, "uint8"),
        (lambda: random.bernoulli(1.5), ValueError, "1.5"),
        (lambda: random.truncated_normal(9, 10), ValueError, "tail"),
        (lambda: random.seed(2**64), ValueError, "64 bits"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_each_row_of_a_vmap_has_its_own_mask_through_a_checkpoint():
    drop = ft.checkpoint(ft.nn.functional.dropout)
    ft.random.seed(0)
    rows, slopes = ft.vjp(ft.vmap(drop), ft.ones((3, 64)))
    assert len(set(map(tuple, rows.tolist()))) == 3
    assert slopes(ft.ones((3, 64)))[0].tolist() == rows.tolist()
    assert ft.grad(lambda x: ft.vmap(drop)(x).sum())(rows).tolist() != rows.tolist()


@pytest.mark.parametrize(
    "each", [ft.vmap, lambda f: lambda xs: ft.scan(lambda _, x: (None, f(x)), None, xs)[1]]
)
def test_a_backward_rule_never_repeats_a_draw(each):
    noisy, x = ft.custom_vjp(lambda x: x), ft.ones(3)
    noisy.defvjp(lambda x: (x, None), lambda _, g: (g + ft.random.normal(()),))
    assert len(set(ft.jit(each(ft.grad(noisy)))(x).tolist())) == 3
    with pytest.raises(TypeError, match="draw in fwd"):
        ft.grad(lambda x: each(noisy)(x).sum())(x)
