"""Activations and dropout."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Concatenate, ParamSpec

from ... import _native, random
from ..._arguments import normalize_axis, one_of
from ..._array import _elementwise as E
from ..._array._creation import as_view
from ..._array._dtypes import inexact, widen
from ..._array._graph_cache import cached_graph
from ..._array._manipulation import split
from ..._docs import shared_docs
from ..._native import Tensor

_P = ParamSpec("_P")

_docs = shared_docs("""
    Args:
        input: A tensor of any shape.

    Returns:
        A tensor of the same shape.
""")
_inplace_docs = shared_docs("""
    Args:
        inplace: Whether to write the result to `input`, and return that.

    Raises:
        TypeError: If `inplace` is set, and `input` is not a tensor of the result's dtype.
""")
_softmax_docs = shared_docs("""
    Args:
        input: The scores.
        dim: The axis along which the probabilities sum to one.
        dtype: The dtype to convert the scores to first. None keeps theirs.

    Returns:
        A floating-point tensor of the same shape.

    Raises:
        ValueError: If `dim` is out of range.
""")
_dropout_docs = shared_docs("""
    The mask is drawn from the default stream of `ft.random`, afresh at each call under `jit` too.

    Args:
        p: The probability of being zeroed.
        training: If False, the input is returned unchanged.

    Returns:
        A tensor of the same shape.

    Raises:
        ValueError: If `p` is not within [0, 1], or the shape of `input` is not as described.
""")


def _rounded_once(
    function: Callable[Concatenate[Tensor, _P], Tensor],
) -> Callable[Concatenate[Tensor, _P], Tensor]:
    """Runs a function of several steps in at least float32, and returns the input's dtype."""

    @functools.wraps(function)
    def wrapper(input: Tensor, *args: _P.args, **kwargs: _P.kwargs) -> Tensor:
        x = inexact(input)
        return function(widen(x), *args, **kwargs).astype(x.dtype)

    return cached_graph(wrapper)


def _supports_inplace(
    function: Callable[Concatenate[Tensor, _P], Tensor],
) -> Callable[Concatenate[Tensor, _P], Tensor]:
    """Makes `inplace=True` write the result to the input, and return that."""
    place = list(inspect.signature(function).parameters).index("inplace") - 1

    @functools.wraps(function)
    def wrapper(input: Tensor, *args: _P.args, **kwargs: _P.kwargs) -> Tensor:
        result = function(input, *args, **kwargs)
        if not (args[place] if place < len(args) else kwargs.get("inplace")):
            return result
        if not isinstance(input, Tensor) or input.dtype is not result.dtype:
            got = input.dtype if isinstance(input, Tensor) else type(input).__name__
            raise TypeError(
                f"{function.__name__}: inplace=True needs a tensor of {result.dtype}, got {got}"
            )
        if not _native.same_value(input, result):
            input._write(result)
        return input

    return _inplace_docs(wrapper)


@_supports_inplace
@_docs
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Computes `max(x, 0)`. NaN passes through, and the gradient at zero is zero.

    Examples:
        >>> ft.nn.functional.relu(ft.asarray([-1.0, 2.0]))
        Tensor([0., 2.], dtype=float32)
    """
    return _native.relu(input)


@_supports_inplace
@_docs
@cached_graph
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """Keeps positive elements, and multiplies the others by `negative_slope`.

    Args:
        negative_slope: The slope below zero.
    """
    return E.where(input > 0, input, (widen(input) * negative_slope).astype(inexact(input).dtype))


@_docs
@cached_graph
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """Computes a leaky ReLU whose slopes are a tensor.

    Args:
        weight: One slope, or one for each channel of axis 1.

    Raises:
        ValueError: If `weight` has any other number of elements.
    """
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.size not in (1, channels):
        raise ValueError(
            f"prelu: got {weight.size} slopes for the {channels} channels of shape {input.shape}"
        )
    slope = weight.reshape((weight.size,) + (1,) * (input.ndim - 2) if input.ndim else ())
    return E.where(input > 0, input, (input * slope).astype(inexact(input).dtype))


@_supports_inplace
@_docs
@cached_graph
def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """Clips each element to an interval. The gradient at the bounds is zero.

    Args:
        min_val: The lower bound.
        max_val: The upper bound.

    Raises:
        ValueError: If `min_val` exceeds `max_val`.
    """
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val={min_val} must not exceed max_val={max_val}")
    return E.where(input <= min_val, min_val, E.where(input >= max_val, max_val, input))


@_supports_inplace
@_docs
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """Clips each element to [0, 6]."""
    return hardtanh(input, 0, 6)


@_supports_inplace
@_rounded_once
@_docs
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """Computes `relu6(x + 3) / 6`."""
    return relu6(input + 3) / 6


@_supports_inplace
@_rounded_once
@_docs
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """Computes `x * hardsigmoid(x)`."""
    return input * hardsigmoid(input)


def _exponential_below_zero(x: Tensor, scale: float, width: float) -> Tensor:
    # The branch not taken must stay finite, or its zero gradient would be 0 * inf.
    return E.where(x > 0, x, scale * E.expm1(E.where(x > 0, 0.0, x) / width))


@_supports_inplace
@_rounded_once
@_docs
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Keeps positive elements, and maps the others to `alpha * (exp(x) - 1)`.

    Args:
        alpha: How far below zero the result levels off.
    """
    return _exponential_below_zero(input, alpha, 1.0)


