"""Prepares attention's masks before PyTorch sees them, so that it hands us the call whole.

PyTorch would turn a boolean mask into floats once for each layer, and for cuDNN into finite ones,
which no kernel may skip. And it composes attention from products if a mask's rows are not dense.
"""

import math

import torch

from ._history import Value


class Masks:
    """Remembers those that it has made, since layers share them."""

    def __init__(self) -> None:
        self._made: dict[tuple[int, torch.dtype], tuple[Value, torch.Tensor]] = {}

    def prepared(self, mask: Value, query: torch.Tensor) -> torch.Tensor:
        tensor, device, dtype = mask.tensor, query.device.type, query.dtype
        if tensor.dtype != torch.bool:
            return tensor if tensor.ndim == 0 or tensor.stride(-1) == 1 else tensor.contiguous()
        if dtype != torch.float64 and torch.is_autocast_enabled(device):
            dtype = torch.get_autocast_dtype(device)
        key = id(tensor), dtype
        if key not in self._made or not self._made[key][0].is_current:
            self._made[key] = mask, torch.where(tensor, 0.0, -math.inf).to(dtype).contiguous()
        return self._made[key][1]
