"""nn.quantize, against rounding and products in NumPy."""

import copy
import pickle

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor import nn
from frazil.tensor.nn import functional as F

both = pytest.mark.parametrize("bits", [4, 8])


@pytest.fixture(autouse=True)
def _seed():
    ft.random.seed(0)


def host(x):
    return np.asarray(x.to("cpu", ft.float64))


class Tied(nn.Module):
    def __init__(self):
        self.table, self.head = nn.Embedding(50, 64), nn.Linear(64, 50, bias=False)
        self.block = nn.TransformerEncoderLayer(64, 2, 128, dropout=0.0)
        self.head.weight = self.table.weight

    def forward(self, tokens):
        return self.head(self.block(self.table(tokens)))


@both
@pytest.mark.parametrize("size", [32, 96])
def test_each_value_becomes_the_nearest_level_of_its_group(bits, size, device):
    layer = nn.Linear(192, 7, device=device)
    layer.weight[0], layer.weight[1], layer.weight[2, :5] = 0.0, -3.5, 40.0
    groups = host(layer.weight).reshape(7, -1, size)
    levels = np.linspace(groups.min(-1), groups.max(-1), 2**bits, axis=-1)
    nearest = np.abs(groups[..., None] - levels[..., None, :]).argmin(-1)
    nn.quantize(layer, bits, size)
    want = np.take_along_axis(levels, nearest, -1).reshape(7, -1)
    np.testing.assert_allclose(host(layer.weight), want, rtol=1e-6, atol=5e-6)
    assert layer.levels.size * layer.levels.dtype.itemsize == 7 * 192 * bits // 8


@both
@pytest.mark.parametrize("rows", [(), (0,), (3,), (2, 20)], ids=str)
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(ft.float64, 1e-13), (ft.float32, 1e-5), (ft.float16, 4e-3), (ft.bfloat16, 3e-2)],
    ids=str,
)
def test_a_layer_multiplies_by_its_rounded_weight(bits, rows, dtype, tolerance, device):
    layer = nn.quantize(nn.Linear(256, 37, device=device, dtype=dtype), bits)
    x = ft.random.normal((*rows, 256), dtype=dtype, device=device)
    want = host(x) @ host(layer.weight).T + host(layer.bias)
    for got in (layer(x), *map(ft.jit(layer), [x] * 3)):
        assert got.dtype == dtype
        np.testing.assert_allclose(host(got), want, rtol=0, atol=tolerance)


@both
@pytest.mark.parametrize("autocast", [False, True])
def test_the_weight_is_not_unpacked_into_memory(bits, autocast, device):
    table = nn.quantize(nn.Embedding(300, 128, device=device), embedding_bits=bits)

    @ft.jit
    def step(tokens):
        with ft.autocast(device, enabled=autocast):
            return F.linear(table(tokens), table.weight)

    tokens = ft.asarray([7], device=device)
    plan = str(step.kernels(tokens))
    assert "quantized_linear" in plan
    assert not any(f"{dtype}(300, 128)" in plan for dtype in ("float32", "float16"))
    weight = host(table.weight)
    np.testing.assert_allclose(
        host(step(tokens))[0], weight @ weight[7], atol=0.8 if autocast else 1e-4
    )


@both
def test_a_model_computes_and_differentiates_as_with_rounded_weights(bits, device):
    plain = Tied().to(device)
    model = nn.quantize(copy.deepcopy(plain), bits, embedding_bits=bits)
    for name, layer in model.named_modules():
        if hasattr(layer, "levels"):
            plain.get_submodule(name).weight.copy_(layer.weight)
    tokens = ft.asarray([[3, 49], [0, 3]], device=device)
    np.testing.assert_allclose(
        host(ft.vmap(model)(tokens)), host(ft.vmap(plain)(tokens)), atol=1e-4
    )
    grad = ft.grad(lambda m: F.cross_entropy(m(tokens[0]), tokens[1]))
    want = dict(grad(plain).named_parameters())
    for grads in (grad(model), ft.jit(grad)(model)):
        found = dict(grads.named_parameters())
        assert "block.linear1.bias" in found
        assert "block.linear1.weight" not in found
        for name, x in found.items():
            np.testing.assert_allclose(host(x), host(want[name]), atol=1e-4)


