"""The keys, the default streams and the distributions of `ft.random`."""

import hashlib
import math
import numbers
import operator
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .. import _native
from .._arguments import CPU, as_device, normalize_axis
from .._array import _elementwise as E
from .._array._creation import as_shape, asarray, beside, full
from .._array._dtypes import (
    astype,
    check_dtype,
    finfo,
    float32,
    float64,
    iinfo,
    int64,
    uint64,
    widen,
)
from .._array._indexing import take
from .._array._manipulation import broadcast_shapes, moveaxis, stack
from .._docs import shared_docs
from .._locks import fork_safe_lock
from .._native import Device, DType, Tensor
from .._typing import DeviceLike, Ints

_Number = Tensor | float

# Draw numbers that no default stream reaches, so that derived keys never repeat its values.
_KEYED, _SPLIT, _FOLD = 2**62, 2**62 + 1, 2**62 + 2

_lock = fork_safe_lock()
_seed = secrets.randbits(64)
# For each device used so far, its key and its count of draws.
_streams: dict[Device, tuple[Tensor, Tensor]] = {}
_forks = 0  # Since the seed was set.
# Under vmap, the number of the row, counted through all the nested maps.
_row: ContextVar[Tensor | None] = ContextVar("row", default=None)
_Source = Callable[[Device], tuple[Tensor, int]]
_source: ContextVar[_Source | None] = ContextVar("source", default=None)

_docs = shared_docs("""
    Args:
        shape: The shape of the result. None means the one that the parameters broadcast to.
        dtype: A real floating-point dtype. None means float32.
        key: A key, which decides the values. With None they come from the device's default stream,
            which moves on.
        device: The device of the result. None means that of a parameter or the key, or else the
            CPU.

    Returns:
        A tensor of independent draws.

    Raises:
        ValueError: If a parameter is out of range, or does not broadcast to `shape`.
        TypeError: If `key` is not one key or is passed by position, or a dtype is of another kind.
""")
_shaped_docs = shared_docs("""
    Args:
        shape: The shape of the result.
""")


def _count_fork() -> None:
    global _forks
    _forks += 1


def _seed_child() -> None:
    """A forked child would otherwise repeat the draws of its parent, and of its siblings."""
    for device in _streams.keys() - {CPU}:  # CUDA does not survive a fork.
        del _streams[device]
    seed(int.from_bytes(hashlib.blake2b(f"{_seed} {_forks}".encode(), digest_size=8).digest()))


os.register_at_fork(before=_count_fork, after_in_child=_seed_child)


@contextmanager
def in_rows(row: Tensor, count: int) -> Iterator[None]:
    """Gives each of the rows of a vmap its own part of every draw from the default stream."""
    outer = _row.get()
    token = _row.set(row if outer is None else outer.to(row.device) * count + row)
    try:
        yield
    finally:
        _row.reset(token)


@contextmanager
def drawing_from(source: _Source) -> Iterator[None]:
    """Replaces the default streams: `source` gives each draw its key and its number."""
    token = _source.set(source)
    try:
        yield
    finally:
        _source.reset(token)


def _word(op: str, value: int) -> int:
    if not -(2**63) <= operator.index(value) < 2**64:
        raise ValueError(f"{op}: the value must fit 64 bits, got {value}")
    return operator.index(value) % 2**64


def _stream(device: Device) -> tuple[Tensor, Tensor]:
    with _lock:
        if device not in _streams:
            _streams[device] = key(_seed, device=device), key(0, device=device)
            for word in _streams[device]:
                word._make_global()
        return _streams[device]


def seed(seed: int) -> None:
    """Restarts the default stream of every device. Without a call, the seed is random.

    Args:
        seed: An integer of at most 64 bits.

    Raises:
        ValueError: If it has more.
    """
    global _seed, _forks
    with _lock:
        _seed, _forks = _word("seed", seed), 0
        if _native.is_tracing():
            _stream(CPU)  # Or the trace would have no stream to restart at each call.
        for device, stream in _streams.items():
            _native.assign_all(
                stream, [full((), x, dtype=uint64, device=device) for x in (_seed, 0)]
            )


