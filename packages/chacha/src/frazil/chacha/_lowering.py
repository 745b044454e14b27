"""Lowers to the native handlers, as custom calls that XLA can partition.

XLA partitions only the leading axes of a custom call. So with several devices each axis of a draw
is cut into pieces, and the axes that count pieces go first. A layout keeps each next to the rest of
its axis in memory, so a GPU moves nothing. Each piece is told its position in the stream.
"""

# MLIR's bindings come without type stubs.
# mypy: disable-error-code="attr-defined"

import math
from collections.abc import Sequence
from functools import reduce
from itertools import islice
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from . import _jax_private, _native
from ._gpu import require_gpu
from ._native import Kind, Type
from ._spec import Spec

TARGET, _LEAVES, _DISTINCT = (f"frazil_chacha_{name}" for name in ("draw", "leaves", "distinct"))
_MOST_CUTS = 8  # One more than Shard::kMostAxes.
# Larger leaves get a call each: its cost no longer shows, and XLA can free them one by one.
_SMALL_LEAF = 2**20
_SMALL_DRAW = 1024  # Too few values to share among threads.

for _platform, _targets in _native.handlers().items():
    for _name, _handler in _targets.items():
        jax.ffi.register_ffi_target(_name, _handler, platform=_platform)
for _name in (TARGET, f"{TARGET}_queued", f"{TARGET}_small", _DISTINCT):
    jax.ffi.register_ffi_target_as_batch_partitionable(_name)


def _target(name: str, platform: str, spec: Spec) -> str:
    """A call that need not wait for a verdict goes to a handler that CUDA graphs can hold."""
    return f"{name}_queued" if platform == "cuda" and not spec.unchecked else name


def _devices(context: Any) -> int:
    """How many devices the compiler may spread this operation over."""
    if hasattr(context, "manual_axes"):
        return math.prod(n for a, n in context.mesh.shape.items() if a not in context.manual_axes)
    return getattr(context, "num_devices", 1)


def _shape(x: Any) -> tuple[int, ...]:
    return tuple(x.type.shape)


def _like(x: Any, shape: tuple[int, ...]) -> Any:
    return ir.RankedTensorType.get(shape, x.type.element_type)


def _reshape(x: Any, shape: tuple[int, ...]) -> Any:
    return x if _shape(x) == shape else stablehlo.reshape(_like(x, shape), x)


def _broadcast(x: Any, shape: tuple[int, ...]) -> Any:
    if _shape(x) == shape:
        return x
    return stablehlo.broadcast_in_dim(_like(x, shape), x, mlir.dense_int_array(range(len(shape))))


def _transpose(x: Any, order: Sequence[int]) -> Any:
    return (
        x if list(order) == sorted(order) else stablehlo.transpose(x, mlir.dense_int_array(order))
    )


