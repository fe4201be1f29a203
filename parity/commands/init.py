"""Parity in other people's projects: the `parity` command and `make init`."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from parity import HOME, Error, report
from parity.core import process
from parity.core import workdir as run

ADVICE = """
# Real inputs (a file, folder or pattern: .npy, text, raw or pictures). Without them, data is generated.
#INPUT_DATA=photos/
# The range that the model was trained on; -1,1 if not set.
#INPUT_RANGE=0,255

# litert, mnn, paddle, mace, onnx or mpspdz; local, cpu, gpu or dsp; fp32, fp16 or int8.
ENGINE=litert
RUNTIME=local
#PRECISION=int8
"""


def command() -> None:
    """The Makefile's targets, on the interpreter that Parity is installed in."""
    words = ["help" if word in ("-h", "--help") else word for word in sys.argv[1:]]
    if not shutil.which("make"):
        print("ERROR Parity needs make; install it.", file=sys.stderr)
        sys.exit(report.STATUS["error"])
    os.execvp("make", ["make", "-f", str(HOME / "Makefile"), f"PYTHON={sys.executable}", *words])


def describe(run_folder: str) -> None:
    """The lines of a config that the model itself decides."""
    from parity.data import samples as inputs
    from parity.sources import tensorflow as model
    from parity.steps import reference

    config = run.load(run_folder).config
    try:
        loaded = model.load(config)
        results = reference.compute(loaded, inputs.judged(loaded.inputs, config).sample(0))
    except Error as problem:
        if not any(key in str(problem) for key in ("INPUT_SHAPE", "TF_INPUT_NODE", "TF_OUTPUT_NODE")):
            raise
        lines = [f"# To do: {report.printable(str(problem))}", "#TF_INPUT_NODE=", "#TF_OUTPUT_NODE=", "#INPUT_SHAPE="]
    else:
        lines = []
        sides: dict[str, list[tuple[str, Any]]] = {
            "INPUT": [(s.name, s) for s in loaded.inputs],
            "OUTPUT": list(zip(loaded.outputs, results, strict=True)),
        }
        for side, listed in sides.items():
            lines += [
                report.printable(f"# {side.lower()} {name}: {t.dtype} {inputs.show(t.shape)}") for name, t in listed
            ]
            lines.append(f"TF_{side}_NODE={shlex.quote(','.join(name for name, _ in listed))}")
            lines.append(
                "#" * (side == "OUTPUT") + f"{side}_SHAPE={':'.join(','.join(map(str, t.shape)) for _, t in listed)}"
            )
    Path(run_folder, "lines").write_text("\n".join(lines) + "\n", encoding="utf-8")


def init(file: str, *assignments: str) -> str:
    typed = dict(assignment.split("=", 1) for assignment in assignments)
    with report.errors(), tempfile.TemporaryDirectory() as scratch:
        if not (model := typed.pop("MODEL", "")):
            raise Error("Name the TensorFlow model: make init MODEL=path")
        if os.path.lexists(file):
            raise Error(f"{file} exists already; name a new file with CONFIG=.")
        settings = (
            f"{key}={value}" for key, value in (typed | {"TF_MODEL_FILE_PATH": model, "BUILD_DIR": scratch}).items()
        )
        with run.opened(os.devnull, *settings) as current:
            process.call_logged(process.parity("commands.init", "describe", current.folder), "Reading the model")
            path = os.path.relpath(str(current.config.tf_model_file_path), Path(file).absolute().parent)
            head = "# Bash sources this file, and paths start from its folder. `make help` lists every key.\n"
            head += f"TF_MODEL_FILE_PATH={shlex.quote(path)}\n"
            head += f"SIGNATURE={shlex.quote(typed['SIGNATURE'])}\n" if typed.get("SIGNATURE") else ""
            text = f"{head}\n{(current.folder / 'lines').read_text(encoding='utf-8')}{ADVICE}"
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_text(text, encoding="utf-8", errors="surrogateescape")
    return f"Wrote {file}\n"
