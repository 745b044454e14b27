"""Classifies a photograph with a published ResNet.

    python resnet.py photo.jpg [--model NAME_OR_FOLDER] [--device cuda]

Reads checkpoints of torchvision, timm (timm/resnet18.a1_in1k) and transformers
(microsoft/resnet-50). Needs the packages pillow and, to fetch a model by name, huggingface-hub.
"""

import argparse
import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import frazil.tensor as ft
from frazil.tensor import nn
from frazil.tensor.nn import functional as F


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        self.bottleneck = bottleneck
        self.outputs = 4 * width if bottleneck else width
        self.conv1 = convolution(inputs, width, *((1, 1) if bottleneck else (3, stride)))
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = convolution(width, width, 3, stride if bottleneck else 1)
        self.bn2 = nn.BatchNorm2d(width)
        if bottleneck:
            self.conv3 = convolution(width, self.outputs, 1)
            self.bn3 = nn.BatchNorm2d(self.outputs)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1 or inputs != self.outputs:
            self.downsample = nn.Sequential(
                convolution(inputs, self.outputs, 1, stride), nn.BatchNorm2d(self.outputs)
            )

    def forward(self, x: ft.Tensor) -> ft.Tensor:
        y = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        if self.bottleneck:
            y = self.bn3(self.conv3(F.relu(y)))
        return F.relu(y + self.downsample(x))


class ResNet(nn.Module):
    """ResNet-18 is ResNet((2, 2, 2, 2), False), and ResNet-50 is ResNet((3, 4, 6, 3), True)."""

    def __init__(self, depths: Sequence[int], bottleneck: bool, classes: int = 1000) -> None:
        self.conv1, self.bn1 = convolution(3, 64, 7, 2), nn.BatchNorm2d(64)
        channels, stages = 64, []
        for stage, depth in enumerate(depths):
            blocks = []
            for i in range(depth):
                blocks.append(Block(channels, 64 << stage, 2 if stage and not i else 1, bottleneck))
                channels = blocks[-1].outputs
            stages.append(nn.Sequential(*blocks))
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.fc = nn.Linear(channels, classes)

    def forward(self, x: ft.Tensor) -> ft.Tensor:
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, stride=2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean(axis=(2, 3)))


def torchvision_name(name: str) -> str:
    """Translates a key of transformers' ResNet. Those of torchvision and timm pass unchanged."""
    name = name.replace("resnet.embedder.embedder", "layer.0").replace("classifier.1", "fc")
    name = re.sub(r"resnet.encoder.stages.(\d).layers", lambda m: f"layer{int(m[1]) + 1}", name)
    name = re.sub(r"layer\.(\d).convolution", lambda m: f"conv{int(m[1]) + 1}", name)
    name = re.sub(r"layer\.(\d).normalization", lambda m: f"bn{int(m[1]) + 1}", name)
    name = name.replace("shortcut.convolution", "downsample.0")
    return name.replace("shortcut.normalization", "downsample.1")


def from_state(state: dict[str, ft.Tensor], device: str = "cpu") -> ResNet:
    """The ResNet that a checkpoint's keys describe, with its weights."""
    state = {torchvision_name(name): x for name, x in state.items()}
    depths = [
        sum(bool(re.fullmatch(rf"layer{i}\.\d+\.conv1\.weight", k)) for k in state)
        for i in (1, 2, 3, 4)
    ]
    if not all(depths) or "fc.weight" not in state:
        raise ValueError(f"not a ResNet classifier: its keys begin with {list(state)[:3]}")
    model = ResNet(depths, "layer1.0.conv3.weight" in state, state["fc.weight"].shape[0]).to(device)
    model.load_state_dict(state)
    return model


def locate(source: str, name: str) -> Path:
    """A file of the model `source`, which is a folder or a name on the Hugging Face hub."""
    if Path(source).is_dir():
        return Path(source, name)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(source, name))


def load(source: str, device: str = "cpu") -> ResNet:
    return from_state(ft.load(locate(source, "model.safetensors"), device), device).eval()


def read_photograph(path: str | Path) -> ft.Tensor:
    """ImageNet's usual input: the central 224 x 224 of 256 pixels, normalised, in a batch."""
    from PIL import Image, ImageOps

    with Image.open(path) as photograph:
        upright = ImageOps.exif_transpose(photograph).convert("RGB")
    square = ImageOps.fit(upright, (256, 256), Image.Resampling.BICUBIC)
    x = ft.asarray(np.asarray(square)[16:240, 16:240], dtype=ft.float32) / 255
    x = (x - ft.asarray([0.485, 0.456, 0.406])) / ft.asarray([0.229, 0.224, 0.225])
    return x.transpose(2, 0, 1)[None]


def main() -> None:
    parser = argparse.ArgumentParser(description="Classifies a photograph with a ResNet.")
    parser.add_argument("photograph")
    parser.add_argument("--model", default="microsoft/resnet-50", help="hub name or folder")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    x = read_photograph(args.photograph).to(args.device)
    chances = np.asarray(F.softmax(load(args.model, args.device)(x), dim=-1))[0]
    # timm's configurations name no classes.
    names = json.loads(locate(args.model, "config.json").read_bytes()).get("id2label", {})
    for index in np.argsort(-chances)[:5]:
        print(f"{chances[index]:6.1%}  class {index:<4} {names.get(str(index), '')}")


if __name__ == "__main__":
    main()
