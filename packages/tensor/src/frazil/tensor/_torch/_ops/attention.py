"""Scaled dot-product attention, whichever of its kernels PyTorch has chosen.

Those kernels also return what their backward operators need. Ours need only dropout's seed: each
builds the forward pass again, and the compiler merges the two. So the other results are None.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ... import _native, random
from ..._array._autocast import autocast
from ..._native import Tensor
from ...nn import functional as F
from .common import gradients
from .registry import aten, lowers, not_floating

_Results = tuple[Any, ...]
_HIDDEN = -65504  # For cuDNN, PyTorch turns a mask's False into this, and not into -inf.


def _without_plain_mask(
    mask: Tensor | None, causal: bool, q: Tensor, k: Tensor
) -> tuple[Tensor | None, bool]:
    """The mask and the causal flag. Kernels are much faster with the flag alone.

    While they are traced, transformers' models spell out even a mask that hides nothing, or just
    the later keys. It then depends on no input, so it can be looked at once, here.
    """
    if (
        mask is None
        or mask._abstract
        or not _native.is_replayed()
        or _native.carries_derivative(mask)
    ):
        return mask, causal
    is_bool = mask.dtype.kind == "b"
    shown, hidden = (mask, ~mask) if is_bool else (mask == 0, mask <= _HIDDEN)
    later = _native.iota((k.shape[-2],), q.device) > _native.iota((q.shape[-2], 1), q.device)
    if _native.where(later, hidden, shown).all():
        return None, True
    return (None if shown.all() else mask), causal


@lowers(aten.scaled_dot_product_attention.default, unless=not_floating)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    rate: float = 0.0,
    causal: bool = False,
    **kwargs: Any,
) -> Tensor:
    mask, causal = _without_plain_mask(mask, causal, q, k)
    with autocast(q.device, enabled=False):
        return F.scaled_dot_product_attention(q, k, v, mask, rate, causal, **kwargs)


def _seed(q: Tensor, rate: float) -> Tensor | None:
    return random.bits(device=q.device) if rate else None


def _kernel(
    rate: float, seed: Tensor | None, causal: bool, scale: float | None
) -> Callable[..., Tensor]:
    """A function of q, k, v and the mask."""

    def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        factor = q.shape[-1] ** -0.5 if scale is None else float(scale)
        mask, is_causal = _without_plain_mask(mask, causal, q, k)
        if seed is None:
            return _native.attention(q, k, v, mask, is_causal, factor, None)
        if rate < 1:
            return _native.attention_with_seed(q, k, v, mask, is_causal, factor, seed, rate)
        return _native.attention(q, k, v, mask, is_causal, factor, None) * 0

    return attend


def _backward(
    attend: Callable[..., Tensor],
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
) -> _Results:
    return tuple(gradients(lambda *qkv: attend(*qkv, mask), grad, q, k, v))


def _has_dropout(q: Any, k: Any, v: Any, rate: float = 0.0, *args: Any, **kwargs: Any) -> bool:
    """PyTorch's kernel for the CPU refuses it."""
    return rate != 0


@lowers(aten._scaled_dot_product_flash_attention_for_cpu, unless=_has_dropout)
def on_cpu(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    rate: float = 0.0,
    causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> _Results:
    return _kernel(0, None, causal, scale)(q, k, v, attn_mask), None


@lowers(aten._scaled_dot_product_flash_attention_for_cpu_backward)
def on_cpu_backward(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *rest: Any,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> _Results:
    return _backward(_kernel(0, None, rest[-1], scale), grad, q, k, v, attn_mask)


def _aligns_at_the_end(q: Any, k: Any, causal: bool) -> bool:
    """With more keys than queries, this kernel's causal mask differs from all the others'."""
    return causal and bool(q.shape[2] != k.shape[2])


@lowers(
    aten._scaled_dot_product_flash_attention.default,
    unless=lambda q, k, v, rate=0, causal=False, *_, **__: _aligns_at_the_end(q, k, causal),
)
def flash(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    rate: float = 0.0,
    causal: bool = False,
    debug: bool = False,
    *,
    scale: float | None = None,
) -> _Results:
    seed = _seed(q, rate)
    return _kernel(rate, seed, causal, scale)(q, k, v, None), *[None] * 5, seed, None, None


@lowers(
    aten._scaled_dot_product_flash_attention_backward,
    unless=lambda grad, q, k, *rest, **_: _aligns_at_the_end(q, k, rest[-3]),
)
def flash_backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, *rest: Any, scale: float | None = None
) -> _Results:
    rate, causal, seed, _ = rest[-4:]
    return _backward(_kernel(rate, seed, causal, scale), grad, q, k, v, None)


@lowers(aten._scaled_dot_product_cudnn_attention)
def cudnn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    keeps_statistics: bool,
    rate: float = 0.0,
    causal: bool = False,
    debug: bool = False,
    *,
    scale: float | None = None,
) -> _Results:
    seed = _seed(q, rate)
    return _kernel(rate, seed, causal, scale)(q, k, v, mask), *[None] * 5, seed, None, None


@lowers(aten._scaled_dot_product_cudnn_attention_backward)
def cudnn_backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, *rest: Any, scale: float | None = None
) -> _Results:
    _, _, seed, _, mask, *_, rate, causal = rest
    return _backward(_kernel(rate, seed, causal, scale), grad, q, k, v, mask)


@lowers(aten._scaled_dot_product_efficient_attention)
def efficient(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    keeps_statistics: bool,
    rate: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
) -> _Results:
    """This is the kernel that PyTorch chooses for a mask that needs a gradient."""
    seed = _seed(q, rate)
    return _kernel(rate, seed, causal, scale)(q, k, v, mask), None, seed, None


@lowers(aten._scaled_dot_product_efficient_attention_backward)
def efficient_backward(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    out: Tensor,
    statistics: None,
    seed: Tensor | None,
    offset: None,
    rate: float,
    wanted: Sequence[bool],
    causal: bool = False,
    *,
    scale: float | None = None,
) -> _Results:
    attend = _kernel(rate, seed, causal, scale)
    if mask is not None and wanted[3]:
        return tuple(gradients(attend, grad, q, k, v, mask))
    return *_backward(attend, grad, q, k, v, mask), None
