import numpy as np
import tensorflow as tf

from tests.support.nets import save_graph


def test_accuracy_and_detections_are_measured_on_a_device(rig, tmp_path):
    def build(placeholder):
        x = placeholder("x", [1, 4])
        tf.nn.softmax(x, name="probs")
        boxes = np.float32([[[20 * at, 0, 20 * at + 9, 9] for at in range(4)]]) + x[..., None]
        tf.concat([boxes, tf.sigmoid(x)[..., None], np.ones((1, 4, 1), "f4")], 2, name="rows")

    samples = np.random.default_rng(0).normal(size=(40, 4)).astype("f4")
    np.save(tmp_path / "x.npy", samples)
    np.save(tmp_path / "y.npy", np.where(np.arange(40) < 4, samples.argmin(1), samples.argmax(1)))
    keys = f"TF_MODEL_FILE_PATH='{save_graph(tmp_path / 'm.pb', build)}'\n"
    ended = rig("validate", config=f"{keys}INPUT_DATA=x.npy\nLABELS=y.npy\nMAX_DROP=10\nDETECTIONS=rows\n")
    assert ended.verdict == "pass" and ended.report["device"], ended.text
    assert (ended.report["accuracy"]["engine"], ended.report["detections"]["matched"]) == (90, 160)
