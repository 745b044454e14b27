"""Optimisers, schedules, clipping and mixed precision."""

import copy
import math
import weakref

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor import nn, optim
from frazil.tensor.nn import functional as F
from frazil.tensor.optim import lr_scheduler


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_adam_moves_float16_weights_by_its_rate(device):
    p = ft.zeros(2, dtype=ft.float16, device=device)
    optimizer = optim.Adam([p], lr=2**-10)
    for _ in range(20):
        optimizer.step(p, ft.full_like(p, 1e-3))
    np.testing.assert_allclose(p, -20 * 2**-10, rtol=1e-3)


def test_adamw_in_float32_follows_the_formula(device, rng):
    weight, grads = rng.normal(size=50), rng.normal(size=(5, 50))
    p = ft.asarray(weight, dtype=ft.float32, device=device)
    optimizer, mean, square = optim.AdamW([p], lr=0.1), 0, 0
    for t, grad in enumerate(grads, 1):
        optimizer.step(p, ft.asarray(grad, dtype=ft.float32, device=device))
        mean, square = 0.9 * mean + 0.1 * grad, 0.999 * square + 0.001 * grad**2
        weight = weight * 0.999 - 0.1 * mean / (1 - 0.9**t) / (
            np.sqrt(square / (1 - 0.999**t)) + 1e-8
        )
    np.testing.assert_allclose(p, weight, atol=1e-6)


def setup(device):
    ft.random.seed(0)
    model = nn.Sequential(
        nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 3)
    ).to(device)
    optimizer = optim.AdamW(model.parameters(), 0.05)
    return model, optimizer, lr_scheduler.CosineAnnealingLR(optimizer, 8)


def loss_fn(model, x, y):
    return F.cross_entropy(model(x), y)


def step(model, optimizer, schedule):
    x = ft.random.normal((16, 4), device=model[0].weight.device)
    loss, grads = ft.value_and_grad(loss_fn)(model, x, x[:, :3].argmax(axis=1))
    nn.utils.clip_grad_norm_(grads, 0.5)
    optimizer.step(model, grads)
    schedule.step()
    return loss


