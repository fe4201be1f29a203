"""How a run ends: the JSON report, the terminal's table and the exit status."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from parity import Error, Reported
from parity.core import cache, process

STATUS = {"pass": 0, "fail": 1, "error": 2, "inconclusive": 3}
# First lines, by which what lies beside a report is known to be Parity's.
PAGE = "<!doctype html><!-- Parity's report -->"
REPRODUCER = "# Parity's reproducer: one layer, with the inputs on which it went wrong."


def printable(text: str) -> str:
    """Names come from model files, and must not be able to move the cursor or start a line of their own."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they are written as text."""
    if isinstance(value, dict):
        return {name: finite(part) for name, part in value.items()}
    if isinstance(value, (list, tuple)):
        return [finite(part) for part in value]
    return str(value) if isinstance(value, float) and value - value != 0 else value


def write(file: Path | None, verdict: str, message: str, **facts: Any) -> None:
    if file and (file.is_file() or not file.exists()):  # REPORT=/dev/null asks for none
        blank = {"format": 1, "verdict": verdict, "message": message, "outputs": [], "cause": None, "culprit": None}
        file = file.resolve()
        file.unlink(missing_ok=True)  # On a full disk no report is better than the last one.
        file.parent.mkdir(parents=True, exist_ok=True)
        cache.write_json(file, finite(blank | facts))


def beside(file: Path | None, ending: str) -> Path | None:
    return file.with_name(file.stem + ending) if file and file.is_file() else None


def is_page(file: Path) -> bool:
    return file.is_file() and file.read_bytes().startswith(PAGE.encode())


def forget(file: Path | None) -> None:
    """Removes the page and the reproducer that belong to this report."""
    page, folder = beside(file, ".html"), beside(file, "-reproducer")
    if page and is_page(page):
        page.unlink(missing_ok=True)
    if folder and (marked := folder / "model.config").is_file() and marked.read_bytes().startswith(REPRODUCER.encode()):
        for pattern in "input*.npy", "actual.npy", "expected.npy", "graph.pb", "model.config":
            for written in folder.glob(pattern):
                written.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # The user may have put something there.
            folder.rmdir()


@dataclass
class Ending:
    """Where an error is to be reported, once that is known."""

    file: Path | None = None
    facts: dict[str, Any] = field(default_factory=dict)

    def begin(self, file: Path | None, precious: Sequence[Path | None]) -> None:
        if file and file.is_dir():
            raise Error(f"The report cannot go to {file}, which is a folder; name a file.")
        if (
            file
            and file.is_file()
            and any(other and os.path.exists(other) and file.samefile(other) for other in precious)
        ):
            raise Error(f"The report would overwrite {file}, which this run reads; name another file.")
        self.file = file
        write(
            file, "error", "This run has not been judged: it is under way, was killed, or stopped at an earlier step."
        )
        forget(file)


@contextlib.contextmanager
def errors(first: Path | None = None) -> Iterator[Ending]:
    """Turns any problem into one message and an `error` report. Of parallel steps, whichever makes `first` speaks."""
    ending = Ending()
    try:
        yield ending
    except Reported:
        raise
    except (Exception, KeyboardInterrupt) as problem:
        try:
            if first:
                first.touch(exist_ok=False)
        except FileExistsError:
            raise Reported from None
        except OSError:
            pass  # The disk is full, and the message matters more.
        message = process.explain(problem)
        with contextlib.suppress(OSError):
            cause = "overflow" if message.startswith("Fixed-point overflow") else None
            write(ending.file, "error", message, cause=cause, **ending.facts)
        print("ERROR", printable(message), file=sys.stderr)
        raise Reported from None


def number(value: float | None, unlike: float | None = None) -> str:
    """Three digits, or as many as it takes to look different from `unlike`."""
    if value is None:
        return "-"
    if isinstance(value, (int, complex, str)):
        return str(value)
    digits = 3
    while (
        isinstance(unlike, float)
        and value != unlike
        and digits < 17
        and f"{value:.{digits}g}" == f"{unlike:.{digits}g}"
    ):
        digits += 1
    return f"{value:.{digits}g}"


def rows(outputs: list[dict[str, Any]]) -> list[list[str]]:
    found = [["output", "shape", "rule", "value", "limit", "max abs", "top-1", "verdict"]]
    for output in outputs:
        value, limit, top = output.get("value"), output.get("limit"), output.get("top1")
        found.append([
            printable(output["name"]),
            "x".join(map(str, output["shape"])) or "scalar",
            output["rule"],
            number(value, limit),
            number(limit, value),
            number(output.get("max_abs_error")),
            f"{top['agree']}/{top['of']}" if top else "-",
            output["verdict"],
        ])  # fmt: skip
    return found


def aligned(cells: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def details(outputs: list[dict[str, Any]]) -> Iterator[str]:
    for output in outputs:
        worst = output.get("worst")
        if worst and (output["verdict"] != "pass" or len(outputs) <= 3):
            actual, expected = worst["actual"], worst["expected"]
            values = f"actual {number(actual, expected)}, expected {number(expected, actual)}"
            yield f"worst element: {output['name']}{worst['index']} in sample {worst['sample']}: {values}"
        if "passing_tolerance" in output:
            enough = output["passing_tolerance"]
            shown = "none that would still refuse a wrong answer" if enough is None else enough
            yield f"tolerance that would have passed {output['name']}: {shown}"


def decisive(outputs: list[dict[str, Any]]) -> dict[str, Any]:
    if not outputs:
        raise Error("There is no output to judge; name one with TF_OUTPUT_NODE.")
    return min(outputs, key=lambda output: ["fail", "inconclusive", "pass"].index(output["verdict"]))


def conclude(
    places: list[Path | None],
    outputs: list[dict[str, Any]],
    notes: list[str],
    title: str = "",
    more: str = "",
    findings: Sequence[str] = (),
    **facts: Any,
) -> int:
    """The worst output decides. Reports are written first, so that no verdict is shown that was not recorded."""
    worst = decisive(outputs)
    verdict, message = worst["verdict"], f"{worst['name']} {worst['message']} {more}".rstrip()
    if verdict == "pass" and len(outputs) > 1:
        message = f"All {len(outputs)} outputs match the reference."
    notes = list(dict.fromkeys(notes + [output["note"] for output in outputs if output.get("note")]))
    for file in places:
        write(file, verdict, message, outputs=outputs, cause=worst.get("cause"), notes=notes, **facts)
    lines = [title] * bool(title) + aligned(rows(outputs)) + list(details(outputs))
    if latency := facts.get("latency_ms"):
        lines.append("latency: {median:.3g} ms median, {min:.3g} to {max:.3g} over {runs} runs".format(**latency))
    lines += findings
    lines += [f"note: {note}" for note in notes] + [f"report: {places[0]}"] * bool(places[0])
    print(*map(printable, [*lines, f"{verdict.upper()} {message}"]), sep="\n")
    return STATUS[verdict]
