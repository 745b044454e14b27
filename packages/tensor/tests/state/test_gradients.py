"""A parameter's gradient is whole, is never taken for a weight, and is absent if it has none."""

import collections
import copy
import dataclasses
import functools
import itertools
import logging
import pickle
import queue
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor import nn, optim
from frazil.tensor.nn import functional as F

both_modes = pytest.mark.parametrize("wrap", [lambda f: f, ft.jit], ids=["eager", "jit"])
each_derivative = pytest.mark.parametrize(
    "derivative",
    [
        ft.grad,
        ft.jacfwd,
        lambda f: lambda m: ft.vjp(f, m)[1](1.0)[0],
        lambda f: ft.jit(ft.grad(f)),
        lambda f: lambda m: ft.jit(lambda: ft.grad(f)(m))(),
    ],
    ids=["grad", "jacfwd", "vjp", "passed", "closure"],
)


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    layer: object

    def __call__(self, x):
        return self.layer(x)


def with_default(layer):
    return lambda x, layer=layer: layer(x)


def with_global(layer):
    return eval("lambda x: layer(x)", {"layer": layer})


# How a layer is kept, and how it is got back.
HOLDERS = {
    "lambda": (lambda layer: lambda x: layer(x), None),
    "default": (with_default, None),
    "partial": (lambda layer: functools.partial(F.linear, weight=layer.weight), None),
    "method": (lambda layer: layer.forward, None),
    "record": (Record, None),
    "method of a record": (lambda layer: Record(layer).__call__, None),
    "checkpoint": (ft.checkpoint, None),
    "jit": (ft.jit, None),
    "namespace": (lambda layer: types.SimpleNamespace(a=layer), lambda h: h.a),
    "OrderedDict": (lambda layer: collections.OrderedDict(a=layer), lambda h: h["a"]),
    "defaultdict": (lambda layer: collections.defaultdict(list, a=layer), lambda h: h["a"]),
    "UserDict": (lambda layer: collections.UserDict(a=layer), lambda h: h["a"]),
    "ChainMap": (lambda layer: collections.ChainMap({"a": layer}), lambda h: h["a"]),
    "mappingproxy": (lambda layer: types.MappingProxyType({"a": layer}), lambda h: h["a"]),
    "deque": (lambda layer: collections.deque([layer]), lambda h: h[0]),
    "set": (lambda layer: {layer}, lambda h: next(iter(h))),
    "namedtuple": (collections.namedtuple("Named", "a"), lambda h: h.a),
}


def layer_of(weight):
    layer = nn.Linear(1, 1, bias=False)
    layer.weight.copy_(weight)
    return layer


@each_derivative
@pytest.mark.parametrize("holder", [*HOLDERS, "global"])
def test_a_parameter_gets_its_whole_gradient_by_any_path(holder, derivative):
    keep, get = HOLDERS.get(holder, (with_global, None))
    model = nn.Module()
    model.layer = layer_of(3.0)
    model.again = keep(model.layer)

    def loss(m):
        return (get(m.again) if get else m.again)(m.layer(ft.ones(1)))[0]

    grads = derivative(loss)(model)
    assert grads.layer.weight.item() == 6
    optim.SGD(model.parameters(), lr=0.5).step(model, grads)
    assert model.layer.weight.item() == 0


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_layer_that_only_a_holder_has_is_refused(holder):
    model = nn.Module()
    model.hidden = HOLDERS[holder][0](layer_of(1.0))
    for look in (model.parameters, model.state_dict):
        with pytest.raises(TypeError, match=r"Module\.hidden .* neither trained nor saved"):
            look()


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_deep_copy_reaches_its_own_layers(holder):
    keep, get = HOLDERS[holder]
    model = nn.Module()
    model.layer = layer_of(3.0)
    model.again = keep(model.layer)
    twin = copy.deepcopy(model)
    twin.layer.weight.copy_(5.0)
    assert [(get(m.again) if get else m.again)(ft.ones(1)) for m in (model, twin)] == [3, 5]
    assert len(twin.state_dict()) == 1


@pytest.mark.parametrize("holder", [*HOLDERS, "global", "trainer", "weak"])
def test_a_model_with_a_second_path_is_one_model_under_nested_derivatives(holder):
    keep, get = HOLDERS.get(holder, (with_global, None))
    model = nn.Module()
    model.layer = layer_of(1.0)
    model.again = keep(model.layer)
    if holder == "trainer":
        model.again, get = types.SimpleNamespace(model=model), lambda h: h.model.layer
    if holder == "weak":
        model.again, get = weakref.ref(model.layer), lambda h: h()

    def cube(m):
        m.layer.weight *= 1
        assert len(ft.tree_leaves(m)) == len(m.state_dict()) == 1
        again = get(m.again) if get else m.again
        return again(again(m.layer(ft.ones(1))))[0]

    assert ft.grad(lambda m: ft.grad(cube)(m).layer.weight.sum())(model).layer.weight == 6
    returned = ft.grad(lambda m: (cube(m), m), has_aux=True)(model)[1]
    assert ft.grad(cube)(returned).layer.weight == 3


