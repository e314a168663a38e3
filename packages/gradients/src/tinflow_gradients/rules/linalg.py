"""Gradients of solvers and decompositions, for real and complex matrices."""

from __future__ import annotations

from typing import Any

from tinflow_gradients.calculus import conj, real_part
from tinflow_gradients.registry import default_registry, derivative, gradient
from tinflow_gradients.shapes import Like, cast, size_of, unbroadcast
from tinflow_runtime.core import Tensor, raw
from tinflow_runtime.core._tape import outline


def _times(a: Tensor, b: Tensor, adjoint_a: bool = False, adjoint_b: bool = False) -> Tensor:
    return raw.BatchMatMulV2(a, b, adj_x=adjoint_a, adj_y=adjoint_b)


def _adjoint(a: Tensor) -> Tensor:
    return raw.Einsum([conj(a)], equation="...ij->...ji")


def _lower(a: Tensor) -> Tensor:
    return raw.MatrixBandPart(a, -1, 0)


def _halved_lower(a: Tensor) -> Tensor:
    """The lower triangle, with half of the diagonal's real part."""
    return raw.MatrixSetDiag(_lower(a), real_part(raw.MatrixDiagPart(a)) / 2)


def _inverse_gaps(values: Tensor) -> Tensor:
    """`1 / (values[j] - values[i])`, and zero where they coincide."""
    return raw.DivNoNan(1, values[..., None, :] - values[..., None])


derivative("Cross", lambda g, b: raw.Cross(b, g), lambda g, a: raw.Cross(g, a))


def _inverse(g: Tensor, out: Tensor, adjoint: bool) -> Tensor:
    return -_times(out, _times(g, out, adjoint, not adjoint), not adjoint)


derivative("MatrixInverse", _inverse)
derivative("MatrixDeterminant", lambda g, x, out: (g * conj(out))[..., None, None] * raw.MatrixInverse(x, adjoint=True))


def _log_determinant(g: list[Tensor], x: Tensor, out: tuple[Tensor, ...]) -> Tensor:
    weight = real_part(g[1])
    if x.dtype.is_complex:
        turn = g[0] * conj(out[0])
        weight += turn - real_part(turn)
    return weight[..., None, None] * raw.MatrixInverse(x, adjoint=True)


derivative("LogMatrixDeterminant", _log_determinant)


@gradient("MatrixSolve MatrixTriangularSolve")
def _solve(g: Tensor, op: Any, matrix: Tensor, rhs_like: Like, out: Tensor, attrs: dict[str, bool]) -> list[Tensor]:
    by_rhs = op(matrix, g, **(attrs | {"adjoint": not attrs["adjoint"]}))
    by_matrix = -(_times(out, by_rhs, False, True) if attrs["adjoint"] else _times(by_rhs, out, False, True))
    if "lower" in attrs:
        by_matrix = raw.MatrixBandPart(by_matrix, *((-1, 0) if attrs["lower"] else (0, -1)))
    return [unbroadcast(by_matrix, outline(matrix)), unbroadcast(by_rhs, rhs_like)]


@gradient("MatrixSolveLs")
def _least_squares(g: Tensor, matrix: Tensor, rhs: Tensor, l2_regularizer: Tensor, fast: bool) -> list[Any]:
    def by_normal_equations(a: Tensor, b: Tensor, weight: Tensor) -> Tensor:
        is_tall = a.dims[-2] >= a.dims[-1]
        gram = _times(a, a, is_tall, not is_tall)
        if fast:
            gram = raw.MatrixSetDiag(gram, raw.MatrixDiagPart(gram) + cast(weight, a.dtype))
        return raw.MatrixSolve(gram, _times(a, b, True)) if is_tall else _times(a, raw.MatrixSolve(gram, b), True)

    return default_registry.through(by_normal_equations, [matrix, rhs, l2_regularizer], g)


def _cholesky(g: Tensor, out: Tensor) -> Tensor:
    """The gradient is Hermitian, as if both triangles had been read."""
    half = raw.MatrixTriangularSolve(out, _halved_lower(_times(out, g, True)), adjoint=True)
    whole = raw.MatrixTriangularSolve(out, _adjoint(half), adjoint=True)
    return (whole + _adjoint(whole)) / 2


