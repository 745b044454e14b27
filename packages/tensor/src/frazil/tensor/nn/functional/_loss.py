"""Losses. Half-precision inputs are widened, so a loss is always float32 or float64."""

import math

from ... import _native
from ..._arguments import one_of
from ..._array import _elementwise as E
from ..._array._dtypes import float64, inexact, int64, isdtype, result_type, widen
from ..._array._graph_cache import cached_graph
from ..._array._indexing import take, take_along_axis
from ..._array._manipulation import moveaxis
from ..._docs import shared_docs
from ..._native import Tensor
from ._activation import log_softmax, logsigmoid

# PyTorch's floor under p * (1 - p), by which the gradient of binary cross entropy is divided.
_LEAST_VARIANCE = 1e-12

_docs = shared_docs("""
    Args:
        input: The predictions.
        target: The true values, in the same shape as `input`. They are not broadcast.
        weight: A factor on each element's loss, which broadcasts to the shape of `input`.
        reduction: "mean" or "sum" of the losses, or "none" to keep them apart.

    Returns:
        The loss, in float32 or wider. It is a scalar unless `reduction` is "none".

    Raises:
        ValueError: If the shapes do not fit, or an option is out of range.
""")
_class_docs = shared_docs("""
    Args:
        weight: A factor on the loss of each of the C classes. With labels, the mean is then divided
            by the sum of their factors.
        ignore_index: A label whose samples add nothing to the loss or the gradient, and do not
            count in the mean.

    Raises:
        IndexError: If any other label is out of range. This is raised when the result is computed.
        TypeError: If labels are not integers.
""")


def reduced(op: str, loss: Tensor, reduction: str, total: Tensor | None = None) -> Tensor:
    one_of(op, "reduction", reduction, ("mean", "sum", "none"))
    if reduction == "none":
        return loss
    if reduction == "sum":
        return loss.sum()
    return loss.mean() if total is None else loss.sum() / total


def _pair(op: str, input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    # Broadcasting (N, 1) against (N,) would silently compare every pair of samples.
    if input.shape != target.shape:
        raise ValueError(
            f"{op}: input has shape {input.shape} but target has {target.shape}; "
            "reshape or broadcast one to match"
        )
    return widen(inexact(input)), widen(target)


def _error(op: str, input: Tensor, target: Tensor) -> Tensor:
    x, y = _pair(op, input, target)
    if input.dtype.kind not in "iu":
        return x - y
    # Large integers are not rounded before they are subtracted.
    return (input.astype(float64) - y).astype(result_type(x, y))


def _times(weight: Tensor, values: Tensor) -> Tensor:
    """The product, in which a weight of zero also cancels an infinity, as in 0 * log(0)."""
    return weight * E.where((weight == 0) & E.isinf(values), 0.0, values)


@_docs
@cached_graph
def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """Computes the squared error.

    Examples:
        >>> ft.nn.functional.mse_loss(ft.asarray([1.0, 3.0]), ft.zeros(2)).item()
        5.0
    """
    return reduced("mse_loss", E.square(_error("mse_loss", input, target)), reduction)


@_docs
@cached_graph
def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """Computes the absolute error."""
    return reduced("l1_loss", abs(_error("l1_loss", input, target)), reduction)


def _huber(op: str, input: Tensor, target: Tensor, delta: float) -> Tensor:
    if not delta > 0:
        raise ValueError(f"{op}: the threshold must be positive, got {delta}")
    error = _error(op, input, target)
    near = abs(error) < delta
    # The branch not taken must stay finite, or its zero gradient would be 0 * inf.
    square = E.square(E.where(near, error, 0.0))
    return E.where(near, 0.5 * square, delta * (abs(error) - 0.5 * delta))


@_docs
@cached_graph
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0
) -> Tensor:
    """Computes half the squared error near zero, and a linear loss beyond `delta`.

    Args:
        delta: The error at which the loss becomes linear, and its slope from there. It must be
            positive.
    """
    return reduced("huber_loss", _huber("huber_loss", input, target, delta), reduction)


@_docs
@cached_graph
def smooth_l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """Computes the absolute error, rounded off near zero: `huber_loss` divided by `beta`.

    Args:
        beta: The error at which the loss becomes linear. 0 gives `l1_loss`.
    """
    if beta == 0:
        return l1_loss(input, target, reduction=reduction)
    return reduced(
        "smooth_l1_loss", _huber("smooth_l1_loss", input, target, beta) / beta, reduction
    )


