"""Other people's models in tiny configurations, each with a batch, and how to compare a step."""

import copy
import functools
import re

import pytest
import torch
from torch import nn

import frazil.tensor as ft

VOCABULARY, WIDTH, LENGTH = 50, 32, 10
TEXT = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "max_position_embeddings": 32,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
GROUPED = TEXT | {"num_key_value_heads": 2, "head_dim": 8}
TWO_SIDED = {
    "vocab_size": VOCABULARY,
    "d_model": WIDTH,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 48 for side in ("encoder", "decoder")},
}
IMAGE = {name: TEXT[name] for name in list(TEXT)[1:5]} | {"image_size": 16, "patch_size": 4}
EAGER = {"attn_implementation": "eager"}


def tokens():
    return torch.randint(3, VOCABULARY, (2, LENGTH))


def text():
    """The second row ends in padding."""
    ids, mask = tokens(), (torch.arange(LENGTH) < torch.tensor([[LENGTH], [7]])).long()
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def classified_text():
    return text() | {"labels": torch.tensor([0, 1])}


def images(size=16):
    return {"pixel_values": torch.randn(2, 3, size, size), "labels": torch.tensor([0, 1])}


def speech():
    return {"input_features": torch.randn(2, 8, 20), "labels": tokens()}


def waveforms():
    return {"input_values": torch.randn(2, 200), "labels": torch.tensor([0, 1])}


def captioned_images():
    return {"input_ids": tokens(), "pixel_values": images()["pixel_values"], "return_loss": True}


def from_transformers(name, batch=text, **config):
    def build():
        cls = getattr(pytest.importorskip("transformers"), name)
        # A classifier would set this in its first call, and be compiled again for the second.
        kind = {"problem_type": "single_label_classification"} if "Classification" in name else {}
        return cls(cls.config_class(**config, **kind)), (), batch()

    return build


def from_timm(name, size=32, **options):
    def build():
        model = pytest.importorskip("timm").create_model(name, num_classes=5, **options)
        return model, (torch.randn(4, 3, size, size),), {}

    return build


def from_torchvision(make, size=32):
    return lambda: (
        make(pytest.importorskip("torchvision").models),
        (torch.randn(4, 3, size, size),),
        {},
    )


def lora():
    peft = pytest.importorskip("peft")
    model, _, batch = from_transformers("LlamaForCausalLM", **GROUPED)()
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    return peft.get_peft_model(model, config), (), batch


def mlp_mixer():
    models = pytest.importorskip("timm").models
    model = models.MlpMixer(5, img_size=32, patch_size=8, num_blocks=1, embed_dim=16)
    return model, (torch.randn(4, 3, 32, 32),), {}


def small_resnet(models, **options):
    return models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1], num_classes=5, **options)


def feature_pyramid(models):
    """The backbone of Faster R-CNN and RetinaNet, with frozen batch norm."""
    body = small_resnet(models, norm_layer=pytest.importorskip("torchvision").ops.FrozenBatchNorm2d)
    levels = {"layer1": "0", "layer2": "1"}
    return models.detection.backbone_utils.BackboneWithFPN(body, levels, [64, 128], 8)


def mobilenet_v3(models):
    block = functools.partial(models.mobilenetv3.InvertedResidualConfig, dilation=1, width_mult=1)
    blocks = [block(8, 3, 16, 8, True, "RE", 1), block(8, 5, 16, 16, True, "HS", 2)]
    return models.MobileNetV3(blocks, 16, num_classes=5)


def efficientnet(models):
    kinds = models.efficientnet
    blocks = [kinds.FusedMBConvConfig(1, 3, 1, 8, 8, 1), kinds.MBConvConfig(2, 3, 2, 8, 16, 1)]
    return models.EfficientNet(blocks, 0.0, 0.0, num_classes=5)


