"""What `make locate` and `make repair` found, as lines for the terminal."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from parity.core.findings import Layer
from parity.core.records import Report
from parity.report import commands


def culprit_line(layer: Layer) -> str:
    nodes = layer.nodes if len(layer.nodes) <= 6 else [*layer.nodes[:3], "...", *layer.nodes[-2:]]
    own = "" if layer.own is None else f", own error {layer.own:.3g}"
    return f"culprit: {', '.join(nodes)}{own}"


def reproducer_command(report: Report) -> str:
    folder = Path(commands.nearby(str(report.reproducer)))
    if "CONVERTED_MODEL" in (report.settings or {}) and (folder / "actual.npy").exists():
        # The fault may lie in the user's own file, and a new conversion of the layer would then be sound.
        return commands.validate_py("--expected", f"{folder}/expected.npy", "--actual", f"{folder}/actual.npy")
    return commands.make("validate", CONFIG=folder / "model.config")


def location(report: Report) -> Iterator[str]:
    """What `make locate` found."""
    if report.layers is None:
        return
    yield from map(culprit_line, (report.culprits or [])[:3])
    if not report.culprits:
        yield f"culprit: none among {len(report.layers)} layers"
    if report.finding:
        yield f"finding: {report.finding}"
    losses = sorted(((layer.name, layer.own) for layer in report.layers if layer.own), key=lambda loss: -loss[1])
    if losses and report.precision != "fp32":
        yield "layers that lose most: " + ", ".join(f"{name} {own:.2g}" for name, own in losses[:5])
    if report.reproducer:
        yield f"reproducer: {reproducer_command(report)}"
