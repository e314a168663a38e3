"""Gradients and training against TensorFlow's."""

import keras
import numpy as np
import pytest
import tensorflow

import tinflow
from examples import transformer
from tests.gradients.cases import CASES
from tests.gradients.kinks import DEPARTING, SHARED, gradients
from tests.gradients.probes import Probe, inner, numbers

#: On some case of these ops TensorFlow's gradient differs, and the test confirms that it fails finite differences.
#: Most forget a conjugate, or a gradient that arrives at a second output.
WRONG_THERE = """BlockLSTM BlockLSTMV2 Cumprod EuclideanNorm FusedBatchNormGrad FusedBatchNormGradV2
FusedBatchNormGradV3 ImageProjectiveTransformV2 LogMatrixDeterminant MatrixDeterminant MatrixDiagV2 MatrixSolveLs
MulNoNan SquaredDifference Svd TensorListGather TensorListScatter Xdivy Xlog1py Xlogy"""
#: Only their first output is meant to be differentiated.
WITH_AUXILIARIES = {"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", "SoftmaxCrossEntropyWithLogits"}


@pytest.mark.parametrize("name", SHARED)
def test_kinks_and_ties(name):
    function, arguments, _ = SHARED[name]
    np.testing.assert_allclose(*[gradients(tf, function, arguments) for tf in (tinflow, tensorflow)], rtol=1e-7)


@pytest.mark.parametrize("name", DEPARTING)
def test_the_departures_are_real(name):
    function, arguments, expected = DEPARTING[name]
    assert not np.allclose(gradients(tensorflow, function, arguments), expected)


def pulled_back(tf, function, probe):
    xs = [tf.constant(x) for x in probe.inputs]
    with tf.GradientTape() as tape:
        tape.watch(xs)
        ys = function(*xs)
    found = tape.gradient(ys, xs, [tf.constant(weight) for weight in probe.weights])
    return [g if g is None else np.asarray(tf.convert_to_tensor(g)) for g in found]


def in_tensorflow(concrete):
    """The graph of one of our functions, as TensorFlow imports and differentiates it."""
    graph = tensorflow.compat.v1.GraphDef.FromString(concrete.graph.as_graph_def().SerializeToString())
    wrapped = tensorflow.compat.v1.wrap_function(lambda: tensorflow.import_graph_def(graph, name=""), [])
    return wrapped.prune([x.name for x in concrete.inputs], [y.name for y in concrete.outputs])


def in_both(case, inputs):
    def function(*xs):
        return numbers(case.function(*xs))[: 1 if case.op in WITH_AUXILIARIES else None]

    probe = Probe(function, inputs)
    concrete = tinflow.function(function, autograph=False).get_concrete_function(*probe.tensors())
    ours = pulled_back(tinflow, function, probe)
    try:
        return probe, ours, pulled_back(tensorflow, in_tensorflow(concrete), probe)
    except (
        AssertionError,
        LookupError,
        NotImplementedError,
        TypeError,
        ValueError,
        tensorflow.errors.OpError,
    ) as error:
        if "double" in str(error).lower() and any(x.dtype == np.float64 for x in inputs) and "FFT" not in case.op:
            return in_both(case, [x.astype(np.float32) for x in inputs])
        pytest.skip(f"TensorFlow cannot differentiate this case: {str(error)[:100]}")


@pytest.mark.parametrize("case", CASES, ids=[case.op for case in CASES])
def test_each_op(case):
    probe, ours, theirs = in_both(case, case.inputs)
    # Where TensorFlow gives None, as for the value that pads, we give the true gradient.
    theirs = [mine if other is None else other for mine, other in zip(ours, theirs, strict=True)]
    tolerance = 1e-3 if probe.is_single else 1e-7
    if not all(a is b or np.allclose(a, b, tolerance, tolerance) for a, b in zip(ours, theirs, strict=True)):
        assert case.op in WRONG_THERE.split()
        slope = probe.difference(lambda xs: inner(probe.function(*xs), probe.weights), probe.direction)
        errors = [abs(float(inner(found, probe.direction)) - slope) for found in (ours, theirs)]
        assert errors[1] > 10 * errors[0]


def test_the_transformer_has_the_same_losses():
    ours, theirs = (transformer.main(["--steps=20", f"--library={name}"]) for name in ("tinflow", "tensorflow"))
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)
    assert ours[-1] < ours[0] - 1


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("Adam", {}),
        ("Adam", {"amsgrad": True, "beta_2": 0.5, "learning_rate": 0.1}),
        ("AdamW", {"learning_rate": 0.1, "global_clipnorm": 1.0}),
    ],
)
def test_optimizers_follow_keras(name, options, sparse):
    results = []
    for tf, optimizers in ((tinflow, tinflow.optimizers), (tensorflow, keras.optimizers)):
        w, optimizer = tf.Variable(tf.ones([4, 2])), getattr(optimizers, name)(**options)
        for rows in ([0, 2], [1, 2], [3, 0]) * 2:
            with tf.GradientTape() as tape:
                loss = tf.sin(tf.gather(w if sparse else w * 1, rows) * [1.0, 3.0])
            optimizer.apply_gradients([(tape.gradient(loss, w), w)])
        results.append(w.numpy() - 1)
    np.testing.assert_allclose(*results, rtol=1e-3, atol=1e-6)
