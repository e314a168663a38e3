"""The host ops that loop natively or share work among threads: their results at any size, and their guards."""

import base64
import os

import numpy as np
import pytest

import tinflow as tf
from tinflow import raw_ops
from tinflow_runtime import compiler, protos
from tinflow_runtime.ops import _boxes, _examples, _hashes, _notation, _rows, _scatter, _strings, _triangles
from tinflow_runtime.ops.threads import in_parts

# By TensorFlow, for the first so many of the bytes 0 to 255, modulo 2 ** 62.
FINGERPRINTS = {
    0: 1936946117179621455,
    3: 1486536572171691162,
    7: 2513219638405408417,
    16: 1080060857502750420,
    32: 1917831512995979081,
    64: 3856493858525203531,
    128: 2037963038260878803,
    201: 3727687189360510633,
}


def strings(*items):
    return np.array(items, object)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.emulated
def test_a_fingerprint_for_each_formula():
    found = raw_ops.StringToHashBucketFast(input=[bytes(range(size)) for size in FINGERPRINTS], num_buckets=2**62)
    assert found.numpy().tolist() == list(FINGERPRINTS.values())


@pytest.mark.parametrize("pad", [False, True])
def test_base64(pad, rng):
    data = [rng.bytes(size) for size in range(20)]
    encoded = raw_ops.EncodeBase64(input=data, pad=pad)
    assert encoded.numpy().tolist() == [base64.urlsafe_b64encode(x).rstrip(b"" if pad else b"=") for x in data]
    assert raw_ops.DecodeBase64(input=encoded).numpy().tolist() == data


def test_numerals_are_rounded_as_python_does(rng):
    values = np.float32(rng.standard_normal(999) * 10.0 ** rng.integers(-8, 15, 999))
    numerals = [b"%f" % value for value in values.tolist()]
    assert raw_ops.AsString(input=values).numpy().tolist() == numerals
    read = raw_ops.StringToNumber(string_tensor=numerals, out_type=tf.float64)
    assert read.numpy().tobytes() == np.array([float(numeral) for numeral in numerals]).tobytes()


@pytest.mark.parametrize("pattern", ["[a-c]", r"\s+", r"\PL", ".", "a+", r"[+-[:alpha:]]"])
def test_a_class_of_characters_is_replaced_as_any_pattern_is(pattern):
    texts = ["", "aab  c,+]", "é aa"]
    plain, grouped = (
        raw_ops.StaticRegexReplace(input=texts, pattern=p, rewrite=r"<\0>") for p in (pattern, f"({pattern})")
    )
    np.testing.assert_array_equal(plain, grouped)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted(dtype, side, rng):
    for size in (1, 2, 7, 64):
        rows, values = (
            np.sort(rng.integers(50, size=(3, size))).astype(dtype),
            rng.integers(52, size=(3, 70)).astype(dtype),
        )
        expected = [row.searchsorted(wanted, side) for row, wanted in zip(rows, values, strict=True)]
        np.testing.assert_array_equal(tf.searchsorted(rows, values, side), expected)


@pytest.mark.parametrize("bounds", [(0, 3), (-3, 3), (2**40, 2**40 + 3)])
def test_rows_are_sorted_whether_or_not_they_fit_a_word(bounds, rng):
    indices = rng.integers(*bounds, (99, 3))
    np.testing.assert_array_equal(_rows.row_order(indices), np.lexsort(indices.T[::-1]))
    np.testing.assert_array_equal(_rows.row_ranks(indices), np.unique(indices, axis=0, return_inverse=True)[1].ravel())


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("shape", [(5, 1), (131, 1), (53, 300)])
@pytest.mark.parametrize(("lower", "adjoint"), [(True, False), (True, True), (False, False), (False, True)])
def test_triangular_solve(dtype, shape, lower, adjoint, rng):
    size = shape[0]
    phase = np.exp(0.3j) if "complex" in dtype else 1
    full = (rng.standard_normal((2, 1, size, size)) / size + np.eye(size)) * phase
    triangle, rhs = (np.tril if lower else np.triu)(full), rng.standard_normal((3, *shape))
    found = tf.linalg.triangular_solve(
        np.where(triangle, full, np.nan).astype(dtype), rhs.astype(dtype), lower, adjoint
    )
    np.testing.assert_allclose((triangle.conj().mT if adjoint else triangle) @ found.numpy(), [rhs] * 2, atol=1e-4)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int8", "int32", "int64"])
@pytest.mark.parametrize("ufunc", [np.add, np.subtract, np.maximum])
@pytest.mark.parametrize("width", [3, 300])
def test_rows_are_combined_in_turn(dtype, ufunc, width, rng):
    target, updates = rng.integers(9, size=(2, 9, width)).astype(tf.as_dtype(dtype).as_numpy_dtype)
    rows, expected = rng.integers(9, size=9), target.copy()
    ufunc.at(expected, rows, updates)
    _scatter.combine(ufunc, target, rows, updates)
    np.testing.assert_array_equal(target, expected)


