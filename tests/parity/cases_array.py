"""Calls of the functions that make, rearrange, index and sort tensors."""

import numpy as np

from .drawing import ANY, COMMON, COMPLEX, INDICES, INTEGERS, NUMBERS, WIDE, Call
from .harness import case

LITERALS = [1, 2.5, True, "é", b"\xff", 1j, [], [[]], [1, 2.5], [[1, 2], [3, 4]], [[1], [2, 3]], 2**40, [1, 2**40],
            (1.0, 2.0), [True, False], ["a", "b"], None, np.float64(2), np.int8(3), [np.float64(1), 2.0],
            range(3)]  # fmt: skip


def fed(d, value):
    """A small integer argument, either as it is or as a tensor whose value a trace cannot see."""
    return d.pick(value, value, np.array(value, "int32"))


case("constant")(lambda d: Call(d.pick(*LITERALS), d.pick(None, None, *COMMON, "complex64", "bool")))
case("constant:shape")(lambda d: Call(d.pick(1, [2.5], [1, 2, 3, 4], "a"), shape=d.pick([2, 2], [], [4], [0])))
case("convert_to_tensor")(lambda d: Call(d.pick(*LITERALS), dtype_hint=d.pick(None, "float64", "int64")))
case("convert_to_tensor:tensors")(lambda d: Call([d.array("float32", ()), d.pick(1, 2.5)], d.pick(None, "float32")))
case("cast")(lambda d: Call(np.abs(d.array([*NUMBERS, "bool"]))[...], d.dtype([*NUMBERS, "bool"])))
case("cast:signed")(lambda d: Call(d.array(WIDE + INTEGERS + COMPLEX), d.dtype([*COMMON, "int8", *COMPLEX])))
case("saturate_cast")(lambda d: Call(d.array(COMMON, (4,)) * 1000, d.dtype(["int8", "uint8", "int16", "float16"])))
case("bitcast")(lambda d: Call(d.array(INTEGERS, (*d.shape(0, 2), d.pick(2, 4))), d.dtype(INTEGERS)))
case("zeros")(lambda d: Call(fed(d, list(d.shape())), d.dtype(ANY)))
case("ones")(lambda d: Call(d.pick(fed(d, list(d.shape())), 3, [-1]), d.dtype([*COMMON, "bool", "complex64"])))
case("fill")(lambda d: Call(fed(d, list(d.shape())), d.pick(d.array(ANY, ()), 1, 2.5, "a", [1, 2])))
case("zeros_like ones_like")(lambda d: Call(d.array([*COMMON, "bool"]), d.pick(None, "float16", "bool")))
case("shape size")(lambda d: Call(d.array(ANY), d.pick(None, d.dtype(INDICES))))
case("rank identity")(lambda d: Call(d.array(ANY)))
case("identity_n")(lambda d: Call([d.array(ANY), d.array(ANY)]))
case("shape_n")(lambda d: Call([d.array("int32"), d.array("int32")]))
case("broadcast_dynamic_shape")(lambda d: Call(*[np.array(x.shape, "int32") for x in d.operands(["bool"])]))
case("unravel_index")(lambda d: Call(d.indices(d.shape(0, 1, empty=False), 12, "int32"), [3, 4]))
case("stop_gradient")(lambda d: Call(d.array(COMMON)))


@case("eye")
def _eye(d):
    return Call(fed(d, d.int(0, 3)), d.pick(None, 2), d.pick(None, [2], [1, 2]), d.dtype([*COMMON, "bool"]))


@case("range")
def _range(d):
    bounds = d.pick([5], [2, 9], [9, 2, -3], [0, 1, 0.1], [0.5, 3], [3, 1], [1, 2, 0], [0], [-1, 1, 0.25])
    return Call(*[d.pick(x, np.array(x, d.dtype(WIDE if x % 1 else COMMON))) for x in bounds])


case("range:dtype")(lambda d: Call(d.int(0, 5), dtype=d.dtype(COMMON)))


