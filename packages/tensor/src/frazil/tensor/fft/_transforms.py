"""The discrete Fourier transforms, along one axis or several."""

import math
from collections.abc import Sequence
from typing import Literal

from .. import _native
from .._arguments import as_ints, normalize_axes, one_of
from .._array._dtypes import astype, complex64, inexact, result_type, widen
from .._array._elementwise import conj, imag, real
from .._array._graph_cache import cached_graph
from .._array._manipulation import moveaxis, narrow
from .._docs import shared_docs
from .._native import Tensor
from ._host import Direction

_Norm = Literal["backward", "ortho", "forward"]
_Ints = Sequence[int] | None
_MAX_RANK = 3  # cuFFT's.

_docs = shared_docs("""
    Args:
        x: The input. Integers and half precision become float32.
        n: The length of the signal, to which it is cut or padded with zeros. None keeps its length.
        axis: The axis to transform.
        s: The length of the signal along each of `axes`, to which it is cut or padded with zeros.
            None or -1 keeps a length.
        axes: The axes to transform, which must be given if `s` is. None means all.
        norm: Which direction is divided by the number of samples: "backward", "forward", or
            "ortho", which divides both by its square root.

    Returns:
        A complex tensor.

    Raises:
        ValueError: If an axis is out of range, a length is less than 1, the lengths do not fit the
            axes, or `norm` is unknown.
""")
_real_input_docs = shared_docs("""
    Raises:
        TypeError: If `x` is complex.
""")


def _lengths(op: str, x: Tensor, s: _Ints, axes: _Ints, halved: bool) -> dict[int, int]:
    """The length of the signal along each axis, in the order given."""
    if s is not None and axes is None:
        raise ValueError(f"{op}: s={s} needs axes to say which they are, such as axes=(-2, -1)")
    chosen = normalize_axes(op, axes, x.ndim)
    given = (-1,) * len(chosen) if s is None else as_ints(s)
    if len(given) != len(chosen):
        raise ValueError(f"{op}: s={s} and axes={axes} must have the same length")
    lengths = {axis: x.shape[axis] if n == -1 else n for axis, n in zip(chosen, given, strict=True)}
    if halved and chosen and s is None:
        lengths[chosen[-1]] = 2 * (x.shape[chosen[-1]] - 1)
    for axis, n in lengths.items():
        if not 1 <= n < 2**59:
            raise ValueError(
                f"{op}: the signal would have length {n} along axis {axis} of shape {x.shape}; "
                "give a length of at least 1 that memory can hold"
            )
    return lengths


def _resized(x: Tensor, extents: dict[int, int]) -> Tensor:
    for axis, extent in extents.items():
        x = narrow(x, axis, 0, min(extent, x.shape[axis]))
    after = [extents.get(axis, have) - have for axis, have in enumerate(x.shape)]
    return _native.pad(x, [0] * x.ndim, after, 0) if any(after) else x


def _along(direction: Direction, x: Tensor, axes: list[int], lengths: dict[int, int]) -> Tensor:
    last = tuple(range(-len(axes), 0))
    found = _native.fourier(int(direction), moveaxis(x, axes, last), [lengths[i] for i in axes])
    return moveaxis(found, last, axes)


def _unnormalized(direction: Direction, x: Tensor, lengths: dict[int, int]) -> Tensor:
    """Transforms at most three axes at a time, and none of length 1."""
    axes = list(lengths)
    is_real = direction in (Direction.REAL_FORWARD, Direction.REAL_BACKWARD)
    halved = [axis for axis in axes[-1:] if is_real and lengths[axis] > 1]
    axes = sorted(axis for axis in axes if lengths[axis] > 1 and axis not in halved) + halved
    groups = [axes[max(end - _MAX_RANK, 0) : end] for end in range(len(axes), 0, -_MAX_RANK)]
    real_group = groups.pop(0) if halved else []

    if direction is Direction.REAL_FORWARD and real_group:
        x = _along(direction, x, real_group, lengths)
    x = astype(x, result_type(x, complex64))
    forward = direction in (Direction.FORWARD, Direction.REAL_FORWARD)
    for group in groups:
        x = _along(Direction.FORWARD if forward else Direction.BACKWARD, x, group, lengths)
    if direction is Direction.REAL_BACKWARD:
        return _along(direction, x, real_group, lengths) if real_group else real(x)
    return x


