"""Finds the operator that returns what an in-place or `out=` operator writes."""

import functools
from typing import Any

import torch
from torch._ops import OpOverload


def is_written(argument: Any) -> bool:
    return argument.alias_info is not None and argument.alias_info.is_write


def _parameters(op: OpOverload) -> list[tuple[str, str]]:
    return [(x.name, str(x.type)) for x in op._schema.arguments if not x.is_out]


@functools.cache
def functional_variant(op: OpOverload) -> OpOverload | None:
    """It has the same parameters but for `out`. A factory has more, such as the dtype."""
    name, wanted = op._opname, _parameters(op)
    stem = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    for candidate in (stem, f"{stem}_functional"):
        packet = getattr(getattr(torch.ops, op.namespace), candidate, None)
        for overload in packet.overloads() if packet else ():
            other = getattr(packet, overload)
            own = _parameters(other)
            extra = {pair[0] for pair in own if pair not in wanted}
            if (
                not other._schema.is_mutable
                and [pair for pair in own if pair in wanted] == wanted
                and extra <= {"dtype", "layout", "device", "pin_memory"}
            ):
                return other
    return None
