"""Linear maps, convolutions, and windows as columns."""

import math
from collections.abc import Sequence

from ... import _native
from ..._arguments import expand, one_of
from ..._array._autocast import lowered, uses_tf32
from ..._array._graph_cache import cached_graph
from ..._docs import shared_docs
from ..._native import Tensor
from ..._typing import Ints

convolution_docs = shared_docs("""
    Args:
        bias: One value for each output channel, or None.
        stride: The step between windows, as one integer or one for each spatial axis.
        padding: How many elements to add on both sides of each spatial axis. "valid" adds none, and
            "same" keeps the size, which needs stride 1.
        dilation: The spacing between the elements of a window.
        groups: Into how many groups the channels are split. Each group of output channels sees one
            group of input channels.
""")
transposed_docs = shared_docs("""
    Args:
        stride: The stride of the convolution that this transposes. The output grows by that factor.
        padding: How many elements to remove from both sides of each spatial axis of the output.
        output_padding: How many elements to add at the end of each spatial axis of the output. It
            must be less than the stride or the dilation.
""")
_operand_docs = shared_docs("""
    Raises:
        ValueError: If the shapes do not fit each other or the options.
        TypeError: If the tensors are not real floating-point.
""")
_window_docs = shared_docs("""
    Args:
        kernel_size: The height and width of a window, or one integer for both.
        dilation: The spacing between the elements of a window.
        padding: How many zeros surround the image on each side.
        stride: The step between windows.

    Raises:
        ValueError: If the shape of `input` does not fit the options.
""")


def batched(op: str, x: Tensor, rank: int) -> Tensor:
    """x with a batch axis before its channels and `rank` spatial axes."""
    if x.ndim not in (rank + 1, rank + 2):
        axes = ("C, L", "C, H, W", "C, D, H, W")[rank - 1]
        raise ValueError(f"{op}: expected (N, {axes}) or ({axes}), got shape {x.shape}")
    return x if x.ndim == rank + 2 else x[None]


def unbatched(result: Tensor, x: Tensor, rank: int) -> Tensor:
    """The result for x, without the batch axis if `batched` added it."""
    return result if x.ndim == rank + 2 else result[0]


@cached_graph
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Computes `input @ weight.T + bias`.

    Args:
        input: Shape (..., in_features).
        weight: Shape (out_features, in_features).
        bias: A vector of length out_features, or None.

    Returns:
        A tensor of shape (..., out_features).

    Raises:
        ValueError: If the shapes do not fit.
    """
    input, weight, bias = lowered(input, weight, bias)
    return _native.linear(input, weight, bias, tf32=uses_tf32("products"))


def padding_pairs(
    op: str,
    padding: Ints | str,
    kernel: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
) -> list[tuple[int, int]]:
    """What goes before and after each spatial axis."""
    if not isinstance(padding, str):
        return [(n, n) for n in expand(op, "padding", padding, len(kernel), minimum=0)]
    one_of(op, "padding", padding, ("valid", "same"))
    if padding == "same" and max(stride) > 1:
        raise ValueError(
            f"{op}: padding='same' needs stride 1, got {tuple(stride)}; give the padding as numbers"
        )
    totals = [d * (k - 1) * (padding == "same") for k, d in zip(kernel, dilation, strict=True)]
    return [(total // 2, total - total // 2) for total in totals]


def _operands(
    op: str, rank: int, input: Tensor, weight: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    if weight.ndim != rank + 2:
        raise ValueError(f"{op}: weight needs {rank + 2} axes, got shape {weight.shape}")
    x, weight, bias = lowered(batched(op, input, rank), weight, bias)
    return x, weight, bias


def _with_bias(op: str, y: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return y
    if bias.shape != y.shape[1:2]:
        raise ValueError(
            f"{op}: bias has shape {bias.shape}, but there are {y.shape[1]} output channels"
        )
    return y + bias.reshape(bias.shape + (1,) * (y.ndim - 2))


@cached_graph
def convolution(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    groups: int,
) -> Tensor:
    op = f"conv{rank}d"
    x, weight, bias = _operands(op, rank, input, weight, bias)
    stride, dilation = (
        expand(op, "stride", stride, rank, 1),
        expand(op, "dilation", dilation, rank, 1),
    )
    pairs = padding_pairs(op, padding, weight.shape[2:], stride, dilation)
    if any(before != after for before, after in pairs):
        x = _native.pad(x, [0] * x.ndim, [0, 0, *(after - before for before, after in pairs)], 0)
    y = _native.convolution(
        x,
        weight,
        stride,
        [before for before, _ in pairs],
        dilation,
        groups,
        uses_tf32("convolutions"),
    )
    return unbatched(_with_bias(op, y, bias), input, rank)


@cached_graph
def transposed_convolution(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    groups: int,
    dilation: Ints,
) -> Tensor:
    op = f"conv_transpose{rank}d"
    x, weight, bias = _operands(op, rank, input, weight, bias)
    y = _native.convolution_transpose(
        x,
        weight,
        expand(op, "stride", stride, rank, 1),
        expand(op, "padding", padding, rank, 0),
        expand(op, "output_padding", output_padding, rank, 0),
        expand(op, "dilation", dilation, rank, 1),
        groups,
        uses_tf32("convolutions"),
    )
    return unbatched(_with_bias(op, y, bias), input, rank)


@convolution_docs
@_operand_docs
def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves signals with kernels. As is usual in networks, the kernels are not flipped.

    Args:
        input: Shape (N, C, L) or (C, L).
        weight: Shape `(out_channels, C / groups, K)`.

    Returns:
        A tensor with out_channels channels, whose length is `(L + 2 * padding - dilation * (K - 1)
            - 1) // stride + 1`.
    """
    return convolution(1, input, weight, bias, stride, padding, dilation, groups)


