"""Reductions and norms in every memory order, against NumPy in float64."""

import numpy as np
import pytest

import frazil.tensor as ft
import frazil.tensor.nn.functional as F

SHAPES = [(3, 5, 7), (2, 33, 17), (5, 3, 1100), (1, 2, 20011), (40, 96, 50), (2, 900, 37)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (0, 1, 2)])
def test_sums_and_extremes(shape, axes, in_any_order, rng):
    a = rng.integers(-99, 99, shape).astype(np.float32)
    a[0, 1, -1] = np.nan if len(axes) == 1 else 100
    x, exact = in_any_order(a), a.astype(np.float64)
    for name in ("sum", "max", "min"):
        np.testing.assert_array_equal(getattr(x, name)(axis=axes), getattr(exact, name)(axes))

    np.testing.assert_array_equal(ft.cumulative_sum(x, axis=axes[-1]), exact.cumsum(axes[-1]))

    # Neither these values' sums nor their squares fit float32.
    x, exact = in_any_order(a * 2.0**120), exact * 2.0**120
    wide = x.astype(ft.float64)
    np.testing.assert_array_equal(wide.sum(axis=axes), exact.sum(axes))
    wide = x.astype(ft.float64)
    np.testing.assert_array_equal((wide * wide).sum(axis=axes), (exact * exact).sum(axes))


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
@pytest.mark.parametrize("axis", [0, 1])
def test_euclidean_norms(scale, axis, in_any_order, rng):
    a = (rng.standard_normal((70, 131)) * scale).astype(np.float32)
    a[3], a[:, 3] = 0, 0
    want = np.linalg.norm(a.astype(np.float64), axis=axis, keepdims=True)
    y, pull = ft.vjp(lambda x: ft.linalg.vector_norm(x, axis=axis, keepdims=True), in_any_order(a))
    np.testing.assert_allclose(y, want, rtol=1e-7)
    np.testing.assert_allclose(pull(ft.ones_like(y))[0], a / np.where(want, want, 1), rtol=1e-6)


@pytest.mark.parametrize("shape", [(2, 6, 5), (3, 12, 45), (2, 40, 1100)])
@pytest.mark.parametrize(("mean", "scale"), [(0, 1), (3000, 1), (0, 1e36), (7.3, 0)])
def test_normalization(shape, mean, scale, in_any_order, rng):
    def normalized(a, axes, center=True):
        d = a - center * a.mean(axes, keepdims=True)
        return (d / np.sqrt((d * d).mean(axes, keepdims=True) + 1e-5)).reshape(shape)

    a = (mean + scale * rng.standard_normal(shape)).astype(np.float32)
    x, exact = in_any_order(a), a.astype(np.float64)
    for got, want in (
        (F.layer_norm(x, shape[2:]), normalized(exact, 2)),
        (F.rms_norm(x, shape[2:], eps=1e-5), normalized(exact, 2, False)),
        (F.batch_norm(x, None, None, training=True), normalized(exact, (0, 2))),
        (F.group_norm(x, 2), normalized(exact.reshape(len(a), 2, -1), 2)),
    ):
        # The mean is rounded to float32.
        np.testing.assert_allclose(got, want, atol=2e-6 + 2e-7 * mean * scale)
