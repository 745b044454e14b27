"""The CPU's transforms, which the core calls: NumPy's pocketfft on the tensors' own memory."""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.fft import _pocketfft_umath as pocketfft  # type: ignore[attr-defined]
from numpy.typing import NDArray

# As in csrc/kernel/linalg.h.
Direction = IntEnum("Direction", ["FORWARD", "BACKWARD", "REAL_FORWARD", "REAL_BACKWARD"], start=0)


def _along(ufunc: np.ufunc, axis: int, x: NDArray[Any], out: NDArray[Any]) -> NDArray[Any]:
    # The functions of np.fft pass these ufuncs a Python 1 as the scale, which has single precision
    # converted to double and back, at three times the cost.
    ufunc(x, x.real.dtype.type(1), axes=[(axis,), (), (axis,)], out=out)
    return out


def transform(direction: int, rank: int, x: NDArray[Any], out: NDArray[Any]) -> None:
    """Over the last `rank` axes, without normalisation."""
    others = range(-rank, -1)
    with np.errstate(all="ignore"):
        if direction == Direction.REAL_BACKWARD:
            spare = np.empty_like(x) if others else x
            for axis in others:
                x = _along(pocketfft.ifft, axis, x, spare)
            _along(pocketfft.irfft, -1, x, out)
            return
        each = pocketfft.ifft if direction == Direction.BACKWARD else pocketfft.fft
        real = pocketfft.rfft_n_odd if x.shape[-1] % 2 else pocketfft.rfft_n_even
        _along(real if direction == Direction.REAL_FORWARD else each, -1, x, out)
        for axis in reversed(others):
            _along(each, axis, out, out)
