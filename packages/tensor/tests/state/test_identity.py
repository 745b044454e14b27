"""A loss that picks layers or parameters by their identity picks the same ones under `grad`."""

import functools
import types
import weakref

import pytest

import frazil.tensor as ft
from frazil.tensor import nn, optim

TRAINER = """
class Trainer:
    head = [model[0]]
    def keeps(self, layer): return layer is not self.head[0]
    def __call__(self, layer): return self.keeps(layer)
keeps = Trainer()"""

OTHER = "lambda x: x is not model[0]"
METHOD = f"class Net(nn.Sequential): keeps = staticmethod({OTHER})\nmodel = Net(*model)"

# The setup, and a condition that holds for the second layer alone.
CONDITIONS = [
    ("skip = {model[0].weight}", "layer.weight not in skip"),
    ("skip = {id(model[0].weight)}", "id(layer.weight) not in skip"),
    ("skip = [model[0]]", "layer not in skip"),
    ("skip = weakref.WeakSet([model[0]])", "layer not in skip"),
    ("rates = {model[1]: 1}", "rates.get(layer)"),
    ("", "layer != model[0]"),
    ("", "layer.weight is not model[0].weight"),
    ("", "layer is not next(iter(model))"),
    ("", "layer.weight not in set(model[0].parameters())"),
    ("model.skip = id(model[0])", "id(layer) != m.skip"),
    ("config = types.ModuleType('config'); config.skip = lambda x: x is model[0]",
     "not config.skip(layer)"),
    ("o = optim.SGD(model[1].parameters())", "layer.weight in set(o.param_groups[0]['params'])"),
    ("k = functools.cache(lambda x: bool(k.cache_info().currsize)); k(model[0])", "k(layer)"),
    (TRAINER, "keeps(layer)"),
    (f"steps = [lambda x: True] * 99 + [{OTHER}]", "all(f(layer) for f in steps)"),
    (f"steps = [lambda x: True for _ in range(2000)] + [{OTHER}]", "steps[-1](layer)"),
    (f"steps = [0] * 20000 + [{OTHER}]", "steps[-1](layer)"),
    (f"keeps = functools.cache({OTHER})", "keeps.__wrapped__(layer)"),
    (f"model.keeps = {OTHER}", "m.keeps(layer)"),
    (METHOD, "m.keeps(layer)"),
]  # fmt: skip


def script(setup, condition, more=""):
    model = nn.Sequential(*(nn.Linear(2, 1, bias=False) for _ in range(2)))
    scope = {m.__name__.split(".")[-1]: m for m in (functools, nn, optim, types, weakref)}
    scope |= {"__name__": "script", "model": model}
    total = f"sum(layer.weight.sum() for layer in m if {condition})"
    exec(f"{setup}\ndef loss(m): return {total}{more}", scope)
    return scope["model"], scope["loss"]


@pytest.mark.parametrize("wrap", [lambda f: f, ft.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(("setup", "condition"), CONDITIONS)
def test_a_layer_is_recognised(setup, condition, wrap):
    model, loss = script(setup, condition)
    gradient = wrap(ft.grad(loss))
    for _ in range(2):
        assert [x.weight.tolist() for x in gradient(model)] == [[[0, 0]], [[1, 1]]]


@pytest.mark.parametrize("keeps", [lambda p, w: p not in {w}, lambda p, w: p is not w])
def test_a_parameter_in_a_list_is_recognised_by_nested_derivatives(keeps):
    weights = [nn.Parameter(2.0), nn.Parameter(3.0)]
    first = ft.grad(lambda ps: sum(p**3 for p in ps if keeps(p, weights[0])))
    assert ft.grad(lambda ps: sum(first(ps)))(weights) == [0, 18]


@pytest.mark.parametrize(
    "condition",
    ["layer != model[0]", "type(layer) is nn.Linear", "layer.bias is None", "m[0] is m[1]"],
)
def test_the_outer_model_is_still_refused(condition):
    model, loss = script("", condition, " + model[0].weight.sum()")
    with pytest.raises(TypeError, match="not through its argument"):
        ft.grad(loss)(model)


def test_a_stand_in_that_is_kept_is_still_the_model():
    model, seen = nn.Linear(2, 1), {}
    ft.grad(lambda m: seen.update({m: m, m.weight: 1}) or m.bias[0])(model)
    seen[model].bias.copy_(7)
    assert (model.bias, seen[model.weight]) == (7, 1)


def test_a_trace_is_not_reused_for_a_model_that_a_table_lacks():
    models = nn.Linear(1, 1), nn.Linear(1, 1)
    rates = {models[0]: 3.0}
    gradient = ft.jit(ft.grad(lambda m: m.bias[0] * rates.get(m, 1.0)))
    assert [gradient(m).bias for m in models * 2] == [3, 1, 3, 1]
