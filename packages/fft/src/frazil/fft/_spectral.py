"""Whole transforms: local stages, joined by all-to-alls."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from . import _arguments, _native, _placement
from ._exchange import between_pencils, receive, send, walk
from ._fused import fused, inverse_squares
from ._layout import Layout, Shape, Spec, line_along, resize, spec_of
from ._primitive import reshape
from ._stage import KERNELS, Engine, Side, Stage

# Rows of a filter's private half spectrum start on multiples of this many cells, so that the
# strided passes touch whole memory sectors. Short rows are not worth the padding.
_ROW_ALIGNMENT, _MIN_ALIGNED_ROW = 8, 128


def engine_for(layout: Layout, length: int) -> Engine:
    if layout.backend.name == "xla":
        return "cpu" if layout.backend.on_cpu else "xla"
    return "cuda" if _native.is_smooth(length) else "cufft"


def aligned(rows: Stage, layout: Layout) -> Stage:
    """The stage that makes a private half spectrum, with its rows padded where that pays."""
    row = rows.target.block
    ours = all(engine_for(layout, length) in KERNELS for length in layout.shape)
    if ours and layout.processes == (1, 1) and row >= _MIN_ALIGNED_ROW:
        return replace(rows, target=Side(1, row + -row % _ROW_ALIGNMENT))
    return rows


def stages(layout: Layout, real: bool, align: bool = False, joined: bool = False) -> list[Stage]:
    """The unscaled forward stages, from the last axis to the first.

    With `joined` the last exchange is among all devices, and cuts axis 1 over both mesh axes. Each
    device then has all q blocks of the last axis, which the last stage takes as a batch.
    """

    def engine(axis: int) -> Engine:
        return engine_for(layout, layout.shape[axis])

    def takes_the_rest(axis: int) -> bool:
        later = map(engine, range(axis, layout.rank))
        return engine(axis) not in KERNELS or all(name == "cuda" for name in later)

    # A library, like our CUDA kernels, does best with all the trailing axes that need no exchange.
    first = layout.last
    while first > 0 and layout.processes[first - 1] == 1 and takes_the_rest(first - 1):
        first -= 1

    result = []
    for axis in range(first, -1, -1):
        lengths = layout.shape[axis:] if axis == first else layout.shape[axis : axis + 1]
        source = Side(1, lengths[0], private=False)
        if axis < first:
            source = Side(layout.processes[axis], layout.block(axis + 1)[axis])
        target = Side(1, layout.shape[0], private=False)
        if axis > 0:
            after = layout.joined() if joined and axis == 1 else layout
            target = Side(after.processes[axis - 1], after.block(axis - 1, real)[axis])
        kind: Literal["to_half", "complex"] = "to_half" if real and axis == first else "complex"
        result.append(Stage(kind, lengths, -1, source, target, engine(axis)))

    if align and first == layout.last:
        result[0] = aligned(result[0], layout)
    return result


def _reversed(forward: list[Stage]) -> list[Stage]:
    """The way back, with the scale that costs each stage nothing: XLA's inverse divides anyway."""
    return [
        stage.reverse(sign=1, scale=1 / math.prod(stage.lengths) if stage.engine == "xla" else 1.0)
        for stage in reversed(forward)
    ]


def _with_scale(steps: list[Stage], scale: float) -> list[Stage]:
    """Leaves the whole scale to a stage that makes a pass of its own in any case."""
    scale /= math.prod(stage.scale for stage in steps)
    carrier = max(
        steps, key=lambda s: (s.engine in KERNELS, s.kind == "to_real" or s.target.parts > 1)
    )
    return [replace(s, scale=s.scale * scale) if s is carrier else s for s in steps]


def _descend(x: jax.Array, layout: Layout, steps: list[Stage], joined: bool) -> jax.Array:
    """From a field's shard through all stages but the last, to the input of that one."""
    axis = len(steps) - 1
    lead = x.ndim - layout.rank + axis
    outer = x.shape[:lead]
    x = reshape(x, 1, math.prod(outer), *x.shape[lead:])
    for stage in steps[:-1]:
        axis -= 1
        x = send(stage, x, layout.joined() if joined and axis == 0 else layout, axis)
        outer, block = outer[:-1], outer[-1]
        x = reshape(x, len(x), math.prod(outer), block, *x.shape[2:])
    if joined:
        p, q = layout.processes
        x = reshape(x, p, q * x.shape[1], *x.shape[2:])
    return x


