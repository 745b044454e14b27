"""Users' rewrites for jit: a pattern and its replacement, both ordinary functions."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec, TypeAlias, TypeVar

from .. import _native
from .._array._dtypes import float32
from .._native import Device, Tensor
from ._carry import home_of
from ._leaves import Tensors, as_tensor
from ._transformed import named_after

_P = ParamSpec("_P")
_R = TypeVar("_R")

_Builder: TypeAlias = Callable[..., Any]
Rewrite: TypeAlias = tuple[_Builder, _Builder] | tuple[_Builder, _Builder, Sequence[Any]]

# What an op raises for operands that it does not take.
_REFUSALS = (ValueError, TypeError, IndexError)


def _one_tensor(role: str, result: Any) -> Tensor:
    if not isinstance(result, Tensor):
        raise TypeError(
            f"jit: a rewrite's {role} must return one tensor, got {type(result).__name__}; "
            "write a rewrite for each result"
        )
    return result


def _example(pattern: _Builder, given: Sequence[Any] | None, device: Device) -> list[Tensor]:
    if given is None:
        count = sum(
            p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
            for p in inspect.signature(pattern).parameters.values()
        )
        example = [_native.full((2, 2), 1, float32, device) for _ in range(count)]
    else:
        tensors = [as_tensor("jit", "a rewrite's example", x) for x in given]
        example = [_native.full(x.shape, 1, x.dtype, device) for x in tensors]
    try:
        result, assigned = _native.in_session(lambda s: (pattern(*example), s.assigned()))
    except _REFUSALS as error:
        tried = "float32 matrices of shape (2, 2)" if given is None else "its example"
        raise ValueError(
            f"jit: a rewrite's pattern fails on {tried} ({error}); give (pattern, replacement, "
            "example), where the example is a tuple of arguments that it accepts"
        ) from error
    if assigned:
        raise ValueError(
            "jit: a rewrite's pattern assigns to a tensor or draws random numbers; "
            "make it a pure function of its arguments"
        )
    _one_tensor("pattern", result)
    return example


def _prepared(rewrite: Rewrite, device: Device) -> tuple[_Builder, _Builder, list[Tensor]]:
    pattern, replacement, *example = rewrite

    def build(*arguments: Tensor) -> Tensor | None:
        try:
            result = pattern(*arguments)
        except _REFUSALS:
            return None
        return _one_tensor("pattern", result)

    def replace(*arguments: Tensor) -> Tensor | None:
        result = replacement(*arguments)
        return None if result is None else _one_tensor("replacement", result)

    return build, replace, _example(rewrite[0], next(iter(example), None), device)


def with_rewrites(fun: Callable[_P, _R], rewrites: Iterable[Rewrite]) -> Callable[_P, _R]:
    """`fun`, but with the graph of its results and of what it assigns rewritten."""
    rules = list(rewrites)
    for rule in rules:
        if not (isinstance(rule, tuple) and len(rule) in (2, 3) and all(map(callable, rule[:2]))):
            raise TypeError(
                f"jit: rewrites must be a list of pairs of functions (pattern, replacement), "
                f"but it holds {rule!r}"
            )
    if not rules:
        return fun

    def rewritten(session: _native.Session, args: Any, kwargs: Any) -> _R:
        session.read_nodes()
        since = _native.mark()
        value, state = _native.in_session(lambda s: (fun(*args, **kwargs), s.assigned()))
        results = Tensors(value)
        handles = state + results.values
        device = home_of(handles).device
        found = _native.rewrite(handles, since, [_prepared(rule, device) for rule in rules])
        for handle, new in zip(handles, found, strict=True):
            if not _native.same_value(handle, new):
                handle._assign(new)
        result: _R = value
        return result

    @named_after(fun, "jit")
    def transformed(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        return _native.in_session(lambda session: rewritten(session, args, kwargs))

    return transformed
