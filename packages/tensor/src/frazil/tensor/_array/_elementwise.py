"""Elementwise functions. All broadcast, and take Python numbers and NumPy arrays as operands."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar

from .. import _native
from .._docs import shared_docs
from .._native import Tensor
from .._typing import Operand
from ._creation import asarray, operand
from ._dtypes import astype, bool_, finfo, float32, iinfo, inexact, result_type, scalar_dtype

_Function = TypeVar("_Function", bound=Callable[..., Tensor])

# What a function returns, as its docstring says it.
_SAME = "in the same dtype"
_FLOAT = "in floating point. Integers and bool give float32"
_REAL = "in the same dtype, or in the matching real one if that is complex"
_BOOL = "as bool"


@functools.cache
def _docs(operands: int, result: str, refused: str = "") -> Callable[[_Function], _Function]:
    """Completes the docstring of a function of one or two operands, which refuses some dtypes."""
    lines = [
        "Args:",
        "    x: A tensor, array or number.",
        "    x1: A tensor, array or number.",
        "    x2: A tensor, array or number. Both are broadcast, and promoted to one dtype.",
        "Returns:",
        f"    The result for each element, {result}.",
        "Raises:",
    ]
    if refused:
        lines.append(f"    TypeError: If the dtype is {refused}.")
    if operands == 2:
        lines.append("    ValueError: If the shapes do not broadcast, or the devices differ.")
    return shared_docs("\n".join(["", *lines, ""]))


def _named(function: _Function, name: str, doc: str) -> _Function:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _unary(name: str, doc: str, result: str, refused: str = "") -> Callable[[Operand], Tensor]:
    native: Callable[[Tensor], Tensor] = getattr(_native, name)

    def function(x: Operand, /) -> Tensor:
        return native(x if isinstance(x, Tensor) else asarray(x))

    return _docs(1, result, refused)(_named(function, name, doc))


def _operands(x1: Any, x2: Any) -> tuple[Operand, Operand]:
    """Tensors or Python numbers, at least one a tensor."""
    x1, x2 = operand(x1, x2), operand(x2, x1)
    return x1 if isinstance(x1, Tensor) or isinstance(x2, Tensor) else asarray(x1), x2


def _binary(
    name: str, doc: str, result: str, refused: str = ""
) -> Callable[[Operand, Operand], Tensor]:
    native: Callable[[Operand, Operand], Tensor] = getattr(_native, name)

    def function(x1: Operand, x2: Operand, /) -> Tensor:
        return native(*_operands(x1, x2))

    return _docs(2, result, refused)(_named(function, name, doc))


abs = _unary("abs", "The absolute value.", _REAL, "bool")
acos = _unary("acos", "The inverse cosine.", _FLOAT)
acosh = _unary("acosh", "The inverse hyperbolic cosine.", _FLOAT)
asin = _unary("asin", "The inverse sine.", _FLOAT)
asinh = _unary("asinh", "The inverse hyperbolic sine.", _FLOAT)
atan = _unary("atan", "The inverse tangent.", _FLOAT)
atanh = _unary("atanh", "The inverse hyperbolic tangent.", _FLOAT)
bitwise_invert = _unary("bitwise_invert", "Flips every bit.", _SAME, "floating-point")
cbrt = _unary("cbrt", "The real cube root.", _FLOAT, "complex")
ceil = _unary("ceil", "The least integer not below x.", _SAME, "complex")
conj = _unary("conj", "The complex conjugate.", _SAME)
cos = _unary("cos", "The cosine.", _FLOAT)
cosh = _unary("cosh", "The hyperbolic cosine.", _FLOAT)
digamma = _unary("digamma", "The derivative of `lgamma`.", _FLOAT, "complex")
erf = _unary("erf", "The error function.", _FLOAT, "complex")
erfc = _unary("erfc", "Computes `1 - erf(x)`, accurate for large x.", _FLOAT, "complex")
erfinv = _unary("erfinv", "The inverse error function.", _FLOAT, "complex")
exp = _unary("exp", "The exponential, e to the power x.", _FLOAT)
expm1 = _unary("expm1", "Computes `exp(x) - 1`, accurate near zero.", _FLOAT)
floor = _unary("floor", "The greatest integer not above x.", _SAME, "complex")
imag = _unary("imag", "The imaginary part.", _REAL)
lgamma = _unary("lgamma", "The logarithm of the gamma function's magnitude.", _FLOAT, "complex")
log = _unary("log", "The natural logarithm.", _FLOAT)
log1p = _unary("log1p", "Computes `log(1 + x)`, accurate near zero.", _FLOAT)
log2 = _unary("log2", "The logarithm to base 2.", _FLOAT)
log10 = _unary("log10", "The logarithm to base 10.", _FLOAT)
negative = _unary("negative", "Computes `-x`.", _SAME, "bool")
real = _unary("real", "The real part.", _REAL)
round = _unary("round", "The nearest integer; ties go to the even one.", _SAME)
rsqrt = _unary("rsqrt", "Computes `1 / sqrt(x)`.", _FLOAT)
sigmoid = _unary("sigmoid", "Computes `1 / (1 + exp(-x))`.", _FLOAT)
sign = _unary("sign", "Computes `x / abs(x)`, and 0 at 0.", _SAME, "bool")
signbit = _unary("signbit", "Whether the sign bit is set, as it is in -0.0.", _BOOL, "complex")
sin = _unary("sin", "The sine.", _FLOAT)
sinh = _unary("sinh", "The hyperbolic sine.", _FLOAT)
sqrt = _unary("sqrt", "The square root.", _FLOAT)
stop_gradient = _unary("stop_gradient", "The same value, as a constant to derivatives.", _SAME)
tan = _unary("tan", "The tangent.", _FLOAT)
tanh = _unary("tanh", "The hyperbolic tangent.", _FLOAT)
trunc = _unary("trunc", "The value rounded towards zero.", _SAME, "complex")

add = _binary("add", "Computes `x1 + x2`.", _SAME)
atan2 = _binary(
    "atan2",
    "The angle of the point (x2, x1), from -pi to pi.",
    _FLOAT,
    "complex",
)
bitwise_and = _binary("bitwise_and", "Computes `x1 & x2`.", _SAME, "floating-point")
bitwise_left_shift = _binary(
    "bitwise_left_shift", "Computes `x1 << x2`.", _SAME, "bool or floating-point"
)
bitwise_or = _binary("bitwise_or", "Computes `x1 | x2`.", _SAME, "floating-point")
bitwise_right_shift = _binary(
    "bitwise_right_shift", "Computes `x1 >> x2`.", _SAME, "bool or floating-point"
)
bitwise_xor = _binary("bitwise_xor", "Computes `x1 ^ x2`.", _SAME, "floating-point")
copysign = _binary("copysign", "The magnitude of x1 with the sign of x2.", _FLOAT, "complex")
divide = _binary("divide", "Computes `x1 / x2`.", _FLOAT)
equal = _binary("equal", "Computes `x1 == x2`.", _BOOL)
floor_divide = _binary("floor_divide", "Computes `x1 // x2`.", _SAME, "bool or complex")
hypot = _binary("hypot", "Computes `sqrt(x1**2 + x2**2)`, without overflow.", _FLOAT, "complex")
less = _binary("less", "Computes `x1 < x2`.", _BOOL, "complex")
less_equal = _binary("less_equal", "Computes `x1 <= x2`.", _BOOL, "complex")
maximum = _binary("maximum", "The larger value, or NaN if either is.", _SAME, "complex")
minimum = _binary("minimum", "The smaller value, or NaN if either is.", _SAME, "complex")
multiply = _binary("multiply", "Computes `x1 * x2`.", _SAME)
nextafter = _binary("nextafter", "The next float after x1 towards x2.", _FLOAT, "complex")
not_equal = _binary("not_equal", "Computes `x1 != x2`.", _BOOL)
pow = _binary("pow", "Computes `x1 ** x2`.", _SAME, "bool")
remainder = _binary(
    "remainder", "Computes `x1 % x2`, with the sign of x2.", _SAME, "bool or complex"
)
subtract = _binary("subtract", "Computes `x1 - x2`.", _SAME, "bool")


@_docs(2, _BOOL, "complex")
def greater(x1: Operand, x2: Operand, /) -> Tensor:
    """Computes `x1 > x2`."""
    return less(x2, x1)


@_docs(2, _BOOL, "complex")
def greater_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """Computes `x1 >= x2`."""
    return less_equal(x2, x1)


@_docs(1, _SAME)
def positive(x: Operand, /) -> Tensor:
    """Computes `+x`."""
    return asarray(x, copy=True)


@_docs(1, _SAME)
def square(x: Operand, /) -> Tensor:
    """Computes `x * x`."""
    return multiply(x, x)


@_docs(1, _FLOAT)
def reciprocal(x: Operand, /) -> Tensor:
    """Computes `1 / x`."""
    return divide(1, x)


def polygamma(n: int, x: Operand, /) -> Tensor:
    """A derivative of `digamma`.

    Args:
        n: Which derivative, from 0 to 100.
        x: A real tensor, array or number.

    Returns:
        The result for each element, in floating point. Integers and bool give float32.

    Raises:
        TypeError: If `n` is no integer, or `x` is complex.
        ValueError: If `n` is out of range.
    """
    if not 0 <= operator.index(n) <= 100:
        raise ValueError(f"polygamma: the order must be from 0 to 100, got {n}")
    return _native.polygamma(operator.index(n), inexact(asarray(x)))


def _truth(x: Any) -> Any:
    return astype(x, bool_) if isinstance(x, Tensor) else bool(x)


@_docs(1, _BOOL)
def logical_not(x: Operand, /) -> Tensor:
    """Whether x is zero."""
    return bitwise_invert(_truth(asarray(x)))


@_docs(2, _BOOL)
def logical_and(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether both are nonzero."""
    return bitwise_and(*map(_truth, _operands(x1, x2)))


