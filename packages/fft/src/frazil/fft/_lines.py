"""Transforms along one whole axis of a shard: Fourier, and the real ones that are built on it."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from ._layout import Layout
from ._primitive import reshape
from ._spectral import engine_for
from ._stage import Side, Stage

Line = Callable[[jax.Array], jax.Array]  # A function of the last axis.


def apply(stage: Callable[[jax.Array], jax.Array], x: jax.Array, axis: int = -1) -> jax.Array:
    """A stage of one block, along an axis that is counted from the end."""
    y = stage(reshape(x, 1, math.prod(x.shape[:axis]), *x.shape[axis:]))
    return reshape(y, *x.shape[:axis], *y.shape[2:])


def complex_stage(layout: Layout, length: int, sign: int, scale: float) -> Stage:
    side, engine = Side(1, length), engine_for(layout, length)
    return Stage("complex", (length,), sign, side, side, engine, scale)


def fft(
    x: jax.Array, layout: Layout, axis: int = -1, sign: int = -1, scale: float = 1.0
) -> jax.Array:
    """The unnormalised DFT along an axis that is counted from the end."""
    return apply(complex_stage(layout, x.shape[axis], sign, scale), x, axis)


def real_stage(layout: Layout, length: int, scale: float) -> Stage:
    sides = Side(1, length, private=False), Side(1, length // 2 + 1)
    return Stage("to_half", (length,), -1, *sides, engine_for(layout, length), scale)


def rfft(x: jax.Array, layout: Layout, scale: float = 1.0) -> jax.Array:
    return apply(real_stage(layout, x.shape[-1], scale), x)


def irfft(x: jax.Array, layout: Layout, length: int, scale: float = 1.0) -> jax.Array:
    """Unnormalised, like `rfft`."""
    return apply(real_stage(layout, length, scale).reverse(sign=1), x)


def on_axis(line: Line, x: jax.Array, axis: int) -> jax.Array:
    return jnp.moveaxis(line(jnp.moveaxis(x, axis, -1)), -1, axis)


def times(x: jax.Array, table: np.ndarray) -> jax.Array:
    """Multiplies each line by a table, which is rounded once."""
    return x * table.astype(x.dtype).reshape(*[1] * (x.ndim - 1), -1)


def part(x: jax.Array, start: int, stop: int | None = None, step: int = 1) -> jax.Array:
    return jax.lax.slice_in_dim(x, start, stop, step, x.ndim - 1)


def pad(x: jax.Array, low: int, high: int, between: int = 0) -> jax.Array:
    """Adds zeros to each line, or with a negative count takes cells away."""
    return jax.lax.pad(x, x.dtype.type(0), [(0, 0, 0)] * (x.ndim - 1) + [(low, high, between)])


def _join(*pieces: jax.Array) -> jax.Array:
    return jnp.concatenate(pieces, -1)


def _flip(x: jax.Array) -> jax.Array:
    return jnp.flip(x, -1)


def _alternate(x: jax.Array) -> jax.Array:
    return times(x, (-1.0) ** np.arange(x.shape[-1]))


def _unfold(low: jax.Array, high: jax.Array, length: int) -> jax.Array:
    """A line that has `low[k]` at k and `high[k]` at `length - k`, from two half spectra."""
    return _join(low, _flip(part(high, 1, (length + 1) // 2)))


def _evens_then_odds(x: jax.Array) -> jax.Array:
    """The order in which a cosine transform is an FFT of the same length (Makhoul 1980)."""
    return _join(part(x, 0, step=2), _flip(part(x, 1, step=2)))


def _twiddles(length: int) -> np.ndarray:
    return np.exp(-0.5j * np.pi * np.arange(length // 2 + 1) / length)


def _dct1(x: jax.Array, layout: Layout) -> jax.Array:
    return rfft(_join(x, _flip(part(x, 1, -1))), layout).real


def _dst1(x: jax.Array, layout: Layout) -> jax.Array:
    return -part(rfft(_join(pad(x, 1, 1), -_flip(x)), layout).imag, 1, -1)


def _dct2(x: jax.Array, layout: Layout) -> jax.Array:
    length = x.shape[-1]
    half = times(rfft(_evens_then_odds(x), layout), 2 * _twiddles(length))
    return _unfold(half.real, -half.imag, length)


def _dct3(x: jax.Array, layout: Layout) -> jax.Array:
    length = x.shape[-1]
    evens, odds = (length + 1) // 2, length // 2
    half = jax.lax.complex(part(x, 0, odds + 1), -pad(_flip(part(x, evens)), 1, 0))
    y = irfft(times(half, _twiddles(length).conj()), layout, length)
    if odds == 0:
        return y
    spread = pad(part(y, 0, evens), 0, 1 - length % 2, between=1)
    return spread + pad(_flip(part(y, evens)), 1, length % 2, between=1)


def _dct4(x: jax.Array, layout: Layout) -> jax.Array:
    length = x.shape[-1]
    index = np.arange(length)
    y = _evens_then_odds(_alternate(x)).astype(np.promote_types(x.dtype, np.complex64))
    y = fft(times(y, np.exp(-1j * np.pi * index / length)), layout)
    return times(y, 2 * np.exp(-0.25j * np.pi * (2 * index + 1) / length)).real


def dct(x: jax.Array, layout: Layout, type: int) -> jax.Array:
    """`scipy.fft.dct` of real lines, unnormalised."""
    return (_dct1, _dct2, _dct3, _dct4)[type - 1](x, layout)


def dst(x: jax.Array, layout: Layout, type: int) -> jax.Array:
    """`scipy.fft.dst` of real lines, unnormalised."""
    if type == 1:
        return _dst1(x, layout)
    if type == 2:
        return _flip(_dct2(_alternate(x), layout))
    return _alternate(dct(_flip(x), layout, type))


def hartley(x: jax.Array, layout: Layout) -> jax.Array:
    """The real counterpart of the DFT, with cos + sin as its kernel. It is its own inverse."""
    half = rfft(x, layout)
    return _unfold(half.real - half.imag, half.real + half.imag, x.shape[-1])


def by_parts(real_operation: Line, x: jax.Array) -> jax.Array:
    """Extends a linear operation to complex values, whose two parts become a batch."""
    if not jnp.iscomplexobj(x):
        return real_operation(x)
    return jax.lax.complex(*jnp.unstack(real_operation(jnp.stack([x.real, x.imag]))))
