"""Resizing images and sampling them at given points, with the gradients."""

import math
from collections.abc import Sequence
from typing import Any

from ..._native import Tensor
from ...nn import functional as F
from .common import gradients, only, transposed
from .registry import aten, lowers, not_floating

# Each operator's mode in `interpolate`.
_MODES = {
    **{f"upsample_nearest{rank}d": "nearest" for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": "nearest-exact" for rank in (1, 2, 3)},
    "upsample_linear1d": "linear",
    "upsample_bilinear2d": "bilinear",
    "upsample_bicubic2d": "bicubic",
    "upsample_trilinear3d": "trilinear",
    "_upsample_bilinear2d_aa": "bilinear",
    "_upsample_bicubic2d_aa": "bicubic",
}


def _register(name: str, mode: str) -> None:
    is_nearest = mode.startswith("nearest")

    def parsed(options: Sequence[Any]) -> tuple[bool | None, Sequence[Any]]:
        """`align_corners`, which the nearest modes lack, and what follows it."""
        return (None, options) if is_nearest else (options[0], options[1:])

    def resize(x: Tensor, size: Any, align_corners: bool | None, factors: Any) -> Tensor:
        return F.interpolate(x, size, factors, mode, align_corners, antialias=name.endswith("_aa"))

    def by_vector(x: Tensor, size: Sequence[int] | None, *options: Any) -> Tensor:
        align_corners, (factors,) = parsed(options)
        return resize(x, size, align_corners, factors)

    def forward(x: Tensor, size: Sequence[int], *options: Any) -> Tensor:
        align_corners, factors = parsed(options)
        if any(factors):
            return resize(x, None, align_corners, factors)
        return resize(x, size, align_corners, None)

    def backward(grad: Tensor, size: Sequence[int], shape: Sequence[int], *options: Any) -> Tensor:
        return transposed(lambda x: forward(x, size, *options), grad, shape)

    def disagree(shape: Sequence[int], size: Sequence[int], *options: Any) -> bool:
        """Whether there are scale factors, and they do not give the size."""
        factors = parsed(options)[1]
        scaled = [math.floor(n * (f or 0)) for n, f in zip(shape[2:], factors, strict=False)]
        return any(factors) and scaled != list(size)

    def is_rounded(x: Any, *args: Any) -> bool:
        return not is_nearest and not_floating(x)

    packet = getattr(aten, name)
    lowers(packet.vec, unless=is_rounded)(by_vector)
    lowers(packet.default, unless=lambda x, *args: is_rounded(x) or disagree(x.shape, *args))(
        forward
    )
    lowers(
        getattr(aten, f"{name}_backward"),
        unless=lambda grad, size, shape, *options: disagree(shape, size, *options),
    )(backward)


for _name, _mode in _MODES.items():
    _register(_name, _mode)


@lowers(aten.grid_sampler, aten.grid_sampler_2d, aten.grid_sampler_3d, aten.cudnn_grid_sampler)
def grid_sample(
    x: Tensor, grid: Tensor, mode: int = 0, padding: int = 0, align_corners: bool = True
) -> Tensor:
    """The defaults are the only options that cuDNN has."""
    return F.grid_sample(
        x,
        grid,
        ("bilinear", "nearest", "bicubic")[mode],
        ("zeros", "border", "reflection")[padding],
        align_corners,
    )


@lowers(aten.grid_sampler_2d_backward, aten.grid_sampler_3d_backward)
def grid_sample_backward(
    grad: Tensor, x: Tensor, grid: Tensor, *options: Any
) -> tuple[Tensor | None, ...]:
    *modes, wanted = options
    found = gradients(lambda x, grid: grid_sample(x, grid, *modes), grad, x, grid)
    return only((wanted[0], True), *found)


lowers(aten.cudnn_grid_sampler_backward)(
    lambda x, grid, grad: tuple(gradients(grid_sample, grad, x, grid))
)