@case("linspace")
def _linspace(d):
    start, stop = d.operands([*WIDE, "int32"])
    return Call(start, stop, fed(d, d.int(1, 5)), axis=d.pick(0, -1))


@case("one_hot")
def _one_hot(d):
    indices = d.array(["int32", "int64", "uint8"], d.shape(0, 2))
    values = d.pick({}, {"dtype": "int32"}, {"on_value": 5}, {"on_value": "a", "off_value": "b"},
                    {"on_value": 2, "dtype": "float64"}, {"on_value": 1, "off_value": 0.5})  # fmt: skip
    return Call(indices, fed(d, d.int(0, 4)), axis=d.pick(None, d.int(-1, indices.ndim)), **values)


@case("meshgrid")
def _meshgrid(d):
    return Call(*[d.array("float32", d.shape(1, 1)) for _ in range(d.int(1, 3))], indexing=d.pick("xy", "ij"))


case("sequence_mask")(lambda d: Call(d.indices(d.shape(0, 2), 5), d.pick(None, fed(d, 3)), d.pick("bool", "float32")))


@case("ensure_shape")
def _ensure_shape(d):
    x = d.array(ANY)
    return Call(x, d.pick([d.pick(size, None) for size in x.shape], None, list(d.shape())))


@case("reshape")
def _reshape(d):
    x = d.array(ANY, d.shape(empty=False))
    shape = d.pick([-1], list(x.shape[::-1]), [1, -1, *x.shape[:1]], [7, 1], [-1, -1], [])
    # TensorFlow infers the one size of a fed vector from the input; tinflow waits to see and check it.
    return Call(x, shape if len(shape) == 1 else fed(d, shape))


@case("transpose")
def _transpose(d):
    x = d.array(ANY)
    return Call(x, d.pick(None, fed(d, d.rng.permutation(x.ndim).tolist())), conjugate=d.flag())


@case("expand_dims")
def _expand_dims(d):
    x = d.array(ANY)
    return Call(x, fed(d, d.axis(x.ndim + 1)))


@case("squeeze")
def _squeeze(d):
    x = d.array(ANY, tuple(d.pick(1, 1, 2) for _ in range(d.int(0, 3))))
    return Call(x, d.axes(x.ndim))


@case("broadcast_to")
def _broadcast_to(d):
    shape = d.shape()
    return Call(d.array(ANY, d.shape() if d.rarely() else d.broadcastable(shape)), fed(d, list(shape)))


@case("concat")
def _concat(d):
    dtype, shape = d.dtype(ANY), list(d.shape(1))
    axis, parts = d.axis(len(shape), wrong=False), []
    for _ in range(d.int(1, 3)):
        shape[axis] = d.int(0, 3)
        parts.append(d.array(dtype, d.shape(1, empty=False) if d.rarely() else tuple(shape)))
    return Call(parts, fed(d, axis))


@case("stack")
def _stack(d):
    dtype, shape = d.dtype(ANY), d.shape()
    return Call(
        [d.array(dtype, d.shape() if d.rarely() else shape) for _ in range(d.int(1, 3))], d.axis(len(shape) + 1)
    )


@case("unstack")
def _unstack(d):
    x = d.array(ANY, d.shape(1))
    axis = d.axis(x.ndim, wrong=False)
    return Call(x, d.pick(None, x.shape[axis]), axis)


@case("split")
def _split(d):
    x = d.array(ANY, (d.pick(6, 4), *d.shape(0, 2)))
    return Call(x, d.pick(1, 2, 3, [1, -1], [2, 0, 2], np.array([3, 3], "int32")), fed(d, d.pick(0, -x.ndim)))


@case("slice")
def _slice(d):
    x = d.array(ANY, d.shape(1))
    begin = [d.int(0, size) for size in x.shape]
    size = [d.int(-1, size - start + d.rarely()) for size, start in zip(x.shape, begin, strict=True)]
    return Call(x, fed(d, begin), fed(d, size))


