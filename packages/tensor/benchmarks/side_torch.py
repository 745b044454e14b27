"""PyTorch's side of one case, in one of its modes, in a process of its own. bench.py starts it."""

import fcntl
import time
from collections.abc import Callable
from typing import Any

import models_torch
import torch
import torch._dynamo
from cases import Case, batch, compiles, initial_weight
from timing import CHECKED_STEPS, Orders, Step, first_steps, keep_pages
from torch.nn import functional as F

MODELS: dict[str, Callable[..., torch.nn.Module]] = {
    "mlp": models_torch.mlp,
    "gpt2": models_torch.GPT2,
    "resnet": models_torch.ResNet,
    "llama": models_torch.Llama,
    "vit": models_torch.ViT,
}


class GpuLock:
    """Processes compile side by side, but take turns on the GPU.

    cuDNN and Inductor choose kernels by timing them, and would choose badly on a shared GPU.
    """

    def __init__(self, path: str) -> None:
        self._file = open(path, "w")  # noqa: SIM115
        self._waited = 0.0
        torch._dynamo.callback.on_compile_start(lambda a: self._compiling(a) and self.release())
        torch._dynamo.callback.on_compile_end(lambda a: self._compiling(a) and self.acquire())

    @staticmethod
    def _compiling(arguments: Any) -> bool:
        return arguments.callback_trigger.name in ("DYNAMO", "LAZY_BACKWARD")

    def acquire(self) -> None:
        start = time.perf_counter()
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self._waited += time.perf_counter() - start

    def release(self) -> None:
        torch.cuda.synchronize()
        fcntl.flock(self._file, fcntl.LOCK_UN)

    def clock(self) -> float:
        """Stands still during waits for the lock."""
        return time.perf_counter() - self._waited


def compiled(function: Callable[..., Any], mode: str) -> Callable[..., Any]:
    if mode == "reduce-overhead":
        return torch.compile(function, mode=mode, dynamic=False)
    return torch.compile(function, dynamic=False) if compiles(mode) else function


def graphed(step: Step) -> Step:
    """Runs the first calls on a side stream, as capture requires, and then replays a CUDA graph."""
    side, graph, calls, result = torch.cuda.Stream(), torch.cuda.CUDAGraph(), 0, None

    def replay() -> Any:
        nonlocal calls, result
        calls += 1
        if calls < CHECKED_STEPS // 2:
            with torch.cuda.stream(side):
                value = step()
            side.synchronize()
            return value
        if result is None:
            with torch.cuda.graph(graph, stream=side):
                result = step()
        graph.replay()
        return result

    return replay


def train(case: Case, mode: str, model: Any, x: torch.Tensor, y: torch.Tensor) -> Step:
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=1e-4, fused=True, capturable=mode.endswith("graph")
    )
    objective = compiled(lambda x, y: F.cross_entropy(model(x).flatten(0, -2), y), mode)

    def step() -> torch.Tensor:
        if mode == "reduce-overhead":
            torch.compiler.cudagraph_mark_step_begin()
        with torch.autocast(case.device, dtype=torch.bfloat16, enabled=case.bfloat16):
            loss = objective(x, y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def infer(case: Case, mode: str, model: Any, x: torch.Tensor, y: torch.Tensor) -> Step:
    forward = compiled(model.eval(), mode)
    return torch.inference_mode()(lambda: forward(x).abs().mean())


def generate(case: Case, mode: str, model: Any, x: torch.Tensor, y: torch.Tensor) -> Step:
    dtype, capacity = torch.bfloat16 if case.bfloat16 else torch.float32, case.shape[1]
    model.eval().to(dtype)
    shape = (1, model.heads, capacity, model.width // model.heads)
    caches = [[torch.zeros(shape, dtype=dtype, device=case.device) for _ in "kv"] for _ in model.h]
    token, position = x[:, :1].clone(), torch.arange(1, device=case.device)

    def step() -> torch.Tensor:
        logits = model.extend(token, position, caches)
        token.copy_(logits.argmax(-1))
        position.copy_((position + 1) % capacity)
        return logits.max()

    return torch.no_grad()(compiled(step, mode))


def prepare(case: Case, mode: str) -> Step:
    with torch.device(case.device):
        model = MODELS[case.model](**case.config)
    for name, parameter in model.named_parameters():
        parameter.data.copy_(initial_weight(torch, name, tuple(parameter.shape), case.device))
    x, y = batch(torch, case)
    if x.ndim == 4:
        x, model = x.permute(0, 3, 1, 2), model.to(memory_format=torch.channels_last)
    task = {"train": train, "infer": infer, "generate": generate}[case.task]
    step = task(case, mode, model, x, y)
    step = graphed(step) if mode.endswith("graph") else step
    return (lambda: float(step())) if case.task == "generate" else step


def main() -> None:
    keep_pages()
    orders = Orders()
    case, mode = orders.case, orders.options["mode"]
    on_gpu = case.device == "cuda"
    wait = torch.cuda.synchronize if on_gpu else torch.cpu.synchronize
    torch.set_num_threads(orders.options["threads"])
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    result: dict[str, Any] = {"version": torch.__version__}
    if compiles(mode):
        lock = GpuLock(orders.options["lock"])
        lock.acquire()
        step = prepare(case, mode)
        result |= first_steps(step, wait, lock.clock)
        torch.cuda.empty_cache()
        lock.release()
        orders.wait_for_turn()
        step()
    else:
        orders.wait_for_turn()
        step = prepare(case, mode)
        result |= first_steps(step, wait)
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
        result["hardware"] = torch.cuda.get_device_name()
    result |= orders.steady(step, wait)
    # What a CUDA graph holds is missing from this count.
    if on_gpu and mode in ("eager", "compile"):
        result["peak_bytes"] = torch.cuda.max_memory_allocated()
    orders.report(result)


if __name__ == "__main__":
    main()
