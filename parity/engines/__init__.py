"""One script per engine; docs/engines.md says what it has to define."""

from __future__ import annotations

import ast
import functools
import re
import sys
from pathlib import Path
from typing import Any

from parity import HOME, Error


@functools.cache
def declared(engine: str, constant: str) -> Any:
    """A constant of an engine's script, or None. It is read, not imported: its packages may not be installed yet."""
    text = Path(__file__).with_name(f"{engine}.py").read_text(encoding="utf-8")
    found = re.search(rf"(?ms)^{constant} = (.*?)\n(?![ \])}}])", text)  # up to the next statement
    return found and ast.literal_eval(found[1])


def own_environment(engine: str) -> Path:
    return HOME / ".venv" / engine


def python(config: Any) -> str:
    """The interpreter for an engine's script. With a CONVERTER_PYTHON, ENGINE_PYTHON serves the converter alone."""
    if config.engine_python and not declared(config.engine, "CONVERTER_PYTHON"):
        return str(config.engine_python)
    if version := declared(config.engine, "OWN_PYTHON"):
        if not (own := own_environment(config.engine) / "bin/python").exists():
            needs = f"Python {version} with {' '.join(declared(config.engine, 'PACKAGES'))}"
            raise Error(
                f"ENGINE={config.engine} needs {needs}; set ENGINE_PYTHON, or run `make setup` without PYTHON=."
            )
        return str(own)
    return sys.executable
