"""Random fused programs against NumPy, bit for bit, at lengths on both sides of every strip."""

import numpy as np
import pytest

import frazil.tensor as ft

STEPS = [
    lambda m, a, b, c: a + b,
    lambda m, a, b, c: a - b,
    lambda m, a, b, c: a * b,
    lambda m, a, b, c: a / b,
    lambda m, a, b, c: a * a,
    lambda m, a, b, c: -a,
    lambda m, a, b, c: abs(a),
    lambda m, a, b, c: 1.5 - a,
    lambda m, a, b, c: 3 / a * 0.5,
    lambda m, a, b, c: m.maximum(a, b) + 0.0 * c,
    lambda m, a, b, c: m.minimum(0.25, a),
    lambda m, a, b, c: m.sqrt(abs(a)),
    lambda m, a, b, c: m.where(a < b, c, a),
    lambda m, a, b, c: m.where((a <= c) & (b != c), a, 2.0),
    lambda m, a, b, c: m.where((a == b) | (c >= 1), -1.0, c),
]
LENGTHS = [7, 63, 64, 65, 130, 256, 257, 321, 1023, 1500, 5000]


def run(m, choices, inputs):
    values = list(inputs)
    for step, *operands in choices:
        values.append(STEPS[step](m, *(values[-1 - i % len(values)] for i in operands)))
    return values[-1], values[-2], values[len(values) // 2] < values[-1]


@pytest.mark.parametrize("length", LENGTHS)
def test_elementwise_programs(length):
    rng = np.random.default_rng(length)
    rows = 2 + 3000 // length
    shapes = (rows, length), (rows, length), (rows, 1), (length,)
    for _ in range(6):
        inputs = [rng.integers(-8, 9, shape).astype(np.float32) / 2 + 0.25 for shape in shapes]
        inputs[0].flat[rng.integers(0, rows * length, 9)] = [np.nan, np.inf, -np.inf] * 3
        choices = [(rng.integers(len(STEPS)), *rng.geometric(0.3, 3) - 1) for _ in range(14)]
        with np.errstate(all="ignore"):
            wanted = run(np, choices, inputs)
        results = run(ft, choices, map(ft.asarray, inputs))
        ft.eval(results)
        for got, want in zip(results, wanted, strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("length", LENGTHS)
def test_sums_that_their_own_rows_use(length):
    def program(m, x, y):
        d = x - x.sum(-1, keepdims=True)
        totals = [((x + k) * y).sum(-1, keepdims=True) for k in range(10)]
        peak = m.where(y > 0, d, y).max(-1, keepdims=True)
        return sum(totals) - d * y + peak, (x * y).sum(0), totals[3]

    rng = np.random.default_rng(length)
    x, y = rng.integers(-2, 3, (2, 3 + 3000 // length, length)).astype(np.float32)
    x[1, -1] = np.nan
    results = ft.jit(lambda x, y: program(ft, x, y))(ft.asarray(x), ft.asarray(y))
    for got, want in zip(results, program(np, x, y), strict=True):
        np.testing.assert_array_equal(got, want)


def test_an_update_in_place_reads_each_old_value_once(rng):
    a = rng.integers(-9, 9, 4133).astype(np.float32)
    x = ft.asarray(a) + 0
    for _ in range(3):
        ft.eval(x)
        x, a = (x * 3 + 1) * x, (a * 3 + 1) * a
    np.testing.assert_array_equal(x, a)


@pytest.mark.parametrize("shape", [(70, 90), (3, 40, 50), (64, 66000)])
def test_reductions_in_turn_over_rows_that_are_long_or_transposed(shape, rng):
    def program(m, x, shift):
        peak = (x + shift).max(-1, keepdims=True)
        d = x - (peak * 2 - shift)
        low, total = d.min(-1, keepdims=True), (d * shift).sum(-1, keepdims=True)
        return d * (low + 1) - total, x + 1, low - peak

    a = rng.integers(-9, 9, shape, np.int8).astype(np.float32)
    shift = rng.integers(-2, 3, (*shape[:-1], 1)).astype(np.float32)
    x = ft.asarray(a) if a.size > 10**6 else ft.asarray(a.mT.copy()).mT
    results = ft.jit(lambda x, shift: program(ft, x, shift))(x, ft.asarray(shift))
    for got, want in zip(results, program(np, a, shift), strict=True):
        np.testing.assert_array_equal(got, want)
