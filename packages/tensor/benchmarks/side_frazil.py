"""Our side of one case, in a process of its own. bench.py starts it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from cases import Case, batch, initial_weight
from gpt2 import GPT2
from models_frazil import Llama, ViT, mlp
from resnet import ResNet
from timing import Orders, first_steps

import frazil.tensor as ft
from frazil.tensor import nn
from frazil.tensor.nn import functional as F

MODELS: dict[str, Callable[..., nn.Module]] = {
    "mlp": mlp,
    "gpt2": GPT2,
    "resnet": ResNet,
    "llama": Llama,
    "vit": ViT,
}

# A function to jit, and its arguments.
Work = tuple[Callable[..., Any], tuple[ft.Tensor, ...]]


def train(case: Case, model: Any, x: ft.Tensor, y: ft.Tensor) -> Work:
    optimizer = ft.optim.AdamW(model.parameters(), lr=1e-4)

    def objective(model: Any, x: ft.Tensor, y: ft.Tensor) -> ft.Tensor:
        with ft.autocast(case.device, dtype=ft.bfloat16, enabled=case.bfloat16):
            return F.cross_entropy(model(x).reshape(y.size, -1), y)

    def step(x: ft.Tensor, y: ft.Tensor) -> Any:
        loss, grads = ft.value_and_grad(objective)(model, x, y)
        optimizer.step(model, grads)
        return loss

    return step, (x, y)


def infer(case: Case, model: Any, x: ft.Tensor, y: ft.Tensor) -> Work:
    model.eval()
    return lambda x: ft.abs(model(x)).mean(), (x,)


def generate(case: Case, model: Any, x: ft.Tensor, y: ft.Tensor) -> Work:
    """One greedy token a step. The position wraps around, as each step reads the whole cache."""
    dtype, capacity = ft.bfloat16 if case.bfloat16 else ft.float32, case.shape[1]
    model.eval().to(dtype)
    shape = (1, model.heads, capacity, model.width // model.heads)
    caches = [[ft.zeros(shape, dtype=dtype, device=case.device) for _ in "kv"] for _ in model.h]
    token, position = ft.asarray(x[:, :1], copy=True), ft.arange(1, device=case.device)

    def step() -> ft.Tensor:
        logits, updated = model.extend(token, position, caches)
        for old, new in zip(ft.tree_leaves(caches), ft.tree_leaves(updated), strict=True):
            old.copy_(new)
        token.copy_(logits.argmax(-1)[:, None])
        position.copy_((position + 1) % capacity)
        return logits.max()

    return step, ()


def build(case: Case) -> tuple[nn.Module, ft.Tensor, ft.Tensor]:
    """The model and its batch."""
    model = MODELS[case.model](**case.config)
    # The layers' own initial values are lazy, and so are never computed.
    model.to(case.device)
    for name, parameter in model.named_parameters():
        parameter.copy_(initial_weight(ft, name, parameter.shape, case.device))
    x, y = batch(ft, case)
    ft.eval(x, y)
    return model, x.transpose(0, 3, 1, 2) if x.ndim == 4 else x, y


def prepare(case: Case) -> Work:
    model, x, y = build(case)
    work = {"train": train, "infer": infer, "generate": generate}[case.task](case, model, x, y)
    ft.eval(model, x)
    return work


def main() -> None:
    orders = Orders()
    case, mode = orders.case, orders.options["mode"]
    on_gpu = case.device == "cuda"
    ft.set_num_threads(orders.options["threads"])
    function, arguments = prepare(case)
    function = function if mode == "eager" else ft.jit(function)
    wait = partial(ft.synchronize, case.device)

    def step() -> Any:
        value = function(*arguments)
        if mode == "eager":
            ft.eval(value)
        # A program that prints its tokens reads each one.
        return float(value) if case.task == "generate" else value

    wait()
    orders.wait_for_turn()
    result: dict[str, Any] = first_steps(step, wait)
    if mode != "warm":
        if on_gpu:
            ft.cuda.reset_peak_memory_stats()
        result |= orders.steady(step, wait)
    if on_gpu:
        result["peak_bytes"] = ft.cuda.max_memory_allocated()
        result["reserved_bytes"] = ft.cuda.memory_reserved()
        result["hardware"] = ft.cuda.get_device_name()
    orders.report(result)
    if mode == "jit" and orders.options["profile"]:
        print(f"{case.title}\n{function.profile(*arguments)}\n", flush=True)


if __name__ == "__main__":
    main()
