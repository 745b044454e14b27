"""The stream and the float32 samplers in jax.numpy, for platforms without a handler (TPU)."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ._native import Kind, Source
from ._secrets import SIGMA
from ._spec import Spec

_QUARTERS = [(i, 4 + i, 8 + i, 12 + i) for i in range(4)]
_QUARTERS += [(i, 4 + (i + 1) % 4, 8 + (i + 2) % 4, 12 + (i + 3) % 4) for i in range(4)]


def _double_round(_: int, x: list[jax.Array]) -> list[jax.Array]:
    x = list(x)
    for a, b, c, d in _QUARTERS:
        for p, q, r, n in ((a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7)):
            x[p] += x[q]
            mixed = x[r] ^ x[p]
            x[r] = mixed << n | mixed >> (32 - n)
    return x


def _blocks(spec: Spec, words: jax.Array, first: jax.Array | int, count: int) -> jax.Array:
    state = list(words)
    if spec.source == Source.key:
        state = [*map(jnp.uint32, SIGMA), *state, *map(jnp.uint32, (0, 0, spec.kind.value, 0))]
    low = state[12] + jnp.uint32(first) + lax.iota(np.uint32, count)
    if spec.source != Source.state32:
        state[13] += (low < state[12]).astype(np.uint32)
    state = list(jnp.broadcast_arrays(*state[:12], low, *state[13:]))
    mixed = lax.fori_loop(0, spec.rounds // 2, _double_round, state)
    return jnp.stack([x + y for x, y in zip(mixed, state, strict=True)], axis=1)


def _normal(words: jax.Array) -> jax.Array:
    a, b = words[0::2], words[1::2]
    u = a.astype(np.float32) * 2.0**-32 + (b.astype(np.float32) * 2.0**-64 + 2.0**-65)
    radius = jnp.sqrt(2.0**-25 - 2 * jnp.log(u))
    radius = jnp.where((b >> 23) % 2 == 1, -radius, radius)
    t = ((b & 0x7FFFFF).astype(np.float32) + 0.5) * 2.0**-22 - 1
    return (radius[:, None] * jnp.sin(np.pi / 2 * jnp.stack([t, 1 - abs(t)], axis=1))).ravel()


def _draw_one(spec: Spec, words: jax.Array, position: jax.Array | int = 0) -> jax.Array:
    size = math.prod(spec.shape)
    if spec.kind in (Kind.split, Kind.fold_in):
        return _blocks(spec, words, position, size // 8)[:, :8].reshape(spec.shape)
    width = spec.dtype.itemsize if spec.kind == Kind.bits else 4
    stream = _blocks(spec, words, 0, -(-size * width // 64)).ravel()
    if spec.kind == Kind.bits:
        stream = stream.view(spec.dtype)
    elif spec.kind == Kind.uniform:
        stream = (stream >> 8).astype(np.float32) * 2.0**-24
    else:
        stream = _normal(stream)
    return stream[:size].astype(spec.dtype).reshape(spec.shape)


def draw(*operands: jax.Array, spec: Spec) -> jax.Array:
    floats = {Kind.uniform: ["float32"], Kind.normal: ["float32", "float16", "bfloat16"]}
    plain = spec.kind in (Kind.bits, Kind.split, Kind.fold_in)
    if spec.params or not (plain or spec.dtype.name in floats.get(spec.kind, [])):
        raise NotImplementedError(
            f"chacha.{spec.kind.name} with these arguments ({spec.dtype}) needs a CPU or a GPU. On "
            "this platform, give the key to jax.random's samplers, or draw under "
            "jax.default_device('cpu')"
        )
    rank = operands[0].ndim - 1
    batch = np.broadcast_shapes(*(x.shape[:rank] for x in operands))
    function = partial(_draw_one, spec)
    for _ in batch:
        function = jax.vmap(function)  # type: ignore[assignment]
    return function(*(jnp.broadcast_to(x, batch + x.shape[rank:]) for x in operands))
