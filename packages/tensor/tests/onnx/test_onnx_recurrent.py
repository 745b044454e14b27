"""Exported recurrent layers, run by onnxruntime and by the importer."""

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor import nn

onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")


def run(proto, *inputs):
    onnx.checker.check_model(proto, full_check=True)
    session = runtime.InferenceSession(proto.SerializeToString(), None, ["CPUExecutionProvider"])
    return session.run(None, {i.name: x for i, x in zip(session.get_inputs(), inputs, strict=True)})


def assert_close(found, wanted):
    for a, b in zip(found, ft.tree_leaves(wanted), strict=True):
        np.testing.assert_allclose(np.asarray(a), np.asarray(b), atol=1e-5, strict=True)


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize(
    "layer", ["RNN(3, 4, 1, 'relu', False)", "GRU(3, 4, 2)", "LSTM(3, 4, 2, bidirectional=True)"]
)
def test_a_layer_is_one_operator(layer, ragged, device, rng):
    model = eval(layer, vars(nn).copy()).to(device)

    def function(x, lengths):
        _, state = model(x)  # This one's output is not used.
        return model(x, state, lengths=lengths if ragged else None)

    inputs = rng.normal(size=(5, 3, 3)).astype(np.float32), np.array([5, 0, 2])
    given = tuple(ft.asarray(x, device=device) for x in inputs)
    proto = ft.onnx.export(function, given)
    assert type(model).__name__ in {node.op_type for node in proto.graph.node}
    assert_close(run(proto, *inputs), function(*given))
    assert_close(ft.onnx.load(proto, device)(*inputs), function(*given))


def test_any_length_and_batch(rng):
    model, axes = nn.LSTM(3, 4, batch_first=True), {"input": {0: "batch", 1: "length"}}
    proto = ft.onnx.export(model, ft.ones((2, 5, 3)), dynamic_axes=axes)
    for shape in [(1, 1, 3), (7, 30, 3)]:
        x = rng.normal(size=shape).astype(np.float32)
        assert_close(run(proto, x), model(x))


@pytest.mark.parametrize(
    ("op", "gates", "options"),
    [
        ("GRU", 3, {"direction": "reverse", "clip": 0.5}),
        ("LSTM", 4, {"activations": ["Tanh", "Relu", "Sigmoid"]}),
    ],
)
def test_an_imported_layer_is_exported_as_it_was(op, gates, options, rng):
    shapes = {"x": (5, 2, 3), "w": (1, 4 * gates, 3), "r": (1, 4 * gates, 4), "b": (1, 8 * gates)}
    names = [*shapes, "", "", "", "p"] if op == "LSTM" else list(shapes)
    shapes["p"] = (1, 12)
    info, kind = onnx.helper.make_tensor_value_info, onnx.TensorProto.FLOAT
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op, names, ["y"], hidden_size=4, **options)],
        "layer",
        [info(name, kind, shapes[name]) for name in names if name],
        [info("y", kind, (5, 1, 2, 4))],
    )
    opsets = [onnx.helper.make_opsetid("", 18)]
    proto = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9)
    inputs = tuple(rng.normal(0, 0.3, shapes[name]).astype(np.float32) for name in names if name)
    assert_close(run(ft.onnx.export(ft.onnx.load(proto), inputs), *inputs), run(proto, *inputs))


def test_a_projection_is_refused():
    with pytest.raises(NotImplementedError, match="recurrence"):
        ft.onnx.export(nn.LSTM(3, 4, proj_size=2), ft.ones((5, 2, 3)))
