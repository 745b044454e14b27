"""`odeint` against closed forms, SciPy, and derivatives of the matrix exponential."""

import gc
import math
import weakref

import numpy as np
import pytest
from scipy import integrate, linalg

import frazil.tensor as ft
from frazil.tensor import nn, optim

eager_and_jit = pytest.mark.parametrize("wrap", [lambda f: f, ft.jit], ids=["eager", "jit"])


def double(x, device="cpu"):
    return ft.asarray(x, dtype=ft.float64, device=device)


def decay(y, t, rate=1.0):
    return -rate * y


def van_der_pol(y, t, xp, mu):
    return xp.stack([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0] + xp.sin(t)])


def by_scipy(y0, t, mu):
    def slope(t, y):
        return van_der_pol(y, t, np, mu)

    return integrate.solve_ivp(slope, t[[0, -1]], y0, "DOP853", t, rtol=1e-12, atol=1e-13).y.T


@eager_and_jit
@pytest.mark.parametrize(("dtype", "tolerance"), [(ft.float32, 2e-3), (ft.float64, 2e-6)])
def test_a_forced_oscillator_matches_scipy(dtype, tolerance, wrap, device):
    solve = wrap(lambda y0, t: ft.odeint(van_der_pol, y0, t, ft, 2.0))
    for t in (np.linspace(1, 9, 200), np.array([0.5, 0.4, -0.2])):
        found = solve(ft.asarray([1, 0.5], dtype=dtype, device=device), double(t, device))
        assert (found.dtype, found[0].tolist()) == (dtype, [1, 0.5])
        np.testing.assert_allclose(found, by_scipy([1, 0.5], t, 2.0), atol=tolerance)


@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("midpoint", 2), ("rk4", 4)])
def test_fixed_solvers_have_their_order_and_any_derivative(solver, order, device):
    def end(rate, steps):
        t = np.linspace(0, 1, steps + 1)
        return ft.odeint(lambda y, t: rate * t * y, double(1, device), t, solver=solver)[-1]

    for f, exact in ((end, math.e), (ft.grad(ft.grad(end)), math.e / 4)):
        coarse, fine = (f(double(2, device), steps).item() - exact for steps in (100, 200))
        assert math.log2(coarse / fine) == pytest.approx(order, abs=0.1)


@pytest.mark.parametrize("jacobian", [ft.jacrev, ft.jacfwd])
@pytest.mark.parametrize("t", [[0.3, 0.35, 2.0, 4.0], [1.0, 0.5, -0.2]])
def test_derivatives_by_the_state_times_and_parameters(jacobian, t, device):
    def solve(x):
        return ft.odeint(van_der_pol, x[:2], x[3:], ft, x[2])

    def reference(x):
        return by_scipy(x[:2], x[3:], x[2])

    x = np.array([1, 0.5, 1.5, *t])
    expected = [(reference(x + dx) - reference(x - dx)) / 2e-5 for dx in 1e-5 * np.eye(x.size)]
    found = ft.jit(jacobian(solve))(double(x, device))
    np.testing.assert_allclose(found, np.stack(expected, -1), atol=1e-5)


@pytest.mark.parametrize("jacobian", [ft.jacrev, ft.jacfwd])
def test_derivatives_where_the_solution_stands_still(jacobian):
    matrix = np.array([[-0.1, 3], [-3, -0.2]])

    def end(x):
        return ft.odeint(lambda y, t: matrix @ y + x[2] * ft.cos(20 * t), x[:2], [0, 5])[-1]

    forced, _ = integrate.quad_vec(
        lambda t: linalg.expm((5 - t) * matrix).sum(1) * math.cos(20 * t), 0, 5
    )
    expected = np.column_stack([linalg.expm(5 * matrix), forced])
    np.testing.assert_allclose(jacobian(end)(double([0, 0, 0])), expected, atol=1e-6)


@eager_and_jit
def test_the_gradient_of_a_strongly_damped_equation(wrap):
    def end(rate):
        return ft.odeint(lambda y, t: rate * (ft.cos(t) - y), 0.0, double([0, 6]))[-1]

    def exact(rate):
        return rate * (rate * math.cos(6) + math.sin(6)) / (1 + rate**2)

    found = wrap(ft.grad(end))(double(200))
    assert found.item() == pytest.approx(ft.grad(exact)(double(200)).item(), rel=1e-4)


def test_a_gradient_with_too_few_checkpoints_to_halve_every_stretch(monkeypatch):
    monkeypatch.setattr("frazil.tensor._calculus._replay._DEPTH", 2)
    found = ft.grad(lambda y0: ft.odeint(lambda y, t: -y * y, y0, [0, 9])[-1])(double(1))
    assert found.item() == pytest.approx(0.01, rel=1e-6)


