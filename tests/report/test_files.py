"""Parity replaces or removes only what it wrote, and no old pass survives."""

import pytest

from tests.support.harness import EXAMPLE


@pytest.mark.parametrize(
    ("name", "content"),
    [("x.npy", b"\x93NUMPY"), ("net.config", b"SEED=1"), ("a.json", b'{"verdict": "pass", "by": "me"}'), ("b", b"{")],
)
def test_a_file_of_the_user_s_is_no_place_for_the_report(parity, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    ended = parity(f"REPORT={name}", "BUILD_DIR=b_")
    assert ended.status == 2 and "Parity did not write" in ended.text
    assert (tmp_path / name).read_bytes() == content and not (tmp_path / "b_").exists()


def test_an_empty_file_is(parity, tmp_path):
    (tmp_path / "report.json").touch()
    assert parity().verdict == "pass"


@pytest.mark.parametrize(
    ("target", "name"),
    [("validate", "report.html"), ("matrix", "report.md"), ("matrix", "report.html"), ("matrix", "report.xml")],
)
def test_a_file_of_the_user_s_beside_the_report_stops_the_run(make, tmp_path, target, name):
    (tmp_path / "report.json").write_text('{"verdict": "pass"}')
    (tmp_path / name).write_text("mine")
    make(target=target).assert_error(name)
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize("target", ["validate", "matrix", "package", "run"])
@pytest.mark.parametrize("python", ["python3.99", "/bin/false"])
def test_an_old_pass_does_not_outlive_a_python_that_does_not_run(make, tmp_path, target, python):
    (tmp_path / "report.json").write_text('{"verdict": "pass"}')
    make(f"PYTHON={python}", target=target).assert_error(python, "correct PYTHON")


def test_a_line_without_effect_is_noted_in_the_result_and_beside_an_error(parity, tmp_path):
    (tmp_path / "model.config").write_text(f"TF_MODEL_FILE_PATH='{EXAMPLE}'\nTFLITE_MODEL=x.tflite\n")
    for ended in parity(), parity("SAMPLES=0"):
        assert ended.text.count("note: TFLITE_MODEL") == 1 and "TFLITE_MODEL" in ended.report["notes"][0]
    assert "note: TFLITE_MODEL" in parity(target="convert").text
