"""One script per engine; docs/engines.md says what it has to define."""

from __future__ import annotations

import ast
from pathlib import Path
from typing import Any


def declared(engine: str, constant: str) -> Any:
    """A constant of an engine's script, or None. It is read, not imported: its packages may not be installed yet."""
    for statement in ast.parse(Path(__file__).with_name(f"{engine}.py").read_bytes()).body:
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == constant:
            return ast.literal_eval(statement.value)
    return None