def test_a_list_of_its_own_layers_is_part_of_the_model():
    model = nn.Sequential(layer_of(2.0))
    model.layers, model.weights = [model[0]], []

    def loss(m):
        assert m.layers[0] == m[0]
        m.weights[:] = m.parameters()
        return m.weights[0].sum() * m.layers[0](ft.ones(1))[0]

    assert [ft.grad(loss)(model)[0].weight for _ in range(2)] == [4, 4]
    assert model.weights[0] is model[0].weight
    with pytest.raises(TypeError, match="not through its argument"):
        ft.grad(lambda m: loss(m) + model(ft.ones(1))[0])(model)
    with pytest.raises(TypeError, match="changes a list of the outer model"):
        ft.grad(lambda m: model.layers.append(None) or loss(m))(model)


def test_a_layer_may_refer_to_its_model():
    model = nn.Sequential(layer_of(2.0))
    model[0].owner = lambda: model
    assert len(list(model[0].parameters())) == len(list(model.parameters())) == 1
    assert ft.grad(lambda m: m[0].owner()(m(ft.ones(1)))[0])(model)[0].weight == 4


@each_derivative
@pytest.mark.parametrize(
    "use",
    [
        lambda w: w.T,
        lambda w: ft.fori_loop(0, 2, lambda i, y: y + w, ft.zeros_like(w)),
        lambda w: ft.checkpoint(lambda: w * w)(),
        lambda w: ft.grad(lambda v: (v * v).sum())(w),
    ],
    ids=["view", "loop", "checkpoint", "grad"],
)
def test_a_use_of_the_outer_model_is_refused(use, derivative):
    model = layer_of(3.0)
    with pytest.raises(TypeError, match="not through its argument"):
        derivative(lambda m: (m.weight + use(model.weight)).sum())(model)
    grads = derivative(lambda m: (m.weight * ft.stop_gradient(model.weight)).sum())(model)
    assert grads.weight == 3


def test_the_outer_model_may_be_read_as_a_constant():
    model = layer_of(3.0)
    target = copy.deepcopy(model)
    with pytest.raises(TypeError, match="not through its argument"):
        ft.grad(lambda m: (y := model.weight * 2, y.item())[0].sum() + m.weight.sum())(model)

    def loss(m):
        return (m.weight * target.weight).sum() * float(model.weight), model(ft.ones(1))

    grads, aux = ft.grad(loss, has_aux=True)(model)
    assert (grads.weight, aux) == (9, 3)


@both_modes
def test_a_weight_tied_across_models_has_one_gradient(wrap):
    models, x = (layer_of(1.0), layer_of(1.0)), ft.ones(1)
    models[1].weight = models[0].weight
    gradient = wrap(ft.grad(lambda m: (3 * m[0](x) + 4 * m[1](x)).sum()))
    total = ft.tree_map(ft.zeros_like, models)
    for _ in range(2):
        total = ft.tree_map(ft.add, total, gradient(models))
    assert total[0].weight == total[1].weight == 14
    assert nn.utils.clip_grad_norm_(total, 2.0) == 14
    optimizer = optim.SGD([models[0].weight], lr=1.0)
    optimizer.step(models, total)
    assert models[1].weight.item() == pytest.approx(-1)
    with pytest.raises(ValueError, match="could be parts or copies"):
        optimizer.step(models, (gradient(models)[0], gradient(models)[1]))


@both_modes
def test_python_state_that_forward_changes_reaches_the_model(wrap):
    class Counting(nn.Linear):
        calls = 0

        def forward(self, x):
            self.calls += 1
            self.last = super().forward(x)
            return self.last

    model = Counting(1, 1)
    optimizer, gradient = optim.SGD(model.parameters()), wrap(ft.grad(lambda m: m(ft.ones(1))[0]))
    total = ft.tree_map(ft.add, gradient(model), gradient(model))
    assert (model.calls, model.last, total.bias) == (2, model.weight + model.bias, 2)
    optimizer.step(model, total)


@each_derivative
def test_the_model_and_its_stand_in_agree_during_the_call(derivative):
    class Expert(nn.Linear):
        def forward(self, x):
            self.penalty = (self.weight * self.trainer.scale).sum() * self.training
            return super().forward(x)

    trainer = types.SimpleNamespace(scale=1.0)
    model = Expert(1, 1).eval()
    model.trainer, model.penalty = trainer, 0.0
    for trainer.model in (None, model):

        def loss(m):
            trainer.scale = 5.0
            model.train()
            return m(ft.ones(1))[0] + model.penalty

        assert derivative(loss)(model.eval()).weight == 6
        trainer.scale = 1.0


