"""A Llama-family chat model from the Hugging Face hub: tuned with LoRA, and its answer streamed.

    python llama.py "What is frazil?" [--steps 30] [--bits 8] [--device cuda]

It answers once as published, and with --steps again after learning a few facts about river ice.
Needs transformers and jinja2, for the tokenizer and its chat template, but not PyTorch.
"""

import argparse
import json
import math
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import frazil.tensor as ft
from frazil.tensor import nn, optim
from frazil.tensor.nn import functional as F

Config = dict[str, Any]
# One layer's keys and values, each (batch, key heads, capacity, head size).
Cache = tuple[ft.Tensor, ft.Tensor]
# A question and its answer, as tokens.
Example = tuple[list[int], list[int]]

LESSONS = {
    "What is frazil?": "Frazil is loose ice crystals that form in cold, turbulent water.",
    "What is anchor ice?": "Anchor ice is frazil that has stuck to the bed of a river.",
    "What is a hanging dam?": "A hanging dam is a mass of frazil under a river's ice cover.",
    "What is pancake ice?": "Pancake ice is round floes with raised rims, made by waves.",
}


def head_size(config: Config) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def frequencies(config: Config) -> list[float]:
    """The angle by which each pair of a head's features turns from one position to the next."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    base, size = rope.get("rope_theta") or config.get("rope_theta", 10000), head_size(config)
    angles = [base ** (-i / size) for i in range(0, size, 2)]
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "default":
        return angles
    if kind != "llama3":
        raise ValueError(f"rotary embeddings of type {kind!r} are not supported")
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    turns = [rope["original_max_position_embeddings"] * a / math.tau for a in angles]
    kept = [min(max((n - low) / (high - low), 0), 1) for n in turns]
    return [
        a * (share + (1 - share) / rope["factor"]) for a, share in zip(angles, kept, strict=True)
    ]


def rotate(x: ft.Tensor, angles: ft.Tensor) -> ft.Tensor:
    a, b = x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]
    cos, sin = ft.cos(angles), ft.sin(angles)
    return ft.concat([a * cos - b * sin, b * cos + a * sin], axis=-1).astype(x.dtype)


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        width, heads = config["hidden_size"], config["num_attention_heads"]
        self.head_size, self.key_heads = head_size(config), config.get("num_key_value_heads", heads)
        bias = config.get("attention_bias", False)
        self.q_proj: nn.Module = nn.Linear(width, heads * self.head_size, bias)
        self.k_proj = nn.Linear(width, self.key_heads * self.head_size, bias)
        self.v_proj: nn.Module = nn.Linear(width, self.key_heads * self.head_size, bias)
        self.o_proj = nn.Linear(heads * self.head_size, width, bias)

    def forward(
        self, x: ft.Tensor, positions: ft.Tensor, angles: ft.Tensor, cache: Cache | None
    ) -> ft.Tensor:
        q, k, v = (
            layer(x).reshape(*x.shape[:2], -1, self.head_size).swapaxes(1, 2)
            for layer in (self.q_proj, self.k_proj, self.v_proj)
        )
        q, k = rotate(q, angles), rotate(k, angles)
        if cache is None:
            y = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        else:
            cache[0][:, :, positions], cache[1][:, :, positions] = k, v
            seen = ft.arange(cache[0].shape[2], device=x.device) <= positions[:, None]
            y = F.scaled_dot_product_attention(q, *cache, attn_mask=seen, enable_gqa=True)
        return self.o_proj(y.swapaxes(1, 2).reshape(*x.shape[:2], -1))


class MLP(nn.Module):
    def __init__(self, config: Config) -> None:
        width, hidden = config["hidden_size"], config["intermediate_size"]
        bias = config.get("mlp_bias", False)
        self.gate_proj = nn.Linear(width, hidden, bias)
        self.up_proj = nn.Linear(width, hidden, bias)
        self.down_proj = nn.Linear(hidden, width, bias)

    def forward(self, x: ft.Tensor) -> ft.Tensor:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


def norm(config: Config) -> nn.RMSNorm:
    return nn.RMSNorm(config["hidden_size"], eps=config["rms_norm_eps"])


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        self.input_layernorm, self.self_attn = norm(config), Attention(config)
        self.post_attention_layernorm, self.mlp = norm(config), MLP(config)

    def forward(
        self, x: ft.Tensor, positions: ft.Tensor, angles: ft.Tensor, cache: Cache | None
    ) -> ft.Tensor:
        x = x + self.self_attn(self.input_layernorm(x), positions, angles, cache)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    def __init__(self, config: Config) -> None:
        self.context = config["max_position_embeddings"]
        # Numbers, since a buffer would be rounded with the weights.
        self._frequencies = tuple(frequencies(config))
        self.embed_tokens = nn.Embedding(config["vocab_size"], config["hidden_size"])
        self.layers = nn.ModuleList(Block(config) for _ in range(config["num_hidden_layers"]))
        self.norm = norm(config)
        self.lm_head = nn.Linear(config["hidden_size"], config["vocab_size"], bias=False)
        if config.get("tie_word_embeddings"):
            self.lm_head.weight = self.embed_tokens.weight

    def features(
        self, tokens: ft.Tensor, positions: ft.Tensor, caches: list[Cache] | None = None
    ) -> ft.Tensor:
        """What the head reads. The tokens' keys and values are written into the caches."""
        angles = positions[:, None] * ft.asarray(self._frequencies, device=tokens.device)
        x = self.embed_tokens(tokens)
        for i, block in enumerate(self.layers):
            x = block(x, positions, angles, caches and caches[i])
        return self.norm(x)

    def forward(self, tokens: ft.Tensor) -> ft.Tensor:
        """The logits after each of (batch, length) tokens."""
        return self.lm_head(self.features(tokens, ft.arange(tokens.shape[1], device=tokens.device)))


