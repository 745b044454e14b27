"""Pooling, padding, resizing and reshaping as modules."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

from .._arguments import expand
from .._native import Tensor
from .._typing import Ints
from . import functional as F
from ._module import Module, layer


class Identity(Module):
    """Returns its input. Any constructor arguments are ignored."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Tensor) -> Tensor:
        return input


@layer
class Flatten(Module):
    """Merges the axes from start_dim to end_dim, both included."""

    start_dim: int = 1
    end_dim: int = -1

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)


@layer
class Unflatten(Module):
    """Splits one axis into several."""

    dim: int
    unflattened_size: Sequence[int]

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)


@layer
class MaxPool1d(Module):
    """The maximum over each window of (N, C, L)."""

    kernel_size: Ints
    stride: Ints | None = None
    padding: Ints = 0
    dilation: Ints = 1
    _: KW_ONLY
    ceil_mode: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.max_pool1d(
            input,
            kernel_size=self.kernel_size,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            ceil_mode=self.ceil_mode,
        )


@layer
class AvgPool1d(Module):
    """The mean over each window of (N, C, L)."""

    kernel_size: Ints
    stride: Ints | None = None
    padding: Ints = 0
    ceil_mode: bool = False
    count_include_pad: bool = True

    def forward(self, input: Tensor) -> Tensor:
        return F.avg_pool1d(
            input,
            kernel_size=self.kernel_size,
            stride=self.stride,
            padding=self.padding,
            ceil_mode=self.ceil_mode,
            count_include_pad=self.count_include_pad,
        )


@layer
class AdaptiveAvgPool1d(Module):
    """The mean over windows of (N, C, L) chosen to give output_size."""

    output_size: int | Sequence[int | None]

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool1d(input, output_size=self.output_size)


@layer
class AdaptiveMaxPool1d(Module):
    """The maximum over windows of (N, C, L) chosen to give output_size."""

    output_size: int | Sequence[int | None]

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_max_pool1d(input, output_size=self.output_size)


@layer
class MaxPool2d(Module):
    """The maximum over each window of (N, C, H, W)."""

    kernel_size: Ints
    stride: Ints | None = None
    padding: Ints = 0
    dilation: Ints = 1
    _: KW_ONLY
    ceil_mode: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.max_pool2d(
            input,
            kernel_size=self.kernel_size,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            ceil_mode=self.ceil_mode,
        )


@layer
class AvgPool2d(Module):
    """The mean over each window of (N, C, H, W)."""

    kernel_size: Ints
    stride: Ints | None = None
    padding: Ints = 0
    ceil_mode: bool = False
    count_include_pad: bool = True

    def forward(self, input: Tensor) -> Tensor:
        return F.avg_pool2d(
            input,
            kernel_size=self.kernel_size,
            stride=self.stride,
            padding=self.padding,
            ceil_mode=self.ceil_mode,
            count_include_pad=self.count_include_pad,
        )


@layer
class AdaptiveAvgPool2d(Module):
    """The mean over windows of (N, C, H, W) chosen to give output_size."""

    output_size: int | Sequence[int | None]

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(input, output_size=self.output_size)


@layer
class AdaptiveMaxPool2d(Module):
    """The maximum over windows of (N, C, H, W) chosen to give output_size."""

    output_size: int | Sequence[int | None]

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_max_pool2d(input, output_size=self.output_size)


@layer
class Unfold(Module):
    """Lays the windows of (N, C, H, W) out as columns."""

    kernel_size: Ints
    dilation: Ints = 1
    padding: Ints = 0
    stride: Ints = 1

    def forward(self, input: Tensor) -> Tensor:
        return F.unfold(
            input,
            kernel_size=self.kernel_size,
            dilation=self.dilation,
            padding=self.padding,
            stride=self.stride,
        )


@layer
class Fold(Module):
    """Adds columns back into the windows of an image."""

    output_size: Ints
    kernel_size: Ints
    dilation: Ints = 1
    padding: Ints = 0
    stride: Ints = 1

    def forward(self, input: Tensor) -> Tensor:
        return F.fold(
            input,
            output_size=self.output_size,
            kernel_size=self.kernel_size,
            dilation=self.dilation,
            padding=self.padding,
            stride=self.stride,
        )


@layer
class Upsample(Module):
    """Resizes the axes after the channels."""

    size: Ints | None = None
    scale_factor: float | Sequence[float] | None = None
    mode: str = "nearest"
    align_corners: bool | None = None

    def forward(self, input: Tensor) -> Tensor:
        return F.interpolate(
            input,
            size=self.size,
            scale_factor=self.scale_factor,
            mode=self.mode,
            align_corners=self.align_corners,
        )


@layer
class PixelShuffle(Module):
    """Trades channels for resolution."""

    upscale_factor: int

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_shuffle(input, upscale_factor=self.upscale_factor)


@layer
class PixelUnshuffle(Module):
    """Trades resolution for channels."""

    downscale_factor: int

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_unshuffle(input, downscale_factor=self.downscale_factor)


@layer
class ZeroPad2d(Module):
    """Pads images (left, right, top, bottom) with zeros."""

    padding: Ints

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, expand("ZeroPad2d", "padding", self.padding, 4), "constant")


@layer
class ReflectionPad2d(Module):
    """Pads images (left, right, top, bottom) with their mirror image."""

    padding: Ints

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, expand("ReflectionPad2d", "padding", self.padding, 4), "reflect")


@layer
class ReplicationPad2d(Module):
    """Pads images (left, right, top, bottom) with their edge values."""

    padding: Ints

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, expand("ReplicationPad2d", "padding", self.padding, 4), "replicate")