def _ascend(
    x: jax.Array, layout: Layout, steps: list[Stage], batch: Shape, joined: bool
) -> jax.Array:
    """From the output of the first inverse stage through the others, to a field's shard."""
    if joined:
        x = reshape(x, math.prod(layout.processes), math.prod(batch), *x.shape[2:])
    for cut, stage in enumerate(steps[1:]):
        x = reshape(x, x.shape[0], x.shape[1] * x.shape[2], *x.shape[3:])
        x = receive(stage, x, layout.joined() if joined and cut == 0 else layout, cut)
    return reshape(x, *batch, *layout.block(layout.last))


def _to_blocks(x: jax.Array, layout: Layout, real: bool) -> jax.Array:
    """Cuts the whole last axis of a joined spectrum into q padded blocks, along a new axis 0."""
    if x.shape[-1] == 1 < layout.logical(real)[-1]:  # A multiplier that is constant along it.
        return x[None]
    q, block = layout.processes[1], layout.block(0, real)[-1]
    return jnp.moveaxis(reshape(resize(x, (q * block,)), *x.shape[:-1], q, block), -2, 0)


def _from_blocks(x: jax.Array, layout: Layout, real: bool) -> jax.Array:
    x = reshape(jnp.moveaxis(x, 0, -2), *x.shape[1:-1], len(x) * x.shape[-1])
    return resize(x, layout.logical(real)[-1:])


def complex_of(dtype: np.dtype) -> np.dtype:
    return np.promote_types(dtype, np.complex64)


@partial(jax.jit, static_argnums=range(1, 6))
def forward(
    x: jax.Array, layout: Layout, batch: Spec, dtype: np.dtype, real: bool, scale: float
) -> jax.Array:
    route = layout.route(real)
    joined = route == "joined"
    steps = _with_scale(stages(layout, real, joined=joined), scale)

    def body(x: jax.Array) -> jax.Array:
        lead, x = x.shape[: len(batch)], x.astype(dtype if real else complex_of(dtype))
        y = steps[-1](_descend(x, layout, steps, joined))
        if joined:
            return _from_blocks(reshape(y, layout.processes[1], *lead, *y.shape[2:]), layout, real)
        y = reshape(y, *lead, *y.shape[2:])
        return walk(y, layout, 0, layout.last, real) if route == "field" else y

    return layout.per_shard(
        body, batch + layout.spectrum(real).spec, (x, batch + layout.field.spec)
    )


@partial(jax.jit, static_argnums=range(1, 6))
def inverse(
    x: jax.Array, layout: Layout, batch: Spec, dtype: np.dtype, real: bool, scale: float
) -> jax.Array:
    route = layout.route(real)
    joined = route == "joined"
    steps = _with_scale(_reversed(stages(layout, real, joined=joined)), scale)

    def body(x: jax.Array) -> jax.Array:
        lead, x = x.shape[: len(batch)], x.astype(complex_of(dtype))
        if joined:
            x = _to_blocks(x, layout, real)
        elif route == "field":
            x = walk(x, layout, layout.last, 0, real)
        x = reshape(x, 1, math.prod(x.shape[: -layout.rank]), *x.shape[-layout.rank :])
        return _ascend(steps[0](x), layout, steps, lead, joined)

    return layout.per_shard(
        body, batch + layout.field.spec, (x, batch + layout.spectrum(real).spec)
    )


def convolve_shard(
    x: jax.Array,
    values: jax.Array,
    layout: Layout,
    scale: float = 1.0,
    reciprocal: bool = False,
    joined: bool = False,
) -> jax.Array:
    """One shard's part of a filter. Both arrays have the same number of axes."""
    real, rank = not jnp.iscomplexobj(x), layout.rank
    steps = stages(layout, real, align=real, joined=joined)
    steps[-1] = replace(steps[-1], target=steps[-1].target._replace(private=True))
    back = _reversed(steps)
    scale /= math.prod(layout.shape) * math.prod(stage.scale for stage in back)
    own = x.shape[:-rank]
    batch = np.broadcast_shapes(own, values.shape[:-rank])
    if joined:
        own, values = (layout.processes[1], *own), _to_blocks(values, layout, real)
    given, modes = values.shape[:-rank], values.shape[-rank:]
    lead = np.broadcast_shapes(own, given)
    outer = math.prod(lead)

    x = _descend(x, layout, steps, joined)
    if steps[-1].engine in KERNELS:
        parts, others = x.shape[0], x.shape[2:]
        x = jnp.broadcast_to(reshape(x, parts, *own, *others), (parts, *lead, *others))
        if math.prod(given) != 1:
            values = jnp.broadcast_to(values, (*lead, *modes))
        values = reshape(values, math.prod(values.shape[:-rank]), *modes)
        middle = replace(steps[-1], scale=scale)
        x = fused(reshape(x, parts, outer, *others), values, middle, reciprocal)
    else:
        if reciprocal:
            values = inverse_squares(values, layout.shape[0], -rank)
        x = steps[-1](x)
        others = x.shape[2:]
        x = reshape(x, *own, *others) * (values * scale).astype(x.dtype)
        x = back[0](reshape(x, 1, outer, *others))
    return _ascend(x, layout, back, batch, joined)


