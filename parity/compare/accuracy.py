"""A classifier's accuracy on both sides, the drop with its interval, and the verdict of MAX_DROP."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from parity.compare.checks import Finding
from parity.core.scores import Accuracy, ClassLoss
from parity.core.tensors import Array, Tensor, whole
from parity.core.wording import count_of, number

Z = 1.959964  # standard deviations that hold 95%
RULE_OF_THREE = 300  # With no loss in n samples, the rate is under 300 / n per cent at 95%.
MOST_CLASSES_SHOWN = 10


@dataclass(frozen=True)
class Reading:
    """How an output gives the class of each row of its batch."""

    kind: str  # "scores" of all classes, a class "id" (or the best few), or one "score" for class 1
    rows: int
    classes: int | None = None  # how many it can tell apart, if that is known
    threshold: float = 0

    def answers(self, series: Sequence[Tensor]) -> Array:
        """Samples by rows."""
        return np.array([self.answer(whole(tensor).reshape(self.rows, -1)) for tensor in series], np.int64)

    def answer(self, values: Array) -> Array:
        if self.kind == "scores":
            return np.asarray(values.argmax(1))
        if self.kind == "score":
            return np.asarray(values[:, 0] > self.threshold)
        return np.asarray(np.rint(np.nan_to_num(values[:, 0].astype(float), nan=-1).clip(-1, 2**31)))


def reading_of(expected: Sequence[Tensor], batch: int) -> Reading | None:
    """Nothing, if the output is no classifier's. `batch` is the length of the input's first axis."""
    shape, dtype = expected[0].shape, expected[0].dtype
    if dtype.kind == "c" or not expected[0].size or any(tensor.shape != shape for tensor in expected):
        return None
    rows = batch if shape[:1] == (batch,) else 1
    row = shape[1:] if rows > 1 else shape
    width = math.prod(row)
    if width != max(row, default=1):
        return None
    if width > 1:
        holds_ids = dtype.kind in "iu" and dtype.itemsize >= 4  # Narrower integers are quantised scores.
        return Reading("id", rows) if holds_ids else Reading("scores", rows, width)
    values = np.array([whole(tensor) for tensor in expected], float)
    if (values == np.rint(values)).all():
        return Reading("id", rows)
    is_probability = values.min() >= 0 and values.max() <= 1
    return Reading("score", rows, 2, 0.5 if is_probability else 0)


def deviation(drop: float, lost: int, gained: int, count: int) -> float:
    """Tango's score statistic: how many standard deviations the counts lie above what this true drop would give."""
    linear = (2 * count - lost + gained) * drop - lost - gained
    root = math.sqrt(max(0, linear**2 + 8 * count * gained * drop * (1 - drop)))
    gain_rate = (root - linear) / (4 * count)
    variance = count * (2 * gain_rate + drop * (1 - drop))
    return (lost - gained - count * drop) / math.sqrt(max(variance, 1e-300))


def interval(lost: int, gained: int, count: int) -> list[float]:
    """Of the drop, in points at 95%. Unlike the textbook's interval, it has a width when no answer changed."""
    ends = []
    for far in -1.0, 1.0:
        near = (lost - gained) / count
        for _ in range(50):
            middle = (near + far) / 2
            if abs(deviation(middle, lost, gained, count)) > Z:
                far = middle
            else:
                near = middle
        ends.append(100 * near)
    return ends


def losing_classes(actual: Array, expected: Array, labels: Array) -> list[ClassLoss]:
    classes, places = np.unique(labels, return_inverse=True)
    samples, before, after = (np.bincount(places, side == labels) for side in (labels, expected, actual))
    order = np.lexsort((samples, after - before))[:MOST_CLASSES_SHOWN]
    losing = [at for at in order if after[at] < before[at]]
    return [ClassLoss(int(classes[at]), int(samples[at]), int(before[at]), int(after[at])) for at in losing]


def measure(name: str, actual: Array, expected: Array, labels: Array) -> Accuracy:
    """All three hold one class for each sample."""
    count, was_right, is_right = len(labels), expected == labels, actual == labels
    lost, gained = int((was_right & ~is_right).sum()), int((is_right & ~was_right).sum())
    return Accuracy(
        reference=100 * int(was_right.sum()) / count,
        engine=100 * int(is_right.sum()) / count,
        drop=100 * (lost - gained) / count,
        interval=interval(lost, gained, count),
        samples=count,
        output=name,
        changed=int((actual != expected).sum()),
        lost=lost,
        gained=gained,
        classes=losing_classes(actual, expected, labels),
    )


def by_guessing(labels: Array) -> float:
    """The accuracy of always answering with the commonest class."""
    return 100 * int(np.unique(labels, return_counts=True)[1].max()) / len(labels)


def is_no_better_than_guessing(accuracy: Accuracy, guessing: float) -> bool:
    return accuracy.reference <= guessing + Z * math.sqrt(guessing * (100 - guessing) / accuracy.samples)


def samples_needed(max_drop: float) -> int:
    return math.ceil(round(RULE_OF_THREE / max_drop, 6))


def judge(accuracy: Accuracy, max_drop: float, guessing: float) -> Finding:
    """`guessing` is the accuracy of the best constant answer, which a limit has to refuse if it is to pass anything."""
    needed, samples = samples_needed(max_drop), count_of(accuracy.samples, "labelled sample")
    sides = f"{accuracy.reference:.2f}% in the reference, {accuracy.engine:.2f}% in the engine"
    is_over, is_blind = accuracy.drop > max_drop + 1e-9, is_no_better_than_guessing(accuracy, guessing)
    if is_over and (accuracy.interval[0] > 0 or (accuracy.samples >= needed and not is_blind)):
        found = f"loses {number(accuracy.drop, max_drop)} points of accuracy on {samples} ({sides})"
        return Finding("fail", f"{found}, and MAX_DROP allows {max_drop:g}.")
    if accuracy.samples < needed:
        remedy = f"It takes {needed:,} to show that the drop is within MAX_DROP={max_drop:g}, so give more"
        return Finding("inconclusive", f"has only {samples} ({sides}). {remedy}.")
    if is_blind or accuracy.reference - guessing <= max_drop:
        found = f"is {accuracy.reference:.2f}% right in the reference, and a constant answer would be {guessing:.2f}%"
        remedy = "Check that the labels, their order and the preprocessing fit the model" if is_blind else "Lower it"
        return Finding("inconclusive", f"{found}, so MAX_DROP={max_drop:g} cannot show a fault. {remedy}.")
    return Finding("pass", f"keeps its accuracy within MAX_DROP={max_drop:g} ({sides}).")
