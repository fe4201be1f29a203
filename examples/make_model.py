#!/usr/bin/env python3
"""Writes the example, a small image classifier with seeded random weights, as a frozen GraphDef.

.venv/bin/python examples/make_model.py parity/example.pb
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf


def build() -> Any:
    random = np.random.RandomState(7)  # the generator whose stream NumPy promises to keep

    def weights(*shape: int) -> Any:
        values = random.standard_normal(shape) * np.sqrt(2 / np.prod(shape[:-1]))
        return values.astype(np.float32)

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 32, 32, 3], "image")
        for layer, (channels_in, channels) in enumerate([(3, 8), (8, 16)], 1):
            with tf.name_scope(f"block{layer}"):
                x = tf.nn.conv2d(x, weights(3, 3, channels_in, channels), 2, "SAME", name="conv")
                x = tf.nn.relu(tf.nn.bias_add(x, 0.1 * weights(channels), name="bias"), name="relu")
        x = tf.reshape(tf.nn.avg_pool2d(x, 4, 4, "VALID", name="pool"), [-1, 64], name="flatten")
        tf.nn.softmax(tf.matmul(x, 2 * weights(64, 5), name="logits"), name="probabilities")
    return graph.as_graph_def()


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(build().SerializeToString(deterministic=True))
