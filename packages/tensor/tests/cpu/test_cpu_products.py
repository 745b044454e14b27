"""The CPU's own float32 products and convolutions, at sizes on both sides of every blocking.

The data are small whole numbers, so sums are exact in any order and NumPy's must be equal.
"""

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor.nn import functional as F


def whole(rng, *shape):
    """In a random memory order."""
    order = rng.permutation(len(shape))
    stored = rng.integers(-3, 4, [shape[i] for i in order]).astype(np.float32)
    return ft.asarray(stored).transpose(*np.argsort(order).tolist())


def test_products(rng):
    for trial in range(40):
        ft.set_num_threads(1 + trial % 5)
        m, n, k = (int(rng.choice([5, 6, 8, 17, 64, 97, 250, 321, 700])) for _ in range(3))
        x, weight, bias = whole(rng, m, k), whole(rng, n, k), whole(rng, n)
        want = np.asarray(x) @ np.asarray(weight).T
        np.testing.assert_array_equal(x @ weight.T, want)
        np.testing.assert_array_equal(F.linear(x, weight, bias), want + np.asarray(bias))


def convolved(x, w, dy, stride, padding, dilation, groups):
    """The result and both gradients, a tap at a time."""
    x = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)])
    y, dx, dw = np.zeros_like(dy), np.zeros_like(x), np.zeros_like(w)
    k, c = len(w) // groups, w.shape[1]
    for g, *tap in np.ndindex(groups, *w.shape[2:]):
        ends = zip(tap, dilation, stride, dy.shape[2:], strict=True)
        seen = [slice(t * d, t * d + s * n, s) for t, d, s, n in ends]
        at, filters = (slice(None), slice(g * c, (g + 1) * c), *seen), slice(g * k, (g + 1) * k)
        weights = w[filters, :, tap[0], tap[1]]
        y[:, filters] += np.moveaxis(np.tensordot(x[at], weights, (1, 1)), 3, 1)
        dx[at] += np.moveaxis(np.tensordot(dy[:, filters], weights, (1, 0)), 3, 1)
        dw[filters, :, tap[0], tap[1]] = np.tensordot(dy[:, filters], x[at], [(0, 2, 3)] * 2)
    rows, columns = (slice(p, n - p) for p, n in zip(padding, x.shape[2:], strict=True))
    return y, dx[:, :, rows, columns], dw


def test_convolutions(rng):
    for trial in range(40):
        ft.set_num_threads(1 + trial % 3)
        groups = 1 + (trial % 4 == 0)
        c, k = (int(rng.choice([1, 3, 8, 19, 70, 130])) for _ in range(2))
        size, padding = rng.choice([1, 2, 3, 5], 2), rng.integers(0, 3, 2).tolist()
        stride, dilation = (rng.choice([1, 1, 1, 2], 2).tolist() for _ in range(2))
        image = (size - 1) * dilation + rng.integers(1, 10, 2)
        x, w = whole(rng, 2, groups * c, *image), whole(rng, groups * k, c, *size)
        options = stride, padding, dilation, groups
        y, pull = ft.vjp(lambda x, w, options=options: F.conv2d(x, w, None, *options), x, w)
        dy = whole(rng, *y.shape)
        wanted = convolved(np.asarray(x), np.asarray(w), np.asarray(dy), *options)
        for got, want in zip((y, *pull(dy)), wanted, strict=True):
            np.testing.assert_array_equal(got, want, f"{x.shape} {w.shape} {options}")


def test_a_nan_stays_in_its_own_row_and_column():
    a, b = np.ones((13, 40), np.float32), np.ones((40, 21), np.float32)
    a[12, 39] = b[0, 20] = np.nan
    np.testing.assert_array_equal(ft.asarray(a) @ ft.asarray(b), a @ b)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
@pytest.mark.parametrize("bits", [3, 23, 24, 27, 63])
def test_integer_products_are_exact_and_wrap_around(rng, dtype, bits):
    a, b = (rng.integers(-(2**bits), 2**bits, s) for s in ((2, 17, 40), (40, 19)))
    a, b = a.astype(dtype), b.astype(dtype)
    np.testing.assert_array_equal(ft.asarray(a) @ ft.asarray(b), a @ b)


@pytest.mark.parametrize("depth", [128, 129, 777])
def test_bfloat16_products(rng, depth):
    ft.set_num_threads(3)
    x, weight, bias = whole(rng, 70, depth), whole(rng, 131, depth), whole(rng, 131)
    want = ft.asarray(np.asarray(x) @ np.asarray(weight).T + np.asarray(bias)).astype(ft.bfloat16)
    got = F.linear(*(a.astype(ft.bfloat16) for a in (x, weight, bias)))
    assert (got == want).all()


@pytest.mark.parametrize(("a", "b"), [(2.0**-130, 2.0**100), (2.0**-66, 2.0**-66)])
def test_bfloat16_products_keep_subnormal_numbers(a, b):
    x, y = ft.full((64, 256), a, dtype=ft.bfloat16), ft.full((256, 64), b, dtype=ft.bfloat16)
    np.testing.assert_array_equal((x @ y).astype(ft.float64), np.full((64, 64), 256 * a * b))


@pytest.mark.parametrize("channels", [(24, 8), (8, 19)])
def test_patches_that_do_not_overlap(rng, channels):
    x, w = whole(rng, 2, channels[0], 6, 15), whole(rng, *channels[::-1], 2, 3)
    y, pull = ft.vjp(lambda x, w: F.conv2d(x, w, stride=(2, 3)), x, w)
    dy = whole(rng, *y.shape)
    wanted = convolved(*map(np.asarray, (x, w, dy)), (2, 3), (0, 0), (1, 1), 1)
    for got, want in zip((y, *pull(dy)), wanted, strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("width", [3, 5, 7])
@pytest.mark.parametrize("step", [1, 2])
def test_depthwise_filters_that_slide(rng, width, step):
    x, w = whole(rng, 2, 37, 9, 45), whole(rng, 37, 1, 3, width)
    options = (1, step), (1, 2), (2, step), 37
    y = F.conv2d(x, w, None, *options)
    want = convolved(np.asarray(x), np.asarray(w), np.zeros(y.shape, np.float32), *options)[0]
    np.testing.assert_array_equal(y, want)
