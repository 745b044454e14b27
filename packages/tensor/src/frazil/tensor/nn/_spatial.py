"""Pooling, padding, resizing and reshaping as modules."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar

from .._arguments import expand
from .._array._creation import asarray
from .._docs import shared_docs
from .._native import Tensor
from .._typing import Ints
from . import functional as F
from ._layer import Unary, applies, layer
from ._module import Module

_pad_docs = shared_docs("""
    Args:
        padding: One amount for all sides, or (left, right, top, bottom). A negative amount crops.
""")


class Identity(Module):
    """Returns its input. It stands in for a layer that is left out.

    Args:
        *args: Ignored.
        **kwargs: Ignored.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Tensor) -> Tensor:
        """Does nothing.

        Args:
            input: Any value.

        Returns:
            The same object.
        """
        return input


@layer
class Flatten(Module):
    """Merges neighbouring axes into one; by default all but the batch.

    Args:
        start_dim: The first axis to merge.
        end_dim: The last axis to merge, which is included.
    """

    start_dim: int = 1
    end_dim: int = -1

    def forward(self, input: Tensor) -> Tensor:
        """Merges the axes.

        Args:
            input: The tensor.

        Returns:
            The same elements, in the new shape.

        Raises:
            ValueError: If an axis is out of range.
        """
        return asarray(input).flatten(self.start_dim, self.end_dim)


@layer
class Unflatten(Module):
    """Splits one axis into several.

    Args:
        dim: The axis to split.
        unflattened_size: The sizes of the new axes, of which one may be -1.
    """

    dim: int
    unflattened_size: Sequence[int]

    def forward(self, input: Tensor) -> Tensor:
        """Splits the axis.

        Args:
            input: The tensor.

        Returns:
            The same elements, in the new shape.

        Raises:
            ValueError: If the sizes do not multiply to that of the axis.
        """
        return asarray(input).unflatten(self.dim, self.unflattened_size)


@layer
class _MaxPool(Unary):
    kernel_size: Ints
    stride: Ints | None = None
    padding: Ints = 0
    dilation: Ints = 1
    _: KW_ONLY
    ceil_mode: bool = False


@layer
class _AvgPool(Unary):
    kernel_size: Ints
    stride: Ints | None = None
    padding: Ints = 0
    ceil_mode: bool = False
    count_include_pad: bool = True


@layer
class _AdaptivePool(Unary):
    output_size: int | Sequence[int | None]


@applies(F.max_pool1d)
class MaxPool1d(_MaxPool):
    """The maximum over each window of (N, C, L)."""


@applies(F.avg_pool1d)
class AvgPool1d(_AvgPool):
    """The mean over each window of (N, C, L)."""


@applies(F.adaptive_avg_pool1d)
class AdaptiveAvgPool1d(_AdaptivePool):
    """The mean over windows of (N, C, L) chosen to give output_size."""


@applies(F.adaptive_max_pool1d)
class AdaptiveMaxPool1d(_AdaptivePool):
    """The maximum over windows of (N, C, L) chosen to give output_size."""


@applies(F.max_pool2d)
class MaxPool2d(_MaxPool):
    """The maximum over each window of (N, C, H, W)."""


@applies(F.avg_pool2d)
class AvgPool2d(_AvgPool):
    """The mean over each window of (N, C, H, W)."""


@applies(F.adaptive_avg_pool2d)
class AdaptiveAvgPool2d(_AdaptivePool):
    """The mean over windows of (N, C, H, W) chosen to give output_size."""


@applies(F.adaptive_max_pool2d)
class AdaptiveMaxPool2d(_AdaptivePool):
    """The maximum over windows of (N, C, H, W) chosen to give output_size."""


@applies(F.max_pool3d)
class MaxPool3d(_MaxPool):
    """The maximum over each window of (N, C, D, H, W)."""


@applies(F.avg_pool3d)
class AvgPool3d(_AvgPool):
    """The mean over each window of (N, C, D, H, W)."""


@applies(F.adaptive_avg_pool3d)
class AdaptiveAvgPool3d(_AdaptivePool):
    """The mean over windows of (N, C, D, H, W) chosen to give output_size."""


@applies(F.adaptive_max_pool3d)
class AdaptiveMaxPool3d(_AdaptivePool):
    """The maximum over windows of (N, C, D, H, W) chosen to give output_size."""


@applies(F.unfold)
class Unfold(Unary):
    """Lays the windows of (N, C, H, W) out as columns."""

    kernel_size: Ints
    dilation: Ints = 1
    padding: Ints = 0
    stride: Ints = 1


@applies(F.fold)
class Fold(Unary):
    """Adds columns back into the windows of an image."""

    output_size: Ints
    kernel_size: Ints
    dilation: Ints = 1
    padding: Ints = 0
    stride: Ints = 1


@applies(F.interpolate)
class Upsample(Unary):
    """Resizes the axes after the channels."""

    size: Ints | None = None
    scale_factor: float | Sequence[float] | None = None
    mode: str = "nearest"
    align_corners: bool | None = None


@applies(F.pixel_shuffle)
class PixelShuffle(Unary):
    """Rearranges channels into blocks of pixels, which raises the resolution."""

    upscale_factor: int


@applies(F.pixel_unshuffle)
class PixelUnshuffle(Unary):
    """Rearranges blocks of pixels into channels, which lowers the resolution."""

    downscale_factor: int


@layer
class _Pad2d(Module):
    _mode: ClassVar[str]
    padding: Ints

    def forward(self, input: Tensor) -> Tensor:
        """Pads the last two axes.

        Args:
            input: Shape (..., H, W).

        Returns:
            A tensor of shape `(..., top + H + bottom, left + W + right)`.

        Raises:
            ValueError: If `padding` is neither one amount nor four, or crops more than there is.
        """
        return F.pad(input, expand(type(self).__name__, "padding", self.padding, 4), self._mode)


@_pad_docs
class ZeroPad2d(_Pad2d):
    """Pads images with zeros."""

    _mode = "constant"


@_pad_docs
class ReflectionPad2d(_Pad2d):
    """Pads images with their mirror image."""

    _mode = "reflect"


@_pad_docs
class ReplicationPad2d(_Pad2d):
    """Pads images by repeating their outermost pixels."""

    _mode = "replicate"
