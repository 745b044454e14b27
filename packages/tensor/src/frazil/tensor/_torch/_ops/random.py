"""Random operators. They draw from the default stream of `ft.random`."""

from ... import random
from ..._array import _elementwise as E
from ..._array._creation import ones
from ..._array._dtypes import bool_, widen
from ..._native import Tensor
from .registry import aten, lowers


@lowers(aten.native_dropout_backward)
def masked_and_scaled(x: Tensor, keep: Tensor, scale: float) -> Tensor:
    return E.where(keep, (widen(x) * scale).astype(x.dtype), 0)


@lowers(aten.native_dropout)
def dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False or p == 0:
        return x, ones(x.shape, dtype=bool_, device=x.device)
    keep = random.bernoulli(1 - p, x.shape, device=x.device)
    return masked_and_scaled(x, keep, 1 / (1 - p) if p < 1 else 0.0), keep


@lowers(aten.bernoulli.p)
def bernoulli(x: Tensor, p: float, *, generator: None = None) -> Tensor:
    return random.bernoulli(p, x.shape, device=x.device).astype(x.dtype)
