"""The report as one HTML file that needs nothing from outside. Every name goes through `escape`."""

from __future__ import annotations

import base64
import math
import struct
import zlib
from html import escape
from typing import Any

import numpy as np

from parity import report
from parity.compare import patterns
from parity.core.tensors import Array, Tensor, whole

STYLE = """body{font:15px/1.45 system-ui,sans-serif;max-width:960px;margin:24px auto;padding:0 16px;color:#1c2430;
overflow-wrap:anywhere}h1{margin:0}h2{font-size:17px;margin:24px 0 6px}table{border-collapse:collapse;width:100%}
td,th{text-align:left;padding:3px 10px 3px 0;border-bottom:1px solid #dde}.pass{color:#17753a}
.fail,.error,.culprit{color:#c01c28}.inconclusive{color:#96600a}svg text{font-size:12px;fill:#556}figure{margin:0}
.pair{display:flex;gap:32px;flex-wrap:wrap}figcaption,.quiet{color:#556;font-size:13px}
img{image-rendering:pixelated;width:280px;height:280px;object-fit:contain;border:1px solid #dde}"""


def table(rows: list[list[str]]) -> str:
    cells = (
        ["<{0}>{1}</{0}>".format("td" if at else "th", escape(cell)) for cell in row] for at, row in enumerate(rows)
    )
    return "<table>" + "".join(f"<tr>{''.join(row)}</tr>" for row in cells) + "</table>"


def shown(value: Any) -> str:
    return "-" if value is None else f"{float(value):.3g}"


def layer_chart(layers: list[dict[str, Any]], blamed: list[str]) -> str:
    """Own error as bars and cumulative error as a line, on a logarithmic scale."""
    known = [float(row[key]) for row in layers for key in ("own", "cumulative") if row[key]]
    low = math.floor(math.log10(max(min([*known, 0.01]), 1e-8)))
    width, parts, line = 870 / len(layers), [], []

    def height(value: Any) -> float:
        return 220 - 200 * (math.log10(min(max(float(value), 10.0**low), 10)) - low) / (1 - low)

    for power in range(low, 2):
        y = height(10.0**power)
        parts.append(f'<path d="M50 {y:.0f}h870" stroke="#dde"/><text x="0" y="{y + 4:.0f}">{10.0**power:g}</text>')
    for at, row in enumerate(layers):
        x, guilty = 50 + width * (at + 0.5), row["name"] in blamed
        if row["own"] is not None or guilty:
            top, thick = height(10 if row["own"] is None else row["own"]), max(min(0.7 * width, 40), 3 * guilty)
            tip = escape(f"{row['name']}: own {shown(row['own'])}, cumulative {shown(row['cumulative'])}")
            box = f'x="{x - thick / 2:.1f}" y="{top:.1f}" width="{thick:.1f}" height="{221 - top:.1f}"'
            parts.append(f'<rect {box} fill="{"#c01c28" if guilty else "#8fb0d8"}"><title>{tip}</title></rect>')
        if guilty and row["name"] in blamed[:3]:
            place = (
                f'x="{x:.0f}" y="{238 + 14 * blamed.index(row["name"])}" text-anchor="{"end" if x > 480 else "start"}"'
            )
            parts.append(f'<text {place} style="fill:#c01c28">{escape(row["name"][-60:])}</text>')
        line += [] if row["cumulative"] is None else [f"{x:.1f},{height(row['cumulative']):.1f}"]
    parts.append(f'<polyline points="{" ".join(line)}" fill="none" stroke="#1c2430" stroke-width="1.5"/>')
    return f'<svg viewBox="0 0 930 {232 + 14 * len(blamed[:3])}" role="img">{"".join(parts)}</svg>'


