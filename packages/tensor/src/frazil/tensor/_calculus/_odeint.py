"""`odeint`: checks its arguments, and turns pytrees and closures into flat lists of tensors."""

import math
import operator
from collections.abc import Callable
from typing import Any

from .. import _native
from .._arguments import one_of
from .._array import _elementwise as E
from .._array import _reductions as R
from .._array._creation import asarray, holds_tensor
from .._array._dtypes import astype, float32, float64, inexact, result_type, widen
from .._array._manipulation import broadcast_to, concat
from .._native import DType, Tensor
from .._state._once import call_once
from .._state._tree import tree_flatten, tree_unflatten
from .._transforms import scan
from .._transforms._carry import Home, home_of, leaves_like, tensor_beside, tensor_on
from .._transforms._leaves import describe, is_array
from ._problem import Problem
from ._runge_kutta import FIXED, Control, Slope, State, Tableau, step
from ._solution import Solution

_DEFAULT_TOLERANCES = {float32: (1e-5, 1e-7), float64: (1e-8, 1e-10)}


def _times(t: Any, home: Home) -> tuple[Tensor, Tensor]:
    """The times in float64 and in ascending order, and the sign that made them so."""
    times = asarray(t) if is_array(t) or holds_tensor(t) else asarray(t, dtype=float64)
    if times.ndim != 1 or not times.size or times.dtype.kind == "c":
        raise ValueError(
            f"odeint: t must be a vector of one or more real times, got {describe(times)}; for n "
            "steps of dt from t0, pass t0 + dt * ft.arange(n + 1)"
        )
    times = astype(times, float64)
    sign = astype(E.where(times[-1] < times[0], -1, 1), float64)
    times = sign * times
    valid = R.all(E.isfinite(times)) & R.all(R.diff(times) >= 0)
    if not valid._abstract and not valid.item():
        raise ValueError("odeint: the times t must be finite, and in ascending or descending order")
    return E.where(valid, times, math.nan).to(home.device), sign.to(home.device)


def _control(
    precision: DType, rtol: float | None, atol: float | None, max_steps: int, max_step_size: float
) -> Control:
    defaults = _DEFAULT_TOLERANCES[precision]
    rtol, atol = defaults[0] if rtol is None else rtol, defaults[1] if atol is None else atol
    if not (0 <= rtol < math.inf and 0 < atol < math.inf):
        raise ValueError(
            f"odeint: needs finite tolerances with rtol >= 0 and atol > 0, got {rtol} and {atol}"
        )
    if not (operator.index(max_steps) > 0 and max_step_size > 0):
        raise ValueError(
            "odeint: max_steps and max_step_size must be positive, got "
            f"{max_steps} and {max_step_size}"
        )
    return Control(float(rtol), float(atol), int(max_steps), float(max_step_size))


def _slope_of(x: Tensor, leaf: Any) -> Tensor:
    """What `func` returned for one tensor of the state, in that tensor's shape and dtype."""
    found = tensor_beside("odeint", "the result of func", leaf, x)
    loses_part = found.dtype.kind == "c" and x.dtype.kind != "c"
    if found.shape not in (x.shape, ()) or found.device != x.device or loses_part:
        raise TypeError(
            f"odeint: func returns {describe(found)} for a state of {describe(x)}; it must take "
            "(y, t) in that order, and y0 must have the shape, kind and device of its result"
        )
    return broadcast_to(astype(found, x.dtype), x.shape)


def _fixed(tableau: Tableau, slope: Slope, y: State, times: Tensor) -> State:
    def cross(y: State, interval: tuple[Tensor, Tensor]) -> tuple[State, State]:
        start, end = interval
        y, _ = step(tableau, slope, y, slope(y, start), start, end - start)
        return y, y

    _, path = scan(cross, y, (times[:-1], times[1:]))
    return [concat([first[None], rest]) for first, rest in zip(y, path, strict=True)]


