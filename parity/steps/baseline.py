"""Fails an output that still passes, but is clearly worse than in a saved report."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from parity import Error
from parity.core import cache

FACTOR = 2
NEGLIGIBLE = 0.02  # of the limit; below it, rounding alone doubles the error


def reports(file: Path) -> tuple[list[dict[str, Any]], bool]:
    """Those with a verdict, and whether the file is a matrix's."""
    try:
        saved = cache.read_json(file)
        found = [cell["report"] for cell in saved["cells"]] if "cells" in saved else [saved]
        return [one for one in found if one and one["outputs"] and "engine" in one], "cells" in saved
    except (ValueError, KeyError, TypeError):
        raise Error(f"{file} is not a report of Parity's; correct BASELINE.") from None


def identity(report: dict[str, Any]) -> list[Any]:
    device = report["device"] or {}
    what = [report["hashes"]["model"], report["engine"], report["precision"], report["runtime"]]
    return [*what, device.get("model"), device.get("abi"), [output["name"] for output in report["outputs"]]]


def error_of(output: dict[str, Any]) -> float:
    return 1 - float(output["value"]) if output["rule"] == "cosine" else float(output["value"])


def compare(file: Path, judged: list[dict[str, Any]], facts: dict[str, Any]) -> None:
    saved, matrix = reports(file)
    alike = [one for one in saved if identity(one) == identity(facts | {"outputs": judged})]
    alike = [one for one in alike if [o["rule"] for o in one["outputs"]] == [o["rule"] for o in judged]]
    if not alike and not matrix:
        raise Error(f"{file} is of another model, engine, precision, rule or kind of device; correct BASELINE.")
    if not alike:
        facts["notes"].append("the baseline has no such cell")
        return
    before = min(alike, key=lambda one: one["hashes"]["inputs"] != facts["hashes"]["inputs"])
    for output, old in zip(judged, before["outputs"], strict=True):
        output["baseline"] = old["value"]
        if output["verdict"] == "pass" and old["value"] is not None:
            limit = error_of(output | {"value": output["limit"]})
            if error_of(output) > max(FACTOR * error_of(old), NEGLIGIBLE * limit):
                worse = f"is within its limit, but its error grew from {error_of(old):.3g} to {error_of(output):.3g}"
                output |= {
                    "verdict": "fail",
                    "cause": "regression",
                    "message": f"{worse}; find why, or renew BASELINE.",
                }
