"""BitGenerator for NumPy, and Generator for arrays in place."""

import copy
import gc
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import chacha_model as model
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from frazil import chacha

SECRET = model.SECRET


def test_the_bit_generator_reads_the_plain_stream():
    rng = np.random.Generator(chacha.BitGenerator(SECRET))
    gc.collect()
    words = model.stream(4001)
    assert rng.integers(2**32, dtype=np.uint32) == words[0]
    wide = words[1:].copy().view(np.uint64)
    assert_array_equal(rng.bit_generator.random_raw(1000), wide[:1000])
    assert_array_equal(rng.random(1000), (wide[1000:] >> 11) / 2**53)


def test_advance_skips_64_bit_outputs():
    generator = chacha.BitGenerator(SECRET, rounds=8).advance(8 * (2**32 - 3) + 5)
    expected = model.stream(105, np.uint64, first=2**32 - 3, rounds=8)[5:]
    assert_array_equal(generator.random_raw(100), expected)
    with pytest.raises(OverflowError, match="counter is exhausted"):
        generator.advance(2**62)
    with pytest.raises(ValueError, match="not be negative"):
        generator.advance(-1)


def test_spawn_gives_the_children_of_split():
    rng = np.random.default_rng(chacha.BitGenerator(SECRET))
    children = rng.spawn(2) + pickle.loads(pickle.dumps(rng)).spawn(1)
    secrets = [child.bit_generator.state["secret"] for child in children]
    assert secrets == [block[:8].tobytes() for block in model.blocks(1, 3)]


@pytest.mark.parametrize(
    ("make", "use"),
    [
        (chacha.BitGenerator, lambda g: np.random.Generator(g).random(7, np.float32)),
        (chacha.Generator, lambda g: g.uniform_(np.empty(7))),
    ],
)
def test_state_and_copies_go_on_with_the_stream_of_a_given_secret(make, use):
    original, restored = make(SECRET, rounds=12), make()
    use(original)
    restored.state = original.state
    clones = [restored, pickle.loads(pickle.dumps(original)), copy.deepcopy(original)]
    expected = use(original)
    for clone in clones:
        assert_array_equal(use(clone), expected)
    assert repr(original) == f"chacha.{make.__name__}(rounds=12)"
    with pytest.raises(ValueError, match="expected a dict with"):
        restored.state = np.random.PCG64().state
    for name in original.state.keys() - {"os_seeded"}:
        for bad in (-1, 2**64, 0.5, None):
            with pytest.raises((TypeError, ValueError), match=rf"\.state: .*{name}"):
                restored.state = original.state | {name: bad}
    assert restored.state == original.state


FORK = """
import os, numpy as np
from frazil import chacha
rngs = [np.random.Generator(b) for b in (chacha.BitGenerator(), chacha.BitGenerator(bytes(32)))]
rngs += rngs[0].spawn(1)
fillers = [chacha.Generator(), chacha.Generator(bytes(32))]
def draw():
    return [r.random() for r in rngs] + [g.uniform_(np.empty(2**20))[-1] for g in fillers]
draw()
if child := os.fork():
    os.waitpid(child, 0)
print(*draw(), flush=True)
os._exit(0)
"""


def test_a_forked_child_repeats_only_streams_with_a_given_secret():
    output = subprocess.check_output([sys.executable, "-c", FORK], text=True, timeout=120)
    child, parent = map(str.split, output.splitlines())
    assert [a == b for a, b in zip(child, parent, strict=True)] == [False, True, False, False, True]


LOCKED_FORK = """
import os, signal, threading, numpy as np
from frazil import chacha
rng, held = np.random.Generator(chacha.BitGenerator(bytes(32))), threading.Event()
def hold():
    with rng.bit_generator.lock:
        held.set()
        threading.Event().wait()
threading.Thread(target=hold, daemon=True).start()
held.wait()
if child := os.fork():
    os.waitpid(child, 0)
else:
    signal.alarm(30)
    print(rng.bytes(4).hex(), flush=True)
os._exit(0)
"""


def test_a_child_forked_while_another_thread_draws_can_draw():
    output = subprocess.check_output([sys.executable, "-c", LOCKED_FORK], text=True, timeout=120)
    assert output.strip() == "76b8e0ad"


class Subclass(chacha.Generator):
    pass