def test_layers_of_a_class_or_an_iterator_are_refused():
    class Shared(nn.Module):
        layer = layer_of(1.0)

    cycling, listed = nn.Module(), nn.Module()
    cycling.layers, listed.layers = (
        itertools.cycle([layer_of(1.0)]),
        np.array([layer_of(1.0), None]),
    )
    models = [Shared(), cycling, listed, *(nn.Module() for _ in range(4))]
    layer, waiting, local = layer_of(1.0), queue.Queue(), threading.local()
    waiting.put(layer)
    local.layer = layer
    holders = type("Heads", (), {"a": layer})(), collections.defaultdict(lambda: layer)
    for model, holder in zip(models[3:], (*holders, waiting, local), strict=True):
        model.holder = holder
    for model in models:
        with pytest.raises(TypeError, match="neither trained nor saved"):
            model.parameters()


def in_module(layer):
    module = types.ModuleType("parts")
    module.layer = layer
    return module


OPAQUE = {
    "vectorize": (np.vectorize, lambda held: held.pyfunc),
    "module": (in_module, lambda held: held.layer),
    "method": (lambda layer: {0: layer}.get, lambda held: held(0)),
    "staticmethod": (staticmethod, lambda held: held.__func__),
}


@pytest.mark.parametrize("case", OPAQUE)
def test_a_layer_in_any_other_object_is_refused_until_it_is_registered(case):
    (hold, fetch), model, layer = OPAQUE[case], nn.Module(), layer_of(1.0)
    model.holder = hold(layer)
    with pytest.raises(TypeError, match="neither trained nor saved"):
        model.parameters()
    model.layer = layer
    grads = ft.grad(lambda m: fetch(m.holder).weight.sum() + 2 * m.layer.weight.sum())(model)
    assert (len(list(model.parameters())), grads.layer.weight) == (1, 3)


def test_a_model_may_hold_imported_modules_loggers_and_threads(monkeypatch):
    model, other = layer_of(1.0), layer_of(2.0)
    tracker = type("Tracker", (), {})()
    tracker.watched = other
    monkeypatch.setattr(pytest, "tracker", tracker, raising=False)
    model.tools = np, ft, pytest, logging.getLogger(), threading.Thread(target=other), np.sin
    assert list(model.state_dict()) == ["weight"]


def in_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def hooked(layer):
    layer.register_forward_hook(lambda *_: None)
    return layer


def test_a_part_that_another_thread_computes_is_counted_or_refused():
    x, plain, with_hook, kept = ft.ones(1), layer_of(2.0), hooked(layer_of(2.0)), ft.zeros(1)
    clipped = ft.custom_vjp(lambda y: y)
    clipped.defvjp(lambda y: (y, None), lambda _, g: (10 * g,))

    def slope(part, model):
        return ft.grad(lambda m: (m(x) + part(m)).sum())(model).weight

    assert slope(lambda m: in_thread(m, x), plain) == 2
    assert slope(lambda m: in_thread(clipped, m(x)), plain) == 11
    assert slope(lambda m: ft.stop_gradient(in_thread(m, x)), with_hook) == 1
    with pytest.raises(TypeError, match="would lose its derivative"):
        slope(lambda m: in_thread(float, m(x)), plain)
    for part, model in [
        (lambda m: in_thread(m, x), with_hook),
        (lambda m: in_thread(lambda: ft.asarray(m(x).item()) * 0 + m(x)), with_hook),
        (lambda m: in_thread(ft.sin, in_thread(m, x)), with_hook),
        (lambda m: in_thread(lambda: kept.copy_(m(x))), with_hook),
        (lambda m: in_thread(ft.jit(m), x), with_hook),
        (lambda m: in_thread(ft.jit(ft.sin), m(x)), plain),
        (lambda m: in_thread(plain, x), plain),
    ]:
        with pytest.raises(TypeError, match="another thread computed"):
            slope(part, model)


@pytest.mark.parametrize("prepare", [lambda m: m, hooked])
def test_another_thread_may_use_the_model_for_its_own_ends(prepare):
    x, model, target = ft.ones(1), prepare(layer_of(2.0)), layer_of(0.0)

    def elsewhere():
        target.load_state_dict(model.state_dict())
        return float(model(x)), ft.grad(lambda m: m(3 * x).sum())(model).weight.item()

    def loss(m):
        assert in_thread(elsewhere) == (2, 3)
        return (m(x) * target(x)).sum()

    assert ft.grad(loss)(model).weight == 2


