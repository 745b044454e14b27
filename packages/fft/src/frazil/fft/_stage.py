"""A local transform as a linear JAX primitive."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad, batching

from . import _kernels
from ._layout import Shape, resize
from ._primitive import define

Kind = Literal["complex", "to_half", "to_real"]
# A library, or our kernels for the platform so named. Compiled for any other platform than was
# expected, a stage is done by our CPU kernels where they can, and else by XLA. Lines that are too
# long for our CUDA kernels go to cuFFT.
Engine = Literal["xla", "cufft", "cpu", "cuda"]
KERNELS = ("cpu", "cuda")

_REVERSE: dict[Kind, Kind] = {"complex": "complex", "to_half": "to_real", "to_real": "to_half"}

# cuFFT takes a strided axis one outer slice at a time, so many small slices are turned instead.
_MIN_STRIDED_CELLS = 2**20


class Side(NamedTuple):
    """The blocks in which a stage reads or writes its first axis; any excess is padding.

    A stage of one axis may have one block that is too short. The rest of the line is then taken as
    zeros, or dropped.
    """

    parts: int
    block: int
    private: bool = True  # The buffer is never the user's, so it may be overwritten.


@dataclass(frozen=True)
class Stage:
    """The DFT over some neighbouring axes of a shard, times `scale`.

    Arrays are (parts, outer, block, *other axes), which is the buffer of an all-to-all: a stage
    unpacks what it received and packs what it sends. A real stage ends on the last axis, and
    multiplies by `edge` the modes there that are their own mirror image.
    """

    kind: Kind
    lengths: Shape
    sign: int
    source: Side
    target: Side
    engine: Engine
    scale: float = 1.0
    edge: float = 1.0

    def __call__(self, x: jax.Array, mapped: int = 0) -> jax.Array:
        """`mapped` axes of vmap lie between the parts and the outer axis."""
        return _stage_p.bind(x, stage=self, mapped=mapped)

    def reverse(self, **changes: Any) -> "Stage":
        kind = _REVERSE[self.kind]
        return replace(self, kind=kind, source=self.target, target=self.source, **changes)

    def transposed(self) -> "Stage":
        # The DFT is symmetric, but going to real values counts each inner mode twice.
        weight = {"complex": 1, "to_half": 0.5, "to_real": 2}[self.kind]
        return self.reverse(scale=self.scale * weight, edge=self.edge / weight)

    def extents(self, half: bool) -> Shape:
        return (*self.lengths[:-1], self.lengths[-1] // 2 + 1) if half else self.lengths

    def result(self, x: Any) -> jax.ShapeDtypeStruct:
        others = (*self.extents(self.kind == "to_half")[1:], *x.shape[2 + len(self.lengths) :])
        real = np.finfo(x.dtype).dtype
        dtype = real if self.kind == "to_real" else np.promote_types(real, np.complex64)
        return jax.ShapeDtypeStruct(
            (self.target.parts, x.shape[1], self.target.block, *others), dtype
        )


def _scaled(x: jax.Array, stage: Stage, factor: float) -> jax.Array:
    if stage.edge != 1:
        mode = jax.lax.broadcasted_iota(np.int32, x.shape, x.ndim - 1)
        x = jnp.where((mode == 0) | (2 * mode == stage.lengths[-1]), x * stage.edge, x)
    return x if math.isclose(factor, 1, rel_tol=1e-15) else x * factor


def _xla_fft(x: jax.Array, stage: Stage) -> jax.Array:
    fft, types, lengths = jax.lax.fft, jax.lax.FftType, stage.lengths
    if stage.kind == "complex":
        return fft(x, types.FFT if stage.sign < 0 else types.IFFT, lengths)
    if stage.kind == "to_half":
        return fft(x, types.RFFT, lengths)
    # On a GPU, XLA's result is undefined unless the input is Hermitian; NumPy's is not.
    if len(lengths) > 1:
        x = jnp.fft.ifftn(x, axes=range(-len(lengths), -1))
    mode = jax.lax.broadcasted_iota(np.int32, x.shape, x.ndim - 1)
    x = jnp.where((mode == 0) | (2 * mode == lengths[-1]), x.real.astype(x.dtype), x)
    return fft(x, types.IRFFT, lengths[-1:])


def _library_sign(stage: Stage) -> int:
    """Libraries fix the sign of real transforms; conjugating the spectrum gives the other."""
    return {"complex": stage.sign, "to_half": -1, "to_real": 1}[stage.kind]


def _cufft(x: jax.Array, stage: Stage) -> jax.Array:
    """Transforms the middle axes of (outer, *lengths, inner)."""
    shape = (x.shape[0], *stage.extents(stage.kind == "to_half"), x.shape[-1])
    results = [jax.ShapeDtypeStruct(shape, stage.result(x).dtype)]
    aliases = {}
    if stage.kind == "to_real":
        results.append(jax.ShapeDtypeStruct(x.shape, x.dtype))
        aliases = {0: 1}
    elif stage.kind == "complex" and stage.source.private:
        aliases = {0: 0}
    call = jax.ffi.ffi_call("frazil_fft_cufft", results, input_output_aliases=aliases)
    return call(x, sign=np.int64(_library_sign(stage)))[0]


def _library(x: jax.Array, *, stage: Stage, platform: str) -> jax.Array:
    """A library's plain FFT, between one fused pass that unpacks and one that packs."""
    result, rank = stage.result(x), len(stage.lengths)
    native = platform == "cuda" and stage.engine in ("cufft", "cuda") and 1 not in stage.lengths
    outer, inner = x.shape[1], math.prod(x.shape[2 + rank :])
    x = jnp.moveaxis(x, 0, 1).reshape(outer, -1, *x.shape[3 : 2 + rank], inner)
    x = resize(x, (*stage.extents(stage.kind == "to_real"), inner))

    conjugate = stage.sign != _library_sign(stage)
    divides = not native and _library_sign(stage) > 0
    factor = stage.scale * (math.prod(stage.lengths) if divides else 1)

    def adjust(spectrum: jax.Array) -> jax.Array:
        return _scaled(spectrum.conj() if conjugate else spectrum, stage, factor)

    strided = native and inner > 1 and (outer == 1 or x.size // outer >= _MIN_STRIDED_CELLS)
    if strided:
        x = adjust(_cufft(x, stage))
    else:
        x = jnp.moveaxis(x, -1, 1)
        x = adjust(x) if stage.kind == "to_real" else x
        if native:
            x = _cufft(x.reshape(outer * inner, *x.shape[2:], 1), stage)
            x = x.reshape(outer, inner, *x.shape[1:-1])
        else:
            x = _xla_fft(x, stage)
        x = jnp.moveaxis(x if stage.kind == "to_real" else adjust(x), 1, -1)

    parts, block, _ = stage.target
    x = resize(x, (parts * block, *x.shape[2:]))
    return jnp.moveaxis(x.reshape(outer, parts, block, -1), 1, 0).reshape(result.shape)


def _cpu_pass(
    x: jax.Array, stage: Stage, result: Any, values: jax.Array | None, reciprocal: bool
) -> jax.Array:
    def whole(shape: Shape, half: bool) -> Shape:
        """The CPU's kernel takes no short blocks."""
        length = stage.extents(half)[0]
        return (*shape[:2], max(shape[2], length), *shape[3:]) if shape[0] == 1 else shape

    x = resize(x, whole(x.shape, stage.kind == "to_real"))
    shape = whole(result.shape, stage.kind == "to_half")
    in_place = stage.source.private and (shape, result.dtype) == (x.shape, x.dtype)
    call = jax.ffi.ffi_call(
        "frazil_fft_pass",
        jax.ShapeDtypeStruct((shape[0], math.prod(shape[1:])), result.dtype),
        input_output_aliases={0: 0} if in_place else {},
    )
    y = call(
        x.reshape(len(x), -1),  # Flat, like an exchange: see _exchange.all_to_all.
        *([] if values is None else [values.reshape(*values.shape[:2], -1, values.shape[-1])]),
        outer=np.int64(x.shape[1]),
        length=np.int64(stage.lengths[0]),
        inner=np.int64(math.prod(x.shape[3:])),
        sign=np.int64(stage.sign),
        scale=np.float64(stage.scale),
        edge=np.float64(stage.edge),
        pitch=np.int64(x.shape[-1]),
        reciprocal=np.bool_(reciprocal),
    )
    return resize(y.reshape(shape), result.shape)


def run_kernel(
    x: jax.Array,
    stage: Stage,
    platform: str,
    values: jax.Array | None = None,
    reciprocal: bool = False,
) -> jax.Array | None:
    """The stage in our kernels, if they can. With a multiplier it goes there and back."""
    result = stage.result(x) if values is None else x
    one_axis = len(stage.lengths) == 1
    if platform == "cpu" and one_axis:
        return _cpu_pass(x, stage, result, values, reciprocal)
    if not platform == stage.engine == "cuda":
        return None
    alike = (result.shape, result.dtype) == (x.shape, x.dtype)
    transform = _kernels.Transform(
        stage.kind, stage.lengths, stage.sign, stage.scale, stage.edge, reciprocal
    )
    return _kernels.run(transform, x, result, values, one_axis and alike and stage.source.private)


def merge_outer(x: jax.Array, mapped: int, at: int = 1) -> jax.Array:
    """Merges the axes of vmap, which start `at`, into the outer axis that follows them."""
    end = at + mapped + 1
    return x.reshape(*x.shape[:at], math.prod(x.shape[at:end]), *x.shape[end:])


def _lower(x: jax.Array, *, stage: Stage, mapped: int, platform: str) -> jax.Array:
    outer, x = x.shape[1 : mapped + 2], merge_outer(x, mapped)
    y: jax.Array | None
    if x.size == 0:
        y = jnp.zeros_like(stage.result(x))
    elif (y := run_kernel(x, stage, platform)) is None:
        y = _library(x, stage=stage, platform=platform)
    return y.reshape(len(y), *outer, *y.shape[2:])


def _abstract(x: Any, *, stage: Stage, mapped: int) -> Any:
    member = stage.result(jax.ShapeDtypeStruct((x.shape[0], *x.shape[1 + mapped :]), x.dtype))
    shape = (member.shape[0], *x.shape[1 : 1 + mapped], *member.shape[1:])
    return x.update(shape=shape, dtype=member.dtype, weak_type=False)


def _transpose(cotangent: Any, _: Any, *, stage: Stage, mapped: int) -> list[jax.Array]:
    return [stage.transposed()(cotangent, mapped)]


def _batch(operands: Any, axes: Any, *, stage: Stage, mapped: int) -> tuple[jax.Array, int]:
    return stage(jnp.moveaxis(operands[0], axes[0], 1), mapped + 1), 1


_stage_p = define("frazil_fft_stage", _abstract, _lower)
ad.deflinear2(_stage_p, _transpose)
batching.primitive_batchers[_stage_p] = _batch
