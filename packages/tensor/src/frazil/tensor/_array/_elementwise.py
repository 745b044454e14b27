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
from ._creation import as_view, asarray, operand
from ._dtypes import astype, bool_, finfo, float32, iinfo, inexact, result_type, scalar_dtype
from ._graph_cache import cached_graph

_Function = TypeVar("_Function", bound=Callable[..., Tensor])

# What a function returns, as its docstring says it.
SAME = "in the same dtype"
FLOAT = "in floating point. Integers and bool give float32"
REAL = "in the same dtype, or in the matching real one if that is complex"
BOOL = "as bool"


@functools.cache
def elementwise_docs(
    count: int, result: str, refused: str = ""
) -> Callable[[_Function], _Function]:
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
    if count == 2:
        lines.append("    ValueError: If the shapes do not broadcast, or the devices differ.")
    return shared_docs("\n".join(["", *lines, ""]))


def _named(function: _Function, name: str, doc: str) -> _Function:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _unary(
    name: str, doc: str, result: str, refused: str = "", *, is_view: bool = False
) -> Callable[[Operand], Tensor]:
    native: Callable[[Tensor], Tensor] = getattr(_native, name)

    def function(x: Operand, /) -> Tensor:
        y = native(x if isinstance(x, Tensor) else asarray(x))
        return as_view(x, y) if is_view else y

    return elementwise_docs(1, result, refused)(_named(function, name, doc))


def operands(x1: Any, x2: Any) -> tuple[Operand, Operand]:
    """Tensors or Python numbers, at least one a tensor."""
    x1, x2 = operand(x1, x2), operand(x2, x1)
    return x1 if isinstance(x1, Tensor) or isinstance(x2, Tensor) else asarray(x1), x2


def _binary(
    name: str, doc: str, result: str, refused: str = ""
) -> Callable[[Operand, Operand], Tensor]:
    native: Callable[[Operand, Operand], Tensor] = getattr(_native, name)

    def function(x1: Operand, x2: Operand, /) -> Tensor:
        return native(*operands(x1, x2))

    return elementwise_docs(2, result, refused)(_named(function, name, doc))


abs = _unary("abs", "The absolute value.", REAL, "bool")
acos = _unary("acos", "The inverse cosine.", FLOAT)
acosh = _unary("acosh", "The inverse hyperbolic cosine.", FLOAT)
asin = _unary("asin", "The inverse sine.", FLOAT)
asinh = _unary("asinh", "The inverse hyperbolic sine.", FLOAT)
atan = _unary("atan", "The inverse tangent.", FLOAT)
atanh = _unary("atanh", "The inverse hyperbolic tangent.", FLOAT)
bitwise_invert = _unary("bitwise_invert", "Flips every bit.", SAME, "floating-point")
cbrt = _unary("cbrt", "The real cube root.", FLOAT, "complex")
ceil = _unary("ceil", "The least integer not below x.", SAME, "complex")
conj = _unary("conj", "The complex conjugate.", SAME, is_view=True)
cos = _unary("cos", "The cosine.", FLOAT)
cosh = _unary("cosh", "The hyperbolic cosine.", FLOAT)
digamma = _unary("digamma", "The derivative of `lgamma`.", FLOAT, "complex")
erf = _unary("erf", "The error function.", FLOAT, "complex")
erfc = _unary("erfc", "Computes `1 - erf(x)`, accurate for large x.", FLOAT, "complex")
erfinv = _unary("erfinv", "The inverse error function.", FLOAT, "complex")
exp = _unary("exp", "The exponential, e to the power x.", FLOAT)
expm1 = _unary("expm1", "Computes `exp(x) - 1`, accurate near zero.", FLOAT)
floor = _unary("floor", "The greatest integer not above x.", SAME, "complex")
imag = _unary("imag", "The imaginary part.", REAL, is_view=True)
lgamma = _unary("lgamma", "The logarithm of the gamma function's magnitude.", FLOAT, "complex")
log = _unary("log", "The natural logarithm.", FLOAT)
log1p = _unary("log1p", "Computes `log(1 + x)`, accurate near zero.", FLOAT)
log2 = _unary("log2", "The logarithm to base 2.", FLOAT)
log10 = _unary("log10", "The logarithm to base 10.", FLOAT)
negative = _unary("negative", "Computes `-x`.", SAME, "bool")
real = _unary("real", "The real part.", REAL, is_view=True)
round = _unary("round", "The nearest integer; ties go to the even one.", SAME)
rsqrt = _unary("rsqrt", "Computes `1 / sqrt(x)`.", FLOAT)
sigmoid = _unary("sigmoid", "Computes `1 / (1 + exp(-x))`.", FLOAT)
sign = _unary("sign", "Computes `x / abs(x)`, and 0 at 0.", SAME, "bool")
signbit = _unary("signbit", "Whether the sign bit is set, as it is in -0.0.", BOOL, "complex")
sin = _unary("sin", "The sine.", FLOAT)
sinh = _unary("sinh", "The hyperbolic sine.", FLOAT)
sqrt = _unary("sqrt", "The square root.", FLOAT)
stop_gradient = _unary("stop_gradient", "The same value, as a constant to derivatives.", SAME)
tan = _unary("tan", "The tangent.", FLOAT)
tanh = _unary("tanh", "The hyperbolic tangent.", FLOAT)
trunc = _unary("trunc", "The value rounded towards zero.", SAME, "complex")

