"""NumPy's functions beyond the array API, at their edges. The op table has their derivatives."""

import itertools
from math import inf, nan

import numpy as np
import pytest
from scipy import special

import frazil.tensor as ft

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

METHODS = """linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf
closest_observation interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased"""
POINTS = [-inf, -1e300, -3.5, -1, -0.0, 0.0, 1e-9, 1, 1.000001, 2, 1e300, inf, nan]


def assert_like_numpy(call, *arrays, device="cpu", wrap=lambda f: f):
    found = wrap(lambda *x: call(ft, *x))(*(ft.asarray(a, device=device) for a in arrays))
    expected = call(np, *arrays)
    assert found.shape == np.shape(expected)
    rtol = 1e-6 if found.dtype == ft.float32 else 1e-12
    np.testing.assert_allclose(found, expected, rtol=rtol, atol=1e-15)


@pytest.mark.parametrize("method", METHODS.split())
def test_every_method_of_quantiles(method, device, rng):
    # Row i has i numbers.
    x = rng.permuted(np.where(np.tri(11, 10, -1), rng.normal(size=(11, 10)), nan), axis=1)
    q = np.arange(41) / 40
    for name in ("quantile", "nanquantile"):

        def call(xp, x, q, name=name):
            return getattr(xp, name)(x, q, axis=1, method=method)

        assert_like_numpy(call, x, q, device=device, wrap=ft.jit)
    integers = rng.integers(0, 100, 9)
    assert_like_numpy(lambda xp, x: xp.percentile(x, 30, method=method), integers, device=device)
    picks = np.percentile(integers, 30, method=method).dtype.kind == "i"
    assert ft.percentile(integers, 30, method=method).dtype == (ft.int64 if picks else ft.float32)


@pytest.mark.parametrize("axis", [None, 1, (2, 0), ()])
@pytest.mark.parametrize("keepdims", [False, True])
def test_reductions_that_meet_nan(axis, keepdims, device, rng):
    x = np.where(rng.random((3, 4, 5)) < 0.3, nan, rng.normal(size=(3, 4, 5)))
    x[0, :, 0] = nan
    names = "median nanmedian nansum nanprod nanmax nanmin nanmean nanvar nanstd average"
    for name, data in itertools.product(names.split(), [x, rng.integers(1, 3, x.shape)]):

        def call(xp, x, name=name):
            return getattr(xp, name)(x, axis, keepdims=keepdims)

        assert_like_numpy(call, data, device=device)
    assert_like_numpy(lambda xp, x: xp.nanvar(x, axis, correction=2), x, device=device)
    assert_like_numpy(lambda xp, x: xp.quantile(x, [[0.2, 1]], axis, keepdims=keepdims), x)


@pytest.mark.parametrize("name", ["nansum", "nanmean", "nanvar", "nanstd", "nanmax", "nanmedian"])
def test_nan_takes_no_part_in_a_gradient(name, device):
    x = ft.asarray([[1, nan, 4, 2, 7], [nan] * 5], device=device)
    found = ft.grad(lambda x: ft.nansum(getattr(ft, name)(x, 1)))(x)
    expected = ft.grad(getattr(ft, name[3:]))(x[0, [0, 2, 3, 4]])
    np.testing.assert_allclose(found, [np.insert(expected, 1, 0), [0] * 5], atol=1e-6)


def test_statistics_at_the_ends_of_the_range(device):
    def of(function, values, *arguments, dtype=ft.float32):
        return function(ft.asarray(values, dtype=dtype, device=device), *arguments).tolist()

    assert of(ft.quantile, [-inf, 1, 2, inf, inf], [0, 0.1, 0.5, 0.6, 0.9]) == [
        -inf,
        -inf,
        2,
        inf,
        inf,
    ]
    assert of(ft.quantile, [-(2.0**127), 2.0**127], [0.5, 0.75]) == [0, 2.0**126]
    assert of(ft.median, [60000, 64000], dtype=ft.float16) == 62016
    assert of(ft.median, [-128, 127], dtype=ft.int8) == -0.5
    assert of(ft.nanstd, [0.1] * 7 + [nan]) == 0
    assert of(ft.nanstd, [3e38, nan, 2e38]) == pytest.approx(5e37)
    assert of(ft.corrcoef, [[1e30, 2e30, 4e30], [-1e-30, -2e-30, -4e-30]])[0] == pytest.approx(
        [1, -1]
    )
    assert np.isnan(of(ft.median, []))
    assert np.isnan(ft.jit(ft.quantile)(ft.ones(3), ft.asarray(1.5)).item())


