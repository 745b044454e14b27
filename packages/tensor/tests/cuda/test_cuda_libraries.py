"""cuBLASLt and cuDNN against the CPU in float64, in the layouts that they are handed."""

from functools import partial

import numpy as np
import pytest

import frazil.tensor as ft
import frazil.tensor.nn.functional as F
from frazil.tensor import _native

# Relative L2 error. TF32 would give 3e-4 in float32.
TOLERANCE = {"float64": 1e-13, "float32": 3e-6, "float16": 2e-3, "bfloat16": 1.5e-2}


@pytest.fixture(autouse=True)
def _cudnn_declines_nothing(monkeypatch, capfd):
    """The fallback gives the same values, so only the log shows that cuDNN did the work."""
    monkeypatch.setenv("FRAZIL_LOG_CUDNN", "1")
    yield
    assert "cuDNN declined" not in capfd.readouterr().err


def check(function, arrays, dtype, cuda, slack=1):
    """Compares the value and all gradients, from inputs that are rounded to `dtype`."""
    rounded = [ft.astype(ft.asarray(array), getattr(ft, dtype)) for array in arrays]

    def run(device, dtype):
        inputs = [ft.astype(x, dtype).to_device(device) for x in rounded]
        y, pull = ft.vjp(function, *inputs)
        cotangent = np.random.default_rng(1).integers(-4, 5, y.shape) / 4
        results = [y, *pull(ft.asarray(cotangent, dtype=dtype, device=device))]
        return [np.asarray(ft.astype(result, ft.float64)) for result in results]

    pairs = zip(run(cuda, getattr(ft, dtype)), run("cpu", ft.float64), strict=True)
    for i, (got, want) in enumerate(pairs):
        error = np.linalg.norm(got - want) / np.linalg.norm(want)
        assert error < slack * TOLERANCE[dtype], f"result {i}"


PRODUCTS = {
    "plain": ((65, 40), (40, 33), lambda a, b: a @ b),
    "transposed": ((40, 64), (32, 40), lambda a, b: a.T @ b.T),
    "misaligned": ((64, 72), (72, 72), lambda a, b: a[:, 1:65] @ b[3:67, 5:69]),
    "stepped": ((16, 24), (24, 16), lambda a, b: a[::-1, ::2] @ b[::2, ::-1]),
    "vectors": ((50,), (50, 7), lambda a, b: (a @ b) * (a @ a) + b.T @ a),
    "outer": ((9, 1), (1, 7), lambda a, b: a @ b),
    "long": ((4, 20_000), (20_000, 3), lambda a, b: a @ b),
    "one b": ((3, 5, 8, 16), (16, 24), lambda a, b: a @ b),
    "one a": ((7, 9), (4, 9, 5), lambda a, b: a @ b),
    "crossed batch": ((3, 1, 7, 9), (4, 9, 5), lambda a, b: a @ b),
    "heads": ((2, 8, 3, 16), (2, 3, 16, 8), lambda a, b: ft.permute_dims(a, (0, 2, 1, 3)) @ b),
    "large batch": ((70_000, 2, 3), (70_000, 3, 2), lambda a, b: a @ b),
    "large batch of vectors": ((70_000, 5, 4), (70_000, 4, 1), lambda a, b: a @ b),
    "bias": ((3, 10, 24), (17, 25), lambda x, w: _native.linear(x, w[:, 1:], w[:, 0])),
    "aligned bias": ((32, 64), (65, 64), lambda x, w: _native.linear(x, w[:64], w[64])),
}


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("case", PRODUCTS)
def test_matmul(cuda, rng, case, dtype):
    *shapes, function = PRODUCTS[case]
    check(function, [rng.standard_normal(shape) for shape in shapes], dtype, cuda)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_matmul(cuda, rng, dtype):
    a, b = (rng.integers(-5, 5, (3, 20, 20, 2)) @ np.array([1, 1j]) for _ in range(2))
    x, y = (ft.asarray(array.astype(dtype), device=cuda) for array in (a, b))
    np.testing.assert_array_equal(x @ y.mT, a @ b.mT)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(
    ("m", "k", "n"), [(1, 768, 96), (7, 33, 5), (128, 4096, 256), (4096, 64, 512)]
)
def test_epilogues(cuda, rng, m, k, n, dtype):
    def layers(x, w, b, other):
        y = F.linear(x, w, b)
        gelu = partial(F.gelu, approximate="tanh")
        # Each product is another, lest they be merged.
        return F.relu(F.linear(x, w, -b)), gelu(F.linear(x, w)), y, gelu(y), F.linear(x, -w) + other

    arrays = [rng.standard_normal(shape) for shape in [(m, k), (n, k), (n,), (m, n)]]
    arrays[1] /= k**0.5
    arrays[1][2, -1] = np.nan
    inputs = [ft.astype(ft.asarray(array), getattr(ft, dtype)) for array in arrays]
    found = ft.jit(layers)(*(x.to_device(cuda) for x in inputs))
    for got, want in zip(found, layers(*(ft.astype(x, ft.float64) for x in inputs)), strict=True):
        got, want = np.asarray(ft.astype(got, ft.float64)), np.asarray(want)
        np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
        got, want = np.nan_to_num(got), np.nan_to_num(want)
        assert np.linalg.norm(got - want) <= TOLERANCE[dtype] * np.linalg.norm(want)


