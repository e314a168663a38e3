"""Gradients at kinks and ties. Each function takes the library, so that TensorFlow can be asked too."""

from math import inf, log, nan

import numpy as np


def pool(tf, x):
    return tf.nn.max_pool2d(tf.reshape(x, [1, 2, 2, 1]), 2, 2, "VALID")


#: By name: the function, its arguments, and the gradient of its sum by each.
SHARED = {
    "relu": (lambda tf, x: tf.nn.relu(x), [[0, nan, 1]], [[0, 0, 1]]),
    "relu6": (lambda tf, x: tf.nn.relu6(x), [[0, 6, 3]], [[0, 0, 1]]),
    "leaky_relu": (lambda tf, x: tf.nn.leaky_relu(x), [0], [0.2]),
    "elu": (lambda tf, x: tf.nn.elu(x), [0], [1]),
    "selu": (lambda tf, x: tf.nn.selu(x), [0], [1.0507009873554805]),
    "softplus": (lambda tf, x: tf.nn.softplus(x), [[0, -800, 800]], [[0.5, 0, 1]]),
    "abs": (lambda tf, x: tf.abs(x), [0], [0]),
    "complex abs": (lambda tf, x: tf.abs(x), [[0j, 3 + 4j]], [[0, 0.6 + 0.8j]]),
    "complex product": (lambda tf, x: x * x, [1 + 2j], [2 - 4j]),
    "sign": (lambda tf, x: tf.sign(x), [[0, 2]], [[0, 0]]),
    "maximum": (lambda tf, a, b: tf.maximum(a, b), [[1, nan], [1, 1]], [[1, 0], [0, 1]]),
    "minimum": (lambda tf, a, b: tf.minimum(a, b), [1, 1], [1, 0]),
    "reduce_max": (lambda tf, x: tf.reduce_max(x), [[2, 1, 2]], [[0.5, 0, 0.5]]),
    "reduce_min": (lambda tf, x: tf.reduce_min(x), [[1, 1, 2]], [[0.5, 0.5, 0]]),
    "reduce_max of NaN": (lambda tf, x: tf.reduce_max(x), [[nan, 1]], [[nan, nan]]),
    "segment max": (lambda tf, x: tf.math.unsorted_segment_max(x, [0, 0, 1], 3), [[2, 2, 5]], [[0.5, 0.5, 1]]),
    "segment product": (
        lambda tf, x: tf.math.unsorted_segment_prod(x, [0, 0, 1, 1], 2), [[0, 2, 0, 0]], [[2, 0, 0, 0]],
    ),
    "top_k": (lambda tf, x: tf.math.top_k(x, 1).values, [[3, 3, 1]], [[1, 0, 0]]),
    "max pooling": (pool, [[1, 4, 4, 4]], [[0, 1, 0, 0]]),
    "clip_by_value": (lambda tf, x: tf.clip_by_value(x, 0, 1), [[0, 1, -1, 2]], [[1, 1, 0, 0]]),
    "reduce_prod": (lambda tf, x: tf.reduce_prod(x, 1), [[[0, 2, 3], [0, 0, 3]]], [[[6, 0, 0], [0, 0, 0]]]),
    "pow at zero": (lambda tf, x, y: x**y, [[0, 0, 0], [2, 1, 0.5]], [[0, 1, inf], [0, 0, 0]]),
    "pow of a negative": (lambda tf, x, y: x**y, [-2, 2], [-4, 0]),
    "sqrt": (lambda tf, x: tf.sqrt(x), [0], [inf]),
    "zero through sqrt": (lambda tf, x: tf.sqrt(x) * 0, [0], [0]),
    "rsqrt": (lambda tf, x: tf.math.rsqrt(x), [0], [-inf]),
    "log": (lambda tf, x: tf.math.log(x), [0], [inf]),
    "log1p": (lambda tf, x: tf.math.log1p(x), [-1], [inf]),
    "logsumexp": (lambda tf, x: tf.reduce_logsumexp(x), [[-inf, -inf]], [[nan, nan]]),
    "division by zero": (lambda tf, a, b: a / b, [1, 0], [inf, -inf]),
    "divide_no_nan": (lambda tf, a, b: tf.math.divide_no_nan(a, b), [1, 0], [0, 0]),
    "floormod": (lambda tf, a, b: tf.math.floormod(a, b), [7, 2], [1, -3]),
    "branch not taken": (lambda tf, x: tf.where(x > 0, tf.math.log(x), 0), [0], [nan]),
    "sigmoid cross-entropy": (
        lambda tf, x: tf.nn.sigmoid_cross_entropy_with_logits(tf.ones_like(x), x), [0], [-0.5],
    ),
    "xlogy at the origin": (lambda tf, x, y: tf.math.xlogy(x, y), [0, 0], [0, 0]),
}  # fmt: skip


def curvature_of_a_product(tf, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.reduce_prod(tf.stack([x, x]))
    return tape.gradient(y, x)


#: Where TensorFlow's answer is wrong, and ours is not.
DEPARTING = {
    "reduce_prod twice": (curvature_of_a_product, [0], [2]),
    "zero to the zero": (lambda tf, x, y: x**y, [0, 0], [0, 0]),
    "norm": (lambda tf, x: tf.norm(x), [[0, 0]], [[0, 0]]),
    "3-norm": (lambda tf, x: tf.norm(x, 3), [[0, 0]], [[0, 0]]),
    "cumprod": (lambda tf, x: tf.math.cumprod(x), [[2, 0, 3]], [[1, 8, 0]]),
    "xlogy": (lambda tf, x, y: tf.math.xlogy(x, y), [0, 3], [log(3), 0]),
}


def gradients(tf, function, arguments, traced=False):
    def differentiate(*xs):
        with tf.GradientTape() as tape:
            tape.watch(xs)
            y = function(tf, *xs)
        return [tf.convert_to_tensor(g) for g in tape.gradient(y, xs, unconnected_gradients="zero")]

    run = tf.function(differentiate, autograph=False) if traced else differentiate
    return np.array(run(*[tf.constant(np.array(x) + np.float64(0)) for x in arguments]))
