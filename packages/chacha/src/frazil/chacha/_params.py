"""Checks a sampler's parameters and puts them in the form that the kernels read.

Python and NumPy numbers keep 64 bits whether or not JAX's x64 mode is on. What can be seen here is
checked here; the kernels check traced values against the same limits.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ._arrays import is_instance
from ._native import Kind, Type

FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
COUNTS = ("int32", "int64")

# Larger device arrays are left to the kernel rather than copied to the host.
_LARGEST_COPIED = 4096


class Param(NamedTuple):
    operand: Any
    type: Type
    shape: tuple[int, ...]
    host: np.ndarray | None  # The values, if they can be seen.


def check_dtype(operation: str, name: str, allowed: tuple[str, ...]) -> None:
    if name not in allowed:
        raise TypeError(f"{operation}: the dtype must be one of {', '.join(allowed)}, got {name}")


def _is_jax(x: Any) -> bool:
    return is_instance(x, "jax", "Array")


def _packed(values: np.ndarray) -> np.ndarray:
    """A scalar becomes one row: XLA would rebuild a constant vector [0, n] with a kernel."""
    return np.array(values, order="C", ndmin=1)[..., None].view(np.uint32)


def _on_device(x: Any, dtype: Any, host_dtype: Any) -> Param:
    traced = is_instance(x, "jax.core", "Tracer")
    visible = not traced and x.size <= _LARGEST_COPIED and x.is_fully_addressable
    host = np.asarray(x).astype(host_dtype) if visible else None
    return Param(x.astype(dtype), Type[np.dtype(dtype).name], x.shape, host)


def real(operation: str, name: str, x: Any) -> Param:
    if not _is_jax(x):
        x = np.asarray(float(x) if isinstance(x, int) else x)
    if not x.dtype.name.startswith(("float", "bfloat", "int", "uint")):
        raise TypeError(f"{operation}: {name} must be a real number or array, got dtype {x.dtype}")
    if _is_jax(x):
        return _on_device(x, np.float64 if x.dtype.itemsize == 8 else np.float32, np.float64)
    host = x.astype(np.float64)
    return Param(_packed(host), Type.float64, host.shape, host)


def integer(operation: str, name: str, x: Any) -> Param:
    if not (isinstance(x, int) or _is_jax(x)):
        x = np.asarray(x)
    if not isinstance(x, int) and not x.dtype.name.startswith(("int", "uint")):
        raise TypeError(f"{operation}: {name} must be an integer or array, got dtype {x.dtype}")
    if _is_jax(x):
        return _on_device(x, x.dtype if x.dtype.itemsize >= 4 else np.int32, object)
    host = np.array(x, object)
    if isinstance(x, int):
        # A value outside these types is cut here, and then refused on the strength of `host`.
        kind = Type.int64 if x <= 0 else Type.uint64_plus_one
        return Param(_packed(np.array((x - (x > 0)) % 2**64, np.uint64)), kind, (), host)
    wide = x.astype(np.uint64 if x.dtype.kind == "u" else np.int64)
    return Param(_packed(wide), Type[wide.dtype.name], x.shape, host)


def _require(operation: str, good: Any, rule: str, **values: np.ndarray) -> None:
    good = np.asarray(good)
    if not good.all():
        at = np.unravel_index(np.argmin(good), good.shape)
        got = ", ".join(f"{k}={np.broadcast_to(v, good.shape)[at]}" for k, v in values.items())
        raise ValueError(f"{operation}: {rule}, got {got}")


def _power(x: float) -> str:
    return f"{x:g}" if x in (0, 1) else f"2**{math.log2(x):g}"


def _rounded(x: np.ndarray, dtype: str) -> np.ndarray:
    """The nearest value of `dtype`, held in float32 at least."""
    if dtype == "float64":
        return x
    single = x.astype(np.float32)
    if dtype != "bfloat16":
        return single.astype(dtype).astype(np.float32)
    bits = single.view(np.uint32)
    return np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16).view(np.float32)


def _check_uniform(operation: str, dtype: str, low: np.ndarray, high: np.ndarray) -> None:
    with np.errstate(all="ignore"):
        span = _rounded(high, dtype) - _rounded(low, dtype)
    rule = f"minval <= maxval must hold, and both and their difference be finite in {dtype}"
    _require(operation, np.isfinite(span) & (low <= high), rule, minval=low, maxval=high)


def _check_normal(operation: str, dtype: str, mean: np.ndarray, std: np.ndarray) -> None:
    most = 255 * 2.0**120 if dtype == "bfloat16" else float(np.finfo(dtype).max)
    rule = f"mean and std must be finite in {dtype}, and std not negative"
    _require(operation, (abs(mean) <= most) & (std >= 0) & (std <= most), rule, mean=mean, std=std)


def _check_randint(operation: str, dtype: str, low: np.ndarray, high: np.ndarray) -> None:
    rule = "the range is empty: minval must be below maxval"
    _require(operation, low < high, rule, minval=low, maxval=high)
    info = np.iinfo(dtype)
    rule = f"[minval, maxval) must fit {dtype}; give a wider dtype or a narrower range"
    _require(operation, (low >= info.min) & (high <= info.max + 1), rule, minval=low, maxval=high)


# The parameter's name, its least value, and its greatest for a 32-bit and a 64-bit result; for
# added noise, for integers and for floats.
_LIMITS = {
    Kind.bernoulli: ("p", 0.0, 1.0, 1.0),
    Kind.poisson: ("lam", 0.0, 2.0**30, 2.0**40),
    Kind.discrete_laplace: ("scale", 2.0**-64, 2.0**24, 2.0**40),
    Kind.discrete_gaussian: ("sigma", 2.0**-64, 2.0**24, 2.0**40),
    Kind.add_gaussian_noise: ("sigma", 2.0**-64, 2.0**40, 2.0**64),
    Kind.add_laplace_noise: ("scale", 2.0**-64, 2.0**40, 2.0**64),
    Kind.exponential_mechanism: ("scale", 2.0**-64, 2.0**64, 2.0**64),
}
_PAIRS = {
    Kind.uniform: (("minval", "maxval"), real, _check_uniform),
    Kind.normal: (("mean", "std"), real, _check_normal),
    Kind.randint: (("minval", "maxval"), integer, _check_randint),
}


def prepare(operation: str, kind: Kind, dtype: str, *values: Any) -> list[Param]:
    """The parameters of a sampler, checked as far as they can be seen."""
    if not values:
        return []
    if kind in _PAIRS:
        names, convert, check = _PAIRS[kind]
        a, b = (convert(operation, *item) for item in zip(names, values, strict=True))
        result_shape(operation, None, [a, b])
        if a.host is not None and b.host is not None:
            check(operation, dtype, a.host, b.host)
        elif kind == Kind.randint:
            for name, host in zip(names, (a.host, b.host), strict=True):
                if host is not None:
                    fits = (host >= -(2**63)) & (host <= 2**64)
                    _require(operation, fits, f"the range must fit {dtype}", **{name: host})
        return [a, b]
    name, least, narrow, wide = _LIMITS[kind]
    param = real(operation, name, *values)
    if param.host is not None:
        adds = kind in (Kind.add_gaussian_noise, Kind.add_laplace_noise)
        most = wide if (dtype in FLOATS if adds else dtype == "int64") else narrow
        rule = f"{name} must be {'0 or ' * adds}in [{_power(least)}, {_power(most)}]"
        if most < wide:
            rule += f" ({_power(wide)} with {'floats' if adds else 'dtype int64'})"
        good = (param.host >= least) & (param.host <= most) | adds & (param.host == 0)
        _require(operation, good, rule, **{name: param.host})
    return [param]


def result_shape(operation: str, shape: Any, params: list[Param]) -> tuple[int, ...]:
    """`shape`, which the parameters must broadcast to; if None, their own."""
    shapes = [param.shape for param in params]
    if shape is not None:
        try:
            shape = tuple(n.__index__() for n in (shape if np.iterable(shape) else [shape]))
        except (AttributeError, TypeError):
            raise TypeError(
                f"{operation}: the shape must be concrete integers, got {shape}; under jit, make "
                "it a static argument"
            ) from None
        if min(shape, default=0) < 0 or math.prod(shape) >= 2**56:
            raise ValueError(f"{operation}: the shape is negative or too large, got {shape}")
        if not any(shapes):
            return shape
    try:
        joint = np.broadcast_shapes(*shapes, shape or ())
    except ValueError:
        joint = None
    if joint is None or shape not in (None, joint):
        target = "together" if shape is None else f"to the shape {shape}"
        raise ValueError(f"{operation}: parameters of shapes {shapes} do not broadcast {target}")
    return joint
