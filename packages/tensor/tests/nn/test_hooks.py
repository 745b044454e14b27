"""Forward hooks: PyTorch's protocol, and what the transforms make of them."""

import copy
import functools
import pickle

import pytest

import frazil.tensor as ft
from frazil.tensor import nn

X = [[1.0, -2.0], [3.0, 4.0]]


@pytest.fixture
def model():
    ft.random.seed(0)
    return nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1))


def doubled(module, args, output):
    return 2 * output


def story(nn):
    """What a module with every kind of hook does, in either library."""
    log = []

    class Sum(nn.Module):
        def forward(self, a, b=0):
            return 10 // a + b

    def note(name, result=None):
        return lambda module, *given: log.append((name, module is layer, *given)) or result

    layer = Sum()
    handles = [
        layer.register_forward_pre_hook(note("a")),
        layer.register_forward_pre_hook(note("b", 2)),
        layer.register_forward_pre_hook(
            note("c", ((5,), {"b": 1})), prepend=True, with_kwargs=True
        ),
        layer.register_forward_hook(note("d", 7), with_kwargs=True),
        layer.register_forward_hook(note("e"), always_call=True),
        layer.register_forward_hook(note("f", 0), prepend=True),
    ]
    log.append(layer(1, b=3))
    log.append(layer.forward(1))
    for handle in handles[1:4] * 2:
        handle.remove()
    with layer.register_forward_hook(note("g")):
        log.append(layer(2))
    with pytest.raises(ZeroDivisionError):
        layer(0)
    return log


def test_the_protocol_is_pytorchs():
    assert story(nn) == story(pytest.importorskip("torch").nn)


def test_jit_notices_each_change_of_hooks(model, counted):
    x = ft.asarray(X)
    closed, traces = counted(lambda: model(x))
    passed, gradient = ft.jit(lambda m: m(x)), ft.jit(ft.grad(lambda m: m(x).sum()))

    def check(factor):
        assert (closed() == factor * plain).all()
        assert (passed(model) == factor * plain).all()
        assert gradient(model)[2].bias.item() == 2 * factor

    plain = closed()
    for _ in range(2):
        check(1)
        with model[2].register_forward_hook(doubled):
            check(2)
            with model.register_forward_hook(lambda m, args, y: 4 * y):
                check(8)
    assert len(traces) == 4
    with model[2].register_forward_pre_hook(lambda m, args: args[0] * 0):
        assert (closed() == model[2].bias).all()


class Recorder:
    def __init__(self, model):
        self.model, self.seen = model, None
        self.handle = model[1].register_forward_hook(self.note)

    def note(self, module, args, output):
        self.seen = output


def in_dict(model):
    store = {}
    model[1].register_forward_hook(lambda module, args, y: store.__setitem__("y", y))
    return lambda: store["y"]


def in_list(model):
    store = []
    model[1].register_forward_hook(lambda module, args, y: store.append(y))
    return lambda: store[-1]


def by_name(model):
    store, names = {}, {module: name for name, module in model.named_modules()}

    def hook(module, args, y):
        store[names[module]] = y

    model[1].register_forward_hook(hook)
    return lambda: store["1"]


def by_module(model):
    store = {}

    def hook(module, args, y):
        store[module] = y

    model[1].register_forward_hook(hook)
    return lambda: store[model[1]]


def by_partial(model):
    def hook(store, module, args, y):
        store["y"] = y

    model[1].register_forward_hook(functools.partial(hook, store := {}))
    return lambda: store["y"]


def on_module(model):
    model[1].register_forward_hook(lambda module, args, y: setattr(module, "seen", y))
    return lambda: model[1].seen


def in_object(model):
    recorder = Recorder(model)
    return lambda: recorder.seen


STORES = [in_dict, in_list, by_name, by_module, by_partial, on_module, in_object]


