"""Checks every differentiable op of the table numerically: both modes, second order, eager and in graphs."""

import functools

import numpy as np
import pytest

import tinflow as tf
from tests.gradients.cases import CASES
from tests.gradients.probes import Probe, op_types
from tinflow_gradients.registry import default_registry, may_be_differentiable
from tinflow_runtime.core import OPS

#: Their gradient is None, on purpose.
FLAT = """Bitcast Ceil Floor FloorDiv LookupTableFindV2 OnesLike PyFunc PyFuncStateless RaggedRange RandomShuffle
Range Rint Round ShapeN SparseConcat StopGradient TensorListConcatLists TensorListPushBackBatch TruncateDiv
ZerosLike"""
#: They have no gradient, most of them as in TensorFlow, and say so when one is needed.
WITHOUT = """AudioSpectrogram Bincount CollectiveBcastSend CollectiveGather CollectiveGatherV2 CollectiveReduce
CollectiveReduceV2 CombinedNonMaxSuppression DecodeCSV DenseBincount ListDiff LookupTableExportV2 NonMaxSuppressionV5
ParseExample ParseExampleV2 ParseSequenceExampleV2 ParseSingleExample RaggedBincount RaggedCross SparseBincount
SparseCross Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2 CTCBeamSearchDecoder CTCGreedyDecoder
RaggedTensorFromVariant RaggedTensorToVariant OptionalFromValue OptionalGetValue EditDistance"""
#: Their gradient is a convention, or they need functions or variables, so other modules test them.
ELSEWHERE = """CTCLoss Case EagerPyFunc FakeQuantWithMinMaxArgs FakeQuantWithMinMaxArgsGradient FakeQuantWithMinMaxVars
FakeQuantWithMinMaxVarsGradient FakeQuantWithMinMaxVarsPerChannel FakeQuantWithMinMaxVarsPerChannelGradient If
PartitionedCall PreventGradient QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4
QuantizeAndDequantizeV4Grad ReadVariableOp ResourceGather ResourceGatherNd StatefulPartitionedCall StatelessCase
StatelessIf StatelessWhile While"""

NAMES = [f"{case.op}-{index}" for index, case in enumerate(CASES)]
GROUP = 40


@functools.cache
def probe(index):
    return Probe(CASES[index].function, CASES[index].inputs)


def test_every_op_has_a_case():
    # Other tests define ops of their own.
    own = {name: op for name, op in OPS.items() if name[0] != "_" and is_built_in(op)}
    differentiable = {name for name, op in own.items() if may_be_differentiable(op)}
    assert differentiable - {case.op for case in CASES} == set(f"{FLAT} {WITHOUT} {ELSEWHERE}".split())


def is_built_in(op):
    definition = op.rule or op.kernel or op.body
    return not getattr(definition, "__module__", "").startswith("tests") and not op.name.startswith("Test")


def test_the_exceptions_are_what_they_claim():
    for name in FLAT.split():
        rule = default_registry.rules[OPS[name].prepare()]
        assert name in default_registry and rule.joint is None and not rule.partials, name
    assert not [name for name in WITHOUT.split() if name in default_registry]
    x = tf.ones([8, 1])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = OPS["AudioSpectrogram"](x, window_size=4, stride=2)
    with pytest.raises(LookupError, match="AudioSpectrogram"):
        tape.gradient(y, x)


@pytest.mark.parametrize("index", range(len(CASES)), ids=NAMES)
def test_eager(index):
    probe(index).check(probe(index).derivatives(*probe(index).tensors()))


@pytest.mark.parametrize("index", [i for i, case in enumerate(CASES) if case.dynamic], ids=NAMES.__getitem__)
def test_unknown_sizes(index):
    traced = tf.function(probe(index).derivatives, autograph=False).get_concrete_function(*probe(index).unknown_sizes())
    # The point is the graph, so it runs op by op. Compiling it would take far longer.
    probe(index).check(traced.function.replay([*probe(index).tensors(), *traced.captures])[0])


@pytest.mark.parametrize("start", range(0, len(CASES), GROUP))
def test_compiled(start):
    group = range(len(CASES))[start : start + GROUP]
    inputs = [probe(index).tensors() for index in group]
    together = tf.function(
        lambda inputs: [probe(index).derivatives(*xs) for index, xs in zip(group, inputs, strict=True)], autograph=False
    ).get_concrete_function(inputs)
    types = op_types(together.function)
    assert {CASES[index].op for index in group} <= types
    assert not [name for name in types if name.startswith("_")]
    for index, found in zip(group, together(inputs), strict=True):
        probe(index).check(found, NAMES[index])


def test_gradients_of_a_saved_function_with_sizes_left_open(tmp_path):
    def function(images):
        warp = {"transforms": [[0.9, 0.1, 0.3, -0.1, 1, 0.4, 0, 0]], "output_shape": tf.shape(images)[1:3]}
        warped = tf.raw_ops.ImageProjectiveTransformV2(images=images, interpolation="BILINEAR", **warp)
        indices, shape = tf.where(warped > 0.1), tf.shape(warped, tf.int64)
        return OPS["SparseReduceSum"](indices, tf.gather_nd(warped, indices), shape, [-2, 0]) ** 2

    module = tf.Module()
    module.run = tf.function(function, input_signature=[tf.TensorSpec([None, 3, 4, 1])])
    tf.saved_model.save(module, tmp_path)
    x = tf.random.stateless_uniform([2, 3, 4, 1], [1, 2])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        ys = function(x), tf.saved_model.load(tmp_path).run(x)
    np.testing.assert_allclose(*(tape.gradient(y, x) for y in ys), 1e-5)
