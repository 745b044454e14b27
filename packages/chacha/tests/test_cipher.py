import chacha_model as model
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from frazil import chacha

SECRET = model.SECRET
DATA = np.random.default_rng(0).bytes(20_001)


@pytest.mark.parametrize("length", [8, 12, 24])
def test_against_pycryptodome(length):
    peer = pytest.importorskip("Crypto.Cipher.ChaCha20")
    nonce = bytes(range(50, 50 + length))
    for counter in (0, 1, 2**32 - 3 if length == 8 else 2**32 - 400):
        cipher = peer.new(key=SECRET, nonce=nonce)
        cipher.seek(64 * counter)
        assert chacha.stream_xor(SECRET, nonce, DATA, counter) == cipher.encrypt(DATA)


def test_8_byte_nonces_carry_and_12_byte_nonces_stop(backend):
    for j in range(1, 34):
        counter = 2**32 - j
        expected = model.stream(64 * 40 - 1, np.uint8, domain=7, first=counter)
        nonce = (7).to_bytes(8, "little")
        for zeros in (np.zeros_like(expected), jnp.zeros_like(expected)):
            assert_array_equal(chacha.stream_xor(SECRET, nonce, zeros, counter), expected)
        last = chacha.stream_xor(SECRET, bytes(4) + nonce, bytes(64 * j), counter)
        assert last == expected[: 64 * j].tobytes()
        with pytest.raises(OverflowError, match="32-bit counter is exhausted"):
            chacha.stream_xor(SECRET, bytes(12), bytes(64 * j + 1), counter)


def test_the_result_is_of_the_same_kind_as_the_data():
    nonce, table = bytes(24), np.frombuffer(DATA[:600], np.uint8).reshape(20, 30).T
    expected = np.frombuffer(chacha.stream_xor(SECRET, nonce, table.tobytes()), np.uint8)
    expected = expected.reshape(30, 20)
    assert_array_equal(chacha.stream_xor(SECRET, nonce, table), expected, strict=True)
    assert_array_equal(jax.jit(lambda x: chacha.stream_xor(SECRET, nonce, x))(table), expected)
    assert chacha.stream_xor(SECRET, nonce, bytearray()) == b""


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((SECRET[:16], bytes(12), b""), ValueError, "32 bytes, got 16"),
        ((None, bytes(12), b""), TypeError, "32 bytes, got NoneType"),
        ((SECRET, bytes(16), b""), ValueError, "8, 12 or 24 bytes, got 16"),
        ((SECRET, 12, b""), TypeError, "nonce.*got int"),
        ((SECRET, bytes(12), "text"), TypeError, "got str; encode"),
        ((SECRET, bytes(12), np.zeros(3)), TypeError, "float64"),
        ((SECRET, bytes(12), b"", -1), ValueError, "got -1"),
        ((SECRET, bytes(12), b"", 2**32), ValueError, r"2\*\*32"),
        ((SECRET, bytes(24), bytes(65), 2**32 - 1), OverflowError, "32-bit counter is exhausted"),
        ((SECRET, bytes(8), bytes(65), 2**64 - 1), OverflowError, "64-bit counter is exhausted"),
    ],
)
def test_bad_arguments(args, error, message):
    with pytest.raises(error, match=rf"chacha\.stream_xor: .*{message}"):
        chacha.stream_xor(*args)
