"""A denoising convolutional autoencoder made of modules, trained with momentum in a compiled step."""

import tinflow as tf

tf.random.set_seed(1)


class Autoencoder(tf.Module):
    def __init__(self, channels=6, code_size=8):
        super().__init__()
        self.encode_filters = tf.Variable(tf.random.truncated_normal([3, 3, 1, channels], stddev=0.3))
        self.to_code = tf.Variable(tf.random.normal([16 * channels, code_size], stddev=0.1))
        self.from_code = tf.Variable(tf.random.normal([code_size, 16 * channels], stddev=0.3))
        self.decode_filters = tf.Variable(tf.random.truncated_normal([3, 3, 1, channels], stddev=0.3))
        self.bias = tf.Variable(tf.zeros([1]))

    def __call__(self, images):
        hidden = tf.nn.elu(tf.nn.conv2d(images, self.encode_filters, strides=2, padding="SAME"))
        code = tf.tanh(tf.reshape(hidden, [tf.shape(images)[0], -1]) @ self.to_code)
        hidden = tf.reshape(tf.nn.elu(code @ self.from_code), tf.shape(hidden))
        logits = tf.nn.conv2d_transpose(hidden, self.decode_filters, tf.shape(images), strides=2, padding="SAME")
        return tf.sigmoid(tf.nn.bias_add(logits, self.bias))


def blobs(count):
    x, y = tf.meshgrid(tf.linspace(-1.0, 1.0, 8), tf.linspace(-1.0, 1.0, 8))
    centres = tf.random.uniform([count, 2, 1, 1], -0.7, 0.7)
    return tf.exp(-4 * ((x - centres[:, 0]) ** 2 + (y - centres[:, 1]) ** 2))[..., tf.newaxis]


model = Autoencoder()
velocities = [tf.Variable(tf.zeros_like(v), trainable=False) for v in model.trainable_variables]


@tf.function(input_signature=[tf.TensorSpec([None, 8, 8, 1])] * 2)
def train_step(noisy, clean):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.math.squared_difference(model(noisy), clean))
    gradients, _ = tf.clip_by_global_norm(tape.gradient(loss, model.trainable_variables), 1.0)
    for variable, velocity, gradient in zip(model.trainable_variables, velocities, gradients, strict=True):
        velocity.assign(0.9 * velocity - 0.5 * gradient)
        variable.assign_add(velocity)
    return loss


for step in range(151):
    clean = blobs(24 if step % 2 else 32)
    loss = train_step(clean + 0.1 * tf.random.normal(clean.shape), clean)
    if step % 50 == 0:
        print(f"step {step}: loss {loss.numpy():.5f}")

test_images = blobs(100)
print(f"test error {tf.reduce_mean(tf.abs(model(test_images) - test_images)):.4f}")
