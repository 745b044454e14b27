"""A module that seeds or rewinds PyTorch's generators does so to ours, from which it draws."""

from typing import Any

import torch

from ..._native import Device
from ..._state import _random
from .._types import from_torch_device
from .running import Patch, idioms, inside_calls
from .wrapper import unwrap, wrap


class _Stream:
    """A device's default stream, with the methods of a `torch.Generator`."""

    def __init__(self, device: Device | None = None) -> None:
        self._device = device

    def manual_seed(self, seed: int) -> torch.Generator:
        _random.seed(int(seed))
        return torch.default_generator

    def get_state(self) -> torch.Tensor:
        return wrap(_random.get_rng_state(self._device))

    def set_state(self, new_state: torch.Tensor) -> None:
        _random.set_rng_state(unwrap(new_state), self._device)


class _DefaultGenerator:
    """What `torch.random`'s functions use. Other threads still get PyTorch's."""

    def __getattr__(self, name: str) -> Any:
        is_ours = idioms.get() is not None and name in vars(_Stream)
        return getattr(_Stream() if is_ours else torch.default_generator, name)


def _gpu(device: Any) -> _Stream:
    index = torch.cuda._get_device_index(device, optional=True)
    return _Stream(from_torch_device(torch.device("cuda", index)))


PATCHES = (
    Patch(torch.random, "default_generator", _DefaultGenerator()),
    inside_calls(torch.cuda, "get_rng_state", lambda device="cuda": _gpu(device).get_state()),
    inside_calls(
        torch.cuda, "set_rng_state", lambda state, device="cuda": _gpu(device).set_state(state)
    ),
)
