"""Normalisations. They work in at least float32 inside, and return the input's dtype."""

import math

from ... import _native
from ..._arguments import as_ints, normalize_axes, replaced
from ..._array import _elementwise as E
from ..._array._dtypes import finfo, float64, inexact, result_type, widen
from ..._array._graph_cache import cached_graph
from ..._array._manipulation import broadcast_arrays
from ..._docs import shared_docs
from ..._native import Tensor
from ..._state import settle
from ..._typing import Ints
from ...linalg._norms import factored_norm

norm_docs = shared_docs("""
    Args:
        normalized_shape: The sizes of the last axes, which are normalised together.
        num_groups: Into how many groups the channels are split. It must divide their number.
        eps: What is added to the variance before its square root is taken.
""")
_docs = shared_docs("""
    Args:
        input: Shape (N, C, ...).
        weight: A factor for each channel, or None.
        bias: An offset for each channel, or None.

    Returns:
        A tensor of the same shape.

    Raises:
        ValueError: If the shapes do not fit each other or the options.
""")


def _shaped(
    op: str, expected: tuple[int, ...], shape: tuple[int, ...], **tensors: Tensor | None
) -> list[Tensor | None]:
    """Checks that each tensor has the `expected` shape, and gives it `shape` for broadcasting."""
    for name, tensor in tensors.items():
        if tensor is not None and tensor.shape != expected:
            raise ValueError(
                f"{op}: {name} has shape {tensor.shape}, but the input needs {expected}"
            )
    return [None if tensor is None else tensor.reshape(shape) for tensor in tensors.values()]


def _channels(op: str, x: Tensor) -> int:
    if x.ndim < 2:
        raise ValueError(f"{op}: expected (N, C, ...), got shape {x.shape}")
    return x.shape[1]


def _by_channel(op: str, x: Tensor, *tensors: Tensor | None) -> list[Tensor | None]:
    """The weight, the bias and the running statistics, checked and shaped to broadcast to x."""
    channels, names = _channels(op, x), ("weight", "bias", "running_mean", "running_var")
    shape = replaced((1,) * x.ndim, 1, channels)
    return _shaped(op, (channels,), shape, **dict(zip(names, tensors, strict=True)))


