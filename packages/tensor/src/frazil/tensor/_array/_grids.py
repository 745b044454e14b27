"""Tensors made from positions: ranges, identity matrices, triangles and coordinate grids."""

import math

import numpy as np

from .. import _native
from .._arguments import CPU, as_device, one_of
from .._docs import shared_docs
from .._native import Device, DType, Tensor
from .._typing import DeviceLike, Operand
from ._creation import as_shape, creation_docs, filled, zeros_like
from ._dtypes import (
    astype,
    check_dtype,
    complex64,
    complex128,
    float32,
    float64,
    iinfo,
    int64,
    uint64,
)
from ._graph_cache import cached_graph
from ._manipulation import broadcast_to

_triangle_docs = shared_docs("""
    Args:
        x: A matrix, or a stack of them on the last two axes.
        k: Which diagonal: 0 is the main one, and positive numbers lie above it.

    Returns:
        A tensor with the shape and dtype of `x`.

    Raises:
        ValueError: If `x` has fewer than two axes.
""")


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
) -> Tensor:
    """Makes the vector `start, start + step, ...`, which ends before `stop`.

    Args:
        start: The first value. If it is the only bound given, it is `stop`, and the first value is
            0.
        stop: The bound, which is not included.
        step: The difference between neighbours. It may be negative.
        dtype: The dtype of the result. None means int64 if all three numbers are integers, and
            float32 otherwise.
        device: The device of the result. None means the CPU.

    Returns:
        A vector, which is empty if `step` leads away from `stop`.

    Raises:
        ValueError: If `step` is 0, or one of the numbers is not finite.
        OverflowError: If the values do not fit an integer `dtype`.

    Examples:
        >>> ft.arange(4)
        Tensor([0, 1, 2, 3], dtype=int64)
        >>> ft.arange(1, 0, -0.25)
        Tensor([1.  , 0.75, 0.5 , 0.25], dtype=float32)
    """
    if stop is None:
        start, stop = 0, start
    first, last, step = (
        v.item() if isinstance(v, Tensor | np.generic) else v for v in (start, stop, step)
    )
    if step == 0 or not all(map(math.isfinite, (first, last, step))):
        raise ValueError(
            f"arange: needs finite numbers and a step other than 0, got {first}, {last}, {step}"
        )
    whole = all(isinstance(v, int) for v in (first, last, step))
    count = max(-((first - last) // step) if whole else math.ceil((last - first) / step), 0)
    dtype = check_dtype("arange", dtype or (int64 if whole else float32))
    index = _native.iota((int(count),), as_device(device))
    if first == 0 and step == 1 and dtype.kind not in "iu":
        return astype(index, dtype)
    if dtype.kind in "iu" and count:
        limits, ends = iinfo(dtype), (int(first), int(first + (count - 1) * step))
        if not all(limits.min <= end <= limits.max for end in ends):
            raise OverflowError(f"arange: the values {ends[0]} to {ends[1]} do not fit {dtype}")
    if not whole or dtype.kind not in "iu":
        return astype(astype(index, float64) * float(step) + float(first), dtype)
    if first == 0 and step == 1:
        return astype(index, dtype)
    # Arithmetic modulo 2**64 is exact for signed and unsigned results alike.
    return astype(astype(index, uint64) * (step % 2**64) + first % 2**64, dtype)


def linspace(
    start: Operand,
    stop: Operand,
    /,
    num: int,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    endpoint: bool = True,
) -> Tensor:
    """Makes a vector of `num` evenly spaced values, whose ends are exact.

    Args:
        start: The first value, as a number or a scalar tensor.
        stop: The end of the interval, as a number or a scalar tensor.
        num: The number of values.
        dtype: The dtype of the result. None means float32, or complex64 if an end is complex.
        device: The device of the result. None means that of an end that is a tensor, or else the
            CPU.
        endpoint: Whether `stop` is the last value. If not, the values end one step before it.

    Returns:
        A vector of length `num`.

    Raises:
        ValueError: If `num` is negative.

    Examples:
        >>> ft.linspace(0, 1, 5)
        Tensor([0.  , 0.25, 0.5 , 0.75, 1.  ], dtype=float32)
    """
    device = device or next((v.device for v in (start, stop) if isinstance(v, Tensor)), CPU)
    is_complex = any(
        isinstance(v, complex) or (isinstance(v, Tensor) and v.dtype.kind == "c")
        for v in (start, stop)
    )
    wide, default = (complex128, complex64) if is_complex else (float64, float32)
    first, last = (filled("linspace", (), v, wide, device) for v in (start, stop))
    index = _native.iota(as_shape("linspace", num), as_device(device))
    intervals = max(num - 1 if endpoint else num, 1)
    values = first + astype(index, float64) * ((last - first) / intervals)
    values = _native.where(index == 0, first, _native.where(index == intervals, last, values))
    return astype(values, dtype or default)


def _offsets(rows: int, columns: int, k: int, device: Device) -> Tensor:
    """How far above diagonal k each element lies; a k beyond the matrix counts as just beyond."""
    k = max(-rows, min(k, columns))
    return _native.iota((1, columns), device) - (_native.iota((rows, 1), device) + k)


@creation_docs
def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DType | None = None,
    device: DeviceLike = None,
) -> Tensor:
    """Makes a matrix with ones on one diagonal and zeros elsewhere.

    Args:
        n_rows: The number of rows.
        n_cols: The number of columns. None means `n_rows`.
        k: Which diagonal: 0 is the main one, and positive numbers lie above it.
    """
    rows, columns = as_shape("eye", (n_rows, n_rows if n_cols is None else n_cols))
    return astype(_offsets(rows, columns, k, as_device(device)) == 0, dtype or float32)


@cached_graph
def _triangle(op: str, x: Tensor, k: int) -> Tensor:
    if x.ndim < 2:
        raise ValueError(f"{op}: needs at least 2 axes, got shape {x.shape}")
    offsets = _offsets(x.shape[-2], x.shape[-1], k, x.device)
    return _native.where(offsets <= 0 if op == "tril" else offsets >= 0, x, zeros_like(x))


@_triangle_docs
def tril(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Keeps the lower triangle of each matrix, and puts zeros above diagonal `k`."""
    return _triangle("tril", x, k)


@_triangle_docs
def triu(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Keeps the upper triangle of each matrix, and puts zeros below diagonal `k`."""
    return _triangle("triu", x, k)


def meshgrid(*arrays: Tensor, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Makes coordinate grids from coordinate vectors.

    Args:
        *arrays: One vector for each axis of the grid.
        indexing: With "ij", axis i of the grids runs along vector i. "xy" swaps the first two axes,
            as images have them.

    Returns:
        One tensor for each vector, all of the grid's shape.

    Raises:
        ValueError: If `indexing` is neither "xy" nor "ij".
    """
    one_of("meshgrid", "indexing", indexing, ("xy", "ij"))
    axes = list(range(len(arrays)))
    if indexing == "xy" and len(axes) > 1:
        axes[:2] = 1, 0
    shape = [arrays[axis].size for axis in axes]
    return tuple(
        broadcast_to(
            _native.reshape(x, [x.size if i == axis else 1 for i in range(len(axes))]), shape
        )
        for x, axis in zip(arrays, axes, strict=True)
    )
