"""Taylor series against known ones, and against Cauchy's integral formula."""

import math

import numpy as np
import pytest

import frazil.tensor as ft


def by_contour(f, order, radius=0.4):
    """The coefficients are the Fourier transform of the values on a circle."""
    values = [f(radius * np.exp(2j * np.pi * k / 64)) for k in range(64)]
    return (np.fft.fft(values, axis=0)[: order + 1].T.real / 64 / radius ** np.arange(order + 1)).T


@pytest.mark.parametrize("wrap", [lambda f: f, ft.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    "source",
    [
        "xp.exp(xp.sin(x))",
        "xp.log(2 + x) / xp.sqrt(3 + x * x)",
        "xp.sum(xp.tanh(x @ x) * x, axis=0)",
        "x**2 + x**3 + x**4 + x**5.0",
    ],
)
def test_coefficients_match_a_contour_integral(source, wrap, device, rng):
    at, direction = np.array([[0, 0.3], [-0.2, 0.1]]), rng.uniform(-0.5, 0.5, (2, 2))
    expected = by_contour(lambda s: eval(source, {"xp": np, "x": at + s * direction}), 7)
    code = compile(source, "source", "eval")
    series = wrap(ft.taylor_coefficients(lambda x: eval(code, {"xp": ft, "x": x}), 7))
    found = series(ft.asarray(at, device=device), ft.asarray(direction, device=device))
    np.testing.assert_allclose(found, expected, atol=1e-11)


def test_the_graph_does_not_grow_exponentially():
    def size(order):
        series = ft.taylor_expand(lambda x: ft.exp(ft.sin(x)), order)
        return len(ft.graph(series, ft.zeros(()), ft.ones(())))

    assert size(12) < 20 * size(6)


def test_a_polynomial_of_a_pytree_is_its_own_series():
    def cubic(p):
        return {"y": p["a"] ** 2 * p["b"].sum(), "fixed": 3}

    at, x = {"a": 1, "b": ft.asarray([1.0, 2.0])}, {"a": -2.0, "b": np.array([3, 4])}
    values = [ft.taylor_expand(cubic, order)(at, x) for order in range(5)]
    assert [value["y"].item() for value in values] == [3, -11, -8, 28, 28]
    assert values[-1]["fixed"].item() == 3


def test_it_nests_with_other_transforms(device):
    sine = ft.taylor_expand(ft.sin, 3)
    at, x = ft.zeros((), device=device), ft.linspace(-1, 1, 5, device=device)
    np.testing.assert_allclose(ft.vmap(sine, (None, 0))(at, x), x - x**3 / 6, atol=1e-6)
    # Moving the centre changes only the remainder, by the next derivative.
    by_at, by_x = ft.grad(ft.taylor_expand(ft.exp, 3), (0, 1))(at, x[-1])
    assert (by_at.item(), by_x.item()) == pytest.approx((1 / 6, 2.5))


def test_a_function_may_branch_loop_and_draw():
    def f(x):
        scale = ft.random.uniform(1, 2) if x > 0 else 0
        return scale * ft.fori_loop(0, 3, lambda _, y: y * x, 1.0)

    found = ft.taylor_coefficients(f, 4)(1.0, 1.0)
    np.testing.assert_allclose(found / found[0], [1, 3, 3, 1, 0], rtol=1e-6)


def test_a_model_is_a_point():
    model = ft.nn.Linear(1, 1)
    other = ft.tree_map(lambda w: w + 0.25, model)

    def loss(model):
        return ft.exp(model(ft.ones(1)))[0]

    ratio = ft.taylor_expand(loss, 2)(model, other) / loss(model)
    assert ratio.item() == pytest.approx(1 + 0.5 + 0.5**2 / math.factorial(2))


def test_errors():
    with pytest.raises(ValueError, match="must not be negative"):
        ft.taylor_expand(ft.sin, -1)
    with pytest.raises(TypeError, match="integer"):
        ft.taylor_expand(ft.sin, 1.5)
    with pytest.raises(ValueError, match="use vmap"):
        ft.taylor_expand(ft.sin, 2)(0.0, ft.ones(3))
