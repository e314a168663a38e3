"""Calls of `tf.math`, `tf.bitwise` and `tf.debugging`."""

import numpy as np

from .drawing import ANY, COMMON, COMPLEX, FLOATS, INDICES, INTEGERS, NUMBERS, REALS, WIDE, Call
from .harness import case

SIGNED = [*FLOATS, *COMPLEX, *INDICES, "int8", "int16"]


def elementwise(names, dtypes, count=1, prefix="math.", special=True):
    case(names, prefix)(lambda d: Call(*d.operands(dtypes, count, special)))


elementwise("negative abs sign", SIGNED)
elementwise("square", NUMBERS)
elementwise("sqrt rsqrt exp expm1 log log1p sin cos tan sinh cosh tanh sigmoid reciprocal", [*FLOATS, *COMPLEX])
elementwise("asin acos atan asinh acosh atanh lgamma digamma softplus log_sigmoid", FLOATS)
elementwise("erf erfc", ["float32", "float16", "bfloat16"])
elementwise("erf:double erfc:double", ["float64"], special=False)  # TensorFlow gives NaN for infinity.
elementwise("floor ceil rint is_nan is_inf is_finite reciprocal_no_nan", FLOATS)
elementwise("sqrt:int exp:int floor:int is_nan:int", ["int32", "bool"])
elementwise("erfinv ndtri", WIDE)
elementwise("round", FLOATS + INDICES)
elementwise("real imag conj angle", COMPLEX + WIDE)
elementwise("logical_not", ["bool"])
elementwise("logical_and logical_or logical_xor", ["bool"], 2)
elementwise("add", [*NUMBERS, "string"], 2)
elementwise("subtract multiply divide truediv", NUMBERS, 2)
elementwise("maximum minimum less less_equal greater greater_equal", REALS, 2)
elementwise("equal not_equal", ANY, 2)
elementwise("floordiv floormod", REALS, 2, special=False)
elementwise("floordiv:special floormod:special atan2 nextafter", WIDE, 2)
case("truncatediv truncatemod")(lambda d: Call(d.array(COMMON), d.pick(2, -3)))
elementwise("pow squared_difference", COMMON + COMPLEX, 2, special=False)
elementwise("pow:special divide_no_nan multiply_no_nan xlogy xlog1py xdivy", WIDE, 2)
elementwise("bitwise_and bitwise_or bitwise_xor left_shift right_shift", INTEGERS, 2, "bitwise.")
elementwise("invert", INTEGERS, 1, "bitwise.")
elementwise("complex", WIDE, 2, "")
case("math.polygamma")(lambda d: Call(np.array(d.int(0, 3), "float64"), d.array("float64")))
case("math.zeta")(lambda d: Call(np.array(d.pick(2, 3, 1, 0.5, 2.5), "float64"), d.array("float64")))
case("math.lbeta")(lambda d: Call(abs(d.array(WIDE, d.shape(1)))))
case("math.polyval")(lambda d: Call([1.5, -2.0, 3.0][: d.int(0, 3)], d.array("float32")))
case("math.scalar_mul")(lambda d: Call(2, d.array(COMMON)))
case("math.add:mixed math.multiply:mixed math.less:mixed")(lambda d: Call(d.array(COMMON, (2,)), d.array(COMMON, (2,))))


@case("subtract:python multiply:python divide:python maximum:python pow:python equal:python", "math.")
def _with_python_value(d):
    pair = [d.array(COMMON, d.shape(0, 1)), d.pick(2, 2.5, [1], [1.5])]
    return Call(*pair[:: d.pick(1, -1)])


case("math.add:python")(lambda d: Call(d.array(COMMON, d.shape(0, 1)), d.pick(2, [1])))


@case("math.add_n")
def _add_n(d):
    dtype, shape = d.dtype(COMMON), d.shape()
    return Call([d.array(dtype, d.shape() if d.rarely() else shape) for _ in range(d.int(1, 4))])


def reduction(names, dtypes, special=True):
    @case(names, "math.")
    def _call(d):
        x = d.array(dtypes, special=special)
        return Call(x, d.axes(x.ndim), keepdims=d.flag())


