from pathlib import Path

from tests.support.harness import MAKE, program


def test_many_cells_on_two_devices(rig, tmp_path, real_runner):
    """A runner that finds another at work on its device fails."""
    program(tmp_path / "alone", 'mkdir ../busy || exit 9; ./real "$@"; s=$?; sleep 0.2; rmdir ../busy; exit $s')
    for at in range(6):
        rule = "RULE=abs\nTOLERANCE=0\n" * (at == 4)
        (tmp_path / f"m{at:02}.config").write_text(
            f". ./model.config\nBUILD_DIR=b\nRUNNER=alone\nTHREADS={at + 1}\n{rule}"
        )
    ended = rig(f"{MAKE} -j4 matrix 'CONFIGS=m[0-9]*.config' REPORT=report.json", devices=2, config=real_runner)
    cells = ended.report["cells"]
    assert ended.report["message"] == "2 fail, 10 pass.", ended.text
    assert [cell["report"]["device"]["serial"][-4:] for cell in cells] == ["6001", "6002"] * 6
    for kind in "reference", "converted":
        (log,) = Path(tmp_path, "b").glob(f"{kind}-*.log")
        assert log.read_text().count("$ ") == 1 and len({cell["report"]["files"][kind] for cell in cells}) == 1


def test_a_phone_and_a_board_in_one_matrix_at_every_precision(rig):
    for precision in "dynamic", "int16":
        rig.prepare(f"PRECISION={precision}")
    words = 'DEVICES=127.0.0.1:6001,pi@board2 "SSH_OPTIONS=-F $RIG/ssh_config" PRECISIONS=dynamic,int16'
    ended = rig(f"{MAKE} -j2 matrix CONFIGS=model.config {words} REPORT=report.json", devices=2, RIG_SSH="1")
    ran = [(cell["report"]["precision"], cell["report"]["device"]["serial"]) for cell in ended.report["cells"]]
    assert ran == [
        (precision, device) for precision in ("dynamic", "int16") for device in ("127.0.0.1:6001", "pi@board2")
    ]
    assert ended.status == 0, ended.text
