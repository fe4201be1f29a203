"""MP-SPDZ: Parity's own converter (parity/mpc/), then the user's compile.py and the emulator or three real parties."""

from __future__ import annotations

import contextlib
import math
import re
import socket
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from parity import Error
from parity.core import cache, process, tensors
from parity.core.keys import Config
from parity.core.tensors import Array, Spec

SUPPORTS = {"local": ("fp32",)}
CONVERSION_KEYS = ("MPC_F", "MPC_K", "MPC_RING")
EXTRA_SECONDS = 3600
SHOWS = "outputs"
FILE = "model.mpc"
PROGRAMS = {"emulator": "emulate.x", "replicated-ring": "replicated-ring-party.x"}
THREE_PARTIES = """"$0" 1 model -ip hosts & one=$!
"$0" 2 model -ip hosts & two=$!
"$0" 0 model -ip hosts || { status=$?; kill $one $two; exit $status; }
wait $one && wait $two
"""


def check_range(largest: dict[str, float], config: Config) -> None:
    """The engine wraps around silently. Comparing two values takes their difference, so half its range is usable."""
    usable = 2.0 ** (config.mpc_k - config.mpc_f - 2)
    if over := [name for name, value in largest.items() if not value < usable]:
        worst = max(largest.values())
        k = config.mpc_f + 3 + int(math.log2(worst)) if math.isfinite(worst) else 0
        remedy = f"set MPC_K={k} MPC_RING={64 * math.ceil(2 * (k + 1) / 64)}" if k else "keep it finite"
        found = f"{over[0]} reaches {largest[over[0]]:.4g}, but MPC_F={config.mpc_f} MPC_K={config.mpc_k} hold"
        raise Error(f"Fixed-point overflow: {found} only {usable:g}; {remedy}.")


def convert(config: Config, folder: Path) -> dict[str, Any]:
    import tensorflow as tf

    from parity.engines.mpc import emit, lower
    from parity.sources import simplify as plain

    if config.mpc_k - config.mpc_f < 8 or 2 * config.mpc_k > config.mpc_ring:
        raise Error("These sizes do not fit together; keep MPC_K at least MPC_F + 8, and at most half of MPC_RING.")
    frozen = plain.load(config)[1]
    program, ends = lower.lower(frozen), plain.ends(frozen)
    constants = (node for node in frozen.definition.node if node.op == "Const")
    values = {node.name: tf.make_ndarray(node.attr["value"].tensor) for node in constants}
    check_range({name: float(abs(v).max(initial=0)) for name, v in values.items() if v.dtype.kind == "f"}, config)
    (folder / "model.layers").write_text(emit.layer_code(program))
    (folder / FILE).write_text(emit.driver(program, frozen.fetches, config))
    (folder / "model.weights").write_bytes(emit.weights(program))
    (folder / "graph.pb").write_bytes(frozen.definition.SerializeToString())
    return {"precision": f"fixed{config.mpc_f}", "notes": [], "ends": ends}


def adopt(config: Config, folder: Path) -> dict[str, Any]:
    raise Error("ENGINE=mpspdz runs only what it has converted itself; leave out CONVERTED_MODEL.")


def describe(config: Config) -> tuple[list[Spec], list[str]]:
    raise Error("ENGINE=mpspdz needs the TensorFlow model; set TF_MODEL_FILE_PATH.")


def activations(converted: Path, reference: Path) -> dict[str, float]:
    """The largest value of each node in TensorFlow, on the very samples that will be run."""
    import tensorflow as tf

    from parity.sources import graph

    loaded = graph.imported(tf.compat.v1.GraphDef.FromString((converted / "graph.pb").read_bytes()))
    feeds = [graph.full(one["name"]) for one in cache.read_json(converted / "about.json")["ends"]["inputs"]]
    every = {op.name: op.outputs[0] for op in loaded.get_operations() if op.type != "Const"}
    largest = dict.fromkeys(every, 0.0)
    with tf.compat.v1.Session(graph=loaded) as session:
        for values in tensors.samples(reference / "inputs"):
            for name, result in session.run(every, dict(zip(feeds, values, strict=True))).items():
                largest[name] = max(
                    largest[name], float(np.nan_to_num(abs(result.astype(float)), nan=0, posinf=np.inf).max())
                )
    return largest


def succeed(command: list[str], folder: Path, what: str) -> str:
    status, said = process.tell(command, folder)
    if status:
        raise Error(f"{what} {process.ending(status)}: {process.last_line(said)}; check MPSPDZ_HOME and MPC_RING.")
    return said


def launcher(config: Config, home: Path, work: Path) -> list[str]:
    program = str(home / PROGRAMS[config.mpc_protocol])
    if config.mpc_protocol == "emulator":
        return [program, "model"]
    succeed([str(home / "Scripts/setup-ssl.sh"), "3"], work, "Making the parties' certificates")
    with contextlib.ExitStack() as held:
        ports = [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(3)]
    (work / "hosts").write_text("".join(f"127.0.0.1:{port}\n" for port in ports))
    return ["sh", "-c", THREE_PARTIES, program]


def run(config: Config, converted: Path, reference: Path, folder: Path) -> dict[str, Any]:
    check_range(activations(converted, reference), config)
    home, needed = config.mpspdz_home, ("compile.py", PROGRAMS[config.mpc_protocol])
    if not home or not all((home / name).is_file() for name in needed):
        raise Error(f"To run the converted program, set MPSPDZ_HOME to an MP-SPDZ with {' and '.join(needed)}.")
    ends, weights = cache.read_json(converted / "about.json")["ends"], (converted / "model.weights").read_bytes()
    sizes = {side: [math.prod(one["shape"]) for one in listed] for side, listed in ends.items()}
    folder.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        work = Path(name)
        (work / FILE).symlink_to(converted / FILE)
        (work / "Player-Data").mkdir()
        said = succeed([sys.executable, str(home / "compile.py"), "-R", str(config.mpc_ring), FILE], work, "compile.py")
        reads, has = re.search(r"(\d+) integer inputs from player 0", said), sum(sizes["inputs"]) + len(weights) // 4
        if not reads or int(reads[1]) != has:  # The engine ignores values that are left over.
            raise Error(f"The program reads {reads and reads[1]} values, but there are {has}; use MP-SPDZ 0.4.")
        command, revealed = launcher(config, home, work), work / "Player-Data/Binary-Output-P0-0"

        def compute(values: list[Array]) -> list[Array]:
            stream = b"".join(value.astype("<f4").tobytes() for value in values) + weights
            (work / "Player-Data/Input-Binary-P0-0").write_bytes(stream)
            revealed.unlink(missing_ok=True)
            succeed(command, work, needed[1])
            if not revealed.exists() or revealed.stat().st_size != 8 * sum(sizes["outputs"]):
                raise Error(f"{needed[1]} did not reveal {sum(sizes['outputs'])} values; use MP-SPDZ 0.4.")
            parts = np.split(np.fromfile(revealed), np.cumsum(sizes["outputs"])[:-1])
            return [part.reshape(one["shape"]) for part, one in zip(parts, ends["outputs"], strict=True)]

        times = tensors.run_samples(reference, folder, compute, convert=True)
    return {"times_ms": times, "notes": [], "engine": f"MP-SPDZ ({needed[1]})"}
