"""Layers and losses against PyTorch: keys, values, gradients and buffers, in float64."""

import numpy as np
import pytest

import frazil.tensor as ft

torch = pytest.importorskip("torch")

IMAGE, SIGNAL, TOKENS = "x(2, 4, 7, 6)", "x(2, 4, 9)", "x(5, 2, 8)"
VOLUME, STEPS = "x(2, 4, 5, 4, 6)", "x(5, 3, 4)"
BAGS = "labels(7, 9), ints(0, 0, 3, 4, 9)"
ACTIVATIONS = (
    "ReLU() ReLU6() LeakyReLU(0.2) ELU(0.7) CELU(0.7) SELU() GELU() GELU('tanh') SiLU() Mish() "
    "Sigmoid() LogSigmoid() Tanh() Hardtanh(-2,1) Hardsigmoid() Hardswish() Softplus(2,5) "
    "Softsign() GLU(0) Softmax(0) LogSoftmax(-1) PReLU() PReLU(5)"
)

# A layer and its arguments, as expressions that hold for both libraries.
LAYERS = [
    *(
        (name, "t([[0, -800, 800, 1e-9, -1e-9], [0.3, -0.4, 2.5, -3.5, 7.0]])")
        for name in ACTIVATIONS.split()
    ),
    ("Linear(6, 3)", IMAGE),
    ("Linear(6, 3, bias=False)", "x(6)"),
    ("Embedding(7, 3, padding_idx=-5)", "labels(7, 4, 5)"),
    ("Conv1d(4, 6, 3, stride=2, padding=2, dilation=2, groups=2)", SIGNAL),
    ("Conv1d(4, 2, 4, padding='same', padding_mode='circular')", "x(4, 9)"),
    ("Conv2d(4, 6, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 2))", IMAGE),
    ("Conv2d(4, 8, 3, groups=4, bias=False, padding='valid')", IMAGE),
    ("Conv2d(4, 3, (2, 4), padding='same')", IMAGE),
    ("Conv2d(4, 3, 3, padding=(2, 1), padding_mode='reflect')", "x(4, 7, 6)"),
    ("ConvTranspose1d(4, 6, 3, stride=3, padding=1, output_padding=2, groups=2)", SIGNAL),
    ("ConvTranspose2d(4, 2, (2, 3), stride=2, padding=(0, 2), dilation=(2, 1))", IMAGE),
    ("Conv3d(4, 6, (2, 3, 2), stride=(2, 1, 3), padding=(1, 0, 2), dilation=(2, 1, 1))", VOLUME),
    ("Conv3d(4, 6, (2, 1, 3), padding='same', groups=2, bias=False)", "x(4, 3, 4, 5)"),
    ("Conv3d(4, 2, 3, padding=1, padding_mode='replicate')", VOLUME),
    ("ConvTranspose3d(4, 6, (3, 2, 1), (2, 1, 3), (1, 0, 1), (1, 0, 2), 2, dilation=2)", VOLUME),
    ("MaxPool3d(2)", VOLUME),
    ("MaxPool3d(3, 2, 1, ceil_mode=True)", "x(2, 5, 4, 6)"),
    ("AvgPool3d((3, 2, 3), 2, 1, ceil_mode=True, count_include_pad=False)", VOLUME),
    ("AdaptiveAvgPool3d((3, None, 4))", VOLUME),
    ("AdaptiveMaxPool3d((2, 3, 4))", VOLUME),
    ("BatchNorm3d(4)", VOLUME),
    ("InstanceNorm1d(4)", "x(4, 9)"),
    ("InstanceNorm2d(4, momentum=0.3, affine=True, track_running_stats=True)", IMAGE),
    ("InstanceNorm3d(4, affine=True, track_running_stats=True).eval()", VOLUME),
    ("Dropout3d(0.5).eval()", VOLUME),
    *((f"EmbeddingBag(7, 3, mode={mode!r})", BAGS) for mode in ("sum", "mean", "max")),
    ("EmbeddingBag(7, 3, padding_idx=-2, include_last_offset=True)", BAGS),
    ("EmbeddingBag(7, 3, mode='sum', padding_idx=4)", f"{BAGS}, x(9)"),
    ("EmbeddingBag(3, 2, mode='max', padding_idx=1)", "labels(3, 6, 2)"),
    ("EmbeddingBag(7, 3, max_norm=0.9, norm_type=1.5)", "labels(7, 2, 3)"),
    ("RNN(4, 3)", STEPS),
    ("RNN(4, 3, 2, 'relu', bias=False, bidirectional=True)", f"{STEPS}, x(4, 3, 3)"),
    ("GRU(4, 3, 2, batch_first=True, bidirectional=True)", f"{STEPS}, x(4, 5, 3)"),
    ("GRU(4, 3, 2, dropout=0.5).eval()", "x(5, 4), x(2, 3)"),
    ("LSTM(4, 3, 2, dropout=1.0)", "x(1, 3, 4)"),
    ("LSTM(4, 3, 3, bidirectional=True)", STEPS),
    ("LSTM(4, 3, 2, bias=False, batch_first=True, bidirectional=True, proj_size=2)", "x(5, 4)"),
    ("RNNCell(4, 3, nonlinearity='relu')", "x(5, 4), x(5, 3)"),
    ("GRUCell(4, 3, bias=False)", "x(4), x(3)"),
    ("LSTMCell(4, 3)", "x(5, 4)"),
    ("TransformerEncoderLayer(8, 2, 6, 0.0, 'gelu', norm_first=True)", f"{TOKENS}, mask(5, 5)"),
    ("TransformerDecoderLayer(8, 2, 6, 0.0, PReLU(), bias=False)", "x(5, 8), x(3, 8)"),
    (
        "Transformer(8, 2, 2, 2, 6, 0.0, batch_first=True)",
        "x(2, 5, 8), x(2, 3, 8), None, x(3, 3), mask(3, 5), mask(2, 5), x(2, 3), mask(2, 5)",
    ),
    ("MaxPool1d(3, 2, 1, ceil_mode=True)", SIGNAL),
    ("MaxPool2d(2)", IMAGE),
    ("MaxPool2d(3, 2, 1)", "x(2, 4, 7, 6) * 0"),
    ("MaxPool2d((2, 3), 2, dilation=(2, 1), ceil_mode=True)", "x(4, 7, 6)"),
    ("AvgPool1d(2, ceil_mode=True)", SIGNAL),
    ("AvgPool2d(3, 2, 1, ceil_mode=True)", IMAGE),
    ("AvgPool2d(3, 2, 1, count_include_pad=False)", IMAGE),
    ("AdaptiveAvgPool1d(4)", SIGNAL),
    ("AdaptiveAvgPool2d(1)", IMAGE),
    ("AdaptiveAvgPool2d((5, 3))", IMAGE),
    ("AdaptiveAvgPool2d((None, 8))", "x(4, 7, 6)"),
    ("AdaptiveMaxPool1d(3)", SIGNAL),
    ("AdaptiveMaxPool2d((3, 4))", IMAGE),
    ("Unfold((2, 3), dilation=(2, 1), padding=1, stride=2)", IMAGE),
    ("Fold((4, 5), 2, padding=(1, 0), stride=(2, 1))", "x(2, 8, 12)"),
    ("BatchNorm1d(4, momentum=None)", "x(5, 4)"),
    ("BatchNorm1d(4, affine=False, track_running_stats=False).eval()", SIGNAL),
    ("BatchNorm2d(4, momentum=0.3)", IMAGE),
    ("BatchNorm2d(4).eval()", IMAGE),
    ("LayerNorm((7, 6))", IMAGE),
    ("LayerNorm(9, bias=False)", SIGNAL),
    ("RMSNorm(9)", SIGNAL),
    ("GroupNorm(2, 4)", IMAGE),
    ("LocalResponseNorm(2, 0.5)", SIGNAL),
    ("LocalResponseNorm(3, 0.5, k=2)", IMAGE),
    ("Flatten()", IMAGE),
    ("Unflatten(1, (2, -1))", IMAGE),
    ("PixelShuffle(2)", IMAGE),
    ("PixelUnshuffle(2)", "x(2, 3, 4, 6)"),
    ("ZeroPad2d((1, -2, 0, 3))", IMAGE),
    ("ReflectionPad2d((2, 1, 3, -1))", IMAGE),
    ("ReplicationPad2d(2)", IMAGE),
    ("Upsample(scale_factor=2)", IMAGE),
    ("Upsample(scale_factor=1.7)", IMAGE),
    ("Upsample((3, 11), mode='nearest-exact')", IMAGE),
    ("Upsample((3, 4), mode='area')", IMAGE),
    ("Upsample(scale_factor=0.6, mode='linear')", SIGNAL),
    ("Upsample((10, 4), mode='bilinear')", IMAGE),
    ("Upsample((1, 9), mode='bilinear', align_corners=True)", IMAGE),
    ("Upsample(scale_factor=1.5, mode='bicubic')", IMAGE),
    ("Upsample((2, 5, 3), mode='trilinear')", "x(1, 2, 3, 4, 5)"),
    ("Dropout(0.5).eval()", IMAGE),
    ("CosineSimilarity()", f"{SIGNAL}, x(1, 4, 9)"),
    ("MultiheadAttention(8, 2)", f"*[{TOKENS}] * 3"),
    ("MultiheadAttention(8, 2, kdim=3, vdim=4)", f"{TOKENS}, x(6, 2, 3), x(6, 2, 4), mask(2, 6)"),
    ("MultiheadAttention(8, 4, bias=False)", "x(5, 8), x(6, 8), x(6, 8), None, True, x(5, 6)"),
    (
        "MultiheadAttention(8, 2, batch_first=True)",
        "*[x(2, 5, 8)] * 3, mask(2, 5), False, mask(4, 5, 5)",
    ),
    ("MSELoss()", "x(3, 4), x(3, 4)"),
    ("L1Loss(reduction='sum')", "x(3, 4), x(3, 4)"),
    ("SmoothL1Loss(beta=0.5)", "x(3, 4), x(3, 4)"),
    ("HuberLoss('none', 0.5)", "x(3, 4), x(3, 4)"),
    ("CrossEntropyLoss()", "x(6, 4), labels(4, 6)"),
    ("CrossEntropyLoss(reduction='none', ignore_index=1)", f"{IMAGE}, labels(4, 2, 7, 6)"),
    ("CrossEntropyLoss(p(4), ignore_index=2, label_smoothing=0.1)", f"{SIGNAL}, labels(4, 2, 9)"),
    ("CrossEntropyLoss(p(4), label_smoothing=0.2)", f"{SIGNAL}, p(2, 4, 9)"),
    ("CrossEntropyLoss()", "x(4), labels(4)"),
    ("NLLLoss(p(4), ignore_index=0)", f"{SIGNAL}, labels(4, 2, 9)"),
    ("BCELoss(p(4))", "p(3, 4), p(3, 4)"),
    ("BCEWithLogitsLoss(pos_weight=p(4))", "x(3, 4) * 50, p(3, 4)"),
    ("KLDivLoss(reduction='batchmean')", "x(3, 4), p(3, 4)"),
    ("KLDivLoss(reduction='sum', log_target=True)", "x(3, 4), x(3, 4)"),
]