CONVOLUTIONS = {  # x, w, stride, padding, dilation, groups
    "3x3": ((4, 16, 14, 14), (32, 16, 3, 3), (1, 1), (1, 1), (1, 1), 1),
    "stem": ((2, 3, 30, 29), (8, 3, 7, 7), (2, 2), (3, 3), (1, 1), 1),
    "1x1": ((2, 16, 8, 8), (24, 16, 1, 1), (2, 2), (0, 0), (1, 1), 1),
    "one channel": ((1, 1, 8, 8), (5, 1, 3, 3), (1, 1), (0, 0), (1, 1), 1),
    "one pixel": ((3, 8, 3, 3), (8, 8, 3, 3), (1, 1), (0, 0), (1, 1), 1),
    "dilated groups": ((2, 6, 13, 11), (4, 3, 3, 2), (2, 1), (2, 0), (2, 3), 2),
    "depthwise": ((2, 16, 9, 9), (16, 1, 3, 3), (1, 1), (1, 1), (1, 1), 16),
    "1d": ((2, 8, 31), (8, 8, 5), (2,), (2,), (1,), 1),
}


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("case", CONVOLUTIONS)
@pytest.mark.parametrize("channels_last", [False, True])
def test_convolution(cuda, rng, case, dtype, channels_last):
    x_shape, w_shape, *geometry = CONVOLUTIONS[case]
    x, axis = rng.standard_normal(x_shape), -1 if channels_last else 1

    def convolve(x, w):
        return _native.convolution(ft.moveaxis(x, axis, 1), w, *geometry)

    check(convolve, [np.moveaxis(x, 1, axis).copy(), rng.standard_normal(w_shape)], dtype, cuda)


@pytest.mark.parametrize("seed", range(24))
def test_depthwise_convolutions_of_any_geometry(cuda, seed):
    rng = np.random.default_rng(seed)
    channels = int(rng.choice([8, 9, 30, 72, 144, 202]))
    window, stride, dilation = (rng.integers(1, most, 2) for most in (8, 5, 3))
    padding = rng.integers(0, window + 1)
    image = (window - 1) * dilation + rng.integers(1, 40, 2)
    geometry = [tuple(map(int, pair)) for pair in (stride, padding, dilation)]
    arrays = [
        rng.standard_normal((3, channels, *image)),
        rng.standard_normal((channels, 1, *window)),
    ]
    dtype = ["bfloat16", "float32", "float16"][seed % 3]
    check(lambda x, w: _native.convolution(x, w, *geometry, channels), arrays, dtype, cuda)


def attend(mask=None, causal=False):
    def function(q, k, v):
        on_device = None if mask is None else ft.asarray(mask, device=q.device)
        return _native.attention(q, k, v, on_device, causal, q.shape[-1] ** -0.5, None)

    return function


@pytest.mark.parametrize(
    ("heads", "queries", "keys", "causal", "dtype"),
    [
        ((4, 4), 128, 128, True, "bfloat16"),
        ((4, 2), 100, 100, True, "float16"),
        ((4, 1), 37, 200, False, "bfloat16"),
        ((1, 1), 70, 30, True, "bfloat16"),
        ((2, 2), 5, 9, True, "float16"),
        ((2, 2), 1, 128, False, "bfloat16"),
        ((2, 1), 20, 30, True, "float32"),
    ],
)
def test_attention(cuda, rng, heads, queries, keys, causal, dtype):
    shapes = [(2, heads[0], queries, 64), (2, heads[1], keys, 64), (2, heads[1], keys, 64)]
    check(attend(causal=causal), [rng.standard_normal(shape) for shape in shapes], dtype, cuda)


