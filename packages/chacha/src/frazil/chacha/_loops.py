"""Finds a primitive's first operand staying the same in a loop while its others change."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from jax.extend.core import Jaxpr, JaxprEqn, Primitive, Var

# Primitives whose results are just those of their body.
_CALLS = {"jit", "closed_call", "remat2", "checkpoint", "custom_jvp_call", "custom_vjp_call"}
_CALLS |= {"shard_map"}
# Primitives whose results hold just what their operands do.
_MOVES = {"copy", "device_put", "optimization_barrier", "pvary", "reshard", "sharding_constraint"}
_MOVES |= {"name", "random_clone", "random_unwrap", "random_wrap", "stop_gradient"}


def _plain(body: Any) -> Any:
    return getattr(body, "jaxpr", body)


def _bodies(equation: JaxprEqn) -> Iterator[tuple[Jaxpr, Sequence[int]]]:
    """Each body of a call, branch or loop, with the numbers of the operands that it is given."""
    params, operands = equation.params, range(len(equation.invars))
    if "cond_jaxpr" in params:
        own, skipped = params["cond_nconsts"], params["body_nconsts"]
        yield _plain(params["cond_jaxpr"]), [*operands[:own], *operands[own + skipped :]]
    named = (params.get(name) for name in ("jaxpr", "call_jaxpr", "call", "body_jaxpr"))
    for body in map(_plain, (*named, *params.get("branches", ()))):
        if isinstance(body, Jaxpr) and len(body.invars) <= len(operands):
            yield body, operands[len(operands) - len(body.invars) :]


def carry_of(body: Any, operands: Sequence[Any], results: Sequence[Any]) -> range:
    """Which of a loop's operands are carried, given their types and those of its results.

    Constants come before them. A scan's rows come after, and have an axis more than in the body.
    """

    def unstacked(outside: Sequence[Any], inside: Sequence[Var]) -> int:
        ranks = [getattr(aval, "ndim", 0) for aval in outside]
        return sum(map(operator.eq, ranks, [getattr(var.aval, "ndim", 0) for var in inside]))

    body = _plain(body)
    skipped = len(operands) - len(body.invars)  # The constants of a while loop's test.
    end = skipped + unstacked(operands[skipped:], body.invars)
    return range(end - unstacked(results, body.outvars), end)


def _among(variables: Sequence[Any], found: Any) -> list[bool]:
    return [isinstance(var, Var) and var in found for var in variables]


def _has_state(equation: JaxprEqn) -> bool:
    """Whether equal operands may give other results, as from a Ref. A shard's number stays."""
    return any(type(effect).__name__ != "NamedAxisEffect" for effect in equation.effects)


def _passed_on(jaxpr: Jaxpr) -> list[int | None]:
    """For each output, the number of the input that it is, if any."""
    origins: dict[Any, int | None] = {var: i for i, var in enumerate(jaxpr.invars)}

    def origin(var: Any) -> int | None:
        return origins.get(var) if isinstance(var, Var) else None

    for equation in jaxpr.eqns:
        if equation.primitive.name in _MOVES:
            origins.update(zip(equation.outvars, map(origin, equation.invars), strict=False))
        elif equation.primitive.name in _CALLS and any(_among(equation.invars, origins)):
            for body, operands in _bodies(equation):
                for out, i in zip(equation.outvars, _passed_on(body), strict=True):
                    if i is not None:
                        origins[out] = origin(equation.invars[operands[i]])
    return [origin(var) for var in jaxpr.outvars]


class Search:
    """Looks through loops for one primitive."""

    def __init__(self, primitive: Primitive) -> None:
        self._primitive = primitive
        self._known: WeakKeyDictionary[Jaxpr, bool] = WeakKeyDictionary()

    def _occurs_in(self, jaxpr: Jaxpr) -> bool:
        if jaxpr not in self._known:
            self._known[jaxpr] = any(
                equation.primitive is self._primitive
                or any(self._occurs_in(body) for body, _ in _bodies(equation))
                for equation in jaxpr.eqns
            )
        return self._known[jaxpr]

    def _follow(self, jaxpr: Jaxpr, varying: Sequence[bool], stuck: list[JaxprEqn]) -> list[bool]:
        """Given which inputs vary between steps, says which outputs do, and adds to `stuck`."""
        found = {var for var, varies in zip(jaxpr.invars, varying, strict=True) if varies}
        for equation in jaxpr.eqns:
            inputs = _among(equation.invars, found)
            if not any(inputs) and not _has_state(equation):
                continue
            outputs = [True] * len(equation.outvars)
            if equation.primitive is self._primitive and not inputs[0]:
                stuck.append(equation)
            if equation.primitive.name in _CALLS:
                for body, operands in _bodies(equation):
                    outputs = self._follow(body, [inputs[i] for i in operands], stuck)
            elif any(self._occurs_in(body) for body, _ in _bodies(equation)):
                self._enter(equation, inputs, stuck)
            found.update(
                var for var, varies in zip(equation.outvars, outputs, strict=True) if varies
            )
        return _among(jaxpr.outvars, found)

    def _enter(self, equation: JaxprEqn, inputs: list[bool], stuck: list[JaxprEqn]) -> None:
        """Follows branches once, and an inner loop for as long as more of its carry varies."""
        while True:
            for body, operands in _bodies(equation):
                outputs = self._follow(body, [inputs[i] for i in operands], stuck)
            if equation.primitive.name not in ("scan", "while"):
                return
            types = ([var.aval for var in side] for side in (equation.invars, equation.outvars))
            carry = zip(carry_of(body, *types), outputs, strict=False)
            if not (joined := {i for i, varies in carry if varies and not inputs[i]}):
                return
            inputs = [varies or i in joined for i, varies in enumerate(inputs)]

    def stuck(
        self, body: Any, test: Any, operands: Sequence[Any], results: Sequence[Any]
    ) -> list[JaxprEqn]:
        """The equations whose first operand is the same at each step, unlike the others.

        `test` is a while loop's, or None. The loop's operands and results are given as types.
        """
        body, test = _plain(body), _plain(test)
        stuck: list[JaxprEqn] = []
        if not (self._occurs_in(body) or (test is not None and self._occurs_in(test))):
            return stuck
        places = carry_of(body, operands, results)
        constants, carried = places.start - (len(operands) - len(body.invars)), len(places)
        rows = [True] * (len(body.invars) - constants - carried)
        carry = [origin != constants + i for i, origin in enumerate(_passed_on(body)[:carried])]
        while True:
            if test is not None:
                self._follow(test, [False] * (len(test.invars) - carried) + carry, stuck)
            after = self._follow(body, [False] * constants + carry + rows, stuck)
            # What is made from constants alone changes once, and then stays.
            later = [now and then for now, then in zip(carry, after, strict=False)]
            if stuck or later == carry:
                return stuck
            carry = later
