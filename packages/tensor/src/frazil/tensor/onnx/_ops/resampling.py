"""Resize, an axis at a time, and sampling by grids."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from ... import _native
from ..._arguments import normalize_axes
from ..._array import _elementwise as E
from ..._array._dtypes import float32, float64, iinfo, int64, widen
from ..._array._manipulation import expand_dims
from ..._array._padding import repeat
from ..._native import DType, Tensor
from ...nn import functional as F
from ...nn.functional._grid import mapped_pixels
from ...nn.functional._resampling import Reader, axis_order, cubic_kernel, resample
from .registry import op

_Transformation = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
_Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
_ROUND: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda x: E.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: E.floor(x + 0.5),
    "floor": E.floor,
    "ceil": E.ceil,
}


class _Axis(NamedTuple):
    """One axis of a Resize. `length` is the new `size` before rounding."""

    number: int
    n: int
    size: int
    length: float
    scale: float
    how: str
    roi: tuple[float, float]

    def sources(self, i: Any) -> Any:
        """Where in the input these outputs lie."""
        _, n, count, length, scale, how, roi = self
        match how:
            case "asymmetric":
                return i / scale
            case "tf_half_pixel_for_nn":
                return (i + 0.5) / scale
            case "align_corners":
                return i * (n - 1) / (count - 1) if count > 1 else i
            case "tf_crop_and_resize" if count > 1:
                return roi[0] * (n - 1) + i * (roi[1] - roi[0]) * (n - 1) / (count - 1)
            case "tf_crop_and_resize":
                return i + (roi[0] + roi[1]) * (n - 1) / 2
            case "pytorch_half_pixel" if count == 1:
                return i
            case "half_pixel_symmetric":
                return (i + 0.5) / scale - 0.5 + n / 2 * (1 - count / length)
        return (i + 0.5) / scale - 0.5

    @property
    def precision(self) -> DType:
        """float32 decides on which side of a boundary other runtimes put a position."""
        return float32 if max(self.n, self.size) <= 2**23 else float64


def _nearest(x: Tensor, axis: _Axis, rounding: str) -> Tensor:
    def places(numbers: Tensor) -> Tensor:
        centres = axis.sources(numbers.astype(axis.precision))
        return E.clip(_ROUND[rounding](centres).astype(int64), 0, axis.n - 1)

    factor, rest = divmod(axis.size, axis.n)
    repeats = (axis.how, rounding) == ("asymmetric", "floor") or (
        axis.how.endswith(("half_pixel", "_symmetric")) and rounding.startswith("round")
    )
    if repeats and not rest and factor == axis.scale:
        return repeat(x, factor, axis=axis.number)
    return resample(
        "onnx: Resize", x, axis.number, axis.size, axis.sources, 1, lambda i, at: at(places(i))
    )


def _filtered(x: Tensor, axis: _Axis, a: float | None, antialias: int, exclude: int) -> Tensor:
    """Linear interpolation, or cubic with the coefficient `a`."""
    stretch = max(1 / axis.scale, 1.0) if antialias else 1.0
    reach = math.ceil((1 if a is None else 2) * stretch)

    def mix(numbers: Tensor, read: Reader) -> Tensor:
        centres = axis.sources(numbers[:, None].astype(float64))
        places = E.floor(centres).astype(int64) + (1 - reach) + _native.iota((2 * reach,), x.device)
        distance = abs(places - centres) / stretch
        weights = E.maximum(1 - distance, 0) if a is None else cubic_kernel(distance, a)
        if exclude:
            weights = E.where((places >= 0) & (places < axis.n), weights, 0)
        total = weights.sum(axis=1, keepdims=True)
        weights = _along((weights / E.where(total == 0, 1, total)).astype(x.dtype), x, axis.number)
        taps = read(E.clip(places, 0, axis.n - 1))
        # A NaN or an infinity outside the filter must not reach the result.
        taps = E.where(weights == 0, 0, taps) if antialias else taps
        return (taps * weights).sum(axis=axis.number + 1)

    return resample("onnx: Resize", x, axis.number, axis.size, axis.sources, 2 * reach, mix)


def _along(values: Tensor, x: Tensor, axis: int) -> Tensor:
    return expand_dims(values, range(-(x.ndim - axis - 1), 0))


def _like(y: Tensor, x: Tensor) -> Tensor:
    if x.dtype.kind in "iu" and y.dtype.kind == "f":
        y = E.clip(E.round(y), iinfo(x.dtype).min, iinfo(x.dtype).max)
    return y.astype(x.dtype)


def _floating(x: Tensor) -> Tensor:
    return widen(x) if x.dtype.kind == "f" else x.astype(float32)


@op("Resize", since=11, host="roi scales sizes")
def resize(
    x: Tensor,
    roi: list[float] | None = None,
    scales: list[float] | None = None,
    sizes: list[int] | None = None,
    *,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: _Transformation,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"],
    nearest_mode: _Rounding,
) -> Tensor:
    how, chosen = coordinate_transformation_mode, normalize_axes("Resize", axes, x.ndim)
    extents = [x.shape[axis] for axis in chosen]
    if len(sizes or scales or ()) != len(chosen) or (sizes and scales):
        raise ValueError(
            f"onnx: Resize needs {len(chosen)} scales or sizes, got {scales} and {sizes}"
        )
    lengths: list[float]
    if sizes and keep_aspect_ratio_policy == "stretch":
        scales = [m / n if n else 1.0 for m, n in zip(sizes, extents, strict=True)]
        lengths = list(sizes)
    elif sizes:
        pick = min if keep_aspect_ratio_policy == "not_larger" else max
        scales = [pick(m / n for m, n in zip(sizes, extents, strict=True))] * len(chosen)
        lengths = [scales[0] * n for n in extents]
        sizes = [math.floor(length + 0.5) for length in lengths]
    else:
        assert scales is not None
        # In float32, as the scales are: 10 * 0.7 is then 7.
        lengths = [float(np.float32(s) * n) for s, n in zip(scales, extents, strict=True)]
        sizes = [int(length) for length in lengths]

    shape, changed = list(x.shape), {}
    for i, (number, n, size, scale) in enumerate(zip(chosen, extents, sizes, scales, strict=True)):
        crop = (roi[i], roi[len(chosen) + i]) if roi and how == "tf_crop_and_resize" else (0, 1)
        shape[number] = size
        if size != n or scale != 1 or crop != (0, 1):
            changed[number] = _Axis(number, n, size, lengths[i], scale, how, crop)
    if 0 in shape:
        return _native.full(shape, 0, x.dtype, x.device)
    if not x.size:
        raise ValueError(f"onnx: Resize cannot fill the shape {tuple(shape)} from {x.shape}")

    y, outside = x if mode == "nearest" else _floating(x), []
    for axis in (changed[number] for number in axis_order(x, shape) if number in changed):
        if mode == "nearest":
            y = _nearest(y, axis, nearest_mode)
        else:
            a = cubic_coeff_a if mode == "cubic" else None
            y = _filtered(y, axis, a, antialias, exclude_outside)
        if how == "tf_crop_and_resize":
            precision = axis.precision if mode == "nearest" else float64
            centres = axis.sources(_native.iota((axis.size,), x.device).astype(precision))
            outside.append(_along((centres < 0) | (centres > axis.n - 1), x, axis.number))
    for mask in outside:
        y = E.where(
            mask, extrapolation_value if y.dtype.kind == "f" else int(extrapolation_value), y
        )
    return _like(y, x)


@op("Upsample", host="scales")
@op("Resize", host="scales")
def upsample(x: Tensor, scales: list[float], *, mode: Literal["nearest", "linear"]) -> Tensor:
    """Before opset 11 the standard left the sampling open. This is what onnxruntime does."""
    if len(scales) != x.ndim:
        raise ValueError(f"onnx: resizing shape {x.shape} needs {x.ndim} scales, got {scales}")
    for axis, scale in enumerate(scales):
        x = resize(
            x,
            scales=[scale],
            axes=[axis],
            coordinate_transformation_mode="asymmetric",
            mode=mode,
            nearest_mode="ceil" if scale < 1 else "floor",
        )
    return x


@op("AffineGrid", host="size")
def affine_grid(theta: Tensor, size: list[int], *, align_corners: int) -> Tensor:
    """The standard's definition fails on a batch of one, and divides by zero on one pixel."""
    return mapped_pixels(
        "onnx: AffineGrid", theta, size, bool(align_corners), -1 if align_corners else 0
    )


@op("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int,
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"],
    padding_mode: Literal["zeros", "border", "reflection"],
) -> Tensor:
    name = mode if mode in ("nearest", "bilinear", "bicubic") else f"bi{mode}"
    return F.grid_sample(_floating(x), grid, name, padding_mode, bool(align_corners)).astype(
        x.dtype
    )
