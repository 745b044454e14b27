"""Times two training steps and ResNet-18 inference on the CPU, beside PyTorch in eager mode.

    python cpu.py [--threads N] [--json FILE] [--quick] [mlp] [gpt] [resnet18]

Both get the same weights, data and number of threads, and their results must agree. Outputs are
allocated afresh by each call. The references are torch.nn and transformers' models.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import frazil.tensor as ft
from frazil.tensor.nn import functional as F

sys.path.insert(0, str(Path(__file__).parents[1] / "samples"))
import gpt2
import resnet

# Ours and PyTorch's. Each does the work once and returns its result on the host.
Pair = tuple[Callable[[], Any], Callable[[], Any]]


def weights(reference: Any) -> dict[str, ft.Tensor]:
    return {name: ft.asarray(x.numpy()) for name, x in reference.state_dict().items()}


def training(model: ft.nn.Module, reference: Any, x: Any, y: Any) -> Pair:
    ours = ft.optim.AdamW(model.parameters(), lr=1e-4)
    theirs = torch.optim.AdamW(reference.parameters(), lr=1e-4, fused=True)

    @ft.jit
    def step(x: ft.Tensor, y: ft.Tensor) -> Any:
        loss, grads = ft.value_and_grad(lambda m: F.cross_entropy(m(x).reshape(y.size, -1), y))(
            model
        )
        ours.step(model, grads)
        return loss

    def torch_step() -> float:
        output = reference(x)
        loss = torch.nn.functional.cross_entropy(
            getattr(output, "logits", output).flatten(0, -2), y
        )
        theirs.zero_grad()
        loss.backward()
        theirs.step()
        return float(loss.detach())

    batch = ft.asarray(x.numpy()), ft.asarray(y.numpy())
    return lambda: float(step(*batch)), torch_step


def mlp() -> Pair:
    """784-256-256-10, batch 128."""
    model, reference = (
        nn.Sequential(
            nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)
        )
        for nn in (ft.nn, torch.nn)
    )
    model.load_state_dict(weights(reference))
    return training(model, reference, torch.randn(128, 784), torch.randint(10, (128,)))


def gpt() -> Pair:
    """Four layers of width 256, a vocabulary of 4,096, and 8 x 128 tokens."""
    config = transformers.GPT2Config(
        n_layer=4,
        n_embd=256,
        n_head=4,
        vocab_size=4096,
        n_positions=128,
        bos_token_id=0,
        eos_token_id=0,
        resid_pdrop=0,
        embd_pdrop=0,
        attn_pdrop=0,
        use_cache=False,
        activation_function="gelu_pytorch_tanh",
    )
    model, reference = gpt2.GPT2(config.to_dict()), transformers.GPT2LMHeadModel(config)
    model.load_state_dict(gpt2.from_transformers(weights(reference)))
    return training(model, reference, torch.randint(4096, (8, 128)), torch.randint(4096, (1024,)))


def resnet18() -> Pair:
    """Eight images of 224 x 224. PyTorch runs channels last."""
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    reference = transformers.ResNetForImageClassification(config).eval().requires_grad_(False)
    forward = ft.jit(resnet.from_state(weights(reference)).eval().forward)
    images = torch.randn(8, 3, 224, 224)
    x = ft.asarray(images.numpy())
    reference, images = (t.to(memory_format=torch.channels_last) for t in (reference, images))
    return lambda: np.asarray(forward(x)), lambda: reference(images).logits.numpy()


def fastest(work: Callable[[], Any], seconds: float) -> float:
    times: list[float] = []
    while len(times) < 2 or sum(times) < seconds:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    cases = {"mlp": mlp, "gpt": gpt, "resnet18": resnet18}
    parser = argparse.ArgumentParser(description="Times the CPU back end beside PyTorch.")
    parser.add_argument("cases", nargs="*", metavar="{mlp,gpt,resnet18}", default=list(cases))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--json", type=Path)
    parser.add_argument("--quick", action="store_true")
    args = parser.parse_args()
    if set(args.cases) - set(cases):
        parser.error(f"choose cases from {list(cases)}")
    os.environ["FRAZIL_NUM_THREADS"] = str(args.threads)
    torch.set_num_threads(args.threads)

    results = {}
    print(f"{args.threads} threads, fastest call")
    print(f"{'':10}{'frazil ms':>11}{'PyTorch ms':>12}{'speed-up':>10}")
    for name in args.cases:
        torch.manual_seed(0)
        pair = cases[name]()
        for _ in range(2):
            actual, expected = (work() for work in pair)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max())
        rounds = [[fastest(work, 0.3) for work in pair] for _ in range(1 if args.quick else 5)]
        ours, theirs = 1e3 * np.min(rounds, axis=0)
        results[name] = {"frazil_ms": ours, "torch_ms": theirs}
        print(f"{name:10}{ours:11.2f}{theirs:12.2f}{theirs / ours:9.2f}x", flush=True)
    if args.json:
        args.json.write_text(json.dumps({"threads": args.threads, "results": results}))


if __name__ == "__main__":
    main()
