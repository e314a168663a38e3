"""Logistic regression by gradient descent, with an eager training loop."""

import numpy as np

import tinflow as tf

rng = np.random.default_rng(0)
features = rng.normal(size=(400, 5)).astype(np.float32)
labels = (features @ [1.5, -2.0, 0.0, 0.5, 1.0] + rng.normal(size=400) > 0.3).astype(np.float32)

weights = tf.Variable(tf.zeros([5, 1]))
bias = tf.Variable(0.0)


def predict(x):
    return tf.squeeze(tf.matmul(x, weights), axis=1) + bias


for epoch in range(30):
    for start in range(0, len(features), 100):
        x, y = features[start : start + 100], labels[start : start + 100]
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels=y, logits=predict(x)))
            loss += 1e-3 * tf.nn.l2_loss(weights)
        weights_gradient, bias_gradient = tape.gradient(loss, [weights, bias])
        weights.assign_sub(0.5 * weights_gradient)
        bias.assign_sub(0.5 * bias_gradient)
    if epoch % 10 == 0:
        print(f"epoch {epoch}: loss {loss:.4f}")

correct = tf.equal(tf.round(tf.sigmoid(predict(features))), labels)
print("accuracy", float(tf.reduce_mean(tf.cast(correct, tf.float32))))
print("weights", weights.numpy().ravel().round(3))
