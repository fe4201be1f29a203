"""Models with seeded random weights whose outputs have the shapes that real ones have."""

import numpy as np
import tensorflow as tf

from tests.support.nets import weights


def features(new, size=32, channels=16):
    x = new("image", [1, size, size, 3])
    for seed, (before, after) in enumerate([(3, 8), (8, channels)]):
        x = tf.nn.relu(tf.nn.conv2d(x, 1.4 * weights(3, 3, before, after, seed=seed), 2, "SAME"))
    return x


def head(x, width, seed=5):
    return tf.nn.conv2d(x, weights(1, 1, x.shape[-1], width, seed=seed), 1, "SAME")


def flat_head(x, width):
    return tf.reshape(x, [1, -1]) @ weights(int(np.prod(x.shape)), width, seed=6)


def masked_logits(new):
    tokens = new("tokens", [1, 48, 8])
    logits = tf.reshape(tf.tanh(tokens @ weights(8, 16)) @ (4 * weights(16, 1, seed=1)), [1, 48])
    tf.where(tokens[..., 0] > -0.2, logits, -1e4, name="y")


def one_tensor_detector(new):
    cells = tf.reshape(head(features(new), 9), [1, 64, 9])
    tf.concat([640 * tf.sigmoid(cells[..., :4]), tf.sigmoid(3 * cells[..., 4:] - 1)], -1, name="y")


def landmarks(new):
    points = tf.reshape(tf.sigmoid(3 * flat_head(features(new), 63)), [1, 21, 3])
    tf.reshape(points * [256, 256, 1], [1, 63], name="y")


def embedding(new):
    tf.math.l2_normalize(flat_head(features(new), 128), 1, name="y")


def pooled_features(new):
    """Many of these are all but dead."""
    tf.reduce_mean(tf.nn.relu(head(features(new), 256) - 0.4), [1, 2], name="y")


def feature_map(new):
    scales = np.exp(np.random.default_rng(0).normal(0, 0.6, 48)).astype(np.float32)
    tf.nn.relu(head(features(new), 48) * scales - 0.1, name="y")


def audio(new):
    x = new("wave", [1, 1, 512, 1])
    for seed, (before, after) in enumerate([(1, 8), (8, 1)]):
        x = tf.tanh(tf.nn.conv2d(x, weights(1, 9, before, after, seed=seed), 1, "SAME"))
    tf.reshape(x, [1, 512], name="y")


def regression_with_outliers(new):
    tf.exp(tf.nn.relu(new("x", [1, 12]) @ weights(12, 32)) @ (3 * weights(32, 3, seed=1)), name="y")


def many_labels(new):
    tf.sigmoid(6 * flat_head(features(new), 40) - 3, name="y")


def depth_map(new):
    tf.add(10.0, 4 * head(features(new, 48), 1), name="y")


# Real int8 loses these outputs' small parts, so they have no sound int8 conversion.
TOO_WIDE_FOR_INT8 = [masked_logits, one_tensor_detector, landmarks]
MODELS = [
    *TOO_WIDE_FOR_INT8,
    embedding,
    pooled_features,
    feature_map,
    audio,
    regression_with_outliers,
    many_labels,
    depth_map,
]
