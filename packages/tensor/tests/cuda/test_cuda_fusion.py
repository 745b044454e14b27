"""Fused kernels against NumPy in float64, at the sizes and layouts where their strategies change.

A row is held by part of a warp, a warp or several, or in shared memory, or is read again for each
stage; columns are reduced by one block or by many.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import frazil.tensor as ft
import frazil.tensor.nn.functional as F

TOLERANCES = {"bfloat16": 1e-2, "float16": 2e-3, "float32": 2e-5, "float64": 1e-12}


def doubles(x):
    return np.asarray(ft.astype(x, ft.float64))


@pytest.fixture
def draw(cuda, rng):
    """Gives a random tensor, and its values in float64."""

    def draw(shape, dtype="float32", mean=0.0):
        values = mean + rng.standard_normal(shape, np.float32)
        x = ft.astype(ft.asarray(values, device=cuda), getattr(ft, dtype))
        ft.eval(x)
        return x, doubles(x)

    return draw


def assert_near(got, want, dtype):
    """Each element, within the tolerance of its own size or of the typical one."""
    typical = np.sqrt(np.mean(want[np.isfinite(want)] ** 2))
    assert_allclose(doubles(got), want, rtol=TOLERANCES[dtype], atol=TOLERANCES[dtype] * typical)


def normalized(x, weight, bias, g, axes):
    """The result, the gradient of x, and the terms of the weight's."""
    scale = (x.var(axes, keepdims=True) + 1e-5) ** -0.5
    unit, pulled = (x - x.mean(axes, keepdims=True)) * scale, g * weight
    aligned = (pulled * unit).mean(axes, keepdims=True)
    dx = (pulled - pulled.mean(axes, keepdims=True) - unit * aligned) * scale
    return unit * weight + bias, dx, g * unit


