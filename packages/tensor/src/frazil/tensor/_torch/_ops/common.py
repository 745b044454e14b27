"""What several families of lowerings share: ATen's conventions for axes, and gradients."""

from collections.abc import Callable, Sequence
from typing import Any

from ... import _native
from ..._arguments import as_ints, normalize_axes, normalize_axis, replaced
from ..._native import Session, Tensor

Dims = int | Sequence[int] | None
# By the numbers that ATen's losses take.
REDUCTIONS = ("none", "mean", "sum")


def axis_of(x: Tensor, dim: int) -> int:
    """ATen lets a tensor with no axes be addressed as if it had one."""
    return normalize_axis("dim", dim, x.ndim or 1)


def axes_of(x: Tensor, dims: Dims) -> tuple[int, ...]:
    """The axes that a reduction takes. None and an empty list both mean all."""
    given = () if dims is None else as_ints(dims)
    return normalize_axes("dim", given if given and x.ndim else None, x.ndim)


def with_an_axis(x: Tensor) -> Tensor:
    return x if x.ndim else _native.reshape(x, (1,))


def inverse_order(order: Sequence[int]) -> list[int]:
    """The permutation of axes that undoes this one."""
    return sorted(range(len(order)), key=order.__getitem__)


def filled_like(x: Tensor, value: float, shape: Sequence[int] | None = None) -> Tensor:
    return _native.full(x.shape if shape is None else shape, value, x.dtype, x.device)


def gradients(function: Callable[..., Tensor], grad: Tensor, *inputs: Tensor) -> list[Tensor]:
    """What `grad`, a cotangent of `function(*inputs)`, gives each input by our own rules.

    The function's result is computed only if those rules read it.
    """

    def differentiate(session: Session) -> list[Tensor]:
        variables = [session.watch(x) for x in inputs]
        result = function(*variables)
        return _native.pull_back(variables, [result], [_native.astype(grad, result.dtype)])

    return _native.in_session(differentiate)


def transposed(function: Callable[[Tensor], Tensor], grad: Tensor, shape: Sequence[int]) -> Tensor:
    """The gradient of a linear function, which needs only the shape of its input."""
    return gradients(function, grad, filled_like(grad, 0, shape))[0]


def only(wanted: Sequence[bool], *results: Tensor | None) -> tuple[Tensor | None, ...]:
    """A backward operator's results, with None for those that its `output_mask` leaves out."""
    return tuple(x if keep else None for x, keep in zip(results, wanted, strict=True))


def maker(x: Tensor) -> tuple[str, dict[str, Any], list[Tensor]]:
    """The name, settings and inputs of the primitive that makes x, or blanks if x is computed."""
    return _native.producer(x) or ("", {}, [])


def source(x: Tensor, primitive: str) -> Tensor | None:
    """The first input of the operation that makes x, if that is pending and has this name."""
    name, _, inputs = maker(x)
    return inputs[0] if name == primitive else None


def along(x: Tensor, axis: int, ndim: int) -> Tensor:
    """The elements of x along one of `ndim` axes."""
    return _native.reshape(x, replaced((1,) * ndim, axis, x.size))


def checked(x: Tensor, is_valid: Tensor) -> Tensor:
    """The integers x. Computing them raises IndexError unless `is_valid` holds, with no wait."""
    return x + _native.wrap_index(_native.where(is_valid, 0, 1), 1)
