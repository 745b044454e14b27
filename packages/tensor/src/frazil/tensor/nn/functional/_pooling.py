"""Max and average pooling, over sliding windows and adaptive ones."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ... import _native
from ..._arguments import expand, replaced
from ..._array import _elementwise as E
from ..._array._annotations import annotated
from ..._array._dtypes import inexact, widen
from ..._array._graph_cache import cached_graph
from ..._array._indexing import take_along_axis
from ..._array._manipulation import expand_dims, moveaxis
from ..._docs import shared_docs
from ..._native import Tensor
from ..._typing import Ints
from ._convolution import batched, unbatched
from ._resampling import Reader, axis_order, has_kernel, resample

_FEWEST_PLANES = 32  # They repay a table of pixels. Windows that overlap need more.

_OutputSize = int | Sequence[int | None]

_docs = shared_docs("""
    Args:
        kernel_size: The size of a window, as one integer or one for each spatial axis.
        stride: The step between windows. None means `kernel_size`.
        padding: How far windows reach past each side, which may be at most half a window.
        dilation: The spacing between the elements of a window.
        ceil_mode: Whether a last window that overhangs the end is kept.
        count_include_pad: Whether the padding counts as zeros in a mean, instead of being left out.
        output_size: The size of the result, as one integer or one for each spatial axis. None among
            those keeps that axis's size.

    Returns:
        A tensor with the same leading axes, and one element for each window.

    Raises:
        ValueError: If the shape of `input` does not fit the options.
""")
_signal_docs = shared_docs("""
    Args:
        input: Shape (N, C, L) or (C, L).
""")
_image_docs = shared_docs("""
    Args:
        input: Shape (N, C, H, W) or (C, H, W).
""")
_volume_docs = shared_docs("""
    Args:
        input: Shape (N, C, D, H, W) or (C, D, H, W).
""")


def _window(
    op: str, rank: int, kernel_size: Ints, stride: Ints | None, padding: Ints
) -> tuple[Sequence[int], Sequence[int], Sequence[int]]:
    kernel = expand(op, "kernel_size", kernel_size, rank, 1)
    return (
        kernel,
        expand(op, "stride", kernel if stride is None else stride, rank, 1),
        expand(op, "padding", padding, rank, 0),
    )


@cached_graph
def _max_pool(
    rank: int,
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
) -> Tensor:
    op = f"max_pool{rank}d"
    size, strides, pads = _window(op, rank, kernel_size, stride, padding)
    images = batched(op, x, rank)
    gaps = expand(op, "dilation", dilation, rank, 1)
    y = _native.max_pool(images, size, strides, pads, gaps, ceil_mode)
    window = {"size": size, "stride": strides, "padding": pads, "dilation": gaps}
    y = annotated(y, "maximum_pooling", images, **window, ceil_mode=ceil_mode)
    return unbatched(y, x, rank)


def places_of_maxima(
    x: Tensor, maxima: Tensor, rank: int, windows: Callable[[Tensor, Any], Tensor]
) -> Tensor:
    """Where in its image, counted in row-major order, each window has its first maximum.

    `windows` pads a tensor with a value, and puts its windows on `rank` new last axes.
    """
    numbers = _native.iota((1,) * (x.ndim - rank) + x.shape[-rank:], x.device)
    values, top = windows(x, 0), maxima.reshape(maxima.shape + (1,) * rank)
    places = E.where((values == top) | (values != values), windows(numbers, x.size), x.size)
    return places.min(axis=range(-rank, 0))


def _averaged_by_table(
    x: Tensor,
    counts: Sequence[int],
    size: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    count_include_pad: bool,
) -> Tensor:
    """Average pooling by one table of each window's pixels, which all the planes share."""
    rank = len(size)
    places: Any = 0
    inside: Any = True
    counted: Any = True
    for i, extent in enumerate(x.shape[2:]):
        taps, windows = (
            _native.iota(replaced((1,) * 2 * rank, axis, n), x.device)
            for axis, n in ((i, size[i]), (rank + i, counts[i]))
        )
        at = windows * strides[i] - pads[i] + taps
        places, inside = places * extent + at, inside & (at >= 0) & (at < extent)
        counted = counted & (at < extent + pads[i]) if count_include_pad else inside
    table = (1, math.prod(size), math.prod(counts))
    places, weights = E.where(inside, places, -1).reshape(table), inside.astype(x.dtype)
    sums = _native.resample(x.flatten(2), places, weights.reshape(table), 2)
    return sums.unflatten(2, counts) / counted.sum(axis=range(rank))


