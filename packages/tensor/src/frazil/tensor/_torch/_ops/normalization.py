"""Layer, RMS, group and batch norm. Their gradients use the statistics that ATen saves."""

import math
from collections.abc import Sequence
from typing import Any

from ... import _native
from ..._arguments import replaced
from ..._array import _elementwise as E
from ..._array._dtypes import finfo, uint8, widen
from ..._native import Tensor
from ...linalg import vector_norm
from ...nn import functional as F
from .common import filled_like, gradients, only
from .registry import aten, lowers, not_floating

_Results = tuple[Tensor | None, ...]


def _stored(x: Tensor, parameters: Sequence[Tensor | None], *statistics: Tensor) -> list[Tensor]:
    """PyTorch keeps statistics in 16 bits if all operands have 16."""
    narrow = all(p is None or p.dtype is x.dtype for p in parameters)
    return [s.astype(x.dtype) if narrow else s for s in statistics]


def _saved(x: Tensor, parameters: Sequence[Tensor | None], *statistics: Tensor) -> list[Tensor]:
    """Those of all but group norm, which have no derivative, and stay float32 on a GPU."""
    kept = _stored(x, parameters, *statistics) if x.device.type == "cpu" else statistics
    return list(map(E.stop_gradient, kept))


def _gradients(
    grad: Tensor,
    x: Tensor,
    mean: Tensor | None,
    scale: Tensor,
    weight: Tensor | None,
    axes: Sequence[int],
) -> tuple[Tensor, Tensor, Tensor]:
    """The input's gradient, and the terms that add up to the weight's and the bias's.

    The statistics and the weight broadcast to x. Without a mean, this is for RMS norm.
    """
    dy, scale = widen(grad), widen(scale)
    unit = (widen(x) if mean is None else widen(x) - widen(mean)) * scale
    weighted = dy if weight is None else dy * widen(weight)
    dx = weighted - unit * (weighted * unit).mean(axis=axes, keepdims=True)
    if mean is not None:
        dx = dx - weighted.mean(axis=axes, keepdims=True)
    return (dx * scale).astype(x.dtype), dy * unit, dy


def _trailing(x: Tensor, shape: Sequence[int]) -> range:
    return range(x.ndim - len(shape), x.ndim)


@lowers(aten.native_layer_norm)
def layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> _Results:
    y, mean, variance = _native.normalize(x, weight, bias, _trailing(x, shape), eps, True)
    return y, *_saved(x, (weight, bias), mean, E.rsqrt(variance + eps))


def _leading_sum(terms: Tensor, parameter: Tensor | None) -> Tensor | None:
    if parameter is None:
        return None
    return terms.sum(axis=range(terms.ndim - parameter.ndim)).astype(parameter.dtype)


@lowers(aten.native_layer_norm_backward)
def layer_norm_backward(
    grad: Tensor,
    x: Tensor,
    shape: Sequence[int],
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    wanted: Sequence[bool],
) -> _Results:
    dx, dw, db = _gradients(grad, x, mean, scale, weight, _trailing(x, shape))
    return only(wanted, dx, _leading_sum(dw, weight), _leading_sum(db, bias))


@lowers(aten._fused_rms_norm)
def rms_norm(x: Tensor, shape: Sequence[int], weight: Tensor | None, eps: float | None) -> _Results:
    eps = finfo(widen(x)).eps if eps is None else eps
    y, _, mean_square = _native.normalize(x, weight, None, _trailing(x, shape), eps, False)
    return y, E.stop_gradient(E.rsqrt(mean_square + eps))


lowers(aten.rms_norm, unless=lambda x, shape, weight=None, eps=None: not_floating(x))(
    lambda x, shape, weight=None, eps=None: rms_norm(x, shape, weight, eps)[0]
)


@lowers(aten._fused_rms_norm_backward)
def rms_norm_backward(
    grad: Tensor,
    x: Tensor,
    shape: Sequence[int],
    scale: Tensor,
    weight: Tensor | None,
    wanted: Sequence[bool],
) -> _Results:
    dx, dw, _ = _gradients(grad, x, None, scale, weight, _trailing(x, shape))
    return only(wanted, dx, _leading_sum(dw, weight))


