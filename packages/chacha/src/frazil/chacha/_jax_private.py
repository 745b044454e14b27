"""Everything that leans on JAX's internals or differs among its versions.

Each use is optional: if JAX has moved what it needs, a warning says what is lost, and keys work.
"""

import dataclasses
import sys
import traceback
import warnings
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import take_current_trace

# True while JAX compiles the inside of a loop, once `inspect_loops` has been called.
lowering_a_loop = ContextVar("lowering_a_loop", default=False)


def _lost(what: str, error: Exception) -> None:
    warnings.warn(
        f"frazil.chacha does not know the internals of jax {jax.__version__} ({error!r}), so "
        f"{what}. Upgrade frazil-chacha, or use jax 0.9.2 to 0.12.",
        RuntimeWarning,
        stacklevel=2,
    )


def _prng_module() -> Any:
    """Where JAX defines its key arrays, which has moved between versions."""
    from jax.extend.random import threefry_prng_impl

    return sys.modules[type(threefry_prng_impl).__module__]


def complete(spec: Any) -> Any:
    """Registers an implementation by name, and declares that it takes `out_sharding`."""
    try:
        impl = spec._impl
        if "supports_out_sharding" in impl._fields:
            impl = impl._replace(supports_out_sharding=True)
        _prng_module().register_prng(impl)
        return type(spec)(impl)
    except (AttributeError, ImportError, TypeError, ValueError) as error:
        _lost("orbax cannot restore its keys, and jax.random may refuse out_sharding=", error)
        return spec


def hide_in_repr(dtype_names: Collection[str]) -> None:
    """Makes `repr` and `str` leave out the words of keys with these dtypes, and of no others."""
    try:
        array_type = _prng_module().PRNGKeyArray
        original: Callable[[Any], str] = array_type.__repr__

        def __repr__(self: Any) -> str:
            if self.dtype.name in dtype_names:
                return f"Array({self.shape}, dtype={self.dtype.name}) overlaying a secret"
            return original(self)

        array_type.__repr__ = __repr__
    except (AttributeError, ImportError, TypeError) as error:
        _lost("printing a key shows its secret", error)


def varying_axes(x: Any) -> frozenset[Any]:
    """The mesh axes over which `x` varies inside shard_map."""
    aval: Any = jax.typeof(x)
    return aval.mat.varying if hasattr(aval, "mat") else aval.vma


def current_trace() -> Any:
    with take_current_trace() as trace:
        return trace


def is_replayed() -> bool:
    """Whether the caller runs once for many calls or rows. Differentiation alone does neither."""
    trace = current_trace()
    while type(trace).__name__ in ("JVPTrace", "LinearizeTrace"):
        trace = trace.parent_trace
    return trace is not None and type(trace).__name__ != "EvalTrace"


@cache
def inspect_loops(inspect: Callable[..., None]) -> None:
    """From now on, shows `inspect` each loop that JAX compiles: its body, its test if it has one,
    and the types of its operands and results.
    """

    def lower(rule: Any, body: str, ctx: Any, *operands: Any, **params: Any) -> Any:
        try:
            inspect(params[body], params.get("cond_jaxpr"), ctx.avals_in, ctx.avals_out)
        except (AttributeError, KeyError) as error:
            _lost("a key that repeats in a loop may go unnoticed", error)
        outside = lowering_a_loop.set(True)
        try:
            return rule(ctx, *operands, **params)
        finally:
            lowering_a_loop.reset(outside)

    try:
        from jax._src.interpreters import mlir
        from jax.extend.core.primitives import scan_p, while_p

        for primitive, body in ((while_p, "body_jaxpr"), (scan_p, "jaxpr")):
            entry = mlir._lowerings[primitive]
            rule = partial(lower, entry.rule, body)
            mlir._lowerings[primitive] = dataclasses.replace(entry, rule=rule)
    except (AttributeError, ImportError, KeyError, TypeError) as error:
        _lost("a key that repeats in a loop may go unnoticed", error)


def is_under_unchecked_shard_map() -> bool:
    """Whether a shard_map with check_vma=False is being traced or compiled, however far out."""
    return any(
        frame.f_locals.get("check_vma") is False
        for frame, _ in traceback.walk_stack(None)
        if frame.f_globals.get("__name__") == jax.shard_map.__module__
    )


def types_show_what_varies(axis: Any) -> bool:
    """False inside pmap, and inside a shard_map with check_vma=False."""
    # An inner shard_map turns the types on again, and then only the stack shows the outer one.
    return bool(varying_axes(jax.lax.axis_index(axis))) and not is_under_unchecked_shard_map()


def replace_gamma(functions: Mapping[str, Callable[..., jax.Array]]) -> None:
    """Has JAX compile its gamma sampler as a function of (key words, alpha), by the key's dtype.

    A result that is explicitly sharded is left to JAX.
    """
    try:
        from jax._src.interpreters import mlir
        from jax.extend.core.primitives import random_gamma_p

        general = mlir._lowerings[random_gamma_p]
        originals = {
            platform: mlir._platform_specific_lowerings[platform].get(random_gamma_p, general).rule
            for platform in ("cpu", "cuda", "rocm")
        }
    except (AttributeError, ImportError, KeyError) as error:
        _lost("jax.random.gamma is slow", error)
        return

    def lower(original: Any, ctx: Any, *operands: Any, **params: Any) -> Any:
        keys, alpha = ctx.avals_in
        familiar = params.keys() - {"out_sharding"} == {"log_space"}
        if keys.dtype.name not in functions or not familiar or any(ctx.avals_out[0].sharding.spec):
            return original(ctx, *operands, **params)
        words = jax.core.ShapedArray((*keys.shape, 8), np.dtype(np.uint32))
        plain = jax.core.ShapedArray(alpha.shape, alpha.dtype)
        rule = mlir.lower_fun(functions[keys.dtype.name], multiple_results=False)
        ctx = ctx.replace(avals_in=[words, plain], avals_out=[plain])
        return rule(ctx, *operands, log_space=params["log_space"])

    for platform, original in originals.items():
        mlir.register_lowering(random_gamma_p, partial(lower, original), platform=platform)
