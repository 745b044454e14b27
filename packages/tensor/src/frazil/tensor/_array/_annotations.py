"""Records which high-level operation some primitives came from, for the ONNX exporter.

Some operations become different primitives at different sizes: a roll by the axis's length becomes
none. To export a model with dynamic axes, the exporter needs the operation itself.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from .. import _native
from .._native import Tensor


class Annotation(NamedTuple):
    name: str
    settings: dict[str, Any]
    input: Tensor
    result: Tensor  # As its primitives make it.
    marked: Tensor  # The same value, from a node that nothing else has.


_recorded: ContextVar[list[Annotation] | None] = ContextVar("annotations", default=None)


@contextmanager
def recording_annotations() -> Iterator[list[Annotation]]:
    found: list[Annotation] = []
    token = _recorded.set(found)
    try:
        yield found
    finally:
        _recorded.reset(token)


def is_exporting() -> bool:
    """Whether a model is being exported, which needs forms that any runtime runs well."""
    return _recorded.get() is not None


def annotated(result: Tensor, name: str, x: Tensor, /, **settings: Any) -> Tensor:
    """`result`, which the operation `name` made of x."""
    if (recorded := _recorded.get()) is None:
        return result
    detour = (-1,) if result.ndim != 1 else (1, result.size)
    marked = _native.reshape(_native.reshape(result, detour), result.shape)
    recorded.append(Annotation(name, settings, Tensor(x), Tensor(result), Tensor(marked)))
    return marked
