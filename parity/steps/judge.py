"""The last step: judges every output of a run, against the model's own or against inline values."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path

from parity.compare import causes, checks, inline
from parity.compare.rules import Criterion
from parity.core import cache, records, tensors
from parity.core.errors import Error
from parity.core.keys import Config, spread_over
from parity.core.records import Latency, Output, Report
from parity.core.workdir import Run
from parity.steps import baseline

REPORTED_PACKAGES = ("tensorflow", "keras", "numpy")


def criteria(config: Config, precision: str, names: list[str]) -> list[Criterion]:
    if unknown := set(config.any_order or []) - set(names):
        raise Error(f"ANY_ORDER names {', '.join(unknown)}; choose from the outputs: {', '.join(names)}.")
    if (precision, config.runtime) == ("fp16", "gpu"):
        precision = "fp16 on gpu"
    rules = spread_over(config.rule, names, "RULE", repeat=True)
    tolerances = spread_over(config.tolerance, names, "TOLERANCE", repeat=True)
    return [
        Criterion(precision, rule, tolerance, any_order=name in (config.any_order or []))
        for name, rule, tolerance in zip(names, rules, tolerances, strict=True)
    ]


def inline_lists(values: str, names: list[str]) -> list[str]:
    lists = values.split(":") if len(names) > 1 else [values]
    if len(lists) != len(names):
        raise Error(f"OUT_VALUES needs a list for each of {', '.join(names)}; add colons, or set TF_OUTPUT_NODE.")
    return lists


def judge_outputs(config: Config, precision: str, reference: Path, folder: Path) -> list[Output]:
    given, learnt = records.listing_in(reference / "inputs"), records.reference_in(reference)
    names, actual = given.outputs, tensors.open_folder(folder)
    if not names:
        raise Error("There is no output to judge; name one with TF_OUTPUT_NODE.")
    if list(actual) != names or records.listing_in(folder).samples != given.samples:
        raise Error(f"The engine did not return every sample of {', '.join(names)}; run it again and read its log.")
    standards = criteria(config, precision, names)
    if config.out_values:
        entries = zip(names, inline_lists(config.out_values, names), standards, strict=True)
        return [inline.judge(name, actual[name][0], values, rule, actual[name][1]) for name, values, rule in entries]
    outputs, expected = [], tensors.open_folder(reference / "expected")
    for name, criterion in zip(names, standards, strict=True):
        got, wanted = actual[name], expected[name]
        criterion = replace(criterion, constant=name in learnt.fixed)
        if learnt.stateful:  # The repeated sample is then just the next of the sequence.
            output = checks.judge(name, got, wanted, criterion)
        else:
            output = checks.judge(name, got[:-1], wanted[:-1], criterion, again=got[-1])
        if name in learnt.random:
            output = checks.of_random(output)
        others = {other: series for other, series in expected.items() if other != name}
        outputs.append(causes.diagnosed(output, got, wanted, criterion, others))
    return outputs


def latency(times: list[float]) -> Latency | None:
    if not times:
        return None
    times, count = sorted(times), len(times)
    return Latency(median=(times[(count - 1) // 2] + times[count // 2]) / 2, min=times[0], max=times[-1], runs=count)


def provenance(run: Run) -> Report:
    """What ran, on what and how fast."""
    learnt, conversion = records.reference_in(run.reference), records.conversion_in(run.converted)
    given, execution = records.listing_in(run.reference / "inputs"), records.execution_in(run.actual)
    packages = {name: version for name, version in cache.versions().items() if name.startswith(REPORTED_PACKAGES)}
    files = {"reference": run.reference, "converted": run.converted / conversion.file, "actual": run.kept / "actual"}
    if run.config.converted_model:
        files["supplied"] = run.config.converted_model
    return Report(
        engine=run.config.engine,
        runtime=run.config.runtime,
        precision=conversion.precision,
        samples=given.samples - 1,
        latency_ms=latency(execution.times_ms),
        model_bytes=conversion.bytes,
        settings=run.settings,
        hashes={"model": learnt.model, "converted": conversion.sha256, "inputs": given.sha256},
        versions={**packages, "python": sys.version.split()[0], "engine": execution.engine},
        device=execution.device,
        files={name: str(path) for name, path in files.items()},
        notes=run.notes + learnt.notes + conversion.notes + execution.notes,
    )


def judge(run: Run) -> Report:
    report = provenance(run)
    if run.actual.parent != run.folder:
        report = report.with_notes("these are the kept outputs of an earlier run; the engine was not run again")
    report = report.with_outputs(judge_outputs(run.config, str(report.precision), run.reference, run.actual))
    return baseline.compare(report, run.config.baseline) if run.config.baseline else report
