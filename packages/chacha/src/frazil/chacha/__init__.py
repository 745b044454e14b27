"""Random numbers that cannot be predicted, from the ChaCha stream cipher."""

from ._backend import backend
from ._bit_generator import BitGenerator
from ._cipher import stream_xor
from ._generator import Generator
from ._keys import insecure_key, key
from ._noise import add_gaussian_noise, discrete_gaussian, discrete_laplace
from ._samplers import bernoulli, normal, poisson, randint, uniform

__all__ = [
    "BitGenerator",
    "Generator",
    "add_gaussian_noise",
    "backend",
    "bernoulli",
    "discrete_gaussian",
    "discrete_laplace",
    "insecure_key",
    "key",
    "normal",
    "poisson",
    "randint",
    "stream_xor",
    "uniform",
]
