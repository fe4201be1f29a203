"""The four answers that the terminal and the page give: the verdict, what is wrong, why, and what to run next."""

from __future__ import annotations

import re
from dataclasses import dataclass

from parity.compare.checks import GUESSES
from parity.core.records import Report
from parity.report import findings


@dataclass(frozen=True)
class Answers:
    verdict: str
    what: str
    cause: str  # with its remedy, or empty
    command: str  # or empty


def sentences(report: Report) -> tuple[str, str]:
    """A message's first sentence says what is wrong. The output's name, with which it starts, may hold a full stop."""
    if report.verdict not in ("fail", "inconclusive"):
        return report.message, ""
    name = report.decisive.name if report.outputs else ""
    end = re.compile(r"\. (?=\S)").search(report.message, len(name))
    return (report.message[: end.start() + 1], report.message[end.end() :]) if end else (report.message, "")


def answers(report: Report) -> Answers:
    what, cause = sentences(report)
    if report.culprit or report.fp32_verdict == "pass":  # Something better than a guess is known.
        for guess in GUESSES:
            cause = cause.replace(f"{guess} ", "").replace(guess, "").strip()
    if report.culprit and not re.search(rf"(?<!\S){re.escape(report.culprit.title)}[ .]", cause):
        cause = f"The layer {report.culprit.title} {findings.what_is_wrong(report.culprit)}. {cause}".strip()
    return Answers(report.verdict, what, cause, report.next_command or "")
