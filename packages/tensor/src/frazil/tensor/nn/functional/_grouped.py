"""Products of groups of rows, each with its own matrix, as in a mixture of experts.

The sizes of the groups are known only on the device. Where our kernel does not serve, each group is
therefore cut into tiles of one size, its last one filled with zeros, and one batched product takes
all tiles. A tile has about the rows of an average group. There are then at most twice as many tiles
as groups, and twice the rows.
"""

from ... import _native
from ..._array import _elementwise as E
from ..._array._autocast import lowered
from ..._array._creation import zeros
from ..._array._dtypes import check_dtype, promote, result_type, widen
from ..._array._manipulation import broadcast_to, concat
from ..._native import DType, Tensor
from ._counts import integers, passed, within
from ._grouped_kernel import by_kernel, suits_kernel

_OP = "grouped_mm"


class _Tiles:
    """Lays out `rows` rows, where group i ends before row `ends[i]`."""

    def __init__(self, ends: Tensor, rows: int) -> None:
        groups, device = len(ends), ends.device
        self.size = -(-rows // groups)
        if self.size > 64:  # Products are faster in multiples of this.
            self.size += -self.size % 16
        count = min(rows, (rows + groups * (self.size - 1)) // self.size)
        self._ends, starts = ends, _shifted(ends)
        tile_ends = _native.cumulative("sum", (ends - starts + self.size - 1) // self.size, 0)
        # What a row's number gains in the tiles.
        self._shifts = _shifted(tile_ends) * self.size - starts
        self._rows = _native.iota((rows,), device)
        # Tiles that are left over join the last group, past its end.
        found = passed(E.clip(tile_ends, 0, count), count)
        self.groups = E.minimum(found, groups - 1)
        sources = _native.iota((count, self.size), device) - self._shifts[self.groups, None]
        self._used = sources < ends[self.groups, None]
        self._sources = E.where(self._used, sources, 0)

    def of(self, x: Tensor) -> Tensor:
        """(rows, n) as (tiles, size, n)."""
        return E.where(self._used[..., None], _native.embedding(x, self._sources), 0)

    def undone(self, tiles: Tensor) -> Tensor:
        """The reverse of `of`. Rows past the last group are zeros."""
        groups = passed(self._ends[:-1], len(self._rows))
        used = self._rows < self._ends[-1]
        places = E.where(used, self._rows + self._shifts[groups], 0)
        return E.where(used[:, None], _native.embedding(tiles.flatten(0, 1), places), 0)


def _shifted(ends: Tensor) -> Tensor:
    return concat([zeros(1, dtype=ends.dtype, device=ends.device), ends[:-1]])


def _ends(offs: Tensor, like: Tensor) -> Tensor:
    ends = integers(_OP, "offs", offs)
    rule = f"offs must not fall, and must be from 0 to the {len(like)} that they divide"
    return within(_OP, rule, ends, len(like), _shifted(ends) <= ends).to(like.device)


def _rows_by_matrices(a: Tensor, b: Tensor, offs: Tensor, bias: Tensor | None) -> Tensor:
    ends = _ends(offs, a)
    if suits_kernel(a, b):
        y = by_kernel(a, b, ends)
    else:
        tiles = _Tiles(ends, len(a))
        y = tiles.undone(tiles.of(a) @ b[tiles.groups])
    if bias is None:
        return y
    return y + _native.embedding(_native.pad(bias[:, 0], (0, 0), (1, 0), 0), passed(ends, len(a)))


def _inner_groups(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    ends = _ends(offs, b)
    if suits_kernel(a.mT, b):
        return by_kernel(a.mT, b, ends)
    tiles = _Tiles(ends, len(b))
    parts = widen(tiles.of(a.mT).mT @ tiles.of(b))
    empty = zeros((len(offs), *parts.shape[1:]), dtype=parts.dtype, device=parts.device)
    return _native.scatter("add", empty, tiles.groups[:, None, None], parts, 0).astype(a.dtype)


def _result_shape(a: Tensor, b: Tensor, offs: Tensor | None) -> tuple[int, ...]:
    stacks = [x for x in (a, b) if x.ndim == 3]
    counts = {x.shape[:1] for x in stacks} | (set() if offs is None else {offs.shape})
    if (
        not {a.ndim, b.ndim} <= {2, 3}
        or a.shape[-1] != b.shape[-2]
        or (offs is None) != (len(stacks) == 2)
        or [len(count) for count in counts] != [1]
    ):
        raise ValueError(
            f"{_OP}: needs (M, K) or (G, M, K), and (K, N) or (G, K, N), with offs of shape (G,) "
            f"unless both have G; got {a.shape}, {b.shape} and {getattr(offs, 'shape', None)}"
        )
    return (*(counts.pop() if a.ndim == b.ndim else ()), a.shape[-2], b.shape[-1])


def grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    *,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: DType | None = None,
) -> Tensor:
    """Multiplies G pairs of matrices, whose sizes along one axis may differ.

    | `mat_a` | `mat_b` | `offs` divides | Result |
    |---|---|---|---|
    | (M, K) | (G, K, N) | M: tokens, sorted by expert | (M, N) |
    | (G, M, K) | (K, N) | N | (M, N) |
    | (M, K) | (K, N) | K | (G, M, N) |
    | (G, M, K) | (G, K, N) | nothing, and is None | (G, M, N) |

    The offsets stay on the device, so new ones need no new trace. A GPU of compute capability 8.0
    or later multiplies 16-bit floats in place, if the sizes that `offs` does not divide are
    multiples of 8. Other cases take up to twice the arithmetic, and two copies of the G matrices.

    Args:
        mat_a: The left operands.
        mat_b: The right operands.
        offs: Where each group ends. What lies past the last is ignored, and gives zeros.
        bias: What is added to each group's product. It broadcasts to (G, N), and may not vary
            along N if `offs` divides that.
        out_dtype: The dtype of the result. If it is wider, the operands are converted to it.

    Returns:
        The products, one after another.

    Raises:
        IndexError: If the offsets fall or are out of range. On a GPU and under `jit` this is
            raised when the result is computed.
        TypeError: If `offs` does not hold integers.
        ValueError: If the shapes do not fit.

    Examples:
        >>> tokens, experts = ft.ones((3, 1)), ft.asarray([[[2.0]], [[5.0]], [[7.0]]])
        >>> ft.nn.functional.grouped_mm(tokens, experts, offs=[2, 2, 3]).tolist()
        [[2.0], [2.0], [7.0]]
    """
    shape = _result_shape(mat_a, mat_b, offs)
    a, b, bias = lowered(mat_a, mat_b, bias)
    a, b = promote(a, b)
    dtype = a.dtype if out_dtype is None else check_dtype(_OP, out_dtype)
    a, b = (x.astype(result_type(x, dtype)) for x in (a, b))
    groups, divides_columns = len(a if offs is None else offs), a.ndim > b.ndim
    if bias is not None:
        bias = broadcast_to(bias, (groups, 1 if divides_columns else shape[-1]))[:, None]
    if offs is None:
        y = a @ b
    elif not groups or 0 in shape or (a.ndim == b.ndim and not len(b)):
        y = zeros(shape, dtype=a.dtype, device=a.device)
    elif a.ndim == b.ndim:
        y = _inner_groups(a, b, offs)
    elif divides_columns:
        y = _rows_by_matrices(b.mT, a.mT, offs, bias).mT
    else:
        y = _rows_by_matrices(a, b, offs, bias)
    return (y + bias if bias is not None and y.ndim == 3 else y).astype(dtype)
