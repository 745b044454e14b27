"""Sorts of long keys, which are first parted by their leading bytes."""

import numpy as np
import pytest

import frazil.tensor as ft


@pytest.mark.parametrize("count", [300, 5000, 70000])
def test_keys_that_share_their_leading_bytes(count, rng):
    clustered = (rng.integers(-3, 3, count) << 60) + (rng.integers(0, 9, count) << 30)
    for keys in (
        rng.integers(-(2**63), 2**63, count),
        clustered + rng.integers(0, 50, count),
        rng.standard_normal(count).round(3),
    ):
        want = np.argsort(keys, stable=True)
        np.testing.assert_array_equal(ft.argsort(ft.asarray(keys)), want)
