"""Small models to save. They take the library, so that TensorFlow can build them too."""

import numpy as np


def network(tf):
    """Two layers, a branch, a loop, a captured constant, state and a custom gradient."""
    random = np.random.default_rng(0)
    offset = tf.constant([0.5, -0.5])

    @tf.custom_gradient
    def steep(x):
        y = tf.tanh(x)
        return y, lambda upstream: 3.0 * upstream * y

    class Dense(tf.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            self.w = tf.Variable(random.normal(size=(inputs, outputs)).astype(np.float32), name="w")
            self.b = tf.Variable(np.zeros(outputs, np.float32), name="b")

        def __call__(self, x):
            return tf.matmul(x, self.w) + self.b

    class Network(tf.Module):
        def __init__(self):
            super().__init__()
            self.layers = [Dense(3, 4), Dense(4, 2)]
            self.extras = {"a.b/c": tf.Variable(0, trainable=False), "label": tf.Variable("net", trainable=False)}

        @tf.function(input_signature=[tf.TensorSpec([None, 3])])
        def __call__(self, x):
            return self.layers[1](steep(self.layers[0](x))) + offset

        @tf.function(input_signature=[tf.TensorSpec([None, 3]), tf.TensorSpec([], tf.int32)])
        def iterate(self, x, steps):
            w = self.layers[0].w

            def step(i, y):
                return i + 1, tf.cond(i % 2 == 0, lambda: tf.sin(y) * w[0, 1], lambda: y * w[0, 0])

            return {"y": tf.while_loop(lambda i, _: i < steps, step, (0, x))[1]}

        @tf.function
        def count(self, by, double=False):
            self.extras["a.b/c"].assign_add(by * 2 if double else by)
            return self.extras["a.b/c"].read_value(), None

    model = Network()
    for double in (False, True):
        model.count.get_concrete_function(tf.TensorSpec([], tf.int32), double)
    return model


def save_network(tf, folder):
    model = network(tf)
    tf.saved_model.save(model, str(folder), {"serving_default": model.__call__, "iterate": model.iterate})
    return model


def weights(model):
    return [variable for layer in model.layers for variable in (layer.w, layer.b)]


def gradients(tf, function, x, variables):
    """Of the sum of squares of a function's result, by its input and by variables."""
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        loss = tf.reduce_sum(tf.square(tf.nest.flatten(function(x))[0]))
    return [np.asarray(gradient) for gradient in tape.gradient(loss, [x, *variables])]


X = np.random.default_rng(1).normal(size=(5, 3)).astype(np.float32)