def _grouped(x: Tensor, groups: int) -> Tensor:
    return x.unflatten(1, (groups, x.shape[1] // groups))


def _by_channel(p: Tensor | None, x: Tensor, count: int = 1) -> Tensor | None:
    """A vector shaped to broadcast along the `count` axes of x that follow the first."""
    return None if p is None else p.reshape(x.shape[1 : 1 + count] + (1,) * (x.ndim - 1 - count))


@lowers(aten.native_group_norm)
def group_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, *sizes: Any) -> _Results:
    *_, groups, eps = sizes
    parts = _grouped(x, groups)
    scale, shift = _by_channel(weight, parts, 2), _by_channel(bias, parts, 2)
    y, mean, variance = _native.normalize(parts, scale, shift, range(2, parts.ndim), eps, True)
    statistics = (s.reshape(parts.shape[:2]) for s in (mean, E.rsqrt(variance + eps)))
    return y.reshape(x.shape), *_stored(x, (weight, bias), *statistics)


@lowers(aten.native_group_norm_backward)
def group_norm_backward(
    grad: Tensor, x: Tensor, mean: Tensor, scale: Tensor, weight: Tensor | None, *sizes: Any
) -> _Results:
    *_, groups, wanted = sizes
    parts = _grouped(x, groups)
    mean, scale = (s.reshape(parts.shape[:2] + (1,) * (parts.ndim - 2)) for s in (mean, scale))
    dy, unit = widen(_grouped(grad, groups)), (widen(parts) - widen(mean)) * widen(scale)
    gain = 1 if weight is None else _by_channel(widen(weight), parts, 2)
    # Sums over each channel's pixels take one pass in any order of memory.
    terms = [t.sum(axis=range(3, parts.ndim), keepdims=True) for t in (dy * unit, dy)]
    count = math.prod(parts.shape[2:])
    along, shift = ((t * gain).sum(axis=2, keepdims=True) / count for t in terms)
    dx = ((dy * gain - shift - unit * along) * widen(scale)).astype(x.dtype)
    dtype = (x if weight is None else weight).dtype
    sums = (t.sum(axis=(0, *range(3, t.ndim))).reshape(x.shape[1]).astype(dtype) for t in terms)
    return only(wanted, dx.reshape(x.shape), *sums)


def _batch_axes(x: Tensor) -> tuple[int, ...]:
    return (0, *range(2, x.ndim))


@lowers(aten._native_batch_norm_legit_functional)
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> _Results:
    """The result, the batch's mean and inverse deviation, and the new running statistics."""
    parameters = (weight, bias, running_mean, running_var)
    if not training:
        y = F.batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
        if x.device.type == "cpu" or running_mean is None or running_var is None:
            mean = scale = filled_like(widen(x), 0, (0,))
        else:
            mean, scale = widen(running_mean), E.rsqrt(widen(running_var) + eps)
        return y, *_saved(x, parameters, mean, scale), running_mean, running_var

    y, *moments = _native.normalize(
        x, _by_channel(weight, x), _by_channel(bias, x), _batch_axes(x), eps, True
    )
    mean, variance = (E.stop_gradient(s).reshape(x.shape[1]) for s in moments)
    count = math.prod(replaced(x.shape, 1))
    unbiased = variance * (count / (count - 1) if count > 1 else math.nan)
    updated = (
        None if old is None else ((1 - momentum) * widen(old) + momentum * new).astype(old.dtype)
        for old, new in ((running_mean, mean), (running_var, unbiased))
    )
    return y, *_saved(x, parameters, mean, E.rsqrt(variance + eps)), *updated


def _updates_statistics(*args: Any) -> bool:
    """These operators write to their running statistics, though their schemas do not say so."""
    running_mean, running_var, training = args[3:6]
    return bool(training) and (running_mean is not None or running_var is not None)


@lowers(aten.native_batch_norm, unless=_updates_statistics)
def batch_norm_without_update(*args: Any) -> _Results:
    return batch_norm(*args)[:3]


@lowers(aten._native_batch_norm_legit.no_stats)
def batch_norm_without_statistics(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *options: Any
) -> _Results:
    return batch_norm(x, weight, bias, None, None, *options)[:3]


@lowers(aten._native_batch_norm_legit_no_training)
def batch_norm_in_evaluation(*args: Any) -> _Results:
    return batch_norm_without_update(*args[:5], False, *args[5:])


@lowers(aten.native_batch_norm_backward)
def batch_norm_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    mean: Tensor,
    scale: Tensor,
    training: bool,
    eps: float,
    wanted: Sequence[bool],
) -> _Results:
    if not training:
        mean, scale = running_mean, E.rsqrt(widen(running_var) + eps)
    shape, axes = replaced((1,) * x.ndim, 1, x.shape[1]), _batch_axes(x)
    dy, scale = widen(grad), widen(scale).reshape(shape)
    deviation = widen(x) - widen(mean).reshape(shape)
    # The same two sums give the parameters' gradients and the input's.
    db = dy.sum(axis=axes, keepdims=True)
    dw = (dy * deviation).sum(axis=axes, keepdims=True) * scale
    if training:
        count = math.prod(replaced(x.shape, 1))
        dy = dy - db / count - deviation * (dw * scale / count)
    dx = dy * (scale if weight is None else scale * widen(weight).reshape(shape))
    dtype = (x if weight is None else weight).dtype
    return only(
        wanted, dx.astype(x.dtype), *(s.reshape(x.shape[1]).astype(dtype) for s in (dw, db))
    )


