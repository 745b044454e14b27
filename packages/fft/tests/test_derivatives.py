"""Every operation under JAX's transformations, against finite differences on random data."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from frazil.fft import Grid

WIDTHS, PERIODIC = (1, 2, 1), (True, False, True)


def operation(name, grid, noise):
    """The function, and a way to draw its input."""
    half = (*grid.shape[:-1], grid.shape[-1] // 2 + 1)

    def field(batch=(), dtype=float):
        return grid.put(noise(batch + grid.shape, dtype))

    def modes(batch=(), dtype=complex):
        return grid.put(noise(batch + half, dtype), real=True)

    def haloed(batch=()):
        y = grid.add_halos(field(batch), WIDTHS)
        return jax.device_put(noise(y.shape), y.sharding)

    def like(shape=grid.shape, **options):
        return Grid(shape, grid.sharding, pad=True, **options)

    def fields(count):
        return lambda b=(): tuple(field(b) for _ in range(count))

    return {
        "dct": (lambda x: grid.idst(grid.dct(x, 4), 2), fields(1)),
        "axes": (lambda x: grid.rfft(x, axes=(0, 1)), fields(1)),
        "walls": (like(boundary=("neumann", "periodic", "dirichlet")).solve_poisson, fields(1)),
        "free": (like(boundary="free").solve_poisson, fields(1)),
        "resample": (lambda x: grid.resample(grid.gradient(x)[1], like((4, 4, 6))), fields(1)),
        "power": (lambda x, y: grid.power_spectrum(x, y, bins=[0, 2, 9]).power, fields(2)),
        "fft": (grid.fft, lambda b=(): (field(b, complex),)),
        "fft-of-real": (lambda x: grid.fft(x, "ortho"), lambda b=(): (field(b),)),
        "ifft": (grid.ifft, lambda b=(): (grid.put(noise(b + grid.shape, complex), pencil=0),)),
        "rfft": (grid.rfft, lambda b=(): (field(b),)),
        "irfft": (grid.irfft, lambda b=(): (modes(b),)),
        "filter": (grid.filter, lambda b=(): (field(b), modes(b))),
        "filter-1d": (grid.filter, lambda b=(): (field(b), noise((*b, grid.shape[0], 1, 1)))),
        "poisson": (grid.solve_poisson, lambda b=(): (field(b),)),
        "transpose": (lambda x: grid.transpose(x, 2, 0), lambda b=(): (field(b),)),
        "add_halos": (lambda x: grid.add_halos(x, WIDTHS, PERIODIC), lambda b=(): (field(b),)),
        "fold_halos": (lambda y: grid.fold_halos(y, WIDTHS, PERIODIC), lambda b=(): (haloed(b),)),
        "drop_halos": (lambda y: grid.drop_halos(y, WIDTHS), lambda b=(): (haloed(b),)),
    }[name]


SPECTRAL = ["fft", "ifft", "rfft", "irfft", "filter", "poisson"]
CASES = [
    *((name, "pencil", (5, 7, 6)) for name in [*SPECTRAL, "fft-of-real", "transpose"]),
    *((name, "pencil", (4, 8, 3)) for name in ["add_halos", "fold_halos", "drop_halos"]),
    *((name, "pencil-auto/staged", (32, 5, 7)) for name in ["filter"]),
    ("filter-1d", "pencil/staged", (32, 3, 4)),
    ("filter", "single/staged", (32, 32, 256)),
    *((name, "single", (6, 5, 4)) for name in ["rfft", "irfft"]),
    *((name, "single/staged", (6, 5, 4)) for name in ["walls", "free"]),
    *(
        (name, "slab-y", (2, 3, 4))
        for name in ["dct", "axes", "walls", "free", "resample", "power"]
    ),
]


def inner(a, b):
    """The pairing under which JAX's gradients act: no conjugate."""
    pairs = zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True)
    return sum(np.sum(np.asarray(x) * np.asarray(y)).real for x, y in pairs)


