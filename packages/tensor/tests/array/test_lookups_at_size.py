"""Sorts, searches, gathers and integer scatters against NumPy, at the sizes of each method."""

import numpy as np
import pytest

import frazil.tensor as ft


def awkward(rng, shape, dtype):
    """Many ties, and among floats NaN and both zeros."""
    x = (rng.standard_normal(shape) * 20).astype(dtype)
    if x.dtype.kind == "f":
        x = np.where(rng.random(shape) < 0.5, np.round(x), x)
        x[rng.random(shape) < 0.004] = np.nan
    return x


def in_any_order(rng, x, device):
    """x with its axes laid out in a random order."""
    order = rng.permutation(x.ndim)
    stored = ft.asarray(np.ascontiguousarray(x.transpose(order)), device=device)
    return ft.permute_dims(stored, np.argsort(order).tolist())


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8"])
@pytest.mark.parametrize("k", [0, 1, 7, 400])
def test_top_k_is_the_start_of_a_stable_sort(device, rng, dtype, k):
    x = awkward(rng, (3, 701, 2), dtype)
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    for mode, keys in (("smallest", ranks), ("largest", -ranks)):
        want = np.argsort(keys, axis=1, kind="stable")[:, :k]
        on_device = in_any_order(rng, x, device)
        np.testing.assert_array_equal(ft.top_k(on_device, k, axis=1, mode=mode).indices, want)
        each = ft.vmap(lambda x, mode=mode: ft.top_k(x, k, axis=0, mode=mode).indices)
        np.testing.assert_array_equal(each(on_device), want)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_a_long_sort_is_stable(device, rng, dtype):
    x = awkward(rng, 300_001, dtype)
    got = ft.argsort(ft.asarray(x, device=device))
    np.testing.assert_array_equal(got, np.argsort(x, kind="stable"))


@pytest.mark.parametrize("dtype", ["float16", "float32", "int16", "int64", "bool"])
def test_searchsorted(device, rng, dtype):
    for length, count in ((0, 5), (1, 40), (2, 40), (37, 1000), (4096, 333), (5000, 1)):
        table, values = np.sort(awkward(rng, length, dtype)), awkward(rng, (count, 3), dtype)
        backwards = ft.asarray(table[::-1].copy(), device=device)
        for side in ("left", "right"):
            got = ft.searchsorted(backwards[::-1], in_any_order(rng, values, device), side=side)
            np.testing.assert_array_equal(got, np.searchsorted(table, values, side))


def test_searchsorted_under_vmap(device, rng):
    tables, values = np.sort(rng.random((4, 9))), rng.random((4, 6))
    t, v = (ft.asarray(x, device=device) for x in (tables, values))
    np.testing.assert_array_equal(
        ft.vmap(ft.searchsorted)(t, v), list(map(np.searchsorted, tables, values))
    )
    np.testing.assert_array_equal(
        ft.vmap(lambda v: ft.searchsorted(t[0], v))(v), np.searchsorted(tables[0], values)
    )


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_nonzero_of_sparse_and_dense_masks(device, rng, share):
    mask = rng.random((301, 77)) < share
    np.testing.assert_array_equal(ft.nonzero(in_any_order(rng, mask, device)), np.nonzero(mask))


@pytest.mark.parametrize("dtype", ["int16", "int32", "int64", "uint64"])
@pytest.mark.parametrize(("rows", "count"), [(1, 70_000), (13, 9001), (5000, 300), (5000, 50_000)])
def test_integer_scatters_wrap_around_exactly(device, rng, dtype, rows, count):
    limits = np.iinfo(dtype)
    x, updates = (
        rng.integers(limits.min, limits.max, (n, 3), dtype, endpoint=True) for n in (rows, count)
    )
    indices = rng.integers(-rows, rows, count)
    add = ft.jit(lambda x, indices, updates: x.at[indices].add(updates))
    arguments = [in_any_order(rng, a, device) for a in (x, indices, updates)]
    np.add.at(x, indices, updates)
    for _ in range(3):
        np.testing.assert_array_equal(add(*arguments), x)


@pytest.mark.parametrize("length", [5, 100_000])
def test_bincount_reports_a_value_past_its_length(device, length):
    values = ft.arange(200_000, device=device) % (length + 1)
    with pytest.raises(IndexError, match=str(length)):
        ft.bincount(values, length=length).tolist()


@pytest.mark.parametrize("seed", range(12))
def test_take_and_its_gradient_in_any_memory_order(device, seed):
    rng = np.random.default_rng(seed)
    shape = rng.permutation([1 + seed % 3, 5, 2100 if seed % 2 else 33])
    x, axis = rng.integers(-9, 9, shape).astype(np.float32), seed % 3
    indices = rng.integers(-shape[axis], shape[axis], rng.choice([1, 4, 2500 // shape[axis] + 7]))
    y, pull = ft.vjp(lambda x: ft.take(x, indices, axis=axis), in_any_order(rng, x, device))
    want, gradient = np.take(x, indices, axis), np.zeros_like(x)
    np.add.at(gradient, (slice(None),) * axis + (indices,), want)
    np.testing.assert_array_equal(y, want)
    np.testing.assert_array_equal(pull(y)[0], gradient)


@pytest.mark.parametrize("share", [0, 0.01, 0.6, 1])
def test_bools_sort_stably(device, rng, share):
    x = rng.random((2, 70_001, 2)) < share
    on_device = in_any_order(rng, x, device)
    np.testing.assert_array_equal(ft.argsort(on_device, axis=1), x.argsort(1, kind="stable"))
    first = ft.top_k(on_device, 900, axis=1).indices
    np.testing.assert_array_equal(first, (~x).argsort(1, kind="stable")[:, :900])
    np.testing.assert_array_equal(ft.stack(ft.nonzero(on_device)), x.nonzero())


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "uint64"])
def test_unique_of_many_integers_anywhere_in_their_range(device, rng, dtype):
    limits = np.iinfo(dtype)
    for low in (limits.min, limits.max // 2 - 50, limits.max - 100):
        x = rng.choice(np.array(range(low, low + 101, 4), dtype), (150, 151))
        for first in (x[0, 0], limits.min):
            x[0, 0] = first
            got, want = ft.unique_counts(ft.asarray(x, device=device)), np.unique_counts(x)
            np.testing.assert_array_equal(got.values, want.values, strict=True)
            np.testing.assert_array_equal(got.counts, want.counts)
            np.testing.assert_array_equal(ft.unique_values(ft.asarray(x, device=device)), want[0])
