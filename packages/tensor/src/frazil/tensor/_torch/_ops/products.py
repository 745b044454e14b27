"""Products of matrices and vectors. They ignore `ft.autocast`: ATen's casts are explicit."""

from ... import _native
from ..._array._dtypes import widen
from ..._native import Tensor
from ..._typing import Scalar
from .promotion import number_as
from .registry import aten, lowers

lowers(aten.mm.default, aten.bmm.default, aten.mv, aten.dot, allows_complex=True)(_native.matmul)


def _scaled_sum(x: Tensor, product: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    """beta * x + alpha * product. If beta is 0, x is not read, so its NaNs do not spread."""
    if alpha == beta == 1:
        return product + x
    total = widen(product) * number_as(alpha, product.dtype)
    return (total + widen(x) * number_as(beta, x.dtype) if beta else total).astype(product.dtype)


@lowers(aten.addmm.default, aten.baddbmm.default, aten.addmv, allows_complex=True)
def add_product(x: Tensor, a: Tensor, b: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1) -> Tensor:
    if alpha == beta == 1 and b.ndim == 2 and x.shape == b.shape[1:]:
        return _native.linear(a, b.mT, x)
    return _scaled_sum(x, _native.matmul(a, b), beta, alpha)
