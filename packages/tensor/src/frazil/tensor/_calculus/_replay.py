"""Visits the steps of a solution from the last to the first, without having stored them.

It solves forwards again from a stack of checkpoints, each half way from the one before to the step
that is wanted. For N steps that repeats about N log2(N) / 2. Solving backwards would need no
checkpoint, but is unstable wherever the equation damps its errors.
"""

import math
import sys
from typing import NamedTuple

from .._array import _elementwise as E
from .._array._creation import zeros_like
from .._array._dtypes import int64
from .._array._manipulation import broadcast_to
from .._native import Tensor
from .._state._tree import tree_map
from .._transforms import while_loop
from ._runge_kutta import Control, Piece, Point, Slope, State, advance

_DEPTH = 12


class Replay(NamedTuple):
    """The step that was visited last, whose start is NaN after a failure, and the checkpoints."""

    piece: Piece
    top: Tensor
    # The time, step size and state of each checkpoint, along the first axes.
    stack: tuple[Tensor, Tensor, State]

    @staticmethod
    def of(t: Tensor, h: Tensor, y: State, end: Tensor) -> "Replay":
        """For the solution that starts at `t` with a step of `h`."""
        stack = tree_map(lambda x: broadcast_to(x, (_DEPTH + 1, *x.shape)), (t, h, y))
        return Replay(Piece.constant(end, y), zeros_like(t, dtype=int64), stack)

    def before(self, slope: Slope, control: Control, end: Tensor) -> "Replay":
        """At the step that leads up to `end`, which is this one unless it starts there."""
        # These steps have succeeded before, though not in one stretch.
        control = control._replace(max_steps=sys.maxsize)

        def bisect(carry: tuple[Tensor, Replay]) -> tuple[Tensor, Replay]:
            _, top, stack = carry[1]
            t, h, y = tree_map(lambda x: x[top], stack)
            target = E.where(top == _DEPTH - 1, end, t + (end - t) / 2)
            start = Point(t, h, y, slope(y, t))
            point, piece = advance(slope, control, start, Piece.constant(t, y), target, end)
            failed = E.isnan(point.h)
            goes_on = (point.t < end) & ~failed
            stack = tree_map(lambda x, new: x.at[top + 1].set(new), stack, tuple(point[:3]))
            top = E.where(goes_on, top + 1, E.where((piece.start == t) & (top > 0), top - 1, top))
            piece = piece._replace(start=E.where(failed, math.nan, piece.start))
            return goes_on, Replay(piece, top, stack)

        found: Replay = while_loop(lambda c: c[0], bisect, (self.piece.start >= end, self))[1]
        return found
