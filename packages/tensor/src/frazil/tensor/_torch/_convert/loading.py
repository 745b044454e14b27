"""Runs PyTorch's hooks around `load_state_dict`. They may change values, or derive others."""

from typing import Any

import torch
from torch.nn.modules.module import _IncompatibleKeys


@torch.no_grad()
def before(module: torch.nn.Module, state: dict[str, Any], prefix: str) -> dict[str, Any]:
    """The entries that the hooks leave."""
    errors: list[str] = []
    for wrapped in module._load_state_dict_pre_hooks.values():
        # PyTorch's wrapper would pass the original.
        own = [module] if wrapped.with_module else []  # type: ignore[attr-defined]
        wrapped.hook(*own, state, prefix, {}, True, [], [], errors)  # type: ignore[attr-defined]
    if errors:
        raise RuntimeError(f"load_state_dict: {' '.join(errors)}")
    return state


@torch.no_grad()
def after(module: torch.nn.Module, given: list[str], prefix: str) -> None:
    own = module.state_dict(prefix=prefix)
    keys = _IncompatibleKeys(sorted(own.keys() - given), [key for key in given if key not in own])
    for hook in module._load_state_dict_post_hooks.values():
        hook(module, keys)
