"""Counter-based random numbers (Philox4x32-10), with the same bits on every device.

An element is a function of a key, a draw number and its own position. With `key=`, a draw is
pure. Without, it takes the next number of its device's default stream, whose counter lives on
the device, so that each call of a jitted function draws afresh. Not for cryptography.
"""

from ._state._distributions import (
    bernoulli,
    bits,
    categorical,
    gumbel,
    normal,
    permutation,
    randint,
    truncated_normal,
    uniform,
)
from ._state._random import fold_in, get_rng_state, key, seed, set_rng_state, split

__all__ = [
    "bernoulli",
    "bits",
    "categorical",
    "fold_in",
    "get_rng_state",
    "gumbel",
    "key",
    "normal",
    "permutation",
    "randint",
    "seed",
    "set_rng_state",
    "split",
    "truncated_normal",
    "uniform",
]
