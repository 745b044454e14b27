"""The gamma family and erfc against mpmath, over their whole range and at their poles."""

from math import inf, nan

import numpy as np
import pytest

import frazil.tensor as ft

mpmath = pytest.importorskip("mpmath")

ROOT = 1.4616321449683623
POSITIVE = [*np.geomspace(1e-30, 1e30, 21), *np.linspace(0.07, 30, 40), 1 + 1e-6, 2 - 1e-6]
NEGATIVE = [-1e-20, -0.25, -0.999, -1.25, -2 - 1e-5, -7.875, -100.125]


def assert_accurate(function, exact, points, dtype, device, ulps):
    x = ft.asarray(points, dtype=dtype, device=device)
    with mpmath.workdps(150), np.errstate(over="ignore"):
        expected = np.array([float(exact(mpmath.mpf(v))) for v in x.tolist()]).astype(dtype.name)
    limits = ft.finfo(dtype)
    np.testing.assert_allclose(
        function(x).tolist(), expected, rtol=ulps * limits.eps, atol=limits.smallest_normal
    )


@pytest.mark.parametrize("dtype", [ft.float32, ft.float64])
def test_values_are_accurate_to_the_last_digits(dtype, device):
    near_root = [ROOT, ROOT + 1e-7, ROOT - 1e-12]
    for function, exact, points in [
        (ft.lgamma, lambda x: mpmath.loggamma(x).real, POSITIVE + NEGATIVE),
        (ft.digamma, mpmath.digamma, POSITIVE + NEGATIVE + near_root),
        (ft.erfc, mpmath.erfc, np.linspace(-6, 26, 50).tolist()),
        (ft.cbrt, lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)), POSITIVE + NEGATIVE),
    ]:
        assert_accurate(function, exact, points, dtype, device, 8)


@pytest.mark.parametrize("dtype", [ft.float32, ft.float64])
@pytest.mark.parametrize("n", [1, 2, 3, 10, 100])
def test_polygamma_is_accurate(n, dtype, device):
    points = POSITIVE[::3] + NEGATIVE + [-3.5]
    ulps = 8 + n if dtype == ft.float64 else 1
    assert_accurate(
        lambda x: ft.polygamma(n, x), lambda x: mpmath.psi(n, x), points, dtype, device, ulps
    )


def test_poles_and_infinities(device):
    x = ft.asarray([0.0, -0.0, -3.0, inf, -inf, nan], device=device)
    for found, expected in [
        (ft.lgamma(x), [inf, inf, inf, inf, inf, nan]),
        (ft.digamma(x), [-inf, inf, nan, inf, nan, nan]),
        (ft.polygamma(0, x), [-inf, inf, nan, inf, nan, nan]),
        (ft.polygamma(1, x), [inf, inf, inf, 0, nan, nan]),
        (ft.polygamma(2, x), [-inf, -inf, -inf, 0, nan, nan]),
    ]:
        np.testing.assert_array_equal(found.tolist(), expected)


@pytest.mark.parametrize("n", [-1, 101])
def test_an_order_out_of_range_is_refused(n):
    with pytest.raises(ValueError, match="from 0 to 100"):
        ft.polygamma(n, 1.0)
