"""The report's file and what lies beside it. From the start of a run until its verdict, the report says `error`."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from parity.core import process, records
from parity.core.errors import Error, Reported, as_error
from parity.core.records import Matrix, Report
from parity.core.wording import printable

# First lines, by which what lies beside a report is known to be Parity's.
PAGE_MARK = "<!doctype html><!-- Parity's report -->"
REPRODUCER_MARK = "# Parity's reproducer: one layer, with the inputs on which it went wrong."
REPRODUCER_FILES = ("input*.npy", "actual.npy", "expected.npy", "graph.pb", "model.config")
NOT_JUDGED = "This run has not been judged: it is under way, was killed, or stopped at an earlier step."


def write(file: Path | None, report: Report | Matrix) -> None:
    if file and (file.is_file() or not file.exists()):  # REPORT=/dev/null asks for none
        file = file.resolve()
        file.unlink(missing_ok=True)  # On a full disk no report is better than the last one.
        file.parent.mkdir(parents=True, exist_ok=True)
        records.write(file, report)


def beside(file: Path | None, ending: str) -> Path | None:
    return file.with_name(file.stem + ending) if file and file.is_file() else None


def starts_with(file: Path, mark: str) -> bool:
    return file.is_file() and file.read_bytes().startswith(mark.encode())


def write_page(report_file: Path, text: str) -> None:
    page = beside(report_file, ".html")
    if page and (starts_with(page, PAGE_MARK) or not page.exists()):
        with contextlib.suppress(OSError):  # The verdict has been given, and must not turn into an error.
            page.write_text(text, encoding="utf-8", errors="replace")


def forget(file: Path | None) -> None:
    """Removes the page and the reproducer that belong to this report."""
    page, folder = beside(file, ".html"), beside(file, "-reproducer")
    if page and starts_with(page, PAGE_MARK):
        page.unlink(missing_ok=True)
    if folder and starts_with(folder / "model.config", REPRODUCER_MARK):
        for pattern in REPRODUCER_FILES:
            for written in folder.glob(pattern):
                written.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # The user may have put something there.
            folder.rmdir()


@dataclass
class Ending:
    """Where an error is to be reported, once that is known."""

    file: Path | None = None
    settings: dict[str, str] | None = None

    def begin(self, file: Path | None, inputs: Sequence[Path | None]) -> None:
        """Replaces the last report, so that a run that is killed leaves no old result."""
        if file and file.is_dir():
            raise Error(f"The report cannot go to {file}, which is a folder; name a file.")
        existing = [other for other in inputs if other and os.path.exists(other)]
        if file and file.is_file() and any(map(file.samefile, existing)):
            raise Error(f"The report would overwrite {file}, which this run reads; name another file.")
        self.file = file
        write(file, Report(message=NOT_JUDGED))
        forget(file)


def is_first(error: Error, record: Path) -> bool:
    """Of steps that fail side by side, only the one that makes this file speaks."""
    try:
        with record.open("xb") as stream:
            stream.write(process.pack(error))
    except FileExistsError:
        return False
    except OSError:
        pass  # The disk is full, and the message matters more.
    return True


@contextlib.contextmanager
def errors(record: Path | None = None) -> Iterator[Ending]:
    """Turns any problem into one message and an `error` report."""
    ending = Ending()
    try:
        yield ending
    except Reported:
        raise
    except (Exception, KeyboardInterrupt) as problem:
        error = as_error(problem)
        if not record or is_first(error, record):
            with contextlib.suppress(OSError):
                write(ending.file, Report(message=str(error), cause=error.cause, settings=ending.settings))
            print("ERROR", printable(str(error)), file=sys.stderr)
        raise Reported from None
