"""The user's own Keras layers and functions, from the Python file that CUSTOM_OBJECTS names."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path
from typing import Any

from parity.core.errors import Error, gist


def defined_in(file: Path | None) -> dict[str, Any]:
    """All that the file defines or imports, by name. It may import the modules beside it."""
    if not file:
        return {}
    writes_no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # Nothing is written beside it.
    sys.path.append(str(file.parent))
    try:
        found = runpy.run_path(str(file), run_name=file.stem)
    except (Exception, SystemExit) as problem:  # It is the user's code, and may raise anything.
        why = f"{type(problem).__name__}: {gist(problem)}"
        raise Error(
            f"{file} does not run ({why}); CUSTOM_OBJECTS takes a Python file that defines layers."
        ) from problem
    finally:
        sys.path.remove(str(file.parent))
        sys.dont_write_bytecode = writes_no_bytecode
    return {name: value for name, value in found.items() if not name.startswith("__")}
