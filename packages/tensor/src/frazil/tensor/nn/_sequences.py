"""Padding and packing of sequences, which `nn.utils.rnn` exports."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._arguments import one_of
from .._array._creation import asarray, full
from .._array._manipulation import concat, stack
from .._docs import shared_docs
from .._native import Device, DType, Tensor
from .._typing import Ints

_docs = shared_docs("""
    Args:
        sequences: Tensors of shape (length, ...), which differ only in length.
        lengths: How many steps each sequence has.
        batch_first: Whether the padded tensor is (N, T, ...), instead of (T, N, ...).
        padding_value: What fills the steps that a sequence lacks.
        enforce_sorted: Whether the lengths must not rise. Otherwise the sequences are sorted, and
            get their order back when they are unpacked.
""")
_reading_docs = shared_docs("""
    Raises:
        TypeError: If `jit` or `vmap` is tracing the lengths, on which shapes depend.
        ValueError: If the lengths do not fit.
""")


class PackedSequence(NamedTuple):
    """Sequences without padding, which the recurrent layers take. `pack_padded_sequence` makes it.

    Args:
        data: The first step of all sequences, longest first, then the second of all that have one.
        batch_sizes: How many sequences have each step, on the CPU.
        sorted_indices: Each sequence's place in the batch that was packed, or None for the same.
        unsorted_indices: The inverse of that.
    """

    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(
        self, device: Device | str | None = None, dtype: DType | None = None
    ) -> "PackedSequence":
        """Moves or converts the data.

        Args:
            device: The device. None keeps it.
            dtype: The dtype. None keeps it.

        Returns:
            The same sequences.
        """
        data = self.data.to(device, dtype)
        orders = (order if order is None else order.to(data.device) for order in self[2:])
        return PackedSequence(data, self.batch_sizes, *orders)


def _read(op: str, lengths: Any) -> np.ndarray:
    values = asarray(lengths)
    if values._abstract:
        raise TypeError(
            f"{op}: shapes depend on the lengths, which have no values under jit or vmap; give "
            "the recurrent layer a padded batch and lengths=, or pass the lengths as a static tuple"
        )
    if values.ndim != 1 or values.dtype.kind not in "iu":
        raise ValueError(f"{op}: needs a vector of integer lengths, got {values!r}")
    return values.numpy().astype(np.int64)


def _steps_first(
    op: str, padded: Any, batch_first: bool, lengths: np.ndarray, least: int
) -> Tensor:
    x = asarray(padded)
    x = x.swapaxes(0, 1) if batch_first and x.ndim > 1 else x
    if x.shape[1:2] != lengths.shape or lengths.min() < least or lengths.max() > len(x):
        raise ValueError(
            f"{op}: needs a length for each sequence of shape {asarray(padded).shape}, from "
            f"{least} to its number of steps; got {lengths}"
        )
    return x


def _places(batch_sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The step of each packed element, and its sequence's rank by length."""
    steps = np.repeat(np.arange(len(batch_sizes)), batch_sizes)
    return steps, np.arange(len(steps)) - (np.cumsum(batch_sizes) - batch_sizes)[steps]


def _flat_places(op: str, like: PackedSequence) -> tuple[Tensor, np.ndarray]:
    """Where each packed element is among the padded (T * N), and the batch sizes."""
    sizes = _read(op, like.batch_sizes)
    steps, ranks = (asarray(part, device=like.data.device) for part in _places(sizes))
    columns = ranks if like.sorted_indices is None else like.sorted_indices[ranks]
    return steps * int(sizes[0]) + columns, sizes


def packed_like(like: PackedSequence, padded: Tensor) -> PackedSequence:
    """Packs (T, N, ...), whose sequences have the lengths and the order of `like`."""
    places, _ = _flat_places("pack_padded_sequence", like)
    return like._replace(data=padded.flatten(0, 1)[places])


