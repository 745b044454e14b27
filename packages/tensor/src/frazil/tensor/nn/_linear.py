"""Linear maps, convolutions and embeddings: the layers with a weight matrix."""

import math
from typing import Any, ClassVar

from .._arguments import expand, one_of
from .._array._creation import asarray, beside, empty
from .._docs import shared_docs
from .._native import DType, Tensor
from .._state import Parameter
from .._typing import DeviceLike, Ints
from . import functional as F
from . import init
from ._layer import parameter_docs
from ._module import Module
from .functional._convolution import (
    convolution,
    convolution_docs,
    padding_pairs,
    transposed_convolution,
    transposed_docs,
)
from .functional._embedding import padding_row

_conv_docs = shared_docs("""
    Args:
        in_channels: The number of channels of the input.
        out_channels: The number of channels of the output.
        kernel_size: The size of a window, as one integer or one for each spatial axis.
        bias: Whether to add a learned offset to each output channel.
        padding_mode: What the padding holds: "zeros", "reflect", "replicate" or "circular".

    Raises:
        ValueError: If `groups` does not divide both numbers of channels, or an option is out of
            range.
""")
_conv_forward_docs = shared_docs("""
    Args:
        input: Shape (N, in_channels, ...), with or without N.

    Returns:
        A tensor with out_channels channels.

    Raises:
        ValueError: If the shape does not fit the layer.
""")


