"""The FFI targets and the bindings, called directly: bad arguments raise, and never crash."""

import math
import random
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from frazil.fft import Grid, _backend, _kernels, _native

REFUSAL = (jax.errors.JaxRuntimeError, ValueError)
# Given to one buffer of a single-precision call, each of these is wrong.
DTYPES = [bool, jnp.uint4, jnp.bfloat16, "i4", "i8", "f2", "f8", "c16"]
WILD = [0, -2, -(2**63), 2**63 - 1, 2**32 + 1, 2**32 - 1, 2**62, 977]


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    if request.param == "gpu":
        request.getfixturevalue("gpu")
    _backend._register("cpu")
    with jax.default_device(jax.devices(request.param)[0]):
        yield request.param


def call(target, results, operands, attributes, aliases=None):
    likes = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results]
    function = jax.ffi.ffi_call(target, likes, input_output_aliases=aliases, has_side_effect=True)
    return np.asarray(function(*operands, **attributes)[0])


def good_pass(name, noise):
    """A call of length 64, with what NumPy gives in the place of its result."""
    x, values = noise((2, 64, 3), np.complex64), noise((1, 64, 1, 3), np.float32)
    rows, spectrum = x[..., 0].real, np.fft.fft(x, axis=1)
    y, x, inner, sign, more = {
        "complex": (spectrum, x, 3, -1, []),
        "fused": (64 * np.fft.ifft(spectrum * values[:, :, 0], axis=1), x, 3, -1, [values]),
        "to_half": (np.fft.rfft(rows), rows, 1, -1, []),
        "to_real": (64 * rows, np.fft.rfft(rows), 1, 1, []),
    }[name]
    y, x = (a.astype("c8" if np.iscomplexobj(a) else "f4").reshape(1, -1) for a in (y, x))
    numbers = {"outer": 2, "length": 64, "inner": inner, "sign": sign, "pitch": inner}
    attributes = {name: np.int64(n) for name, n in numbers.items()}
    attributes |= {"scale": np.float64(1), "edge": np.float64(1), "reciprocal": np.False_}
    return "frazil_fft_pass", [y], [x, *more], attributes


def good_cufft(name, noise):
    x = noise((2, 6, 10, 1), np.complex64)
    half = np.fft.rfftn(x.real, axes=(1, 2)).astype("c8")
    results, operand, sign = {
        "complex": ([np.fft.fftn(x, axes=(1, 2)).astype("c8")], x, -1),
        "to_half": ([half], x.real, -1),
        "to_real": ([60 * x.real, half], half, 1),
    }[name]
    return "frazil_fft_cufft", results, [operand], {"sign": np.int64(sign)}


