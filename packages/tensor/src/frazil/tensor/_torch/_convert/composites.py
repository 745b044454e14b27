"""Operators that are written here in terms of others.

PyTorch's own code for them picks a device's kernels, reads memory, writes without saying so, or has
another gradient than autograd's.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch._ops import OpOverload

_F = TypeVar("_F", bound=Callable[..., Any])

aten = torch.ops.aten

COMPOSITES: dict[OpOverload, Callable[..., Any]] = {}


def _defines(*ops: OpOverload) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        COMPOSITES.update(dict.fromkeys(ops, function))
        return function

    return register


@_defines(aten.native_batch_norm.default, aten._native_batch_norm_legit.default)
def native_batch_norm(
    x: torch.Tensor,
    weight: torch.Tensor | None,
    bias: torch.Tensor | None,
    mean: torch.Tensor | None,
    variance: torch.Tensor | None,
    training: bool,
    *numbers: float,
) -> Any:
    if mean is None or variance is None:
        return aten._native_batch_norm_legit.no_stats(x, weight, bias, training, *numbers)
    *results, new_mean, new_variance = aten._native_batch_norm_legit_functional.default(
        x, weight, bias, mean, variance, training, *numbers
    )
    if training:
        mean.copy_(new_mean.detach())
        variance.copy_(new_variance.detach())
    return tuple(results)


@_defines(aten.batch_norm.default)
def batch_norm(x: torch.Tensor, *args: Any) -> torch.Tensor:
    *args, _uses_cudnn = args  # type: ignore[assignment]
    return native_batch_norm(x, *args)[0] if x.numel() else x.clone()


@_defines(aten.dropout.default)
def dropout(x: torch.Tensor, p: float, train: bool) -> torch.Tensor:
    return aten.native_dropout.default(x, p, True)[0] if train and p else x


@_defines(aten.dropout_.default)
def dropout_in_place(x: torch.Tensor, p: float, train: bool) -> torch.Tensor:
    return x.copy_(dropout(x, p, train)) if train and p else x


@_defines(aten._index_put_impl_.default)
def index_put(
    x: torch.Tensor,
    indices: Sequence[torch.Tensor | None],
    values: torch.Tensor,
    accumulate: bool = False,
    unsafe: bool = False,
) -> torch.Tensor:
    return aten.index_put_.default(x, indices, values, accumulate)


@_defines(aten.bernoulli_.float)
def bernoulli(x: torch.Tensor, p: float = 0.5, **options: Any) -> torch.Tensor:
    return x.copy_(aten.bernoulli.p(x, p, **options))


@_defines(aten.embedding_renorm_.default)
def embedding_renorm(
    weight: torch.Tensor, indices: torch.Tensor, limit: float, order: float
) -> torch.Tensor:
    indices = indices.flatten()
    rows = weight[indices]
    norms = torch.linalg.vector_norm(rows, order, 1, keepdim=True)
    return weight.index_put_((indices,), rows.where(norms <= limit, rows * limit / (norms + 1e-7)))


@_defines(aten.tensor_split.tensor_indices_or_sections)
def tensor_split(x: torch.Tensor, cuts: torch.Tensor, dim: int = 0) -> Sequence[torch.Tensor]:
    return x.tensor_split(cuts.tolist(), dim)


@_defines(aten.one_hot.default)
def one_hot(labels: torch.Tensor, count: int = -1) -> torch.Tensor:
    """PyTorch's own checks the labels only if it can read their memory."""
    count = int(labels.max()) + 1 if count == -1 else count
    is_valid = ((labels >= 0) & (labels < count)).all()
    torch._assert_async(is_valid, f"one_hot: the labels must be from 0 to {count - 1}")
    return (labels[..., None] == torch.arange(count, device=labels.device)).long()


@_defines(aten.max_unpool2d.default, aten.max_unpool3d.default)
def max_unpool(x: torch.Tensor, places: torch.Tensor, size: Sequence[int], *_: Any) -> torch.Tensor:
    """Overlapping windows may name a place twice. Autograd gives its gradient to each of them."""
    rows, places = x.flatten(-len(size)), places.flatten(-len(size))
    fixed = rows.detach()
    y = rows.new_zeros(*rows.shape[:-1], math.prod(size)).scatter(-1, places, fixed)
    return y.scatter_add(-1, places, (rows - fixed).where(fixed.isfinite(), 0)).unflatten(-1, size)
