"""Other people's PyTorch models at full size, each with a batch and a loss.

They are built from their libraries' configurations, dropout included, with random weights.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import torch
from unet import UNet

Batch = dict[str, torch.Tensor]


class Task(NamedTuple):
    model: torch.nn.Module  # Takes the batch by name, and returns the loss.
    batch: Batch


class _Loss(torch.nn.Module):
    def __init__(self, inner: torch.nn.Module, loss: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.inner, self.loss = inner, loss

    def forward(self, **batch: torch.Tensor) -> torch.Tensor:
        return self.loss(self.inner, **batch)


def _transformer(family: str, head: str, batch: Batch, **settings: Any) -> Task:
    library = import_module("transformers")
    config = getattr(library, f"{family}Config")(use_cache=False, **settings)
    model = getattr(library, family + head)(config)
    return Task(_Loss(model, lambda model, **batch: model(**batch).loss), batch)


def _tokens(rows: int, length: int) -> torch.Tensor:
    return torch.randint(3, 30_000, (rows, length))


def _text(rows: int, length: int, padded: bool = False) -> Batch:
    batch = {"input_ids": _tokens(rows, length), "labels": _tokens(rows, length)}
    if padded:
        lengths = torch.randint(length // 2, length + 1, (rows, 1))
        batch["attention_mask"] = (torch.arange(length) < lengths).long()
    return batch


def _images(library: str, name: str, rows: int) -> Task:
    module = import_module(library)
    model = module.create_model(name) if library == "timm" else module.models.get_model(name)
    batch = {"x": torch.randn(rows, 3, 224, 224), "labels": torch.randint(1000, (rows,))}
    entropy = torch.nn.functional.cross_entropy
    return Task(_Loss(model, lambda model, x, labels: entropy(model(x), labels)), batch)


def _denoising(rows: int, side: int) -> Task:
    x, noise = torch.randn(2, rows, 3, side, side).unbind()
    batch = {"x": x.clone(), "noise": noise.clone(), "times": torch.rand(rows)}
    error = torch.nn.functional.mse_loss
    return Task(_Loss(UNet(), lambda model, x, times, noise: error(model(x, times), noise)), batch)


def _sizes(layers: int, heads: int, width: int, inner: int) -> dict[str, int]:
    sizes = {"num_hidden_layers": layers, "num_attention_heads": heads}
    return sizes | {"hidden_size": width, "intermediate_size": inner}


_SHARED = {"num_key_value_heads": 4, "tie_word_embeddings": True}
_LLAMA_1B = {
    "vocab_size": 128_256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}

# No tuning looks at these, so they show what somebody else's model may expect.
HELD_OUT: dict[str, Callable[[], Task]] = {
    "pythia-160m": lambda: _transformer(
        "GPTNeoX", "ForCausalLM", _text(8, 1024), **_sizes(12, 12, 768, 3072)
    ),
    "qwen3": lambda: _transformer(
        "Qwen3", "ForCausalLM", _text(4, 1024), **_sizes(12, 16, 1024, 3072), **_SHARED
    ),
    "distilbert": lambda: _transformer("DistilBert", "ForMaskedLM", _text(32, 384, padded=True)),
    "beit-b": partial(_images, "timm", "beit_base_patch16_224", 64),
    "mixer-b": partial(_images, "timm", "mixer_b16_224", 64),
    "regnet-y": partial(_images, "torchvision", "regnet_y_3_2gf", 64),
    "vgg16-bn": partial(_images, "torchvision", "vgg16_bn", 64),
}

TASKS: dict[str, Callable[[], Task]] = {
    "gpt2": lambda: _transformer("GPT2", "LMHeadModel", _text(8, 1024)),
    "llama-1b": lambda: _transformer("Llama", "ForCausalLM", _text(2, 1024), **_LLAMA_1B),
    "opt": lambda: _transformer("OPT", "ForCausalLM", _text(8, 1024)),
    "bert": lambda: _transformer("Bert", "ForMaskedLM", _text(32, 256, padded=True)),
    "t5-small": lambda: _transformer(
        "T5", "ForConditionalGeneration", _text(32, 256, padded=True), decoder_start_token_id=0
    ),
    "whisper-tiny": lambda: _transformer(
        "Whisper",
        "ForConditionalGeneration",
        {"input_features": torch.randn(32, 80, 3000), "labels": _tokens(32, 128)},
    ),
    "vit-b": partial(_images, "timm", "vit_base_patch16_224", 64),
    "swin-t": partial(_images, "timm", "swin_tiny_patch4_window7_224", 64),
    "convnext-t": partial(_images, "timm", "convnext_tiny", 64),
    "efficientnet-b0": partial(_images, "timm", "efficientnet_b0", 128),
    "resnet50": partial(_images, "torchvision", "resnet50", 128),
    "mobilenet-v3": partial(_images, "torchvision", "mobilenet_v3_large", 128),
    "unet": partial(_denoising, 64, 64),
    "mistral": lambda: _transformer(
        "Mistral",
        "ForCausalLM",
        _text(2, 4096),
        sliding_window=1024,
        **_sizes(8, 16, 1024, 4096),
        **_SHARED,
    ),
    **HELD_OUT,
}