class _Cuts(NamedTuple):
    """Axis i, with the uncut axes that follow it, is `pieces[i]` runs of `extents[i]`."""

    pieces: tuple[int, ...]
    extents: tuple[int, ...]

    @classmethod
    def of(cls, shape: Sequence[int], devices: int, keep_last: bool = False) -> Self:
        """Any even sharding of an axis gives each device whole pieces."""
        pieces: list[int] = []
        extents: list[int] = []
        for axis, length in enumerate(shape, 1):
            count = 1 if keep_last and axis == len(shape) else math.gcd(length, devices)
            if not pieces or (count > 1 and len(pieces) < _MOST_CUTS):
                pieces.append(count)
                extents.append(length // count)
            else:
                extents[-1] *= length
        return cls(tuple(pieces), tuple(extents))

    def memory_order(self, batch: int, rank: int) -> list[int]:
        """The axes of a [batch..., pieces..., extents..., rest...], from the slowest in memory."""
        n = len(self.pieces)
        pairs = (axis for i in range(batch, batch + n) for axis in (i, i + n))
        return [*range(batch), *pairs, *range(batch + 2 * n, rank)]

    def apply(self, x: Any, batch: int, rest: tuple[int, ...]) -> Any:
        pairs = (n for pair in zip(self.pieces, self.extents, strict=True) for n in pair)
        x = _reshape(x, (*_shape(x)[:batch], *pairs, *rest))
        return _transpose(x, np.argsort(self.memory_order(batch, len(_shape(x)))).tolist())

    def undo(self, x: Any, batch: int, shape: tuple[int, ...]) -> Any:
        return _reshape(_transpose(x, self.memory_order(batch, len(_shape(x)))), shape)

    def positions(self, batch: tuple[int, ...]) -> Any:
        """The number of each piece's first element."""
        wide = ir.IntegerType.get_unsigned(64)
        like = ir.RankedTensorType.get((*batch, *self.pieces, 1), wide)
        terms = []
        for i in range(len(self.pieces)):
            step = math.prod(self.extents[i:]) * math.prod(self.pieces[i + 1 :])
            steps = ir.DenseElementsAttr.get_splat(like, ir.IntegerAttr.get(wide, step))
            numbers = stablehlo.iota(like, mlir.i64_attr(len(batch) + i))
            terms.append(stablehlo.multiply(numbers, stablehlo.constant(steps)))
        return reduce(stablehlo.add, terms)


def _partitioning(rows: tuple[int, ...], shapes: list[tuple[int, ...]]) -> dict[str, Any]:
    """The operands and the result share the row axes. Their other axes stay whole."""
    sizes = [*rows, *(n for shape in shapes for n in shape[len(rows) :])]
    names = [chr(ord("i") + i) if i < 18 else f"z_{i - 17}" for i in range(len(sizes))]
    shared, own = names[: len(rows)], iter(names[len(rows) :])
    *operands, result = (
        f"[{', '.join([*shared, *islice(own, len(shape) - len(rows))])}]" for shape in shapes
    )
    factors = ", ".join(f"{name}={size}" for name, size in zip(names, sizes, strict=True))
    rule = ir.Attribute.parse(
        f"#sdy.op_sharding_rule<({', '.join(operands)})->({result}) {{{factors}}} "
        f"need_replication={{{', '.join(names[len(rows) :])}}}, custom>"
    )
    frontend = mlir.ir_attribute({"num_batch_dims": str(len(rows))})
    return {"mhlo.frontend_attributes": frontend, "sdy.sharding_rule": rule}


def _call(
    ctx: Any,
    target: str,
    operands: list[tuple[Any, Any, Any]],
    result: tuple[tuple[int, ...], Any, Any],
    rows: tuple[int, ...] | None,
    **attributes: Any,
) -> Any:
    """Operands are (value, dtype, memory order or None); the result has a shape for its value."""
    parts = [*((_shape(x), dtype, order) for x, dtype, order in operands), result]
    *avals_in, aval_out = (jax.core.ShapedArray(shape, dtype) for shape, dtype, _ in parts)
    *layouts, layout = ([*reversed(order or range(len(shape)))] for shape, _, order in parts)
    call = jax.ffi.ffi_lowering(
        target,
        operand_layouts=layouts,
        result_layouts=[layout],
        extra_attributes=None if rows is None else _partitioning(rows, [p[0] for p in parts]),
    )
    ctx = ctx.replace(avals_in=avals_in, avals_out=[aval_out])
    return call(ctx, *(x for x, _, _ in operands), **attributes)[0]


def _fields(spec: Spec, positioned: bool, tail: Sequence[int]) -> np.ndarray:
    """The `spec` attribute: `Field` in decode.cpp."""
    types = [param.type for param in spec.params] + [Type.none] * 2
    if spec.kind in (Kind.add_gaussian_noise, Kind.add_laplace_noise):
        types[1] = Type.none  # The values have the result's type, and are no parameter.
    head = [spec.kind.value, Type[spec.dtype.name].value, spec.rounds, spec.source.value]
    head += [spec.first, positioned, types[0].value, types[1].value, spec.unchecked]
    return np.array([*head, *tail], np.int64)


def lower(platform: str, ctx: Any, *operands: Any, spec: Spec) -> list[Any]:
    if platform != "cpu":
        require_gpu(platform)
    (result,) = ctx.avals_out
    rank = result.ndim - len(spec.shape)
    batch = result.shape[:rank]
    devices = _devices(ctx.module_context.axis_context) if result.size else 1
    grouped = spec.kind in (Kind.split, Kind.fold_in, Kind.exponential_mechanism)
    cuts = _Cuts.of(spec.shape, 1 if spec.positioned else devices, keep_last=grouped)
    cut = math.prod(cuts.pieces) > 1
    if not cut:
        cuts = _Cuts((1,), (math.prod(spec.shape),))
    rows = (*batch, *cuts.pieces)

    values = []
    for x, aval, elementwise in zip(operands, ctx.avals_in, spec.elementwise, strict=True):
        lead, tail = _shape(x)[:rank], _shape(x)[rank:]
        order = None
        if elementwise:
            x = cuts.apply(_broadcast(x, batch + tail), rank, tail[len(spec.shape) :])
            order = cuts.memory_order(rank, len(_shape(x)))
        else:
            x = _reshape(x, (*lead, *(1 for _ in cuts.pieces), math.prod(tail)))
            # The handler can share one value among all rows; the partitioner cannot.
            if devices > 1 or math.prod(lead) != 1:
                x = _broadcast(x, (*rows, math.prod(tail)))
        values.append((x, aval.dtype, order))
    if cut:
        values.insert(1, (cuts.positions(batch), np.dtype(np.uint64), None))
    shape = (*rows, *cuts.extents)
    small = platform == "cpu" and result.size <= _SMALL_DRAW
    out = _call(
        ctx,
        f"{TARGET}_small" if small else _target(TARGET, platform, spec),
        values,
        (shape, spec.dtype, cuts.memory_order(rank, len(shape))),
        rows if devices > 1 else None,
        spec=_fields(spec, spec.positioned or cut, cuts.pieces if cut else ()),
    )
    return [cuts.undo(out, rank, result.shape)]


def lower_leaves(platform: str, ctx: Any, *operands: Any, specs: tuple[Spec, ...]) -> list[Any]:
    """The operands are the key's words, the leaves, and one scale or one for each leaf."""
    count, outs = len(specs), {}
    scales = [min(1 + count + i, len(operands) - 1) for i in range(count)]
    # One call for many leaves cannot be partitioned.
    alone = _devices(ctx.module_context.axis_context) == 1
    small = [i for i, spec in enumerate(specs) if alone and math.prod(spec.shape) <= _SMALL_LEAF]
    if len(small) > 1:
        if platform != "cpu":
            require_gpu(platform)
        places = [0, *(1 + i for i in small), *dict.fromkeys(scales[i] for i in small)]
        inner = ctx.replace(
            avals_in=[ctx.avals_in[i] for i in places], avals_out=[ctx.avals_out[i] for i in small]
        )
        shared = specs[0]._replace(unchecked=any(specs[i].unchecked for i in small))
        fields = _fields(shared, False, [specs[i].first for i in small])
        # XLA copies each leaf that a loop carries unless it is noised in place, and each of the
        # program's arguments if it is.
        in_place = range(len(small) if _jax_private.lowering_a_loop.get() else 0)
        call = jax.ffi.ffi_lowering(
            _target(_LEAVES, platform, shared), operand_output_aliases={1 + i: i for i in in_place}
        )
        results = call(inner, *(operands[i] for i in places), spec=fields)
        outs = dict(zip(small, results, strict=True))
    for i, spec in enumerate(specs):
        if i not in outs:
            places = [0, scales[i], 1 + i]
            inner = ctx.replace(
                avals_in=[ctx.avals_in[i] for i in places], avals_out=[ctx.avals_out[i]]
            )
            (outs[i],) = lower(platform, inner, *(operands[i] for i in places), spec=spec)
    return [outs[i] for i in range(count)]


def lower_distinct(platform: str, ctx: Any, words: Any) -> list[Any]:
    """Each device compares the keys that it has."""
    shape = _shape(words)
    if math.prod(shape[:-1]) < 2:
        return [words]
    if platform != "cpu":
        require_gpu(platform)
    devices = _devices(ctx.module_context.axis_context)
    cuts = _Cuts.of(shape[:-1], devices)  # Uneven shards would be padded, with equal keys.
    keys = cuts.apply(words, 0, (8,))
    form = np.dtype(np.uint32), cuts.memory_order(0, len(_shape(keys)))
    rows = cuts.pieces if devices > 1 else None
    return [
        cuts.undo(_call(ctx, _DISTINCT, [(keys, *form)], (_shape(keys), *form), rows), 0, shape)
    ]
