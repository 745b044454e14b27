"""`checkpoint` and `custom_vjp`, which change how a function is differentiated, not its result."""

import inspect
import weakref
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from functools import update_wrapper
from types import MethodType
from typing import Any, NoReturn, ParamSpec, TypeVar

from .. import _native
from .._array._reading import as_rule
from .._native import Session, Tensor
from .._state._hooks import watches
from .._state._random import drawing_from
from .._state._stand_ins import StandIns, handle_like, write_back
from .._state._tree import flatten_up_to, tree_flatten, tree_unflatten
from ._leaves import Tensors, as_tensor, matching
from ._transformed import named_after

_P = ParamSpec("_P")
_R = TypeVar("_R")


def checkpoint(fun: Callable[_P, _R]) -> Callable[_P, _R]:
    """Makes reverse mode compute `fun`'s intermediate values again instead of keeping them.

    This trades time for memory. Python runs once: the repeat draws the same random numbers, and
    updates no state a second time.

    Args:
        fun: The function, such as a block of a network.

    Returns:
        A function with the same arguments, results and derivatives.

    Raises:
        TypeError: If `fun` is not a function.

    Examples:
        >>> ft.grad(ft.checkpoint(lambda x: x**3))(2.0)
        Tensor(12., dtype=float32)
    """

    @named_after(fun, "checkpoint")
    def transformed(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if not _native.is_tracing():
            return fun(*args, **kwargs)
        since = _native.mark()
        value, state = _native.in_session(lambda s: (fun(*args, **kwargs), s.assigned()))
        # Counters stay out. Under vmap, all that a checkpoint returns is mapped.
        state = [x for x in state if x.ndim or x.dtype.kind in "fc"]
        results = Tensors(value)
        found = _native.checkpoint(state + results.values, since)
        for handle, new in zip(state, found, strict=False):
            handle._assign(new)
        _native.pass_on_views(results.values, found[len(state) :], [], [])
        result: _R = results.replaced(found[len(state) :])
        return result

    return transformed


def _is_for_another_thread(arguments: Any) -> bool:
    """Whether this thread works on values that another is differentiating."""
    return _native.is_derivative_elsewhere() and any(
        map(_native.carries_derivative, Tensors(arguments).values)
    )


_in_forward: ContextVar[tuple["custom_vjp", ...]] = ContextVar("in_forward", default=())


class custom_vjp:
    """A function with a reverse-mode rule of its own, which `defvjp` supplies.

    Forward mode uses the transpose of that rule.

    Args:
        fun: The function, which is used when nothing is being traced.
        nondiff_argnums: The positions of arguments that have no derivative. They are passed as they
            are, and come first in the backward rule.

    Examples:
        >>> straight_through = ft.custom_vjp(ft.round)
        >>> straight_through.defvjp(lambda x: (ft.round(x), None), lambda _, g: (g,))
        >>> ft.grad(straight_through)(ft.asarray(0.3))
        Tensor(1., dtype=float32)
    """

    def __init__(self, fun: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        update_wrapper(self, fun, updated=())
        self._fun = fun
        self._fixed = sorted(nondiff_argnums)
        self._rules: tuple[Callable[..., Any], Callable[..., Any]] | None = None
        self._op = f"custom_vjp of {getattr(fun, '__name__', type(fun).__name__)}"

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """Supplies the rule.

        Args:
            fwd: `fwd(*args)` returns the function's value, and residuals, which are any pytree that
                `bwd` needs.
            bwd: `bwd(residuals, cotangent)` returns a tuple with a cotangent, or None for zero, for
                each argument that has a derivative.
        """
        self._rules = (fwd, bwd)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the function.

        Args:
            *args: Its arguments.
            **kwargs: Further arguments by name, which the rules get by position.

        Returns:
            Its value.

        Raises:
            TypeError: If `defvjp` has not been called, an argument is keyword-only, or a rule
                returns something of another form.
        """
        if self._rules is None:
            raise TypeError(f"{self._op}: it has no rule yet; call .defvjp(fwd, bwd) first")
        if not (_native.is_tracing() or _is_for_another_thread((args, kwargs))):
            return self._fun(*args, **kwargs)
        bound = inspect.signature(self._fun).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise TypeError(
                f"{self._op}: the rules take arguments by position, and {sorted(bound.kwargs)} "
                "are keyword-only; make them positional"
            )
        rules = self._for_this_call(*self._rules)
        return _native.in_session(lambda session: self._traced(session, bound.args, *rules))

    def _for_this_call(
        self, fwd: Callable[..., Any], bwd: Callable[..., Any]
    ) -> tuple[Callable[..., Any], Callable[..., Any]]:

        def forward(*args: Any) -> Any:
            token = _in_forward.set((*_in_forward.get(), self))
            try:
                pair = fwd(*args)
            finally:
                _in_forward.reset(token)
            if not isinstance(pair, (tuple, list)) or len(pair) != 2:
                raise TypeError(
                    f"{self._op}: fwd must return a pair (value, residuals), "
                    f"got {type(pair).__name__}"
                )
            return pair

        if self not in _in_forward.get():
            return forward, bwd
        # fwd usually calls the function itself. Higher derivatives of that inner call need the
        # rule too, so its own fwd is put off until one of them asks.
        return (
            lambda *args: (self._fun(*args), args),
            lambda *given: bwd(*given[:-2], forward(*given[-2])[1], given[-1]),
        )

    def _traced(
        self,
        session: Session,
        args: Sequence[Any],
        fwd: Callable[..., Any],
        bwd: Callable[..., Any],
    ) -> Any:
        op = self._op
        fixed = [args[i] for i in self._fixed]
        free = tuple(arg for i, arg in enumerate(args) if i not in self._fixed)
        parts, structure = tree_flatten(free)
        since = _native.mark()
        primals = [x for x in parts if isinstance(x, Tensor)]
        variables = list(map(session.watch, primals))
        handles = list(map(handle_like, primals, variables))
        new = iter(handles)
        copy = StandIns(
            fwd, free, structure, parts, [next(new) if isinstance(x, Tensor) else x for x in parts]
        )
        for primal, variable in zip(primals, variables, strict=True):
            if id(primal) in copy.unreplaced:
                session.redirect(primal, variable)

        def forward(tree: Any) -> Any:
            watched = iter(tree)
            return as_rule(
                fwd, *(a if i in self._fixed else next(watched) for i, a in enumerate(args))
            )

        value, saved = copy.call(op, forward)
        for primal, variable, handle in zip(primals, variables, handles, strict=True):
            write_back(primal, handle, variable)

        leaves, outputs = tree_flatten(value)
        results = [as_tensor(op, "the result", leaf) for leaf in leaves]
        residuals = Tensors(saved)
        layouts = [
            (treedef, [isinstance(leaf, Tensor) for leaf in leaves])
            for leaves, treedef in map(tree_flatten, free)
        ]
        likes = [_native.full(x.shape, 0, x.dtype, x.device) for x in variables]

        bodies = [weakref.ref(watch) for watch in watches() if not watch.is_jit]

        def refuse_draw(_: object) -> NoReturn:
            raise TypeError(
                f"{op}: bwd draws from the default stream, but is traced once for all the rows or "
                "steps of a vmap or loop, so the values would repeat; draw in fwd, as a residual"
            )

        def rule(kept: list[Tensor], cotangents: list[Tensor]) -> list[Tensor]:
            is_shared = any(body() not in watches() for body in bodies)
            with drawing_from(refuse_draw) if is_shared else nullcontext():
                found = as_rule(
                    bwd, *fixed, residuals.replaced(kept), tree_unflatten(outputs, cotangents)
                )
            if not isinstance(found, (tuple, list)) or len(found) != len(layouts):
                got = f"{len(found)} entries" if isinstance(found, (tuple, list)) else "no tuple"
                raise TypeError(
                    f"{op}: bwd must return a tuple with one cotangent for each of the "
                    f"{len(layouts)} arguments, got {got}"
                )
            flat = []
            for (treedef, tensors), g in zip(layouts, found, strict=True):
                parts = [None] * len(tensors) if g is None else flatten_up_to(op, treedef, g)
                flat += [part for part, is_tensor in zip(parts, tensors, strict=True) if is_tensor]
            return matching(op, "a cotangent from bwd", flat, likes)

        found = _native.custom_vjp(variables, results, residuals.take(), rule, since)
        _native.pass_on_views(results, found, handles, primals)
        return tree_unflatten(outputs, found)
