"""Lets users add to the table of lowerings. Importing this file does not import PyTorch."""

from collections.abc import Callable
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])

_registered: list[Callable[..., Any]] = []


def is_registered_by_user(lowering: Callable[..., Any]) -> bool:
    return lowering in _registered


def register_lowering(op: Any) -> Callable[[_F], _F]:
    """Makes a decorator that says how to compute a PyTorch operator with frazil.tensor.

    Both `torch.compile(backend="frazil")` and `from_torch` then use the decorated function in place
    of the operator, in models that they trace afterwards. It takes the operator's arguments, with
    tensors of this library in place of PyTorch's, and returns the same shapes and dtypes as the
    operator. It replaces any earlier lowering.

    Under `from_torch` the gradient is that of the function. `torch.compile` uses the formula given
    to the operator's `register_autograd`, and needs its `register_fake` too.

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

    enter = lowers(getattr(op, "_opoverload", op), allows_complex=True)

    def register(lowering: _F) -> _F:
        _registered.append(lowering)
        return enter(lowering)

    return register