@pytest.mark.parametrize("make", [chacha.BitGenerator, chacha.Generator, Subclass])
def test_multiprocessing_sends_a_new_secret_unless_one_was_given(make):
    near, far = multiprocessing.Pipe()
    fresh, given = make(rounds=12), make(SECRET)
    near.send([fresh, given])
    renewed, same = (generator.state for generator in far.recv())
    assert renewed["secret"] != fresh.state["secret"]
    assert (renewed["rounds"], renewed["os_seeded"], same) == (12, True, given.state)


@pytest.mark.parametrize("make", [chacha.BitGenerator, chacha.Generator])
def test_copies_of_a_generator_seeded_by_the_system_start_afresh(make):
    for original in (make(rounds=12), make(rounds=12).spawn(1)[0]):
        state, pickled = original.state, pickle.dumps(original)
        assert state["secret"] not in pickled
        clones = [*map(pickle.loads, [pickled] * 2), copy.copy(original), copy.deepcopy(original)]
        assert len({g.state["secret"] for g in [original, *clones]}) == 5
        assert {(g.state["rounds"], g.state["os_seeded"]) for g in clones} == {(12, True)}
        clones[0].state = state
        assert clones[0].state == original.state


def test_numpys_generator_is_sent_afresh_by_any_pickler():
    joblib = pytest.importorskip("joblib")
    rng = np.random.Generator(chacha.BitGenerator())
    draws = joblib.Parallel(2, batch_size=1)(joblib.delayed(rng.random)() for _ in range(4))
    assert len({*draws, copy.deepcopy(rng).random(), rng.random()}) == 6


def test_a_spawned_generator_takes_the_place_of_a_call():
    generator, children = chacha.Generator(SECRET), model.blocks(1, 4)[:, :8]
    generator.bits_(np.empty(1, "u4"))
    assert [g.state["secret"] for g in generator.spawn(2)] == [c.tobytes() for c in children[1:3]]
    expected = model.stream(5, secret=children[3].tobytes())
    assert_array_equal(generator.bits_(np.empty(5, "u4")), expected)


SHAPE = (7, 11)
FILLS = [
    ("bits_", (), "uint8", lambda k: jax.random.bits(k, SHAPE, "uint8")),
    ("uniform_", (-1, 2), "float16", lambda k: chacha.uniform(k, SHAPE, "float16", -1, 2)),
    ("uniform_", (), "float32", lambda k: chacha.uniform(k, SHAPE)),
    ("normal_", (), "float32", lambda k: chacha.normal(k, SHAPE)),
    ("normal_", (1, 2), "float32", lambda k: 1 + 2 * chacha.normal(k, SHAPE)),
    ("randint_", (-9, 9), "int16", lambda k: chacha.randint(k, SHAPE, -9, 9, "int16")),
    ("bernoulli_", (0.3,), "bool", lambda k: chacha.bernoulli(k, 0.3, SHAPE)),
    ("poisson_", (30,), "int64", lambda k: chacha.poisson(k, 30, SHAPE)),
    ("discrete_gaussian_", (5,), "int32", lambda k: chacha.discrete_gaussian(k, 5, SHAPE)),
    ("discrete_laplace_", (5,), "int32", lambda k: chacha.discrete_laplace(k, 5, SHAPE)),
    (
        "add_gaussian_noise_",
        (0.1,),
        "float32",
        lambda k: chacha.add_gaussian_noise(k, jnp.ones(SHAPE), 0.1),
    ),
    (
        "add_laplace_noise_",
        (99,),
        "int8",
        lambda k: chacha.add_laplace_noise(k, jnp.ones(SHAPE, "int8"), 99),
    ),
]


@pytest.fixture(params=["numpy", "torch", "torch-cuda", "cupy"])
def library(request):
    """Functions that copy a NumPy array to the library, and back."""
    if request.param == "numpy":
        return np.copy, np.asarray
    if request.param != "torch":
        request.getfixturevalue("gpu")
    if request.param == "cupy":
        cupy = pytest.importorskip("cupy")
        return cupy.array, cupy.asnumpy
    torch = pytest.importorskip("torch")
    device = "cpu" if request.param == "torch" else "cuda"
    return lambda x: torch.tensor(x, device=device), lambda x: x.cpu().numpy()


