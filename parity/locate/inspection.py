"""The parts of locating that need TensorFlow. Each runs as a child, and leaves its result in the run's folder.

They import TensorFlow only when called, so that the process that starts them never does.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from parity import engines
from parity.compare import rules
from parity.core import records, tensors, workdir
from parity.core.findings import Layer, Location, Structure
from parity.core.keys import Config
from parity.core.tensors import Inner

if TYPE_CHECKING:
    from parity.locate.own_error import Survey
    from parity.sources.graph import Graph

# The most that a sound op is off by, given the engine's own inputs.
OWN_LIMITS = {"fp32": 1e-3, "fp16": 0.02, "int8": 0.12}


def own_limit(precision: str) -> float:
    return OWN_LIMITS.get(precision) or rules.precision_named(precision).limit


def one_run(
    config: Config, frozen: Graph, converted: Path, reference: Path, sample: int, inner: list[Inner] | None = None
) -> tuple[Survey, list[Layer]]:
    """Every op that the engine shows, and those that are to blame, the worst first."""
    from parity.locate import own_error

    values = tensors.load_sample(reference / "inputs", sample)
    limit = own_limit(records.conversion_in(converted).precision)
    if inner is None:
        engine = cast(engines.ShowsTensors, engines.load(config.engine))
        inner, results = engine.inner(config, converted, reference, values)
        inner += [Inner(name, *result) for name, result in zip(frozen.fetches, results, strict=True)]
    survey = own_error.survey(frozen, values, inner, limit)
    return survey, sorted(survey.over(limit), key=lambda layer: layer.own or 0, reverse=True)


def write_structure(run_folder: str) -> None:
    """For probes: the frozen graph, and its layers."""
    from parity.locate import layers
    from parity.sources import loader

    run = workdir.load(run_folder)
    frozen = loader.load_as_run(run.config, run.reference).frozen()
    (run.folder / "graph.pb").write_bytes(frozen.definition.SerializeToString())
    records.write(run.folder / "structure.json", layers.structure(frozen))


def write_survey(run_folder: str, sample: str, exposed: str = "") -> None:
    """`exposed` is the outputs' folder of a probe that had every layer as an output, and that sample first."""
    from parity.locate import reproducer
    from parity.sources import loader

    run, inner = workdir.load(run_folder), None
    if exposed:
        names = records.listing_in(Path(exposed)).names
        inner = list(map(Inner, names, tensors.load_sample(Path(exposed), 0)))
    frozen = loader.load_as_run(run.config, run.reference).frozen()
    survey, blamed = one_run(run.config, frozen, run.converted, run.reference, int(sample), inner)
    if blamed:
        folder = reproducer.write(run, frozen, blamed[0], survey.values)
        tensors.save_npy(folder / "actual.npy", np.asarray(survey.values[blamed[0].name]))
        tensors.save_npy(folder / "expected.npy", np.asarray(survey.own[blamed[0].name]))
    records.write(run.folder / "survey.json", Location(survey.layers, blamed))


def write_reproducer(run_folder: str, sample: str, name: str) -> None:
    """After a bisection, from TensorFlow's values."""
    from parity.locate import reproducer
    from parity.sources import graph, loader, simplify

    run = workdir.load(run_folder)
    frozen = loader.load_as_run(run.config, run.reference).frozen()
    layer = next(one for one in records.read(Structure, run.folder / "structure.json").layers if one.name == name)
    inputs, given = layer.inputs or [], tensors.load_sample(run.reference / "inputs", int(sample))
    feeds = dict(zip(map(graph.full, frozen.feeds), given, strict=True))
    values = simplify.evaluate(graph.imported(frozen.definition), list(map(graph.full, inputs)), feeds)
    reproducer.write(run, frozen, layer, dict(zip(inputs, map(np.asarray, values), strict=True)))


def write_input_fault(run_folder: str, output: str, fp32_verdict: str) -> None:
    from parity.locate import input_faults

    run = workdir.load(run_folder)
    precision = records.conversion_in(run.converted).precision
    cause = input_faults.find(run.config, precision, run.reference, run.actual, output, fp32_verdict != "fail")
    if cause:
        records.write(run.folder / "cause.json", cause)
