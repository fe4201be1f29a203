"""What Parity's scripts share. Nothing here imports NumPy or TensorFlow, so cached steps start quickly."""

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
# Where the Makefile and the scripts are. A wheel has them inside the package, to keep them off the import path.
HOME = PACKAGE / "scripts" if (PACKAGE / "scripts").is_dir() else PACKAGE.parent

# NumPy does only small sums here, for which starting its threads takes longer than the work.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


class Error(Exception):
    """A problem that the user can mend. The message says what happened, then what to do."""


class Reported(Error):
    """The terminal and the report have been told already."""
