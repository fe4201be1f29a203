"""Keeps the first release's import paths alive, such as `from parity import binding, plain` in a user's engine file.

Each old module is made on first use, and looks a name up in the modules that now hold its parts. Parity's own code
never imports through here.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

# Each old module, and where its names are now.
MODULES = {
    "adapter": ["steps.run"],
    "archive": ["device.archive"],
    "baseline": ["steps.baseline"],
    "binding": ["engines._binding"],
    "cache": ["core.cache", "core.disk", "core.model_files", "steps.names"],
    "config": ["core.config", "core.disk"],
    "data_files": ["data.files"],
    "elsewhere": ["commands.vendor", "commands.init"],
    "embed": ["commands.package_source"],
    "generate": ["data.generate"],
    "graph": ["sources.graph", "sources.state"],
    "inputs": ["data.samples", "data.shapes", "core.tensors"],
    "install": ["commands.setup"],
    "job": ["steps.run", "steps.device_job"],
    "keras_model": ["sources.keras"],
    "keras2": ["sources.keras2"],
    "keys": ["core.keys", "core.values"],
    "locate.causes": ["compare.causes"],
    "locate.inspect_run": ["locate.inspection", "locate.diagnosis"],
    "locate.layers": ["locate.tensorflow_network", "locate.own_error", "locate.pairing"],
    "locate.misread": ["locate.input_faults"],
    "locate.search": ["locate.bisection"],
    "locate.steps": ["locate.culprit", "locate.explain", "locate.bisection"],
    "matrix": ["commands.matrix"],
    "matrix_report": ["report.matrix"],
    "measure": ["compare.measure"],
    "model": ["sources.loader", "sources.tensorflow"],
    "mpc": [],
    "mpc.emit": ["engines.mpc.emit"],
    "mpc.lower": ["engines.mpc.lower"],
    "mpc.program": ["engines.mpc.program"],
    "originals": ["commands.mace_flags"],
    "outputs": ["steps.outputs"],
    "package": ["commands.package", "commands.package_library"],
    "page": ["report.html", "report.page.markup"],
    "patterns": ["compare.patterns"],
    "plain": ["sources.simplify"],
    "process": ["core.process", "core.errors"],
    "provide_runner": ["device.find_runner"],
    "raw_runners": ["device.runner_commands"],
    "reference": ["steps.expected", "steps.stand_in", "steps.reference"],
    "run": ["core.workdir", "steps.start"],
    "saved": ["commands.saved_tensors"],
    "script": ["commands.script"],
    "tensors": ["core.tensors"],
    "text": ["data.text"],
    "toolchain": ["device.toolchain"],
    "verdict": ["compare.verdict", "compare.rules"],
}
# Names that are spelt otherwise now.
RENAMED = {
    "adapter.write_conversion": "steps.convert.write",
    "inputs.show": "core.wording.show_shape",
    "keys.table": "core.keys.help_text",
    "outputs.judge_inline": "compare.inline.judge",
    "outputs.judge_run": "steps.outputs.judge_outputs",
    "patterns.is_classifier": "compare.decisions.is_row_of_scores",
    "plain.tapped": "sources.simplify.with_output_nodes",
    "raw_runners.plain_slots": "device.runner_commands.reference_slots",
    "reference.compute": "sources.model.Model.compute",
    "report.STATUS": "core.records.EXIT_STATUS",
    "report.aligned": "report.terminal.aligned",
    **{f"report.{name}": f"report.files.{name}" for name in ("Ending", "beside", "forget", "is_page")},
    "report.errors": "report.files.errors",
    "report.finite": "core.records.to_json",
    "report.number": "core.wording.number",
    "report.printable": "core.wording.printable",
    # These have no successor with the same arguments and result, and are kept below.
    "adapter.engine": "released.engine",
    "cache.model_files": "released.model_files",
    "data_files.read": "released.read_samples",
    "plain.ends": "released.ends",
    "process.parity": "released.child_command",
    "text.read": "released.read_text",
    "tensors.listing": "released.listing",
}
# Functions that now return records, where their callers expect dicts.
GAVE_DICTS = {"outputs.judge_inline", "outputs.judge_run", "raw_runners.collect", "verdict.judge"}


def current(path: str) -> Any:
    import pkgutil

    return pkgutil.resolve_name(f"parity.{path}")


def look_up(module: str, name: str) -> Any:
    path = f"{module}.{name}"
    if path in RENAMED:
        found = current(RENAMED[path])
    else:
        homes = () if name.startswith("__") else map(current, MODULES.get(module, []))
        home = next((home for home in homes if hasattr(home, name)), None)
        if home is None:
            raise AttributeError(f"module 'parity.{module}' has no attribute '{name}'")
        found = getattr(home, name)
    return giving_json(found) if path in GAVE_DICTS else found


def giving_json(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments, **keywords: current("core.records.to_json")(function(*arguments, **keywords))


def engine(config: Any) -> Any:
    return current("engines.load")(config.engine)


def model_files(converted: Path) -> list[Path]:
    return sorted(converted.glob("model.*"))


def read_samples(*arguments: Any) -> Any:
    return current("data.files.read_samples")(*arguments)[0]


def read_text(*arguments: Any) -> Any:
    return current("data.text.read_table")(*arguments).values


def ends(frozen: Any) -> dict[str, Any]:
    sides = zip(("inputs", "outputs"), current("sources.simplify.end_specs")(frozen), strict=True)
    return {side: [{"name": s.name, "shape": s.shape, "dtype": s.dtype.name} for s in specs] for side, specs in sides}


def child_command(module: str, function: str, *arguments: object, python: str = "") -> Any:
    return current("core.process.command_for")(current(f"{module}.{function}"), *arguments, python=python)


def listing(folder: Path) -> Any:
    return current("core.disk.read_json")(folder / "tensors.json")


def forward(module: ModuleType) -> None:
    old_name = module.__name__.removeprefix("parity.")
    vars(module)["__getattr__"] = lambda name: look_up(old_name, name)


class Finder:
    """Python asks it last, so only for modules that have no file."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name.startswith("parity.") and name.removeprefix("parity.") in MODULES:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        forward(module)


def install() -> None:
    sys.meta_path.append(Finder())
    forward(importlib.import_module("parity.report"))  # It was a file, and is a folder now.


def module_named(name: str) -> ModuleType:
    """For `parity.keys.Config` after a bare `import parity`."""
    if name not in MODULES:
        raise AttributeError(f"module 'parity' has no attribute '{name}'")
    return importlib.import_module(f"parity.{name}")
