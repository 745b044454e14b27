"""Convolution with the Green's function of α − ∇² in unbounded space.

The source is taken as the band-limited function through its cells, so the result is spectrally
accurate. Since 1 / (k² + α) is the integral of exp(−t (k² + α)) over t > 0, the Green's function
is a weighted sum of heat kernels, each a product of one factor for each axis. Its transform on the
doubled box is then a sum of outer products, of which every device makes its own part.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev, laguerre, legendre

from . import _lines
from ._fused import fused
from ._layout import Layout, Shape, shard_of
from ._separable import there_and_back
from ._spectral import aligned
from ._stage import Stage


class Rule(NamedTuple):
    """The trapezoidal rule in log t, with t in squares of the smallest cell size."""

    step: float  # Its error falls like exp(−π² / step).
    first: float
    last: float
    nodes: int  # How many terms stand in for all the short times, and for all the long ones.


RULES = {"float32": Rule(0.5, 1e-30, 1e36, 7), "float64": Rule(0.26, 1e-40, 1e60, 13)}


class Expansion(NamedTuple):
    times: np.ndarray
    mixing: np.ndarray  # (time, term). The terms' weights are exp(−α times) @ mixing.
    poisson: np.ndarray  # The weights for α = 0.
    factors: list[np.ndarray]  # For each axis, (term, distance of 0 to N cells).


def _heat_kernel(times: np.ndarray, length: int) -> np.ndarray:
    """The integral of exp(−t θ²) cos(n θ) / π over 0 < θ < π, as (t, n)."""
    t, cells = times[:, None], np.arange(length + 1)
    values = np.exp(-(cells**2) / (4 * t)) / np.sqrt(4 * np.pi * t)
    # That is the integral to infinity. What lies beyond π matters only at short times.
    cut = times < 4
    t, near, far = t[cut], cells[:25], cells[25:]
    nodes, weights = legendre.leggauss(64)
    angles = np.pi * (nodes + 1) / 2
    values[cut, :25] = np.exp(-t * angles**2) * weights / 2 @ np.cos(np.outer(angles, near))
    # Further away the cosine is too fast for that. Along θ = π + i s it decays instead.
    tail = sum(
        weight * np.exp(t * ((node / far) ** 2 - np.pi**2)) * np.sin(2 * np.pi * t * node / far)
        for node, weight in zip(*laguerre.laggauss(12), strict=True)
    )
    values[cut, 25:] -= (-1.0) ** far * tail / (np.pi * far)
    return values


def _interpolation(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Chebyshev nodes in (0, 1), and the matrix from values there to values at `points`."""
    nodes = chebyshev.chebpts1(count)
    inverse = np.linalg.inv(chebyshev.chebvander(nodes, count - 1))
    return (nodes + 1) / 2, chebyshev.chebvander(2 * points - 1, count - 1) @ inverse


def _expand(shape: Shape, steps: np.ndarray, cell: float, rule: Rule) -> Expansion:
    """`steps` are in units of the smallest, whose size in the user's units is `cell`."""
    start, stop = (round(math.log(t) / rule.step) for t in (rule.first, rule.last))
    times = np.exp(rule.step * np.arange(start, stop))
    weights = rule.step * times
    # Before `short` the kernel is nearly a polynomial in t. After `long` it is a Gaussian that is
    # wider than the box, and apart from its height nearly a polynomial in 1 / t.
    short = 1 / np.sum((np.pi / steps) ** 2)
    long = max(np.sum((steps * shape) ** 2) / 4, 4 * steps.max() ** 2)
    early, late = times < short, times > long
    between = ~(early | late)
    first, from_first = _interpolation(times[early] / short, rule.nodes)
    last, from_last = _interpolation(long / times[late], rule.nodes)
    heights = steps.prod() * (4 * np.pi * times[late]) ** (-len(shape) / 2)

    mixing = np.zeros((len(times), 2 * rule.nodes + between.sum()))
    mixing[early, : rule.nodes] = from_first
    mixing[between, rule.nodes : -rule.nodes] = np.eye(between.sum())
    mixing[late, -rule.nodes :] = from_last * heights[:, None]
    mixing *= weights[:, None]

    poisson = mixing.sum(0)
    if len(shape) == 2:
        # The integral grows like the logarithm of its upper limit. Without that, it is −ln(r) / 2π.
        limit = math.log(4 * times[-1]) + rule.step / 2 + 2 * math.log(cell)
        constant = steps.prod() * (limit - np.euler_gamma) / (4 * np.pi)
        poisson[-rule.nodes :] -= constant * _interpolation(np.zeros(1), rule.nodes)[1][0]

    exact = np.concatenate([first * short, times[between]])
    factors = []
    for length, step in zip(shape, steps, strict=True):
        wide = np.exp(-np.outer(last / (4 * long), (step * np.arange(length + 1)) ** 2))
        factors.append(np.concatenate([_heat_kernel(exact / step**2, length), wide]))
    return Expansion(times, mixing, poisson, factors)


