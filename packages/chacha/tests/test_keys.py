"""A ChaCha key is a first-class JAX key, and stays secret."""

import hashlib
import pickle
import subprocess
import sys
from functools import partial

import chacha_model as model
import jax
import numpy as np
import pytest
from jax.random import bits, key_data, split
from numpy.testing import assert_allclose, assert_array_equal

from frazil import chacha
from frazil.chacha import _jax_private


def test_key_data_is_the_secret():
    secret = bytes(range(100, 132))
    for form in (secret, bytearray(secret), memoryview(secret)):
        assert np.asarray(key_data(chacha.key(form))).tobytes() == secret
    assert key_data(chacha.insecure_key(2**32 + 42)).tolist() == [42, 1, 0, 0, 0, 0, 0, 0]
    assert (key_data(chacha.key()) != key_data(chacha.key())).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: chacha.key(987654), TypeError, "integer seed.*insecure_key"),
        (lambda: chacha.key(np.int64(987654)), TypeError, "integer seed"),
        (lambda: chacha.key(b"987654"), ValueError, "exactly 32 bytes, got 6"),
        (lambda: chacha.key("987654".ljust(32)), TypeError, "32 bytes, got str"),
        (lambda: chacha.key(None, b"987654"), TypeError, "8, 12 or 20"),
        (lambda: chacha.key(rounds=10), ValueError, "8, 12 or 20, got 10"),
        (lambda: chacha.insecure_key(-987654), ValueError, "negative"),
        (lambda: chacha.insecure_key(b"987654"), TypeError, "Python integer"),
        (lambda: jax.random.key(987654, impl="chacha20"), TypeError, r"chacha\.key\(\)"),
        (lambda: chacha.normal(jax.random.key(987654)), TypeError, "key from chacha.key.*fry"),
        (lambda: chacha.normal(b"987654"), TypeError, "key from chacha.key.*bytes"),
        (lambda: chacha.normal(split(chacha.key())), ValueError, "one key.*vmap"),
        (lambda: chacha.Generator(987654), TypeError, "Generator: an integer seed"),
        (lambda: chacha.BitGenerator(b"987654"), ValueError, "BitGenerator.*got 6"),
        (lambda: chacha.fold_in(chacha.key(), 987654.0), TypeError, "integer or bytes, got float"),
        (lambda: jax.jit(chacha.fold_in)(chacha.key(), 0.1), TypeError, "got float32"),
        (lambda: chacha.fold_in(chacha.key(), "987654"), TypeError, "encode text"),
        (lambda: chacha.fold_in(chacha.key(), 2**64), ValueError, "65 bits"),
        (lambda: chacha.fold_in(chacha.key(), np.arange(2)), ValueError, "scalar.*vmap"),
        (lambda: jax.jit(chacha.key)(), RuntimeError, "tracing.*pass it in"),
    ],
)
def test_errors_name_the_cause_and_not_the_secret(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert "987654" not in str(caught.value)


@pytest.mark.parametrize("number", [0, 7, 2**32 - 1, 2**32, 2**32 + 7, 2**64 - 1, -1, -(2**63)])
def test_fold_in_takes_64_bits(key, x64, number):
    expected = model.blocks(2 + ((number < 0) << 32), 1, number % 2**64)[0, :8]
    assert_array_equal(key_data(chacha.fold_in(key, number)), expected)
    for dtype in map(np.dtype, ("int8", "int32", "uint32", "int64", "uint64")):
        if np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
            for fold_in in (chacha.fold_in, jax.jit(chacha.fold_in)):
                assert_array_equal(key_data(fold_in(key, dtype.type(number))), expected)
    if 0 <= number < 2**32:
        assert chacha.fold_in(key, number) == jax.random.fold_in(key, number)


def test_fold_in_keeps_numpys_64_bits_and_the_keys_rounds():
    key = chacha.key(model.SECRET, rounds=8)
    child = chacha.fold_in(key, np.int64(2**40))
    assert child.dtype == key.dtype
    assert_array_equal(key_data(child), model.blocks(2, 1, 2**40, rounds=8)[0, :8])


@pytest.mark.parametrize("data", [b"", b"\0", b"user 17", bytes(1000)])
def test_fold_in_takes_bytes(key, data):
    secret = model.SECRET
    for page, counter in enumerate(np.frombuffer(hashlib.sha256(data).digest(), "<u8"), 2):
        secret = model.blocks(2 + (page << 32), 1, counter, secret=secret)[0, :8].tobytes()
    assert chacha.fold_in(key, data) == chacha.key(secret)


def test_printing_hides_our_keys_only():
    key = chacha.insecure_key(987654)
    for text in (repr(key), str(key), f"{key}", repr({"keys": key[None]})):
        assert "chacha20" in text
        assert "987654" not in text
    assert "987654" in repr(jax.random.key(987654))


def test_a_key_passed_as_an_argument_stays_out_of_the_program():
    lowered = jax.jit(chacha.normal).lower(chacha.insecure_key(987654))
    assert "987654" not in lowered.as_text()


def test_unknown_internals_give_a_warning(monkeypatch):
    monkeypatch.setattr(_jax_private, "_prng_module", object)
    with pytest.warns(RuntimeWarning, match="orbax cannot restore"):
        assert _jax_private.complete("spec") == "spec"
    with pytest.warns(RuntimeWarning, match="shows its secret"):
        _jax_private.hide_in_repr([])


def test_scan_equals_a_loop(key):
    def step(key, _):
        key, sub = split(key)
        return key, chacha.normal(sub, (3,))

    scanned = jax.lax.scan(step, key, length=4)[1]
    for row in scanned:
        key, expected = step(key, None)
        assert_array_equal(row, expected)


def test_grad_through_scan_and_remat(key):
    @jax.checkpoint
    def step(total, key):
        return total * chacha.normal(key) + jax.random.uniform(key), None

    keys = split(key, 3)
    slope = jax.grad(lambda x: jax.lax.scan(step, x, keys)[0])(1.0)
    assert_allclose(slope, np.prod(jax.vmap(chacha.normal)(keys)), rtol=1e-6)


@pytest.mark.parametrize(
    "use",
    [
        chacha.normal,
        jax.jit(lambda k: chacha.add_gaussian_noise(k, [1.0, 2.0], 1.0)),
        lambda k: jax.grad(lambda x: chacha.uniform(k, maxval=x))(2.0),
    ],
)
def test_jaxs_reuse_checker_sees_our_samplers(key, use):
    with jax.debug_key_reuse(True):
        jax.jit(lambda k: [use(child) for child in split(k)]).trace(key)
        with pytest.raises(jax.errors.KeyReuseError):
            jax.jit(lambda k: (use(k), use(k))).trace(key)


def test_jax_random_samplers_take_the_key(key):
    assert sorted(jax.random.permutation(key, 100).tolist()) == list(range(100))
    assert_allclose(jax.random.gamma(key, 3.0, (4000,)).mean(), 3, atol=0.15)
    assert_allclose(jax.random.normal(key, (4000,)).std(), 1, atol=0.05)


@pytest.mark.parametrize("shape", [(), (0,), (3, 7), (6000,)])
@pytest.mark.parametrize("log_space", [False, True])
def test_gamma_equals_jaxs_own(key, shape, log_space):
    one = partial(jax.random.gamma.__globals__["_gamma_one"], log_space=log_space)
    # Near 1, the most proposals fail: more than one round of gathering takes.
    alpha = np.resize(np.float32([1, 1.01, 0.02, 1, 1.0, 1e-3, 30, np.nan, 1, 1]), shape)
    sampler = jax.random.loggamma if log_space else jax.random.gamma
    expected = jax.jit(jax.vmap(one))(split(key, alpha.size), alpha.ravel()).reshape(shape)
    assert_allclose(sampler(key, alpha), expected, rtol=1e-5, atol=1e-6)
    both = jax.vmap(sampler, (0, None))(jax.numpy.stack([split(key)[0], key]), alpha)
    assert_allclose(both[1], expected, rtol=1e-5, atol=1e-6)


def test_a_key_restored_in_a_fresh_process_goes_on_with_its_stream():
    key = split(chacha.key(rounds=12))[1]
    assert pickle.loads(pickle.dumps(key)).dtype == key.dtype
    code = "import jax, pickle, sys; print(jax.random.bits(pickle.load(sys.stdin.buffer), (4,)))"
    output = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(key))
    assert output.decode().strip() == str(bits(key, (4,)))


def test_backend_names_the_kernels(backend):
    assert chacha.backend() == ("cuda" if backend == "gpu" else backend)


def test_asking_for_a_missing_gpu_says_why():
    if jax.default_backend() == "gpu":
        pytest.skip("there is a GPU")
    with pytest.raises(RuntimeError, match=r"frazil\.chacha cannot use a GPU: .+\. .+"):
        chacha.backend("gpu")
