"""A matrix's one table: for the terminal, and as JSON, Markdown, HTML and JUnit XML."""

from __future__ import annotations

import collections
import re
import xml.etree.ElementTree as ElementTree
from pathlib import Path
from typing import Any

from parity import Error, report
from parity.core import cache

NAMING = ("config", "engine", "precision", "runtime", "device")
SUFFIXES = (".md", ".html", ".xml")


def forget(target: Path) -> None:
    if target.suffix in SUFFIXES:
        raise Error(f"REPORT names the JSON file, beside which the {target.suffix} is written; end it in .json.")
    for suffix in SUFFIXES:
        target.with_suffix(suffix).unlink(missing_ok=True)


def read(file: Path) -> dict[str, Any]:
    try:
        saved = cache.read_json(file)
        return {key: saved[key] for key in ("plan", "shards", "of", "cells")}
    except (ValueError, KeyError, TypeError):
        raise Error(f"{file} is not the report of a finished matrix; correct MERGE, or run that shard again.") from None


def merge(parts: list[dict[str, Any]]) -> dict[str, Any]:
    shards = sorted(shard for part in parts for shard in part["shards"])
    if len({(part["plan"], part["of"]) for part in parts}) > 1:
        raise Error(
            "These reports are of different matrices; give every shard the same configs, engines and precisions."
        )
    if shards != list(range(1, parts[0]["of"] + 1)):
        raise Error(f"MERGE has the shards {shards} of {parts[0]['of']}; give each exactly once.")
    cells = sorted((cell for part in parts for cell in part["cells"]), key=lambda cell: [cell[key] for key in NAMING])
    return parts[0] | {"shards": shards, "cells": cells}


def rows(cells: list[dict[str, Any]]) -> list[list[str]]:
    found = [[*NAMING, "verdict", "error", "ms", "MB"]]
    for cell in cells:
        ran = cell["report"] or {}
        error = (
            report.decisive(sorted(ran["outputs"], key=lambda o: -float(o["value"] or 0)))["value"]
            if ran.get("outputs")
            else None
        )
        numbers = (
            error,
            (ran.get("latency_ms") or {}).get("median"),
            ran.get("model_bytes") and ran["model_bytes"] / 1e6,
        )
        found.append(
            [*(report.printable(cell[key]) or "-" for key in NAMING), cell["verdict"], *map(report.number, numbers)]
        )
    return found


def message_of(cell: dict[str, Any]) -> str:
    return report.printable((cell["report"] or {"message": cell["verdict"]})["message"])


def name_of(cell: dict[str, Any]) -> str:
    return report.printable(" ".join(filter(None, (cell[key] for key in NAMING))))


def markdown(table: list[list[str]]) -> str:
    escaped = [[re.sub(r"[\\`*_|<>&\[\]~]", r"\\\g<0>", cell) for cell in row] for row in table]
    return "".join(f"| {' | '.join(row)} |\n" for row in [escaped[0], ["---"] * len(table[0]), *escaped[1:]])


def junit(cells: list[dict[str, Any]]) -> bytes:
    tags = {"fail": "failure", "inconclusive": "failure", "error": "error", "unsupported": "skipped"}
    counts = collections.Counter(tags.get(cell["verdict"]) for cell in cells)
    totals = {
        "tests": len(cells),
        "failures": counts["failure"],
        "errors": counts["error"],
        "skipped": counts["skipped"],
    }
    suite = ElementTree.Element("testsuite", {name: str(count) for name, count in totals.items()}, name="parity")
    for cell in cells:
        case = ElementTree.SubElement(suite, "testcase", classname=report.printable(cell["config"]), name=name_of(cell))
        if cell["verdict"] in tags:
            ElementTree.SubElement(case, tags[cell["verdict"]], type=cell["verdict"], message=message_of(cell))
    return bytes(ElementTree.tostring(suite, encoding="utf-8", xml_declaration=True))


def write(target: Path, facts: dict[str, Any]) -> tuple[str, str]:
    """Gives the verdict and the terminal's text. Unsupported cells count apart, but one at least must have run."""
    from parity.report import html as page

    cells, counts = facts["cells"], collections.Counter(cell["verdict"] for cell in facts["cells"])
    partial = len(facts["shards"]) < facts["of"]
    verdict = next((v for v in ("fail", "error", "inconclusive", "pass") if counts[v]), "pass" if partial else "error")
    message = (", ".join(f"{count} {name}" for name, count in sorted(counts.items())) or "No cell") + "."
    message += f" This is shard {facts['shards'][0]} of {facts['of']}." * partial
    table = rows(cells)
    troubles = [
        f"{name_of(cell)}: {message_of(cell)}" for cell in cells if cell["verdict"] not in ("pass", "unsupported")
    ]
    if target.is_file():
        target.with_suffix(".md").write_text(markdown(table), encoding="utf-8")
        target.with_suffix(".html").write_text(page.render_matrix(verdict, message, table, troubles), encoding="utf-8")
        target.with_suffix(".xml").write_bytes(junit(cells))
    report.write(target, verdict, message, **facts)
    return verdict, "\n".join([*report.aligned(table), *troubles, f"report: {target}", f"{verdict.upper()} {message}"])
