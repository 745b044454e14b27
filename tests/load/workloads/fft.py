"""Poisson solves. The last axis has the factor 11, so that a GPU uses cuFFT beside our kernels."""

import itertools

import jax.numpy as jnp
import numpy as np

from frazil.fft import Grid

from .on_jax import OnJax

SHAPES = np.random.default_rng(0).permutation(list(itertools.product(range(2, 82), repeat=2)))


def assert_close(actual, expected):
    assert np.linalg.norm(np.asarray(actual) - expected) <= 1e-5 * np.linalg.norm(expected)


def potential(field):
    waves = np.meshgrid(*(2 * np.pi * np.fft.fftfreq(n) for n in field.shape), indexing="ij")
    squares = sum(k**2 for k in waves)
    squares.flat[0] = np.inf
    return np.fft.ifftn(np.fft.fftn(field.astype(np.float64)) / -squares).real


class Fft(OnJax):
    def __init__(self, device, seed=0):
        super().__init__(device)
        self.grid = Grid((16, 16, 22))
        assert self.grid.backend == ("cufft" if self.on_gpu else "xla")
        fields = np.random.default_rng(seed).standard_normal((7, *self.grid.shape), np.float32)
        self.cases = [(self.grid.put(field), potential(field)) for field in fields]
        self.calls = 0

    def call(self):
        self.calls += 1
        field, self.expected = self.cases[self.calls % len(self.cases)]
        self.solved = self.grid.solve_poisson(field)

    def check(self):
        self.call()
        assert self.solved.device == self.device
        assert_close(self.solved, self.expected)

    def in_forked_child(self):
        """JAX cannot compute there, so only the parent is checked."""

    def daemon_tasks(self):
        return []

    def shape(self, index):
        shape = SHAPES[index % len(SHAPES)].tolist()
        field = np.random.default_rng(index).standard_normal(shape, np.float32)
        spectrum = Grid(shape).rfft(field)
        return lambda: assert_close(spectrum, np.fft.rfftn(field.astype(np.float64)))

    def cells(self, factor):
        n = 256 if self.on_gpu else 128
        return {1: (n, n, 5 * n // 4), 10: (2 * n, 2 * n, 25 * n // 8)}[factor]

    def job(self, factor):
        grid = Grid(self.cells(factor))
        field = jnp.ones(grid.shape)
        return lambda: grid.solve_poisson(field)

    def describe(self, factor):
        return "a Poisson solve on {} x {} x {}".format(*self.cells(factor))

    def allocate(self, size):
        grid = Grid((size >> 20, 256, 512))
        return grid.fft(jnp.ones(grid.shape)).block_until_ready()
