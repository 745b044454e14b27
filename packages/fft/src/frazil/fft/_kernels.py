"""Calls frazil's CUDA kernels, which `csrc/codegen` plans and NVRTC compiles on first use."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from . import _native
from ._layout import Shape

# In the order of the enums in csrc.
_KINDS = ("complex", "to_half", "to_real")
_FORMS = ("fourier", "packed", "periodic", "neumann", "dirichlet")
_FACTORS = (None, "real", "complex", "reciprocal")

# With this much scratch a transform becomes two calls, between which XLA can free its input.
_TWO_CALLS_BYTES = 2**26


class Transform(NamedTuple):
    """One call's work; see `csrc/codegen/transform.h`."""

    kind: str
    lengths: Shape
    sign: int
    scale: float
    edge: float = 1.0
    reciprocal: bool = False
    boundary: tuple[str, ...] | None = None  # For a solve with walls.

    def encode(self, x: Any, result: Any, values: Any) -> list[int]:
        """The words of `Transform::decode`."""
        factor = None
        factor_shape: Shape = (1, 1, 1, 1)
        if values is not None:
            plain = "complex" if values.dtype.kind == "c" else "real"
            factor = "reciprocal" if self.reciprocal else plain
            factor_shape = (*values.shape[:2], math.prod(values.shape[2:-1]), values.shape[-1])
        halved = self.kind == "to_half" and self.boundary is None
        forms = map(_FORMS.index, self.boundary or ["fourier"] * len(self.lengths))
        return [
            int(np.finfo(x.dtype).bits == 64),
            _KINDS.index(self.kind),
            self.sign,
            x.shape[1],
            math.prod(x.shape[2 + len(self.lengths) :]),
            *(array.shape[axis] for array in (x, result) for axis in (0, 2)),
            _FACTORS.index(factor),
            *factor_shape,
            x.shape[-1] // 2 + 1 if halved else x.shape[-1],
            *(word for pair in zip(self.lengths, forms, strict=True) for word in pair),
        ]


def _call(
    results: list[Any], operands: list[jax.Array], aliases: dict[int, int], **how: Any
) -> Any:
    return jax.ffi.ffi_call("frazil_fft_kernels", results, input_output_aliases=aliases)(
        *operands, **how
    )


def run(
    transform: Transform,
    x: jax.Array,
    result: Any,
    values: jax.Array | None = None,
    in_place: bool = False,
) -> jax.Array | None:
    """The transform of `x`, or None if its lines are too long for this GPU's shared memory.

    `x` and `result` are (parts, outer, block, *other axes), and `values` (outer, length, ...).
    """
    words = transform.encode(x, result, values)
    program = _native.plan_kernels(words)
    if program is None:
        return None
    _native.compile_kernels(program)  # Now, so that the first launch does not hold up its stream.
    how = {
        "transform": np.array(words, np.int64),
        "scale": np.float64(transform.scale),
        "edge": np.float64(transform.edge),
    }
    # Flat, like an exchange: see _exchange.all_to_all.
    flat = x.reshape(len(x), -1)
    out = jax.ShapeDtypeStruct((result.shape[0], result.size // result.shape[0]), result.dtype)
    scratch = [jax.ShapeDtypeStruct((program.scratch_bytes // 256, 256), np.uint8)]
    factors = [] if values is None else [values]
    if program.head and program.scratch_bytes >= _TWO_CALLS_BYTES:
        spectrum = _call(scratch, [flat], {}, part="head", **how)
        y = _call([out, *scratch], [*spectrum, *factors], {0: 1}, part="tail", **how)
    else:
        results = [out, *scratch] if program.scratch_bytes else [out]
        y = _call(results, [flat, *factors], {0: 0} if in_place else {}, part="whole", **how)
    return y[0].reshape(result.shape)