def _mirrored(x: np.ndarray) -> np.ndarray:
    """Lines of indices 0 to N, continued evenly to a period of 2 N."""
    return np.concatenate([x, x[:, -2:0:-1]], 1)


def _multiplier(
    expansion: Expansion, alpha: jax.Array | None, layout: Layout, dtype: np.dtype, scale: float
) -> jax.Array:
    """This device's part of the Green's function's half spectrum on the doubled box, times `scale`.

    It is even, so axis 0 stops at the middle mode.
    """
    highest = jax.lax.Precision.HIGHEST
    weights = jnp.asarray(expansion.poisson.astype(dtype))
    if alpha is not None:
        # A negative α has no decaying solution, and gives NaN.
        decay = jnp.exp(-alpha * expansion.times.astype(dtype))
        screened = jnp.matmul(decay, expansion.mixing.astype(dtype), precision=highest)
        weights = jnp.where(alpha > 0, screened, jnp.where(alpha == 0, weights, np.nan))
    form = replace(layout, shape=tuple(2 * n for n in layout.shape)).spectrum(half=True)
    first, *others = (np.fft.rfft(_mirrored(f)).real.astype(dtype) for f in expansion.factors)
    tables = [
        shard_of(table if axis == layout.last else _mirrored(table), form, axis)
        for axis, table in enumerate(others, 1)
    ]
    across = tables[0] if layout.rank == 2 else tables[0][:, :, None] * tables[1][:, None]
    return jnp.tensordot(first * (weights * scale)[:, None], across, (0, 0), precision=highest)


def convolve(
    x: jax.Array,
    alpha: jax.Array | None,
    layout: Layout,
    steps: tuple[float, ...],
    scale: float,
    unit: float,
) -> jax.Array:
    """One shard's part. `steps` and `alpha` take 1 / `unit` of the user's lengths as 1.

    Each axis is doubled as its transform reads it and halved as its inverse writes it, so no zeros
    are stored, and no line that holds only zeros is transformed or sent.
    """
    smallest, rank = min(steps), layout.rank
    expansion = _expand(
        layout.shape, np.divide(steps, smallest), smallest / unit, RULES[x.dtype.name]
    )
    alpha = None if alpha is None else alpha * smallest**2
    norm = smallest**2 / (2**rank * math.prod(layout.shape))
    values = _multiplier(expansion, alpha, layout, x.dtype, norm)

    def stage(axis: int) -> Stage:
        length = layout.shape[axis]
        if axis == layout.last:
            whole = aligned(_lines.real_stage(layout, 2 * length, 1.0), layout)
        else:
            whole = _lines.complex_stage(layout, 2 * length, -1, scale if axis == 0 else 1.0)
        return replace(whole, source=whole.source._replace(block=length))

    def there(x: jax.Array, axis: int) -> jax.Array:
        return _lines.apply(stage(axis), x, axis - rank)

    def middle(x: jax.Array) -> jax.Array:
        return _lines.apply(lambda y: fused(y, values[None], stage(0), reciprocal=False), x, -rank)

    def back(x: jax.Array, axis: int) -> jax.Array:
        return _lines.apply(stage(axis).reverse(sign=1), x, axis - rank)

    return there_and_back(x, layout, there, middle, back)