def get_rng_state(device: DeviceLike = None) -> Tensor:
    """Reads the state of a device's default stream.

    Args:
        device: The device. None means the CPU.

    Returns:
        Two uint64 on the CPU, which `set_rng_state` takes.
    """
    with _lock:
        return stack(_stream(as_device(device))).to("cpu")


def set_rng_state(new_state: Tensor, device: DeviceLike = None) -> None:
    """Restores a device's default stream.

    Args:
        new_state: What `get_rng_state` returned, for this or another device.
        device: The device. None means the CPU.

    Raises:
        ValueError: If `new_state` is not two uint64.
    """
    state = asarray(new_state)
    if state.shape != (2,) or state.dtype is not uint64:
        raise ValueError(
            f"set_rng_state: a state is two uint64, got {state.dtype} of shape {state.shape}"
        )
    with _lock:
        target = as_device(device)
        _native.assign_all(_stream(target), list(asarray(state, device=target, copy=True)))


def key(seed: int, *, device: DeviceLike = None) -> Tensor:
    """Makes a key, with which draws are pure functions.

    Args:
        seed: An integer of at most 64 bits.
        device: Where the key is, and draws from it land by default. None means the CPU.

    Returns:
        A scalar uint64 tensor.

    Raises:
        ValueError: If `seed` has more than 64 bits.

    Examples:
        >>> first, second = ft.random.split(ft.random.key(42))
        >>> ft.random.randint(1, 7, (4,), key=first)
        Tensor([5, 3, 4, 5], dtype=int64)
    """
    return asarray(_word("key", seed), dtype=uint64, device=device)


def _checked(op: str, key: Tensor) -> Tensor:
    if not isinstance(key, Tensor) or key.dtype is not uint64 or key.ndim:
        got = f"{key.dtype} of shape {key.shape}" if isinstance(key, Tensor) else repr(key)
        raise TypeError(f"{op}: expected one key from ft.random.key or split, got {got}")
    return key


def _positions(shape: tuple[int, ...], device: Device) -> Tensor:
    return astype(_native.iota(shape, device), uint64)


def split(key: Tensor, num: int = 2) -> Tensor:
    """Derives independent keys from one.

    Args:
        key: The key.
        num: How many to derive.

    Returns:
        A vector of keys.

    Raises:
        TypeError: If `key` is not one key.
    """
    return _native.philox(
        _checked("split", key), _SPLIT, _positions(as_shape("split", num), key.device)
    )


def fold_in(key: Tensor, data: int | Tensor) -> Tensor:
    """Derives a key from another and an integer, such as the number of a step.

    Args:
        key: The key.
        data: An integer of at most 64 bits, or a tensor of integers.

    Returns:
        A key for each integer.

    Raises:
        TypeError: If `key` is not one key, or `data` does not hold integers.
    """
    if isinstance(data, Tensor) and data.dtype.kind not in "biu":
        raise TypeError(f"fold_in: data must be integers, got {data.dtype}")
    word = astype(data, uint64) if isinstance(data, Tensor) else _word("fold_in", data)
    return _native.philox(_checked("fold_in", key), _FOLD, word)


def _bits(
    op: str, shape: Ints | None, key: Tensor | None, device: DeviceLike, *parameters: object
) -> Tensor:
    """Tensors among the distribution's parameters give the default shape and device."""
    # JAX takes the key first, and here it would pass for a number.
    if any(isinstance(v, Tensor) and v.dtype is uint64 for v in (shape, *parameters)):
        raise TypeError(f"{op}: got a key in the place of a shape or parameter; pass it as key=")
    tensors = [p for p in parameters if isinstance(p, Tensor)]
    least = broadcast_shapes(*(p.shape for p in tensors))
    sizes = least if shape is None else as_shape(op, shape)
    if broadcast_shapes(least, sizes) != sizes:
        raise ValueError(f"{op}: parameters of shape {least} do not broadcast to shape {sizes}")
    if key is not None:
        tensors.append(_checked(op, key))
    target = as_device(device or (tensors[0].device if tensors else None))
    positions = _positions(sizes, target)
    if key is not None:
        return _native.philox(key.to(target), _KEYED, positions)
    if (row := _row.get()) is not None:
        positions = positions + astype(row.to(target), uint64) * math.prod(sizes)
    if (source := _source.get()) is not None:
        return _native.philox(*source(target), positions)
    stream_key, count = _stream(target)

    def draw() -> Tensor:
        drawn = _native.philox(stream_key, count, positions)
        count._assign(count + 1)
        return drawn

    return _native.exclusively([stream_key, count], draw)


