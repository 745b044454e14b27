"""Reductions, running totals and softmax."""

import math
from collections.abc import Callable
from typing import Any, Literal

from ... import _native
from ..._arguments import normalize_axes, normalize_axis
from ..._array import _elementwise as E
from ..._array import _reductions
from ..._array._dtypes import float64, value_range, widen
from ..._array._manipulation import flip, narrow, squeeze
from ..._native import Tensor
from ...linalg import vector_norm
from .elementwise import divide
from .indexing import positions
from .registry import op, scalar
from .shapes import flatten

_Axes = tuple[int, ...]


def _real(x: Tensor) -> Tensor:
    return widen(x) if x.dtype.kind == "f" else x.astype(float64)


def _sum(x: Tensor, axes: _Axes) -> Tensor:
    return _reductions.sum(x, axis=axes, keepdims=True)


def _extreme(name: Literal["max", "min"], x: Tensor, axes: _Axes) -> Tensor:
    if all(x.shape[axis] for axis in axes):
        return _native.reduce(name, x, axes, True)
    identity = value_range(x.dtype)[name == "min"]
    return _native.full(_sum(x, axes).shape, identity, x.dtype, x.device)


def _mean(x: Tensor, axes: _Axes) -> Tensor:
    if x.dtype.kind == "f":
        return _reductions.mean(x, axis=axes, keepdims=True)
    total, count = _sum(x, axes), math.prod(x.shape[axis] for axis in axes)
    return divide(total, _native.full((), count, total.dtype, x.device))


def norm(x: Tensor, axes: _Axes, p: float) -> Tensor:
    return vector_norm(x, axis=axes, keepdims=True, ord=p)


def _log_sum(x: Tensor, axes: _Axes) -> Tensor:
    """Keeps the digits that adding tiny terms to 1 would lose, as in a confident softmax."""
    large = x > 0.5
    small = _sum(E.where(large, 0.0, x), axes)
    rest = _sum(E.where(large, x, 0.0), axes)
    near = rest > 0
    return E.where(
        near, E.log1p(E.where(near, rest - 1 + small, 0.0)), E.log(E.where(near, 1.0, small))
    )


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    shifted = widen(x) - E.stop_gradient(_extreme("max", widen(x), (axis,)))
    return (shifted - _log_sum(E.exp(shifted), (axis,))).astype(x.dtype)


# Each keeps the reduced axes.
_REDUCTIONS: dict[str, Callable[[Tensor, _Axes], Tensor]] = {
    "L1": lambda x, axes: _sum(abs(x), axes),
    "L2": lambda x, axes: norm(_real(x), axes, 2),
    "LogSum": lambda x, axes: _log_sum(_real(x), axes),
    "LogSumExp": lambda x, axes: _reductions.logsumexp(_real(x), axis=axes, keepdims=True),
    "Max": lambda x, axes: _extreme("max", x, axes),
    "Mean": _mean,
    "Min": lambda x, axes: _extreme("min", x, axes),
    "Prod": lambda x, axes: _reductions.prod(x, axis=axes, keepdims=True),
    "Sum": _sum,
    "SumSquare": lambda x, axes: _sum(widen(x) * widen(x), axes),
}


def _register_reduction(name: str, function: Callable[[Tensor, _Axes], Tensor]) -> None:
    @op(name, host="axes")
    def reduce(
        x: Tensor, axes: list[int] | None = None, *, keepdims: int, noop_with_empty_axes: int = 0
    ) -> Tensor:
        everything = axes in (None, []) and not noop_with_empty_axes
        chosen = normalize_axes(name, None if everything else [] if axes is None else axes, x.ndim)
        y = function(x, chosen).astype(x.dtype)
        return y if keepdims else squeeze(y, chosen)


def _register_position(name: str, kind: Literal["argmax", "argmin"]) -> None:
    @op(name)
    def position(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
        if not select_last_index:
            return _native.reduce(kind, x, [axis], bool(keepdims))
        return x.shape[axis] - 1 - _native.reduce(kind, flip(x, axis=axis), [axis], bool(keepdims))


def _register_running(name: str, function: Callable[..., Tensor]) -> None:
    @op(name, host="axis")
    def running(x: Tensor, axis: Any, *, exclusive: int, reverse: int) -> Tensor:
        axis = normalize_axis(name, scalar(axis), x.ndim)
        source = flip(x, axis=axis) if reverse else x
        y = function(source, axis=axis, dtype=x.dtype, include_initial=bool(exclusive))
        y = narrow(y, axis, 0, x.shape[axis])
        return flip(y, axis=axis) if reverse else y


def _register_softmax(name: str, function: Callable[[Tensor, int], Tensor]) -> None:
    # Before opset 13, all the axes from `axis` on count as one.
    op(name)(lambda x, *, axis: function(flatten(x, axis=axis), 1).reshape(x.shape))
    op(name, since=13)(lambda x, *, axis: function(x, normalize_axis(name, axis, x.ndim)))


def _guarded_softmax(x: Tensor, axis: int) -> Tensor:
    """A row that is all -inf is still NaN, but passes no gradient on."""
    masked = _reductions.all(x == -math.inf, axis=axis, keepdims=True)
    return E.where(masked, math.nan, _native.softmax(E.where(masked, 0.0, x), axis))


def _hardmax(x: Tensor, axis: int) -> Tensor:
    if not x.size:
        return x
    best = _native.reduce("argmax", x, [axis], True)
    return (best == positions(x, axis)).astype(x.dtype)


for _name, _function in _REDUCTIONS.items():
    _register_reduction(f"Reduce{_name}", _function)
_register_position("ArgMax", "argmax")
_register_position("ArgMin", "argmin")
_register_running("CumSum", _reductions.cumulative_sum)
_register_running("CumProd", _reductions.cumulative_prod)
_register_softmax("Softmax", _native.softmax)
_register_softmax("GuardedSoftmax", _guarded_softmax)  # Not ONNX's: the builder puts it in.
_register_softmax("LogSoftmax", _log_softmax)
_register_softmax("Hardmax", _hardmax)
