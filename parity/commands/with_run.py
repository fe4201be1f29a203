"""Opens a run for the Makefile, has Make work through the chain in it, and closes it however that ends."""

from __future__ import annotations

from parity.commands import script, setup
from parity.core import process
from parity.steps import start


def with_run(file: str, *words: str) -> int:
    """The words are the KEY=value settings, then `--`, then the command."""
    assignments, command = script.split_command(words)
    with start.opened(file, *assignments) as run:
        setup.install(run.config.engine, run.config.engine_python)
        # The chain is a Make of its own, with two jobs, whatever flags the outer one was given.
        status = process.in_foreground(command, {"PARITY_RUN": str(run.folder), "MAKEFLAGS": "", "MAKELEVEL": ""})
    return 2 if status else 0