@pytest.mark.parametrize("name", ["isclose", "fmod", "fmax", "fmin", "xlogy"])
def test_functions_of_two_at_every_pair_of_points(name, device):
    def call(xp, a, b):
        return getattr(special if (xp, name) == (np, "xlogy") else xp, name)(a, b)

    assert_like_numpy(call, np.array(POINTS)[:, None], np.array(POINTS), device=device)
    integers = np.array([-128, -7, -1, 0, 2, 127], np.int8)
    assert_like_numpy(call, integers[:, None], integers, device=device)
    assert_like_numpy(lambda xp, a: call(xp, -3, a) + call(xp, a, 2.5), integers, device=device)


@pytest.mark.parametrize(
    "source",
    [
        "xp.isclose(x, x, equal_nan=True)",
        "xp.isclose(x, 1, 0, 1)",
        "xp.allclose(x[:-1], x[:-1] * (1 + 1e-6))",
        "xp.allclose(x[:0], 1)",
        "xp.isclose(1.0, 1 + 1e-9, 1e-12, 0)",
        "xp.isclose(xp.asarray([2**40]), 2**40 + 1, 0, 0.5)",
        "xp.array_equal(x, x)",
        "xp.array_equal(x, x, equal_nan=True)",
        "xp.array_equal(x[:1], x[0])",
        "xp.sinc(x)",
        "xp.exp2(x)",
        "xp.angle(x)",
        "xp.interp(x, x[[2, 3, 7, 7, 9]], x[[9, 2, 3, 7, 11]])",
        "xp.interp(x[:-1], x[7:8], x[2:3], -5, 5)",
        "xp.trapezoid(x[2:3])",
        "xp.polyval(x[2:4], x[1:-2])",
        "xp.diag(x[-3:], 1)",
        "x[2:10].reshape(2, 4).cumsum()",
        "xp.cumprod(x[2])",
        "xp.cov(x[2:10].reshape(4, 2) * (1 + 2j), rowvar=False, ddof=2)",
        "xp.cov(x[2:10], bias=True)",
        "xp.hstack([x, x[0]])",
    ],
)
def test_special_values_and_options(source, device):
    assert_like_numpy(lambda xp, x: eval(source), np.array(POINTS), device=device)


def test_sinc_has_its_derivatives_near_zero():
    x = ft.asarray([0, 1e-4])
    np.testing.assert_allclose(ft.vmap(ft.grad(ft.sinc))(x), -(np.pi**2) / 3 * x, rtol=1e-5)
    np.testing.assert_allclose(ft.vmap(ft.hessian(ft.sinc))(x), -(np.pi**2) / 3, rtol=1e-5)


@pytest.mark.parametrize("ord", [None, "fro", "nuc", 0, 1, -1, 2, -2, 3, inf, -inf])
def test_norm_takes_what_numpy_takes(ord, rng):
    shapes, axes = [(4,), (3, 4), (2, 3, 4)], [None, 0, (-1, 0), (0, 1, 2)]
    for shape, axis, keepdims in itertools.product(shapes, axes, [False, True]):
        x = rng.normal(size=shape)
        try:
            expected = np.linalg.norm(x, ord, axis, keepdims)
        except ValueError:
            with pytest.raises(ValueError, match="norm"):
                ft.linalg.norm(x, ord, axis, keepdims)
        else:
            found = ft.linalg.norm(x, ord, axis, keepdims).numpy()
            np.testing.assert_allclose(found, expected, strict=True)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("ft.quantile(x, 50)", "q must be from 0 to 1, got 50"),
        ("ft.percentile(x, ft.asarray([1, -1]))", "q must be from 0 to 100"),
        ("ft.quantile(x, 0.5, method='cubic')", "method must be one of"),
        ("ft.average(x, 0, x[0])", "weights of shape"),
        ("ft.interp(x, x[0], x[0, :2])", "one length"),
        ("ft.trapezoid(x, x[0, :2])", "does not give 3 points"),
        ("ft.cov(x[None])", "vectors and matrices"),
        ("ft.diag(x[None])", "a vector or a matrix"),
    ],
)
def test_errors(statement, message):
    with pytest.raises(ValueError, match=message):
        exec(statement, {"ft": ft, "x": ft.ones((2, 3))})