@case("strided_slice")
def _strided_slice(d):
    x = d.array(ANY, d.shape(1))
    count = d.int(1, x.ndim)
    begin, end = ([d.int(-4, 4) for _ in range(count)] for _ in range(2))
    masks = {f"{name}_mask": d.int(0, 2**count - 1) for name in ("begin", "end", d.pick("new_axis", "begin"))}
    strides = d.pick(None, [d.pick(1, 2, -1, -2) for _ in range(count)])
    return Call(x, begin, end, strides, ellipsis_mask=d.pick(0, 1), **masks)


@case("Tensor.__getitem__")
def _index(d):
    x = d.array(ANY, d.shape(1))
    items = [
        0,
        -1,
        2,
        None,
        ...,
        slice(None),
        slice(1, None),
        slice(None, None, -1),
        slice(-2, 9, 2),
        np.array(1, "int32"),
    ]
    return Call(x, d.pick(tuple(d.pick(*items) for _ in range(d.int(1, 3))), d.array("bool", x.shape[:1])))


@case("tile")
def _tile(d):
    x = d.array(ANY)
    return Call(x, fed(d, [d.int(0, 3) for _ in range(x.ndim + d.rarely())]))


@case("repeat")
def _repeat(d):
    x = d.array(ANY, d.shape(1, empty=False))
    axis = d.pick(None, d.axis(x.ndim, wrong=False))
    each = d.indices((x.size if axis is None else x.shape[axis],), 3).tolist()
    return Call(x, fed(d, d.pick(2, [3], each, 0)), axis)


@case("pad")
def _pad(d):
    x = d.array(COMMON, d.shape(1, empty=False))
    paddings = fed(d, [[d.int(0, 2), d.int(0, 2)] for _ in x.shape])
    return Call(x, paddings, d.pick("CONSTANT", "reflect", "SYMMETRIC"), d.pick(0, 3))


@case("reverse")
def _reverse(d):
    x = d.array(ANY)
    return Call(x, fed(d, [axis - x.ndim * d.flag() for axis in range(x.ndim) if d.flag()]))


@case("roll")
def _roll(d):
    x = d.array(ANY, d.shape(1))
    shift, axis = d.pick((d.int(-7, 7), d.axis(x.ndim)), ([1, -3], [d.axis(x.ndim), d.axis(x.ndim)]))
    return Call(x, fed(d, shift), axis)


@case("reverse_sequence")
def _reverse_sequence(d):
    x = d.array(COMMON, d.shape(2, 4, empty=False))
    batch, sequence = d.rng.permutation(x.ndim)[:2].tolist()
    return Call(x, d.indices((x.shape[batch],), x.shape[sequence] + 1), sequence, batch)


@case("space_to_batch_nd")
def _space_to_batch(d):
    block = [d.int(1, 3) for _ in range(d.int(1, 2))]
    x = d.array(COMMON, (2, *(d.int(1, 5) for _ in block), *d.shape(0, 2, empty=False)))
    return Call(
        x, block, fed(d, [[1, -(size + 1) % n + d.rarely()] for size, n in zip(x.shape[1:], block, strict=False)])
    )


@case("batch_to_space")
def _batch_to_space(d):
    x = d.array(COMMON, (d.pick(12, 24), 2, 3, *d.shape(0, 1, empty=False)))
    block = d.pick([2, 3], 2, [4], [5])
    return Call(x, block, fed(d, [[d.int(0, 1), d.int(0, 2)] for _ in range(2 if block == 2 else len(block))]))


@case("gather")
def _gather(d):
    x = d.array(ANY, d.shape(1, 4, empty=False))
    axis = d.int(0, x.ndim - 1)
    batch = d.int(0, axis)
    indices = d.indices(x.shape[:batch] + d.shape(0, 2), x.shape[axis])
    return Call(x, indices, axis=d.pick(axis, axis - x.ndim), batch_dims=batch)


def coordinates(d, outer, sizes):
    dtype = d.dtype(INDICES)
    return np.stack([d.indices(outer, size, dtype) for size in sizes], -1)


