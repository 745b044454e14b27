"""The distributions of `ft.random`, each made from uniform bits."""

import math
import numbers
import operator

from .. import _native
from .._arguments import normalize_axis
from .._array import _elementwise as E
from .._array import _sorting
from .._array._creation import beside, full
from .._array._dtypes import (
    astype,
    check_dtype,
    finfo,
    float32,
    float64,
    iinfo,
    int64,
    widen,
)
from .._array._graph_cache import cached_graph
from .._array._indexing import take
from .._array._manipulation import moveaxis
from .._array._reductions import cumulative_sum
from .._docs import shared_docs
from .._native import DType, Tensor
from .._typing import DeviceLike, Ints
from ._random import draw_bits

_Number = Tensor | float
_LARGEST = finfo(float32).max, finfo(float64).max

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


def _check_parameters(op: str, **parameters: object) -> None:
    """An array would pass for a number, and all its elements would share one draw."""
    for name, value in parameters.items():
        if not isinstance(value, (float, Tensor, numbers.Real)):
            raise TypeError(
                f"{op}: {name} is a number or a tensor, got a {type(value).__name__}; "
                "convert it with asarray, and give a shape as shape="
            )


def _floating(op: str, dtype: DType | None) -> DType:
    if check_dtype(op, dtype or float32).kind != "f":
        raise TypeError(f"{op}: dtype must be real floating-point, got {dtype}")
    return dtype or float32


@cached_graph
def _unit(drawn: Tensor, dtype: DType, *, open_at_zero: bool = False) -> Tensor:
    """Exactly representable values in [0, 1) or (0, 1), as float32 or float64."""
    wide, digits = (float64, 53) if dtype is float64 else (float32, 24)
    top = drawn >> (64 - digits)
    return astype(top | 1 if open_at_zero else top, wide) * 2.0**-digits


@_docs
@_shaped_docs
def bits(shape: Ints = (), *, key: Tensor | None = None, device: DeviceLike = None) -> Tensor:
    """Draws uniform uint64 values."""
    return draw_bits("bits", shape, key, device)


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
        if not high - low <= _LARGEST[dtype is float64]:
            raise ValueError(f"uniform: the width of [{low}, {high}) overflows {dtype}")
    return _uniform(draw_bits("uniform", shape, key, device, low, high), low, high, dtype)


@cached_graph
def _uniform(drawn: Tensor, low: _Number, high: _Number, dtype: DType) -> Tensor:
    unit = _unit(drawn, dtype)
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
    return _normal(draw_bits("normal", shape, key, device, loc, scale), loc, scale, dtype)


@cached_graph
def _normal(drawn: Tensor, loc: _Number, scale: _Number, dtype: DType) -> Tensor:
    unit = _unit(drawn, dtype, open_at_zero=True)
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
    unit = _unit(draw_bits("truncated_normal", shape, key, device), float64, open_at_zero=True)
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
    unit = _unit(draw_bits("gumbel", shape, key, device), dtype, open_at_zero=True)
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
    drawn = draw_bits("bernoulli", shape, key, device, p)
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
    drawn = draw_bits("randint", shape, key, device)
    offsets = drawn % (high - low) if high - low < 2**64 else drawn
    return astype(offsets + low % 2**64, limits.dtype)


def _check_sampling(
    rows: tuple[int, ...], temperature: _Number, top_k: int | None, top_p: _Number | None
) -> None:
    op = "categorical"
    for name, value in {"temperature": temperature, "top_p": 1 if top_p is None else top_p}.items():
        _check_parameters(op, **{name: value})
        if isinstance(value, Tensor) and value.shape not in ((), rows):
            raise ValueError(f"{op}: {name} must have shape () or {rows}, got {value.shape}")
    if not isinstance(temperature, Tensor) and not 0 <= temperature < math.inf:
        raise ValueError(f"{op}: temperature must be finite and not negative, got {temperature}")
    if top_k is not None and not (isinstance(top_k, numbers.Integral) and top_k >= 1):
        raise ValueError(f"{op}: top_k must be a positive integer or None, got {top_k!r}")
    if top_p is not None and not isinstance(top_p, Tensor) and not 0 <= top_p <= 1:
        raise ValueError(f"{op}: top_p must be within [0, 1], got {top_p}")