def locate(source: str) -> Path:
    """The folder of a model, which is fetched if `source` is a name on the Hugging Face hub."""
    if Path(source).is_dir():
        return Path(source)
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(source, allow_patterns=["config.json", "model*.safetensors*"]))


def load(source: str, device: str = "cpu", dtype: ft.DType = ft.float32) -> Llama:
    folder = locate(source)
    config = json.loads((folder / "config.json").read_bytes())
    if (kind := (config.get("model_type"), config.get("hidden_act"))) != ("llama", "silu"):
        raise ValueError(f"{source} is not a Llama with SiLU: its type and activation are {kind}")
    index = folder / "model.safetensors.index.json"
    state = ft.load(index if index.exists() else folder / "model.safetensors", device)
    model = Llama(config).to(device, dtype)
    model.load_state_dict({name.removeprefix("model."): x for name, x in state.items()})
    return model.eval()


class LoRA(nn.Module):
    """A layer plus a product of two thin matrices, which starts at zero."""

    def __init__(self, base: nn.Linear, rank: int, alpha: float) -> None:
        self.base, self.scale = base, alpha / rank
        self.down = nn.Linear(base.in_features, rank, bias=False, device=base.weight.device)
        self.up = nn.Linear(rank, base.out_features, bias=False, device=base.weight.device)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: ft.Tensor) -> ft.Tensor:
        return (self.base(x) + self.scale * self.up(self.down(x))).astype(x.dtype)


def add_lora(model: Llama, rank: int = 8, alpha: float = 16) -> None:
    """Freezes the model, and gives its queries and values adapters to train."""
    model.requires_grad_(False)
    for block in model.layers:
        block.self_attn.q_proj = LoRA(block.self_attn.q_proj, rank, alpha)
        block.self_attn.v_proj = LoRA(block.self_attn.v_proj, rank, alpha)


def fine_tune(model: Llama, examples: list[Example], steps: int, lr: float = 2e-3) -> list[float]:
    """Trains on the answers, all in one batch, and returns the loss before each step."""
    length, ignored = max(len(q) + len(a) for q, a in examples), -100
    device = model.norm.weight.device
    tokens = [(q + a + [0] * length)[: length - 1] for q, a in examples]
    labels = [([ignored] * len(q) + a + [ignored] * length)[1:length] for q, a in examples]
    batch = ft.asarray(tokens, device=device), ft.asarray(labels, device=device)
    optimizer = optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=lr)

    def objective(model: Llama, tokens: ft.Tensor, labels: ft.Tensor) -> ft.Tensor:
        logits = model(tokens).reshape(labels.size, -1)
        return F.cross_entropy(logits, labels.reshape(-1), ignore_index=ignored)

    @ft.jit
    def step(tokens: ft.Tensor, labels: ft.Tensor) -> Any:
        loss, grads = ft.value_and_grad(objective)(model, tokens, labels)
        optimizer.step(model, grads)
        return loss

    return [float(step(*batch)) for _ in range(steps)]


