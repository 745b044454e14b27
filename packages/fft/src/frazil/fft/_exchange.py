"""All-to-alls, and the transposes between pencils that are made of them."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp

from . import _cudecomp
from ._layout import Layout, Names, Spec, resize
from ._primitive import define_exchange, reshape

Step = Callable[[jax.Array], jax.Array]


def all_to_all(x: jax.Array, layout: Layout, cut: int) -> jax.Array:
    """Sends `x[i]` to device i along a cut, and returns what each one sent here."""
    if len(x) == 1:
        return x
    if layout.backend.team is not None:
        return _cudecomp.exchange(x, layout, cut)
    return _all_to_all_p.bind(x, names=layout.cuts[cut])


def _lower(x: jax.Array, *, names: Names, platform: str) -> jax.Array:
    # On the CPU this becomes slices and a concatenation, whose loops XLA can spend minutes
    # unrolling unless they are flat.
    flat = x.reshape(len(x), x.size // len(x))
    return jax.lax.all_to_all(flat, names, 0, 0, tiled=True).reshape(x.shape)


_all_to_all_p = define_exchange("frazil_fft_all_to_all", _lower)


def _in_chunks(step: Step, x: jax.Array, layout: Layout, cut: int) -> jax.Array:
    """Does `step` on slices of axis 1. None depends on another, so XLA is free to overlap them."""
    lines = x.shape[1]
    count = min(layout.chunks, lines) if layout.processes[cut] > 1 else 1
    if count <= 1:
        return step(x)
    ends = [lines * chunk // count for chunk in range(count + 1)]
    return jnp.concatenate([step(x[:, start:stop]) for start, stop in pairwise(ends)], 1)


def send(stage: Step, x: jax.Array, layout: Layout, cut: int) -> jax.Array:
    """A stage, and then the all-to-all of its result."""
    return _in_chunks(lambda chunk: all_to_all(stage(chunk), layout, cut), x, layout, cut)


def receive(stage: Step, x: jax.Array, layout: Layout, cut: int) -> jax.Array:
    """An all-to-all, and then a stage."""
    return _in_chunks(lambda chunk: stage(all_to_all(chunk, layout, cut)), x, layout, cut)


def move(
    x: jax.Array, layout: Layout, cut: int, source: int, target: int, length: int
) -> jax.Array:
    """Moves a shard's cut from the grid axis `source`, of `length` cells, to `target`.

    `source` loses its padding, and `target` gets what it needs.
    """
    parts, shape = layout.processes[cut], list(x.shape)
    source, target = (x.ndim - layout.rank + axis for axis in (source, target))
    block = -(-shape[target] // parts)
    shape[target] = parts * block
    x = resize(x, shape)
    shape[target] = block
    x = jnp.moveaxis(reshape(x, *shape[:target], parts, *shape[target:]), target, 0)
    x = jnp.moveaxis(all_to_all(x, layout, cut), 0, source)
    shape[source] *= parts
    x = reshape(x, *shape)
    shape[source] = length
    return resize(x, shape)


def to_joined(x: jax.Array, layout: Layout) -> jax.Array:
    """Moves a shard from pencil 1 to where both cuts lie on axis 1, in one exchange."""
    (p, q), (*lead, rows, _, block) = layout.processes, x.shape
    x = move(x, layout.joined(), 0, 0, 1, p * q * rows)
    columns = x.shape[-2]
    x = jnp.moveaxis(reshape(x, *lead, p, q, rows, columns, block), -4, -2)
    return resize(reshape(x, *lead, p * rows, columns, q * block), layout.shape[-1:])


def from_joined(x: jax.Array, layout: Layout) -> jax.Array:
    """Undoes `to_joined`."""
    (p, q), (rows, _, block), (*lead, _, columns, _) = layout.processes, layout.block(1), x.shape
    x = reshape(resize(x, (q * block,)), *lead, p, rows, columns, q, block)
    x = reshape(jnp.moveaxis(x, -2, -4), *lead, p * q * rows, columns, block)
    return move(x, layout.joined(), 0, 1, 0, layout.shape[1])


def walk(x: jax.Array, layout: Layout, source: int, target: int, half: bool = False) -> jax.Array:
    """Moves a shard from one padded pencil to another."""
    direction = 1 if target > source else -1
    for whole in range(source + direction, target + direction, direction):
        before = whole - direction
        x = move(x, layout, min(before, whole), whole, before, layout.logical(half)[whole])
    return x


@partial(jax.jit, static_argnums=range(1, 6))
def between_pencils(
    x: jax.Array, layout: Layout, batch: Spec, source: int, target: int, half: bool = False
) -> jax.Array:
    body = partial(walk, layout=layout, source=source, target=target, half=half)
    return layout.per_shard(body, batch + layout.spec(target), (x, batch + layout.spec(source)))


@partial(jax.jit, static_argnums=range(1, 5))
def transpose(x: jax.Array, layout: Layout, batch: Spec, source: int, target: int) -> jax.Array:
    """Between the pencils that users see. The compiler moves those that are not the usual ones."""

    def reshard(x: jax.Array, whole: int) -> jax.Array:
        spec = batch + layout.pencil(whole).spec
        return layout.per_shard(lambda shard: shard, spec, (x, spec))

    start, end = (
        whole if layout.pencil(whole).spec == layout.spec(whole) else layout.last
        for whole in (source, target)
    )
    if source != target:
        x = between_pencils(x, layout, batch, start, end)
    return x if source != target == end else reshard(x, target)