@cached_graph
def _avg_pool(
    rank: int,
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
) -> Tensor:
    op = f"avg_pool{rank}d"
    size, strides, pads = _window(op, rank, kernel_size, stride, padding)
    images = batched(op, x, rank)
    y = _native.avg_pool(images, size, strides, pads, ceil_mode, count_include_pad)
    planes = images.shape[0] * images.shape[1] * min(1, math.prod(strides) / math.prod(size))
    if planes >= _FEWEST_PLANES and x.device.type == "cpu" and has_kernel(x, math.prod(size)):
        y = _averaged_by_table(images, y.shape[2:], size, strides, pads, count_include_pad)
    window = {"size": size, "stride": strides, "padding": pads, "ceil_mode": ceil_mode}
    y = annotated(y, "average_pooling", images, **window, count_include_pad=count_include_pad)
    return unbatched(y, x, rank)


def _output_sizes(op: str, x: Tensor, rank: int, output_size: _OutputSize) -> tuple[int, ...]:
    extents = batched(op, x, rank).shape[2:]
    if 0 in extents:
        raise ValueError(f"{op}: cannot pool the empty axis of shape {x.shape}")
    if isinstance(output_size, Sequence) and len(output_size) == rank:
        output_size = [
            n if size is None else size for size, n in zip(output_size, extents, strict=True)
        ]
    return expand(op, "output_size", output_size, rank, 1)


