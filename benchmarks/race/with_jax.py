"""The workloads in JAX."""

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from benchmarks.race.cases import LEARNING_RATE


def _cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


def _mlp_loss(weights, x, labels, activation=jax.nn.relu):
    for w, b in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = activation(x @ w + b)
    return _cross_entropy(x @ weights[-2] + weights[-1], labels)


def _layer_norm(x, gain, bias):
    return jax.nn.standardize(x, epsilon=1e-5) * gain + bias


def _recur(xs, w):
    return lax.scan(lambda h, x: (jnp.tanh(h @ w + x), None), xs[0], xs)[0]


def _timed(function, *arrays):
    arrays = jax.device_put(arrays)
    return lambda: np.asarray(function(*arrays))


def _step(loss, weights, x, y, compiled=True):
    def step(weights, x, y):
        value, gradients = jax.value_and_grad(loss)(weights, x, y)
        return [w - LEARNING_RATE * g for w, g in zip(weights, gradients, strict=True)], value

    weights, step = [jnp.array(w) for w in weights], jax.jit(step, donate_argnums=0) if compiled else step

    def run(x, y):
        weights[:], value = step(weights, x, y)
        return value

    return _timed(run, x, y)


class Engine:
    """See the TensorFlow engine."""

    def eager_add(self, x, y):
        return _timed(lambda x, y: x + y, x, y)

    def eager_chain(self, x, y):
        return _timed(lambda x, y: jnp.sum(jax.nn.relu(jnp.tanh(x * y + x) * 0.5 - y) * x + y, 1), x, y)

    def eager_mlp_step(self, x, labels, weights):
        return _step(_mlp_loss, weights, x, labels, compiled=False)

    def mlp_step(self, x, labels, weights):
        return _step(_mlp_loss, weights, x, labels)

    def loop(self, xs, w):
        return _timed(jax.jit(_recur), xs, w)

    def loop_gradient(self, xs, w):
        return _timed(jax.jit(jax.grad(lambda xs, w: _recur(xs, w).sum(), 1)), xs, w)

    def layer_norm(self, x, gain, bias):
        return _timed(jax.jit(_layer_norm), x, gain, bias)

    def gelu(self, x):
        return _timed(jax.jit(lambda x: jax.nn.gelu(x, approximate=False)), x)

    def softmax(self, x):
        return _timed(jax.jit(jax.nn.softmax), x)

    def matmul(self, a, b):
        return _timed(jax.jit(jnp.matmul), a, b)

    def hessian_vector(self, x, labels, weights, vectors):
        @jax.jit
        def product(x, labels, weights, vectors):
            return jax.jvp(jax.grad(lambda weights: _mlp_loss(weights, x, labels, jnp.tanh)), [weights], [vectors])[1]

        return _timed(lambda *args: product(*args)[0], x, labels, weights, vectors)

    def cnn_step(self, x, labels, weights):
        def loss(weights, x, labels):
            for w, b in (weights[0:2], weights[2:4]):
                x = lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")) + b
                x = lax.reduce_window(jax.nn.relu(x), -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
            return _cross_entropy(x.reshape(len(x), -1) @ weights[4] + weights[5], labels)

        return _step(loss, weights, x, labels)

    def transformer_step(self, x, target, weights, heads):
        def loss(weights, x, target):
            g1, b1, g2, b2, w_in, b_in, w_out, b_out, w_up, b_up, w_down, b_down = weights
            mixed = (_layer_norm(x, g1, b1) @ w_in + b_in).reshape(*x.shape[:2], 3, heads, -1)
            x += jax.nn.dot_product_attention(*jnp.moveaxis(mixed, 2, 0)).reshape(x.shape) @ w_out + b_out
            x += jax.nn.gelu(_layer_norm(x, g2, b2) @ w_up + b_up, approximate=False) @ w_down + b_down
            return jnp.mean(jnp.square(x - target))

        return _step(loss, weights, x, target)