add = _binary("add", "Computes `x1 + x2`.", SAME)
atan2 = _binary(
    "atan2",
    "The angle of the point (x2, x1), from -pi to pi.",
    FLOAT,
    "complex",
)
bitwise_and = _binary("bitwise_and", "Computes `x1 & x2`.", SAME, "floating-point")
bitwise_left_shift = _binary(
    "bitwise_left_shift", "Computes `x1 << x2`.", SAME, "bool or floating-point"
)
bitwise_or = _binary("bitwise_or", "Computes `x1 | x2`.", SAME, "floating-point")
bitwise_right_shift = _binary(
    "bitwise_right_shift", "Computes `x1 >> x2`.", SAME, "bool or floating-point"
)
bitwise_xor = _binary("bitwise_xor", "Computes `x1 ^ x2`.", SAME, "floating-point")
copysign = _binary("copysign", "The magnitude of x1 with the sign of x2.", FLOAT, "complex")
divide = _binary("divide", "Computes `x1 / x2`.", FLOAT)
equal = _binary("equal", "Computes `x1 == x2`.", BOOL)
floor_divide = _binary("floor_divide", "Computes `x1 // x2`.", SAME, "bool or complex")
hypot = _binary("hypot", "Computes `sqrt(x1**2 + x2**2)`, without overflow.", FLOAT, "complex")
less = _binary("less", "Computes `x1 < x2`.", BOOL, "complex")
less_equal = _binary("less_equal", "Computes `x1 <= x2`.", BOOL, "complex")
maximum = _binary("maximum", "The larger value, or NaN if either is.", SAME, "complex")
minimum = _binary("minimum", "The smaller value, or NaN if either is.", SAME, "complex")
multiply = _binary("multiply", "Computes `x1 * x2`.", SAME)
nextafter = _binary("nextafter", "The next float after x1 towards x2.", FLOAT, "complex")
not_equal = _binary("not_equal", "Computes `x1 != x2`.", BOOL)
pow = _binary("pow", "Computes `x1 ** x2`.", SAME, "bool")
remainder = _binary(
    "remainder", "Computes `x1 % x2`, with the sign of x2.", SAME, "bool or complex"
)
subtract = _binary("subtract", "Computes `x1 - x2`.", SAME, "bool")


@elementwise_docs(2, BOOL, "complex")
def greater(x1: Operand, x2: Operand, /) -> Tensor:
    """Computes `x1 > x2`."""
    return less(x2, x1)


@elementwise_docs(2, BOOL, "complex")
def greater_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """Computes `x1 >= x2`."""
    return less_equal(x2, x1)


@elementwise_docs(1, SAME)
def positive(x: Operand, /) -> Tensor:
    """Computes `+x`."""
    return as_view(x, asarray(x, copy=True))


@elementwise_docs(1, SAME)
def square(x: Operand, /) -> Tensor:
    """Computes `x * x`."""
    return multiply(x, x)


@elementwise_docs(1, FLOAT)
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


@elementwise_docs(1, BOOL)
def logical_not(x: Operand, /) -> Tensor:
    """Whether x is zero."""
    return bitwise_invert(_truth(asarray(x)))


@elementwise_docs(2, BOOL)
def logical_and(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether both are nonzero."""
    return bitwise_and(*map(_truth, operands(x1, x2)))


@elementwise_docs(2, BOOL)
def logical_or(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether either is nonzero."""
    return bitwise_or(*map(_truth, operands(x1, x2)))


@elementwise_docs(2, BOOL)
def logical_xor(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether exactly one is nonzero."""
    return bitwise_xor(*map(_truth, operands(x1, x2)))


@elementwise_docs(1, BOOL)
def isnan(x: Operand, /) -> Tensor:
    """Whether x, or either part of a complex x, is NaN."""
    return not_equal(x, x)


@elementwise_docs(1, BOOL)
def isinf(x: Operand, /) -> Tensor:
    """Whether x, or either part of a complex x, is infinite."""
    x = inexact(asarray(x))
    return isinf(real(x)) | isinf(imag(x)) if x.dtype.kind == "c" else abs(x) == math.inf


@elementwise_docs(1, BOOL)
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


@cached_graph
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


@elementwise_docs(2, FLOAT, "complex")
@cached_graph
def logaddexp(x1: Operand, x2: Operand, /) -> Tensor:
    """Computes `log(exp(x1) + exp(x2))`, without overflow."""
    x1, x2 = operands(x1, x2)
    dtype = result_type(x1, x2, 0.0)
    wide = result_type(dtype, float32)
    x1, x2 = (astype(x, wide) if isinstance(x, Tensor) else x for x in (x1, x2))
    first = greater_equal(x1, x2)
    # Selecting, unlike maximum and abs, keeps every derivative right where x1 == x2.
    high, low = where(first, x1, x2), where(first, x2, x1)
    gap = where(isinf(high) & (high == low), 0.0, low - high)
    return astype(high + log1p(exp(gap)), dtype)


@cached_graph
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
