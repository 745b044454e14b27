"""The mixed-precision policy: the dtype that products and convolutions run in, and TF32."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

from .. import _native
from .._arguments import as_device
from .._native import Device, DType, Tensor
from ._dtypes import bfloat16, float16, float32

_policy: ContextVar[tuple[tuple[str, Any], ...]] = ContextVar("autocast", default=())


def current() -> tuple[tuple[str, Any], ...]:
    """Pairs of a device type and its dtype, or of a kind of operation that may use TF32 and True.

    A trace depends on them, so they are in jit's cache key.
    """
    return _policy.get()


@contextmanager
def _changed(**entries: object) -> Iterator[None]:
    """False takes an entry out."""
    policy = dict(current()) | entries
    token = _policy.set(tuple(sorted(item for item in policy.items() if item[1] is not False)))
    try:
        yield
    finally:
        _policy.reset(token)


@contextmanager
def autocast(
    device_type: Device | str, dtype: DType | None = None, enabled: bool = True
) -> Iterator[None]:
    """Runs matmul, einsum, linear layers, convolutions and attention in half precision.

    Use it in a `with` statement, or as a decorator. Weights stay float32 and so do their gradients,
    and float64 is never lowered.

    Args:
        device_type: "cpu" or "cuda". Tensors on the other type of device are not affected.
        dtype: `ft.float16` or `ft.bfloat16`. None means float16 on CUDA and bfloat16 on the CPU, as
            in PyTorch.
        enabled: False restores full precision inside an outer `autocast`.

    Yields:
        Nothing.

    Raises:
        ValueError: If `dtype` is another one.

    Examples:
        >>> with ft.autocast("cpu"):
        ...     y = ft.ones((2, 2)) @ ft.ones((2, 2))
        >>> y.dtype
        bfloat16
    """
    kind = as_device(device_type).type
    if enabled and dtype not in (None, float16, bfloat16):
        raise ValueError(
            f"autocast: dtype must be ft.bfloat16 or ft.float16, got {dtype!r}; "
            "enabled=False keeps full precision"
        )
    dtype = dtype or (float16 if kind == "cuda" else bfloat16)
    with _changed(**{kind: dtype if enabled else False}):
        yield


@contextmanager
def allow_tf32(*, products: bool = True, convolutions: bool = True) -> Iterator[None]:
    """Lets a GPU round the float32 operands of products and convolutions to TF32.

    TF32 keeps 10 of float32's 23 bits of fraction, and runs several times faster on Ampere and
    later GPUs. Sums stay float32. It is off unless you ask, and changes nothing on the CPU.

    Use it in a `with` statement, or as a decorator. It holds for the operations that are called
    inside, and for their derivatives.

    Args:
        products: Whether matmul, einsum and linear layers may.
        convolutions: Whether convolutions may.

    Yields:
        Nothing.

    Examples:
        >>> with ft.allow_tf32():
        ...     y = ft.ones((2, 2)) @ ft.ones((2, 2))
        >>> y.dtype
        float32
    """
    with _changed(products=bool(products), convolutions=bool(convolutions)):
        yield


def uses_tf32(kind: Literal["products", "convolutions"]) -> bool:
    return (kind, True) in _policy.get()


def lowered(*operands: Tensor | None) -> Any:
    """The operands of a product, in the dtype that the policy gives their device."""
    if not (entries := _policy.get()):
        return operands
    policy = dict(entries)
    return tuple(
        _native.astype(x, policy.get(x.device.type, x.dtype))
        if isinstance(x, Tensor) and x.dtype in (float32, float16, bfloat16)
        else x
        for x in operands
    )
