from pathlib import Path

from tests.support.harness import MAKE, program


def test_fifty_cells_on_two_devices(rig, tmp_path, real_runner):
    """A runner that finds another at work on its device fails."""
    program(tmp_path / "alone", 'mkdir ../busy || exit 9; ./real "$@"; s=$?; sleep 0.2; rmdir ../busy; exit $s')
    for at in range(25):
        rule = "RULE=abs\nTOLERANCE=0\n" * (at == 7)
        (tmp_path / f"m{at:02}.config").write_text(
            f". ./model.config\nBUILD_DIR=b\nRUNNER=alone\nTHREADS={at + 1}\n{rule}"
        )
    ended = rig(f"{MAKE} -j4 matrix 'CONFIGS=m[0-9]*.config' REPORT=report.json", devices=2, config=real_runner)
    cells = ended.report["cells"]
    assert ended.report["message"] == "2 fail, 48 pass.", ended.text
    assert [cell["report"]["device"]["serial"][-4:] for cell in cells] == ["6001", "6002"] * 25
    for kind in "reference", "converted":
        (log,) = Path(tmp_path, "b").glob(f"{kind}-*.log")
        assert log.read_text().count("$ ") == 1 and len({cell["report"]["files"][kind] for cell in cells}) == 1