@_docs
def pad_sequence(
    sequences: Sequence[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Pads sequences to the length T of the longest, and stacks them.

    Args:
        padding_side: "right" pads after each sequence, and "left" before it.

    Returns:
        A tensor of shape (T, N, ...) or (N, T, ...).

    Raises:
        ValueError: If there is no sequence, or they differ in more than their lengths.

    Examples:
        >>> ft.nn.utils.rnn.pad_sequence([[1, 2], [3]], batch_first=True).tolist()
        [[1, 2], [3, 0]]
    """
    one_of("pad_sequence", "padding_side", padding_side, ("right", "left"))
    items = [asarray(x) for x in sequences]
    if len({x.shape[1:] for x in items}) != 1 or not all(x.ndim for x in items):
        raise ValueError(
            "pad_sequence: needs tensors that differ only along their first axis, got the shapes "
            f"{sorted({x.shape for x in items})}"
        )
    longest, padded = max(map(len, items)), []
    for x in items:
        filler = full(
            (longest - len(x), *x.shape[1:]), padding_value, dtype=x.dtype, device=x.device
        )
        padded.append(concat([x, filler] if padding_side == "right" else [filler, x]))
    return stack(padded, axis=0 if batch_first else 1)


@_docs
@_reading_docs
def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor | Ints, batch_first: bool = False
) -> list[Tensor]:
    """Undoes `pad_sequence`.

    Args:
        padded_sequences: Shape (T, N, ...) or (N, T, ...).

    Returns:
        The N sequences.
    """
    counts = _read("unpad_sequence", lengths)
    x = _steps_first("unpad_sequence", padded_sequences, batch_first, counts, 0)
    return [x[:count, i] for i, count in enumerate(counts.tolist())]


@_docs
@_reading_docs
def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Ints, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Leaves the padding out of a batch, so that a recurrent layer stops at each sequence's end.

    Args:
        input: Shape (T, N, ...) or (N, T, ...).

    Returns:
        The packed sequences.
    """
    op = "pack_padded_sequence"
    counts = _read(op, lengths)
    x = _steps_first(op, input, batch_first, counts, 1)
    if enforce_sorted and (np.diff(counts) > 0).any():
        raise ValueError(
            f"{op}: the lengths {counts} rise; sort them, or pass enforce_sorted=False"
        )
    order = np.argsort(-counts, kind="stable")
    orders = (
        [] if enforce_sorted else [asarray(a, device=x.device) for a in (order, order.argsort())]
    )
    sizes = len(counts) - np.cumsum(np.bincount(counts))[:-1]
    return packed_like(PackedSequence(x, asarray(sizes), *orders), x)


@_docs
@_reading_docs
def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Undoes `pack_padded_sequence`.

    Args:
        sequence: The packed sequences.
        total_length: The number of steps T. None means that of the longest sequence.

    Returns:
        A tensor of shape (T, N, ...) or (N, T, ...), and the lengths on the CPU.
    """
    op, data = "pad_packed_sequence", sequence.data
    places, sizes = _flat_places(op, sequence)
    steps, count = len(sizes) if total_length is None else total_length, int(sizes[0])
    if steps < len(sizes):
        raise ValueError(f"{op}: total_length={steps} is less than the longest, {len(sizes)}")
    if len(data) != len(places):
        raise ValueError(f"{op}: batch_sizes add up to {len(places)}, but data has {len(data)}")
    empty = full(
        (steps * count, *data.shape[1:]), padding_value, dtype=data.dtype, device=data.device
    )
    rows = places.reshape(-1, *(1,) * (data.ndim - 1))
    padded = _native.scatter("set", empty, rows, data, 0).unflatten(0, (steps, count))
    lengths = asarray(np.bincount(_places(sizes)[1]))
    if sequence.unsorted_indices is not None:
        lengths = lengths[sequence.unsorted_indices.to("cpu")]
    return padded.swapaxes(0, 1) if batch_first else padded, lengths


@_docs
def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Packs a list of sequences.

    Returns:
        The packed sequences.

    Raises:
        ValueError: If one is empty, they differ in more than their lengths, or those rise.
    """
    lengths = [len(x) for x in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


@_reading_docs
def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Undoes `pack_sequence`.

    Args:
        packed_sequences: The packed sequences.

    Returns:
        Each sequence by itself.
    """
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
