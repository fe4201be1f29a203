"""The cause of a fail, the layer that broke, the reproducer and the page."""

import html.parser
import math
import sys

import numpy as np
import pytest
import tensorflow as tf

from parity.compare import causes
from parity.compare import rules as verdict
from parity.compare.rules import Criterion
from parity.core import cache
from parity.locate import bisection as search
from parity.locate import input_faults as misread
from parity.locate import reproducer as inspect_run
from parity.report import html as page
from parity.sources import tensorflow as model
from tests.compare.test_rules import series
from tests.conftest import finish, settings
from tests.support.nets import save_graph, weights

EXPECTED = series(shape=(1, 8, 10, 3))


def with_border(x):
    x = x.copy()
    x[:, -1] *= 4 / 9
    return x


def packed(x):
    return np.pad(x, [[0, 0]] * 3 + [[0, 1]]).reshape(1, 8, 10, 1, 4).transpose(0, 3, 1, 2, 4).ravel()


@pytest.mark.parametrize(
    ("spoil", "cause", "words"),
    [
        (lambda x: x.transpose(0, 3, 1, 2), "layout", "NCHW"),
        (lambda x: x.transpose(0, 3, 1, 2).reshape(x.shape), "layout", "NCHW"),
        (packed, "layout", "NC4HW4"),
        (lambda x: x[..., ::-1], "channel-order", "BGR"),
        (lambda x: x * 255, "scale", "255 times the reference;"),
        (lambda x: x * 20 - 128, "scale", "20 times the reference -128"),
        (with_border, "border", "within 1"),
        (lambda x: EXPECTED[0], "ignores-input", "every input"),
        (lambda x: np.tanh(3 * x), None, ""),
        (lambda x: x + np.float32(np.arange(x.size) == 0).reshape(x.shape) * 9, None, ""),
        (lambda x: x[..., ::-1] + np.roll(x, 1, 1), None, ""),
        (lambda x: x * np.nan, None, ""),
    ],
)
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_cause_is_named_only_when_undoing_it_explains_the_error(spoil, cause, words, precision):
    actual, criterion = [spoil(one) for one in EXPECTED], Criterion(precision)
    result = causes.diagnosed(verdict.judge("y", actual, EXPECTED, criterion), actual, EXPECTED, criterion)
    assert (result["verdict"], result.get("cause")) == ("fail", cause) and words in result["message"]


def test_swapped_and_overflowing_outputs():
    other, large = series(1, (1, 8, 10, 3)), [one * 40000 for one in EXPECTED]
    assert causes.of_output(other, EXPECTED, {"z": other}, Criterion("fp32"))[0] == "output-order"
    with np.errstate(over="ignore"):
        halved = [one.astype(np.float16).astype(np.float32) for one in large]
    assert causes.of_output(halved, large, {}, Criterion("fp16"))[0] == "overflow"


def network(folder, name, before=lambda x: x, broken=(), middle=lambda x: x):
    """A stem, two branches that join, a residual and a head. A broken layer has its kernel transposed."""

    def build(new):
        def layer(x, name, channels=4):
            kernel = weights(3, 3, x.shape[-1], channels, seed=len(name))
            with tf.name_scope(name):
                y = tf.nn.conv2d(x, kernel.swapaxes(0, 1) if name in broken else kernel, 1, "SAME", name="conv")
                return tf.nn.relu(tf.nn.bias_add(y, weights(9, channels)[0], name="bias"), "relu")

        x = layer(before(new("image", [1, 8, 8, 3])), "stem")
        x = x + layer(tf.concat([layer(x, "first"), middle(layer(x, "second"))], -1), "joining")
        tf.identity(layer(x, "the_head", 2), "y")

    return save_graph(folder / name, build)


def conversion_of(judged, file, **keys):
    judged(file, **keys)
    return judged.converted / cache.read_json(judged.converted / "about.json")["file"]


