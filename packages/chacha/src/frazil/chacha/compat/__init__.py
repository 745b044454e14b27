"""The API and the exact outputs of jax-chacha-prng 1.4.3, for reproducing old results.

New work should not use it: every subkey holds the master key, and `fold_in(k, 2)` is the same key
as `split(k, 16)[15]`.
"""

from . import cipher, defs, random

__all__ = ["cipher", "defs", "random"]
