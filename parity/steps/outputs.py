"""Judges each output of a run: on the ordinary samples, on the corner cases, and again without what is rounding."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from parity.compare import causes, corners, inline, pairing, rules, verdict
from parity.compare.measure import measure, pooled, ratio
from parity.compare.rules import Criterion
from parity.core import records, tensors
from parity.core.errors import Error
from parity.core.keys import Config, spread_over
from parity.core.records import Listing, Output, Reference
from parity.core.tensors import Tensor
from parity.steps.rounding import Excuse

GROSS = 0.1  # an RMS error of this share of the largest spread is past any excuse but ties
FEW_FLIPS = 0.05  # of the elements
MOST_ROUNDING = 0.05  # RMS error over RMS spread; a model that magnifies rounding to more cannot be judged

# Takes the samples to look at and the engine's tensors, both by output.
Excuser = Callable[[dict[str, list[int]], dict[str, list[Tensor]]], dict[str, Excuse]]


def criteria(config: Config, precision: str, names: list[str]) -> list[Criterion]:
    if unknown := set(config.any_order or []) - set(names):
        raise Error(f"ANY_ORDER names {', '.join(unknown)}; choose from the outputs: {', '.join(names)}.")
    chosen = spread_over(config.rule, names, "RULE", repeat=True)
    tolerances = spread_over(config.tolerance, names, "TOLERANCE", repeat=True)
    return [Criterion(precision, rule, tolerance) for rule, tolerance in zip(chosen, tolerances, strict=True)]


def judge_inline(config: Config, actual: dict[str, list[Tensor]], standards: list[Criterion]) -> list[Output]:
    lists = str(config.out_values).split(":") if len(actual) > 1 else [str(config.out_values)]
    if len(lists) != len(actual):
        raise Error(f"OUT_VALUES needs a list for each of {', '.join(actual)}; add colons, or set TF_OUTPUT_NODE.")
    outputs = []
    for (name, (first, again)), values, criterion in zip(actual.items(), lists, standards, strict=True):
        criterion = replace(criterion, any_order=name in (config.any_order or []))
        outputs.append(inline.judge(name, first, values, criterion, again))
    return outputs


@dataclass(frozen=True)
class Case:
    """One output of a run."""

    name: str
    actual: list[Tensor]
    expected: list[Tensor]
    criterion: Criterion
    listing: Listing
    learnt: Reference
    range_is_known: bool

    @property
    def count(self) -> int:
        """Of the ordinary samples. With state, the repeated sample is just the next of the sequence."""
        return self.listing.samples if self.learnt.stateful else self.listing.ordinary

    def on_samples(self, actual: list[Tensor], checks_repeat: bool) -> Output:
        again = actual[-1] if checks_repeat and not self.learnt.stateful else None
        output = verdict.judge(self.name, actual[: self.count], self.expected[: self.count], self.criterion, again)
        if self.name in self.learnt.random and not self.learnt.stateful:
            return verdict.of_random(output)
        return self.if_corners_move(output, actual)

    def if_corners_move(self, output: Output, actual: list[Tensor]) -> Output:
        """A flag such as `x != 0` is the same on all ordinary samples, and only the corner cases can test it."""
        stands_still = (output.verdict, output.rule, output.spread, output.value) == ("inconclusive", "exact", 0, 0)
        if not (stands_still and corners.compares_values(self.criterion)):
            return output
        count = self.count + sum(not corner.beyond_range for corner in self.listing.corners)
        with_corners = verdict.judge(self.name, actual[:count], self.expected[:count], self.criterion)
        return with_corners if with_corners.verdict == "pass" else output

    def without_scores(self, output: Output) -> Output:
        """For a reference without a graph. Sound conversions at reduced precision flip a few choices too."""
        is_reduced = rules.precision_named(self.criterion.precision).limit > rules.FP32.limit
        if not (is_reduced and output.verdict == "fail" and output.rule == "exact" and output.spread) or output.cause:
            return output
        actual, expected = self.actual[: self.count], self.expected[: self.count]
        if output.corner or measure(actual, expected).differing > FEW_FLIPS * sum(one.size for one in expected):
            return output
        cause = (
            "Without a TensorFlow graph Parity cannot see whether the scores before it nearly tie; judge those scores."
        )
        return replace(output, verdict="inconclusive", message=f"{output.message.partition('. ')[0]}. {cause}")

    def misses(self, output: Output, actual: list[Tensor]) -> list[corners.Miss]:
        if output.value is None or self.name in self.learnt.random:
            return []
        return corners.misses(output, actual, self.expected, self.criterion, self.listing)

    def with_corners(self, output: Output, actual: list[Tensor]) -> Output:
        if output.verdict == "fail":
            return output
        return corners.judge(output, self.misses(output, actual), actual, self.expected, self.range_is_known)

    def may_be_rounding(self, output: Output) -> list[int]:
        """The samples to ask the model about: the corner cases that differ, then the ordinary ones, the worst first."""
        if output.cause or not np.isfinite(output.max_abs_error or 0):
            return []
        wanted = [miss.sample for miss in self.misses(output, self.actual)]
        over_limit = output.verdict != "pass" and (output.verdict == "fail" or (output.value or 0) > output.limit)
        if not over_limit or output.value is None:
            return wanted if output.verdict != "fail" else []
        if self.criterion.tolerance is not None or output.rule not in ("auto", "exact"):
            return wanted if output.verdict != "fail" else []
        count = self.count
        metrics = measure(self.actual[:count], self.expected[:count])
        is_small = pooled(metrics.rms_error) < GROSS * (output.spread or output.magnitude or 0)
        is_whole = output.rule == "exact" or (tensors.part(self.expected[0], 0, 64).real % 1 == 0).all()
        if not (is_whole or (is_small and corners.compares_values(self.criterion))):
            return []
        return wanted + [int(at) for at in np.argsort(-metrics.max_error) if metrics.max_error[at]]

    def with_excuse(self, before: Output, excuse: Excuse) -> Output:
        count = self.count
        if excuse.reason == "chance":
            differs = f"{self.name} differs on one corner case alone"
            before = before.with_note(f"{differs}, which may be chance, since the model draws random numbers")
        after = self.on_samples(excuse.series, checks_repeat=False) if before.verdict != "pass" else before
        if after.verdict == "fail" or after.verdict == before.verdict:
            return self.with_corners(before, excuse.series)
        after = replace(after, max_abs_error=before.max_abs_error, rms_error=before.rms_error, worst=before.worst)
        if excuse.reason == "ties":
            note = f"{self.name} differs only where the reference's own scores before it nearly tie"
            return self.with_corners(after.with_note(note), excuse.series)
        metrics = measure(self.actual[:count], self.expected[:count])
        share = ratio(pooled(metrics.rms_error), metrics.rms_spread or pooled(metrics.rms))
        precision = rules.precision_named(self.criterion.precision)
        off = f"differs by up to {before.max_abs_error:.3g}, which is over the limit"
        if share <= max(MOST_ROUNDING, precision.limit):
            note = f"{self.name} {off}, but only as far as the model itself magnifies rounding"
            return self.with_corners(after.with_note(note), excuse.series)
        if precision is not rules.FP32:  # The user can have more precision.
            return before
        chaotic = f"{off}, but the reference itself moves as much when it rounds otherwise"
        return replace(
            before, verdict="inconclusive", message=f"{chaotic}. Judge an earlier tensor with TF_OUTPUT_NODE."
        )


def judge_outputs(
    config: Config, precision: str, reference: Path, folder: Path, excuser: Excuser | None = None
) -> list[Output]:
    listing, learnt = records.listing_in(reference / "inputs"), records.reference_in(reference)
    names, actual = listing.outputs, tensors.open_folder(folder)
    if not names:
        raise Error("There is no output to judge; name one with TF_OUTPUT_NODE.")
    if list(actual) != names or records.listing_in(folder).samples != listing.samples:
        raise Error(f"The engine did not return every sample of {', '.join(names)}; run it again and read its log.")
    standards = criteria(config, precision, names)
    if config.out_values:
        return judge_inline(config, actual, standards)
    expected, range_is_known = tensors.open_folder(reference / "expected"), bool(config.input_range or learnt.real)
    generated = 0 if config.stands_in else max(0, 1 - learnt.real / listing.ordinary)
    actual, cases = pairing.in_order(actual, expected, config.any_order or []), []
    for name, criterion in zip(names, standards, strict=True):
        criterion = replace(
            criterion, constant=name in learnt.fixed, is_choice=name in learnt.choices, generated=generated
        )
        cases.append(Case(name, actual[name], expected[name], criterion, listing, learnt, range_is_known))
    first = {case.name: case.on_samples(case.actual, checks_repeat=True) for case in cases}
    excuses = {}
    if excuser and not config.stands_in:
        wanted = {case.name: samples for case in cases if (samples := case.may_be_rounding(first[case.name]))}
        excuses = excuser(wanted, actual) if wanted else {}
    outputs, count = [], listing.ordinary
    for case in cases:
        if case.name in excuses:
            output = case.with_excuse(first[case.name], excuses[case.name])
        else:
            output = case.with_corners(first[case.name], case.actual)
        if not config.has_graph:
            output = case.without_scores(output)
        if not output.corner:
            others = {name: series[:count] for name, series in expected.items() if name != case.name}
            output = causes.diagnosed(output, case.actual[:count], case.expected[:count], case.criterion, others)
        outputs.append(output)
    return outputs
