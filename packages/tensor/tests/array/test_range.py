"""Norms and normalisations of values whose sums or squares leave the dtype's range.

Each function here is homogeneous, so its result for scaled input follows from PyTorch's in float64
for ordinary input.
"""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import frazil.tensor as ft
from frazil.tensor.nn import _total_norm
from frazil.tensor.nn import functional as F

torch = pytest.importorskip("torch")

# An expression in `a` and `eps`, and the power of the scale by which its result grows.
WITH_EPS = {
    "F.layer_norm(a, a.shape[1:], eps=eps)": 0,
    "F.rms_norm(a, a.shape[2:], eps=eps)": 0,
    "F.group_norm(a, 2, eps=eps)": 0,
    "F.group_norm(xp.tile(a, (1, 1, 11)), 2, eps=eps)": 0,
    "F.batch_norm(a, None, None, training=True, eps=eps)": 0,
}
FUNCTIONS = WITH_EPS | {
    **{f"F.normalize(a, {p}, eps=0.0)": 0 for p in (1, 2, 3, "math.inf")},
    "F.cosine_similarity(a[:2], a[1:], eps=0.0)": 0,
    "xp.atan2(a[0], a[1])": 0,
    "xp.hypot(a[0] / 2, a[1] / 2)": 1,
    "xp.std(a, axis=(0, 2), correction=0)": 1,
    "xp.linalg.vector_norm(a / 8, axis=2)": 1,
    "xp.linalg.matrix_norm(a / 8)": 1,
}
# The largest element is just under 2 ** the first of these.
EXPONENTS = {
    ft.float32: (128, 100, 70, 0, -70, -110),
    ft.bfloat16: (128, 100, 70, 0, -70, -110),
    ft.float64: (1024, 600, 0, -600, -1000),
    ft.float16: (16, 0),
}
TOLERANCES = {ft.float64: 1e-12, ft.float32: 2e-5, ft.bfloat16: 3e-2, ft.float16: 4e-3}


def function_of(expression, xp, functional, eps):
    return eval(f"lambda a: {expression}", {"xp": xp, "F": functional, "math": math, "eps": eps})


def unscaled(x, exponent):
    return np.ldexp(np.asarray(x.astype(ft.float64)), -exponent)


@pytest.mark.parametrize("dtype", EXPONENTS, ids=str)
@pytest.mark.parametrize("expression", FUNCTIONS)
def test_values_and_derivatives_at_any_scale(expression, dtype, device, rng):
    # Few enough digits for every dtype, and mostly of one sign so that sums overflow too.
    a, direction = rng.integers(-60, 128, (2, 3, 4, 5)) / 128
    a[a == 0] = 0.5
    theirs = function_of(expression, torch, torch.nn.functional, 1e-300)
    expected, pull = torch.func.vjp(theirs, torch.tensor(a))
    g = rng.integers(-8, 8, expected.shape) / 8
    slope = pull(torch.tensor(g))[0].numpy()
    degree, tolerance = FUNCTIONS[expression], TOLERANCES[dtype]

    def put(array, exponent=0):
        return ft.asarray(np.ldexp(array, exponent), device=device).astype(dtype)

    def close(actual, exponent, wanted):
        assert_allclose(unscaled(actual, exponent), wanted, atol=tolerance * abs(wanted).max())

    for exponent in EXPONENTS[dtype]:
        for eps in (0.0, 1e-5) if exponent > 10 and expression in WITH_EPS else (0.0,):
            f, x = function_of(expression, ft, F, eps), put(a, exponent)
            y, pull = ft.vjp(f, x)
            for value in (y, ft.jit(f)(x)):
                close(value, degree * exponent, expected.numpy())
            # Larger seeds keep the derivatives of the largest values from becoming subnormal.
            lift = 0 if degree else max(exponent // 8, 0)
            close(pull(put(g, lift))[0], (degree - 1) * exponent + lift, slope)
            tangent = ft.jvp(f, (x,), (put(direction, lift),))[1]
            along = np.vdot(unscaled(tangent, (degree - 1) * exponent + lift), g)
            assert_allclose(along, np.vdot(slope, direction), atol=tolerance * abs(slope).sum())


@pytest.mark.parametrize("dtype", [ft.float32, ft.bfloat16, ft.float64], ids=str)
@pytest.mark.parametrize("value", [0.1, 1000.1, 1e7 / 3, 1e20, 3e38])
def test_equal_values_do_not_deviate(value, dtype, device):
    x = ft.asarray(np.full((7, 2, 3), value), device=device).astype(dtype)
    for f in (
        lambda x: F.layer_norm(x, (2, 3)),
        lambda x: F.group_norm(x, 2),
        lambda x: F.group_norm(ft.tile(x, (1, 3, 13)), 2),
        lambda x: F.batch_norm(x, None, None, training=True),
        lambda x: ft.var(x, axis=0),
        lambda x: ft.std(x, axis=(0, 2), correction=1),
    ):
        y, pull = ft.vjp(f, x)
        assert not ft.any(y)
        assert ft.abs(pull(ft.ones_like(y))[0]).max() < 1e-3


@pytest.mark.parametrize("centre", [1e4, 1e25, 1e37])
def test_a_small_spread_about_a_large_mean(centre, device, rng):
    a = (centre * (1 + 1e-3 * rng.standard_normal((50, 40)))).astype(np.float32)
    x, exact = ft.asarray(a, device=device), a.astype(np.float64)
    expected = (exact - exact.mean(0)) / exact.std(0)
    assert_allclose(F.batch_norm(x, None, None, training=True), expected, atol=1e-3)
    assert_allclose(F.layer_norm(x.T, (50,)).T, expected, atol=1e-3)
    assert_allclose(ft.std(x, axis=0), exact.std(0), rtol=1e-5)


def test_a_variance_in_range_whose_sum_of_squares_is_not(device):
    x = ft.asarray([[1e19], [-1e19]] * 50, device=device)
    mean, variance = ft.zeros(1, device=device), ft.zeros(1, device=device)
    F.batch_norm(x, mean, variance, training=True, momentum=1.0)
    assert_allclose([ft.var(x).item(), variance.item()], [1e38, 1e38 / 0.99], rtol=1e-5)


def test_local_response_norm_of_large_values(device):
    a = np.array([3e25, -4e25, 1e25]).reshape(1, 3, 1)
    expected = torch.nn.functional.local_response_norm(torch.tensor(a), 2)
    actual = F.local_response_norm(ft.asarray(a, dtype=ft.float32, device=device), 2)
    assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize("order", [1, 2, 3, math.inf])
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [
        *((ft.float32, scale) for scale in (1, 2.0**100, 2.0**-100)),
        (ft.float16, 2.0**13),
        (ft.float64, 2.0**900),
    ],
    ids=str,
)
def test_the_norm_of_several_tensors(order, dtype, scale, device):
    leaves = [
        ft.asarray(np.multiply(values, scale), dtype=dtype, device=device)
        for values in ([3.0, -4.0], [], [[0.0]], [7.0])
    ]
    norm = _total_norm.total_norm(leaves, order)
    assert norm.dtype == ft.result_type(dtype, ft.float32)
    assert_allclose(norm.item(), np.linalg.norm([3, 4, 7], order) * scale, rtol=1e-6)


def test_clipping_by_a_norm_that_is_out_of_range(device):
    x = ft.full((4,), 3e38, device=device)
    norm, factor = _total_norm.norm_and_clipping_factor([x], 8.0, 2)
    assert norm.item() == math.inf
    assert_allclose(x * factor, 4, rtol=1e-5)