def _weighted(op: str, name: str, values: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return values
    sizes = zip(weight.shape[::-1], values.shape[::-1], strict=False)
    if weight.ndim > values.ndim or any(have not in (1, want) for have, want in sizes):
        raise ValueError(
            f"{op}: {name} of shape {weight.shape} does not broadcast to the input's shape "
            f"{values.shape}"
        )
    return values * weight


@_docs
@cached_graph
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """Computes the binary cross entropy of probabilities.

    As in PyTorch, each logarithm is at least -100, and the gradient at most 1e12.

    Args:
        input: The predicted probabilities. One outside [0, 1] gives NaN.
        target: The true probabilities or labels, in the same shape.
    """
    op = "binary_cross_entropy"
    p, y = _pair(op, input, target)
    y = y.astype(p.dtype)
    fixed = E.stop_gradient(p)
    saturated = fixed * (1 - fixed) < _LEAST_VARIANCE
    q = E.where(saturated, fixed, p)
    loss = -(y * E.maximum(E.log(q), -100.0) + (1 - y) * E.maximum(E.log1p(-q), -100.0))
    # A term of zero, whose slope still leads a saturated prediction towards its target.
    loss = loss + E.where(saturated, p - fixed, 0.0) * ((fixed - y) / _LEAST_VARIANCE)
    return reduced(op, _weighted(op, "weight", loss, weight), reduction)


@_docs
@cached_graph
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """Computes the binary cross entropy of `sigmoid(input)`, accurately even for large logits.

    Args:
        input: The predicted logits.
        target: The true probabilities or labels, in the same shape.
        pos_weight: A factor on the loss of positive targets, which broadcasts to the shape of
            `input`.
    """
    op = "binary_cross_entropy_with_logits"
    x, y = _pair(op, input, target)
    y = y.astype(x.dtype)
    positive = _weighted(op, "pos_weight", y, pos_weight)
    loss = -(_times(positive, logsigmoid(x)) + _times(1 - y, logsigmoid(-x)))
    return reduced(op, _weighted(op, "weight", loss, weight), reduction)


@_docs
@cached_graph
def kl_div(
    input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """Computes the Kullback-Leibler divergence, `target * (log(target) - input)`.

    Args:
        input: The predicted log-probabilities.
        target: The true probabilities, in the same shape.
        reduction: "batchmean" divides the sum by the size of axis 0, which gives the divergence of
            a sample. Also "mean" over all elements, "sum" or "none".
        log_target: Whether `target` holds log-probabilities too.
    """
    one_of("kl_div", "reduction", reduction, ("batchmean", "mean", "sum", "none"))
    x, y = _pair("kl_div", input, target)
    if log_target:
        loss = E.exp(y) * E.where(y == -math.inf, 0.0, y - x)
    else:
        loss = _times(y, E.log(E.where(y == 0, 1.0, y)) - x)
    if reduction == "batchmean":
        return loss.sum() / (x.shape[0] if x.ndim else 1)
    return reduced("kl_div", loss, reduction)


def _classes_last(op: str, input: Tensor, weight: Tensor | None) -> Tensor:
    if input.ndim == 0:
        raise ValueError(f"{op}: input needs an axis of classes, got shape ()")
    scores = moveaxis(input, 1, -1) if input.ndim > 2 else input
    if weight is not None and weight.shape != scores.shape[-1:]:
        raise ValueError(
            f"{op}: weight has shape {weight.shape}, but there are {scores.shape[-1]} classes"
        )
    return scores


def label_weights(
    op: str, input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int
) -> Tensor:
    """Checks the labels' shape, and gives each sample's weight: zero where it is ignored."""
    expected = input.shape[:1] + input.shape[2:] if input.ndim > 1 else ()
    if target.shape != expected:
        raise ValueError(
            f"{op}: input of shape {input.shape}, with classes on axis {min(input.ndim - 1, 1)}, "
            f"needs labels of shape {expected}, got {target.shape}"
        )
    counted = target != ignore_index
    if weight is None:
        return counted.astype(widen(input).dtype)
    return E.where(counted, take(widen(weight), E.where(counted, target, 0)), 0.0)


def _labels(op: str, target: Tensor) -> Tensor:
    if not isdtype(target.dtype, "integral"):
        raise TypeError(f"{op}: class labels must be integers, got {target.dtype}; use astype")
    return target.astype(int64)


@_docs
@_class_docs
@cached_graph
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """Computes the negative log-probability of each sample's true class.

    Args:
        input: Log-probabilities of shape (N, C), (N, C, ...) or (C,).
        target: Labels, in the shape of `input` without C.
    """
    scores, target = widen(_classes_last("nll_loss", input, weight)), _labels("nll_loss", target)
    weights = label_weights("nll_loss", input, target, weight, ignore_index)
    ignored = target == ignore_index
    # A negative label must be reported, not wrapped round like an index.
    index = E.where(ignored, 0, E.where(target < 0, target - scores.shape[-1], target))
    picked = take_along_axis(scores, index[..., None])[..., 0]
    return reduced("nll_loss", E.where(ignored, 0.0, -picked * weights), reduction, weights.sum())


@_docs
@_class_docs
@cached_graph
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Computes the cross entropy of logits against labels or class probabilities.

    Args:
        input: Logits of shape (N, C), (N, C, ...) or (C,).
        target: Labels, in the shape of `input` without C, or probabilities in the shape of `input`.
        label_smoothing: The share of the target, from 0 to 1, that is spread evenly over all
            classes.

    Examples:
        >>> loss = ft.nn.functional.cross_entropy(ft.zeros((3, 2)), ft.asarray([0, 1, 1]))
        >>> round(loss.item(), 4)
        0.6931
    """
    op = "cross_entropy"
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"{op}: label_smoothing must be within [0, 1], got {label_smoothing}")
    logits = _classes_last(op, input, weight)

    def surprise() -> Tensor:
        values = -log_softmax(widen(logits), -1)
        return values if weight is None else _times(weight, values)

    if target.shape == input.shape and isdtype(target.dtype, "real floating"):
        probabilities = widen(_classes_last(op, target, None))
        if label_smoothing:
            probabilities = (
                probabilities * (1 - label_smoothing) + label_smoothing / logits.shape[-1]
            )
        return reduced(op, _times(probabilities, surprise()).sum(axis=-1), reduction)

    target = _labels(op, target)
    weights = label_weights(op, input, target, weight, ignore_index)
    loss = _native.cross_entropy(logits, target, ignore_index)
    if weight is not None:
        loss = loss * weights
    if label_smoothing:
        uniform = E.where(target == ignore_index, 0.0, surprise().mean(axis=-1))
        loss = (1 - label_smoothing) * loss + label_smoothing * uniform
    return reduced(op, loss, reduction, weights.sum())
