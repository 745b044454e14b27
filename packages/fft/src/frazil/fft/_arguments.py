"""Checks of what users pass. Each failure gives the expected and the received value."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding

from ._layout import Form, Layout, Shape, Spec, divides, partition_of, spec_of

T = TypeVar("T")

MAX_CELLS = 2**56
BOUNDARIES = ("periodic", "neumann", "dirichlet", "free")

# Remembers the checks that depend only on types and shardings, which a loop repeats.
remembered = lru_cache(maxsize=512)


def integer(operation: str, what: str, value: Any, low: int, high: float = math.inf) -> int:
    try:
        if not isinstance(value, bool) and low <= operator.index(value) <= high:
            return operator.index(value)
    except TypeError:
        pass
    bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
    raise ValueError(f"{operation}: expected {what} to be an integer {bounds}, got {value!r}.")


def grid_shape(operation: str, shape: Any) -> Shape:
    if not hasattr(shape, "__len__") or len(shape) not in (2, 3):
        raise ValueError(f"{operation}: expected a shape of 2 or 3 axes, got {shape!r}.")
    shape = tuple(integer(operation, "each length of the shape", n, 1, 2**30) for n in shape)
    if math.prod(shape) > MAX_CELLS:
        raise ValueError(f"{operation}: expected a shape of at most 2^56 cells, got {shape}.")
    return shape


def per_axis(
    operation: str, what: str, value: Any, rank: int, convert: Callable[[Any], T]
) -> tuple[T, ...]:
    listed = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    values = tuple(value) if listed else (value,) * rank
    if len(values) != rank:
        raise ValueError(f"{operation}: expected one {what} or {rank}, got {value!r}.")
    return tuple(map(convert, values))


def spacing(operation: str, value: Any, rank: int) -> tuple[float, ...]:
    def convert(step: Any) -> float:
        known = not isinstance(step, jax.core.Tracer) and np.asarray(step).dtype.kind in "iuf"
        if not known or np.ndim(step) != 0 or not 0 < step < math.inf:
            raise ValueError(
                f"{operation}: expected a positive, finite, untraced spacing, got {step!r}."
            )
        return float(step)

    return per_axis(operation, "spacing", value, rank, convert)


def flag(operation: str, what: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_ | int) or value not in (0, 1):
        raise ValueError(f"{operation}: expected {what} to be True or False, got {value!r}.")
    return bool(value)


def axes(operation: str, value: Any, rank: int) -> Shape:
    """Axes of the grid, each once, in the order given."""
    if value is None:
        return tuple(range(rank))
    listed = isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0
    found = tuple(
        integer(operation, "each of the grid's axes", axis, -rank, rank - 1) % rank
        for axis in (value if listed else (value,))
    )
    if not 0 < len(set(found)) == len(found):
        raise ValueError(f"{operation}: expected at least one axis, and each once, got {value!r}.")
    return found


def boundary(operation: str, value: Any, rank: int) -> tuple[str, ...]:
    def convert(name: Any) -> str:
        if not isinstance(name, str) or name not in BOUNDARIES:
            raise ValueError(f"{operation}: expected a boundary among {BOUNDARIES}, got {name!r}.")
        return str(name)

    names = per_axis(operation, "boundary", value, rank, convert)
    if "free" in names and set(names) != {"free"}:
        raise ValueError(f"{operation}: expected 'free' on every axis or on none, got {value!r}.")
    return names


def coefficient(operation: str, what: str, value: Any, low: float) -> Any:
    """One real number. Its value is checked unless it is being traced."""
    x = array(operation, value)
    if x.ndim > 0 or x.dtype.kind == "c":
        raise ValueError(
            f"{operation}: expected {what} to be one real number, got {x.dtype}{list(x.shape)}. "
            "Use jax.vmap for several."
        )
    if not isinstance(x, jax.core.Tracer) and not (math.isfinite(x) and float(x) >= low):
        bound = f" and, on this grid, at least {low}" if low > -math.inf else ""
        raise ValueError(f"{operation}: expected {what} to be finite{bound}, got {value!r}.")
    return x


def cuts(sharding: Any, rank: int) -> Spec:
    """The mesh axes that a Grid's sharding puts on all but its last axis."""
    if sharding is None:
        return ((),) * (rank - 1)
    if not isinstance(sharding, NamedSharding):
        raise ValueError(f"Grid: expected a NamedSharding or None, got {sharding!r}.")
    spec = spec_of(sharding.spec, rank)
    known = sharding.mesh.axis_names
    if len(spec) > rank or spec[-1] or any(n not in known for names in spec for n in names):
        raise ValueError(
            f"Grid: expected a sharding over the first {rank - 1} of the grid's {rank} axes, got "
            f"{sharding.spec}. The last axis stays whole, and batch axes are left out."
        )
    for names in spec:
        ordered = tuple(sorted(names, key=known.index))
        if names != ordered:
            raise ValueError(
                f"Grid: expected mesh axes in the mesh's order {ordered}, got {names}."
            )
    return spec[:-1]


