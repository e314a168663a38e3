"""Seeded random ops, optimizer steps and lookup tables go through the same states as TensorFlow's."""

import numpy as np
import pytest
import tensorflow

import tinflow
from tinflow_runtime.core import OPS

from .harness import assert_same

DRAWS = {
    "uniform": lambda tf, **seed: tf.random.uniform([5], -1, 2, **seed),
    "integers": lambda tf, **seed: tf.random.uniform([2, 3], 3, 1000, tf.int64, **seed),
    "normal": lambda tf, **seed: tf.random.normal([7], 1, 2, tf.float64, **seed),
    "truncated_normal": lambda tf, **seed: tf.random.truncated_normal([99], **seed),
    "many_truncated": lambda tf, **seed: tf.random.truncated_normal([3, 667], **seed),
    "many_truncated_doubles": lambda tf, **seed: tf.random.truncated_normal([2001], dtype=tf.float64, **seed),
    "long_shuffle": lambda tf, **seed: tf.random.shuffle([str(number) for number in range(1500)], **seed),
    "many_classes": lambda tf, **seed: tf.random.categorical(np.sin(np.arange(2100.0)).reshape(3, -1), 40, **seed),
    "shuffle": lambda tf, **seed: tf.random.shuffle(tf.range(10), **seed),
    "categorical": lambda tf, **seed: tf.random.categorical([[0.0, 1.0, -1.0], [2.0, 2.0, 0.0]], 9, **seed),
    "dropout": lambda tf, **seed: tf.nn.dropout(tf.ones([4, 9]), 0.3, **seed),
    "shared_dropout": lambda tf, **seed: tf.nn.dropout(tf.ones([9, 4]), tf.constant(0.5), [9, 1], **seed),
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("global_seed", "op_seed"), [(5, None), (5, 8), (None, 8), (0, 0)])
@pytest.mark.parametrize("name", DRAWS)
def test_seeded_sequence(name, global_seed, op_seed, compiled):
    def sequence(tf):
        def draw():
            return DRAWS[name](tf, seed=op_seed)

        tf.random.set_seed(global_seed)
        function = tf.function(draw, autograph=False) if compiled else draw
        results = [function() for _ in range(3)]
        tf.random.set_seed(global_seed)
        results.append(function())
        tf.random.set_seed(None)
        return results

    assert_same(sequence(tinflow), sequence(tensorflow))


@pytest.mark.parametrize("flag", [False, True])
@pytest.mark.parametrize("name", [name for name in OPS if name.startswith(("ResourceApply", "ResourceSparseApply"))])
def test_optimizer_step(name, flag):
    def steps(tf):
        rng, variables, arguments = np.random.default_rng(0), [], dict.fromkeys(OPS[name].prepare().defaults, flag)
        for parameter in OPS[name].signature.inputs:
            if parameter.dtype is tinflow.resource:
                variables.append(tf.Variable(rng.uniform(0.5, 1, (4, 3)) + (parameter.name == "ms")))
                arguments[parameter.name] = variables[-1].handle
            elif parameter.name in ("grad", "delta"):
                arguments[parameter.name] = rng.normal(size=(2 if "Sparse" in name else 4, 3))
            else:
                special = {"indices": np.array([3, 1]), "lr_power": np.float64(-0.4), "global_step": np.int64(3)}
                arguments[parameter.name] = special.get(parameter.name, np.float64(rng.uniform(0.1, 0.9)))
        for _ in range(2):
            getattr(tf.raw_ops, name)(**arguments)
        return [variable.read_value() for variable in variables]

    assert_same(steps(tinflow), steps(tensorflow))


def _filled_from_file(tf, path, key_dtype, value_dtype, keys, default, **options):
    table = tf.raw_ops.AnonymousHashTable(key_dtype=key_dtype, value_dtype=value_dtype)
    tf.raw_ops.InitializeTableFromTextFileV2(table_handle=table, filename=str(path), **options)
    default = tf.constant(default, value_dtype)
    found = tf.raw_ops.LookupTableFindV2(table_handle=table, keys=tf.constant(keys, key_dtype), default_value=default)
    return [found, tf.raw_ops.LookupTableSizeV2(table_handle=table)]


@pytest.mark.parametrize("text", [b"a\t5\nb c\t-6\n", b"a\t5\r\nb c\t-6", b"a\t5\n\nb\t1\n", b"a\t5\na\t6\n", b"a\n"])
@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        (("string", "int64", ["a", "b c", "a\t5"], -1), {"key_index": 0, "value_index": 1}),
        (("string", "int64", ["a", "a\t5"], -1), {"key_index": -2, "value_index": -1, "offset": 3}),
        (("int64", "string", [[0, 1, 2]], "?"), {"key_index": -1, "value_index": 0, "vocab_size": 1}),
        (("int64", "string", [0], "?"), {"key_index": -1, "value_index": -2, "vocab_size": 9}),
    ],
)
def test_table_from_file(text, arguments, options, tmp_path):
    path = tmp_path / "vocabulary.txt"
    path.write_bytes(text)
    try:
        expected = _filled_from_file(tensorflow, path, *arguments, **options)
    except tensorflow.errors.OpError as error:
        with pytest.raises(getattr(tinflow.errors, type(error).__name__)):
            _filled_from_file(tinflow, path, *arguments, **options)
    else:
        assert_same(_filled_from_file(tinflow, path, *arguments, **options), expected)


def test_mutable_table():
    def history(tf):
        ops, keys = tf.raw_ops, tf.constant(["a", "b", "c"])
        table = ops.AnonymousMutableHashTableOfTensors(key_dtype=tf.string, value_dtype=tf.float32, value_shape=[2])
        ops.LookupTableInsertV2(table_handle=table, keys=keys[:2], values=[[1.0, 2.0], [3.0, 4.0]])
        ops.LookupTableRemoveV2(table_handle=table, keys=["a", "z"])
        yield ops.LookupTableFindV2(table_handle=table, keys=keys, default_value=[0.0, -1.0])
        yield ops.LookupTableFindV2(table_handle=table, keys=keys, default_value=tf.eye(3, 2))
        ops.LookupTableImportV2(table_handle=table, keys=keys[2:], values=[[5.0, 6.0]])
        yield ops.LookupTableExportV2(table_handle=table, Tkeys=tf.string, Tvalues=tf.float32)

    assert_same(list(history(tinflow)), list(history(tensorflow)))
