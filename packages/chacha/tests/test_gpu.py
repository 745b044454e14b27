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
    assert abs(here - there).max() <= 12  # Each is within 6 ulp of the exact value.


@pytest.mark.parametrize(
    ("keys", "count"), [(10**6, 16), (99_999, 80), (70, 10**5), (9, 10**6 + 1)]
)
def test_many_rows(key, keys, count):
    function = jax.vmap(lambda k: jax.random.bits(k, (count,)))
    assert np.array_equal(*on_both(lambda k: function(jax.random.split(k, keys)), key))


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
        lambda k, n: chacha.discrete_laplace(k, np.geomspace(1e-2, 1e12, n)),
        lambda k, n: chacha.discrete_gaussian(k, np.geomspace(1e-2, 1e12, n)),
        lambda k, n: chacha.uniform(k, n, jnp.bfloat16, -3, 5),
        lambda k, n: chacha.add_gaussian_noise(k, chacha.uniform(k, n, "float32"), 0.7),
    ],
)
def test_millions_of_values_equal_the_cpus(key, x64, sampler):
    assert_array_equal(*on_both(lambda k: sampler(k, 2_000_003), key))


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
