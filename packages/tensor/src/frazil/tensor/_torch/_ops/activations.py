"""Activations and softmax, with their gradients."""

import math
from collections.abc import Callable
from typing import Any

import torch

from ... import _native
from ..._array import _elementwise as E
from ..._array._dtypes import float32, widen
from ..._native import Tensor
from ...nn import functional as F
from ...nn.functional._activation import _exponential_below_zero
from .._types import from_torch_dtype
from .common import axes_of, gradients, with_an_axis
from .promotion import pointwise
from .registry import aten, lowers

lowers(aten.relu)(_native.relu)
lowers(aten.gelu)(F.gelu)
lowers(aten.silu)(F.silu)
lowers(aten.mish)(F.mish)
lowers(aten.hardswish)(F.hardswish)
lowers(aten.hardsigmoid)(F.hardsigmoid)
lowers(aten.leaky_relu)(F.leaky_relu)
lowers(aten.softplus)(F.softplus)
lowers(aten.glu)(F.glu)


@lowers(aten.hardtanh)
def hardtanh(x: Tensor, low: float = -1, high: float = 1) -> Tensor:
    if x.dtype.kind != "f":
        return E.clip(x, int(low), int(high))
    # If the bounds cross, PyTorch gives the upper one.
    return F.hardtanh(x, min(low, high), high)


@lowers(aten.elu)
@pointwise
def elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    return scale * _exponential_below_zero(x, alpha, 1 / input_scale if input_scale else math.inf)


@lowers(aten._prelu_kernel)
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return E.where(x > 0, x, x * slope)


def _backward_of(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For a backward operator that takes the gradient and then the forward one's arguments."""

    def lowering(grad: Tensor, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return gradients(lambda x: function(x, *args, **kwargs), grad, x)[0]

    return lowering


lowers(aten.gelu_backward)(_backward_of(F.gelu))
lowers(aten.silu_backward)(_backward_of(F.silu))
lowers(aten.mish_backward)(_backward_of(F.mish))
lowers(aten.hardswish_backward)(_backward_of(F.hardswish))
lowers(aten.hardsigmoid_backward)(_backward_of(F.hardsigmoid))
lowers(aten.hardtanh_backward)(_backward_of(hardtanh))
lowers(aten.softplus_backward)(_backward_of(F.softplus))
lowers(aten.glu_backward)(_backward_of(F.glu))
lowers(aten.leaky_relu_backward)(_backward_of(lambda x, slope, is_result: F.leaky_relu(x, slope)))
lowers(aten.tanh_backward, allows_complex=True)(
    pointwise(lambda grad, y: grad * E.conj(1 - y * y), 2)
)
lowers(aten.sigmoid_backward, allows_complex=True)(
    pointwise(lambda grad, y: grad * E.conj(y * (1 - y)), 2)
)


@lowers(aten.threshold_backward)
def threshold_backward(grad: Tensor, x: Tensor, threshold: float) -> Tensor:
    return _native.where(x <= threshold, 0, grad)


@lowers(aten.hardshrink_backward, aten.softshrink_backward)
def shrink_backward(grad: Tensor, x: Tensor, bound: float) -> Tensor:
    return _native.where(abs(x) <= bound, 0, grad)


@lowers(aten._softmax)
def softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    scores = with_an_axis(x.astype(float32) if half_to_float else x)
    return _native.softmax(scores, dim).reshape(x.shape)


@lowers(aten._log_softmax)
def log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    scores = with_an_axis(x.astype(float32) if half_to_float else x)
    return _native.log_softmax(scores, dim).reshape(x.shape)


@lowers(aten._safe_softmax)
def safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """Gives zeros for a row of nothing but -inf."""
    scores = with_an_axis(x.astype(from_torch_dtype(dtype)) if dtype else x)
    hidden = (scores == -math.inf).all(axis=dim, keepdims=True)
    return E.where(hidden, 0, _native.softmax(scores, dim)).reshape(x.shape)


@lowers(aten._softmax_backward_data)
def softmax_backward(grad: Tensor, y: Tensor, dim: int, input_dtype: torch.dtype) -> Tensor:
    dy, p = widen(grad), widen(y)
    return (p * (dy - (dy * p).sum(axis=axes_of(y, dim), keepdims=True))).astype(
        from_torch_dtype(input_dtype)
    )
