"""Explicit Runge-Kutta steps on lists of tensors. Time is float64, and only increases.

The adaptive method is Dormand and Prince's pair of orders 5 and 4, with Shampine's interpolant.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple, TypeVar

from .._array import _elementwise as E
from .._array import _reductions as R
from .._array._creation import zeros_like
from .._array._dtypes import astype, float64, int64
from .._native import Tensor
from .._state._tree import tree_map
from .._transforms import while_loop

State = list[Tensor]
Slope = Callable[[State, Tensor], State]
# Each row weighs the slopes so far: for the next stage, or in the last row for the result.
Tableau = Sequence[Sequence[float]]

FIXED: dict[str, Tableau] = {
    "euler": [[1]],
    "midpoint": [[1 / 2], [0, 1]],
    "rk4": [[1 / 2], [0, 1 / 2], [0, 0, 1], [1 / 6, 1 / 3, 1 / 3, 1 / 6]],
}
_DORMAND_PRINCE = [
    [1 / 5],
    [3 / 40, 9 / 40],
    [44 / 45, -56 / 15, 32 / 9],
    [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
    [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
    [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
]
_ERROR = [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40]
_QUARTIC = [
    -12715105075 / 11282082432,
    0,
    87487479700 / 32700410799,
    -10690763975 / 1880347072,
    701980252875 / 199316789632,
    -1453857185 / 822651844,
    69997945 / 29380423,
]


class Control(NamedTuple):
    """How steps are chosen."""

    rtol: float
    atol: float
    max_steps: int
    max_step_size: float
    # The last so many tensors are sums that may cancel, so `rtol` applies to their largest element.
    integrals: int = 0


class Point(NamedTuple):
    """Where the solver is. `h` is the size of its next step, and NaN once it has failed."""

    t: Tensor
    h: Tensor
    y: State
    slope: State


class Piece(NamedTuple):
    """The solution over one step, as a polynomial of degree 4 for each tensor."""

    start: Tensor
    width: Tensor
    terms: list[State]

    @staticmethod
    def constant(t: Tensor, y: State) -> "Piece":
        return Piece(t, zeros_like(t) + 1, [[x] + [zeros_like(x)] * 4 for x in y])

    def at(self, t: Tensor) -> State:
        values = []
        for y, rise, square, cube, quartic in self.terms:
            u = _for(y, (t - self.start) / self.width)
            values.append(y + u * (rise + (1 - u) * (square + u * (cube + (1 - u) * quartic))))
        return values


_P = TypeVar("_P", Piece, None)


def _for(x: Tensor, scalar: Tensor) -> Tensor:
    """The scalar in the precision of x."""
    return astype(scalar, E.real(x).dtype)


def largest(tensors: Iterable[Tensor], least: Tensor) -> Tensor:
    """The greatest magnitude, as a constant in float64."""
    tops = (astype(R.max(E.abs(x)), float64).to(least.device) for x in tensors if x.size)
    return E.stop_gradient(reduce(E.maximum, tops, least))


def _increment(h: Tensor, weights: Sequence[float], slopes: list[State]) -> State:
    return [
        _for(ks[0], h) * reduce(E.add, [w * k for w, k in zip(weights, ks, strict=True) if w])
        for ks in zip(*slopes, strict=True)
    ]


def step(
    tableau: Tableau, slope: Slope, y: State, first: State, t: Tensor, h: Tensor
) -> tuple[State, list[State]]:
    """The state at `t + h`, and the slopes of the stages, of which `first` is the one at `t`."""
    slopes = [first]

    def moved(weights: Sequence[float]) -> State:
        return list(map(E.add, y, _increment(h, weights, slopes)))

    for weights in tableau[:-1]:
        slopes.append(slope(moved(weights), t + min(sum(weights), 1) * h))
    return moved(tableau[-1]), slopes


def first_step_size(times: Tensor) -> Tensor:
    """A guess, which each step can correct by a factor of 5 or more."""
    return E.stop_gradient(times[-1] - times[0]) / 1000


def _error_ratio(control: Control, errors: State, old: State, new: State, zero: Tensor) -> Tensor:
    """The root mean square of error over tolerance, in the tensor where that is largest."""
    ratios = []
    for i, (error, a, b) in enumerate(zip(errors, old, new, strict=True)):
        if error.size:
            size = E.maximum(E.abs(a), E.abs(b))
            size = R.max(size) if i >= len(old) - control.integrals else size
            # Where the tolerance is infinite, the step has overflowed.
            ratio = E.abs(error) / (control.atol + control.rtol * size) + 0 * size
            ratios.append(R.mean(E.square(ratio)))
    return E.sqrt(largest(ratios, zero))


def _piece(old: Point, new: Point, slopes: list[State]) -> Piece:
    h, terms = new.t - old.t, []
    for i, quartic in enumerate(_increment(h, _QUARTIC, slopes)):
        rise, width = new.y[i] - old.y[i], _for(quartic, h)
        square = width * old.slope[i] - rise
        terms.append([old.y[i], rise, square, rise - width * new.slope[i] - square, quartic])
    return Piece(old.t, h, terms)


def advance(
    slope: Slope, control: Control, point: Point, piece: _P, target: Tensor, end: Tensor
) -> tuple[Point, _P]:
    """Steps until it has reached `target`, and never past `end`.

    Unless `piece` is None, that of the last step is returned in its place.
    """

    def goes_on(carry: tuple[Tensor, Point, Piece | None]) -> Tensor:
        count, (t, h, _, _), _ = carry
        can_move = h > 1e-15 * E.maximum(E.abs(t), E.abs(end))
        return (t < target) & can_move & (count < control.max_steps)

    def attempt(
        carry: tuple[Tensor, Point, Piece | None],
    ) -> tuple[Tensor, Point, Piece | None]:
        count, old, _ = carry
        size = E.minimum(old.h, control.max_step_size)
        # A step is stretched a little rather than leave a sliver.
        is_last = old.t + 1.001 * size >= end
        t = E.where(is_last, end, old.t + size)
        h = t - old.t
        y, slopes = step(_DORMAND_PRINCE, slope, old.y, old.slope, old.t, h)
        slopes.append(slope(y, t))
        ratio = _error_ratio(control, _increment(h, _ERROR, slopes), old.y, y, zeros_like(h))
        factor = E.where(E.isnan(ratio), 0.2, E.clip(0.9 * ratio**-0.2, 0.2, 10))
        accepted, size = ratio <= 1, E.stop_gradient(h) * factor
        # A step that the end cut short says nothing against a longer one.
        size = E.where(accepted & is_last, E.maximum(size, old.h), size)
        new = Point(t, size, y, slopes[-1])
        kept = tree_map(lambda a, b: E.where(accepted, a, b), new, old._replace(h=size))
        return count + 1, kept, None if piece is None else _piece(old, new, slopes)

    _, point, last = while_loop(goes_on, attempt, (zeros_like(end, dtype=int64), point, piece))
    return point._replace(h=E.where(point.t >= target, point.h, math.nan)), last
