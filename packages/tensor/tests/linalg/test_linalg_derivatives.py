"""First and second derivatives of ft.linalg and ft.fft, in both modes, by finite differences."""

import math

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor import fft
from frazil.tensor import linalg as la


def H(x):
    return ft.conj(x).mT


def gram(x):
    return x @ H(x) + ft.eye(x.shape[-2], dtype=x.dtype, device=x.device)


# Vectors enter through forms that depend on neither their phases nor eig's order.
def of_eigh(x):
    w, v = la.eigh(x)
    return w, v[..., :2] @ H(v[..., :2])


def of_eig(x):
    w, v = la.eig(x)
    return v * ft.exp(w)[..., None, :] @ H(v)


def of_svd(x):
    u, s, vh = la.svd(x)
    k = s.shape[-1]
    return (
        s,
        u[..., :1] @ vh[..., :1, :],
        u[..., k:] @ H(u[..., k:]),
        H(vh[..., 1:, :]) @ vh[..., 1:, :],
    )


def of_complete_qr(x):
    q, r = la.qr(x, mode="complete")
    return q[..., :2], q[..., 2:] @ H(q[..., 2:]), r


SQUARE, TALL, WIDE = (2, 3, 3), (2, 4, 2), (2, 4)
CASES = {
    "solve": (lambda x: la.solve(x[..., :3], x[..., 3:]), (2, 3, 5)),
    "solve, shared matrix": (lambda x: la.solve(x[0], x[1:]), (3, 3, 3)),
    "solve_triangular": (lambda x: la.solve_triangular(x, x.mT), SQUARE),
    "solve_triangular, unit": (
        lambda x: la.solve_triangular(x, x[0, 0], lower=True, unit_diagonal=True),
        SQUARE,
    ),
    "inv": (la.inv, SQUARE),
    "det": (la.det, SQUARE),
    "slogdet": (la.slogdet, SQUARE),
    "cholesky": (lambda x: la.cholesky(gram(x) + 0.1 * x), SQUARE),
    "eigh": (of_eigh, SQUARE),
    "eigvalsh": (la.eigvalsh, SQUARE),
    "eig": (of_eig, SQUARE),
    "eigvals": (lambda x: ft.exp(la.eigvals(x)).sum(axis=-1), SQUARE),
    "svdvals": (la.svdvals, WIDE),
    "svd": (of_svd, SQUARE),
    "svd, tall": (of_svd, TALL),
    "svd, wide": (of_svd, WIDE),
    "qr, tall": (la.qr, TALL),
    "qr, wide": (la.qr, WIDE),
    "qr, complete": (of_complete_qr, TALL),
    "lu": (la.lu, SQUARE),
    "lu, tall": (la.lu, TALL),
    "lu, wide": (la.lu, WIDE),
    "expm": (lambda x: la.expm(3 * (x - H(x)) + 0.1 * x), SQUARE),
    "pinv": (la.pinv, TALL),
    "pinv, low rank": (lambda x: la.pinv(x[:, :1] @ x[:1]), WIDE),
    "pinv, truncated": (lambda x: la.pinv(x, rtol=0.99), TALL),
    "norms": (
        lambda x: (
            la.vector_norm(x),
            la.vector_norm(x, ord=3, axis=0),
            la.matrix_norm(x, ord="nuc"),
        ),
        WIDE,
    ),
    "fft": (lambda x: (fft.fft(x, n=5), fft.ifftn(x, norm="ortho")), WIDE),
    "rfft": (
        lambda x: (fft.rfftn(x.real), fft.rfft(x.real, n=5), fft.ihfft(x.real, axis=0)),
        (3, 4),
    ),
    "irfft": (lambda x: (fft.irfftn(x), fft.irfftn(x, s=(4, 5), axes=(0, 1)), fft.hfft(x)), (3, 4)),
}


def draw(rng, shape, is_complex):
    real, imag = rng.standard_normal((2, *shape))
    return ft.asarray(real + 1j * imag if is_complex else real)


def difference(function, x, direction, step=1e-6):
    return np.asarray(function(x + step * direction) - function(x - step * direction)) / (2 * step)


def assert_close(got, want, tolerance=1e-6):
    assert np.abs(np.asarray(got) - want).max() <= tolerance * (1 + np.abs(want).max())


@pytest.fixture(params=[f"{name}: {kind}" for name in CASES for kind in ("real", "complex")])
def problem(request, rng):
    """A real function of all the results of a case, a point, and a direction."""
    name, kind = request.param.split(": ")
    function, shape = CASES[name]
    x, direction = (draw(rng, shape, kind == "complex") for _ in range(2))
    weights = [draw(rng, y.shape, True) for y in ft.tree_leaves(function(x))]

    def loss(x):
        pairs = zip(weights, ft.tree_leaves(function(x)), strict=True)
        return sum(ft.sin(ft.real(w * y.to_device("cpu")) / 4).sum() for w, y in pairs)

    return loss, x, direction


def test_first_derivatives(device, problem):
    loss, x, direction = problem
    slope = difference(loss, x, direction)
    here, along = x.to_device(device), direction.to_device(device)
    assert_close(ft.jvp(loss, (here,), (along,))[1], slope)
    assert_close(ft.real(ft.grad(loss)(here).to_device("cpu") * direction).sum(), slope)


