"""Pieces of HTML. An argument named `html` is markup already, and all other text is escaped here."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from parity.core.wording import printable


def text(words: object) -> str:
    return escape(printable(str(words)))


def paragraph(words: str, kind: str = "") -> str:
    return f'<p class="{kind}">{text(words)}</p>' if kind else f"<p>{text(words)}</p>"


def code(words: str) -> str:
    return f"<code>{escape(words)}</code>"


def section(title: str, html: str, level: int = 2) -> str:
    """Nothing, if it would be empty."""
    return f"<h{level}>{text(title)}</h{level}>{html}" if html else ""


def folded(title: str, html: str) -> str:
    return f"<details><summary>{text(title)}</summary>{html}</details>"


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading."""
    html = ""
    for at, row in enumerate(rows):
        tag = "td" if at else "th"
        html += "<tr>" + "".join(f"<{tag}>{text(cell)}</{tag}>" for cell in row) + "</tr>"
    return f'<div class="scroll"><table>{html}</table></div>'


def terms(html_by_term: Iterable[tuple[str, str]]) -> str:
    html = "".join(f"<dt>{text(term)}</dt><dd>{html}</dd>" for term, html in html_by_term if html)
    return f"<dl>{html}</dl>" if html else ""


def facts(pairs: Iterable[tuple[str, object]]) -> str:
    return terms((term, text(value)) for term, value in pairs if value is not None)


def bullets(lines: Iterable[str]) -> str:
    html = "".join(f"<li>{text(line)}</li>" for line in lines)
    return f"<ul>{html}</ul>" if html else ""


def figure(html: str, *caption: str) -> str:
    """Each further argument is a line of the caption."""
    return f"<figure>{html}<figcaption>{'<br>'.join(map(text, caption))}</figcaption></figure>" if html else ""


def panels(html: Iterable[str], kind: str = "") -> str:
    joined = "".join(html)
    return f'<div class="panels {kind}">{joined}</div>' if joined else ""


def legend(colours: dict[str, str]) -> str:
    keys = (f'<span class="key" style="background:{colour}"></span>{text(name)} ' for name, colour in colours.items())
    return f'<p class="quiet">{"".join(keys)}</p>'


def bar(share: float, kind: str = "") -> str:
    return f'<i class="{kind}" style="width:{100 * share:.1f}%"></i>'


def bar_row(name: str, html: str, value: str, kind: str = "") -> str:
    """One line of a chart of class `bars`."""
    ends = [f'<span class="{kind}">{text(words)}</span>' for words in (name, value)]
    return f'{ends[0]}<div class="track">{html}</div>{ends[1]}'


def two_sided_bars(rows: Iterable[tuple[str, float, float, str]]) -> str:
    """Each row has a name, the reference's and the engine's share of the width, and the words to end on."""
    html = "".join(
        bar_row(name, bar(one, "reference") + bar(other, "engine"), words) for name, one, other, words in rows
    )
    return f'<div class="bars">{html}</div>' + legend({"reference": "var(--blue)", "engine": "var(--orange)"})


def sentence(words: str) -> str:
    """Of a line that the terminal writes in lower case."""
    return f"{words[:1].upper()}{words[1:]}."