@convolution_docs
@transposed_docs
@_operand_docs
def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    """Computes the transpose of `conv1d`, which enlarges signals.

    Args:
        input: Shape (N, C, L) or (C, L).
        weight: Shape `(C, out_channels / groups, K)`.

    Returns:
        A tensor with out_channels channels, whose length is `(L - 1) * stride - 2 * padding +
            dilation * (K - 1) + output_padding + 1`.
    """
    return transposed_convolution(
        1, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


@convolution_docs
@_operand_docs
def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves images with kernels. As is usual in networks, the kernels are not flipped.

    Args:
        input: Shape (N, C, H, W) or (C, H, W).
        weight: Shape `(out_channels, C / groups, KH, KW)`.

    Returns:
        A tensor with out_channels channels, whose height is `(H + 2 * padding - dilation * (KH - 1)
            - 1) // stride + 1`, and likewise its width.

    Examples:
        >>> images, kernels = ft.ones((1, 3, 8, 8)), ft.ones((16, 3, 3, 3))
        >>> ft.nn.functional.conv2d(images, kernels, stride=2, padding=1).shape
        (1, 16, 4, 4)
    """
    return convolution(2, input, weight, bias, stride, padding, dilation, groups)


@convolution_docs
@transposed_docs
@_operand_docs
def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    """Computes the transpose of `conv2d`, which enlarges images.

    Args:
        input: Shape (N, C, H, W) or (C, H, W).
        weight: Shape `(C, out_channels / groups, KH, KW)`.

    Returns:
        A tensor with out_channels channels, whose height is `(H - 1) * stride - 2 * padding +
            dilation * (KH - 1) + output_padding + 1`, and likewise its width.
    """
    return transposed_convolution(
        2, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


@convolution_docs
@_operand_docs
def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves volumes with kernels. As is usual in networks, the kernels are not flipped.

    Args:
        input: Shape (N, C, D, H, W) or (C, D, H, W).
        weight: Shape `(out_channels, C / groups, KD, KH, KW)`.

    Returns:
        A tensor with out_channels channels, whose height is `(H + 2 * padding - dilation * (KH - 1)
            - 1) // stride + 1`, and likewise its depth and width.
    """
    return convolution(3, input, weight, bias, stride, padding, dilation, groups)


@convolution_docs
@transposed_docs
@_operand_docs
def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    """Computes the transpose of `conv3d`, which enlarges volumes.

    Args:
        input: Shape (N, C, D, H, W) or (C, D, H, W).
        weight: Shape `(C, out_channels / groups, KD, KH, KW)`.

    Returns:
        A tensor with out_channels channels, whose height is `(H - 1) * stride - 2 * padding +
            dilation * (KH - 1) + output_padding + 1`, and likewise its depth and width.
    """
    return transposed_convolution(
        3, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def _window_options(
    op: str, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> tuple[tuple[int, ...], ...]:
    return (
        expand(op, "kernel_size", kernel_size, 2, 1),
        expand(op, "dilation", dilation, 2, 1),
        expand(op, "padding", padding, 2, 0),
        expand(op, "stride", stride, 2, 1),
    )


@_window_docs
def unfold(
    input: Tensor, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Tensor:
    """Lays the sliding windows of images out as columns.

    Args:
        input: Shape (N, C, H, W) or (C, H, W).

    Returns:
        A tensor of shape `(N, C * KH * KW, windows)`, without N if the input has none.
    """
    kernel, dilation, padding, stride = _window_options(
        "unfold", kernel_size, dilation, padding, stride
    )
    x = _native.pad(batched("unfold", input, 2), (0, 0, *padding), (0, 0, *padding), 0)
    windows = _native.windows(x, kernel, stride, dilation).transpose(0, 1, 4, 5, 2, 3)
    return unbatched(windows.flatten(4).flatten(1, 3), input, 2)


@_window_docs
def fold(
    input: Tensor,
    output_size: Ints,
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
) -> Tensor:
    """Adds columns into the sliding windows of images. This is the transpose of `unfold`.

    Args:
        input: Shape `(N, C * KH * KW, windows)`, with or without N.
        output_size: The height and width of the images.

    Returns:
        A tensor of shape `(N, C, *output_size)`, without N if the input has none.
    """
    kernel, dilation, padding, stride = _window_options(
        "fold", kernel_size, dilation, padding, stride
    )
    height, width = expand("fold", "output_size", output_size, 2, 1)
    padded = height + 2 * padding[0], width + 2 * padding[1]
    counts = [
        max((n - d * (k - 1) - 1) // s + 1, 0)
        for n, k, d, s in zip(padded, kernel, dilation, stride, strict=True)
    ]
    x = batched("fold", input, 1)
    if x.shape[1] % math.prod(kernel) or x.shape[2] != math.prod(counts):
        raise ValueError(
            f"fold: these options need (N, C * {math.prod(kernel)}, {math.prod(counts)}), "
            f"got shape {input.shape}"
        )
    windows = x.reshape(len(x), x.shape[1] // math.prod(kernel), *kernel, *counts)
    image = _native.overlap_add(windows.transpose(0, 1, 4, 5, 2, 3), padded, stride, dilation)
    top, left = padding
    return unbatched(image[..., top : top + height, left : left + width], input, 1)
