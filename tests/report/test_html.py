import math
from dataclasses import replace
from html.parser import HTMLParser

from parity.compare import verdict
from parity.compare.rules import Criterion
from parity.core.findings import Layer
from parity.core.records import Report
from parity.report import html
from tests.support.arrays import series, with_border

EXPECTED = series(shape=(1, 8, 10, 3))


def test_names_stay_text_on_a_page_that_needs_nothing():
    name = '<script src="//x">&"'
    output = verdict.judge(name, list(map(with_border, EXPECTED)), EXPECTED, Criterion("fp32"))
    layers = [Layer(name, [name], own, own) for own in (0, 1e-7, math.inf, None)]
    report = Report(verdict="fail", message=name, notes=[name], outputs=[output], layers=layers, culprits=layers[2:3])
    report = replace(report, engine=name, settings={"MODEL_TAG": name}, versions={"engine": name})
    tags = []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)
            assert all(value.startswith("data:") for key, value in attributes if key in ("src", "href"))

    text = html.render(report, {name: list(map(with_border, EXPECTED))}, {name: EXPECTED})
    Reader().feed(text)
    assert {"svg", "img", "table", "polyline"} <= set(tags) and "script" not in tags
    assert text.count("&lt;script") >= 8
