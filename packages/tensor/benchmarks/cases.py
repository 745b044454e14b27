"""What bench.py times: each case is one computation, written for both libraries."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

import frazil.tensor as ft

F, TF = ft.nn.functional, torch.nn.functional


class Case(NamedTuple):
    name: str
    ours: Callable[[], ft.Tensor]
    theirs: Callable[[], torch.Tensor]
    tolerance: float  # On the relative L2 distance between their first results.


def shared(x: torch.Tensor) -> ft.Tensor:
    """Our own copy of x, in the same memory layout."""
    return ft.from_dlpack(x.detach().clone())


def forward(name: str, ours: Any, theirs: Any, *inputs: torch.Tensor) -> Case:
    tolerance = 2e-2 if inputs[0].dtype == torch.bfloat16 else 1e-4
    run = partial(ft.jit(ours), *map(shared, inputs))
    return Case(name, run, partial(theirs, *inputs), tolerance)


def backward(name: str, ours: Any, theirs: Any, *inputs: torch.Tensor) -> Case:
    """The value and the gradients of all inputs; the first gradient is the one compared."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    cotangent = torch.randn_like(theirs(*inputs))

    @ft.jit
    def both(cotangent: ft.Tensor, *inputs: ft.Tensor) -> Any:
        value, pull = ft.vjp(ours, *inputs)
        return (*pull(cotangent), value)

    arguments = [shared(x) for x in (cotangent, *inputs)]

    def run() -> ft.Tensor:
        results = both(*arguments)
        ft.eval(results)
        return results[0]

    return Case(
        f"{name}, with gradients",
        run,
        lambda: torch.autograd.grad(theirs(*leaves), leaves, cotangent)[0],
        2e-2 if inputs[0].dtype == torch.bfloat16 else 1e-4,
    )