def spoil(rng, target, results, operands, attributes):
    """The call with one thing wrong."""
    results, operands, attributes = list(results), list(operands), dict(attributes)
    arrays, at = rng.choice([(results, 0), (operands, 0), (operands, -1)])
    shape, dtype = arrays[at].shape, arrays[at].dtype
    read = ["outer", "length", "inner", "sign", *["pitch"] * (len(operands) > 1)]
    name = rng.choice([name for name in read if name in attributes])
    match rng.choice(["dtype", "shape", "shape", "number", "number", "attribute", "operands"]):
        case "dtype":
            arrays[at] = np.zeros(shape, rng.choice(DTYPES))
        case "shape":
            shapes = [(), (*shape, 1), shape[1:], (*shape[:-1], shape[-1] + 1), (0, *shape[1:])]
            shapes += [(shape[0], shape[1] // 2, *shape[2:]), (2**40, 0, *shape[2:])]
            arrays[at] = np.zeros(rng.choice(shapes), dtype)
        case "number":
            attributes[name] = np.int64(rng.choice(WILD))
        case "attribute":
            attributes[name] = rng.choice([np.float32(7), np.int32(7), "one", np.ones(2, "i8")])
        case "operands":
            operands = rng.choice([[], [*operands, operands[-1]]])
    return target, results, operands, attributes


@pytest.mark.parametrize("name", ["complex", "fused", "to_half", "to_real"])
def test_a_pass_with_one_thing_wrong_is_refused(noise, close, name):
    good, rng = good_pass(name, noise), random.Random(name)
    _backend._register("cpu")
    with jax.default_device(jax.devices("cpu")[0]):
        for _ in range(25):
            with pytest.raises(REFUSAL, match="INVALID_ARGUMENT"):
                call(*spoil(rng, *good))
        close(call(*good), good[1][0])


def test_a_call_of_the_cuda_kernels_with_one_thing_wrong_is_refused(gpu, noise, close):
    x, m = noise((1, 2, 12, 10), np.float32), noise((1, 12, 6), np.float32)
    y = (120 * np.fft.irfft2(np.fft.rfft2(x) * m)).astype("f4")
    words = _kernels.Transform("to_half", (12, 10), -1, 1).encode(x, x, m)
    scratch = np.zeros(_native.plan_kernels(words).scratch_bytes, np.uint8)
    good = {"transform": np.array(words), "part": "whole", "scale": 1.0, "edge": 1.0}
    for results, operands, changes in [
        ([y], [x, m], {}),
        ([y, scratch[1:]], [x, m], {}),
        ([y[..., 1:], scratch], [x, m], {}),
        ([y.astype("c8"), scratch], [x, m], {}),
        ([y, scratch], [x], {}),
        ([y, scratch], [x[:, :1], m], {}),
        ([y, scratch], [x.astype("f8"), m], {}),
        ([y, scratch], [x, m[:, 1:]], {}),
        ([y, scratch], [x, m.astype("i4")], {}),
        ([y, scratch], [x, m], {"part": "tail"}),
        ([y, scratch], [x, m], {"part": "some"}),
        ([y, scratch], [x, m], {"transform": np.array(words[1:])}),
    ]:
        with pytest.raises(REFUSAL, match="INVALID_ARGUMENT"):
            call("frazil_fft_kernels", results, operands, good | changes)
    close(call("frazil_fft_kernels", [y, scratch], [x, m], good), y)


def test_a_transform_with_wild_numbers_is_refused_or_planned():
    rng, refused = random.Random(0), 0
    for _ in range(1000):
        shape = tuple(rng.choices([1, 6, 64, 5000], k=rng.choice([1, 2, 3])))
        x = jax.ShapeDtypeStruct((1, 2, *shape), np.complex64)
        values = rng.choice([None, jax.ShapeDtypeStruct((1, *shape), np.float32)])
        words = _kernels.Transform("complex", shape, -1, 1).encode(x, x, values)
        words[rng.randrange(len(words))] = rng.choice([*WILD, 1, 2, 3])
        try:
            program = _native.plan_kernels(words[: rng.choice([None] * 9 + [0, 16])])
        except ValueError:
            refused += 1
            continue
        for launch in program.launches if program else []:
            assert 0 < launch.blocks < 2**31
    assert 500 < refused < 1000


@pytest.mark.parametrize("name", ["complex", "to_half", "to_real"])
def test_a_cufft_call_with_one_thing_wrong_is_refused(gpu, noise, close, name):
    good, rng = good_cufft(name, noise), random.Random(name)
    for _ in range(25):
        target, results, operands, attributes = spoil(rng, *good)
        aliased = len(results) > 1 and len(operands) > 0
        results[1:] = operands[:aliased]
        with pytest.raises(REFUSAL, match="INVALID_ARGUMENT"):
            call(target, results, operands, attributes, {0: 1} if aliased else None)
    close(call(*good, {0: 1} if name == "to_real" else None), good[1][0])


def test_cufft_overwrites_no_input_without_xla_knowing(gpu, noise):
    target, results, operands, attributes = good_cufft("to_real", noise)
    with pytest.raises(REFUSAL, match="alias of the input"):
        call(target, results, operands, attributes)
    with pytest.raises(REFUSAL, match="a second result"):
        call(target, results[:1], operands, attributes)


def test_threads_call_one_handler_at_once(device, noise, close):
    # One length has a CUDA kernel, and the other a cuFFT plan that all the threads share.
    grid = Grid((512, 330), backend="cufft" if device == "gpu" else "xla")
    fields = [noise(grid.shape, np.float32) for _ in range(16)]
    step = jax.jit(grid.rfft).lower(fields[0]).compile()
    with ThreadPoolExecutor(8) as pool:
        spectra = list(pool.map(lambda x: np.asarray(step(x)), fields))
    for x, spectrum in zip(fields, spectra, strict=True):
        close(spectrum, np.fft.rfftn(x.astype(float)))


def test_the_layout_bindings_answer_rightly_or_raise():
    rng, answered = random.Random(0), 0
    numbers = [1, 1, 2, 3, 8, 1000] * 3 + [*WILD, 2**63, 0.5, None]

    def ask(function, *arguments):
        nonlocal answered
        try:
            answer = function(*arguments)
        except (TypeError, ValueError):
            return []
        answered += 1
        return [answer]

    for _ in range(3000):
        a, b = rng.choices(numbers, k=2)
        shape = rng.choices(numbers, k=rng.choice([0, 1, 2, 3, 3, 3, 4]))
        for block in ask(_native.block_length, a, b):
            assert block == -(-a // b) > 0
        for block in ask(_native.pencil_block, shape, (a, b), 0):
            assert block == [-(-n // p) for n, p in zip(shape, (1, a, b), strict=False)]
        for exchanges in ask(_native.exchanges, shape, (a, b)):
            assert len(shape) in (2, 3)
            assert all(cells * a * b >= math.prod(shape) > 0 for _, cells in exchanges)
        for grids in ask(_native.process_grids, len(shape), a):
            assert {p * q for p, q in grids} == {a}
        for smooth in ask(_native.is_smooth, a):
            assert smooth == (a > 0 and 210**64 % a == 0)
    assert answered > 5000
