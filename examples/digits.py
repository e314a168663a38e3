"""Trains a small convolutional network on handwritten digits, saves it, and runs it from the command line.

Needs scikit-learn, for its 1,797 images of 8 by 8 pixels, and tqdm.
"""

import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from tqdm import trange

import tinflow as tf

EPOCHS, BATCH, HELD_OUT = 30, 32, 360


class Network(tf.Module):
    """Two convolutions, max pooling and two dense layers."""

    def __init__(self):
        super().__init__()
        shapes = (3, 3, 1, 16), (3, 3, 16, 32), (4 * 4 * 32, 64), (64, 10)
        self.kernels = [tf.Variable(tf.random.normal(s, stddev=math.sqrt(2 / math.prod(s[:-1])))) for s in shapes]
        self.biases = [tf.Variable(tf.zeros(shape[-1:])) for shape in shapes]

    def logits(self, images, dropout=0.0):
        x = images[..., None] / 16
        for kernel, bias in zip(self.kernels[:2], self.biases[:2], strict=True):
            x = tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME") + bias)
        x = tf.reshape(tf.nn.max_pool2d(x, 2, 2, "VALID"), [-1, 4 * 4 * 32])
        x = tf.nn.relu(tf.nn.dropout(x, dropout) @ self.kernels[2] + self.biases[2])
        return x @ self.kernels[3] + self.biases[3]

    @tf.function(input_signature=[tf.TensorSpec([None, 8, 8])])
    def classify(self, images):
        return {"digits": tf.argmax(self.logits(images), axis=1)}


def train(network, images, labels, rng):
    batches = len(images) // BATCH
    optimizer = tf.optimizers.AdamW(lambda step: 5e-3 * (1 - tf.cast(step, tf.float32) / (EPOCHS * batches)))

    @tf.function
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, network.logits(x, dropout=0.3)))
        variables = network.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    for _ in (progress := trange(EPOCHS, desc="Training", unit="epoch")):
        order = rng.permutation(len(images))[: batches * BATCH].reshape(batches, BATCH)
        progress.set_postfix(loss=f"{np.mean([float(step(images[rows], labels[rows])) for rows in order]):.4f}")


def main():
    tf.random.set_seed(0)
    rng = np.random.default_rng(0)
    digits = load_digits()
    images, labels = digits.images.astype(np.float32), digits.target
    test, training = np.split(rng.permutation(len(images)), [HELD_OUT])

    network, start = Network(), time.perf_counter()
    train(network, images[training], labels[training], rng)
    accuracy = np.mean(network.classify(images[test])["digits"].numpy() == labels[test])
    print(f"Held-out accuracy: {accuracy:.1%} of {HELD_OUT} images, in {time.perf_counter() - start:.1f} s")

    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(network, str(Path(folder, "digits")), signatures=network.classify)
        np.save(Path(folder, "images.npy"), images[test[:10]])
        command = ["tinflow", "run", "digits", "--input", "images.npy"]
        print(f"Saved the model. Ten held-out images show {labels[test[:10]].tolist()}.")
        print("$", *command, flush=True)
        subprocess.run([sys.executable, "-m", *command], cwd=folder, check=True)


if __name__ == "__main__":
    main()
