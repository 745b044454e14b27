"""The operators that optimisers apply to lists of tensors."""

from collections.abc import Callable
from typing import Any

from ..._native import Tensor
from . import creation, elementwise, reductions  # noqa: F401 (their lowerings are used here)
from .registry import LOWERINGS, aten, lowers


def _mapped(function: Callable[..., Tensor]) -> Callable[..., list[Tensor]]:
    """A list has an item for each call, and any other argument is for all."""

    def lowering(*args: Any, **kwargs: Any) -> list[Tensor]:
        count = next(len(arg) for arg in args if isinstance(arg, list | tuple))
        columns = (arg if isinstance(arg, list | tuple) else [arg] * count for arg in args)
        return [function(*row, **kwargs) for row in zip(*columns, strict=True)]

    return lowering


for _name in (
    *("abs", "acos", "asin", "atan", "ceil", "cos", "cosh", "erf", "erfc", "exp", "expm1", "floor"),
    *("lgamma", "log", "log10", "log1p", "log2", "max", "neg", "reciprocal", "round", "rsqrt"),
    *("sigmoid", "sign", "sin", "sinh", "sqrt", "tan", "tanh", "trunc", "zero", "copy"),
    *("clamp_min", "clamp_max", "maximum", "minimum"),
):
    lowers(getattr(aten, f"_foreach_{_name}"))(_mapped(LOWERINGS[getattr(aten, _name).default]))
for _name in ("add", "sub", "mul", "div", "pow", "lerp"):
    lowers(getattr(aten, f"_foreach_{_name}"))(_mapped(LOWERINGS[getattr(aten, _name).Scalar]))
for _name in ("addcmul", "addcdiv"):
    _packet = getattr(aten, f"_foreach_{_name}")
    lowers(_packet.Scalar, _packet.ScalarList)(_mapped(LOWERINGS[getattr(aten, _name).default]))
lowers(aten._foreach_norm)(
    _mapped(lambda x, order=2, dtype=None: reductions.vector_norm(x, order, dtype=dtype))
)
