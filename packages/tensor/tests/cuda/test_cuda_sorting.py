"""Sorts, selections and scatters against NumPy, at sizes that reach each of their kernels."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import frazil.tensor as ft
from frazil.tensor import _native

ORDERED = ["int8", "uint16", "int32", "int64", "uint64", "float16", "float32", "float64"]


def with_ties(rng, shape, dtype):
    """Values from the dtype's whole range, of which many are equal."""
    pool = rng.integers(0, 256, 5000 * np.dtype(dtype).itemsize, np.uint8).view(dtype)
    if pool.dtype.kind == "f":
        pool[np.isnan(pool)] = np.nan
        pool[:6] = np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0
    else:
        pool[:2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    return rng.choice(pool, shape)


def stable_order(a, descending):
    if not descending:
        return a.argsort(kind="stable")
    return a.shape[-1] - 1 - a[..., ::-1].argsort(kind="stable")[..., ::-1]


@pytest.mark.parametrize("dtype", ORDERED)
def test_long_lines_sort_stably(cuda, rng, dtype):
    a = with_ties(rng, (3, 350_003), dtype)
    x, columns = ft.asarray(a, device=cuda), ft.asarray(a.T.copy(), device=cuda)
    assert_array_equal(ft.argsort(x), stable_order(a, False))
    assert_array_equal(ft.argsort(columns, axis=0, descending=True).T, stable_order(a, True))


@pytest.mark.parametrize("dtype", [ft.bfloat16, ft.float32, ft.float64, ft.int64], ids=str)
def test_a_very_long_line(cuda, rng, dtype):
    x = ft.asarray(rng.standard_normal(35_000_003) * 2.0**36, device=cuda).astype(dtype)
    order, values = np.asarray(ft.argsort(x)), np.asarray(x.astype(ft.float64))
    steps = np.diff(values[order])
    assert ((steps > 0) | (steps == 0) & (np.diff(order) > 0)).all()


@pytest.mark.parametrize(
    ("low", "high"),
    [(7, 7), (-128, 127), (-128, 128), (2**40, 2**40 + 2**17), (0, 2**32 - 1), (-5, 2**33)],
)
def test_integers_sort_whatever_their_range(cuda, rng, low, high):
    a = rng.integers(low, high + 1, (1 << 20) + 5)
    x = ft.asarray(a, device=cuda)
    assert_array_equal(ft.jit(ft.argsort)(x), stable_order(a, False))
    assert_array_equal(ft.top_k(x, 1000).indices, stable_order(a, True)[:1000])
    assert_array_equal(ft.unique_values(x), np.unique(a))


@pytest.mark.parametrize("shape", [(301, 67), (41, 1503), (2, 150_001)], ids=str)
@pytest.mark.parametrize("dtype", ["int8", "uint64", "float16", "float32"])
def test_top_k_prefers_the_first_of_equals(cuda, rng, shape, dtype):
    a = with_ties(rng, shape, dtype)
    a[0].sort()
    a[1] = a[0, -1]
    x = ft.asarray(a, device=cuda)
    for mode in ("largest", "smallest"):
        want = stable_order(a, mode == "largest")
        for k in (1, 5, 32, 33, 64, 65):
            assert_array_equal(ft.top_k(x, k, mode=mode).indices, want[:, :k])
        assert_array_equal(ft.top_k(x[::-1].T, 7, axis=0, mode=mode).indices.T, want[::-1, :7])


@pytest.mark.parametrize("shape", [(1, 2048), (5, 4099), (3, 1_500_007)], ids=str)
@pytest.mark.parametrize("share", [0, 0.001, 0.4, 1])
def test_masks(cuda, rng, shape, share):
    a = rng.random(shape) < share
    x = ft.asarray(a, device=cuda)
    for got, want in zip(ft.nonzero(x), a.nonzero(), strict=True):
        assert_array_equal(got, want)
    assert_array_equal(ft.nonzero(x[0, ::-1])[0], a[0, ::-1].nonzero()[0])
    for descending in (False, True):
        assert_array_equal(ft.argsort(x, descending=descending), stable_order(a, descending))


def check_scatters(cuda, target, indices, updates, axis):
    places = list(np.indices(updates.shape, sparse=True))
    places[axis] = indices
    operands = [ft.asarray(array, device=cuda) for array in (target, indices, updates)]
    for op, ufunc in {"add": np.add, "min": np.minimum, "set": None}.items():
        if op == "min" and target.dtype.kind == "c":
            continue
        want = target.astype(np.float32 if target.dtype == np.float16 else target.dtype)
        if ufunc:
            ufunc.at(want, tuple(places), updates)
        else:
            want[tuple(places)] = updates
        assert_array_equal(_native.scatter(op, *operands, axis), want.astype(target.dtype), op)


@pytest.mark.parametrize(
    ("lines", "length", "extent"), [(515, 701, 333), (70, 3, 9001), (9, 130, 1), (3, 9001, 40)]
)
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "complex128"])
def test_scatter_of_lines_with_their_own_indices(cuda, rng, lines, length, extent, dtype):
    target, updates = (rng.integers(-9, 9, (lines, n)).astype(dtype) for n in (extent, length))
    indices = rng.integers(-extent, extent, (lines, length))
    indices[1] = indices[1, 0]
    check_scatters(cuda, target, indices, updates, 1)
    check_scatters(cuda, target.T.copy(), indices.T.copy(), updates.T.copy(), 0)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("order", ["C", "F"])
