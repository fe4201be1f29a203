"""One script per engine; docs/engines.md says what it has to define."""

from __future__ import annotations

import ast
import functools
import sys
from pathlib import Path
from typing import Any

from parity import HOME, Error


@functools.cache
def top_level(engine: str) -> dict[str, ast.AST]:
    """What an engine's file assigns or defines. It is parsed, not imported: its packages may not be installed yet."""
    found: dict[str, ast.AST] = {}
    for statement in ast.parse(Path(__file__).with_name(f"{engine}.py").read_bytes()).body:
        if isinstance(statement, ast.FunctionDef):
            found[statement.name] = statement
        elif isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            found |= {target.id: statement.value for target in targets if isinstance(target, ast.Name)}
    return found


def declared(engine: str, constant: str) -> Any:
    """A constant of an engine's file, or None."""
    value = top_level(engine).get(constant)
    try:
        return ast.literal_eval(value) if isinstance(value, ast.expr) else None
    except ValueError:
        raise Error(f"{constant} in engines/{engine}.py is computed; write its value out as a literal.") from None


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