def _adaptive(control: Control, slope: Slope, y: State, times: Tensor) -> State:
    traced = _native.Traced(lambda given: slope(given[:-1], given[-1]), [*y, times[0]])
    if traced.writes:
        raise TypeError(
            "odeint: func changes a tensor (a random draw without key=, dropout and batch norm "
            "do), but an adaptive solver needs the same slope each time it asks; pass a key, call "
            '.eval() on the model, or use solver="rk4"'
        )
    return Solution(Problem(traced.body(), len(y), control))([*y, times, *traced.outside()])


def odeint(
    func: Callable[..., Any],
    y0: Any,
    t: Any,
    *args: Any,
    solver: str = "dopri5",
    rtol: float | None = None,
    atol: float | None = None,
    max_steps: int = 100_000,
    max_step_size: float = math.inf,
) -> Any:
    """Solves the ordinary differential equation `dy/dt = func(y, t, *args)`.

    It works under `jit` and `vmap`, and has derivatives of any order by `y0`, `t`, `args` and
    whatever `func` closes over.

    Args:
        func: Returns the slope, with the structure and shapes of `y`. It is traced, as the body of
            a loop is, and gets the time as a scalar tensor in the precision of `y`.
        y0: The state at `t[0]`, as any pytree. 16-bit floats are solved in float32.
        t: The times at which the solution is wanted, in ascending or descending order.
        *args: Further arguments of `func`.
        solver: "dopri5" chooses its own steps, by Dormand and Prince's method of order 5. "rk4",
            "midpoint" and "euler" take one step from each time to the next.
        rtol: The error allowed in one step, as a share of `abs(y)`. None means 1e-5, or 1e-8 if the
            whole state has double precision.
        atol: What is added to that allowance. None means 1e-7, or 1e-10 in double precision.
        max_steps: The most steps to try between two times.
        max_step_size: The longest step. Set it if `func` has a short pulse that a step could miss.

    Returns:
        The states, stacked along a new first axis of each tensor. They are NaN from where "dopri5"
            runs out of steps or cannot meet the tolerance, and then so are the gradients.

    Raises:
        ValueError: If an option is out of range or does not apply to the solver, `func` returns
            another structure, or `t` is not an ordered vector. Traced times out of order give NaN.
        TypeError: If `func` returns another shape, or with "dopri5" changes a tensor.

    Examples:
        >>> path = ft.odeint(lambda y, t, rate: -rate * y, 1.0, [0.0, 1.0, 2.0], 0.5)
        >>> [round(y, 4) for y in path.tolist()]
        [1.0, 0.6065, 0.3679]
    """
    if not callable(func):
        raise TypeError(f"odeint: func must be a function, got {type(func).__name__}")
    one_of("odeint", "solver", solver, ("dopri5", *FIXED))
    if solver in FIXED and (rtol, atol, max_step_size) != (None, None, math.inf):
        raise ValueError(
            f"odeint: the solver {solver!r} takes one step between two times, so rtol, atol and "
            "max_step_size do not apply; give more times"
        )
    home = home_of(y0, t, args)
    times, sign = _times(t, home)
    leaves, treedef = tree_flatten(y0)
    if not leaves:
        return y0
    numbers = (float(x) if isinstance(x, int) else x for x in leaves)
    given = [inexact(tensor_on("odeint", "y0", x, home)) for x in numbers]
    y = [Tensor(widen(x)) for x in given]
    precisions = [E.real(x).dtype for x in y]

    def slope(y: State, s: Tensor) -> State:
        time = astype(sign * s, result_type(*precisions))
        result = call_once("odeint", func, (tree_unflatten(treedef, map(Tensor, y)), time, *args))
        found = map(_slope_of, y, leaves_like("odeint: the result of func", treedef, result))
        return [k * astype(sign, dtype) for k, dtype in zip(found, precisions, strict=True)]

    if solver in FIXED:
        path = _fixed(FIXED[solver], slope, y, times)
    else:
        least = float32 if float32 in precisions else float64
        path = _adaptive(_control(least, rtol, atol, max_steps, max_step_size), slope, y, times)
    return tree_unflatten(treedef, [astype(x, a.dtype) for x, a in zip(path, given, strict=True)])