@pytest.mark.parametrize("style", ["arguments", "closure"])
def test_a_jitted_step_trains_like_an_eager_one(style, device):
    eager = setup(device)
    expected = [float(step(*eager)) for _ in range(6)]
    parts = setup(device)
    jitted, arguments = (
        (ft.jit(step), parts) if style == "arguments" else (ft.jit(lambda: step(*parts)), ())
    )
    np.testing.assert_allclose([float(jitted(*arguments)) for _ in range(6)], expected, rtol=1e-4)
    for ours, theirs in zip(ft.tree_leaves(parts), ft.tree_leaves(eager), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_resumed_run_repeats_the_uninterrupted_one(device):
    parts = setup(device)
    for _ in range(3):
        step(*parts)
    states, random_state = [part.state_dict() for part in parts], ft.random.get_rng_state(device)
    expected = [float(step(*parts)) for _ in range(3)]
    parts = setup(device)
    for part, state in zip(parts, states, strict=True):
        part.load_state_dict(state)
    ft.random.set_rng_state(random_state, device)
    assert [float(step(*parts)) for _ in range(3)] == expected


def test_setting_options_reaches_a_compiled_step(device):
    p = ft.zeros((), device=device)
    optimizer = optim.SGD([p], lr=1.0)
    descend = ft.jit(lambda: optimizer.step(p, ft.ones_like(p)))
    descend()
    optimizer.param_groups[0]["lr"] = 0.25
    descend()
    assert p == -1.25
    optimizer.param_groups[0]["maximize"] = True
    descend()
    assert p == -1


def test_frozen_parameters_neither_move_nor_count_in_the_norm():
    model = nn.Sequential(nn.Linear(2, 2).requires_grad_(False), nn.Linear(2, 1, bias=False))
    before, optimizer = copy.deepcopy(model), optim.AdamW(model.parameters())
    grads = ft.grad(lambda m: m(ft.ones(2)).sum())(model)
    assert float(nn.utils.get_total_norm(grads)) == pytest.approx(np.linalg.norm(grads[1].weight))
    optimizer.step(model, grads)
    assert (model[0].weight == before[0].weight).all()
    assert (model[1].weight != before[1].weight).all()
    assert list(optimizer.state_dict()["state"]) == [2]


def test_a_bad_label_leaves_the_weights_whole():
    model, optimizer, _ = setup("cpu")
    before = model[0].weight.tolist()
    with pytest.raises(IndexError):
        optimizer.step(model, ft.grad(loss_fn)(model, ft.eye(4), ft.arange(4)))
    assert model[0].weight.tolist() == before


@pytest.mark.parametrize(("norm_type", "norm"), [(2, 13), (1, 19), (math.inf, 12)])
def test_clipping(norm_type, norm, device):
    grads = {"a": ft.asarray([3.0, -4.0], device=device), "b": ft.asarray(12.0, device=device)}
    assert nn.utils.clip_grad_norm_(grads, 100, norm_type) == norm
    assert grads["b"] == 12
    nn.utils.clip_grad_norm_(grads, norm / 2, norm_type)
    nn.utils.clip_grad_value_(grads, 1.75)
    np.testing.assert_allclose(grads["a"], [1.5, -1.75], rtol=1e-6)


@pytest.mark.parametrize("dtype", [ft.bfloat16, ft.float16])
def test_autocast_lowers_products_and_keeps_float32_gradients(dtype, device):
    ft.random.seed(0)
    model = nn.Sequential(
        nn.Conv2d(8, 8, 3),
        nn.BatchNorm2d(8),
        nn.GELU(),
        nn.Flatten(),
        nn.LayerNorm(32),
        nn.Linear(32, 4),
    ).to(device)
    x, y = ft.random.normal((4, 8, 4, 4), device=device), ft.arange(4, device=device)
    forward, exact = ft.jit(lambda x: model(x)), ft.grad(loss_fn)(model, x, y)
    assert forward(x).dtype is ft.float32
    with ft.autocast(device, dtype):
        assert forward(x).dtype is (x @ x).dtype is dtype
        assert (x.to(ft.float64) @ x.to(ft.float64)).dtype is ft.float64
        with ft.autocast(device, enabled=False):
            assert model(x).dtype is ft.float32
        loss, grads = ft.value_and_grad(loss_fn)(model, x, y)
    assert loss.dtype is grads[0].weight.dtype is ft.float32
    error = np.linalg.norm(grads[0].weight - exact[0].weight) / np.linalg.norm(exact[0].weight)
    assert 0 < error < 8 * ft.finfo(dtype).eps


@pytest.mark.parametrize("wrap", [lambda f: f, ft.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("unscale_first", [False, True])
def test_loss_scaling_skips_overflows_and_grows_back(unscale_first, wrap, device):
    weight = ft.zeros((1, 1), device=device)
    optimizer = optim.SGD([weight], lr=1.0, momentum=0.5)
    scaler = ft.amp.GradScaler(device, init_scale=2.0**17, growth_interval=2)

    @wrap
    def train(weight, optimizer, scaler):
        with ft.autocast(device, ft.float16):
            grad = ft.grad(lambda w: scaler.scale(F.linear(ft.ones_like(w), w).sum()))(weight)
        if unscale_first:
            scaler.unscale_(grad)
        scaler.step(optimizer, weight, grad)
        scaler.update()

    history = []
    for _ in range(5):
        train(weight, optimizer, scaler)
        history.append((math.log2(scaler.get_scale()), weight.item()))
    # The gradient is the scale itself, and float16 ends just below 2**16.
    assert history == [(16, 0), (15, 0), (15, -1), (16, -2.5), (15, -2.5)]
    restored = ft.amp.GradScaler(device)
    restored.load_state_dict(scaler.state_dict())
    assert (restored.get_scale(), restored.state_dict()["growth_interval"]) == (2**15, 2)


@pytest.mark.parametrize("wrap", [lambda f: f, ft.jit], ids=["eager", "jit"])
def test_an_overflow_is_seen_before_clipping_hides_it(wrap):
    weight, scaler = ft.zeros(2), ft.amp.GradScaler("cpu", init_scale=8.0)
    optimizer = optim.SGD([weight], lr=1.0)

    @wrap
    def train(grad):
        scaler.unscale_(grad)
        nn.utils.clip_grad_value_(grad, 1.0)
        scaler.step(optimizer, weight, grad)
        scaler.update()

    train(ft.asarray([math.inf, 4.0]))
    assert (weight.tolist(), scaler.get_scale()) == ([0, 0], 4)
    train(ft.asarray([8.0, 2.0]))
    assert (weight.tolist(), scaler.get_scale()) == ([-1, -0.5], 4)


@pytest.mark.parametrize("wrap", [lambda f: f, ft.jit], ids=["eager", "jit"])
def test_small_gradients_of_float16_weights_survive_unscaling(wrap):
    weight, scaler = ft.zeros(2, dtype=ft.float16), ft.amp.GradScaler("cpu")
    optimizer = optim.SGD([weight], 2.0**20)

    @wrap
    def step(grad):
        scaler.unscale_(grad)
        scaler.step(optimizer, weight, grad)
        scaler.update()

    for _ in range(2):
        step(grad := ft.full(2, 2.0**-14, dtype=ft.float16))
        assert grad.tolist() == [2.0**-30] * 2
    assert weight.tolist() == [-(2.0**-9)] * 2


def test_gradients_are_unscaled_exactly_once():
    weights, scaler = [ft.zeros(()) for _ in range(3)], ft.amp.GradScaler("cpu", init_scale=8.0)
    optimizers = [optim.SGD([w], lr=1.0) for w in weights]
    grads = [ft.asarray(8.0) for _ in weights]
    scaler.unscale_(grads[:2])
    with pytest.raises(RuntimeError, match="not the tensors that unscale_ was given"):
        scaler.step(optimizers[0], weights[0], ft.clip(grads[0], -2, 2))
    for optimizer, weight, grad in zip(optimizers, weights, grads, strict=True):
        scaler.step(optimizer, weight, grad)
    assert [w.item() for w in weights] == [-1, -1, -1]


@pytest.mark.parametrize("passed", [False, True])
def test_unscaling_and_its_step_are_not_parted_by_jit(passed):
    weight, scaler = ft.zeros(()), ft.amp.GradScaler("cpu", init_scale=8.0)
    optimizer = optim.SGD([weight], lr=1.0)
    given = (scaler,) * passed
    step = ft.jit(lambda grad, scaler=scaler: scaler.step(optimizer, weight, grad))
    with pytest.raises(RuntimeError, match="ends with no step"):
        ft.jit(lambda grad, scaler=scaler: scaler.unscale_(grad))(ft.asarray(8.0), *given)
    step(ft.asarray(8.0), *given)
    scaler.update()
    scaler.unscale_(grad := ft.asarray(8.0))
    with pytest.raises(RuntimeError, match="cannot know what was unscaled"):
        step(grad, *given)
    scaler.step(optimizer, weight, grad)
    step(ft.asarray(8.0), *given)
    assert weight == -3


def test_a_refilled_gradient_needs_an_update_and_a_dropped_one_is_freed():
    weight, scaler = ft.zeros(()), ft.amp.GradScaler("cpu", init_scale=8.0)
    optimizer, total = optim.SGD([weight], lr=1.0), ft.asarray(8.0)
    scaler.step(optimizer, weight, total)
    total.copy_(8.0)
    with pytest.raises(RuntimeError, match=r"call update\(\)"):
        scaler.step(optimizer, weight, total)
    scaler.update()
    scaler.step(optimizer, weight, total)
    assert weight == -2
    alive = weakref.ref(total)
    del total
    assert alive() is None


def test_a_disabled_scaler_loads_the_empty_state_of_pytorchs():
    scaler = ft.amp.GradScaler(enabled=False)
    scaler.load_state_dict({})
    assert scaler.get_scale() == 1
    with pytest.raises(ValueError, match="missing keys"):
        ft.amp.GradScaler("cpu").load_state_dict({})


def test_a_step_pairs_gradients_by_their_place():
    model = nn.Module()
    model.norm, model.gain = nn.RMSNorm(2), nn.Parameter(ft.ones(2))
    optimizer = optim.SGD(model.parameters(), lr=1.0)
    grads = ft.grad(lambda m: m.gain.sum())(model)
    for other_order in (list(model.parameters()), dict(model.named_parameters())):
        with pytest.raises(ValueError, match="pass what was differentiated"):
            optimizer.step(other_order, grads)
    with pytest.raises(ValueError, match="pass what was differentiated"):
        optimizer.step({"a": model.gain, "b": model.norm}, {"b": grads.gain, "c": grads.norm})
    optimizer.step([model.eval()], (grads,))
    assert (model.gain.tolist(), model.norm.weight.tolist()) == ([0, 0], [1, 1])


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("optim.Adam([])", ValueError, "no parameters"),
        ("optim.Adam([p, p])", ValueError, "twice"),
        ("optim.Adam([ft.arange(2)])", TypeError, "int64"),
        ("optim.Adam(nn.Linear(1, 1))", TypeError, r"parameters\(\)"),
        ("optim.Adam({p})", TypeError, "got a set"),
        ("optim.Adam([{'params': {p}}])", TypeError, "order of a set"),
        ("optim.Optimizer([p], {'lr': 1})", NotImplementedError, "must define update"),
        ("optim.SGD([p]).step(p, p.numpy())", TypeError, "a gradient is a ndarray"),
        ("nn.utils.clip_grad_norm_(nn.Linear(1, 1).parameters(), 1)", TypeError, "not parameters"),
        ("nn.utils.clip_grad_value_(nn.Linear(1, 1).parameters(), 1)", TypeError, "not parameters"),
        ("ft.amp.GradScaler('cpu').unscale_(optim.SGD([p]))", TypeError, "got a SGD"),
        ("optim.SGD([p]).load_state_dict(optim.Adam([p]).state_dict())", ValueError, "exp_avg"),
        ("optim.SGD([p]).load_state_dict({'weight': p})", ValueError, "no optimiser's state"),
        ("optim.Adam([p], lr=-1)", ValueError, "lr must not be negative"),
        ("optim.Adam([p], betas=(0.9, 1))", ValueError, "betas"),
        ("optim.SGD([p], nesterov=True)", ValueError, "nesterov"),
        ("optim.SGD([p]).step(p, p)", TypeError, "got weights as gradients"),
        ("optim.SGD([p]).step(+p, p)", ValueError, "lacks one"),
        ("optim.SGD([p]).step(p, p[:1])", ValueError, r"gradient of shape \(1,\)"),
        (
            "optim.Adam([p]).load_state_dict(optim.Adam([p[:1]]).state_dict())",
            ValueError,
            "parameter 0 has 'exp_avg' of shape",
        ),
        ("with ft.autocast('cpu', ft.float32): pass", ValueError, "autocast"),
    ],
)
def test_errors(statement, error, message):
    with pytest.raises(error, match=message):
        exec(statement, {"ft": ft, "nn": nn, "optim": optim, "p": ft.ones(2)})


@pytest.mark.parametrize("wrap", [lambda f: f, ft.jit], ids=["eager", "jit"])
def test_the_weights_are_not_taken_for_gradients(wrap):
    model, scaler = nn.Linear(2, 2), ft.amp.GradScaler("cpu")
    group, before = optim.SGD(model.parameters()).param_groups[0], model.weight.tolist()
    for weights in (model, group["params"], dict(model.named_parameters()), model.weight):
        for overwrite in (
            lambda w: nn.utils.clip_grad_norm_(w, 0.01),
            lambda w: nn.utils.clip_grad_value_(w, 0.01),
            scaler.unscale_,
        ):
            with pytest.raises(TypeError, match="the weights of a model"):
                wrap(overwrite)(weights)
    assert model.weight.tolist() == before


def test_what_was_made_for_another_state_of_the_model_is_refused():
    model = nn.Linear(1, 1).to(ft.bfloat16)
    optimizer = optim.Adam(model.parameters())
    total = ft.tree_map(ft.zeros_like, model.requires_grad_(False))
    grads = ft.grad(lambda m: m.bias.sum())(model.requires_grad_(True))
    with pytest.raises(ValueError, match="made for a frozen one"):
        optimizer.step(model, ft.tree_map(ft.add, total, grads))
    with pytest.raises(ValueError, match="convert the model before"):
        optimizer.step(model.to(ft.float64), grads)


def test_decoupled_weight_decay_is_not_loaded_as_adams():
    weight = ft.ones(())
    saved = optim.AdamW([weight], weight_decay=0.5).state_dict()
    saved["param_groups"][0]["decoupled_weight_decay"] = True
    with pytest.raises(ValueError, match="use AdamW"):
        optim.Adam([weight]).load_state_dict(saved)
    (optimizer := optim.AdamW([weight])).load_state_dict(saved)
    assert optimizer.param_groups[0]["weight_decay"] == 0.5


@pytest.mark.parametrize("dtype", [ft.bfloat16, ft.float16])
def test_the_moments_of_16_bit_weights_decay(dtype, device):
    p = ft.zeros(1, dtype=dtype, device=device)
    optimizer = optim.Adam([p])
    step = ft.jit(lambda g: optimizer.step([p], [ft.full_like(p, g)]))
    for g in [10] + [0] * 300:
        step(g)
    square = optimizer.state_dict()["state"][0]["exp_avg_sq"]
    assert square.item() == pytest.approx(0.1 * 0.999**300, rel=1e-4)


def test_a_groups_own_keys_survive_a_checkpoint(tmp_path):
    first, second = (optim.SGD([{"params": [ft.ones(1)], "layers": k}]) for k in ([1, 2], None))
    ft.save(first.state_dict(), tmp_path / "state")
    second.load_state_dict(ft.load(tmp_path / "state"))
    assert second.param_groups[0]["layers"] == [1, 2]
