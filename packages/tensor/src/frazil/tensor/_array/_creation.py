"""Making tensors, and moving values between them and NumPy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._arguments import as_device, as_ints
from .._docs import shared_docs
from .._native import Device, DType, Tensor
from .._typing import DeviceLike, Ints, Operand
from ._dlpack import from_dlpack
from ._dtypes import (
    NOT_IN_NUMPY,
    astype,
    check_dtype,
    complex64,
    complex128,
    float32,
    float64,
    numpy_dtype,
    result_type,
    scalar_dtype,
)
from ._foreign import resolved_items

creation_docs = shared_docs("""
    Args:
        shape: The size of each axis, or one integer for a vector.
        dtype: The dtype of the result. None means float32.
        device: The device of the result. None means the CPU.

    Returns:
        A new tensor.

    Raises:
        ValueError: If a size is negative.
        TypeError: If a size is not an integer, or `dtype` is not one of this library's.
""")
_like_docs = shared_docs("""
    Args:
        x: The tensor whose shape is taken. Its values are not read.
        dtype: The dtype of the result. None means that of `x`.
        device: The device of the result. None means that of `x`.

    Returns:
        A new tensor with the shape of `x`.

    Raises:
        TypeError: If `dtype` is not one of this library's.
""")


def to_numpy(x: Tensor) -> NDArray[Any]:
    """Copies the values to a NumPy array, computing them first if necessary.

    Returns:
        A new array on the host. bfloat16, which NumPy lacks, becomes float32.
    """
    out = np.empty(x.shape, numpy_dtype(x.dtype))
    _native.to_host(_native.astype(x, float32) if x.dtype in NOT_IN_NUMPY else x, out)
    return out


def _from_numpy(array: NDArray[Any], dtype: DType | None, device: Device) -> Tensor:
    # The name also covers ml_dtypes' types, and both byte orders.
    source = _native.dtypes.get(array.dtype.name)
    if source is None:
        raise TypeError(
            f"asarray: cannot hold values of type {array.dtype}; "
            "give booleans, floats, complex numbers or integers of at most 64 bits"
        )
    array = np.asarray(array, dtype=array.dtype.newbyteorder("="), order="C")
    if source in NOT_IN_NUMPY:
        array = array.view(f"u{source.itemsize}")
    if dtype is None or dtype is source:
        return _native.from_host(array, source, device)
    return astype(_native.from_host(array, source, device), dtype)


def _as_numpy(values: Any, dtype: Any = None) -> NDArray[Any]:
    return np.asarray(resolved_items("asarray", values), dtype)


def host_array(values: Any) -> NDArray[Any]:
    """Unlike `np.asarray`, drops no mask, and rounds no mix of signed integers and uint64."""
    array = _as_numpy(values)
    if array.dtype != np.float64 or not isinstance(_first_leaf(values), int | np.integer):
        return array
    items = np.asarray(values, dtype=object).ravel()
    if not all(isinstance(item, int | np.integer) for item in items):
        return array
    integers = [int(item) for item in items]
    least, greatest = min(integers), max(integers)
    if least < 0 and greatest >= 1 << 63:
        raise OverflowError(
            f"asarray: no integer dtype holds both {least} and {greatest}; give a float dtype"
        )
    return np.array(integers, np.int64 if least < 0 else np.uint64).reshape(array.shape)


def _first_leaf(obj: Any) -> Any:
    while isinstance(obj, list | tuple) and obj:
        obj = obj[0]
    return obj


def holds_tensor(obj: Any) -> bool:
    if not isinstance(obj, list | tuple):
        return isinstance(obj, Tensor)
    types = set(map(type, obj))
    return any(issubclass(t, Tensor | list | tuple) for t in types) and any(map(holds_tensor, obj))


def _stacked(items: Any, dtype: DType | None, device: DeviceLike) -> Tensor:
    """Nested sequences with tensors in them stay in the graph, so gradients pass through."""
    inner = {
        i: asarray(item, dtype=dtype, device=device)
        for i, item in enumerate(items)
        if holds_tensor(item)
    }
    weak = dtype or result_type(
        *inner.values(), *(v for v in items if isinstance(v, int | float | complex))
    )
    target = next(iter(inner.values())).device
    parts = [
        inner[i]
        if i in inner
        else asarray(item, dtype=weak, device=target)
        if dtype or isinstance(item, int | float | complex)
        else beside(item, *inner.values())
        for i, item in enumerate(items)
    ]
    if len({part.shape for part in parts}) > 1:
        raise ValueError(f"asarray: the items have different shapes, {[p.shape for p in parts]}")
    return _native.concatenate([_native.reshape(p, (1, *p.shape)) for p in parts], 0)


def asarray(
    obj: Any, /, *, dtype: DType | None = None, device: DeviceLike = None, copy: bool | None = None
) -> Tensor:
    """Makes a tensor from a tensor, an array, a number or nested sequences of these.

    Gradients pass through any tensors in `obj`.

    Args:
        obj: The values. An array may be NumPy's, or any other library's that supports DLPack.
        dtype: The dtype of the result. By default arrays keep theirs, Python floats become float32
            and Python integers int64.
        device: The device of the result. By default a tensor or DLPack array stays where it is, and
            anything else goes to the CPU.
        copy: None copies another library's array, and returns a tensor itself if it needs no
            conversion. True always gives a new tensor. False shares the array's memory, which must
            then not change.

    Returns:
        The tensor.

    Raises:
        TypeError: If the values are not booleans or numbers of at most 64 bits a part.
        ValueError: If the sequences are ragged, an array has masked elements, or `copy=False`
            cannot be met.
        OverflowError: If a Python integer does not fit the dtype.

    Examples:
        >>> ft.asarray([[1, 2], [3, 4]])
        Tensor([[1, 2],
                [3, 4]], dtype=int64)
        >>> ft.asarray(0.5, dtype=ft.float64)
        Tensor(0.5, dtype=float64)
    """
    if dtype is not None:
        check_dtype("asarray", dtype)
    if isinstance(obj, Tensor):
        result = astype(obj, dtype or obj.dtype, copy=bool(copy), device=device)
        if copy is False and result is not obj:
            raise ValueError("asarray: copy=False, but another dtype or device needs a copy")
        return result
    if hasattr(obj, "__dlpack__") and (copy is False or not isinstance(obj, np.ndarray)):
        imported = from_dlpack(obj, device=device, copy=copy is not False)
        return asarray(imported, dtype=dtype, copy=copy)
    if copy is False:
        raise ValueError(f"asarray: copy=False, but a {type(obj).__name__} has no memory to share")
    if holds_tensor(obj):
        return _stacked(obj, dtype, device)
    target = as_device(device)
    leaf = _first_leaf(obj)
    if not isinstance(leaf, int | float | complex | list | tuple | range) or isinstance(
        leaf, np.generic
    ):
        exact = dtype is None or dtype.kind in "iu"
        return _from_numpy(host_array(obj) if exact else _as_numpy(obj), dtype, target)
    if dtype is None:
        array = host_array(obj)
        return _from_numpy(array, {"f": float32, "c": complex64}.get(array.dtype.kind), target)
    # NumPy checks that Python integers fit the dtype.
    with np.errstate(over="ignore"):
        return _from_numpy(_as_numpy(obj, numpy_dtype(dtype)), dtype, target)


def beside(value: Any, *others: Any) -> Tensor:
    """`value` as a tensor on the device of the first tensor among the others.

    If any of them has double precision, Python's floats are not rounded to single on the way.
    """
    tensors = [x for x in others if isinstance(x, Tensor)]
    double = any(x.dtype in (float64, complex128) for x in tensors)
    if double and isinstance(value, float | complex | list | tuple) and not holds_tensor(value):
        value = _as_numpy(value)
    return asarray(value, device=tensors[0].device if tensors else None)


_NATIVE_OPERANDS = frozenset({Tensor, int, float})


def operand(value: Any, *others: Any) -> Any:
    """The other operand of a tensor: numbers stay weak, and arrays and lists join its device."""
    if type(value) in _NATIVE_OPERANDS:
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, (np.ndarray, list, tuple)):
        return beside(value, *others)
    return value


def as_view(source: Any, value: Tensor) -> Tensor:
    """`value` as a result that in PyTorch is `source` or a view of it, so that a write is not lost
    unnoticed. Slices, reshapes and transposes are such results already."""
    return _native.view_of(source, value, False) if isinstance(source, Tensor) else value


def as_shape(op: str, shape: Ints) -> tuple[int, ...]:
    try:
        sizes = as_ints(shape)
    except TypeError:
        raise TypeError(
            f"{op}: a shape is an integer or a sequence of them, got {shape!r}"
        ) from None
    if sizes and min(sizes) < 0:
        raise ValueError(f"{op}: sizes must not be negative, got {shape}")
    return sizes


def filled(op: str, shape: Ints, value: Any, dtype: DType | None, device: DeviceLike) -> Tensor:
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, int | float | complex):
        return _native.broadcast_to(asarray(value, dtype=dtype, device=device), as_shape(op, shape))
    dtype = scalar_dtype(value) if dtype is None else check_dtype(op, dtype)
    return _native.full(as_shape(op, shape), value, dtype, as_device(device))


@creation_docs
def full(
    shape: Ints, fill_value: Operand, *, dtype: DType | None = None, device: DeviceLike = None
) -> Tensor:
    """Makes a tensor whose elements all equal `fill_value`.

    Args:
        fill_value: A number, or a tensor that broadcasts to `shape`.
        dtype: The dtype of the result. None means the one that `asarray` gives `fill_value`.

    Raises:
        OverflowError: If `fill_value` is an integer that does not fit `dtype`.
    """
    return filled("full", shape, fill_value, dtype, device)


@creation_docs
def zeros(shape: Ints, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Makes a tensor of zeros.

    Examples:
        >>> ft.zeros((2, 3), dtype=ft.int32)
        Tensor([[0, 0, 0],
                [0, 0, 0]], dtype=int32)
    """
    return filled("zeros", shape, 0, dtype or float32, device)


