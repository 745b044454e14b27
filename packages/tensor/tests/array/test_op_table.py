"""Every op against NumPy (values), finite differences (derivatives) and a loop (vmap).

A row gives the op, its meaning in NumPy, and its arguments. An argument is a shape, for floats
from -2 to 2, or a function that draws one.
"""

# The table keeps one row to a line.
# ruff: noqa: E501

import math
from typing import NamedTuple

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

import frazil.tensor as ft
from frazil.tensor.nn import functional as F


def floats(low, high, *shape):
    return lambda rng: rng.uniform(low, high, shape)


def ints(low, high, *shape):
    return lambda rng: rng.integers(low, high, shape)


def bools(*shape):
    return lambda rng: rng.random(shape) < 0.6


def distinct(*shape):
    """Far enough apart to stay distinct in bfloat16, so that no derivative meets a tie."""
    return lambda rng: (rng.permutation(math.prod(shape)).reshape(shape) - 100.5) / 64


def log_softmax(x, axis=-1):
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


def windows(x, size, stride=1, padding=0, dilation=1, fill=0.0):
    x = np.pad(x, [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2], constant_values=fill)
    spans = [(n - 1) * dilation + 1 for n in size]
    return sliding_window_view(x, spans, (2, 3))[:, :, ::stride, ::stride, ::dilation, ::dilation]


def conv(x, w, stride=1, padding=0, dilation=1, groups=1):
    patches = np.split(windows(x, w.shape[2:], stride, padding, dilation), groups, 1)
    pairs = zip(patches, np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("ncpqrs,kcrs->nkpq", p, k) for p, k in pairs], 1)


def overlap_add(patches, stride):
    n, c, p, q, r, s = patches.shape
    out = np.zeros((n, c, (p - 1) * stride + r, (q - 1) * stride + s))
    for i, j in np.ndindex(p, q):
        out[:, :, i * stride : i * stride + r, j * stride : j * stride + s] += patches[:, :, i, j]
    return out


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def attention(q, k, v, bias=0.0):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    return np.exp(log_softmax(q @ k.mT / math.sqrt(q.shape[-1]) + bias)) @ v


def scattered(ufunc):
    def reference(x, indices, updates):
        x = x.copy()
        ufunc.at(x, indices, updates)
        return x

    return reference


def assigned(x, index, value):
    x = x.copy()
    x[index] = value
    return x


def cross_entropy(x, labels):
    return -np.take_along_axis(log_softmax(x), labels[:, None], 1)[:, 0]


class Row(NamedTuple):
    op: object
    reference: object
    arguments: tuple


TABLE = {}


def row(name, op, reference, *arguments):
    assert name not in TABLE
    TABLE[name] = Row(op, reference, arguments)


def alike(name, function, *arguments):
    """For an op that reads the same in both libraries: `function` takes the namespace first."""
    row(name, lambda *x: function(ft, *x), lambda *x: function(np, *x), *arguments)


def named(names, *arguments, **options):
    for name in names.split():
        label = "-".join([name, *(f"{k}={v}" for k, v in options.items())])
        alike(label, lambda xp, *x, name=name: getattr(xp, name)(*x, **options), *arguments)


# fmt: off
M, BOX, IMAGES, POSITIVE = (3, 4), (2, 3, 4), (2, 4, 5, 6), floats(0.3, 3, 3, 4)
QKV = (2, 4, 5, 8), (2, 2, 6, 8), (2, 2, 6, 8)
sdpa = F.scaled_dot_product_attention

named("negative abs sign floor ceil trunc round signbit exp expm1 sin cos atan sinh cosh tanh", M)
named("asinh square tril triu matrix_transpose flip", M)
named("cbrt sqrt log log1p log2 log10 reciprocal", POSITIVE)
named("tan asin acos atanh", floats(-0.9, 0.9, 3, 4))
named("acosh", floats(1.2, 3, 3, 4))
named("add subtract multiply maximum minimum atan2 hypot copysign logaddexp", (3, 1), (4,))
named("equal not_equal less less_equal", M, (4,))
named("divide floor_divide remainder", M, POSITIVE)
named("pow", POSITIVE, (4,))
named("bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift", ints(-9, 9, 3, 4), ints(0, 5, 4))
named("bitwise_invert", ints(-9, 9, 3, 4))
named("where", bools(3, 4), M, (4,))
row("rsqrt", ft.rsqrt, lambda x: x**-0.5, POSITIVE)
row("erf", ft.erf, special.erf, M)
row("erfc", ft.erfc, special.erfc, M)
row("lgamma", ft.lgamma, special.gammaln, POSITIVE)
row("digamma", ft.digamma, special.digamma, POSITIVE)
row("polygamma", lambda x: ft.polygamma(2, x), lambda x: special.polygamma(2, x), floats(1, 3, 3, 4))
row("erfinv", ft.erfinv, special.erfinv, floats(-0.9, 0.9, 3, 4))
row("sigmoid", ft.sigmoid, lambda x: 1 / (1 + np.exp(-x)), M)
alike("cube", lambda xp, x: x**3, M)
alike("clip", lambda xp, x: xp.clip(x, -0.7, 0.9), M)
alike("complex", lambda xp, a, b: xp.real(z := xp.exp(a + 1j * b) / (b - 3j)) + xp.imag(xp.conj(z) * z**2) + xp.abs(z), floats(-1, 1, 4), (4,))

