"""ChaCha20 as a stream cipher."""

import operator
import struct
from functools import partial
from typing import Any, overload

import jax
import numpy as np
from numpy.typing import NDArray

from . import _native
from ._native import Kind, Source
from ._primitive import draw
from ._secrets import SIGMA, Secret, secret_words
from ._spec import Spec

_NAME = "chacha.stream_xor"


def _state(secret: Any, nonce: Any, counter: Any, size: int) -> tuple[list[int], Source]:
    key = secret_words(_NAME, secret)
    if not isinstance(nonce, Secret):
        raise TypeError(f"{_NAME}: the nonce must be 8, 12 or 24 bytes, got {type(nonce).__name__}")
    nonce = bytes(nonce)
    if len(nonce) not in (8, 12, 24):
        raise ValueError(f"{_NAME}: the nonce must be 8, 12 or 24 bytes, got {len(nonce)}")
    if not hasattr(counter, "__index__") or isinstance(counter, jax.core.Tracer):
        raise TypeError(f"{_NAME}: counter must be a Python integer, got {type(counter).__name__}")
    counter = operator.index(counter)
    bits = 64 if len(nonce) == 8 else 32
    if not 0 <= counter < 2**bits:
        raise ValueError(
            f"{_NAME}: counter must be in [0, 2**{bits}) with a {len(nonce)}-byte nonce, "
            f"got {counter}"
        )
    blocks = -(-size // 64)
    if counter + blocks > 2**bits:
        raise OverflowError(
            f"{_NAME}: the {bits}-bit counter is exhausted: {blocks} blocks from counter {counter} "
            "would repeat the stream. Go on with a new nonce"
        )
    words = struct.unpack(f"<{len(nonce) // 4}I", nonce)
    if len(nonce) == 12:
        return [*SIGMA, *key, counter, *words], Source.state32
    if len(nonce) == 24:
        key = _native.hchacha([*SIGMA, *key, *words[:4]])
    return [*SIGMA, *key, counter % 2**32, counter >> 32, *words[-2:]], Source.state64


def xor_on_host(state: list[int], source: Source, data: NDArray[np.uint8]) -> NDArray[np.uint8]:
    out = np.empty(data.shape, np.uint8)
    _native.stream_xor(state, source, data.ravel(), out.reshape(-1))
    return out


@overload
def stream_xor(secret: Secret, nonce: Secret, data: Secret, counter: int = 0) -> bytes: ...
@overload
def stream_xor(secret: Secret, nonce: Secret, data: jax.Array, counter: int = 0) -> jax.Array: ...
@overload
def stream_xor(
    secret: Secret, nonce: Secret, data: NDArray[np.uint8], counter: int = 0
) -> NDArray[np.uint8]: ...
def stream_xor(secret: Secret, nonce: Secret, data: Any, counter: int = 0) -> Any:
    """Encrypts or decrypts with ChaCha20. Nothing is authenticated; never reuse a nonce.

    Args:
        secret: 32 bytes that serve nothing else: small nonces are the domains of `chacha.key`.
        nonce: 8 bytes (the original cipher), 12 (RFC 8439) or 24 (XChaCha20).
        data: Bytes, or a uint8 array of NumPy or JAX, read in C order. The result is of the same
            kind, and a JAX array stays on its device.
        counter: The number of the first 64-byte block.
    """
    if isinstance(data, Secret):
        return stream_xor(secret, nonce, np.frombuffer(bytes(data), np.uint8), counter).tobytes()
    if not isinstance(data, np.ndarray | jax.Array) or data.dtype != np.uint8:
        received = f"{type(data).__name__} {getattr(data, 'dtype', '')}".strip()
        raise TypeError(
            f"{_NAME}: data must be bytes or a uint8 array of NumPy or JAX, got {received}; "
            "encode text, and view other arrays as uint8"
        )
    state, source = _state(secret, nonce, counter, data.size)
    if isinstance(data, np.ndarray):
        return xor_on_host(state, source, data)
    words = np.array(state, np.uint32)
    return _xor_on_device(Spec(Kind.bits, data.shape, data.dtype, source=source), words, data)


@partial(jax.jit, static_argnums=0)
def _xor_on_device(spec: Spec, state: jax.Array, data: jax.Array) -> jax.Array:
    return data ^ draw(spec, None, state)
