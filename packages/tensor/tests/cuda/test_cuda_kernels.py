"""The generated kernels against NumPy, at the sizes and layouts where their strategies change.

Small tensors all take one general kernel, so the other tests say little about wide accesses, split
reductions, chunked scans, merge passes or 64-bit offsets.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import frazil.tensor as ft
from frazil.tensor import _native

DTYPES = ["bool", "int8", "uint16", "int32", "int64", "float16", "float32", "float64", "complex64"]
DTYPES += ["complex128"]
LAYOUTS = {
    "dense": lambda x: x,
    "misaligned": lambda x: x[:, 1:-7],
    "odd": lambda x: x[:, :-1],
    "stepped": lambda x: x[::2, ::2],
    "reversed": lambda x: x[::-1, ::-1],
    "transposed": lambda x: x.T,
}
SHAPES = [(1, 1_000_003), (1_000_000, 1), (300_000, 3), (3, 300_000), (520, 264), (20_000, 8)]


def small_values(rng, shape, dtype):
    """Whole numbers, whose sums are exact in any order."""
    values = rng.integers(-3, 4, shape)
    if dtype.startswith("complex"):
        values = values + 1j * rng.integers(-3, 4, shape)
    return values > 0 if dtype == "bool" else values.astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_elementwise_in_every_layout(cuda, rng, dtype):
    a, b = (small_values(rng, (384, 384), dtype) for _ in range(2))
    x, y = (ft.asarray(array, device=cuda) for array in (a, b))
    for name, view in LAYOUTS.items():
        for other in (view, lambda z, view=view: view(z)[:1], lambda z, view=view: view(z)[:, :1]):
            got = ft.where(view(x) == other(y), view(y), other(x))
            assert_array_equal(got, np.where(view(a) == other(b), view(b), other(a)), name)
    assert_array_equal(ft.astype(x, ft.complex128), a.astype(np.complex128))
    assert_array_equal(ft.concat([x[:, 3:], y], axis=1), np.concatenate([a[:, 3:], b], axis=1))


def test_positions_count_across_lanes(cuda):
    grid = ft.reshape(ft.arange(1 << 16, device=cuda), (256, 256))
    want = np.arange(1 << 16).reshape(256, 256)
    assert_array_equal(ft.astype(grid.T, ft.float32) + ft.asarray(want, device=cuda), want.T + want)
    assert_array_equal(ft.sum(grid, axis=0), want.sum(0))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
def test_reductions(cuda, rng, shape, dtype):
    a = small_values(rng, shape, dtype)
    x = ft.asarray(a, device=cuda)
    for axis in (0, 1, None):
        assert_array_equal(ft.sum(x, axis=axis), a.sum(axis, np.float64).astype(a.sum().dtype))
        assert_array_equal(ft.max(x, axis=axis), a.max(axis))
        assert_array_equal(ft.argmin(x, axis=axis), a.argmin(axis))
        assert_array_equal(ft.any(x > 2, axis=axis), (a > 2).any(axis))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_reductions_find_the_first_nan_in_every_layout(cuda, rng, layout):
    a = small_values(rng, (520, 1032), "float32")
    a.flat[rng.integers(0, a.size, 400)] = np.nan
    x, a = LAYOUTS[layout](ft.asarray(a, device=cuda)), LAYOUTS[layout](a)
    for axis in (0, 1, None):
        assert_array_equal(ft.argmax(x, axis=axis), a.argmax(axis))
        assert_array_equal(ft.min(x, axis=axis), a.min(axis))
        assert_array_equal(ft.sum(x, axis=axis), a.sum(axis))


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_reductions_over_several_axes(cuda, rng, order, dtype):
    a = small_values(rng, (12, 16, 28, 24), dtype)
    x, a = ft.permute_dims(ft.asarray(a, device=cuda), order), a.transpose(order)
    for axes in [(0, 2, 3), (1,), (1, 3), (0, 2), (2, 3)]:
        assert_array_equal(ft.sum(x, axis=axes), a.sum(axes))


@pytest.mark.parametrize("shape", [(1 << 27,), (1 << 25, 4), (1 << 20, 128)], ids=str)
def test_long_sums_stay_accurate(cuda, shape):
    x = ft.full(shape, 0.1, dtype=ft.float32, device=cuda)
    want = shape[0] * float(np.float32(0.1))
    assert_allclose(ft.sum(x, axis=0), want, rtol=5e-6)
    assert_allclose(ft.cumulative_sum(x, axis=0)[-1], want, rtol=5e-6)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", ["int64", "float32", "complex128"])
def test_running_sums(cuda, rng, shape, dtype):
    a = small_values(rng, shape, dtype)
    x = ft.asarray(a, device=cuda)
    for axis in (0, 1):
        assert_array_equal(ft.cumulative_sum(x, axis=axis), a.cumsum(axis))
        assert_array_equal(ft.cumulative_sum(x[::-1].T, axis=axis), a[::-1].T.cumsum(axis))


@pytest.mark.parametrize("length", [1, 2, 5, 1024, 1025, 2048, 5000, 70_001])
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "float16", "float32", "float64"])
def test_sorting_is_stable(cuda, rng, length, dtype):
    a = rng.integers(-100, 100, (7, length)).astype(dtype)
    if a.dtype.kind == "f":
        for special in (np.nan, -np.nan, np.inf, -np.inf, -0.0):
            a[rng.random(a.shape) < 0.02] = special
    x = ft.asarray(a, device=cuda)
    for axis in (0, 1):
        assert_array_equal(ft.argsort(x, axis=axis), a.argsort(axis, kind="stable"))
    backwards = length - 1 - a[:, ::-1].argsort(1, kind="stable")[:, ::-1]
    assert_array_equal(ft.argsort(x, axis=1, descending=True), backwards)


@pytest.mark.parametrize("shape", [(1, 1_000_003), (150, 4097), (100_000, 7)], ids=str)
def test_large_sorts(cuda, rng, shape):
    a = rng.standard_normal(shape, np.float32).round(3)
    a[-1, : shape[1] // 2].sort()
    assert_array_equal(ft.argsort(ft.asarray(a, device=cuda)), a.argsort(kind="stable"))


@pytest.mark.parametrize("dtype", DTYPES)
def test_gather_in_every_layout(cuda, rng, dtype):
    a = small_values(rng, (272, 272), dtype)
    x = ft.asarray(a, device=cuda)
    rows = rng.integers(-100, 100, 500)
    for name, view in LAYOUTS.items():
        for axis in (0, 1):
            got = ft.take(view(x), ft.asarray(rows, device=cuda), axis=axis)
            assert_array_equal(got, view(a).take(rows, axis), name)


@pytest.mark.parametrize(("slots", "count"), [(1, 100_000), (3, 70), (50, 5000), (5000, 300)])
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "complex128"])
def test_scatter_combines_equal_indices(cuda, rng, slots, count, dtype):
    target, updates = small_values(rng, (slots, 6), dtype), small_values(rng, (count, 6), dtype)
    combiners = {"add": np.add} | ({} if dtype == "complex128" else {"max": np.maximum})
    for width in (1, 6):
        indices = rng.integers(-slots, slots, (count, width))
        operands = [ft.asarray(array, device=cuda) for array in (target, indices, updates)]
        for op, ufunc in combiners.items():
            want = target.astype(np.float32 if dtype == "float16" else dtype)
            ufunc.at(want, (indices, np.arange(6)), updates)
            assert_array_equal(_native.scatter(op, *operands, 0), want.astype(dtype))


@pytest.mark.parametrize(("dtype", "width"), [("float16", 72), ("float32", 64), ("float32", 66)])
def test_scatter_of_whole_rows(cuda, rng, dtype, width):
    indices = np.minimum(rng.zipf(1.5, 5000), 400) - 2
    target, updates = (small_values(rng, (rows, width), dtype) for rows in (400, 5000))
    x, at, rows = (ft.asarray(array, device=cuda) for array in (target, indices, updates))
    got = x.at[at].add(rows)
    want = target.astype(np.float64)
    np.add.at(want, indices, updates)
    assert_array_equal(got, want.astype(dtype))


def test_scatter_gives_the_same_bits_every_time(cuda, rng):
    updates = ft.asarray(rng.standard_normal((50_000, 32), np.float32), device=cuda)
    indices = ft.asarray(rng.integers(0, 9, 50_000), device=cuda)
    first, second = (ft.zeros((9, 32), device=cuda).at[indices].add(updates) for _ in range(2))
    assert_array_equal(first, second)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_functions_on_their_branch_cuts_and_far_out(cuda, dtype):
    parts = np.array([0.0, 1e-30, 1e-5, 0.5, 1.0, 1.001, 3.0, 30.0, 1e12, 1e30, np.inf])
    parts = np.concatenate([parts, -parts])
    z = np.empty((parts.size, parts.size), dtype)
    z.real, z.imag = parts[:, None], parts
    for name in ["sqrt", "log", "asin", "acos", "atan", "asinh", "acosh", "atanh", "exp", "tanh"]:
        a = z[abs(z) < 50] if name in ("exp", "tanh") else z
        with np.errstate(all="ignore"):
            want = getattr(np, name)(a)
        got = np.asarray(getattr(ft, name)(ft.asarray(a, device=cuda)))
        for part in (np.real, np.imag):
            eps = np.finfo(dtype).eps
            assert_allclose(part(got), part(want), rtol=32 * eps, atol=1e-37, err_msg=name)


def test_more_than_two_to_the_31_elements(cuda):
    rows, columns = (1 << 16) + 1, 1 << 15
    column = ft.astype(ft.arange(rows, device=cuda) == rows - 1, ft.int8)
    x = column[:, None] + ft.ones(columns, dtype=ft.int8, device=cuda)
    ft.eval(x)
    flat = ft.reshape(x, (-1,))
    assert flat[-1].item() == 2
    assert ft.sum(flat).item() == x.size + columns
    assert ft.argmax(flat).item() == 1 << 31
    assert_array_equal(ft.sum(x, axis=0), np.full(columns, rows + 1))
    assert ft.take(flat, ft.asarray([0, 1 << 31, -1], device=cuda)).tolist() == [1, 2, 2]
    assert ft.max(flat.at[ft.asarray([-2], device=cuda)].add(5)[-4:]).item() == 7


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_integer_products_wrap_round(cuda, rng, dtype):
    a, b = (rng.integers(-8192, 8192, shape).astype(dtype) for shape in [(3, 131, 77), (77, 101)])
    a[0, :, :16], b[:16] = a.dtype.type(1) << 6, np.int64(-8192).astype(dtype)
    a[1, 70, 50], b[20, 99] = np.iinfo(dtype).max, np.iinfo(dtype).max // 3
    a[2] = np.int64(-8192).astype(dtype)
    x, y = ft.asarray(a, device=cuda), ft.asarray(b, device=cuda)
    assert_array_equal(x @ y, a @ b)
    assert_array_equal(y.T @ x.mT[..., ::-1], b.T @ a.mT[..., ::-1])


@pytest.mark.parametrize("length", [257, 1503])
def test_reductions_of_many_odd_rows(cuda, rng, length):
    a = rng.integers(-100, 100, (17_001, length), np.int8)
    x = ft.asarray(a, device=cuda)
    assert_array_equal(ft.sum(x.astype(ft.float32), axis=1), a.sum(1))
    assert_array_equal(ft.argmax(x, axis=1), a.argmax(1))


@pytest.mark.parametrize("dtype", ["bool", "float16", "float32", "int64"])
def test_copies_into_another_memory_order(cuda, rng, dtype):
    a = rng.integers(0, 2 if dtype == "bool" else 999, (7, 67, 3, 131)).astype(dtype)
    x = ft.asarray(a, device=cuda)
    for order in [(0, 2, 3, 1), (3, 2, 0, 1)]:
        got, want = ft.permute_dims(x[::-1], order), a[::-1].transpose(order)
        assert_array_equal(ft.reshape(got, (-1,)), want.ravel())
        got = ft.concat([got, ft.zeros_like(got, dtype=ft.float64)], axis=2)
        assert_array_equal(got[:, :, : want.shape[2]], want)


@pytest.mark.parametrize(
    ("shape", "axis", "tables", "count"),
    [
        ((37,), 0, 1, 50),
        ((5, 24, 301), 2, 5, 777),
        ((150, 23, 307), 2, 150, 311),
        ((9, 8, 57, 61), 2, 1, 277),
        ((37, 8, 61, 61), 3, 1, 63),
        ((70, 3), 0, 1, 1),
        ((3, 2, 500), 2, 3, 1400),
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_resampling_and_its_gradients(cuda, rng, shape, axis, tables, count, dtype):
    extent = shape[axis]
    a, w = small_values(rng, shape, dtype), small_values(rng, (tables, 3, count), dtype)
    places = rng.integers(-2, extent + 2, w.shape)
    g = small_values(rng, (*shape[:axis], count, *shape[axis + 1 :]), dtype)
    reads = (places[..., None] == np.arange(extent)).astype(dtype)
    matrices = (reads * w[..., None]).sum(1)
    lines, g_lines = (np.moveaxis(z, axis, -1).reshape(tables, -1, z.shape[axis]) for z in (a, g))
    wanted = lines @ matrices.mT, g_lines @ matrices

    def on_gpu(z, flip=False):
        if flip and z.ndim > 2:
            return ft.moveaxis(ft.asarray(np.moveaxis(z, 1, -1).copy(), device=cuda), -1, 1)
        return ft.asarray(z, device=cuda)

    for flip in (False, True):
        y, pull = ft.vjp(
            lambda x, w: _native.resample(x, on_gpu(places), w, axis), on_gpu(a, flip), on_gpu(w)
        )
        of_source, of_weights = pull(on_gpu(g, flip))
        for got, want in zip((y, of_source), wanted, strict=True):
            assert_array_equal(np.moveaxis(np.asarray(got), axis, -1).reshape(want.shape), want)
        assert_array_equal(of_weights, (reads * (g_lines.mT @ lines)[:, None]).sum(-1))


def test_variance_of_columns(cuda, rng):
    a = rng.standard_normal((1031, 1028), np.float32) + 1000
    a[:, 1] *= 1e30
    a[:, 2] = 0.1
    assert_allclose(ft.std(ft.asarray(a, device=cuda), axis=0), a.std(0, np.float64), rtol=1e-5)
    assert_allclose(ft.std(ft.asarray(a, device=cuda).T, axis=1), a.std(0, np.float64), rtol=1e-5)
