"""Linear systems on both sides of the order up to which the CPU does without LAPACK."""

import numpy as np
import pytest

import frazil.tensor as ft


@pytest.mark.parametrize("order", [1, 2, 6, 8, 12, 13])
@pytest.mark.parametrize("columns", [1, 4, 5])
def test_solutions_and_gradients(order, columns, rng):
    a, (b, g) = rng.standard_normal((9, order, order)), rng.standard_normal((2, 9, order, columns))
    x, pull = ft.vjp(lambda b: ft.linalg.solve(ft.asarray(a), b), ft.asarray(b))
    np.testing.assert_allclose(x, np.linalg.solve(a, b), rtol=1e-9)
    np.testing.assert_allclose(pull(ft.asarray(g))[0], np.linalg.solve(a.mT, g), rtol=1e-9)


@pytest.mark.parametrize("shape", [(3, 7), (12, 5), (6, 6)])
def test_pivots_are_lapacks(shape, rng):
    linalg = pytest.importorskip("scipy.linalg")
    a = rng.standard_normal(shape, np.float32)
    a[:, 1] = 0
    for got, want in zip(ft.linalg.lu(ft.asarray(a)), linalg.lu(a), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)
