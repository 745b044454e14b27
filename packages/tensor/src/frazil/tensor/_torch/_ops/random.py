"""Random operators. They draw from the default stream of `ft.random`."""

import math
from collections.abc import Sequence
from typing import Any

from ... import _native, random
from ..._array import _elementwise as E
from ..._array._creation import ones
from ..._array._dtypes import bool_, finfo, float64, int64, widen
from ..._native import Tensor
from .common import checked
from .creation import full, full_like, placement
from .promotion import converted, floating, promoted
from .registry import aten, lowers
from .sorting import search_sorted


@lowers(aten.native_dropout_backward)
def masked_and_scaled(x: Tensor, keep: Tensor, scale: float) -> Tensor:
    x = x.astype(floating(x.dtype))
    return E.where(keep, (widen(x) * scale).astype(x.dtype), 0)


@lowers(aten.native_dropout)
def dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False or p == 0:
        return x, ones(x.shape, dtype=bool_, device=x.device)
    keep = random.bernoulli(1 - p, x.shape, device=x.device)
    return masked_and_scaled(x, keep, 1 / (1 - p) if p < 1 else 0.0), keep


@lowers(aten.bernoulli)
def bernoulli(x: Tensor, p: float | Tensor | None = None, *, generator: None = None) -> Tensor:
    chance = x if p is None else converted(p, p.dtype, x.device) if isinstance(p, Tensor) else p
    return random.bernoulli(chance, x.shape, device=x.device).astype(x.dtype)


@lowers(aten.uniform)
def uniform(x: Tensor, low: float = 0.0, high: float = 1.0, *, generator: None = None) -> Tensor:
    return random.uniform(low, high, x.shape, dtype=x.dtype, device=x.device)


@lowers(aten.normal_functional)
def normal_like(
    x: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: None = None
) -> Tensor:
    return random.normal(x.shape, loc=mean, scale=std, dtype=x.dtype, device=x.device)


@lowers(aten.normal)
def normal(mean: Any, std: Any = 1.0, size: Sequence[int] | None = None, **options: Any) -> Tensor:
    if size is not None:
        return normal_like(full(size, 0.0, **options), mean, std)
    # PyTorch gives the parameters no gradient.
    mean, std = map(E.stop_gradient, promoted(mean, std))
    return random.normal(loc=mean, scale=std, dtype=mean.dtype)


@lowers(aten.exponential)
def exponential(x: Tensor, rate: float = 1.0, *, generator: None = None) -> Tensor:
    noise = random.gumbel(x.shape, dtype=widen(x).dtype, device=x.device)
    # Callers divide by the result, so it must not round to zero.
    return E.maximum((E.exp(-noise) / rate).astype(x.dtype), finfo(x).smallest_normal)


@lowers(aten.geometric)
def geometric(x: Tensor, p: float, *, generator: None = None) -> Tensor:
    return E.ceil(exponential(x.astype(float64), -math.log1p(-p))).astype(x.dtype)


@lowers(aten.cauchy)
def cauchy(x: Tensor, median: float = 0, sigma: float = 1, *, generator: None = None) -> Tensor:
    return (median + sigma * E.tan(uniform(widen(x), -math.pi / 2, math.pi / 2))).astype(x.dtype)


@lowers(aten.log_normal)
def log_normal(x: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: None = None) -> Tensor:
    return E.exp(normal_like(widen(x), mean, std)).astype(x.dtype)


@lowers(aten.rrelu_with_noise_functional)
def random_leaky_relu(
    x: Tensor,
    noise: Tensor,
    low: float = 1 / 8,
    high: float = 1 / 3,
    training: bool = False,
    *_: None,
) -> tuple[Tensor, Tensor]:
    if not training:
        return E.where(x > 0, x, x * ((low + high) / 2)), noise
    slopes = E.where(x > 0, 1, uniform(x, low, high))
    return x * slopes, slopes


def _integers(x: Tensor, *bounds: int) -> Tensor:
    low, high = (0, *bounds)[-2:]
    return random.randint(low, high, x.shape, device=x.device).astype(x.dtype)


lowers(aten.rand)(lambda size, **options: uniform(full(size, 0.0, **options)))
lowers(aten.randn)(lambda size, **options: normal_like(full(size, 0.0, **options)))
lowers(aten.randint)(lambda *args, **options: _integers(full(args[-1], 0, **options), *args[:-1]))
lowers(aten.rand_like)(lambda x, **options: uniform(full_like(x, 0, **options)))
lowers(aten.randn_like)(lambda x, **options: normal_like(full_like(x, 0, **options)))
lowers(aten.randint_like.default, aten.randint_like.low_dtype)(
    lambda x, *bounds, **options: _integers(full_like(x, 0, **options), *bounds)
)


@lowers(aten.randperm)
def permutation(count: int, **options: Any) -> Tensor:
    dtype, device = placement(options, int64)
    return random.permutation(count, device=device).astype(dtype)


@lowers(aten.multinomial)
def multinomial(
    weights: Tensor, count: int, replacement: bool = False, *, generator: None = None
) -> Tensor:
    """Weights that are not a distribution raise IndexError when the result is computed."""
    p = weights.astype(float64)
    totals = _native.cumulative("sum", p, -1)
    total = totals[..., -1:]
    if replacement:
        draws = random.uniform(shape=(*p.shape[:-1], count), dtype=float64, device=p.device)
        found = search_sorted(totals / total, draws, right=True)
    else:
        scores = E.log(p) + random.gumbel(p.shape, dtype=float64, device=p.device)
        found = _native.argsort(scores, -1, True)[..., :count]
    return checked(found, (p >= 0).all() & ((total > 0) & E.isfinite(total)).all())
