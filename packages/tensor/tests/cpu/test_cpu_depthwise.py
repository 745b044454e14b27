"""The CPU's depthwise convolution against PyTorch, on small integers, whose sums are exact."""

import numpy as np
import pytest

import frazil.tensor as ft
import frazil.tensor.nn.functional as F

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("seed", range(8))
def test_values_and_gradients(seed):
    rng = np.random.default_rng(seed)
    channels, dtype = int(rng.choice([2, 7, 16, 21, 70, 133])), ["float32", "float64"][seed % 2]
    low = {"stride": 1, "dilation": 1, "padding": 0}
    options = {name: rng.integers(n, n + 3, 2).tolist() for name, n in low.items()}
    shapes = (
        (rng.integers(1, 10), channels, *rng.integers(13, 40, 2)),
        (channels, 1, *rng.integers(1, 6, 2)),
    )
    arrays = [rng.integers(-2, 3, shape).astype(dtype) for shape in shapes]

    leaves = [torch.tensor(x, requires_grad=True) for x in arrays]
    want = torch.nn.functional.conv2d(*leaves, groups=channels, **options)
    y, pull = ft.vjp(lambda *a: F.conv2d(*a, groups=channels, **options), *map(ft.asarray, arrays))
    gradients = torch.autograd.grad(want, leaves, want.sign())
    for got, expected in zip((y, *pull(ft.sign(y))), (want.detach(), *gradients), strict=True):
        np.testing.assert_array_equal(got, expected)