class _Affine(Module):
    weight: Tensor
    bias: Tensor | None

    def _allocate(
        self, shape: tuple[int, ...], bias_size: int | None, device: DeviceLike, dtype: DType | None
    ) -> None:
        self.weight = Parameter(empty(shape, dtype=dtype, device=device))
        self.bias = (
            None if bias_size is None else Parameter(empty(bias_size, dtype=dtype, device=device))
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws weight and bias uniformly within 1 / sqrt(fan-in) of zero."""
        fan_in = math.prod(self.weight.shape[1:])
        bound = fan_in**-0.5 if fan_in else 0.0
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                init.uniform_(parameter, -bound, bound)


@parameter_docs
class Linear(_Affine):
    """A fully connected layer, which computes `x @ weight.T + bias` over the last axis.

    Args:
        in_features: The size of the input's last axis.
        out_features: The size of the output's last axis.
        bias: Whether to add a learned offset.

    Attributes:
        weight: The parameter of shape (out_features, in_features).
        bias: The parameter of length out_features, or None.

    Examples:
        >>> layer = ft.nn.Linear(3, 2)
        >>> layer(ft.ones((5, 3))).shape
        (5, 2)
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        self._allocate((out_features, in_features), out_features if bias else None, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        """Applies the layer.

        Args:
            input: Shape (..., in_features).

        Returns:
            A tensor of shape (..., out_features).

        Raises:
            ValueError: If the last axis has another size.
        """
        return F.linear(input, self.weight, self.bias)


class _Convolution(_Affine):
    _rank: ClassVar[int]

    def _configure(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints,
        dilation: Ints,
        groups: int,
    ) -> None:
        op = type(self).__name__
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{op}: groups={groups} must be positive and divide both "
                f"in_channels={in_channels} and out_channels={out_channels}"
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = expand(op, "kernel_size", kernel_size, self._rank, minimum=1)
        self.stride = expand(op, "stride", stride, self._rank, minimum=1)
        self.dilation = expand(op, "dilation", dilation, self._rank, minimum=1)

    def _tensor(self, input: Tensor) -> Tensor:
        """Arrays join the weight's device, as they do in the public functions."""
        return input if isinstance(input, Tensor) else beside(input, self.weight)


class _Conv(_Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        op = type(self).__name__
        self._configure(in_channels, out_channels, kernel_size, stride, dilation, groups)
        one_of(op, "padding_mode", padding_mode, ("zeros", "reflect", "replicate", "circular"))
        padding_pairs(op, padding, self.kernel_size, self.stride, self.dilation)
        self.padding = (
            padding if isinstance(padding, str) else expand(op, "padding", padding, self._rank)
        )
        self.padding_mode = padding_mode
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        self._allocate(shape, out_channels if bias else None, device, dtype)

    @_conv_forward_docs
    def forward(self, input: Tensor) -> Tensor:
        """Convolves the input with the layer's kernels."""
        input, padding = self._tensor(input), self.padding
        if self.padding_mode != "zeros":
            pairs = padding_pairs(
                type(self).__name__, padding, self.kernel_size, self.stride, self.dilation
            )
            input = F.pad(input, [n for pair in reversed(pairs) for n in pair], self.padding_mode)
            padding = (0,) * self._rank
        return convolution(
            self._rank,
            input,
            self.weight,
            self.bias,
            self.stride,
            padding,
            self.dilation,
            self.groups,
        )


@parameter_docs
@convolution_docs
@_conv_docs
class Conv1d(_Conv):
    """A convolution of signals (N, C, L). `nn.functional.conv1d` describes the shapes."""

    _rank = 1


@parameter_docs
@convolution_docs
@_conv_docs
class Conv2d(_Conv):
    """A convolution of images (N, C, H, W). `nn.functional.conv2d` describes the shapes.

    Examples:
        >>> layer = ft.nn.Conv2d(3, 16, kernel_size=3, padding="same")
        >>> layer(ft.ones((1, 3, 8, 8))).shape
        (1, 16, 8, 8)
    """

    _rank = 2


@parameter_docs
@convolution_docs
@_conv_docs
class Conv3d(_Conv):
    """A convolution of volumes (N, C, D, H, W). `nn.functional.conv3d` describes the shapes."""

    _rank = 3


class _ConvTranspose(_Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        op = type(self).__name__
        self._configure(in_channels, out_channels, kernel_size, stride, dilation, groups)
        self.padding = expand(op, "padding", padding, self._rank, minimum=0)
        self.output_padding = expand(op, "output_padding", output_padding, self._rank, minimum=0)
        shape = (in_channels, out_channels // groups, *self.kernel_size)
        self._allocate(shape, out_channels if bias else None, device, dtype)

    @_conv_forward_docs
    def forward(self, input: Tensor) -> Tensor:
        """Applies the transposed convolution."""
        return transposed_convolution(
            self._rank,
            self._tensor(input),
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            self.output_padding,
            self.groups,
            self.dilation,
        )


@parameter_docs
@convolution_docs
@transposed_docs
@_conv_docs
class ConvTranspose1d(_ConvTranspose):
    """The transpose of `Conv1d`. `nn.functional.conv_transpose1d` describes the shapes."""

    _rank = 1


@parameter_docs
@convolution_docs
@transposed_docs
@_conv_docs
class ConvTranspose2d(_ConvTranspose):
    """The transpose of `Conv2d`. `nn.functional.conv_transpose2d` describes the shapes."""

    _rank = 2


@parameter_docs
@convolution_docs
@transposed_docs
@_conv_docs
class ConvTranspose3d(_ConvTranspose):
    """The transpose of `Conv3d`. `nn.functional.conv_transpose3d` describes the shapes."""

    _rank = 3


class Table(Module):
    """What `Embedding` and `EmbeddingBag` share."""

    weight: Tensor

    def _allocate(
        self,
        rows: int,
        width: int,
        padding_idx: int | None,
        given: Any,
        device: DeviceLike,
        dtype: DType | None,
    ) -> None:
        op = type(self).__name__
        self.num_embeddings, self.embedding_dim = rows, width
        self.padding_idx = padding_row(op, padding_idx, rows)
        if given is None:
            self.weight = Parameter(empty((rows, width), dtype=dtype, device=device))
            self.reset_parameters()
            return
        self.weight = Parameter(asarray(given, dtype=dtype, device=device, copy=True))
        if self.weight.shape != (rows, width):
            raise ValueError(f"{op}: needs a table of shape {rows, width}, got {self.weight.shape}")

    def reset_parameters(self) -> None:
        """Draws the table from the standard normal, and zeroes the padding row."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight[self.padding_idx] = 0.0


@parameter_docs
class Embedding(Table):
    """A learned table of vectors, which are looked up by number.

    Args:
        num_embeddings: The number of rows.
        embedding_dim: The length of each row.
        padding_idx: A row that starts at zero and gets no gradient.

    Attributes:
        weight: The table, of shape (num_embeddings, embedding_dim).

    Raises:
        ValueError: If `padding_idx` is not one of the rows.

    Examples:
        >>> table = ft.nn.Embedding(100, 8)
        >>> table(ft.asarray([[5, 7, 5]])).shape
        (1, 3, 8)
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self._allocate(num_embeddings, embedding_dim, padding_idx, None, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        """Looks up rows of the table.

        Args:
            input: The numbers of the rows, as integers of any shape.

        Returns:
            A tensor of shape `(*input.shape, embedding_dim)`.

        Raises:
            IndexError: If a number is negative or too large. This is raised when the result is
                computed.
        """
        return F.embedding(input, self.weight, self.padding_idx)
