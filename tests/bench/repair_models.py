"""Trained classifiers for the repair benchmark, and the two kinds of damage that it does to them."""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np

L = keras.layers
CLASSES, FACTOR = 8, 250


@dataclass(frozen=True)
class Subject:
    name: str
    load: Callable  # gives the model, its calibration data, and labelled samples that it was not trained on
    uneven: dict  # for each case, the groups of layers that write one tensor and that read it


def strokes(count, size, seed):
    """Noisy pictures of one stroke, whose direction is the class."""
    random = np.random.default_rng(seed)
    labels = random.integers(CLASSES, size=count)
    angles = ((labels + random.uniform(-0.45, 0.45, count)) * np.pi / CLASSES).reshape(-1, 1, 1)
    rows, columns = np.mgrid[:size, :size][:, None] / size - random.uniform(0.4, 0.6, (2, count, 1, 1))
    across = rows * np.cos(angles) - columns * np.sin(angles)
    images = np.exp(-((across / 0.07) ** 2))[..., None] * random.uniform(0.3, 0.6, (count, 1, 1, 3))
    return np.float32(images + random.uniform(0, 0.4, images.shape)), labels


def trained(build, size, epochs=4):
    def load():
        keras.utils.set_random_seed(0)
        image = keras.Input((size, size, 3), name="image")
        model = keras.Model(image, L.Dense(CLASSES, "softmax", name="classes")(build(image)))
        for layer in model.layers:
            if isinstance(layer, L.BatchNormalization):
                layer.momentum = 0.9
        images, labels = strokes(3200, size, seed=0)
        rate = keras.optimizers.schedules.CosineDecay(0.004, 100 * epochs)
        model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
        model.fit(images, labels, epochs=epochs, verbose=0)
        return model, images[:100], *strokes(1000, size, seed=1)

    return load


def mobilenet(image):
    return keras.applications.MobileNetV2(None, 0.35, False, None, image, "avg").output


def separable(x):
    x = L.Conv2D(16, 3, 2, activation="relu", name="stem")(x)
    for at, channels in enumerate([32, 48, 64]):
        x = L.ReLU()(L.BatchNormalization()(L.DepthwiseConv2D(3, padding="same", name=f"depthwise{at}")(x)))
        x = L.Conv2D(channels, 1, activation="relu", name=f"pointwise{at}")(x)
    return L.Flatten()(x)


def residual(x):
    x = L.Conv2D(16, 3, 2, activation="relu", name="stem")(x)
    for at in range(3):
        branch = L.Conv2D(16, 3, padding="same", activation="relu", name=f"first{at}")(x)
        x = L.ReLU()(L.Add()([x, L.Conv2D(16, 3, padding="same", name=f"second{at}")(branch)]))
    return L.GlobalAveragePooling2D()(x)


def pooling(x):
    for at, channels in enumerate([12, 24, 48]):
        x = L.MaxPool2D()(L.Conv2D(channels, 3, padding="same", activation="relu", name=f"conv{at}")(x))
    return L.Dense(64, "relu", name="hidden")(L.Flatten()(x))


def dense(x):
    x = L.Flatten()(x)
    for at, width in enumerate([96, 64, 48, 32]):
        x = L.Dense(width, "relu", name=f"dense{at}")(x)
    return x


def digits(folder):
    data, order = np.load(folder / "digits/digits.npz"), np.random.RandomState(0).permutation(1797)
    images, labels = np.float32(data["x"][order] / 16).reshape(-1, 8, 8, 1), data["y"][order].astype(int)
    model = keras.saving.load_model(folder / "made/digits.keras", compile=False)
    return model, images[:100], images[1197:], labels[1197:]


def subjects(published):
    """Only where a tensor is linear in its channels can one of them grow and leave the function as it was."""
    stream = ["block_1_project_BN", "block_2_project_BN"], ["block_2_expand", "block_3_expand"]
    bottleneck = ["expanded_conv_project_BN"], ["block_1_expand"]
    two = [(["stem"], ["depthwise0"]), (["pointwise1"], ["depthwise2"])]
    found = [
        Subject("separable", trained(separable, 16), {"uneven": two[1:], "uneven twice": two}),
        Subject("residual", trained(residual, 16), {"uneven": [(["first1"], ["second1"])]}),
        Subject("pooling", trained(pooling, 16), {"uneven": [(["conv0"], ["conv1"])]}),
        Subject("dense", trained(dense, 12, 8), {"uneven": [(["dense1"], ["dense2"])]}),
        Subject("MobileNetV2", trained(mobilenet, 32), {"uneven": [bottleneck], "uneven residual": [stream]}),
    ]
    if published:
        found.append(Subject("digits", lambda: digits(published), {"uneven": [(["c1"], ["dw2"])]}))
    return found


def make_uneven(model, groups, images):
    """The most active channel of each group's writers grows, and its readers' weights for it shrink as much."""
    for writers, readers in groups:
        values = keras.Model(model.inputs, model.get_layer(writers[0]).output)([images])
        reaches = abs(np.asarray(values)).reshape(-1, values.shape[-1]).max(0)
        factors = np.where(np.arange(len(reaches)) == reaches.argmax(), FACTOR, 1).astype(np.float32)
        for name in writers:
            for weights in model.get_layer(name).weights[:2]:  # a kernel and a bias, or a batch norm's gamma and beta
                weights.assign(weights * factors)
        for name in readers:
            model.get_layer(name).kernel.assign(model.get_layer(name).kernel / factors[:, None])