def log_softmax(x):
    with np.errstate(invalid="ignore"):
        shifted = x - x.max(-1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


@ft.jit
def layer_norm_with_gradients(x, weight, bias, g):
    y, pull = ft.vjp(lambda x, w, b: F.layer_norm(x, w.shape, w, b), x, weight, bias)
    return y, *pull(g)


@pytest.mark.parametrize(
    ("rows", "length", "dtype"),
    [
        (5, 10, "float32"),
        (100, 37, "float16"),
        (40_001, 7, "float32"),
        (5003, 100, "bfloat16"),
        (2501, 768, "bfloat16"),
        (601, 1000, "float64"),
        (301, 4099, "float32"),
        (140, 8192, "float32"),
        (40, 20_000, "bfloat16"),
    ],
)
def test_layer_norm(draw, rows, length, dtype):
    shapes = [(rows, length), length, length, (rows, length)]
    tensors, arrays = zip(*(draw(shape, dtype, mean=1) for shape in shapes), strict=True)
    y, dx, dw = normalized(*arrays, 1)
    got = layer_norm_with_gradients(*tensors)
    for result, want in zip(got, (y, dx, dw.sum(0), arrays[3].sum(0)), strict=True):
        assert_near(result, want, dtype)
    for result, again in zip(got, layer_norm_with_gradients(*tensors), strict=True):
        assert_array_equal(doubles(result), doubles(again))


@pytest.mark.parametrize(
    ("rows", "length", "dtype"),
    [
        (128, 10, "float32"),
        (300, 1000, "bfloat16"),
        (600, 9001, "float16"),
        (270, 50_257, "bfloat16"),
        (9, 50_304, "bfloat16"),
        (9, 50_257, "float32"),
        (34, 150_001, "float32"),
        (4, 1 << 20, "float32"),
    ],
)
def test_cross_entropy_and_its_gradient(cuda, rng, draw, rows, length, dtype):
    x, a = draw((rows, length), dtype)
    labels = rng.integers(0, length, rows)
    labels[:2] = 0, length - 1

    @ft.jit
    def step(x, labels):
        # These are logits that nothing else sees, which their gradient may overwrite.
        logits = ft.concat([x[1:], x[:1]])
        losses, pull = ft.vjp(lambda z: F.cross_entropy(z, labels, reduction="none"), logits)
        return losses, pull(ft.ones_like(losses))[0]

    losses, gradient = step(x, ft.asarray(labels, device=cuda))
    logs = log_softmax(np.roll(a, -1, 0))
    want = np.exp(logs)
    want[np.arange(rows), labels] -= 1
    assert_near(losses, -logs[np.arange(rows), labels], dtype)
    assert_allclose(doubles(gradient), want, rtol=TOLERANCES[dtype], atol=1e-7)


@pytest.mark.parametrize("length", [48, 1032, 20_008])
def test_softmax_keeps_special_values_to_their_rows_in_every_layout(cuda, rng, length):
    a = rng.standard_normal((400_000 // length, length), np.float32)
    a[2, 2] = a[4, -10] = np.nan
    a[6, : length // 2] = a[8] = -np.inf
    a[10, 4] = np.inf
    x = ft.asarray(a, device=cuda)
    whole = slice(None)
    for view in [
        whole,
        (whole, slice(1, -2)),
        (slice(None, None, 2),) * 2,
        (whole, slice(None, None, -1)),
    ]:
        want = np.exp(log_softmax(a[view].astype(np.float64)))
        assert_allclose(ft.jit(F.softmax, static_argnums=1)(x[view], -1), want, rtol=2e-5)
    crosswise = ft.asarray(a.T.copy(), device=cuda).T
    assert_allclose(F.softmax(crosswise, -1), np.exp(log_softmax(a.astype(np.float64))), rtol=2e-5)


@pytest.mark.parametrize(
    ("shape", "channels_last", "dtype"),
    [
        ((4, 3, 5, 5), True, "float32"),
        ((32, 64, 28, 28), True, "bfloat16"),
        ((16, 2048, 7, 7), True, "bfloat16"),
        ((33, 100, 19, 17), True, "float16"),
        ((9, 37, 61, 53), True, "float64"),
        ((32, 6, 64, 64), False, "bfloat16"),
        ((7, 300, 9, 9), False, "float32"),
    ],
    ids=str,
)
def test_batch_norm(draw, shape, channels_last, dtype):
    def images():
        if not channels_last:
            return draw(shape, dtype, mean=1)
        x, a = draw((shape[0], *shape[2:], shape[1]), dtype, mean=1)
        return ft.permute_dims(x, (0, 3, 1, 2)), a.transpose(0, 3, 1, 2)

    @ft.jit
    def step(x, weight, bias, g):
        y, pull = ft.vjp(lambda x, w, b: F.batch_norm(x, None, None, w, b, True), x, weight, bias)
        return y, *pull(g)

    (x, a), (g, c), (weight, w), (bias, b) = (
        images(),
        images(),
        *(draw(shape[1], dtype) for _ in "wb"),
    )
    axes = (0, 2, 3)
    y, dx, dw = normalized(a, w[:, None, None], b[:, None, None], c, axes)
    wanted = (y, dx, dw.sum(axes), c.sum(axes))
    for result, want in zip(step(x, weight, bias, g), wanted, strict=True):
        assert_near(result, want, dtype)


def test_blocks_that_take_several_long_rows(cuda, rng):
    rows, length = 9001, 12_301
    peaks = rng.integers(0, length, rows)
    hot = ft.arange(length, device=cuda) == ft.asarray(peaks, device=cuda)[:, None]
    x = ft.astype(hot, ft.float16) * 10
    ft.eval(x)
    y = ft.jit(lambda x: F.softmax(x, -1))(x)
    assert_array_equal(ft.argmax(y, axis=1), peaks)
    total = np.exp(10) + length - 1
    assert_allclose(ft.max(y, axis=1), np.exp(10) / total, rtol=1e-3)
    assert_allclose(ft.min(y, axis=1), 1 / total, rtol=2e-3)


def test_batch_variance_survives_large_means_and_outliers(cuda, rng):
    a = rng.standard_normal((200_000, 8), np.float32)
    a[:, :2] += [1e4, 1e6]
    a[0, 2] = a[-1, 3] = 1e5
    a[:, 4] = 0.1
    a[777, 5], a[778, 6] = np.nan, np.inf
    mean, variance = ft.zeros(8, device=cuda), ft.zeros(8, device=cuda)
    F.batch_norm(ft.asarray(a, device=cuda), mean, variance, training=True, momentum=1.0)
    with np.errstate(invalid="ignore"):
        assert_allclose(variance, a.astype(np.float64).var(0, ddof=1), rtol=2e-5, atol=1e-12)


@pytest.mark.parametrize("shape", [(128, 256), (3001, 776), (3, 70_000), (100_000, 5)], ids=str)
def test_several_reductions_with_a_stored_result(draw, shape):
    @ft.jit
    def step(x, y):
        z = x * y
        return z, ft.sum(z, axis=0), ft.max(z, axis=0) - ft.min(x, axis=0)

    (x, a), (y, b) = draw(shape), draw(shape)
    wanted = (a * b, (a * b).sum(0), (a * b).max(0) - a.min(0))
    for result, want in zip(step(x, y), wanted, strict=True):
        assert_near(result, want, "float32")


def test_an_optimiser_updates_many_tensors_together(cuda, rng, draw):
    shapes = [(1,), (10,), (1_000_003,), (64, 128, 3, 3), (8, 3, 7, 7)]
    shapes += [(int(size),) for size in rng.integers(2, 3000, 120)]
    params, values = map(list, zip(*map(draw, shapes), strict=True))
    grads, slopes = map(list, zip(*map(draw, shapes), strict=True))
    for i in (3, 4):
        last = ft.asarray(slopes[i].transpose(0, 2, 3, 1).astype(np.float32, "C"), device=cuda)
        grads[i] = ft.permute_dims(last, (0, 3, 1, 2))
    optimizer = ft.optim.SGD(params, lr=0.5, momentum=0.5)
    step = ft.jit(lambda optimizer, params, grads: optimizer.step(params, grads))
    for _ in range(3):
        step(optimizer, params, grads)
    for param, value, slope in zip(params, values, slopes, strict=True):
        assert_allclose(param, value - 0.5 * (1 + 1.5 + 1.75) * slope, atol=1e-5)


@pytest.mark.parametrize("shape", [(256, 512), (1025, 1100), (9, 200_003), (50, 30, 750)], ids=str)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_maps_that_transpose(draw, shape, dtype):
    (x, a), (y, b) = draw(shape, dtype), draw(shape[::-1], dtype)
    got = ft.maximum(x, ft.permute_dims(y, tuple(range(len(shape)))[::-1]))
    ft.eval(got)
    assert_array_equal(doubles(got), np.maximum(a, b.T))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_rounding_in_pairs_agrees_with_the_cpu(cuda, dtype):
    upper = np.arange(1 << 16, dtype=np.uint32)[:, None] << 16
    a = (upper | np.uint32([0, 0x1000, 0x1001, 0x7FFF, 0x8000, 0x8001, 0xFFFF])).view(np.float32)

    def rounded(device):
        narrow = ft.astype(ft.asarray(a.ravel()[:-1], device=device), getattr(ft, dtype))
        square = narrow * narrow + narrow
        ft.eval(narrow, square)
        return doubles(narrow), doubles(square)

    assert_array_equal(rounded(cuda), rounded("cpu"))


@pytest.mark.parametrize("length", [1 << 10, 1 << 15])
def test_more_than_two_to_the_31_elements(cuda, length):
    rows = (1 << 31) // length + 1
    last = ft.astype(ft.arange(rows, device=cuda) == rows - 1, ft.int8)
    x = last[:, None] * ft.astype(ft.arange(length, device=cuda) % 4, ft.int8)
    ft.eval(x)

    @ft.jit
    def by_rows(x):
        top = ft.max(x, axis=1, keepdims=True)
        return top - x, top

    gaps, top = by_rows(x)
    assert_array_equal(gaps[-1], 3 - np.arange(length) % 4)
    assert (top[-1].item(), ft.sum(top).item(), ft.max(gaps[:-1]).item()) == (3, 3, 0)
    doubled, sums = ft.jit(lambda x: (y := x + x, ft.sum(y, axis=0)))(x)
    assert_array_equal([doubled[-1], sums], [np.arange(length) % 4 * 2] * 2)


@pytest.mark.parametrize("crossed", ["x", "g", "xg"])
def test_rows_of_transposed_operands(draw, crossed):
    def operand(name):
        if name not in crossed:
            return draw((3, 1100, 384))
        return tuple(x.mT for x in draw((3, 384, 1100)))

    tensors, values = zip(operand("x"), draw(384), draw(384), operand("g"), strict=True)
    y, dx, dw, _ = layer_norm_with_gradients(*tensors)
    want_y, want_dx, terms = normalized(*values, -1)
    for got, want in (y, want_y), (dx, want_dx), (dw, terms.sum((0, 1))):
        assert_near(got, want, "float32")


def test_a_large_copy_into_unaligned_rows(draw):
    x, values = draw((1100, 1024), "bfloat16")
    assert_array_equal(
        doubles(ft.concat([x[:, :1001], x[:, :2]], axis=1)), values[:, [*range(1001), 0, 1]]
    )