def _by_statistics(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    scale = E.rsqrt(widen(E.stop_gradient(variance)) + eps)
    y = (widen(inexact(x)) - E.stop_gradient(mean)) * (scale if weight is None else scale * weight)
    return (y if bias is None else y + bias).astype(inexact(x).dtype)


def _track(y: Tensor, momentum: float | Tensor, *pairs: tuple[Tensor | None, Tensor]) -> None:
    """Moves each running statistic that there is towards the value that came with y."""
    updated = []
    for running, value in pairs:
        if running is not None:
            blend = (1 - momentum) * widen(running) + momentum * value.reshape(running.shape)
            # `running` is left unread, so that a write to a slice of a buffer is noticed.
            updated.append(E.stop_gradient(blend).astype(running.dtype))
            running.copy_(updated[-1])
    if updated and not _native.is_tracing():
        settle(y, *updated)


@norm_docs
@_docs
@cached_graph
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel to mean zero and variance one over the batch.

    Args:
        running_mean: Each channel's running mean, or None. Training updates it in place.
        running_var: Each channel's running unbiased variance, or None. Training updates it in
            place.
        training: Whether to normalise by the statistics of this batch, instead of the running ones.
        momentum: The weight of this batch in the updated running statistics.

    Raises:
        ValueError: If the shapes do not fit, if training has only one value for a channel, or if
            the running statistics are missing outside training.
    """
    weight, bias, mean, variance = _by_channel(
        "batch_norm", input, weight, bias, running_mean, running_var
    )
    if not training:
        if mean is None or variance is None:
            raise ValueError(
                "batch_norm: without training=True it needs running_mean and running_var"
            )
        return _by_statistics(input, mean, variance, weight, bias, eps)

    count = math.prod(replaced(input.shape, 1))
    if count == 1:
        raise ValueError(
            f"batch_norm: training needs more than one value a channel, got shape {input.shape}; "
            "use a larger batch or eval()"
        )
    y, mean, variance = _native.normalize(
        input, weight, bias, [0, *range(2, input.ndim)], eps, True
    )
    if count:
        _track(y, momentum, (running_mean, mean), (running_var, variance * (count / (count - 1))))
    return y


@norm_docs
@_docs
@cached_graph
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel of each sample to mean zero and variance one.

    Args:
        running_mean: Each channel's running mean, or None. `use_input_stats` updates it in place.
        running_var: The same for the unbiased variance within a sample.
        use_input_stats: Whether to normalise by each sample's statistics, instead of the running
            ones.
        momentum: The weight of this batch in the updated running statistics.

    Raises:
        ValueError: If the shapes do not fit, if a sample's channel has only one value, or if the
            running statistics are needed and missing.
    """
    op = "instance_norm"
    weight, bias, mean, variance = _by_channel(op, input, weight, bias, running_mean, running_var)
    if not use_input_stats:
        if mean is None or variance is None:
            raise ValueError(f"{op}: use_input_stats=False needs running_mean and running_var")
        return _by_statistics(input, mean, variance, weight, bias, eps)
    count = math.prod(input.shape[2:])
    if count == 1:
        raise ValueError(
            f"{op}: needs more than one value in a sample's channel, got shape {input.shape}"
        )
    y, mean, variance = _native.normalize(input, weight, bias, range(2, input.ndim), eps, True)
    if input.size:
        unbiased = variance.mean(axis=0) * (count / (count - 1))
        _track(y, momentum, (running_mean, mean.mean(axis=0)), (running_var, unbiased))
    return y


def _trailing(
    op: str,
    x: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    shape = as_ints(normalized_shape)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"{op}: the input's shape {x.shape} must end in normalized_shape={shape}")
    weight, bias = _shaped(op, shape, shape, weight=weight, bias=bias)
    return _native.normalize(
        x, weight, bias, range(x.ndim - len(shape), x.ndim), eps, op == "layer_norm"
    )[0]


@norm_docs
@_docs
@cached_graph
def layer_norm(
    input: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises the last axes to mean zero and variance one.

    Args:
        input: A floating-point tensor whose shape ends in `normalized_shape`.
        weight: Factors in that shape, or None.
        bias: Offsets in that shape, or None.
    """
    return _trailing("layer_norm", input, normalized_shape, weight, bias, eps)


@norm_docs
@_docs
@cached_graph
def rms_norm(
    input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divides the last axes by their root mean square.

    Args:
        input: A floating-point tensor whose shape ends in `normalized_shape`.
        weight: Factors in that shape, or None.
        eps: What is added to the mean square. None means the epsilon of float32, or of float64 for
            that dtype.
    """
    return _trailing(
        "rms_norm",
        input,
        normalized_shape,
        weight,
        None,
        finfo(widen(inexact(input))).eps if eps is None else eps,
    )


@norm_docs
@_docs
@cached_graph
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each group of channels of each sample to mean zero and variance one."""
    channels = _channels("group_norm", input)
    if num_groups < 1 or channels % num_groups:
        raise ValueError(
            f"group_norm: num_groups={num_groups} must divide the {channels} channels of shape "
            f"{input.shape}"
        )
    x = input.unflatten(1, (num_groups, channels // num_groups))
    weight, bias = _shaped(
        "group_norm", (channels,), x.shape[1:3] + (1,) * (x.ndim - 3), weight=weight, bias=bias
    )
    return _native.normalize(x, weight, bias, range(2, x.ndim), eps, True)[0].reshape(input.shape)


@_docs
@cached_graph
def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Computes `x / (k + alpha * m) ** beta`, where m is the mean square of nearby channels.

    Args:
        size: How many neighbouring channels the mean covers. Those past the ends count as zeros.
        alpha: The factor on the mean square.
        beta: The exponent.
        k: The constant that is added.

    Raises:
        ValueError: If `input` has no axis of channels, or `size` is not positive.
    """
    _channels("local_response_norm", input)
    if size < 1:
        raise ValueError(f"local_response_norm: size must be positive, got {size}")
    # float64 holds the square of any narrower float.
    x, rest = input.astype(result_type(input, float64)).swapaxes(1, -1), [0] * (input.ndim - 1)
    squares = _native.pad(x * x, [*rest, size // 2], [*rest, (size - 1) // 2], 0)
    sums = _native.windows(squares, [size], [1], [1]).sum(axis=-1)
    return (x * (k + alpha / size * sums) ** -beta).swapaxes(1, -1).astype(inexact(input).dtype)


@_docs
@cached_graph
def normalize(input: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Tensor:
    """Divides each vector along an axis by its norm.

    Args:
        input: The tensor.
        p: The order of the norm, which may be infinite.
        dim: The axis that the vectors lie along.
        eps: A vector whose norm is smaller is divided by this instead.

    Raises:
        ValueError: If `p` is not positive, or `dim` is out of range.
    """
    if not p > 0:
        raise ValueError(f"normalize: p must be positive, got {p}")
    x = widen(inexact(input))
    axes = normalize_axes("normalize", dim, x.ndim)
    if not x.size:
        return x.astype(inexact(input).dtype)
    if p == math.inf:
        result = x / E.clip(abs(x).max(axis=axes, keepdims=True), eps)
    else:
        # The norm itself may be too large for the dtype.
        scale, norm = factored_norm(x, axes, p)
        short = scale * norm < eps
        result = x / E.where(short, 1.0, scale) / E.where(short, eps, norm)
    return result.astype(inexact(input).dtype)


@cached_graph
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """Computes the cosine of the angle between vectors.

    Args:
        x1: The first vectors.
        x2: The second vectors. The two broadcast to one shape.
        dim: The axis that the vectors lie along.
        eps: A vector whose length is smaller is divided by this instead.

    Returns:
        A tensor without that axis.

    Raises:
        ValueError: If the shapes do not broadcast, or `dim` is out of range.
    """
    a, b = (normalize(widen(x), 2, dim, eps) for x in broadcast_arrays(x1, x2))
    return (a * b).sum(axis=dim).astype(result_type(x1, x2, 1.0))
