"""A group of ranks, and the meeting at which they check that all make the same call.

Before any exchange, every rank tells the others what it is about to do: its intent. That one small
message turns a mismatch, a failure or a rank that has left into an error on all, instead of a hang.
A compiled plan offers a whole run of collectives at one meeting, which is void unless all ranks do.
"""

import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from .. import _native, cuda
from .._native import Device, Tensor
from .._state._objects import Opaque
from ._transport import Arrival, Transport
from ._waiting import Waits

_INTENT_BYTES = 192
_LINK_BYTES = 128  # Of NCCL's unique id.
_FAILED, _OFFER = "failed with ", "an offer of "
# MPI counts in 32 bits.
_PIECE_BYTES = 2**30


@dataclass(eq=False)
class Member:
    """This process, as all of its groups see it."""

    rank: int
    waits: Waits
    device: Device = field(default_factory=lambda: Device("cpu"))
    # By device, the token of the latest collective. Empty before joining and after leaving.
    chains: dict[Device, Tensor] = field(default_factory=dict)


class Group(Opaque):
    """Some of the job's ranks, among which a collective runs. `mesh` and `new_group` make groups.

    Attributes:
        ranks: Their numbers in the whole job, in rising order.
    """

    ranks: tuple[int, ...]
    _rank: int  # Within the group.
    _member: Member
    _transport: Transport
    _native: _native.Ranks

    @classmethod
    def _outside(cls, ranks: Sequence[int]) -> Self:
        """For a rank that is not among them."""
        self = cls()
        self.ranks = tuple(ranks)
        return self

    @classmethod
    def _joined(cls, ranks: Sequence[int], member: Member, transport: Transport) -> Self:
        self = cls._outside(ranks)
        self._rank, self._member, self._transport = transport.rank, member, transport
        self._native = _native.Ranks(len(joined), transport.rank, transport.size)
        joined.append(self)
        return self

    @property
    def _size(self) -> int:
        return len(self.ranks)

    def __repr__(self) -> str:
        return f"Group({list(self.ranks)})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def _overlaps(self, other: "Group") -> bool:
        """Whether the two have more in common than this rank."""
        return len(set(self.ranks) & set(other.ranks)) > 1

    def _link_gpus(self) -> None:
        # Each rank captures its graphs when it needs them. Registering their buffers takes all.
        os.environ["NCCL_GRAPH_REGISTER"] = "0"
        own = bytes(_LINK_BYTES) if self._rank else _native.Ranks.new_link_id()
        link = self._gather(own, "the joining of the GPUs")[0]
        self._native.link_gpus(link, self._member.device.index, self._member.waits.timeout)

    def _chain(self, caller: str, x: Tensor) -> Tensor:
        if x.device not in self._member.chains:
            raise ValueError(
                f"{caller}: the tensor is on {x.device}, but this rank's device is "
                f"{self._member.device}; use the device that init returned, and init('cuda') for "
                "GPUs"
            )
        return self._member.chains[x.device]

    def _collective(
        self,
        caller: str,
        exchange: str,
        transpose: str,
        x: Tensor,
        root: int = 0,
        **options: object,
    ) -> Tensor:
        """`options` are those that each rank applies by itself, and that must be equal on all."""
        call = " ".join([caller, *(f"{name}={value}" for name, value in options.items())])
        return self._native.collective(exchange, transpose, root, call, x, self._chain(caller, x))

    def _gather(self, message: bytes, place: str) -> list[bytes]:
        """Each rank's message. They must be known to have one length."""
        self._member.waits.check_usable()
        got = self._member.waits.until(self._transport.start_gather(message), place)
        return [got[i : i + len(message)] for i in range(0, len(got), len(message))]

    def _start_meeting(self, intent: str) -> Arrival:
        return self._transport.start_gather(encoded(intent))

    def _meet(self, intent: str) -> list[str] | None:
        """Each rank's intent, or None if all are the same. It raises if a rank has failed."""
        messages = self._gather(encoded(intent), intent)
        if messages.count(messages[0]) == len(messages):
            return None
        intents = [message.decode(errors="replace").rstrip() for message in messages]
        for rank, theirs in zip(self.ranks, intents, strict=True):
            if not theirs.startswith(_FAILED):
                continue
            # So that one handler skips a bad batch on all ranks.
            kind = IndexError if theirs.startswith(f"{_FAILED}IndexError") else RuntimeError
            if kind is IndexError and self._member.device.type == "cuda":
                with suppress(IndexError):  # This GPU may have the same one on record.
                    cuda.synchronize(self._member.device)
            raise kind(f"distributed: all ranks give up this step, as rank {rank} {theirs}")
        return intents

    def _offer(self, agenda: str) -> bool:
        return self._meet(_OFFER + agenda) is None

    def _agree(self, intent: str) -> None:
        # Ranks whose offer is void come again, with its first collective alone.
        while (intents := self._meet(intent)) and any(x.startswith(_OFFER) for x in intents):
            pass
        if not intents:
            return
        ours = intents[self._rank]
        rank, theirs = next(
            pair for pair in zip(self.ranks, intents, strict=True) if pair[1] != ours
        )
        raise RuntimeError(
            f"distributed: rank {self._member.rank} is at {ours}, but rank {rank} is at {theirs}. "
            "Every rank must make the same collective calls in the same order, "
            "with equal shapes, dtypes and options"
        )

    def _break_off(self) -> None:
        self._member.waits.is_broken_off = True

    def _give_up(self, error: BaseException) -> None:
        """Goes to the meeting that the error would have this rank miss. The others raise there."""
        if isinstance(error, Exception):
            with suppress(RuntimeError, TimeoutError):  # The caller has the first cause to raise.
                cause = str(error).removeprefix("distributed: all ranks give up this step, as ")
                intent = f"{_FAILED}{type(error).__name__}: {cause}"
                self._gather(encoded(intent), "a step that it had to give up")

    def _exchange(self, kind: str, root: int, dtype: str, source: Any, target: Any) -> None:
        """Between two blocks of the CPU's memory, a piece at a time."""
        element = np.dtype(np.uint8 if kind in ("all_gather", "broadcast") else dtype)
        x, y = np.frombuffer(source, element), np.frombuffer(target, element)
        length = min(x.size, y.size)
        x = x.reshape(self._size, length) if kind == "reduce_scatter" else x
        y = y.reshape(self._size, length) if kind == "all_gather" else y
        step = _PIECE_BYTES // (element.itemsize * self._size)
        for piece in (slice(i, i + step) for i in range(0, length, step)):
            with self._member.waits.blocking():
                self._transport.exchange(kind, root, x[..., piece], y[..., piece])


def encoded(intent: str) -> bytes:
    """Of the one length that all intents have."""
    message = intent.encode(errors="replace")
    if len(message) > _INTENT_BYTES:
        message = b"%s... [%08x]" % (message[: _INTENT_BYTES - 14], zlib.crc32(message))
    return message.ljust(_INTENT_BYTES)


# The groups that this process is in. The first is that of all ranks.
joined: list[Group] = []


def numbered(number: int) -> Group:
    """For the native kernels, which hold no Python object."""
    if not joined[number]._member.chains:
        raise RuntimeError("distributed: this process has left its job")
    return joined[number]