@_supports_inplace
@_rounded_once
@_docs
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Keeps positive elements, and maps the others to `alpha * (exp(x / alpha) - 1)`.

    Args:
        alpha: How far below zero the result levels off.

    Raises:
        ValueError: If `alpha` is 0.
    """
    if alpha == 0:
        raise ValueError("celu: alpha must not be 0; that limit is relu")
    return _exponential_below_zero(input, alpha, alpha)


@_supports_inplace
@_rounded_once
@_docs
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """Computes a scaled ELU, with the self-normalising constants of Klambauer et al."""
    return 1.0507009873554805 * elu(input, 1.6732632423543772)


@_rounded_once
def _gelu(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + E.erf(x * math.sqrt(0.5)))


@_docs
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """Multiplies each element by the standard normal distribution function of it.

    Args:
        approximate: "none" for the exact function, or "tanh" for the approximation that GPT-2 uses.

    Raises:
        ValueError: If `approximate` is anything else.
    """
    one_of("gelu", "approximate", approximate, ("none", "tanh"))
    return _gelu(input) if approximate == "none" else _native.gelu_tanh(inexact(input))


@_docs
def sigmoid(input: Tensor) -> Tensor:
    """Computes `1 / (1 + exp(-x))`."""
    return E.sigmoid(input)


@_docs
def tanh(input: Tensor) -> Tensor:
    """Computes the hyperbolic tangent."""
    return E.tanh(input)


@_supports_inplace
@_rounded_once
@_docs
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """Computes `x * sigmoid(x)`."""
    return input * E.sigmoid(input)


@_rounded_once
@_docs
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """Computes `log(1 + exp(beta * x)) / beta`, a smooth ReLU.

    Args:
        beta: The sharpness of the bend.
        threshold: Where `beta * x` exceeds this, the result is x itself.
    """
    return E.where(beta * input > threshold, input, E.logaddexp(beta * input, 0.0) / beta)


@_rounded_once
@_docs
def logsigmoid(input: Tensor) -> Tensor:
    """Computes `log(sigmoid(x))`, without overflow."""
    return -E.logaddexp(-input, 0.0)


@_supports_inplace
@_rounded_once
@_docs
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """Computes `x * tanh(softplus(x))`."""
    return input * E.tanh(E.logaddexp(input, 0.0))


@_rounded_once
@_docs
def softsign(input: Tensor) -> Tensor:
    """Computes `x / (1 + abs(x))`."""
    return input / (1 + abs(input))


@_rounded_once
@_docs
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """Multiplies the first half of an axis by the sigmoid of its second half.

    Args:
        dim: The axis to halve.

    Returns:
        A tensor in which that axis is half as long.

    Raises:
        ValueError: If `dim` is out of range, or its size is odd.
    """
    if input.shape[normalize_axis("glu", dim, input.ndim)] % 2:
        raise ValueError(f"glu: axis {dim} of shape {input.shape} must have an even size")
    value, gate = split(input, 2, dim)
    return value * E.sigmoid(gate)


@_softmax_docs
@cached_graph
def softmax(input: Tensor, dim: int, *, dtype: _native.DType | None = None) -> Tensor:
    """Turns scores into probabilities, `exp(x)` over its sum along an axis.

    Examples:
        >>> ft.nn.functional.softmax(ft.zeros(4), dim=0)
        Tensor([0.25, 0.25, 0.25, 0.25], dtype=float32)
    """
    return _native.softmax(inexact(input.to(dtype)), dim)


@_softmax_docs
@cached_graph
def log_softmax(input: Tensor, dim: int, *, dtype: _native.DType | None = None) -> Tensor:
    """Computes the logarithm of the softmax, more accurately than the two steps would."""
    return _native.log_softmax(inexact(input.to(dtype)), dim)


def _dropped(op: str, x: Tensor, p: float, training: bool, shared: int) -> Tensor:
    """The last `shared` axes are kept or dropped together."""
    if not 0 <= p <= 1:
        raise ValueError(f"{op}: p must be within [0, 1], got {p}")
    if shared and x.ndim - shared not in (1, 2):
        raise ValueError(f"{op}: needs {shared + 1} or {shared + 2} axes, got shape {x.shape}")
    if not training or p == 0:
        return as_view(x, x)
    keep = random.bernoulli(1 - p, x.shape[: x.ndim - shared] + (1,) * shared, device=x.device)
    return _kept(x, keep, p)


@cached_graph
def _kept(x: Tensor, keep: Tensor, p: float) -> Tensor:
    return E.where(keep, (widen(x) * (1 / (1 - p) if p < 1 else 0.0)).astype(inexact(x).dtype), 0)


@_supports_inplace
@_dropout_docs
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zeroes each element with probability `p`, and divides the rest by `1 - p`.

    Args:
        input: A tensor of any shape.

    Raises:
        ValueError: If `p` is not within [0, 1].
    """
    return _dropped("dropout", input, p, training, 0)


@_supports_inplace
@_dropout_docs
def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Zeroes whole channels of signals with probability `p`, and divides the rest by `1 - p`.

    Args:
        input: Shape (N, C, L) or (C, L).
    """
    return _dropped("dropout1d", input, p, training, 1)


@_supports_inplace
@_dropout_docs
def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Zeroes whole channels of images with probability `p`, and divides the rest by `1 - p`.

    Args:
        input: Shape (N, C, H, W) or (C, H, W).
    """
    return _dropped("dropout2d", input, p, training, 2)


@_supports_inplace
@_dropout_docs
def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Zeroes whole channels of volumes with probability `p`, and divides the rest by `1 - p`.

    Args:
        input: Shape (N, C, D, H, W) or (C, D, H, W).
    """
    return _dropped("dropout3d", input, p, training, 3)