def test_a_model_that_tree_map_made_is_no_gradient_once_it_is_differentiated():
    model = ft.tree_map(lambda p: p * 2, layer_of(1.0))
    with pytest.raises(TypeError, match="not parameters"):
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    ft.grad(lambda m: m.weight.sum())(model)
    with pytest.raises(TypeError, match="the weights of a model"):
        nn.utils.clip_grad_norm_(model, 0.1)


def test_a_parameter_made_under_grad_is_refused():
    def loss(m):
        m.late = nn.Parameter(1.0)
        return m.weight.sum() * m.late

    with pytest.raises(TypeError, match="adds a parameter"):
        ft.grad(loss)(layer_of(1.0))


@both_modes
@pytest.mark.parametrize(
    "clone", [lambda m: m, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_weights_are_refused_as_gradients(clone, wrap):
    model = clone(layer_of(3.0))
    for weights in (model, list(model.parameters()), dict(model.named_parameters())):
        with pytest.raises(TypeError, match="the weights of a model"):
            wrap(lambda w: nn.utils.clip_grad_norm_(w, 0.1))(weights)
    with pytest.raises(TypeError, match="weights as gradients"):
        wrap(optim.SGD(model.parameters()).step)(model, model)
    assert model.weight == 3


def test_a_tree_rebuilt_from_a_model_serves_as_its_gradient():
    model = layer_of(3.0)
    grads = ft.tree_unflatten(ft.tree_flatten(model)[1], [ft.full((1, 1), 4.0)])
    assert nn.utils.clip_grad_norm_(grads, 2.0) == 4
    optim.SGD(model.parameters(), lr=1.0).step(model, grads)
    assert (model.weight.item(), grads.state_dict()["weight"].item()) == pytest.approx((1, 2))


@both_modes
def test_gradients_of_frozen_and_unused_parameters_take_no_memory(wrap, device):
    model = nn.ModuleList(
        [nn.Linear(512, 512).requires_grad_(False), nn.Linear(512, 512), nn.Linear(512, 1)]
    ).to(device)
    x = ft.ones(512, device=device)
    gradient = wrap(ft.grad(lambda m: m[2](m[0](x))[0]))
    ft.eval(model, gradient(model))
    before = ft.memory_stats(device)["bytes_in_use"]
    total = ft.tree_map(ft.add, gradient(model), gradient(model))
    total = wrap(lambda total: ft.tree_map(lambda g: g / 2, total))(total)
    nn.utils.clip_grad_norm_(total, 1.0)
    ft.eval(total)
    assert ft.memory_stats(device)["bytes_in_use"] - before < 2**16
    assert total[0].weight.tolist() == total[1].weight.tolist() == np.zeros((512, 512)).tolist()
    assert (ft.tree_map(lambda g: g + 1, total)[1].weight == 1).all()


@both_modes
@pytest.mark.parametrize(
    "make", ["AdamW(p, 0.1)", "SGD(p, 0.1, momentum=0.9, dampening=0.5, weight_decay=0.1)"]
)
def test_skipped_parameters_keep_their_own_step_counts(make, wrap, device, rng):
    torch = pytest.importorskip("torch")
    start = rng.normal(size=(3, 2))
    ours = [nn.Parameter(ft.asarray(w, device=device), i != 2) for i, w in enumerate(start)]
    theirs = [torch.tensor(w, requires_grad=i != 2) for i, w in enumerate(start)]
    optimizer, reference = (
        eval(make, {**vars(o), "p": p}) for o, p in ((optim, ours), (torch.optim, theirs))
    )

    def loss(weights, used):
        return sum((weights[i] ** 2).sum() for i in used)

    step = wrap(lambda optimizer, used: optimizer.step(ours, ft.grad(loss)(ours, used)))
    for number, used in enumerate(
        [(0,), (0, 1), (1, 2), (0, 2), (0, 1, 2), (0, 1, 2), (1,), (0, 2)]
    ):
        ours[2].requires_grad = theirs[2].requires_grad = number > 2
        if number == 5:
            saved, optimizer = optimizer.state_dict(), eval(make, {**vars(optim), "p": ours})
            optimizer.load_state_dict(saved)
        step(optimizer, used)
        reference.zero_grad()
        loss(theirs, used).backward()
        reference.step()
        for a, b in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(a, b.detach().numpy(), rtol=1e-9)
    assert [entry["step"] for entry in optimizer.state_dict()["state"].values()] == [6, 5, 4]


def test_a_sum_that_starts_absent_is_added_to_in_a_loop():
    total = ft.grad(lambda a, b: b * b)(ft.ones(()), ft.ones(()))
    add = ft.jit(lambda: ft.fori_loop(0, 3, lambda i, _: total.__iadd__(2) * 0, 0.0))
    add()
    add()
    assert total == 12
