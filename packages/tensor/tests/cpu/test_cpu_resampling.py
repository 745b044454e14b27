"""The CPU's kernel for weighted sums along an axis, and the lookups of whole pixels."""

import numpy as np
import pytest

import frazil.tensor as ft
import frazil.tensor.nn.functional as F
from frazil.tensor import _native

CHANNELS = [1, 3, 8, 24, 37, 70]


def matrices(places, weights, extent):
    """The dense matrix of each table, and which of its columns each weight adds to."""
    hits = places[..., None] == np.arange(extent)
    return np.einsum("btj,btje->bje", weights, hits), hits


@pytest.mark.parametrize("channels", CHANNELS)
@pytest.mark.parametrize("tables", [1, 3])
def test_values_and_derivatives(channels, tables, in_any_order, rng):
    dtype = ["float32", "float64"][channels in (3, 37)]
    x, g, weights = (
        rng.integers(-3, 4, shape).astype(dtype)
        for shape in ((3, channels, 11, 2), (3, channels, 19, 2), (tables, 4, 19))
    )
    places = rng.integers(-2, 13, weights.shape)
    matrix, hits = matrices(places, weights, 11)
    y = np.einsum("bje,bcek->bcjk", matrix, x)
    dx = np.einsum("bje,bcjk->bcek", matrix, g)
    dw = np.einsum("btje,bcjk,bcek->btj", hits, g, x)
    dw = dw if tables > 1 else dw.sum(0, keepdims=True)

    def resample(x, weights):
        return _native.resample(x, ft.asarray(places), weights, 2)

    def with_gradients(x, weights, g):
        value, pull = ft.vjp(resample, x, weights)
        return value, *pull(g)

    given = [in_any_order(a) for a in (x, weights, g)]
    mapped = ft.vmap(with_gradients)(*(a[None] for a in given))
    for got, batched, want in zip(with_gradients(*given), mapped, (y, dx, dw), strict=True):
        np.testing.assert_array_equal(got, want)
        np.testing.assert_array_equal(batched[0], want)
    np.testing.assert_array_equal(ft.jvp(resample, given[:2], given[:2])[1], 2 * y)


OPERATIONS = {
    "bilinear": lambda F, x: F.interpolate(x, (23, 9), mode="bilinear"),
    "antialiased": lambda F, x: F.interpolate(x, (5, 6), mode="bicubic", antialias=True),
    "nearest": lambda F, x: F.interpolate(x, (23, 31)),
    "adaptive": lambda F, x: F.adaptive_avg_pool2d(x, (5, 7)),
    "reflect": lambda F, x: F.pad(x, (2, 1, 0, 3), "reflect"),
    "replicate": lambda F, x: F.pad(x, (1, 1, 2, 2), "replicate"),
    "average": lambda F, x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
    "average inside": lambda F, x: F.avg_pool2d(x, (2, 5), (3, 2), (1, 2), True, False),
    "maximum": lambda F, x: F.max_pool2d(x, 3, 2, 1),
    "grid": lambda F, x: F.grid_sample(x, x[:, 0, :, :, None] * x[0, 0, 0, :2], align_corners=True),
}


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("channels", [3, 43])
def test_images_against_pytorch(name, channels, in_any_order, rng):
    torch = pytest.importorskip("torch")
    a = rng.standard_normal((2, channels, 14, 40), np.float32)
    theirs = torch.tensor(a, dtype=torch.float64, requires_grad=True)
    want = OPERATIONS[name](torch.nn.functional, theirs)
    g = rng.standard_normal(want.shape, np.float32)
    want.backward(torch.tensor(g))
    for _ in range(3):
        y, pull = ft.vjp(lambda x: OPERATIONS[name](F, x), in_any_order(a))
        for got, expected in ((y, want.detach()), (pull(in_any_order(g))[0], theirs.grad)):
            np.testing.assert_allclose(got, expected, atol=2e-5 * float(expected.abs().max()))


@pytest.mark.parametrize("channels", [16, 37])
@pytest.mark.parametrize("window", [(3, 2, 1), (2, 3, 0), ((1, 4), 1, (0, 2), (1, 2))])
def test_the_first_maximum_of_channels_last_images_gets_the_gradient(channels, window, rng):
    torch = pytest.importorskip("torch")
    a = rng.integers(-2, 3, (2, 9, 11, channels)).astype(np.float32)
    a[0, 4, 4, -1] = np.nan
    theirs = torch.tensor(a.transpose(0, 3, 1, 2), requires_grad=True)
    want = torch.nn.functional.max_pool2d(theirs, *window)
    g = rng.integers(1, 9, want.permute(0, 2, 3, 1).shape).astype(np.float32)
    want.backward(torch.tensor(g).permute(0, 3, 1, 2))
    y, pull = ft.vjp(lambda x: F.max_pool2d(x, *window), ft.asarray(a).transpose(0, 3, 1, 2))
    np.testing.assert_array_equal(y, want.detach())
    np.testing.assert_array_equal(pull(ft.asarray(g).transpose(0, 3, 1, 2))[0], theirs.grad)
