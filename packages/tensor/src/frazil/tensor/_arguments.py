"""Checks of the arguments that many functions share. `op` is the name that errors give."""

import operator
from collections.abc import Collection, Iterable
from typing import Any

from ._native import Device
from ._typing import Axes, DeviceLike

CPU = Device("cpu")


class AxisError(ValueError, IndexError):
    """Both, as in NumPy: the array API asks for one in some places and the other elsewhere."""


def as_device(device: DeviceLike, default: Device = CPU) -> Device:
    if device is None:
        return default
    if isinstance(device, Device):
        return device
    if not isinstance(device, str):
        raise TypeError(f"a device is 'cpu', 'cuda' or 'cuda:N', got {device!r}")
    return Device(device)


def as_ints(value: Any) -> tuple[int, ...]:
    """An integer or a sequence of them, as a tuple."""
    if type(value) is int:
        return (value,)
    if type(value) is tuple or (isinstance(value, Iterable) and getattr(value, "ndim", 1) != 0):
        return tuple(map(operator.index, value))
    return (operator.index(value),)


def normalize_axis(op: str, axis: int, ndim: int) -> int:
    if not -ndim <= operator.index(axis) < ndim:
        raise AxisError(f"{op}: axis {axis} is out of range for a tensor with {ndim} axes")
    return operator.index(axis) % ndim


def normalize_axes(op: str, axes: Axes, ndim: int) -> tuple[int, ...]:
    """Distinct axes counted from zero; None means all."""
    if axes is None:
        return tuple(range(ndim))
    result = tuple(normalize_axis(op, axis, ndim) for axis in as_ints(axes))
    if len(set(result)) != len(result):
        raise AxisError(f"{op}: the axes {axes} name one axis twice")
    return result


def expand(
    op: str, name: str, value: Any, count: int, minimum: int | None = None
) -> tuple[int, ...]:
    """One integer for each of `count` axes; a single one serves for all."""
    values = as_ints(value)
    if len(values) not in (1, count):
        raise ValueError(f"{op}: {name} must be one integer or {count} of them, got {value}")
    if minimum is not None and min(values) < minimum:
        raise ValueError(f"{op}: {name} must be at least {minimum}, got {value}")
    return values * (count // len(values))


def one_of(op: str, name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise ValueError(
            f"{op}: {name} must be one of {', '.join(map(repr, choices))}, got {value!r}"
        )


def check_tabulated(op: str, *lengths: int) -> None:
    """For an op that works out, with NumPy, which elements of an axis it reads.

    A system that overcommits grants a table of any size, and kills the process that fills it.
    """
    if max(lengths) >= 2**28:
        raise ValueError(f"{op}: an axis must be shorter than 2**28, got one of {max(lengths)}")


def replaced(shape: tuple[int, ...], axis: int, *sizes: int) -> tuple[int, ...]:
    """`shape` with `sizes` in the place of one axis, which is counted from zero."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
