"""The stored format: bits, split and fold_in, on every back end."""

import os

import chacha_model as model
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.random import bits, fold_in, key_data, split
from numpy.testing import assert_array_equal

from frazil import chacha
from frazil.chacha import _portable
from frazil.chacha._native import Kind, Source
from frazil.chacha._primitive import draw
from frazil.chacha._spec import Spec

pytestmark = pytest.mark.usefixtures("strict")


def test_bits_are_openssl_chacha20(key):
    ciphers = pytest.importorskip("cryptography.hazmat.primitives.ciphers")
    cipher = ciphers.Cipher(ciphers.algorithms.ChaCha20(model.SECRET, bytes(16)), None)
    expected = cipher.encryptor().update(bytes(3_000_001))
    assert np.asarray(bits(key, (len(expected),), "uint8")).tobytes() == expected
    assert model.stream(5000, np.uint8).tobytes() == expected[:5000]


@pytest.mark.parametrize("rounds", [8, 12, 20])
def test_the_model_is_randomgen_chacha(rounds):
    randomgen = pytest.importorskip("randomgen")
    peer = randomgen.ChaCha(key=int.from_bytes(model.SECRET, "little"), rounds=rounds)
    assert_array_equal(model.stream(300, np.uint64, rounds=rounds), peer.random_raw(300))


def test_the_zero_key_gives_rfc_8439_vector_a1():
    head = np.asarray(bits(chacha.insecure_key(0), (16,), "uint8")).tobytes()
    assert head.hex() == "76b8e0ada0f13d90405d6ae55386bd28"


@pytest.mark.parametrize("rounds", [8, 12, 20])
def test_bits_split_and_fold_in(backend, rounds):
    key = chacha.key(model.SECRET, rounds=rounds)
    assert_array_equal(bits(key, (200_003,)), model.stream(200_003, rounds=rounds))
    children = model.blocks(1, 70, rounds=rounds)[:, :8]
    assert_array_equal(key_data(split(key, (7, 10))), children.reshape(7, 10, 8))
    for data in (0, 1, 2**32 - 1):
        assert_array_equal(key_data(fold_in(key, data)), model.blocks(2, 1, data, rounds)[0, :8])


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64"])
def test_widths_and_shapes(backend, key, x64, dtype):
    for shape in [(), (0, 3), (3, 5, 7), (1024,)]:
        expected = model.stream(np.prod(shape, dtype=int), dtype).reshape(shape)
        assert_array_equal(bits(key, shape, dtype), expected, strict=True)


@pytest.mark.parametrize(("count", "dtype"), [(3, "u1"), (16, "u4"), (48, "u4"), (1001, "u2")])
def test_vmapped_keys(backend, key, count, dtype):
    keys = split(key, 70)
    expected = [model.stream(count, dtype, secret=k.tobytes()) for k in np.asarray(key_data(keys))]
    assert_array_equal(jax.vmap(lambda k: bits(k, (count,), dtype))(keys), expected)


def test_fold_in_broadcasts_under_vmap(backend, key):
    keys, data = split(key, 3), jnp.array([7, 0, 2**31, 9, 7], np.uint32)
    table = jax.vmap(lambda d: jax.vmap(lambda k: fold_in(k, d))(keys), out_axes=1)(data)
    expected = [
        [model.blocks(2, 1, d, secret=k.tobytes())[0, :8] for d in data.tolist()]
        for k in np.asarray(key_data(keys))
    ]
    assert_array_equal(key_data(table), expected)


@pytest.mark.parametrize("first", [5, 16 * (2**32 - 20), 16 * 2**32 - 7])
def test_a_draw_may_start_anywhere(backend, key, first):
    spec = Spec(Kind.bits, (1000,), np.dtype("uint32"), first=first)
    expected = model.stream(1016, first=first // 16)[first % 16 :][:1000]
    assert_array_equal(draw(spec, None, key), expected)


@pytest.mark.parametrize("first", [0, 2**32 - 21])
def test_long_rows_of_children(backend, key, first):
    parents = key_data(split(key, 3))
    spec = Spec(Kind.split, (333, 8), np.dtype("uint32"), first=8 * first)
    expected = [model.blocks(1, 333, first, secret=k.tobytes())[:, :8] for k in np.asarray(parents)]
    assert_array_equal(jax.vmap(lambda k: draw(spec, None, k))(parents), expected)


def test_a_million_chained_splits_never_repeat_or_keep_a_word(cpu):
    def step(key, _):
        child = split(key)[1]
        return child, key_data(child)

    chain = np.asarray(jax.lax.scan(step, chacha.insecure_key(1), length=10**6)[1])
    assert len(np.unique(chain[:, :2].copy().view(np.uint64))) == 10**6
    # Of 64 million pairs of a parent's and a child's word, chance makes 0.015 equal.
    assert (chain[1:, :, None] == chain[:-1, None, :]).sum() <= 1


def test_split_fold_in_and_the_stream_share_nothing(key):
    folded = jax.vmap(lambda d: fold_in(key, d))(jnp.arange(4096))
    parts = [key_data(key), key_data(split(key, 4096)), key_data(folded), bits(key, (65536,))]
    pairs = np.concatenate([np.asarray(part).ravel().view(np.uint64) for part in parts])
    assert len(np.unique(pairs)) == len(pairs)


def test_one_call_of_more_than_2_to_the_32_elements(x64):
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 12 * 2**30:
        pytest.skip("needs 4 GiB to spare")
    out = bits(chacha.key(model.SECRET, rounds=8), (2**32 + 1001,), "uint8")
    for start in (0, 2**31 - 512, 2**32 - 64):
        expected = model.stream(1065, np.uint8, first=start // 64, rounds=8)
        assert_array_equal(jax.lax.slice(out, (start,), (start + 1065,)), expected)


@pytest.mark.parametrize(
    "spec",
    [
        Spec(Kind.bits, (3, 23), np.dtype("uint8"), 12),
        Spec(Kind.bits, (37,), np.dtype("uint64"), source=Source.state64),
        Spec(Kind.bits, (70,), np.dtype("uint32"), source=Source.state32),
        Spec(Kind.split, (3, 8), np.dtype("uint32")),
        Spec(Kind.fold_in, (8,), np.dtype("uint32"), positioned=True),
        Spec(Kind.uniform, (99,), np.dtype("float32")),
        Spec(Kind.normal, (999,), np.dtype("float32")),
    ],
    ids=str,
)
def test_the_lowering_for_other_platforms_agrees(cpu, x64, spec):
    words = model.blocks(9, 1)[0]
    words[12] = 2**32 - 2
    operands = [words[:8] if spec.source == Source.key else words]
    operands += [np.uint32(2**32 - 1)] * spec.positioned
    portable = jax.jit(lambda *x: _portable.draw(*x, spec=spec))(*operands)
    check = assert_array_equal if spec.kind != Kind.normal else np.testing.assert_array_almost_equal
    check(portable, draw(spec, None, *operands), *[5] * (spec.kind == Kind.normal))


def test_a_tpu_program_has_no_custom_call_or_says_what_is_missing(key):
    def lower(function):
        return jax.jit(function).trace(key).lower(lowering_platforms=("tpu",)).as_text()

    assert "custom_call" not in lower(lambda k: jax.vmap(chacha.normal)(split(fold_in(k, 1))))
    with pytest.raises(NotImplementedError, match=r"chacha\.poisson .* needs a CPU or a GPU"):
        lower(lambda k: chacha.poisson(k, 3.0))
