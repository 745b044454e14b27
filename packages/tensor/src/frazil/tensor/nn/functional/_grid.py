"""Sampling at the points of a grid, and the grids of affine maps."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

from ... import _native
from ..._arguments import as_ints, check_tabulated, one_of
from ..._array import _elementwise as E
from ..._array._dtypes import float64, int64, widen
from ..._array._graph_cache import cached_graph
from ..._array._manipulation import concat, expand_dims
from ..._docs import shared_docs
from ..._native import Tensor
from ._resampling import cubic_kernel, has_kernel

_docs = shared_docs("""
    Args:
        align_corners: Whether -1 and 1 are the centres of the outermost pixels, instead of their
            outer edges. None means False.
""")


@_docs
@cached_graph
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """Maps the position of each pixel by a matrix, which gives a grid for `grid_sample`.

    Args:
        theta: Shape (N, 2, 3) for images, or (N, 3, 4) for volumes. Its last column is the shift.
        size: The shape that is to be sampled: (N, C, H, W) or (N, C, D, H, W).

    Returns:
        A tensor of shape (N, H, W, 2) or (N, D, H, W, 3).

    Raises:
        ValueError: If the shapes do not fit.
        TypeError: If `theta` is not floating-point.
    """
    return mapped_pixels("affine_grid", theta, as_ints(size), bool(align_corners), 0)


def mapped_pixels(
    op: str, theta: Tensor, size: Sequence[int], align_corners: bool, lone: int
) -> Tensor:
    """`affine_grid`, where the only pixel of an axis lies at `lone`."""
    extents = size[2:]
    if min(extents, default=-1) < 0 or theta.shape != (size[0], len(extents), len(extents) + 1):
        raise ValueError(
            f"{op}: theta must be (N, 2, 3) for a size (N, C, H, W), or (N, 3, 4) for "
            f"(N, C, D, H, W); got {theta.shape} and {size}"
        )
    if theta.dtype.kind != "f":
        raise TypeError(f"{op}: theta must be floating-point, got {theta.dtype}")
    check_tabulated(op, *extents)
    matrix = expand_dims(widen(theta), range(1, 1 + len(extents)))
    grid = matrix[..., -1]
    for axis, n in enumerate(extents):
        i = _native.iota((n,) + (1,) * (len(extents) - axis), theta.device).astype(float64)
        places = (2 * i + 1 - n) / (n - align_corners) if n > 1 else i + lone
        grid = grid + places.astype(grid.dtype) * matrix[..., len(extents) - 1 - axis]
    return grid.astype(theta.dtype)


def _bounded(at: Tensor, low: float, high: float) -> Tensor:
    """Unlike `clip`, it has no gradient at either end."""
    return E.where(at <= low, low, E.where(at >= high, high, at))


def _moved_inside(at: Tensor, n: int, padding_mode: str, margin: float) -> Tensor:
    if padding_mode == "zeros":
        return at
    if padding_mode == "reflection" and (span := n - 1 + 2 * margin):
        rest = abs(at + margin) % (2 * span)
        at = E.where(rest < span, rest, 2 * span - rest) - margin
    return _bounded(at, 0, n - 1)


def _taps(
    at: Tensor, n: int, mode: str, padding_mode: str, margin: float
) -> list[tuple[Tensor, Tensor]]:
    """The pixels that a position along an axis of n reads, as floats, and their weights."""
    if padding_mode != "reflection":
        at = _bounded(at, -3, n + 2)  # From here on nothing changes, even at infinity.
    if mode == "bicubic":
        below = E.floor(at)
        return [
            (
                _moved_inside(below + k, n, padding_mode, margin),
                cubic_kernel(at - below - k if k <= 0 else below + k - at, -0.75),
            )
            for k in range(-1, 3)
        ]
    at = _moved_inside(at, n, padding_mode, margin)
    if mode == "nearest":
        return [(E.round(at), E.stop_gradient(at) * 0 + 1)]
    below = E.floor(at)
    return [(below, below + 1 - at), (below + 1, at - below)]


@_docs
@cached_graph
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Interpolates images or volumes at the points of a grid. A point that is NaN gives NaN.

    Args:
        input: Shape (N, C, H, W) or (N, C, D, H, W).
        grid: Shape (N, P, Q, 2) or (N, O, P, Q, 3). A point is (x, y) or (x, y, z), where x runs
            along W. The input spans -1 to 1 along each.
        mode: "bilinear", "nearest" or "bicubic", each for volumes too.
        padding_mode: What lies outside: "zeros", the "border" or its "reflection".

    Returns:
        A tensor of the input's dtype, and of shape (N, C, P, Q) or (N, C, O, P, Q).

    Raises:
        ValueError: If the shapes do not fit, or a mode is unknown.
        TypeError: If a tensor is not floating-point.

    Examples:
        >>> image = ft.asarray([[[[0.0, 10.0]]]])
        >>> ft.nn.functional.grid_sample(image, [[[[0.0, 0.0], [0.5, 0.0]]]]).tolist()
        [[[[5.0, 10.0]]]]
    """
    op, extents = "grid_sample", input.shape[2:]
    one_of(op, "mode", mode, ("bilinear", "nearest", "bicubic"))
    one_of(op, "padding_mode", padding_mode, ("zeros", "border", "reflection"))
    if (
        not min(extents, default=0)
        or grid.ndim != input.ndim
        or (len(grid), grid.shape[-1]) != (len(input), len(extents))
    ):
        raise ValueError(
            f"{op}: needs (N, C, H, W) with a grid (N, P, Q, 2), or (N, C, D, H, W) with "
            f"(N, O, P, Q, 3), and a pixel to read; got the shapes {input.shape} and {grid.shape}"
        )
    if input.dtype.kind != "f" or grid.dtype.kind != "f":
        raise TypeError(f"{op}: needs floating point, got {input.dtype} and {grid.dtype}")
    points = widen(grid).reshape(len(grid), 1, math.prod(grid.shape[1:-1]), len(extents))
    margin = 0.0 if align_corners else 0.5
    axes = []
    for axis, n in enumerate(extents):
        at = (points[..., -1 - axis] + 1) * ((n - 1) / 2 + margin) - margin
        taps = []
        for place, weight in _taps(at, n, mode, padding_mode, margin):
            inside = (place >= 0) & (place < n)
            index = E.where(inside, place, 0).astype(int64) * math.prod(extents[axis + 1 :])
            taps.append((index, inside, weight))
        axes.append(taps)
    pixels = widen(input).flatten(2)
    corners = []
    for corner in itertools.product(*axes):
        indices, insides, weights = zip(*corner, strict=True)
        index, inside = sum(indices[1:], indices[0]), functools.reduce(operator.and_, insides)
        corners.append((index, inside, functools.reduce(operator.mul, weights)))
    y: Any = 0
    if has_kernel(pixels, len(corners)) and points.dtype is pixels.dtype:
        places = concat([E.where(inside, index, -1) for index, inside, _ in corners], axis=1)
        y = _native.resample(pixels, places, concat([c[2] for c in corners], axis=1), 2)
    else:
        for index, inside, weight in corners:
            y = y + E.where(inside, _native.gather(pixels, index, 2), 0) * weight
    return y.reshape(*input.shape[:2], *grid.shape[1:-1]).astype(input.dtype)
