"""What bench.py times. Nothing here depends on a library, so both get the same weights and data."""

import math
import zlib
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Case:
    title: str
    task: str  # "train", "infer" or "generate"
    model: str  # A key of MODELS in side_frazil.py and in side_torch.py.
    config: dict[str, Any]
    shape: tuple[int, ...]  # Of the input: (batch, length) for tokens.
    classes: int
    peers: tuple[str, ...]  # PyTorch's modes.
    device: str = "cuda"
    bfloat16: bool = False  # Autocast in training, and the weights themselves in generation.
    tokens: bool = False


def compiles(mode: str) -> bool:
    """Whether one of PyTorch's modes uses torch.compile."""
    return mode not in ("eager", "graph")


def _gpt(layers: int, width: int, vocabulary: int, context: int) -> dict[str, Any]:
    sizes = {"n_layer": layers, "n_embd": width, "n_head": width // 64}
    return {"config": {**sizes, "vocab_size": vocabulary, "n_positions": context}}


_COMPILED = ("compile", "reduce-overhead", "eager")
_MLP = Case(
    "MLP 784-256-256-10, batch 128", "train", "mlp", {}, (128, 784), 10, peers=("eager", "graph")
)
_GPT2 = Case(
    "GPT-2 124M, 16 x 1024",
    "train",
    "gpt2",
    _gpt(12, 768, 50304, 1024),
    (16, 1024),
    50304,
    _COMPILED,
    bfloat16=True,
    tokens=True,
)
_RESNET = Case(
    "ResNet-50, batch 256",
    "train",
    "resnet",
    {"depths": (3, 4, 6, 3), "bottleneck": True},
    (256, 3, 224, 224),
    1000,
    _COMPILED,
    bfloat16=True,
)
_CPU: dict[str, Any] = {"device": "cpu", "peers": ("eager",), "bfloat16": False}

CASES = {
    "gpt2": _GPT2,
    "resnet": _RESNET,
    "mlp": _MLP,
    "llama": replace(
        _GPT2,
        title="Llama-style 125M, 16 x 1024",
        model="llama",
        config={"layers": 12, "width": 768, "key_heads": 4, "hidden": 2048, "vocabulary": 32000},
        classes=32000,
        peers=("reduce-overhead", "eager"),
    ),
    "vit": replace(
        _RESNET,
        title="ViT-B/16, batch 64",
        model="vit",
        config={"layers": 12, "width": 768, "image": 224},
        shape=(64, 3, 224, 224),
        peers=("reduce-overhead", "eager"),
    ),
    "generate": replace(
        _GPT2,
        title="GPT-2 generation, cache of 256",
        task="generate",
        shape=(1, 256),
        peers=("eager", "compile+graph"),
    ),
    "cpu-mlp": replace(_MLP, **_CPU),
    "cpu-gpt": replace(
        _GPT2,
        title="GPT, 4 layers of 256, 8 x 128",
        config=_gpt(4, 256, 4096, 128),
        shape=(8, 128),
        classes=4096,
        **_CPU,
    ),
    "cpu-resnet": replace(
        _RESNET,
        title="ResNet-18 inference, batch 8",
        task="infer",
        config={"depths": (2, 2, 2, 2), "bottleneck": False},
        shape=(8, 3, 224, 224),
        **_CPU,
    ),
    "cpu-generate": replace(
        _GPT2, title="GPT-2 generation, cache of 256", task="generate", shape=(1, 256), **_CPU
    ),
}

_TINY = {
    "mlp": {},
    "llama": {"layers": 1, "width": 128, "key_heads": 1, "hidden": 64, "vocabulary": 96},
    "vit": {"layers": 1, "width": 64, "image": 32},
    "gpt2": _gpt(1, 64, 96, 16),
    "resnet": {"depths": (1, 1, 1, 1), "bottleneck": False},
}


def miniature(case: Case) -> Case:
    """The same code at a size that says nothing of speed, on the CPU and with no compiler."""
    shape = (min(case.shape[0], 4), *(16 if case.tokens else n for n in case.shape[1:]))
    return replace(
        case,
        config=_TINY[case.model],
        shape=(*shape[:2], 32, 32) if len(shape) == 4 else shape,
        classes=min(case.classes, 96),
        peers=("eager",),
        device="cpu",
        bfloat16=False,
    )


_PRIME = 2**31 - 1


def _integers(xp: Any, name: str, shape: tuple[int, ...], device: str) -> Any:
    """Noise that any library makes bit for bit, on the device: a polynomial modulo a prime."""
    seed = zlib.crc32(name.encode())
    x = (xp.arange(math.prod(shape), dtype=xp.int64, device=device) * 48271 + seed) % _PRIME
    for _ in range(2):
        x = (x * x + seed) % _PRIME
    return x.reshape(shape)


def _noise(xp: Any, name: str, shape: tuple[int, ...], device: str) -> Any:
    """Uniform between -1 and 1."""
    return xp.asarray(_integers(xp, name, shape, device) % 2**23, dtype=xp.float32) * 2**-22 - 1


def initial_weight(xp: Any, name: str, shape: tuple[int, ...], device: str) -> Any:
    noise = _noise(xp, name, shape, device)
    if len(shape) > 1:
        return noise * math.prod(shape[1:]) ** -0.5
    if name.endswith("bias"):
        return noise * 0.02
    # A residual branch starts faint, as in the usual recipe; at full strength training is chaotic.
    return (noise * 0.1 + 1) * (0.1 if name.endswith("bn3.weight") else 1)


def batch(xp: Any, case: Case) -> tuple[Any, Any]:
    """The input and the flat labels. Images are (N, H, W, C), for each side to transpose."""
    shape = case.shape
    count = math.prod(shape) if case.tokens else shape[0]
    labels = _integers(xp, "labels", (count,), case.device) % case.classes
    if case.tokens:
        return _integers(xp, "input", shape, case.device) % case.classes, labels
    stored = (shape[0], *shape[2:], shape[1]) if len(shape) == 4 else shape
    return _noise(xp, "input", stored, case.device), labels
