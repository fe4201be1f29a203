#!/usr/bin/env python3
"""Converts the config's TensorFlow model for its engine, and prints the converted file's path.

With CONVERTED_MODEL, that file is checked and taken instead. The result is cached under a hash of what decides it,
and the converter runs in a process of its own, with its chatter in a log beside the result.

Given a graph instead of a config (convert.py GRAPH.pb), it prints layer code for MP-SPDZ's tf.mpc and nothing else.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

from parity import engines
from parity.commands import script
from parity.core import cache, process
from parity.core import workdir as run


def convert(current: run.Run) -> Path:
    config = current.config
    what = f"Reading {config.converted_model.name}" if config.converted_model else f"Converting for {config.engine}"
    python = engines.python(config) if config.converted_model else ""  # Only converting needs TensorFlow.
    command = process.parity("steps.convert", "convert", python=python)
    folder = current.cached("converted", cache.conversion_name, what, command)
    return folder / str(cache.read_json(folder / "about.json")["file"])


def is_model(file: Path) -> bool:
    return file.suffix in (".pb", ".pbtxt", ".bin", ".h5", ".hdf5", ".keras") or (file / "saved_model.pb").exists()


def print_layer_code(graph: str, settings: list[str]) -> None:
    with tempfile.TemporaryDirectory() as name:
        (config := Path(name, "config")).touch()
        own = [f"TF_MODEL_FILE_PATH={graph}", "ENGINE=mpspdz", f"BUILD_DIR={name}"]
        with run.opened(str(config), *settings, *own) as current:
            process.call_logged(process.parity("engines.mpc.drop_in", "main", current.folder), "Converting")
            print((current.folder / "layers").read_text(), end="")


def main() -> int:
    parser = script.Parser(__doc__)
    parser.add_argument("config", help="such as model.config; or GRAPH.pb")
    parser.add_argument("settings", nargs="*", metavar="KEY=value", help="overrides the config")
    flags = parser.parse_args()
    if is_model(Path(flags.config)):
        print_layer_code(flags.config, flags.settings)
        return 0
    with run.opened(flags.config, *flags.settings) as current:
        current.announce(convert(current), flags.config)
    return 0


if __name__ == "__main__":
    script.main(main)