named("sum prod mean var std", BOX, axis=(0, 2))
named("sum", BOX)
named("max min argmax argmin sort argsort", distinct(*BOX), axis=1)
named("max argmin", distinct(*BOX), keepdims=True)
named("any all count_nonzero", bools(*BOX), axis=0)
named("cumulative_sum cumulative_prod diff", BOX, axis=1)
row("logsumexp", lambda x: ft.logsumexp(x, axis=0), lambda x: np.log(np.exp(x).sum(0)), M)
row("top_k", lambda x: ft.top_k(x, 2)[0], lambda x: -np.sort(-x)[:, :2], distinct(*M))
alike("searchsorted", lambda xp, a, v: xp.searchsorted(xp.sort(a), v, side="right"), ints(0, 9, 7), ints(0, 9, 2, 3))

named("median nanmedian nanmax nanmin cumsum cumprod", distinct(*BOX), axis=2)
named("nansum nanprod nanmean nanvar nanstd", BOX, axis=(0, 2))
alike("quantile", lambda xp, x: xp.quantile(x, [0.1, 0.8], axis=(2, 0)), distinct(*BOX))
alike("average", lambda xp, x, w: xp.average(x, (2, 1), w), BOX, floats(1, 2, 4, 3))
named("cov corrcoef", (2, 8), (8,))
named("exp2 sinc deg2rad rad2deg diag", M)
named("fmax fmin isclose array_equal kron", M, (4,))
named("fmod", M, POSITIVE)
row("xlogy", ft.xlogy, special.xlogy, M, POSITIVE)
alike("angle", lambda xp, a, b: xp.angle(a + 1j * b), POSITIVE, M)
alike("interp", lambda xp, x, gaps, f: xp.interp(x, xp.cumsum(gaps) - 3, f, 0.5), M, floats(0.9, 1.2, 4), (4,))
alike("trapezoid", lambda xp, y, x: xp.trapezoid(y, x, axis=1), BOX, (3,))
named("polyval", (3,), M)
named("dot", M, (2, 4, 3))
named("diag", (3,), k=-2)
alike("stacks", lambda xp, a, b: xp.hstack([xp.vstack([a, a[0]]), xp.column_stack([b, b])]), M, (4,))
alike("norm", lambda xp, x: xp.linalg.norm(x, 1, (2, 0), True) + xp.linalg.norm(x, axis=0), BOX)

