"""Whole Jacobians: a vjp or a jvp, mapped over a basis."""

from collections.abc import Callable, Sequence
from typing import Any

from .. import _native
from .._docs import shared_docs
from .._native import Session, Tensor
from .._state._tree import tree_unflatten
from ._derivatives import Argnums, Call, as_step, derivative_docs, partial
from ._leaves import describe
from ._transformed import named_after

_docs = shared_docs("""
    Args:
        fun: The function, whose arguments and result are pytrees of tensors.

    Returns:
        A function with the arguments of `fun` that returns the Jacobian, or with `has_aux`
            `(jacobian, aux)`. The Jacobian has the result's structure, with the argument's in place
            of each leaf. Each block has the shape of the output followed by that of the input.

    Raises:
        TypeError: If `fun` is not a function.
""")


def _blocks(
    op: str,
    seeded: Sequence[Tensor],
    others: Sequence[Tensor],
    derivative: Callable[[int, Tensor], list[Tensor]],
) -> list[list[Tensor]]:
    """blocks[i][j] has the shape seeded[i].shape + others[j].shape."""
    blocks = []
    for i, x in enumerate(seeded):
        if x.dtype.kind == "c":
            raise TypeError(
                f"{op}: a basis of {describe(x)} is not real; differentiate its real and "
                "imaginary parts, or use vjp or jvp"
            )
        rows = _native.iota((x.size, *[1] * x.ndim), x.device)
        basis = _native.astype(_native.equal(rows, _native.iota(x.shape, x.device)), x.dtype)

        def mapped(session: Session, i: int = i, basis: Tensor = basis) -> list[Tensor | None]:
            seed = session.element(basis)
            return _native.vectorize([seed], derivative(i, seed), [basis])

        blocks.append(
            [
                _native.full(x.shape + y.shape, 0, y.dtype, y.device)
                if block is None
                else _native.reshape(block, x.shape + y.shape)
                for y, block in zip(others, _native.in_session(mapped), strict=True)
            ]
        )
    return blocks


def _by_rows(call: Call) -> list[list[Tensor]]:
    def row(i: int, seed: Tensor) -> list[Tensor]:
        return _native.pull_back(call.variables, [call.results[i]], [seed])

    return _blocks("jacrev", call.results, call.variables, row)


def _by_columns(call: Call) -> list[list[Tensor]]:
    def column(i: int, seed: Tensor) -> list[Tensor]:
        return _native.push_forward([call.variables[i]], call.results, [seed])

    columns = _blocks("jacfwd", call.variables, call.results, column)
    return [
        [
            _native.transpose(blocks[j], [*range(x.ndim, x.ndim + y.ndim), *range(x.ndim)])
            for x, blocks in zip(call.variables, columns, strict=True)
        ]
        for j, y in enumerate(call.results)
    ]


def _jacobian(
    op: str,
    blocks_of: Callable[[Call], list[list[Tensor]]],
    fun: Callable[..., Any],
    argnums: Argnums,
    has_aux: bool,
) -> Callable[..., Any]:
    @named_after(fun, op)
    def transformed(*args: Any, **kwargs: Any) -> Any:
        of_chosen, primals = partial(op, fun, argnums, args, kwargs)

        def differentiate(session: Session) -> Any:
            call = Call(op, session, of_chosen, primals, has_aux, must_vary=True)
            rows = [call.like_inputs(row) for row in blocks_of(call)]
            if isinstance(argnums, int):
                rows = [row[0] for row in rows]
            jacobian = tree_unflatten(call.outputs, rows)
            return (jacobian, *call.aux) if has_aux else jacobian

        return as_step(differentiate)

    return transformed


@derivative_docs
@_docs
def jacrev(
    fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Makes a function that computes the Jacobian by reverse mode, which suits few outputs.

    The outputs must be real.

    Examples:
        >>> ft.jacrev(ft.square)(ft.asarray([1.0, 2.0])).tolist()
        [[2.0, 0.0], [0.0, 4.0]]
    """
    return _jacobian("jacrev", _by_rows, fun, argnums, has_aux)


@derivative_docs
@_docs
def jacfwd(
    fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Makes a function that computes the Jacobian by forward mode, which suits few inputs.

    The inputs must be real.
    """
    return _jacobian("jacfwd", _by_columns, fun, argnums, has_aux)


@derivative_docs
@_docs
def hessian(
    fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Makes a function that computes the second derivatives, as `jacfwd(jacrev(fun))`.

    Returns:
        A function with the arguments of `fun` that returns the Jacobian of the Jacobian. For a
            scalar function of a vector, that is a square matrix.

    Examples:
        >>> ft.hessian(lambda x: x[0] ** 2 * x[1])(ft.asarray([1.0, 3.0])).tolist()
        [[6.0, 2.0], [2.0, 0.0]]
    """
    return jacfwd(jacrev(fun, argnums, has_aux), argnums, has_aux)