def _check_parameters(op: str, **parameters: object) -> None:
    """An array would pass for a number, and all its elements would share one draw."""
    for name, value in parameters.items():
        if not isinstance(value, Tensor | numbers.Real):
            raise TypeError(
                f"{op}: {name} is a number or a tensor, got a {type(value).__name__}; "
                "convert it with asarray, and give a shape as shape="
            )


def _floating(op: str, dtype: DType | None) -> DType:
    if check_dtype(op, dtype or float32).kind != "f":
        raise TypeError(f"{op}: dtype must be real floating-point, got {dtype}")
    return dtype or float32


def _unit(drawn: Tensor, dtype: DType, *, open_at_zero: bool = False) -> Tensor:
    """Exactly representable values in [0, 1) or (0, 1), as float32 or float64."""
    wide, digits = (float64, 53) if dtype is float64 else (float32, 24)
    top = drawn >> (64 - digits)
    return astype(top | 1 if open_at_zero else top, wide) * 2.0**-digits


@_docs
@_shaped_docs
def bits(shape: Ints = (), *, key: Tensor | None = None, device: DeviceLike = None) -> Tensor:
    """Draws uniform uint64 values."""
    return _bits("bits", shape, key, device)


@_docs
def uniform(
    low: _Number = 0.0,
    high: _Number = 1.0,
    shape: Ints | None = None,
    *,
    dtype: DType | None = None,
    key: Tensor | None = None,
    device: DeviceLike = None,
) -> Tensor:
    """Draws from a uniform distribution.

    Args:
        low: The lower bound, which is included, as a number or a tensor.
        high: The upper bound, which is not.
    """
    dtype = _floating("uniform", dtype)
    _check_parameters("uniform", low=low, high=high)
    if not isinstance(low, Tensor) and not isinstance(high, Tensor):
        if not low <= high:
            raise ValueError(f"uniform: low={low} must not exceed high={high}")
        if not high - low <= finfo(float64 if dtype is float64 else float32).max:
            raise ValueError(f"uniform: the width of [{low}, {high}) overflows {dtype}")
    unit = _unit(_bits("uniform", shape, key, device, low, high), dtype)
    values = astype(low + unit * (high - low), dtype)
    # Rounding can reach `high` itself.
    floor, ceiling = (
        E.stop_gradient(full(getattr(v, "shape", ()), v, dtype=dtype, device=unit.device))
        for v in (low, high)
    )
    return E.where(values < ceiling, values, E.nextafter(ceiling, floor))


@_docs
def normal(
    shape: Ints | None = None,
    *,
    loc: _Number = 0.0,
    scale: _Number = 1.0,
    dtype: DType | None = None,
    key: Tensor | None = None,
    device: DeviceLike = None,
) -> Tensor:
    """Draws from a normal distribution. Its tails end at 5.3 deviations, or 8.2 in float64.

    Args:
        loc: The mean, as a number or a tensor.
        scale: The standard deviation, as a number or a tensor.
    """
    dtype = _floating("normal", dtype)
    _check_parameters("normal", loc=loc, scale=scale)
    if not isinstance(scale, Tensor) and not scale >= 0:
        raise ValueError(f"normal: scale must not be negative, got {scale}")
    unit = _unit(_bits("normal", shape, key, device, loc, scale), dtype, open_at_zero=True)
    return astype(E.erfinv(2 * unit - 1) * (math.sqrt(2) * scale) + loc, dtype)


@_docs
@_shaped_docs
def truncated_normal(
    lower: float,
    upper: float,
    shape: Ints = (),
    *,
    dtype: DType | None = None,
    key: Tensor | None = None,
    device: DeviceLike = None,
) -> Tensor:
    """Draws from the standard normal distribution, given that the value lies within bounds.

    Args:
        lower: The lower bound.
        upper: The upper bound.

    Raises:
        ValueError: If the interval is empty, or over about 6 deviations out in a tail.
    """
    dtype = _floating("truncated_normal", dtype)
    low, high = (math.erf(bound / math.sqrt(2)) for bound in (lower, upper))
    if not lower < upper or (high - low < 1e-10 and max(abs(low), abs(high)) > 0.99):
        raise ValueError(
            f"truncated_normal: [{lower}, {upper}] is empty or too far out in a tail (about 6 "
            "deviations)"
        )
    unit = _unit(_bits("truncated_normal", shape, key, device), float64, open_at_zero=True)
    return astype(E.clip(E.erfinv(low + unit * (high - low)) * math.sqrt(2), lower, upper), dtype)


