"""Times Parity beside a bare script on MobileNetV2, and measures judging on large tensors. Best of ROUNDS, wall time.

Polygraphy's rows need `pip install polygraphy`, and are left out without it.
"""

import compileall
import importlib.util
import os
import shutil
import subprocess
import sys
import time

import numpy as np

from parity.core.paths import HOME
from parity.sources import loader
from tests.support import nets
from tests.support.harness import make_command, settings

ROUNDS = 3
BARE = """import sys, numpy as np, tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
feed, fetch = sys.argv[1:]
converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph("net.pb", [feed], [fetch])
lite = Interpreter(model_content=converter.convert())
x = np.random.default_rng(0).uniform(-1, 1, (1, 224, 224, 3)).astype("float32")
lite.allocate_tensors(); lite.set_tensor(lite.get_input_details()[0]["index"], x); lite.invoke()
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    tf.import_graph_def(tf.compat.v1.GraphDef.FromString(open("net.pb", "rb").read()), name="")
    expected = session.run(fetch + ":0", {feed + ":0": x})
assert np.allclose(expected, lite.get_tensor(lite.get_output_details()[0]["index"]), atol=1e-3)
"""
POLYGRAPHY_COMPARE = """import numpy as np
from polygraphy.comparator import CompareFunc, IterationResult
a, e = (IterationResult({"y": np.load(name)}) for name in ("a.npy", "e.npy"))
assert all(CompareFunc.simple()(a, e).values())
"""
# A forked child starts out as large as its parent, so memory is measured from a small one.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=2)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def timed(folder, *commands, fresh=False):
    best = np.inf
    for _ in range(ROUNDS):
        if fresh:
            shutil.rmtree(folder / "build", ignore_errors=True)
        started = time.perf_counter()
        for command in commands:
            subprocess.run(
                list(map(str, command)),
                cwd=folder,
                check=True,
                stdout=2,
                env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
            )
        best = min(best, time.perf_counter() - started)
    return best


def row(work, seconds, result=""):
    print(f"| {work} | {seconds:.2f} | {result} |", flush=True)


def pipeline(folder, peer):

    nets.mobilenet().save(folder / "net.keras")
    frozen = loader.load(settings(folder, TF_MODEL_FILE_PATH="net.keras")).frozen()
    (folder / "net.pb").write_bytes(frozen.definition.SerializeToString())
    (folder / "model.config").write_text(f"TF_MODEL_FILE_PATH=net.pb\nTF_OUTPUT_NODE={frozen.fetches[0]}\n")
    bare = timed(folder, [sys.executable, "-c", BARE, *frozen.feeds, *frozen.fetches])
    row("Bare script: convert, and compare one sample", bare)
    for work, command, fresh, goal in [
        ("First `make validate`, 8 samples", make_command(), True, 1.2),
        ("Again, with another tolerance", make_command("TOLERANCE=0.01"), False, 0.15),
        ("`make locate` after it", make_command(target="locate"), False, 2),
        ("`make locate` from nothing", make_command(target="locate"), True, 2),
    ]:
        seconds = timed(folder, command, fresh=fresh)
        row(work, seconds, f"{seconds / bare:.2f} of the bare script (goal {goal})")
    ours = timed(folder, make_command("ENGINE=onnx"), fresh=True)
    if peer:
        ends = ["--inputs", f"{frozen.feeds[0]}:0", "--outputs", f"{frozen.fetches[0]}:0"]
        convert = [sys.executable, "-m", "tf2onnx.convert", "--graphdef", "net.pb", *ends, "--output", "net.onnx"]
        tool = [sys.executable, shutil.which("polygraphy", path=os.path.dirname(sys.executable)), "run"]
        save = [
            *tool,
            "net.pb",
            "--tf",
            "--tf-outputs",
            ends[3],
            "--save-inputs",
            "in.json",
            "--save-outputs",
            "out.json",
        ]
        check = [
            *tool,
            "net.onnx",
            "--onnxrt",
            "--load-inputs",
            "in.json",
            "--load-outputs",
            "out.json",
            "--atol",
            "1e-3",
        ]
        row("tf2onnx, then Polygraphy", theirs := timed(folder, convert, save, check))
    row("First `make validate ENGINE=onnx`", ours, f"{theirs / ours:.2f} times faster (goal 1.4)" if peer else "")


def judging(folder, peer):
    def judged(work, expected, actual, against=None):
        command = [sys.executable, HOME / "validate.py", "--expected", expected, "--actual", actual]
        peak = int(subprocess.check_output([sys.executable, "-c", PEAK, *command], cwd=folder))
        seconds, megabytes = timed(folder, command), peak / (2**20 if sys.platform == "darwin" else 2**10)
        row(
            work,
            seconds,
            f"{megabytes:.0f} MB resident (goal 150)"
            + (f"; {against / seconds:.1f} times faster (goal 10)" if against else ""),
        )

    random = np.random.default_rng(0)
    for label, size in ("100 MB", 25_000_000), ("1 GB", 250_000_000):
        values = random.standard_normal(size, np.float32)
        np.save(folder / "e.npy", values)
        np.save(folder / "a.npy", values * np.float32(1 + 2**-22))
        theirs = peer and label == "100 MB" and timed(folder, [sys.executable, "-c", POLYGRAPHY_COMPARE])
        if theirs:
            row("Polygraphy on two 100 MB tensors", theirs)
        judged(f"Judging two {label} tensors", "e.npy", "a.npy", theirs)
    for count in 100, 1000:
        for side in "ea":
            (folder / f"{side}{count}").mkdir()
            for at, sample in enumerate(values.reshape(1000, 1, 250, 250, 4)[:count]):
                np.save(folder / f"{side}{count}/{at}.npy", sample)
        judged(f"Judging {count:,} samples of 1 MB", f"e{count}", f"a{count}")


def main(scratch, _):
    compileall.compile_dir(HOME / "parity", quiet=1)  # as set-up does
    print("| Work | Seconds | Result |\n|---|---|---|")
    for part in pipeline, judging:
        part(scratch, bool(importlib.util.find_spec("polygraphy")))
    return 0