alike("reshape", lambda xp, x: xp.reshape(xp.permute_dims(x, (2, 0, 1)), (-1, 3)), BOX)
alike("broadcast_to", lambda xp, x: xp.broadcast_to(x, BOX), (3, 1))
alike("slice", lambda xp, x: x[1, ::-2, None, 1:], BOX)
alike("concat", lambda xp, a, b: xp.concat([a, b, a], axis=1), M, (3, 2))
alike("stack", lambda xp, a, b: xp.stack([a, b], axis=1), M, M)
alike("roll", lambda xp, x: xp.roll(x, 1, axis=1), M)
alike("tile", lambda xp, x: xp.tile(x, (2, 1, 2)), M)
alike("repeat", lambda xp, x: xp.repeat(x, 2, axis=0), M)
alike("diagonal", lambda xp, x: xp.diagonal(x, offset=1), M)
alike("pad", lambda xp, x: xp.pad(x, ((1, 0), (2, 1)), constant_values=1.5), M)
alike("pad-reflect", lambda xp, x: xp.pad(x, ((1, 0), (2, 1)), "reflect"), M)
named("take", BOX, ints(-3, 3, 5), axis=1)
named("take_along_axis", M, ints(0, 4, 3, 6), axis=1)
alike("index", lambda xp, x, i, j: x[i, :, j], BOX, ints(-2, 2, 5), ints(0, 4, 2, 1))
row("at-slice", lambda x, u: x.at[::2, 1:].set(u), lambda x, u: assigned(x, np.s_[::2, 1:], u), M, (3,))
row("at-set", lambda x, i, u: x.at[i].set(u), assigned, M, lambda rng: rng.permutation(3)[:2], (2, 4))
row("at-add", lambda x, i, u: x.at[i].add(u), scattered(np.add), M, ints(0, 3, 5), (5, 4))
row("at-multiply", lambda x, i, u: x.at[i].multiply(u), scattered(np.multiply), M, ints(0, 3, 5), (5, 4))
row("at-max", lambda x, i, u: x.at[i].max(u), scattered(np.maximum), floats(-1.56, -1.3, 3, 4), ints(0, 3, 5), distinct(5, 4))
row("at-min", lambda x, i, u: x.at[i].min(u), scattered(np.minimum), floats(-1.56, -1.3, 3, 4), ints(0, 3, 5), distinct(5, 4))

named("matmul", (2, 1, 3, 8), (3, 8, 5))
alike("matmul-vectors", lambda xp, a, m, b: a @ m @ b, (3,), M, (4,))
alike("einsum", lambda xp, a, b: xp.einsum("iij,kj->ki", a, b), (3, 3, 4), (2, 4))
alike("tensordot", lambda xp, a, b: xp.tensordot(a, b, axes=2), BOX, (3, 4, 2))
row("linear", F.linear, lambda x, w, b: x @ w.T + b, (2, 3, 8), (16, 8), (16,))
row("conv1d", lambda x, w: F.conv1d(x, w, stride=2), lambda x, w: conv(x[:, :, None], w[:, :, None], 2)[:, :, 0], (2, 3, 8), (4, 3, 3))
row("conv2d", lambda x, w, b: F.conv2d(x, w, b, padding=1), lambda x, w, b: conv(x, w, 1, 1) + b[:, None, None], IMAGES, (8, 4, 3, 3), (8,))
row("conv2d-grouped", lambda x, w: F.conv2d(x, w, None, 2, 1, 2, 2), lambda x, w: conv(x, w, 2, 1, 2, 2), IMAGES, (6, 2, 2, 3))
row("conv2d-depthwise", lambda x, w: F.conv2d(x, w, groups=4), lambda x, w: conv(x, w, groups=4), IMAGES, (4, 1, 3, 3))
row("conv_transpose2d", lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, 1), lambda x, w: overlap_add(np.einsum("nkpq,kcrs->ncpqrs", x, w), 2)[..., 1:, 1:], IMAGES, (4, 2, 3, 3))
row("max_pool2d", lambda x: F.max_pool2d(x, 3, 2, 1), lambda x: windows(x, (3, 3), 2, 1, fill=-np.inf).max((4, 5)), distinct(2, 3, 5, 6))
row("max_pool2d-apart", lambda x: F.max_pool2d(x, 2), lambda x: windows(x, (2, 2), 2).max((4, 5)), distinct(2, 3, 5, 6))
row("avg_pool2d", lambda x: F.avg_pool2d(x, 3, 2, 1), lambda x: windows(x, (3, 3), 2, 1).mean((4, 5)), IMAGES)
row("unfold", lambda x: F.unfold(x, 2), lambda x: windows(x, (2, 2)).transpose(0, 1, 4, 5, 2, 3).reshape(2, 16, 20), IMAGES)
row("fold", lambda x: F.fold(x, (3, 4), 2), lambda x: overlap_add(x.reshape(2, 2, 2, 2, 2, 3).transpose(0, 1, 4, 5, 2, 3), 1), (2, 8, 6))
row("interpolate", lambda x: F.interpolate(x, scale_factor=2), lambda x: x.repeat(2, 2).repeat(2, 3), IMAGES)
row("layer_norm", lambda x, w, b: F.layer_norm(x, (8,), w, b), lambda x, w, b: standardized(x, -1) * w + b, (2, 3, 8), (8,), (8,))
row("rms_norm", lambda x, w: F.rms_norm(x, (8,), w, 0.1), lambda x, w: x * w / np.sqrt((x * x).mean(-1, keepdims=True) + 0.1), (3, 8), (8,))
row("batch_norm", lambda x, w, b: F.batch_norm(x, None, None, w, b, True), lambda x, w, b: (standardized(x, (0, 2)).mT * w + b).mT, BOX, (3,), (3,))
row("group_norm", lambda x: F.group_norm(x, 2), lambda x: standardized(x.reshape(2, 2, -1), 2).reshape(IMAGES), IMAGES)
row("relu", F.relu, lambda x: np.maximum(x, 0), M)
row("gelu", F.gelu, lambda x: x * (1 + special.erf(x / 2**0.5)) / 2, M)
row("softmax", lambda x: F.softmax(x, 1), lambda x: np.exp(log_softmax(x, 1)), BOX)
row("log_softmax", lambda x: F.log_softmax(x, -1), log_softmax, BOX)
row("embedding", F.embedding, lambda i, w: w[i], ints(0, 3, 2, 5), M)
row("cross_entropy", lambda x, y: F.cross_entropy(x, y, reduction="none"), cross_entropy, (5, 4), ints(0, 4, 5))
row("cross_entropy-ignore", lambda x, y: F.cross_entropy(x, y, ignore_index=1), lambda x, y: cross_entropy(x, y)[y != 1].mean(), (9, 4), ints(0, 4, 9))
row("attention", lambda *x: sdpa(*x, enable_gqa=True), attention, *QKV)
row("attention-causal", lambda *x: sdpa(*x, is_causal=True, enable_gqa=True), lambda *x: attention(*x, np.triu(np.full((5, 6), -np.inf), 1)), *QKV)
row("attention-bias", lambda *x: sdpa(*x, enable_gqa=True), attention, *QKV, (4, 5, 6))
row("attention-mask", lambda *x: sdpa(*x, enable_gqa=True), lambda q, k, v, m: attention(q, k, v, np.where(m, 0, -np.inf)), *QKV, lambda rng: bools(2, 1, 5, 6)(rng) | np.eye(5, 6, dtype=bool))
# fmt: on

