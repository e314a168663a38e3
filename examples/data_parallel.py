"""Trains a small classifier with each batch shared between replicas. All three reach the same weights:

python examples/data_parallel.py
python examples/data_parallel.py --replicas 2
mpiexec -n 2 python examples/data_parallel.py
"""

import argparse

import numpy as np

import tinflow as tf

FEATURES, HIDDEN, CLASSES = 64, 256, 10


def batches(rng, size):
    """Yields points around one centre per class, with their one-hot labels."""
    centres = rng.normal(size=(CLASSES, FEATURES)).astype(np.float32)
    while True:
        labels = rng.integers(CLASSES, size=size)
        noise = rng.standard_normal((size, FEATURES), np.float32)
        yield centres[labels] + 2 * noise, np.eye(CLASSES, dtype=np.float32)[labels]


def make_step(replicas, rng, hidden=HIDDEN):
    """Returns the variables, and the function that trains them on one replica's share of a batch."""
    variables = []
    for inputs, outputs in ((FEATURES, hidden), (hidden, CLASSES)):
        variables.append(tf.Variable(rng.normal(0, inputs**-0.5, (inputs, outputs)), dtype=tf.float32))
        variables.append(tf.Variable(tf.zeros([outputs])))
    optimizer = tf.optimizers.SGD(0.05, momentum=0.9)

    @tf.function
    def step(x, labels):
        w1, b1, w2, b2 = variables
        with tf.GradientTape() as tape:
            logits = tf.tanh(x @ w1 + b1) @ w2 + b2
            loss = tf.reduce_mean(tf.reduce_logsumexp(logits, axis=1) - tf.reduce_sum(labels * logits, axis=1))
        loss, *gradients = replicas.mean([loss, *tape.gradient(loss, variables)])
        optimizer.apply_gradients(zip(gradients, variables, strict=True))
        return loss

    return variables, step


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--replicas", type=int, default=1, help="threads in this process")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--save", help="an .npz file for the weights")
    options = parser.parse_args()

    replicas = tf.runtime.replicas(options.replicas)
    rng = np.random.default_rng(0)
    with replicas.scope():
        variables, step = make_step(replicas, rng)
        replicas.broadcast(variables)
        for number, (x, labels) in zip(range(options.steps), batches(rng, 512), strict=False):
            loss = step(replicas.shard(x), replicas.shard(labels))
            if replicas.is_chief and number % 20 == 0:
                print(f"step {number}: loss {replicas.unpack(loss)[0]:.4f} on {replicas.count} replicas")
    if replicas.is_chief and options.save:
        np.savez(options.save, *[replicas.unpack(variable)[0].numpy() for variable in variables])


if __name__ == "__main__":
    main()