def test_call_i_is_the_jax_sampler_on_child_i(key, library):
    there, back = library
    generator = chacha.Generator(SECRET)
    for (name, args, dtype, sampler), child in zip(FILLS, jax.random.split(key, 12), strict=True):
        array = there(np.ones(SHAPE, dtype))
        assert getattr(generator, name)(array, *args) is array
        tolerance = 2e-6 * (name == "normal_")  # The two may run on different devices.
        assert_allclose(back(array), sampler(child), rtol=tolerance, atol=tolerance, err_msg=name)


def test_views_are_filled_in_c_order_and_their_neighbours_kept(library):
    there, back = library
    for view in (lambda x: x[1:-1], lambda x: x[3:4003:2], lambda x: x[:4000].reshape(50, 80).T):
        array, expected = there(np.zeros(4098, np.float32)), np.zeros(4098, np.float32)
        chacha.Generator(SECRET).uniform_(view(array))
        values = model.uniform(view(expected).size, secret=model.blocks(1, 1)[0, :8].tobytes())
        view(expected)[...] = values.reshape(view(expected).shape)
        assert_array_equal(back(array), expected)
    assert back(chacha.Generator().normal_(there(np.zeros((0, 3))))).shape == (0, 3)


def test_overlapping_windows_are_refused():
    windows = np.lib.stride_tricks.sliding_window_view(np.zeros(9), 3, writeable=True)
    generator = chacha.Generator(SECRET)
    for view in (windows, windows[::2], windows[::-1].T):
        with pytest.raises(ValueError, match="overlap"):
            generator.add_gaussian_noise_(view, 1.0)
    assert len(np.unique(generator.add_gaussian_noise_(windows[::3, ::-2], 1.0))) == 6


@pytest.mark.parametrize("hard", [False, True])
def test_a_masked_view_keeps_its_mask_and_is_noised_under_it(hard):
    array = np.ma.array(np.zeros((3, 3)), mask=np.eye(3), hard_mask=hard)
    chacha.Generator(SECRET).add_laplace_noise_(array.T, 1.0)
    assert_array_equal(array.mask, np.eye(3))
    assert array.data.all()


def test_numpy_arrays_of_the_other_byte_order():
    native, swapped = (chacha.Generator(SECRET).normal_(np.zeros(9, t)) for t in ("<f8", ">f8"))
    assert_array_equal(native, swapped)


def test_threads_never_share_values():
    generator = chacha.Generator(SECRET)
    with ThreadPoolExecutor(4) as pool:
        values = set(pool.map(lambda _: generator.bits_(np.empty(99, "u8"))[0], range(400)))
    assert len(values) == 400


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g: g.normal_(jnp.zeros(3)), TypeError, "NumPy, torch or CuPy"),
        (lambda g: g.add_laplace_noise_(np.ones(3).sum(), 1), TypeError, r"np\.array\(x\)"),
        (lambda g: g.normal_(np.zeros(3, int)), TypeError, "got int64"),
        (lambda g: g.normal_(np.frombuffer(bytes(8))), ValueError, "read-only"),
        (lambda g: g.normal_(np.zeros(3), 0, -1), ValueError, "std=-1.0"),
        (lambda g: g.normal_(np.zeros(3), np.zeros(3)), TypeError, "scalar numbers"),
        (lambda g: g.uniform_(np.zeros(3, jnp.bfloat16), 0, 3.4e38), ValueError, "in bfloat16"),
        (lambda g: g.randint_(np.zeros(3, "i1"), 0, 200), ValueError, "fit int8"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=rf"chacha\.Generator\.\w+: .*{message}"):
        call(chacha.Generator())


def test_torch_autograd_is_respected():
    torch = pytest.importorskip("torch")
    generator, weight = chacha.Generator(), torch.ones(3, dtype=torch.bfloat16, requires_grad=True)
    loss = (weight * weight).sum()
    with pytest.raises(ValueError, match="no_grad"):
        generator.normal_(weight)
    with torch.no_grad():
        generator.normal_(weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(ValueError, match="broadcast"):
        generator.normal_(torch.zeros(1).expand(3))
    with pytest.raises(ValueError, match="overlap"):
        generator.normal_(torch.zeros(5).unfold(0, 3, 1))
    with pytest.raises(ValueError, match=r"torch\.func.*outside"):
        torch.func.grad(lambda x: x * generator.normal_(torch.empty(())))(torch.ones(()))
