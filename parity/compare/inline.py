"""Judges one tensor against a list of values that the user typed."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from parity.compare import verdict
from parity.compare.rules import Criterion
from parity.core import tensors
from parity.core.records import Output
from parity.core.tensors import Tensor
from parity.data import text

INLINE_LIMIT = 1e-3  # that of Paddle-Lite's own test


def judge(name: str, actual: Tensor, values: str, criterion: Criterion, again: Tensor | None = None) -> Output:
    """A list that stops early can fail an output, but cannot pass it."""
    expected = text.inline(values, actual.dtype, "The list of expected values")
    criterion = replace(criterion, rule=criterion.rule or "abs", abs_limit=INLINE_LIMIT)
    if expected.size >= actual.size:
        shaped = expected.reshape(actual.shape) if expected.size == actual.size else expected
        return verdict.judge(name, [actual], [shaped], criterion, again)
    head = tensors.part(actual, 0, expected.size)
    head_again = None if again is None else tensors.part(again, 0, expected.size)
    output = verdict.judge(name, [head], [expected], criterion, head_again)
    covered = f"partial: {expected.size} of its {actual.size} values were compared"
    if not np.isfinite(tensors.whole(actual)).all():
        output = replace(
            output, verdict="fail", message="holds NaN or infinity. Check the engine's input and precision."
        )
    if output.verdict == "pass":
        message = f"matches, but the check is {covered}. Give them all to pass."
        output = replace(output, verdict="inconclusive", message=message)
    return replace(output, shape=actual.shape, partial=True, note=f"the check of {name} is {covered}")
