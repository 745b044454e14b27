"""Export rules for layers, among them those that a trace holds as several primitives."""

import math

import numpy as np

from ..._array._dtypes import finfo
from ..._native import Tensor
from .elementwise import elementwise, narrowed, widened
from .layout import reduced
from .writer import Operand, Step, Writer, made_by, number, rule


@rule("matmul")
def matmul(w: Writer, step: Step) -> str:
    return narrowed(w, w.node("MatMul", *(widened(w, x) for x in step.inputs)), step.output)


@rule("linear")
def linear(w: Writer, step: Step) -> str:
    if step.output.dtype.kind == "f":
        return w.node("Gemm", *map(w.whole, step.inputs), transB=1)
    x, weight, *bias = (widened(w, x) for x in step.inputs)
    product = w.node("MatMul", x, w.node("Transpose", weight))
    return narrowed(w, w.node("Add", product, *bias) if bias else product, step.output)


@rule("relu")
def relu(w: Writer, step: Step) -> str | None:
    return w.node("Relu", w.whole(step.inputs[0])) if step.output.dtype.kind == "f" else None


@rule("gelu_tanh")
def gelu(w: Writer, step: Step) -> str | None:
    return w.node("Gelu", w.whole(step.inputs[0]), approximate="tanh") if w.opset >= 20 else None


@rule("softmax", "log_softmax")
def softmax(w: Writer, step: Step) -> str:
    op = "Softmax" if step.name == "softmax" else "LogSoftmax"
    return w.node(op, w.whole(step.inputs[0]), axis=step.settings.axis)


def _convolution(w: Writer, step: Step, *bias: str) -> str:
    strides, pads, gaps = step.settings.stride, step.settings.padding, step.settings.dilation
    options = {
        "strides": strides,
        "pads": pads * 2,
        "dilations": gaps,
        "group": step.settings.groups,
    }
    if step.name == "convolution":
        x, weight = step.inputs
        return w.node("Conv", w.whole(x), w.whole(weight), *bias, outputs=1, **options)
    weight, x = step.inputs
    extra = [
        step.output.shape[2 + i]
        - (
            (x.shape[2 + i] - 1) * strides[i]
            - 2 * pads[i]
            + gaps[i] * (weight.shape[2 + i] - 1)
            + 1
        )
        for i in range(len(strides))
    ]
    operands = w.whole(x), w.whole(weight), *bias
    return w.node("ConvTranspose", *operands, outputs=1, output_padding=extra, **options)


rule("convolution", "convolution_transpose")(_convolution)


def _channels(w: Writer, x: Tensor, like: Tensor) -> str | None:
    """x as a vector, if it has one value for each channel of `like`."""
    shape = w.operand(x).shape
    if like.ndim < 2 or (1,) * (like.ndim - len(shape)) + shape != (
        (1, like.shape[1]) + (1,) * (like.ndim - 2)
    ):
        return None
    return w.shaped(x, like.shape[1:2])


def _batch_norm(w: Writer, step: Step) -> str | None:
    """(x - mean) * (rsqrt(variance + eps) * weight) + bias."""
    if not (
        (product := made_by(step.inputs[0], "multiply"))
        and (centred := made_by(product.inputs[0], "subtract"))
        and (factor := made_by(product.inputs[1], "multiply"))
        and (root := made_by(factor.inputs[0], "rsqrt"))
        and (shifted := made_by(root.inputs[0], "add"))
        and (eps := number(shifted.inputs[1])) is not None
        and centred.output.shape == step.output.shape
        and step.output.dtype.itemsize <= 4  # The attribute is a float32.
    ):
        return None
    parts = factor.inputs[1], step.inputs[1], centred.inputs[1], shifted.inputs[0]
    vectors = [name for part in parts if (name := _channels(w, part, step.output))]
    if len(vectors) < len(parts):
        return None
    return w.node("BatchNormalization", w.whole(centred.inputs[0]), *vectors, epsilon=eps)


@rule("add")
def add(w: Writer, step: Step) -> str | Operand | None:
    for name in ("convolution", "convolution_transpose"):
        source = made_by(step.inputs[0], name)
        fits = source and source.output.shape == step.output.shape
        if source and fits and (bias := _channels(w, step.inputs[1], step.output)):
            return _convolution(w, source, bias)
    return _batch_norm(w, step) or elementwise(w, step)


@rule("divide")
def divide(w: Writer, step: Step) -> str | Operand | None:
    total = made_by(step.inputs[0], "sum")
    if not total or total.output.shape != step.output.shape:
        return elementwise(w, step)
    x = total.inputs[0]
    count = math.prod(x.shape[axis] for axis in total.settings.axes)
    # The mean of nothing is NaN, and onnxruntime's ReduceMean gives 0.
    if w.varies(count) or number(step.inputs[1]) not in (count, float(np.float32(count))):
        return elementwise(w, step)
    return reduced(w, "ReduceMean", w.whole(x), total)


@rule("normalize")
def normalize(w: Writer, step: Step) -> str | None:
    (x, weight, bias), axes, eps = step.inputs, step.settings.axes, step.settings.eps
    first = x.ndim - len(axes)
    if (
        not axes
        or axes[0] != first
        or x.dtype.itemsize > 4  # The operators work in float32.
        or any(
            p.dtype is not x.dtype or p.size not in (1, math.prod(x.shape[first:]))
            for p in (weight, bias)
        )
        or any(n != 1 for p in (weight, bias) for n in p.shape[:first])
    ):
        return None
    operands = w.whole(x), *(w.shaped(p, x.shape[first:]) or "" for p in (weight, bias))
    if step.settings.center:
        return w.node("LayerNormalization", *operands, axis=first, epsilon=eps)
    if w.opset < 23 or number(bias) != 0:
        return None
    return w.node("RMSNormalization", *operands[:2], axis=first, epsilon=eps)


@rule("attention")
def attention(w: Writer, step: Step) -> str | None:
    scale, causal, dropout = step.settings.scale, int(step.settings.causal), step.settings.dropout
    # The operator multiplies q and k by the root of the scale.
    is_mixed = any(x.dtype.kind == "f" and x.dtype is not step.output.dtype for x in step.inputs)
    if w.opset < 23 or dropout or is_mixed or scale <= 0 or step.output.dtype.itemsize > 4:
        return None
    inputs = list(map(w.whole, step.inputs))
    if len(inputs) == 4 and (dtype := step.inputs[3].dtype).kind == "f":
        # onnxruntime takes the lowest float for -inf, and gives zeros for a row of them.
        limits = finfo(dtype)
        lowest, above = (w.constant(limits.min * f, dtype) for f in (1, 1 - limits.eps / 2))
        inputs[3] = w.node("Where", w.node("Equal", inputs[3], lowest), above, inputs[3])
    return w.node("Attention", *inputs, is_causal=causal, scale=scale)
