"""The dtypes, their limits and their promotion."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _native
from .._arguments import as_device, one_of
from .._native import DType, Tensor
from .._typing import DeviceLike, Scalar

bool_ = _native.dtypes["bool"]
int8, int16, int32, int64 = (_native.dtypes[f"int{bits}"] for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (_native.dtypes[f"uint{bits}"] for bits in (8, 16, 32, 64))
float16, float32, float64 = (_native.dtypes[f"float{bits}"] for bits in (16, 32, 64))
bfloat16 = _native.dtypes["bfloat16"]
complex64, complex128 = _native.dtypes["complex64"], _native.dtypes["complex128"]

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}
_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
# Floats of fewer than 32 bits. They only store values: arithmetic on them is done in float32.
NARROW_FLOATS = frozenset(dtype for dtype in _native.dtypes.values() if dtype._is_narrow)
# Those that NumPy lacks. Their values cross as float32, which holds them exactly.
NOT_IN_NUMPY = frozenset(dtype for dtype in NARROW_FLOATS if not hasattr(np, dtype.name))


@dataclass(frozen=True)
class FloatInfo:
    """What `finfo` returns."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


@dataclass(frozen=True)
class IntegerInfo:
    """What `iinfo` returns."""

    bits: int
    max: int
    min: int
    dtype: DType


def check_dtype(op: str, dtype: object) -> DType:
    if not isinstance(dtype, DType):
        raise TypeError(
            f"{op}: expected a dtype of frazil.tensor such as ft.float32, got {dtype!r}"
        )
    return dtype


def _dtype_of(op: str, value: object) -> DType:
    return value.dtype if isinstance(value, Tensor) else check_dtype(op, value)


def scalar_dtype(value: Scalar) -> DType:
    """The default dtype of a Python number."""
    for kind, dtype in ((bool, bool_), (int, int64), (float, float32), (complex, complex64)):
        if isinstance(value, kind):
            return dtype
    raise TypeError(f"expected a Python number, got {type(value).__name__}")


def kind_rank(dtype: DType) -> int:
    """Orders bool, integer, real and complex: a cast downwards loses more than precision."""
    return _RANKS[dtype.kind]


def finfo(type: DType | Tensor, /) -> FloatInfo:
    """Gives the limits of a floating-point dtype, or of each part of a complex one.

    Args:
        type: The dtype, or a tensor of it.

    Returns:
        An object with the attributes `bits`, `eps`, `max`, `min`, `smallest_normal` and `dtype`.

    Raises:
        TypeError: If the dtype is bool or an integer one.

    Examples:
        >>> ft.finfo(ft.float16).max
        65504.0
    """
    dtype = _dtype_of("finfo", type)._real
    if dtype.kind != "f":
        raise TypeError(f"finfo: {dtype} is not floating-point; use iinfo for integers")
    eps, largest, smallest_normal = dtype._float_limits()
    return FloatInfo(8 * dtype.itemsize, eps, largest, -largest, smallest_normal, dtype)


def iinfo(type: DType | Tensor, /) -> IntegerInfo:
    """Gives the limits of an integer dtype.

    Args:
        type: The dtype, or a tensor of it.

    Returns:
        An object with the attributes `bits`, `max`, `min` and `dtype`.

    Raises:
        TypeError: If the dtype is not an integer one.
    """
    dtype = _dtype_of("iinfo", type)
    if dtype.kind not in "iu":
        raise TypeError(f"iinfo: {dtype} is not an integer dtype; use finfo for floats")
    bits = 8 * dtype.itemsize
    lowest = -(2 ** (bits - 1)) if dtype.kind == "i" else 0
    return IntegerInfo(bits, lowest + 2**bits - 1, lowest, dtype)


def isdtype(dtype: DType, kind: DType | str | tuple[DType | str, ...]) -> bool:
    """Tests whether a dtype is of a kind.

    Args:
        dtype: The dtype to test.
        kind: A dtype, the name of a kind, or a tuple of these of which any may match. The names are
            "bool", "signed integer", "unsigned integer", "integral", "real floating", "complex
            floating" and "numeric".

    Returns:
        Whether it matches.

    Raises:
        TypeError: If `dtype` is not one of this library's.
        ValueError: If the name of a kind is unknown.
    """
    check_dtype("isdtype", dtype)
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if isinstance(kind, str):
        one_of("isdtype", "kind", kind, _KINDS)
        return dtype.kind in _KINDS[kind]
    return dtype is check_dtype("isdtype", kind)


