"""The array API's linear algebra extension, with `norm`, `lu`, `expm` and `solve_triangular`.

Matrices lie on the last two axes. One that is not finite, or for which there is no answer, gives
NaN throughout its own results and leaves the rest of its stack alone.
"""

from .._array._contraction import matmul, tensordot, vecdot
from .._array._conversion import accept_arrays as _accept_arrays
from .._array._manipulation import matrix_transpose
from ._exponential import expm
from ._factorizations import cholesky, eig, eigh, eigvals, eigvalsh, lu, qr, svd, svdvals
from ._norms import matrix_norm, matrix_rank, norm, vector_norm
from ._products import cross, diagonal, matrix_power, outer, trace
from ._systems import det, inv, pinv, slogdet, solve, solve_triangular

__all__ = [
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "inv",
    "lu",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]

_accept_arrays(globals())
