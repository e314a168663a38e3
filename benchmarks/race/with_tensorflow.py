"""The workloads in TensorFlow's API, which TensorFlow and tinflow both run."""

import numpy as np

from benchmarks.race.cases import LEARNING_RATE


def _load_in_session(tf, model):
    with tf.Graph().as_default():
        session = tf.compat.v1.Session()
        signature = tf.compat.v1.saved_model.load(session, ["serve"], str(model.path)).signature_def["serving_default"]
    fetches = [signature.outputs[name].name for name in model.outputs]
    return lambda feeds: session.run(fetches, {signature.inputs[name].name: value for name, value in feeds.items()})


def load_model(tf, model):
    """Returns a function from a model's feeds to a list of its outputs as arrays."""
    if model.path.is_dir():
        try:
            loaded = tf.saved_model.load(str(model.path))
        except AttributeError:
            return _load_in_session(tf, model)  # TensorFlow 2.21 stumbles over Keras 2's optimizer slots.
        first = next(iter(loaded.signatures["serving_default"].structured_input_signature[1]))

        def run(feeds):
            results = loaded.signatures["serving_default"](**{k or first: tf.constant(v) for k, v in feeds.items()})
            return [results[name].numpy() for name in model.outputs]

        return run
    graph_def = tf.compat.v1.GraphDef()
    graph_def.ParseFromString(model.path.read_bytes())
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(graph_def, name="")
    session = tf.compat.v1.Session(graph=graph)
    return lambda feeds: session.run(model.outputs, feeds)


class Engine:
    """Each method takes a workload's arrays, and returns a function that does the work once and gives an array."""

    def __init__(self, tf, **options):
        self.tf, self.compile = tf, lambda function: tf.function(function, **options)

    def _timed(self, function, *arrays):
        tensors = [self.tf.constant(array) for array in arrays]
        return lambda: function(*tensors).numpy()

    def _step(self, loss, arrays):
        tf, weights = self.tf, [self.tf.Variable(array) for array in arrays]

        def step(x, y):
            with tf.GradientTape() as tape:
                value = loss(x, y, weights)
            for weight, gradient in zip(weights, tape.gradient(value, weights), strict=True):
                weight.assign_sub(LEARNING_RATE * gradient)
            return value

        return step

    def _cross_entropy(self, logits, labels):
        return self.tf.reduce_mean(self.tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))

    def _mlp_loss(self, x, labels, weights, activation=None):
        for w, b in zip(weights[:-2:2], weights[1:-2:2], strict=True):
            x = (activation or self.tf.nn.relu)(x @ w + b)
        return self._cross_entropy(x @ weights[-2] + weights[-1], labels)

    def _layer_norm(self, x, gain, bias):
        mean, variance = self.tf.nn.moments(x, [-1], keepdims=True)
        return (x - mean) * self.tf.math.rsqrt(variance + 1e-5) * gain + bias

    def _recur(self, xs, w):
        tf = self.tf
        step = lambda i, h: (i + 1, tf.tanh(h @ w + tf.gather(xs, i)))  # noqa: E731
        return tf.while_loop(lambda i, _: i < xs.shape[0], step, (0, xs[0]), maximum_iterations=xs.shape[0])[1]

    def eager_add(self, x, y):
        x, y = self.tf.constant(x), self.tf.constant(y)
        return lambda: (x + y).numpy()

    def eager_chain(self, x, y):
        tf = self.tf
        return self._timed(lambda x, y: tf.reduce_sum(tf.nn.relu(tf.tanh(x * y + x) * 0.5 - y) * x + y, 1), x, y)

    def eager_mlp_step(self, x, labels, weights):
        return self._timed(self._step(self._mlp_loss, weights), x, labels)

    def mlp_step(self, x, labels, weights):
        return self._timed(self.compile(self._step(self._mlp_loss, weights)), x, labels)

    def loop(self, xs, w):
        return self._timed(self.compile(self._recur), xs, w)

    def loop_gradient(self, xs, w):
        def gradient(xs, w):
            with self.tf.GradientTape() as tape:
                tape.watch(w)
                total = self.tf.reduce_sum(self._recur(xs, w))
            return tape.gradient(total, w)

        return self._timed(self.compile(gradient), xs, w)

    def layer_norm(self, x, gain, bias):
        return self._viewed(self.compile(self._layer_norm), x, gain, bias)

    def gelu(self, x):
        return self._viewed(self.compile(lambda x: self.tf.nn.gelu(x)), x)

    def softmax(self, x):
        return self._viewed(self.compile(lambda x: self.tf.nn.softmax(x)), x)

    def matmul(self, a, b):
        return self._viewed(self.compile(lambda a, b: a @ b), a, b)

    def _viewed(self, function, *arrays):
        """For a large result, which PyTorch and JAX also hand to NumPy without a copy."""
        tensors = [self.tf.constant(array) for array in arrays]
        return lambda: np.asarray(function(*tensors))

    def hessian_vector(self, x, labels, arrays, vectors):
        tf = self.tf
        weights, vectors = [tf.Variable(array) for array in arrays], [tf.constant(array) for array in vectors]

        def product(x, labels, *vectors):
            with tf.GradientTape() as outer:
                with tf.GradientTape() as inner:
                    loss = self._mlp_loss(x, labels, weights, tf.tanh)
                gradients = inner.gradient(loss, weights)
            return outer.gradient(gradients, weights, list(vectors))

        compiled, tensors = self.compile(product), (tf.constant(x), tf.constant(labels), *vectors)
        return lambda: np.asarray(compiled(*tensors)[0])

    def cnn_step(self, x, labels, weights):
        tf = self.tf

        def loss(x, labels, weights):
            for w, b in (weights[0:2], weights[2:4]):
                x = tf.nn.max_pool2d(tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, w, 1, "SAME"), b)), 2, 2, "VALID")
            return self._cross_entropy(tf.reshape(x, [x.shape[0], -1]) @ weights[4] + weights[5], labels)

        return self._timed(self.compile(self._step(loss, weights)), x, labels)

    def transformer_step(self, x, target, weights, heads):
        tf, (batch, length, width) = self.tf, x.shape

        def loss(x, target, weights):
            g1, b1, g2, b2, w_in, b_in, w_out, b_out, w_up, b_up, w_down, b_down = weights
            x = tf.reshape(x, [batch * length, width])
            mixed = tf.reshape(self._layer_norm(x, g1, b1) @ w_in + b_in, [batch, length, 3, heads, -1])
            q, k, v = tf.unstack(tf.transpose(mixed, [2, 0, 3, 1, 4]))
            attended = tf.nn.softmax(tf.matmul(q, k, transpose_b=True) * (width // heads) ** -0.5) @ v
            x += tf.reshape(tf.transpose(attended, [0, 2, 1, 3]), x.shape) @ w_out + b_out
            x += tf.nn.gelu(self._layer_norm(x, g2, b2) @ w_up + b_up) @ w_down + b_down
            return tf.reduce_mean(tf.square(x - tf.reshape(target, x.shape)))

        return self._timed(self.compile(self._step(loss, weights)), x, target)

    def model(self, model):
        run = load_model(self.tf, model)
        return lambda: run(model.feeds)[0]
