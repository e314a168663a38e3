"""A hand-written GRU that learns to tell whether a sequence of digits began higher than it ended."""

import numpy as np

import tinflow as tf

rng = np.random.default_rng(2)


def weights(*shape):
    return tf.Variable(rng.normal(0, shape[0] ** -0.5, shape), dtype=tf.float32)


class Classifier(tf.Module):
    def __init__(self, width=16):
        super().__init__()
        self.width = width
        self.embedding = weights(10, width)
        self.gates, self.candidate = weights(2 * width, 2 * width), weights(2 * width, width)
        self.readout = weights(width, 2)

    def cell(self, x, state):
        reset, update = tf.split(tf.sigmoid(tf.concat([x, state], axis=-1) @ self.gates), 2, axis=1)
        return update * state + (1 - update) * tf.tanh(tf.concat([x, reset * state], axis=-1) @ self.candidate)

    def __call__(self, digits, lengths):
        inputs = tf.transpose(tf.nn.embedding_lookup(self.embedding, digits), [1, 0, 2])
        state = tf.zeros([tf.shape(digits)[0], self.width])
        states = tf.TensorArray(tf.float32, size=tf.shape(digits)[1])
        for t in tf.range(tf.shape(digits)[1]):
            state = self.cell(inputs[t], state)
            states = states.write(t, state)
        last = tf.gather(tf.transpose(states.stack(), [1, 0, 2]), lengths - 1, batch_dims=1)
        return tf.einsum("bw,wc->bc", last, self.readout)


def batch(size):
    digits = rng.integers(0, 10, (size, rng.integers(4, 7)), dtype=np.int32)
    lengths = rng.integers(2, digits.shape[1] + 1, size, dtype=np.int32)
    return digits, lengths, (digits[:, 0] > digits[np.arange(size), lengths - 1]).astype(np.int64)


model = Classifier()


@tf.function(reduce_retracing=True)
def train_step(digits, lengths, labels):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(digits, lengths)))
    variables = model.trainable_variables
    for variable, gradient in zip(variables, tape.gradient(loss, variables), strict=True):
        if isinstance(gradient, tf.IndexedSlices):
            variable.scatter_sub(gradient)
        else:
            variable.assign_sub(gradient)
    return loss


for step in range(201):
    loss = train_step(*batch(64))
    if step % 50 == 0:
        print(f"step {step}: loss {loss:.4f}")

digits, lengths, labels = batch(500)
print("accuracy", tf.math.count_nonzero(tf.argmax(model(digits, lengths), axis=1) == labels).numpy() / 500)