reduction("reduce_sum reduce_prod reduce_mean", NUMBERS, special=False)
reduction("reduce_sum:special reduce_mean:special reduce_logsumexp", WIDE)
reduction("reduce_max reduce_min", REALS)
reduction("reduce_all reduce_any", ["bool"])
reduction("reduce_variance reduce_std reduce_euclidean_norm", WIDE + COMPLEX + ["int32"], special=False)
reduction("count_nonzero", ANY)
case("math.zero_fraction")(lambda d: Call(d.array(COMMON)))


@case("reduce_sum:fed reduce_mean:fed reduce_max:fed", "math.")
def _reduction_over_fed_axis(d):
    x = d.array(COMMON, d.shape(1))
    return Call(x, np.array(d.pick(d.axis(x.ndim), [d.axis(x.ndim)]), d.dtype(INDICES)), keepdims=d.flag())


@case("argmax argmin", "math.")
def _arg(d):
    x = d.array([*COMMON, "bool", "uint8", "float16"], d.shape(1))
    return Call(x, d.pick(None, d.axis(x.ndim)), output_type=d.pick(*INDICES))


def scan(names, dtypes):
    @case(names, "math.")
    def _call(d):
        x = d.array(dtypes, d.pick(d.shape(1), (3, 300)))
        return Call(x, d.axis(x.ndim), exclusive=d.flag(), reverse=d.flag())


scan("cumsum cumprod", [*COMMON, "uint8", "complex128"])
scan("cumulative_logsumexp", WIDE)


@case("math.l2_normalize")
def _l2_normalize(d):
    x = d.array(WIDE + COMPLEX)
    return Call(x, d.axes(x.ndim), epsilon=d.pick(1e-12, 4.0))


@case("math.top_k")
def _top_k(d):
    x = d.array([*COMMON, "uint8", "float16", "uint64"], d.pick(d.shape(1), (3, 200)))
    return Call(x, d.pick(1, d.int(0, x.shape[-1] + 1)), index_type=d.pick(*INDICES))


@case("segment_sum segment_prod segment_max segment_min segment_mean", "math.")
def _segments(d):
    x = d.array(COMMON, d.shape(1))
    ids = d.indices(x.shape[:1], 4)
    return Call(x, ids if d.rarely() else np.sort(ids))


def unsorted(names, dtypes):
    @case(names, "math.unsorted_segment_")
    def _call(d):
        x = d.array(dtypes, d.pick(d.shape(1), (5, 400)))
        # A compiled mean of empty rows never counts the ids, and so cannot meet a wrong one.
        ids = d.indices(x.shape[: d.int(1, x.ndim)], 4, wrong=x.size > 0 or "mean" not in names)
        return Call(x, ids - d.flag(), d.pick(4, np.array(4, "int32")))


unsorted("sum prod max min", COMMON)
unsorted("mean sqrt_n", WIDE)


@case("math.bincount")
def _bincount(d):
    axis = d.pick(None, -1)
    values = d.indices(d.shape(1, 2 if axis else 3), 6, "int32")
    options = d.pick({}, {"weights": d.array(COMMON, values.shape)}, {"binary_output": True}, {"dtype": "float32"})
    return Call(values - d.rarely(), minlength=d.pick(None, 8), maxlength=d.pick(None, 3, 9), axis=axis, **options)


case("math.confusion_matrix")(lambda d: Call(d.indices((5,), 3), d.indices((5,), 3), d.pick(None, 4)))
case("math.invert_permutation")(lambda d: Call(d.rng.permutation(d.int(0, 6)) + d.rarely()))
case("math.is_non_decreasing math.is_strictly_increasing")(lambda d: Call(np.sort(d.array(COMMON, d.shape(1, 2)))))
case("histogram_fixed_width")(lambda d: Call(d.array("float32"), [-1.0, 2.0], d.int(1, 5)))
case("debugging.check_numerics debugging.assert_all_finite")(lambda d: Call(d.array(FLOATS, special=True), "why"))
case("debugging.Assert")(lambda d: Call(d.array("bool", ()), ["because", d.array(COMMON)], summarize=d.pick(None, 1)))
elementwise("equal none_equal less less_equal greater greater_equal", ["int32"], 2, "debugging.assert_", special=False)
elementwise("positive non_negative negative non_positive", COMMON, 1, "debugging.assert_", special=False)
case("debugging.assert_near")(lambda d: Call(*d.operands(WIDE), atol=d.pick(None, 3.0)))
case("debugging.assert_rank debugging.assert_rank_at_least")(lambda d: Call(d.array(COMMON), d.int(0, 2)))
