"""Lengths and offsets, which may be on a device or have no value yet."""

from ... import _native
from ..._array import _elementwise as E
from ..._array._dtypes import int64
from ..._native import Tensor


def integers(op: str, name: str, x: Tensor) -> Tensor:
    """x as int64. An empty list, which becomes a tensor of floats, counts too."""
    if x.dtype.kind not in "iu" and x.size:
        raise TypeError(f"{op}: {name} must hold integers, got {x.dtype}; convert with astype")
    return x.astype(int64)


def within(op: str, rule: str, x: Tensor, limit: int, valid: Tensor | None = None) -> Tensor:
    """The integers x, each of which must be `valid`, and from 0 to `limit`.

    Values that the host has are checked at once, and the error gives the `rule`. Others are checked
    by a lookup, whose IndexError comes when the result is computed, so that nothing waits.
    """
    inside = (x >= 0) & (x <= limit)
    valid = inside if valid is None else inside & valid
    if valid._abstract or x.device.type != "cpu":
        return _native.wrap_index(E.where(valid, x, E.maximum(x, limit + 1)), limit + 1)
    if not valid.all():
        raise IndexError(f"{op}: {rule}, got {x[~valid][0].item()}")
    return x


def passed(marks: Tensor, size: int) -> Tensor:
    """For each position below `size`, how many `marks` are not above it. None may exceed `size`."""
    none, ones = (
        _native.full((n,), x, int64, marks.device) for n, x in [(size + 1, 0), (len(marks), 1)]
    )
    return _native.cumulative("sum", _native.scatter("add", none, marks, ones, 0), 0)[:size]
