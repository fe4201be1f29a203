"""A converted model is all of its files."""

import shutil

import onnx
import pytest

from parity.core.errors import Error
from tests.support.graphs import network
from tests.support.harness import EXAMPLE


def onnx_with_external_weights(judged, model, folder):
    judged(model, ENGINE="onnx")
    (folder / "data").mkdir(parents=True)
    split = {"save_as_external_data": True, "location": "data/w é.bin", "size_threshold": 0}
    onnx.save(onnx.load(judged.converted / "model.onnx"), str(folder / "net"), **split)
    return "data/w é.bin", "data/w é.bin"


def mnn_with_external_weights(judged, model, folder):
    import _tools

    folder.mkdir()
    files = ["--modelFile", str(model), "--MNNModel", str(folder / "net")]
    _tools.mnnconvert(["mnnconvert", "-f", "TF", *files, "--saveExternalData"])
    return "net.weight", "model.mnn.weight"


@pytest.mark.parametrize(
    ("engine", "split"), [("onnx", onnx_with_external_weights), ("mnn", mnn_with_external_weights)]
)
def test_weights_beside_the_model_are_read_hashed_and_packaged(judged, parity, tmp_path, engine, split):
    weights_file, packaged = split(judged, network(tmp_path, "g.pb"), tmp_path / "right")
    split(judged, network(tmp_path, "other.pb", broken=["stem"]), tmp_path / "wrong")
    words = ["TF_MODEL_FILE_PATH=g.pb", f"ENGINE={engine}", "CONVERTED_MODEL=right/net", "PACKAGE_DIR=p"]
    sound = parity(*words)
    assert sound.verdict == "pass" and "right/net, which you supplied" in sound.text.splitlines()[0], sound.text
    assert parity(*words, target="package").status == 0
    assert (tmp_path / "p" / packaged).read_bytes() == (tmp_path / "right" / weights_file).read_bytes()

    shutil.copy(tmp_path / "wrong" / weights_file, tmp_path / "right" / weights_file)
    parity(*words, target="package").assert_error("has not been run")
    spoiled = parity(*words)
    assert spoiled.verdict == "fail" and spoiled.report["hashes"]["converted"] != sound.report["hashes"]["converted"]


def test_missing_weights_are_named(judged, tmp_path):
    weights_file, _ = onnx_with_external_weights(judged, EXAMPLE, tmp_path / "theirs")
    (tmp_path / "theirs/data").rename(tmp_path / "data")  # into the working directory, where they do not count
    with pytest.raises(Error, match=f"theirs/{weights_file}, which is not there"):
        judged(EXAMPLE, ENGINE="onnx", CONVERTED_MODEL="theirs/net")