def _transform(
    op: str, direction: Direction, x: Tensor, s: _Ints, axes: _Ints, norm: _Norm
) -> Tensor:
    one_of(op, "norm", norm, ("backward", "ortho", "forward"))
    if direction is Direction.REAL_FORWARD and x.dtype.kind == "c":
        raise TypeError(
            f"{op}: takes a real signal, got {x.dtype}; use a complex transform such as fft"
        )
    lengths = _lengths(op, x, s, axes, direction is Direction.REAL_BACKWARD)
    if not lengths and direction in (Direction.REAL_FORWARD, Direction.REAL_BACKWARD):
        raise ValueError(f"{op}: needs an axis to transform, got shape {x.shape} and axes={axes}")
    extents = dict(lengths)
    if direction is Direction.REAL_BACKWARD:
        axis, n = extents.popitem()
        extents[axis] = n // 2 + 1
    x = _unnormalized(direction, _resized(widen(inexact(x)), extents), lengths)

    if norm not in ("ortho", "backward" if op.startswith("i") else "forward"):
        return x
    count = math.prod(lengths.values())
    divisor = math.sqrt(count) if norm == "ortho" else count
    if x.dtype.kind == "c":
        return _native.make_complex(real(x) / divisor, imag(x) / divisor)
    return x / divisor


def _one_axis(
    op: str, direction: Direction, x: Tensor, n: int | None, axis: int, norm: _Norm
) -> Tensor:
    if n is not None and n < 1:
        raise ValueError(f"{op}: n must be at least 1, got {n}")
    return _transform(op, direction, x, None if n is None else (n,), (axis,), norm)


@_docs
@cached_graph
def fft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Tensor:
    """Computes the discrete Fourier transform along an axis.

    Examples:
        >>> ft.fft.fft(ft.ones(4)).real
        Tensor([4., 0., 0., 0.], dtype=float32)
    """
    return _one_axis("fft", Direction.FORWARD, x, n, axis, norm)


@_docs
@cached_graph
def ifft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Tensor:
    """Computes the inverse of `fft`."""
    return _one_axis("ifft", Direction.BACKWARD, x, n, axis, norm)


@_docs
@_real_input_docs
@cached_graph
def rfft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Tensor:
    """Computes the discrete Fourier transform of a real signal along an axis.

    Returns:
        A complex tensor with the first `n // 2 + 1` frequencies, which imply the rest.

    Examples:
        >>> spectrum = ft.fft.rfft(ft.ones(7))
        >>> spectrum.shape, ft.fft.irfft(spectrum, n=7).shape
        ((4,), (7,))
    """
    return _one_axis("rfft", Direction.REAL_FORWARD, x, n, axis, norm)


@_docs
@cached_graph
def irfft(
    x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward"
) -> Tensor:
    """Computes the inverse of `rfft`.

    Args:
        n: The length of the result. None means `2 * (m - 1)` for m frequencies, so give it to get
            an odd length back.

    Returns:
        A real tensor.
    """
    return _one_axis("irfft", Direction.REAL_BACKWARD, x, n, axis, norm)


@_docs
@cached_graph
def hfft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Tensor:
    """Computes the transform of a Hermitian signal, given its first half.

    Args:
        n: The length of the whole signal, and of the result. None means `2 * (m - 1)` for m given
            elements.

    Returns:
        A real tensor.
    """
    return _one_axis("hfft", Direction.REAL_BACKWARD, conj(inexact(x)), n, axis, norm)


@_docs
@_real_input_docs
@cached_graph
def ihfft(
    x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward"
) -> Tensor:
    """Computes the inverse of `hfft`.

    Returns:
        A complex tensor with the first `n // 2 + 1` elements of the Hermitian signal.
    """
    return conj(_one_axis("ihfft", Direction.REAL_FORWARD, x, n, axis, norm))


@_docs
@cached_graph
def fftn(x: Tensor, /, *, s: _Ints = None, axes: _Ints = None, norm: _Norm = "backward") -> Tensor:
    """Computes the discrete Fourier transform along several axes."""
    return _transform("fftn", Direction.FORWARD, x, s, axes, norm)


@_docs
@cached_graph
def ifftn(x: Tensor, /, *, s: _Ints = None, axes: _Ints = None, norm: _Norm = "backward") -> Tensor:
    """Computes the inverse of `fftn`."""
    return _transform("ifftn", Direction.BACKWARD, x, s, axes, norm)


@_docs
@_real_input_docs
@cached_graph
def rfftn(x: Tensor, /, *, s: _Ints = None, axes: _Ints = None, norm: _Norm = "backward") -> Tensor:
    """Computes the discrete Fourier transform of a real signal along several axes.

    Returns:
        A complex tensor, in which the last of `axes` has only its first `n // 2 + 1` frequencies.
    """
    return _transform("rfftn", Direction.REAL_FORWARD, x, s, axes, norm)


@_docs
@cached_graph
def irfftn(
    x: Tensor, /, *, s: _Ints = None, axes: _Ints = None, norm: _Norm = "backward"
) -> Tensor:
    """Computes the inverse of `rfftn`.

    Args:
        s: The length of the result along each of `axes`. With None the last is `2 * (m - 1)` for m
            frequencies, so give it to get an odd length back.

    Returns:
        A real tensor.
    """
    return _transform("irfftn", Direction.REAL_BACKWARD, x, s, axes, norm)
