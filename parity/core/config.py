"""Asks bash what a config file sets, and lays the command line over it."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from parity.core import disk
from parity.core.errors import Error
from parity.core.keys import KEYS, Config, parse

# Each key that was set: its text, and the folders that a relative path in it may start from.
Given = dict[str, tuple[str, list[str]]]

HONOURED = ("ANDROID_SERIAL", "ANDROID_NDK_HOME")  # Android's own tools read these from the environment.
MAX_BYTES = 2**22
REMEDY = 'write KEY=value with no space around =, and KEY="two words" for a value with spaces or symbols'
# With the keys unexported and `set -a` on, a key is exported afterwards only if the file assigned it. So the file can
# read the environment, but a stray variable sets nothing.
SOURCE = r"""
exec 3>&1 >/dev/null
_parity_source=$0 _parity_copy=$1
shift
export -n "$@"
set --
trap '[ "${BASH_SOURCE:-}" != "$_parity_copy" ] || { echo "$_parity_copy: line $LINENO: failed" >&2; exit 1; }' ERR
set -aE
source "$_parity_copy"
unset IFS
for _parity_name in $(compgen -e); do printf '%s=%s\0' "$_parity_name" "${!_parity_name:-}" >&3; done
printf end >&3
"""
WORD = r"""(?:[^\s'"`$\\;&|<>(]|"[^"`$\\]*"|'[^']*'|\$\w+|\$\{\w+\})*"""
# Lines that bash would take, but not as their writer meant; the first kind would even run part of the value.
TRAPS = (
    (rf"(?:[ \t]+=|={WORD}[ \t]+(?![\s#;&|\\]|\w+=|$))", REMEDY),
    (rf"={WORD}\\\w", "bash drops backslashes, so write the path with /"),
    (r"=\(", "bash reads brackets as an array, so write the values bare, with commas"),
    (rf"={WORD}[\u201c\u201d\u2018\u2019\xa0]", "retype the curly quote or non-breaking space as a plain one"),
)
# Where the report goes, if the line is plain enough to read without bash.
PLAIN_PLACE = r"""(?m)^\s*(?:export\s+)?(REPORT|BUILD_DIR)=(["']?)([^"'$`\\\n#]+?)\2\s*(?:#.*)?$"""


def check_lines(file: Path, lines: list[str]) -> None:
    for number, line in enumerate(lines, 1):
        for pattern, remedy in TRAPS:
            if re.match(rf"\s*(?:export\s+)?(?:{'|'.join(KEYS)}){pattern}", line):
                raise Error(f"{file}, line {number}: bash cannot take `{line.strip()}`; {remedy}.")


def source(file: Path, overrides: dict[str, str], values: dict[str, str]) -> None:
    """Adds what the file assigns to `values`. The overrides are visible to it."""
    if not (file.is_file() or str(file) == os.devnull) or file.stat().st_size > MAX_BYTES:
        raise Error(f"There is no config at {file} (a text file of at most 4 MB); name one with CONFIG=FILE.")
    text = disk.read_text(file)
    lines = text.split("\n")
    check_lines(file, lines)
    before = {name: value for name, value in os.environ.items() if name != "BASH_ENV"} | overrides
    with tempfile.NamedTemporaryFile(prefix="parity-") as copy:
        # Bash gets a copy with clean line ends, in which BASH_SOURCE still has to mean the original.
        copy.write(re.sub(r"\bBASH_SOURCE\b", "_parity_source", text + "\n\n:").encode(errors="surrogateescape"))
        copy.flush()
        command = ["bash", "-c", SOURCE, str(file), copy.name, *KEYS]
        try:
            done = subprocess.run(command, env=before, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
        except subprocess.TimeoutExpired:
            raise Error(f"{file} was still running after 60 s; take the slow command out of it.") from None
    *assigned, end = os.fsdecode(done.stdout).split("\0")
    after = dict(entry.rstrip("\r").split("=", 1) for entry in assigned)
    values.update({name: value for name, value in after.items() if name in KEYS})
    said = os.fsdecode(done.stderr)
    if complaint := re.search(rf"{re.escape(copy.name)}: line (\d+): (.*)", said):
        number = min(int(complaint[1]), len(lines))
        line = lines[number - 1].strip()
        raise Error(f"{file}, line {number}: bash cannot take `{line}` ({complaint[2]}); {REMEDY}.")
    if end != "end" or re.search(r": line \d+: ", said):
        raise Error(f"{file} did not run to its end ({said.strip() or 'it calls exit'}); it should only set keys.")
    for name in {*after, *overrides} - {*KEYS}:
        written = name in overrides or re.search(rf"\b{name}=", text)
        if written and not re.search(rf"(\$\{{?|\(\(.*\b){name}\b", text):  # else it is one of the user's helpers
            check_unknown(name, f"in {file}" if name not in overrides else "on the command line")


def check_unknown(name: str, where: str) -> None:
    import difflib

    near = difflib.get_close_matches(name.upper(), KEYS, 1, 0.8 if len(name) > 4 else 0.75)
    if near:
        raise Error(f"{name} {where} is not a key; did you mean {near[0]}?")
    if where == "on the command line":
        print(f"note: {name} is not a key and has no effect; `make help` lists the keys", file=sys.stderr)


def split(assignments: Sequence[str]) -> dict[str, str]:
    """The command line's KEY=value words."""
    for assignment in assignments:
        if not re.match(r"[A-Za-z_]\w*=", assignment):
            raise Error(f"`{assignment}` is not a setting; after the config, write KEY=value.")
    return dict(assignment.split("=", 1) for assignment in assignments)


def read(file: str, assignments: Sequence[str], given: Given) -> None:
    """Fills `given`, which after an Error still holds what could be read, so that the report finds its place."""
    here, folder = os.getcwd(), os.path.dirname(os.path.abspath(file))
    overrides = split(assignments)
    values = {name: os.environ.get(name, "") for name in HONOURED}
    try:
        source(Path(folder, os.path.basename(file)), overrides, values)
    except Error:
        if Path(file).is_file():
            text = Path(file).read_text(encoding="utf-8-sig", errors="replace")
            values = {name: value for name, _, value in re.findall(PLAIN_PLACE, text)} | values
        raise
    finally:
        given.update({name: (value, [folder, here]) for name, value in values.items() if value.strip()})
        given.update({name: (value, [here, folder]) for name, value in overrides.items() if name in KEYS})
        given.setdefault("BUILD_DIR", ("", [here]))


def value_of(name: str, given: Given) -> Any:
    return parse(name, *given.get(name, ("", [os.getcwd()])))


def build(given: Given) -> Config:
    return Config(**{name.lower(): value_of(name, given) for name in KEYS})
