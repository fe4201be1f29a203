"""Scores the default rule beside five peers' rules, on sound conversions and planted faults, then runs the sweep."""

import collections

import numpy as np

from parity.compare import verdict
from parity.compare.rules import Criterion
from parity.core.records import WORST_FIRST

COSINES = {"fp32": 0.999, "fp16": 0.995}  # and 0.98 for what is quantised
# As their tools apply them by default: to one sample, with comparisons that let NaN through where theirs do.
PEERS = {
    "MACE 2017: absolute 1e-5": lambda a, e, _: np.allclose(a, e, rtol=0, atol=1e-5),
    "Polygraphy: 1e-5, absolute and relative": lambda a, e, _: np.allclose(a, e, rtol=1e-5, atol=1e-5),
    "Paddle-Lite: absolute 1e-3": lambda a, e, _: not (abs(a - e) > 1e-3).any(),
    "MNN: 10% of the largest value": lambda a, e, _: (abs(a - e) < 0.1 * abs(e).max()).all(),
    "MACE: cosine 0.999 / 0.995 / 0.98": lambda a, e, p: (
        np.vdot(a, e) > COSINES.get(p, 0.98) * np.linalg.norm(a) * np.linalg.norm(e)
    ),
}
OURS = "Parity"


def rulings_of_peers(actual, case):
    """A peer gets the first sample that the fault touches, so that seeing only one is not held against it."""
    pairs = [zip(actual[name], case.sound[name], strict=True) for name in actual]
    at = min((at for series in pairs for at, pair in enumerate(series) if not np.array_equal(*pair)), default=0)
    for label, rule in PEERS.items():
        passes = all(rule(actual[name][at], case.expected[name][at], case.precision) for name in actual)
        yield label, "pass" if passes else "fail"


def our_ruling(actual, case):
    """On the first samples alone: a pass counts against Parity even where it would have drawn more."""
    criterion = Criterion(case.precision, generated=case.generated)
    said = {verdict.judge(name, list(actual[name]), list(case.expected[name]), criterion).verdict for name in actual}
    return min(said, key=WORST_FIRST.index)


def tally(cases):
    """Counts by (held out, precision, rule, kind, verdict), where the kind is sound or fault."""
    counts = collections.Counter()
    for case in cases:
        for rule, said in [*rulings_of_peers(case.sound, case), (OURS, case.verdict)]:
            counts[case.held_out, case.precision, rule, "sound", said] += 1
        missed = []
        for fault, spoiled in case.faulty():
            for rule, said in [*rulings_of_peers(spoiled, case), (OURS, our_ruling(spoiled, case))]:
                counts[case.held_out, case.precision, rule, "fault", said] += 1
            if said == "pass":
                missed.append(f"MISSED {fault}")
        print(f"{case.name:46} {'held out' if case.held_out else 'fitted':9} {case.verdict:13}", *missed, flush=True)
    return counts


def count(counts, *wanted):
    return sum(number for key, number in counts.items() if all(word in key for word in wanted))


def row(label, counts, *wanted):
    cells = [f"{count(counts, *wanted, 'sound', 'pass')} of {count(counts, *wanted, 'sound')}"]
    cells += [count(counts, *wanted, "sound", "fail")]
    cells += [f"{count(counts, *wanted, 'fault', 'pass')} of {count(counts, *wanted, 'fault')}"]
    print("|", " | ".join(map(str, [label, *cells])), "|")


def report(counts):
    """Prints the tables, and says whether the goal was reached on the models that are held out."""
    precisions = list(dict.fromkeys(key[1] for key in counts))
    for held_out, title in (False, "Fitted on"), (True, "Held out"):
        print(f"\n| {title} | Sound passed | Sound called a fail | Faults passed |\n|---|---|---|---|")
        for rule in [*PEERS, OURS]:
            row(rule, counts, held_out, rule)
        for precision in precisions:
            row(f"{OURS} at {precision}", counts, held_out, OURS, precision)
    reached = not count(counts, True, OURS, "sound", "fail")
    for precision in precisions:
        allowed = 0 if precision in ("fp32", "fp16") else count(counts, True, OURS, precision, "fault") / 100
        reached &= count(counts, True, OURS, precision, "fault", "pass") <= allowed
    goal = "no fault passes at fp32 and fp16, under 1% when quantised, and no sound conversion fails"
    print("\nGoal", "reached" if reached else "MISSED", f"({goal})\n")
    return reached


def main(scratch, draw):
    from tests.bench import cases, sweep

    reached = report(tally(cases.conversions(scratch, draw)))
    return max(int(not reached), sweep.main(scratch, draw))
