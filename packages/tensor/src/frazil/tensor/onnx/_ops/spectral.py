"""Fourier transforms, whose complex numbers are a last axis of two, and the determinant."""

from typing import Any

from ... import _native, fft, linalg
from ..._arguments import normalize_axis
from ..._array import _elementwise as E
from ..._array._dtypes import float64, widen
from ..._array._manipulation import stack
from ..._native import Tensor
from .registry import op, scalar

op("Det")(lambda x: linalg.det(widen(x)).astype(x.dtype))


@op("DFT", host="length axis")
def dft(x: Tensor, length: Any = None, axis: Any = None, *, inverse: int, onesided: int) -> Tensor:
    axis = normalize_axis("DFT", -2 if axis is None else scalar(axis), x.ndim)
    # The standard's own cases allow less error than a float32 transform has.
    wide = x.astype(float64) if x.device.type == "cpu" else widen(x)
    n, real = scalar(length), wide[..., 0]
    if not x.shape[axis] and not n:
        return _native.full((*real.shape, 1 if onesided and inverse else 2), 0, x.dtype, x.device)
    signal = _native.make_complex(real, wide[..., 1] if x.shape[-1] == 2 else 0.0)
    if onesided and inverse:
        return fft.irfft(signal, n=n, axis=axis)[..., None].astype(x.dtype)
    if onesided and x.shape[-1] == 2:
        raise ValueError(f"onnx: a onesided DFT needs real input, got shape {x.shape}")
    transform = fft.rfft if onesided else fft.ifft if inverse else fft.fft
    y = transform(real if onesided else signal, n=n, axis=axis)
    return stack([E.real(y), E.imag(y)], axis=-1).astype(x.dtype)


@op("STFT", host="step length")
def stft(
    x: Tensor, step: Any, window: Tensor | None = None, length: Any = None, *, onesided: int
) -> Tensor:
    size = len(window) if window is not None else scalar(length) or x.shape[1]
    x = x if x.ndim == 3 else x[..., None]
    frames = _native.windows(x.swapaxes(1, 2), [size], [scalar(step)], [1]).transpose(0, 2, 3, 1)
    return dft(frames if window is None else frames * window[:, None], inverse=0, onesided=onesided)
