"""Where a grid's cells live: shapes and shardings of its pencils."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from . import _native
from ._backend import Backend

Shape = tuple[int, ...]
Names = tuple[str, ...]  # The mesh axes that cut one array axis.
Spec = tuple[Names, ...]


def spec_of(partition: PartitionSpec, ndim: int) -> Spec:
    """One tuple of names for each axis, however the entries were spelt."""
    names = [() if e is None else e if isinstance(e, tuple) else (e,) for e in partition]
    return (*names, *[()] * (ndim - len(names)))


def partition_of(spec: Spec) -> PartitionSpec:
    return PartitionSpec(*(names[0] if len(names) == 1 else names or None for names in spec))


@dataclass(frozen=True)
class Layout:
    """A grid on a mesh.

    A pencil is named by the axis it holds whole, and gives `cuts` to its other axes in order.
    So `cuts[a]` lies on axis a in pencil a + 1 and on axis a + 1 in pencil a, and one all-to-all
    over it joins the two. Fields are pencil `rank - 1` and spectra pencil 0.
    """

    shape: Shape
    mesh: Mesh | AbstractMesh | None
    cuts: Spec
    backend: Backend

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def last(self) -> int:
        return len(self.shape) - 1

    @property
    def processes(self) -> tuple[int, int]:
        return self.parts(self.cuts[0]), self.parts(self.cuts[1]) if self.rank == 3 else 1

    def parts(self, names: Names) -> int:
        return math.prod(self.mesh.shape[name] for name in names) if self.mesh is not None else 1

    def spec(self, whole: int) -> Spec:
        return (*self.cuts[:whole], (), *self.cuts[whole:])

    def logical(self, half: bool = False) -> Shape:
        return (*self.shape[:-1], self.shape[-1] // 2 + 1) if half else self.shape

    def block(self, whole: int, half: bool = False) -> Shape:
        return tuple(_native.pencil_block(self.logical(half), self.processes, whole))

    def padded(self, whole: int, half: bool = False) -> Shape:
        pairs = zip(self.block(whole, half), self.spec(whole), strict=True)
        return tuple(length * self.parts(names) for length, names in pairs)

    def sharding(self, spec: Spec) -> NamedSharding | None:
        return None if self.mesh is None else NamedSharding(self.mesh, partition_of(spec))

    def _traced_mesh(self) -> Mesh | AbstractMesh:
        """The mesh with the axis types now in force, which `jax.sharding.auto_axes` changes."""
        assert self.mesh is not None
        context = jax.sharding.get_abstract_mesh()
        retyped = context.shape == self.mesh.shape and context.axis_types != self.mesh.axis_types
        return context if retyped else self.mesh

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


def resize(x: jax.Array, lengths: Sequence[int]) -> jax.Array:
    """Cuts, or pads with zeros, the high ends of the trailing axes."""
    shape = (*x.shape[: x.ndim - len(lengths)], *lengths)
    if shape == x.shape:
        return x
    changes = [(0, new - old, 0) for old, new in zip(x.shape, shape, strict=True)]
    return jax.lax.pad(x, x.dtype.type(0), changes)