def scatter(actual: Array, expected: Array) -> str:
    known = np.flatnonzero(np.isfinite(actual) & np.isfinite(expected))
    if not known.size:
        return ""
    picked = np.append(known[:: known.size // 1500 + 1], known[abs(actual[known] - expected[known]).argmax()])
    a, e = actual[picked], expected[picked]
    low, high = min(a.min(), e.min()), max(a.max(), e.max())
    x, y = (10 + 260 * (side - low) / (high - low or 1) for side in (e, a))
    dots = "".join(f"M{across:.0f} {280 - up:.0f}h0" for across, up in zip(x, y, strict=True))
    drawing = '<path d="M.5 .5h279v279H.5zM10 270L270 10" fill="none" stroke="#ccd"/>'
    drawing += f'<path d="{dots}" stroke="#2a62a8" stroke-opacity=".6" stroke-width="4" stroke-linecap="round"/>'
    caption = f"Actual (up) against expected, {low:.3g} to {high:.3g}"
    return f'<figure><svg width="280" height="280">{drawing}</svg><figcaption>{caption}</figcaption></figure>'


def error_map(error: Array) -> str:
    """The largest error at each pixel of an image-like output."""
    if error.ndim != 4:
        return ""
    pixels = np.nan_to_num(error[0], nan=np.inf, posinf=np.inf).max(0 if error.shape[1] <= 4 < error.shape[3] else -1)
    if min(pixels.shape) < 2:
        return ""
    top = pixels[np.isfinite(pixels)].max(initial=0)
    share = np.minimum(pixels / (top or 1), 1)[..., None]
    colours = (255 - share * [63, 227, 215]).astype(np.uint8)
    head, rows = (
        struct.pack(">IIBBBBB", *pixels.shape[::-1], 8, 2, 0, 0, 0),
        b"".join(b"\0" + r.tobytes() for r in colours),
    )
    chunks = (b"IHDR" + head, b"IDAT" + zlib.compress(rows), b"IEND")
    png = b"".join(struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    source = "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + png).decode()
    return (
        f'<figure><img alt="" src="{source}"><figcaption>Error by pixel, 0 (white) to {top:.3g}</figcaption></figure>'
    )


def pictures(output: dict[str, Any], actual: list[Tensor], expected: list[Tensor]) -> str:
    at = output["worst"]["sample"] if output["worst"] else None
    if at is None or expected[at].size > patterns.MAX_WHOLE:
        return ""
    with np.errstate(all="ignore"):
        a, e = (whole(side[at]).real.astype(float) for side in (actual, expected))
        figures = scatter(a.ravel(), e.ravel()) + error_map(abs(a - e))
    return f'<h2>{escape(output["name"])}, sample {at}</h2><div class="pair">{figures}</div>'


def render(
    found: dict[str, Any], title: str, actual: dict[str, list[Tensor]], expected: dict[str, list[Tensor]]
) -> str:
    verdict = found["verdict"]
    body = f'<h1 class="{verdict}">{verdict.upper()}</h1><p class="quiet">{escape(title)}</p>'
    body += f"<p>{escape(found['message'])}</p>"
    for row in found.get("culprits", []):
        body += f'<p class="culprit">Culprit: {escape(", ".join(row["nodes"]))}</p>'
    body += "".join(
        f'<p class="quiet">{escape(note)}</p>' for note in filter(None, [found.get("finding"), *found["notes"]])
    )
    body += "<h2>Outputs</h2>" + table(report.rows(found["outputs"]))
    if layers := found.get("layers"):
        body += "<h2>Along the network</h2>" + layer_chart(layers, [row["name"] for row in found["culprits"]])
        rows = [[row["name"], shown(row["own"]), shown(row["cumulative"])] for row in layers]
        body += "<p class=\"quiet\">Bars: each op's own error, given the engine's inputs. Line: cumulative error.</p>"
        body += f"<details><summary>All {len(rows)} layers</summary>"
        body += f"{table([['layer', 'own', 'cumulative'], *rows])}</details>"
    outputs = sorted(found["outputs"], key=lambda output: output["verdict"] == "pass")[:8]
    body += "".join(
        pictures(one, actual[one["name"]], expected[one["name"]]) for one in outputs if one["name"] in expected
    )
    return document(title, body)


def render_matrix(verdict: str, message: str, rows: list[list[str]], troubles: list[str]) -> str:
    body = f'<h1 class="{verdict}">{verdict.upper()}</h1><p>{escape(message)}</p>{table(rows)}'
    return document("Parity's matrix", body + "".join(f'<p class="fail">{escape(line)}</p>' for line in troubles))


def document(title: str, body: str) -> str:
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{escape(title)}</title>'
    return f'{report.PAGE}\n<html lang="en"><head>{head}<style>{STYLE}</style></head><body>{body}</body></html>\n'
