"""Functions that are given by samples or coefficients: interpolation, integration, polynomials."""

from .._arguments import normalize_axis
from .._native import Tensor
from .._typing import Operand
from . import _elementwise as E
from . import _reductions as R
from ._creation import zeros_like
from ._dtypes import astype, result_type, unrounded
from ._graph_cache import cached_graph
from ._manipulation import narrow, reshape, unstack
from ._sorting import searchsorted


@cached_graph
def interp(
    x: Tensor, xp: Tensor, fp: Tensor, /, left: Operand | None = None, right: Operand | None = None
) -> Tensor:
    """Interpolates linearly between samples of a function.

    Args:
        x: The points to evaluate it at, of any shape.
        xp: The points of the samples, as a vector in ascending order.
        fp: The values there.
        left: The result below the first point. None means the first value.
        right: The result above the last point. None means the last value.

    Returns:
        A floating-point tensor in the shape of `x`.

    Raises:
        ValueError: If `xp` and `fp` are not vectors of one length, or are empty.

    Examples:
        >>> ft.interp([0.5, 9.0], [0.0, 2.0], [10.0, 20.0])
        Tensor([12.5, 20. ], dtype=float32)
    """
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(
            f"interp: xp and fp must be vectors of one length, got shapes {xp.shape} and {fp.shape}"
        )
    dtype = result_type(x, xp, fp, 0.0)
    x, xp, fp = unrounded(x), unrounded(xp), unrounded(fp)
    above = searchsorted(xp, x, side="right")
    low, high = E.maximum(above - 1, 0), E.minimum(above, xp.size - 1)
    inside = low != high
    share = E.where(inside, x - xp[low], 0.0) / E.where(inside, xp[high] - xp[low], 1.0)
    start, rise = fp[low], fp[high] - fp[low]
    ordinary = E.isfinite(rise)
    # Beside an infinite value, a sample is still exact.
    extreme = E.where(share == 0, start, E.stop_gradient((1 - share) * start + share * fp[high]))
    result = E.where(ordinary, start + share * E.where(ordinary, rise, 0.0), extreme)
    for beyond, value in ((x < xp[0], left), (x > xp[-1], right)):
        result = result if value is None else E.where(beyond, value, result)
    return astype(E.where(E.isnan(x), x, result), dtype)


@cached_graph
def trapezoid(y: Tensor, /, x: Tensor | None = None, dx: Operand = 1.0, axis: int = -1) -> Tensor:
    """Integrates samples along an axis, by the trapezoidal rule.

    Args:
        y: The samples.
        x: Their points: a vector, or a tensor that broadcasts with `y`.
        dx: Their spacing, if there is no `x`.
        axis: The axis to integrate along.

    Returns:
        A floating-point tensor without that axis.

    Raises:
        ValueError: If the axis is out of range, or `x` does not fit.
    """
    axis = normalize_axis("trapezoid", axis, y.ndim) - y.ndim
    dtype, count = result_type(y, dx if x is None else x, 0.0), y.shape[axis]
    if x is not None:
        points = reshape(x, x.shape + (1,) * (-axis - 1)) if x.ndim == 1 else x
        if points.ndim < -axis or points.shape[axis] != count:
            raise ValueError(f"trapezoid: x of shape {x.shape} does not give {count} points")
        dx = R.diff(unrounded(points), axis=axis)
    first, second = (
        narrow(unrounded(y), axis + y.ndim, min(start, count), max(count - 1, 0))
        for start in (0, 1)
    )
    return astype(R.sum((0.5 * first + 0.5 * second) * dx, axis=axis), dtype)


def polyval(p: Tensor, x: Tensor, /) -> Tensor:
    """Evaluates a polynomial, by Horner's rule.

    Args:
        p: The coefficients along the first axis, from the highest power down.
        x: The points.

    Returns:
        The values, in the dtype that `p` and `x` promote to.

    Raises:
        ValueError: If `p` is a scalar.
    """
    dtype = result_type(p, x)
    if dtype.kind in "fc":
        p, x = unrounded(p), unrounded(x)
    total = zeros_like(x)
    for i, coefficient in enumerate(unstack(p)):
        total = (total * x if i else total) + coefficient
    return astype(total, dtype)
