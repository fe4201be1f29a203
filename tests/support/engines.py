"""What the tests need in order to reach each engine, and the reason to skip where that is missing."""

import os

import pytest

from parity import engines


def outside(variable, what):
    if not os.environ.get(variable):
        pytest.skip(f"needs {what}: set {variable}")
    return os.environ[variable]


def keys_for(engine):
    if engine == "paddle" and not (engines.own_environment(engine) / "installed.txt").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Paddle-Lite: make setup ENGINE=paddle")
    if engine == "mace":
        home, python = outside("MACE_HOME", "a built MACE"), outside("MACE_PYTHON", "Python with TensorFlow 1")
        return {"ENGINE": engine, "MACE_HOME": home, "ENGINE_PYTHON": python}
    return {"ENGINE": engine}
