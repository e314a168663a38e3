"""Hamiltonian Monte Carlo on a correlated Gaussian, with many chains in one compiled loop."""

import tinflow as tf

mean = tf.constant([1.0, -2.0], tf.float64)
scale = tf.linalg.cholesky(tf.constant([[1.0, 0.8], [0.8, 2.0]], tf.float64))


def energy(position):
    whitened = tf.linalg.triangular_solve(scale, tf.transpose(position - mean))
    return 0.5 * tf.reduce_sum(tf.square(whitened), axis=0)


def force(position):
    with tf.GradientTape() as tape:
        tape.watch(position)
        total = energy(position)
    return -tape.gradient(total, position)


def leapfrog(position, momentum, step_size, steps):
    def body(i, position, momentum):
        momentum += 0.5 * step_size * force(position)
        position += step_size * momentum
        return i + 1, position, momentum + 0.5 * step_size * force(position)

    return tf.while_loop(lambda i, *_: i < steps, body, (0, position, momentum))[1:]


@tf.function
def sample(position, draws, burn_in):
    samples = tf.TensorArray(tf.float64, size=0, dynamic_size=True)
    accepted = tf.constant(0.0)
    for draw in tf.range(draws):
        momentum = tf.random.stateless_normal(position.shape, seed=[draw, 0], dtype=tf.float64)
        proposal, final = leapfrog(position, momentum, 0.7, 3)
        change = energy(proposal) - energy(position) + 0.5 * tf.reduce_sum(final**2 - momentum**2, axis=1)
        accept = tf.math.log(tf.random.stateless_uniform(change.shape, seed=[draw, 1], dtype=tf.float64)) < -change
        position = tf.where(accept[:, tf.newaxis], proposal, position)
        accepted += tf.reduce_mean(tf.cast(accept, tf.float32))
        if draw >= burn_in:
            samples = samples.write(samples.size(), position)
    return samples.concat(), accepted / tf.cast(draws, tf.float32)


samples, rate = sample(tf.zeros([32, 2], tf.float64), tf.constant(200), 50)
centred = samples - tf.reduce_mean(samples, axis=0)
print(f"{len(samples)} samples, {rate:.3f} accepted")
print("mean", tf.reduce_mean(samples, axis=0).numpy().round(3))
print("covariance", (tf.matmul(centred, centred, transpose_a=True) / len(samples)).numpy().round(3).ravel())
print("medians", tf.sort(samples, axis=0)[len(samples) // 2].numpy().round(3))
