"""Models that the tests and the benchmark build for themselves, with seeded random weights."""

import keras
import numpy as np
import tensorflow as tf

from parity.core.tensors import Spec
from parity.data import generate

L = keras.layers


def save_graph(file, build, text=False):
    """Writes the graph that `build(placeholder)` makes. Placeholders are float32 unless told otherwise."""

    def placeholder(name, shape, dtype=tf.float32):
        return tf.compat.v1.placeholder(dtype, shape, name)

    with tf.Graph().as_default() as graph:
        build(placeholder)
    definition = graph.as_graph_def()
    file.write_bytes(str(definition).encode() if text else definition.SerializeToString())
    return file


def weights(*shape, seed=0):
    return (np.random.default_rng(seed).standard_normal(shape) / np.sqrt(np.prod(shape[:-1]))).astype(np.float32)


def settled(model):
    """Gives batch norm the statistics of real activations. Without them a deep random network outputs almost zero."""
    random = np.random.default_rng(0)
    for layer in model.layers:
        if isinstance(layer, L.BatchNormalization):
            layer.momentum = 0.0
            layer.gamma.assign(random.uniform(0.5, 1, layer.gamma.shape))
            layer.beta.assign(random.uniform(0.5, 1.5, layer.beta.shape))
    spec = Spec("image", (1, *model.input_shape[1:]), np.dtype("float32"))
    model(np.concatenate([generate.sample(spec, (-1, 1), random) for _ in range(8)]), training=True)
    return model


def mobilenet(size=224):
    keras.utils.set_random_seed(0)
    return settled(keras.applications.MobileNetV2((size, size, 3), weights=None, classifier_activation=None))


def segmenter():
    keras.utils.set_random_seed(1)
    image = keras.Input((48, 48, 3), name="image")
    fine = L.ReLU()(L.BatchNormalization()(L.Conv2D(8, 3, padding="same")(image)))
    coarse = L.ReLU(6.0)(L.BatchNormalization()(L.DepthwiseConv2D(3, 2, "same")(fine)))
    both = L.Concatenate()([fine, L.UpSampling2D(interpolation="bilinear")(L.Conv2D(8, 1)(coarse))])
    return settled(keras.Model(image, L.Conv2D(2, 3, padding="same", activation="softmax", name="mask")(both)))


def detector():
    keras.utils.set_random_seed(2)
    image = keras.Input((64, 64, 3), name="image")
    x = image
    for channels in 8, 16, 32:
        x = L.LeakyReLU(0.1)(L.BatchNormalization()(L.Conv2D(channels, 3, 2, "same")(x)))
    heads = L.Conv2D(4, 1, name="boxes")(x), L.Conv2D(3, 1, activation="sigmoid", name="scores")(x)
    return settled(keras.Model(image, heads))


def attention():
    keras.utils.set_random_seed(3)
    tokens = keras.Input((12,), dtype="int32", name="tokens")
    x = L.LayerNormalization()(L.Embedding(50, 16)(tokens))
    x = L.LayerNormalization()(x + L.MultiHeadAttention(2, 8)(x, x))
    return keras.Model(tokens, L.Dense(4, name="logits")(L.GlobalAveragePooling1D()(x)))
