"""Fills arrays of other libraries in place."""

import threading
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from . import _arrays, _native, _params
from ._native import Kind, Type
from ._params import COUNTS, FLOATS, INTEGERS
from ._secrets import Secret
from ._stateful import Stateful
from ._tracing import imported, refuse_if_replayed

Array = TypeVar("Array")


def _scalar(operation: str, value: Any) -> int | float:
    """A scalar of any library as a Python number."""
    number = value.item() if getattr(value, "shape", None) == () else value
    if not isinstance(number, (int, float)):
        received = type(number).__name__
        raise TypeError(f"{operation}: parameters must be scalar numbers, got {received}")
    return number


@lru_cache(maxsize=256, typed=True)  # The checks take far longer than a small fill.
def _prepare(
    sampler: str, allowed: tuple[str, ...], dtype: str, *values: float
) -> tuple[Kind, Type, list[tuple[Type, int]]]:
    operation, kind = f"chacha.Generator.{sampler}_", Kind[sampler]
    _params.check_dtype(operation, dtype, allowed)
    params = _params.prepare(operation, kind, dtype, *values)
    return kind, Type[dtype], [(p.type, p.operand.view(np.uint64).item()) for p in params]


class Generator(Stateful):
    """Fills NumPy, torch and CuPy arrays in place, on their device and its current stream.

    Call number i gives what the JAX sampler of the same name gives for child i of
    `jax.random.split(chacha.key(secret), n)`. Without a secret it takes one from the operating
    system, and takes a new one in a copy, a pickle or a forked child. Parameters are scalars. A
    fill raises RuntimeError inside `jit` or any other trace, which would repeat its values.
    """

    __module__ = "frazil.chacha"  # Pickles name it, and so must not name a private module.
    _NAME = "chacha.Generator"
    _COUNTERS = (("calls", 2**63),)

    def __init__(self, secret: Secret | None = None, rounds: int = 20) -> None:
        self._begin(secret, rounds, threading.Lock())

    def _seek(self, *counters: int) -> None:
        (self._calls,) = counters

    def _tell(self) -> tuple[int, ...]:
        return (self._calls,)

    def _reserve_children(self, count: int) -> int:
        self._calls += count
        return self._calls - count

    def _fill(self, sampler: str, allowed: tuple[str, ...], array: Array, *values: Any) -> Array:
        torch = imported("torch")
        if torch and torch.compiler.is_dynamo_compiling():  # It must run this as it is, each time.
            return torch.compiler.disable(self._fill)(sampler, allowed, array, *values)
        operation = f"{self._NAME}.{sampler}_"
        refuse_if_replayed(operation)
        name, run = _arrays.adapt(operation, array)
        kind, element, params = _prepare(
            sampler, allowed, name, *[_scalar(operation, x) for x in values]
        )

        def fill(memory: Any) -> None:
            with self._lock:
                key = _native.child(self._key, self._rounds, self._calls)
                draw = key, self._rounds, kind, element, params
                self._calls += 1
            if isinstance(memory, _arrays.DeviceMemory):
                _native.fill_device(*draw, *memory)
            else:
                _native.fill_host(*draw, memory)

        run(operation, array, fill)
        return array

    def bits_(self, array: Array) -> Array:
        """Fills an integer array with random bits."""
        return self._fill("bits", INTEGERS, array)

    def uniform_(self, array: Array, minval: float = 0.0, maxval: float = 1.0) -> Array:
        """Fills a float array with uniform values in [minval, maxval)."""
        return self._fill("uniform", FLOATS, array, *_unless_standard(minval, maxval))

    def normal_(self, array: Array, mean: float = 0.0, std: float = 1.0) -> Array:
        """Fills a float array with normal values. For privacy, use `add_gaussian_noise_`."""
        return self._fill("normal", FLOATS, array, *_unless_standard(mean, std))

    def randint_(self, array: Array, minval: int, maxval: int) -> Array:
        """Fills an integer array with exactly uniform values in [minval, maxval)."""
        return self._fill("randint", INTEGERS, array, minval, maxval)

    def bernoulli_(self, array: Array, p: float = 0.5) -> Array:
        """Fills a boolean array with values that are true with probability exactly `p`."""
        return self._fill("bernoulli", ("bool",), array, p)

    def poisson_(self, array: Array, lam: float) -> Array:
        """Fills an int32 or int64 array with Poisson counts."""
        return self._fill("poisson", COUNTS, array, lam)

    def discrete_gaussian_(self, array: Array, sigma: float) -> Array:
        """Fills an int32 or int64 array as `chacha.discrete_gaussian` would."""
        return self._fill("discrete_gaussian", COUNTS, array, sigma)

    def discrete_laplace_(self, array: Array, scale: float) -> Array:
        """Fills an int32 or int64 array as `chacha.discrete_laplace` would."""
        return self._fill("discrete_laplace", COUNTS, array, scale)

    def add_gaussian_noise_(self, array: Array, sigma: float) -> Array:
        """Noises floats or integers as `chacha.add_gaussian_noise` would."""
        return self._fill("add_gaussian_noise", FLOATS + INTEGERS, array, sigma)

    def add_laplace_noise_(self, array: Array, scale: float) -> Array:
        """Noises floats or integers as `chacha.add_laplace_noise` would."""
        return self._fill("add_laplace_noise", FLOATS + INTEGERS, array, scale)


def _unless_standard(a: Any, b: Any) -> tuple[Any, ...]:
    """No parameters in place of (0, 1), which selects the kernels that skip the arithmetic."""
    standard = isinstance(a, (int, float)) and isinstance(b, (int, float)) and (a, b) == (0, 1)
    return () if standard else (a, b)
