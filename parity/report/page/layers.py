"""What `make locate` measured along the network, as a chart with a named line for each layer."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from parity.core.findings import Layer
from parity.core.wording import count_of, number
from parity.report.page import markup

MOST_LINES = 20
LEAST_ERROR, MOST_ERROR = 1e-8, 10


def layer_chart(layers: Sequence[Layer], blamed: set[str], shown: set[int]) -> str:
    """Own errors are bars and cumulative ones dots, on a logarithmic scale. Layers that are not `shown` are counted."""
    errors = [error for layer in layers for error in (layer.own, layer.cumulative) if error and error > 0]
    low = math.floor(math.log10(max(min([*errors, 0.01]), LEAST_ERROR)))

    def share(error: float) -> float:
        bounded = max(error, 10.0**low) if error < MOST_ERROR else MOST_ERROR
        return (math.log10(bounded) - low) / (math.log10(MOST_ERROR) - low)

    def line(layer: Layer) -> str:
        kind = "culprit" if layer.name in blamed else ""
        html = "" if layer.own is None else markup.bar(share(layer.own), kind)
        if layer.cumulative is not None:
            html += f'<u style="left:{100 * share(layer.cumulative):.1f}%" title="{number(layer.cumulative)}"></u>'
        return markup.bar_row(layer.name, html, layer.verdict or number(layer.own), kind)

    html = ""
    for is_shown, group in itertools.groupby(range(len(layers)), shown.__contains__):
        run = [layers[at] for at in group]
        html += (
            "".join(map(line, run)) if is_shown else f'<span class="gap">\u22ee {count_of(len(run), "layer")}</span>'
        )
    if errors:
        html += f'<span></span><div class="ends quiet"><span>{10.0**low:g}</span><span>{MOST_ERROR}</span></div>'
    return f'<div class="bars">{html}</div>'


def telling(layers: Sequence[Layer], blamed: set[str]) -> set[int]:
    """The places of the culprits and their neighbours, then of the layers with the largest errors of their own."""
    guilty = [at for at, layer in enumerate(layers) if layer.name in blamed][: MOST_LINES // 4]
    near = [at + step for at in guilty for step in (0, -1, 1) if 0 <= at + step < len(layers)]
    largest = sorted(range(len(layers)), key=lambda at: (-(layers[at].own or 0), not layers[at].verdict))
    return set(list(dict.fromkeys([*near, len(layers) - 1, *largest]))[:MOST_LINES])


def section(layers: Sequence[Layer], culprits: Sequence[Layer], finding: str | None) -> str:
    html = markup.paragraph(markup.sentence(finding)) if finding else ""
    if layers:
        blamed = {layer.name for layer in culprits}
        html += layer_chart(layers, blamed, telling(layers, blamed))
        meaning = "Beside a layer is the verdict on the model when it is cut after that layer."
        if any(layer.own is not None for layer in layers):
            meaning = (
                "A bar and its number are the error that the layer adds by itself, given the engine's own inputs. "
                "A dot is all the error up to there. Both are relative to the layer's values, on a logarithmic scale."
            )
        html += markup.paragraph(meaning, "quiet")
        if len(layers) > MOST_LINES:
            html += markup.folded(f"All {len(layers):,} layers", layer_chart(layers, blamed, set(range(len(layers)))))
    return markup.section("Along the network", html)