@pytest.mark.parametrize(
    ("groups", "keys", "width", "causal", "dtype"),
    [
        (4, 1, 8, False, "bfloat16"),
        (2, 257, 64, False, "bfloat16"),
        (1, 5000, 24, False, "float16"),
        (4, 3001, 128, False, "float32"),
        (2, 40, 256, False, "float16"),
        (2, 9, 4, True, "float32"),
    ],
)
def test_attention_of_one_query(cuda, rng, groups, keys, width, causal, dtype):
    mask = rng.random((3, 1, 1, keys)) < 0.7
    mask[0, ..., 0], mask[1] = True, False
    shapes = [(3, 4, 1, width), (3, keys + 2, groups, width), (3, groups, keys, width)]

    def function(q, k, v):
        # With one key the other gradients are zero, against which no error is small.
        return attend(mask, causal)(q, k.swapaxes(1, 2)[:, :, 2:], v) + q * k[:, :1, :1]

    check(function, [rng.standard_normal(shape) for shape in shapes], dtype, cuda)


@pytest.mark.parametrize(("heads", "width"), [(8, 64), (6, 128), (4, 8)])
def test_attention_of_one_query_over_a_cache_that_is_not_full(cuda, rng, heads, width):
    lengths = rng.integers(1, 2500, 70)
    shapes = [(70, heads, 1, width), *[(70, 2, 2500, width)] * 2]
    q, k, v = (ft.asarray(rng.standard_normal(s, np.float32)).astype(ft.float16) for s in shapes)
    mask = ft.asarray(np.arange(2500) < lengths[:, None, None, None])
    want = np.asarray(attend(mask)(*(x.astype(ft.float32) for x in (q, k, v))))
    k, v = (ft.where(mask.mT, x, np.nan) for x in (k, v))
    got = attend(mask)(*(x.to_device(cuda) for x in (q, k, v)))
    np.testing.assert_allclose(got, want, atol=2e-3)


