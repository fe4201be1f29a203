"""One line on the terminal that says which steps are at work, and how far each has come.

Steps are processes of their own, whose output goes to logs. Each keeps its part of the line in a file of one folder.
"""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
FOLDER = "PARITY_PROGRESS"  # the variable that names it; not set unless there is a terminal
TERMINAL = "terminal"  # a link to that, in the folder
SECONDS_BETWEEN = 0.5


@contextlib.contextmanager
def on_terminal() -> Iterator[None]:
    """Around a whole command."""
    if FOLDER in os.environ or not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield
        return
    with tempfile.TemporaryDirectory(prefix="parity-", ignore_cleanup_errors=True) as folder:
        Path(folder, TERMINAL).symlink_to(os.ttyname(sys.stderr.fileno()))
        os.environ[FOLDER] = folder
        try:
            yield
        finally:
            del os.environ[FOLDER]


def show(part: str, text: str) -> None:
    """Sets one part of the line, or with no text removes it. Parts stand in the order of their names."""
    if FOLDER not in os.environ:
        return
    folder = Path(os.environ[FOLDER])
    with contextlib.suppress(OSError):  # Another step has just ended, or the terminal is gone.
        if text:
            (folder / part).write_text(text)
        else:
            (folder / part).unlink()
        line = ", ".join(file.read_text() for file in sorted(folder.iterdir()) if file.name != TERMINAL)
        with (folder / TERMINAL).open("w") as terminal:
            width = os.get_terminal_size(terminal.fileno()).columns or 80
            terminal.write(f"\r\x1b[K{line[: width - 1]}")


def counted(samples: Iterable[Item], total: int, doing: str) -> Iterator[Item]:
    """Shows, for example, "running sample 120 of 600" while they are worked through."""
    part, shown = f"{os.getpid()}-count", time.monotonic()
    try:
        for done, sample in enumerate(samples):
            if time.monotonic() - shown > SECONDS_BETWEEN:
                show(part, f"{doing} sample {done + 1:,} of {total:,}")
                shown = time.monotonic()
            yield sample
    finally:
        show(part, "")
