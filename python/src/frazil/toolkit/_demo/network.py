"""A small convolutional network that estimates one number from an image."""

from collections.abc import Callable

import frazil.tensor as ft
from frazil.tensor import nn, optim


def build(size: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(32, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.AvgPool2d(size // 4),
        nn.Flatten(),
        nn.Linear(32, 1),
    )


def trainer(
    model: nn.Module, images: ft.Tensor, targets: ft.Tensor, batch: int, steps: int
) -> Callable[[], ft.Tensor]:
    """A function that takes one step on a random batch, and returns its mean squared error."""
    optimizer = optim.Adam(model.parameters(), lr=1e-2)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=steps)

    def loss(model: nn.Module, chosen: ft.Tensor) -> ft.Tensor:
        return nn.functional.mse_loss(model(images[chosen])[:, 0], targets[chosen])

    @ft.jit
    def update() -> ft.Tensor:
        chosen = ft.random.randint(0, images.shape[0], (batch,), device=images.device)
        value, gradients = ft.value_and_grad(loss)(model, chosen)
        optimizer.step(model, gradients)
        return value

    def step() -> ft.Tensor:
        value = update()
        schedule.step()
        return value

    return step
