"""`tf.linalg`. A matrix is the last two axes of a tensor, and the axes before them are a batch."""

from __future__ import annotations

import math
from numbers import Integral
from typing import Any

import numpy as np

from tinflow_runtime.api.conversion import DTypeLike, TensorLike, cast
from tinflow_runtime.api.elementwise import conj, real
from tinflow_runtime.api.layout import squeeze, transpose
from tinflow_runtime.api.raw_ops import named_outputs
from tinflow_runtime.api.reductions import reduce_euclidean_norm, reduce_max, reduce_sum
from tinflow_runtime.api.sizes import checked_axis, join, larger, rank_of, size_of
from tinflow_runtime.core import Tensor, Variable, convert, dtypes, raw
from tinflow_runtime.ops.precision import downcast, upcast

__all__ = [
    "adjoint", "band_part", "cholesky", "cholesky_solve", "cross", "det", "diag", "diag_part", "eig", "eigh", "eigvals",
    "eigvalsh", "inv", "logdet", "lstsq", "matmul", "matrix_rank", "matrix_transpose", "matvec", "norm", "normalize",
    "pinv", "qr", "set_diag", "slogdet", "solve", "svd", "tensor_diag", "tensor_diag_part", "trace", "triangular_solve",
]  # fmt: skip


def matmul(
    a: TensorLike,
    b: TensorLike,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: DTypeLike = None,
    grad_a: bool = False,
    grad_b: bool = False,
    name: str | None = None,
) -> Tensor:
    """Multiplies matrices, broadcasting their batches. The `*_is_sparse` and `grad_*` hints have no effect."""
    a = convert(a, b.dtype if isinstance(b, (Tensor, Variable)) else None)
    b = convert(b, a.dtype)
    matrices = a.ndim == 2 and b.ndim == 2
    if not (transpose_a or transpose_b or adjoint_a or adjoint_b or output_type):
        return (raw.MatMul if matrices else raw.BatchMatMulV2)(a, b, name=name)
    if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
        raise ValueError("An operand can be transposed or adjointed, but not both")
    flip_a, flip_b = bool(transpose_a or adjoint_a), bool(transpose_b or adjoint_b)
    if matrices and not output_type:
        a, b = conj(a) if adjoint_a else a, conj(b) if adjoint_b else b
        return raw.MatMul(a, b, transpose_a=flip_a, transpose_b=flip_b, name=name)
    a, b = conj(a) if transpose_a else a, conj(b) if transpose_b else b
    if output_type:
        return raw.BatchMatMulV3(a, b, Tout=dtypes.as_dtype(output_type), adj_x=flip_a, adj_y=flip_b, name=name)
    return raw.BatchMatMulV2(a, b, adj_x=flip_a, adj_y=flip_b, name=name)


