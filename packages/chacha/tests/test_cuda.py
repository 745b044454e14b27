"""What only a GPU can show: its large-job kernels, and streams. Other tests run there too."""

import chacha_model as model
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from frazil import chacha
from frazil.chacha._native import Kind, Source
from frazil.chacha._primitive import draw
from frazil.chacha._spec import Spec

pytestmark = pytest.mark.usefixtures("gpu")


def on_both(function, argument):
    devices = jax.devices()[0], jax.devices("cpu")[0]
    return [np.asarray(function(jax.device_put(argument, device))) for device in devices]


@pytest.mark.parametrize("rounds", [8, 12, 20])
@pytest.mark.parametrize("count", [2**22, 2**24 + 2**12 + 5, 2**26 + 3])
def test_long_rows(rounds, count):
    key = chacha.key(model.SECRET, rounds=rounds)
    for sampler in (jax.random.bits, chacha.uniform):
        assert np.array_equal(*on_both(lambda k, f=sampler: f(k, (count,)), key))
    here, there = on_both(lambda k: chacha.normal(k, (count,)).view(np.int32), key)
    assert abs(here - there).max() <= 14  # Each is within 7 ulp of the exact value.


@pytest.mark.parametrize(
    ("keys", "count"), [(10**6, 16), (99_999, 80), (70, 10**5), (9, 10**6 + 1)]
)
def test_many_rows(key, keys, count):
    function = jax.vmap(lambda k: jax.random.bits(k, (count,)))
    assert np.array_equal(*on_both(lambda k: function(jax.random.split(k, keys)), key))


@pytest.mark.parametrize(
    ("keys", "count"), [(1, 1), (1, 300_001), (1, 2**22), (70, 9999), (70_001, 3)]
)
def test_children_equal_the_cpus(key, keys, count):
    def children(key):
        parents = jax.random.split(key, keys)
        return jax.random.key_data(jax.vmap(lambda k: jax.random.split(k, count))(parents))

    assert np.array_equal(*on_both(children, key))


@pytest.mark.parametrize("source", [Source.state32, Source.state64])
def test_large_jobs_across_a_counter_boundary(key, source):
    state = model.blocks(0, 1)[0]
    state[12] = 2**32 - 1000
    spec = Spec(Kind.bits, (2**23,), np.dtype("uint32"), source=source)
    assert np.array_equal(*on_both(lambda s: draw(spec, None, s), state))
    for blocks in (1000, 4096):
        spec = Spec(Kind.bits, (2**23,), np.dtype("uint32"), first=16 * (2**32 - blocks))
        assert np.array_equal(*on_both(lambda k, spec=spec: draw(spec, None, k), key))


