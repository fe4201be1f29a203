"""The parts of locating that run the reference. Each runs as a child, and leaves its result in the run's folder.

They import TensorFlow only when called, so that the process that starts them never does.
"""

from __future__ import annotations

import numpy as np

from parity.core import records, tensors, workdir
from parity.core.findings import Structure
from parity.locate import diagnosis, recording


def write_structure(run_folder: str) -> None:
    """For probes: the frozen graph, and its layers."""
    from parity.locate import tensorflow_network
    from parity.sources import loader

    run = workdir.load(run_folder)
    frozen = loader.load_as_run(run.config, run.reference).frozen()
    (run.folder / "graph.pb").write_bytes(frozen.definition.SerializeToString())
    records.write(run.folder / "structure.json", tensorflow_network.structure(frozen))


def write_survey(run_folder: str, output: str, verdict: str) -> None:
    """From the recordings in the run's folder. `output` is the place of the output whose verdict that is."""
    from parity.locate import reproducer, tensorflow_network
    from parity.sources import loader

    run = workdir.load(run_folder)
    question = diagnosis.Question(records.conversion_in(run.converted).precision, int(output), verdict != "pass")
    recordings = list(recording.read(run.folder / "recordings"))
    frozen = loader.load_as_run(run.config, run.reference).frozen()
    location, survey = diagnosis.diagnose(tensorflow_network.network(frozen), recordings, question)
    first = location.blamed[0] if location.blamed else None
    # A tensor that is only clipped or coarse does its harm further on, so alone it would show nothing.
    if first and (first.own or 0) > diagnosis.own_limit(question.precision):
        values = dict(zip(frozen.feeds, recordings[0].sample, strict=True))
        folder = reproducer.write(run, frozen, first, values | {name: one.values for name, one in survey.shown.items()})
        tensors.save_npy(folder / "actual.npy", survey.shown[first.name].values)
        tensors.save_npy(folder / "expected.npy", survey.own[first.name])
    records.write(run.folder / "survey.json", location)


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
