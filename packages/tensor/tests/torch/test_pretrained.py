"""Whole programs of transformers and timm, through both doors, against eager PyTorch.

Each runs with small random weights. The published ones are downloaded (1 GB) when
FRAZIL_TEST_CHECKPOINTS=1, and `pytest -s` then prints the differences.
"""

import copy
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import frazil.tensor as ft

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
from architectures import ARCHITECTURES, TEXT, ours, without_pytorchs_kernels  # noqa: E402

SAMPLES = Path(__file__).parents[2] / "samples"


def small_and(name):
    is_off = os.environ.get("FRAZIL_TEST_CHECKPOINTS") != "1"
    skip = pytest.mark.skipif(is_off, reason="set FRAZIL_TEST_CHECKPOINTS=1 to download")
    return pytest.mark.parametrize("source", ["small", pytest.param(name, marks=skip)])


@pytest.fixture(params=["back_end", "from_torch"])
def door(request, left_to_pytorch):
    """Gives `run(model, method, **arguments)`, which takes and returns PyTorch's tensors."""

    def back_end(model, method, **arguments):
        # With the same weights, which may lie unaligned in a mapped file, as GPT-2's do.
        model = copy.deepcopy(model, {id(x): x for x in model.parameters()})
        model.compile(backend="frazil")
        if model.__class__.__name__.startswith("Whisper"):  # `generate` calls the encoder itself.
            model.get_encoder().compile(backend="frazil")
        return without_pytorchs_kernels(lambda: getattr(model, method)(**arguments))

    def from_torch(model, method, **arguments):
        return getattr(ft.from_torch(model), method)(**ours(arguments))

    with torch.no_grad():
        yield {"back_end": back_end, "from_torch": from_torch}[request.param]
    left_to_pytorch[:] = [line for line in left_to_pytorch if "not aligned" not in line]


def assert_logits_match(found, expected):
    error = float((torch.from_dlpack(found) - expected).abs().max())
    print(f"largest difference: {error:.1e}, in logits up to {float(expected.abs().max()):.0f}")
    assert error < 1e-3


@small_and("openai-community/gpt2")
def test_gpt2_generates_the_same_text(source, door, device):
    if source == "small":
        config = transformers.GPT2Config(**TEXT, initializer_range=0.3)
        model, prompt = transformers.GPT2LMHeadModel(config), [3, 14, 15, 9]
    else:
        model = transformers.GPT2LMHeadModel.from_pretrained(source)
        prompt = transformers.AutoTokenizer.from_pretrained(source).encode("The river froze when")
    model, ids = model.to(device).eval(), torch.tensor([prompt], device=device)
    options = {"max_new_tokens": 16, "return_dict_in_generate": True, "output_logits": True}
    expected = model.generate(input_ids=ids, **options)
    found = door(model, "generate", input_ids=ids, **options)
    assert found.sequences.tolist() == expected.sequences.tolist()
    assert len(set(expected.sequences[0, len(prompt) :].tolist())) > 2
    logits = torch.stack(list(map(torch.from_dlpack, found.logits)))
    assert_logits_match(logits, torch.stack(expected.logits))


@small_and("openai/whisper-tiny")
def test_whisper_gives_the_same_logits_and_tokens(source, door, device):
    if source == "small":
        model, _, batch = ARCHITECTURES["whisper"]()
        features = batch["input_features"]
        model.generation_config.begin_suppress_tokens = None
    else:
        model = transformers.WhisperForConditionalGeneration.from_pretrained(source)
        seconds = torch.arange(48000) / 16000
        chirp = 0.3 * torch.sin(2000 * seconds**2) + 0.01 * torch.randn(48000)
        extract = transformers.WhisperFeatureExtractor.from_pretrained(source)
        features = extract(chirp.numpy(), sampling_rate=16000, return_tensors="pt").input_features
    model, audio = model.to(device).eval(), {"input_features": features.to(device)}
    tokens = model.generate(**audio, max_new_tokens=4)
    assert door(model, "generate", **audio, max_new_tokens=4).tolist() == tokens.tolist()
    found = door(model, "__call__", **audio, decoder_input_ids=tokens)
    assert_logits_match(found.logits, model(**audio, decoder_input_ids=tokens).logits)


@small_and("resnet18.a1_in1k")
def test_resnet_gives_the_same_logits(source, door, device):
    timm = pytest.importorskip("timm")
    if source == "small":
        model, x = timm.create_model("test_resnet"), torch.randn(2, 3, 32, 32)
    else:
        images = Path(pytest.importorskip("sklearn.datasets").__file__).parent / "images"
        read = runpy.run_path(str(SAMPLES / "resnet.py"))["read_photograph"]
        x = torch.from_dlpack(read(images / "flower.jpg"))
        model = timm.create_model(source, pretrained=True)
    model, x = model.to(device).eval(), x.to(device)
    assert_logits_match(door(model, "__call__", x=x), model(x))


@small_and("distilbert/distilbert-base-uncased")
def test_distilbert_fine_tunes_in_a_trainer(source, device, tmp_path, left_to_pytorch, monkeypatch):
    pytest.importorskip("accelerate")
    # On a GPU, a Trainer that compiles switches TF32 on for the whole process.
    monkeypatch.setattr(torch.backends, "fp32_precision", torch.backends.fp32_precision)
    sample = runpy.run_path(str(SAMPLES / "fine_tune.py"))
    cls, rates = transformers.DistilBertForSequenceClassification, ("dropout", "attention_dropout")
    exact = dict.fromkeys((*rates, "seq_classif_dropout"), 0.0)
    if source == "small":
        groups = [sample["SUBJECTS"], *sample["TRAINING"]]
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
        words += sorted({word for group in groups for word in " ".join(group).lower().split()})
        tokenizer = transformers.DistilBertTokenizer(vocab={w: i for i, w in enumerate(words)})
        config = cls.config_class(**TEXT, hidden_dim=48, initializer_range=0.2, **exact)
        model, rate = cls(config), 1e-2
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        model, rate = cls.from_pretrained(source, **exact), 5e-5

    def train(**options):
        options |= {"output_dir": tmp_path, "learning_rate": rate, "use_cpu": device == "cpu"}
        trainer = sample["make_trainer"](copy.deepcopy(model), tokenizer, **options)
        trainer.train()
        losses = torch.tensor([row["loss"] for row in trainer.state.log_history[:-1]])
        return trainer, losses

    reference, expected = train()
    trainer, found = train(torch_compile_backend="frazil", tf32=False)
    batch = next(iter(trainer.get_train_dataloader()))
    without_pytorchs_kernels(lambda: trainer.training_step(trainer.model_wrapped, batch))
    error, accuracy = float((found - expected).abs().max()), sample["accuracy"](trainer)
    print(f"loss {found[0]:.3f} to {found[-1]:.3f}, off by {error:.1e}; {accuracy:.0%} right")
    assert error < 1e-3
    if source != "small":  # Random weights learn nothing in so few steps.
        assert found[-1] < found[0] / 2
        assert accuracy == sample["accuracy"](reference) > 0.9


def test_accelerate_takes_our_name_with_no_import_of_ours():
    pytest.importorskip("accelerate")
    code = """
import pickle, sys
from accelerate.utils import DynamoBackend, TorchDynamoPlugin
plugin = pickle.loads(pickle.dumps(TorchDynamoPlugin(backend="frazil")))
assert plugin.to_kwargs()["backend"] == "frazil"
assert "INDUCTOR" in DynamoBackend and "OTHER" not in DynamoBackend
assert "frazil.tensor" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