def test_second_derivatives(problem):
    loss, x, direction = problem
    gradient = ft.grad(loss)
    curvature = difference(gradient, x, direction)
    assert_close(ft.jvp(gradient, (x,), (direction,))[1], curvature)
    twice = ft.jit(ft.grad(lambda x: ft.real(gradient(x) * direction).sum()))
    assert_close(twice(x), curvature)
    assert_close(ft.vmap(gradient)(ft.stack([x, x]))[1], np.asarray(gradient(x)), 1e-10)


def cofactors(a):
    n = len(a)
    minors = [[np.delete(np.delete(a, i, 0), j, 1) for j in range(n)] for i in range(n)]
    return np.linalg.det(np.array(minors)) * (-1.0) ** np.add.outer(range(n), range(n))


@pytest.mark.parametrize(
    "rows",
    [
        [[1, 2, 3], [2, 4, 6], [1, 0, 1]],
        [[0, 2, 3], [0, 4, 1], [0, 1, 1]],
        [[0, 1, 0], [0, 0, 1], [0, 0, 0]],
        [[1, 1, 1], [1, 1, 1], [1, 1, 1]],
        [[0, 0], [0, 0]],
        [[0]],
    ],
)
def test_the_gradient_of_a_zero_determinant(device, rows):
    a = np.array(rows, float)
    x = ft.asarray(a, device=device)
    assert_close(ft.grad(la.det)(x), cofactors(a), 1e-13)
    assert_close(ft.vmap(ft.grad(la.det))(ft.stack([x, x]))[1], cofactors(a), 1e-13)
    # Cofactors are linear in each element, so a difference is their derivative.
    steps = np.eye(np.size(a)).reshape(-1, *x.shape)
    hessian = np.reshape([cofactors(a + step) - cofactors(a) for step in steps], x.shape * 2)
    for jacobian in (ft.jacfwd, ft.jacrev):
        assert_close(jacobian(ft.grad(la.det))(x), hessian, 1e-12)


@pytest.mark.parametrize("jacobian", [ft.jacfwd, ft.jacrev])
def test_higher_derivatives_of_the_determinant(jacobian, device):
    """All singular values are equal here. det(I + tB) has the coefficients of B's polynomial."""
    b = ft.asarray(np.random.default_rng(0).standard_normal((4, 4)), device=device)
    identity = ft.eye(4, dtype=b.dtype, device=device)

    def derivative(t):
        return la.det(identity + t * b + t * t * b)

    expected = np.poly1d(np.poly(-b.numpy())[::-1])(np.poly1d([1, 1, 0]))
    for order in range(1, 5):
        derivative = jacobian(derivative)
        assert_close(derivative(b[0, 0] * 0), expected.deriv(order)(0), 1e-12)


def test_repeated_values_leave_these_gradients_finite(device):
    x = ft.eye(3, dtype=ft.float64, device=device)
    assert_close(ft.grad(lambda x: la.eigh(x).eigenvalues.sum())(x), np.eye(3))
    assert_close(ft.grad(lambda x: la.svd(x).S.sum())(x), np.eye(3))
    assert_close(ft.grad(lambda x: la.pinv(x).sum())(x), -np.ones((3, 3)))
    assert_close(ft.grad(lambda x: la.expm(x).sum())(0 * x), np.ones((3, 3)))
    assert_close(ft.grad(la.vector_norm)(0 * x), np.zeros((3, 3)))
    assert_close(ft.hessian(la.vector_norm)(x[0]), np.diag([0.0, 1, 1]))


@pytest.mark.parametrize(
    "function", [la.inv, la.cholesky, lambda x: la.slogdet(x).logabsdet, ft.hessian(la.det)]
)
def test_a_derivative_that_fails_is_nan(device, function):
    x = ft.asarray([[1.0, 2.0], [2.0, 4.0]], device=device)
    assert np.isnan(np.asarray(ft.grad(lambda x: function(x).sum())(x))).all()


@pytest.mark.parametrize("function", [la.det, la.eigvalsh, la.svdvals, la.inv, la.expm])
def test_gradients_of_empty_and_infinite_matrices(device, function):
    gradient = ft.grad(lambda x: function(x).sum())
    for shape in ((0, 0), (0, 2, 2)):
        assert np.asarray(gradient(ft.ones(shape, device=device))).shape == shape
    assert np.isnan(np.asarray(gradient(ft.asarray([[1, math.inf], [0, 1]], device=device)))).all()


@pytest.mark.parametrize("shape", [(4, 4), (5, 4), (4, 6)])
@pytest.mark.parametrize("imaginary", [0, 1j])
def test_a_truncated_pseudoinverse_with_equal_singular_values(shape, imaginary, device, rng):
    def noise(*shape):
        return rng.standard_normal(shape) + imaginary * rng.standard_normal(shape)

    u, _, vh = np.linalg.svd(noise(*shape), full_matrices=False)
    a, direction, g = u * [2, 2, 0.5, 0.5] @ vh, noise(*shape), noise(*shape[::-1])
    ahead, behind = (np.linalg.pinv(a + step * direction, rtol=0.5) for step in (1e-6, -1e-6))
    _, pull = ft.vjp(lambda x: ft.linalg.pinv(x, rtol=0.5), ft.asarray(a, device=device))
    slope = np.asarray(pull(ft.asarray(g, device=device))[0])
    expected = np.sum(g * (ahead - behind) / 2e-6).real
    np.testing.assert_allclose(np.sum(slope * direction).real, expected, rtol=1e-6)