derivative("Cholesky", _cholesky)


def _leading_columns(basis: Tensor, g: Tensor, count: Any) -> tuple[Tensor, Tensor]:
    """Drops the columns that only complete a basis. They must stay orthogonal to the others, which is all they add."""
    kept, extra = basis[..., :count], basis[..., count:]
    return kept, g[..., :count] - _times(extra, _times(g[..., count:], kept, True))


def _qr(g: list[Tensor], x: Tensor, out: tuple[Tensor, ...], full_matrices: bool) -> Tensor:
    (q, r), (by_q, by_r) = out, g
    rows, columns = size_of(x, -2), size_of(x, -1)
    rank = min(rows, columns) if isinstance(rows, int) and isinstance(columns, int) else raw.Minimum(rows, columns)
    if full_matrices:
        (q, by_q), r, by_r = _leading_columns(q, by_q, rank), r[..., :rank, :], by_r[..., :rank, :]
    # The columns of a wide matrix beyond the first square are just multiplied by the adjoint of q.
    by_rest = by_r[..., rank:]
    by_q += _times(x[..., rank:], by_rest, False, True)
    square = r[..., :rank]
    lower = _halved_lower(_times(square, by_r[..., :rank], False, True) - _times(by_q, q, True))
    scaled = by_q + _times(q, lower + _adjoint(lower))
    by_square = _adjoint(raw.MatrixTriangularSolve(square, _adjoint(scaled), lower=False))
    return raw.ConcatV2([by_square, _times(q, by_rest)], -1)


derivative("Qr", _qr)


def _svd(g: list[Tensor], x: Tensor, out: tuple[Tensor, ...], compute_uv: bool, full_matrices: bool) -> Tensor:
    (s, u, v), (by_s, by_u, by_v) = out, g
    if not compute_uv:
        _, u, v = raw.Svd(x)
        return _times(u * real_part(by_s)[..., None, :], v, False, True)
    if full_matrices:
        (u, by_u), (v, by_v) = _leading_columns(u, by_u, size_of(s, -1)), _leading_columns(v, by_v, size_of(s, -1))
    left, right, gaps = _times(u, by_u, True), _times(v, by_v, True), _inverse_gaps(raw.Square(s))
    diagonal = real_part(by_s)
    if x.dtype.is_complex:
        phases = raw.MatrixDiagPart(left)
        diagonal += raw.DivNoNan(phases - real_part(phases), s)
    core = gaps * ((left - _adjoint(left)) * s[..., None, :] + s[..., None] * (right - _adjoint(right)))
    outside_u = raw.DivNoNan(by_u - _times(u, left), s[..., None, :])
    outside_v = raw.DivNoNan(by_v - _times(v, right), s[..., None, :])
    return _times(_times(u, raw.MatrixSetDiag(core, diagonal)) + outside_u, v, False, True) + _times(
        u, outside_v, False, True
    )


derivative("Svd", _svd)


def _hermitian_eigen(g: list[Tensor], x: Tensor, out: tuple[Tensor, ...], compute_v: bool) -> Tensor:
    """Only the lower triangle is read, so it gets the gradient of both."""
    values, vectors = out if compute_v else raw.SelfAdjointEigV2(x)
    core = raw.MatrixDiag(g[0])
    if compute_v:
        core += _inverse_gaps(values) * _times(vectors, g[1], True)
    whole = _times(vectors, _times(core, vectors, False, True))
    return _halved_lower(whole + _adjoint(whole))


def _eigen(g: list[Tensor], x: Tensor, out: tuple[Tensor, ...], compute_v: bool) -> Tensor:
    values, vectors = out if compute_v else raw.Eig(x, Tout=out[0].dtype)
    core = raw.MatrixDiag(g[0])
    if compute_v:
        projected = _times(vectors, g[1], True)
        # The vectors have length 1, so what would stretch them does not count.
        stretch = _times(vectors, vectors, True) * real_part(raw.MatrixDiagPart(projected))[..., None, :]
        core += conj(_inverse_gaps(values)) * (projected - stretch)
    return cast(raw.MatrixSolve(vectors, _times(core, vectors, False, True), adjoint=True), x.dtype)


derivative("SelfAdjointEigV2", _hermitian_eigen)
derivative("Eig", _eigen)
