"""Judges a converted file against a model that Parity cannot load. NumPy stands for PyTorch or JAX here.

Run it with `python -m examples.any_framework`.
"""

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

import parity

random = np.random.default_rng(0)
weights = random.normal(size=(16, 4)).astype("float32")
inputs = random.normal(size=(20, 16)).astype("float32")


def original(x: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(np.tanh(x @ weights / 4))


ported = tf.function(lambda x: tf.tanh(x @ weights / 4)).get_concrete_function(tf.TensorSpec([1, 16]))
converted = tf.lite.TFLiteConverter.from_concrete_functions([ported], tf.Module()).convert()

# With the function itself, Parity can also try corner cases.
parity.validate(original, inputs, converted_model=converted).assert_passed()

# With its saved outputs, the framework need not even be installed here.
report = parity.validate(None, inputs, expected_data=original(inputs), converted_model=converted)
report.assert_passed()
print(report)
