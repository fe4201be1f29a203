"""The parts of locating that run the reference. Each runs as a child, and leaves its result in the run's folder.

They import TensorFlow only when called, so that the process that starts them never does.
"""

from __future__ import annotations

import importlib.util
from pathlib import Path

import numpy as np

from parity.core import records, tensors, workdir
from parity.core.errors import Error
from parity.core.findings import Location, Structure
from parity.core.keys import Config
from parity.core.workdir import Run
from parity.locate import diagnosis, recording
from parity.locate.diagnosis import Question
from parity.locate.network import Network
from parity.locate.recording import Recording


def write_structure(run_folder: str) -> None:
    """For probes: the frozen graph, and its layers."""
    from parity.locate import tensorflow_network
    from parity.sources import loader

    run = workdir.load(run_folder)
    frozen = loader.load_as_run(run.config, run.reference).frozen()
    (run.folder / "graph.pb").write_bytes(frozen.definition.SerializeToString())
    records.write(run.folder / "structure.json", tensorflow_network.structure(frozen))


def network_of_file(config: Config, reference: Path) -> Network:
    """Of REFERENCE_MODEL."""
    file, listing = Path(str(config.reference_model)), records.listing_in(reference / "inputs")
    if file.suffix.lower() == ".tflite":
        from parity.locate import litert_network

        return litert_network.network(file, records.reference_in(reference).signature, listing.names, listing.outputs)
    if not importlib.util.find_spec("onnx"):
        raise Error("reading the layers of an .onnx file takes the onnx package; install it")
    from parity.locate import onnx_network

    return onnx_network.network(file, listing.names, listing.outputs, tensors.load_sample(reference / "inputs", 0))


def with_graph(run: Run, recordings: list[Recording], question: Question) -> Location:
    """A TensorFlow model's culprit can be cut out as a reproducer, too."""
    from parity.locate import reproducer, tensorflow_network
    from parity.sources import loader

    frozen = loader.load_as_run(run.config, run.reference).frozen()
    location, survey = diagnosis.diagnose(tensorflow_network.network(frozen), recordings, question)
    first = location.blamed[0] if location.blamed else None
    # A tensor that is only clipped or coarse does its harm further on, so alone it would show nothing.
    if first and first.inputs and (not first.loss or (first.own or 0) > diagnosis.own_limit(question.precision)):
        values = {name: one.values for name, one in survey.shown.items()}
        folder = reproducer.write(
            run, frozen, first, values | dict(zip(frozen.feeds, recordings[0].sample, strict=True))
        )
        tensors.save_npy(folder / "actual.npy", survey.shown[first.name].values)
        tensors.save_npy(folder / "expected.npy", survey.own[first.name])
    return location


def write_survey(run_folder: str, output: str, verdict: str) -> None:
    """From the recordings in the run's folder. `output` is the place of the output whose verdict that is."""
    run = workdir.load(run_folder)
    precision = records.conversion_in(run.converted).precision
    question, recordings = Question(precision, int(output), verdict != "pass"), list(recording.read(run.folder))
    if run.config.has_graph:
        location = with_graph(run, recordings, question)
    else:
        location = diagnosis.diagnose(network_of_file(run.config, run.reference), recordings, question)[0]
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
