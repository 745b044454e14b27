"""Writes reach the right object: a transform's argument, or the copy of a transform's owner."""

import copy
import dataclasses
import inspect
import pickle

import pytest

import frazil.tensor as ft
from frazil.tensor import nn, optim


class Trainer:
    def __init__(self, make):
        self.step = make(self)
        self.model = nn.Linear(1, 1)
        self.optimizer = optim.SGD(self.model.parameters(), lr=1.0)

    def train(self, x):
        self.optimizer.step(self.model, ft.grad(lambda m: m(x).sum())(self.model))
        return x.sum()


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize(
    ("make", "clone"),
    [
        (lambda self: ft.jit(self.train), copy.deepcopy),
        (lambda self: ft.jit(self.train), pickled),
        (lambda self: ft.jit(lambda x: self.train(x)), copy.deepcopy),
        (lambda self: ft.jit(ft.checkpoint(self.train)), copy.deepcopy),
        (lambda self: ft.checkpoint(self.train), copy.deepcopy),
    ],
)
def test_a_copy_trains_itself(make, clone):
    trainer = Trainer(make)
    trainer.step(ft.ones(1))
    before, twin = trainer.model.bias.item(), clone(trainer)
    twin.step(ft.ones(1))
    assert trainer.model.bias == before
    assert twin.model.bias.item() == pytest.approx(before - 1)


@pytest.mark.parametrize("transform", [ft.jit, ft.vmap, ft.grad, ft.jacrev])
def test_a_copy_reads_its_own_settings(transform):
    class Scaled:
        def __init__(self):
            self.k, self.f = 2.0, transform(lambda x: (x * self.k).sum())

    original = Scaled()
    twin = copy.deepcopy(original)
    twin.k = 3.0
    assert (original.f(ft.ones(1)) == 2, twin.f(ft.ones(1)) == 3) == (True, True)


@ft.jit
def double(x):
    return 2 * x


def test_a_decorated_function_is_its_own_copy():
    assert pickled(double) is copy.deepcopy(double) is double
    assert (double.__name__, str(inspect.signature(double))) == ("double", "(x)")


@dataclasses.dataclass
class Box:
    value: ft.Tensor


ft.register_pytree_node(Box, lambda box: ([box.value], None), lambda _, parts: Box(*parts))


def rearrange(state):
    loss = (state["w"] ** 2).sum()
    state["w"], state["new"] = state["w"] * 2, state.pop("old") + 1
    state["list"][0] = -state["list"][0]
    state["list"].append(state["w"] + 1)
    state["box"].value = state["box"].value * 3
    return loss


def along_itself(f):
    return lambda state: ft.jvp(f, (state,), (state,))


def a_state():
    x = [ft.asarray([1.0, 2.0]) + i for i in range(5)]
    return {"w": x[0], "old": x[1], "same": x[2], "list": [x[3]], "box": Box(x[4])}


@pytest.mark.parametrize("outer", [lambda f: f, ft.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    "transform",
    [ft.grad, ft.vmap, ft.hessian, lambda f: ft.vmap(ft.grad(f)), along_itself],
    ids=["grad", "vmap", "hessian", "vmap of grad", "jvp"],
)
def test_rebinding_an_entry_of_an_argument_reaches_the_caller(transform, outer):
    rearrange(expected := a_state())
    f = outer(transform(rearrange))
    for _ in range(2):
        state = a_state()
        kept = state["same"], state["list"], state["box"]
        f(state)
        assert repr(state) == repr(expected)
        assert all(x is state[key] for x, key in zip(kept, ("same", "list", "box"), strict=True))


def test_the_gradient_is_of_the_argument_as_it_was_passed():
    grads = ft.grad(rearrange)(a_state())
    assert (grads["w"].tolist(), list(grads), len(grads["list"])) == ([2, 4], list(a_state()), 1)


def test_a_rebound_entry_keeps_its_axis_and_one_that_is_not_mapped_is_refused():
    def f(rows, shared):
        rows[0] = rows[0] + 1
        shared.update({key: rows[0] for key in shared})

    rows = [ft.arange(6).reshape(2, 3)]
    ft.vmap(f, in_axes=(1, None))(rows, {})
    assert rows[0].tolist() == [[1, 2, 3], [4, 5, 6]]
    with pytest.raises(ValueError, match="entry 'total' of an argument that is not mapped"):
        ft.vmap(f, in_axes=(1, None))(rows, {"total": ft.zeros(2)})