FUNCTIONS = [
    ("interpolate(a, (3, 4), mode='bilinear', antialias=True)", IMAGE),
    ("interpolate(a, (4, 9), mode='bicubic', antialias=True)", IMAGE),
    ("pad(a, (2, 1), value=3.0)", SIGNAL),
    ("pad(a, (2, -1), 'circular')", SIGNAL),
    ("interpolate(a, scale_factor=(1.1, 1.5), mode='bilinear')", IMAGE),
    ("normalize(a)", SIGNAL),
    *(
        (f"affine_grid(a, {size}, {corners})", theta)
        for size, theta in [((2, 1, 3, 4), "x(2, 2, 3)"), ((2, 1, 3, 1, 4), "x(2, 3, 4)")]
        for corners in (False, True)
    ),
    *(
        (f"grid_sample(a, b, {mode!r}, {padding!r}, {corners})", arguments)
        for mode, arguments in [
            ("bilinear", f"{IMAGE}, x(2, 5, 4, 2) * 2"),
            ("bilinear", "x(2, 2, 3, 1, 4), x(2, 3, 2, 4, 3) * 2"),
            ("bicubic", f"{IMAGE}, x(2, 5, 4, 2) * 2"),
            ("nearest", f"{IMAGE}, x(2, 5, 4, 2) * 2"),
            ("nearest", f"{VOLUME}, x(2, 3, 2, 4, 3) * 2"),
            # On the pixels, their borders and the mirrors.
            ("bilinear", "x(1, 2, 4, 2), (labels(17, 1, 9, 9, 2) - 8) / t(4)"),
        ]
        for padding in ("zeros", "border", "reflection")
        for corners in (False, True)
    ),
    *(
        (f"ctc_loss(log_softmax(a, -1), b, c, d, {options})", arguments)
        for options, arguments in [
            ("", "x(7, 3, 4), labels(3, 3, 3) + 1, ints(7, 6, 2), ints(3, 2, 0)"),
            ("3, 'none'", "x(7, 3, 4), labels(3, 5), ints(7, 4, 5), ints(3, 0, 2)"),
            ("0, 'none'", "x(7, 4), ints(2, 2, 1), ints(6)[0], ints(3)[0]"),
            (
                "0, 'sum', True",
                "x(4, 3, 3), ints(1, 1, 1, 2, 1, 2, 1, 2, 1), ints(4, 4, 4), ints(3, 5, 1)",
            ),
        ]
    ),
    ("normalize(a, 1.5, -1)", SIGNAL),
    ("one_hot(b, 5) * a", "x(3, 5), labels(4, 3)"),
    (
        "scaled_dot_product_attention(a, b, c, is_causal=True)",
        "x(2, 3, 4, 8), x(2, 3, 6, 8), x(2, 3, 6, 5)",
    ),
    ("scaled_dot_product_attention(a, b, c, d, scale=0.3)", "x(4, 8), x(6, 8), x(6, 8), x(4, 6)"),
    (
        "scaled_dot_product_attention(a, b, c, ~d)",
        "x(2, 2, 3, 4, 8), x(2, 1, 6, 8), x(6, 8), mask(2, 1, 4, 6)",
    ),
    (
        "scaled_dot_product_attention(a, b, c, enable_gqa=True)",
        "x(2, 6, 4, 8), x(2, 2, 5, 8), x(2, 2, 5, 8)",
    ),
]


