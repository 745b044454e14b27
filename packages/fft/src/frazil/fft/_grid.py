"""`Grid`, the public class. Each method checks its arguments and calls one jitted function."""

import math
from collections.abc import Sequence

import jax
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from . import _arguments, _power, _separable, _series, _solvers, _spectral
from ._domain import Domain
from ._power import PowerSpectrum

Axes = int | Sequence[int] | None


class Grid(Domain):
    """A 2D or 3D grid, on one device or sharded over a mesh.

    A field is an array whose last axes have the grid's shape. Every method takes the axes before
    those as a batch, and works under jit, vmap and differentiation. Arguments named `axes` count
    only the grid's axes. Unless `pad` is set, every array has the shape that it has on one device.

    Args:
        shape: The number of cells along each axis.
        sharding: How fields are cut. It may use any axis but the last.
        spacing: The size of a cell, or one size per axis.
        boundary: "periodic", "neumann" or "dirichlet", one or one per axis, or "free". Walls lie
            half a cell beyond the first and last cells. The solves, `gradient`, `resample` and
            halos follow it; transforms, `filter` and `power_spectrum` do not depend on it.
        pad: Allows sizes that the mesh does not divide. Such an axis, in a field or a spectrum, is
            then padded with zeros at its high end, which your own arithmetic must leave out.
        backend: "xla", "cufft" or "cudecomp". "auto" is "cufft" on CUDA devices if this build has
            it, and otherwise "xla".
        communication: For "cudecomp" alone: "nccl", "nccl_pipelined", "mpi" or "autotune".
        chunks: Into how many pieces, at most 64, the Fourier transforms, `filter` and the periodic
            solves cut each exchange, so that one piece can travel while another is transformed.

    Raises:
        ValueError: If an argument is not valid, or the mesh does not divide the shape and `pad` is
            not set.
        RuntimeError: If the back end cannot be used.

    Examples:
        >>> import numpy as np
        >>> from frazil.fft import Grid
        >>> grid = Grid((8, 8, 8))
        >>> x = np.random.default_rng(0).random(grid.shape, np.float32)
        >>> grid.rfft(x).shape
        (8, 8, 5)
        >>> np.allclose(grid.irfft(grid.rfft(x)), x, atol=1e-6)
        True
    """

    def fft(self, x: ArrayLike, norm: str | None = None, *, axes: Axes = None) -> jax.Array:
        """Computes the discrete Fourier transform of a field, as `numpy.fft.fftn` does.

        Args:
            x: A real or complex field.
            norm: Which direction is divided by the number of cells: "backward" or None, "forward",
                or "ortho", which divides both by its square root.
            axes: The axes to transform. None means all of the grid's.

        Returns:
            The complex spectrum, in the precision of `x`. Its sharding may differ from a field's.

        Raises:
            ValueError: If the shape, dtype or sharding does not suit the grid, or an option is not
                valid.
        """
        return self._fourier("fft", x, norm, axes, real=False, inverse=False)

    def ifft(self, x: ArrayLike, norm: str | None = None, *, axes: Axes = None) -> jax.Array:
        """Computes the inverse of `fft`, as `numpy.fft.ifftn` does.

        Args:
            x: A spectrum.
            norm: As for `fft`.
            axes: The axes that were transformed. None means all of the grid's.

        Returns:
            A complex field.

        Raises:
            ValueError: If the shape, dtype or sharding does not suit the grid, or an option is not
                valid.
        """
        return self._fourier("ifft", x, norm, axes, real=False, inverse=True)

    def rfft(self, x: ArrayLike, norm: str | None = None, *, axes: Axes = None) -> jax.Array:
        """Computes the half spectrum of a real field, as `numpy.fft.rfftn` does.

        Args:
            x: A real field.
            norm: As for `fft`.
            axes: The axes to transform. None means all of the grid's.

        Returns:
            A complex spectrum, in which the last of `axes` has `n // 2 + 1` modes for n cells.

        Raises:
            ValueError: If the shape, dtype or sharding does not suit the grid, or an option is not
                valid.
        """
        return self._fourier("rfft", x, norm, axes, real=True, inverse=False)

    def irfft(self, x: ArrayLike, norm: str | None = None, *, axes: Axes = None) -> jax.Array:
        """Computes the inverse of `rfft`, as `numpy.fft.irfftn` does.

        Args:
            x: A half spectrum.
            norm: As for `fft`.
            axes: The axes that were transformed. None means all of the grid's.

        Returns:
            A real field of the grid's shape, whether that is odd or even.

        Raises:
            ValueError: If the shape, dtype or sharding does not suit the grid, or an option is not
                valid.
        """
        return self._fourier("irfft", x, norm, axes, real=True, inverse=True)

    def dct(
        self, x: ArrayLike, type: int = 2, norm: str | None = None, *, axes: Axes = None
    ) -> jax.Array:
        """Computes the discrete cosine transform of a field, as `scipy.fft.dctn` does.

        Args:
            x: A real or complex field.
            type: The type of the transform, from 1 to 4. Type 1 needs at least two cells on each
                axis.
            norm: "backward" or None, "forward" or "ortho", as in SciPy.
            axes: The axes to transform. None means all of the grid's.

        Returns:
            The coefficients, which are sharded like the result of `fft`.

        Raises:
            ValueError: If the shape, dtype or sharding does not suit the grid, or an option is not
                valid.
        """
        return self._trigonometric("dct", x, type, norm, axes)

    def idct(
        self, x: ArrayLike, type: int = 2, norm: str | None = None, *, axes: Axes = None
    ) -> jax.Array:
        """Computes the inverse of `dct`, as `scipy.fft.idctn` does.

        Args:
            x: The coefficients.
            type: The type that `dct` was given.
            norm: The norm that it was given.
            axes: The axes that it transformed.

        Returns:
            A field.

        Raises:
            ValueError: If the shape, dtype or sharding does not suit the grid, or an option is not
                valid.
        """
        return self._trigonometric("idct", x, type, norm, axes)

    def dst(
        self, x: ArrayLike, type: int = 2, norm: str | None = None, *, axes: Axes = None
    ) -> jax.Array:
        """Computes the discrete sine transform of a field, as `scipy.fft.dstn` does.

        Args:
            x: A real or complex field.
            type: The type of the transform, from 1 to 4.
            norm: "backward" or None, "forward" or "ortho", as in SciPy.
            axes: The axes to transform. None means all of the grid's.

        Returns:
            The coefficients, which are sharded like the result of `fft`.

        Raises:
            ValueError: If the shape, dtype or sharding does not suit the grid, or an option is not
                valid.
        """
        return self._trigonometric("dst", x, type, norm, axes)

    def idst(
        self, x: ArrayLike, type: int = 2, norm: str | None = None, *, axes: Axes = None
    ) -> jax.Array:
        """Computes the inverse of `dst`, as `scipy.fft.idstn` does.

        Args:
            x: The coefficients.
            type: The type that `dst` was given.
            norm: The norm that it was given.
            axes: The axes that it transformed.

        Returns:
            A field.

        Raises:
            ValueError: If the shape, dtype or sharding does not suit the grid, or an option is not
                valid.
        """
        return self._trigonometric("idst", x, type, norm, axes)

    def wavenumbers(
        self, real: bool = False, *, axes: Axes = None, dtype: DTypeLike = float
    ) -> tuple[jax.Array, ...]:
        """Gives the angular wavenumbers of a spectrum's modes.

        Args:
            real: Whether they are for the half spectrum of `rfft`.
            axes: The axes of the transform that they are for. None means all of the grid's.
            dtype: float32 or float64. The default is JAX's default float.

        Returns:
            One array for each of `axes`, which broadcasts against the spectrum. They are 0 in any
                padding.

        Raises:
            ValueError: If an option is not valid.
        """
        precision = _arguments.precision("wavenumbers", np.dtype(dtype), real=True)
        real = _arguments.flag("wavenumbers", "real", real)
        axes = _arguments.axes("wavenumbers", axes, self._layout.rank)
        return _spectral.wavenumbers(self._layout, self._spacing, real, axes, precision)

    def mode_weights(self, real: bool = True, *, dtype: DTypeLike = float) -> jax.Array:
        """Tells how many modes of the full spectrum each mode of a half spectrum stands for.

        Args:
            real: Whether they are for `rfft`. For `fft` every weight is 1.
            dtype: float32 or float64. The default is JAX's default float.

        Returns:
            An array like the spectrum, of ones and twos, and zeros in any padding.

        Raises:
            ValueError: If an option is not valid.
        """
        precision = _arguments.precision("mode_weights", np.dtype(dtype), real=True)
        return _power.weights(
            self._layout, _arguments.flag("mode_weights", "real", real), precision
        )

    def filter(self, x: ArrayLike, multiplier: ArrayLike) -> jax.Array:
        """Computes `irfft(rfft(x) * multiplier)`, in fewer passes than those steps take.

        Args:
            x: A field. For a complex one this is `ifft(fft(x) * multiplier)`.
            multiplier: Real or complex factors that broadcast against the half spectrum, or against
                the full one if `x` is complex. Build them from `wavenumbers`.

        Returns:
            A field in the precision of `x`.

        Raises:
            ValueError: If the shape, dtype or sharding of either does not suit the grid.
        """
        x, layout, batch = self._accept("filter", x, self._layout.field)
        dtype, real = _arguments.precision("filter", x.dtype), x.dtype.kind != "c"
        values = _arguments.array("filter", multiplier)
        _arguments.precision("filter", values.dtype)
        _arguments.multiplier("filter", values.shape, x.shape, layout.spectrum(real), real)
        return _spectral.convolve(x, values, layout, batch, dtype)

    def solve_poisson(self, x: ArrayLike) -> jax.Array:
        """Solves Poisson's equation ∇²φ = x spectrally, under the grid's `boundary`.

        If every axis is periodic or "neumann", the mean of `x` is left out and φ has zero mean. In
        free space φ is `x` convolved with −1 / (4π r), or in 2D with ln(r) / 2π.

        Args:
            x: The source, a real field.

        Returns:
            The potential φ, a real field.

        Raises:
            ValueError: If the shape, dtype or sharding does not suit the grid.

        Examples:
            >>> import numpy as np
            >>> from frazil.fft import Grid
            >>> grid = Grid((4, 16), spacing=2 * np.pi / 16)
            >>> wave = np.ones((4, 1)) * np.sin(2 * np.pi * np.arange(16) / 16)
            >>> np.allclose(grid.solve_poisson(wave), -wave, atol=1e-6)
            True
        """
        return self._solve("solve_poisson", x, None)

    def solve_helmholtz(self, x: ArrayLike, alpha: ArrayLike) -> jax.Array:
        """Solves ∇²φ − αφ = x spectrally, under the grid's `boundary`.

        Args:
            x: The source, a real field.
            alpha: One real number α, which may be traced and differentiated. A mode with k² + α = 0
                to within rounding is left out. In free space a negative α is refused, or gives NaN
                if it is traced.

        Returns:
            The solution φ, a real field.

        Raises:
            ValueError: If the shape, dtype or sharding does not suit the grid, or `alpha` is not
                valid.
        """
        low = 0 if "free" in self.boundary else -math.inf
        alpha = _arguments.coefficient("solve_helmholtz", "alpha", alpha, low)
        return self._solve("solve_helmholtz", x, alpha)

    def gradient(self, x: ArrayLike) -> tuple[jax.Array, ...]:
        """Computes the spectral derivative of a field along each axis.

        Args:
            x: A field that obeys the grid's `boundary`.

        Returns:
            One field for each axis.

        Raises:
            ValueError: If the boundary is "free", or the shape, dtype or sharding does not suit the
                grid.
        """
        self._require_series("gradient")
        x, layout, batch = self._accept("gradient", x, self._layout.field)
        dtype = _arguments.precision("gradient", x.dtype)
        return _series.gradient(x, layout, batch, dtype, self.spacing, self.boundary)

    def resample(self, x: ArrayLike, target: "Grid") -> jax.Array:
        """Moves a field to the cells of another grid, by padding or truncating its spectrum.

        Both grids are taken to cover the same box. A periodic axis keeps its first cell in place,
        as in `scipy.signal.resample`, and any other keeps its walls.

        Args:
            x: A field of this grid.
            target: A grid with the same sharding and boundary.

        Returns:
            A field of `target`.

        Raises:
            ValueError: If the boundary is "free", the grids differ in sharding or boundary, or `x`
                does not suit this grid.
        """
        self._require_series("resample")
        like = isinstance(target, Grid) and target.boundary == self.boundary
        if not like or target.sharding != self.sharding:
            raise ValueError(
                f"resample: expected a target Grid with the sharding {self.sharding} and the "
                f"boundary {self.boundary}, got {target!r}."
            )
        x, layout, batch = self._accept("resample", x, self._layout.field)
        dtype = _arguments.precision("resample", x.dtype)
        return _series.resample(x, layout, batch, dtype, target.shape, self.boundary)

    def power_spectrum(
        self, x: ArrayLike, y: ArrayLike | None = None, *, bins: int | ArrayLike | None = None
    ) -> PowerSpectrum:
        """Computes the mean of V |fft(x) / N|² in shells of |k|, for a box of volume V and N cells.

        White noise of variance σ² has the power σ² times the volume of a cell.

        Args:
            x: A real or complex field.
            y: Another of the same shape, for the real part of their cross spectrum.
            bins: The edges of the shells, as for `numpy.histogram`. By default a shell is centred
                on each multiple of the lowest fundamental, up to the lowest Nyquist wavenumber. A
                number cuts that range into so many shells.

        Returns:
            The wavenumber, power and number of modes of each shell.

        Raises:
            ValueError: If a field does not suit the grid, or the edges are traced, negative or not
                rising.
        """
        name = "power_spectrum"
        edges = _power.edges(bins, self._layout, self.spacing)
        x, layout, batch = self._accept(name, x, self._layout.field)
        dtype = _arguments.precision(name, x.dtype)
        if y is not None:
            y = _arguments.array(name, y)
            if y.shape != x.shape:
                raise ValueError(f"{name}: expected y of the shape {x.shape}, got {y.shape}.")
            y, layout, _ = _arguments.sharded(name, y, layout, layout.field)
            dtype = np.promote_types(dtype, _arguments.precision(name, y.dtype))
        return _power.power_spectrum(x, y, layout, batch, dtype, self.spacing, edges)

    def _require_series(self, name: str) -> None:
        if "free" in self.boundary:
            raise ValueError(
                f"{name}: expected a periodic or walled grid, got boundary='free', where a field "
                "has no series. A source that vanishes at the box's faces can use a periodic Grid; "
                "solve for the result to get that of its potential."
            )

    def _solve(self, name: str, x: ArrayLike, alpha: ArrayLike | None) -> jax.Array:
        x, layout, batch = self._accept(name, x, self._layout.field)
        dtype = _arguments.precision(name, x.dtype, real=True)
        return _solvers.solve(x, alpha, layout, batch, dtype, self.spacing, self.boundary)

    def _fourier(
        self, name: str, x: ArrayLike, norm: str | None, axes: Axes, real: bool, inverse: bool
    ) -> jax.Array:
        axes = _arguments.axes(name, axes, self._layout.rank)
        scale = _arguments.scale(name, norm, math.prod(self.shape[a] for a in axes), inverse)
        form = self._layout.spectrum(real, axes) if inverse else self._layout.field
        x, layout, batch = self._accept(name, x, form)
        dtype = _arguments.precision(name, x.dtype, real=real and not inverse)
        if not layout.is_complete(real, axes):
            return _separable.fourier(x, layout, batch, dtype, axes, real, inverse, scale)
        run = _spectral.inverse if inverse else _spectral.forward
        return run(x, layout, batch, dtype, real, scale)

    def _trigonometric(
        self, name: str, x: ArrayLike, type: int, norm: str | None, axes: Axes
    ) -> jax.Array:
        family, inverse = name[-3:], name.startswith("i")
        type = _arguments.integer(name, "type", type, 1, 4)
        axes = _arguments.axes(name, axes, self._layout.rank)
        cells = math.prod(_separable.period(family, type, self.shape[axis]) for axis in axes)
        if cells == 0:
            raise ValueError(
                f"{name}: expected at least 2 cells on each of the axes {axes} for type 1, "
                f"got the shape {self.shape}."
            )
        scale = _arguments.scale(name, norm, cells, inverse)
        form = self._layout.spectrum(axes=axes) if inverse else self._layout.field
        x, layout, batch = self._accept(name, x, form)
        dtype = _arguments.precision(name, x.dtype)
        return _separable.trigonometric(
            x, layout, batch, dtype, axes, family, type, inverse, norm == "ortho", scale
        )
