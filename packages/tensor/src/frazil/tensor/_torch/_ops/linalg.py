"""Factorisations and linear systems.

A failed factorisation gives NaN, and LAPACK's code for the failure in `info`.
"""

from collections.abc import Callable
from typing import Any

import torch

from ... import _native, linalg
from ..._array import _elementwise as E
from ..._array._dtypes import finfo, int32, int64
from ..._array._grids import eye, tril, triu
from ..._array._manipulation import broadcast_shapes
from ..._native import Tensor
from ..._transforms import cond, fori_loop
from ...linalg._core import Method, adjoint, factor
from .common import filled_like
from .registry import aten, lowers

_Results = tuple[Tensor, ...]


def _lowers(*ops: Any, unless: Callable[..., object] | None = None) -> Callable[..., Any]:
    return lowers(*ops, unless=unless, allows_complex=True)


def _nothing(x: Tensor) -> Tensor:
    return filled_like(x, 0, (0,))


def _checks_errors(
    *args: Any, check_errors: bool = False, pivot: bool = True, **kwargs: Any
) -> bool:
    return check_errors or not pivot


@_lowers(aten._linalg_check_errors)
def check_errors(info: Tensor, name: str, *, is_matrix: bool) -> None:
    # Under `jit` nothing can be raised, and the result's NaNs tell of the failure.
    if not info._abstract:
        torch.ops.aten._linalg_check_errors(torch.from_dlpack(info), name, is_matrix=is_matrix)


def _identity_order(shape: tuple[int, ...], x: Tensor) -> Tensor:
    return _native.broadcast_to(_native.iota(shape[-1:], x.device), shape)


def _exchanged(order: Tensor, i: Tensor, j: Tensor) -> Tensor:
    """Each row of `order` with its elements at i and at that row's j exchanged."""
    places = _native.iota(order.shape[-1:], order.device)
    return _native.gather(order, E.where(places == i, j, E.where(places == j, i, places)), -1)


def _to_pivots(order: Tensor, count: int) -> Tensor:
    """LAPACK's record of a permutation: the row, counted from 1, that each step exchanges."""

    def step(i: Tensor, state: _Results) -> _Results:
        rows, pivots = state
        i = i.to(order.device)
        j = (rows == order[..., i, None]).argmax(axis=-1, keepdims=True)
        return _exchanged(rows, i, j), E.where(_native.iota((count,), j.device) == i, j + 1, pivots)

    start = _identity_order(order.shape, order), filled_like(order, 0, (*order.shape[:-1], count))
    pivots: Tensor = fori_loop(0, count, step, start)[1] if count else start[1]
    return pivots.astype(int32)


def _to_order(pivots: Tensor, size: int) -> Tensor:
    def step(i: Tensor, rows: Tensor) -> Tensor:
        i = i.to(pivots.device)
        return _exchanged(rows, i, pivots[..., i, None] - 1)

    start = _identity_order((*pivots.shape[:-1], size), pivots)
    return fori_loop(0, pivots.shape[-1], step, start) if pivots.size else start


def _first_zero_pivot(packed: Tensor) -> Tensor:
    zeros = _native.pad(
        linalg.diagonal(packed) == 0, [0] * (packed.ndim - 2) + [1], [0] * (packed.ndim - 1), False
    )
    return zeros.argmax(axis=-1).astype(int32)


@_lowers(aten.linalg_lu_factor_ex, unless=_checks_errors)
def lu_factor(a: Tensor, **options: bool) -> _Results:
    packed, order, _ = factor("lu_factor", Method.LU, a)
    return packed, _to_pivots(order.astype(int64), min(a.shape[-2:])), _first_zero_pivot(packed)


@_lowers(aten.linalg_lu, unless=_checks_errors)
def lu(a: Tensor, *, pivot: bool = True) -> _Results:
    return tuple(linalg.lu(a))