@pytest.mark.parametrize("seed", range(24))
def test_tiled_attention_of_any_shape(cuda, monkeypatch, seed):
    if seed % 4 == 3:
        monkeypatch.setenv("FRAZIL_NO_WGMMA", "1")
    rng = np.random.default_rng(seed)
    batch, groups, sharing = (int(n) for n in rng.integers(1, 4, 3))
    queries, keys = (int(n) for n in rng.integers([2, 65], 400))
    width, value_width = (int(n) for n in rng.choice([8, 40, 64, 64, 80, 128], 2))
    heads, causal = groups * sharing, bool(rng.integers(2))
    distance = np.abs(np.arange(queries)[:, None] - np.arange(keys))
    mask = [
        None,
        distance < rng.integers(2, 150),
        np.arange(keys) < rng.integers(2, keys, (batch, 1, 1, 1)),
        rng.standard_normal((1, heads, keys, queries), np.float32).swapaxes(2, 3),
        np.where(rng.random((batch, 1, queries, 1)) < 0.2, -np.inf, -distance / 8).astype("f"),
    ][seed % 5]
    keep = rng.random((batch, heads, queries, keys)) < 0.8 if seed % 3 == 0 else None

    def function(q, k, v):
        seen, kept = (x if x is None else ft.asarray(x, device=q.device) for x in (mask, keep))
        if keep is not None and q.device.type == "cpu":
            kept = kept.astype(ft.float64)
        return _native.attention(q.swapaxes(1, 2), k, v[..., 1:], seen, causal, 0.15, kept)

    shapes = [
        (batch, queries, heads, width),
        (batch, groups, keys, width),
        (batch, groups, keys, value_width + 1),
    ]
    dtype = ["bfloat16", "float16"][seed // 12]
    check(function, [rng.standard_normal(shape) for shape in shapes], dtype, cuda)


@pytest.mark.parametrize(("length", "width"), [(2100, 64), (130, 256)])
def test_attention_with_a_long_window_or_wide_heads(cuda, rng, length, width):
    mask = np.abs(np.arange(length)[:, None] - np.arange(length)) < 40
    arrays = [rng.standard_normal((1, 1, length, width)) for _ in "qkv"]
    for function in attend(mask), attend(causal=True):
        check(function, arrays, "bfloat16", cuda)


@pytest.mark.parametrize("seed", range(10))
def test_short_attention_of_any_shape(cuda, seed):
    rng = np.random.default_rng(seed)
    batch, heads, queries, keys = (int(n) for n in rng.integers([1, 1, 1, 2], [6, 5, 65, 65]))
    width, causal = int(rng.choice([8, 24, 32, 64, 128])), queries > 1 and seed % 3 == 0
    shared = [(batch, heads), (1, heads), (batch, 1), (1, 1)][seed % 4]

    def function(q, k, v, bias):
        q, v = q.swapaxes(1, 2), v[..., 1:]
        return _native.attention(q, k, v, bias, causal, (-1) ** seed * width**-0.5, None)

    shapes = [
        (batch, queries, heads, width),
        (batch, heads, keys, width),
        (batch, heads, keys, width + 1),
        (*shared, queries, keys),
    ]
    dtype = ["bfloat16", "float16"][seed // 5]
    check(function, [rng.standard_normal(shape) for shape in shapes], dtype, cuda)


@pytest.mark.parametrize("length", [49, 128])
def test_attention_on_packed_qkv(cuda, rng, length):
    def function(qkv):
        return attend(causal=True)(*ft.unstack(ft.permute_dims(qkv, (2, 0, 3, 1, 4))))

    check(function, [rng.standard_normal((2, length, 3, 4, 32))], "bfloat16", cuda)


@pytest.mark.parametrize(("batch", "groups"), [(1, 1), (2, 2)])
def test_attention_on_packed_grouped_heads(cuda, rng, batch, groups):
    def function(qkv):
        heads = qkv.swapaxes(1, 2)
        v, q, k = heads[:, :groups], heads[:, groups:-groups], heads[:, -groups:]
        return attend(causal=True)(q, k, v)

    check(function, [rng.standard_normal((batch, 96, 4 + 2 * groups, 32))], "bfloat16", cuda)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("mask_shape", [(1, 1, 128, 128), (2, 1, 51, 51), (2, 2, 64, 192)], ids=str)
def test_attention_with_rows_masked_whole(cuda, rng, mask_shape, causal):
    mask = rng.random(mask_shape) < 0.6
    mask[..., 3, :] = False
    mask[..., -5, :-9] = False
    queries, keys = mask_shape[2:]
    arrays = [rng.standard_normal((2, 2, length, 32)) for length in (queries, keys, keys)]
    check(attend(mask, causal), arrays, "bfloat16", cuda)


@pytest.mark.parametrize(
    ("queries", "keys", "masked"),
    [(192, 192, True), (64, 64, False), (70, 70, False), (1, 128, False), (2, 128, False)],
)
def test_attention_gradients_with_scores_far_below_zero(cuda, rng, queries, keys, masked):
    q, k, v = (rng.standard_normal((1, 2, length, 64)) for length in (queries, keys, keys))
    q[..., 0], k[..., 0] = 30, -32  # Every score is near -120.
    mask = np.tri(queries, keys, dtype=bool) if masked else None

    def function(q, k, v):
        # The gradients along the large feature are all cancellation, so they are left out.
        q, k = (ft.concat([_native.stop_gradient(x[..., :1]), x[..., 1:]], axis=-1) for x in (q, k))
        return attend(mask)(q, k, v)

    check(function, [q, k, v], "float16", cuda, slack=30 if queries == 1 else 1)


@pytest.mark.parametrize("scale", [1e4, 1e6, 1e10])
def test_attention_with_huge_scores_picks_one_key(cuda, rng, scale):
    keys = rng.choice([-1.0, 1.0], (1, 2, 100, 64))
    q, v = keys[:, :, ::-1], rng.integers(-4, 5, keys.shape)
    q, k, v = (ft.asarray(x, dtype=ft.float16, device=cuda) for x in (q, keys, v))
    y, pull = ft.vjp(lambda v: _native.attention(q, k, v, None, False, scale, None), v)
    assert y.tolist() == v[:, :, ::-1].tolist()
    if scale < 1e7:  # Beyond that the logsumexp, a float32, no longer tells the weights.
        np.testing.assert_allclose(pull(y)[0], v, atol=1e-2)


def test_results_of_more_than_two_to_the_31_elements(cuda):
    rows = (1 << 16) + 8
    x = ft.astype(ft.arange(rows, device=cuda) == rows - 1, ft.bfloat16)[:, None] + ft.ones(
        8, dtype=ft.bfloat16, device=cuda
    )
    ends = ft.asarray([0, -1], device=cuda)
    product = x @ ft.ones((8, 1 << 15), dtype=ft.bfloat16, device=cuda)
    assert product[ends, -1].tolist() == [8, 16]
    del product
    images = ft.broadcast_to(x[:, :, None, None], (rows, 8, 32, 32))
    weight = ft.ones((32, 8, 1, 1), dtype=ft.bfloat16, device=cuda)
    assert ft.nn.functional.conv2d(images, weight)[:, -1, -1, -1][ends].tolist() == [8, 16]


def test_attention_on_a_batch_larger_than_a_grid(cuda, rng):
    for heads in (1, 2):
        arrays = [rng.standard_normal((66_000, count, 2, 8)) for count in (heads, 1, 1)]
        check(attend(), arrays, "float16", cuda)


@pytest.mark.parametrize(
    ("groups", "queries", "keys", "causal", "masked", "dtype"),
    [
        (4, 128, 128, True, False, "bfloat16"),
        (2, 256, 256, False, True, "float16"),
        (4, 64, 192, False, False, "bfloat16"),
        (1, 51, 51, True, True, "bfloat16"),
        (4, 40, 72, False, False, "float16"),
    ],
)
def test_attention_with_dropout(cuda, rng, groups, queries, keys, causal, masked, dtype):
    keep = rng.random((2, 4, queries, keys)) < 0.7
    mask = rng.random((queries, keys)) < 0.8

    def function(q, k, v):
        # Dropout given as floats is composed from plain products, which makes it the reference.
        kept = ft.asarray(keep if q.device.type == "cuda" else keep * 1.0, device=q.device)
        seen = ft.asarray(mask, device=q.device) if masked else None
        return _native.attention(q, k, v, seen, causal, 0.125, kept)

    shapes = [(2, 4, queries, 64), (2, groups, keys, 64), (2, groups, keys, 64)]
    check(function, [rng.standard_normal(shape) for shape in shapes], dtype, cuda)


@pytest.mark.parametrize(
    ("bias", "groups", "queries", "keys", "causal", "drops"),
    [
        ((1, 4), 4, 128, 128, False, False),
        ((1, 4), 4, 49, 49, False, False),
        ((1, 4), 2, 49, 49, False, False),
        ((3, 4), 4, 49, 49, False, False),
        ((3, 4), 2, 64, 200, True, True),
        ((3, 1), 4, 128, 128, True, False),
        ((1, 1), 1, 37, 70, False, True),
    ],
)
@pytest.mark.parametrize("wide", [False, True], ids=["narrow", "wide"])
def test_the_gradient_of_attentions_bias(
    cuda, rng, bias, groups, queries, keys, causal, drops, wide
):
    keep = rng.random((3, 4, queries, keys)) < 0.7

    def function(q, k, v, bias):
        kept = ft.asarray(keep, device=q.device) if drops else None
        bias = bias + ft.zeros((), device=q.device) if wide else bias
        return _native.attention(q, k, v, bias, causal, 0.2, kept)

    shapes = [(3, 4, queries, 32), *[(3, groups, keys, 32)] * 2, (*bias, queries, keys)]
    check(function, [rng.standard_normal(shape) for shape in shapes], "bfloat16", cuda)


def test_attention_with_dropout_under_every_transform(device, rng):
    q, k, v = (ft.asarray(rng.standard_normal((3, 1, 2, 5, 4)), device=device) for _ in range(3))
    bias = ft.asarray(rng.standard_normal((5, 5)), device=device)
    keep = ft.asarray(rng.random((3, 1, 2, 5, 5)) < 0.7, device=device)

    def results(keep):
        def loss(q, k, v, bias, keep):
            return ft.sum(_native.attention(q, k, v, bias, True, 0.5, keep) ** 2)

        def each(q, k, v, keep):
            first = ft.grad(loss, argnums=(0, 1, 2))(q, k, v, bias, keep)
            second = ft.jvp(lambda q: ft.grad(loss)(q, k, v, bias, keep), (q,), (k,))[1]
            return (*first, second, ft.grad(loss, argnums=3)(q, k, v, bias, keep))

        return ft.vmap(each)(q, k, v, keep)

    for got, want in zip(results(keep), results(ft.astype(keep, ft.float64)), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_depthwise_convolutions_of_several_sizes_in_turn(cuda, rng, dtype):
    for size in [(56, 56), (28, 28), (14, 28), (28, 14), (7, 7)] * 2:
        arrays = rng.standard_normal((4, 32, *size)), rng.standard_normal((32, 1, 3, 3))
        check(partial(F.conv2d, padding=1, groups=32), arrays, dtype, cuda)
