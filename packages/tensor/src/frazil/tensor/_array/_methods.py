"""The Tensor's operators and methods, which importing this module attaches to the native class."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from .. import _native
from .._arguments import as_device, one_of
from .._native import Device, DType, Tensor
from . import (
    _contraction,
    _dlpack,
    _dtypes,
    _elementwise,
    _indexing,
    _manipulation,
    _reductions,
    _statistics,
)
from ._augmented import Deferred, getitem_or_defer
from ._creation import asarray, holds_tensor, operand, to_numpy
from ._info import API_VERSIONS
from ._reading import constant

_Operator = Callable[[Tensor, Any], Tensor]
_NATIVE = (Tensor, int, float, complex)
_REDUCTION_DOC = """The method form of `ft.{name}`, which describes the result and the errors.

Args:
    axis: The axis or axes to work along. None means all.
    **options: That function's other keyword arguments.

Returns:
    The result of `ft.{name}` for this tensor.
"""


def _unary(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    # A native function does not bind as a method.
    return lambda self: function(self)


def _operator(function: Callable[[Any, Any], Tensor], *, swap: bool = False) -> _Operator:
    def method(self: Tensor, other: Any, /) -> Any:
        if not isinstance(other, _NATIVE):
            other = operand(other, self)
            if not isinstance(other, _NATIVE):
                return NotImplemented
        return function(other, self) if swap else function(self, other)

    return method


def _in_place(symbol: str, function: Callable[[Any, Any], Tensor]) -> _Operator:
    def update(self: Tensor, other: Any) -> None:
        result = function(self, other)
        if result.shape != self.shape:
            raise ValueError(
                f"{symbol}=: the result has shape {result.shape}, "
                f"which does not fit {self.shape}; write x = x {symbol} y"
            )
        self._write(_indexing.stored(f"{symbol}=", self, result))

    def assign(self: Tensor, other: Any) -> Tensor:
        _native.exclusively([self], partial(update, self, other))
        return self

    return _operator(assign)


def _operators(
    symbol: str, function: Callable[[Any, Any], Tensor]
) -> tuple[_Operator, _Operator, _Operator]:
    return _operator(function), _operator(function, swap=True), _in_place(symbol, function)


def _item(self: Tensor) -> Any:
    """Reads the value of a tensor of one element. This waits for the device.

    Returns:
        A Python bool, int, float or complex.

    Raises:
        ValueError: If the tensor has any other number of elements.
        TypeError: If it is traced, and so has no value.
    """
    if self.size != 1:
        raise ValueError(
            f"a tensor of shape {self.shape} is not one number; "
            "reduce it first, as with any(), all() or sum()"
        )
    return _native.item(self)


def _index(self: Tensor) -> int:
    if self.dtype.kind not in "iu" or self.ndim:
        raise TypeError(
            f"only a scalar integer tensor is an index, got {self.dtype} of shape {self.shape}"
        )
    return int(_item(self))


def _length(self: Tensor) -> int:
    if not self.ndim:
        raise TypeError("a tensor of shape () has no length and cannot be iterated; use item()")
    return self.shape[0]


def _iterate(self: Tensor) -> Iterator[Tensor]:
    return (self[i] for i in range(_length(self)))


def _contains(self: Tensor, value: Any) -> bool:
    return bool(_elementwise.equal(self, value).any())


def _setitem(self: Tensor, key: Any, value: Any, /) -> None:
    # In `x[i] += 1` the value is a written copy of part of x, and must be read before x is.
    value = Tensor(value) if isinstance(value, Tensor) else value
    _native.exclusively([self], partial(_store, self, key, value))


def _store(self: Tensor, key: Any, value: Any) -> None:
    if type(value) is Deferred:
        value = value.value(self, key)
    result = _indexing.update("set", self, key, value)
    # An index tensor is checked only when the update runs, and a bad one must leave self whole.
    if holds_tensor(key) and not _native.is_tracing():
        _native.check_write(result)
    self._write(result)


def _array(self: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
    if copy is False:
        raise ValueError(
            "a tensor is always copied into NumPy; numpy.from_dlpack shares its memory"
        )
    return np.asarray(to_numpy(constant(self, "a NumPy array", ".numpy()")), dtype=dtype)


def _tolist(self: Tensor) -> Any:
    """Reads the values. This waits for the device.

    Returns:
        Nested lists of Python numbers, or one number for a scalar.

    Raises:
        TypeError: If the tensor is traced, and so has no values.
    """
    return to_numpy(self).tolist()


def _namespace(self: Tensor, /, *, api_version: str | None = None) -> Any:
    one_of("__array_namespace__", "api_version", api_version, (None, *API_VERSIONS))
    return sys.modules["frazil.tensor"]


def _repr(self: Tensor) -> str:
    name = type(self).__name__
    details = f"dtype={self.dtype}" + (
        f", device='{self.device}'" if self.device.type != "cpu" else ""
    )
    if self._abstract or not self.size:
        return f"{name}({'<traced>' if self._abstract else '[]'}, shape={self.shape}, {details})"
    options = np.get_printoptions()
    shown, edge = self, options["edgeitems"]
    summary = self.size > options["threshold"]
    if summary:
        # Only the corners travel to the host, with one more slice for NumPy to leave out.
        details = f"shape={self.shape}, {details}"
        for axis, size in enumerate(self.shape):
            if size > 2 * edge + 1:
                shown = _indexing.take(shown, range(-edge - 1, edge), axis=axis)
                shown = _manipulation.roll(shown, edge, axis=axis)
    text = np.array2string(
        to_numpy(shown), separator=", ", prefix=f"{name}(", threshold=0 if summary else self.size
    )
    return f"{name}({text}, {details})"


def _format(self: Tensor, spec: str) -> str:
    return format(_item(self), spec) if spec or not (self.ndim or self._abstract) else repr(self)


def _rebuild(
    cls: type[Tensor], values: Any, dtype: DType | None, device: str | None, is_weight: bool
) -> Tensor:
    tensor = cls.__new__(cls)
    Tensor.__init__(tensor, asarray(values, dtype=dtype, device=device))
    _native.set_weight(tensor, is_weight and cls is not Tensor)
    return tensor


def _reduce(self: Tensor) -> tuple[Any, ...]:
    return (
        _rebuild,
        (type(self), to_numpy(self), self.dtype, str(self.device), self._is_weight),
        getattr(self, "__dict__", None),
    )


def _copy(self: Tensor, memo: object = None) -> Tensor:
    tensor = _rebuild(type(self), _native.copy(self), None, None, self._is_weight)
    getattr(tensor, "__dict__", {}).update(getattr(self, "__dict__", {}))
    return tensor


def _copy_into(self: Tensor, source: Any, /) -> Tensor:
    """Overwrites this tensor, which keeps its shape, dtype and device.

    Args:
        source: Anything that `asarray` takes. It is converted and broadcast.

    Returns:
        This tensor.

    Raises:
        ValueError: If `source` does not broadcast to its shape.
    """
    value = asarray(source, dtype=self.dtype, device=self.device, copy=True)
    self._write(value if value.shape == self.shape else _native.broadcast_to(value, self.shape))
    return self


def _to_device(self: Tensor, device: Device | str, /, *, stream: Any = None) -> Tensor:
    """Moves the values to a device. Gradients pass through.

    Args:
        device: The device.
        stream: Accepted for the array API, and must be None. Copies use the current stream.

    Returns:
        A tensor on that device.

    Raises:
        ValueError: If `stream` is not None.
    """
    if stream is not None:
        raise ValueError(
            f"to_device: copies run on the current stream, so stream must be None, got {stream!r}"
        )
    return _to(self, as_device(device))


def _to(
    self: Tensor, device: Device | DType | str | None = None, dtype: DType | None = None
) -> Tensor:
    """Moves the values to another device, converts them to another dtype, or both.

    Args:
        device: The device, or a dtype if that is all that is given. None keeps the device.
        dtype: The dtype. None keeps it.

    Returns:
        A new tensor. Gradients pass through.

    Raises:
        RuntimeError: If the device is a GPU that cannot be used.
    """
    if isinstance(device, DType):
        device, dtype = None, device
    result = _dtypes.astype(self, dtype or self.dtype, copy=False, device=device)
    return _native.view_of(self, self, True) if result is self else result


def _conj(self: Tensor) -> Tensor:
    """Computes the complex conjugate.

    Returns:
        A tensor of the same shape and dtype.
    """
    return _elementwise.conj(self)


def _reshape(self: Tensor, *shape: Any) -> Tensor:
    """Gives the same elements, in row-major order, another shape.

    Args:
        *shape: The new sizes, as separate arguments or as one sequence. One may be -1.

    Returns:
        A tensor of that shape.

    Raises:
        ValueError: If the shape has another number of elements.
    """
    return _manipulation.reshape(self, shape[0] if len(shape) == 1 else shape)


def _transpose(self: Tensor, *axes: Any) -> Tensor:
    """Reorders the axes, as in NumPy. To exchange just two, use `swapaxes`.

    Args:
        *axes: For each axis of the result, the axis that it comes from. With none, the order is
            reversed.

    Returns:
        A tensor with the axes in that order.

    Raises:
        ValueError: If `axes` does not name every axis once.
    """
    order = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes
    if axes and len(order) != self.ndim:
        raise ValueError(
            f"transpose: needs all {self.ndim} axes, got {order}; swapaxes exchanges two"
        )
    return _native.transpose(self, order or range(self.ndim)[::-1])


def _matrix_t(self: Tensor) -> Tensor:
    if self.ndim != 2:
        raise ValueError(f"T: needs a matrix, got shape {self.shape}; use mT or permute_dims")
    return self.mT


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def method(self: Tensor, axis: Any = None, **options: Any) -> Tensor:
        if not options:
            return function(self, axis=axis)
        # np.sum(x) and its kin call these methods, with out=None, dtype=None and ddof.
        given = {"correction" if k == "ddof" else k: v for k, v in options.items() if v is not None}
        return function(self, axis=axis, **given)

    method.__doc__ = _REDUCTION_DOC.format(name=function.__name__)
    return method


class TensorMethods:
    """The native Tensor's base class to type checkers; at run time its members are copied over."""

    # Makes NumPy's operators give way to ours.
    __array_priority__ = 100

    __add__, __radd__, __iadd__ = _operators("+", _native.add)
    __sub__, __rsub__, __isub__ = _operators("-", _native.subtract)
    __mul__, __rmul__, __imul__ = _operators("*", _native.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators("/", _native.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("//", _native.floor_divide)
    __mod__, __rmod__, __imod__ = _operators("%", _native.remainder)
    __pow__, __rpow__, __ipow__ = _operators("**", _native.pow)
    __and__, __rand__, __iand__ = _operators("&", _native.bitwise_and)
    __or__, __ror__, __ior__ = _operators("|", _native.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators("^", _native.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators("<<", _native.bitwise_left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(">>", _native.bitwise_right_shift)
    __matmul__, __rmatmul__, __imatmul__ = _operators("@", _contraction.matmul)
    __eq__ = _operator(_native.equal)  # type: ignore[assignment]
    __ne__ = _operator(_native.not_equal)  # type: ignore[assignment]
    __lt__, __gt__ = _operator(_native.less), _operator(_native.less, swap=True)
    __le__, __ge__ = _operator(_native.less_equal), _operator(_native.less_equal, swap=True)
    __neg__, __pos__ = _unary(_native.negative), _elementwise.positive
    __abs__, __invert__ = _unary(_native.abs), _unary(_native.bitwise_invert)

    __getitem__, __setitem__ = getitem_or_defer, _setitem
    __len__, __iter__, __contains__, __index__ = _length, _iterate, _contains, _index
    __array__, __array_namespace__ = _array, _namespace
    __dlpack__, __dlpack_device__ = _dlpack.to_dlpack, _dlpack.dlpack_device
    __repr__, __format__ = _repr, _format
    __reduce__, __copy__, __deepcopy__ = _reduce, _copy, _copy

    item, tolist, numpy = _item, _tolist, to_numpy
    astype, to, to_device, copy_ = _dtypes.astype, _to, _to_device, _copy_into
    reshape, transpose, swapaxes = _reshape, _transpose, _manipulation.swapaxes
    flatten, unflatten = _manipulation.flatten, _manipulation.unflatten
    squeeze, clip, conj = _manipulation.squeeze, _elementwise.clip, _conj
    sum = _reduction(_reductions.sum)
    prod = _reduction(_reductions.prod)
    mean = _reduction(_reductions.mean)
    var = _reduction(_reductions.var)
    std = _reduction(_reductions.std)
    max = _reduction(_reductions.max)
    min = _reduction(_reductions.min)
    argmax = _reduction(_reductions.argmax)
    argmin = _reduction(_reductions.argmin)
    any = _reduction(_reductions.any)
    all = _reduction(_reductions.all)
    cumsum = _reduction(_statistics.cumsum)
    cumprod = _reduction(_statistics.cumprod)

    def __bool__(self: Any) -> bool:
        return bool(_item(self))

    def __int__(self: Any) -> int:
        return int(_item(self))

    def __float__(self: Any) -> float:
        return float(_item(constant(self, "a Python number", ".item()")))

    def __complex__(self: Any) -> complex:
        return complex(_item(constant(self, "a Python number", ".item()")))

    @property
    def T(self: Any) -> Tensor:
        """The transpose of a matrix."""
        return _matrix_t(self)

    @property
    def mT(self: Any) -> Tensor:
        """The last two axes exchanged."""
        return _manipulation.matrix_transpose(self)

    @property
    def real(self: Any) -> Tensor:
        """The real part."""
        return _elementwise.real(self)

    @property
    def imag(self: Any) -> Tensor:
        """The imaginary part, which is zero unless the dtype is complex."""
        return _elementwise.imag(self)

    @property
    def nbytes(self: Any) -> int:
        """The number of bytes that the elements take, if each is stored once."""
        return int(self.size * self.dtype.itemsize)

    @property
    def at(self: Any) -> _indexing.At:
        """Updates that return a new tensor, as in JAX: `x.at[key].add(y)`.

        The others are `set`, `subtract`, `multiply`, `divide`, `min` and `max`. If the key repeats
        an index, each but `set` applies once for each repeat.
        """
        return _indexing.At(self)


for _name, _member in vars(TensorMethods).items():
    # Python's own entries for the class are neither callable nor properties.
    if callable(_member) or isinstance(_member, property) or _name == "__array_priority__":
        setattr(Tensor, _name, _member)
