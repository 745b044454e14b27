"""Convolutions of more than two spatial axes."""

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor.nn import functional as F

torch = pytest.importorskip("torch")


def with_gradients(function, x, w, options):
    y, pullback = ft.vjp(lambda x, w: function(x, w, **options), x, w)
    return y, *pullback(ft.sign(y))


@pytest.mark.parametrize("dtype", [ft.float32, ft.float16, ft.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("name", "x", "w", "options"),
    [
        ("conv3d", (4, 16, 8, 12, 14), (32, 16, 3, 3, 3), {"padding": (1, 0, 2)}),
        ("conv3d", (2, 3, 6, 9, 8), (5, 3, 2, 3, 5), {"stride": 2, "dilation": (2, 1, 1)}),
        ("conv3d", (2, 24, 5, 7, 9), (16, 24, 1, 1, 1), {}),
        ("conv3d", (2, 8, 4, 5, 6), (8, 1, 3, 3, 3), {"padding": 1, "groups": 8}),
        ("conv_transpose3d", (2, 8, 3, 4, 5), (8, 4, 2, 3, 2), {"stride": (2, 1, 3), "groups": 2}),
    ],
)
def test_cudnn_gives_exact_sums_of_small_integers(name, x, w, options, dtype, cuda, rng):
    x, w = (rng.integers(-1, 2, shape).astype(np.float64) for shape in (x, w))
    theirs = [torch.tensor(a, requires_grad=True) for a in (x, w)]
    y = getattr(torch.nn.functional, name)(*theirs, **options)
    wanted = y, *torch.autograd.grad(y, theirs, y.sign())
    ours = [ft.asarray(a, device=cuda).astype(dtype) for a in (x, w)]
    jitted = ft.jit(lambda x, w: with_gradients(getattr(F, name), x, w, options))
    for found in (with_gradients(getattr(F, name), *ours, options), jitted(*ours), jitted(*ours)):
        for a, b in zip(found, wanted, strict=True):
            rounded = ft.asarray(b.detach().numpy()).astype(dtype).astype(ft.float32)
            np.testing.assert_array_equal(a.astype(ft.float32).numpy(), rounded.numpy())


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
def test_vmap_of_a_gradient_is_a_loop_of_them(axes, device, rng):
    x, w = (
        ft.asarray(rng.normal(size=(3, *shape)), device=device)
        for shape in [(2, 4, 3, 4, 5), (6, 2, 2, 2, 3)]
    )

    def f(x, w):
        return with_gradients(F.conv3d, x, w, {"groups": 2, "padding": 1, "stride": (1, 2, 1)})

    given = [a if axis == 0 else a[1] for a, axis in zip((x, w), axes, strict=True)]
    for a, b in zip(ft.jit(ft.vmap(f, axes))(*given), f(x[1], w[1]), strict=True):
        np.testing.assert_allclose(a[1].numpy(), b.numpy(), atol=1e-12)


def test_dropout3d_drops_whole_channels(device):
    ft.random.seed(0)
    channels = ft.nn.Dropout3d(0.5)(ft.ones((4, 8, 2, 3, 2), device=device)).flatten(2)
    assert (channels == channels[..., :1]).all()
    assert ft.unique_values(channels).tolist() == [0, 2]
