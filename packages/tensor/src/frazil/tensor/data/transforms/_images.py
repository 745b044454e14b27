"""The operations that differ between Pillow's images and tensors."""

import math
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

import numpy as np

from ... import _native
from ..._array import _elementwise as E
from ..._array import _padding
from ..._array._creation import asarray, ones
from ..._array._dtypes import float32, float64, iinfo, int64, widen
from ..._docs import shared_docs
from ..._native import DType, Tensor
from ...nn import functional as F
from .._randomness import current

Fill = float | Sequence[float]

call_docs = shared_docs("""
    Args:
        image: An image of Pillow's, or a tensor (..., C, H, W). All images in one tensor are
            changed alike.

    Returns:
        An image of the same kind and dtype.

    Raises:
        TypeError: If `image` is neither, or if a random transform is called under `jit` or `vmap`.
""")
option_docs = shared_docs("""
    Args:
        size: The height and width of the result, or one number for a square.
        interpolation: An `InterpolationMode`, its name, or Pillow's constant for it.
        antialias: Whether a tensor is smoothed when it shrinks, in the bilinear and bicubic modes.
            Pillow's images always are.
        fill: The colour of new pixels, as one level or one for each channel.
        padding_mode: "constant" for `fill`, or "edge", "reflect" or "symmetric" as in `ft.pad`.
        p: The probability that an image is changed.
        inplace: Whether to write the result to the given tensor, and return that.

    Raises:
        ValueError: If an option is out of range.
""")


class InterpolationMode(Enum):
    """How resizing and rotation read between pixels."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"


def draws(op: str) -> "np.random.Generator":
    if _native.is_tracing():
        raise TypeError(
            f"{op}: draws on the host, so jit or vmap would repeat one draw; "
            "apply it in the dataset, or before the call"
        )
    return current()


def is_pillow(image: Any) -> bool:
    return hasattr(image, "getbands")


def size_of(op: str, image: Any) -> tuple[int, int]:
    """Height and width, of what is checked to be an image."""
    if is_pillow(image):
        return image.height, image.width
    if not isinstance(image, Tensor):
        raise TypeError(
            f"{op}: expected a Pillow image or a tensor (..., C, H, W), got a "
            f"{type(image).__name__}; put ToTensor first"
        )
    if image.ndim < 2:
        raise ValueError(f"{op}: expected a tensor (..., C, H, W), got shape {image.shape}")
    return image.shape[-2], image.shape[-1]


def floating(x: Tensor) -> Tensor:
    if x.dtype.kind == "f":
        return widen(x)
    return x.astype(float32 if x.dtype.itemsize <= 2 else float64)


def like(y: Tensor, x: Tensor) -> Tensor:
    """A result in the dtype of the image that it came from."""
    if x.dtype.kind in "iu" and y.dtype.kind == "f":
        y = E.clip(E.round(y), iinfo(x.dtype).min, iinfo(x.dtype).max)
    elif x.dtype.kind == "b" and y.dtype.kind == "f":
        y = y >= 0.5
    return y.astype(x.dtype)


def written(image: Tensor, result: Tensor, inplace: bool) -> Tensor:
    if not inplace:
        return result
    image._write(result)
    return image


def has_16_bits(image: Any) -> bool:
    return is_pillow(image) and image.mode.startswith("I;16")


def as_16_bits(pixels: Any, image: Any) -> Any:
    """Levels of any dtype as an image in the mode of another, which fixes the byte order."""
    from PIL import Image, ImageMode

    stored = np.rint(pixels).clip(0, 2**16 - 1).astype(ImageMode.getmode(image.mode).typestr)
    result = Image.frombytes(image.mode, stored.shape[::-1], stored.tobytes())
    result.info = image.info.copy()
    return result


def _with_pillow(image: Any, operation: Callable[[Any], Any]) -> Any:
    """Several of Pillow's operations take 16-bit pixels for bytes, so they are given floats."""
    if not has_16_bits(image):
        return operation(image)
    from PIL import Image

    floats = Image.fromarray(np.asarray(image).astype(np.float32))
    return as_16_bits(np.asarray(operation(floats)), image)


def cropped(image: Any, top: int, left: int, height: int, width: int) -> Any:
    if is_pillow(image):
        return image.crop((left, top, left + width, top + height))
    return image[..., top : top + height, left : left + width]


def flipped(image: Any, vertical: bool) -> Any:
    if not is_pillow(image):
        return image[..., ::-1, :] if vertical else image[..., ::-1]
    from PIL import ImageOps

    return ImageOps.flip(image) if vertical else ImageOps.mirror(image)


def _resampling(mode: InterpolationMode) -> Any:
    from PIL import Image

    return Image.Resampling[mode.name.removesuffix("_EXACT")]