def kernels(device: str, small: bool, rng: np.random.Generator) -> Iterator[Case]:
    half, label = (torch.float32, "f32") if device == "cpu" else (torch.bfloat16, "bf16")
    batch, side = (1, 1024) if small else (16, 8192)
    rows = 1024 * batch

    def normal(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.randn(shape, dtype=dtype, device=device)

    def same(name: str, function: Any, *inputs: torch.Tensor) -> Case:
        return forward(name, function, function, *inputs)

    x, y, square = normal(side, side), normal(side, side), f"{side}x{side}"
    yield same(f"add {square} f32", lambda x, y: x + y, x, y)
    yield same(f"add a transpose {square} f32", lambda x, y: x + y.T, x, y)
    yield same(f"polynomial {square} f32", lambda x, y: (x * y + 1) * x - y / 3, x, y)
    for name, axis in (("rows", 1), ("columns", 0), ("all", (0, 1))):
        yield same(f"sum {name} {square} f32", lambda x, axis=axis: (x * x).sum(axis=axis), x)
    yield forward(
        f"cumulative sum {square} f32", partial(ft.cumulative_sum, axis=1), lambda x: x.cumsum(1), x
    )
    line = normal(rows * 256)
    yield forward(f"sort {len(line)} f32", ft.sort, lambda x: x.sort(stable=True)[0], line)
    yield same(f"matmul {square} {label}", lambda x, y: x @ y, x.to(half), y.to(half))

    wide = normal(rows, 3072, dtype=half)
    yield backward(f"GELU {rows}x3072 {label}", F.gelu, TF.gelu, wide)
    softmax = [partial(module.softmax, dim=-1) for module in (F, TF)]
    yield backward(f"softmax {rows}x3072 {label}", *softmax, wide)
    norm = [lambda x, w, b, m=module: m.layer_norm(x, (768,), w, b) for module in (F, TF)]
    yield backward(f"layer norm {rows}x768 f32", *norm, normal(rows, 768), normal(768), normal(768))
    tokens = torch.as_tensor(rng.zipf(1.2, rows) % 50304, device=device)
    lookups = partial(F.embedding, shared(tokens)), partial(TF.embedding, tokens)
    yield backward(f"embedding {rows} of 50304x768 f32", *lookups, normal(50304, 768))
    attention = [partial(m.scaled_dot_product_attention, is_causal=True) for m in (F, TF)]
    heads = [normal(batch, 12, 1024, 64, dtype=half) for _ in range(3)]
    yield backward(f"attention {batch}x12x1024x64 {label}", *attention, *heads)
    images = normal(16 * batch, 28, 28, 128, dtype=half).permute(0, 3, 1, 2)
    convolution = [partial(module.conv2d, padding=1) for module in (F, TF)]
    weight = normal(128, 3, 3, 128, dtype=half).permute(0, 3, 1, 2)
    yield backward(f"3x3 conv {len(images)}x128x28x28 {label}", *convolution, images, weight)


def training_step(
    name: str, model: Any, reference: Any, x: torch.Tensor, y: torch.Tensor, mixed: bool
) -> Case:
    """Forward, backward and AdamW from equal weights; `mixed` turns on bfloat16 autocast."""
    kind = x.device.type
    optimizer = ft.optim.AdamW(model.train().parameters(), lr=1e-4)
    torch_optimizer = torch.optim.AdamW(reference.train().parameters(), lr=1e-4, fused=True)

    def objective(model: Any, x: ft.Tensor, y: ft.Tensor) -> ft.Tensor:
        with ft.autocast(kind, dtype=ft.bfloat16, enabled=mixed):
            return F.cross_entropy(model(x).reshape(y.size, -1), y.reshape(-1))

    @ft.jit
    def ours(x: ft.Tensor, y: ft.Tensor) -> Any:
        loss, grads = ft.value_and_grad(objective)(model, x, y)
        optimizer.step(model, grads)
        return loss

    def theirs() -> torch.Tensor:
        with torch.autocast(kind, dtype=torch.bfloat16, enabled=mixed):
            output = reference(x)
            loss = TF.cross_entropy(getattr(output, "logits", output).flatten(0, -2), y.flatten())
        torch_optimizer.zero_grad()
        loss.backward()
        torch_optimizer.step()
        return loss

    label = f"{name} step, {'bf16' if mixed else 'f32'}"
    return Case(label, partial(ours, shared(x), shared(y)), theirs, 1e-2 if mixed else 1e-4)


def weights_of(reference: Any) -> dict[str, ft.Tensor]:
    return {name: shared(x.contiguous()) for name, x in reference.state_dict().items()}


def mlp_step(device: str, small: bool, rng: np.random.Generator) -> Iterator[Case]:
    def network(nn: Any) -> Any:
        layers = nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)
        return nn.Sequential(*layers).to(device)

    model, reference = network(ft.nn), network(torch.nn)
    model.load_state_dict(weights_of(reference))
    x, y = torch.randn(128, 784, device=device), torch.randint(10, (128,), device=device)
    yield training_step("MLP 784-256-256-10, batch 128", model, reference, x, y, mixed=False)


def gpt2_step(device: str, small: bool, rng: np.random.Generator) -> Iterator[Case]:
    from loss_curves import gpt2, transformers

    batch, length, layers = (2, 128, 2) if small else (16, 1024, 12)
    config = transformers.GPT2Config(
        vocab_size=50304, n_layer=layers, activation_function="gelu_pytorch_tanh", use_cache=False
    )
    config.resid_pdrop = config.embd_pdrop = config.attn_pdrop = 0
    with torch.device(device):
        reference = transformers.GPT2LMHeadModel(config)
    model = gpt2.GPT2(config.to_dict()).to(device)
    model.load_state_dict(gpt2.from_transformers(weights_of(reference)))
    x, y = torch.randint(config.vocab_size, (2, batch, length), device=device)
    name = f"GPT-2, {layers} layers, {batch}x{length}"
    yield training_step(name, model, reference, x, y, mixed=device != "cpu")


def resnet_step(device: str, small: bool, rng: np.random.Generator) -> Iterator[Case]:
    from loss_curves import resnet, transformers

    batch, size = (4, 64) if small else (256, 224)
    with torch.device(device):
        reference = transformers.ResNetForImageClassification(
            transformers.ResNetConfig(num_labels=1000)
        )
    model = resnet.from_state(weights_of(reference), device)
    reference.to(memory_format=torch.channels_last)
    x = torch.randn(batch, size, size, 3, device=device).permute(0, 3, 1, 2)
    y = torch.randint(1000, (batch,), device=device)
    name = f"ResNet-50, {batch}x{size}x{size}"
    yield training_step(name, model, reference, x, y, mixed=device != "cpu")
