"""Gaussian random fields, and the slices that the network sees."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from frazil.fft import Grid


def shape_fields(grid: Grid, noise: jax.Array, slopes: ArrayLike) -> jax.Array:
    """Gives noise[i], a batch of white noise, a power spectrum of k ** -slopes[i]."""
    kx, ky, kz = grid.wavenumbers(real=True)
    k2 = kx**2 + ky**2 + kz**2

    def shape(white: jax.Array, slope: jax.Array) -> jax.Array:
        return grid.filter(white, jnp.where(k2 > 0, k2 ** (-slope / 4), 0))

    return jax.vmap(shape)(noise, jnp.asarray(slopes))


def slices(fields: jax.Array) -> jax.Array:
    """Every plane of every field, as (plane, 1, y, z).

    Each gets zero mean and unit variance, or its amplitude would give the slope away.
    """
    planes = fields.reshape(-1, 1, *fields.shape[-2:])
    return jax.nn.standardize(planes, axis=(2, 3), epsilon=0)
