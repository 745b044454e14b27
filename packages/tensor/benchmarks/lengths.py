"""Times the first step of a BERT-base in plain `nn` code, and its first step on further lengths.

    python lengths.py [--device cuda]

The cache is empty at the start. Each batch has a padding mask, and the model has dropout.
"""

import argparse
import os
import statistics
import tempfile
from functools import partial
from typing import Any

from timing import seconds

import frazil.tensor as ft
from frazil.tensor import nn
from frazil.tensor.nn import functional as F

WORDS, WIDTH, HEADS = 30_522, 768, 12


class Encoder(nn.Module):
    def __init__(self, layers: int, longest: int) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Embedding(longest, WIDTH)
        layer = nn.TransformerEncoderLayer(
            WIDTH, HEADS, 4 * WIDTH, activation="gelu", batch_first=True
        )
        self.layers, self.head = nn.TransformerEncoder(layer, layers), nn.Linear(WIDTH, 2)

    def forward(self, tokens: ft.Tensor, padding: ft.Tensor) -> ft.Tensor:
        x = self.words(tokens) + self.places.weight[: tokens.shape[1]]
        logits: ft.Tensor = self.head(self.layers(x, src_key_padding_mask=padding)[:, 0])
        return logits


def main() -> None:
    parser = argparse.ArgumentParser(description="Times the first step on each new length.")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--lengths", type=int, nargs="+", default=range(512, 100, -35))
    args = parser.parse_args()
    wait = partial(ft.synchronize, args.device)
    model = Encoder(args.layers, max(args.lengths)).to(args.device)
    optimizer = ft.optim.AdamW(model.parameters(), lr=1e-4)

    def objective(model: Encoder, tokens: ft.Tensor, padding: ft.Tensor) -> ft.Tensor:
        with ft.autocast(args.device, dtype=ft.bfloat16):
            return F.cross_entropy(model(tokens, padding), tokens[:, 0] % 2)

    @ft.jit
    def step(tokens: ft.Tensor, padding: ft.Tensor) -> Any:
        loss, gradients = ft.value_and_grad(objective)(model, tokens, padding)
        optimizer.step(model, gradients)
        return loss

    extra = []
    for length in args.lengths:
        draw = partial(ft.random.randint, device=args.device)
        tokens, used = draw(0, WORDS, (args.batch, length)), draw(1, length + 1, (args.batch, 1))
        padding = ft.arange(length, device=args.device) >= used
        ft.eval(model, tokens, padding)
        times = [seconds(partial(step, tokens, padding), wait, 1) for _ in range(5)]
        extra.append(sum(times) - len(times) * min(times))
        print(f"{length:5}: {1e3 * min(times):.1f} ms a step, and {extra[-1]:.2f} s once")
    print(f"first length {extra[0]:.2f} s; median of the rest {statistics.median(extra[1:]):.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(FRAZIL_CACHE_DIR=cache, CUDA_CACHE_PATH=cache)
        main()
