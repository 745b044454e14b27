"""A model with dynamic axes gives its function's values at every size, or is refused."""

import itertools
import math

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor import nn
from frazil.tensor.nn import functional as F

onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")

# Most of the larger ones are not among the sizes at which export traces.
LENGTHS = [0, 1, 2, 3, 4, 5, 7, 8, 9, 20, 23, 41, 60, 90, 170, 499, 640, 777]
IMAGES = [
    (1, 1, 1),
    (2, 1, 6),
    (1, 2, 3),
    (3, 5, 4),
    (2, 8, 8),
    (1, 10, 41),
    (2, 90, 23),
    (0, 9, 7),
]


def assert_serves(function, example, axes, shapes):
    proto = ft.onnx.export(function, ft.ones(example), dynamic_axes={"input": axes})
    onnx.checker.check_model(proto, full_check=True)
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = runtime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
    loaded, compared = ft.onnx.load(proto), 0
    for shape in shapes:
        x = np.random.default_rng(shape).standard_normal(shape, np.float32)
        try:
            expected = ft.tree_leaves(function(ft.asarray(x)))
        except (ValueError, IndexError, ZeroDivisionError):
            continue
        for run in (lambda x: session.run(None, {"input": x}), loaded):
            try:
                results = run(x)
            except Exception:
                if x.size:
                    raise
                continue  # An empty input may be rejected.
            for i, (got, want) in enumerate(zip(results, expected, strict=True)):
                np.testing.assert_allclose(
                    np.asarray(got),
                    np.asarray(want),
                    2e-4,
                    2e-4,
                    err_msg=f"{shape} {i}",
                    strict=True,
                )
        compared += 1
    assert compared >= 3
    return proto


