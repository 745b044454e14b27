"""Lets users add to the table of lowerings. Importing this file does not import PyTorch."""

from collections.abc import Callable
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])


def register_lowering(op: Any) -> Callable[[_F], _F]:
    """Makes a decorator that says how to compute a PyTorch operator with frazil.tensor.

    Both `torch.compile(backend="frazil")` and `from_torch` then use the decorated function in place
    of the operator, in models that they trace afterwards. It takes the operator's arguments, with
    tensors of this library in place of PyTorch's, and returns the same shapes and dtypes as the
    operator. It replaces any earlier lowering.

    Args:
        op: A function made by `torch.library.custom_op`, one overload such as
            `torch.ops.aten.add.Tensor`, or `torch.ops.aten.add` for all that write to no argument.

    Returns:
        A decorator, which returns its function unchanged.

    Raises:
        TypeError: If `op` is not an operator of PyTorch.
        ValueError: If the operator writes to an argument.
    """
    from ._table import lowers

    return lowers(getattr(op, "_opoverload", op), allows_complex=True)
