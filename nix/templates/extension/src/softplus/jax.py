"""softplus as an XLA custom call."""

import jax
import jax.numpy as jnp

from . import _native
from ._dtype import require_float32

for platform, handlers in _native.xla_handlers().items():
    for target, handler in handlers.items():
        jax.ffi.register_ffi_target(target, handler, platform=platform)


@jax.custom_jvp
def softplus(x: jax.Array) -> jax.Array:
    require_float32(x.dtype, jnp.float32)
    result = jax.ShapeDtypeStruct(x.shape, x.dtype)
    return jax.ffi.ffi_call("softplus", result, vmap_method="broadcast_all")(x)


softplus.defjvps(lambda tangent, _, x: jax.nn.sigmoid(x) * tangent)
