"""Arithmetic, comparisons, logic and the functions of one number."""

from collections.abc import Callable

import torch

from ... import _native
from ..._array import _elementwise as E
from ..._array import _formulas
from ..._array._dtypes import bool_, widen
from ..._native import Tensor
from ..._typing import Operand, Scalar
from .promotion import common_device, converted, exact, pointwise, promoted, result_dtype
from .registry import aten, lowers
from .slices import sum_of_blocks

for _name in (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "sin", "sinh", "tan"),
    *("tanh", "exp", "expm1", "log", "log10", "log1p", "log2", "sqrt", "rsqrt", "sigmoid"),
):
    lowers(getattr(aten, _name), allows_complex=True)(exact(getattr(_native, _name), to_float=True))
for _name in ("erf", "erfc", "erfinv", "lgamma", "digamma"):
    lowers(getattr(aten, _name))(exact(getattr(E, _name), to_float=True))
lowers(aten.reciprocal, allows_complex=True)(exact(E.reciprocal, to_float=True))
lowers(aten.neg, aten._neg_view, allows_complex=True)(_native.negative)
lowers(aten.ceil)(_native.ceil)
lowers(aten.floor)(_native.floor)
lowers(aten.trunc)(_native.trunc)
lowers(aten.signbit)(_native.signbit)
lowers(aten.bitwise_not)(_native.bitwise_invert)
lowers(aten.logical_not, allows_complex=True)(E.logical_not)
lowers(aten.isnan, allows_complex=True)(E.isnan)
lowers(aten.isinf, allows_complex=True)(E.isinf)

_add = exact(_native.add, 2)
_subtract = exact(_native.subtract, 2)
_multiply = lowers(aten.mul, allows_complex=True)(exact(_native.multiply, 2))
_divide = exact(_native.divide, 2, to_float=True)
_floor_divide = lowers(aten.floor_divide)(exact(_native.floor_divide, 2))
lowers(aten.remainder)(exact(_native.remainder, 2))
lowers(aten.atan2)(exact(_native.atan2, 2, to_float=True))
lowers(aten.hypot)(exact(_native.hypot, 2))
lowers(aten.copysign)(exact(_native.copysign, 2, to_float=True))
lowers(aten.logaddexp)(pointwise(E.logaddexp, 2))


