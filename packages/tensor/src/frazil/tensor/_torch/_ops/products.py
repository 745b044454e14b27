"""Products of matrices and vectors. They ignore `ft.autocast`: ATen's casts are explicit."""

import string
from typing import Any

import torch

from ... import _native
from ..._array._autocast import autocast, uses_tf32
from ..._array._contraction import einsum
from ..._array._dtypes import int32, widen
from ..._native import Tensor
from ..._typing import Scalar
from ...nn import functional as F
from .._types import from_torch_dtype
from .common import source
from .promotion import number_as
from .registry import aten, lowers


@lowers(aten.matmul, aten.bmm.default, aten.mv, aten.dot, allows_complex=True)
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return _native.matmul(a, b, uses_tf32("products"))


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return _native.linear(x, weight, bias, uses_tf32("products"))


@lowers(aten.linear, allows_complex=True)
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1]):
        return _linear(x, weight, bias)
    y = matmul(x, weight.transpose())
    return y if bias is None else y + bias


@lowers(aten.mm.default, allows_complex=True)
def product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """Picks the operation whose gradient for b has the layout of the weight that b came from."""
    weight = source(b, "transpose")
    if weight is not None:
        return _linear(a, weight, bias)
    if bias is None:
        return matmul(a, b)
    if _native.carries_derivative(b):
        return matmul(a, b) + bias
    return _linear(a, b.mT, bias)


@lowers(aten._int_mm)
def integer_product(a: Tensor, b: Tensor) -> Tensor:
    return _native.matmul(a.astype(int32), b.astype(int32))


def _scaled_sum(x: Tensor, product: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    """beta * x + alpha * product. If beta is 0, x is not read, so its NaNs do not spread."""
    if alpha == beta == 1:
        return product + x
    total = widen(product) * number_as(alpha, product.dtype)
    return (total + widen(x) * number_as(beta, x.dtype) if beta else total).astype(product.dtype)


@lowers(aten.addmm.default, aten.baddbmm.default, aten.addmv, allows_complex=True)
def add_product(x: Tensor, a: Tensor, b: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1) -> Tensor:
    if alpha == beta == 1 and b.ndim == 2 and x.shape == b.shape[1:]:
        return product(a, b, x)
    return _scaled_sum(x, matmul(a, b), beta, alpha)


@lowers(aten.addbmm, allows_complex=True)
def add_products(x: Tensor, a: Tensor, b: Tensor, **factors: Scalar) -> Tensor:
    return add_product(x, a.swapaxes(0, 1).flatten(1), b.flatten(0, 1), **factors)


@lowers(aten._trilinear)
def trilinear(a: Tensor, b: Tensor, c: Tensor, *axes: Any) -> Tensor:
    """The operands gain axes of size one, are multiplied, and summed over some axes."""
    letters = string.ascii_letters[: a.ndim + len(axes[0])]
    *terms, result = (
        "".join(letter for i, letter in enumerate(letters) if i not in absent)
        for absent in axes[:4]
    )
    with autocast(a.device, enabled=False):
        return einsum(f"{','.join(terms)}->{result}", a, b, c)


@lowers(aten._grouped_mm)
def grouped_product(
    a: Tensor,
    b: Tensor,
    offsets: Tensor | None = None,
    bias: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    with autocast(a.device, enabled=False):
        return F.grouped_mm(
            a, b, offs=offsets, bias=bias, out_dtype=dtype and from_torch_dtype(dtype)
        )