@pytest.mark.parametrize(
    ("before", "cause", "words"),
    [
        (lambda x: x[..., ::-1], "channel-order", "image as BGR"),
        (lambda x: x / 255, "scale", "divided by 255"),
        (lambda x: tf.transpose(tf.reshape(x, [1, 3, 8, 8]), [0, 2, 3, 1]), "layout", "NCHW"),
        (lambda x: x * x, None, ""),
    ],
)
def test_an_input_that_the_engine_reads_otherwise(judged, tmp_path, before, cause, words):
    keys = {"CONVERTED_MODEL": conversion_of(judged, network(tmp_path, "theirs.pb", before))}
    assert judged(network(tmp_path, "ours.pb"), **keys)["y"]["verdict"] == "fail"
    chosen = settings(tmp_path, TF_MODEL_FILE_PATH="ours.pb", **keys)
    found = misread.find(chosen, "fp32", judged.reference, judged.actual, "y", True) or (None, "")
    assert found[0] == cause and words in found[1]


def test_fp16_overflow_is_named_and_fp32_is_tried(make, tmp_path):
    def build(new):
        tf.identity(tf.sqrt(tf.square(new("x", [1, 5]) @ (weights(5, 5) * 1e6))), "y")

    ended = make(f"TF_MODEL_FILE_PATH={save_graph(tmp_path / 'g.pb', build)}", "PRECISION=fp16", "ENGINE=onnx")
    assert (ended.verdict, ended.report["cause"], ended.report["fp32_verdict"]) == ("fail", "overflow", "pass"), (
        ended.text
    )
    assert "At fp32 it passes" in ended.text


@pytest.mark.parametrize(
    ("engine", "precision"), [("litert", "fp32"), ("litert", "fp16"), ("litert", "int8"), ("mnn", "fp32")]
)
@pytest.mark.parametrize("broken", [(), ("stem",), ("second",), ("the_head",), ("first", "joining")])
def test_exactly_the_broken_layers_are_blamed(judged, tmp_path, engine, precision, broken):
    keys = {"ENGINE": engine, "PRECISION": precision}
    keys["CONVERTED_MODEL"] = conversion_of(judged, network(tmp_path, "theirs.pb", broken=broken), **keys)
    judged(network(tmp_path, "ours.pb"), **keys)
    chosen = settings(tmp_path, TF_MODEL_FILE_PATH="ours.pb", **keys)
    found, blamed = inspect_run.one_run(chosen, model.load(chosen).frozen(), judged.converted, judged.reference, 0)
    assert sorted(row["nodes"][0] for row in blamed) == [f"{name}/conv" for name in broken] and len(found.rows) >= 7


@pytest.mark.parametrize(
    ("name", "engine", "node"),
    [("uneven_padding.pb", "mnn", "middle/conv"), ("large_softplus.pb", "litert", "middle/softplus")],
)
def test_the_engines_real_faults(make, published, name, engine, node):
    ended = make(f"TF_MODEL_FILE_PATH={published / 'engine-faults' / name}", f"ENGINE={engine}", target="locate")
    assert (ended.verdict, ended.report["culprit"]["nodes"]) == ("fail", [node]) and "ERROR" not in ended.text


def uneven(x):
    """MNN 3.6.1 gets this wrong."""
    return tf.nn.conv2d(x, weights(3, 3, 4, 4), 1, [[0, 0], [2, 0], [0, 2], [0, 0]], name="odd")


def test_the_reproducer_shows_the_fault_and_goes_with_its_report(make, tmp_path):
    ended = make(f"TF_MODEL_FILE_PATH={network(tmp_path, 'g.pb', middle=uneven)}", "ENGINE=mnn", target="locate")
    assert ended.report["culprit"]["nodes"] == ["odd"] and "culprit: odd" in ended.text
    assert "Culprit: odd" in (tmp_path / "report.html").read_text()
    again = [f"CONFIG={ended.report['reproducer']}/model.config", "REPORT=again.json"]
    assert "FAIL odd" in make(*again).text and "PASS odd" in make(*again, "ENGINE=litert").text
    ended = make("ENGINE=onnx", target="locate")
    assert (ended.verdict, ended.report["culprit"], len(ended.report["layers"])) == ("pass", None, 5)
    assert not (tmp_path / "report-reproducer").exists()
    make("SEED=x").assert_error("SEED")
    assert not (tmp_path / "report.html").exists()


