"""Models that others trained and published, with their makers' own conversions."""

import numpy as np
import pytest

from parity.core.errors import Error
from tests.support.harness import verdicts

RESNET, VWW, KWS = "mlperf-tiny/pretrainedResnet", "mlperf-tiny/vww_96", "mlperf-tiny/kws_ref_model"
CAT, HAND = "photos/cat_256.png", "hand-gesture/keypoint_classifier"
PATHS = ("INPUT_DATA", "CONVERTED_MODEL")


@pytest.mark.parametrize(
    ("name", "keys", "verdict"),
    [
        (f"{RESNET}.h5", {}, "pass"),
        (f"{RESNET}.h5", {"CONVERTED_MODEL": f"{RESNET}.tflite"}, "pass"),
        (f"{RESNET}.h5", {"CONVERTED_MODEL": f"{RESNET}_quant.tflite", "INPUT_RANGE": "0,255"}, "pass"),
        (
            f"{RESNET}.h5",
            {"CONVERTED_MODEL": f"{RESNET}_quant.tflite", "INPUT_RANGE": "0,255", "INPUT_DATA": CAT},
            "pass",
        ),
        (f"{VWW}.h5", {}, "pass"),
        (f"{VWW}.h5", {"CONVERTED_MODEL": f"{VWW}_int8.tflite", "INPUT_RANGE": "0,1"}, "pass"),
        (f"{VWW}.h5", {"CONVERTED_MODEL": f"{VWW}_int8.tflite", "INPUT_RANGE": "0,1", "INPUT_DATA": CAT}, "pass"),
        ("mlperf-tiny/ad01.h5", {}, "pass"),
        ("mlperf-tiny/ad01.h5", {"RULE": "abs"}, "pass"),
        ("mlperf-tiny/ad01.h5", {"PRECISION": "int8"}, "inconclusive"),
        (KWS, {}, "pass"),
        (KWS, {"CONVERTED_MODEL": f"{KWS}_float32.tflite"}, "fail"),
        ("espcn/ESPCN_x2.pb", {"INPUT_SHAPE": "1,40,30,1", "INPUT_RANGE": "0,1", "INPUT_DATA": CAT}, "pass"),
        ("tf2onnx/ae0.pb", {}, "pass"),
        ("tf2onnx/fc-layers.pb", {}, "pass"),
        ("tf2onnx/lstm.pb", {}, "inconclusive"),
        ("tf2onnx/regression_sm", {}, "pass"),
        ("tf-serving/half_plus_two_cpu", {}, "pass"),
        ("tf-serving/half_plus_two_cpu", {"SIGNATURE": "regress_x2_to_y3"}, "pass"),
        (f"{HAND}.hdf5", {"CONVERTED_MODEL": f"{HAND}.tflite", "INPUT_DATA": "hand-gesture/keypoint_in.npy"}, "pass"),
        (f"{HAND}.hdf5", {"PRECISION": "int8", "INPUT_DATA": "hand-gesture/keypoint_in.npy"}, "pass"),
        ("arm-kws/DS_CNN_S.pb", {"TF_INPUT_NODE": "Mfcc", "INPUT_SHAPE": "1,49,10", "INPUT_RANGE": "-50,21"}, "pass"),
        ("mlnet/model_types_test", {}, "pass"),
        ("engine-faults/uneven_padding.pb", {}, "pass"),
        ("engine-faults/large_softplus.pb", {}, "fail"),
    ],
)
def test_verdict(judged, published, name, keys, verdict):
    keys = {key: published / value if key in PATHS else value for key, value in keys.items()}
    assert set(verdicts(judged(published / name, **keys)).values()) == {verdict}


def test_the_cat_is_a_cat(judged, published):
    judged(published / f"{RESNET}.h5", INPUT_DATA=published / CAT, INPUT_RANGE="0,255")
    assert np.load(judged.actual / "0/00000.npy")[0, 3] > 0.95


@pytest.mark.parametrize("data", ["keep_prob=1", ":1"])
def test_dropout_switched_off(judged, published, data):
    assert verdicts(judged(published / "tf2onnx/lstm.pb", INPUT_DATA=data)) == {"output": "pass"}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("dtln/dtln_saved_model", "stateful model: it has no op for Angle"),
        ("arm-kws/DS_CNN_S.pb", "wav_data.*TF_INPUT_NODE"),
        ("espcn/ESPCN_x2.pb", "INPUT_SHAPE"),
    ],
)
def test_refusal(judged, published, name, message):
    with pytest.raises(Error, match=message):
        judged(published / name)
