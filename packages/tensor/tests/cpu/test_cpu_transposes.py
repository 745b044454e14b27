"""Kernels whose operands lie in different memory orders, at sizes that no tile divides."""

import numpy as np
import pytest

import frazil.tensor as ft
import frazil.tensor.nn.functional as F


@pytest.mark.parametrize("seed", range(12))
def test_maps_and_rows(seed, in_any_order):
    rng = np.random.default_rng(seed)
    shape = rng.permutation([rng.choice([2, 11, 19]), *rng.integers(130, 200, 2)])
    a, b = rng.standard_normal((2, *shape)).astype(["float32", "float64"][seed % 4 == 3])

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
def test_reductions_of_a_few_terms(rng, dtype, axes, in_any_order):
    a = rng.integers(-9, 9, (53, 3, 47, 2)).astype(dtype)
    a[5, 1, 7, 0] = np.nan
    x = in_any_order(a)
    terms, want = x * ft.arange(3, dtype=x.dtype)[:, None, None], a * np.arange(3)[:, None, None]
    for name in ("sum", "max", "min"):
        np.testing.assert_array_equal(getattr(terms, name)(axis=axes), getattr(want, name)(axes))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64", "complex128"])
@pytest.mark.parametrize("shape", [(5, 300), (3, 9, 70), (530, 131), (2, 33, 4, 65)])
def test_copies_and_lookups(rng, dtype, shape, in_any_order):
    a, b = rng.integers(0, 99, (2, *shape)).astype(dtype)
    for axis in range(len(shape)):
        x, y = in_any_order(a), in_any_order(b)
        np.testing.assert_array_equal(ft.concat([x, y], axis=axis), np.concatenate([a, b], axis))
        np.testing.assert_array_equal(x + y, a + b)
        places = rng.integers(-shape[axis], shape[axis], shape)
        got = ft.take_along_axis(x, in_any_order(places), axis=axis)
        np.testing.assert_array_equal(got, np.take_along_axis(a, places, axis))
        rows, want = (slice(None),) * axis + (rng.integers(0, shape[axis], shape[axis]),), a.copy()
        np.add.at(want, rows, b)
        np.testing.assert_array_equal(x.at[rows].add(y), want)