def test_bisecting_where_tensors_cannot_be_seen(make, tmp_path):
    """MNN with its way of showing tensors taken away, in a copy of Parity."""
    make("DEST=copy", target="vendor")
    script = tmp_path / "copy/parity/engines/mnn.py"
    script.write_text(script.read_text().replace('SHOWS = "tensors"', ""))
    words = ["CONFIG=/dev/null", f"TF_MODEL_FILE_PATH={network(tmp_path, 'g.pb', middle=uneven)}", "ENGINE=mnn"]
    ended = finish(
        ["make", "-f", "copy/Makefile", "locate", f"PYTHON={sys.executable}", *words],
        tmp_path,
        tmp_path / "build/report.json",
    )
    assert (ended.report["culprit"]["nodes"], ended.report["finding"]) == (["odd"], None), ended.text
    assert 2 <= ended.text.count("probe ") <= 4 and ended.report["reproducer"]


@pytest.mark.parametrize("seed", range(40))
def test_the_search_is_not_misled_by_branches(seed):
    random, count = np.random.default_rng(seed), 200
    inputs, unused = {}, set()
    for at in range(count + 1):  # Up to three branches run side by side, with skips between them.
        overdue = {other for other in unused if at - other >= 3 or at == count}
        inputs[at] = sorted(overdue | {max(at - int(random.integers(1, 6)), -1)})
        unused = unused - set(inputs[at]) | {at}
    culprit, probes = int(random.integers(count)), []
    spoiled = {culprit}
    for at, sources in inputs.items():
        spoiled |= {at} if spoiled.intersection(sources) else set()

    def probe(at):
        probes.append(at)
        return "fail" if at in spoiled else "pass"

    named = {str(at): [str(source) for source in sources] for at, sources in inputs.items()}
    assert search.first_bad(named, str(count), lambda name: probe(int(name))) == [str(culprit)]
    assert len(probes) <= 2 * math.log2(count)


def test_a_cut_that_gives_no_verdict_is_not_bad_and_a_masked_fault_is_found():
    chain = {"a": ["in"], "b": ["a"], "c": ["b"], "d": ["c"], "e": ["d"]}
    assert search.first_bad(chain, "e", {"a": "pass", "b": "error", "c": "pass", "d": "fail"}.get) == ["d"]
    assert search.first_bad(chain, "e", {"a": "pass", "b": "pass", "c": "error", "d": "fail"}.get) == ["c", "d"]
    masked = {"a": ["in"], "b": ["a"], "c": ["b"], "d": ["c", "a"]}
    assert search.first_bad(masked, "d", {"a": "fail", "b": "pass", "c": "pass"}.get) == ["a"]


def test_names_stay_text_on_a_page_that_needs_nothing():
    name = '<script src="//x">&"'
    output = verdict.judge(name, list(map(with_border, EXPECTED)), EXPECTED, Criterion("fp32"))
    layers = [{"name": name, "nodes": [name], "own": own, "cumulative": own} for own in (0, 1e-7, "inf", None)]
    found = {
        "verdict": "fail",
        "message": name,
        "notes": [name],
        "outputs": [output],
        "layers": layers,
        "culprits": layers[2:3],
    }
    tags = []

    class Reader(html.parser.HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)
            assert all(value.startswith("data:") for key, value in attributes if key in ("src", "href"))

    text = page.render(found, name, {name: list(map(with_border, EXPECTED))}, {name: EXPECTED})
    Reader().feed(text)
    assert {"svg", "img", "table", "polyline"} <= set(tags) and "script" not in tags
    assert text.count("&lt;script") >= 8
