"""The table that lowers ATen's operators to frazil.tensor.

A lowering has its operator's signature, with our tensors in place of PyTorch's. Only keyword-only
arguments are passed by name, as PyTorch's dispatcher passes them. It writes to no argument, ignores
strides, and returns tensors of ATen's shapes and dtypes.
"""

from . import _ops  # noqa: F401 (fills the table)
from ._ops.registry import LOWERINGS, depends_on_values, lowers, supports
from ._types import from_torch_device, from_torch_dtype, to_torch_device, to_torch_dtype

__all__ = [
    "LOWERINGS",
    "depends_on_values",
    "from_torch_device",
    "from_torch_dtype",
    "lowers",
    "supports",
    "to_torch_device",
    "to_torch_dtype",
]