@pytest.mark.parametrize("scale", [0, 1e-20, 1e20])
def test_derivatives_are_linear_in_their_seeds(scale):
    def end(y):
        return ft.odeint(decay, y, [0, 5])[-1]

    for found in (ft.vjp(end, 0.0)[1](scale)[0], ft.jvp(end, (0.0,), (scale,))[1]):
        assert found.item() == pytest.approx(scale * math.exp(-5), rel=1e-4, abs=0)


def test_a_gradient_that_cancels_in_a_large_state():
    def total(rates):
        def epidemic(y, t):
            infected, recovered = rates[0] * y[0] * y[1] / 1e7, rates[1] * y[1]
            return -infected, infected - recovered, recovered

        return sum(ft.odeint(epidemic, (1e7, 10.0, 0.0), [0, 100], max_steps=200))[-1]

    assert np.abs(ft.grad(total)(ft.asarray([0.4, 0.1]))).max() < 1e3


@pytest.mark.parametrize("outer", [ft.jacrev, ft.jacfwd])
@pytest.mark.parametrize("inner", [ft.jacrev, ft.jacfwd])
def test_second_derivatives_in_motion_and_at_rest(outer, inner):
    def loss(x):
        return ft.odeint(decay, x[0], x[2:], x[1] * x[1])[-1] ** 2

    found = ft.jit(outer(inner(loss)))
    exact = ft.hessian(lambda x: x[0] ** 2 * ft.exp(2 * x[1] ** 2 * (x[2] - x[3])))
    for x in (double([1.5, 0.7, 0.5, 2]), double([0, 1, 0, 4])):
        np.testing.assert_allclose(found(x), exact(x), atol=1e-6)


def test_the_gradient_of_a_solution_inside_a_loop_and_a_checkpoint():
    def end(rate):
        solve = ft.checkpoint(lambda y: ft.odeint(decay, y, [0, 1], rate)[-1])
        return ft.fori_loop(0, 3, lambda _, y: solve(y), 1.0)

    assert ft.grad(end)(0.5).item() == pytest.approx(-3 * math.exp(-1.5), rel=1e-4)


def test_vmap_inside_and_outside_derivatives(device):
    def ends(y0, rates):
        return ft.vmap(lambda rate: ft.odeint(decay, y0, [0, 1], rate)[-1])(rates)

    y0, rates = double(2, device), double([0, 1, 8], device)
    left = np.exp(-rates.numpy())
    np.testing.assert_allclose(ends(y0, rates), 2 * left, rtol=1e-6)
    by_y0, by_rates = ft.grad(lambda *x: ends(*x).sum(), (0, 1))(y0, rates)
    np.testing.assert_allclose([by_y0.item(), *by_rates.tolist()], [left.sum(), *-2 * left], 1e-6)
    _, tangent = ft.jvp(ends, (y0, rates), (y0, rates))
    np.testing.assert_allclose(tangent, 2 * left * (1 - rates.numpy()), atol=1e-7)
    assert ends(y0, rates[:0]).shape == (0,)


def test_pytrees_dtypes_and_repeated_times(device):
    def slope(y, t):
        return {"z": 1j * y["z"], "half": 1, "none": y["none"], "count": 2 * t}

    y0 = {
        "z": ft.asarray([1j], device=device),
        "half": ft.zeros(2, dtype=ft.bfloat16, device=device),
        "none": ft.zeros(0, device=device),
        "count": 0,
    }
    t = np.array([0, 0, 1, 1, 3], np.float32)
    path = ft.odeint(slope, y0, t)
    assert [path[name].dtype for name in y0] == [ft.complex64, ft.bfloat16, ft.float32, ft.float32]
    np.testing.assert_allclose(path["z"][:, 0], 1j * np.exp(1j * t), atol=1e-4)
    np.testing.assert_allclose(path["half"][:, 1], t)
    np.testing.assert_allclose(path["count"], t**2, rtol=1e-5)
    for solver in ("dopri5", "rk4"):
        value, pullback = ft.vjp(lambda y: ft.odeint(decay, y, [2], solver=solver), 3.0)  # noqa: B023
        assert (value.tolist(), pullback(value)[0].item()) == ([3], 3)


def test_complex_gradients():
    def loss(solve):
        return lambda rate, t: ft.imag(solve(rate, t))

    x = ft.asarray(0.3 + 2j, dtype=ft.complex128), double([0.5, 2])
    found = ft.grad(loss(lambda rate, t: ft.odeint(decay, 1 + 1j, t, rate)[-1]), (0, 1))(*x)
    exact = ft.grad(loss(lambda rate, t: (1 + 1j) * ft.exp(rate * (t[0] - t[1]))), (0, 1))(*x)
    for a, b in zip(found, exact, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-6)


