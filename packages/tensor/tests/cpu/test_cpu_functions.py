"""The CPU's float32 powers and special functions, against NumPy's and SciPy's in float64."""

import numpy as np
import pytest

import frazil.tensor as ft


def assert_within_an_ulp(x, y):
    x, y = np.broadcast_arrays(np.float32(x), np.float32(y))
    with np.errstate(all="ignore"):
        want = (x.astype(np.float64) ** y).astype(np.float32)
    got = ft.pow(ft.asarray(x), ft.asarray(y)).numpy()
    np.testing.assert_allclose(got, want, rtol=1.2e-7, atol=2e-45)
    np.testing.assert_array_equal(np.signbit(got) & (got == got), np.signbit(want) & (got == got))


def test_the_whole_range_of_results(rng):
    x = np.concatenate([2 ** rng.uniform(-149, 128, 2000), 1 + rng.normal(0, 1e-4, 2000)])
    x = x.astype(np.float32)[np.float32(x) != 1]
    assert_within_an_ulp(x, rng.uniform(-160, 135, x.size) / np.log2(x))


def test_exact_powers_and_special_values():
    special = [-np.inf, -3, -1, -0.5, -0.0, 0, 1e-45, 0.5, 1, 2, 4, 10, 3e38, np.inf, np.nan]
    assert_within_an_ulp(np.array(special)[:, None], special)


@pytest.mark.parametrize(
    ("name", "theirs", "ulps"),
    [("lgamma", "gammaln", 1), ("digamma", "digamma", 1), ("erf", "erf", 3)],
)
def test_special_functions_near_their_roots_and_far_from_them(name, theirs, ulps, rng):
    special = pytest.importorskip("scipy.special")
    offsets = rng.choice([-1, 1], 900) * 2 ** rng.uniform(-26, -1, 900)
    near = [root + offsets for root in (1, 1.4616321449683622, 2)]
    far = 2 ** rng.uniform(-126, 120, 2000), rng.uniform(0, 9, 4000), [-2.5, -0.3, np.inf, np.nan]
    x = np.concatenate([*near, *far]).astype(np.float32)
    want = getattr(special, theirs)(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_array_max_ulp(getattr(ft, name)(ft.asarray(x)).numpy(), want, ulps)
