"""Arithmetic, logic, casts and activations."""

import functools
from collections.abc import Callable
from typing import Literal

from ... import _native
from ..._array import _elementwise as E
from ..._array import _formulas
from ..._array._dtypes import float64, widen
from ..._native import DType, Tensor
from ...nn import functional as F
from .registry import op

_SAME_NAME = """Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Equal Exp Expm1 Floor Greater
IsNaN Less Log Log1p Reciprocal Round Sigmoid Sign Sin Sinh Sqrt Tan Tanh Where"""
_PLAIN: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(E, name.lower()) for name in _SAME_NAME.split()},
    "And": E.logical_and,
    "BitwiseAnd": E.bitwise_and,
    "BitwiseNot": E.bitwise_invert,
    "BitwiseOr": E.bitwise_or,
    "BitwiseXor": E.bitwise_xor,
    "GreaterOrEqual": E.greater_equal,
    "HardSwish": F.hardswish,
    "LessOrEqual": E.less_equal,
    "Mish": F.mish,
    "Mul": E.multiply,
    "Neg": E.negative,
    "Not": E.logical_not,
    "Or": E.logical_or,
    "Relu": F.relu,
    "Softsign": F.softsign,
    "Sub": E.subtract,
    "Xor": E.logical_xor,
}
for _name, _function in _PLAIN.items():
    op(_name)(_function)

op("Erf")(lambda x: E.erf(x).astype(x.dtype))
op("Softplus")(lambda x: E.logaddexp(widen(x), 0.0).astype(x.dtype))
op("Max")(lambda *xs: functools.reduce(E.maximum, xs))
op("Min")(lambda *xs: functools.reduce(E.minimum, xs))
op("Sum")(lambda *xs: functools.reduce(E.add, xs))
op("Mean")(lambda *xs: functools.reduce(E.add, xs) / len(xs))
op("Elu")(lambda x, *, alpha: F.elu(x, alpha))
op("Celu")(lambda x, *, alpha: F.celu(x, alpha))
op("Selu")(lambda x, *, alpha, gamma: (gamma * F.elu(widen(x), alpha)).astype(x.dtype))
op("LeakyRelu")(lambda x, *, alpha: F.leaky_relu(x, alpha))
op("PRelu")(lambda x, slope: E.where(x > 0, x, x * slope))
op("ThresholdedRelu")(lambda x, *, alpha: E.where(x > alpha, x, 0))
op("HardSigmoid")(
    lambda x, *, alpha, beta: F.hardtanh(alpha * widen(x) + beta, 0, 1).astype(x.dtype)
)


@op("Div")
def divide(a: Tensor, b: Tensor) -> Tensor:
    """Integers round towards zero."""
    return a / b if a.dtype.kind == "f" else _formulas.truncated_quotient(a, b)


@op("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: Literal[0, 1]) -> Tensor:
    return _formulas.fmod(a, b) if fmod else a % b


@op("Pow")
def power(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype is y.dtype:
        return x**y
    if x.dtype.kind != "f" and y.dtype.kind != "f":
        return x ** y.astype(x.dtype)
    base = widen(x) if x.dtype.kind == "f" else x.astype(float64)
    return (base ** y.astype(base.dtype)).astype(x.dtype)


@op("BitShift")
def bit_shift(x: Tensor, y: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return x << y if direction == "LEFT" else x >> y


@op("Clip")
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    # Unlike with maximum and minimum, the whole gradient passes at a bound.
    if min is not None:
        x = E.where(x < min, min, x)
    return x if max is None else E.where(x > max, max, x)


@op("IsInf")
def is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    return E.isinf(x) & (((x < 0) & bool(detect_negative)) | ((x > 0) & bool(detect_positive)))


@op("Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"]) -> Tensor:
    return F.gelu(x, approximate)


@op("Shrink")
def shrink(x: Tensor, *, bias: float, lambd: float) -> Tensor:
    return E.where(x < -lambd, x + bias, E.where(x > lambd, x - bias, 0)).astype(x.dtype)


# `saturate` and `round_mode` concern only the 8-bit floats, which are refused as dtypes.
@op("Cast")
def cast(x: Tensor, *, to: DType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x.astype(to)


@op("BitCast")
def bit_cast(x: Tensor, *, to: DType) -> Tensor:
    if to.kind == "b":
        return x != 0
    return x.astype(to) if x.dtype.kind == "b" else _native.bitcast(x, to)
