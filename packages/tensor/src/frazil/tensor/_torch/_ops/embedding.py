"""Lookups of rows in a table, one at a time or in bags, with their gradients."""

from typing import Any

from ... import _native
from ..._array import _elementwise as E
from ..._array._dtypes import widen
from ..._array._indexing import take
from ..._array._sorting import bincount
from ..._native import Tensor
from ...nn import functional as F
from ...nn.functional._embedding import bag_numbers, first_maxima, with_gradient_by_frequency
from .common import filled_like, gradients, transposed
from .registry import aten, lowers

_MODES = ("sum", "mean", "max")


def _padding(index: int) -> int | None:
    return None if index < 0 else index


@lowers(aten.embedding)
def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    by_frequency: bool = False,
    sparse: bool = False,
) -> Tensor:
    rows = F.embedding(indices, weight, _padding(padding_idx))
    return with_gradient_by_frequency(rows, indices, len(weight)) if by_frequency else rows


@lowers(aten.embedding_dense_backward)
def embedding_backward(grad: Tensor, indices: Tensor, count: int, *options: Any) -> Tensor:
    shape = count, grad.shape[-1]
    wide = transposed(lambda weight: embedding(weight, indices, *options), widen(grad), shape)
    return wide.astype(grad.dtype)


def _bags(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    by_frequency: bool,
    mode: int,
    factors: Tensor | None,
    include_last_offset: bool,
    padding_idx: int,
) -> Tensor:
    return F.embedding_bag(
        indices,
        weight,
        offsets,
        scale_grad_by_freq=by_frequency,
        mode=_MODES[mode],
        per_sample_weights=factors,
        include_last_offset=include_last_offset,
        padding_idx=_padding(padding_idx),
    )


@lowers(aten._embedding_bag, aten._embedding_bag_forward_only)
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = 0,
    sparse: bool = False,
    factors: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> tuple[Tensor, ...]:
    """Also gives each index's bag, the bags' sizes, and in mode "max" the rows that won.

    Those three are for the backward operators. Some of PyTorch's kernels leave them out.
    """
    y = _bags(
        weight, indices, offsets, by_frequency, mode, factors, include_last_offset, padding_idx
    )
    bags, count = bag_numbers(offsets, indices.size, include_last_offset)
    counted = E.where(indices == padding_idx, count, bags)
    winners = sizes = bincount(counted, length=count + 1)[:count]
    if _MODES[mode] == "max":
        places = first_maxima(count + 1, counted, _native.embedding(weight, indices))[:count]
        winners = take(_native.pad(indices, [0], [1], 0), places)
    return y, *(x.astype(indices.dtype) for x in (bags, sizes, winners))


@lowers(aten._embedding_bag_backward, unless=lambda *args: args[9])  # If it is sparse.
def embedding_bag_backward(
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    bags: Tensor,
    sizes: Tensor,
    winners: Tensor,
    count: int,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    factors: Tensor | None,
    padding_idx: int = -1,
) -> Tensor:
    wide, shape = widen(grad), (count, grad.shape[1])
    if _MODES[mode] == "max":
        is_used = sizes[: len(grad), None] > 0
        places, terms = E.where(is_used, winners, 0), E.where(is_used, wide, 0)
        found = _native.scatter("add", filled_like(wide, 0, shape), places, terms, 0)
    else:
        options = by_frequency, mode, factors, len(offsets) > len(grad), padding_idx
        found = transposed(lambda weight: _bags(weight, indices, offsets, *options), wide, shape)
    return found.astype(grad.dtype)


@lowers(aten._embedding_bag_per_sample_weights_backward)
def factors_backward(
    grad: Tensor,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    bags: Tensor,
    mode: int,
    padding_idx: int = -1,
) -> Tensor:
    def forward(factors: Tensor) -> Tensor:
        has_end = len(offsets) > len(grad)
        return _bags(weight, indices, offsets, False, mode, factors, has_end, padding_idx)

    return gradients(forward, grad, filled_like(grad, 0, indices.shape))[0]
