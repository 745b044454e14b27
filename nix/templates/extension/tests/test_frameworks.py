"""Values and gradients in each framework, on each device."""

from importlib import import_module

import numpy as np
import pytest


def test_jax(x, device, check):
    jax = pytest.importorskip("jax")
    softplus = import_module("softplus.jax").softplus
    array = jax.device_put(x, jax.devices(device)[0])
    check(jax.jit(softplus)(array), jax.grad(lambda x: softplus(x).sum())(array))
    check(jax.vmap(softplus)(array[None])[0])


def test_torch(x, device, check):
    torch = pytest.importorskip("torch")
    softplus = import_module("softplus.torch").softplus
    tensor = torch.tensor(x, device=device, requires_grad=True)
    value = softplus(tensor)
    value.sum().backward()
    check(value.numpy(force=True), tensor.grad.numpy(force=True))
    torch.library.opcheck(softplus, (tensor,))  # What torch.compile relies on.


def test_frazil_tensor(x, device, check):
    ft = pytest.importorskip("frazil.tensor")
    softplus = import_module("softplus.ft").softplus
    tensor = ft.asarray(x, device=device)
    slope = ft.grad(lambda x: ft.sum(softplus(x)))(tensor)
    check(np.asarray(ft.jit(softplus)(tensor).to("cpu")), np.asarray(slope.to("cpu")))
    check(np.asarray(ft.vmap(softplus)(tensor[None])[0].to("cpu")))
