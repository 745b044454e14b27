"""Runs a function that JAX has traced, then differentiates and compiles it with frazil.tensor.

python run_jaxpr.py [--device cuda]
"""

import argparse
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

import frazil.tensor as ft

Tensors = list[ft.Tensor]

SAME_NAMES = "abs add cos erf exp log log1p pow rsqrt sign sin sqrt square stop_gradient tanh"
OTHER_NAMES = {
    **{"sub": "subtract", "mul": "multiply", "div": "divide", "neg": "negative", "add_any": "add"},
    **{"max": "maximum", "min": "minimum", "logistic": "sigmoid", "eq": "equal", "lt": "less"},
    **{"le": "less_equal", "gt": "greater", "ge": "greater_equal", "ne": "not_equal"},
}
ELEMENTWISE = {name: name for name in SAME_NAMES.split()} | OTHER_NAMES


def broadcast_in_dim(x: ft.Tensor, shape: Any, broadcast_dimensions: Any, **_: Any) -> ft.Tensor:
    extents = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return ft.broadcast_to(x.reshape([extents.get(i, 1) for i in range(len(shape))]), shape)


def dot_general(a: ft.Tensor, b: ft.Tensor, dimension_numbers: Any, **_: Any) -> ft.Tensor:
    (a_summed, b_summed), (a_batch, b_batch) = dimension_numbers
    left, right = list("abcdefghijklm"[: a.ndim]), list("nopqrstuvwxyz"[: b.ndim])
    for i, j in zip((*a_summed, *a_batch), (*b_summed, *b_batch), strict=True):
        right[j] = left[i]
    result = [left[i] for i in a_batch] + [c for c in left + right if (c in left) != (c in right)]
    return ft.einsum(f"{''.join(left)},{''.join(right)}->{''.join(result)}", a, b)


def select_n(which: ft.Tensor, first: ft.Tensor, *others: ft.Tensor) -> ft.Tensor:
    for i, case in enumerate(others, 1):
        first = ft.where(which == i, case, first)
    return first


RULES: dict[str, Callable[..., ft.Tensor]] = {
    "broadcast_in_dim": broadcast_in_dim,
    "dot_general": dot_general,
    "select_n": select_n,
    "integer_pow": lambda x, y: x**y,
    "reduce_sum": lambda x, axes, **_: ft.sum(x, axis=axes),
    "reduce_max": lambda x, axes, **_: ft.max(x, axis=axes),
    "transpose": lambda x, permutation: ft.permute_dims(x, permutation),
    "squeeze": lambda x, dimensions: ft.squeeze(x, dimensions),
    "reshape": lambda x, new_sizes, dimensions, **_: ft.reshape(
        ft.permute_dims(x, dimensions or tuple(range(x.ndim))), new_sizes
    ),
    # Every result is converted to the dtype that the jaxpr gives it.
    "convert_element_type": lambda x, **_: x,
}


def apply(equation: Any, xs: Tensors, device: str) -> Any:
    name, params = equation.primitive.name, equation.params

    def call(jaxpr: Any, *parts: Any) -> Tensors:
        return run(jaxpr, *[x for part in parts for x in part], device=device)

    if name in ("jit", "custom_jvp_call"):
        return call(params.get("jaxpr", params.get("call_jaxpr")), xs)
    if name == "cond" and len(params["branches"]) == 2:
        no, yes = params["branches"]
        return ft.cond(xs[0] > 0, lambda: call(yes, xs[1:]), lambda: call(no, xs[1:]))
    if name == "while":
        i, j = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        return ft.while_loop(
            lambda carry: call(params["cond_jaxpr"], xs[:i], carry)[0],
            lambda carry: call(params["body_jaxpr"], xs[i:j], carry),
            xs[j:],
        )
    if name == "scan":
        # What is sliced or stacked has one axis more outside the body than inside.
        body = params["jaxpr"]
        j = sum(a.ndim == x.ndim for a, x in zip(body.in_avals, xs, strict=True))
        n = sum(
            a.ndim == y.aval.ndim for a, y in zip(body.out_avals, equation.outvars, strict=True)
        )

        def step(carry: Tensors, slices: Tensors) -> tuple[Tensors, Tensors]:
            results = call(body, xs[: j - n], carry, slices)
            return results[:n], results[n:]

        last, ys = ft.scan(step, xs[j - n : j], xs[j:], params["length"], params["reverse"])
        return last + ys
    if name in ELEMENTWISE:
        return [getattr(ft, ELEMENTWISE[name])(*xs)]
    if name not in RULES:
        raise NotImplementedError(f"JAX's primitive {name} has no rule here; add one to RULES")
    return [RULES[name](*xs, **params)]


def run(closed: Any, *arguments: ft.Tensor, device: str = "cpu") -> Tensors:
    """Applies what `jax.make_jaxpr` returned to tensors."""

    def constant(variable: Any, value: Any) -> ft.Tensor:
        return ft.asarray(np.asarray(value, variable.aval.dtype), device=device)

    def read(variable: Any) -> ft.Tensor:
        if isinstance(variable, Literal):
            return constant(variable, variable.val)
        return values[variable]

    jaxpr = closed.jaxpr
    values = dict(zip(jaxpr.invars, arguments, strict=True))
    values.update((v, constant(v, c)) for v, c in zip(jaxpr.constvars, closed.consts, strict=True))
    for equation in jaxpr.eqns:
        results = apply(equation, [read(v) for v in equation.invars], device)
        for variable, result in zip(equation.outvars, results, strict=True):
            values[variable] = ft.astype(result, getattr(ft, variable.aval.dtype.name))
    return [read(v) for v in jaxpr.outvars]


def recurrent_loss(weights: Any, inputs: Any) -> Any:
    def step(hidden: Any, x: Any) -> tuple[Any, Any]:
        hidden = jax.lax.cond(x.sum() > 0, jnp.tanh, jax.nn.relu, hidden @ weights + x)
        return hidden, jax.nn.log_softmax(hidden)

    return jnp.mean(jax.lax.scan(step, jnp.zeros(4), inputs)[1] ** 2)


def compare(device: str = "cpu") -> float:
    """The largest difference between the two libraries' gradients."""
    rng = np.random.default_rng(0)
    weights, inputs = (rng.normal(size=(n, 4)).astype(np.float32) / 2 for n in (4, 20))
    jaxpr = jax.make_jaxpr(recurrent_loss)(weights, inputs)
    gradient = ft.jit(ft.grad(lambda *arguments: run(jaxpr, *arguments, device=device)[0]))
    ours = gradient(ft.asarray(weights, device=device), ft.asarray(inputs, device=device))
    with jax.default_device(jax.devices("cpu")[0]):
        theirs = jax.jit(jax.grad(recurrent_loss))(weights, inputs)
    return float(np.abs(np.asarray(ours) - np.asarray(theirs)).max())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Run a jaxpr with frazil.tensor.")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    print(f"the gradients differ by at most {compare(parser.parse_args().device):.1e}")
