"""`Domain`, the base class of `Grid`: the cells, their placement on devices, and halos."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding
from jax.typing import ArrayLike

from . import _arguments, _backend, _cudecomp, _exchange, _halos, _placement
from ._layout import Form, Layout, Shape
from ._placement import Index

MAX_CHUNKS = 64  # Each is a copy of its stage and exchange in the compiled program.


class Domain:
    """The part of `Grid` that needs no transform. The constructor is described there."""

    def __init__(
        self,
        shape: Sequence[int],
        sharding: NamedSharding | None = None,
        *,
        spacing: float | Sequence[float] = 1.0,
        boundary: str | Sequence[str] = "periodic",
        pad: bool = False,
        backend: str = "auto",
        communication: str = "nccl",
        chunks: int = 1,
    ) -> None:
        shape = _arguments.grid_shape("Grid", shape)
        cuts = _arguments.cuts(sharding, len(shape))
        mesh = None if sharding is None else sharding.mesh
        self._spacing = _arguments.spacing("Grid", spacing, len(shape))
        self._boundary = _arguments.boundary("Grid", boundary, len(shape))
        choices = _cudecomp.COMMUNICATION if backend == "cudecomp" else ("nccl",)
        if communication not in choices:
            raise ValueError(
                f"Grid: expected a communication among {choices} for backend={backend!r}, "
                f"got {communication!r}."
            )
        chunks = _arguments.integer("Grid", "chunks", chunks, 1, MAX_CHUNKS)
        if backend == "cudecomp":
            if chunks > 1:
                raise ValueError(
                    f"Grid: expected chunks=1 for backend='cudecomp', got {chunks}. Its exchanges "
                    "run in turn with the transforms; use the default back end to overlap them."
                )
            _cudecomp.library()
        pad = _arguments.flag("Grid", "pad", pad)
        resolved = _backend.resolve(backend, mesh)
        self._layout = layout = Layout(shape, mesh, cuts, resolved, pad, chunks)
        if not pad:
            _arguments.require_even("Grid", shape, layout.processes)
        if backend == "cudecomp" and layout.processes != (1, 1):
            self._layout = _cudecomp.with_teams(layout, communication)
        self._asked: dict[str, Any] = {
            "pad": pad,
            "backend": backend,
            "communication": communication,
            "chunks": chunks,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Another process must choose its own back end, and load the kernels."""
        vars(self).update(state)
        Domain.__init__(
            self,
            self.shape,
            self.sharding,
            spacing=self.spacing,
            boundary=self.boundary,
            **self._asked,
        )

    @property
    def shape(self) -> Shape:
        """The shape without padding."""
        return self._layout.shape

    @property
    def padded_shape(self) -> Shape:
        """The shape of a field, which differs from `shape` only with `pad`."""
        return self._layout.field.padded

    @property
    def pad(self) -> bool:
        """Whether arrays may have padding."""
        return self._layout.pad

    @property
    def sharding(self) -> NamedSharding | None:
        """The sharding of a field."""
        return self._layout.sharding(self._layout.spec(self._layout.last))

    @property
    def spacing(self) -> tuple[float, ...]:
        """The size of a cell along each axis."""
        return self._spacing

    @property
    def boundary(self) -> tuple[str, ...]:
        """The boundary condition of each axis."""
        return self._boundary

    @property
    def backend(self) -> str:
        """The back end in use; never "auto"."""
        return self._layout.backend.name

    def __repr__(self) -> str:
        return (
            f"Grid({self.shape}, {self.sharding}, spacing={self.spacing}, "
            f"boundary={self.boundary}, pad={self.pad}, backend={self.backend!r})"
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Domain) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[Any, ...]:
        return self._layout, self._spacing, self._boundary

    def put(
        self,
        array: ArrayLike | Callable[[Index], ArrayLike],
        *,
        pencil: int = -1,
        real: bool = False,
    ) -> jax.Array:
        """Shards an array, or builds one from a callback. With `pad`, it adds the padding.

        Args:
            array: The whole array, or a function that is given a slice of each grid axis and
                returns those cells. It is called only for this process's shards.
            pencil: The last axis for a field, 0 for a spectrum, or the axis to hold whole.
            real: Whether it is a half spectrum, as from `rfft`. Implies `pencil=0`.

        Returns:
            The array on the grid's devices.

        Raises:
            ValueError: If its shape does not end in the grid's, or the callback's shards differ in
                dtype or batch.

        Examples:
            >>> import numpy as np
            >>> from frazil.fft import Grid
            >>> Grid((4, 6)).put(lambda index: np.ones((4, 6), np.float32)[index]).shape
            (4, 6)
        """
        layout, real = self._layout, _arguments.flag("put", "real", real)
        whole = 0 if real else self._axis("put", "pencil", pencil)
        form = layout.pencil(whole) if whole else layout.spectrum(real)
        if callable(array):
            return _placement.from_callback(array, layout, form)
        x = _arguments.array("put", array)
        if x.shape[-layout.rank :] != form.padded or isinstance(x, np.ndarray):
            hint = "Leave out any padding, and pass real=True for a half spectrum alone."
            _arguments.trailing_shape("put", x, form.shape, hint)
        if isinstance(x, np.ndarray) and not _arguments.must_stay_on_host(layout):
            lead = (slice(None),) * (x.ndim - layout.rank)
            return _placement.from_callback(lambda index: x[(*lead, *index)], layout, form)
        spec = ((),) * (x.ndim - layout.rank) + form.spec
        return _placement.from_array(x, layout, form.padded, spec)

    def crop(self, x: ArrayLike, *, real: bool | None = None) -> jax.Array:
        """Removes the padding of a field, pencil or spectrum.

        Args:
            x: One of the grid's arrays.
            real: Whether it is a half spectrum. This is needed only if its shape cannot tell.

        Returns:
            The array without padding. Axes that had any are no longer sharded.

        Raises:
            ValueError: If the shape fits none of the grid's arrays, or fits several and `real` is
                None.
        """
        x = _arguments.array("crop", x)
        return _placement.crop(
            x, self._layout, _placement.unpadded_shape("crop", x, self._layout, real)
        )

    def crop_shards(
        self, x: jax.Array, *, real: bool | None = None
    ) -> Iterator[tuple[Index, np.ndarray]]:
        """Copies this process's shards to the host, without their padding and with no traffic.

        Args:
            x: One of the grid's arrays.
            real: Whether it is a half spectrum. This is needed only if its shape cannot tell.

        Returns:
            An iterator of pairs `(index, values)`. Over all processes, `whole[index] = values`
                writes each cell of `crop(x)` once.

        Raises:
            ValueError: If `x` is traced or is no JAX array, or for the reasons that `crop` has.
        """
        if isinstance(x, jax.core.Tracer) or not isinstance(x, jax.Array):
            raise ValueError(
                f"crop_shards: expected a JAX array outside jit, got {type(x).__name__}."
            )
        shape = _placement.unpadded_shape("crop_shards", x, self._layout, real)
        return _placement.crop_shards(x, shape)

    def mean(self, x: ArrayLike) -> jax.Array:
        """Averages a field over the grid's cells, leaving out any padding.

        Args:
            x: A field.

        Returns:
            One mean for each field of the batch.

        Raises:
            ValueError: If the shape or sharding does not suit the grid.
        """
        return _placement.mean(*self._accept("mean", x, self._layout.field))

    def cell_mask(self) -> jax.Array:
        """Marks the cells of a field that are not padding.

        Returns:
            A field of bool, which is False in any padding.
        """
        return _placement.mask(self._layout, self._layout.field)

    def mode_mask(self, real: bool = False) -> jax.Array:
        """Marks the modes of a spectrum that are not padding.

        Args:
            real: Whether it is for the half spectrum of `rfft`.

        Returns:
            A spectrum of bool, which is False in any padding.
        """
        half = _arguments.flag("mode_mask", "real", real)
        return _placement.mask(self._layout, self._layout.spectrum(half))

    def transpose(self, x: ArrayLike, source: int, target: int) -> jax.Array:
        """Reshards an array from one pencil to another.

        In a pencil, every device holds one axis whole.

        Args:
            x: An array in the pencil of `source`.
            source: The axis that is whole now. For a field it is the last.
            target: The axis to make whole.

        Returns:
            The same values, with the axes in the same order. Only the sharding and any padding
                change.

        Raises:
            ValueError: If an axis is out of range, or the shape or sharding does not suit that
                pencil.
        """
        source = self._axis("transpose", "source", source)
        target = self._axis("transpose", "target", target)
        placed = self._accept("transpose", x, self._layout.pencil(source))
        return _exchange.transpose(*placed, source, target)

    def add_halos(
        self,
        x: ArrayLike,
        width: int | Sequence[int],
        periodic: bool | Sequence[bool] | None = None,
    ) -> jax.Array:
        """Surrounds each shard with ghost cells, which are copies of its neighbours' cells.

        Args:
            x: A field.
            width: How many cells to add on each side, as one number or one for each axis. It may be
                at most the length of a shard.
            periodic: Whether the axes wrap round, as one flag or one for each. Beyond the end of
                one that does not, the ghost cells are zeros. None follows the grid's `boundary`.

        Returns:
            An array in which each shard is `2 * width` longer along each axis.

        Raises:
            ValueError: If a width is out of range, or the shape or sharding does not suit the grid.

        Examples:
            >>> import numpy as np
            >>> from frazil.fft import Grid
            >>> Grid((1, 3)).add_halos(np.array([[1.0, 2.0, 3.0]]), width=(0, 1)).tolist()
            [[3.0, 1.0, 2.0, 3.0, 1.0]]
        """
        return self._halos("add", x, width, periodic)

    def fold_halos(
        self,
        y: ArrayLike,
        width: int | Sequence[int],
        periodic: bool | Sequence[bool] | None = None,
    ) -> jax.Array:
        """Adds each ghost cell into the cell that it copies. This is the adjoint of `add_halos`.

        Args:
            y: An array with ghost cells.
            width: The width that `add_halos` was given.
            periodic: As for `add_halos`. Ghost cells beyond the end of an axis that does not wrap
                round are dropped.

        Returns:
            A field, without ghost cells.

        Raises:
            ValueError: If `y` does not have the shape and sharding that `add_halos` gives.
        """
        return self._halos("fold", y, width, periodic)

    def drop_halos(self, y: ArrayLike, width: int | Sequence[int]) -> jax.Array:
        """Removes the ghost cells, with no communication.

        Args:
            y: An array with ghost cells.
            width: The width that `add_halos` was given.

        Returns:
            A field.

        Raises:
            ValueError: If `y` does not have the shape and sharding that `add_halos` gives.
        """
        return self._halos("drop", y, width, True)

    def _axis(self, operation: str, what: str, axis: int) -> int:
        rank = self._layout.rank
        return _arguments.integer(operation, what, axis, -rank, rank - 1) % rank

    def _accept(self, operation: str, x: ArrayLike, form: Form) -> Any:
        x = _arguments.array(operation, x)
        _arguments.trailing_shape(operation, x, form.padded, self._hint())
        return _arguments.sharded(operation, x, self._layout, form)

    def _hint(self) -> str:
        if self.pad:
            return "Arrays come padded from grid.put or from this grid's other methods."
        return "Any axes before those are a batch."

    def _halos(self, operation: str, x: ArrayLike, width: Any, periodic: Any) -> jax.Array:
        name, layout = f"{operation}_halos", self._layout
        if periodic is None:
            periodic = [kind == "periodic" for kind in self.boundary]
        widths, periodic = _arguments.halos(name, layout, width, periodic)
        expected, hint = self.padded_shape, self._hint()
        if operation != "add":
            axes = zip(expected, widths, layout.spec(layout.last), strict=True)
            expected = tuple(n + 2 * w * layout.parts(names) for n, w, names in axes)
            hint = f"That is the shape that add_halos gives for the widths {widths}."
        x = _arguments.array(name, x)
        _arguments.trailing_shape(name, x, expected, hint)
        placed = _arguments.sharded(name, x, layout, layout.field)
        return _halos.halos(*placed, operation, widths, periodic)
