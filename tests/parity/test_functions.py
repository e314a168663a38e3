"""Functions, control flow and lists give what TensorFlow gives."""

import functools

import numpy as np
import pytest
import tensorflow

import tinflow
from tests.functions.programs import CALLS, MATRIX, Point, plain


def assert_agree(compute):
    ours, theirs = (plain(library, compute(library)) for library in (tinflow, tensorflow))
    tinflow.nest.assert_same_structure(ours, theirs)
    for a, b in zip(tinflow.nest.flatten(ours), tinflow.nest.flatten(theirs), strict=True):
        if b is None or b.dtype == object:
            assert np.array_equal(a, b)
        else:
            np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("traced", [False, True], ids=["eager", "traced"])
@pytest.mark.parametrize(
    ("program", "args"), [pytest.param(p, args, id=p.__name__) for p, args, shared in CALLS if shared]
)
def test_programs(program, args, traced):
    def compute(tf):
        function = functools.partial(program, tf)
        return (tf.function(function) if traced else function)(*map(tf.constant, args))

    assert_agree(compute)


def lists(tf):
    ops, floats = tf.raw_ops, {"element_dtype": tf.float32}
    rows = ops.TensorListFromTensor(tensor=MATRIX, element_shape=[-1])
    sparse = ops.TensorListScatterV2(tensor=MATRIX[:2], indices=[3, 0], element_shape=-1, num_elements=4)
    pushed = ops.TensorListPushBack(input_handle=rows, tensor=MATRIX[0, :2])
    batch = ops.TensorListPushBackBatch(input_handles=tf.stack([rows, sparse]), tensor=MATRIX[:2])
    handles = [
        rows,
        sparse,
        tf.add_n([sparse, sparse]),
        ops.ZerosLike(x=rows),
        tf.gather(batch, 1),
        ops.TensorListPopBack(input_handle=pushed, element_shape=-1, **floats)[0],
        ops.TensorListResize(input_handle=rows, size=6),
        ops.TensorListScatter(tensor=MATRIX[:2], indices=[2, 0], element_shape=[3]),
        ops.TensorListScatterIntoExistingList(input_handle=sparse, tensor=MATRIX[2:], indices=[1, 4]),
        ops.TensorListSetItem(input_handle=rows, index=4, item=MATRIX[1], resize_if_index_out_of_bounds=True),
        ops.TensorListConcatLists(input_a=rows, input_b=rows, **floats),
        ops.TensorListSplit(tensor=MATRIX, element_shape=[-1, 3], lengths=[2, 2]),
    ]
    reserved = ops.TensorListReserve(element_shape=[-1, 2], num_elements=2, **floats)
    return (
        [ops.TensorListStack(input_handle=handle, element_shape=-1, **floats) for handle in handles],
        [ops.TensorListLength(input_handle=handle) for handle in handles],
        [ops.TensorListElementShape(input_handle=handle, shape_type=tf.int64) for handle in (rows, sparse, reserved)],
        ops.TensorListGetItem(input_handle=sparse, index=1, element_shape=-1, **floats),
        ops.TensorListGather(input_handle=sparse, indices=[3, 2], element_shape=-1, **floats),
        list(ops.TensorListConcat(input_handle=pushed, **floats)),
        list(ops.TensorListConcatV2(input_handle=reserved, element_shape=-1, leading_dims=[1, 3], **floats)),
    )


def per_example_gradients(tf):
    weights = tf.Variable(MATRIX[:3])

    def gradient(row):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.nn.softplus(row[None] @ weights) ** 2)
        return Point(loss, tape.gradient(loss, weights))

    return tf.vectorized_map(gradient, tf.constant(MATRIX))


def input_names(tf):
    function = tf.function(lambda x, pair, *args, key=None: x)
    spec = tf.TensorSpec([])
    concrete = function.get_concrete_function(tf.TensorSpec([], name="own"), [spec, spec], spec, key={"a": spec})
    return [tensor.name for tensor in concrete.inputs]


def module_order(tf):
    class HTTPServer2Model(tf.Module):
        pass

    outer, inner = HTTPServer2Model(), tf.Module("inner")
    with outer.name_scope:
        outer.z, outer.a, outer.m = tf.Variable(1, name="z"), inner, {"y": tf.Variable(2), "x": [tf.Variable(3)]}
    inner.v = tf.Variable(4)
    return outer.name, outer.z.name, list(outer.variables)


@pytest.mark.parametrize("compute", [lists, per_example_gradients, input_names, module_order])
def test_others(compute):
    assert_agree(compute)
