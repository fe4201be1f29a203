"""Asks bash what a config file sets, and lays the command line over it."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from parity.core import disk, variables
from parity.core.errors import Error
from parity.core.keys import KEYS, Config, parse
from parity.core.variables import Sourced

# Each key that was set: its text, and the folders that a relative path in it may start from.
Given = dict[str, tuple[str, list[str]]]

HONOURED = ("ANDROID_SERIAL", "ANDROID_NDK_HOME")  # Android's own tools read these from the environment.
ORIGINALS = ("TF_MODEL_FILE_PATH", "REFERENCE_MODEL")
READ_ONLY = ("UID", "EUID", "PPID", "SHELLOPTS", "BASHOPTS", "BASH_VERSINFO")
MAX_BYTES = 2**22
REMEDY = 'write KEY=value with no space around =, and KEY="two words" for a value with spaces or symbols'
# With the keys unexported and `set -a` on, a key is exported afterwards only if the file assigned it. So the file can
# read the environment, but a stray variable sets nothing. Before each of the file's commands, the DEBUG trap sets the
# command line's values again, so that they reach whatever the file derives from them, and writes the command down.
SOURCE = r"""
exec 3>&1 >/dev/null
_parity_source=$0 _parity_copy=$1 _parity_overrides=$2
shift 2
export -n "$@"
set --
trap '[ "${BASH_SOURCE:-}" != "$_parity_copy" ] || { echo "$_parity_copy: line $LINENO: failed" >&2; exit 1; }' ERR
set -aET
trap "$_parity_overrides"'; printf "!%s\0" "$BASH_COMMAND" >&3' DEBUG
source "$_parity_copy"
trap - DEBUG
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


def for_bash(text: str) -> str:
    """A copy in which BASH_SOURCE still means the original, and `A=1 B=$A` is two commands, for the trap's sake."""
    lines = re.sub(r"\bBASH_SOURCE\b", "_parity_source", text).split("\n")
    for at, line in enumerate(lines):
        if several := re.fullmatch(rf"\s*((?:\w+={WORD}[ \t]+)+\w+={WORD})\s*(\s#.*)?", line):
            lines[at] = "; ".join(re.findall(rf"\w+={WORD}", several[1]))
    return "\n".join(lines) + "\n\n:"


def source(file: Path, overrides: dict[str, str], values: dict[str, str]) -> Sourced:
    """Adds the keys that the file assigns to `values`, even if it then fails."""
    if not (file.is_file() or str(file) == os.devnull) or file.stat().st_size > MAX_BYTES:
        raise Error(f"There is no config at {file} (a text file of at most 4 MB); name one with CONFIG=FILE.")
    text = disk.read_text(file)
    lines = text.split("\n")
    check_lines(file, lines)
    environment = {name: value for name, value in os.environ.items() if name != "BASH_ENV"} | overrides
    # A value travels as a variable, and is never part of the code. Bash keeps a few of its own from being set.
    settable = [name for name in overrides if name not in READ_ONLY]
    environment |= {f"_parity_{name}": overrides[name] for name in settable}
    setting = "".join(f"{name}=$_parity_{name}; " for name in settable) + ":"
    with tempfile.NamedTemporaryFile(prefix="parity-") as copy:
        copy.write(for_bash(text).encode(errors="surrogateescape"))  # with clean line ends
        copy.flush()
        command = ["bash", "-c", SOURCE, str(file), copy.name, setting, *KEYS]
        try:
            done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
        except subprocess.TimeoutExpired:
            raise Error(f"{file} was still running after 60 s; take the slow command out of it.") from None
    *entries, end = os.fsdecode(done.stdout).split("\0")
    after = dict(entry.rstrip("\r").split("=", 1) for entry in entries if not entry.startswith("!"))
    values.update({name: value for name, value in after.items() if name in KEYS})
    said = os.fsdecode(done.stderr)
    if complaint := re.search(rf"{re.escape(copy.name)}: line (\d+): (.*)", said):
        number = min(int(complaint[1]), len(lines))
        line = lines[number - 1].strip()
        raise Error(f"{file}, line {number}: bash cannot take `{line}` ({complaint[2]}); {REMEDY}.")
    if end != "end" or re.search(r": line \d+: ", said):
        raise Error(f"{file} did not run to its end ({said.strip() or 'it calls exit'}); it should only set keys.")
    commands = [entry[1:] for entry in entries if entry.startswith("!")]
    return Sourced(file, text, commands, environment | after)


def split(assignments: Sequence[str]) -> dict[str, str]:
    """The command line's KEY=value words."""
    for assignment in assignments:
        if not re.match(r"[A-Za-z_]\w*=", assignment):
            raise Error(f"`{assignment}` is not a setting; after the config, write KEY=value.")
    return dict(assignment.split("=", 1) for assignment in assignments)


def read(file: str, assignments: Sequence[str], given: Given) -> list[str]:
    """Fills `given`, and returns notes on settings that have no effect.

    After an Error, `given` still holds what could be read, so that the report finds its place.
    """
    here, folder = os.getcwd(), os.path.dirname(os.path.abspath(file))
    overrides = split(assignments)
    if any(map(overrides.get, ORIGINALS)):  # The one that is typed replaces the file's, of whichever kind that is.
        overrides = dict.fromkeys(ORIGINALS, "") | overrides
    values = {name: os.environ.get(name, "") for name in HONOURED}
    try:
        sourced = source(Path(folder, os.path.basename(file)), overrides, values)
        variables.refuse_emptied_keys(sourced, overrides)
        return variables.without_effect(sourced, overrides)
    except Error:
        if Path(file).is_file():
            text = Path(file).read_text(encoding="utf-8-sig", errors="replace")
            values = {name: value for name, _, value in re.findall(PLAIN_PLACE, text)} | values
        raise
    finally:
        given.update({name: (value, [folder, here]) for name, value in values.items() if value.strip()})
        given.update({name: (value, [here, folder]) for name, value in overrides.items() if name in KEYS})
        given.setdefault("BUILD_DIR", ("", [here]))
        if is_set("SSH_HOST", given) and not is_set("RUNTIME", given):  # Whoever names a board means to run on it.
            given["RUNTIME"] = ("cpu", [here])


def is_set(name: str, given: Given) -> bool:
    return name in given and bool(given[name][0].strip())


def value_of(name: str, given: Given) -> Any:
    return parse(name, *given.get(name, ("", [os.getcwd()])))


def build(given: Given) -> Config:
    return Config(**{name.lower(): value_of(name, given) for name in KEYS})
