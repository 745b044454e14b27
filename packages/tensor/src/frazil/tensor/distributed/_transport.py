"""What a group of ranks needs of MPI or Gloo, and the same for a group of one."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

Array = np.ndarray[Any, Any]
# Gives a message from each rank, joined in order, or None while one has yet to arrive.
Arrival = Callable[[], bytes | None]


class Transport(Protocol):
    """Messages between the hosts of some ranks. A lost rank is a RuntimeError, or ends the job."""

    rank: int
    size: int

    def start_gather(self, message: bytes) -> Arrival:
        """All messages have one length. The result must be kept until it has given them."""

    def exchange(self, kind: str, root: int, x: Array, y: Array) -> None:
        """From `x` to `y`, which are dense vectors.

        The `x` of "reduce_scatter" and the `y` of "all_gather" have such a row for each rank.
        """

    def subset(self, ranks: Sequence[int], number: int) -> "Transport":
        """Only those ranks call it, with a number that no other of their groups has."""

    def local_rank(self) -> int:
        """Counts the ranks of this machine from 0. Every rank calls it."""

    def abort(self) -> None:
        """Ends the other ranks, if the end of this process would not."""

    def close(self) -> None:
        """Comes when all ranks have finished."""

    def is_closed(self) -> bool:
        """Whether the program has shut the library down itself."""


class Alone:
    """The `Transport` of a single rank."""

    rank, size = 0, 1

    def start_gather(self, message: bytes) -> Arrival:
        return lambda: message

    def exchange(self, kind: str, root: int, x: Array, y: Array) -> None:
        y[...] = x.reshape(y.shape)

    def subset(self, ranks: Sequence[int], number: int) -> Transport:
        return self

    def local_rank(self) -> int:
        return 0

    def abort(self) -> None:
        pass

    def close(self) -> None:
        pass

    def is_closed(self) -> bool:
        return False
