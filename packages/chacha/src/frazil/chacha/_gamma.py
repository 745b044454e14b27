"""`jax.random.gamma` for ChaCha keys, and so beta, dirichlet, t and the others built on it.

For any key but threefry, JAX draws one element at a time. This draws them together, with the same
method (Marsaglia and Tsang, 2000) and the same tree of keys, and so the same values. Nearly all
succeed at their first proposal, so only the others are gathered for a loop.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ._native import Kind
from ._primitive import draw
from ._spec import Spec

_FEW = 256  # Gathering fewer elements than this would cost more than it saves.


class _Keys:
    """Operations on rows of key words."""

    def __init__(self, impl: Any, rounds: int) -> None:
        self._impl, self._rounds = impl, rounds

    def child(self, words: jax.Array, number: int) -> jax.Array:
        """One child of `split`, without the cost of its siblings."""
        spec = Spec(Kind.split, (8,), np.dtype(np.uint32), self._rounds, first=8 * number)
        return jax.vmap(partial(draw, spec, None))(words)

    def sample(self, sampler: Any, words: jax.Array, dtype: Any) -> jax.Array:
        keys = jax.random.wrap_key_data(words, impl=self._impl)
        return jax.vmap(partial(sampler, dtype=dtype))(keys)


def _propose(keys: _Keys, attempt: Any, proposal: Any, d: jax.Array) -> tuple[Any, Any, Any]:
    """The proposal's cube, whether it is in range, and whether another is needed."""
    x = keys.sample(jax.random.normal, keys.child(proposal, 1), d.dtype)
    u = keys.sample(jax.random.uniform, keys.child(attempt, 2), d.dtype)
    # Without the barrier XLA merges this constant with the normal's, which changes last bits.
    root = 1 + x * lax.optimization_barrier(1 / 3 / jnp.sqrt(d))
    square, cube = x * x, root * root * root
    outside_squeeze = u >= 1 - 0.0331 * (square * square)
    above_density = jnp.log(u) >= square * 0.5 + d * (1 - cube + jnp.log(cube))
    return cube, ~(root <= 0), (root <= 0) | outside_squeeze & above_density


def _retry(keys: _Keys, attempt: Any, proposal: Any, d: jax.Array, outcome: Any) -> jax.Array:
    """Goes on until each has succeeded. A proposal out of range is redrawn within its attempt."""

    def step(state: Any) -> Any:
        attempt, proposal, (cube, in_range, failed) = state
        advance = in_range[:, None]
        successor = keys.child(jnp.where(advance, attempt, proposal), 0)
        attempt = jnp.where(advance, successor, attempt)
        proposal = jnp.where(advance, keys.child(successor, 1), successor)
        new, in_range, again = _propose(keys, attempt, proposal, d)
        return attempt, proposal, (jnp.where(failed, new, cube), in_range, failed & again)

    return lax.while_loop(lambda state: state[2][2].any(), step, (attempt, proposal, outcome))[2][0]


def _first_places(mask: jax.Array, size: int) -> jax.Array:
    """Where `mask` is first true, padded with its length.

    `jnp.nonzero` makes an atomic addition for each element, and on a GPU those of a long false
    stretch queue at one address.
    """
    places = jnp.arange(len(mask))
    slots = jnp.where(mask, jnp.cumsum(mask, dtype=places.dtype) - 1, size)
    return jnp.full(size, len(mask), places.dtype).at[slots].set(places, mode="drop")


def _accepted_cubes(keys: _Keys, attempt: jax.Array, d: jax.Array) -> jax.Array:
    proposal = keys.child(attempt, 1)
    cubes, in_range, failed = _propose(keys, attempt, proposal, d)
    if len(d) <= _FEW:
        return _retry(keys, attempt, proposal, d, (cubes, in_range, failed))
    # At most 1 in 20 fails. Places past the end read the last element, and write nothing.
    size = len(d) // 32 + _FEW // 8

    def retry_some(state: Any) -> Any:
        cubes, failed = state
        at = _first_places(failed, size)
        outcome = cubes[at], in_range[at], at < len(d)
        found = _retry(keys, attempt[at], proposal[at], d[at], outcome)
        return cubes.at[at].set(found, mode="drop"), failed.at[at].set(False, mode="drop")

    return lax.while_loop(lambda state: state[1].any(), retry_some, (cubes, failed))[0]


def gamma(impl: Any, rounds: int, words: jax.Array, alpha: jax.Array, log_space: bool) -> jax.Array:
    """`words` are keys whose shape begins `alpha`'s."""
    if alpha.size == 0:
        return alpha
    keys, parents, shapes = _Keys(impl, rounds), words.reshape(-1, 8), alpha.ravel()
    spec = Spec(Kind.split, (alpha.size // len(parents), 8), np.dtype(np.uint32), rounds)
    own = jax.vmap(partial(draw, spec, None))(parents).reshape(-1, 8)
    # A shape below 1 is drawn as that shape plus 1, times a uniform to the power 1 / shape.
    large = shapes >= 1
    d = jnp.where(large, shapes, shapes + 1) - 1 / 3
    cubes = _accepted_cubes(keys, keys.child(own, 0), d)
    plain = jnp.log(d) + jnp.log(cubes) if log_space else d * cubes

    def reduced() -> jax.Array:
        if log_space:
            log = -keys.sample(jax.random.exponential, keys.child(own, 1), alpha.dtype)
            return plain + jnp.where(large | (log == 0), 0, log * (1 / shapes))
        unit = 1 - keys.sample(jax.random.uniform, keys.child(own, 1), alpha.dtype)
        return plain * jnp.where(large, 1, unit ** (1 / shapes))

    return lax.cond(large.all(), lambda: plain, reduced).reshape(alpha.shape)