@_docs
@_shaped_docs
def gumbel(
    shape: Ints = (),
    *,
    dtype: DType | None = None,
    key: Tensor | None = None,
    device: DeviceLike = None,
) -> Tensor:
    """Draws from the standard Gumbel distribution."""
    dtype = _floating("gumbel", dtype)
    unit = _unit(_bits("gumbel", shape, key, device), dtype, open_at_zero=True)
    return astype(-E.log(-E.log(unit)), dtype)


@_docs
def bernoulli(
    p: _Number = 0.5,
    shape: Ints | None = None,
    *,
    key: Tensor | None = None,
    device: DeviceLike = None,
) -> Tensor:
    """Draws booleans.

    Args:
        p: The probability of True, as a number or a tensor.
    """
    _check_parameters("bernoulli", p=p)
    if not isinstance(p, Tensor) and not 0 <= p <= 1:
        raise ValueError(f"bernoulli: p must be within [0, 1], got {p}")
    drawn = _bits("bernoulli", shape, key, device, p)
    if isinstance(p, Tensor):
        return _unit(drawn, float64) < p
    return drawn >> 2 < round(p * 2**62)


@_docs
@_shaped_docs
def randint(
    low: int,
    high: int,
    shape: Ints = (),
    *,
    dtype: DType | None = None,
    key: Tensor | None = None,
    device: DeviceLike = None,
) -> Tensor:
    """Draws uniform integers. The bias is below `(high - low) / 2**64`.

    Args:
        low: The least value.
        high: The bound, which is not included.
        dtype: An integer dtype. None means int64.

    Raises:
        ValueError: If the range is empty, or does not fit the dtype.
    """
    low, high, limits = operator.index(low), operator.index(high), iinfo(dtype or int64)
    if not limits.min <= low < high <= limits.max + 1:
        raise ValueError(f"randint: [{low}, {high}) must not be empty and must fit {limits.dtype}")
    drawn = _bits("randint", shape, key, device)
    offsets = drawn % (high - low) if high - low < 2**64 else drawn
    return astype(offsets + low % 2**64, limits.dtype)


@_docs
def categorical(logits: Tensor, axis: int = -1, *, key: Tensor | None = None) -> Tensor:
    """Draws classes, with the probabilities `softmax(logits)`.

    Args:
        logits: The unnormalised log-probabilities.
        axis: The axis of the classes.

    Returns:
        int64 indices, in the shape of `logits` without that axis.

    Raises:
        ValueError: If the axis is out of range.
    """
    logits = logits if isinstance(logits, Tensor) else beside(logits, key)
    scores = moveaxis(widen(logits), normalize_axis("categorical", axis, logits.ndim), -1)
    # In float32 the noise would end near 16, and never choose a class rarer than 1e-8.
    noise = gumbel(scores.shape, dtype=float64, key=key, device=logits.device)
    return (scores + noise).argmax(axis=-1)


@_docs
def permutation(
    x: int | Tensor, axis: int = 0, *, key: Tensor | None = None, device: DeviceLike = None
) -> Tensor:
    """Draws a random order.

    Args:
        x: A tensor to shuffle, or an integer n to shuffle `arange(n)`.
        axis: The axis along which a tensor is shuffled.

    Returns:
        The shuffled tensor.

    Raises:
        ValueError: If the integer is negative, or the axis is out of range.
    """
    if isinstance(x, numbers.Real):
        return _native.argsort(_bits("permutation", operator.index(x), key, device), 0, False)
    x = x if isinstance(x, Tensor) else beside(x, key)
    size = x.shape[normalize_axis("permutation", axis, x.ndim)]
    return take(
        x.to(device or x.device), permutation(size, key=key, device=device or x.device), axis=axis
    )
