"""Padding and resizing of images and signals."""

import math
from collections.abc import Sequence

import numpy as np

from ... import _padding
from ..._arguments import as_ints, check_tabulated, check_taps, expand, one_of
from ..._creation import asarray
from ..._dtypes import widen
from ..._indexing import take
from ..._manipulation import expand_dims, narrow
from ..._native import Tensor
from ..._typing import Ints
from ._pooling import adaptive_average

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
# The number of spatial axes that each interpolating mode takes.
_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Pads by (before, after) pairs that start from the last axis. Negative amounts crop."""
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
    return result


# Inside `pad`, PyTorch's name for the argument hides the function.
_pad = pad


def _cubic(distance: np.ndarray, a: float) -> np.ndarray:
    """Keys' cubic convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def _taps(
    extent: int, size: int, scale: float, cubic: bool, align_corners: bool, antialias: bool
) -> tuple[np.ndarray, np.ndarray]:
    """For each output position, the input positions that it mixes and their weights."""
    if align_corners:
        scale = (extent - 1) / (size - 1) if size > 1 else 0.0
    offset = 0.0 if align_corners and not antialias else 0.5
    stretch = max(scale, 1.0) if antialias else 1.0
    reach = math.ceil((2 if cubic else 1) * stretch)
    check_tabulated("interpolate", extent, size)
    check_taps("interpolate", size, 2 * reach)
    centres = (np.arange(size)[:, None] + offset) * scale - offset
    places = np.floor(centres).astype(np.int64) + np.arange(1 - reach, reach + 1)
    distance = np.abs(places - centres) / stretch
    # The antialiased filters are Pillow's, which drop what lies outside instead of clamping.
    weights = (
        _cubic(distance, -0.5 if antialias else -0.75) if cubic else np.maximum(1 - distance, 0)
    )
    if antialias:
        weights = weights * ((places >= 0) & (places < extent))
        weights /= weights.sum(axis=1, keepdims=True)
    return places.clip(0, extent - 1), weights


def _targets(
    x: Tensor, size: Ints | None, scale_factor: float | Sequence[float] | None, recompute: bool
) -> tuple[tuple[int, ...], list[float]]:
    """The new sizes, and the input distance between neighbouring outputs."""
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
    sizes = expand("interpolate", "the output size", size, len(extents), 1)
    if factors and not recompute:
        return sizes, [1 / f for f in factors]
    return sizes, [n / m for n, m in zip(extents, sizes, strict=True)]


def interpolate(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the axes after (N, C), one at a time.

    The modes are nearest, nearest-exact, area, linear, bilinear, bicubic and trilinear.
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
    sizes, scales = _targets(input, size, scale_factor, bool(recompute_scale_factor))
    if mode == "area":
        return adaptive_average(input, sizes)
    x = widen(input) if mode in _RANKS else input
    for axis, (count, scale) in enumerate(zip(sizes, scales, strict=True), 2):
        extent = x.shape[axis]
        if count == extent and mode not in ("bicubic", "nearest-exact") and not antialias:
            continue  # As in PyTorch, even if the scale factor is not quite 1.
        if mode in _RANKS:
            places, weights = _taps(
                extent, count, scale, mode == "bicubic", bool(align_corners), antialias
            )
            factors = expand_dims(
                asarray(weights, dtype=x.dtype, device=x.device), range(2, x.ndim - axis + 1)
            )
            x = (take(x, places, axis=axis) * factors).sum(axis=axis + 1)
        elif count % extent == 0 and scale == extent / count:
            x = _padding.repeat(x, count // extent, axis=axis)
        else:
            check_tabulated("interpolate", extent, count)
            # In float32, so that a position on a boundary falls on the same side as in PyTorch.
            centres = np.arange(count, dtype=np.float32) + np.float32(
                0.5 if mode == "nearest-exact" else 0
            )
            x = take(
                x, np.minimum((centres * np.float32(scale)).astype(np.int64), extent - 1), axis=axis
            )
    return x.astype(input.dtype)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """(..., C * r * r, H, W) to (..., C, H * r, W * r)."""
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
    """The inverse of `pixel_shuffle`."""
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
