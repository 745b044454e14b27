"""Complex numbers and Fourier transforms."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ... import _native, fft
from ..._array import _elementwise as E
from ..._array._creation import asarray
from ..._array._manipulation import stack
from ..._native import Tensor
from .creation import placement
from .promotion import default_float, floating
from .registry import aten, lowers


def _is_narrow(x: torch.Tensor, *args: Any) -> bool:
    """PyTorch would give complex32, which we lack."""
    return x.element_size() < 4


lowers(aten._conj, aten._conj_physical, allows_complex=True)(_native.conj)
lowers(aten.complex, unless=_is_narrow)(_native.make_complex)


@lowers(aten.polar, unless=_is_narrow)
def polar(radius: Tensor, angle: Tensor) -> Tensor:
    return _native.make_complex(radius * E.cos(angle), radius * E.sin(angle))


@lowers(aten.angle, allows_complex=True)
def angle(x: Tensor) -> Tensor:
    x = x.astype(floating(x.dtype))
    # Adding zero makes a real -0.0 positive.
    return E.atan2(E.imag(x), E.real(x) if x.dtype.kind == "c" else E.stop_gradient(x) + 0.0)


@lowers(aten.view_as_complex, aten.view_as_complex_copy, unless=_is_narrow)
def view_as_complex(x: Tensor) -> Tensor:
    return _native.make_complex(x[..., 0], x[..., 1])


@lowers(aten.view_as_real, aten.view_as_real_copy, allows_complex=True)
def view_as_real(x: Tensor) -> Tensor:
    return stack([E.real(x), E.imag(x)], axis=-1)


def _norm(normalization: int, forward: bool) -> Any:
    """ATen divides by 1, the root of the length or the length, whatever the direction."""
    return ("backward", "ortho", "forward")[normalization if forward else 2 - normalization]


@lowers(aten._fft_c2c, unless=_is_narrow, allows_complex=True)
def complex_to_complex(x: Tensor, dims: Sequence[int], normalization: int, forward: bool) -> Tensor:
    return (fft.fftn if forward else fft.ifftn)(x, axes=dims, norm=_norm(normalization, forward))


@lowers(aten._fft_r2c, unless=_is_narrow)
def real_to_complex(x: Tensor, dims: Sequence[int], normalization: int, onesided: bool) -> Tensor:
    return (fft.rfftn if onesided else fft.fftn)(x, axes=dims, norm=_norm(normalization, True))


@lowers(aten._fft_c2r, unless=_is_narrow, allows_complex=True)
def complex_to_real(x: Tensor, dims: Sequence[int], normalization: int, length: int) -> Tensor:
    lengths = [*(x.shape[dim] for dim in dims[:-1]), length]
    return fft.irfftn(x, s=lengths, axes=dims, norm=_norm(normalization, False))


def _frequencies(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def lowering(n: int, d: float = 1.0, **options: Any) -> Tensor:
        dtype, device = placement(options, default_float())
        return function(n, d=d, dtype=dtype, device=device)

    return lowering


lowers(aten.fft_fftfreq)(_frequencies(fft.fftfreq))
lowers(aten.fft_rfftfreq)(_frequencies(fft.rfftfreq))


def _window(function: Callable[[int], Any]) -> Callable[..., Tensor]:
    def lowering(n: int, periodic: bool = True, **options: Any) -> Tensor:
        dtype, device = placement(options, default_float())
        return asarray(function(n + (periodic and n > 1))[:n], dtype=dtype, device=device)

    return lowering


for _name in ("bartlett", "blackman", "hamming"):
    _packet = getattr(aten, f"{_name}_window")
    lowers(_packet.default, _packet.periodic)(_window(getattr(np, _name)))