# Errors are measured against the largest element of the expected result, or 1.
TOLERANCES = {"float64": 1e-12, "float32": 5e-6, "float16": 5e-3, "bfloat16": 4e-2}
STEP, DIFFERENCE_TOLERANCE = 1e-6, 2e-7


def draw(name, rng):
    return [a(rng) if callable(a) else rng.uniform(-2, 2, a) for a in TABLE[name].arguments]


def put(arrays, device, dtype=ft.float64):
    return [
        ft.asarray(a, dtype=dtype if a.dtype.kind == "f" else None, device=device) for a in arrays
    ]


def host(x):
    return np.asarray(x.astype(ft.float64) if x.dtype.kind == "f" else x)


def assert_close(actual, expected, tolerance):
    actual, expected = (
        host(x) if isinstance(x, ft.Tensor) else np.asarray(x) for x in (actual, expected)
    )
    assert (actual.shape, actual.dtype.kind) == (expected.shape, expected.dtype.kind)
    bound = tolerance * max(1, np.abs(expected).max())
    np.testing.assert_allclose(actual, expected, rtol=0, atol=bound, equal_nan=False)


def floating(arguments):
    return tuple(i for i, x in enumerate(arguments) if x.dtype.kind == "f")


def weighted(op, weights):
    """A scalar that depends on every output, and not linearly, so second derivatives see the op."""

    def objective(*x):
        y = op(*x)
        w = (
            weights
            if isinstance(y, np.ndarray | np.generic)
            else ft.asarray(weights, device=y.device)
        )
        return (y * w + y * y / 64).sum()

    return objective


def difference(f, arrays, tangents):
    ahead, behind = (
        [x + s * tangents[i] if i in tangents else x for i, x in enumerate(arrays)]
        for s in (STEP, -STEP)
    )
    return (np.asarray(f(*ahead)) - np.asarray(f(*behind))) / (2 * STEP)


def jvp(f, arguments, tangents):
    def partial(*x):
        return f(*(dict(enumerate(arguments)) | dict(zip(tangents, x, strict=True))).values())

    primals = tuple(arguments[i] for i in tangents)
    return ft.jvp(partial, primals, tuple(put(tangents.values(), primals[0].device)))[1]


def is_differentiable(name):
    arrays = draw(name, np.random.default_rng(0))
    return np.asarray(TABLE[name].reference(*arrays)).dtype.kind == "f"


DIFFERENTIABLE = list(filter(is_differentiable, TABLE))


