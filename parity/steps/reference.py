"""The first step: the inputs, and what the model itself computes from them."""

from __future__ import annotations

from pathlib import Path

from parity.core import records, workdir
from parity.core.keys import Config
from parity.core.workdir import Run
from parity.steps import names


def ensure(run: Run) -> Path:
    """The reference's folder, from the cache or else from a child process."""
    what = "TensorFlow" if run.config.tf_model_file_path else "Making the reference"
    return run.cached("reference", names.reference_name, what, write_in_child)


def write_in_child(run_folder: str, folder: str) -> None:
    write(workdir.load(run_folder).config, Path(folder))


def write(config: Config, folder: Path) -> None:
    from parity.steps import expected, stand_in  # NumPy, which a cached reference does without

    learnt = stand_in.write_stand_in(config, folder) if config.stands_in else expected.write_computed(config, folder)
    records.write(folder / "about.json", learnt)
