"""Kernels whose operands lie in different memory orders, at sizes that no tile divides."""

import numpy as np
import pytest

import frazil.tensor as ft
import frazil.tensor.nn.functional as F


@pytest.mark.parametrize("seed", range(12))
def test_maps_and_rows(seed):
    rng = np.random.default_rng(seed)
    shape = rng.permutation([rng.choice([2, 11, 19]), *rng.integers(130, 200, 2)])
    a, b = rng.standard_normal((2, *shape)).astype(["float32", "float64"][seed % 4 == 3])

    def in_any_order(x):
        order = rng.permutation(3)
        return ft.asarray(x.transpose(order).copy()).transpose(*np.argsort(order).tolist())

    x, y = in_any_order(a), in_any_order(b)
    positions = np.arange(a.size).reshape(shape)
    np.testing.assert_array_equal(2 / x - y, 2 / a - b)
    np.testing.assert_array_equal(
        ft.where(x < y, ft.arange(a.size).reshape(x.shape), -1), np.where(a < b, positions, -1)
    )
    powers = np.exp(a + b)
    want = powers / powers.sum(-1, keepdims=True)
    np.testing.assert_allclose(F.softmax(x + y, -1), want, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("axes", [(1,), (3,), (1, 3)])
def test_reductions_of_a_few_terms(rng, dtype, axes):
    a = rng.integers(-9, 9, (53, 3, 47, 2)).astype(dtype)
    a[5, 1, 7, 0] = np.nan
    order = rng.permutation(4)
    x = ft.asarray(a.transpose(order).copy()).transpose(*np.argsort(order).tolist())
    terms, want = x * ft.arange(3, dtype=x.dtype)[:, None, None], a * np.arange(3)[:, None, None]
    for name in ("sum", "max", "min"):
        np.testing.assert_array_equal(getattr(terms, name)(axis=axes), getattr(want, name)(axes))
