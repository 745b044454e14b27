"""Matrix products and einsum. Every contraction becomes one batched matmul."""

import math
import operator
import string
from collections import Counter
from collections.abc import Sequence
from itertools import combinations

from .. import _native
from .._arguments import as_ints, normalize_axes, normalize_axis
from .._native import Tensor
from ._autocast import lowered, uses_tf32
from ._dtypes import promote, result_type, widen
from ._elementwise import conj
from ._graph_cache import cached_graph
from ._indexing import diagonal
from ._manipulation import broadcast_shapes, moveaxis, permute_dims, reshape, squeeze

# An operand of einsum, with a label for each axis.
_Term = tuple[Tensor, list[str]]


def matmul(x1: Tensor, x2: Tensor, /) -> Tensor:
    """Multiplies matrices, as `x1 @ x2` does. `autocast` lowers its precision.

    Args:
        x1: Shape (..., M, K), or a vector of length K.
        x2: Shape (..., K, N), or a vector of length K.

    Returns:
        A tensor of shape (..., M, N), in which the leading axes are broadcast. A vector's axis M or
            N is left out.

    Raises:
        ValueError: If an operand is a scalar, or the shapes do not fit.
        TypeError: If both operands are bool.

    Examples:
        >>> ft.matmul(ft.ones((5, 2, 3)), ft.ones((3, 4))).shape
        (5, 2, 4)
    """
    x1, x2 = lowered(x1, x2)
    return _native.matmul(x1, x2, uses_tf32("products"))


