"""Judges every output of a run, against TensorFlow's or against inline values."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from parity import Error
from parity.compare import causes
from parity.compare import rules as verdict
from parity.compare.rules import Criterion
from parity.core import cache, tensors
from parity.core.keys import Config, spread_over
from parity.core.tensors import Tensor
from parity.data import text

INLINE_LIMIT = 1e-3  # Paddle-Lite's own test


def judge_inline(name: str, actual: Tensor, values: str, criterion: Criterion, again: Tensor | None = None) -> Any:
    """A list that stops early can fail an output, but cannot pass it."""
    expected = text.inline(values, actual.dtype, "The list of expected values")
    criterion = replace(criterion, rule=criterion.rule or "abs", abs_limit=INLINE_LIMIT)
    if expected.size >= actual.size:
        shaped = expected.reshape(actual.shape) if expected.size == actual.size else expected
        return verdict.judge(name, [actual], [shaped], criterion, again)
    head, repeated = (tensors.part(t, 0, expected.size) if t is not None else None for t in (actual, again))
    result = verdict.judge(name, [np.asarray(head)], [expected], criterion, repeated)
    covered = f"partial: {expected.size} of its {actual.size} values were compared"
    if not np.isfinite(tensors.whole(actual)).all():
        result |= {"verdict": "fail", "message": "holds NaN or infinity; check the engine's input and precision."}
    if result["verdict"] == "pass":
        result |= {"verdict": "inconclusive", "message": f"matches, but the check is {covered}; give them all to pass."}
    return result | {"shape": actual.shape, "partial": True, "note": f"the check of {name} is {covered}"}


def criteria(config: Config, precision: str, names: list[str]) -> list[Criterion]:
    if unknown := set(config.any_order or []) - set(names):
        raise Error(f"ANY_ORDER names {', '.join(unknown)}; choose from the outputs: {', '.join(names)}.")
    if (precision, config.runtime) == ("fp16", "gpu"):
        precision = "fp16 on gpu"
    rules = spread_over(config.rule, names, "RULE", repeat=True)
    tolerances = spread_over(config.tolerance, names, "TOLERANCE", repeat=True)
    return [
        Criterion(precision, rule, tolerance, name in (config.any_order or []))
        for name, rule, tolerance in zip(names, rules, tolerances, strict=True)
    ]


def judge_run(config: Config, precision: str, reference: Path, folder: Path) -> list[dict[str, Any]]:
    given, about = tensors.listing(reference / "inputs"), cache.read_json(reference / "about.json")
    names, actual = given["outputs"], tensors.open_folder(folder)
    if list(actual) != names or tensors.listing(folder)["samples"] != given["samples"]:
        raise Error(f"The engine did not return every sample of {', '.join(names)}; run it again and read its log.")
    standards = criteria(config, precision, names)
    if config.out_values:
        lists = config.out_values.split(":") if len(names) > 1 else [config.out_values]
        if len(lists) != len(names):
            raise Error(f"OUT_VALUES needs a list for each of {', '.join(names)}; add colons, or set TF_OUTPUT_NODE.")
        entries = zip(names, lists, standards, strict=True)
        return [
            judge_inline(n, actual[n][0], v, c, actual[n][1] if not about["stateful"] else None) for n, v, c in entries
        ]
    results, expected = [], tensors.open_folder(reference / "expected")
    for name, criterion in zip(names, standards, strict=True):
        if about["stateful"]:  # The repeated sample is then just the next of the sequence.
            result = verdict.judge(name, actual[name], expected[name], criterion)
        else:
            criterion = replace(criterion, constant=name in about["fixed"])
            result = verdict.judge(name, actual[name][:-1], expected[name][:-1], criterion, actual[name][-1])
        result = verdict.of_random(result) if name in about["random"] else result
        others = {other: series for other, series in expected.items() if other != name}
        results.append(causes.diagnosed(result, actual[name], expected[name], criterion, others))
    return results
