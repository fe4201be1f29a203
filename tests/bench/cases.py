"""The benchmark's sound conversions, and the faults planted in each. Everything runs on the real LiteRT."""

import os
import shutil
from pathlib import Path

import numpy as np

from parity.core import config, tensors
from parity.core.paths import HOME
from parity.data import generate
from parity.steps import convert, expected
from parity.steps import run as run_step
from tests.bench import shapes
from tests.support import nets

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


def arrays(folder):
    return {name: list(map(tensors.whole, series)) for name, series in tensors.open_folder(folder).items()}


def input_faults(image):
    if generate.channel_axis(image.shape) == 3 and image.shape[-1] == 3:
        yield "BGR", lambda x: x[..., ::-1]
        yield "NCHW", lambda x: x.transpose(0, 3, 1, 2).reshape(x.shape)
    yield "ignored input", np.zeros_like


def output_faults(series, random):
    """Each spoils one output. The last sample is the first again, and stays so."""

    def spoiled(value):
        sample, element = random.integers(1, len(series) - 1), random.integers(series[0].size)
        copies = [array.copy() for array in series]
        copies[sample].flat[element] += value
        return copies

    yield "another sample's output", [*series[1:-1], series[0], series[1]]
    yield "scale 0.5", [array * np.float32(0.5) for array in series]
    yield "scale 1.25", [array * np.float32(1.25) for array in series]
    yield "one NaN", spoiled(np.nan)
    yield "one wrong element", spoiled(max(abs(array).max() for array in series) / 2)
    if series[0].ndim == 4:
        edge = np.ones_like(series[0])
        edge[:, -1] = 0
        yield "zeroed edge", [array * edge for array in series]


def conversion(settings, scratch):
    """The expected outputs, the engine's, and the engine's under each fault."""
    chosen = config.build(
        {key: (str(value), [str(MODELS)]) for key, value in settings.items()} | {"BUILD_DIR": ("", ["."])}
    )
    made, converted, actual = (scratch / name for name in ("reference", "converted", "actual"))
    for folder in made, converted:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    expected.write(chosen, made)
    convert.write(chosen, converted)

    def run():
        run_step.write_actual(chosen, converted, made, actual)
        return arrays(actual)

    sound, faulty, given = run(), {}, list(tensors.samples(made / "inputs"))
    for fault, spoil in input_faults(given[0][0]):
        for at, values in enumerate(given):
            tensors.save_sample(made / "inputs", at, [spoil(values[0]), *values[1:]])
        faulty[fault] = run()
    first = next(iter(sound))
    for fault, series in output_faults(sound[first], np.random.default_rng(0)):
        faulty[fault] = sound | {first: series}
    return arrays(made / "expected"), sound, faulty


def conversions(scratch, seed=0):
    for file, settings, second in models(scratch):
        for kind in {}, second:
            for precision in "fp32", "fp16", "int8":
                given = {"TF_MODEL_FILE_PATH": file, "PRECISION": precision} | settings | kind
                given["SEED"] = 2 * seed + int(given.get("SEED", 0))
                name = f"{file.name} {precision} {'real' if 'INPUT_DATA' in kind else 'seed ' + str(given['SEED'])}"
                yield name, precision, *conversion(given, scratch)
