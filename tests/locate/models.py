"""Small models with one known weakness, and their files."""

import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf

from tests.support.nets import save_graph, weights


def uneven_graph(folder, factor=300, name="net.pb"):
    """The same function for any factor, but the first channel of `stem` is that much larger."""
    scales = np.float32([factor, *[1] * 7])

    def build(new):
        x = new("x", [1, 10, 10, 3])
        with tf.name_scope("stem"):
            x = tf.nn.relu(tf.nn.conv2d(x, weights(3, 3, 3, 8) * scales, 1, "SAME"))
        with tf.name_scope("spatial"):
            kernel = 3 * weights(3, 3, 8, 1, seed=1) / scales[:, None]
            x = tf.nn.relu(tf.nn.depthwise_conv2d(x, kernel, [1] * 4, "SAME"))
        for at, layer in enumerate(["mix", "head"]):
            with tf.name_scope(layer):
                x = tf.nn.leaky_relu(tf.nn.conv2d(x, weights(3, 3, x.shape[-1], 48 - 42 * at, seed=at), 1, "SAME"))
        tf.identity(x, "y")

    return save_graph(folder / name, build)


def pictures(file, count, top=1.0, seed=0):
    np.save(file, np.random.default_rng(seed).uniform(-top, top, (count, 10, 10, 3)).astype(np.float32))
    return file


def converted(parity, target, *words):
    """Parity's own conversion, as a file that a user might supply."""
    return Path(shutil.copyfile(parity(*words).report["files"]["converted"], target))