@both
def test_it_saves_and_loads(bits, device, tmp_path):
    model, tokens = nn.quantize(Tied(), bits).to(device), ft.arange(3, device=device)
    assert model.head.levels is model.table.levels
    ft.save(model.state_dict(), tmp_path / "model.safetensors")
    state = ft.load(tmp_path / "model.safetensors")
    other = nn.quantize(Tied().to(device), bits)
    other.load_state_dict(state)
    for same in (other, pickle.loads(pickle.dumps(model))):
        assert same(tokens).tolist() == model(tokens).tolist()
    for unlike in (Tied(), nn.quantize(Tied(), 12 - bits), nn.quantize(Tied(), bits, 32)):
        with pytest.raises(RuntimeError, match="does not fit"):
            unlike.load_state_dict(state)
    with pytest.raises(RuntimeError, match=r"missing keys: table\.levels"):
        other.load_state_dict(Tied().state_dict())


@both
def test_a_transposed_weight_is_packed_row_major(bits):
    layer = nn.Linear(128, 40)
    layer.load_state_dict({"weight": ft.asarray(np.ones((128, 40))).T}, strict=False)
    assert all(np.from_dlpack(x).flags.c_contiguous for x in nn.quantize(layer, bits).buffers())


def test_an_embedding_and_its_head_keep_eight_bits_unless_asked():
    for options, want in [({}, 8), ({"embedding_bits": 4}, 4)]:
        model = nn.quantize(Tied(), 4, **options)
        layers = model.table, model.head, model.block.linear1
        assert [layer.levels.shape[1] * 8 // 64 for layer in layers] == [want, want, 4]


def test_hooks_and_jitted_functions_follow():
    model, x = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 2)), ft.random.normal((64,))
    model[1].register_forward_hook(lambda layer, inputs, y: y + 100)
    jitted = ft.jit(lambda: model(x))
    before = jitted().tolist()
    nn.quantize(model, 4, include=lambda name, layer: name == "1")
    assert [hasattr(layer, "levels") for layer in model] == [False, True]
    assert jitted().tolist() == model(x).tolist() != before
    assert jitted().tolist() == pytest.approx(before, abs=0.1)


@both
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_weight_that_is_not_finite_stays_so(bits, bad, device):
    layer = nn.Linear(64, 2, device=device)
    layer.weight[1, 3] = bad
    y = nn.quantize(layer, bits)(ft.ones(64, device=device))
    assert ft.isfinite(y).tolist() == [True, False]


def test_no_write_to_the_weight_is_lost():
    layer = nn.quantize(nn.Linear(64, 2))
    with pytest.raises(TypeError, match="cannot be changed"):
        layer.weight = nn.Parameter(ft.zeros((2, 64)))
    with pytest.raises(TypeError, match="cannot be changed"):
        layer.reset_parameters()
    nn.init.zeros_(layer.weight)
    with pytest.raises(RuntimeError, match="write"):
        layer(ft.ones(64)).tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bits": 3}, "bits must be 8 or 4"),
        ({"embedding_bits": 16}, "embedding_bits must be 8 or 4"),
        ({"group_size": 48}, "multiple of 32"),
        ({"group_size": 0}, "multiple of 32"),
        ({}, "1 has rows of 96 values"),
        ({"include": lambda name, layer: False}, "found no nn.Linear"),
    ],
)
def test_a_refusal_changes_nothing(options, message):
    model = nn.Sequential(nn.Linear(64, 96), nn.Linear(96, 2))
    with pytest.raises(ValueError, match=message):
        nn.quantize(model, **options)
    assert list(model.state_dict()) == ["0.weight", "0.bias", "1.weight", "1.bias"]


def test_eight_bits_export_to_onnx(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model = nn.quantize(nn.Sequential(nn.Embedding(9, 64), nn.Linear(64, 5)))
    tokens = ft.asarray([8, 0, 3])
    ft.onnx.export(model, (tokens,), tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    (got,) = session.run(None, {session.get_inputs()[0].name: np.asarray(tokens)})
    np.testing.assert_allclose(got, model(tokens), atol=1e-5)
