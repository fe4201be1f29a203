"""Checks that a converted model computes what the original does. docs/architecture.md shows how the folders fit.

Importing this loads neither NumPy nor TensorFlow, so cached steps start quickly.
"""

from parity import released
from parity.core.errors import Error, Reported
from parity.core.paths import HOME, PACKAGE

__all__ = ["HOME", "PACKAGE", "Error", "Reported"]

released.install()
__getattr__ = released.module_named
