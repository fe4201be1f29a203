"""The first step: the inputs, and what the model itself computes from them."""

from __future__ import annotations

from pathlib import Path

from parity.core import workdir
from parity.core.workdir import Run
from parity.steps import names


def ensure(run: Run) -> Path:
    """The reference's folder, from the cache or else from a child process."""
    return run.cached("reference", names.reference_name, "TensorFlow", write_in_child)


def write_in_child(run_folder: str, folder: str) -> None:
    from parity.steps import expected  # NumPy, which a cached reference does without

    expected.write(workdir.load(run_folder).config, Path(folder))
