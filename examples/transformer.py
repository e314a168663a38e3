"""Trains a small character-level transformer on a text file, and then lets it write.

The file runs unchanged on TensorFlow (`--library tensorflow`), from the same weights and batches, so the losses can be
compared step by step. That is why the random numbers are NumPy's, and Adam is written out by hand.
"""

import argparse
import importlib
from pathlib import Path

import numpy as np

CONTEXT, WIDTH, HEADS, LAYERS, BATCH = 32, 64, 4, 2, 16


class Transformer:
    """A decoder with learned positions and layer normalisation before each sublayer."""

    def __init__(self, tf, vocabulary, rng):
        self.tf, self.variables = tf, []

        def weight(*shape, mean=0.0, spread=0.05):
            self.variables.append(tf.Variable(rng.normal(mean, spread, shape).astype(np.float32)))
            return self.variables[-1]

        def norm():
            return weight(WIDTH, mean=1.0, spread=0.0), weight(WIDTH, spread=0.0)

        self.tokens, self.positions = weight(vocabulary, WIDTH), weight(CONTEXT, WIDTH)
        self.blocks = [
            {
                "attention": (norm(), weight(WIDTH, 3, HEADS, WIDTH // HEADS), weight(HEADS, WIDTH // HEADS, WIDTH)),
                "feed_forward": (norm(), weight(WIDTH, 4 * WIDTH), weight(4 * WIDTH, WIDTH)),
            }
            for _ in range(LAYERS)
        ]
        self.norm, self.head = norm(), weight(WIDTH, vocabulary)

    def normalize(self, x, gain, bias):
        mean, variance = self.tf.nn.moments(x, [-1], keepdims=True)
        return (x - mean) * self.tf.math.rsqrt(variance + 1e-5) * gain + bias

    def attention(self, x, norm, project, merge):
        tf = self.tf
        queries, keys, values = tf.unstack(tf.einsum("btw,wphd->pbhtd", self.normalize(x, *norm), project))
        scores = tf.matmul(queries, keys, transpose_b=True) * (WIDTH // HEADS) ** -0.5
        weights = tf.nn.softmax(tf.where(np.tri(CONTEXT, dtype=bool), scores, -1e9))
        return tf.einsum("bhtd,hdw->btw", weights @ values, merge)

    def feed_forward(self, x, norm, widen, narrow):
        return self.tf.nn.gelu(self.normalize(x, *norm) @ widen) @ narrow

    def logits(self, characters):
        x = self.tf.gather(self.tokens, characters) + self.positions
        for block in self.blocks:
            x += self.attention(x, *block["attention"])
            x += self.feed_forward(x, *block["feed_forward"])
        return self.normalize(x, *self.norm) @ self.head


def train(model, characters, steps, rng):
    """Yields the loss of each step."""
    tf = model.tf
    moments = [[tf.Variable(tf.zeros_like(variable)) for _ in range(2)] for variable in model.variables]
    count = tf.Variable(0.0)

    @tf.function
    def step(windows):
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(windows[:, 1:], model.logits(windows[:, :-1]))
            loss = tf.reduce_mean(losses)
        count.assign_add(1.0)
        rate = 3e-3 * tf.sqrt(1 - 0.99**count) / (1 - 0.9**count)
        gradients = [tf.convert_to_tensor(gradient) for gradient in tape.gradient(loss, model.variables)]
        for variable, gradient, (mean, square) in zip(model.variables, gradients, moments, strict=True):
            mean.assign(0.9 * mean + 0.1 * gradient)
            square.assign(0.99 * square + 0.01 * gradient * gradient)
            variable.assign_sub(rate * mean / (tf.sqrt(square) + 1e-7))
        return loss

    for _ in range(steps):
        starts = rng.integers(len(characters) - CONTEXT, size=(BATCH, 1))
        yield float(step(tf.constant(characters[starts + np.arange(CONTEXT + 1)])))


def write(model, prompt, length, rng):
    """Continues the characters of `prompt`, drawing each at a temperature of 0.5."""
    predict, written = model.tf.function(model.logits), list(prompt)
    for _ in range(length):
        logits = predict(model.tf.constant(np.array([written[-CONTEXT:]])))[0, -1].numpy()
        written.append(np.argmax(logits / 0.5 + rng.gumbel(size=logits.shape)))
    return written


def main(argv=None):
    """Returns the losses."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, default=Path(__file__).parent.parent / "LICENSE")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--library", choices=["tinflow", "tensorflow"], default="tinflow")
    options = parser.parse_args(argv)
    text = " ".join(options.text.read_text(encoding="utf-8").split())
    if len(text) <= CONTEXT:
        parser.error(f"the text must have more than {CONTEXT} characters")
    alphabet, characters = np.unique(list(text), return_inverse=True)

    rng = np.random.default_rng(0)
    model = Transformer(importlib.import_module(options.library), len(alphabet), rng)
    losses = []
    for loss in train(model, characters, options.steps, rng):
        losses.append(loss)
        if len(losses) <= 20 or len(losses) % 100 == 0:
            print(f"step {len(losses):4}  loss {loss:.4f}")
    print("".join(alphabet[write(model, characters[:CONTEXT], 200, rng)]))
    return losses


if __name__ == "__main__":
    main()
