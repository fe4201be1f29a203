"""What Parity's scripts share. Nothing here imports NumPy or TensorFlow, so cached steps start quickly."""

from pathlib import Path

HOME = Path(__file__).resolve().parent.parent


class Error(Exception):
    """A problem that the user can mend. The message says what happened, then what to do."""


class Reported(Error):
    """The terminal and the report have been told already."""
