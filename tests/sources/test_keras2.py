"""Files that Keras 2 really saved, against what it computed before saving them."""

import json
import os

import h5py
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from parity.core.errors import Error
from parity.sources import loader
from tests.support.harness import settings, verdicts
from tests.support.nets import weights

K = tf_keras.layers
pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")


class Ramp(tf_keras.initializers.Initializer):
    def __call__(self, shape, dtype=None):
        return tf.reshape(tf.linspace(-1.0, 1.0, np.prod(shape)), shape)


def normalised():
    norm = K.Normalization()
    norm.adapt(50 + 100 * weights(20, 4))
    return tf_keras.Sequential([K.Input((4,)), norm, K.Dense(3)])


def nested_with_ops():
    inner = tf_keras.Sequential([K.Input((4,)), K.BatchNormalization(), K.Dense(4)], name="base")
    inner.layers[0].set_weights(list(abs(weights(4, 4, seed=2))))
    x = K.Input((4,), name="x")
    return tf_keras.Model(x, tf.math.sin((inner(x) + 3) * x)[:, 1:])


def pictures():
    layers = [K.Rescaling(0.5, 1), K.SpatialDropout2D(0.5), K.DepthwiseConv2D(3), K.LeakyReLU(0.1), K.Flatten()]
    return tf_keras.Sequential([K.Input((5, 5, 2)), *layers])


MODELS = {
    "normalisation": normalised,
    "nested with ops": nested_with_ops,
    "pictures": pictures,
    "hard sigmoid": lambda: tf_keras.Sequential([K.Dense(4, "hard_sigmoid", input_shape=(4,))]),
    "own initialiser": lambda: tf_keras.Sequential([K.Input((4,)), K.Dense(2, kernel_initializer=Ramp())]),
    "recurrent": lambda: tf_keras.Sequential([K.Input((3, 2)), K.Bidirectional(K.GRU(3, dropout=0.3))]),
}


def edited(file, edit):
    with h5py.File(file, "r+") as stored:
        layout = json.loads(stored.attrs["model_config"])
        edit(layout)
        stored.attrs["model_config"] = json.dumps(layout)
    return file


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
@pytest.mark.parametrize("name", MODELS)
def test_the_reference_is_what_keras_2_computes(tmp_path, name, suffix):
    model = MODELS[name]()
    model.save(file := tmp_path / f"m{suffix}")
    x = 9 * weights(2, *model.input_shape[1:], seed=9)[:1]
    np.testing.assert_allclose(loader.load(settings(TF_MODEL_FILE_PATH=file)).run([x])[0], model(x), atol=1e-6)


def test_a_file_of_2017_with_slashes_in_its_names(judged, tmp_path):
    def as_in_2017(layout):
        layout["config"] = layout["config"]["layers"][1:]

    layers = [K.Dense(4, input_shape=(4,), name="fc/1"), K.Dense(2, name="fc/2")]
    tf_keras.Sequential(layers).save(tmp_path / "m.h5")
    assert verdicts(judged(edited(tmp_path / "m.h5", as_in_2017))) == {"fc_2": "pass"}
    assert verdicts(judged("m.h5", TF_OUTPUT_NODE="fc_1")) == {"fc_1": "pass"}


@pytest.mark.parametrize(
    ("kind", "config", "message"),
    [
        ("TFOpLambda", {"function": "io.write_file"}, "tf.io.write_file"),
        ("TFOpLambda", {"function": "math._sys.exit"}, "not among"),
        ("Lambda", {"function": ["4wEA", None, None], "function_type": "lambda"}, "safe mode"),
        ("Lambda", {"function": "getcwd", "function_type": "function", "module": "os"}, "safe mode"),
        ("InstanceMethod", {"attr_name": "numpy"}, "safe mode"),
        ("Dense", {"activation": {"module": "os", "class_name": "function", "config": "getcwd"}}, "comes from os"),
        ("MyAttention", {}, "MyAttention.*SavedModel"),
    ],
)
def test_code_is_not_run(tmp_path, kind, config, message):
    def plant(layout):
        layout["config"]["layers"][-1] |= {"class_name": kind, "config": {"name": "odd", **config}}

    MODELS["hard sigmoid"]().save(tmp_path / "m.h5")
    with pytest.raises(Error, match=message):
        loader.load(settings(TF_MODEL_FILE_PATH=edited(tmp_path / "m.h5", plant)))


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_a_saved_lambda_is_refused_before_it_runs(tmp_path, suffix):
    def leave_a_mark(x, folder=str(tmp_path / "ran")):
        __import__("os").makedirs(folder, exist_ok=True)
        return x

    leave_a_mark.__name__ = "<lambda>"
    tf_keras.Sequential([K.Input((2,)), K.Lambda(leave_a_mark)]).save(tmp_path / f"m{suffix}")
    os.rmdir(tmp_path / "ran")
    with pytest.raises(Error, match="safe mode"):
        loader.load(settings(TF_MODEL_FILE_PATH=tmp_path / f"m{suffix}"))
    assert not (tmp_path / "ran").exists()
