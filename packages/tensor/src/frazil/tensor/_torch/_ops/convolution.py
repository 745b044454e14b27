"""Convolutions and their gradients."""

from collections.abc import Sequence
from typing import Any

from ... import _native
from ..._arguments import expand
from ..._array._autocast import uses_tf32
from ..._native import Tensor
from .common import gradients, only
from .registry import aten, lowers, not_floating


@lowers(aten.convolution, unless=not_floating)
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    is_transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    rank, tf32 = weight.ndim - 2, uses_tf32("convolutions")
    stride, padding, dilation = (
        expand("convolution", "an option", values, rank) for values in (stride, padding, dilation)
    )
    if is_transposed:
        extra = expand("convolution", "output_padding", output_padding, rank)
        y = _native.convolution_transpose(x, weight, stride, padding, extra, dilation, groups, tf32)
    else:
        y = _native.convolution(x, weight, stride, padding, dilation, groups, tf32)
    return y if bias is None else y + bias.reshape(bias.shape + (1,) * rank)


@lowers(aten.convolution_backward, unless=not_floating)
def convolution_backward(
    grad: Tensor, x: Tensor, weight: Tensor, bias_shape: Sequence[int] | None, *options: Any
) -> tuple[Tensor | None, ...]:
    *geometry, wanted = options
    found = gradients(lambda x, w: convolution(x, w, None, *geometry), grad, x, weight)
    found.append(grad.sum(axis=(0, *range(2, grad.ndim))))
    return only(wanted, *found)
