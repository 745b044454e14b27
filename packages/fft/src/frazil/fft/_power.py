"""Power spectra, and the weights that count each mode of a half spectrum as often as it occurs."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from . import _arguments, _spectral
from ._layout import Form, Layout, Spec, clear_padding, line_along

MAX_BINS = 2**16
_MIN_RUN = 256  # Of the modes that are binned together.


class PowerSpectrum(NamedTuple):
    """What `Grid.power_spectrum` returns, with one value for each bin along the last axis.

    Attributes:
        k: The mean angular wavenumber of the bin's modes, or its centre if it has none.
        power: Their mean power, after the axes of any batch. It is 0 if there are none.
        modes: How many there are in the full spectrum, where k and −k count as two.
    """

    k: jax.Array
    power: jax.Array
    modes: jax.Array


def _weights(layout: Layout, form: Form, half: bool, dtype: np.dtype) -> jax.Array:
    modes = np.arange(form.shape[-1])
    line = np.where(half & (modes > 0) & (2 * modes < layout.shape[-1]), 2, 1).astype(dtype)
    return clear_padding(jnp.broadcast_to(line_along(line, form, layout.last), form.block), form)


@partial(jax.jit, static_argnums=range(3))
def weights(layout: Layout, half: bool, dtype: np.dtype) -> jax.Array:
    form = layout.spectrum(half)
    return layout.per_shard(lambda: _weights(layout, form, half, dtype), form.spec)


def edges(bins: Any, layout: Layout, spacing: tuple[float, ...]) -> tuple[float, ...]:
    """From what the user gave: nothing, a number of bins, or their edges."""
    name = "power_spectrum"
    if bins is None or isinstance(bins, int | np.integer):
        width = min(_spectral.fundamentals(layout, spacing))
        shells = max(1, math.floor(math.pi / max(spacing) / width + 1e-9))
        count = shells if bins is None else _arguments.integer(name, "bins", bins, 1, MAX_BINS)
        return tuple(np.linspace(0.5 * width, (shells + 0.5) * width, count + 1).tolist())
    if not isinstance(bins, jax.core.Tracer):
        given = np.asarray(bins)
        if given.dtype.kind in "iuf" and given.ndim == 1 and 2 <= len(given) <= MAX_BINS + 1:
            given = given.astype(float)
            if np.isfinite(given).all() and given[0] >= 0 and (np.diff(given) > 0).all():
                return tuple(given.tolist())
    raise ValueError(
        f"{name}: expected a number of bins up to {MAX_BINS}, or their edges as untraced, finite, "
        f"rising wavenumbers from 0 up, got {bins!r}."
    )


@partial(jax.jit, static_argnums=range(2, 7))
def power_spectrum(
    x: jax.Array,
    y: jax.Array | None,
    layout: Layout,
    batch: Spec,
    dtype: np.dtype,
    spacing: tuple[float, ...],
    edges: tuple[float, ...],
) -> PowerSpectrum:
    layout = layout.with_padding
    half = not (jnp.iscomplexobj(x) or (y is not None and jnp.iscomplexobj(y)))
    form, names = layout.spectrum(half), tuple(name for cut in layout.cuts for name in cut)
    fundamentals = _spectral.fundamentals(layout, spacing)
    unit, count = min(fundamentals), len(edges) - 1
    # A mode on an edge belongs to the bin above it, or to the last, however its k² was rounded.
    nudges = 1 + 4 * float(np.finfo(dtype).eps) * np.array([-1] * count + [1])
    limits = np.minimum((np.divide(edges, unit)) ** 2 * nudges, np.finfo(dtype).max).astype(dtype)

    def squares() -> jax.Array:
        total = jnp.zeros((), dtype)
        for axis, (length, k) in enumerate(zip(layout.shape, fundamentals, strict=True)):
            modes = _spectral.mode_numbers(length, half and axis == layout.last)
            total = total + line_along(((modes * k / unit) ** 2).astype(dtype), form, axis)
        return total

    def binned(values: jax.Array) -> jax.Array:
        """Sums over each bin.

        A scatter adds its terms one by one, so its rounding error grows with their number. Each
        short run of modes therefore has bins of its own, and a reduction adds those up.
        """
        # The barrier keeps the compiler from folding the search into grid-sized constants.
        table = jax.lax.optimization_barrier(jnp.asarray(limits))
        index = jnp.searchsorted(table, squares(), "right", method="scan_unrolled")
        cells, length = math.prod(form.block), max(_MIN_RUN, 2 * count)
        run = jax.lax.iota(np.uint32, cells).reshape(form.block) // np.uint32(length)
        values *= jax.lax.broadcast_to_rank(_weights(layout, form, half, dtype), values.ndim)
        shape = (*values.shape[: -layout.rank], -(-cells // length), count + 2)
        sums = jnp.zeros(shape, dtype).at[..., run.astype(index.dtype), index].add(values)
        return jax.lax.psum(sums[..., 1:-1].sum(-2), names)

    modes = layout.per_shard(lambda: binned(jnp.ones(form.block, dtype)), ((),))
    k = layout.per_shard(lambda: binned(jnp.sqrt(squares())), ((),))
    centres = np.convolve(edges, [0.5, 0.5], "valid").astype(dtype)
    k = jnp.where(modes > 0, k / jnp.maximum(modes, 1) * unit, centres)

    scale = math.sqrt(math.prod(spacing) / math.prod(layout.shape))
    first = _spectral.forward(x, layout, batch, dtype, half, scale)
    second = first if y is None else _spectral.forward(y, layout, batch, dtype, half, scale)
    products = first.real * second.real + first.imag * second.imag
    power = layout.per_shard(binned, (*batch, ()), (products, batch + form.spec))
    return PowerSpectrum(
        k, power / jax.lax.broadcast_to_rank(jnp.maximum(modes, 1), power.ndim), modes
    )
