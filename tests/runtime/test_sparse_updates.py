"""The sparse optimizer ops apply their rule once for each index, in order, or not at all."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinflow as tf
from tests.formats.graphs import GraphText
from tinflow_runtime.core import OPS

SPARSE_OPS = [name for name in OPS if name.startswith("ResourceSparseApply")]


def make_arguments(tf, name, shape, dtype=np.float64, flag=False):
    """Returns an op's variables, and its arguments other than `grad` and `indices`."""
    rng, variables, arguments = np.random.default_rng(0), [], dict.fromkeys(OPS[name].prepare().defaults, flag)
    special_values = {"lr_power": dtype(-0.4), "global_step": np.int64(3)}
    for parameter in OPS[name].signature.inputs:
        if parameter.dtype == "resource":
            variables.append(tf.Variable((rng.uniform(0.5, 1, shape) + (parameter.name == "ms")).astype(dtype)))
            arguments[parameter.name] = variables[-1].handle
        elif parameter.name not in ("grad", "indices"):
            arguments[parameter.name] = special_values.get(parameter.name, dtype(rng.uniform(0.1, 0.9)))
    return variables, arguments


@pytest.mark.parametrize("shape", [(4,), (4, 2, 3), (4, 0)])
@pytest.mark.parametrize("name", SPARSE_OPS)
def test_repeated_indices_equal_one_call_for_each(name, shape):
    indices = np.array([3, 1, 3, 3, 0, 1])
    gradient, op = np.random.default_rng(1).normal(size=(6, *shape[1:])), getattr(tf.raw_ops, name)
    actual, arguments = make_arguments(tf, name, shape)
    op(grad=gradient, indices=indices, **arguments)
    expected, arguments = make_arguments(tf, name, shape)
    for step in range(6):
        op(grad=gradient[step : step + 1], indices=indices[step : step + 1], **arguments)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


def apply_adagrad(table, totals, gradient, indices):
    tf.raw_ops.ResourceSparseApplyAdagrad(var=table.handle, accum=totals.handle, lr=0.5, grad=gradient, indices=indices)


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
@pytest.mark.parametrize(("indices", "expected"), [([1, 0], [[0.5, 0.5], [16, 9]]), ([1, 1], [[1, 0.1], [0, 25]])])
def test_adagrad_values(wrap, indices, expected):
    table, totals = tf.Variable([1.0, 1.0]), tf.Variable([0.0, 0.0])
    wrap(apply_adagrad)(table, totals, tf.constant([3.0, 4.0]), tf.constant(indices))
    np.testing.assert_allclose([table, totals], expected, rtol=1e-6)


def test_many_equal_indices():
    table, totals = tf.Variable([1.0, 1.0]), tf.Variable([0.0, 0.0])
    apply_adagrad(table, totals, tf.ones([5000]), tf.ones([5000], tf.int64))
    np.testing.assert_allclose([table, totals], [[1, 1 - np.sum(0.5 / np.sqrt(np.arange(1, 5001)))], [0, 5000]], 1e-4)


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
@pytest.mark.parametrize(
    ("slot_size", "gradient", "indices", "message"),
    [
        (2, [1.0, 1.0, 1.0], [0, 0, 2], r"indices\[2\] = 2 is not in \[0, 2\)"),
        (2, [1.0, 1.0], [0, -1], r"indices\[1\] = -1"),
        (2, [1.0], [0, 1], r"grad must have the shape \(2,\), got \(1,\)"),
        (2, [[1.0]], [[0]], "indices rank 1"),
        (1, [1.0], [0], r"must be float32 of shape \(2,\), got float32 of shape \(1,\)"),
    ],
)
def test_invalid_inputs_change_nothing(wrap, slot_size, gradient, indices, message):
    table, totals = tf.Variable([1.0, 1.0]), tf.Variable([1.0] * slot_size)
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        wrap(apply_adagrad)(table, totals, tf.constant(gradient), tf.constant(indices))
    assert {*table.numpy(), *totals.numpy()} == {1}


def test_concurrent_updates_are_all_applied():
    table, totals = tf.Variable([1.0, 1.0]), tf.Variable([0.0, 0.0])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: apply_adagrad(table, totals, [1.0] * 3, [0, 1, 1]), range(200)))
    np.testing.assert_array_equal(totals, [200, 400])


def test_reference_variables_accept_repeated_indices():
    g = GraphText()
    for name, value in (("table", 1.0), ("totals", 0.0)):
        g.add(name, "VariableV2", dtype=tf.float32, shape=tf.TensorShape([2]))
        g.add(f"initialize_{name}", "Assign", name, g.const(f"initial_{name}", [value] * 2))
    inputs = g.const("lr", 0.5), g.const("grad", [3.0, 4.0]), g.const("indices", [1, 1])
    g.add("update", "SparseApplyAdagrad", "table", "totals", *inputs)
    session = g.session()
    session.run(["initialize_table", "initialize_totals"])
    np.testing.assert_allclose(session.run("update:0"), [1, 0.1], rtol=1e-6)