def test_a_damaged_example_is_read_as_protobuf_does_or_refused(rng):
    kinds = dict(zip("abc", _examples.KINDS, strict=True))
    values = [b"xy", b""], [1.5, 2], [-1, 300]
    example = protos.Example()
    for (name, kind), items in zip(kinds.items(), values, strict=True):
        getattr(example.features.feature[name], kind).value.extend(items)
    whole, agreed = example.SerializeToString(deterministic=True), 0
    # Concatenated messages merge. The second of these has its numbers unpacked.
    damaged = [whole * 2, whole + bytes.fromhex("0a0d0a0b0a016312061a0408070809")]
    damaged += [whole[:size] for size in range(len(whole))]
    damaged += [whole[:place] + rng.bytes(1) + whole[place + 1 :] for place in [*range(len(whole))] * 30]
    for number, data in enumerate(damaged):
        try:
            found = _examples.Features(strings(data), [b"a", b"b", b"c"])
            columns = [found.column(name.encode(), kind)[0] for name, kind in kinds.items()]
            theirs = protos.Example.FromString(data).features.feature
        except (ValueError, TypeError, protos.DecodeError):
            assert number > 1
            continue
        # Protobuf drops a whole entry that has a field that it does not know.
        for (name, kind), column in zip(kinds.items(), columns, strict=True):
            if name in theirs:
                np.testing.assert_equal(column.tolist(), getattr(theirs[name], kind).value[:])
                agreed += 1
    assert agreed > 1000


def test_results_do_not_depend_on_the_number_of_threads(rng):
    signals, matrices = rng.standard_normal((1, 301, 1000), np.float32), rng.standard_normal((2, 201, 5, 4))
    results = []
    try:
        for count in (1, 3):
            compiler.set_threads(count)
            spectrum = tf.signal.rfft2d(signals)
            results.append([spectrum, tf.signal.irfft2d(spectrum), *tf.linalg.svd(matrices)])
    finally:
        compiler.set_threads(0)
    np.testing.assert_equal(*([x.numpy() for x in result] for result in results))
    spectrum, restored, s, u, v = (x.numpy() for x in results[1])
    np.testing.assert_allclose(spectrum, np.fft.rfft2(signals.astype(float)), atol=0.01)
    np.testing.assert_allclose(restored, signals, atol=1e-4)
    np.testing.assert_allclose(u * s[..., None, :] @ v.mT, matrices, atol=1e-12)


def test_an_error_in_any_part_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        in_parts(lambda part: 1 / (part.start - 5), 8, 1e9)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_share_work():
    starts = in_parts(lambda part: part.start, 8, 1e9)
    if not (child := os.fork()):
        os._exit(in_parts(lambda part: part.start, 8, 1e9) != starts)
    assert (starts, os.waitpid(child, 0)[1]) == ([*range(8)], 0)


@pytest.mark.parametrize(
    "call",
    [
        lambda: _strings.lengths(strings(b"a", None)),
        lambda: _strings.substrings(strings(b"a"), [0, 0], [1, 1], False),
        lambda: _strings.substrings(strings(b"a"), -(2**63), 1, True),
        lambda: _strings.concatenated(strings(b"a"), -1, False),
        lambda: _strings.concatenated(strings(*[b"a"] * 4), 2**62, False),
        lambda: _strings.Grams(strings(b"a"), strings(b"", b"", b"")).of_rows([0, 2], (1,), 0, False),
        lambda: _hashes.hashed(strings("text"), _hashes.FARM),
        lambda: _notation.fields(strings(b'"a""'), ord(","), True, 1, (), b""),
        lambda: _notation.fields(strings(b"a,b,c"), ord(","), True, 2, (), b""),
        lambda: _notation.from_base64(strings(b"====")),
        lambda: _rows.row_splits([2**62, 2**62]),
        lambda: _rows.row_lengths([], 0),
        lambda: _rows.ranges([1, 2], [1, 2, 3]),
        lambda: _rows.places([1, -1]),
        lambda: _rows.places([1, 1], [[0]]),
        lambda: _rows.positions([[0, 5]], [9, 5]),
        lambda: _rows.copy_runs(np.empty(3), [2], np.empty(3), [0], [2]),
        lambda: _rows.copy_runs(np.empty(3), [0], np.empty(3), [2**63 - 1], [2]),
        lambda: _rows.copy_runs(np.empty((3, 2)), [0], np.empty((3, 4)), [0], [1]),
        lambda: _rows.copy_runs(None, [], np.empty(3), [], []),
        lambda: _rows.bounds(np.ones((1, 2)), np.ones((2, 2)), False),
        lambda: _scatter.combine(np.add, np.ones((2, 3)), [0], np.ones((1, 2))),
        lambda: _scatter.combine(np.add, np.ones((2, 3)), [-1], np.ones((1, 3))),
        lambda: _boxes.select(np.ones((2, 4)), True, np.ones(3), 9, 0.5, 0),
        lambda: _triangles.substitute(np.ones((1, 2, 2)), np.ones((1, 3, 1)), True),
        lambda: _triangles.substitute(np.ones((1, 2, 2), np.float32), np.ones((1, 2, 1)), True),
    ],
)
def test_a_native_loop_checks_its_own_inputs(call):
    with pytest.raises((ValueError, TypeError, OverflowError, IndexError)):
        call()


@pytest.mark.parametrize("size", [0, 1, 5, 67, 256, 257])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-13)])
def test_cholesky_reads_the_lower_triangle_and_spoils_only_an_indefinite_matrix(size, dtype, tolerance):
    roots = np.random.default_rng(0).normal(size=(2, 2, size, size))
    matrices = roots @ roots.mT / max(size, 1) + np.eye(size)
    expected = np.linalg.cholesky(matrices)
    matrices[1, 0, -1:, -1:], expected[1, 0] = -1, np.tril(np.full((size, size), np.nan))
    got = tf.linalg.cholesky((np.tril(matrices) + np.triu(roots, 1)).astype(dtype)).numpy()
    np.testing.assert_allclose(got, expected, atol=tolerance)