def scope(tensor):
    """Makers of inputs, which give the same values whatever `tensor` wraps them in."""
    rng = np.random.default_rng(0)
    return {
        "t": lambda values: tensor(np.array(values, dtype=np.float64)),
        "x": lambda *shape: tensor(rng.normal(size=shape)),
        "p": lambda *shape: tensor(rng.uniform(0.05, 0.95, size=shape)),
        "labels": lambda n, *shape: tensor(np.asarray(rng.integers(n, size=shape))),
        "ints": lambda *values: tensor(np.array(values, dtype=np.int64)),
        "mask": lambda *shape: tensor((rng.random(shape) < 0.4) & (np.arange(shape[-1]) > 0)),
    }


def close(ours, theirs):
    np.testing.assert_allclose(
        np.asarray(ours), theirs.detach().numpy(), rtol=1e-6, atol=1e-9, strict=True
    )


def outputs(result):
    if isinstance(result, tuple):
        return [y for part in result for y in outputs(part)]
    return [] if result is None else [result]


def compare(ours, our_inputs, theirs, their_inputs):
    """Compares outputs, and the gradients of a random mix of them; returns our model's."""

    floats = [i for i, x in enumerate(their_inputs) if torch.is_tensor(x) and x.is_floating_point()]
    their_inputs = [
        x.clone().requires_grad_() if i in floats else x for i, x in enumerate(their_inputs)
    ]
    expected = outputs(theirs(*their_inputs))
    mixes = [np.asarray(np.random.default_rng(1).normal(size=tuple(y.shape))) for y in expected]
    sum((y * torch.tensor(mix)).sum() for y, mix in zip(expected, mixes, strict=True)).backward()

    def loss(model, varied):
        result = outputs((model or ours)(*(varied.get(i, x) for i, x in enumerate(our_inputs))))
        return sum((y * mix).sum() for y, mix in zip(result, mixes, strict=True)), result

    model = ours if isinstance(ours, ft.nn.Module) else None
    varied = {i: our_inputs[i] for i in floats}
    (model_grads, input_grads), actual = ft.grad(loss, argnums=(0, 1), has_aux=True)(model, varied)
    for y, reference in zip(actual, expected, strict=True):
        close(y, reference)
    for i in floats:
        close(input_grads[i], their_inputs[i].grad)
    return model_grads


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("layer", "arguments"), LAYERS)
def test_layer(layer, arguments, device):
    our_scope = {**vars(ft.nn), **scope(lambda a: ft.asarray(a, device=device))}
    their_scope = {**vars(torch.nn), **scope(torch.tensor)}
    ours, theirs = eval(layer, our_scope).to(device, ft.float64), eval(layer, their_scope).double()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    torch.manual_seed(0)
    for name, value in theirs.state_dict().items():
        if value.is_floating_point():
            value.uniform_(0.1 if "var" in name or "Loss" in layer else -1, 1)
    ours.load_state_dict(theirs.state_dict())

    our_inputs, their_inputs = (eval(f"[{arguments}]", s) for s in (our_scope, their_scope))
    grads = compare(ours, our_inputs, theirs, their_inputs)
    for grad, parameter in zip(grads.parameters(), theirs.parameters(), strict=True):
        close(grad, parameter.grad)
    for name, value in ours.state_dict().items():
        close(value, theirs.state_dict()[name])
    theirs.load_state_dict({k: torch.tensor(x.numpy()) for k, x in ours.state_dict().items()})
    if "Multihead" in layer:
        # Only here is one tensor given three times, which takes the packed projection.
        close(ours(*our_inputs)[0], theirs(*their_inputs)[0])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("call", "arguments"), FUNCTIONS)
