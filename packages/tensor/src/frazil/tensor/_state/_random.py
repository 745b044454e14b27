"""The keys and the default streams of `ft.random`, and the bits that are drawn from them."""

import hashlib
import math
import operator
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .. import _native
from .._arguments import CPU, as_device
from .._array._creation import as_shape, asarray, full
from .._array._dtypes import (
    astype,
    uint64,
)
from .._array._manipulation import broadcast_shapes, stack
from .._locks import fork_safe_lock
from .._native import Device, Tensor
from .._typing import DeviceLike, Ints

# Draw numbers that no default stream reaches, so that derived keys never repeat its values.
_KEYED, _SPLIT, _FOLD = 2**62, 2**62 + 1, 2**62 + 2

_lock = fork_safe_lock()
_seed = secrets.randbits(64)
_is_seeded = False  # Until it is, each device has a key of its own.
# For each device used so far, its key and its count of draws.
_streams: dict[Device, tuple[Tensor, Tensor]] = {}
_forks = 0  # Since the seed was set.
# Under vmap, the number of the row, counted through all the nested maps.
_row: ContextVar[Tensor | None] = ContextVar("row", default=None)
_Source = Callable[[Device], tuple[Tensor, int]]
_source: ContextVar[_Source | None] = ContextVar("source", default=None)


def _derived_seed(label: object) -> int:
    return int.from_bytes(hashlib.blake2b(f"{_seed} {label}".encode(), digest_size=8).digest())


def _count_fork() -> None:
    global _forks
    _forks += 1


def _seed_child() -> None:
    """A forked child would otherwise repeat the draws of its parent, and of its siblings."""
    for device in _streams.keys() - {CPU}:  # CUDA does not survive a fork.
        del _streams[device]
    seed(_derived_seed(_forks))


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
            first = _seed if _is_seeded else _derived_seed(device)
            _streams[device] = key(first, device=device), key(0, device=device)
            for word in _streams[device]:
                word._make_global()
        return _streams[device]


def seed(seed: int) -> None:
    """Restarts the default stream of every device. Without a call, each has a random seed.

    Args:
        seed: An integer of at most 64 bits.

    Raises:
        ValueError: If it has more.
    """
    global _seed, _is_seeded, _forks
    with _lock:
        _seed, _is_seeded, _forks = _word("seed", seed), True, 0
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
    return _native.astype(_native.iota(shape, device), uint64)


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


def draw_bits(
    op: str, shape: Ints | None, key: Tensor | None, device: DeviceLike, *parameters: object
) -> Tensor:
    """Tensors among the distribution's parameters give the default shape and device."""
    tensors = [p for p in parameters if isinstance(p, Tensor)]
    # JAX takes the key first, and here it would pass for a number.
    for x in (shape, *tensors):
        if isinstance(x, Tensor) and x.dtype is uint64:
            raise TypeError(
                f"{op}: got a key in the place of a shape or parameter; pass it as key="
            )
    least = broadcast_shapes(*(p.shape for p in tensors)) if tensors else ()
    sizes = least if shape is None else as_shape(op, shape)
    if least and broadcast_shapes(least, sizes) != sizes:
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
