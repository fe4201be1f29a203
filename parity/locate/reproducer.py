"""The parts of `make locate` that need TensorFlow. Each runs as a child and leaves its result in the run's folder."""

from __future__ import annotations

import re
import shlex
from pathlib import Path
from typing import Any

import numpy as np

from parity import report
from parity.compare import rules as verdict
from parity.core import cache, tensors
from parity.core import workdir as run
from parity.core.keys import Config
from parity.core.tensors import Array, Inner, Spec
from parity.locate import own_error as layers
from parity.sources import graph
from parity.sources import simplify as plain
from parity.sources import tensorflow as model
from parity.sources.graph import Graph, full
from parity.steps import convert as adapter

# The most that a sound op is off by, given the engine's own inputs.
OWN_LIMITS = {"fp32": 1e-3, "fp16": 0.02, "int8": 0.12}
# The starts of the keys that a reproducer keeps.
CARRIED = re.compile(
    "ENGINE|RUNTIME|PRECISION|BACKEND|THREADS|MACE_|MPC_|MPSPDZ_|RUNNER|"
    "ANDROID_|BAZEL_|LIBRARY_|TUNING_|LIMIT_|DSP_|DEVICE_|CROSS_"
)


def own_limit(precision: str) -> float:
    return OWN_LIMITS.get(precision) or verdict.precision_named(precision).limit


def one_run(
    config: Config, frozen: Graph, converted: Path, reference: Path, sample: int, inner: list[Inner] | None = None
) -> tuple[layers.Survey, list[dict[str, Any]]]:
    """Every op that the engine shows, and those that are to blame, the worst first."""
    values = [tensors.whole(series[sample]) for series in tensors.open_folder(reference / "inputs").values()]
    limit = own_limit(cache.read_json(converted / "about.json")["precision"])
    if inner is None:
        inner, results = adapter.engine(config).inner(config, converted, reference, values)
        inner += [Inner(graph.short(name), *result) for name, result in zip(frozen.fetches, results, strict=True)]
    found = layers.survey(frozen, values, inner, limit)
    return found, sorted((row for row in found.rows if row["own"] > limit), key=lambda row: -row["own"])


def write_reproducer(current: run.Run, frozen: Graph, row: dict[str, Any], values: dict[str, Array]) -> None:
    """The culprit alone as a graph, with the inputs on which it went wrong and the settings that matter."""
    (folder := current.folder / "reproducer").mkdir()
    specs = [Spec(name, values[name].shape, values[name].dtype) for name in row["inputs"]]
    unfed = [feed for feed in frozen.feeds if feed not in row["inputs"]]
    piece = graph.cut(Graph(frozen.definition, row["inputs"], [row["name"]]), specs)
    # It may use the shape of a tensor further up, which is fixed.
    piece = plain.folded(piece) if any(node.name in unfed for node in piece.definition.node) else piece
    (folder / "graph.pb").write_bytes(piece.definition.SerializeToString())
    for at, name in enumerate(row["inputs"]):
        tensors.save_npy(folder / f"input{at}.npy", values[name])
    settings: dict[str, str] = {
        "TF_MODEL_FILE_PATH": "graph.pb",
        "TF_INPUT_NODE": ",".join(piece.feeds),
        "TF_OUTPUT_NODE": row["name"],
    }
    settings["INPUT_DATA"] = ":".join(f"input{at}.npy" for at in range(len(specs)))
    for key, typed in current.settings.items():
        if CARRIED.match(key):
            value = getattr(current.config, key.lower())
            if key == "RUNNER_FILES":
                value = ":".join(map(str, value))
            resolved = isinstance(value, Path) or key in ("RUNNER_FILES", "ENGINE_PYTHON")
            settings[key] = str(value) if resolved else typed
    text = "".join(f"{key}={shlex.quote(value)}\n" for key, value in settings.items())
    (folder / "model.config").write_text(f"{report.REPRODUCER}\n{text}", errors="surrogateescape")


def structure(run_folder: str) -> None:
    """For probes: the frozen graph, and its layers with the layers or inputs that each one reads."""
    current = run.load(run_folder)
    frozen = model.load(current.config).frozen()
    (current.folder / "graph.pb").write_bytes(frozen.definition.SerializeToString())
    sources, ends = layers.live(frozen), layers.natural_ends(frozen)
    rows = []
    for end in ends:
        nodes, starts = layers.covered(sources, end, set(ends))
        needed = {node.name for node in graph.upstream(Graph(frozen.definition, [], [end]))}
        rows.append({"name": end, "nodes": nodes, "inputs": starts, "feeds": sorted(needed & set(frozen.feeds))})
    cache.write_json(
        current.folder / "structure.json", {"layers": rows, "feeds": frozen.feeds, "fetches": frozen.fetches}
    )


def survey(run_folder: str, sample: str, revealed: str = "") -> None:
    """`revealed` is the outputs' folder of a probe that had every layer as an output."""
    current = run.load(run_folder)
    frozen, shown = model.load(current.config).frozen(), tensors.open_folder(Path(revealed)) if revealed else None
    inner = shown and [Inner(name, tensors.whole(series[int(sample)])) for name, series in shown.items()]
    found, blamed = one_run(current.config, frozen, current.converted, current.reference, int(sample), inner or None)
    if blamed:
        write_reproducer(current, frozen, blamed[0], found.values)
        for name, side in ("actual", found.values), ("expected", found.own):
            tensors.save_npy(current.folder / f"reproducer/{name}.npy", np.asarray(side[blamed[0]["name"]]))
    cache.write_json(current.folder / "survey.json", report.finite({"layers": found.rows, "blamed": blamed}))


def reproduce(run_folder: str, sample: str, name: str) -> None:
    """After a bisection, from TensorFlow's values."""
    current = run.load(run_folder)
    frozen, listed = model.load(current.config).frozen(), cache.read_json(current.folder / "structure.json")["layers"]
    row = next(row for row in listed if row["name"] == name)
    given = (
        tensors.whole(series[int(sample)]) for series in tensors.open_folder(current.reference / "inputs").values()
    )
    feeds = dict(zip(map(full, frozen.feeds), given, strict=True))
    values = plain.evaluate(graph.imported(frozen.definition), list(map(full, row["inputs"])), feeds)
    write_reproducer(current, frozen, row, dict(zip(row["inputs"], map(np.asarray, values), strict=True)))
