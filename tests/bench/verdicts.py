"""Scores the default rule beside five peers' rules, on sound conversions and planted faults."""

import collections

import numpy as np

from parity.compare import verdict
from parity.compare.rules import Criterion

COSINES = {"fp32": 0.999, "fp16": 0.995, "int8": 0.98}
# As their tools apply them by default: to one sample, with comparisons that let NaN through where theirs do.
PEERS = {
    "MACE 2017: absolute 1e-5": lambda a, e, _: np.allclose(a, e, rtol=0, atol=1e-5),
    "Polygraphy: 1e-5, absolute and relative": lambda a, e, _: np.allclose(a, e, rtol=1e-5, atol=1e-5),
    "Paddle-Lite: absolute 1e-3": lambda a, e, _: not (abs(a - e) > 1e-3).any(),
    "MNN: 10% of the largest value": lambda a, e, _: (abs(a - e) < 0.1 * abs(e).max()).all(),
    "MACE: cosine 0.999 / 0.995 / 0.98": lambda a, e, p: (
        np.vdot(a, e) > COSINES[p] * np.linalg.norm(a) * np.linalg.norm(e)
    ),
}
OURS = "Parity: error over spread"


def rulings(actual, expected, sound, precision):
    """A peer gets the first sample that the fault touches, so that seeing only one is not held against it."""
    touched = [at for name in actual for at, a in enumerate(actual[name]) if not np.array_equal(a, sound[name][at])]
    at = min(touched, default=0)
    for label, rule in PEERS.items():
        yield (
            label,
            "pass" if all(rule(actual[name][at], expected[name][at], precision) for name in expected) else "fail",
        )
    criterion = Criterion(precision)
    ours = {verdict.judge(n, actual[n][:-1], expected[n][:-1], criterion, actual[n][-1]).verdict for n in expected}
    yield OURS, min(ours, key=["fail", "inconclusive", "pass"].index)


def main(scratch, draw):
    from tests.bench import cases

    sound, faults, strict = (collections.defaultdict(collections.Counter) for _ in range(3))
    for name, precision, expected, actual, faulty in cases.conversions(scratch, draw):
        for rule, said in rulings(actual, expected, actual, precision):
            sound[rule][said] += 1
            strict[rule][said] += precision == "fp32"
        missed = []
        for fault, spoiled in faulty.items():
            ruled = dict(rulings(spoiled, expected, actual, precision))
            for rule in ruled:
                faults[rule][ruled[rule]] += 1
            missed += [f"MISSED {fault}"] * (ruled[OURS] == "pass")
        print(f"{name:42} {said:13}", *missed, flush=True)
    count = sound[OURS].total()
    print(f"\n{count} sound conversions, {faults[OURS].total()} planted faults")
    print("\n| Rule | Sound passed | Sound called a fail | Sound fp32 refused | Faults passed |\n|---|---|---|---|---|")
    for rule in sound:
        refused = strict[rule].total() - strict[rule]["pass"]
        print(f"| {rule} | {sound[rule]['pass']} | {sound[rule]['fail']} | {refused} | {faults[rule]['pass']} |")
    reached = (
        not faults[OURS]["pass"]
        and not refused
        and sound[OURS]["pass"] >= 0.85 * count
        and sound[OURS]["fail"] <= count / 16
    )
    print(
        "\nGoal",
        "reached" if reached else "MISSED",
        "(no fault passes; all fp32 and 85% of all pass; 1 in 16 at most fails)",
    )
    return int(not reached)
