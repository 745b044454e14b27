"""`from_torch`. Importing this file does not import PyTorch."""

from typing import Any

from ..nn import Module


def from_torch(module: Any) -> Module:
    """Copies a PyTorch module into one of this library, which runs the same Python code.

    The copy has the same submodules, attributes, methods and state-dict keys. Tied weights stay
    tied, and frozen ones frozen. It takes the same arguments and returns the same structure, with
    tensors of this library, and works under `grad`, `vmap`, `autocast` and `jit`. A call raises
    NotImplementedError, naming the operator and the module, if it needs an operator that has no
    lowering.

    Args:
        module: A `torch.nn.Module`, on the CPU or on a GPU. It is left as it is.

    Returns:
        An `nn.Module` with its own copy of the weights, on the same devices.

    Raises:
        TypeError: If `module` is not a PyTorch module, or has a part that cannot be converted, such
            as a backward hook, a sparse tensor or TorchScript. The message names it.
        ValueError: If two parameters share memory without being one parameter.
    """
    from ._convert.module import convert

    return convert(module)
