"""The report as one HTML file that needs nothing from outside. Every name goes through `escape`."""

from __future__ import annotations

import base64
import math
import struct
import zlib
from html import escape

import numpy as np

from parity.compare import patterns
from parity.core.findings import Layer
from parity.core.records import Output, Report
from parity.core.tensors import Array, Tensor, whole
from parity.report import files, terminal

STYLE = """body{font:15px/1.45 system-ui,sans-serif;max-width:960px;margin:24px auto;padding:0 16px;color:#1c2430;
overflow-wrap:anywhere}h1{margin:0}h2{font-size:17px;margin:24px 0 6px}table{border-collapse:collapse;width:100%}
td,th{text-align:left;padding:3px 10px 3px 0;border-bottom:1px solid #dde}.pass{color:#17753a}
.fail,.error,.culprit{color:#c01c28}.inconclusive{color:#96600a}svg text{font-size:12px;fill:#556}figure{margin:0}
.pair{display:flex;gap:32px;flex-wrap:wrap}figcaption,.quiet{color:#556;font-size:13px}
img{image-rendering:pixelated;width:280px;height:280px;object-fit:contain;border:1px solid #dde}"""


def table(rows: list[list[str]]) -> str:
    text = ""
    for at, row in enumerate(rows):
        tag = "td" if at else "th"
        text += "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
    return f"<table>{text}</table>"


def shown(value: float | None) -> str:
    return "-" if value is None else f"{value:.3g}"


def layer_chart(layers: list[Layer], blamed: list[str]) -> str:
    """Own error as bars and cumulative error as a line, on a logarithmic scale."""
    errors = [error for layer in layers for error in (layer.own, layer.cumulative) if error]
    low = math.floor(math.log10(max(min([*errors, 0.01]), 1e-8)))
    width, parts, line = 870 / len(layers), [], []

    def height(error: float) -> float:
        return 220 - 200 * (math.log10(min(max(error, 10.0**low), 10)) - low) / (1 - low)

    for power in range(low, 2):
        y = height(10.0**power)
        parts.append(f'<path d="M50 {y:.0f}h870" stroke="#dde"/><text x="0" y="{y + 4:.0f}">{10.0**power:g}</text>')
    for at, layer in enumerate(layers):
        x, guilty = 50 + width * (at + 0.5), layer.name in blamed
        if layer.own is not None or guilty:
            top = height(10 if layer.own is None else layer.own)
            thickness = max(min(0.7 * width, 40), 3 if guilty else 0)
            tip = escape(f"{layer.name}: own {shown(layer.own)}, cumulative {shown(layer.cumulative)}")
            box = f'x="{x - thickness / 2:.1f}" y="{top:.1f}" width="{thickness:.1f}" height="{221 - top:.1f}"'
            parts.append(f'<rect {box} fill="{"#c01c28" if guilty else "#8fb0d8"}"><title>{tip}</title></rect>')
        if layer.name in blamed[:3]:
            anchor = "end" if x > 480 else "start"
            place = f'x="{x:.0f}" y="{238 + 14 * blamed.index(layer.name)}" text-anchor="{anchor}"'
            parts.append(f'<text {place} style="fill:#c01c28">{escape(layer.name[-60:])}</text>')
        if layer.cumulative is not None:
            line.append(f"{x:.1f},{height(layer.cumulative):.1f}")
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


def png(pixels: Array) -> bytes:
    """Of height x width x RGB bytes. Written here, so that a page needs no package for pictures."""
    height, width, _ = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.tobytes() for row in pixels)
    data = b"\x89PNG\r\n\x1a\n"
    for chunk in b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND":
        data += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return data


def error_map(error: Array) -> str:
    """The largest error at each pixel of an image-like output."""
    if error.ndim != 4:
        return ""
    channel_axis = 0 if error.shape[1] <= 4 < error.shape[3] else -1
    pixels = np.nan_to_num(error[0], nan=np.inf, posinf=np.inf).max(channel_axis)
    if min(pixels.shape) < 2:
        return ""
    top = pixels[np.isfinite(pixels)].max(initial=0)
    share = np.minimum(pixels / (top or 1), 1)[..., None]
    white_to_red = (255 - share * [63, 227, 215]).astype(np.uint8)
    source = "data:image/png;base64," + base64.b64encode(png(white_to_red)).decode()
    caption = f"Error by pixel, 0 (white) to {top:.3g}"
    return f'<figure><img alt="" src="{source}"><figcaption>{caption}</figcaption></figure>'


def pictures(output: Output, actual: list[Tensor], expected: list[Tensor]) -> str:
    if not output.worst or expected[output.worst.sample].size > patterns.MAX_WHOLE:
        return ""
    at = output.worst.sample
    with np.errstate(all="ignore"):
        got, wanted = (whole(side[at]).real.astype(float) for side in (actual, expected))
        figures = scatter(got.ravel(), wanted.ravel()) + error_map(abs(got - wanted))
    return f'<h2>{escape(output.name)}, sample {at}</h2><div class="pair">{figures}</div>'


def along_the_network(layers: list[Layer], culprits: list[Layer]) -> str:
    rows = [[layer.name, shown(layer.own), shown(layer.cumulative)] for layer in layers]
    text = "<h2>Along the network</h2>" + layer_chart(layers, [layer.name for layer in culprits])
    text += "<p class=\"quiet\">Bars: each op's own error, given the engine's inputs. Line: cumulative error.</p>"
    text += f"<details><summary>All {len(rows)} layers</summary>"
    return text + f"{table([['layer', 'own', 'cumulative'], *rows])}</details>"


def render(
    report: Report,
    actual: dict[str, list[Tensor]],
    expected: dict[str, list[Tensor]],
    inputs: dict[str, list[Tensor]] | None = None,
) -> str:
    title = terminal.title(report)
    body = f'<h1 class="{report.verdict}">{report.verdict.upper()}</h1><p class="quiet">{escape(title)}</p>'
    body += f"<p>{escape(report.message)}</p>"
    for layer in report.culprits or []:
        body += f'<p class="culprit">Culprit: {escape(", ".join(layer.nodes))}</p>'
    for note in [report.finding, *(report.notes or [])]:
        if note:
            body += f'<p class="quiet">{escape(note)}</p>'
    body += "<h2>Outputs</h2>" + table(terminal.rows(report.outputs))
    if report.layers:
        body += along_the_network(report.layers, report.culprits or [])
    passes_last = sorted(report.outputs, key=lambda output: output.verdict == "pass")
    for output in passes_last[:8]:
        if output.name in expected:
            body += pictures(output, actual[output.name], expected[output.name])
    return document(title, body)


def render_matrix(verdict: str, message: str, rows: list[list[str]], troubles: list[str]) -> str:
    body = f'<h1 class="{verdict}">{verdict.upper()}</h1><p>{escape(message)}</p>{table(rows)}'
    return document("Parity's matrix", body + "".join(f'<p class="fail">{escape(line)}</p>' for line in troubles))


def document(title: str, body: str) -> str:
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{escape(title)}</title>'
    return f'{files.PAGE_MARK}\n<html lang="en"><head>{head}<style>{STYLE}</style></head><body>{body}</body></html>\n'