def matvec(
    a: TensorLike,
    b: TensorLike,
    transpose_a: bool = False,
    adjoint_a: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> Tensor:
    """Multiplies matrices by the vectors along the last axis of `b`."""
    product = matmul(a, raw.ExpandDims(b, -1), transpose_a=transpose_a, adjoint_a=adjoint_a)
    return raw.Squeeze(product, squeeze_dims=(-1,), name=name)


def matrix_transpose(a: TensorLike, name: str | None = "matrix_transpose", conjugate: bool = False) -> Tensor:
    """Swaps the last two axes."""
    a = convert(a)
    if a.ndim is not None and a.ndim < 2:
        raise ValueError(f"A matrix must have rank 2 or more, but the shape is {a.shape}")
    rank = rank_of(a)
    batch = raw.Range(0, rank - 2, 1) if a.ndim is None else [*range(rank - 2)]
    return transpose(a, join(batch, [rank - 1, rank - 2]), conjugate, name)


def adjoint(matrix: TensorLike, name: str | None = None) -> Tensor:
    """Returns the conjugate transpose."""
    return matrix_transpose(matrix, name, conjugate=True)


def norm(
    tensor: TensorLike, ord: Any = "euclidean", axis: Any = None, keepdims: bool | None = None, name: str | None = None
) -> Tensor:
    """Returns the `ord`-norm of all elements, of the vectors along one axis, or of the matrices along two.

    Vectors take any positive `ord`; matrices take `"euclidean"`, `"fro"`, 1, 2 and infinity.
    """
    of_matrices = isinstance(axis, (list, tuple)) and len(axis) == 2
    if of_matrices:
        if axis[0] == axis[1] or ord not in ("euclidean", "fro", 1, 2, math.inf):
            raise ValueError(f"There is no matrix norm of order {ord!r} over the axes {axis}")
    elif not (axis is None or isinstance(axis, Integral)) or (
        ord != "euclidean" and (isinstance(ord, str) or ord <= 0)
    ):
        raise ValueError(f"There is no vector norm of order {ord!r} over the axis {axis}")
    x = convert(tensor)
    if of_matrices and ord == 2:
        pair = [checked_axis(one, x.rank) for one in axis]
        values = svd(transpose(x, [one for one in range(x.rank) if one not in pair] + pair), compute_uv=False)
        result = raw.ExpandDims(raw.ExpandDims(reduce_max(values, -1), min(pair)), max(pair))
    elif ord in ("euclidean", "fro", 2):
        return reduce_euclidean_norm(x, axis, bool(keepdims), name)
    elif of_matrices:
        summed, other = axis if ord == 1 else reversed(axis)
        result = reduce_max(reduce_sum(abs(x), summed, True), other, True)
    elif ord in (1, math.inf):
        result = (reduce_sum if ord == 1 else reduce_max)(abs(x), axis, True)
    else:
        result = downcast(_root(reduce_sum(abs(upcast(x)) ** ord, axis, True), ord), x.dtype)
    return result if keepdims else squeeze(result, axis, name)


def _root(total: Tensor, degree: float) -> Tensor:
    """Takes a root such that the gradient at zero is zero."""
    is_zero = raw.Equal(total, 0)
    return raw.SelectV2(is_zero, 0, raw.SelectV2(is_zero, 1, total) ** (1 / degree))


def normalize(
    tensor: TensorLike, ord: Any = "euclidean", axis: Any = None, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """Returns `tensor` divided by its `norm`, and that norm."""
    x = convert(tensor)
    length = cast(norm(x, ord, axis, keepdims=True), x.dtype)
    return x / length, length


def diag(
    diagonal: TensorLike,
    name: str | None = "diag",
    k: Any = 0,
    num_rows: Any = -1,
    num_cols: Any = -1,
    padding_value: TensorLike = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    """Makes matrices with the given diagonal `k`, or band of diagonals `(lowest, highest)`."""
    x = convert(diagonal)
    return raw.MatrixDiagV3(x, k, num_rows, num_cols, _padding(padding_value, x), align=align, name=name)


def diag_part(
    input: TensorLike,
    name: str | None = "diag_part",
    k: Any = 0,
    padding_value: TensorLike = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    """Returns diagonal `k`, or the band of diagonals `(lowest, highest)` with the highest first."""
    x = convert(input)
    return raw.MatrixDiagPartV3(x, k, _padding(padding_value, x), align=align, name=name)


def _padding(value: TensorLike, x: Tensor) -> TensorLike:
    return x.dtype.zero if type(value) is int and value == 0 else value


def set_diag(
    input: TensorLike, diagonal: TensorLike, name: str | None = "set_diag", k: Any = 0, align: str = "RIGHT_LEFT"
) -> Tensor:
    """Returns the matrices with diagonal `k`, or the band `(lowest, highest)`, replaced."""
    return raw.MatrixSetDiagV3(input, diagonal, k, align=align, name=name)


def tensor_diag(diagonal: TensorLike, name: str | None = None) -> Tensor:
    """Returns a tensor of twice the rank, with `result[i, j, i, j] = diagonal[i, j]` and zeros elsewhere."""
    return raw.Diag(diagonal, name=name)


def tensor_diag_part(input: TensorLike, name: str | None = None) -> Tensor:
    """Undoes `tensor_diag`."""
    return raw.DiagPart(input, name=name)


def band_part(input: TensorLike, num_lower: Any, num_upper: Any, name: str | None = None) -> Tensor:
    """Zeroes all but the main diagonal, `num_lower` below it and `num_upper` above it. A negative count keeps all."""
    return raw.MatrixBandPart(input, num_lower, num_upper, name=name)


def trace(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the sum of the main diagonal."""
    return raw.Sum(diag_part(x), -1, name=name)


def cross(a: TensorLike, b: TensorLike, name: str | None = None) -> Tensor:
    """Returns the cross products of the vectors of length 3 along the last axis."""
    return raw.Cross(a, b, name=name)


def inv(input: TensorLike, adjoint: bool = False, name: str | None = None) -> Tensor:
    """Returns the inverse of each matrix, or of its adjoint."""
    return raw.MatrixInverse(input, adjoint=adjoint, name=name)


def solve(matrix: TensorLike, rhs: TensorLike, adjoint: bool = False, name: str | None = None) -> Tensor:
    """Solves `matrix @ x = rhs`, or the same with the matrix's adjoint."""
    return raw.MatrixSolve(matrix, rhs, adjoint=adjoint, name=name)


def triangular_solve(
    matrix: TensorLike, rhs: TensorLike, lower: bool = True, adjoint: bool = False, name: str | None = None
) -> Tensor:
    """`solve` with only the lower or the upper triangle of `matrix`. The batches broadcast."""
    return raw.MatrixTriangularSolve(matrix, rhs, lower=lower, adjoint=adjoint, name=name)


def lstsq(
    matrix: TensorLike, rhs: TensorLike, l2_regularizer: float = 0.0, fast: bool = True, name: str | None = None
) -> Tensor:
    """Solves `matrix @ x = rhs` in the sense of least squares. `fast` uses the normal equations."""
    a, b = raw.BatchMatMulV2.convert_args([matrix, rhs])
    if not fast or not a.shape[-2:].is_fully_defined():
        return raw.MatrixSolveLs(a, b, l2_regularizer, fast=fast, name=name)
    tall = a.dims[-2] >= a.dims[-1]
    gram = matmul(a, a, adjoint_a=tall, adjoint_b=not tall)
    factor = cholesky(set_diag(gram, diag_part(gram) + l2_regularizer))
    if tall:
        return cholesky_solve(factor, matmul(a, b, adjoint_a=True), name)
    return matmul(a, cholesky_solve(factor, b), adjoint_a=True, name=name)


def cholesky(input: TensorLike, name: str | None = None) -> Tensor:
    """Returns the lower triangular `L` with `L @ adjoint(L) = input`, or NaN if `input` is not positive definite."""
    return raw.Cholesky(input, name=name)


def cholesky_solve(chol: TensorLike, rhs: TensorLike, name: str | None = None) -> Tensor:
    """`solve`, given the matrix's `cholesky` factor."""
    return triangular_solve(chol, triangular_solve(chol, rhs), adjoint=True, name=name)


def det(input: TensorLike, name: str | None = None) -> Tensor:
    """Returns the determinant."""
    return raw.MatrixDeterminant(input, name=name)


def slogdet(input: TensorLike, name: str | None = None) -> Any:
    """Returns the `sign` of the determinant and the logarithm of its magnitude, `log_abs_determinant`."""
    return named_outputs(raw.LogMatrixDeterminant, input, name=name)


def logdet(matrix: TensorLike, name: str | None = None) -> Tensor:
    """Returns the logarithm of the determinant of a positive definite matrix."""
    return 2 * reduce_sum(raw.Log(real(diag_part(cholesky(matrix)))), -1, name=name)


def qr(input: TensorLike, full_matrices: bool = False, name: str | None = None) -> Any:
    """Returns `q` with orthonormal columns and upper triangular `r`, whose product is `input`."""
    return named_outputs(raw.Qr, input, full_matrices=full_matrices, name=name)


def svd(tensor: TensorLike, full_matrices: bool = False, compute_uv: bool = True, name: str | None = None) -> Any:
    """Returns `s, u, v` with `tensor = u @ diag(s) @ adjoint(v)`, or `s` alone. `s` is in decreasing order."""
    s, u, v = raw.Svd(tensor, compute_uv=compute_uv, full_matrices=full_matrices, name=name)
    return (real(s), u, v) if compute_uv else real(s)


def eigh(tensor: TensorLike, name: str | None = None) -> tuple[Tensor, Tensor]:
    """Returns the increasing eigenvalues and the eigenvectors of a Hermitian matrix, given its lower triangle."""
    return raw.SelfAdjointEigV2(tensor, name=name)


def eigvalsh(tensor: TensorLike, name: str | None = None) -> Tensor:
    """The eigenvalues of `eigh`."""
    return raw.SelfAdjointEigV2(tensor, compute_v=False, name=name)[0]


def eig(tensor: TensorLike, name: str | None = None) -> tuple[Tensor, Tensor]:
    """Returns the complex eigenvalues, in no set order, and the eigenvectors of a square matrix."""
    x = convert(tensor)
    return raw.Eig(x, Tout=x.dtype.complex_dtype, name=name)


def eigvals(tensor: TensorLike, name: str | None = None) -> Tensor:
    """The eigenvalues of `eig`."""
    x = convert(tensor)
    return raw.Eig(x, Tout=x.dtype.complex_dtype, compute_v=False, name=name)[0]


def _rounding_error(a: Tensor) -> Tensor:
    """The share of the largest singular value below which the others may be rounding error."""
    return cast(larger(size_of(a, -2), size_of(a, -1)), a.dtype) * float(np.finfo(a.dtype.numpy).eps)


def matrix_rank(a: TensorLike, tol: TensorLike = None, validate_args: bool = False, name: str | None = None) -> Tensor:
    """Counts the singular values above `tol`, which by default is the size of their rounding error."""
    a = convert(a)
    s = svd(a, compute_uv=False)
    return reduce_sum(cast(s > (_rounding_error(a) * s[..., :1] if tol is None else tol), dtypes.int32), -1, name=name)


def pinv(a: TensorLike, rcond: TensorLike = None, validate_args: bool = False, name: str | None = None) -> Tensor:
    """Returns the Moore-Penrose pseudo-inverse, ignoring singular values below `rcond` times the largest."""
    a = convert(a)
    s, u, v = svd(a)
    cutoff = (10 * _rounding_error(a) if rcond is None else convert(rcond, a.dtype))[..., None] * s[..., :1]
    return matmul(v / raw.SelectV2(s > cutoff, s, math.inf)[..., None, :], u, adjoint_b=True, name=name)