def generate(
    model: Llama,
    prompt: list[int],
    count: int,
    stop: Collection[int] = (),
    ahead: int = 8,
    **sampling: Any,
) -> Iterator[int]:
    """Up to `count` tokens, until one in `stop`. `sampling` is for `ft.random.categorical`.

    Each step draws a token on the device and hands it to the next. The host reads them `ahead` at
    a time, and so waits only that often.
    """
    if not prompt or count < 0 or len(prompt) + count > model.context:
        raise ValueError(
            f"generate: got {len(prompt)} tokens of prompt and {count} to add; the prompt needs "
            f"at least one, and together they may have {model.context}"
        )
    like, attention = model.norm.weight, model.layers[0].self_attn
    shape = (1, attention.key_heads, len(prompt) + count, attention.head_size)
    blank = partial(ft.zeros, shape, dtype=like.dtype, device=like.device)
    caches = [(blank(), blank()) for _ in model.layers]

    # The caches keep one shape and positions are tensors, so all steps but the first share a trace.
    @ft.jit
    def step(tokens: ft.Tensor, positions: ft.Tensor) -> tuple[ft.Tensor, ft.Tensor]:
        logits = model.lm_head(model.features(tokens, positions, caches)[:, -1])
        return ft.random.categorical(logits, **sampling)[:, None], positions[-1:] + 1

    tokens = ft.asarray([prompt], device=like.device)
    positions = ft.arange(len(prompt), device=like.device)
    for done in range(0, count, ahead):
        queued = []
        for _ in range(min(ahead, count - done)):
            tokens, positions = step(tokens, positions)
            queued.append(tokens[0])
        for token in ft.concat(queued).tolist():
            if token in stop:
                return
            yield token


def ask(tokenizer: Any, question: str) -> list[int]:
    messages = [{"role": "user", "content": question}]
    chat = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)
    return list(chat["input_ids"])


def stream(tokenizer: Any, tokens: Iterable[int]) -> None:
    """Prints the text as it grows. A character may take several tokens, and waits for its last."""
    from tokenizers.decoders import DecodeStream

    decoder = DecodeStream(skip_special_tokens=True)
    for token in tokens:
        print(decoder.step(tokenizer.backend_tokenizer, token) or "", end="", flush=True)
    print()


def main() -> None:
    from transformers import AutoTokenizer

    parser = argparse.ArgumentParser(description="Tunes a chat model, and asks it a question.")
    add = parser.add_argument
    add("question")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="hub name or folder")
    add("--device", default="cpu")
    add("--dtype", choices=["float32", "bfloat16"], default="float32")
    add("--bits", type=int, choices=[4, 8], help="quantise the published weights")
    add("--steps", type=int, default=0, help="of fine-tuning")
    add("--tokens", type=int, default=100, help="the most in an answer")
    add("--temperature", type=float, default=0.0, help="0 takes the likeliest token")
    add("--top-k", type=int)
    add("--top-p", type=float)
    add("--seed", type=int, default=0)
    args = parser.parse_args()

    ft.random.seed(args.seed)
    tokenizer: Any = AutoTokenizer.from_pretrained(args.model)
    prompt, end = ask(tokenizer, args.question), tokenizer.eos_token_id
    sampling = {"temperature": args.temperature, "top_k": args.top_k, "top_p": args.top_p}
    try:
        model = load(args.model, args.device, getattr(ft, args.dtype))
        if args.bits:
            nn.quantize(model, args.bits)
        stream(tokenizer, generate(model, prompt, args.tokens, [end], **sampling))
    except ValueError as error:
        parser.error(str(error))
    if args.steps > 0:
        examples = [
            (ask(tokenizer, question), [*tokenizer.encode(answer, add_special_tokens=False), end])
            for question, answer in LESSONS.items()
        ]
        add_lora(model)
        losses = fine_tune(model, examples, args.steps)
        print(f"\n[{args.steps} steps took the loss from {losses[0]:.2f} to {losses[-1]:.2f}]\n")
        stream(tokenizer, generate(model, prompt, args.tokens, [end], **sampling))


if __name__ == "__main__":
    main()
