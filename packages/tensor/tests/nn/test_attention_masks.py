"""Attention at its edges: rows that are masked whole, and scales that are not positive."""

import numpy as np
import pytest

import frazil.tensor as ft
import frazil.tensor.nn.functional as F
from frazil.tensor import nn

TOLERANCE = {ft.float64: 1e-12, ft.float32: 1e-5, ft.float16: 4e-3, ft.bfloat16: 3e-2}


def wide(x):
    return np.asarray(ft.astype(x, ft.float64))


def reference(q, k, v, g, bias, scale, causal, sum_dtype):
    """The output and three gradients. A huge bias is added in `sum_dtype`, and absorbs scores."""
    s = q @ k.mT * scale
    s = np.where(np.abs(bias) > 1e8, (s.astype(sum_dtype) + bias.astype(sum_dtype)), s + bias)
    if causal:
        s = np.where(np.tri(*s.shape[-2:], dtype=bool), s, -np.inf)
    peak = s.max(-1, keepdims=True)
    p = np.exp(s - np.where(peak == -np.inf, 0, peak))
    p /= np.maximum(p.sum(-1, keepdims=True), 1)
    dp = g @ v.mT
    ds = p * (dp - (p * dp).sum(-1, keepdims=True)) * scale
    return p @ v, ds @ k, ds.mT @ q, p.mT @ g


def check(rng, device, dtype, queries, keys, mask=None, scale=0.25, causal=False, slack=1):
    q, k, v, g = (
        ft.asarray(rng.standard_normal((2, 2, n, 32)), device=device).astype(dtype)
        for n in (queries, keys, keys, queries)
    )
    y, pull = ft.vjp(
        lambda *x: F.scaled_dot_product_attention(*x, mask, is_causal=causal, scale=scale), q, k, v
    )
    bias = np.zeros(()) if mask is None else wide(mask)
    if mask is not None and mask.dtype is ft.bool:
        bias = np.where(bias, 0, -np.inf)
    sum_dtype = np.float64 if dtype is ft.float64 else np.float32
    wanted = reference(*map(wide, (q, k, v, g)), bias, scale, causal, sum_dtype)
    for name, got, want in zip(["out", "dq", "dk", "dv"], [y, *pull(g)], wanted, strict=True):
        bound = slack * TOLERANCE[dtype] * np.abs(want).max()
        np.testing.assert_allclose(wide(got), want, 0, bound, equal_nan=False, err_msg=name)


def left_padding(queries, keys):
    """The first sequence is padded for more than a tile, and no padding attends to anything."""
    seen = np.ones((2, 1, queries, keys), bool)
    seen[0, :, :, : keys * 2 // 3] = seen[0, :, : queries * 2 // 3] = seen[1, :, -1] = False
    return seen


@pytest.mark.parametrize(("queries", "keys", "causal"), [(256, 256, 0), (200, 200, 1), (1, 70, 0)])
@pytest.mark.parametrize(
    ("dtype", "mask_dtype"),
    [(t, t) for t in TOLERANCE] + [(ft.float16, ft.float32), (ft.bfloat16, ft.float32)],
    ids=str,
)
def test_rows_masked_whole(device, rng, dtype, mask_dtype, queries, keys, causal):
    seen = left_padding(queries, keys)
    lowest = float(ft.finfo(mask_dtype).min)
    masks = [ft.asarray(seen, device=device)]
    for low in (lowest, max(lowest, -1e9), -np.inf):
        masks.append(ft.asarray(np.where(seen, 0, low), device=device).astype(mask_dtype))
    for mask in masks:
        # Next to 65504 or 1e9, a score keeps only some of its bits.
        slack = 3 if mask.dtype is ft.float16 else 1e6 if mask.dtype is ft.float64 else 1
        check(rng, device, dtype, queries, keys, mask, causal=bool(causal), slack=slack)


@pytest.mark.parametrize("dtype", [ft.float32, ft.bfloat16], ids=str)
def test_a_masked_row_attends_to_its_least_masked_keys(device, rng, dtype):
    levels = rng.choice([-1e9, -2e9, ft.finfo(dtype).min, -np.inf], (2, 1, 40, 56))
    mask = ft.asarray(levels, device=device).astype(dtype)
    check(rng, device, dtype, 40, 56, mask, causal=True)


def test_a_float32_bias_is_not_rounded_to_the_inputs_dtype(device, rng):
    mask = ft.asarray(300 + rng.standard_normal((64, 64)), device=device).astype(ft.float32)
    check(rng, device, ft.bfloat16, 64, 64, mask)


def test_the_lowest_float64_stays_finite_beside_float32(device):
    q = ft.zeros((1, 2, 8), device=device)
    mask = ft.full((2, 2), np.finfo(np.float64).min, dtype=ft.float64, device=device)
    assert ft.all(F.scaled_dot_product_attention(q, q, q + 1, mask) == 1)


@pytest.mark.parametrize("dtype", [ft.float32, ft.bfloat16], ids=str)
def test_the_gradient_of_a_mask_that_hides_a_row(device, rng, dtype):
    q, k, v = (ft.asarray(rng.standard_normal((1, 16, 8)), device=device) for _ in range(3))
    q, k, v = (x.astype(dtype).astype(ft.float32) for x in (q, k, v))
    mask = ft.zeros((16, 16), device=device).at[0].set(-1e9).at[:, 3].set(-1e9)

    def fused(mask):
        inputs = (x.astype(dtype) for x in (q, k, v))
        return F.scaled_dot_product_attention(*inputs, mask, scale=1).sum()

    want = ft.grad(lambda mask: (F.softmax(q @ k.mT + mask, -1) @ v).sum())(mask)
    np.testing.assert_allclose(ft.grad(fused)(mask), want, atol=TOLERANCE[dtype])


@pytest.mark.parametrize("need_weights", [False, True])
def test_two_masks_of_the_lowest_float_do_not_blind_a_query(device, need_weights):
    layer = nn.MultiheadAttention(8, 1, bias=False, device=device)
    x = ft.random.normal((3, 8), device=device)
    low = ft.full((3, 3), ft.finfo(ft.float32).min, device=device)
    found = layer(x, x, x, key_padding_mask=low[0], attn_mask=low, need_weights=need_weights)[0]
    mean = x.mean(axis=0, keepdims=True)
    np.testing.assert_allclose(found, layer(x, mean, mean)[0], atol=1e-5)


@pytest.mark.parametrize("scale", [0.0, -0.25])
@pytest.mark.parametrize("dtype", [ft.float32, ft.float16, ft.bfloat16], ids=str)
@pytest.mark.parametrize(("queries", "keys", "causal"), [(128, 128, 1), (37, 70, 0), (1, 70, 0)])
def test_scales_that_are_not_positive(device, rng, scale, dtype, queries, keys, causal):
    check(rng, device, dtype, queries, keys, scale=scale, causal=bool(causal))


@pytest.mark.parametrize("scale", [1e-12, 1e-36, 1e-44])
def test_a_tiny_scale_does_not_unmask_later_keys(device, scale):
    q = ft.ones((1, 1, 40, 8), dtype=ft.bfloat16, device=device)
    v = q * ft.arange(40, dtype=ft.bfloat16, device=device)[:, None]
    y = F.scaled_dot_product_attention(q, q, v, is_causal=True, scale=scale)
    np.testing.assert_allclose(wide(y)[0, 0, :, 0], np.arange(40) / 2, rtol=0.01)
