"""What `make repair` found: the conversion before and after, and how to make it again."""

from __future__ import annotations

from parity.core.findings import Repaired
from parity.report import commands, findings
from parity.report.page import markup


def section(repaired: Repaired) -> str:
    html = ""
    if repaired.before and repaired.after:
        measures = ["", "precision", "size", "latency", "error" if repaired.after.accuracy is None else "accuracy"]
        sides = findings.figures_row("before", repaired.before), findings.figures_row("after", repaired.after)
        html = markup.table(list(zip(measures, *sides, strict=True)))
    html += markup.paragraph("The repaired model is this file:") + markup.code(commands.nearby(repaired.model))
    html += markup.paragraph("To make it again, put these lines at the end of your config:")
    return markup.section("The repair", html + markup.code("\n".join(findings.config_lines(repaired))))
