"""Refuses the modules that a conversion would change the meaning of."""

from itertools import chain, pairwise
from typing import Any

import torch

from ...nn import Module
from .._types import DTYPES
from .sharing import span


def check_tensor(tensor: torch.Tensor, name: str) -> None:
    if torch.nn.parameter.is_lazy(tensor):
        problem = "has no shape yet; call the module once first"
    elif type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        problem = f"is a {type(tensor).__name__}; only plain tensors can be converted"
    elif tensor.device.type not in ("cpu", "cuda"):
        problem = f"is on the device {tensor.device}; load it onto the CPU or a GPU first"
    elif tensor.layout is not torch.strided or tensor.is_nested:
        problem = "is sparse or nested; make it dense first"
    elif tensor.dtype not in DTYPES:
        problem = f"has the dtype {tensor.dtype}, which frazil.tensor lacks; convert it first"
    elif tensor._backward_hooks:
        problem = "has a hook on its gradient, which would never run; remove that first"
    else:
        return
    raise TypeError(f"from_torch: {name} {problem}")


def check_module(module: torch.nn.Module, name: str = "") -> None:
    if isinstance(module, torch.jit.ScriptModule):
        problem = "is TorchScript; convert the Python module that it was made from"
    elif "_orig_mod" in module._modules:
        problem = "has been through torch.compile; convert its _orig_mod"
    elif isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        problem = "is a parallel wrapper; convert its .module, and see ft.distributed"
    elif module._backward_hooks or module._backward_pre_hooks:
        problem = "has a backward hook, which would never run; remove that first"
    else:
        return
    raise TypeError(f"from_torch: {name or type(module).__name__} {problem}")


def check_model(model: Any) -> None:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"from_torch: expected a torch.nn.Module, got {type(model).__name__}")
    for name, module in model.named_modules():
        check_module(module, name)
    for name, tensor in chain(model.named_parameters(), model.named_buffers()):
        check_tensor(tensor, name)


def check_memory(tensors: list[torch.Tensor], model: torch.nn.Module) -> None:
    """Training changes tensors that share memory together, but their copies apart."""
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    trained = [x for x in tensors if x.requires_grad and 0 < x.nbytes == span(x)]
    for a, b in pairwise(sorted(trained, key=torch.Tensor.data_ptr)):
        if b.data_ptr() < a.data_ptr() + a.nbytes and names.keys() & {id(a), id(b)}:
            first, second = (names.get(id(x), "an attribute") for x in (a, b))
            raise ValueError(
                f"from_torch: {first} and {second} share memory but are not one parameter, so "
                "they would come apart; keep one, and take the view of it in forward"
            )


def check_keys(model: torch.nn.Module, converted: Module) -> None:
    if odd := model.state_dict().keys() ^ converted._entries().keys():
        raise TypeError(
            f"from_torch: a hook or method of the module adds or removes the state-dict key "
            f"{min(odd)!r}, which the converted module would not do; remove that first"
        )
