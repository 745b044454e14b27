"""Traces a function whose Python side effects cannot be replayed, and refuses or undoes them.

The Python of a loop's body or a mapped function runs once, however many steps or rows there are.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from .._native import Tensor
from ._objects import MISSING, holds
from ._record import Write, undo
from ._stand_ins import is_stateful
from ._tree import tree_leaves
from ._watch import Watch

_R = TypeVar("_R")


def _would_differ(write: Write, may_not_run: bool) -> bool:
    """False for filling an empty cache with arrays, and for surely setting what was not read."""
    is_empty = write.old is None or write.old is MISSING
    fills_cache = is_empty and holds(write.new, (Tensor, np.ndarray), id)
    return write.key is MISSING or ((write.was_read or may_not_run) and not fills_cache)


def call_once(
    op: str,
    function: Callable[..., _R],
    args: Sequence[Any],
    kwargs: dict[str, Any] | None = None,
    *,
    is_body: bool = True,
    has_copies: bool = False,
    may_not_run: bool = False,
) -> _R:
    """Refuses a write to Python state that keeps a traced tensor, that a loop's body would make
    differently the next time or not at all, or that would go to a copy of a module."""
    watch = Watch(is_exact=is_body)
    # The containers among the arguments are the function's own. Modules look like the caller's.
    modules = tuple(filter(is_stateful, tree_leaves((args, kwargs), is_stateful)))
    try:
        result = watch.run(op, function, args, kwargs or {}, [modules])
    except BaseException:
        undo(watch.writes())
        raise
    writes = watch.writes()
    for write in writes:
        if (
            holds(write.new, Tensor, lambda x: x._abstract)
            or has_copies
            or (is_body and _would_differ(write, may_not_run))
        ):
            if write.is_void:
                continue
            undo(writes)
            raise TypeError(
                f"{op}: the function changes {write.label}, but its Python runs only once; return "
                "the value, or keep it in a tensor that you update in place, as with copy_(value)"
            )
    return result


def call_and_undo(
    op: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    *,
    allow_state: bool = True,
) -> Any:
    """For looking at a function's graph, which must leave no traced tensor behind."""
    watch = Watch()
    try:
        result = watch.run(op, function, args, kwargs, [args, kwargs] if allow_state else [])
    finally:
        undo(writes := watch.writes())
    for write in writes:
        if not allow_state and write.was_read and holds(write.old, Tensor, id):
            raise ValueError(
                f"{op}: the function replaces {write.label}, which a graph cannot keep between "
                "runs; pass it in, and return the new value"
            )
    return result
