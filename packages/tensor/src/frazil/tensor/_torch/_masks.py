"""Prepares attention's masks before PyTorch sees them, so that it hands us the call whole.

PyTorch would turn a boolean mask into finite floats for cuDNN, which no kernel may skip. And it
composes attention from products if a mask's rows are not dense.
"""

import math

import torch


def prepared_mask(mask: torch.Tensor, query: torch.Tensor) -> torch.Tensor:
    """Where layers share a mask, our compiler merges their copies of this work."""
    if mask.dtype != torch.bool:
        return mask if mask.ndim == 0 or mask.stride(-1) == 1 else mask.contiguous()
    device, dtype = query.device.type, query.dtype
    if dtype != torch.float64 and torch.is_autocast_enabled(device):
        dtype = torch.get_autocast_dtype(device)
    return torch.where(mask, 0.0, -math.inf).to(dtype).contiguous()
