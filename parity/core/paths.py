"""Where Parity's own files are."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# The folder of the Makefile and the scripts. A wheel has them inside the package, to keep them off the import path.
HOME = PACKAGE / "scripts" if (PACKAGE / "scripts").is_dir() else PACKAGE.parent
VENV = HOME / ".venv"