def result_type(*arrays_and_dtypes: Tensor | DType | Scalar) -> DType:
    """Gives the dtype that arithmetic on these operands would have.

    Args:
        *arrays_and_dtypes: Tensors, dtypes and Python numbers. A number matters only if it is of a
            higher kind than the rest, in the order bool, integer, real, complex.

    Returns:
        The promoted dtype.

    Raises:
        ValueError: If there is no tensor or dtype among the arguments.
        TypeError: If uint64 meets a signed integer dtype, since no integer dtype holds both.

    Examples:
        >>> ft.result_type(ft.int64, ft.float16), ft.result_type(ft.int8, 1.5)
        (float16, float32)
    """
    scalars = [x for x in arrays_and_dtypes if isinstance(x, int | float | complex)]
    dtypes = [
        _dtype_of("result_type", x)
        for x in arrays_and_dtypes
        if not isinstance(x, int | float | complex)
    ]
    if not dtypes:
        raise ValueError("result_type: needs at least one tensor or dtype")
    result = functools.reduce(_native.promote_types, dtypes)
    for dtype in map(scalar_dtype, scalars):
        if kind_rank(dtype) > kind_rank(result):
            result = _native.promote_types(result, dtype)
    return result


def can_cast(from_: DType | Tensor, to: DType, /) -> bool:
    """Tests whether the array API's promotion rules lead from one dtype to another.

    Args:
        from_: The first dtype, or a tensor of it.
        to: The dtype to convert to.

    Returns:
        Whether they do. They never lead between bool, integers and floating point.

    Raises:
        TypeError: If either is not one of this library's dtypes.
    """
    source = _dtype_of("can_cast", from_)
    kinds = {source.kind, check_dtype("can_cast", to).kind}
    if not any(kinds <= set(family) for family in ("b", "iu", "fc")):
        return False
    if source.kind != to.kind and kinds == {"i", "u"}:
        return source.kind == "u" and source.itemsize < to.itemsize
    return _native.promote_types(source, to) is to


def astype(x: Tensor, dtype: DType, /, *, copy: bool = True, device: DeviceLike = None) -> Tensor:
    """Converts a tensor to another dtype.

    Args:
        x: The tensor.
        dtype: The dtype of the result. An integer one drops fractions, and a real one imaginary
            parts.
        copy: If False, the tensor itself is returned when there is nothing to change.
        device: The device of the result. None leaves the tensor where it is.

    Returns:
        A tensor of the same shape.

    Raises:
        TypeError: If `dtype` is not one of this library's.
    """
    if dtype is x.dtype and (device is None or as_device(device) == x.device):
        return _native.copy(x) if copy else x
    result = _native.astype(x, check_dtype("astype", dtype))
    return result if device is None else _native.to_device(result, as_device(device))


def promote(*tensors: Tensor) -> list[Tensor]:
    dtype = result_type(*tensors)
    return [_native.astype(x, dtype) for x in tensors]


def value_range(dtype: DType) -> tuple[Any, Any]:
    """The lowest and the highest value of a real dtype, which a maximum and a minimum leave out."""
    if dtype.kind in "iu":
        return iinfo(dtype).min, iinfo(dtype).max
    return (False, True) if dtype is bool_ else (-math.inf, math.inf)


def widen(x: Tensor) -> Tensor:
    """Narrow floats as float32, so that a composed function rounds once, at its end."""
    return _native.astype(x, float32) if x.dtype in NARROW_FLOATS else x


def inexact(x: Tensor) -> Tensor:
    """Integers and bool as float32, as the elementwise functions of floats take them."""
    return x if x.dtype.kind in "fc" else _native.astype(x, float32)


def unrounded(x: Tensor) -> Tensor:
    """As floats of at least 32 bits, and as float64 if float32 would round large integers."""
    if x.dtype.kind in "iu" and x.dtype.itemsize >= 4:
        return _native.astype(x, float64)
    return widen(inexact(x))


def comparable(*tensors: Tensor) -> list[Tensor]:
    """In one dtype, as `promote` gives them, but with no integer rounded to a short float."""
    dtype = result_type(*tensors)
    if dtype.kind in "fc" and any(x.dtype.kind in "iu" for x in tensors):
        dtype = _native.promote_types(dtype, float64)
    return [_native.astype(x, dtype) for x in tensors]


def numpy_dtype(dtype: DType) -> Any:
    """The NumPy dtype in which values of `dtype` cross."""
    return "float32" if dtype in NOT_IN_NUMPY else dtype.name
