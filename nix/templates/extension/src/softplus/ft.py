"""softplus as a primitive of frazil.tensor."""

from importlib import resources

import frazil.tensor as ft

from . import softplus as on_numpy
from ._dtype import require_float32

_primitive = ft.Primitive("softplus", on_numpy)
_primitive.defjvp(lambda inputs, output, tangents: ft.sigmoid(inputs[0]) * tangents[0])
_primitive.defvmap(_primitive)
_primitive.defcuda(
    resources.files(__package__).joinpath("kernel.cuh").read_text(), function="softplus_kernel"
)


def softplus(x: ft.Tensor) -> ft.Tensor:
    require_float32(x.dtype, ft.float32)
    return _primitive(x)