def _by_row(value: _Number) -> _Number:
    return value[..., None] if isinstance(value, Tensor) else value


def _nucleus(scores: Tensor, top_p: _Number) -> Tensor:
    """Masks each of the descending scores that comes after a share of `top_p`, but the first."""
    weights = E.exp(scores - scores[..., :1])
    before = cumulative_sum(weights, axis=-1) - weights
    is_late = before >= top_p * weights.sum(axis=-1, keepdims=True)
    return E.where(is_late & (before > 0) & (top_p < 1), -math.inf, scores)


@_docs
def categorical(
    logits: Tensor,
    axis: int = -1,
    *,
    temperature: _Number = 1.0,
    top_k: int | None = None,
    top_p: _Number | None = None,
    key: Tensor | None = None,
) -> Tensor:
    """Draws classes, with the probabilities `softmax(logits / temperature)`.

    `top_k` and then `top_p` leave out the unlikely classes. Of equal logits the first is kept.
    Nothing is read on the host, so it may be part of a jitted step. `temperature` and `top_p` may
    be tensors, of one value or in the shape of the result, and then change with no new trace.

    Args:
        logits: The unnormalised log-probabilities.
        axis: The axis of the classes.
        temperature: What divides the logits. 0 takes the likeliest class, as does a tensor's value
            below 0.
        top_k: How many of the likeliest classes to keep. None keeps all.
        top_p: Of those, keeps the fewest likeliest ones that have this share of their probability,
            and one at least. None keeps all.

    Returns:
        int64 indices, in the shape of `logits` without that axis.

    Raises:
        ValueError: If the axis or an option is out of range.

    Examples:
        >>> logits = ft.log(ft.asarray([0.1, 0.6, 0.3]))
        >>> int(ft.random.categorical(logits, top_p=0.5))
        1
    """
    logits = logits if isinstance(logits, Tensor) else beside(logits, key)
    scores = moveaxis(widen(logits), normalize_axis("categorical", axis, logits.ndim), -1)
    _check_sampling(scores.shape[:-1], temperature, top_k, top_p)
    if not isinstance(temperature, Tensor) and temperature == 0:
        return scores.argmax(axis=-1)
    classes = None
    if top_k is not None or top_p is not None:
        scores, classes = _sorting.top_k(scores, min(top_k or scores.shape[-1], scores.shape[-1]))
    scores = astype(scores, float64)
    if isinstance(temperature, Tensor) or temperature != 1:
        # With the greatest at zero, a small temperature neither overflows nor drowns the noise.
        divisor = _by_row(temperature)
        divisor = E.where(divisor > 0, divisor, 1) if isinstance(divisor, Tensor) else divisor
        scores = (scores - scores.max(axis=-1, keepdims=True)) / divisor
    if top_p is not None:
        scores = _nucleus(scores, _by_row(top_p))
    # In float32 the noise would end near 16, and never choose a class rarer than 1e-8.
    noise = gumbel(scores.shape, dtype=float64, key=key, device=logits.device)
    if isinstance(temperature, Tensor):
        noise = E.where(temperature[..., None] > 0, noise, 0)
    chosen = (scores + noise).argmax(axis=-1)
    return chosen if classes is None else _native.gather(classes, chosen[..., None], -1)[..., 0]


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
        return _native.argsort(draw_bits("permutation", operator.index(x), key, device), 0, False)
    x = x if isinstance(x, Tensor) else beside(x, key)
    size = x.shape[normalize_axis("permutation", axis, x.ndim)]
    return take(
        x.to(device or x.device), permutation(size, key=key, device=device or x.device), axis=axis
    )