@pytest.mark.parametrize("jit", [lambda f: f, ft.jit], ids=["plain", "jit"])
@pytest.mark.parametrize("store", STORES)
def test_a_stored_activation_is_that_of_the_last_call(store, jit, model):
    read = store(model)
    optimizer = ft.optim.SGD(model.parameters(), lr=0.1)

    @jit
    def step(x):
        optimizer.step(model, ft.grad(lambda m: m(x).sum())(model))

    for scale in (1, 2, 3, 4):
        for call in (jit(lambda x: model(x)), step):
            x = ft.asarray(X) * scale
            wanted = ft.tanh(model[0](x))
            call(x)
            assert abs(read() - wanted).max() < 1e-6
    assert list(model.state_dict()) == ["0.weight", "0.bias", "2.weight", "2.bias"]


@pytest.mark.parametrize("jit", [lambda f: f, ft.jit], ids=["plain", "jit"])
@pytest.mark.parametrize("store", STORES)
def test_a_loss_on_a_stored_activation_has_its_gradient(store, jit, model):
    x = ft.asarray(X)
    wanted = ft.grad(lambda m: ft.tanh(m[0](x)).sum())(model)[0].weight
    read = store(model)

    def loss(m):
        m(x)
        return read().sum()

    step = jit(lambda: ft.grad(loss)(model)[0].weight)
    for _ in range(3):
        assert abs(step() - wanted).max() < 1e-6


@pytest.mark.parametrize("store", STORES)
def test_vmap_refuses_to_keep_an_activation(store, model):
    store(model)
    with pytest.raises((TypeError, ValueError), match="vmap"):
        ft.vmap(model)(ft.asarray(X))


def test_vmap_applies_hooks(model):
    wanted = 2 * model(ft.asarray(X))
    model[2].register_forward_hook(doubled)
    assert abs(ft.vmap(model)(ft.asarray(X)) - wanted).max() < 1e-6


@pytest.mark.parametrize("jit", [lambda f: f, ft.jit], ids=["plain", "jit"])
def test_a_hook_may_come_and_go_within_a_step(jit, model):
    def loss(m):
        with m[2].register_forward_hook(doubled):
            return m(ft.asarray(X)).sum()

    step = jit(lambda: ft.grad(loss)(model)[2].bias)
    plain = model(ft.asarray(X))
    assert [step().item() for _ in range(3)] == [4] * 3
    assert (model(ft.asarray(X)) == plain).all()

    def once(module, args, output):
        handle.remove()
        return 2 * output

    handle = model[2].register_forward_hook(once)
    step = jit(lambda: ft.grad(lambda m: m(ft.asarray(X)).sum())(model)[2].bias)
    assert [step().item() for _ in range(3)] == [4, 2, 2]


def test_hooks_are_no_part_of_the_weights(model):
    teacher, twin, x = nn.Linear(3, 3), copy.deepcopy(model), ft.asarray(X)
    model[1].register_forward_hook(lambda module, args, y: teacher(y))
    model[0].register_forward_hook(doubled)
    assert list(model.state_dict()) == list(twin.state_dict())
    assert len(ft.tree_leaves(model)) == 4
    average = ft.tree_map(lambda a, b: (a + b) / 2, twin, model)
    assert (average(x) == twin(x)).all()
    by_model, by_teacher = ft.grad(lambda m, t: m(x).sum(), (0, 1))(model, teacher)
    assert by_model[0].weight.any()
    assert by_teacher.weight.any()


def test_copies_have_the_hooks_and_their_own_handles(model):
    x = ft.asarray(X)
    plain = model(x)
    model.handle = model[2].register_forward_hook(doubled)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert (twin(x) == 2 * plain).all()
        twin.handle.remove()
        assert (twin(x) == plain).all()
        assert (model(x) == 2 * plain).all()


def test_bad_hooks_are_named(model):
    with pytest.raises(TypeError, match="must be a function"):
        model.register_forward_hook(None)
    model.register_forward_pre_hook(lambda m, args, kwargs: args, with_kwargs=True)
    with pytest.raises(TypeError, match=r"\(args, kwargs\)"):
        model(ft.asarray(X))
