"""Files in Keras 2's format, written here field by field and checked against NumPy."""

import json

import h5py
import numpy as np
import pytest

from parity.core.errors import Error
from parity.sources import loader
from tests.support.harness import settings
from tests.support.nets import weights

X = weights(2, 4, seed=9)[:1] * 3
KERNEL, BIAS = weights(4, 4), weights(2, 4, seed=1)[0]


def layer(kind, name, *nodes, **config):
    return {"class_name": kind, "name": name, "config": {"name": name, **config}, "inbound_nodes": list(nodes)}


def start(name="x", shape=(4,)):
    return layer("InputLayer", name, batch_input_shape=[None, *shape], dtype="float32", sparse=False, ragged=False)


def after(name, call=0, **keywords):
    return [[name, call, 0, keywords]]


def functional(*layers, name="model", nodes=()):
    ends = {"input_layers": [[layers[0]["name"], 0, 0]], "output_layers": [[layers[-1]["name"], 0, 0]]}
    return layer("Functional", name, *nodes, layers=list(layers), **ends)


@pytest.fixture
def computed(tmp_path):
    def run(layout, saved, x=X):
        with h5py.File(tmp_path / "old.h5", "w") as file:
            file.attrs.update(keras_version=b"2.4.0", model_config=json.dumps(layout).encode())
            root = file.create_group("model_weights")
            for name, arrays in saved.items():
                group = root.create_group(name)
                group.attrs["weight_names"] = [key.encode() for key in arrays]
                group.update(arrays)
        return loader.load(settings(tmp_path, TF_MODEL_FILE_PATH="old.h5")).run([x])[0]

    return run


def test_a_sequential_of_2017_keeps_its_hard_sigmoid(computed):
    first = layer("Dense", "fc/1", units=4, activation="hard_sigmoid", batch_input_shape=[None, 4], dtype="float32")
    layout = {"class_name": "Sequential", "config": [first, layer("LeakyReLU", "leak", alpha=0.1)]}
    got = computed(layout, {"fc/1": {"fc/1/kernel:0": KERNEL, "fc/1/bias:0": BIAS}})
    np.testing.assert_allclose(got, np.clip(0.2 * (X @ KERNEL + BIAS) + 0.5, 0, 1), rtol=1e-5)


def test_a_nested_model_with_batch_norm_and_ops_between_layers(computed):
    inner = functional(
        start("inner_x"),
        layer("BatchNormalization", "norm", after("inner_x"), axis=[1], epsilon=0.001),
        layer("Dense", "fc", after("norm"), units=4, use_bias=False),
        name="base",
        nodes=[after("x")],
    )
    layout = functional(
        start(),
        inner,
        layer("TFOpLambda", "plus", ["base", 1, 0, {"y": 3, "name": None}], function="__operators__.add"),
        layer("TFOpLambda", "times", ["plus", 0, 0, {"y": ["x", 0, 0]}], function="math.multiply"),
    )
    gamma, beta, mean, variance = abs(weights(4, 4, seed=2))
    saved = {"norm/gamma:0": gamma, "norm/beta:0": beta, "fc/kernel:0": KERNEL}
    saved |= {"norm/moving_mean:0": mean, "norm/moving_variance:0": variance}
    wanted = (((X - mean) / np.sqrt(variance + 0.001) * gamma + beta) @ KERNEL + 3) * X
    np.testing.assert_allclose(computed(layout, {"base": saved}), wanted, rtol=1e-4)


def test_spatial_dropout(computed):
    one = layer("SpatialDropout2D", "drop", after("x"), rate=0.5, trainable=True, dtype="float32", noise_shape=None)
    assert (
        computed(functional(start(shape=(1, 1, 4)), one), {}, X.reshape(1, 1, 1, 4)).ravel().tolist() == X[0].tolist()
    )


def test_a_dropped_argument_is_ignored_only_when_it_changes_nothing(computed):
    def depthwise(groups):
        one = layer("DepthwiseConv2D", "dw", after("x"), kernel_size=[1, 1], use_bias=False, groups=groups)
        saved = {"dw": {"dw/depthwise_kernel:0": BIAS.reshape(1, 1, 4, 1)}}
        return computed(functional(start(shape=(1, 1, 4)), one), saved, X.reshape(1, 1, 1, 4))

    np.testing.assert_allclose(depthwise(1).ravel(), X[0] * BIAS, rtol=1e-5)
    with pytest.raises(Error, match="groups"):
        depthwise(2)


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (layer("TFOpLambda", "op", ["x", 0, 0, {}], function="io.write_file"), "tf.io.write_file"),
        (layer("TFOpLambda", "op", ["x", 0, 0, {}], function="math._sys.exit"), "not among"),
        (layer("Lambda", "code", after("x"), function=["4wEA", None, None], function_type="lambda"), "safe mode"),
        (layer("MyAttention", "mine", after("x")), "MyAttention.*SavedModel"),
    ],
)
def test_code_is_not_run(computed, odd, message):
    with pytest.raises(Error, match=message):
        computed(functional(start(), odd), {})
