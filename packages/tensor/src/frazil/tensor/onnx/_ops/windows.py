"""Convolution and pooling, over any number of axes and with uneven padding."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from ... import _native
from ..._arguments import check_tabulated, replaced
from ..._array import _elementwise as E
from ..._array._autocast import lowered, uses_tf32
from ..._array._creation import zeros_like
from ..._array._dtypes import value_range, widen
from ..._array._manipulation import moveaxis, narrow, squeeze
from ..._native import Tensor
from ...nn.functional._pooling import places_of_maxima
from .indexing import positions
from .reductions import norm
from .registry import op

AutoPad = Literal["NOTSET", "", "SAME_UPPER", "SAME_LOWER", "VALID"]
Ints = Sequence[int]


def _each(name: str, values: Ints, count: int, default: int) -> list[int]:
    if len(values) not in (0, count) or min(values, default=default) < min(default, 1):
        raise ValueError(f"onnx: {name} needs {count} values of at least {default}, got {values}")
    return list(values) or [default] * count


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    small = total // 2
    return (small, total - small) if auto_pad == "SAME_UPPER" else (total - small, small)


class Window:
    """A window's way over the spatial axes of an input."""

    def __init__(
        self,
        extents: Ints,
        size: Ints,
        strides: Ints,
        dilations: Ints,
        pads: Ints,
        auto_pad: str = "NOTSET",
        ceil_mode: int = 0,
    ) -> None:
        self.rank = rank = len(extents)
        self.extents, self.size = extents, _each("the kernel", size, rank, 1)
        self.strides = _each("strides", strides, rank, 1)
        self.dilations = _each("dilations", dilations, rank, 1)
        self.spans = [d * (k - 1) + 1 for k, d in zip(self.size, self.dilations, strict=True)]
        pads = _each("pads", () if auto_pad == "VALID" else pads, 2 * rank, 0)
        self.before, self.after = pads[:rank], pads[rank:]
        self.extra = [0] * rank  # What ceil_mode adds after the padding.
        for i, (n, span, step) in enumerate(zip(extents, self.spans, self.strides, strict=True)):
            if auto_pad.startswith("SAME"):
                total = max((-(-n // step) - 1) * step + span - n, 0)
                self.before[i], self.after[i] = _halves(total, auto_pad)
            elif ceil_mode:
                room = n + self.before[i] + self.after[i] - span
                last = -(-room // step) * step
                if last < n + self.before[i]:
                    self.extra[i] = last - room

    def padded(self, x: Tensor, value: Any) -> Tensor:
        after = [a + e for a, e in zip(self.after, self.extra, strict=True)]
        return _native.pad(x, [0, 0, *self.before], [0, 0, *after], value)

    def of(self, x: Tensor, value: Any) -> Tensor:
        """(N, C, *positions, *size)."""
        return _native.windows(self.padded(x, value), self.size, self.strides, self.dilations)

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(range(2 + self.rank, 2 + 2 * self.rank))


def _with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + bias.reshape(y.shape[1], *(1,) * (y.ndim - 2))


@op("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad,
    dilations: Ints = (),
    group: int,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    x, w, bias = lowered(x, w, bias)
    window = Window(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad)
    margins = window.before
    if window.before != window.after:
        x, margins = window.padded(x, 0), [0] * window.rank
    y = _native.convolution(
        x, w, window.strides, margins, window.dilations, group, uses_tf32("convolutions")
    )
    return _with_bias(y, bias)


@op("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad,
    dilations: Ints = (),
    group: int,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    x, w, bias = lowered(x, w, bias)
    window = Window(x.shape[2:], w.shape[2:], strides, dilations, pads)
    none = [0] * window.rank
    y = _native.convolution_transpose(
        x, w, window.strides, none, none, window.dilations, group, uses_tf32("convolutions")
    )
    for i, extra in enumerate(_each("output_padding", output_padding, window.rank, 0)):
        axis, before, after = 2 + i, window.before[i], window.after[i]
        whole = y.shape[axis] + extra
        size = whole - before - after
        if output_shape:
            size = output_shape[i - window.rank]
        elif auto_pad.startswith("SAME"):
            size = min(x.shape[axis] * window.strides[i], whole)
        if output_shape or auto_pad.startswith("SAME"):
            before = _halves(max(whole - size, 0), auto_pad)[0]
        if (short := before + size - y.shape[axis]) > 0:
            y = _native.pad(y, [0] * y.ndim, replaced((0,) * y.ndim, axis, short), 0)
        y = narrow(y, axis, before, size)
    return _with_bias(y, bias)


@op("MaxPool")
def max_pool(
    x: Tensor,
    *,
    auto_pad: AutoPad,
    ceil_mode: int = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
    outputs: int,
) -> tuple[Tensor, ...]:
    w = Window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    if x.dtype.kind == "f":
        # The kernel pads by itself, if evenly and by at most half of a window.
        even = w.before == w.after and not any(w.extra)
        direct = even and all(2 * p <= span for p, span in zip(w.before, w.spans, strict=True))
        source, margins = (x, w.before) if direct else (w.padded(x, -math.inf), [0] * w.rank)
        y = _native.max_pool(source, w.size, w.strides, margins, w.dilations, False)
    else:
        y = w.of(x, value_range(x.dtype)[0]).max(axis=w.axes)
    if outputs == 1:
        return (y,)
    places = places_of_maxima(x, y, w.rank, w.of)
    if storage_order:
        rest, places = places, zeros_like(places)
        for extent in reversed(w.extents):
            rest, places = rest // extent, places * extent + rest % extent
    return y, (positions(y, 0) * x.shape[1] + positions(y, 1)) * math.prod(w.extents) + places


# The standard's own test case and onnxruntime divide by different counts here.
_DISPUTED = {
    "ceil_mode, count_include_pad and dilations together": lambda a: (
        a.get("ceil_mode") and a["count_include_pad"] and max(a.get("dilations") or [1]) > 1
    )
}


@op("AveragePool", refuses=_DISPUTED)
def average_pool(
    x: Tensor,
    *,
    auto_pad: AutoPad,
    ceil_mode: int = 0,
    count_include_pad: int,
    dilations: Ints = (),
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    w = Window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    total = widen(w.of(x, 0)).sum(axis=w.axes)
    check_tabulated("onnx: AveragePool", *total.shape[2:])
    divisor: Any = 1
    for i, (n, size, gap) in enumerate(zip(w.extents, w.size, w.dilations, strict=True)):
        low, high = (-w.before[i], n + w.after[i]) if count_include_pad else (0, n)
        if low == -w.before[i] and high == n + w.after[i] + w.extra[i]:
            divisor = divisor * size
            continue
        starts = positions(total, 2 + i) * w.strides[i] - w.before[i]
        # How many of each window's taps lie below either bound.
        first, last = (E.clip(-((starts - bound) // gap), 0, size) for bound in (low, high))
        divisor = divisor * E.maximum(last - first, 1)
    return (total / divisor).astype(x.dtype)


@op("LpPool")
def lp_pool(
    x: Tensor,
    *,
    auto_pad: AutoPad,
    ceil_mode: int = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    p: int,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    w = Window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return squeeze(norm(widen(w.of(x, 0)), w.axes, p), w.axes).astype(x.dtype)


op("GlobalAveragePool")(lambda x: x.mean(axis=range(2, x.ndim), keepdims=True))
op("GlobalMaxPool")(lambda x: x.max(axis=range(2, x.ndim), keepdims=True))
op("GlobalLpPool")(lambda x, *, p: norm(widen(x), tuple(range(2, x.ndim)), p).astype(x.dtype))


@op("Col2Im", host="image block")
def col2im(
    x: Tensor,
    image: Ints,
    block: Ints,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    w = Window(image, block, strides, dilations, pads)
    padded = [n + a + b for n, a, b in zip(image, w.before, w.after, strict=True)]
    counts = [(n - s) // step + 1 for n, s, step in zip(padded, w.spans, w.strides, strict=True)]
    blocks = x.reshape(len(x), x.shape[1] // math.prod(block), *block, *counts)
    blocks = moveaxis(blocks, range(2, 2 + w.rank), w.axes)
    y = _native.overlap_add(blocks, padded, w.strides, w.dilations)
    return y[(..., *(slice(a, a + n) for a, n in zip(w.before, image, strict=True)))]