@pytest.mark.parametrize(("name", "mesh", "shape"), CASES, ids=str)
def test_first_and_second_derivatives(make_grid, noise, name, mesh, shape):
    function, draw = operation(name, make_grid(shape, mesh, pad=True), noise)
    point, direction, other = draw(), draw(), draw()
    result = function(*point)
    size = float(np.asarray(result).std())
    weights = jax.device_put(noise(result.shape, result.dtype) / size, result.sharding)

    def loss(args):
        return jnp.sum(jnp.sin((weights * jax.checkpoint(function)(*args)).real))

    @jax.jit
    def derivatives(point):
        def along(args):
            gradient = jax.grad(loss)(args)
            return sum(jnp.sum(g * o).real for g, o in zip(gradient, other, strict=True)), gradient

        (slope, gradient), curvature = jax.value_and_grad(along, has_aux=True)(point)
        return *jax.jvp(loss, (point,), (direction,)), slope, gradient, curvature

    def at(step):
        return derivatives(tuple(p + step * d for p, d in zip(point, direction, strict=True)))

    step = 1e-6
    (_, tangent, _, gradient, curvature), above, below = at(0.0), at(step), at(-step)
    first, second = ((float(above[i]) - float(below[i])) / (2 * step) for i in (0, 2))
    assert float(tangent) == pytest.approx(first, rel=1e-6)
    assert inner(gradient, direction) == pytest.approx(first, rel=1e-6)
    assert inner(curvature, direction) == pytest.approx(second, rel=1e-6)
    assert gradient[0].sharding.is_equivalent_to(point[0].sharding, point[0].ndim)


@pytest.mark.parametrize(("name", "mesh", "shape"), CASES[:12], ids=str)
def test_nested_vmap_is_a_loop(make_grid, noise, close, name, mesh, shape):
    function, draw = operation(name, make_grid(shape, mesh, pad=True), noise)
    batched = draw((2, 3))
    result = np.asarray(jax.jit(jax.vmap(jax.vmap(function), in_axes=1, out_axes=1))(*batched))
    for index in np.ndindex(2, 3):
        close(result[index], function(*(np.asarray(x)[index] for x in batched)))


@pytest.mark.parametrize("mesh", ["single/staged", "pencil/staged"])
def test_vmap_over_one_operand_of_a_batched_filter(make_grid, noise, close, mesh):
    grid = make_grid((32, 4, 6), mesh)
    x, m = noise((3, 2, 32, 4, 6)), noise((3, 2, 32, 4, 4))
    for axes, a, b in (((0, None), x, m[0]), ((None, 0), x[0], m[:, :1])):
        result = jax.vmap(grid.filter, axes)(grid.put(a), grid.put(b, real=True))
        close(result, np.fft.irfftn(np.fft.rfftn(a, axes=(-3, -2, -1)) * b, axes=(-3, -2, -1)))


@pytest.mark.parametrize("mesh", ["single/staged", "slab"])
def test_linear_transpose(make_grid, noise, mesh):
    grid = make_grid((32, 5, 6), mesh, pad=True)
    x, m = operation("filter", grid, noise)[1]()
    for function, point in (
        (grid.rfft, x),
        (grid.irfft, m),
        (lambda x: grid.filter(x, m), x),
        (lambda m: grid.filter(x, m), m),
    ):
        y = function(point)
        cotangent = jax.device_put(noise(y.shape, y.dtype), y.sharding)
        pulled = jax.linear_transpose(function, point)(cotangent)
        assert inner(pulled, point) == pytest.approx(inner(cotangent, y), rel=1e-12)


def test_gradient_through_scan_and_cg(make_grid, noise):
    grid = make_grid((32, 8, 4), "pencil")
    x = grid.put(noise(grid.shape))

    def loss(x, rate):
        kx, ky, kz = grid.wavenumbers(real=True)

        def implicit_step(u, _):
            symbol = 1 + rate * (kx**2 + ky**2 + kz**2)
            return jax.scipy.sparse.linalg.cg(lambda v: grid.filter(v, symbol), u, tol=1e-13)[0], ()

        return jnp.sum(jax.lax.scan(implicit_step, x, length=2)[0] ** 2)

    # JAX's cg takes its inner products in a way that explicit axes do not allow.
    loss = jax.sharding.auto_axes(loss, out_sharding=jax.P())
    both = partial(jax.jit(jax.value_and_grad(loss, 1)), x)
    with jax.set_mesh(grid.sharding.mesh):
        difference = (both(0.1 + 1e-6)[0] - both(0.1 - 1e-6)[0]) / 2e-6
        assert float(both(0.1)[1]) == pytest.approx(float(difference), rel=1e-6)


def test_gradient_through_put_and_crop(make_grid, noise, close):
    grid, x = make_grid((5, 7, 4), "mixed", pad=True), noise((5, 7, 4))

    def loss(x):
        return jnp.sum(grid.crop(grid.filter(grid.put(x), 3.0)) ** 2)

    with jax.set_mesh(grid.sharding.mesh):
        close(jax.grad(loss)(x), 18 * x)
    close(jax.jit(jax.grad(loss))(x), 18 * x)
