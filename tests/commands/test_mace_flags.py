"""The command lines of MACE's original validate.py. The engine's files are computed here with NumPy."""

import os

import numpy as np
import pytest
import tensorflow as tf

from tests.support.nets import save_graph, weights

KERNEL = weights(1, 1, 3, 2)
FIRST = ["--tf_input_file", "tf.in", "--mace_input_file", "mace.in", "--input_shape", "6,5,3"]
SECOND = ["--input_file=model_input", "--input_shape=1,6,5,3"]


@pytest.fixture
def check(validate, tmp_path):
    def build(new):
        tf.nn.conv2d(new("input_node", [1, 6, 5, 3]), KERNEL, 1, "SAME", name="output_node")

    def run(output, *flags):
        if output is not None:
            (tmp_path / "model.out").write_bytes(output if isinstance(output, bytes) else output.astype("f4").tobytes())
        return validate("--model_file", save_graph(tmp_path / "g.pb", build), "--mace_out_file", "model.out", *flags)

    return run


@pytest.mark.parametrize("wish", ["1", "true"])
def test_the_same_seed_gives_the_original_s_bytes(validate, tmp_path, wish):
    assert validate("--generate_data", wish, "--random_seed", "1", *FIRST).status == 0
    hwc, chw = (np.fromfile(tmp_path / name, np.float32) for name in ("tf.in", "mace.in"))
    assert hwc[:3].tolist() == np.float32([0.417022004702574, 0.7203244934421581, 0.00011437481734488664]).tolist()
    assert np.array_equal(hwc.reshape(6, 5, 3).transpose(2, 0, 1), chw.reshape(3, 6, 5))


def test_the_first_form(validate, check, tmp_path):
    validate("--generate_data", "true", *FIRST)
    nhwc = np.fromfile(tmp_path / "tf.in", np.float32).reshape(1, 6, 5, 3) @ KERNEL[0, 0]
    nchw, flags = nhwc.transpose(0, 3, 1, 2), [*FIRST, "--output_shape", "1,2,6,5"]
    assert check(nchw, *flags).status == 0
    os.utime(tmp_path / "model.out", (0, 0))
    check(None, *flags).assert_error("stale")
    assert check(nchw + 3e-5, *flags).status == 1
    check(nchw.astype("f4").tobytes() + b"\0\0", *flags).assert_error("242 bytes")
    check(nchw[:, :1], *FIRST, "--output_shape", "1,1,6,5").assert_error("[1,2,6,5]")


def test_the_second_form(validate, check, tmp_path):
    assert validate("--generate_data", "true", *SECOND).status == 0
    values = np.fromfile(tmp_path / "model_input", np.float32).reshape(1, 6, 5, 3)
    assert -1 <= values.min() < -0.5 and 0.5 < values.max() <= 1
    right = (values @ KERNEL[0, 0]).ravel()
    aside = np.roll(right, 1) - right * (np.roll(right, 1) @ right) / (right @ right)
    off = 0.997 * right + np.sqrt(1 - 0.997**2) * aside * np.linalg.norm(right) / np.linalg.norm(aside)
    flags = [*SECOND, "--output_shape", "1,6,5,2", "--input_node", "input_node", "--output_node", "output_node"]
    check(None, *flags).assert_error("model.out")
    endings = [check(off, *flags, "--mace_runtime", runtime) for runtime in ("cpu", "gpu", "dsp")]
    assert [(one.status, one.report["outputs"][0]["limit"]) for one in endings] == [(1, 0.999), (0, 0.995), (0, 0.93)]
    assert check(100 * right, *flags).status == 1
    check(right, *flags, "--mace_runtime", "npu").assert_error("npu")
    check(right, *flags, "--mace_runtme", "cpu").assert_error("--mace_runtme")
    check(right, *flags, "--model_file", "gone.pb").assert_error("gone.pb")
