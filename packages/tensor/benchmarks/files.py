"""Times the loader, checkpoints and ONNX inference on one CPU thread, each beside its usual peer.

    python files.py [loader checkpoints onnx] [--json FILE]

It needs PyTorch, safetensors, onnx and onnxruntime. The method is in docs/project/benchmarks.md.
"""

import argparse
import json
import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import safetensors.torch
import torch
from models_frazil import ViT, mlp
from resnet import ResNet
from timing import keep_pages

import frazil.tensor as ft

ROUNDS = 5
Call = Callable[[], Any]
# What is done, the peer's name, and the calls of both.
Case = tuple[str, str, Call, Call]


class Records:
    def __init__(self, count: int, shape: tuple[int, ...]) -> None:
        self.pixels = np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8)

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, i: int) -> dict[str, Any]:
        return {"image": self.pixels[i], "label": int(i) % 10}


def loader(folder: Path) -> Iterator[Case]:
    def epoch(library: Any, dataset: Any) -> None:
        for batch in library.DataLoader(dataset, 64, shuffle=True):
            if library is ft.data:
                ft.eval(batch)

    table = np.random.default_rng(0).standard_normal((5000, 784), np.float32)
    tables = (
        ft.data.TensorDataset(ft.asarray(table)),
        torch.utils.data.TensorDataset(torch.tensor(table)),
    )
    for title, (ours, theirs) in {
        "5,000 rows of a tensor": tables,
        "5,000 records of 3 kB": [Records(5000, (32, 32, 3))] * 2,
        "500 records of 150 kB": [Records(500, (224, 224, 3))] * 2,
    }.items():
        yield (
            title,
            "PyTorch",
            partial(epoch, ft.data, ours),
            partial(epoch, torch.utils.data, theirs),
        )


def checkpoints(folder: Path) -> Iterator[Case]:
    ours, theirs = folder / "ours.safetensors", folder / "theirs.safetensors"
    for title, count, size in ("30 tensors of 4 MB", 30, 10**6), ("3,000 of 4 kB", 3000, 10**3):
        tensors = {f"layer.{i}.weight": torch.randn(size) for i in range(count)}
        state = {name: ft.asarray(x.numpy()) for name, x in tensors.items()}
        saves = partial(ft.save, state, ours), partial(safetensors.torch.save_file, tensors, theirs)
        yield f"saving {title}", "safetensors", *saves
        # Its tensors only map the file, so a copy is what reads them.
        yield (
            f"loading {title}",
            "safetensors",
            lambda: ft.eval(ft.load(ours)),
            lambda: [x.clone() for x in safetensors.torch.load_file(theirs).values()],
        )


def onnx(folder: Path) -> Iterator[Case]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    models: dict[str, tuple[Callable[[], ft.nn.Module], tuple[int, ...]]] = {
        "MLP, batch 1": (mlp, (1, 784)),
        "MLP, batch 250": (mlp, (250, 784)),
        "ResNet-18, batch 1": (partial(ResNet, (2, 2, 2, 2), False), (1, 3, 224, 224)),
        "ResNet-50, batch 3": (partial(ResNet, (3, 4, 6, 3), True), (3, 3, 160, 160)),
        "small ViT, batch 1": (partial(ViT, layers=4, width=384, image=224), (1, 3, 224, 224)),
    }
    for title, (make, shape) in models.items():
        x, path = ft.random.normal(shape), folder / "model.onnx"
        ft.onnx.export(make().eval(), x, path)
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        ours = partial(ft.jit(ft.onnx.load(path)), x)
        theirs = partial(session.run, None, {"input": np.asarray(x)})
        np.testing.assert_allclose(ours()[0], theirs()[0], atol=1e-3, rtol=1e-3)
        yield title, "onnxruntime", ours, theirs


SECTIONS = {section.__name__: section for section in (loader, checkpoints, onnx)}


def times(calls: tuple[Call, Call], seconds: float) -> list[float]:
    """The median milliseconds of CPU time of each call, over batches that take turns."""

    def batch(call: Call, count: int) -> float:
        start = time.process_time()
        for _ in range(count):
            call()
        return (time.process_time() - start) / count

    counts = [math.ceil(seconds / ROUNDS / batch(call, 2)) for call in calls]
    rounds = [[batch(*both) for both in zip(calls, counts, strict=True)] for _ in range(ROUNDS)]
    return [1e3 * statistics.median(side) for side in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description="Times the loader, checkpoints and ONNX models.")
    parser.add_argument("sections", nargs="*", help=f"{', '.join(SECTIONS)}; by default all")
    parser.add_argument("--seconds", type=float, default=0.3, help="for how long each is timed")
    parser.add_argument("--json", type=Path, help="where to write every measurement")
    args = parser.parse_args()
    if unknown := [name for name in args.sections if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]}; choose from {', '.join(SECTIONS)}")
    keep_pages()
    torch.set_num_threads(1)
    ft.set_num_threads(1)
    print(f"{'':44}{'frazil ms':>10}{'peer ms':>10}{'ratio':>7}")
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for section in args.sections or SECTIONS:
            for title, peer, *calls in SECTIONS[section](Path(folder)):
                ours, theirs = times((calls[0], calls[1]), args.seconds)
                results.append({"case": title, "peer": peer, "frazil_ms": ours, "peer_ms": theirs})
                print(
                    f"{section:13}{title:31}{ours:10.3f}{theirs:10.3f}{theirs / ours:7.2f}  {peer}"
                )
    if args.json:
        args.json.write_text(json.dumps({"results": results}, indent=1))


if __name__ == "__main__":
    main()
