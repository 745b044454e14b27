"""The ChaCha stream under numpy.random.Generator."""

import operator
import struct
from typing import Any, Self

import numpy as np
from numpy.random.bit_generator import SeedlessSeedSequence

from . import _native, _secrets
from ._secrets import Secret

_NAME = "chacha.BitGenerator"
# In 32-bit words. The engine counts to 2**64, which drawing cannot reach from here in a lifetime.
_LAST_POSITION = 2**63


class BitGenerator(np.random.BitGenerator):
    """A secure bit generator: `numpy.random.Generator(chacha.BitGenerator())`.

    Its output is the stream of `jax.random.bits(chacha.key(secret))`. Without a secret it takes
    one from the operating system, and takes a new one in a forked child.
    """

    def __init__(self, secret: Secret | None = None, rounds: int = 20) -> None:
        key = _secrets.given_or_fresh(_NAME, secret)
        self._rounds = _secrets.check_rounds(_NAME, rounds)
        super().__init__(SeedlessSeedSequence())  # type: ignore[arg-type]
        # NumPy's Generator copies the engine's address, so the engine is never replaced.
        if not hasattr(self, "_engine"):
            self._engine = _native.Engine()
        self._os_seeded = secret is None
        self._start(key, 0, 0)
        self._engine.attach(self.capsule)
        _secrets.live.add(self)

    def _start(self, key: list[int], position: int, spawned: int) -> None:
        self._key, self._spawned = key, spawned
        self._engine.reset(key, self._rounds, position)

    def _after_fork(self) -> None:
        if self._os_seeded:
            self._start(_secrets.given_or_fresh(_NAME, None), 0, 0)

    @property  # type: ignore[override]
    def state(self) -> dict[str, Any]:
        """Everything needed to go on with the stream, the secret included."""
        with self.lock:
            return {
                "bit_generator": "ChaCha",
                "secret": struct.pack("<8I", *self._key),
                "rounds": self._rounds,
                "position": self._engine.position(),
                "spawned": self._spawned,
                "os_seeded": self._os_seeded,
            }

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        name = f"{_NAME}.state"
        _secrets.check_state(name, state, self.state)
        key = _secrets.secret_words(name, state["secret"])
        rounds = _secrets.check_rounds(name, state["rounds"])
        position = _secrets.saved_integer(name, state, "position", _LAST_POSITION + 2**62)
        spawned = _secrets.saved_integer(name, state, "spawned", 2**63)
        with self.lock:
            self._rounds, self._os_seeded = rounds, bool(state["os_seeded"])
            self._start(key, position, spawned)

    def advance(self, delta: int) -> Self:
        """Skips `delta` 64-bit outputs, as `random_raw(delta)` would."""
        delta = operator.index(delta)
        if delta < 0:
            raise ValueError(
                f"{_NAME}.advance: delta must not be negative, got {delta}; to go back, set `state`"
            )
        with self.lock:
            position = self._engine.position() + 2 * delta
            if position > _LAST_POSITION:
                raise OverflowError(
                    f"{_NAME}.advance: the counter is exhausted: {delta} more outputs would pass "
                    "the last, number 2**62. For independent streams use spawn"
                )
            self._start(self._key, position, self._spawned)
        return self

    def spawn(self, n_children: int) -> list[Self]:
        """Independent generators, whose keys are the next children of `jax.random.split`."""
        count = operator.index(n_children)
        if count < 0:
            raise ValueError(f"{_NAME}.spawn: n_children must not be negative, got {count}")
        with self.lock:
            first, self._spawned = self._spawned, self._spawned + count
        children = []
        for index in range(first, first + count):
            secret = struct.pack("<8I", *_native.child(self._key, self._rounds, index))
            children.append(type(self)(secret, self._rounds))
            children[-1]._os_seeded = self._os_seeded
        return children

    def __reduce__(self) -> Any:
        return type(self), (), self.state

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __repr__(self) -> str:
        return f"{_NAME}(rounds={self._rounds})"


_secrets.renew_between_processes(BitGenerator)