def _on_promoted(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    """For operations that pick or compare, where the operands are rounded first."""
    return lambda x, y: function(*promoted(x, y))


for _op, _function in {
    aten.lt: _native.less,
    aten.le: _native.less_equal,
    aten.gt: E.greater,
    aten.ge: E.greater_equal,
    aten.maximum: _native.maximum,
    aten.minimum: _native.minimum,
    aten.nextafter: _native.nextafter,
    aten.bitwise_and: _native.bitwise_and,
    aten.bitwise_or: _native.bitwise_or,
    aten.bitwise_xor: _native.bitwise_xor,
    aten.bitwise_left_shift: _native.bitwise_left_shift,
    aten.bitwise_right_shift: _native.bitwise_right_shift,
    aten.__lshift__: _native.bitwise_left_shift,
    aten.__rshift__: _native.bitwise_right_shift,
    aten.logical_and: E.logical_and,
    aten.logical_or: E.logical_or,
    aten.logical_xor: E.logical_xor,
}.items():
    lowers(_op)(_on_promoted(_function))
lowers(aten.eq, allows_complex=True)(_on_promoted(_native.equal))
lowers(aten.ne, allows_complex=True)(_on_promoted(_native.not_equal))


@lowers(aten.abs, allows_complex=True)
def absolute(x: Tensor) -> Tensor:
    return x if x.dtype is bool_ else _native.abs(x)


@lowers(aten.sign, aten.sgn, allows_complex=True)
def sign(x: Tensor) -> Tensor:
    return x if x.dtype is bool_ else E.where(E.isnan(x), 0, _native.sign(x))


_add_scaled = pointwise(lambda x, y, alpha: x + y * (bool(alpha) if x.dtype is bool_ else alpha), 2)


@lowers(aten.add, allows_complex=True)
def add(x: Tensor, y: Operand, alpha: Scalar = 1) -> Tensor:
    if alpha != 1:
        return _add_scaled(x, y, alpha)
    joined = sum_of_blocks(x, y) if isinstance(x, Tensor) and isinstance(y, Tensor) else None
    return _add(x, y) if joined is None else joined


@lowers(aten.sub, allows_complex=True)
def subtract(x: Operand, y: Operand, alpha: Scalar = 1) -> Tensor:
    return _subtract(x, y) if alpha == 1 else _add_scaled(x, y, -alpha)


@lowers(aten.rsub, allows_complex=True)
def subtract_from(x: Tensor, y: Operand, alpha: Scalar = 1) -> Tensor:
    return subtract(y, x, alpha)


lowers(aten.fmod)(_on_promoted(_formulas.fmod))


@lowers(aten.div, allows_complex=True)
def divide(x: Tensor, y: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return _divide(x, y)
    if rounding_mode == "floor":
        return _floor_divide(x, y)
    if result_dtype(x, y).kind == "f":
        return _native.trunc(_divide(x, y))
    return _formulas.truncated_quotient(*promoted(x, y))


def _power(x: Operand, y: Operand) -> Tensor:
    if isinstance(y, Tensor) or not isinstance(x, Tensor):
        return _native.pow(x, y)
    if y == 1:
        return x
    if x.dtype is bool_:
        return x | True
    special = {0.5: E.sqrt, -0.5: E.rsqrt, -1: E.reciprocal}.get(y)  # type: ignore[arg-type]
    return special(x) if special and x.dtype.kind in "fc" else _native.pow(x, y)


lowers(aten.pow, allows_complex=True)(exact(_power, 2))


@lowers(aten.where.self, allows_complex=True)
def where(condition: Tensor, x: Operand, y: Operand) -> Tensor:
    dtype, device = result_dtype(x, y), common_device(condition, x, y)
    return _native.where(
        converted(condition, bool_, device),
        converted(x, dtype, device),
        converted(y, dtype, device),
    )


@lowers(aten.masked_fill, allows_complex=True)
def masked_fill(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return _native.where(converted(mask, bool_, x.device), converted(value, x.dtype, x.device), x)


@lowers(aten.clamp, aten.clamp_min)
def clamp(x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    dtype, device = result_dtype(x, min, max), common_device(x, min, max)
    low, high = (None if bound is None else converted(bound, dtype, device) for bound in (min, max))
    x = converted(x, dtype, device)
    if dtype.kind != "f" or torch.__version__ < "2.14":
        return E.clip(x, low, high)
    # From 2.14 on, x shares its gradient with a tensor that it equals, and has none at a number.
    if isinstance(min, Tensor) or isinstance(max, Tensor):
        shared = x if low is None else E.maximum(x, low)
        shared = shared if high is None else E.minimum(shared, high)
        if low is None or high is None:
            return shared
        return E.where(low == high, E.clip(x, low, high), shared)
    for bound in (low, high):
        x = x if bound is None else E.where(x == bound, E.stop_gradient(x), x)
    return E.clip(x, low, high)


@lowers(aten.clamp_max)
def clamp_max(x: Tensor, max: Operand) -> Tensor:
    return clamp(x, None, max)


@lowers(aten.nan_to_num)
def nan_to_num(
    x: Tensor, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    return E.nan_to_num(x, nan=nan or 0.0, posinf=posinf, neginf=neginf)


for _name in ("exp2", "sinc", "rad2deg", "deg2rad"):
    lowers(getattr(aten, _name))(pointwise(getattr(_formulas, _name), to_float=True))
lowers(aten.xlogy)(pointwise(_formulas.xlogy, 2, to_float=True))
lowers(aten.allclose, allows_complex=True)(lambda *args: bool(_formulas.allclose(*args)))
lowers(aten.addcmul, allows_complex=True)(pointwise(lambda x, a, b, value=1: x + value * a * b, 3))
lowers(aten.addcdiv, allows_complex=True)(pointwise(lambda x, a, b, value=1: x + value * a / b, 3))


def _ignoring_nan(wins: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    """Unlike our `fmax` and `fmin`, it gives a tie's whole gradient to the first operand."""
    return _on_promoted(lambda x, y: E.where(E.logical_or(E.isnan(y), wins(x, y)), x, y))


lowers(aten.fmax)(_ignoring_nan(E.greater_equal))
lowers(aten.fmin)(_ignoring_nan(E.less_equal))
_polygamma = pointwise(lambda x, n: E.polygamma(n, x), to_float=True)
lowers(aten.polygamma)(lambda n, x: _polygamma(x, n))


def _lerp(start: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """Counts from the nearer end, so that weights of 0 and 1 give the ends exactly."""
    from_start, from_end = start + weight * (end - start), end - (end - start) * (1 - weight)
    if isinstance(weight, Tensor):
        return E.where(abs(weight) < 0.5, from_start, from_end)
    return from_start if abs(weight) < 0.5 else from_end


lowers(aten.lerp, allows_complex=True)(pointwise(_lerp, 3))


@lowers(aten.round)
def round_to(x: Tensor, *, decimals: int = 0) -> Tensor:
    if not decimals:
        return _native.round(x)
    wide, power = widen(x), 10.0 ** abs(decimals)
    rounded = E.round(wide * power) / power if decimals > 0 else E.round(wide / power) * power
    return rounded.astype(x.dtype)
