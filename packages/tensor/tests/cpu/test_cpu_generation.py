"""The CPU's kernels for generation: products of a few vectors, quantised weights and caches.

The products are of small whole numbers, so sums are exact in any order and NumPy's must be equal.
"""

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor import _native
from frazil.tensor.nn import functional as F


@pytest.mark.parametrize("dtype", [ft.float32, ft.bfloat16, ft.float16], ids=str)
def test_few_vectors(rng, dtype):
    for trial in range(36):
        ft.set_num_threads(1 + trial % 4)
        m, n, k = 1 + trial % 9, rng.choice([1, 3, 4, 23, 601]), rng.choice([128, 129, 191, 512])
        x, wide, bias = (rng.integers(-3, 4, shape) for shape in [(m, k), (n, k + 5), n])
        weight = ft.asarray(wide, dtype=dtype)[::-1, 3 : k + 3]
        got = F.linear(ft.asarray(x, dtype=dtype), weight, ft.asarray(bias, dtype=dtype))
        want = x @ wide[::-1, 3 : k + 3].T + bias
        assert got.tolist() == ft.asarray(want, dtype=dtype).tolist()
        got = F.linear(ft.asarray(want % 3, dtype=dtype), weight.T, ft.asarray(x[0], dtype=dtype))
        want = want % 3 @ wide[::-1, 3 : k + 3] + x[0]
        assert got.tolist() == ft.asarray(want, dtype=dtype).tolist()


def test_every_float16_is_read_as_it_is():
    weight = np.zeros((2**16, 128), np.float16)
    weight[:, 5] = np.arange(2**16, dtype=np.uint16).view(np.float16)
    got = F.linear(ft.ones(128, dtype=ft.float16), ft.asarray(weight))
    np.testing.assert_array_equal(got, weight[:, 5])


@pytest.mark.parametrize("bits", [4, 8])
def test_quantised_weights(rng, bits):
    for trial in range(33):
        ft.set_num_threads(1 + trial % 4)
        m, n = [*range(1, 10), 13, 100][trial % 11], rng.choice([1, 3, 4, 23, 601])
        groups, size = rng.choice([1, 3, 8]), rng.choice([6, 32, 64, 96])
        levels = rng.integers(*((0, 16) if bits == 4 else (-128, 128)), (n, groups, size))
        scales, offsets = rng.integers(-3, 4, (2, n, groups)).astype(np.float32)
        x, bias = (rng.integers(-3, 4, s).astype(np.float32) for s in [(m, groups * size), n])
        stored = levels.astype(np.int8)
        if bits == 4:
            stored = (levels[..., : size // 2] + 16 * levels[..., size // 2 :]).astype(np.uint8)
        parts = [ft.asarray(part) for part in (stored.reshape(n, -1), scales, offsets)]
        weight = (levels * scales[..., None] + offsets[..., None]).reshape(n, -1)
        np.testing.assert_array_equal(_native.dequantize(*parts), weight)
        got = F.linear(ft.asarray(x), _native.dequantize(*parts), ft.asarray(bias))
        np.testing.assert_array_equal(got, x @ weight.T + bias)


@pytest.mark.parametrize("filled", [(0, 0), (1, 1), (9, 30), (30, 9), (40, 2)], ids=str)
def test_attention_to_a_cache_that_is_partly_filled(rng, filled):
    q, k, v = (rng.normal(size=(2, 3, n, 8)).astype(np.float32) for n in (2, 40, 40))
    seen = np.arange(40) < np.array(filled)[:, None, None, None] - np.arange(2)[:, None]
    weights = np.exp(q @ k.swapaxes(2, 3) / 8**0.5) * seen
    want = weights @ v / np.maximum(weights.sum(-1, keepdims=True), 1e-30)
    got = F.scaled_dot_product_attention(*map(ft.asarray, (q, k, v, seen)))
    np.testing.assert_allclose(got, want, atol=1e-5)
