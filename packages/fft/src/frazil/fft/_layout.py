"""Where a grid's cells live: shapes and shardings of its pencils."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from . import _native
from ._backend import Backend

Shape = tuple[int, ...]
Names = tuple[str, ...]  # The mesh axes that cut one array axis.
Spec = tuple[Names, ...]
Route = Literal["pencil", "joined", "field"]

_MAX_CONSTANT_CELLS = 2**16


def spec_of(partition: PartitionSpec | tuple[Any, ...], ndim: int) -> Spec:
    """One tuple of names for each axis, however the entries were spelt."""
    names = [() if e is None else e if isinstance(e, tuple) else (e,) for e in partition]
    return (*names, *[()] * (ndim - len(names)))


def partition_of(spec: Spec) -> PartitionSpec:
    return PartitionSpec(*(names[0] if len(names) == 1 else names or None for names in spec))


def spectrum_route(modes: Shape, processes: tuple[int, int], pad: bool) -> Route:
    """Where a spectrum ends: in pencil 0, with both cuts on axis 1, or sharded like the field."""
    if pad or divides(modes[1:], processes):
        return "pencil"
    return "joined" if modes[1] % math.prod(processes) == 0 else "field"


def divides(shape: Shape, processes: Sequence[int]) -> bool:
    """Whether the leading axes of `shape` can be cut into so many equal parts."""
    return all(n % parts == 0 for n, parts in zip(shape, processes, strict=False))


class Form(NamedTuple):
    """How an array that users see lies on the mesh."""

    shape: Shape  # Without padding.
    spec: Spec
    block: Shape  # One device's shard.
    padded: Shape


@dataclass(frozen=True)
class Layout:
    """A grid on a mesh.

    A pencil is named by the axis it holds whole, and gives `cuts` to its other axes in order.
    So `cuts[a]` lies on axis a in pencil a + 1 and on axis a + 1 in pencil a, and one all-to-all
    over it joins the two. Fields are pencil `rank - 1`, and transforms end in pencil 0.

    Pencils are padded where the mesh does not divide them. Users see such padding only with `pad`;
    without it, `pencil` and `spectrum` find them another sharding.

    What every eager call asks for is computed once.
    """

    shape: Shape
    mesh: Mesh | AbstractMesh | None
    cuts: Spec
    backend: Backend
    pad: bool = True
    chunks: int = 1  # Into which a transform cuts each exchange.

    def __getstate__(self) -> dict[str, Any]:
        """Without the cached properties, so that using a grid does not change its pickle."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def last(self) -> int:
        return len(self.shape) - 1

    @cached_property
    def processes(self) -> tuple[int, int]:
        return self.parts(self.cuts[0]), self.parts(self.cuts[1]) if self.rank == 3 else 1

    def parts(self, names: Names) -> int:
        return math.prod(self.mesh.shape[name] for name in names) if self.mesh is not None else 1

    def effective(self, spec: Spec) -> Spec:
        """Without the mesh axes of size 1, which cut nothing."""
        return tuple(tuple(name for name in names if self.parts((name,)) > 1) for names in spec)

    def spec(self, whole: int) -> Spec:
        return (*self.cuts[:whole], (), *self.cuts[whole:])

    def logical(self, half: bool = False) -> Shape:
        return (*self.shape[:-1], self.shape[-1] // 2 + 1) if half else self.shape

    def block(self, whole: int, half: bool = False) -> Shape:
        return tuple(_native.pencil_block(self.logical(half), self.processes, whole))

    def padded(self, whole: int, half: bool = False) -> Shape:
        pairs = zip(self.block(whole, half), self.spec(whole), strict=True)
        return tuple(length * self.parts(names) for length, names in pairs)

    def form(self, shape: Shape, spec: Spec) -> Form:
        parts = [self.parts(names) for names in spec]
        block = tuple(map(_native.block_length, shape, parts))
        return Form(shape, spec, block, tuple(n * p for n, p in zip(block, parts, strict=True)))

    @cached_property
    def field(self) -> Form:
        return self.form(self.shape, self.spec(self.last))

    @cached_property
    def with_padding(self) -> "Layout":
        """The layout of a spectrum that users do not see."""
        return replace(self, pad=True)

    def joined(self) -> "Layout":
        """The slabs of a 3D grid on the same devices: both cuts lie on one axis."""
        backend = self.backend._replace(team=self.backend.joined_team)
        return replace(self, cuts=(self.cuts[0] + self.cuts[1], ()), backend=backend)

    def route(self, half: bool) -> Route:
        return self._routes[half]

    @cached_property
    def _routes(self) -> list[Route]:
        return [spectrum_route(self.logical(h), self.processes, self.pad) for h in (False, True)]

    def is_complete(self, half: bool, axes: Shape) -> bool:
        """Whether a transform over `axes` is the one that is done without being told any."""
        return len(axes) == self.rank and not (half and axes[-1] != self.last)

    def spectrum(self, half: bool = False, axes: Shape | None = None) -> Form:
        """Over some axes only, it stays cut like the field as far as a halved axis allows."""
        if axes is not None and not self.is_complete(half, axes):
            halved = axes[-1]
            shape = tuple(
                n // 2 + 1 if half and a == halved else n for a, n in enumerate(self.shape)
            )
            form = self.form(shape, self.field.spec)
            return (
                self.uncut(shape, halved) if half and form.padded[halved] != shape[halved] else form
            )
        return self._spectra[half]

    @cached_property
    def _spectra(self) -> list[Form]:
        return [self._complete_spectrum(half) for half in (False, True)]

    def _complete_spectrum(self, half: bool) -> Form:
        route = self.route(half)
        source = self.joined() if route == "joined" else self
        return self.form(self.logical(half), source.spec(self.last if route == "field" else 0))

    def pencil(self, whole: int) -> Form:
        """The grid's cells with that axis whole."""
        usual = self.form(self.shape, self.spec(whole))
        if self.pad or usual.padded == self.shape:
            return usual
        if whole == 0 and self.route(False) == "joined":
            return self.spectrum()
        return self.uncut(self.shape, whole)

    def uncut(self, shape: Shape, axis: int) -> Form:
        """Like a field, but the cut of `axis` goes to another axis that it divides, if any."""
        spec = list(self.spec(self.last))
        names, spec[axis] = spec[axis], ()
        for other in reversed(range(self.rank)):
            if other != axis and shape[other] % self.parts(spec[other] + names) == 0:
                spec[other] += names
                break
        return self.form(shape, tuple(spec))

    def forms(self) -> list[Form]:
        """Those of fields, pencils and spectra, the field's first."""
        pencils = [self.pencil(whole) for whole in reversed(range(self.rank))]
        halves = [self.spectrum(True, axes) for axes in (None, *((a,) for a in range(self.rank)))]
        return list(dict.fromkeys([*pencils, self.spectrum(), *halves]))

    def sharding(self, spec: Spec) -> NamedSharding | None:
        return None if self.mesh is None else NamedSharding(self.mesh, partition_of(spec))

    def _traced_mesh(self) -> Mesh | AbstractMesh:
        """The mesh with the axis types now in force, which `jax.sharding.auto_axes` changes."""
        assert self.mesh is not None
        context = jax.sharding.get_abstract_mesh()
        retyped = context.shape == self.mesh.shape and context.axis_types != self.mesh.axis_types
        return context if retyped else self.mesh

    def has_auto_axes(self) -> bool:
        return self.mesh is not None and AxisType.Auto in self._traced_mesh().axis_types

    def constrain(self, x: Any, spec: Spec) -> jax.Array:
        """Shards a traced array. Explicit mesh axes are set by type, and auto ones by request."""
        if self.mesh is None:
            return x
        mesh = self._traced_mesh()
        types = dict(zip(mesh.axis_names, mesh.axis_types, strict=True))
        for kind, apply in (
            (AxisType.Explicit, jax.sharding.reshard),
            (AxisType.Auto, jax.lax.with_sharding_constraint),
        ):
            if kind in types.values():
                own = tuple(tuple(n for n in names if types[n] == kind) for names in spec)
                x = apply(x, NamedSharding(mesh, partition_of(own)))
        return x

    def per_shard(
        self, body: Callable[..., jax.Array], out: Spec, *operands: tuple[jax.Array, Spec]
    ) -> jax.Array:
        """Runs `body` on each device's shards of the operands."""
        if self.mesh is None:
            return body(*(x for x, _ in operands))
        mesh = self._traced_mesh()
        mapped = jax.shard_map(
            body,
            mesh=mesh,
            in_specs=tuple(partition_of(spec) for _, spec in operands),
            out_specs=partition_of(out),
        )
        if mesh.are_all_axes_auto:
            return mapped(*(x for x, _ in operands))
        return mapped(*(self.constrain(x, spec) for x, spec in operands))


def global_indices(form: Form, axis: int) -> jax.Array:
    """Inside `per_shard`: where this shard's cells lie along `axis`, shaped to broadcast."""
    shape = [n if a == axis else 1 for a, n in enumerate(form.block)]
    index = jax.lax.broadcasted_iota("int32", shape, axis)
    names = form.spec[axis]
    return index + jax.lax.axis_index(names) * form.block[axis] if names else index


def clear_padding(x: jax.Array, form: Form) -> jax.Array:
    """Inside `per_shard`: zeros in the padding of a shard."""
    for axis, length in enumerate(form.shape):
        if length != form.padded[axis]:
            real = jax.lax.broadcast_to_rank(global_indices(form, axis) < length, x.ndim)
            x = jnp.where(real, x, x.dtype.type(0))
    return x


def shard_of(line: np.ndarray, form: Form, axis: int) -> jax.Array:
    """Inside `per_shard`: this shard's part of a table whose last axis runs along `axis`."""
    margins = [(0, 0)] * (line.ndim - 1) + [(0, form.padded[axis] - line.shape[-1])]
    # The barrier keeps the compiler from folding what is built on it into grid-sized constants.
    table = jax.lax.optimization_barrier(jnp.asarray(np.pad(line, margins)))
    if names := form.spec[axis]:
        block = form.block[axis]
        table = jax.lax.dynamic_slice_in_dim(table, jax.lax.axis_index(names) * block, block, -1)
    return table


def line_along(line: np.ndarray, form: Form, axis: int) -> jax.Array:
    """`shard_of` one value for each index of `axis`, shaped to broadcast."""
    shape = [n if a == axis else 1 for a, n in enumerate(form.block)]
    return shard_of(line, form, axis).reshape(shape)


def sum_of_lines(lines: dict[int, np.ndarray], form: Form, dtype: np.dtype) -> jax.Array:
    """The sum of `line_along` each of these axes. A small one is a constant, to save a launch."""
    if form.block == form.shape and math.prod(map(len, lines.values())) <= _MAX_CONSTANT_CELLS:
        table = sum(np.ix_(*(line.astype(dtype) for line in lines.values())))
        shape = [n if axis in lines else 1 for axis, n in enumerate(form.shape)]
        return jnp.asarray(np.reshape(table, shape))
    first, *others = (line_along(line.astype(dtype), form, a) for a, line in lines.items())
    return sum(others, first)


def resize(x: jax.Array, lengths: Sequence[int]) -> jax.Array:
    """Cuts, or pads with zeros, the high ends of the trailing axes."""
    shape = (*x.shape[: x.ndim - len(lengths)], *lengths)
    if shape == x.shape:
        return x
    changes = [(0, new - old, 0) for old, new in zip(x.shape, shape, strict=True)]
    return jax.lax.pad(x, x.dtype.type(0), changes)
