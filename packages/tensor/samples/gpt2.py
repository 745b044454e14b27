"""GPT-2 from a published checkpoint, generating text with a key-value cache.

    python gpt2.py "The coldest river in the world" [--model NAME_OR_FOLDER] [--device cuda]

Needs the packages tokenizers and, to fetch a model by name, huggingface-hub.
"""

import argparse
import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import frazil.tensor as ft
from frazil.tensor import nn
from frazil.tensor.nn import functional as F

# One layer's keys and values, each (batch, heads, capacity, head size).
Cache = tuple[ft.Tensor, ft.Tensor]


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        self.heads = heads
        self.c_attn = nn.Linear(width, 3 * width)
        self.c_proj = nn.Linear(width, width)

    def forward(
        self, x: ft.Tensor, positions: ft.Tensor, cache: Cache | None
    ) -> tuple[ft.Tensor, Cache]:
        packed = self.c_attn(x).reshape(*x.shape[:2], 3, self.heads, -1)
        q, k, v = ft.unstack(packed.transpose(2, 0, 3, 1, 4))
        if cache is None:
            y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            k, v = cache[0].at[:, :, positions].set(k), cache[1].at[:, :, positions].set(v)
            seen = ft.arange(k.shape[2], device=x.device) <= positions[:, None]
            y = F.scaled_dot_product_attention(q, k, v, attn_mask=seen)
        return self.c_proj(y.swapaxes(1, 2).reshape(x.shape)), (k, v)


class MLP(nn.Module):
    def __init__(self, width: int) -> None:
        self.c_fc = nn.Linear(width, 4 * width)
        self.c_proj = nn.Linear(4 * width, width)

    def forward(self, x: ft.Tensor) -> ft.Tensor:
        return self.c_proj(F.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        self.ln_1, self.attn = nn.LayerNorm(width), Attention(width, heads)
        self.ln_2, self.mlp = nn.LayerNorm(width), MLP(width)

    def forward(
        self, x: ft.Tensor, positions: ft.Tensor, cache: Cache | None
    ) -> tuple[ft.Tensor, Cache]:
        y, updated = self.attn(self.ln_1(x), positions, cache)
        x = x + y
        return x + self.mlp(self.ln_2(x)), updated


class GPT2(nn.Module):
    def __init__(self, config: dict[str, int]) -> None:
        self.width, self.heads = config["n_embd"], config["n_head"]
        self.context = config["n_positions"]
        self.wte = nn.Embedding(config["vocab_size"], self.width)
        self.wpe = nn.Embedding(self.context, self.width)
        self.h = nn.ModuleList([Block(self.width, self.heads) for _ in range(config["n_layer"])])
        self.ln_f = nn.LayerNorm(self.width)

    def forward(self, tokens: ft.Tensor) -> ft.Tensor:
        """The logits after each of (batch, length) tokens."""
        positions = ft.arange(tokens.shape[1], device=tokens.device)
        x = self.wte(tokens) + self.wpe(positions)
        for block in self.h:
            x, _ = block(x, positions, None)
        return F.linear(self.ln_f(x), self.wte.weight)

    def extend(
        self, tokens: ft.Tensor, positions: ft.Tensor, caches: list[Cache]
    ) -> tuple[ft.Tensor, list[Cache]]:
        """The logits after the last token, and the caches with these tokens added."""
        x = self.wte(tokens) + self.wpe(positions)
        updated = []
        for block, cache in zip(self.h, caches, strict=True):
            x, cache = block(x, positions, cache)
            updated.append(cache)
        return F.linear(self.ln_f(x[:, -1]), self.wte.weight), updated


def from_transformers(state: dict[str, ft.Tensor]) -> dict[str, ft.Tensor]:
    """transformers stores linear weights as (in, out), and may add masks and the tied head."""
    return {
        name.removeprefix("transformer."): x.T if ".c_" in name and x.ndim == 2 else x
        for name, x in state.items()
        if not name.endswith((".attn.bias", ".attn.masked_bias", "lm_head.weight"))
    }


def locate(source: str, name: str) -> Path:
    """A file of the model `source`, which is a folder or a name on the Hugging Face hub."""
    if Path(source).is_dir():
        return Path(source, name)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(source, name))


def load(source: str, device: str = "cpu") -> GPT2:
    model = GPT2(json.loads(locate(source, "config.json").read_bytes())).to(device)
    model.load_state_dict(from_transformers(ft.load(locate(source, "model.safetensors"), device)))
    return model.eval()


def generate(model: GPT2, prompt: list[int], count: int, temperature: float = 0) -> Iterator[int]:
    """The next `count` tokens: the likeliest ones, or with a temperature a sample."""
    if not prompt or count < 0 or len(prompt) + count > model.context:
        raise ValueError(
            f"generate: got {len(prompt)} tokens of prompt and {count} to add; the prompt needs "
            f"at least one, and together they may have {model.context}"
        )
    weight = model.wte.weight
    # The caches keep one shape and positions are tensors, so all steps but the first share a trace.
    shape = (1, model.heads, len(prompt) + count, model.width // model.heads)
    blank = partial(ft.zeros, shape, dtype=weight.dtype, device=weight.device)
    caches = [(blank(), blank()) for _ in model.h]

    @ft.jit
    def step(tokens: ft.Tensor, positions: ft.Tensor) -> tuple[ft.Tensor, ft.Tensor]:
        logits, updated = model.extend(tokens, positions, caches)
        for old, new in zip(ft.tree_leaves(caches), ft.tree_leaves(updated), strict=True):
            old.copy_(new)  # Under jit this writes only what changed.
        return ft.random.categorical(logits, temperature=temperature)[:, None], positions[-1:] + 1

    tokens = ft.asarray([prompt], device=weight.device)
    positions = ft.arange(len(prompt), device=weight.device)
    for _ in range(count):
        tokens, positions = step(tokens, positions)
        yield int(tokens[0, 0])


def main() -> None:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description="Continues a text with GPT-2.")
    parser.add_argument("prompt")
    parser.add_argument("--model", default="openai-community/gpt2", help="hub name or folder")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tokens", type=int, default=40, help="how many to add")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 takes the likeliest")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(locate(args.model, "tokenizer.json")))
    model = load(args.model, args.device)
    ft.random.seed(args.seed)
    prompt = tokenizer.encode(args.prompt).ids
    start = time.perf_counter()
    try:
        added = list(generate(model, prompt, args.tokens, args.temperature))
    except ValueError as error:
        parser.error(str(error))
    print(tokenizer.decode(prompt + added))
    print(f"[{len(added)} tokens in {time.perf_counter() - start:.1f} s on {args.device}]")


if __name__ == "__main__":
    main()