def test_function(call, arguments, device):
    function = f"lambda a, b=None, c=None, d=None: {call}"
    compare(
        eval(function, dict(vars(ft.nn.functional))),
        eval(f"[{arguments}]", scope(lambda a: ft.asarray(a, device=device))),
        eval(function, dict(vars(torch.nn.functional))),
        eval(f"[{arguments}]", scope(torch.tensor)),
    )


@pytest.mark.parametrize(
    "call",
    [
        "init.xavier_uniform_(w, 2.0)",
        "init.xavier_normal_(w)",
        "init.kaiming_uniform_(w, a=5**0.5)",
        "init.kaiming_normal_(w, mode='fan_out', nonlinearity='relu')",
        "init.trunc_normal_(w, 0.5, 2.0, -1.0, 3.0)",
        "Conv2d(30, 100, 3).weight",
        "ConvTranspose2d(30, 100, 3).weight",
        "Embedding(300, 100).weight",
        "EmbeddingBag(300, 100).weight",
        "LSTM(100, 80, 2, proj_size=50).weight_ih_l1",
        "GRUCell(100, 80).weight_hh",
        "Transformer(64, 2, 1, 1, 400, batch_first=True).decoder.layers[0].linear1.weight",
    ],
)
def test_initial_distributions(call):
    ft.random.seed(0)
    torch.manual_seed(0)
    ours = eval(call, {**vars(ft.nn), "w": ft.empty((100, 30, 3, 3))}).numpy()
    theirs = eval(call, {**vars(torch.nn), "w": torch.empty(100, 30, 3, 3)}).detach().numpy()
    quantiles = [0.05, 0.3, 0.5, 0.7, 0.95]
    np.testing.assert_allclose(
        np.quantile(ours, quantiles), np.quantile(theirs, quantiles), atol=0.06 * theirs.std()
    )


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (
            "Sequential(Conv3d(2, 4, 2), InstanceNorm3d(4, affine=True), AvgPool3d(2))",
            (1, 2, 4, 4, 4),
        ),
        ("Sequential(ConvTranspose3d(2, 3, 2), BatchNorm3d(3).eval())", (2, 2, 2, 2, 2)),
        ("TransformerEncoder(TransformerEncoderLayer(8, 2, 8, 0.0, 'gelu'), 2)", (3, 2, 8)),
        ("GRUCell(4, 8)", (3, 4)),
    ],
)
def test_jit_vmap_and_autocast_give_the_plain_gradients(layer, shape, device, rng):
    ft.random.seed(0)
    model = eval(layer, vars(ft.nn).copy()).to(device)
    xs = ft.asarray(rng.normal(size=(2, *shape)), dtype=ft.float32, device=device)

    def slopes(x):
        grads = ft.grad(lambda m: ft.sin(m(x).astype(ft.float32) + 1).sum())(model)
        return ft.concat([g.flatten() for g in grads.parameters()])

    def error(found):
        assert found.dtype == ft.float32
        return ft.linalg.vector_norm(found - plain) / ft.linalg.vector_norm(plain)

    plain = slopes(xs[1])
    assert error(ft.jit(ft.vmap(slopes))(xs)[1]) < 1e-5
    with ft.autocast(device, ft.bfloat16):
        assert 1e-5 < error(ft.jit(slopes)(xs[1])) < 0.05
