"""Child processes, and one sentence for whatever stops a step."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

from parity import PACKAGE, Error


def stop_on_signals() -> None:
    """Makes a kill or a closed terminal clean up as Ctrl-C does, and lets no second signal cut that short."""
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def stop(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in numbers:
        if signal.getsignal(number) != signal.SIG_IGN:  # nohup asked for that
            signal.signal(number, stop)


def gist(problem: object) -> str:
    """The telling part of a library's message, which may run to pages."""
    text = re.sub(r"\x1b\[[0-9;]*m|\{\{[^}]*\}\}", "", str(getattr(problem, "message", problem)))
    text = text.split("Exception encountered:")[-1].split("Original stack trace")[0]
    if "Detected at node" in text:
        text = re.split(r"\n\n|\n(?=\S)", text.split("most recent call last):")[-1].strip("\n"))[-1]
    text = " ".join(text.split()).rstrip(".")
    return text[:300] + " [...]" if len(text) > 300 else text or type(problem).__name__


def last_line(said: str) -> str:
    return gist(said.strip().rpartition("\n")[2] or "it said nothing")


def explain(problem: BaseException) -> str:
    if isinstance(problem, Error):
        return str(problem)
    if isinstance(problem, KeyboardInterrupt):
        return "Interrupted before a verdict; run it again."
    if isinstance(problem, MemoryError):
        return "Out of memory; use a smaller INPUT_SHAPE or fewer SAMPLES."
    if isinstance(problem, ModuleNotFoundError):
        return f"{sys.executable} has no package {problem.name}; install it there, or let `make setup` make .venv."
    if isinstance(problem, OSError) and problem.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"The disk is full ({problem.strerror}); free some space or set BUILD_DIR to another disk."
    if isinstance(problem, OSError) and problem.filename:
        return f"Cannot use {problem.filename}: {problem.strerror}; check the path and its permissions."
    return f"Unexpected {type(problem).__name__}: {gist(problem)}."


def parity(module: str, function: str, *arguments: object, python: str = "") -> list[str]:
    """The command that calls a function of this package in a process of its own."""
    return [python or sys.executable, str(PACKAGE), module, function, *map(str, arguments)]


def ending(status: int) -> str:
    number = -status if status < 0 else status - 128
    return f"crashed ({signal.strsignal(number)})" if 0 < number < 32 else f"failed (exit status {status})"


def call(
    command: Sequence[str], what: str, log: Path, seconds: float, abandoned: Callable[[], bool] = lambda: False
) -> None:
    """Runs a command with its chatter in the log, a clock on the terminal and a time limit."""
    ours = command[1:2] == [str(PACKAGE)]
    started, terminal = time.monotonic(), sys.stderr.isatty()
    with log.open("ab", buffering=0) as sink:
        sink.write(os.fsencode(f"$ {shlex.join(command)}\n"))
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if ours else sink,
            stderr=sink,
            env={**os.environ, "PARITY_LOGGED": "1"},
        )
    try:
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                said = os.fsdecode(child.communicate(timeout=0.5)[0] or b"")
                break
            spent = time.monotonic() - started
            if spent > seconds:
                raise Error(f"{what} did not finish in {seconds:g} s; raise TIMEOUT if it is only slow. Log: {log}")
            if abandoned():
                raise KeyboardInterrupt
            if terminal:
                print(f"\r\x1b[K{what}: {spent:.0f} s", end="", file=sys.stderr, flush=True)
    finally:
        child.terminate()  # so that it can end its own children
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(1)
        child.kill()
        child.wait()
        if terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
    if child.returncode == 2 and said:
        raise Error(f"{said} Log: {log}")
    if child.returncode:
        raise Error(f"{what} {ending(child.returncode)}; its command and output are in {log}")


def call_logged(command: Sequence[str], what: str) -> None:
    """For work without a BUILD_DIR. Its log is left among the temporary files only if it fails."""
    log = Path(tempfile.gettempdir(), f"parity-{os.urandom(8).hex()}.log")
    call(command, what, log, 1800)
    log.unlink()


def tell(command: Sequence[str], folder: Path) -> tuple[int, str]:
    """For an engine's script, which has a log and a time limit already: a program's exit status and what it said."""
    print("$", shlex.join(command), flush=True)
    with tempfile.TemporaryFile() as sink:
        child = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink, start_new_session=True
        )
        try:
            return child.wait(), echoed(sink)
        except KeyboardInterrupt:
            os.killpg(child.pid, signal.SIGKILL)
            echoed(sink)
            raise


def echoed(sink: IO[bytes]) -> str:
    sink.seek(0)
    os.write(1, said := sink.read())
    return said.decode(errors="replace")


@contextlib.contextmanager
def overheard() -> Iterator[list[str]]:
    """What native code prints meanwhile, for a library that reports failure in no other way. It arrives at the end."""
    import ctypes

    said: list[str] = []
    kept = [os.dup(1), os.dup(2)]
    with tempfile.TemporaryFile() as sink:
        try:
            for stream in 1, 2:
                os.dup2(sink.fileno(), stream)
            yield said
        finally:
            ctypes.CDLL(None).fflush(None)
            for stream, original in enumerate(kept, 1):
                os.dup2(original, stream)
                os.close(original)
            said.append(echoed(sink))