@cached_graph
def vecdot(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """Computes the dot products `sum(conj(x1) * x2)` along an axis.

    Args:
        x1: The first tensor, which is conjugated if it is complex.
        x2: The second tensor.
        axis: The axis that the vectors lie along in both.

    Returns:
        A tensor of the shape that the other axes broadcast to.

    Raises:
        ValueError: If the vectors differ in length, or the other axes do not broadcast.
    """
    a, b = (moveaxis(x, normalize_axis("vecdot", axis, x.ndim), -1) for x in (x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot: shapes {x1.shape} and {x2.shape} differ along axis {axis}")
    dtype = result_type(a, b)
    product = conj(widen(a)) * widen(b)
    return product.sum(axis=-1, dtype=product.dtype).astype(dtype)


def outer(x1: Tensor, x2: Tensor, /) -> Tensor:
    """Multiplies every element of one tensor by every element of another.

    Args:
        x1: A tensor of any shape, which is flattened.
        x2: A tensor of any shape, which is flattened.

    Returns:
        A matrix of shape `(x1.size, x2.size)`.
    """
    return reshape(x1, (x1.size, 1)) * reshape(x2, (1, x2.size))


def _contract(
    a: Tensor, b: Tensor, batch: Sequence[Sequence[int]], summed: Sequence[Sequence[int]]
) -> Tensor:
    """The result's axes are the batch axes, then the rest of a, then the rest of b."""
    free = [
        [i for i in range(x.ndim) if i not in (*p, *s)]
        for x, p, s in zip((a, b), batch, summed, strict=True)
    ]
    leading = [a.shape[i] for i in batch[0]]
    rows, columns = [a.shape[i] for i in free[0]], [b.shape[i] for i in free[1]]
    depth = math.prod(a.shape[i] for i in summed[0])
    a = reshape(
        permute_dims(a, (*batch[0], *free[0], *summed[0])), (*leading, math.prod(rows), depth)
    )
    b = reshape(
        permute_dims(b, (*batch[1], *summed[1], *free[1])), (*leading, depth, math.prod(columns))
    )
    return reshape(matmul(a, b) if summed[0] else a * b, (*leading, *rows, *columns))


@cached_graph
def tensordot(
    x1: Tensor, x2: Tensor, /, *, axes: int | Sequence[Sequence[int] | int] = 2
) -> Tensor:
    """Multiplies two tensors, and sums over pairs of their axes.

    Args:
        x1: The first tensor.
        x2: The second tensor.
        axes: A number n pairs the last n axes of `x1` with the first n of `x2`. Two sequences name
            the axes of each.

    Returns:
        A tensor with the remaining axes of `x1`, and then those of `x2`.

    Raises:
        ValueError: If an axis is out of range, or paired axes differ in size.
    """
    if isinstance(axes, Sequence):
        first, second = (as_ints(side) for side in axes)
    elif 0 <= (count := operator.index(axes)) <= min(x1.ndim, x2.ndim):
        first, second = tuple(range(-count, 0)), tuple(range(count))
    else:
        raise ValueError(
            f"tensordot: cannot contract {axes} axes of shapes {x1.shape} and {x2.shape}"
        )
    summed = (
        normalize_axes("tensordot", first, x1.ndim),
        normalize_axes("tensordot", second, x2.ndim),
    )
    if [x1.shape[i] for i in summed[0]] != [x2.shape[i] for i in summed[1]]:
        raise ValueError(
            f"tensordot: axes {first} of shape {x1.shape} do not match axes {second} of shape "
            f"{x2.shape}"
        )
    return _contract(x1, x2, ((), ()), summed)


def _labels(subscripts: str, term: str, hidden: int) -> list[str]:
    """Axes under an ellipsis get numbers, counted from the right so that they broadcast."""
    before, dots, after = term.partition("...")
    if bad := set(before + after) - set(string.ascii_letters):
        raise ValueError(f"einsum: {min(bad)!r} in {subscripts!r} is not a letter or one '...'")
    return [*before, *(str(i) for i in reversed(range(hidden if dots else 0))), *after]


def _parse(subscripts: str, operands: Sequence[Tensor]) -> tuple[list[_Term], list[str]]:
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    written = left.split(",")
    if len(written) != len(operands):
        raise ValueError(
            f"einsum: {subscripts!r} describes {len(written)} operands, got {len(operands)}"
        )
    terms = []
    for term, x in zip(written, operands, strict=True):
        labels = _labels(subscripts, term, x.ndim - len(term) + 3)
        if len(labels) != x.ndim:
            raise ValueError(f"einsum: {term!r} in {subscripts!r} does not fit shape {x.shape}")
        terms.append((x, labels))
    counts = Counter(label for _, labels in terms for label in labels)
    hidden = sum(label.isdigit() for label in counts)
    if not arrow:
        right = "..." + "".join(sorted(k for k, n in counts.items() if n == 1 and k.isalpha()))
    output = _labels(subscripts, right, hidden)
    if len(set(output)) != len(output) or not counts.keys() >= set(output):
        raise ValueError(
            f"einsum: each output label of {subscripts!r} must appear once, and in an input"
        )
    return terms, output


def _without_repeats(subscripts: str, x: Tensor, labels: list[str]) -> _Term:
    for i, j in combinations(range(len(labels)), 2):
        if labels[i] == labels[j]:
            if x.shape[i] != x.shape[j]:
                raise ValueError(
                    f"einsum: {labels[i]!r} in {subscripts!r} repeats over sizes {x.shape[i]} and "
                    f"{x.shape[j]}"
                )
            rest = [label for k, label in enumerate(labels) if k not in (i, j)]
            return _without_repeats(subscripts, diagonal(x, axis1=i, axis2=j), [*rest, labels[i]])
    return x, labels


def _summed_out(x: Tensor, labels: list[str], needed: set[str]) -> _Term:
    axes = tuple(i for i, label in enumerate(labels) if label not in needed)
    return x.sum(axis=axes, dtype=x.dtype) if axes else x, [k for k in labels if k in needed]


@cached_graph
def einsum(subscripts: str, /, *operands: Tensor) -> Tensor:
    """Computes an Einstein summation, in NumPy's notation.

    Operands are contracted in pairs, starting with the pair whose result is smallest.

    Args:
        subscripts: A letter for each axis of each operand, and after "->" for the result. A letter
            that the result lacks is summed over, and "..." stands for axes that broadcast. Without
            "->", the result has the letters that occur once, in alphabetical order.
        *operands: The tensors.

    Returns:
        A tensor of the promoted dtype.

    Raises:
        ValueError: If the subscripts are malformed, or do not fit the shapes.

    Examples:
        >>> a = ft.reshape(ft.arange(4), (2, 2))
        >>> ft.einsum("ij,jk->ik", a, a).tolist()
        [[2, 3], [6, 11]]
        >>> ft.einsum("ii", a).item()
        3
    """
    terms, output = _parse(subscripts, operands)
    # A lone operand is kept, so that a write to its diagonal or transpose is noticed.
    operands = tuple(promote(*operands)) if len(operands) > 1 else operands
    terms = [
        _without_repeats(subscripts, x, labels)
        for x, (_, labels) in zip(operands, terms, strict=True)
    ]
    sizes: dict[str, int] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.shape, strict=True):
            try:
                (sizes[label],) = broadcast_shapes((sizes.get(label, 1),), (size,))
            except ValueError:
                name = "'...'" if label.isdigit() else repr(label)
                raise ValueError(
                    f"einsum: {name} in {subscripts!r} has sizes {sizes[label]} and {size}"
                ) from None
    for n, (x, labels) in enumerate(terms):
        stretched = tuple(i for i, k in enumerate(labels) if x.shape[i] != sizes[k])
        terms[n] = squeeze(x, stretched), [k for i, k in enumerate(labels) if i not in stretched]

    def needed(*without: int) -> set[str]:
        return set(output).union(*(t[1] for n, t in enumerate(terms) if n not in without))

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        first, second = (set(terms[n][1]) for n in pair)
        return first.isdisjoint(second), math.prod(
            sizes[k] for k in (first | second) & needed(*pair)
        )

    terms = [_summed_out(x, labels, needed(n)) for n, (x, labels) in enumerate(terms)]
    while len(terms) > 1:
        i, j = min(combinations(range(len(terms)), 2), key=cost)
        kept = needed(i, j)
        (b, of_b), (a, of_a) = terms.pop(j), terms.pop(i)
        batch = [k for k in of_a if k in of_b and k in kept]
        summed = [k for k in of_a if k in of_b and k not in kept]
        axes = (
            [[side.index(k) for k in group] for side in (of_a, of_b)] for group in (batch, summed)
        )
        terms.append(
            (_contract(a, b, *axes), batch + [k for k in of_a + of_b if k not in batch + summed])
        )
    x, labels = terms[0]
    return permute_dims(x, [labels.index(label) for label in output])
