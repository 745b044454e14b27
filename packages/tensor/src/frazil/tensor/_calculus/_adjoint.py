"""Reverse mode for an adaptive solution: solves the adjoint equation from the last time back."""

import math
from typing import Any

from .._array import _elementwise as E
from .._array import _reductions as R
from .._array._creation import ones_like, zeros_like
from .._array._dtypes import astype, float64, widen
from .._array._manipulation import concat
from .._native import Tensor
from .._transforms import scan, vjp, while_loop
from ._problem import Problem, normalized, replaced
from ._replay import Replay
from ._runge_kutta import Piece, Point, Slope, State, advance, first_step_size, largest


def _by_times(slope: Slope, times: Tensor, path: State, given: State, by_state: State) -> Tensor:
    """A later time moves one state along the solution. A later start moves all the others back."""
    zero = zeros_like(times[0])

    def rate(y: State, t: Tensor, cotangents: State) -> Tensor:
        pairs = zip(slope(y, t), cotangents, strict=True)
        return sum((astype(R.sum(E.real(k * g)), float64) for k, g in pairs), zero)

    _, rates = scan(lambda _, row: (None, rate(*row)), None, (path, times, given))
    return concat([rates[:1] - rate([x[0] for x in path], times[0], by_state), rates[1:]])


def pull_back(
    problem: Problem, inputs: list[Tensor], path: State, given: State, wanted: list[int]
) -> list[Tensor]:
    """The cotangents of the inputs at the places `wanted`, from those `given` for the `path`."""
    y, times, params = problem.split(inputs)
    slope, size, zero = problem.slope(params), problem.size, zeros_like(times[0])
    places = [i - size - 1 for i in wanted if i > size]
    chosen = [params[i] for i in places]
    control = problem.control._replace(integrals=len(places))
    # The parameters' cotangents are summed in this unit, since their rounding errors grow with the
    # state and must not be taken for a step's error. It is NaN if the solver failed.
    unit = largest(path, ones_like(zero))

    def adjoint_slope(piece: Piece) -> Slope:
        """Of the adjoint and then the sums. Its time is the negative of the solution's."""

        def backwards(state: State, s: Tensor) -> State:
            _, pullback = vjp(
                lambda y, own: problem.slope(replaced(params, places, own))(y, -s),
                piece.at(-s),
                chosen,
            )
            by_state, by_params = pullback(state[:size])
            return [*by_state, *(x / astype(unit, E.real(x).dtype) for x in map(widen, by_params))]

        return backwards

    def cross_step(carry: Any, stop: Tensor) -> Any:
        t, h, state, replay = carry
        replay = replay.before(slope, problem.control, t)
        backwards, end = adjoint_slope(replay.piece), -E.maximum(replay.piece.start, stop)
        start = Point(-t, h, state, backwards(state, -t))
        point, _ = advance(backwards, control, start, None, end, end)
        return -point.t, point.h, point.y, replay

    def cross_interval(carry: Any, output: tuple[Tensor, State]) -> tuple[Any, None]:
        stop, seeds = output
        t, h, state, replay = while_loop(
            lambda c: (c[0] > stop) & ~E.isnan(c[1]), lambda c: cross_step(c, stop), carry
        )
        return (t, h, [*map(E.add, state[:size], seeds), *state[size:]], replay), None

    first = first_step_size(times)
    start = (
        times[-1],
        E.where(E.isnan(unit), math.nan, first),
        [zeros_like(widen(x)) for x in (*y, *chosen)],
        Replay.of(times[0], first, y, times[-1]),
    )
    seeds, scale = normalized(given, zero)
    (_, h, state, _), _ = scan(cross_interval, start, (times, seeds), reverse=True)
    scale = E.where(E.isnan(h), math.nan, scale)
    by_state = [astype(x * scale, x.dtype) for x in state[:size]]
    found = dict(enumerate(by_state))
    if size in wanted:
        found[size] = _by_times(slope, times, path, given, by_state)
    for i, x in zip(places, state[size:], strict=True):
        found[size + 1 + i] = astype(x * (scale * unit), params[i].dtype)
    return [found[i] for i in wanted]
