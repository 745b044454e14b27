"""Refuses one key for different values, under vmap, shard_map and JAX's loops, and in one trace.

The same noise on two values cancels in their difference, and so does one noise at two scales. What
JAX's types show is refused while tracing. Where they cannot tell, keys are compared at run time.
"""

import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from . import _jax_private, _lowering
from ._keys import mark_used
from ._loops import Search

# Returns the keys' words, and fails at run time if two keys among the leading axes are equal. Its
# other operands are what the keys will hide; only the checks of vmap and loops look at them.
# `by_types` says that the types were relied on to show what varies between shards.
distinct_p = Primitive("chacha_distinct")
distinct_p.def_impl(partial(xla.apply_primitive, distinct_p))
distinct_p.def_abstract_eval(lambda words, *_, **__: words)


def _shared_key(operation: str, where: str, remedy: str) -> ValueError:
    return ValueError(
        f"{operation}: the values or their scale vary {where} and the key does not, so the noise "
        f"would repeat, and cancel in a difference. {remedy}"
    )


def _batch(operands: Sequence[Any], axes: Sequence[Any], **params: Any) -> tuple[Any, Any]:
    words, *hidden = operands
    if axes[0] is not None:
        return distinct_p.bind(jnp.moveaxis(words, axes[0], 0), *hidden, **params), 0
    if any(axis is not None and x.shape[axis] > 1 for x, axis in zip(operands, axes, strict=True)):
        remedy = "Map over jax.random.split(key, rows) too, or noise the whole batch after the vmap"
        raise _shared_key(params["operation"], "along an axis of vmap", remedy)
    return distinct_p.bind(*operands, **params), None


def _jvp(operands: Sequence[Any], _: Sequence[Any], **params: Any) -> tuple[Any, Any]:
    words = distinct_p.bind(*operands, **params)
    return words, ad.Zero(jax.typeof(words).to_tangent_aval())


def _lower(platform: str, ctx: Any, words: Any, *_: Any, operation: str, by_types: bool) -> Any:
    if by_types and _jax_private.is_under_unchecked_shard_map():
        raise ValueError(
            f"{operation}: jit traced this function where check_vma was on, and now reuses it "
            "under a shard_map with check_vma=False, where shards could share a key unnoticed. "
            "Give the nested shard_maps the same check_vma"
        )
    return _lowering.lower_distinct(platform, ctx, words)


batching.primitive_batchers[distinct_p] = _batch
ad.primitive_jvps[distinct_p] = _jvp
for _platform in ("cpu", "cuda", "rocm"):
    mlir.register_lowering(distinct_p, partial(_lower, _platform), _platform)
# Elsewhere the sampler that follows raises.
mlir.register_lowering(distinct_p, lambda ctx, words, *_, **__: [words])


_SEARCH = Search(distinct_p)


def _inspect_loop(*loop: Any) -> None:
    if stuck := _SEARCH.stuck(*loop):
        remedy = "Loop over jax.random.split(key, steps) too, or use chacha.fold_in(key, step)"
        raise _shared_key(stuck[0].params["operation"], "between the steps of a loop", remedy)


def _checksum(x: jax.Array) -> jax.Array:
    """32 bits that differ between different arrays, but for a chance of 2**-32."""
    unsigned = np.dtype(f"uint{8 * min(x.dtype.itemsize, 4)}")
    mixed = jax.lax.bitcast_convert_type(x, unsigned).astype(np.uint32)
    for axis in range(mixed.ndim):
        mixed += jax.lax.broadcasted_iota(np.uint32, mixed.shape, axis) * np.uint32(0x9E3779B9)
        for odd in (0x85EBCA6B, 0xC2B2AE35):
            mixed = (mixed ^ mixed >> 15) * np.uint32(odd)
    return mixed.sum(dtype=np.uint32)


def _compare_shards(operation: str, axes: tuple[Any, ...], words: Any, hidden: list[Any]) -> Any:
    """Shards may share a key only if they hold the same values, as they do after a psum."""
    mine = jnp.concatenate([words, jnp.stack([_checksum(x) for x in hidden])])
    same = jax.lax.all_gather(mine, axes) == mine[None]
    clash = (same[:, :8].all(axis=1) & ~same[:, 8:].all(axis=1)).any()
    clash = jax.lax.pmax(clash.astype(np.uint32), axes) > 0  # All fail, so that none waits.
    pair = jnp.stack([words, jnp.where(clash, words, ~words)])
    return distinct_p.bind(pair, operation=operation, by_types=False)[0]


# For each trace, and each operation and key in it: the key and the tracers that it first hid. The
# references are weak, as a tracer keeps its trace alive.
_uses: weakref.WeakKeyDictionary[Any, dict[Any, list[Any]]] = weakref.WeakKeyDictionary()


def _refuse_second_use(operation: str, key: jax.Array, traced: list[Any]) -> None:
    """The branches of a cond have a trace each, so they may share a key."""
    uses = _uses.setdefault(_jax_private.current_trace(), {})
    first = uses.get((operation, id(key)))
    if not first or first[0]() is not key:
        uses[operation, id(key)] = [weakref.ref(x) for x in (key, *traced)]
    elif [id(reference()) for reference in first[1:]] != [id(x) for x in traced]:
        remedy = "Give a whole tree to one call, or give each call a key from jax.random.split"
        raise _shared_key(operation, "between two calls", remedy)


def fresh_words(operation: str, key: jax.Array, hidden: Sequence[Any]) -> jax.Array:
    """The words of a key that will make noise for `hidden`: the values and their scales."""
    mark_used(key)
    words = jax.random.key_data(key)
    traced = [x for x in hidden if isinstance(x, jax.core.Tracer)]
    if not traced:
        return words
    _refuse_second_use(operation, key, traced)
    _jax_private.inspect_loops(_inspect_loop)  # A jitted function cannot see the loop around it.
    mesh = jax.sharding.get_abstract_mesh()
    axes = tuple(axis for axis in mesh.manual_axes if mesh.shape[axis] > 1)
    varying = frozenset().union(*map(_jax_private.varying_axes, traced))
    if shared := tuple(a for a in axes if a in varying - _jax_private.varying_axes(words)):
        remedy = f"Use chacha.fold_in(key, jax.lax.axis_index({shared}))"
        raise _shared_key(operation, f"over the mesh axes {shared}", remedy)
    by_types = bool(axes) and _jax_private.types_show_what_varies(axes[0])
    words = distinct_p.bind(words, *traced, operation=operation, by_types=by_types)
    return _compare_shards(operation, axes, words, traced) if axes and not by_types else words
