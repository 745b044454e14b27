"""Limits how long this process waits for other ranks."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from ._transport import Arrival

_SPIN_SECONDS = 2e-3
_WATCH_SECONDS = 0.25


def end_process() -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(1)


def pause(waited: float) -> None:
    """Between two looks at a message, the first of which was `waited` seconds ago."""
    if waited > _SPIN_SECONDS:
        time.sleep(min(waited / 50, 0.01))
    else:
        os.sched_yield()


class Waits:
    """The waits of one rank, in all of its groups."""

    def __init__(self, rank: int, timeout: float) -> None:
        self.timeout, self._rank, self._process = timeout, rank, os.getpid()
        # A message that was given up on. It may yet be written to, and later ones would be amiss.
        self.unfinished: Arrival | None = None
        self.is_broken_off = False
        self._blocked: object = None  # Stands for a call that has yet to return.
        threading.Thread(target=self._watch, name="frazil watchdog", daemon=True).start()

    @property
    def is_forked(self) -> bool:
        return os.getpid() != self._process

    def check_usable(self) -> None:
        if self.is_forked:
            raise RuntimeError("distributed: a forked child is not a rank; call this in its parent")
        if self.unfinished is not None:
            raise RuntimeError("distributed: an earlier wait for the other ranks was given up")
        if self.is_broken_off:
            raise RuntimeError(
                "distributed: this rank failed amid exchanges that the others still wait for, so "
                "the job cannot go on"
            )

    def until(self, arrival: Arrival, place: str) -> bytes:
        self.unfinished, start = arrival, time.monotonic()
        while (messages := arrival()) is None:
            waited = time.monotonic() - start
            if waited > self.timeout:
                raise TimeoutError(
                    f"distributed: rank {self._rank} has waited {self.timeout:g} s for the others "
                    f"at {place}. One is stuck or slow; init(timeout=...) allows longer"
                )
            pause(waited)
        self.unfinished = None
        return messages

    @contextmanager
    def blocking(self) -> Iterator[None]:
        """For a call that cannot be given up. If it takes too long, the process ends."""
        self._blocked = object()
        try:
            yield
        finally:
            self._blocked = None

    def _watch(self) -> None:
        seen, waited = None, 0.0
        while waited <= self.timeout:
            time.sleep(_WATCH_SECONDS)
            waited = waited + _WATCH_SECONDS if seen and seen is self._blocked else 0.0
            seen = self._blocked
        print(
            f"frazil.tensor.distributed: rank {self._rank} ends the job, because an exchange has "
            "taken longer than init(timeout=...) allows",
            file=sys.stderr,
        )
        end_process()