def _nearest(length: int, parts: int) -> str:
    below = length - length % parts
    return f"{below} or {below + parts}" if below else str(parts)


def _divisors(n: int) -> list[int]:
    small = [d for d in range(1, math.isqrt(n) + 1) if n % d == 0]
    return sorted({*small, *(n // d for d in small)})


def require_even(operation: str, shape: Shape, processes: tuple[int, int]) -> None:
    """Refuses a field that would need padding, and says what would not."""
    if divides(shape, processes):
        return
    sizes = " and ".join(
        f"{_nearest(n, parts)} cells on axis {axis}"
        for axis, (n, parts) in enumerate(zip(shape, processes, strict=False))
        if n % parts
    )
    devices, columns = math.prod(processes), _divisors(shape[1]) if len(shape) == 3 else [1]
    rows = [p for p in _divisors(shape[0]) if p <= devices]
    meshes = [(p, max(q for q in columns if p * q <= devices)) for p in rows]
    most = max(p * q for p, q in meshes)
    meshes = [(p, q) for p, q in reversed(meshes) if p * q == most]
    meshes.sort(key=lambda grid: abs(math.log(grid[0] / processes[0])))

    def name(grid: Any) -> str:
        return " x ".join(map(str, grid[: len(shape) - 1]))

    raise ValueError(
        f"{operation}: expected a shape that a mesh of {name(processes)} divides, got {shape}. "
        f"Use {sizes}, or a mesh of {' or '.join(map(name, meshes[:3]))}, or pass pad=True to "
        "work with padded arrays."
    )


def scale(operation: str, norm: Any, cells: int, inverse: bool) -> float:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(
            f"{operation}: expected a norm of None, 'backward', 'ortho' or 'forward', got {norm!r}."
        )
    if norm == "ortho":
        return cells**-0.5
    return 1 / cells if inverse != (norm == "forward") else 1.0


def array(operation: str, x: Any) -> Any:
    """Host data stays on the host, so that each device is sent only its shard."""
    if isinstance(x, jax.Array):
        return x
    host = np.asarray(x)
    if not (jnp.issubdtype(host.dtype, jnp.number) or host.dtype == bool):
        raise ValueError(
            f"{operation}: expected an array of numbers, got {type(x).__name__} of {host.dtype}."
        )
    if host.dtype in (np.longdouble, np.clongdouble):
        raise ValueError(f"{operation}: expected at most double precision, got {host.dtype}.")
    host = host if host.dtype.isnative else host.astype(host.dtype.newbyteorder("="))
    if (
        host.dtype.kind in "iu"
        and (narrow := jax.dtypes.canonicalize_dtype(host.dtype)) != host.dtype
    ):
        for extreme in (host.min(initial=0), host.max(initial=0)):
            if extreme != extreme.astype(narrow):
                raise ValueError(
                    f"{operation}: expected integers that fit {narrow}, to which JAX would wrap "
                    f"them, got {extreme}. Convert them to floats, or set jax_enable_x64."
                )
    return host


def precision(operation: str, dtype: Any, real: bool = False) -> np.dtype:
    """The real dtype in which data of `dtype` is transformed. Integers take JAX's default."""
    return _precision(operation, dtype, real, jax.enable_x64.value)


@remembered
def _precision(operation: str, dtype: np.dtype, real: bool, x64: bool) -> np.dtype:
    """`x64` is here as part of the key: the result depends on that setting."""
    if jnp.issubdtype(dtype, jnp.integer) or dtype == np.bool_:
        dtype = np.dtype(float)
    allowed = ("float32", "float64") if real else ("float32", "float64", "complex64", "complex128")
    if dtype.name not in allowed:
        hint = "Convert it with astype."
        if jnp.issubdtype(dtype, jnp.complexfloating):
            hint = "Use fft and ifft for a complex field."
        raise ValueError(f"{operation}: expected a dtype among {allowed}, got {dtype}. {hint}")
    return np.finfo(jax.dtypes.canonicalize_dtype(dtype)).dtype


def trailing_shape(operation: str, x: Any, expected: Shape, hint: str) -> None:
    if x.shape[-len(expected) :] != expected:
        raise ValueError(
            f"{operation}: expected a shape that ends in {expected}, got {x.shape}. {hint}"
        )


def visible_sharding(x: Any) -> Any:
    """A traced array shows only how explicit mesh axes cut it; the compiler handles the rest."""
    if isinstance(x, jax.core.Tracer):
        return jax.typeof(x).sharding
    return getattr(x, "sharding", None)


def must_stay_on_host(layout: Layout) -> bool:
    """Whether host data must become a constant: jit cannot hold an array that spans processes."""
    spans = isinstance(layout.mesh, jax.sharding.Mesh) and layout.mesh.is_multi_process
    return spans and isinstance(jnp.zeros(()), jax.core.Tracer)


_sharding = remembered(Layout.sharding)


def place(x: Any, layout: Layout, spec: Spec) -> Any:
    """Moves data that is not being traced onto the mesh."""
    if not isinstance(layout.mesh, jax.sharding.Mesh) or isinstance(x, jax.core.Tracer):
        return x
    sharding = _sharding(layout, spec)
    assert sharding is not None
    if isinstance(x, np.ndarray):
        if must_stay_on_host(layout):
            return x
        return jax.make_array_from_callback(x.shape, sharding, lambda index: x[index])
    return x if x.sharding == sharding else jax.device_put(x, sharding)


def sharded(operation: str, x: Any, layout: Layout, form: Form) -> tuple[Any, Layout, Spec]:
    """Accepts an array that is sharded like `form`, or less, or like another of the grid's arrays.

    Also returns its batch's sharding. A grid without a mesh borrows that of a sharded batch.
    """
    sharding, batch = visible_sharding(x), ((),) * (x.ndim - layout.rank)
    if isinstance(sharding, NamedSharding):
        traced = isinstance(x, jax.core.Tracer)
        layout, batch = _reconcile(operation, sharding, x.ndim, traced, layout, form.spec)
    return place(x, layout, batch + form.spec), layout, batch


@remembered
def _reconcile(
    operation: str, sharding: NamedSharding, ndim: int, traced: bool, layout: Layout, expected: Spec
) -> tuple[Layout, Spec]:
    lead, spec = ndim - layout.rank, spec_of(sharding.spec, ndim)
    batch: Spec = ((),) * lead
    if not any(spec):
        return layout, batch
    hint = "Move the array with grid.put, grid.transpose or jax.device_put."
    if layout.mesh is None:
        layout = replace(layout, mesh=sharding.mesh)
        hint = "This Grid was made without a sharding; give it that of its fields."
    assert layout.mesh is not None
    if sharding.mesh.shape == layout.mesh.shape:
        used = {name for names in expected for name in names}
        split = layout.effective(spec)
        found = split[lead:]
        fits = not any(used.intersection(names) for names in split[:lead]) and (
            all(set(names) <= set(cut) for names, cut in zip(found, expected, strict=True))
            or found in [layout.effective(other.spec) for other in layout.forms()]
        )
        batch = tuple(tuple(n for n in names if n not in used) for names in spec[:lead])
    else:
        wanted = layout.sharding(batch + expected)
        assert wanted is not None
        fits = not traced and (
            sharding.is_fully_replicated or sharding.is_equivalent_to(wanted, ndim)
        )
    if not fits:
        raise ValueError(
            f"{operation}: expected the sharding {partition_of((((),) * lead) + expected)} on "
            f"mesh {dict(layout.mesh.shape)}, got {sharding.spec} on mesh "
            f"{dict(sharding.mesh.shape)}. {hint}"
        )
    return layout, batch


@remembered
def multiplier(operation: str, shape: Shape, field: Shape, form: Form, half: bool) -> None:
    """Checks the shape of a multiplier for a field whose spectrum has this form."""
    rank = len(form.shape)
    axes = zip(shape[::-1], form.shape[::-1], form.padded[::-1], strict=False)
    leads = zip(shape[:-rank][::-1], field[:-rank][::-1], strict=False)
    if any(n not in (1, *fits) for n, *fits in axes) or any(
        a != b and 1 not in (a, b) for a, b in leads
    ):
        raise ValueError(
            f"{operation}: expected a multiplier that broadcasts against the {'half ' * half}"
            f"spectrum {(*field[:-rank], *form.padded)}, got {shape}. "
            f"Build it from grid.wavenumbers(real={half})."
        )


def halos(
    operation: str, layout: Layout, width: Any, periodic: Any
) -> tuple[Shape, tuple[bool, ...]]:
    """One width and one periodicity per axis."""
    rank, block = layout.rank, layout.field.block
    widths = per_axis(
        operation, "width", width, rank, lambda w: integer(operation, "a width", w, 0)
    )
    for axis, cells in enumerate(widths):
        if cells > block[axis]:
            raise ValueError(
                f"{operation}: expected a width of at most {block[axis]} on axis {axis}, which is "
                f"one shard, got {cells}. Give one width per axis, or cut that axis less."
            )
    return widths, per_axis(
        operation, "periodic", periodic, rank, lambda value: flag(operation, "periodic", value)
    )
