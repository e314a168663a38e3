import numpy as np
import pytest

import tinflow as tf
from tests.gradients.kinks import DEPARTING, SHARED, gradients

KINKS = SHARED | DEPARTING


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("name", KINKS)
def test_kink(name, traced):
    function, arguments, expected = KINKS[name]
    np.testing.assert_allclose(gradients(tf, function, arguments, traced), expected, rtol=1e-7)


def test_quantisation_passes_straight_through_inside_its_range():
    ops = tf.raw_ops
    x, low, high = tf.constant([-2.0, 0.3, 5.0]), tf.constant(-1.0), tf.constant(1.0)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([x, low, high])
        fixed = ops.FakeQuantWithMinMaxArgs(inputs=x, min=-1.0, max=1.0)
        learned = ops.FakeQuantWithMinMaxVars(inputs=x, min=low, max=high)
        v2, v4 = (
            op(input=x, input_min=low, input_max=high, range_given=True)
            for op in (ops.QuantizeAndDequantizeV2, ops.QuantizeAndDequantizeV4)
        )
    found = [tape.gradient(y, x).numpy().tolist() for y in (fixed, learned, v4, v2)]
    assert found == [[0, 1, 0]] * 3 + [[1, 1, 1]]
    assert list(map(float, tape.gradient(learned, [low, high]))) == [1, 1]
