"""The `Transport` of ranks that meet at a store of torch.distributed, and then use its Gloo.

PyTorch's default process group is left alone, for the program's own use.
"""

import os
import socket
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np

from ._transport import Array, Arrival, Transport

# The callers limit each wait themselves. Gloo counts milliseconds in 32 bits.
_LONGEST = timedelta(days=20)


def _finish(work: Any) -> None:
    try:
        work.wait()
    except RuntimeError as error:
        raise RuntimeError(f"distributed: another rank has died or is cut off ({error})") from None


class Gloo:
    def __init__(self, torch: Any, store: Any, rank: int, size: int, local: int | None) -> None:
        self.rank, self.size = rank, size
        self._torch, self._store, self._local = torch, store, local
        self._group = torch.distributed.ProcessGroupGloo(store, rank, size, _LONGEST)

    def _tensors(self, *arrays: Array) -> list[Any]:
        """Gloo sums neither complex nor wide unsigned numbers, so it gets views that sum alike."""
        dtype = arrays[0].real.dtype
        if dtype.kind == "u":
            dtype = np.dtype(f"i{dtype.itemsize}")
        return [self._torch.from_numpy(array.view(dtype)) for array in arrays]

    def start_gather(self, message: bytes) -> Arrival:
        rows = np.tile(np.frombuffer(message, np.uint8), (self.size, 1))
        work = self._group.allgather([self._tensors(*rows)], self._tensors(rows[0].copy()))

        def arrival() -> bytes | None:
            if not work.is_completed():
                return None
            _finish(work)
            return rows.tobytes()

        return arrival

    def exchange(self, kind: str, root: int, x: Array, y: Array) -> None:
        # Gloo works in place, and PyTorch takes no memory that is read-only.
        if kind == "reduce_scatter":
            sums = x.copy()
            _finish(self._group.allreduce(self._tensors(sums.reshape(-1))))
            y[...] = sums[self.rank]
        elif kind == "all_gather":
            y[self.rank] = x
            _finish(self._group.allgather([self._tensors(*y)], self._tensors(y[self.rank])))
        else:
            y[...] = x
            if kind == "all_reduce":
                _finish(self._group.allreduce(self._tensors(y)))
            else:
                _finish(getattr(self._group, kind)(*self._tensors(y), root))

    def subset(self, ranks: Sequence[int], number: int) -> Transport:
        store = self._torch.distributed.PrefixStore(f"group {number} of {ranks[0]}", self._store)
        return Gloo(self._torch, store, ranks.index(self.rank), len(ranks), None)

    def local_rank(self) -> int:
        if self._local is not None:
            return self._local
        hosts = [self._store.get(f"host of {rank}") for rank in range(self.rank + 1)]
        return hosts.count(hosts[-1]) - 1

    def abort(self) -> None:
        """The others find their connections closed."""

    def close(self) -> None:
        # Its threads take the GIL to drop tensors, so they must end before the interpreter does.
        self._group = None

    def is_closed(self) -> bool:
        return False


def join(host: str, port: int, rank: int, size: int, local: int | None, timeout: float) -> Gloo:
    try:
        import torch
        import torch.distributed
    except ImportError as error:
        raise ImportError(
            f"distributed.init: this process is rank {rank} of {size}, and joins the others "
            f"through torch.distributed, which did not load ({error}); install PyTorch (a build "
            "for the CPU will do), or start the job with mpirun"
        ) from error
    patience = timedelta(seconds=min(timeout, _LONGEST.total_seconds()))
    address = f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"
    try:
        meeting = torch.distributed.rendezvous(f"tcp://{address}", rank, size, timeout=patience)
        # torchrun keeps its store when it restarts the ranks.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        store = torch.distributed.PrefixStore(f"frazil {attempt}", next(meeting)[0])
        store.set(f"host of {rank}", socket.gethostname())
        store.wait([f"host of {other}" for other in range(size)], patience)
    except torch.distributed.DistError as error:
        raise RuntimeError(
            f"distributed.init: rank {rank} of {size} did not meet all the others at {address}, "
            f"for which it waits {timeout:g} s ({error}); check that all were started, with one "
            "MASTER_ADDR and a free MASTER_PORT"
        ) from None
    return Gloo(torch, store, rank, size, local)
