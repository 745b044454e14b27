"""Activations and softmax, with their gradients."""

import math

import torch

from ... import _native
from ..._array import _elementwise as E
from ..._array._dtypes import float32, widen
from ..._native import Tensor
from ...nn import functional as F
from .._types import from_torch_dtype
from .common import axis_of, gradients, with_an_axis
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

lowers(aten.tanh_backward)(pointwise(lambda grad, y: grad * (1 - y * y), 2))
lowers(aten.sigmoid_backward)(pointwise(lambda grad, y: grad * (y * (1 - y)), 2))


@lowers(aten.threshold_backward)
def threshold_backward(grad: Tensor, x: Tensor, threshold: float) -> Tensor:
    return _native.where(x <= threshold, 0, grad)


@lowers(aten.gelu_backward)
def gelu_backward(grad: Tensor, x: Tensor, *, approximate: str = "none") -> Tensor:
    return gradients(lambda x: F.gelu(x, approximate), grad, x)[0]


@lowers(aten.silu_backward)
def silu_backward(grad: Tensor, x: Tensor) -> Tensor:
    return gradients(F.silu, grad, x)[0]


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


def _row_sums(x: Tensor, dim: int) -> Tensor:
    return _native.reduce("sum", x, [axis_of(x, dim)] if x.ndim else [], True)


@lowers(aten._softmax_backward_data)
def softmax_backward(grad: Tensor, y: Tensor, dim: int, input_dtype: torch.dtype) -> Tensor:
    dy, p = widen(grad), widen(y)
    return (p * (dy - _row_sums(dy * p, dim))).astype(from_torch_dtype(input_dtype))


@lowers(aten._log_softmax_backward_data)
def log_softmax_backward(grad: Tensor, y: Tensor, dim: int, input_dtype: torch.dtype) -> Tensor:
    dy = widen(grad)
    return (dy - E.exp(widen(y)) * _row_sums(dy, dim)).astype(from_torch_dtype(input_dtype))