@case("gather_nd")
def _gather_nd(d):
    x = d.array(ANY, d.shape(1, 4, empty=False))
    batch = d.int(0, x.ndim - 1)
    indices = coordinates(d, x.shape[:batch] + d.shape(0, 2), x.shape[batch : d.int(batch + 1, x.ndim)])
    return Call(x, indices, batch, bad_indices_policy=d.pick("", "IGNORE"))


def scatter_inputs(d):
    x = d.array(COMMON, d.shape(1, empty=False))
    depth, outer = d.int(1, x.ndim), d.shape(1, 2)
    updates = d.array(x.dtype.name, outer + tuple(size + d.rarely() for size in x.shape[depth:]))
    return x, coordinates(d, outer, x.shape[:depth]), updates


case("update add sub min max", "tensor_scatter_nd_")(lambda d: Call(*scatter_inputs(d)))


@case("scatter_nd")
def _scatter_nd(d):
    x, indices, updates = scatter_inputs(d)
    return Call(indices, updates, d.pick(list(x.shape), np.array(x.shape, indices.dtype)), d.pick("", "IGNORE"))


@case("boolean_mask")
def _boolean_mask(d):
    x = d.array(ANY, d.shape(1))
    axis = d.int(0, x.ndim - 1)
    return Call(x, d.array("bool", x.shape[axis : d.int(axis + 1, x.ndim)]), axis or None)


@case("where")
def _where(d):
    x, y = d.operands(ANY)
    return Call(d.array("bool", d.broadcastable(x.shape)), x, y)


case("where:python")(lambda d: Call(d.array("bool", (2,)), *[d.pick(1, 0.5, d.array(WIDE, (2,))) for _ in range(2)]))
case("where:coordinates")(lambda d: Call(d.array(["bool", *COMMON], d.shape(1))))


@case("unique unique_with_counts")
def _unique(d):
    x = d.array([*COMMON, "string", "uint8", "bool"], d.pick(d.shape(1, 1), (400,), (2, 2)), special=True)
    return Call(x, d.pick(*INDICES))


def sortable(d):
    x = d.array([*COMMON, "uint8", "float16"], d.pick(d.shape(1), (2, 300)))
    return Call(x, d.axis(x.ndim, wrong=False), d.pick("ASCENDING", "DESCENDING"))


case("sort argsort")(sortable)


@case("searchsorted")
def _searchsorted(d):
    rows = np.sort(d.array(COMMON, d.pick(d.shape(1, empty=False), (20, 7))))
    return Call(rows, d.array(rows.dtype.name, (*rows.shape[:-1], 4)), d.pick("left", "right"), d.pick(*INDICES))


@case("dynamic_partition")
def _dynamic_partition(d):
    x = d.array(ANY)
    return Call(x, d.indices(x.shape[: d.int(0, x.ndim)], 3, "int32"), 3)


@case("dynamic_stitch")
def _dynamic_stitch(d):
    dtype, row, order = d.dtype(COMMON), d.shape(0, 2, empty=False), d.rng.permutation(6).astype("int32")
    indices = [order[:4].reshape(2, 2), order[3:], order[0, ...]]
    return Call(indices, [d.array(dtype, part.shape + row) for part in indices])


@case("clip_by_value")
def _clip_by_value(d):
    x = d.array(COMMON, special=True)
    return Call(x, d.pick(-1, d.array(x.dtype.name, d.broadcastable(x.shape))), 2)


@case("clip_by_norm")
def _clip_by_norm(d):
    x = d.array(WIDE)
    return Call(x * (not d.rarely()), d.pick(1.0, 100, 0.5), d.axes(x.ndim))


def gradient_list(d):
    dtype = d.dtype(WIDE)
    return [d.array(dtype, special=d.rarely()), None, d.array(dtype)]


case("clip_by_global_norm")(lambda d: Call(gradient_list(d), d.pick(1.0, 100.0)))
case("linalg.global_norm")(lambda d: Call(gradient_list(d)))
