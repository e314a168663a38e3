"""Calls of `tf.linalg` and `tf.signal`."""

import math

import numpy as np

from .drawing import ANY, COMMON, COMPLEX, WIDE, Call
from .harness import case

INEXACT = WIDE + COMPLEX


def matrices(d, dtypes=INEXACT, square=False):
    rows = d.pick(3, 1, 2, 5)
    return d.array(dtypes, (*d.shape(0, 2), rows, rows if square and not d.rarely() else d.pick(3, 1, 2, 5)))


def positive_definite(d, size=None):
    """Well-conditioned matrices, so that rounding stays within the tolerance."""
    x = d.array(INEXACT, (2, size, size)) if size else matrices(d, square=True)
    size = x.shape[-1]
    return x if size != x.shape[-2] else (x @ x.conj().mT / size + 2 * np.eye(size)).astype(x.dtype)


def invertible(d):
    x = positive_definite(d, d.pick(None, None, 40))
    return x + d.array(x.dtype.name, x.shape) / 20


@case("linalg.matmul")
def _matmul(d):
    dtype, batch, (rows, inner, columns) = d.dtype([*COMMON, *COMPLEX, "float16"]), d.shape(0, 2), d.shape(3, 3)
    a, b = d.pick(None, "transpose_a", "adjoint_a"), d.pick(None, "transpose_b", "adjoint_b")
    x = d.array(dtype, d.broadcastable(batch) + (rows, inner + d.rarely())[:: -1 if a else 1])
    y = d.array(dtype, d.broadcastable(batch) + (inner, columns)[:: -1 if b else 1])
    return Call(x, y, **{option: True for option in (a, b) if option})


@case("linalg.matvec")
def _matvec(d):
    a, transpose = matrices(d), d.flag()
    return Call(a, d.array(a.dtype.name, (*d.broadcastable(a.shape[:-2]), a.shape[-1 - transpose])), transpose)


@case("einsum")
def _einsum(d):
    equation = d.pick(
        "ij,jk->ik", "bij,bjk->bik", "ij->ji", "ii->i", "ii", "ij->", "i,j->ij", "i,i", "...ij,...jk->...ik", "ij,kj",
        "abc,cd,de->abe", "bhqd,bhkd->bhqk", "ab,ab->ab", "iij,jk->ki", "a...,a...->...", "ji,jk->ik", "ab,cd->c",
        ",i->i", "...a, ab -> ...b", "ij,jk,kl,li", "i->j", "ij",
    )  # fmt: skip
    dtype, batch, size = (
        d.dtype([*INEXACT, "int32"]),
        d.shape(0, 2),
        dict(zip("abcdehijklq", d.shape(11, 11), strict=True)),
    )
    shapes = [
        [n for label in term.replace("...", ".") for n in (d.broadcastable(batch) if label == "." else [size[label]])]
        for term in equation.replace(" ", "").partition("->")[0].split(",")
    ]
    return Call(equation, *[d.array(dtype, tuple(shape)) for shape in shapes])


@case("tensordot")
def _tensordot(d):
    dtype, (p, q) = d.dtype(COMMON), d.shape(2, 2)
    a, b = d.array(dtype, (2, p, q)), d.array(dtype, (p, q, 4))
    return Call(a, b, d.pick(2, 0, 1, [[1], [0]], [[-1, 1], [1, 0]], (2, 1), 4))


@case("linalg.norm linalg.normalize", needs_rank=True)
def _norm(d):
    x = d.array(INEXACT, d.shape(2, empty=False))
    return Call(x, d.pick("euclidean", 1, 2, math.inf, 3, "fro"), d.pick(None, d.axis(x.ndim), (-2, -1), [1, 0]))


case("linalg.norm:keepdims", needs_rank=True)(
    lambda d: Call(matrices(d), d.pick(1, 2), d.pick(None, -1, (-1, -2)), keepdims=True)
)
case("linalg.matrix_transpose")(lambda d: Call(d.array(ANY, d.shape(1, 4)), conjugate=False))
case("linalg.adjoint linalg.trace")(lambda d: Call(matrices(d, COMMON + COMPLEX)))
case("linalg.band_part")(lambda d: Call(matrices(d, COMMON), d.int(-1, 2), d.pick(d.int(-1, 2), np.array(1, "int32"))))
case("linalg.cross")(lambda d: Call(*[d.array("float32", (2, 3)) for _ in range(2)]))
case("linalg.tensor_diag")(lambda d: Call(d.array(COMMON, d.shape(1, 2))))
case("linalg.tensor_diag_part")(lambda d: Call(d.array(COMMON, d.shape(1, 2) * 2)))


def band(d):
    low = d.int(-2, 1)
    return {"k": d.pick(0, low, (low, low + 1), (low, low)), "align": d.pick("RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT")}


@case("linalg.diag")
def _diag(d):
    sizes = {"num_rows": d.pick(-1, -1, 3, 4), "num_cols": d.pick(-1, -1, 3, 5)}
    return Call(d.array(COMMON, (*d.shape(0, 1), 2, 3)), padding_value=d.pick(0, 7), **sizes, **band(d))


case("linalg.diag_part")(lambda d: Call(matrices(d, COMMON), padding_value=d.pick(0, 7), **band(d)))