ROWS = {
    "roll": lambda x: [ft.roll(x, k, axis=0) for k in (3, -1, 8, 100)],
    "roll of all": lambda x: ft.roll(x, 5),
    "roll by half": lambda x: ft.roll(x, (len(x) // 2, 1), axis=(0, 1)),
    "heads": lambda x: [x[:5], x[1:5], x[3:], x[:-3]],
    "tails": lambda x: [x[-3:], x[-4:-2], x[:-4:-1]],
    "a long head": lambda x: x[:600].sum(axis=0),
    "a long tail": lambda x: x[-500:],
    "strides": lambda x: [x[::2], x[1::3], x[::-2], x[1:-1:2], x[::2].reshape(-1)],
    "halves": lambda x: [x[: len(x) // 2], x[len(x) // 2 :]],
    "whole groups": lambda x: x[: len(x) // 3 * 3].reshape(-1, 3, 4).sum(axis=1),
    "to a multiple": lambda x: F.pad(x, (0, 0, 0, -len(x) % 8)).reshape(-1, 8, 4),
    "to a large multiple": lambda x: ft.pad(x, ((0, -len(x) % 160), (0, 0))),
    "to a length": lambda x: F.pad(x, (0, 0, 0, 10 - len(x))),
    "borders": lambda x: [ft.pad(x, 3, mode) for mode in ("edge", "reflect", "symmetric", "wrap")],
    "limits": lambda x: [x / max(len(x), 3), x * min(len(x), 50)],
    "roots": lambda x: [x / math.sqrt(len(x)), x * (1 / len(x)), x * 0.3 * len(x)],
    "statistics": lambda x: [x.mean(axis=0), x.var(axis=0), x.std(correction=1), x.sum()],
    "extremes": lambda x: [x.max(axis=0), x.argmin(axis=0), x.argmax(), ft.logsumexp(x, axis=0)],
    "order": lambda x: [ft.sort(x, axis=0), ft.top_k(x, min(len(x), 3), axis=0), ft.flip(x)],
    "running": lambda x: [ft.cumulative_sum(x, axis=0, include_initial=True), ft.diff(x, axis=0)],
    "counts": lambda x: [(x > 0).sum(axis=0), (x * 9).astype(ft.int64).sum(), (x > 1).any(axis=0)],
    "squares": lambda x: [ft.tril(x @ x.T, k=-1), ft.eye(len(x)), ft.diagonal(x @ x.T, offset=1)],
    "ranges": lambda x: [ft.arange(len(x)), ft.arange(1, len(x), 2), ft.linspace(0, 1, len(x))],
    "copies": lambda x: [ft.tile(x, (2, 1)), ft.repeat(x, 3, axis=0), ft.concat([x, x[:2]])],
    "updates": lambda x: [x.at[::2].set(0), x.at[-1].add(1), x.at[:3].multiply(2)],
    "picks": lambda x: [x[[0, -1]], x[ft.arange(len(x)), x.argmax(axis=1)], x[len(x) // 2]],
    "softmax": lambda x: [F.softmax(x, 0), F.log_softmax(x, 0), F.normalize(x, dim=0)],
    "loss": lambda x: [F.cross_entropy(x, x.argmin(axis=1)), F.mse_loss(x, x * 2)],
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    "batch statistics": lambda x: F.batch_norm(x, None, None, training=True, eps=0.1),
    "gradient": ft.grad(lambda x: (ft.tanh(x[1:] * x[:-1]).mean(axis=0) ** 2).sum()),
    "under jit": ft.jit(lambda x: ft.roll(x, 3, axis=0)[::2]),
    "in half precision": lambda x: (ft.roll(x.astype(ft.float16), 3) * 2)[1::2],
    "an equal branch": lambda x: x * 2 if len(x) > 6 else x + x,
}


@pytest.mark.parametrize("name", ROWS)
def test_array_functions(name):
    assert_serves(ROWS[name], (8, 4), {0: "n"}, [(n, 4) for n in LENGTHS])


SIGNALS = {
    "strided": lambda: nn.Conv1d(2, 3, 3, stride=2, padding=1),
    "a front end": lambda: nn.Sequential(
        nn.Conv1d(2, 4, 10, 5), nn.GroupNorm(2, 4), nn.Conv1d(4, 4, 3, 2, dilation=2), nn.Flatten()
    ),
    "reflecting": lambda: nn.Conv1d(2, 2, 3, 3, 1, padding_mode="reflect"),
    "same": lambda: nn.Conv1d(2, 2, 4, padding="same"),
    "transposed": lambda: nn.ConvTranspose1d(2, 3, 4, 3, 1, 2),
    "max": lambda: nn.MaxPool1d(3, 2, 1, 2, ceil_mode=True),
    "mean": lambda: nn.AvgPool1d(4, 3, 1, ceil_mode=True),
    "adaptive": lambda: nn.AdaptiveAvgPool1d(5),
    "linear": lambda: nn.Upsample(scale_factor=2.5, mode="linear"),
    "nearest": lambda: nn.Upsample(scale_factor=0.7),
    "nearest to a size": lambda: nn.Upsample(size=82),
}


@pytest.mark.parametrize("name", SIGNALS)
def test_layers_of_signals(name):
    ft.random.seed(0)
    shapes = [(1 + n % 3, 2, n) for n in LENGTHS]
    assert_serves(SIGNALS[name](), (1, 2, 40), {0: "batch", 2: "n"}, shapes)


def resizing(**options):
    return lambda: lambda x: F.interpolate(x, **options)


def u_net():
    down = nn.Conv2d(2, 2, 3, 2, 1)

    def function(x):
        inner = F.interpolate(down(F.max_pool2d(x, 2)), scale_factor=4)[..., : x.shape[2], :]
        inner = F.pad(inner, (0, x.shape[3] - inner.shape[3], 0, x.shape[2] - inner.shape[2]))
        return ft.concat([x, inner, F.interpolate(down(x), x.shape[2:], mode="bilinear")], axis=1)

    return function


LAYERS = {
    "strided": lambda: nn.Sequential(
        nn.Conv2d(2, 3, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(3, 2, 1), nn.AdaptiveAvgPool2d(1)
    ),
    "patches": lambda: nn.Sequential(nn.Conv2d(2, 3, 2, 2), nn.Flatten(2)),
    "transposed": lambda: nn.ConvTranspose2d(2, 2, 3, 2, 1, 1),
    "max": lambda: nn.Sequential(*(nn.MaxPool2d(2, 2, p, ceil_mode=True) for p in (0, 1))),
    "mean": lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True),
    "mean of the inside": lambda: nn.AvgPool2d(2, 3, 1, ceil_mode=True, count_include_pad=False),
    "adaptive mean": lambda: nn.AdaptiveAvgPool2d((3, None)),
    "adaptive max": lambda: nn.AdaptiveMaxPool2d((1, 4)),
    "batch statistics": lambda: nn.BatchNorm2d(2, 0.1, track_running_stats=False).eval(),
    "groups": lambda: nn.GroupNorm(1, 2),
    "unfold": lambda: lambda x: F.unfold(x, 3, padding=1, stride=2),
    "shuffle": lambda: lambda x: F.pixel_shuffle(F.pixel_unshuffle(ft.tile(x, (2, 2)), 2), 2),
    "u-net": u_net,
    "nearest": resizing(scale_factor=(2, 3)),
    "nearest by a fraction": resizing(scale_factor=(0.7, 2.1)),
    "nearest-exact": resizing(size=(7, 82), mode="nearest-exact"),
    "area": resizing(scale_factor=0.5, mode="area"),
    "bilinear": resizing(scale_factor=2, mode="bilinear"),
    "bilinear by a fraction": resizing(scale_factor=(0.7, 1.1), mode="bilinear"),
    "recomputed": resizing(scale_factor=0.7, mode="bilinear", recompute_scale_factor=True),
    "corners": resizing(scale_factor=1.7, mode="bilinear", align_corners=True),
    "bicubic": resizing(size=(5, 1), mode="bicubic"),
    "bicubic by a fraction": resizing(scale_factor=1.1, mode="bicubic"),
    "antialiased": resizing(scale_factor=0.5, mode="bilinear", antialias=True),
    "antialiased to a size": resizing(size=(4, 9), mode="bicubic", antialias=True),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_of_images(name):
    ft.random.seed(0)
    shapes = [(n, 2, h, w) for n, h, w in IMAGES]
    assert_serves(LAYERS[name](), (1, 2, 4, 6), {0: "batch", 2: "h", 3: "w"}, shapes)


def test_the_sizes_of_two_inputs():
    def function(x, cache):
        places = ft.arange(len(cache), len(cache) + len(x))
        return places[:, None] >= ft.arange(len(cache) + len(x)), ft.concat([cache, x])

    axes = {"input_0": {0: "new"}, "input_1": {0: "past"}}
    model = ft.onnx.load(ft.onnx.export(function, (ft.ones(2), ft.ones(2)), dynamic_axes=axes))
    for new, past in itertools.product((1, 3, 50), (0, 1, 21)):
        inputs = ft.ones(new), ft.zeros(past)
        assert [y.tolist() for y in model(*inputs)] == [y.tolist() for y in function(*inputs)]


def test_a_function_that_takes_only_some_sizes():
    table = ft.arange(40.0)

    def function(x):
        patches = x.reshape(len(x) // 14, 14)
        return patches * table[: len(patches), None]

    proto = assert_serves(function, (28,), {0: "n"}, [(14,), (70,), (560,)])
    assert proto.graph.output[0].type.tensor_type.shape.dim[1].dim_value == 14


class Special(nn.Module):
    def __init__(self):
        self.trained_length = 197

    def forward(self, x):
        return x if len(x) == self.trained_length else x * 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if len(x) == 1 else x,
        lambda x: x * 2 if len(x) < 4 else x,
        lambda x: x * 2 if len(x) == 8 else x,
        lambda x: x * 2 if len(x) == 777 else x,
        lambda x: x * 2 if 200 < len(x) < 220 else x,
        lambda x: x * 2 if len(x) > 10**6 else x,
        lambda x: x * (2 if len(x) % 50 == 0 else 3),
        lambda x: x * math.log(len(x)),
        lambda x: x[: int(len(x) * 0.7)],
        lambda x: x + np.arange(len(x), dtype=np.float32)[:, None],
        lambda x: x.squeeze(),
        lambda x: sum(x),
        Special(),
    ],
)
def test_what_one_model_cannot_do_is_refused(function):
    with pytest.raises(NotImplementedError, match="dynamic ax"):
        ft.onnx.export(function, ft.ones((8, 4)), dynamic_axes={"input": [0]})


@pytest.mark.parametrize(
    "condition",
    [
        lambda x: x.shape[0] * x.shape[0] == 7921,
        lambda x: x.size == 1412,
        lambda x: 700 < len(x) * 1.5 + 1 < 710,
        lambda x: not len(x) * 7 - 1561,
        lambda x: x.shape[0] - x.shape[1] ** 4 in (400, 401),
    ],
)
def test_a_branch_on_a_number_made_of_a_size_is_refused(condition):
    with pytest.raises(NotImplementedError, match="dynamic axes at"):
        ft.onnx.export(
            lambda x: -x if condition(x) else x, ft.ones((2, 4)), dynamic_axes={"input": [0]}
        )
    assert type(len) is type(abs)


def test_a_branch_on_two_axes_is_refused():
    def function(x):
        return -x if x.shape[0] == 1 and x.shape[1] > 100 else x

    with pytest.raises(NotImplementedError, match="dynamic axes at"):
        ft.onnx.export(function, ft.ones((2, 4)), dynamic_axes={"input": [0, 1]})


def test_an_axis_that_cannot_vary_raises_the_error_of_the_function():
    with pytest.raises(ValueError, match="linear"):
        ft.onnx.export(nn.Linear(4, 2), ft.ones((3, 4)), dynamic_axes={"input": [1]})
