"""Trains a classifier of handwritten digits with differential privacy. Needs optax and sklearn.

The data is the UCI optical digits set (Alpaydin and Kaynak), as shipped with scikit-learn. Every
step uses the whole training set, so the privacy account is a plain sum.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits

from frazil import chacha

STEPS, CLIP, SIGMA, DELTA = 60, 1.0, 10.0, 1e-5


def logits(weights: jax.Array, images: jax.Array) -> jax.Array:
    return (images - images.mean(axis=-1, keepdims=True)) @ weights


def loss(weights: jax.Array, image: jax.Array, label: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits(weights, image), label)


def epsilon(parameters: int) -> float:
    """For adding or removing one image, through concentrated differential privacy."""
    sensitivity = CLIP + math.sqrt(parameters) * SIGMA * 2**-30  # Rounding to the noise's grid.
    rho = STEPS * sensitivity**2 / (2 * SIGMA**2)
    return rho + 2 * math.sqrt(rho * math.log(1 / DELTA))


def train(key: jax.Array) -> tuple[float, float]:
    """The held-out accuracy, and the privacy loss ε."""
    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    held_out = np.arange(len(labels)) % 5 == 0
    optimizer = optax.sgd(2e-3, momentum=0.8)

    @jax.jit
    def step(weights: jax.Array, state: Any, key: jax.Array, *data: Any) -> Any:
        gradients = jax.vmap(jax.grad(loss), (None, 0, 0))(weights, *data)
        (total,), _ = optax.per_example_global_norm_clip([gradients], CLIP)
        updates, state = optimizer.update(chacha.add_gaussian_noise(key, total, SIGMA), state)
        return optax.apply_updates(weights, updates), state

    weights = jnp.zeros((64, 10))
    state = optimizer.init(weights)
    for step_key in jax.random.split(key, STEPS):
        weights, state = step(weights, state, step_key, images[~held_out], labels[~held_out])
    correct = logits(weights, images[held_out]).argmax(axis=-1) == labels[held_out]
    return float(correct.mean()), epsilon(weights.size)


if __name__ == "__main__":
    accuracy, spent = train(chacha.key())
    print(f"back end {chacha.backend()}: held-out accuracy {accuracy:.1%}")
    print(f"privacy: ε = {spent:.2f} at δ = {DELTA:g}")
