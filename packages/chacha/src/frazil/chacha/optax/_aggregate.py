"""Clips each example's gradient, sums them, and adds noise."""

# mypy: disable-error-code="import-untyped, import-not-found"

import os
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.experimental import io_callback
from jax.typing import ArrayLike

from .. import _jax_private, _keys
from .._fold_in import fold_in
from .._noise import add_gaussian_noise

_NAME = "chacha.optax.differentially_private_aggregate"
# Folded into keys from the system, so that a state restored in a new process gives new noise.
_THIS_PROCESS = os.urandom(32)
os.register_at_fork(after_in_child=lambda: globals().update(_THIS_PROCESS=os.urandom(32)))


class State(NamedTuple):
    rng_key: jax.Array  # Named as in optax's own state.


def _key_from_the_system() -> jax.Array:
    if jax.process_count() > 1:
        raise ValueError(
            f"{_NAME}: with several processes, give all of them one key: chacha.key(secret), with "
            "a secret that one of them draws and sends to the others"
        )
    if not _jax_private.is_replayed():
        return _keys.key()
    like = jax.ShapeDtypeStruct((8,), np.uint32)
    words = io_callback(lambda: np.frombuffer(os.urandom(32), np.uint32), like)
    return jax.random.wrap_key_data(words, impl="chacha20")


def _key_of_the_group(key: jax.Array, params: Any) -> jax.Array:
    """optax.partition and optax.masked start a state for each group of parameters, from one key."""
    leaves = jax.tree.leaves(params, is_leaf=lambda x: isinstance(x, optax.MaskedNode))
    mask = bytes(isinstance(x, optax.MaskedNode) for x in leaves)
    return fold_in(key, mask) if any(mask) else key


def _widened(number: Any) -> Any:
    """optax.inject_hyperparams gives numbers the parameters' dtype, too coarse for a product."""
    narrow = hasattr(number, "dtype") and number.dtype.itemsize < 4
    return number.astype(np.float32) if narrow else number


def _clipped_sums(leaves: list[jax.Array], bound: ArrayLike) -> list[jax.Array]:
    """In float32 at least, and without matrix products, which a GPU would round to 10 bits."""
    wide = [x if x.dtype == np.float64 else x.astype(np.float32) for x in leaves]
    squares = [jnp.square(x).sum(axis=tuple(range(1, x.ndim))) for x in wide]
    norms = jnp.sqrt(jnp.stack(squares).sum(axis=0))
    factors = jnp.where(norms > bound, bound / norms, 1)
    sums = []
    for x in wide:
        column = (-1, *[1] * (x.ndim - 1))
        clipped = x * factors.astype(x.dtype).reshape(column)
        # One NaN would otherwise show in the result, however much noise there is.
        sums.append(jnp.where(jnp.isfinite(norms).reshape(column), clipped, 0).sum(axis=0))
    return sums


def _batch_size(leaves: list[jax.Array], params: list[Any]) -> int:
    sizes = {x.shape[:1] for x in leaves}
    # The rows of a batch's gradient would pass for examples, and the noise be too small for them.
    summed = [x.shape for x in leaves] == [np.shape(x) for x in params]
    if len(sizes) != 1 or sizes == {()} or summed:
        raise ValueError(
            f"{_NAME}: expected a gradient for each example, along a first axis of one length in "
            f"every leaf, got shapes {[x.shape for x in leaves]}; use jax.vmap(jax.grad(loss))"
        )
    if others := {x.dtype.name for x in leaves if not jnp.issubdtype(x.dtype, jnp.floating)}:
        raise TypeError(f"{_NAME}: gradients must be real floats, got {', '.join(sorted(others))}")
    return sizes.pop()[0]


def differentially_private_aggregate(
    l2_norm_clip: ArrayLike,
    noise_multiplier: ArrayLike,
    key: jax.Array | None = None,
    *,
    expected_batch_size: ArrayLike | None = None,
) -> optax.GradientTransformation:
    """Takes the place of `optax.contrib.differentially_private_aggregate`, first in a chain.

    Its updates are a gradient for each example, along the first axis. It clips each, sums them,
    adds noise by `chacha.add_gaussian_noise`, and divides by the batch size. An example whose norm
    is not finite counts as zero.

    Args:
        l2_norm_clip: The greatest norm of one example's gradient, over all leaves.
        noise_multiplier: The noise's standard deviation, over `l2_norm_clip`.
        key: By default each `init` takes a key from the operating system, and a state restored in
            another process goes on with new noise. A ChaCha key makes the run repeatable.
        expected_batch_size: The divisor, in place of the first axis's length. Give it with Poisson
            sampling, where that length is private or padded.
    """
    if key is not None:
        _keys.rounds_of(_NAME, key)
    numbers = {"l2_norm_clip": l2_norm_clip, "noise_multiplier": noise_multiplier}
    for name, number in numbers.items():
        if not isinstance(number, jax.core.Tracer) and not 0 <= float(number) < np.inf:  # type: ignore[arg-type]
            raise ValueError(f"{_NAME}: {name} must be finite and not negative, got {number}")
    visible = not isinstance(expected_batch_size, jax.core.Tracer | None)
    if visible and not 0 < float(expected_batch_size) < np.inf:  # type: ignore[arg-type]
        raise ValueError(
            f"{_NAME}: expected_batch_size must be positive, got {expected_batch_size}"
        )

    def init(params: Any) -> State:
        return State(_key_from_the_system() if key is None else _key_of_the_group(key, params))

    def update(updates: Any, state: State, params: Any = None) -> tuple[Any, State]:
        leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, updates))
        size = _batch_size(leaves, jax.tree.leaves(params))
        if size == 0 and expected_batch_size is None:
            raise ValueError(f"{_NAME}: the batch is empty, so give expected_batch_size")
        divisor = size if expected_batch_size is None else expected_batch_size
        successor, noise_key = jax.random.split(state.rng_key)
        if key is None:
            noise_key = fold_in(noise_key, _THIS_PROCESS)
        sigma = _widened(l2_norm_clip) * _widened(noise_multiplier)
        sums = add_gaussian_noise(noise_key, _clipped_sums(leaves, l2_norm_clip), sigma)
        means = [(x / divisor).astype(leaf.dtype) for x, leaf in zip(sums, leaves, strict=True)]
        return jax.tree.unflatten(structure, means), State(successor)

    return optax.GradientTransformation(init, update)
