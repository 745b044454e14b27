"""Padding and resizing of images and signals."""

import functools
import math
from collections.abc import Sequence

from ... import _native
from ..._arguments import as_ints, expand, one_of
from ..._array import _elementwise as E
from ..._array import _padding
from ..._array._annotations import annotated
from ..._array._creation import ones
from ..._array._dtypes import float32, float64, int64, widen
from ..._array._graph_cache import cached_graph
from ..._array._manipulation import expand_dims, narrow, unstack
from ..._native import Tensor
from ..._typing import Ints
from ._pooling import adaptive_average
from ._resampling import Reader, axis_order, cubic_kernel, has_kernel, resample

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
# The number of spatial axes that each interpolating mode takes.
_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


@cached_graph
def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Pads the last axes of a tensor, with amounts in PyTorch's order.

    Args:
        input: The tensor.
        pad: How many elements to add before and after the last axis, then before and after the one
            before it, and so on. A negative amount crops.
        mode: "constant", "reflect", "replicate" or "circular".
        value: The number to add in mode "constant". None means 0.

    Returns:
        A tensor of the same dtype.

    Raises:
        ValueError: If the amounts are not pairs, are too many or crop more than there is, if the
            mode is unknown, or if it takes no `value`.

    Examples:
        >>> ft.nn.functional.pad(ft.ones((2, 2)), (1, 0)).tolist()
        [[0.0, 1.0, 1.0], [0.0, 1.0, 1.0]]
    """
    one_of("pad", "mode", mode, _PAD_MODES)
    amounts = as_ints(pad)
    if len(amounts) % 2 or len(amounts) > 2 * input.ndim:
        raise ValueError(
            f"pad: needs a pair of amounts for each of up to {input.ndim} axes, got {pad}"
        )
    if value and mode != "constant":
        raise ValueError(f"pad: value={value} needs mode='constant', got {mode!r}")
    pairs = [(0, 0)] * (input.ndim - len(amounts) // 2) + list(
        zip(amounts[-2::-2], amounts[::-2], strict=True)
    )
    if mode == "circular" and min(amounts, default=0) < 0:
        # PyTorch wraps what is left after cropping, though it reflects what was there before.
        cropped = _pad(input, [min(n, 0) for n in amounts])
        return _pad(cropped, [max(n, 0) for n in amounts], mode)
    grown = [(max(before, 0), max(after, 0)) for before, after in pairs]
    result = _padding.pad(input, grown, _PAD_MODES[mode], constant_values=value or 0)
    for axis, (before, after) in enumerate(pairs):
        size = input.shape[axis] + before + after
        if size < 0:
            raise ValueError(f"pad: {pad} crops more than axis {axis} of shape {input.shape} has")
        if min(before, after) < 0:
            result = narrow(result, axis, max(-before, 0), size)
    return (
        annotated(result, "padding", input, pairs=pairs, value=value or 0)
        if mode == "constant"
        else result
    )


# Inside `pad`, PyTorch's name for the argument hides the function.
_pad = pad


def _filtered(
    x: Tensor,
    axis: int,
    count: int,
    scale: float,
    cubic: bool,
    align_corners: bool,
    antialias: bool,
) -> Tensor:
    """Linear or cubic interpolation along one axis."""
    extent = x.shape[axis]
    if align_corners:
        scale = (extent - 1) / (count - 1) if count > 1 else 0.0
    offset = 0.0 if align_corners and not antialias else 0.5
    stretch = max(scale, 1.0) if antialias else 1.0
    reach = math.ceil((2 if cubic else 1) * stretch)
    # The antialiased filters are Pillow's, which drop what lies outside instead of clamping.
    taps = min(2 * reach, extent) if antialias else 2 * reach

    def mix(numbers: Tensor, read: Reader) -> Tensor:
        centres = (numbers.astype(float64) + offset) * scale - offset
        starts = E.floor(centres).astype(int64) + (1 - reach)
        if antialias:
            starts = E.clip(starts, 0, extent - taps)
        places = starts + _native.iota((taps, 1), x.device)
        distance = abs(places - centres) / stretch
        weights = (
            cubic_kernel(distance, -0.5 if antialias else -0.75)
            if cubic
            else E.maximum(1 - distance, 0)
        )
        weights = weights.astype(x.dtype)
        if not antialias:
            places = E.minimum(E.maximum(places, 0), extent - 1)
        # With antialiasing, a NaN or an infinity outside the filter must not reach the result.
        if has_kernel(x, taps):
            if antialias:
                places, weights = E.where(weights == 0, -1, places), weights / weights.sum(0)
            return read.weighted(places, weights)
        weights = expand_dims(weights, range(2, x.ndim - axis + 1))
        if not antialias:
            terms = read(places)
            return functools.reduce(
                E.add, map(E.multiply, unstack(terms, axis=axis), unstack(weights))
            )
        terms = E.where(weights == 0, 0, read(places)) * (weights / weights.sum(0))
        return terms.sum(axis=axis)

    return resample("interpolate", x, axis, count, lambda i: i * scale, taps, mix)


def _nearest(x: Tensor, axis: int, count: int, scale: float, offset: float) -> Tensor:
    extent = x.shape[axis]
    if count == extent and scale == 1:
        return x
    if count % extent == 0 and scale == extent / count:
        return _padding.repeat(x, count // extent, axis=axis)
    # In float32 a position on a boundary falls on the same side as in PyTorch. It cannot hold the
    # positions of a longer axis.
    dtype = float32 if max(extent, count) <= 2**23 else float64

    def mix(numbers: Tensor, read: Reader) -> Tensor:
        places = ((numbers.astype(dtype) + offset) * scale).astype(int64)
        places = E.minimum(places, extent - 1)
        if has_kernel(x, 1):  # Its gradient needs no array of zeros to add to.
            return read.weighted(
                places[None], ones((1, len(places)), dtype=x.dtype, device=x.device)
            )
        return read(places)

    return resample("interpolate", x, axis, count, lambda i: i * scale, 1, mix)


def _targets(
    x: Tensor, size: Ints | None, scale_factor: float | Sequence[float] | None
) -> tuple[tuple[int, ...], list[float]]:
    """The new sizes, and the scale factors if they were given."""
    extents = x.shape[2:]
    if (size is None) == (scale_factor is None):
        raise ValueError(
            f"interpolate: give one of size and scale_factor, got {size} and {scale_factor}"
        )
    factors = []
    if scale_factor is not None:
        factors = (
            list(scale_factor)
            if isinstance(scale_factor, Sequence)
            else [scale_factor] * len(extents)
        )
        if len(factors) != len(extents):
            raise ValueError(
                f"interpolate: shape {x.shape} needs {len(extents)} scale factors, "
                f"got {scale_factor}"
            )
        size = [math.floor(n * f) for n, f in zip(extents, factors, strict=True)]
    return expand("interpolate", "the output size", size, len(extents), 1), factors


@cached_graph
def interpolate(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes signals, images or volumes.

    Args:
        input: Shape (N, C, ...). The axes after the channels are resized.
        size: The new size of each axis after the channels, or one for all. Give this or
            `scale_factor`.
        scale_factor: The factor on each of those axes, or one for all. The new sizes are rounded
            down.
        mode: "nearest", "nearest-exact" or "area" for any number of axes; "linear" for one,
            "bilinear" or "bicubic" for two, and "trilinear" for three.
        align_corners: In the linear and cubic modes, whether the centres of the outermost pixels
            stay in place, instead of their outer edges.
        recompute_scale_factor: Whether positions follow from the rounded sizes, instead of from
            `scale_factor`.
        antialias: In the linear and cubic modes, whether the filter widens when shrinking, as
            Pillow's does.

    Returns:
        A tensor of the same dtype, with the new sizes.

    Raises:
        ValueError: If the shape or an option does not suit the mode, or not exactly one of `size`
            and `scale_factor` is given.
        TypeError: If `input` is not floating-point, except in the nearest modes.

    Examples:
        >>> ft.nn.functional.interpolate(ft.asarray([[[1.0, 2.0]]]), scale_factor=2).tolist()
        [[[1.0, 1.0, 2.0, 2.0]]]
    """
    one_of("interpolate", "mode", mode, ("nearest", "nearest-exact", "area", *_RANKS))
    if input.ndim < 3 or input.ndim - 2 != _RANKS.get(mode, input.ndim - 2) or 0 in input.shape[2:]:
        raise ValueError(
            f"interpolate: mode {mode!r} needs (N, C) and {_RANKS.get(mode, 'one or more')} axes "
            f"that are not empty, got shape {input.shape}"
        )
    if mode not in _RANKS and (align_corners is not None or antialias):
        raise ValueError(
            f"interpolate: align_corners and antialias are for the modes {tuple(_RANKS)}, "
            f"got {mode!r}"
        )
    if not mode.startswith("nearest") and input.dtype.kind != "f":
        raise TypeError(
            f"interpolate: mode {mode!r} needs floating point, got {input.dtype}; use astype"
        )
    sizes, factors = _targets(input, size, scale_factor)
    if mode == "area":
        return adaptive_average(input, sizes)
    x = widen(input) if mode in _RANKS else input
    # Reading along the last axis costs most, so it is done on the smaller image.
    for axis in axis_order(x, sizes, last_first=math.prod(sizes) > math.prod(x.shape[2:])):
        count, extent = sizes[axis - 2], x.shape[axis]
        # The input distance between neighbouring outputs.
        scale = 1 / factors[axis - 2] if factors and not recompute_scale_factor else extent / count
        if mode not in _RANKS:
            # PyTorch ignores the factor where an axis of a small image keeps or doubles its size.
            small = mode == "nearest" and len(sizes) == 2 and sum(sizes) <= 128
            scale = extent / count if small and count in (extent, 2 * extent) else scale
            x = _nearest(x, axis, count, scale, 0.5 if mode == "nearest-exact" else 0.0)
        # As in PyTorch, an axis that keeps its size stays, even if the factor is not quite 1.
        elif count != extent or (mode == "bicubic" and not antialias):
            x = _filtered(x, axis, count, scale, mode == "bicubic", bool(align_corners), antialias)
    return annotated(
        x.astype(input.dtype),
        "interpolate",
        input,
        mode=mode,
        sizes=sizes,
        factors=factors,
        recompute=bool(recompute_scale_factor),
        align_corners=bool(align_corners),
        antialias=bool(antialias),
    )


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Rearranges channels into blocks of pixels, which raises the resolution.

    Args:
        input: Shape `(..., C * r * r, H, W)`.
        upscale_factor: The factor r on the height and width.

    Returns:
        A tensor of shape `(..., C, H * r, W * r)`.

    Raises:
        ValueError: If the number of channels is not a multiple of `r * r`.
    """
    r = upscale_factor
    if input.ndim < 3 or r < 1 or input.shape[-3] % (r * r):
        raise ValueError(
            f"pixel_shuffle: needs (..., C * {r} * {r}, H, W), got shape {input.shape}"
        )
    *batch, channels, height, width = input.shape
    planes = math.prod(batch) * channels // (r * r)
    blocks = input.reshape(planes, r, r, height, width).transpose(0, 3, 1, 4, 2)
    return blocks.reshape(*batch, channels // (r * r), height * r, width * r)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """Rearranges blocks of pixels into channels, which undoes `pixel_shuffle`.

    Args:
        input: Shape `(..., C, H * r, W * r)`.
        downscale_factor: The divisor r of the height and width.

    Returns:
        A tensor of shape `(..., C * r * r, H, W)`.

    Raises:
        ValueError: If the height or width is not a multiple of r.
    """
    r = downscale_factor
    if input.ndim < 3 or r < 1 or input.shape[-2] % r or input.shape[-1] % r:
        raise ValueError(
            f"pixel_unshuffle: needs (..., C, H * {r}, W * {r}), got shape {input.shape}"
        )
    *batch, channels, height, width = input.shape
    blocks = input.reshape(math.prod(batch) * channels, height // r, r, width // r, r)
    return blocks.transpose(0, 2, 4, 1, 3).reshape(
        *batch, channels * r * r, height // r, width // r
    )
