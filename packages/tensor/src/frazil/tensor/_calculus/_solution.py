"""The adaptive solution of an ODE and its gradient, as operations with derivative rules.

Each derivative solves an equation of its own, whose error is controlled too. The steps that suit
the solution may be far too long for it, as they are at an equilibrium.
"""

import math
from collections.abc import Sequence
from typing import Any

from .. import _native
from .._array import _elementwise as E
from .._array._creation import zeros_like
from .._array._dtypes import astype
from .._native import Tensor
from .._transforms import jvp, scan, vjp
from ._adjoint import pull_back
from ._problem import Problem, normalized, replaced
from ._runge_kutta import Piece, Point, State, advance, first_step_size

# None stands for zero.
Derivatives = list[Any]


def _places(marks: Sequence[Tensor | bool | None]) -> list[int]:
    return [i for i, mark in enumerate(marks) if mark is not None and mark is not False]


def _or_zeros(derivatives: Derivatives, likes: State) -> State:
    return [zeros_like(x) if dx is None else dx for dx, x in zip(derivatives, likes, strict=True)]


def _with_tangents(problem: Problem, known: int, places: list[int]) -> Problem:
    """The state is followed by its tangent, and the `known` parameters by those at `places`."""
    size, joint = problem.size, problem._replace(size=2 * problem.size)

    def field(operands: list[Tensor]) -> State:
        state, t, params = joint.split(operands)
        value, tangent = jvp(
            lambda y, own: problem.slope(replaced(params[:known], places, own))(y, t),
            (state[:size], [params[i] for i in places]),
            (state[size:], params[known:]),
        )
        return [*value, *tangent]

    return joint._replace(field=field)


class Solution:
    """From a problem's inputs to its states at all times. The graph calls the other methods."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def __call__(self, inputs: list[Tensor]) -> State:
        return _native.odeint(self, inputs)

    def solve(self, inputs: list[Tensor]) -> State:
        y, times, params = self.problem.split(inputs)
        slope, start, end = self.problem.slope(params), times[0], times[-1]

        def reach(carry: tuple[Point, Piece], t: Tensor) -> tuple[Any, State]:
            point, piece = advance(slope, self.problem.control, *carry, t, end)
            return (point, piece), [E.where(point.t >= t, x, math.nan) for x in piece.at(t)]

        first = Point(start, first_step_size(times), y, slope(y, start))
        path: State = scan(reach, (first, Piece.constant(start, y)), times)[1]
        return path

    def jvp(self, inputs: list[Tensor], path: State, tangents: Derivatives) -> State:
        problem, size = self.problem, self.problem.size
        (y, times, params), (dy, dtimes, dparams) = problem.split(inputs), problem.split(tangents)
        dy, places = _or_zeros(dy, y), _places(dparams)

        def drift(y: State, t: Tensor, dt: Tensor) -> State:
            return [astype(k * dt, k.dtype) for k in problem.slope(params)(y, t)]

        if dtimes is not None:
            _, drifts = scan(lambda _, row: (None, drift(*row)), None, (path, times, dtimes))
            dy = [dx - moved[0] for dx, moved in zip(dy, drifts, strict=True)]
        seeds, scale = normalized([*dy, *(dparams[i] for i in places)], zeros_like(times[0]))
        joint = Solution(_with_tangents(problem, len(params), places))
        found = joint([*y, *seeds[:size], times, *params, *seeds[size:]])[size:]
        found = [astype(x * scale, x.dtype) for x in found]
        return found if dtimes is None else list(map(E.add, found, drifts))

    def vjp(
        self, inputs: list[Tensor], path: State, given: State, wanted: list[bool]
    ) -> Derivatives:
        gradient = _Gradient(self, _places(wanted))
        found = _native.odeint(gradient, [*inputs, *map(E.stop_gradient, path), *given])
        return replaced([None] * len(inputs), _places(wanted), found)


class _Gradient:
    """From a solution's inputs, path and cotangents to the cotangents of the `wanted` inputs.

    Second derivatives are symmetric, so both of its rules are gradients of the solution's tangent.
    """

    def __init__(self, solution: Solution, wanted: list[int]) -> None:
        self._solution, self._wanted = solution, wanted

    def _split(self, items: list[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        size = self._solution.problem.size
        return items[: -2 * size], items[-2 * size : -size], items[-size:]

    def _tangent(self, inputs: list[Tensor], direction: Derivatives, places: list[int]) -> Any:
        """The solution's tangent, and its pullback to the inputs at `places`."""

        def tangent(own: list[Tensor]) -> State:
            moved = replaced(inputs, places, own)
            return self._solution.jvp(moved, self._solution(moved), direction)

        return vjp(tangent, [inputs[i] for i in places])

    def solve(self, operands: list[Tensor]) -> list[Tensor]:
        return pull_back(self._solution.problem, *self._split(operands), self._wanted)

    def jvp(self, operands: list[Tensor], _: list[Tensor], tangents: Derivatives) -> list[Tensor]:
        (inputs, path, given), (direction, _, dgiven) = map(self._split, (operands, tangents))
        terms = []
        if _places(direction):
            terms.append(self._tangent(inputs, direction, self._wanted)[1](given)[0])
        if _places(dgiven):
            terms.append(_native.odeint(self, [*inputs, *path, *_or_zeros(dgiven, given)]))
        return [sum(parts[1:], parts[0]) for parts in zip(*terms, strict=True)]

    def vjp(
        self, operands: list[Tensor], _: list[Tensor], cotangents: State, wanted: list[bool]
    ) -> Derivatives:
        (inputs, path, given), places = self._split(operands), _places(self._split(wanted)[0])
        nothing = [None] * len(inputs)
        direction = replaced(nothing, self._wanted, cotangents)
        by_given, pullback = self._tangent(inputs, direction, places)
        return [*replaced(nothing, places, pullback(given)[0]), *[None] * len(path), *by_given]
