"""A classifier on the page: its accuracy, the samples whose answer changed, and both sides' top classes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from parity.core.records import Output
from parity.core.scores import Accuracy
from parity.core.tensors import Array, Tensor, whole
from parity.core.wording import count_of
from parity.report import scores
from parity.report.page import markup, pictures
from parity.report.page.pictures import Series

TOP = 5
MOST_CHANGES_SHOWN = 16


@dataclass(frozen=True)
class Shown:
    """A sample whose answer changed."""

    sample: int
    row: int
    title: str
    classes: dict[str, str]  # by who says so: the label, the reference or the engine


def has_row_of_scores(output: Output, accuracy: Accuracy | None) -> bool:
    """A classifier's, for each row of the batch and not for each pixel or token."""
    is_labelled = accuracy is not None and accuracy.output == output.name and output.dtype not in ("int32", "int64")
    is_row = bool(output.shape) and output.shape[-1] > 1 and all(size == 1 for size in output.shape[1:-1])
    return is_row and bool(output.classifier or is_labelled)


def rows_of(tensor: Tensor) -> Array:
    return whole(tensor).reshape(-1, tensor.shape[-1]).astype(float)


def top_classes(actual: Tensor, expected: Tensor, row: int, name_of: Callable[[int], str]) -> str:
    got, wanted = rows_of(actual)[row], rows_of(expected)[row]
    best = [np.argsort(-side, kind="stable")[:TOP].tolist() for side in (wanted, got)]
    shown = list(dict.fromkeys(itertools.chain(*zip(*best, strict=True))))[: TOP + 1]
    shares = np.nan_to_num([wanted[shown], got[shown]], posinf=0, neginf=0)
    shares -= min(0, shares.min())
    shares /= shares.max() or 1
    rows = [
        (f"class {name_of(at)}", before, after, f"{wanted[at]:.3g} \u2192 {got[at]:.3g}")
        for at, before, after in zip(shown, *shares, strict=True)
    ]
    return f'<div class="wide">{markup.two_sided_bars(rows)}</div>'


def gallery(changes: Sequence[Shown], total: int, inputs: Series) -> str:
    """As pictures if the inputs are pictures, and else as a table."""
    if not changes:
        return ""
    images = [pictures.input_image(inputs, one.sample, one.row, pictures.THUMBNAIL) for one in changes]
    if all(images):
        captions = [[one.title, *map(": ".join, one.classes.items())] for one in changes]
        figures = (markup.figure(image, *caption) for image, caption in zip(images, captions, strict=True))
        html = markup.panels(figures, "thumbnails")
    else:
        html = markup.table([["", *changes[0].classes], *([one.title, *one.classes.values()] for one in changes)])
    return html + (markup.paragraph(f"These are {len(changes)} of {total:,}.", "quiet") if total > len(changes) else "")


def title_of(sample: int, row: int) -> str:
    return f"sample {sample}, row {row}" if row else f"sample {sample}"


def changed_rows(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> Iterator[Shown]:
    for sample, (got_sample, wanted_sample) in enumerate(zip(actual, expected, strict=True)):
        for row, (got, wanted) in enumerate(zip(rows_of(got_sample), rows_of(wanted_sample), strict=True)):
            if wanted[got.argmax()] < wanted.max():
                classes = {"reference": str(wanted.argmax()), "engine": str(got.argmax())}
                yield Shown(sample, row, title_of(sample, row), classes)


def without_labels(output: Output, actual: Sequence[Tensor], expected: Sequence[Tensor], inputs: Series) -> str:
    total = output.top1.of - output.top1.agree if output.top1 else 0
    changes = list(itertools.islice(changed_rows(actual, expected), min(total, MOST_CHANGES_SHOWN)))
    return markup.section(f"Samples whose top class changed in {output.name}", gallery(changes, total, inputs))


def losing_classes(accuracy: Accuracy) -> str:
    rows = [
        (
            f"class {accuracy.name_of(one.label)}",
            one.reference / one.samples,
            one.engine / one.samples,
            f"{one.reference} \u2192 {one.engine} right of {one.samples}",
        )
        for one in accuracy.classes
    ]
    return markup.two_sided_bars(rows) if rows else ""


def with_labels(accuracy: Accuracy, inputs: Series) -> str:
    changes = []
    for one in accuracy.changes[:MOST_CHANGES_SHOWN]:
        classes = {"label": one.label, "reference": one.reference, "engine": one.engine}
        title = Path(one.file).name if one.file else title_of(one.sample, one.row)
        changes.append(Shown(one.sample, one.row, title, {who: accuracy.name_of(at) for who, at in classes.items()}))
    sides = f"the reference is {accuracy.reference:.2f}% right and the engine {accuracy.engine:.2f}%"
    html = markup.paragraph(
        f"On {count_of(accuracy.samples, 'labelled sample')}, {sides}: {scores.drop_phrase(accuracy)}."
    )
    html += markup.section("Classes that lose most", losing_classes(accuracy), 3)
    if changes:
        ways = markup.paragraph(
            f"{accuracy.lost:,} went from right to wrong, and {accuracy.gained:,} from wrong to right."
        )
        html += markup.section("Samples whose answer changed", ways + gallery(changes, accuracy.changed, inputs), 3)
    return markup.section(f"Accuracy of {accuracy.output}", html)
