"""What quantising a published model costs in perplexity, and gains in size and speed.

    python quantized.py [--model NAME_OR_FOLDER] [--text FILE] [--device cuda] [--threads 1]

The model is GPT-2 or a Llama. The text is by default the language reference that comes with Python.
Needs transformers, for the tokenizer.
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import gpt2
import llama
from transformers import AutoTokenizer

import frazil.tensor as ft
from frazil.tensor import nn
from frazil.tensor.nn import functional as F

WINDOW, BLOCK = 512, 8
# The dtype, and the options of nn.quantize.
FORMS: dict[str, tuple[ft.DType, dict[str, Any] | None]] = {
    "float32": (ft.float32, None),
    "bfloat16": (ft.bfloat16, None),
    "8 bits": (ft.float32, {"bits": 8}),
    "4 bits": (ft.float32, {"bits": 4}),
    "4 bits, groups of 32": (ft.float32, {"bits": 4, "group_size": 32}),
    "4 bits, embedding too": (ft.float32, {"bits": 4, "embedding_bits": 4}),
}


def perplexity(model: nn.Module, windows: ft.Tensor) -> float:
    @ft.jit
    def loss(tokens: ft.Tensor) -> ft.Tensor:
        return F.cross_entropy(model(tokens[None])[0, :-1].astype(ft.float32), tokens[1:])

    return math.exp(statistics.mean(float(loss(window)) for window in windows))


def tokens_a_second(tokens: Iterator[int], clock: Callable[[], float]) -> float:
    """The median over blocks of tokens, which leaves out the first one's tracing."""
    rates, start = [], clock()
    while len(list(islice(tokens, BLOCK))) == BLOCK:
        rates.append(BLOCK / (clock() - start))
        start = clock()
    return statistics.median(rates)


def main() -> None:
    parser = argparse.ArgumentParser(description="Compares a model's quantised forms.")
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="hub name or folder")
    add("--text", type=Path)
    add("--windows", type=int, default=8, help=f"of {WINDOW} tokens, spread over the text")
    add("--device", default="cpu")
    add("--threads", type=int, default=ft.get_num_threads())
    args = parser.parse_args()

    ft.set_num_threads(args.threads)
    text = args.text.read_text("utf-8") if args.text else " ".join("".join(topics.values()).split())
    tokenizer: Any = AutoTokenizer.from_pretrained(args.model)
    tokens = tokenizer.encode(text, add_special_tokens=False, verbose=False)
    if not 0 < args.windows <= len(tokens) // WINDOW:
        parser.error(f"the text has {len(tokens) // WINDOW} windows, not {args.windows}")
    starts = [i * (len(tokens) // args.windows) for i in range(args.windows)]
    windows = ft.asarray([tokens[i : i + WINDOW] for i in starts], device=args.device)
    sample: Any = (
        gpt2 if b'"gpt2"' in gpt2.locate(args.model, "config.json").read_bytes() else llama
    )

    # One thread's CPU time does not count the turns of other processes.
    clock = time.thread_time if (args.device, args.threads) == ("cpu", 1) else time.perf_counter

    print(f"{'weights':22}{'MB':>6}{'perplexity':>12}{'tokens/s':>10}")
    for name, (dtype, options) in FORMS.items():
        model = sample.load(args.model, args.device).to(dtype)
        if options:
            nn.quantize(model, **options)
        size = sum(x.size * x.dtype.itemsize for x in (*model.parameters(), *model.buffers()))
        score = perplexity(model, windows)
        added = sample.generate(model, tokens[:32], 8 * BLOCK, temperature=0)
        rate = tokens_a_second(added, clock)
        print(f"{name:22}{size / 1e6:6.0f}{score:12.3f}{rate:10.1f}", flush=True)
        del model


if __name__ == "__main__":
    main()
