"""Solves ∇²φ − αφ = x on a grid with walls, in the real series of each axis's boundary."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad, batching

from . import _kernels, _series
from ._fused import cancels, reciprocal, shifted
from ._layout import Layout, line_along, sum_of_lines
from ._primitive import define
from ._separable import line_step, there_and_back
from ._spectral import engine_for


@dataclass(frozen=True)
class Box:
    """Lengths are in units in which a periodic first axis would have the fundamental 1."""

    layout: Layout
    steps: tuple[float, ...]
    boundary: tuple[str, ...]
    scale: float

    def squares(self) -> list[np.ndarray]:
        lines = map(_series.wavenumbers, self.boundary, self.layout.shape, self.steps)
        return [line**2 for line in lines]


def solve(x: jax.Array, alpha: jax.Array | None, box: Box) -> jax.Array:
    """One shard's part: `box.scale` times the convolution with 1 / (k² + α)."""
    layout = box.layout
    shift: Any = np.zeros((), x.dtype) if alpha is None else alpha
    has_kernels = all(engine_for(layout, length) == "cuda" for length in layout.shape)
    if layout.processes != (1, 1) or not has_kernels:
        return _axis_by_axis(x, shift, box)
    alone = replace(layout, mesh=None, cuts=((),) * layout.last)
    return _solve_p.bind(x, shift, box=replace(box, layout=alone))


def _axis_by_axis(x: jax.Array, alpha: Any, box: Box) -> jax.Array:
    layout, boundary = box.layout, box.boundary
    there = line_step(layout, lambda y, axis: _series.analyse(y, layout, boundary[axis]))
    back = line_step(layout, lambda y, axis: _series.synthesise(y, layout, boundary[axis]))
    total = alpha
    for axis, line in enumerate(box.squares()):
        total = total + line_along(line.astype(x.dtype), layout.spectrum(), axis)
    total = jnp.where(cancels(total, alpha), 0, total)
    factor = jax.lax.broadcast_to_rank(box.scale * reciprocal(total), x.ndim)
    return there_and_back(x, layout, there, lambda y: back(there(y, 0) * factor, 0), back)


def _lower(x: jax.Array, alpha: jax.Array, *, box: Box, platform: str) -> jax.Array:
    """On a GPU, the series ride along in the passes of a periodic solve."""
    shape, result = box.layout.shape, None
    if platform == "cuda" and x.size > 0:
        # The kernel adds the squares of integers for axis 0, and with walls those count half waves.
        weight = 1 if box.boundary[0] == "periodic" else 4
        lines = {a: weight * line for a, line in enumerate(box.squares()) if a > 0}
        across = shifted(sum_of_lines(lines, box.layout.spectrum(), x.dtype), weight * alpha)
        scale = weight * box.scale / math.prod(2 * length for length in shape)
        transform = _kernels.Transform(
            "to_half", shape, -1, scale, reciprocal=True, boundary=box.boundary
        )
        members = x.reshape(1, -1, *shape)
        result = _kernels.run(transform, members, members, across[None])
    return _axis_by_axis(x, alpha, box) if result is None else result.reshape(x.shape)


def _alpha_jvp(tangent: jax.Array, x: jax.Array, alpha: jax.Array, *, box: Box) -> jax.Array:
    """The derivative of 1 / (k² + α) is minus its square."""
    once = _solve_p.bind(x, alpha, box=box)
    return tangent * _solve_p.bind(once, alpha, box=replace(box, scale=-1.0))


def _transpose(cotangent: Any, _: Any, alpha: jax.Array, *, box: Box) -> Any:
    if isinstance(cotangent, ad.Zero):
        return None, None
    return _solve_p.bind(cotangent, alpha, box=box), None


def _batch(operands: Any, axes: Any, *, box: Box) -> tuple[jax.Array, int]:
    (x, alpha), (x_axis, alpha_axis) = operands, axes
    if alpha_axis is not None:
        return jax.vmap(partial(_axis_by_axis, box=box), axes)(x, alpha), 0
    return _solve_p.bind(jnp.moveaxis(x, x_axis, 0), alpha, box=box), 0


# Linear in x, and its own transpose.
_solve_p = define("frazil_fft_walled_solve", lambda x, alpha, **_: x, _lower)
ad.defjvp(
    _solve_p, lambda tangent, _, alpha, box: _solve_p.bind(tangent, alpha, box=box), _alpha_jvp
)
ad.primitive_transposes[_solve_p] = _transpose
batching.primitive_batchers[_solve_p] = _batch
