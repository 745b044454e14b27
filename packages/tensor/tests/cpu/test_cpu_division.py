"""Integer division, which goes through float64 where that is exact."""

import numpy as np
import pytest

import frazil.tensor as ft


@pytest.mark.parametrize(
    ("dtype", "bits"), [("int32", 9), ("int32", 30), *(("int64", n) for n in (9, 40, 52, 54, 62))]
)
def test_on_both_sides_of_whole_quotients(dtype, bits, rng):
    b = (2 ** rng.uniform(0, bits - 1, 3000)).astype(dtype) * rng.choice([-1, 1], 3000)
    a = rng.integers(-(2**bits), 2**bits, 3000)
    a = np.clip(a - a % b + rng.integers(-1, 2, 3000), -(2**bits), 2**bits)
    a, b = a.astype(dtype), b.astype(dtype)
    b[-1] = 0
    with np.errstate(divide="ignore"):
        np.testing.assert_array_equal(ft.asarray(a) // ft.asarray(b), a // b)
        np.testing.assert_array_equal(ft.asarray(a) % ft.asarray(b), a % b)