def test_a_network_learns_in_a_jitted_step(device):
    ft.random.seed(0)
    model = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 2)).to(device)
    optimizer = optim.Adam(model.parameters(), lr=0.02)
    y0 = ft.random.normal((8, 2)).to(device)

    def loss(model, t=(0, 1), **options):
        return ft.mean((ft.odeint(lambda y, t: model(y), y0, t, **options)[-1] - y0 / 2) ** 2)

    fine = ft.grad(loss)(model, np.linspace(0, 1, 500), solver="rk4")
    for a, b in zip(ft.tree_leaves(ft.grad(loss)(model)), ft.tree_leaves(fine), strict=True):
        assert ft.linalg.norm(a - b) < 5e-3 * ft.linalg.norm(b)

    @ft.jit
    def step():
        value, grads = ft.value_and_grad(loss)(model, rtol=1e-3, atol=1e-4)
        optimizer.step(model, grads)
        return value

    losses = [step().item() for _ in range(30)]
    assert losses[-1] < losses[0] / 10


def test_a_failure_gives_nan_from_there_on(device):
    def blow_up(y0):
        return ft.odeint(lambda y, t: y * y, y0, [0, 0.5, 2, 3])

    y0 = double([1, 0.25], device)
    expected = [[1, 2, math.nan, math.nan], [0.25, 2 / 7, 0.5, 1]]
    np.testing.assert_allclose(ft.vmap(blow_up)(y0), expected, rtol=1e-6)
    slopes = ft.vmap(ft.grad(lambda y0: blow_up(y0)[-1]))(y0)
    np.testing.assert_allclose(slopes, [math.nan, 16], rtol=1e-6)
    stiff = ft.odeint(decay, 1.0, [0, 1e-6, 1, 1], 1e6, max_steps=50)
    assert ft.isnan(stiff).tolist() == [False, False, True, True]
    assert ft.isnan(ft.odeint(lambda y, t: math.nan, 1.0, [0, 1])).tolist() == [False, True]
    assert ft.isnan(ft.odeint(lambda y, t: 1e38, 1.0, [0, 10])).tolist() == [False, True]
    assert ft.isnan(ft.jit(lambda t: ft.odeint(decay, 1.0, t))(ft.asarray([0, 2, 1]))).all()


def test_a_step_that_leaves_the_domain_is_tried_again():
    def end(y0):
        return ft.odeint(lambda y, t: -ft.sqrt(y), y0, [0, 1.99], rtol=1e-3)[-1]

    value, slope = ft.value_and_grad(end)(double(1))
    assert (value.item(), slope.item()) == pytest.approx((0.005**2, 0.005), rel=0.1)


def test_a_longest_step_finds_a_pulse():
    def pulse(y, t):
        return ft.exp(-(((t - 7) / 0.01) ** 2))

    area = ft.odeint(pulse, 0.0, [0, 10], max_step_size=0.01)[-1]
    assert area.item() == pytest.approx(0.01 * math.sqrt(math.pi), rel=1e-4)


def test_a_pending_solution_keeps_no_tensor_alive():
    rate = ft.asarray(1.0)
    rate.copy_(ft.odeint(decay, 1.0, [0, 1], rate)[-1])
    alive = weakref.ref(rate)
    del rate
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ("decay, y, 0.0, 0.1, 10", ValueError, r"t0 \+ dt"),
        ("decay, y, []", ValueError, "one or more"),
        ("decay, y, [0, 2, 1]", ValueError, "order"),
        ("decay, y, [0, ft.inf]", ValueError, "finite"),
        ("decay, y, [0, 1], solver='bdf'", ValueError, "solver must be one of"),
        ("decay, y, [0, 1], solver='rk4', rtol=1e-3", ValueError, "do not apply"),
        ("decay, y, [0, 1], atol=0", ValueError, "atol > 0"),
        ("decay, y, [0, 1], max_steps=0", ValueError, "positive"),
        ("y, y, [0, 1]", TypeError, "must be a function"),
        ("lambda y, t: y[:1], y, [0, 1]", TypeError, "func returns"),
        ("lambda y, t: 1j * y, y, [0, 1]", TypeError, "func returns"),
        ("lambda y, t: (y, y), y, [0, 1]", ValueError, "the result of func"),
        ("lambda y, t: ft.random.normal((2,)), y, [0, 1]", TypeError, "changes a tensor"),
    ],
)
def test_errors(arguments, error, message):
    with pytest.raises(error, match=message):
        eval(f"ft.odeint({arguments})", {"ft": ft, "decay": decay, "y": ft.ones(2)})
