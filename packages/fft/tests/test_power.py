"""Power spectra and the weights of modes, against histograms of NumPy's full spectrum."""

import numpy as np
import pytest

from frazil.fft import Grid


def histogram(x, y, spacing, edges):
    lines = (2 * np.pi * np.fft.fftfreq(n, d) for n, d in zip(x.shape, spacing, strict=True))
    k = np.sqrt(sum(line**2 for line in np.ix_(*lines)))
    x, y = (np.fft.fftn(a.astype(complex)) for a in (x, y))
    power = (x * y.conj()).real * np.prod(spacing) / x.size
    modes = np.histogram(k, edges)[0]
    return *(np.histogram(k, edges, weights=w)[0] / modes for w in (k, power)), modes


@pytest.mark.parametrize(
    ("mesh", "shape", "pad", "dtype"),
    [
        ("single", (9, 8, 7), False, "float32"),
        ("pencil", (8, 8, 8), False, "float64"),
        ("pencil-auto", (7, 9, 6), True, "complex128"),
        ("slab", (12, 10), False, "float64"),
    ],
    ids=str,
)
def test_auto_and_cross_spectra(make_grid, noise, close, mesh, shape, pad, dtype):
    spacing = (0.5, 0.4, 0.7)[: len(shape)]
    grid, edges = make_grid(shape, mesh, pad=pad, spacing=spacing), [0, 0.1, 2.5, 4.1, 8]
    x, y = noise((2, *shape), dtype), noise((2, *shape), np.finfo(dtype).dtype)
    for other in (None, y):
        found = grid.power_spectrum(grid.put(x), None if other is None else grid.put(y), bins=edges)
        for member in range(2):
            k, power, modes = histogram(
                x[member], (x if other is None else y)[member], spacing, edges
            )
            close(found.k, k)
            close(np.asarray(found.power)[member], power, slack=3)
            np.testing.assert_array_equal(found.modes, modes)


def test_default_bins_are_shells_up_to_nyquist(noise, close):
    grid, x = Grid((8, 8, 8), spacing=0.25), noise((8, 8, 8))
    for bins, edges in ((None, np.arange(5) + 0.5), (2, np.array([0.5, 2.5, 4.5]))):
        expected = histogram(x, x, grid.spacing, np.pi * edges)
        for found, truth in zip(grid.power_spectrum(x, bins=bins), expected, strict=True):
            close(found, truth, slack=3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_modes_on_an_edge_and_empty_bins(dtype):
    grid, unit = Grid((30, 30), spacing=0.37), 2 * np.pi / (30 * 0.37)
    edges = np.array([0.25, 0.5, *range(1, 16)])
    found = grid.power_spectrum(np.ones(grid.shape, dtype), bins=unit * edges)
    squares = np.add.outer(*[np.arange(-15, 15) ** 2] * 2)
    np.testing.assert_array_equal(found.modes, np.histogram(squares, edges**2)[0])
    assert (found.k[0], found.power[0]) == pytest.approx((0.375 * unit, 0))


@pytest.mark.parametrize(
    ("mesh", "shape", "pad"),
    [("single", (3, 1), False), ("pencil", (2, 8, 4), False), ("pencil", (3, 5, 7), True)],
    ids=str,
)
def test_weights_give_parseval_s_identity(make_grid, noise, mesh, shape, pad):
    grid, x = make_grid(shape, mesh, pad=pad), noise(shape)
    for real, transform in ((True, grid.rfft), (False, grid.fft)):
        weights = grid.mode_weights(real)
        assert weights.sum() == x.size
        total = (weights * abs(transform(grid.put(x), "ortho")) ** 2).sum()
        assert total == pytest.approx(np.sum(x**2), rel=1e-13)


def test_single_precision_holds_for_a_bin_of_many_modes():
    x = np.zeros((2, 512, 512), np.float32)
    x[0, 0, 0] = 1.1  # Every mode has the same power, so rounding errors do not cancel.
    edges = [0, 0.5, 6]
    found = Grid(x.shape).power_spectrum(x, bins=edges)
    for values, truth in zip(found, histogram(x, x, (1, 1, 1), edges), strict=True):
        np.testing.assert_allclose(values, truth, rtol=1e-5)
