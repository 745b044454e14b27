"""The loss of connectionist temporal classification."""

import math
from typing import Any

from ... import _native
from ..._arguments import one_of
from ..._array import _elementwise as E
from ..._array._creation import asarray
from ..._array._dtypes import widen
from ..._array._manipulation import stack
from ..._native import Tensor
from ..._typing import Ints
from ._alignments import path_total, shifted
from ._counts import integers, within
from ._loss import reduced

_OP = "ctc_loss"


def _lengths(name: str, given: Any, count: int, limit: int, like: Tensor) -> Tensor:
    lengths = integers(_OP, name, asarray(given))
    if lengths.size != count or lengths.ndim > 1:
        raise ValueError(
            f"{_OP}: {name} needs one entry for each of the {count} sequences, "
            f"got shape {lengths.shape}"
        )
    rule = f"{name} must be from 0 to {limit}"
    return within(_OP, rule, lengths.reshape(count), limit).to(like.device)


def _padded(targets: Tensor, lengths: Tensor, longest: int) -> Tensor:
    """Targets that come one after another, as the first `longest` labels from each one's start."""
    ends = _native.cumulative("sum", lengths, 0)
    rule = f"target_lengths must add up to the {len(targets)} labels of targets"
    is_last = _native.iota(ends.shape, ends.device) == len(ends) - 1
    ends = within(_OP, rule, ends, len(targets), ~is_last | (ends == len(targets)))
    places = (ends - lengths)[:, None] + _native.iota((longest,), ends.device)
    return targets[E.minimum(places, len(targets) - 1)]


def _log_likelihood(
    log_probs: Tensor, labels: Tensor, steps: Tensor, lengths: Tensor, blank: int
) -> Tensor:
    """State 2i is the blank before label i, and state 2i + 1 that label."""
    longest, device = labels.shape[1], labels.device
    labels = _native.pad(labels, (0, 0), (0, 1), blank)
    states = stack([labels * 0 + blank, labels], axis=2).flatten(1)[:, : 2 * longest + 1]
    numbers = _native.iota((2 * longest + 1,), device)
    # A blank between two labels may be left out, unless they are equal.
    may_skip = (numbers > 2) & (numbers % 2 == 1) & (states != shifted(states, 2, blank))
    running = _native.iota((len(log_probs), 1, 1), device) < steps[:, None]
    end = 2 * E.minimum(lengths, longest)[:, None]
    # Whatever the padding holds, it must not reach the gradient.
    emitted = E.where(
        running & (numbers <= end), widen(_native.gather(log_probs, states[None], 2)), 0
    )
    return E.where(lengths <= longest, path_total(emitted, may_skip, running, end), -math.inf)


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Ints,
    target_lengths: Tensor | Ints,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Computes minus the log-probability of each target, summed over all its alignments (CTC).

    A target that its input is too short for has an infinite loss, and no gradient.

    Args:
        log_probs: Shape (T, N, C), or (T, C) for one sequence, as `log_softmax` gives them.
        targets: Labels of shape (N, S), padded with anything; or a vector of all targets one after
            another. Under `jit` the former is faster, as the longest target is not known there.
        input_lengths: How many of the T steps each sequence has.
        target_lengths: How many labels each target has.
        blank: The class that stands for no label.
        reduction: "mean" divides each loss by its target's length, and averages those. "sum" adds
            the losses, and "none" keeps them apart.
        zero_infinity: Whether an infinite loss counts as zero.

    Returns:
        The loss, in float32 or wider. It is a scalar unless `reduction` is "none".

    Raises:
        IndexError: If a length or a label is out of range. On a GPU and under `jit` this is raised
            when the result is computed.
        TypeError: If labels or lengths are not integers, or `log_probs` is not floating-point.
        ValueError: If the shapes do not fit, or an option is out of range.

    Examples:
        >>> even = ft.log(ft.full((2, 1, 2), 0.5))
        >>> round(ft.exp(-ft.nn.functional.ctc_loss(even, [[1]], [2], [1])).item(), 4)
        0.75
    """
    one_of(_OP, "reduction", reduction, ("mean", "sum", "none"))
    x = log_probs[:, None] if log_probs.ndim == 2 else log_probs
    if x.ndim != 3 or (targets.ndim != 1 and targets.shape[:-1] != x.shape[1:2]):
        raise ValueError(
            f"{_OP}: needs log_probs of shape (T, N, C) or (T, C), and targets of shape (N, S) or "
            f"of one axis; got {log_probs.shape} and {targets.shape}"
        )
    if x.dtype.kind != "f":
        raise TypeError(f"{_OP}: log_probs must be floating-point, got {x.dtype}")
    total, count, classes = x.shape
    if not 0 <= blank < classes:
        raise ValueError(f"{_OP}: blank={blank} is not one of the {classes} classes")
    labels = integers(_OP, "targets", targets).to(x.device)
    steps = _lengths("input_lengths", input_lengths, count, total, x)
    lengths = _lengths("target_lengths", target_lengths, count, labels.shape[-1], x)
    longest = min(labels.shape[-1], total)  # A longer target has no alignment.
    if labels.ndim == 2:
        labels = labels[:, :longest]
    else:
        if count and not lengths._abstract:
            longest = min(longest, int(lengths.max()))
        labels = _padded(labels, lengths, longest)
    labels = E.where(_native.iota((longest,), x.device) < lengths[:, None], labels, blank)
    labels = within(_OP, f"targets must be from 0 to {classes - 1}", labels, classes - 1)

    loss = -_log_likelihood(x, labels, steps, lengths, blank)
    if zero_infinity:
        loss = E.where(loss == math.inf, 0, loss)
    if reduction == "mean":
        loss = loss / E.maximum(lengths, 1)
    return reduced(_OP, loss.reshape(log_probs.shape[1:-1]), reduction)
