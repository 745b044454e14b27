"""The grouped product that transformers' experts use when they are compiled in float32 or float16.

PyTorch traces its own only in bfloat16. transformers' stand-in reads the offsets in its backward
pass, so that cannot be traced at all. `_idioms` calls this one in its place.
"""

from typing import Any

import torch

from ._table import LOWERINGS, lowers

THEIR_NAME = "transformers::grouped_mm_fallback"


@torch.library.custom_op("frazil::grouped_mm", mutates_args=())
def grouped_mm(a: torch.Tensor, b: torch.Tensor, offs: torch.Tensor) -> torch.Tensor:
    """`offs` divides the rows of a among the matrices of b, or if b is one, the inner axis."""
    return torch._grouped_mm(a, b, offs).contiguous()


@grouped_mm.register_fake
def _shape(a: torch.Tensor, b: torch.Tensor, offs: torch.Tensor) -> torch.Tensor:
    return a.new_empty(*offs.shape[: b.ndim == 2], a.shape[0], b.shape[-1])


def _save(ctx: Any, inputs: Any, output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
    (rows, matrices, offs), grad = ctx.saved_tensors, grad.contiguous()
    return grouped_mm(grad, matrices.mT, offs), grouped_mm(rows.mT, grad, offs), None


grouped_mm.register_autograd(_backward, setup_context=_save)
lowers(grouped_mm._opoverload)(LOWERINGS[torch.ops.aten._grouped_mm.default])
