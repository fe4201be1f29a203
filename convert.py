#!/usr/bin/env python3
"""Converts the config's TensorFlow model for its engine, and prints the converted file's path.

With CONVERTED_MODEL, that file is checked and taken instead. The result is cached under a hash of what decides it,
and the converter runs in a process of its own, with its chatter in a log beside the result.
"""

from __future__ import annotations

from pathlib import Path

from parity import cache, engines, process, run, script


def convert(current: run.Run) -> Path:
    config = current.config
    what = f"Reading {config.converted_model.name}" if config.converted_model else f"Converting for {config.engine}"
    python = engines.python(config) if config.converted_model else ""  # Only converting needs TensorFlow.
    command = process.parity("adapter", "convert", python=python)
    folder = current.cached("converted", cache.conversion_name, what, command)
    return folder / str(cache.read_json(folder / "about.json")["file"])


def main() -> int:
    parser = script.Parser(__doc__)
    parser.add_argument("config", help="such as model.config")
    parser.add_argument("settings", nargs="*", metavar="KEY=value", help="overrides the config")
    flags = parser.parse_args()
    with run.opened(flags.config, *flags.settings) as current:
        current.announce(convert(current), flags.config)
    return 0


if __name__ == "__main__":
    script.main(main)
