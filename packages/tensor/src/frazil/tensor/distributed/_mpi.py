"""The `Transport` of ranks that MPI has started."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._transport import Array, Arrival, Transport


class Mpi:
    def __init__(self, mpi: Any, communicator: Any) -> None:
        self._mpi, self._comm = mpi, communicator
        self.rank: int = communicator.rank
        self.size: int = communicator.size

    def start_gather(self, message: bytes) -> Arrival:
        buffers = message, bytearray(len(message) * self.size)
        request = self._comm.Iallgather(*buffers)
        return lambda: bytes(buffers[1]) if request.Test() else None

    def exchange(self, kind: str, root: int, x: Array, y: Array) -> None:
        if kind == "all_reduce":
            self._comm.Allreduce(x, y)
        elif kind == "reduce":
            self._comm.Reduce(x, y, root=root)
        elif kind == "broadcast":
            if self.rank == root:
                y[...] = x
            self._comm.Bcast(y, root)
        elif kind == "reduce_scatter":
            self._comm.Reduce_scatter_block(np.ascontiguousarray(x), y)
        else:
            dense = np.ascontiguousarray(y)
            self._comm.Allgather(x, dense)
            if dense is not y:
                y[...] = dense

    def subset(self, ranks: Sequence[int], number: int) -> Transport:
        return Mpi(self._mpi, self._comm.Create_group(self._comm.group.Incl(ranks), number))

    def local_rank(self) -> int:
        neighbours = self._comm.Split_type(self._mpi.COMM_TYPE_SHARED)
        rank: int = neighbours.rank
        neighbours.Free()
        return rank

    def abort(self) -> None:
        self._comm.Abort(1)

    def close(self) -> None:
        """mpi4py finalises MPI."""

    def is_closed(self) -> bool:
        return bool(self._mpi.Is_finalized())


def join() -> Mpi:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            f"distributed.init: mpi4py did not load ({error}); "
            "install the extra `mpi`, and an MPI such as Open MPI"
        ) from error
    # Our own communicator, so that the program's use of MPI never meets ours.
    return Mpi(MPI, MPI.COMM_WORLD.Dup())
