"""softplus as a PyTorch operator."""

from typing import Any

import torch

from . import _native
from ._common import loader
from ._dtype import require_float32


def _empty_result(x: torch.Tensor) -> torch.Tensor:
    require_float32(x.dtype, torch.float32)
    return x.new_empty(x.shape)


@torch.library.custom_op("softplus::softplus", mutates_args=(), device_types=("cpu", "cuda"))
def softplus(x: torch.Tensor) -> torch.Tensor:
    x, y = x.detach().contiguous(), _empty_result(x)
    if x.is_cuda:
        loader.require_gpu(_native)  # Or says why not, and what to do.
        with torch.cuda.device(x.device):
            stream = torch.cuda.current_stream().cuda_stream
            _native.on_gpu(x.data_ptr(), y.data_ptr(), x.numel(), stream)
    else:
        _native.on_cpu(x.numpy(), y.numpy())
    return y


def _save(ctx: Any, inputs: tuple[torch.Tensor], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, cotangent: torch.Tensor) -> torch.Tensor:
    return torch.sigmoid(*ctx.saved_tensors) * cotangent


softplus.register_fake(_empty_result)
softplus.register_autograd(_backward, setup_context=_save)
