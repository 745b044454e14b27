"""Optimisers and schedules that users write."""

import math

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor import nn, optim
from frazil.tensor.optim import lr_scheduler as S

eager_and_jit = pytest.mark.parametrize("wrap", [lambda f: f, ft.jit], ids=["eager", "jit"])


class Anchored(optim.Optimizer):
    """Does what users do: writes in place, keeps the parameter itself, and tests an option."""

    def __init__(self, params, lr=0.1, pull=0.0):
        super().__init__(params, {"lr": lr, "pull": pull})

    def init_state(self, param, options):
        return {
            "anchor": param,
            "last": param,
            "rises": ft.zeros((), dtype=ft.int32, device=param.device),
        }

    def update(self, param, grad, state, options):
        lr = options["lr"]
        lr /= options["step"]
        state["rises"] += (grad > 0).sum(dtype=ft.int32)
        if options["pull"]:
            grad += options["pull"] * (param - state["anchor"])
        state["last"].copy_(param)
        param -= lr * grad
        return param


class WarmUp(S.LRScheduler):
    def __init__(self, optimizer, steps):
        self.steps = steps
        super().__init__(optimizer)

    def curve(self, base_lr, step, group):
        return base_lr * ft.minimum(step / self.steps, 1)

    def options_at(self, step, group):
        return {"pull": step / 10}


@eager_and_jit
def test_a_rule_and_a_curve_compose_and_resume(wrap, device, rng, tmp_path):
    start, grads = rng.normal(size=(2, 3)), rng.normal(size=(8, 2, 3))

    def begin(values):
        weights = [ft.asarray(row, device=device) for row in values]
        optimizer = Anchored(weights)
        parts = [optimizer, S.ConstantLR(optimizer, 0.5, 6), WarmUp(optimizer, 4)]

        def step(grads):
            optimizer.step(weights, list(grads))
            for schedule in parts[1:]:
                schedule.step()

        return weights, parts, wrap(step)

    weights, parts, step = begin(start)
    expected = start
    for i, grad in enumerate(grads):
        if i in (0, 3):
            ft.save([part.state_dict() for part in parts], tmp_path / "run")
            weights, parts, step = begin([w.numpy() for w in weights])
            for part, state in zip(parts, ft.load(tmp_path / "run"), strict=True):
                part.load_state_dict(state)
        step(ft.asarray(grad, device=device))
        lr, last = 0.1 * min(i / 4, 1) * (0.5 if i < 6 else 1), expected
        expected = expected - lr / (i + 1) * (grad + i / 10 * (expected - start))
    np.testing.assert_allclose([w.numpy() for w in weights], expected, rtol=1e-12)
    state = parts[0].state_dict()["state"][1]
    np.testing.assert_allclose(state["last"], last[1], rtol=1e-12)
    assert (state["rises"].dtype, int(state["rises"])) == (ft.int32, (grads[:, 1] > 0).sum())


def test_they_work_in_a_scan_and_as_arguments():
    def begin():
        weights = [ft.ones(2)]
        optimizer = Anchored(weights)
        return weights, optimizer, WarmUp(optimizer, 2)

    def step(weights, optimizer, schedule, grad):
        optimizer.step(weights, [grad])
        schedule.step()

    grads, plain, scanned, passed = ft.arange(10.0).reshape(5, 2), begin(), begin(), begin()
    ft.scan(lambda _, grad: (None, step(*scanned, grad)), None, grads)
    for grad in grads:
        step(*plain, grad)
        ft.jit(step)(*passed, grad)
    for other in (scanned, passed):
        np.testing.assert_allclose(other[0][0], plain[0][0], rtol=1e-6)


def test_a_curve_in_plain_python_follows_a_rate_set_by_hand():
    class Dips(S.LRScheduler):
        def curve(self, base_lr, step, group):
            step -= 2
            return 0 if step == 0 else base_lr * math.exp(-step - 2)

    optimizer = optim.SGD([ft.ones(1)], 1.0)
    schedule, rates = S.SequentialLR(optimizer, [S.StepLR(optimizer, 9), Dips(optimizer)], [1]), []
    for i in range(6):
        if i == 4:
            optimizer.param_groups[0]["lr"] = 2.0
        schedule.step()
        rates += schedule.get_last_lr()
    np.testing.assert_allclose(rates, [1, *np.exp([-1, -np.inf, -3]), *2 * np.exp([-1, -2])])


@eager_and_jit
def test_a_scaler_calls_or_skips_an_overridden_step(wrap):
    class Decaying(optim.SGD):
        def step(self, model, grads):
            super().step(model, grads)
            model *= 0.5

    p, scaler = ft.ones(1), ft.amp.GradScaler("cpu")
    optimizer = Decaying([p], 0.5)

    @wrap
    def step(x):
        scaler.step(optimizer, p, ft.grad(lambda p: scaler.scale(p[0] * x))(p))
        scaler.update()

    step(ft.asarray(ft.inf))
    assert p == 1
    step(ft.asarray(1.0))
    assert p == 0.25


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("new = None", TypeError, "new parameter must be a tensor"),
        ("new = param[:1]", ValueError, r"new parameter has shape \(1,\)"),
        ("state['last'] = param.sum()", ValueError, r"state\['last'\] has shape"),
        ("state['other'] = grad", KeyError, "return it from init_state"),
        ("options['lr'] = 1", TypeError, "item assignment"),
    ],
)
def test_a_faulty_rule_changes_nothing(statement, error, message):
    class Faulty(Anchored):
        def update(self, param, grad, state, options):
            names = dict(locals(), new=super().update(param, grad, state, options))
            exec(statement if param.ndim == 1 else "", names)
            return names["new"]

    model = nn.Linear(2, 2)
    optimizer = Faulty(model.parameters())
    before = [x.tolist() for x in ft.tree_leaves(optimizer)]
    with pytest.raises(error, match=message):
        optimizer.step(model, ft.tree_map(ft.ones_like, model))
    assert [x.tolist() for x in ft.tree_leaves(optimizer)] == before
