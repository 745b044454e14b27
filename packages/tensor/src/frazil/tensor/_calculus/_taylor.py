"""Taylor series, by repeated forward-mode differentiation along a line."""

import math
import operator
from collections.abc import Callable
from typing import Any

from .. import _native
from .._array._dtypes import astype, inexact, result_type, widen
from .._array._manipulation import stack
from .._docs import shared_docs
from .._native import Session, Tensor
from .._state._tree import flatten_up_to, tree_flatten, tree_unflatten
from .._transforms._carry import home_of, tensor_beside, tensor_on
from .._transforms._derivatives import Call, as_step
from .._transforms._leaves import handle_like
from .._transforms._transformed import named_after

_docs = shared_docs("""
    Args:
        fun: A function of one argument. That and the result are pytrees of tensors.
        order: The highest power in the series.

    Raises:
        TypeError: If `fun` is not a function, or `order` is not an integer.
        ValueError: If `order` is negative. The new function raises it if its two arguments differ
            in structure or shape.
""")


def _checked(op: str, order: int) -> int:
    if operator.index(order) < 0:
        raise ValueError(f"{op}: order must not be negative, got {order}")
    return int(order)


def _pairs(op: str, at: Any, other: Any) -> tuple[Any, list[tuple[Tensor, Tensor]]]:
    """`at` in floating point, and each of its tensors with the other tree's, in one dtype."""
    leaves, treedef = tree_flatten(at)
    home, pairs = home_of(at, other), []
    for leaf, partner in zip(leaves, flatten_up_to(op, treedef, other), strict=True):
        a = tensor_on(op, "the centre", float(leaf) if isinstance(leaf, int) else leaf, home)
        b = tensor_beside(op, "the second argument", partner, inexact(a))
        if a.shape != b.shape:
            raise ValueError(
                f"{op}: the centre has the shape {a.shape} and the second argument {b.shape}; "
                "for many points, use vmap with in_axes=(None, 0)"
            )
        dtype = result_type(a, b, 0.0)
        a = a if a.dtype is dtype else handle_like(a, astype(a, dtype))
        pairs.append((a, astype(b, dtype)))
    return tree_unflatten(treedef, [a for a, _ in pairs]), pairs


def _series(
    op: str,
    fun: Callable[[Any], Any],
    order: int,
    at: Any,
    direction: list[Tensor],
    combine: Callable[[list[Tensor]], Tensor],
) -> Any:
    """`combine` gets the coefficients of each tensor in the result, from the constant up."""
    direction = list(map(Tensor, direction))  # The function might assign to one.

    def expand(session: Session) -> Any:
        call = Call(op, session, fun, (at,), has_aux=False)
        since, count, found = _native.mark(), len(call.results), call.results
        for _ in range(order):
            # Unless equal terms are merged, each derivative is several times as large as the last.
            higher = _native.push_forward(call.variables, found[-count:], direction)
            found = _native.merge_equal([*found, *higher], since)
        results = []
        for i, y in enumerate(map(inexact, call.results)):
            terms = [widen(x) * (1 / math.factorial(k)) for k, x in enumerate(found[i::count])]
            results.append(astype(combine(terms), y.dtype))
        return tree_unflatten(call.outputs, results)

    return as_step(expand)


@_docs
def taylor_coefficients(fun: Callable[[Any], Any], order: int) -> Callable[[Any, Any], Any]:
    """Makes a function that computes the coefficients of a Taylor series along a line.

    Returns:
        A function of `at` and `direction`. It returns the coefficients of `fun(at + s * direction)`
            in powers of `s`, from the constant up, along a new first axis of each tensor.

    Examples:
        >>> ft.taylor_coefficients(lambda x: 1 / (1 - x), 3)(0.0, 2.0)
        Tensor([1., 2., 4., 8.], dtype=float32)
    """
    op = "taylor_coefficients"
    order = _checked(op, order)

    @named_after(fun, op)
    def transformed(at: Any, direction: Any) -> Any:
        at, pairs = _pairs(op, at, direction)
        return _series(op, fun, order, at, [step for _, step in pairs], stack)

    return transformed


@_docs
def taylor_expand(fun: Callable[[Any], Any], order: int) -> Callable[[Any, Any], Any]:
    """Makes a function that evaluates a Taylor polynomial of `fun`.

    Returns:
        A function of `at` and `x`. It returns the value at `x` of the polynomial about `at`.

    Examples:
        >>> ft.taylor_expand(ft.exp, 2)(0.0, 1.0)
        Tensor(2.5, dtype=float32)
    """
    op = "taylor_expand"
    order = _checked(op, order)

    @named_after(fun, op)
    def transformed(at: Any, x: Any) -> Any:
        at, pairs = _pairs(op, at, x)
        steps = [b - a for a, b in pairs]
        return _series(op, fun, order, at, steps, lambda terms: sum(terms[-2::-1], terms[-1]))

    return transformed
