"""log(1 + exp(x)) of NumPy arrays. The modules `jax`, `torch` and `ft` have it for those."""

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._dtype import require_float32

__all__ = ["softplus"]


def softplus(x: NDArray[np.float32]) -> NDArray[np.float32]:
    require_float32(x.dtype, np.float32)
    y = np.empty(x.shape, np.float32)
    _native.on_cpu(np.ascontiguousarray(x), y)
    return y
