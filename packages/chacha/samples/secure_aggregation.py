"""A server learns the sum of its clients' vectors, and nothing about any one of them.

Each pair of clients shares a secret. One adds the mask that it expands to and the other subtracts
it, so every upload is uniform noise, and the masks cancel in the sum modulo 2**32. A deployment
agrees on the secrets by key exchange, and needs a way to recover when a client drops out.
"""

import itertools
import secrets

import jax
import jax.numpy as jnp
import numpy as np

from frazil import chacha

CLIENTS, LENGTH, STEP = 5, 100_000, 2.0**-16


def encode(update: np.ndarray) -> jax.Array:
    return jnp.asarray(np.round(update / STEP).astype(np.int32).view(np.uint32))


def upload(me: int, update: np.ndarray, shared: dict[int, bytes], number: int) -> jax.Array:
    """What client `me` sends in a round. The round's number keeps masks from being reused."""
    total = encode(update)
    for other, secret in shared.items():
        key = jax.random.fold_in(chacha.key(secret), number)
        mask = jax.random.bits(key, update.shape, np.uint32)
        total = total + mask if me < other else total - mask
    return total


def main() -> None:
    updates = np.random.default_rng(0).normal(size=(CLIENTS, LENGTH))
    shared: list[dict[int, bytes]] = [{} for _ in range(CLIENTS)]
    for a, b in itertools.combinations(range(CLIENTS), 2):
        shared[a][b] = shared[b][a] = secrets.token_bytes(32)

    uploads = np.array([upload(i, updates[i], shared[i], number=0) for i in range(CLIENTS)])
    total = uploads.sum(axis=0, dtype=np.uint32)

    leak = np.corrcoef(uploads[0].view(np.int32), updates[0])[0, 1]
    error = abs(total.view(np.int32) * STEP - updates.sum(axis=0)).max()
    print(f"correlation of an upload with its update: {leak:+.4f}")
    print(f"masks cancelled exactly: {np.array_equal(total, sum(map(encode, updates)))}")
    print(f"largest error of the sum, from fixed point: {error:.1e}")


if __name__ == "__main__":
    main()