def _multiplier_spec(shape: Shape, spectrum: Spec) -> Spec:
    """The spectrum's sharding, without the axes along which `shape` is broadcast."""
    spec = (((),) * len(shape) + spectrum)[len(spectrum) :]
    return tuple(() if n == 1 else names for n, names in zip(shape, spec, strict=True))


def _may_be_cut(values: Any, layout: Layout) -> bool:
    """Whether the mesh cuts an axis of the grid in `values`, or could do so unseen."""
    sharding = _arguments.visible_sharding(values)
    if isinstance(values, jax.core.Tracer) and layout.has_auto_axes():
        return True
    named = isinstance(sharding, jax.sharding.NamedSharding)
    return named and any(spec_of(sharding.spec, values.ndim)[-layout.rank :])


@_arguments.remembered
def _multiplier_form(
    shape: Shape, layout: Layout, batch: Spec, real: bool, joined: bool
) -> tuple[Shape, Spec]:
    """The shape and sharding in which a filter uses a multiplier."""
    form, lead = (layout if joined else layout.with_padding).spectrum(real), shape[: -layout.rank]
    pairs = zip(shape[::-1], form.padded[::-1], strict=False)
    lengths = [1 if n == 1 else full for n, full in pairs][::-1]
    return (*lead, *lengths), _multiplier_spec(shape, batch + form.spec)


def convolve(x: jax.Array, values: Any, layout: Layout, batch: Spec, dtype: np.dtype) -> jax.Array:
    """A filter, whose own spectrum is padded, and lies where the multiplier has to move least."""
    real, modes = x.dtype.kind != "c", values.shape[-layout.rank :]
    route = layout.route(real)
    if route != "pencil" and not _may_be_cut(values, layout):
        route = "pencil"
    joined = route == "joined" and len(modes) > 1 and modes[-2] > 1
    if route == "field" and modes == layout.logical(real):
        spec = _multiplier_spec(values.shape, batch + layout.field.spec)
        values = _arguments.place(values, layout, spec)
        values = between_pencils(values, layout, spec[: -layout.rank], layout.last, 0, real)
    shape, spec = _multiplier_form(values.shape, layout, batch, real, joined)
    if shape == values.shape:
        values = _arguments.place(values, layout, spec)
    else:
        values = _placement.from_array(values, layout, shape[-layout.rank :], spec)
    return _convolve(x, values, layout, batch, spec, dtype, joined)


@partial(jax.jit, static_argnums=range(2, 7))
def _convolve(
    x: jax.Array,
    multiplier: jax.Array,
    layout: Layout,
    batch: Spec,
    spec: Spec,
    dtype: np.dtype,
    joined: bool,
) -> jax.Array:
    ndim = max(x.ndim, multiplier.ndim)
    field = ((),) * (ndim - x.ndim) + batch + layout.field.spec

    def body(*operands: jax.Array) -> jax.Array:
        x, values = (jax.lax.broadcast_to_rank(in_precision(a, dtype), ndim) for a in operands)
        return convolve_shard(x, values, layout, joined=joined)

    return layout.per_shard(body, field, (x, field[ndim - x.ndim :]), (multiplier, spec))


def in_precision(x: jax.Array, dtype: np.dtype) -> jax.Array:
    return x.astype(complex_of(dtype) if jnp.iscomplexobj(x) else dtype)


def mode_numbers(length: int, half: bool) -> np.ndarray:
    """The signed numbers of one axis's modes, in NumPy's order."""
    modes = np.arange(length // 2 + 1 if half else length)
    if not half:
        modes[(length + 1) // 2 :] -= length
    return modes


def fundamentals(layout: Layout, spacing: tuple[float, ...]) -> list[float]:
    return [2 * math.pi / (n * step) for n, step in zip(layout.shape, spacing, strict=True)]


@partial(jax.jit, static_argnums=range(5))
def wavenumbers(
    layout: Layout, spacing: tuple[float, ...], real: bool, axes: Shape, dtype: np.dtype
) -> tuple[jax.Array, ...]:
    form = layout.spectrum(real, axes)

    # Made anew for each call, since jit cannot close over an array that spans processes.
    def along(axis: int) -> jax.Array:
        modes = mode_numbers(layout.shape[axis], real and axis == axes[-1])
        line = (modes * fundamentals(layout, spacing)[axis]).astype(dtype)
        spec = tuple(names if a == axis else () for a, names in enumerate(form.spec))
        return layout.per_shard(lambda: line_along(line, form, axis), spec)

    return tuple(map(along, axes))
