"""Decompositions and solvers, by NumPy's LAPACK."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import UNKNOWN, Array, Dims, DType, Tensor, composite, dims, host, raw
from tinflow_runtime.core.dtypes import COMPLEX, INEXACT, REALS
from tinflow_runtime.ops import _triangles
from tinflow_runtime.ops.diagonals import matrix_dims
from tinflow_runtime.ops.threads import in_parts

# A larger triangular system is halved, which leaves most of the work to matrix products.
_LEAF = 24
_MOST_FOR_ONE_THREAD, _LARGEST_NATIVE_FACTOR = 64, 256


def _wide(x: Array) -> Array:
    return x.astype(np.float32) if x.itemsize == 2 else x


def _oriented(x: Array, adjoint: bool) -> Array:
    return _wide(x).conj().mT if adjoint else _wide(x)


def _square(x: Tensor) -> Dims:
    batch, rows, columns = matrix_dims(x)
    size = dims.same_size(rows, columns, "the numbers of rows and columns")
    return (*batch, size, size)


def _invertible(function: Callable[..., Array], *args: Array) -> Array:
    try:
        return function(*args)
    except np.linalg.LinAlgError:
        raise InvalidArgumentError("Input matrix is not invertible.") from None


@host("MatrixInverse(input: T) -> output: T", rule=_square, T=INEXACT)
def _inverse(x: Array, *, adjoint: bool = False) -> Array:
    return _invertible(np.linalg.inv, _oriented(x, adjoint))


def _solution_shape(matrix: Dims, rhs: Tensor, combine: Callable[[Dims, Dims], Dims]) -> Dims:
    batch, rows, columns = matrix_dims(rhs)
    size = dims.same_size(matrix[-1], rows, "the numbers of rows of the matrix and the right-hand side")
    return (*combine(matrix[:-2], batch), size, columns)


@host(
    "MatrixSolve(matrix: T, rhs: T) -> output: T",
    rule=lambda matrix, rhs: _solution_shape(_square(matrix), rhs, dims.merge),
    T=INEXACT,
)
def _solve(matrix: Array, rhs: Array, *, adjoint: bool = False) -> Array:
    return _invertible(np.linalg.solve, _oriented(matrix, adjoint), _wide(rhs))


def _substitute(matrices: Array, x: Array, lower: bool) -> None:
    """Replaces a batch of right-hand sides by the solutions, reading only one triangle of each matrix."""
    size = x.shape[1]
    if size <= (_LEAF if x.shape[2] > 2 else 4 * _LEAF):
        _triangles.substitute(matrices, x, lower)
        return
    first, second = (slice(size // 2), slice(size // 2, size))[:: 1 if lower else -1]
    known, rest = x[:, first], x[:, second]
    _substitute(matrices[:, first, first], known, lower)
    rest -= matrices[:, second, first] @ known
    _substitute(matrices[:, second, second], rest, lower)


@host(
    "MatrixTriangularSolve(matrix: T, rhs: T) -> output: T",
    rule=lambda matrix, rhs: _solution_shape(_square(matrix), rhs, dims.broadcast),
    T=INEXACT,
)
def _triangular_solve(matrix: Array, rhs: Array, *, lower: bool = True, adjoint: bool = False) -> Array:
    matrix = _oriented(matrix, adjoint)
    if matrix.shape[:-2] != rhs.shape[:-2]:
        batch = np.broadcast_shapes(matrix.shape[:-2], rhs.shape[:-2])
        matrix, rhs = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (matrix, rhs))
    x = rhs.astype(matrix.dtype, order="C")
    if x.size:
        matrices = matrix.reshape(-1, *matrix.shape[-2:])
        aligned = matrices if matrices.flags.aligned else matrices.copy()
        _substitute(aligned, x.reshape(-1, *x.shape[-2:]), lower != adjoint)
    return x


def _least_squares_shape(matrix: Tensor, rhs: Tensor, penalty: Tensor) -> Dims:
    batch, rows, columns = matrix_dims(matrix)
    *batch_shape, _, count = _solution_shape((*batch, rows, rows), rhs, dims.merge)
    return (*batch_shape, columns, count)


@host("MatrixSolveLs(matrix: T, rhs: T, l2_regularizer: float64) -> output: T", rule=_least_squares_shape, T=INEXACT)
def _least_squares(matrix: Array, rhs: Array, penalty: Array, *, fast: bool = True) -> Array:
    if not (fast and penalty):
        return np.linalg.pinv(_wide(matrix), max(matrix.shape[-2:]) * np.finfo(_wide(rhs).dtype).eps) @ _wide(rhs)
    adjoint = _oriented(matrix, True)
    return np.linalg.solve(adjoint @ matrix + penalty * np.eye(matrix.shape[-1]), adjoint @ rhs)


@host("Cholesky(input: T) -> output: T", rule=_square, T=INEXACT)
def _cholesky(x: Array) -> Array:
    # For a small matrix, NumPy's copies take longer than the arithmetic.
    if x.dtype.kind != "c" and 0 < x.shape[-1] <= _LARGEST_NATIVE_FACTOR:
        return _triangles.cholesky(_wide(x).reshape(-1, *x.shape[-2:])).reshape(x.shape)
    return _factor(_wide(x))


def _factor(x: Array) -> Array:
    try:
        return np.linalg.cholesky(x)
    except np.linalg.LinAlgError:
        # A matrix that is not positive definite gives NaN, and leaves the rest of its batch alone.
        return np.stack([_factor(part) for part in x]) if x.ndim > 2 else np.tril(np.full_like(x, np.nan))


@host("MatrixDeterminant(input: T) -> output: T", rule=lambda x: _square(x)[:-2], T=INEXACT)
def _determinant(x: Array) -> Array:
    return np.linalg.det(_wide(x))


@host(
    "LogMatrixDeterminant(input: T) -> sign: T, log_abs_determinant: T", rule=lambda x: [_square(x)[:-2]] * 2, T=INEXACT
)
def _log_determinant(x: Array) -> Any:
    return np.linalg.slogdet(_wide(x))


def _thin_dims(x: Tensor) -> tuple[Dims, int, int, int]:
    batch, rows, columns = matrix_dims(x)
    return batch, rows, columns, min(rows, columns) if dims.known(rows, columns) else UNKNOWN


def _qr_shapes(x: Tensor, *, full_matrices: bool) -> list[Dims]:
    batch, rows, columns, least = _thin_dims(x)
    inner = rows if full_matrices else least
    return [(*batch, rows, inner), (*batch, inner, columns)]


@host("Qr(input: T) -> q: T, r: T", rule=_qr_shapes, T=INEXACT)
def _qr(x: Array, *, full_matrices: bool = False) -> Any:
    return np.linalg.qr(np.ascontiguousarray(_wide(x).mT).mT, "complete" if full_matrices else "reduced")


def _is_finite(x: Array) -> bool:
    return np.count_nonzero(np.isfinite(x)) == x.size


def _decomposed(function: Callable[[Array], Any], x: Array) -> Any:
    """Decomposes the finite matrices of a batch. LAPACK would fail or hang on the others, which give NaN."""
    x = _wide(x)
    if _is_finite(x):
        return _shared(function, x)
    finite: Any = np.isfinite(x).all((-2, -1))
    results = _shared(function, np.where(finite[..., None, None], x, 0))
    for result in results:
        if result.size:
            result[~finite] = np.nan
    return results


def _shared(function: Callable[[Array], Any], x: Array) -> Any:
    """Shares a batch among threads, unless its matrices are large enough for LAPACK to use its own."""
    if x.ndim == 2 or max(x.shape[-2:]) > _MOST_FOR_ONE_THREAD:
        return function(x)
    matrices = x.reshape(math.prod(x.shape[:-2]), *x.shape[-2:])
    parts = in_parts(lambda part: function(matrices[part]), len(matrices), 160 * x.size)
    joined = [np.concatenate(pieces) if len(pieces) > 1 else pieces[0] for pieces in zip(*parts, strict=True)]
    return [y.reshape(x.shape[:-2] + y.shape[1:]) if y.ndim > 1 else y for y in joined]


def _svd_shapes(x: Tensor, *, compute_uv: bool, full_matrices: bool) -> list[Dims]:
    batch, rows, columns, least = _thin_dims(x)
    vectors = [(*batch, size, size if full_matrices else least) if compute_uv else (0,) for size in (rows, columns)]
    return [(*batch, least), *vectors]


@host("Svd(input: T) -> s: T, u: T, v: T", rule=_svd_shapes, T=INEXACT)
def _svd(x: Array, *, compute_uv: bool = True, full_matrices: bool = False) -> Any:
    if not compute_uv:
        return _decomposed(lambda x: (np.linalg.svd(x, compute_uv=False), np.empty(0), np.empty(0)), x)
    u, s, v = _decomposed(lambda x: np.linalg.svd(x, full_matrices), x)
    return s, u, v.conj().mT


def _eigen_shapes(x: Tensor, *, compute_v: bool) -> list[Dims]:
    shape = _square(x)
    return [shape[:-1], shape if compute_v else (0,)]


@host("SelfAdjointEigV2(input: T) -> e: T, v: T", rule=_eigen_shapes, T=INEXACT)
def _self_adjoint_eig(x: Array, *, compute_v: bool = True) -> Any:
    # LAPACK reads only the lower triangle, so the upper one may hold anything.
    x = x if _is_finite(x) else np.tril(x)
    return _decomposed(np.linalg.eigh if compute_v else lambda x: (np.linalg.eigvalsh(x), np.empty(0)), x)


@host("Eig(input: T) -> e: Tout, v: Tout", rule=_eigen_shapes, T=INEXACT, Tout=COMPLEX)
def _eig(x: Array, *, Tout: DType, compute_v: bool = True) -> Any:
    return _decomposed(np.linalg.eig if compute_v else lambda x: (np.linalg.eigvals(x), np.empty(0)), x)


def _cross_shape(a: Tensor, b: Tensor) -> Dims:
    shape = dims.merge(a.dims, b.known_dims)
    return (*shape[:-1], dims.same_size(shape[-1] if shape else 1, 3, "the last size and 3"))


@composite("Cross(a: T, b: T) -> product: T", rule=_cross_shape, T=REALS)
def _cross(a: Tensor, b: Tensor) -> Tensor:
    x, y = raw.Unpack(a, num=3, axis=-1), raw.Unpack(b, num=3, axis=-1)
    return raw.Pack([x[i - 2] * y[i - 1] - x[i - 1] * y[i - 2] for i in range(3)], axis=-1)
