"""frazil.chacha.compat against recorded outputs of jax-chacha-prng 1.4.3."""

import builtins
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from frazil.chacha.compat import cipher, defs, random

CASES = json.loads(Path(__file__).with_name("compat_vectors.json").read_bytes())["cases"]
SEEDS = {
    "int": int,
    "bytes": bytes.fromhex,
    "jnp_u32": lambda value: jnp.array(value, np.uint32),
    "np_int64": np.int64,
}
STEPS = {
    "split": lambda key, num, index: random.split(key, num)[index],
    "fold_in": random.fold_in,
    "set_counter": cipher.set_counter,
}


def decode(array):
    dtype = jnp.dtype(array["dtype"])
    patterns = np.array([int(x, 16) for x in array["hex"].split()], f"u{dtype.itemsize}")
    return patterns.view(dtype).reshape(array["shape"])


def run_random(op, seed, path=(), **inputs):
    key = random.PRNGKey(SEEDS[seed["type"]](seed["value"]))
    for step, *args in path:
        key = STEPS[step](key, *args)
    return key if op == "key" else getattr(random, op)(key, **inputs)


def run_cipher(op, key, iv, counter, message="", as_arrays=False):
    key, iv, message = map(bytes.fromhex, (key, iv, message))
    if as_arrays:
        key, iv = (jnp.array(np.frombuffer(x, "<u4")) for x in (key, iv))
    state = cipher.setup_state(key, iv, counter)
    if op == "setup_state":
        return state
    args = (state,) if op == "encrypt" else (key, iv, counter)
    ciphertext, after = getattr(cipher, op)(message, *args)
    assert getattr(cipher, op.replace("en", "de", 1))(ciphertext, *args)[0] == message
    return ciphertext, after


def run(op, inputs):
    if op == "serialize":
        words = jnp.array(inputs["words"], np.uint32).reshape(inputs["shape"])
        return cipher.serialize(words, inputs["dtype"])
    return (run_random if "seed" in inputs else run_cipher)(op, **inputs)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_recorded_outputs(case, strict):
    if "raises" in case:
        with pytest.raises(getattr(builtins, case["raises"])):
            run(case["op"], case["inputs"])
        return
    with jax.enable_x64(case["x64"]):
        result, expected = run(case["op"], case["inputs"]), case["output"]
    if "ciphertext" in expected:
        assert result[0].hex() == expected["ciphertext"]
        after = decode(expected["state"]) if "state" in expected else expected["counter"]
        assert_array_equal(result[1], after)
    elif "minval" in case["inputs"]:  # A compiler may or may not fuse the multiply and the add.
        assert_allclose(result, decode(expected), rtol=0, atol=4 * jnp.finfo(result.dtype).eps)
    else:
        assert_array_equal(np.asarray(result), decode(expected), strict=True)


def test_the_counter_wraps_on_every_back_end(backend):
    key = cipher.set_counter(random.PRNGKey(1), 2**32 - 5)
    words = random.random_bits(key, 32, (40, 16))
    assert_array_equal(words[5:], random.random_bits(random.PRNGKey(1), 32, (35, 16)))


def test_accessors():
    state = cipher.setup_state(bytes(defs.ChaChaKeySizeInBytes), bytes(12), 2**32 - 2)
    state = cipher.increase_counter(cipher.increment_counter(state), 3)
    state = cipher.set_nonce(state, jnp.array([4, 5, 6], np.uint32))
    assert (cipher.get_counter(state), cipher.get_nonce(state).tolist()) == (2, [4, 5, 6])
    assert isinstance(state, random.RNGState)
    with pytest.raises(ValueError, match=r"key must be 16 or 32 bytes.*got 31 bytes"):
        cipher.setup_state(bytes(31), bytes(12), 0)


def test_under_jit_and_vmap():
    def noise(key, data):
        return random.uniform(random.fold_in(key, data), (5,))

    keys = random.split(random.PRNGKey(7), 3)
    expected = [noise(key, i) for i, key in enumerate(keys)]
    assert_array_equal(jax.jit(jax.vmap(noise))(keys, jnp.arange(3)), expected)