def _longest_window(extent: int, size: int) -> int:
    return -(-(extent + size - math.gcd(extent, size)) // size)


def adaptive_windows(numbers: Tensor, extent: int, size: int) -> tuple[Tensor, Tensor]:
    """For each of these among an axis's `size` windows, a row of places, and which are its own."""
    index = numbers[:, None]
    starts, lasts = index * extent // size, ((index + 1) * extent - 1) // size
    places = starts + _native.iota((_longest_window(extent, size),), numbers.device)
    return E.minimum(places, lasts), places <= lasts


def _adaptive(
    x: Tensor, axis: int, size: int, pool: Callable[[Tensor, Tensor | None], Tensor]
) -> Tensor:
    """Splits an axis into `size` windows, which `pool` gets along a new last axis.

    A window shorter than the longest repeats its last element, and `pool` is then also told which
    places count.
    """
    extent = x.shape[axis]
    if extent % size == 0:
        return pool(moveaxis(x.unflatten(axis, (size, extent // size)), axis + 1, -1), None)
    longest = _longest_window(extent, size)

    def mix(numbers: Tensor, read: Reader) -> Tensor:
        places, inside = adaptive_windows(numbers, extent, size)
        if pool is _window_means and has_kernel(x, longest):
            sums = read.weighted(E.where(inside, places, -1).T, inside.T.astype(x.dtype))
            return sums / expand_dims(inside.sum(axis=-1), range(1, x.ndim - axis))
        windows = moveaxis(read(places), axis + 1, -1)
        return pool(windows, expand_dims(inside, range(1, x.ndim - axis)))

    return resample("adaptive pooling", x, axis, size, lambda i: i * extent / size, longest, mix)


def _window_means(windows: Tensor, inside: Tensor | None) -> Tensor:
    if inside is None:
        return windows.mean(axis=-1)
    return E.where(inside, windows, 0).sum(axis=-1) / inside.sum(axis=-1)


def _window_maxima(windows: Tensor, inside: Tensor | None) -> Tensor:
    return take_along_axis(windows, windows.argmax(axis=-1, keepdims=True))[..., 0]


@cached_graph
def adaptive_average(x: Tensor, sizes: Sequence[int]) -> Tensor:
    """Means over the last len(sizes) axes."""
    if set(sizes) == {1}:
        return x.mean(axis=range(-len(sizes), 0), keepdims=True)
    result = widen(inexact(x))
    for axis in axis_order(x, sizes):
        result = _adaptive(result, axis, sizes[axis - x.ndim], _window_means)
    return annotated(
        result.astype(inexact(x).dtype), "adaptive_pooling", x, kind="mean", sizes=sizes
    )


@cached_graph
def _adaptive_maximum(x: Tensor, sizes: Sequence[int]) -> Tensor:
    # Columns first, so that a tie sends the gradient to the first maximum in row-major order.
    result = x
    for axis in axis_order(x, sizes, last_first=True):
        result = _adaptive(result, axis, sizes[axis - x.ndim], _window_maxima)
    return annotated(result, "adaptive_pooling", x, kind="max", sizes=sizes)


@_docs
@_signal_docs
def max_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """Takes the maximum over each sliding window of signals."""
    return _max_pool(1, input, kernel_size, stride, padding, dilation, ceil_mode)


@_docs
@_signal_docs
def avg_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """Takes the mean over each sliding window of signals.

    Raises:
        TypeError: If `input` is not real floating-point.
    """
    return _avg_pool(1, input, kernel_size, stride, padding, ceil_mode, count_include_pad)


@_docs
@_signal_docs
def adaptive_avg_pool1d(input: Tensor, output_size: _OutputSize) -> Tensor:
    """Takes means over windows of signals that are chosen to give `output_size`."""
    return adaptive_average(input, _output_sizes("adaptive_avg_pool1d", input, 1, output_size))


@_docs
@_signal_docs
def adaptive_max_pool1d(input: Tensor, output_size: _OutputSize) -> Tensor:
    """Takes maxima over windows of signals that are chosen to give `output_size`."""
    return _adaptive_maximum(input, _output_sizes("adaptive_max_pool1d", input, 1, output_size))


@_docs
@_image_docs
def max_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """Takes the maximum over each sliding window of images.

    Examples:
        >>> ft.nn.functional.max_pool2d(ft.arange(16.0).reshape(1, 4, 4), 2).tolist()
        [[[5.0, 7.0], [13.0, 15.0]]]
    """
    return _max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode)


@_docs
@_image_docs
def avg_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """Takes the mean over each sliding window of images.

    Raises:
        TypeError: If `input` is not real floating-point.
    """
    return _avg_pool(2, input, kernel_size, stride, padding, ceil_mode, count_include_pad)


@_docs
@_image_docs
def adaptive_avg_pool2d(input: Tensor, output_size: _OutputSize) -> Tensor:
    """Takes means over windows of images that are chosen to give `output_size`."""
    return adaptive_average(input, _output_sizes("adaptive_avg_pool2d", input, 2, output_size))


@_docs
@_image_docs
def adaptive_max_pool2d(input: Tensor, output_size: _OutputSize) -> Tensor:
    """Takes maxima over windows of images that are chosen to give `output_size`."""
    return _adaptive_maximum(input, _output_sizes("adaptive_max_pool2d", input, 2, output_size))


@_docs
@_volume_docs
def max_pool3d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """Takes the maximum over each sliding window of volumes."""
    return _max_pool(3, input, kernel_size, stride, padding, dilation, ceil_mode)


@_docs
@_volume_docs
def avg_pool3d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """Takes the mean over each sliding window of volumes.

    Raises:
        TypeError: If `input` is not real floating-point.
    """
    return _avg_pool(3, input, kernel_size, stride, padding, ceil_mode, count_include_pad)


@_docs
@_volume_docs
def adaptive_avg_pool3d(input: Tensor, output_size: _OutputSize) -> Tensor:
    """Takes means over windows of volumes that are chosen to give `output_size`."""
    return adaptive_average(input, _output_sizes("adaptive_avg_pool3d", input, 3, output_size))


@_docs
@_volume_docs
def adaptive_max_pool3d(input: Tensor, output_size: _OutputSize) -> Tensor:
    """Takes maxima over windows of volumes that are chosen to give `output_size`."""
    return _adaptive_maximum(input, _output_sizes("adaptive_max_pool3d", input, 3, output_size))
