"""validate.py on saved tensors and inline values."""

import subprocess
import sys

import numpy as np
import pytest

from parity.core.paths import HOME

EXPECTED = np.array([[0.5, -1.25, 3], [4, 0.125, -2]], np.float32)


@pytest.fixture
def pair(validate, tmp_path):
    def run(actual, expected=EXPECTED, *flags):
        np.save(tmp_path / "a.npy", actual)
        np.save(tmp_path / "e.npy", expected)
        return validate("--expected", "e.npy", "--actual", "a.npy", *flags)

    return run


def test_each_verdict_has_its_exit_status(pair):
    endings = [
        pair(EXPECTED),
        pair(-EXPECTED),
        pair(EXPECTED, EXPECTED, "--tolerance", "x"),
        pair(EXPECTED * 0, EXPECTED * 0),
    ]
    assert [(one.status, one.verdict) for one in endings] == list(enumerate(["pass", "fail", "error", "inconclusive"]))
    assert "own magnitude" in endings[0].text and "PASS" in endings[0].text
    assert all({"format", "message", "outputs", "cause", "culprit"} <= one.report.keys() for one in endings)


def test_a_failure_shows_the_element_the_limit_and_the_tolerance_that_would_pass(pair):
    actual = EXPECTED.copy()
    actual[1, 2] = -2.0625
    text = pair(actual).text
    assert "a.npy[1, 2] in sample 0: actual -2.06, expected -2" in text and "limit of 0.001" in text
    assert "would have passed a.npy: 0.016" in text and "PASS" not in text
    assert pair(actual, EXPECTED, "--tolerance", "0.016").status == 0


def test_the_report_is_strict_json_even_with_nan(pair, tmp_path):
    assert pair(EXPECTED * np.nan).report["outputs"][0]["worst"]["actual"] == "nan"
    assert ": NaN" not in (tmp_path / "report.json").read_text()


def test_storage_order_is_no_difference(pair):
    assert pair(np.asfortranarray(EXPECTED).astype(">f4")).status == 0


def test_raw_and_text_take_the_other_side_s_shape(validate, tmp_path):
    np.save(tmp_path / "e.npy", EXPECTED)
    (tmp_path / "a.csv").write_bytes(b"\xef\xbb\xbf0,5;-1,25;3\r\n4;0,125;-2\r\n")
    (tmp_path / "a.out").write_bytes(EXPECTED.tobytes())
    for expected, actual in ("e.npy", "a.csv"), ("e.npy", "a.out"), ("a.out", "a.csv"), ("a.csv", "e.npy"):
        assert validate("--expected", expected, "--actual", actual).status == 0
    for content in EXPECTED.tobytes() + b"\0\0\0", EXPECTED.tobytes()[:-4], b"":
        (tmp_path / "a.out").write_bytes(content)
        validate("--expected", "e.npy", "--actual", "a.out").assert_error("bytes")


def test_folders_pair_up_by_name_and_have_a_spread(validate, tmp_path):
    for side in "ea":
        (tmp_path / side).mkdir()
        for at in range(3):
            np.save(tmp_path / side / f"s{at}.npy", 100 + EXPECTED * at + np.float32(0.05 * (side == "a")))
    assert validate("--expected", "e/s1.npy", "--actual", "a/s1.npy").status == 0
    assert validate("--expected", "e", "--actual", "a").status == 1
    (tmp_path / "a/s1.npy").unlink()
    validate("--expected", "e", "--actual", "a").assert_error("s1")


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--out_values", "0.5,-1.25,3:4,0.125,-2.0009"], 0, "PASS"),
        (["--out_values", "0.5,-1.25,3:4,0.125,-2.002"], 1, "0.001"),
        (["--out_values=0.5,-1.25,3:4,0.125,-2.002", "--threshold=0.01"], 0, "PASS"),
        (["--out_values", "0.5,-1.25"], 3, "partial: 2 of its 6"),
        (["--out_values", "-0.5,-1.25"], 1, "partial"),
        (["--out_values", "0.5,-1.25,3,4,0.125,-2,7"], 1, "7"),
        (["--out_values", "0.5,-1.25,nan,4,0.125,-2"], 3, "NaN"),
        (["--out_values", ""], 2, "no numbers"),
        (["--out_values", "0.5,,3"], 2, "empty"),
        (["--out_values", "0.5", "--treshold", "1"], 2, "--treshold"),
    ],
)
def test_inline_values(validate, tmp_path, flags, status, words):
    np.save(tmp_path / "a.npy", EXPECTED)
    ended = validate("--actual", "a.npy", *flags)
    assert ended.status == status and words in ended.text, ended.text


def test_an_error_replaces_the_last_report(pair, validate):
    assert pair(EXPECTED).verdict == "pass"
    validate("--expected", "e.npy", "--actual", "gone.npy").assert_error("gone.npy")
    assert pair(EXPECTED).verdict == "pass"
    validate("--expected", "e.npy", "--actual", "--rule", "abs").assert_error("--actual")


def test_the_report_never_overwrites_an_input(pair, tmp_path):
    pair(EXPECTED)
    command = [sys.executable, HOME / "validate.py", "--expected", "e.npy", "--actual", "a.npy", "--report", "e.npy"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 2
    assert np.array_equal(np.load(tmp_path / "e.npy"), EXPECTED)


@pytest.mark.parametrize("flags", [["--help"], ["--expected", "e.npy", "--actual", "a.npy"]])
def test_tensorflow_is_not_imported(pair, tmp_path, flags):
    pair(EXPECTED)
    command = [sys.executable, "-X", "importtime", HOME / "validate.py", *flags]
    imports = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert "parity" in imports and "tensorflow" not in imports


def test_an_npz_of_one_array_is_read_and_one_of_several_is_refused(validate):
    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.save("e.npy", values)
    np.savez("one.npz", y=values)
    np.savez("two.npz", y=values, z=values)
    assert validate("--expected", "e.npy", "--actual", "one.npz").verdict == "pass"
    validate("--expected", "e.npy", "--actual", "two.npz").assert_error("holds 2 arrays")
