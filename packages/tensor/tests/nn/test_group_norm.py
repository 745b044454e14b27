"""Group norm of images, whose statistics are summed channel by channel, against PyTorch."""

import numpy as np
import pytest

import frazil.tensor as ft
import frazil.tensor.nn.functional as F

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(("dtype", "tolerance"), [(ft.float32, 1e-4), (ft.bfloat16, 1e-2)], ids=str)
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("pixels", "groups"), [((33,), 1), ((19, 23), 4), ((3, 4, 5), 3)])
def test_value_and_gradients(device, rng, dtype, tolerance, channels_last, pixels, groups):
    images = rng.standard_normal((3, *pixels, 24)) + 5 + rng.standard_normal(24)
    arrays = np.moveaxis(images, -1, 1), *rng.standard_normal((2, 24))
    x, weight, bias, cotangent = (
        ft.asarray(np.ascontiguousarray(a), device=device).astype(dtype)
        for a in (*arrays, rng.standard_normal(arrays[0].shape))
    )
    if channels_last:
        x = ft.moveaxis(ft.asarray(images, device=device).astype(dtype), -1, 1)

    def exact(x):
        return torch.tensor(x.astype(ft.float64).numpy(), requires_grad=True)

    leaves = [exact(a) for a in (x, weight, bias)]
    want = torch.nn.functional.group_norm(leaves[0], groups, *leaves[1:])
    y, pull = ft.vjp(lambda x, *affine: F.group_norm(x, groups, *affine), x, weight, bias)
    gradients = torch.autograd.grad(want, leaves, exact(cotangent))
    for got, expected in zip((y, *pull(cotangent)), (want, *gradients), strict=True):
        assert (exact(got) - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize(
    ("norm", "shape"),
    [
        (lambda x, w: F.group_norm(x, 2, w), (3, 2, 0)),
        (lambda x, w: F.batch_norm(x, None, None, w, training=True), (0, 2, 3)),
    ],
    ids=["group_norm", "batch_norm"],
)
def test_statistics_of_nothing_give_the_weight_a_zero_gradient(device, norm, shape):
    x = ft.zeros(shape, device=device)
    y, pullback = ft.vjp(lambda w: norm(x, w), ft.ones(2, device=device))
    assert pullback(ft.ones_like(y))[0].tolist() == [0, 0]
