"""Trains a small convolutional network on scikit-learn's 8x8 handwritten digits.

python digits.py [--device cuda]
"""

import argparse
import time

import numpy as np
from sklearn.datasets import load_digits

import frazil.tensor as ft
from frazil.tensor import nn, optim
from frazil.tensor.nn import functional as F

BATCH = 64
HELD_OUT = 360


def network() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.25),
        nn.Linear(32 * 4 * 4, 10),
    )


def loss_fn(model: nn.Module, images: ft.Tensor, labels: ft.Tensor) -> ft.Tensor:
    return F.cross_entropy(model(images), labels)


def train(device: str = "cpu", epochs: int = 8, seed: int = 0) -> float:
    """Returns the accuracy on a fifth of the images, which training never sees."""
    digits = load_digits()
    order = np.random.default_rng(seed).permutation(len(digits.target))
    images = ft.asarray(digits.images[order, None] / 16, dtype=ft.float32, device=device)
    labels = ft.asarray(digits.target[order], device=device)
    steps = (len(images) - HELD_OUT) // BATCH

    ft.random.seed(seed)
    model = network().to(device)
    optimizer = optim.AdamW(model.parameters(), lr=1e-2)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * steps)

    @ft.jit
    def step(batch: ft.Tensor) -> ft.Tensor:
        loss, grads = ft.value_and_grad(loss_fn)(model, images[batch], labels[batch])
        optimizer.step(model, grads)
        schedule.step()
        return loss

    for epoch in range(1, epochs + 1):
        start = time.perf_counter()
        shuffled = HELD_OUT + ft.random.permutation(len(images) - HELD_OUT, device=device)
        losses = [step(batch) for batch in shuffled[: steps * BATCH].reshape(steps, BATCH)]
        loss = float(ft.stack(losses).mean())
        print(f"epoch {epoch}: loss {loss:.4f} in {time.perf_counter() - start:.2f} s")

    predicted = model.eval()(images[:HELD_OUT]).argmax(axis=1)
    return float((predicted == labels[:HELD_OUT]).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a network on handwritten digits.")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.epochs < 1:
        parser.error(f"--epochs must be positive, got {args.epochs}")
    try:
        ft.eval(ft.asarray(0, device=args.device))
    except (RuntimeError, ValueError) as error:
        parser.error(str(error))
    print(f"held-out accuracy on {args.device}: {train(args.device, args.epochs, args.seed):.2%}")


if __name__ == "__main__":
    main()
