"""Random ops share and restart their sequences as TensorFlow's do, also in saved models."""

import numpy as np
import pytest
import tensorflow

import tinflow
from tests.runtime.random_programs import PROGRAMS, run_program

DRAWS = {
    "uniform": lambda tf, seed: tf.random.uniform([5], seed=seed),
    "integers": lambda tf, seed: tf.random.uniform([5], 0, 1000, tf.int64, seed=seed),
    "normal": lambda tf, seed: tf.random.normal([5], seed=seed),
    "truncated_normal": lambda tf, seed: tf.random.truncated_normal([5], seed=seed),
    "shuffle": lambda tf, seed: tf.random.shuffle(tf.range(9), seed=seed),
    "categorical": lambda tf, seed: tf.random.categorical(tf.zeros([1, 50]), 5, seed=seed),
    "dropout": lambda tf, seed: tf.nn.dropout(tf.ones([16]), 0.5, seed=seed),
}


@pytest.mark.parametrize("op_seed", [None, 3])
@pytest.mark.parametrize("name", DRAWS)
@pytest.mark.parametrize("program", PROGRAMS)
def test_sequences(program, name, op_seed):
    actual, expected = (
        run_program(tf, program, lambda tf=tf: DRAWS[name](tf, op_seed)) for tf in (tinflow, tensorflow)
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("op_seed", [None, 3])
def test_tensorflow_runs_and_differentiates_a_saved_recomputed_dropout(op_seed, tmp_path):
    def differentiate(tf):
        x, model = tf.ones([64]), tf.saved_model.load(str(tmp_path))
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = model.block(x)
        return y, tape.gradient(y, x)

    tinflow.random.set_seed(1)
    module = tinflow.Module()
    block = tinflow.recompute_grad(lambda x: tinflow.nn.dropout(x, 0.5, seed=op_seed))
    module.block = tinflow.function(block, [tinflow.TensorSpec([64])])
    tinflow.saved_model.save(module, tmp_path)
    tinflow.random.set_seed(None)
    expected = differentiate(tinflow)[0]
    np.testing.assert_array_equal(differentiate(tensorflow), [expected, expected])
