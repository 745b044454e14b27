"""Solves, gradients and resampling under each boundary condition, against exact solutions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.fft
import scipy.integrate
import scipy.signal
import scipy.special

from frazil.fft import Grid

BOX = (1.0, 2.5, 0.7)
CASES = [
    ("single", (6, 5, 4), "dirichlet", False),
    ("single/staged", (64, 7), ("neumann", "periodic"), False),
    ("single/xla", (5, 1, 4), ("periodic", "neumann", "dirichlet"), False),
    ("pencil", (4, 8, 5), "periodic", False),
    ("pencil-auto", (4, 6, 3), "neumann", False),
    ("mixed", (5, 3, 6), ("dirichlet", "periodic", "neumann"), True),
    ("slab", (8, 5), ("periodic", "dirichlet"), False),
]


def in_box(make_grid, shape, mesh, boundary, pad):
    return make_grid(
        shape, mesh, boundary=boundary, pad=pad, spacing=np.divide(BOX[: len(shape)], shape)
    )


def series(boundary, coarse, seed):
    """Random waves that obey the boundary and that `coarse` cells resolve, the highest included.

    Each is an amplitude, with a wavenumber and a phase for each axis.
    """
    rng, waves = np.random.default_rng(seed), []
    for term in range(6):
        factors = []
        for kind, n, side in zip(boundary, coarse, BOX, strict=False):
            top = {"periodic": n // 2, "neumann": n - 1, "dirichlet": n}[kind]
            mode = top if term == 0 else rng.integers(kind == "dirichlet", top + 1)
            if kind == "periodic":
                factors.append((2 * np.pi * mode / side, 0 if 2 * mode == n else rng.random()))
            else:
                factors.append((np.pi * mode / side, -np.pi / 2 * (kind == "dirichlet")))
        waves.append((rng.standard_normal(), factors))
    return waves


def sample(waves, grid, weight=lambda k2: 1, derivative=None):
    total = np.zeros(grid.shape)
    for amplitude, factors in waves:
        lines = []
        for axis, (k, phase) in enumerate(factors):
            cells = np.arange(grid.shape[axis]) + 0.5 * (grid.boundary[axis] != "periodic")
            angle = k * cells * grid.spacing[axis] + phase
            lines.append(-k * np.sin(angle) if axis == derivative else np.cos(angle))
        k2 = sum(k**2 for k, _ in factors)
        total += amplitude * weight(k2) * np.prod(np.meshgrid(*lines, indexing="ij"), 0)
    return total


@pytest.mark.parametrize(("mesh", "shape", "boundary", "pad"), CASES, ids=str)
def test_solves_and_gradients_are_exact_for_waves(make_grid, close, mesh, shape, boundary, pad):
    grid = in_box(make_grid, shape, mesh, boundary, pad)
    waves = series(grid.boundary, shape, 0)
    x = sample(waves, grid)
    offset = 0 if "dirichlet" in grid.boundary else 3

    @jax.jit
    def everything(x, shifted, alpha):
        slopes = grid.gradient(x.astype(complex) * (1 + 2j))
        return grid.solve_poisson(shifted), grid.solve_helmholtz(x, alpha), slopes

    poisson, helmholtz, slopes = everything(grid.put(x), grid.put(x + offset), -1.5)
    close(poisson, sample(waves, grid, lambda k2: -1 / k2 if k2 else 0), slack=100)
    close(helmholtz, sample(waves, grid, lambda k2: -1 / (k2 - 1.5)), slack=100)
    for axis, slope in enumerate(slopes):
        assert slope.shape == grid.padded_shape
        close(slope, (1 + 2j) * sample(waves, grid, derivative=axis), slack=100)


@pytest.mark.parametrize(("mesh", "shape", "boundary", "pad"), CASES, ids=str)
def test_resampling_keeps_the_waves_that_fit(make_grid, close, mesh, shape, boundary, pad):
    coarse = in_box(make_grid, shape, mesh, boundary, pad)
    fine = in_box(
        make_grid, [3 * n // 2 for n in shape], mesh, boundary, pad or mesh == "pencil-auto"
    )
    waves = series(coarse.boundary, shape, 1)
    there = coarse.resample(coarse.put(sample(waves, coarse)), fine)
    assert there.shape == fine.padded_shape
    close(there, sample(waves, fine), slack=100)
    close(fine.resample(there, coarse), sample(waves, coarse), slack=100)


def test_periodic_resampling_is_scipy_s(make_grid, noise, close):
    x = expected = noise((2, 6, 4, 7), np.complex64)
    target = make_grid((4, 6, 4), "pencil-auto")
    for axis, n in enumerate(target.shape, 1):
        expected = scipy.signal.resample(expected.astype(complex), n, axis=axis)
    result = make_grid(x.shape[1:], "pencil-auto").resample(x, target)
    assert result.dtype == x.dtype
    close(result, expected)


def gaussian_potential(r, width, alpha, rank):
    """Of a Gaussian of unit mass, whose heat flow is integrated where there is no closed form."""
    u = r**2 / (2 * width**2)
    if alpha == 0:
        if rank == 3:
            return -scipy.special.erf(np.sqrt(u)) / (4 * np.pi * r)
        return (np.log(r) + scipy.special.exp1(u) / 2) / (2 * np.pi)

    def flow(log_t):
        t = np.exp(log_t)
        variance = width**2 + 2 * t
        return t * np.exp(-alpha * t - r**2 / (2 * variance)) / (2 * np.pi * variance) ** (rank / 2)

    return -scipy.integrate.quad_vec(flow, -45, np.log(50 / alpha), epsrel=1e-14)[0]


@pytest.mark.parametrize(
    ("mesh", "shape", "spacing", "dtype"),
    [
        ("pencil", (44, 48, 45), (0.1, 0.09, 0.1), "float64"),
        ("single/staged", (32, 32, 32), (0.13, 0.13, 0.14), "float32"),
        ("slab-auto", (47, 400), (0.1, 0.07), "float64"),
        ("single/xla", (40, 33), (0.1, 0.13), "float32"),
    ],
    ids=str,
)
def test_free_space_is_spectrally_accurate(make_grid, close, mesh, shape, spacing, dtype):
    grid = make_grid(shape, mesh, spacing=spacing, boundary="free", pad=mesh == "slab-auto")
    lines = [(np.arange(n) - min(n / 2, 32) + 0.3) * h for n, h in zip(shape, spacing, strict=True)]
    r, width = np.sqrt(sum(line**2 for line in np.ix_(*lines))), 0.26
    source = np.exp(-(r**2) / (2 * width**2)) / (2 * np.pi * width**2) ** (len(shape) / 2)
    x = grid.put(source.astype(dtype))
    close(grid.solve_poisson(x), gaussian_potential(r, width, 0, len(shape)), slack=3)
    some = (slice(None, None, 7),) * len(shape)
    for alpha in (0, 1e-9, 2, 1e4):
        result = np.asarray(grid.crop(grid.solve_helmholtz(x, alpha)))
        assert result.dtype == dtype
        close(result[some], gaussian_potential(r[some], width, alpha, len(shape)), slack=30)
    assert np.isnan(np.asarray(jax.jit(grid.solve_helmholtz)(x, -1.0))[0, 0]).all()


def test_free_space_does_not_depend_on_the_box(noise, close):
    x = noise((3, 1, 4))
    small, large = (Grid(s, spacing=(1, 30, 0.2), boundary="free") for s in (x.shape, (5, 3, 60)))
    wide = large.solve_poisson(np.pad(x, [(1, 1), (2, 0), (50, 6)]))
    close(small.solve_poisson(x), np.asarray(wide)[1:4, 2:, 50:54], slack=10)


@pytest.mark.parametrize("boundary", ["periodic", "dirichlet", "free"])
def test_solves_in_extreme_units(noise, close, boundary):
    x = noise((4, 3, 5), np.float32)
    expected = np.asarray(Grid(x.shape, boundary=boundary).solve_helmholtz(x.astype(float), 0.5))
    for step in (1e-22, 1e22):
        grid = Grid(x.shape, spacing=step, boundary=boundary)
        close(np.asarray(grid.solve_helmholtz(x / step, 0.5 / step**2)) / step, expected)


@pytest.mark.parametrize("boundary", ["periodic", "neumann", "free"])
def test_helmholtz_is_differentiable_in_alpha(make_grid, noise, close, boundary):
    grid, x = make_grid((4, 4, 3), "pencil", boundary=boundary), noise((4, 4, 3))
    both = jax.value_and_grad(lambda alpha, x: jnp.sum(grid.solve_helmholtz(x, alpha) ** 2))
    values, slopes = jax.jit(jax.vmap(both, (0, None)))(
        0.7 + np.array([-1e-6, 0, 1e-6]), grid.put(x)
    )
    values, slopes = np.asarray(values), np.asarray(slopes)
    assert slopes[1] == pytest.approx((values[2] - values[0]) / 2e-6, rel=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("mesh", "boundary"),
    [("single", "periodic"), ("pencil-auto/xla", "periodic"), ("slab", "neumann")],
)
def test_a_mode_that_alpha_annihilates_is_left_out(make_grid, noise, close, mesh, boundary, dtype):
    shape, sides, periodic = (8, 6, 10), np.array([0.7, 2.1, 1.4]), boundary == "periodic"
    grid = make_grid(shape, mesh, spacing=sides / shape, boundary=boundary)
    there, back = (np.fft.fftn, np.fft.ifftn) if periodic else (scipy.fft.dctn, scipy.fft.idctn)
    modes = [np.rint(2 * n * np.fft.fftfreq(n)) if periodic else np.arange(n) for n in shape]
    squares = sum((m * parts) ** 2 for m, parts in zip(np.ix_(*modes), (6, 2, 3), strict=True))
    unit, x, jitted = (np.pi / 4.2) ** 2, noise(shape, dtype), jax.jit(grid.solve_helmholtz)
    for resonant in np.unique(squares)[1:40:3]:
        gaps = np.where(squares == resonant, np.inf, resonant - squares)
        expected = back(there(x.astype(float)) / (unit * gaps)).real
        for solve in (grid.solve_helmholtz, jitted):
            close(solve(grid.put(x), float(-unit * resonant)), expected, slack=100)


@pytest.mark.parametrize("mesh", ["single", "batch"])
def test_a_solve_with_walls_on_one_gpu_transforms_like_any_other(make_grid, noise, close, mesh):
    """It is a primitive of its own, here with the rules of `vmap` and of α's derivative."""
    x, alphas = noise((2, 3, 6, 4)), np.array([0.5, 2.0])

    def results(grid, x):
        loss = jax.value_and_grad(lambda x, a: jnp.sum(grid.solve_helmholtz(x, a) ** 3), (0, 1))
        by_alpha = jax.vmap(loss, (None, 0))(x, alphas)
        return jax.tree.leaves([loss(x, 0.7), by_alpha, jax.vmap(loss, (1, None))(x, 0.7)])

    walls = {"boundary": ("dirichlet", "neumann")}
    grid = make_grid((6, 4), f"{mesh}/staged", **walls)
    on_mesh = mesh == "batch"
    field = jax.device_put(x, grid.sharding.update(spec=jax.P("b"))) if on_mesh else x
    run = jax.jit(results, static_argnums=0)
    expected = run(Grid((6, 4), backend="xla", **walls), x)
    for found, right in zip(run(grid, field), expected, strict=True):
        close(found, right, slack=10)


def test_halos_wrap_only_where_the_grid_is_periodic():
    grid = Grid((2, 3), boundary=("neumann", "periodic"))
    grown = grid.add_halos(np.ones(grid.shape), 1)
    np.testing.assert_array_equal(grown, np.pad(np.ones((2, 5)), [(1, 1), (0, 0)]))
    np.testing.assert_array_equal(grid.fold_halos(np.ones((4, 5)), 1), [[2, 1, 2]] * 2)