@creation_docs
def ones(shape: Ints, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Makes a tensor of ones."""
    return filled("ones", shape, 1, dtype or float32, device)


@creation_docs
def empty(shape: Ints, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Makes a tensor whose values are not promised. It is no faster than `zeros`."""
    return filled("empty", shape, 0, dtype or float32, device)


@_like_docs
def full_like(
    x: Tensor, /, fill_value: Operand, *, dtype: DType | None = None, device: DeviceLike = None
) -> Tensor:
    """Makes a tensor like `x` whose elements all equal `fill_value`.

    Args:
        fill_value: A number, or a tensor that broadcasts to the shape of `x`.

    Raises:
        OverflowError: If `fill_value` is an integer that does not fit the dtype.
    """
    return filled("full_like", x.shape, fill_value, dtype or x.dtype, device or x.device)


@_like_docs
def zeros_like(x: Tensor, /, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Makes a tensor of zeros like `x`."""
    return zeros(x.shape, dtype=dtype or x.dtype, device=device or x.device)


@_like_docs
def ones_like(x: Tensor, /, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Makes a tensor of ones like `x`."""
    return ones(x.shape, dtype=dtype or x.dtype, device=device or x.device)


@_like_docs
def empty_like(x: Tensor, /, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Makes a tensor like `x` whose values are not promised."""
    return empty(x.shape, dtype=dtype or x.dtype, device=device or x.device)