def resized(image: Any, size: tuple[int, ...], mode: InterpolationMode, antialias: bool) -> Any:
    if is_pillow(image) and image.mode == "PA":
        # Pillow would blend the indices, and drop the palette.
        result = image.resize(size[::-1], _resampling(InterpolationMode.NEAREST))
        result.putpalette(image.getpalette())
        return result
    if is_pillow(image):
        return _with_pillow(image, lambda im: im.resize(size[::-1], _resampling(mode)))
    if image.shape[-2:] == tuple(size):
        return image[...]
    planes = image.reshape(1, math.prod(image.shape[:-2]), *image.shape[-2:])
    if mode.value.startswith("nearest"):
        y = F.interpolate(planes, size, mode=mode.value)
    else:
        y = F.interpolate(floating(planes), size, mode=mode.value, antialias=antialias)
    return like(y, image).reshape(*image.shape[:-2], *size)


def _pixel_dtype(image: Any) -> DType:
    from PIL import ImageMode

    return _native.dtypes[np.dtype(ImageMode.getmode(image.mode).typestr).name]


def levels(op: str, name: str, colour: Fill, image: Any) -> np.ndarray:
    """A colour that suits the image: one level, or one for each channel, that its dtype holds."""
    found, pillow = np.asarray(colour), is_pillow(image)
    channels = len(image.getbands()) if pillow else math.prod(image.shape[-3:-2])
    # A palette is searched for a colour of three.
    counts = (1, 3) if pillow and image.mode == "P" else (1, channels)
    if found.dtype.kind not in "biuf" or found.ndim > 1 or found.size not in counts:
        raise ValueError(
            f"{op}: {name} must be a number, or one for each of {channels} channels, got {colour}"
        )
    dtype = _pixel_dtype(image) if pillow else image.dtype
    if dtype.kind in "iu":
        limits = iinfo(dtype)
        if not limits.min <= found.min() <= found.max() <= limits.max:
            raise ValueError(f"{op}: {name}={colour} is outside the range of {dtype}")
    return found.reshape(-1)


def _colour(image: Any, fill: np.ndarray) -> Any:
    """A fill as Pillow wants it: a number alone would set only the first band."""
    values = tuple(map(float if image.mode == "F" else int, fill))
    values *= len(image.getbands()) if len(values) == 1 else 1
    return values if len(values) > 1 else values[0]


def _filled(inside: Tensor, x: Tensor, fill: np.ndarray) -> Tensor:
    colour = asarray(fill, device=x.device).astype(x.dtype)
    return E.where(inside, x, colour[:, None, None] if len(colour) > 1 else colour)


def _padded_pillow(image: Any, sides: tuple[int, ...], fill: np.ndarray, mode: str) -> Any:
    from PIL import Image, ImageOps

    grown = ImageOps.expand(image, sides, _colour(image, fill))
    # It tells, for one, which colour of a palette is transparent.
    grown.info = image.info.copy()
    if mode != "constant":
        pixels = np.asarray(image)
        widths = [sides[1::2], sides[::2], (0, 0)][: pixels.ndim]
        grown.frombytes(Image.fromarray(np.pad(pixels, widths, mode)).tobytes())  # type: ignore[call-overload]
    return grown


def padded(op: str, image: Any, sides: tuple[int, ...], colour: Fill, mode: str) -> Any:
    """`sides` are left, top, right and bottom."""
    fill = levels(op, "fill", colour, image)
    if is_pillow(image):
        return _with_pillow(image, lambda im: _padded_pillow(im, sides, fill, mode))
    left, top, right, bottom = sides
    widths = [(top, bottom), (left, right)]
    y = _padding.pad(image, [(0, 0)] * (image.ndim - 2) + widths, mode)
    if mode != "constant" or not np.any(fill):
        return y
    inside = ones(image.shape[-2:], dtype=_native.dtypes["bool"], device=y.device)
    return _filled(_padding.pad(inside, widths, constant_values=False), y, fill)


def rotated(image: Any, degrees: float, mode: InterpolationMode, colour: Fill) -> Any:
    """Anticlockwise about the centre, within the same frame."""
    fill = levels("RandomRotation", "fill", colour, image)
    if is_pillow(image):
        return _with_pillow(
            image, lambda im: im.rotate(degrees, _resampling(mode), fillcolor=_colour(im, fill))
        )
    height, width = image.shape[-2:]
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    down = _native.iota((height, 1), image.device).astype(float32) - (height - 1) / 2
    across = _native.iota((width,), image.device).astype(float32) - (width - 1) / 2
    rows, columns = down * cos + across * sin, across * cos - down * sin
    inside = (abs(rows) <= height / 2) & (abs(columns) <= width / 2)
    rows, columns = rows + (height - 1) / 2, columns + (width - 1) / 2

    def at(row: Tensor, column: Tensor) -> Any:
        row, column = E.clip(row, 0, height - 1), E.clip(column, 0, width - 1)
        return image[..., row.astype(int64), column.astype(int64)]

    if mode is not InterpolationMode.BILINEAR:
        # A quarter turn can put every pixel on a tie, and rounding to even would drop half.
        return _filled(inside, at(E.floor(rows + 0.5), E.floor(columns + 0.5)), fill)
    top, left = E.floor(rows), E.floor(columns)
    corners = [
        floating(at(row, column)) * (1 - abs(rows - row)) * (1 - abs(columns - column))
        for row in (top, top + 1)
        for column in (left, left + 1)
    ]
    return _filled(inside, like(sum(corners[1:], corners[0]), image), fill)
