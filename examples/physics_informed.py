"""A network that solves u'' = -pi^2 sin(pi x) with u(0) = u(1) = 0, trained on its own second derivative."""

import math

import tinflow as tf

sizes = [1, 16, 16, 1]
parameters = []
for layer in range(3):
    shape = sizes[layer : layer + 2]
    kernel = tf.random.stateless_normal(shape, seed=[layer, 0], dtype=tf.float64) / math.sqrt(shape[0])
    parameters += [tf.Variable(kernel), tf.Variable(tf.zeros(shape[1], tf.float64))]

first_moments = [tf.Variable(tf.zeros_like(p)) for p in parameters]
second_moments = [tf.Variable(tf.zeros_like(p)) for p in parameters]
step = tf.Variable(0, dtype=tf.int64)


def solution(x):
    hidden = 2 * x - 1
    for kernel, bias in zip(parameters[:-2:2], parameters[1:-2:2], strict=True):
        hidden = tf.tanh(hidden @ kernel + bias)
    return hidden @ parameters[-2] + parameters[-1]


def residual(x):
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            u = solution(x)
        slope = inner.gradient(u, x)
    return outer.gradient(slope, x) + math.pi**2 * tf.sin(math.pi * x)


@tf.function
def train_step(x):
    with tf.GradientTape() as tape:
        ends = solution(tf.constant([[0.0], [1.0]], dtype=tf.float64))
        loss = tf.reduce_mean(tf.square(residual(x))) + 10 * tf.reduce_sum(ends**2)
    t = tf.cast(step.assign_add(1), tf.float64)
    rate = 0.01 * tf.sqrt(1 - 0.999**t) / (1 - 0.9**t)
    for p, g, m, v in zip(parameters, tape.gradient(loss, parameters), first_moments, second_moments, strict=True):
        m.assign(0.9 * m + 0.1 * g)
        v.assign(0.999 * v + 0.001 * tf.square(g))
        p.assign_sub(rate * m / (tf.sqrt(v) + 1e-8))
    return loss


points = tf.cast(tf.linspace(0, 1, 32), tf.float64)[:, None]
while step < 300:
    loss = train_step(points)
    if step % 100 == 0:
        print(f"step {int(step)}: loss {loss:.5f}")

print(f"largest error {tf.norm(solution(points) - tf.sin(math.pi * points), ord=math.inf):.4f}")