@_lowers(aten.lu_unpack)
def lu_unpack(packed: Tensor, pivots: Tensor, data: bool = True, rows: bool = True) -> _Results:
    m, k = packed.shape[-2], min(packed.shape[-2:])
    p = lower = upper = _nothing(packed)
    if rows:
        order = _to_order(pivots, m)[..., None, :]
        p = (order == _native.iota((m, 1), packed.device)).astype(packed.dtype)
    if data:
        lower = tril(packed[..., :k], k=-1) + eye(m, k, dtype=packed.dtype, device=packed.device)
        upper = triu(packed[..., :k, :])
    return p, lower, upper


@_lowers(aten.linalg_solve_triangular)
def solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if not left:
        return solve_triangular(a.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT
    return _native.solve_triangular(a, b, not upper, unitriangular)


@_lowers(aten.triangular_solve)
def triangular_solve(
    b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> _Results:
    """Also returns the matrices, one for each system."""
    matrix = a.mT if transpose else a
    x = solve_triangular(matrix, b, upper=upper != transpose, unitriangular=unitriangular)
    return x, _native.broadcast_to(a, x.shape[:-2] + a.shape[-2:])


@_lowers(aten.linalg_lu_solve)
def lu_solve(packed: Tensor, pivots: Tensor, b: Tensor, **options: bool) -> Tensor:
    left, is_adjoint = options.get("left", True), options.get("adjoint", False)
    if not left:
        return adjoint(lu_solve(packed, pivots, adjoint(b), adjoint=not is_adjoint))
    order = _to_order(pivots, packed.shape[-1])[..., None]

    def permuted(x: Tensor, order: Tensor) -> Tensor:
        shape = broadcast_shapes(x.shape, order.shape)
        return _native.gather(
            _native.broadcast_to(x, shape), _native.broadcast_to(order, shape), -2
        )

    if is_adjoint:
        y = solve_triangular(adjoint(packed), b, upper=False)
        x = solve_triangular(adjoint(packed), y, upper=True, unitriangular=True)
        return permuted(x, _native.argsort(order, -2, False))
    y = solve_triangular(packed, permuted(b, order), upper=False, unitriangular=True)
    return solve_triangular(packed, y, upper=True)


@_lowers(aten._linalg_solve_ex, unless=_checks_errors)
def solve(a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False) -> _Results:
    if b.ndim == 1 or b.shape == a.shape[:-1]:
        x = _native.solve(a, b[..., None])[..., 0]
    else:
        x = _native.solve(a, b) if left else _native.solve(a.mT, b.mT).mT
    return x, *lu_factor(E.stop_gradient(a))


@_lowers(aten.linalg_inv_ex, unless=_checks_errors)
def inverse(a: Tensor, *, check_errors: bool = False) -> _Results:
    return linalg.inv(a), _first_zero_pivot(factor("inv", Method.LU, a)[0])


def _is_factored_as_it_is(a: torch.Tensor) -> bool:
    """Autograd's determinants also return factors: of the transpose, if real and contiguous."""
    return a.is_complex() or not a.is_contiguous()


@_lowers(aten._linalg_det, unless=_is_factored_as_it_is)
def det(a: Tensor) -> _Results:
    return linalg.det(a), *lu_factor(E.stop_gradient(a).mT)[:2]


@_lowers(aten._linalg_slogdet, unless=_is_factored_as_it_is)
def slogdet(a: Tensor) -> _Results:
    return *linalg.slogdet(a), *lu_factor(E.stop_gradient(a).mT)[:2]


_lowers(aten.linalg_det)(linalg.det)
_lowers(aten.linalg_slogdet)(lambda a: tuple(linalg.slogdet(a)))


def _from_triangle(a: Tensor, upper: bool) -> Tensor:
    """The Hermitian matrix with one triangle of a. Its gradient is Hermitian, as PyTorch's is."""
    fixed = E.stop_gradient(a)
    part = triu(fixed, k=1) if upper else tril(fixed, k=-1)
    change = E.where(E.isfinite(fixed), a - fixed, 0)
    diagonal = E.real(triu(tril(fixed)))
    return part + adjoint(part) + diagonal + (change + adjoint(change)) / 2


def _has_failed(lower: Tensor) -> Tensor:
    return E.isnan(lower).any(axis=(-2, -1))


def _first_bad_minor(a: Tensor) -> Tensor:
    """The order of the smallest leading block that is not positive definite, by bisection."""
    n = a.shape[-1]
    identity = eye(n, dtype=a.dtype, device=a.device)
    ring = E.maximum(_native.iota((n, 1), a.device), _native.iota((n,), a.device))
    good = _native.full(a.shape[:-2], 0, int32, a.device)
    for bit in reversed(range(n.bit_length())):
        size = good + (1 << bit)
        block = E.where(ring < size[..., None, None], a, identity)
        good = E.where(_has_failed(linalg.cholesky(block)), good, size)
    return E.where(good < n, good + 1, 0)


@_lowers(aten.linalg_cholesky_ex, unless=_checks_errors)
def cholesky(a: Tensor, *, upper: bool = False, check_errors: bool = False) -> _Results:
    whole = _from_triangle(a, upper)
    found = linalg.cholesky(whole, upper=upper)
    failed = _has_failed(found)
    info = cond(
        failed.any(), _first_bad_minor, lambda _: failed.astype(int32), E.stop_gradient(whole)
    )
    return found, info


@_lowers(aten.cholesky_solve)
def cholesky_solve(b: Tensor, triangle: Tensor, upper: bool = False) -> Tensor:
    lower = adjoint(triangle) if upper else triangle
    return solve_triangular(adjoint(lower), solve_triangular(lower, b, upper=False), upper=True)


@_lowers(aten.cholesky_inverse)
def cholesky_inverse(triangle: Tensor, upper: bool = False) -> Tensor:
    identity = eye(triangle.shape[-1], dtype=triangle.dtype, device=triangle.device)
    return cholesky_solve(identity, triangle, upper)


@_lowers(aten._linalg_eigh)
def eigh(a: Tensor, triangle: str = "L", with_vectors: bool = True) -> _Results:
    whole = _from_triangle(a, triangle.upper() == "U")
    return tuple(linalg.eigh(whole)) if with_vectors else (linalg.eigvalsh(whole), _nothing(a))


@_lowers(aten._linalg_svd)
def svd(a: Tensor, full: bool = False, with_vectors: bool = True, **options: Any) -> _Results:
    if with_vectors:
        return tuple(linalg.svd(a, full_matrices=full))
    return _nothing(a), linalg.svdvals(a), _nothing(a)


@_lowers(aten.linalg_qr)
def qr(a: Tensor, mode: str = "reduced") -> _Results:
    q, r = linalg.qr(a, mode="complete" if mode == "complete" else "reduced")
    return _nothing(a) if mode == "r" else q, r


@_lowers(
    aten.linalg_pinv.atol_rtol_tensor,
    unless=lambda a, *, atol=None, rtol=None, hermitian=False: hermitian,
)
def pseudoinverse(
    a: Tensor, *, atol: Tensor | None = None, rtol: Tensor | None = None, hermitian: bool = False
) -> Tensor:
    if atol is not None and a.size:
        if rtol is None:
            rtol = E.where(atol > 0, 0.0, max(a.shape[-2:]) * finfo(a).eps)
        largest = linalg.svdvals(E.stop_gradient(a))[..., 0]
        rtol = E.maximum(rtol, E.where(largest > 0, atol / largest, 0.0))
    return linalg.pinv(a, rtol=rtol)


_lowers(aten.linalg_eig)(lambda a: tuple(linalg.eig(a)))
_lowers(aten._linalg_eigvals)(linalg.eigvals)
_lowers(aten.linalg_matrix_exp)(lambda a: linalg.expm(a).astype(a.dtype))