@case("linalg.set_diag")
def _set_diag(d):
    k, shape = d.pick((0, (3,)), (2, (2,)), ((-1, 1), (3, 3)), ((-2, -1), (2, 2)), (0, (4,)))
    return Call(d.array("int32", (2, 3, 4)), d.array("int32", (2, *shape)), k=k, align=band(d)["align"])


case("linalg.inv")(lambda d: Call(invertible(d) * (not d.rarely()), adjoint=d.flag()))
case("linalg.det linalg.slogdet")(lambda d: Call(matrices(d, square=True)))
case("linalg.cholesky linalg.logdet")(lambda d: Call(positive_definite(d)))
case("linalg.cholesky:indefinite", view=lambda tf, factor: tf.linalg.band_part(factor, -1, 0))(
    lambda d: Call(np.stack([np.eye(2), -np.eye(2)]))
)


def system(d, **options):
    a = invertible(d)
    return Call(a, d.array(a.dtype.name, (*a.shape[:-2], a.shape[-2] + d.rarely(), d.int(1, 3))), **options)


case("linalg.solve")(lambda d: system(d, adjoint=d.flag()))
case("linalg.triangular_solve")(lambda d: system(d, lower=d.flag(), adjoint=d.flag()))
case("linalg.cholesky_solve")(system)
case("linalg.triangular_solve:broadcast")(lambda d: Call(np.eye(3) + 1, d.array("float64", (2, 3, 2))))


@case("linalg.lstsq")
def _lstsq(d):
    a = matrices(d, ["float64"])
    return Call(a, d.array("float64", (*a.shape[:-1], 2)), d.pick(0.0, 0.5), fast=d.flag())


case("linalg.pinv linalg.matrix_rank")(lambda d: Call(d.array("float64", d.shape(2, 3, empty=False))))


# A decomposition is unique only up to the sign or phase of each vector, and the basis that completes it.
def _thin_magnitudes(tf, parts):
    least = tf.reduce_min([tf.shape(part)[-1] for part in parts])
    return [[tf.shape(part), tf.abs(part)[..., :least]] for part in parts]


case("linalg.qr", view=_thin_magnitudes)(lambda d: Call(matrices(d, ["float64", "complex128"]), d.flag()))
case("linalg.svd", view=_thin_magnitudes)(lambda d: Call(matrices(d, ["float64", "complex128"]), d.flag()))
case("linalg.eigh", view=_thin_magnitudes)(lambda d: Call(matrices(d, ["float64"], square=True)))
case("linalg.qr:signs")(lambda d: Call(matrices(d, ["float64"])))
case("linalg.svd:values")(lambda d: Call(matrices(d), compute_uv=False))
case("linalg.eigvalsh")(lambda d: Call(positive_definite(d)))
case("linalg.eigvals", view=lambda tf, values: tf.sort(tf.abs(values)))(lambda d: Call(matrices(d, ["float64"], True)))


def transforms(suffix, rank):
    def lengths(d):
        return d.pick(None, [d.int(1, 8) for _ in range(rank)], np.full(rank, 4, "int32"))

    def shape(d):
        return d.shape(0, 1, empty=False) + tuple(d.int(2, 6) for _ in range(rank))

    case(f"fft{suffix} ifft{suffix}", "signal.")(lambda d: Call(d.array(COMPLEX, shape(d))))
    case(f"signal.rfft{suffix}")(lambda d: Call(d.array(WIDE, shape(d)), lengths(d)))
    case(f"signal.irfft{suffix}")(lambda d: Call(d.array(COMPLEX, shape(d)), lengths(d)))


transforms("", 1)
transforms("2d", 2)
transforms("3d", 3)
case("fftshift ifftshift", "signal.")(lambda d: Call(d.array(WIDE, d.shape(1)), d.pick(None, -1, [0])))


def length(d, low, high):
    return d.pick(d.int(low, high), np.array(d.int(low, high), "int32"))


case("hann_window hamming_window", "signal.")(lambda d: Call(length(d, 1, 9), d.flag(), d.dtype(WIDE)))


@case("signal.frame")
def _frame(d):
    axis, shape = d.pick((-1, (13,)), (-1, (2, 8)), (0, (9, 2)), (1, (2, 3, 2)))
    return Call(d.array(COMMON, shape), length(d, 1, 6), length(d, 1, 4), d.flag(), d.pick(0, 7), axis)


@case("signal.stft")
def _stft(d):
    x = d.array(WIDE, (*d.shape(0, 2, empty=False), d.int(8, 30)))
    return Call(x, length(d, 2, 8), d.int(1, 4), d.pick(None, 16), pad_end=d.flag(), **d.pick({}, {"window_fn": None}))


case("signal.inverse_stft", needs_rank=True)(lambda d: Call(d.array(COMPLEX, (2, 3, 5)), d.int(5, 8), d.int(1, 4)))
case("signal.overlap_and_add", needs_rank=True)(
    lambda d: Call(d.array(COMMON, d.shape(2, 3, empty=False)), d.int(1, 4))
)
case("signal.linear_to_mel_weight_matrix")(lambda d: Call(d.int(1, 20), d.int(9, 65), dtype=d.dtype(WIDE)))
case("signal.mfccs_from_log_mel_spectrograms")(lambda d: Call(d.array(WIDE, d.shape(1, 3, empty=False))))
