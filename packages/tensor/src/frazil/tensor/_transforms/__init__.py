"""Function transforms over pytrees. The graph work is native; these modules deal with Python."""

from ._batching import vmap
from ._custom import checkpoint, custom_vjp
from ._derivatives import grad, jvp, value_and_grad, vjp
from ._jacobians import hessian, jacfwd, jacrev
from ._jit import depend_on, jit

__all__ = [
    "checkpoint",
    "custom_vjp",
    "depend_on",
    "grad",
    "hessian",
    "jacfwd",
    "jacrev",
    "jit",
    "jvp",
    "value_and_grad",
    "vjp",
    "vmap",
]
