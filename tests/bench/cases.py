"""The benchmark's sound conversions, and the faults planted in each. Everything runs on the real LiteRT."""

import itertools
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from parity.core import tensors
from parity.core.errors import Error
from parity.core.paths import HOME
from parity.data import generate
from parity.steps import follow_up, rerun
from parity.steps import run as run_step
from tests.bench import shapes
from tests.bench.faults import output_faults
from tests.support import in_process, nets

PRECISIONS = ["fp32", "fp16", "int8", "dynamic", "int16"]
MODELS = Path(os.environ["PARITY_MODELS"]) if os.environ.get("PARITY_MODELS") else None
PHOTO = {"INPUT_DATA": "photos/cat_256.png"}
RESEEDED = {"SEED": "1"}
# A model, its settings, and what makes its second kind of input.
PUBLISHED = [
    ("mlperf-tiny/pretrainedResnet.h5", {"INPUT_RANGE": "0,255"}, PHOTO),
    ("mlperf-tiny/vww_96.h5", {"INPUT_RANGE": "0,1"}, PHOTO),
    ("mlperf-tiny/ad01.h5", {}, RESEEDED),
    ("mlperf-tiny/kws_ref_model", {"INPUT_RANGE": "-30,30"}, RESEEDED),
    ("espcn/ESPCN_x2.pb", {"INPUT_SHAPE": "1,64,64,1", "INPUT_RANGE": "0,1"}, PHOTO),
    ("tf2onnx/ae0.pb", {"INPUT_RANGE": "0,1"}, RESEEDED),
    ("tf2onnx/fc-layers.pb", {"INPUT_RANGE": "0,1"}, RESEEDED),
    ("hand-gesture/keypoint_classifier.hdf5", {}, {"INPUT_DATA": "hand-gesture/keypoint_in.npy"}),
    ("arm-kws/DS_CNN_S.pb", {"TF_INPUT_NODE": "Mfcc", "INPUT_SHAPE": "1,49,10", "INPUT_RANGE": "-50,21"}, RESEEDED),
]


def models(scratch):
    yield HOME / "parity/example.pb", {}, RESEEDED
    for build in nets.mobilenet, nets.segmenter, nets.detector, nets.attention:
        build().save(file := scratch / f"{build.__name__}.keras")
        yield file, {}, RESEEDED
    for build in shapes.MODELS:
        yield nets.save_graph(scratch / f"{build.__name__}.pb", build), {}, RESEEDED
    for name, settings, second in PUBLISHED if MODELS else []:
        yield MODELS / name, settings, second


def stacks(folder, count):
    """Each output's first samples, along a new first axis."""
    return {name: np.array(list(map(tensors.whole, one[:count]))) for name, one in tensors.open_folder(folder).items()}


def input_faults(image):
    if generate.channel_axis(image.shape) == 3 and image.shape[-1] == 3:
        yield "BGR", lambda x: x[..., ::-1]
        yield "NCHW", lambda x: x.transpose(0, 3, 1, 2).reshape(x.shape)
    yield "ignored input", np.zeros_like


@dataclass(frozen=True)
class Case:
    """One conversion. The arrays are those of its first samples, before any more are drawn."""

    name: str
    precision: str
    held_out: bool
    verdict: str  # of the whole validation, with corner cases and further samples
    generated: float  # the share of the samples that are
    expected: dict
    sound: dict
    misfed: dict  # the engine's outputs under each fault of the input

    def faulty(self):
        yield from self.misfed.items()
        first = next(iter(self.sound))
        for fault, stack in output_faults(self.sound[first], np.random.default_rng(0)):
            yield fault, self.sound | {first: stack}


def conversion(file, settings, scratch):
    """The fields of a Case, from its verdict on."""
    run = in_process.opened(scratch, file, **settings)
    report, made, actual = rerun.chain(run), scratch / "reference", scratch / "actual"
    expected, sound = stacks(run.reference / "expected", report.samples), stacks(run.actual, report.samples)
    shutil.copytree(run.reference, made)
    given, misfed = list(tensors.samples(made / "inputs")), {}
    for fault, spoil in input_faults(given[0][0]):
        for at, values in enumerate(given):
            tensors.save_sample(made / "inputs", at, [spoil(values[0]), *values[1:]])
        run_step.write_actual(run.config, run.converted, made, actual)
        misfed[fault] = stacks(actual, report.samples)
    generated = 1 - report.coverage.real / report.samples
    return follow_up.settle(run, report).verdict, generated, expected, sound, misfed


def conversions(scratch, draw=0, precisions=PRECISIONS):
    """Every other model is held out: no limit was fitted on it."""
    for number, (file, settings, second) in enumerate(models(scratch)):
        too_wide = file.stem in [build.__name__ for build in shapes.TOO_WIDE_FOR_INT8]
        for kind, precision in itertools.product([{}, second], precisions):
            if too_wide and precision == "int8":
                continue
            given = {"PRECISION": precision} | settings | kind
            given["SEED"] = 2 * draw + int(given.get("SEED", 0))
            if "INPUT_DATA" in given:
                given["INPUT_DATA"] = MODELS / given["INPUT_DATA"]
            name = f"{file.name} {precision} {'real' if 'INPUT_DATA' in kind else 'seed ' + str(given['SEED'])}"
            with tempfile.TemporaryDirectory(dir=scratch) as folder, pytest.MonkeyPatch.context() as patch:
                in_process.without_children(patch)
                try:
                    found = conversion(file, given, Path(folder))
                except Error as problem:
                    if "cannot convert" not in str(problem):
                        raise
                    print(f"{name:46} left out: {problem}")
                    continue
            yield Case(name, precision, number % 2 == 1, *found)
