"""The Llama sample against transformers and peft.

Small random models run wherever transformers is installed. The published one is downloaded (270 MB)
when FRAZIL_TEST_CHECKPOINTS=1.
"""

import os
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor import nn

llama = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "samples/llama.py")))

TINY = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 80,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-5,
}
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
PROMPT = [5, 17, 3, 60, 41]
EXAMPLES = [(PROMPT, [9, 70, 9, 33, 2]), ([8, 8], [21, 4, 2])]


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


@pytest.fixture
def transformers(torch):
    return pytest.importorskip("transformers")


def saved(transformers, folder, shard="1GB", **options):
    config = transformers.LlamaConfig(**TINY, initializer_range=0.2, **options)
    reference = transformers.LlamaForCausalLM(config).eval()
    reference.save_pretrained(folder, max_shard_size=shard)
    return reference


def assert_same_text(torch, model, reference, prompt, count, stop=None):
    want = reference.generate(
        torch.tensor([prompt]), max_new_tokens=count, do_sample=False, eos_token_id=stop
    )
    tokens = [token for token in want[0, len(prompt) :].tolist() if token != stop]
    assert list(llama.generate(model, prompt, count, [stop], temperature=0)) == tokens
    logits = model(ft.asarray(want.numpy(), device=model.norm.weight.device)).to("cpu")
    np.testing.assert_allclose(logits, reference(want).logits.detach(), rtol=0, atol=1e-3)
    return tokens


@pytest.mark.parametrize(
    "options",
    [
        {"tie_word_embeddings": True},
        {"rope_parameters": LLAMA3, "head_dim": 32, "attention_bias": True, "shard": "100KB"},
    ],
    ids=["tied", "llama3"],
)
def test_greedy_text_equals_transformers(options, torch, transformers, tmp_path, device):
    reference = saved(transformers, tmp_path, eos_token_id=None, **options)
    model = llama.load(str(tmp_path), device)
    tokens = assert_same_text(torch, model, reference, PROMPT, 27)
    assert len(set(tokens)) > 5
    assert len(assert_same_text(torch, model, reference, PROMPT, 27, stop=tokens[11])) <= 11


@pytest.mark.skipif(
    os.environ.get("FRAZIL_TEST_CHECKPOINTS") != "1",
    reason="set FRAZIL_TEST_CHECKPOINTS=1 to download",
)
def test_the_published_model_says_what_it_does_in_transformers(torch, transformers, device, capsys):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    reference = transformers.LlamaForCausalLM.from_pretrained(name, dtype=torch.float32)
    model = llama.load(name, device)
    for question in ["Why do rivers freeze?", "Écris une phrase sur l'été, avec un emoji."]:
        prompt = llama.ask(tokenizer, question)
        tokens = assert_same_text(torch, model, reference, prompt, 64, tokenizer.eos_token_id)
        llama.stream(tokenizer, tokens)
        assert capsys.readouterr().out == tokenizer.decode(tokens) + "\n"


def test_lora_follows_peft(torch, transformers, tmp_path, device):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=8, lora_alpha=16, target_modules=["q_proj", "v_proj"])
    reference = peft.get_peft_model(saved(transformers, tmp_path), config)
    model = llama.load(str(tmp_path), device)
    llama.add_lora(model)
    theirs = [p for p in reference.parameters() if p.requires_grad]
    for ours, start in zip((p for p in model.parameters() if p.requires_grad), theirs, strict=True):
        ours.copy_(ft.asarray(start.detach().numpy().copy(), device=device))
    optimizer, want = torch.optim.AdamW(theirs, lr=2e-3), []
    for _ in range(5):
        losses = [
            len(a)
            * reference(torch.tensor([q + a]), labels=torch.tensor([[-100] * len(q) + a])).loss
            for q, a in EXAMPLES
        ]
        loss = sum(losses) / sum(len(a) for _, a in EXAMPLES)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        want.append(loss.item())
    assert llama.fine_tune(model, EXAMPLES, 5) == pytest.approx(want, rel=1e-4)


@pytest.mark.parametrize(("dtype", "bits"), [(ft.float32, 4), (ft.bfloat16, 8)], ids=str)
def test_adapters_on_quantised_weights_learn_the_answers(dtype, bits, device):
    ft.random.seed(0)
    model = llama.Llama(TINY).to(device, dtype)
    model.lm_head.weight *= 5
    llama.add_lora(nn.quantize(model, bits))
    llama.fine_tune(model, EXAMPLES, 60, lr=1e-2)
    for question, answer in EXAMPLES:
        said = llama.generate(model, question, 20, [2], temperature=0.7, top_k=5, top_p=0.5)
        assert list(said) == answer[:-1]


def test_what_it_cannot_run_is_refused():
    with pytest.raises(ValueError, match="'yarn' are not supported"):
        llama.Llama(TINY | {"rope_scaling": {"type": "yarn"}})
    with pytest.raises(ValueError, match="together they may have 64"):
        next(llama.generate(llama.Llama(TINY), PROMPT, 60))