def test_large_lookups_with_shared_indices(cuda, rng, axis, order):
    target, updates = (rng.integers(-9, 9, (1031, 1027)).astype("f", order) for _ in range(2))
    indices = np.where(rng.random(1031) < 0.3, 5, rng.integers(-1027, 1027, 1031))
    indices = np.expand_dims(indices[: target.shape[axis]], 1 - axis)
    check_scatters(cuda, target, indices, updates, axis)
    x = (
        ft.asarray(updates.T.copy(), device=cuda).T
        if order == "F"
        else ft.asarray(updates, device=cuda)
    )
    at = ft.asarray(indices, device=cuda)
    assert_array_equal(
        ft.take_along_axis(x, at, axis=axis), np.take_along_axis(updates, indices, axis)
    )
    got = _native.scatter("max", ft.zeros_like(x), at, x, axis)
    assert_array_equal(got, _native.scatter("max", *(y.to("cpu") for y in (0 * x, at, x)), axis))


@pytest.mark.parametrize("shape", [(600, 1), (600, 50), (2, 5000)], ids=str)
@pytest.mark.parametrize("bad", [7, -8, 2**32 + 1])
def test_every_scatter_names_a_bad_index(cuda, rng, shape, bad):
    indices = rng.integers(-7, 7, shape)
    indices[-1, -1] = bad
    target, updates = ft.zeros((shape[0], 7), device=cuda), ft.ones(shape, device=cuda)
    with pytest.raises(IndexError, match=f"index {bad} "):
        np.asarray(_native.scatter("add", target, ft.asarray(indices, device=cuda), updates, 1))


def test_the_gradient_of_a_lookup_has_the_same_bits_every_time(cuda, rng):
    x, weights = (ft.asarray(rng.standard_normal((600, n), "f"), device=cuda) for n in (9, 999))
    indices = ft.asarray(rng.integers(0, 9, (600, 999)), device=cuda)
    gradient = ft.grad(lambda x: ft.sum(ft.take_along_axis(x, indices) * weights))
    assert_array_equal(gradient(x), gradient(x))


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "complex128"])
def test_lookups_in_many_odd_images(cuda, rng, axis, dtype):
    target, updates = (rng.integers(-9, 9, (196, 75, 75)).astype(dtype) for _ in range(2))
    picks = np.where(rng.random(75) < 0.9, 5, rng.integers(-75, 75, 75))
    check_scatters(cuda, target, np.expand_dims(picks, (0, 3 - axis)), updates, axis)
    x, at = (ft.asarray(array, device=cuda) for array in (updates, picks))
    assert_array_equal(ft.take(x, at, axis=axis), updates.take(picks, axis))
