import os
import sys
import tempfile
from pathlib import Path


def quietly(main):
    """Calls main(scratch folder, DRAW) with TensorFlow's chatter kept off the terminal."""
    with tempfile.TemporaryDirectory() as scratch, open(Path(scratch, "chatter"), "w") as chatter:
        terminal = os.dup(2)
        os.dup2(chatter.fileno(), 2)
        try:
            return main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 0)
        finally:
            os.dup2(terminal, 2)
