"""What `make locate` measured along the network, as a chart with a named line for each layer."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from parity.core.findings import Layer
from parity.core.records import Report
from parity.core.wording import count_of
from parity.report import findings
from parity.report.page import markup

MOST_LINES = 20
MOST_CULPRITS = 3
LEAST_ERROR, MOST_ERROR = 1e-8, 10
OWN = "A bar is the error that the layer adds by itself, given the engine's own inputs, as a share of its values."
EFFECT = (
    "A bar is how far the layer's error alone moves the output, as a share of how much that varies between samples."
)
CUMULATIVE = "A dot is all the error up to that layer, as a share of its values. The scale is logarithmic."
CUT = "Beside a layer is the verdict on the model when it is cut after that layer."


def has_effects(layers: Sequence[Layer]) -> bool:
    return any(layer.effect is not None for layer in layers)


def bar_values(layers: Sequence[Layer]) -> list[float | None]:
    """A tensor that is too coarse ruins the output though its op has no error, so effects go first where measured."""
    by_effect = has_effects(layers)
    return [layer.effect if by_effect else layer.own for layer in layers]


def as_percent(share: float | None) -> str:
    if share is None:
        return "-"
    return findings.percent(share) if math.isfinite(share) else "inf"


def layer_chart(layers: Sequence[Layer], blamed: set[str], shown: set[int]) -> str:
    """Layers whose places are not among `shown` are only counted."""
    values = bar_values(layers)
    errors = [error for error in (*values, *(layer.cumulative for layer in layers)) if error and error > 0]
    low = math.floor(math.log10(max(min([*errors, 0.01]), LEAST_ERROR)))

    def share(error: float) -> float:
        bounded = max(error, 10.0**low) if error < MOST_ERROR else MOST_ERROR
        return (math.log10(bounded) - low) / (math.log10(MOST_ERROR) - low)

    def line(at: int) -> str:
        layer, value = layers[at], values[at]
        kind = "culprit" if layer.name in blamed else ""
        html = "" if value is None else markup.bar(share(value), kind)
        if layer.cumulative is not None:
            html += f'<u style="left:{100 * share(layer.cumulative):.1f}%" title="{as_percent(layer.cumulative)}"></u>'
        return markup.bar_row(layer.title, html, layer.verdict or as_percent(value), kind)

    html = ""
    for is_shown, group in itertools.groupby(range(len(layers)), shown.__contains__):
        places = list(group)
        gap = f'<span class="gap">\u22ee {count_of(len(places), "layer")}</span>'
        html += "".join(map(line, places)) if is_shown else gap
    if errors:
        ends = f"<span>{as_percent(10.0**low)}</span><span>{as_percent(MOST_ERROR)}</span>"
        html += f'<span></span><div class="ends quiet">{ends}</div>'
    return f'<div class="bars">{html}</div>'


def telling(layers: Sequence[Layer], blamed: set[str]) -> set[int]:
    """The places of the culprits and their neighbours, of the last layer, and then of those with the longest bars."""
    guilty, values = [at for at, layer in enumerate(layers) if layer.name in blamed], bar_values(layers)
    near = [at + step for at in guilty[: MOST_LINES // 4] for step in (0, -1, 1) if 0 <= at + step < len(layers)]
    largest = sorted(range(len(layers)), key=lambda at: (-(values[at] or 0), not layers[at].verdict))
    return set(list(dict.fromkeys([*near, len(layers) - 1, *largest]))[:MOST_LINES])


def explained_chart(layers: Sequence[Layer], blamed: set[str]) -> str:
    meaning = CUT
    if any(layer.cumulative is not None for layer in layers):
        meaning = f"{EFFECT if has_effects(layers) else OWN} {CUMULATIVE}"
    html = layer_chart(layers, blamed, telling(layers, blamed)) + markup.paragraph(meaning, "quiet")
    if len(layers) > MOST_LINES:
        html += markup.folded(f"All {len(layers):,} layers", layer_chart(layers, blamed, set(range(len(layers)))))
    return html


def section(report: Report) -> str:
    html, culprits = "", report.culprits or []
    for layer in culprits[:MOST_CULPRITS]:
        html += markup.paragraph(f"Culprit: {layer.title} {findings.what_is_wrong(layer)}.", "culprit")
    if report.finding:
        html += markup.paragraph(markup.sentence(report.finding))
    if report.layers:
        html += explained_chart(report.layers, {layer.name for layer in culprits})
    if report.reproducer:
        html += markup.paragraph("This shows the fault on that layer alone:")
        html += markup.code(findings.reproducer_command(report))
    return markup.section("Along the network", html)
