"""State is a variable that is written, and whose value can reach an output."""

import keras
import pytest
import tensorflow as tf

from parity.core import records
from parity.sources import loader
from tests.support.graphs import save_function
from tests.support.harness import settings, verdicts
from tests.support.nets import L, weights


def counts(module, x):
    module.count.assign_add(1.0)
    return x * module.gain


def counts_in_a_loop(module, x):
    return tf.while_loop(lambda at, _: at < 3, lambda at, y: (at + 1, counts(module, y)), (0, x))[1]


def counts_in_a_branch(module, x):
    return tf.cond(x[0, 0] > 0, lambda: counts(module, x), lambda: x * module.gain + 1)


def stops_a_loop(module, x):
    module.count.assign_add(1.0)
    return tf.while_loop(lambda at, _: at < module.count, lambda at, y: (at + 1, y * 2), (0.0, x))[1]


def saved(folder, compute):
    module = tf.Module()
    module.count, module.gain = tf.Variable(0.0), tf.Variable(3.0)
    call = tf.function(lambda x: {"y": compute(module, x)}, input_signature=[tf.TensorSpec([1, 4], name="x")])
    tf.saved_model.save(module, str(folder / "net"), signatures=call)
    return folder / "net"


@pytest.mark.parametrize("compute", [counts, counts_in_a_loop, counts_in_a_branch])
def test_a_counter_is_state_only_if_an_output_reads_it(judged, tmp_path, compute):
    assert verdicts(judged(saved(tmp_path, compute), ENGINE="onnx")) == {"y": "pass"}
    reads_it = saved(tmp_path, lambda module, x: compute(module, x) + module.count)
    assert loader.load(settings(TF_MODEL_FILE_PATH=reads_it)).stateful


def test_a_counter_that_ends_a_loop_is_state(tmp_path):
    assert loader.load(settings(TF_MODEL_FILE_PATH=saved(tmp_path, stops_a_loop))).stateful


@pytest.mark.parametrize("form", ["m.keras", "exported"])
def test_dropout_that_is_off_is_no_state(judged, tmp_path, form):
    model = keras.Sequential([keras.Input((3, 6)), L.GRU(4, dropout=0.2, recurrent_dropout=0.2)])
    model.save(tmp_path / "m.keras")
    model.export(tmp_path / "exported", verbose=False)
    assert set(verdicts(judged(form)).values()) == {"pass"} and not records.reference_in(judged.reference).stateful


@pytest.mark.parametrize("engine", ["litert", "onnx", "mnn"])
def test_a_saved_model_without_variables_is_inlined(parity, tmp_path, engine):
    save_function(tmp_path / "net", lambda x: tf.tanh(tf.sin(x) @ weights(4, 3)), x=[1, 4])
    ended = parity("TF_MODEL_FILE_PATH=net", f"ENGINE={engine}", target="locate")
    assert ended.verdict == "pass" and len(ended.report["layers"]) > 1, ended.text
