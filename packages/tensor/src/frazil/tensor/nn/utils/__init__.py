"""Gradient clipping. Each function takes a pytree of gradients and changes it in place."""

from .._clipping import clip_grad_norm_, clip_grad_value_, get_total_norm
from . import rnn

__all__ = ["clip_grad_norm_", "clip_grad_value_", "get_total_norm", "rnn"]