def deeplab_head(models):
    head = models.segmentation.deeplabv3.ASPP(8, [2, 3], 8)
    return nn.Sequential(nn.Conv2d(3, 8, 3, 2), head, nn.Upsample((16, 16), mode="bilinear"))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def block(before, after):
            norm = nn.GroupNorm(2, after) if after == 8 else nn.InstanceNorm2d(after, affine=True)
            return nn.Sequential(nn.Conv2d(before, after, 3, padding=1), norm, nn.SiLU(True))

        self.down = nn.ModuleList([block(3, 4), block(4, 8), block(8, 8)])
        self.grow = nn.ModuleList([nn.ConvTranspose2d(8, 8, 2, 2), nn.Upsample(scale_factor=2)])
        self.up = nn.ModuleList([block(16, 8), block(12, 4)])

    def forward(self, x):
        skips = []
        for block in self.down[:-1]:
            skips.append(block(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat([grow(x), skips.pop()], 1))
        return x


def video_network():
    stem = nn.Conv3d(3, 4, 3, padding=1), nn.BatchNorm3d(4), nn.PReLU(4), nn.MaxPool3d((1, 2, 2))
    return nn.Sequential(*stem, nn.ConvTranspose3d(4, 4, 2, 2), nn.AdaptiveAvgPool3d(2))


class Tagger(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, 8, padding_idx=3)
        self.rnn = cell(8, 6, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(12, 5)

    def forward(self, ids):
        return self.head(self.rnn(self.embed(ids))[0])


def torch_transformer():
    model = nn.Transformer(16, 2, 1, 1, 24, batch_first=True)
    masks = {
        "tgt_mask": nn.Transformer.generate_square_subsequent_mask(5),
        "tgt_is_causal": True,
        **{f"{x}_key_padding_mask": text()["attention_mask"] == 0 for x in ("src", "memory")},
    }
    return model, (torch.randn(2, LENGTH, 16), torch.randn(2, 5, 16)), masks


ARCHITECTURES = {
    # Decoders.
    "gpt2": from_transformers("GPT2LMHeadModel", **TEXT),
    "gpt_neox": from_transformers("GPTNeoXForCausalLM", **TEXT),
    "opt": from_transformers("OPTForCausalLM", **TEXT, ffn_dim=48, word_embed_proj_dim=16),
    "bloom": from_transformers("BloomForCausalLM", **TEXT),
    "falcon": from_transformers("FalconForCausalLM", **TEXT),
    "phi": from_transformers("PhiForCausalLM", **TEXT),
    "llama": from_transformers("LlamaForCausalLM", **GROUPED),
    "llama_eager": from_transformers("LlamaForCausalLM", **GROUPED, **EAGER),
    "mistral": from_transformers("MistralForCausalLM", **GROUPED, sliding_window=4),
    "qwen3": from_transformers("Qwen3ForCausalLM", **GROUPED, tie_word_embeddings=True),
    "gemma2": from_transformers("Gemma2ForCausalLM", **GROUPED, **EAGER, sliding_window=4),
    "mixtral": from_transformers("MixtralForCausalLM", **GROUPED, num_local_experts=4),
    "gpt_oss": from_transformers(
        "GptOssForCausalLM", **GROUPED, num_local_experts=4, num_experts_per_tok=2, sliding_window=4
    ),
    "mamba2": from_transformers(
        "Mamba2ForCausalLM", **TEXT, num_heads=8, head_dim=8, n_groups=1, state_size=4, chunk_size=4
    ),
    "lora": lora,
    # Encoders.
    "bert": from_transformers("BertForMaskedLM", **TEXT),
    "roberta": from_transformers("RobertaForSequenceClassification", classified_text, **TEXT),
    "distilbert": from_transformers("DistilBertForMaskedLM", **TEXT, **EAGER, hidden_dim=48),
    "albert": from_transformers("AlbertForMaskedLM", **TEXT, embedding_size=8),
    "deberta_v2": from_transformers(
        "DebertaV2ForMaskedLM", **TEXT, relative_attention=True, pos_att_type=["c2p", "p2c"]
    ),
    "fnet": from_transformers("FNetForMaskedLM", **TEXT),
    "modernbert": from_transformers(
        "ModernBertForMaskedLM", **TEXT | {"num_hidden_layers": 2}, local_attention=4
    ),
    # Encoder-decoders, speech, and images with text.
    "t5": from_transformers(
        "T5ForConditionalGeneration",
        **{"vocab_size": VOCABULARY, "d_model": WIDTH, "d_kv": 8, "d_ff": 48, "num_layers": 1},
        num_heads=4,
        decoder_start_token_id=0,
    ),
    "bart": from_transformers("BartForConditionalGeneration", **TWO_SIDED),
    "whisper": from_transformers(
        "WhisperForConditionalGeneration",
        speech,
        **TWO_SIDED,
        num_mel_bins=8,
        max_source_positions=10,
    ),
    "wav2vec2": from_transformers(
        "Wav2Vec2ForSequenceClassification",
        waveforms,
        **TEXT,
        **{"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3)},
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        apply_spec_augment=False,
        layerdrop=0.0,
    ),
    "clip": from_transformers(
        "CLIPModel", captioned_images, text_config=TEXT, vision_config=IMAGE, projection_dim=8
    ),
    "torch_transformer": torch_transformer,
    # Vision transformers.
    "vit": from_transformers("ViTForImageClassification", images, **IMAGE),
    "dinov2": from_transformers(
        "Dinov2ForImageClassification", functools.partial(images, 24), **IMAGE
    ),
    "swin": from_transformers(
        "SwinForImageClassification",
        images,
        **{"image_size": 16, "patch_size": 2, "embed_dim": 8, "window_size": 4},
        depths=[2, 1],
        num_heads=[2, 2],
    ),
    "timm_vit": from_timm("vit_tiny_patch16_224", img_size=32, embed_dim=24, depth=1),
    "timm_eva": from_timm("eva02_tiny_patch14_224", 28, img_size=28, embed_dim=24, depth=1),
    "timm_mixer": mlp_mixer,
    "torchvision_swin": from_torchvision(
        lambda m: m.SwinTransformer([4, 4], 8, [2], [2], [4, 4], num_classes=5)
    ),
    # Convolutional and recurrent networks.
    "resnet": from_torchvision(small_resnet, 64),
    "densenet": from_torchvision(lambda m: m.DenseNet(4, (2, 1), 8, 2, num_classes=5)),
    "mobilenet_v3": from_torchvision(mobilenet_v3),
    "efficientnet": from_torchvision(efficientnet),
    "shufflenet": from_torchvision(lambda m: m.ShuffleNetV2([2, 1, 1], [8] * 5, 5), 64),
    "feature_pyramid": from_torchvision(feature_pyramid),
    "deeplab_head": from_torchvision(deeplab_head),
    "timm_convnext": from_timm("convnextv2_atto", depths=(1, 1, 1, 1), dims=(8, 8, 16, 16)),
    "timm_nfnet": from_timm("test_nfnet"),
    "unet": lambda: (UNet(), (torch.randn(2, 3, 16, 16),), {}),
    "video": lambda: (video_network(), (torch.randn(2, 3, 4, 8, 8),), {}),
    "lstm": lambda: (Tagger(nn.LSTM), (tokens(),), {}),
    "gru": lambda: (Tagger(nn.GRU), (tokens(),), {}),
}


def prepared(build, device):
    """In training mode but without randomness, and with no weight left at zero or one."""
    model, args, kwargs = build()
    for module in model.modules():
        for name, value in vars(module).items():
            if type(value) is float and ("drop" in name or name == "p"):
                setattr(module, name, 0.0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    batch = torch.utils._pytree.tree_map_only(torch.Tensor, lambda x: x.to(device), (args, kwargs))
    return model.to(device).train(), *batch


def ours(batch):
    return torch.utils._pytree.tree_map_only(torch.Tensor, ft.asarray, batch)


def without_pytorchs_kernels(run):
    """Runs twice. The second time, PyTorch may compute no product, convolution or norm itself."""
    result = run()
    with torch.autograd.profiler.profile() as profile:
        run()
    heavy = re.compile(r"aten::\w*(mm|convolution|attention|rnn|(layer|batch|group)_norm)")
    found = {event.name for event in profile.function_events if heavy.match(event.name)}
    assert not found, found
    return result


def loss_of(output):
    """The model's own loss, or else one that weighs its outputs unevenly. For either library."""
    if hasattr(output, "loss"):
        return output.loss
    if isinstance(output, dict):
        return sum(map(loss_of, output.values()))
    return (output * (output - 1)).mean() + output[0].mean()


def step_in_pytorch(model, args, kwargs, run=None):
    """The loss, every gradient, and the buffers afterwards, by name."""
    loss = loss_of((model if run is None else run)(*args, **kwargs))
    loss.backward()
    trained = ((name, x) for name, x in model.named_parameters() if x.requires_grad)
    gradients = {name: torch.zeros_like(x) if x.grad is None else x.grad for name, x in trained}
    model.zero_grad()
    return {"loss": loss.detach()}, gradients, copy.deepcopy(dict(model.named_buffers()))


def assert_same_step(found, expected, tolerance=2e-4):
    """Each tensor within rounding of its own norm. A gradient that cancels to zero has none."""
    for ours, theirs in zip(found, expected, strict=True):
        floor = 0.01 * max((float(x.double().norm()) for x in theirs.values()), default=0)
        for name, x in theirs.items():
            y = torch.from_dlpack(ours[name])
            assert (y.shape, y.dtype, y.device) == (x.shape, x.dtype, x.device), name
            error, size = float((y.double() - x.double()).norm()), float(x.double().norm())
            assert error <= tolerance * max(size, floor), f"{name}: off by {error} in {size}"