def _with_reserve(x: Tensor, results: _Results) -> _Results:
    """Adds the scratch space that cuDNN would pass to the backward operator."""
    return *results[:3], _native.full((0,), 0, uint8, x.device), *results[3:]


@lowers(aten.cudnn_batch_norm, unless=_updates_statistics)
def cudnn_batch_norm(x: Tensor, *args: Any) -> _Results:
    y, *statistics = batch_norm(x, *args)[:3]
    is_training = args[4]
    return _with_reserve(x, (y, *(s if s is None or is_training else s[:0] for s in statistics)))


@lowers(aten.cudnn_batch_norm_backward)
def cudnn_batch_norm_backward(x: Tensor, grad: Tensor, *args: Any) -> _Results:
    weight, running_mean, running_var, mean, scale, eps, _ = args
    return batch_norm_backward(
        grad, x, weight, running_mean, running_var, mean, scale, True, eps, [True] * 3
    )


@lowers(aten._batch_norm_with_update_functional)
def batch_norm_with_update(x: Tensor, *args: Any) -> _Results:
    given: tuple[Any, ...] = *args[:4], True, *args[4:]
    return _with_reserve(x, batch_norm(x, *given))


@lowers(aten._batch_norm_no_update)
def batch_norm_with_no_update(x: Tensor, *args: Any) -> _Results:
    return _with_reserve(x, batch_norm_in_evaluation(x, *args))


lowers(aten.batch_norm_backward)(lambda *args: batch_norm_backward(*args[:-1]))


def _other_axes(x: Tensor, dim: int) -> list[int]:
    return [axis for axis in range(x.ndim) if axis != dim % x.ndim]


@lowers(aten._weight_norm_interface)
def weight_norm(direction: Tensor, size: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    norms = vector_norm(widen(direction), axis=_other_axes(direction, dim), keepdims=True)
    weight = widen(direction) * (size.reshape(norms.shape) / norms)
    return weight.astype(direction.dtype), norms.reshape(size.shape)


@lowers(aten._weight_norm_interface_backward)
def weight_norm_backward(
    grad: Tensor, direction: Tensor, size: Tensor, norms: Tensor, dim: int
) -> _Results:
    return tuple(gradients(lambda v, g: weight_norm(v, g, dim)[0], grad, direction, size))
