"""NumPy's elementwise functions beyond the array API, which are made of the native ones."""

import math
from typing import Any

from .._docs import shared_docs
from .._native import DType, Tensor
from .._typing import Operand
from . import _elementwise as E
from ._creation import asarray, ones_like
from ._dtypes import astype, float32, float64, inexact, result_type, unrounded
from ._elementwise import FLOAT, SAME, elementwise_docs
from ._graph_cache import cached_graph

_tolerance_docs = shared_docs("""
    Args:
        a: A tensor, array or number.
        b: The reference, which is broadcast with `a`.
        rtol: The tolerance, as a share of `abs(b)`.
        atol: What is added to the tolerance.
        equal_nan: Whether two NaNs count as equal.

    Raises:
        ValueError: If the shapes do not broadcast, or the devices differ.
""")


def _as_floats(x1: Any, x2: Any) -> tuple[Tensor, Tensor, DType]:
    """In one dtype of at least 32 bits, and the dtype of a floating-point result."""
    pair = E.operands(x1, x2)
    tensors = [unrounded(x) for x in pair if isinstance(x, Tensor)]
    wide, device = result_type(*tensors, *pair, float32), tensors[0].device
    a, b = (
        astype(x, wide) if isinstance(x, Tensor) else asarray(x, dtype=wide, device=device)
        for x in pair
    )
    return a, b, result_type(*pair, 0.0)


@_tolerance_docs
@cached_graph
def isclose(
    a: Operand, b: Operand, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Tests each element for `abs(a - b) <= atol + rtol * abs(b)`. Equal infinities pass.

    Returns:
        A tensor of bool.
    """
    if isinstance(a, int | float) and isinstance(b, int | float):
        a = asarray(a, dtype=float64)
    x, y, _ = _as_floats(a, b)
    close = (abs(x - y) <= atol + rtol * abs(y)) & E.isfinite(x) & E.isfinite(y)
    close = close | E.equal(a, b)
    return close | (E.isnan(x) & E.isnan(y)) if equal_nan else close


@_tolerance_docs
def allclose(
    a: Operand, b: Operand, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Tests whether `isclose` holds for every element.

    Returns:
        A scalar tensor of bool.

    Examples:
        >>> bool(ft.allclose(ft.sqrt(ft.asarray([2.0, 3.0])) ** 2, [2, 3]))
        True
    """
    return isclose(a, b, rtol, atol, equal_nan).all()


def array_equal(a: Operand, b: Operand, /, equal_nan: bool = False) -> Tensor:
    """Tests whether two tensors have the same shape and elements.

    Args:
        a: A tensor, array or number.
        b: Another.
        equal_nan: Whether two NaNs count as equal.

    Returns:
        A scalar tensor of bool.
    """
    x, y = E.operands(a, b)
    if getattr(x, "shape", ()) != getattr(y, "shape", ()):
        return asarray(False, device=next(z.device for z in (x, y) if isinstance(z, Tensor)))
    same = E.equal(x, y)
    return (same | ((x != x) & (y != y)) if equal_nan else same).all()


@elementwise_docs(2, SAME, "bool or complex")
@cached_graph
def fmod(x1: Operand, x2: Operand, /) -> Tensor:
    """The remainder of a division that rounds towards zero, which has the sign of x1."""
    x1, x2 = E.operands(x1, x2)
    if result_type(x1, x2).kind != "f":
        rest = E.remainder(x1, x2)
        differs = E.not_equal(rest < 0, x1 < 0)  # type: ignore[operator]
        return E.where((rest != 0) & differs, rest - x2, rest)
    a, b, dtype = _as_floats(x1, x2)
    rest = E.remainder(E.where(E.signbit(a), -a, a), abs(b))
    return astype(E.where(E.signbit(a), -rest, rest), dtype)


def truncated_quotient(x1: Tensor, x2: Tensor) -> Tensor:
    """Divides integers of one dtype as C does, rounding towards zero."""
    return (x1 - fmod(x1, x2)) // x2


def _without_nan(x1: Any, x2: Any) -> tuple[Tensor, Tensor]:
    """Each with the other in the place of its NaN."""
    x1, x2 = E.operands(x1, x2)
    return E.where(x1 != x1, x2, x1), E.where(x2 != x2, x1, x2)


@elementwise_docs(2, SAME, "complex")
@cached_graph
def fmax(x1: Operand, x2: Operand, /) -> Tensor:
    """The larger value, which is NaN only if both are."""
    return E.maximum(*_without_nan(x1, x2))


@elementwise_docs(2, SAME, "complex")
@cached_graph
def fmin(x1: Operand, x2: Operand, /) -> Tensor:
    """The smaller value, which is NaN only if both are."""
    return E.minimum(*_without_nan(x1, x2))


@elementwise_docs(2, FLOAT)
@cached_graph
def xlogy(x1: Operand, x2: Operand, /) -> Tensor:
    """Computes `x1 * log(x2)`, which is 0 where x1 is, unless x2 is NaN."""
    a, b, dtype = _as_floats(x1, x2)
    idle = (a == 0) & ~E.isfinite(E.log(b)) & ~E.isnan(b)
    return astype(a * E.log(E.where(idle, 1, b)), dtype)


@elementwise_docs(1, FLOAT)
def exp2(x: Operand, /) -> Tensor:
    """Computes `2 ** x`."""
    return E.pow(2.0, x)


@elementwise_docs(1, FLOAT, "complex")
@cached_graph
def sinc(x: Operand, /) -> Tensor:
    """Computes `sin(pi x) / (pi x)`, which is 1 at 0."""
    given = asarray(x)
    x = unrounded(given)
    small = abs(x) < 0.1
    # Near 0 the quotient's derivatives cancel, so a series takes its place.
    square, series = E.square(math.pi * E.where(small, x, 0.0)), ones_like(x)
    for k in range(12, 0, -2):
        series = 1 - series * square / (k * (k + 1))
    far = E.where(small, 1.0, x)
    turns = E.round(far)
    sine = E.sin(math.pi * (far - turns)) * (1 - 2 * (turns % 2))
    return astype(E.where(small, series, sine / math.pi / far), inexact(given).dtype)


@elementwise_docs(1, FLOAT)
def deg2rad(x: Operand, /) -> Tensor:
    """Converts degrees to radians."""
    return E.multiply(x, math.pi / 180)


@elementwise_docs(1, FLOAT)
def rad2deg(x: Operand, /) -> Tensor:
    """Converts radians to degrees."""
    return E.multiply(x, 180 / math.pi)


@elementwise_docs(1, "as real floating point")
def angle(x: Operand, /) -> Tensor:
    """The argument of a complex number, from -pi to pi."""
    x = inexact(asarray(x))
    return E.atan2(E.imag(x), E.real(x))
