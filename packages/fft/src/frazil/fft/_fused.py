"""The middle of a filter as one primitive: the last forward stage, the multiplier, and back."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad, batching

from ._layout import resize
from ._primitive import define
from ._stage import Stage, merge_outer, run_kernel


def fused(x: jax.Array, values: jax.Array, stage: Stage, reciprocal: bool) -> jax.Array:
    """`stage`, a product, and the unscaled way back. Its first axis takes one pass for all three.

    `values` broadcasts against (outer, length, *other axes), except that its last axis may stop
    short of padding, and even values may have only the modes 0 to length // 2. With `reciprocal`,
    the factor is `inverse_squares` of it.
    """
    # A product gives `values` the variation over mesh axes that its gradient will have.
    values = values * jax.lax.full_like(x, 1, values.dtype, shape=())
    x = x * jax.lax.full_like(values, 1, x.dtype, shape=())
    return _fused_p.bind(x, values, stage=stage, reciprocal=reciprocal, mapped=0)


def reciprocal(total: jax.Array) -> jax.Array:
    """0 for a mode that the operator annihilates."""
    return jnp.where(total == 0, 0, 1 / jnp.where(total == 0, 1, total))


def cancels(total: jax.Array, alpha: jax.Array) -> jax.Array:
    """Whether k² + α is zero but for the rounding of α, of k² and of their units."""
    return jnp.abs(total) <= -4 * float(np.finfo(total.dtype).eps) * alpha


@jax.custom_jvp
def shifted(squares: jax.Array, alpha: jax.Array) -> jax.Array:
    """`squares + alpha`, as the `across` of `inverse_squares`.

    Where that is minus the square of an integer but for rounding, it is so exactly. The mode that
    the operator annihilates is then left out, and not divided by a rounding error.
    """
    total = squares + alpha
    nearest = -(jnp.round(jnp.sqrt(jnp.maximum(-total, 0))) ** 2)
    return jnp.where(cancels(total - nearest, alpha), nearest, total)


shifted.defjvp(lambda primals, tangents: (shifted(*primals), tangents[0] + tangents[1]))


def inverse_squares(across: jax.Array, length: int, axis: int) -> jax.Array:
    """1 / (mode² + across) for the modes of `axis`, and 0 where that sum is 0."""
    shape = [length if a == axis % across.ndim else 1 for a in range(across.ndim)]
    index = jnp.arange(length, dtype=np.int32).reshape(shape)
    return reciprocal(jnp.minimum(index, length - index).astype(across.dtype) ** 2 + across)


def _all_modes(values: jax.Array, length: int, axis: int) -> jax.Array:
    """Continues even values with the negative modes."""
    if values.shape[axis] in (1, length):
        return values
    inner = jax.lax.slice_in_dim(values, 1, (length + 1) // 2, axis=axis)
    return jnp.concatenate([values, jnp.flip(inner, axis)], axis)


def _apart(
    x: jax.Array, values: jax.Array, *, stage: Stage, reciprocal: bool, mapped: int
) -> jax.Array:
    """The same in three passes, made of operations that JAX can differentiate."""
    if reciprocal:
        values = inverse_squares(values, stage.lengths[0], 1 + mapped)
    values = _all_modes(values, stage.lengths[0], 1 + mapped)
    spectrum = stage(x, mapped)
    if values.shape[-1] > 1:
        values = resize(values, spectrum.shape[-1:])
    product = spectrum * values[None].astype(spectrum.dtype)
    return stage.reverse(sign=-stage.sign, scale=1.0)(product, mapped)


def _lower(
    x: jax.Array, values: jax.Array, *, stage: Stage, reciprocal: bool, mapped: int, platform: str
) -> jax.Array:
    if x.size > 0:
        members = values
        if math.prod(values.shape[: mapped + 1]) > 1:
            members = jnp.broadcast_to(values, x.shape[1 : mapped + 2] + values.shape[mapped + 1 :])
        members = merge_outer(members, mapped, at=0)
        if platform == "cpu":
            members = _all_modes(members, stage.lengths[0], 1)
        y = run_kernel(merge_outer(x, mapped), stage, platform, members, reciprocal)
        if y is not None:
            return y.reshape(x.shape)
    return _apart(x, values, stage=stage, reciprocal=reciprocal, mapped=mapped)


def _values_jvp(
    tangent: jax.Array, x: jax.Array, values: jax.Array, *, reciprocal: bool, **params: Any
) -> jax.Array:
    if reciprocal:
        inverse = inverse_squares(values, params["stage"].lengths[0], 1 + params["mapped"])
        tangent = -tangent * inverse * inverse
    return _apart(x, tangent, reciprocal=False, **params)


def _transpose(cotangent: Any, x: Any, values: Any, *, stage: Stage, **params: Any) -> Any:
    if isinstance(cotangent, ad.Zero):
        return None, None
    if ad.is_undefined_primal(x):
        stage = replace(stage, sign=-stage.sign)
        return _fused_p.bind(cotangent, values, stage=stage, **params), None
    linear: Callable[..., Any] = partial(_apart, x, stage=stage, **params)
    return None, *jax.linear_transpose(linear, ad.zeros_like_aval(values.aval))(cotangent)


def _batch(operands: Any, axes: Any, *, mapped: int, **params: Any) -> tuple[jax.Array, int]:
    (x, values), (x_axis, values_axis) = operands, axes
    values = values[None] if values_axis is None else jnp.moveaxis(values, values_axis, 0)
    if x_axis is None:
        # A product gives the copies of `x` the sharding that the mapped axis has in `values`.
        ends = [*values.shape[: mapped + 1], *[1] * (values.ndim - mapped - 1)]
        members = jax.lax.slice(values, [0] * values.ndim, ends)
        x, x_axis = x[None] * jnp.ones_like(members[:, None], x.dtype), 0
    return _fused_p.bind(jnp.moveaxis(x, x_axis, 1), values, mapped=mapped + 1, **params), 1


# Linear in each operand, but for a reciprocal's values.
_fused_p = define("frazil_fft_fused", lambda x, values, **_: x, _lower)
ad.defjvp(
    _fused_p,
    lambda tangent, x, values, **params: _fused_p.bind(tangent, values, **params),
    _values_jvp,
)
ad.primitive_transposes[_fused_p] = _transpose
batching.primitive_batchers[_fused_p] = _batch
