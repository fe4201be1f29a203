"""Calls one function of the package, for Make, the shell and child processes.

    python path/to/parity MODULE FUNCTION [ARGUMENT...]

What the function returns goes to standard output; everything else that is printed, native libraries' chatter
included, goes to standard error. A problem's message takes the place of the result, with exit status 2.
"""

import contextlib
import importlib
import os
import sys
import traceback

sys.path[0] = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))

from parity import Reported  # noqa: E402
from parity.core import process  # noqa: E402

answer = os.dup(1)
os.dup2(2, 1)
process.stop_on_signals()
try:
    result, status = getattr(importlib.import_module(f"parity.{sys.argv[1]}"), sys.argv[2])(*sys.argv[3:]), 0
except (Exception, KeyboardInterrupt, SystemExit) as problem:
    result, status = "" if isinstance(problem, Reported) else process.explain(problem), 2
    with contextlib.suppress(OSError):
        if os.environ.get("PARITY_LOGGED"):
            traceback.print_exc()
with contextlib.suppress(OSError):  # The log may be on the disk that has just filled.
    sys.stdout.flush()
os.write(answer, os.fsencode(str(result or "")))
os._exit(status)  # Unloading TensorFlow would take most of a second.