@_docs(2, _BOOL)
def logical_or(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether either is nonzero."""
    return bitwise_or(*map(_truth, _operands(x1, x2)))


@_docs(2, _BOOL)
def logical_xor(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether exactly one is nonzero."""
    return bitwise_xor(*map(_truth, _operands(x1, x2)))


@_docs(1, _BOOL)
def isnan(x: Operand, /) -> Tensor:
    """Whether x, or either part of a complex x, is NaN."""
    return not_equal(x, x)


@_docs(1, _BOOL)
def isinf(x: Operand, /) -> Tensor:
    """Whether x, or either part of a complex x, is infinite."""
    x = inexact(asarray(x))
    return isinf(real(x)) | isinf(imag(x)) if x.dtype.kind == "c" else abs(x) == math.inf


@_docs(1, _BOOL)
def isfinite(x: Operand, /) -> Tensor:
    """Whether x is neither infinite nor NaN."""
    x = inexact(asarray(x))
    return isfinite(real(x)) & isfinite(imag(x)) if x.dtype.kind == "c" else abs(x) < math.inf


def where(condition: Tensor, x1: Operand, x2: Operand, /) -> Tensor:
    """Selects each element from `x1` where the condition holds, and from `x2` elsewhere.

    Args:
        condition: A tensor of any dtype, whose nonzero elements count as true.
        x1: A tensor, array or number.
        x2: A tensor, array or number.

    Returns:
        A tensor of the shape that all three broadcast to, and the dtype that `x1` and `x2` promote
            to.

    Raises:
        ValueError: If the shapes do not broadcast, or the tensors are on different devices.

    Examples:
        >>> x = ft.asarray([-1.0, 2.0])
        >>> ft.where(x > 0, x, 0)
        Tensor([0., 2.], dtype=float32)
    """
    if not isinstance(condition, Tensor):
        condition = asarray(
            condition, device=next((x.device for x in (x1, x2) if isinstance(x, Tensor)), None)
        )
    x1, x2 = operand(x1, condition, x2), operand(x2, condition, x1)
    if not isinstance(x1, Tensor) and not isinstance(x2, Tensor):
        x1 = _native.full((), x1, result_type(scalar_dtype(x1), x2), condition.device)
    return _native.where(astype(condition, bool_, copy=False), x1, x2)


def clip(x: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limits each element to the interval from `min` to `max`.

    At a bound, the gradient goes to the tensor and not to the bound.

    Args:
        x: A real tensor.
        min: The lower bound, as a number or a tensor. None means no bound.
        max: The upper bound, as a number or a tensor. None means no bound.

    Returns:
        A tensor of the same dtype. It is NaN where the element or a bound is.

    Raises:
        TypeError: If the tensor is complex, or holds integers while a bound is floating-point.
        ValueError: If the shapes do not broadcast.
    """
    result = x = asarray(x, copy=True)
    for limit, beyond in ((min, less), (max, greater)):
        if limit is None:
            continue
        bound = operand(limit, x)
        if x.dtype.kind in "iu" and result_type(x, bound).kind not in "iu":
            raise TypeError(
                f"clip: a floating-point bound cannot limit a tensor of {x.dtype}; "
                "convert it with astype"
            )
        if x.dtype.kind in "iu" and isinstance(bound, int):
            limits = iinfo(x)
            if bound < limits.min if beyond is less else bound > limits.max:
                continue
        outside = beyond(result, bound)
        result = (
            where(outside | (bound != bound), bound, result)
            if isinstance(bound, Tensor) or bound != bound
            else where(outside, bound, result)
        )
    return astype(result, x.dtype)


@_docs(2, _FLOAT, "complex")
def logaddexp(x1: Operand, x2: Operand, /) -> Tensor:
    """Computes `log(exp(x1) + exp(x2))`, without overflow."""
    x1, x2 = _operands(x1, x2)
    dtype = result_type(x1, x2, 0.0)
    wide = result_type(dtype, float32)
    x1, x2 = (astype(x, wide) if isinstance(x, Tensor) else x for x in (x1, x2))
    first = greater_equal(x1, x2)
    # Selecting, unlike maximum and abs, keeps every derivative right where x1 == x2.
    high, low = where(first, x1, x2), where(first, x2, x1)
    gap = where(isinf(high) & (high == low), 0.0, low - high)
    return astype(high + log1p(exp(gap)), dtype)


def nan_to_num(
    x: Tensor, /, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replaces NaN and the infinities with finite numbers.

    Args:
        x: A real tensor.
        nan: What replaces NaN.
        posinf: What replaces positive infinity. None means the dtype's largest number.
        neginf: What replaces negative infinity. None means the dtype's lowest number.

    Returns:
        A tensor with the shape and dtype of `x`.

    Raises:
        TypeError: If `x` is complex.
    """
    if x.dtype.kind in "biu":
        return Tensor(x)
    if x.dtype.kind == "c":
        raise TypeError(
            f"nan_to_num: needs a real tensor, got {x.dtype}; apply it to real(x) and imag(x)"
        )
    largest = finfo(x).max
    result = where(x == math.inf, largest if posinf is None else posinf, where(isnan(x), nan, x))
    return where(x == -math.inf, -largest if neginf is None else neginf, result)
