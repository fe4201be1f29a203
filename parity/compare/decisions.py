"""Outputs that stand for a choice: rows of probabilities, and a classifier's scores."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from parity.compare import channels
from parity.compare.measure import excerpt
from parity.compare.patterns import MAX_WHOLE
from parity.compare.rules import Precision
from parity.core.tensors import Array, Tensor, part, whole

CLEAR_LEAD = 0.1  # of one probability over another
RATE_LIMIT = 0.02  # of rows in which such a lead may be overturned
# A model is unsure of generated inputs far more often than of real ones, and sound conversions overturn up to 5% there.
RATE_LIMIT_GENERATED = 0.08
SOUND_RATE = 0.006  # the most that sound conversions were seen to overturn on real inputs
RARE = 0.04  # the share of rows that are left out of the largest error
KEPT_ROWS = 2**18


def rows_of(tensor: Tensor, axis: int) -> Iterator[Array]:
    length = tensor.shape[axis]
    if math.prod(tensor.shape[axis + 1 :]) > 1:
        yield np.moveaxis(whole(tensor), axis, -1).reshape(-1, length).astype(float)
        return
    step = max(1, channels.BLOCK // length) * length
    for start in range(0, tensor.size, step):
        yield part(tensor, start, start + step).reshape(-1, length).astype(float)


def probability_axis(expected: Sequence[Tensor]) -> int | None:
    """The axis along which the values add up to 1: the last, or the second as in NCHW."""
    shape = max((tensor.shape for tensor in expected), key=math.prod)
    if expected[0].dtype.kind != "f" or not math.prod(shape):
        return None
    axes = [len(shape) - 1, 1] if len(shape) > 2 and math.prod(shape) <= MAX_WHOLE else [len(shape) - 1]
    for axis in axes:
        if not (axis >= 0 and 1 < shape[axis] <= MAX_WHOLE):
            continue
        if all(len(tensor.shape) == len(shape) and tensor.shape[axis] == shape[axis] for tensor in expected):
            filled = [tensor for tensor in expected if tensor.size]
            firsts = (next(rows_of(tensor, axis)) for tensor in filled[:8])
            if all(rows.min() >= 0 and (abs(rows.sum(1) - 1) < 0.02).all() for rows in firsts):
                return axis
    return None


def is_one_probability(expected: Sequence[Tensor]) -> bool:
    """One number from 0 to 1 for each sample, as a classifier of two classes gives it."""
    return len(expected) > 1 and all(tensor.size == 1 and 0 <= whole(tensor).item() <= 1 for tensor in expected)


def with_complement(series: Sequence[Tensor]) -> list[Array]:
    return [np.array([1 - value, value]) for value in (whole(tensor).item() for tensor in series)]


def is_row_of_scores(expected: Sequence[Tensor]) -> bool:
    """One row behind a batch axis, as a classifier's logits are."""
    shape = expected[0].shape
    is_row = len(shape) > 1 and 1 < shape[-1] == expected[0].size <= MAX_WHOLE
    return is_row and expected[0].dtype.kind == "f" and all(tensor.shape == shape for tensor in expected)


@dataclass(frozen=True)
class Rows:
    count: int
    agree: int  # rows with the same top class
    widest_lead: float  # that was overturned, as a share of the sample's largest score
    overturned: Array  # for each sample, the rows whose top class had a clear lead and lost it
    beyond_rounding: Array  # likewise, the rows that no rounding of the logits explains
    usual_error: float  # the largest error, without the rare rows


def no_rounding_of_logits(got: Array, wanted: Array, precision: Precision, logit_spread: float) -> Array:
    """Rounded logits still give probabilities, and in a float format they change them only where they nearly tie."""
    lost = np.minimum(wanted, precision.noise_at(1.0)).sum(1)
    found = (abs(got.sum(1) - wanted.sum(1)) > CLEAR_LEAD + lost) | (got.min(1) < -CLEAR_LEAD)
    if not precision.one_step_for_all:
        moved = abs(np.log(np.maximum(got, 1e-4) / np.maximum(wanted, 1e-4))) > 4 * precision.limit * logit_spread
        found |= (moved & (abs(got - wanted) > 2 * precision.limit)).any(1)
    return np.asarray(found)


def measure_rows(
    actual: Sequence[Tensor], expected: Sequence[Tensor], axis: int, precision: Precision, usual_size: float = 0
) -> Rows:
    """A lead in a sample that is fainter than `usual_size` counts for less, since rounding may overturn it."""
    total = sum(tensor.size for tensor in expected) // expected[0].shape[axis]
    overturned, beyond_rounding = np.zeros((2, len(expected)), int)
    agree, widest_lead, errors = 0, 0.0, []
    logit_spread = max(1.0, float(np.log(np.maximum(excerpt(expected).astype(float), 1e-45)).std()))
    for at, (got_sample, wanted_sample) in enumerate(zip(actual, expected, strict=True)):
        for got, wanted in zip(rows_of(got_sample, axis), rows_of(wanted_sample, axis), strict=True):
            lead = wanted.max(1) - wanted[np.arange(len(wanted)), got.argmax(1)]
            agree += int((lead == 0).sum())
            widest_lead = max(widest_lead, float(lead.max() / (max(abs(wanted).max(), usual_size) or 1)))
            overturned[at] += (lead > CLEAR_LEAD).sum()
            beyond_rounding[at] += no_rounding_of_logits(got, wanted, precision, logit_spread).sum()
            errors.append(abs(got - wanted).max(1)[:: total // KEPT_ROWS + 1].copy())
    ordered = np.sort(np.concatenate(errors))
    return Rows(total, agree, widest_lead, overturned, beyond_rounding, float(ordered[-1 - int(RARE * len(ordered))]))


def chance_of_at_least(events: int, trials: int, rate: float) -> float:
    """By the Poisson distribution, which serves for such rare events."""
    mean = trials * rate
    if abs(events - mean) > 10 * math.sqrt(mean) + 10:
        return float(events < mean)
    return 1 - sum(math.exp(count * math.log(mean) - mean - math.lgamma(count + 1)) for count in range(events))


def rate_limit(generated: float) -> float:
    """For samples of which this share is generated."""
    return generated * RATE_LIMIT_GENERATED + (1 - generated) * RATE_LIMIT


def rate_is_unclear(rows: Rows, limit: float) -> bool:
    """Whether the rows leave open, at 95%, on which side of the limit the rate is."""
    events = int(rows.overturned.sum())
    return (
        chance_of_at_least(events, rows.count, limit) > 0.05
        and chance_of_at_least(events + 1, rows.count, limit) < 0.95
    )