@pytest.mark.parametrize("name", TABLE)
def test_values(name, device, rng):
    op, reference, _ = TABLE[name]
    for dtype, tolerance in TOLERANCES.items():
        x = put(draw(name, rng), device, getattr(ft, dtype))
        expected = reference(*map(host, x))
        for y in (op(*x), ft.jit(op)(*x)):
            assert_close(y, expected, tolerance)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_derivatives(name, device, rng):
    op, reference, _ = TABLE[name]
    arrays = draw(name, rng)
    x, which = put(arrays, device), floating(arrays)
    tangents = {i: rng.standard_normal(arrays[i].shape) for i in which}
    weights = rng.standard_normal(np.shape(reference(*arrays)))
    gradient = ft.grad(weighted(op, weights), which)
    grads = gradient(*x)
    for i, grad in zip(which, grads, strict=True):
        along = {i: tangents[i]}
        assert_close(jvp(op, x, along), difference(reference, arrays, along), DIFFERENCE_TOLERANCE)
        slope = difference(weighted(reference, weights), arrays, along)
        assert grad.shape == arrays[i].shape
        assert_close(np.vdot(host(grad), tangents[i]), slope, 10 * DIFFERENCE_TOLERANCE)

    nested = ft.jit(ft.grad(ft.checkpoint(weighted(op, weights)), which))(*x)
    for actual, expected in zip(nested, grads, strict=True):
        assert_close(actual, expected, TOLERANCES["float64"])

    # The Hessian times the tangents, forward over reverse and reverse over both modes.
    def flat_gradient(*x):
        return ft.concat([g.reshape(-1) for g in gradient(*x)])

    def slope_by_reverse(*x):
        return flat_gradient(*x) @ ft.concat(
            [t.reshape(-1) for t in put(tangents.values(), device)]
        )

    expected = difference(lambda *a: flat_gradient(*put(a, device)), arrays, tangents)
    assert_close(jvp(flat_gradient, x, tangents), expected, 10 * DIFFERENCE_TOLERANCE)
    for slope in (slope_by_reverse, lambda *x: jvp(weighted(op, weights), x, tangents)):
        product = ft.concat([g.reshape(-1) for g in ft.grad(slope, which)(*x)])
        assert_close(product, expected, 10 * DIFFERENCE_TOLERANCE)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_narrow_gradients_match_float64(name, device, rng):
    """Libraries' kernels serve the narrow types, and finite differences are too coarse for them."""
    op = TABLE[name].op
    for dtype in (ft.float32, ft.bfloat16):
        x = put(draw(name, rng), device, dtype)
        wide, which = put(map(host, x), "cpu"), floating(x)
        gradient = ft.grad(weighted(op, rng.standard_normal(op(*x).shape)), which)
        for actual, expected in zip(gradient(*x), gradient(*wide), strict=True):
            assert actual.dtype == dtype
            assert_close(actual, expected, 2 * TOLERANCES[dtype.name])


@pytest.mark.parametrize("name", TABLE)
def test_vmap(name, device, rng):
    op, reference, arguments = TABLE[name]
    items = [draw(name, rng) for _ in range(3)]
    everything = range(len(arguments))
    # All arguments batched along their first axis, then each alone along its last.
    for axis, chosen in [(0, everything)] + [(-1, [i]) for i in everything]:
        rows = [[(item if i in chosen else items[0])[i] for i in everything] for item in items]
        x = put(
            [
                np.stack([r[i] for r in rows], axis) if i in chosen else rows[0][i]
                for i in everything
            ],
            device,
        )
        axes = tuple(axis if i in chosen else None for i in everything)
        expected = np.stack([reference(*r) for r in rows])
        assert_close(ft.vmap(op, axes)(*x), expected, TOLERANCES["float64"])
        if name not in DIFFERENTIABLE:
            continue

        objective, which = weighted(op, rng.standard_normal(expected.shape[1:])), floating(x)
        loop = [ft.grad(objective, which)(*put(r, device)) for r in rows]
        inside = ft.vmap(ft.grad(objective, which), axes)(*x)
        outside = ft.grad(lambda *x, f=objective, axes=axes: ft.vmap(f, axes)(*x).sum(), which)(*x)
        for k, i in enumerate(which):
            each = np.stack([host(grads[k]) for grads in loop])
            assert_close(inside[k], each, TOLERANCES["float64"])
            total = np.moveaxis(each, 0, axis) if i in chosen else each.sum(0)
            assert_close(outside[k], total, TOLERANCES["float64"])
