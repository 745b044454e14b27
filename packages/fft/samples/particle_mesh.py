"""A differentiable particle-mesh step, sharded: fits initial displacements to a final density.

Each particle starts from one cell and stays with that cell's device. It may stray into the halo,
so painting ends with `fold_halos`, and reading starts with `add_halos`.
"""

import argparse
import itertools
from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding
from matplotlib.figure import Figure

from frazil.fft import Grid

HALO = 4  # Particles may move up to HALO - 1 cells along each axis.


def per_shard(grid: Grid, function: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
    """All arrays have one leading axis, of components."""
    if grid.sharding is None:
        return function(*arrays)
    spec = jax.P(None, *grid.sharding.spec)
    return jax.shard_map(function, mesh=grid.sharding.mesh, in_specs=spec, out_specs=spec)(*arrays)


def corners(shift: jax.Array) -> Iterator[tuple[tuple[jax.Array, ...], jax.Array]]:
    """Cloud-in-cell: the eight cells of the haloed shard around each particle, and its shares."""
    whole = jnp.floor(shift)
    base = jnp.indices(shift.shape[1:], np.int32) + whole.astype(np.int32) + HALO
    # A particle that leaves the halo spoils the result rather than go missing.
    rest = jnp.where(jnp.abs(shift) < HALO - 1, shift - whole, jnp.nan)
    for up in itertools.product((0, 1), repeat=3):
        x, y, z = (rest[axis] if up[axis] else 1 - rest[axis] for axis in range(3))
        yield tuple(base[axis] + up[axis] for axis in range(3)), x * y * z


def density(grid: Grid, shift: jax.Array) -> jax.Array:
    def paint(shift: jax.Array) -> jax.Array:
        mass = jnp.pad(jnp.zeros_like(shift[0]), HALO)
        for cell, share in corners(shift):
            mass = mass.at[cell].add(share)
        return mass[None]

    return grid.fold_halos(per_shard(grid, paint, shift), HALO)[0]


def acceleration(grid: Grid, shift: jax.Array) -> jax.Array:
    def read(force: jax.Array, shift: jax.Array) -> jax.Array:
        return jnp.stack([force[:, *cell] * share[None] for cell, share in corners(shift)]).sum(0)

    potential = grid.solve_poisson(density(grid, shift))
    # Central differences, as multipliers.
    k = grid.wavenumbers(real=True, dtype=shift.dtype)
    force = jnp.stack([grid.filter(potential, jax.lax.complex(0 * a, -jnp.sin(a))) for a in k])
    return per_shard(grid, read, grid.add_halos(force, HALO), shift)


@partial(jax.jit, static_argnums=0)
def evolve(grid: Grid, shift: jax.Array) -> jax.Array:
    """The density after one kick and drift from rest."""
    return density(grid, shift + 0.5 * acceleration(grid, shift))


@partial(jax.jit, static_argnums=0)
def misfit_and_gradient(
    grid: Grid, shift: jax.Array, target: jax.Array
) -> tuple[jax.Array, jax.Array]:
    return jax.value_and_grad(lambda s: jnp.sum((evolve(grid, s) - target) ** 2) / 2)(shift)


def smooth_shifts(grid: Grid, seed: int) -> jax.Array:
    """A random displacement field of 0.4 cells, the same on any mesh."""
    noise = np.random.default_rng(seed).standard_normal((3, *grid.shape), np.float32)
    kx, ky, kz = grid.wavenumbers(real=True)
    shift = grid.filter(grid.put(noise), jnp.exp(-4 * (kx**2 + ky**2 + kz**2)))
    return 0.4 * shift / shift.std()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=32, help="cells along each side")
    parser.add_argument("--steps", type=int, default=60, help="of gradient descent")
    parser.add_argument("--plot", default="particle-mesh.png")
    args = parser.parse_args()
    if args.size < 2 * HALO or args.size % 2 or args.steps < 1:
        parser.error(
            f"expected an even --size of {2 * HALO} or more and some steps, got {vars(args)}"
        )

    jax.config.update("jax_num_cpu_devices", 4)
    devices = jax.devices()[:4] if jax.device_count() >= 4 else jax.devices("cpu")
    mesh = jax.make_mesh((2, 2), ("x", "y"), (AxisType.Explicit,) * 2, devices=devices)
    single = Grid((args.size,) * 3)
    grid = Grid(single.shape, NamedSharding(mesh, jax.P("x", "y")))
    print(f"{args.size}³ particles on 2 x 2 {devices[0].device_kind} ({grid.backend})")

    target = np.asarray(evolve(single, smooth_shifts(single, seed=0)))
    guess = 0.1 * np.asarray(smooth_shifts(single, seed=1))
    alone = np.asarray(misfit_and_gradient(single, single.put(guess), single.put(target))[1])
    shift, wanted = grid.put(guess), grid.put(target)
    sharded = np.asarray(misfit_and_gradient(grid, shift, wanted)[1])
    gap = np.linalg.norm(sharded - alone) / np.linalg.norm(alone)
    print(f"Sharded and single-device gradients differ by {gap:.1e}")

    misfits = []
    for step in range(args.steps):
        misfit, gradient = misfit_and_gradient(grid, shift, wanted)
        shift -= 0.05 * gradient
        misfits.append(float(misfit))
        if step % 10 == 0 or step == args.steps - 1:
            print(f"step {step:3}  misfit {misfits[-1]:.4g}", flush=True)

    figure = Figure(figsize=(10, 3.2), layout="constrained")
    *panels, curve = figure.subplots(1, 3)
    fields = {"target density": target, "fitted density": np.asarray(evolve(grid, shift))}
    for panel, (title, field) in zip(panels, fields.items(), strict=True):
        panel.imshow(field[..., 0], vmin=target[..., 0].min(), vmax=target[..., 0].max())
        panel.set_title(title)
    curve.semilogy(misfits)
    curve.set(xlabel="step", ylabel="misfit")
    figure.savefig(args.plot, dpi=120)
    print(f"Saved {args.plot}")


if __name__ == "__main__":
    main()
