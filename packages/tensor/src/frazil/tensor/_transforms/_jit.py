"""jit: trace once for each kind of call, then run the plan with no Python."""

from collections.abc import Callable, Iterable
from functools import update_wrapper
from inspect import signature
from typing import Any, ParamSpec, Protocol, TypeVar, cast

from .. import _native
from .._array import _autocast
from .._docs import shared_docs
from .._native import first_match, is_tracing
from .._state._objects import MISSING
from .._state._turns import writing
from ._converted import Converted
from ._graph import Graph
from ._jit_cache import Cache, Trace
from ._listing import planned_graph, traced_graph
from ._profile import KernelTime, Profile
from ._rewrites import Rewrite, with_rewrites
from ._transformed import Transformed, require_function

_P = ParamSpec("_P")
_R = TypeVar("_R")
_R_co = TypeVar("_R_co", covariant=True)

# `_autocast.current`, without a Python frame.
current_autocast = _autocast._policy.get

_call_docs = shared_docs("""
    Args:
        *args: The function's arguments.
        **kwargs: Its keyword arguments.
""")


class Jitted(Protocol[_P, _R_co]):
    """What `jit` returns."""

    @_call_docs
    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R_co:
        """Runs the compiled function, after tracing it if no earlier trace fits.

        Returns:
            What the function returns.

        Raises:
            TypeError: If the function does something that cannot be repeated without its Python.
        """

    @_call_docs
    def graph(self, *args: _P.args, **kwargs: _P.kwargs) -> Graph:
        """Shows the operations of such a call.

        Returns:
            The operations as they are traced, before any optimisation.
        """

    @_call_docs
    def kernels(self, *args: _P.args, **kwargs: _P.kwargs) -> Graph:
        """Shows the kernels that such a call runs.

        Returns:
            A graph with one operation for each kernel.
        """

    @_call_docs
    def profile(self, *args: _P.args, **kwargs: _P.kwargs) -> Profile:
        """Times each kernel of such a call. Nothing is assigned, and the results are dropped.

        Returns:
            The times, in running order.

        Raises:
            RuntimeError: If it is called inside a transform.
        """


def _static_arguments(
    fun: Callable[..., Any], numbers: int | Iterable[int], names: str | Iterable[str]
) -> set[int | str]:
    """Each by position and by name, since a call may pass it either way."""
    static: set[int | str] = {numbers} if isinstance(numbers, int) else set(numbers)
    static |= {names} if isinstance(names, str) else set(names)
    if static:
        for i, parameter in enumerate(signature(fun).parameters.values()):
            if parameter.kind == parameter.POSITIONAL_OR_KEYWORD and static & {i, parameter.name}:
                static |= {i, parameter.name}
    return static


def _passes(names: str | Iterable[str]) -> list[int]:
    known = _native.pass_names()
    names = [names] if isinstance(names, str) else list(names)
    for name in names:
        if name not in known:
            raise ValueError(f"jit: cannot disable {name!r}; the passes are {', '.join(known)}")
    return [known.index(name) for name in names]


def _call(fun: Callable[..., Any], cache: Cache, /, *args: Any, **kwargs: Any) -> Any:
    if is_tracing():
        return fun(*args, **kwargs)
    if found := first_match(cache.traces, args, kwargs, (fun, current_autocast())):
        trace, values = found
        if trace.place is not None:
            if trace.compiled(values):
                return values[trace.place]
        elif (result := _run(fun, trace, values, args, kwargs)) is not MISSING:
            return result
    given, result = Converted(args, kwargs, cache.static), MISSING
    while result is MISSING:
        trace, values = cache.find(fun, given.args, given.kwargs)
        arrays = given.written_arrays(values, trace.written)
        result = _run(fun, trace, values, given.args, given.kwargs)
    given.write_back(arrays, trace.has_writes)
    return result


def _run(fun: Any, trace: Trace, values: list[Any], args: Any, kwargs: Any) -> Any:
    if not trace.has_writes:
        return trace.run(values)
    return writing(values, _match_and_run, fun, trace, args, kwargs)


def _match_and_run(fun: Any, trace: Trace, args: Any, kwargs: Any) -> Any:
    """Another thread may have replaced what was matched before this one had its turn."""
    found = first_match((trace,), args, kwargs, (fun, current_autocast()))
    return trace.run(found[1]) if found else MISSING


class _Jitted(Transformed):
    """Its `args` are the function and its cache. `Jitted` describes the methods."""

    def _find(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Trace, list[Any]]:
        fun, cache = cast(tuple[Any, Cache], self.args)
        given = Converted(args, kwargs, cache.static)
        return cache.find(fun, given.args, given.kwargs)

    def graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        return traced_graph(self.args[0], args, kwargs)

    def kernels(self, /, *args: Any, **kwargs: Any) -> Graph:
        return planned_graph(self.args[0], self._find(args, kwargs)[0].compiled.plan())

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        if is_tracing():
            raise RuntimeError(
                "profile: called inside a transform, where nothing runs; call it outside"
            )
        trace, values = self._find(args, kwargs)
        return Profile(KernelTime(*row) for row in trace.compiled.profile(values))


def jit(
    fun: Callable[_P, _R],
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    disable: str | Iterable[str] = (),
    rewrites: Iterable[Rewrite] = (),
) -> Jitted[_P, _R]:
    """Compiles a function into fused kernels, which later calls run without its Python.

    `fun` is traced again only when something that it read has changed. Tensors are inputs, wherever
    it finds them, and what it writes to them or to Python objects is written at every call. Other
    libraries' arrays are inputs if they are passed. Everything else, a Python number included, is
    part of the trace. Inside another transform `fun` is simply called, and becomes part of the
    outer trace.

    Args:
        fun: The function.
        static_argnums: The positions of arguments in which other libraries' arrays are part of the
            trace, instead of inputs.
        static_argnames: The names of such arguments.
        disable: The names of compiler passes to switch off.
        rewrites: Pairs of functions. What the first would build is replaced by what the second
            builds from the same arguments.

    Returns:
        A function with the same arguments and results. It raises TypeError for what cannot be
            repeated, such as a draw from NumPy's generators. Its methods `graph`, `kernels` and
            `profile` take the arguments of a call.

    Raises:
        TypeError: If `fun` is not a function.
        ValueError: If a name in `disable` is unknown. The message lists the passes.

    Examples:
        >>> @ft.jit
        ... def softplus(x):
        ...     print("tracing")
        ...     return ft.log1p(ft.exp(x))
        >>> y = softplus(ft.zeros(3))
        tracing
        >>> y = softplus(ft.ones(3))
    """
    require_function("jit", fun)
    cache = Cache(_passes(disable), _static_arguments(fun, static_argnums, static_argnames))
    jitted = _Jitted(_call, with_rewrites(fun, rewrites), cache)
    return cast(Jitted[_P, _R], update_wrapper(jitted, fun, updated=()))
