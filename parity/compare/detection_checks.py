"""The checks that decide on a detector. CHECKS has them in the order of docs/accuracy.md."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from parity.compare import decisions, detections, rules
from parity.compare.detections import Comparison
from parity.compare.measure import median
from parity.compare.rules import Precision
from parity.core.tensors import Array
from parity.core.wording import count_of

FEWEST_FOR_A_PATTERN = 10
FEWEST_OF_A_CLASS = 5
LOWEST_SCORES = 5  # that show how fine the steps of a side's scores are
STEADY = 0.9  # the share of boxes that have to move the same way
SHIFT = 0.2  # of the limit on a box's move, when nearly all boxes move by it together
# Faults in the order of a box's numbers, and the order that undoes each.
REORDERINGS = {"x and y are swapped": [1, 0, 3, 2], "the numbers come as x1, x2, y1, y2": [0, 2, 1, 3]}


@dataclass(frozen=True)
class Decision:
    verdict: str
    message: str  # Its first sentence starts with an output's name and says what is wrong, and the next what to do.
    cause: str | None = None


def fails(what: str, remedy: str, cause: str | None = None) -> Decision:
    return Decision("fail", f"gives other detections than the reference: {what}. {remedy}.", cause)


def allowed_rate(precision: Precision) -> float:
    """Of boxes that may differ. Rounding tips the suppression of overlaps and near ties of classes, but not at fp32."""
    return 0 if precision.limit <= rules.FP32.limit else min(decisions.RATE_LIMIT, precision.limit / 10)


def boxes_phrase(count: int, singular: str, plural: str) -> str:
    return f"1 box {singular}" if count == 1 else f"{count:,} boxes {plural}"


def differences(case: Comparison) -> str:
    pictures = case.pictures
    too_far = abs(case.box_moves).max(1) > case.limits.box
    rescored = abs(case.score_moves) > case.limits.score * case.scale.top_score
    box, score = f"{100 * case.limits.box:.3g}%", f"{case.limits.score * case.scale.top_score:.3g}"
    counts = [
        (sum(picture.alone(0) for picture in pictures), "is missing", "are missing"),
        (sum(picture.alone(1) for picture in pictures), "is extra", "are extra"),
        (sum(len(picture.wrong_classes) for picture in pictures), "has another class", "have another class"),
        (int(too_far.sum()), f"moved by over {box} of its size", f"moved by over {box} of their size"),
        (int(rescored.sum()), f"has a score off by over {score}", f"have a score off by over {score}"),
    ]
    found = ", ".join(boxes_phrase(*count) for count in counts if count[0])
    where = f"in {sum(bool(picture.faults) for picture in pictures):,} of {count_of(len(pictures), 'picture')}"
    return f"{found}, {where} (the reference finds {case.total:,})"


def is_steady(moves: Array) -> bool:
    return len(moves) >= FEWEST_FOR_A_PATTERN and max((moves > 0).mean(), (moves < 0).mean()) >= STEADY


def scores_keep_their_scale(case: Comparison) -> Decision | None:
    scored = case.expected.scores != 0
    changes = case.score_moves[scored] / case.expected.scores[scored]
    if not is_steady(changes):
        return None
    change, limit = float(median(changes)), min(case.limits.precision.gain, case.limits.score)
    if median(abs(changes - change)) < abs(change) / 4:  # Rounding does not give all scores the same factor.
        limit = min(limit, rules.FP16.gain)
    if abs(change) > limit:
        what = f"the scores are {1 + change:.4g} times the reference's"
        return fails(what, "Check how they are dequantised and activated", "scale")
    return None


def boxes_keep_their_place(case: Comparison) -> Decision | None:
    for moves in case.box_moves.T:
        if is_steady(moves) and (shift := abs(float(median(moves)))) > SHIFT * case.limits.box:
            what = f"the boxes all move the same way, by {100 * shift:.3g}% of their size"
            return fails(what, "Check the anchors and how boxes are decoded")
    return None


def same_threshold(case: Comparison) -> Decision | None:
    """Rounding lets boxes cross the threshold, but leaves it where it is, to within a step of the scores."""
    got = np.concatenate([picture.pairs.actual.scores for picture in case.pictures])
    wanted = np.concatenate([picture.pairs.expected.scores for picture in case.pictures])
    for own, other in (got, wanted), (wanted, got):
        if len(levels := np.unique(own)[:LOWEST_SCORES]) < 2:
            continue
        reach = levels[0] - 2 * np.diff(levels).max() - detections.NEAREST * case.scale.top_score
        if min((other < reach).sum(), len(other) - len(own)) >= FEWEST_FOR_A_PATTERN:
            what = f"its lowest score is {got.min():.3g} and the reference's {wanted.min():.3g}"
            counts = f"it finds {len(got):,} boxes and not {len(wanted):,}"
            return fails(f"{what}, and {counts}", "Check the score threshold and the most boxes allowed")
    return None


def reordering(case: Comparison) -> str | None:
    expected = [picture.pairs.expected for picture in case.pictures[:50]]
    actual = [picture.pairs.actual for picture in case.pictures[:50]]
    before = detections.compare(actual, expected, case.limits).faults
    for what, order in REORDERINGS.items():
        mended = [replace(found, places=found.places[:, order]) for found in actual]
        if detections.compare(mended, expected, case.limits).faults < before / 10:
            return what
    return None


def class_offset(case: Comparison) -> float:
    """What the engine adds to the class of most boxes, or 0."""
    offsets = Counter(
        float(picture.pairs.actual.classes[got] - picture.pairs.expected.classes[wanted])
        for picture in case.pictures
        for wanted, got in picture.wrong_classes
    )
    return next((offset for offset, count in offsets.items() if count > max(case.total / 2, 1)), 0)


def is_padded(case: Comparison) -> bool:
    """Whether most extra boxes are copies of one another."""
    extras = [one.pairs.actual.places[one.pairs.extra] for one in case.pictures if len(one.pairs.extra) > 1]
    return sum(len(places) - len(np.unique(places, axis=0)) for places in extras) > case.faults / 2


def few_boxes_differ(case: Comparison) -> Decision | None:
    rate = allowed_rate(case.limits.precision)
    if case.faults <= rate * case.judged:
        return None
    found = differences(case)
    if rate and case.judged and decisions.chance_of_at_least(case.faults, case.judged, rate) > 0.05:
        doubt = f"which is too near the {rate:.1%} that rounding may change. Give more pictures"
        return Decision("inconclusive", f"gives other detections than the reference: {found}, {doubt}.")
    if what := reordering(case):
        return fails(found, f"In the engine's boxes {what}, so put them in the reference's order", "layout")
    if is_padded(case):  # LiteRT 2.4.1 does so for tf.image.non_max_suppression.
        remedy = "have the model pad the list itself and give its count, as NonMaxSuppressionV4 does"
        return fails(found, f"The engine fills its list with copies of one box, so {remedy}")
    if offset := class_offset(case):
        return fails(found, f"The classes are off by {offset:+g}, so check whether the background counts as one")
    return fails(found, "Check the score threshold, the suppression of overlaps and the layers before them")


def no_class_is_lost(case: Comparison) -> Decision | None:
    """A rare class could vanish within the allowed rate."""
    sure: Counter[float] = Counter()
    lost: Counter[float] = Counter()
    for picture in case.pictures:
        sure.update(picture.pairs.expected.classes[picture.expected != "threshold"].tolist())
        lost.update(picture.pairs.expected.classes[picture.expected == "unmatched"].tolist())
    for label, count in lost.most_common():
        if count >= FEWEST_OF_A_CLASS and count > sure[label] / 2:
            return fails(f"class {label:g} loses {count} of its {sure[label]} boxes", "Check the class scores")
    return None


def something_is_detected(case: Comparison) -> Decision | None:
    if case.clear or 0 < len(case.expected) == case.total:
        return None
    where = f"in {count_of(len(case.pictures), 'picture')}"
    what = "only boxes at its score threshold" if case.total else "nothing"
    remedy = "Give pictures with clear objects in them as INPUT_DATA"
    return Decision("inconclusive", f"has nothing to compare, since the reference detects {what} {where}. {remedy}.")


CHECKS: list[Callable[[Comparison], Decision | None]] = [
    scores_keep_their_scale,
    boxes_keep_their_place,
    few_boxes_differ,
    same_threshold,
    no_class_is_lost,
    something_is_detected,
]


def decide(case: Comparison) -> Decision:
    for check in CHECKS:
        if decision := check(case):
            return decision
    return Decision("pass", "gives the reference's detections.")
