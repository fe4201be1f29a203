"""Conversions under test. Run it with `python -m pytest examples/in_pytest.py`."""

import keras
import numpy as np

import parity


def test_the_model_survives_fp16() -> None:
    model = keras.Sequential([keras.Input((16,)), keras.layers.Dense(8, "relu"), keras.layers.Dense(4)])
    parity.validate(model, precision="fp16").assert_passed()


def test_two_arrays_agree() -> None:
    expected = np.random.default_rng(0).normal(size=(32, 10)).astype("float32")
    actual = expected.astype("float16").astype("float32")
    parity.assert_close(actual, expected, precision="fp16")