@pytest.mark.parametrize(
    "sampler",
    [
        lambda k, n: chacha.randint(k, n, -7, 2**63),
        lambda k, n: chacha.bernoulli(k, 0.3, n),
        lambda k, n: chacha.poisson(k, np.geomspace(1e-3, 1e12, n)),
        lambda k, n: jax.vmap(lambda k, mean: chacha.poisson(k, mean, n // 3))(
            jax.random.split(k, 6), jnp.array([0, 0.3, 9.99, 10, 100, 1e12])
        ),
        lambda k, n: chacha.poisson(k, 37.5, n, "int32"),
        lambda k, n: chacha.discrete_laplace(k, np.geomspace(1e-2, 1e12, n)),
        lambda k, n: chacha.discrete_gaussian(k, np.geomspace(1e-2, 1e12, n)),
        lambda k, n: chacha.uniform(k, n, jnp.bfloat16, -3, 5),
        lambda k, n: chacha.add_gaussian_noise(k, chacha.uniform(k, n, "float32"), 0.7),
        lambda k, n: chacha.add_laplace_noise(k, chacha.uniform(k, n, "float32"), 0.7),
        lambda k, n: chacha.private_top_k(k, chacha.uniform(k, n // 99), 999, 0.7),
    ],
)
def test_millions_of_values_equal_the_cpus(key, x64, sampler):
    assert_array_equal(*on_both(lambda k: sampler(k, 2_000_003), key))


@pytest.mark.parametrize(("keys", "count"), [(1, 2**22 + 21), (5000, 48), (40_000, 132)])
def test_whole_blocks_of_cheap_samplers(key, x64, keys, count):
    def draws(key, x):
        return [
            chacha.bernoulli(key, x, count),
            chacha.randint(key, count, -9, 10**9, "int32"),
            chacha.randint(key, count, -(2**63), 1),
            *(chacha.uniform(key, count, t, -x, 1) for t in ("float32", "float16", jnp.bfloat16)),
        ]

    def narrow_normals_are_rounded(key):
        wide = chacha.normal(key, count, "float32")
        narrow = [chacha.normal(key, count, t) for t in ("float16", jnp.bfloat16)]
        return [(x.view("u2") == wide.astype(x.dtype).view("u2")).all() for x in narrow]

    args = jax.random.split(key, keys), jnp.linspace(0.1, 0.9, keys)
    there = jax.vmap(draws)(*jax.device_put(args, jax.devices("cpu")[0]))
    for a, b in zip(jax.vmap(draws)(*args), there, strict=True):
        assert np.asarray(a).tobytes() == np.asarray(b).tobytes()
    assert np.all(jax.vmap(narrow_normals_are_rounded)(args[0]))
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="p is NaN or outside"):
        jax.vmap(lambda k, p: chacha.bernoulli(k, p, count))(args[0], -args[1]).block_until_ready()


def test_a_bernoulli_tie_in_a_whole_block(key):
    word = int(model.stream(6, domain=6)[5])
    for p in (word + np.linspace(0.1, 0.9, 5)) / 2**32:
        assert chacha.bernoulli(key, p, 16)[5] == model.bernoulli(5, p)


def test_checked_draws_run_between_the_cuda_graphs_of_a_loop(key):
    def counts(key):
        def step(total, child):
            return total + chacha.poisson(child, 1 + total.astype("f4")), None

        return jax.lax.scan(step, jnp.zeros(99, "i4"), jax.random.split(key, 4))[0]

    graphed = jax.jit(counts, compiler_options={"xla_gpu_graph_min_graph_size": 1})
    for child in jax.random.split(key, 3):
        assert_array_equal(*on_both(graphed, child))


def test_cuda_graphs_hold_draws_and_replay_them_with_each_new_key(key):
    def walk(key):
        def step(state, _):
            key, one, two = jax.random.split(state[0], 3)
            tree = [x + jax.random.randint(one, x.shape, 0, 9) for x in state[1]]
            return (key, chacha.add_gaussian_noise(two, tree, 9.0)), None

        start = [jnp.zeros(5, "i4"), jnp.zeros(99, "i4")]
        return jnp.concatenate(jax.lax.scan(step, (key, start), length=3)[0][1])

    graphed = jax.jit(walk, compiler_options={"xla_gpu_graph_min_graph_size": 1})
    text = graphed.lower(key).as_text()
    assert "frazil_chacha_draw_queued" in text
    assert "frazil_chacha_leaves_queued" in text
    for child in list(jax.random.split(key, 40)):  # More buffers than XLA keeps recordings for.
        assert_array_equal(*on_both(graphed, child))


def test_torch_fills_are_ordered_on_the_current_stream():
    torch = pytest.importorskip("torch")
    array, generator = torch.zeros(10**6, device="cuda"), chacha.Generator()
    generator.uniform_(array).fill_(0)  # Loading a kernel would wait for the whole device.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        array.fill_(9)  # On any other stream, our fill would come before this one.
        assert_allclose(generator.uniform_(array).mean().item(), 0.5, atol=0.01)


def test_cupy_fills_are_ordered_on_the_current_stream():
    cupy = pytest.importorskip("cupy")
    array, generator = cupy.zeros(2**28, np.float32), chacha.Generator()
    generator.uniform_(array[:1000]).fill(1)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        for _ in range(50):
            array.fill(9)
        assert generator.uniform_(array[:1000]).get().max() < 1


def test_a_graph_may_not_capture_a_fill():
    torch = pytest.importorskip("torch")
    array = torch.zeros(8, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
        array += 1
        with pytest.raises(RuntimeError, match="every replay would repeat"):
            chacha.Generator().normal_(array)


def test_cutting_a_draw_for_several_devices_copies_nothing(key, monkeypatch):
    values = chacha.uniform(key, (12, 512, 516))
    expected = chacha.add_gaussian_noise(key, values, 1.25)
    monkeypatch.setattr("frazil.chacha._lowering._devices", lambda _: 4)
    jax.clear_caches()
    noised = (
        jax.jit(lambda k, x: chacha.add_gaussian_noise(k, x, 1.25)).lower(key, values).compile()
    )
    jax.clear_caches()
    assert_array_equal(noised(key, values), expected)
    assert noised.memory_analysis().temp_size_in_bytes < 2**16


@pytest.mark.parametrize("rounds", [12, 20])
def test_wide_spans_of_noise_equal_the_cpus(rounds):
    def noised(key):
        values = chacha.uniform(key, (3, 2**23 + 77))
        return jax.vmap(chacha.add_gaussian_noise)(
            jax.random.split(key, 3), values, 1 + values[:, 0]
        )

    assert np.array_equal(*on_both(noised, chacha.key(model.SECRET, rounds)))
