"""The ways to train a PyTorch model of the zoo, for backend.py: through frazil, or without it."""

from collections import Counter
from functools import partial
from typing import Any

import torch
from zoo import Task

RATE = 1e-4


class Compiled:
    """PyTorch's training loop around `torch.compile`, or around the plain model."""

    def __init__(self, task: Task, **options: Any) -> None:
        self.batch, self.device = task.batch, next(task.model.parameters()).device.type
        self.optimizer = torch.optim.AdamW(task.model.parameters(), RATE, fused=True)
        self.model = torch.compile(task.model, **options) if options else task.model

    def first(self) -> Any:
        """Whatever must be compiled: here, the forward and backward passes."""
        self.optimizer.zero_grad()
        with torch.autocast(self.device, torch.bfloat16):
            loss = self.model(**self.batch)
        loss.backward()
        return loss.detach()

    def step(self) -> Any:
        loss = self.first()
        self.optimizer.step()
        return loss

    def wait(self) -> None:
        torch.get_device_module(self.device).synchronize()

    def make_room(self) -> None:
        self.optimizer.zero_grad()
        torch.cuda.empty_cache()

    def peak_bytes(self) -> int:
        """Of one step, whose temporaries a CUDA graph would hide in its pool."""
        torch.cuda.reset_peak_memory_stats()
        self.step()
        return torch.cuda.max_memory_allocated()

    def kernels(self) -> list[Any]:
        from frazil.tensor._torch._compiled import CompiledGraph

        rows = CompiledGraph.profile = []
        self.step()
        return rows


class Converted:
    """`ft.from_torch`, with the whole step under `ft.jit`."""

    def __init__(self, task: Task) -> None:
        import frazil.tensor as ft

        self.ft, self.device = ft, next(task.model.parameters()).device.type
        model = ft.from_torch(task.model)
        self.batch = {name: ft.from_dlpack(x, copy=True) for name, x in task.batch.items()}
        optimizer = ft.optim.AdamW(model.parameters(), lr=RATE)
        ft.eval(model, self.batch)

        def objective(model: Any, batch: Any) -> Any:
            with ft.autocast(self.device, dtype=ft.bfloat16):
                return model(**batch)

        def step(batch: Any) -> Any:
            loss, gradients = ft.value_and_grad(objective)(model, batch)
            optimizer.step(model, gradients)
            return loss

        self.jitted = ft.jit(step)
        self.first = self.step = partial(self.jitted, self.batch)

    def wait(self) -> None:
        self.ft.synchronize(self.device)

    def make_room(self) -> None:
        torch.cuda.empty_cache()
        self.ft.cuda.empty_cache()

    def peak_bytes(self) -> int:
        self.ft.cuda.reset_peak_memory_stats()
        self.step()
        return self.ft.cuda.max_memory_allocated()

    def kernels(self) -> list[Any]:
        return list(self.jitted.profile(self.batch))


OURS: dict[str, Any] = {"frazil": partial(Compiled, backend="frazil"), "jit": Converted}
PEERS: dict[str, Any] = {
    "inductor": partial(Compiled, backend="inductor"),
    "reduce-overhead": partial(Compiled, mode="reduce-overhead"),
    "eager": Compiled,
}


def dearest(rows: list[Any]) -> list[tuple[str, int, float]]:
    """Our kernels by name and shapes, with their count and milliseconds, the dearest first."""
    counts: Counter[str] = Counter()
    times: dict[str, float] = {}
    for name, inputs, outputs, seconds, *_ in rows:
        label = f"{name} {' '.join(inputs[:6])} -> {' '.join(outputs[:6])}"
        counts[label] += 1
        times[label] = times.get(label, 0) + 1e3 * seconds
    return sorted(((label, counts[label], ms) for label, ms in times.items()), key=lambda r: -r[2])
