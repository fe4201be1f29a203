"""Trains a small classifier of bars and crosses, and saves it with labelled pictures, in build/ beside this file.

One channel of its first layer is then made 400 times larger, and the next layer's weights for that channel as much
smaller. The model computes the same, as it would after a batch norm is folded into it, but int8 no longer can.
"""

from pathlib import Path
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

SIZE, FACTOR = 12, 400


def pictures(count: int, seed: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Noise with nothing in it, a level bar, an upright bar, or both."""
    random = np.random.default_rng(seed)
    images, labels = random.uniform(0, 0.5, (count, SIZE, SIZE, 1)), random.integers(4, size=count)
    for image, label in zip(images, labels, strict=True):
        if label & 1:
            image[random.integers(2, SIZE - 2), 2:-2] += 0.4
        if label & 2:
            image[2:-2, random.integers(2, SIZE - 2)] += 0.4
    return images.clip(0, 1).astype(np.float32), labels


def classifier() -> Any:
    keras.utils.set_random_seed(0)
    layers = [
        keras.Input((SIZE, SIZE, 1), name="picture"),
        keras.layers.Conv2D(8, 3, activation="relu", name="stem"),
        keras.layers.DepthwiseConv2D(3, activation="relu", name="spatial"),
        keras.layers.Conv2D(32, 3, activation="relu", name="mix"),
        keras.layers.GlobalMaxPooling2D(name="pool"),
        keras.layers.Dense(4, activation="softmax", name="shape"),
    ]
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    model.fit(*pictures(2000, seed=0), epochs=4, verbose=0)
    return model


def make_uneven(model: Any, images: NDArray[Any]) -> None:
    stem, spatial = model.get_layer("stem"), model.get_layer("spatial")
    factors = np.where(np.arange(8) == np.max(stem(images), (0, 1, 2)).argmax(), FACTOR, 1)
    stem.set_weights([weights * factors for weights in stem.get_weights()])
    spatial.kernel.assign(spatial.kernel / factors[:, None])


def main(folder: Path) -> None:
    model, (images, labels), (calibration, _) = classifier(), pictures(600, seed=1), pictures(100, seed=2)
    make_uneven(model, calibration)
    folder.mkdir(parents=True, exist_ok=True)
    model.save(folder / "model.keras")
    for name, values in ("pictures", images), ("labels", labels), ("calibration", calibration):
        np.save(folder / f"{name}.npy", values)


if __name__ == "__main__":
    main(Path(__file__).with_name("build"))
