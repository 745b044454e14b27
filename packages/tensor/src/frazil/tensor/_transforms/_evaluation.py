"""Computes lazy tensors on request, and waits for a device."""

from typing import Any

from .. import _native
from .._arguments import as_device
from .._native import Tensor
from .._state._tree import tree_leaves
from .._typing import DeviceLike


def eval(*trees: Any) -> None:
    """Computes lazy tensors now, together, so that they share their common work.

    It does not wait for a GPU, and it skips tensors that are being traced.

    Args:
        *trees: Tensors, or pytrees such as modules. Other leaves are ignored.

    Raises:
        IndexError: If the work meets an index or label that is out of range. A GPU reports that
            later, when it is waited for.
        MemoryError: If the device runs out of memory.
    """
    if not _native.evaluate_flat(trees):
        _native.evaluate([leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor)])


def synchronize(device: DeviceLike = None) -> None:
    """Waits for the work that has been started on a device. It does not compute lazy tensors.

    Args:
        device: The device. None means the CPU.

    Raises:
        IndexError: If work on a GPU met an index or label that is out of range.
    """
    _native.synchronize(as_device(device))
