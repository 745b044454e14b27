"""Solves ∇²φ − αφ = x under each boundary condition. Without α it is Poisson's equation."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from . import _free_space, _walls
from ._fused import shifted
from ._layout import Layout, Spec, sum_of_lines
from ._spectral import convolve_shard, fundamentals, mode_numbers


def _periodic(
    x: jax.Array, alpha: jax.Array | None, layout: Layout, steps: tuple[float, ...], scale: float
) -> jax.Array:
    def squares(axis: int) -> np.ndarray:
        modes = mode_numbers(layout.shape[axis], half=axis == layout.last)
        return (modes * fundamentals(layout, steps)[axis]).astype(x.dtype) ** 2

    # The kernel adds the squares of axis 0, which are those of integers.
    lines = {axis: squares(axis) for axis in range(1, layout.rank)}
    across = sum_of_lines(lines, layout.spectrum(half=True), x.dtype)
    across = jax.lax.broadcast_to_rank(across if alpha is None else shifted(across, alpha), x.ndim)
    return convolve_shard(x, across, layout, scale, reciprocal=True)


@partial(jax.jit, static_argnums=range(2, 7))
def _solve(
    x: jax.Array,
    alpha: jax.Array | None,
    layout: Layout,
    batch: Spec,
    dtype: np.dtype,
    spacing: tuple[float, ...],
    boundary: tuple[str, ...],
) -> jax.Array:
    unit = fundamentals(layout, spacing)[0]
    steps = tuple(step * unit for step in spacing)
    # float32 may not hold the unit's square. Half of it then comes after the transforms.
    late = 1.0 if 1e-10 < unit < 1e10 else 1 / unit
    scale, pencils = -1 / (unit * (unit * late)), layout.with_padding

    def body(x: jax.Array, alpha: jax.Array | None = None) -> jax.Array:
        x = x.astype(dtype)
        if "free" in boundary:
            y = _free_space.convolve(x, alpha, pencils, steps, scale, unit)
        elif set(boundary) == {"periodic"}:
            y = _periodic(x, alpha, pencils, steps, scale)
        else:
            y = _walls.solve(x, alpha, _walls.Box(pencils, steps, boundary, scale))
        return y if late == 1 else y * late

    spec = batch + layout.field.spec
    shift = [] if alpha is None else [(alpha, ())]
    return layout.per_shard(body, spec, (x, spec), *shift)


def solve(
    x: jax.Array,
    alpha: Any,
    layout: Layout,
    batch: Spec,
    dtype: np.dtype,
    spacing: tuple[float, ...],
    boundary: tuple[str, ...],
) -> jax.Array:
    """Works in units of the first axis's fundamental, where k² neither overflows nor underflows."""
    if alpha is not None:
        unit = fundamentals(layout, spacing)[0]
        if isinstance(alpha, jax.core.Tracer):
            alpha = jnp.asarray(alpha, dtype) / unit / unit
        else:
            alpha = np.asarray(float(alpha) / unit / unit, dtype)
    return _solve(x, alpha, layout, batch, dtype, spacing, boundary)
