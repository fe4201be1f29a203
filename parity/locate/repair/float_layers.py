"""Which layers have to stay float to mend a tensor, and what KEEP_FLOAT calls them."""

from __future__ import annotations

import glob
from dataclasses import dataclass

from parity.core.findings import Layer
from parity.engines._keep_float import means

NOTABLE = 0.4  # of the largest effect; tensors with that much are mended together


@dataclass(frozen=True)
class Mend:
    """What takes one tensor's error away."""

    entries: tuple[str, ...]  # for KEEP_FLOAT
    effect: float


def entries_for(layer: Layer, layers: list[Layer]) -> list[str]:
    """The user's name for it, if that means this op and no other. Otherwise the engine's names."""
    others = [op for other in layers if other is not layer and other.inputs for op in other.ops or []]

    def is_its_own(entry: str) -> bool:
        return "," not in entry and not any(means(entry, op) for op in others if op not in (layer.ops or []))

    label = glob.escape(layer.title)
    if is_its_own(label) and any(means(label, op) for op in layer.ops or []):
        return [label]
    names = [glob.escape(op).replace(",", "?") for op in layer.ops or []]
    return [name for name in names if is_its_own(name)][:2] or names[:1]


def mends(layers: list[Layer]) -> list[Mend]:
    """The most effective first. A tensor is float only if the op that writes it and all that read it are."""
    found = []
    for layer in sorted((layer for layer in layers if layer.effect), key=lambda layer: -(layer.effect or 0)):
        writer = [layer] if layer.inputs else []  # An input has none.
        readers = [other for other in layers if layer.name in (other.inputs or [])] if layer.loss else []
        entries = [entry for one in writer + readers for entry in entries_for(one, layers)]
        found.append(Mend(tuple(dict.fromkeys(entries)), layer.effect or 0))
    return found


def entries_of(chosen: list[Mend]) -> list[str]:
    return list(dict.fromkeys(entry for mend in chosen for entry in mend.entries))


def next_mends(layers: list[Layer], chosen: list[Mend]) -> list[Mend]:
    """Those that stand out, and at least as many as are chosen already, so that few conversions cover many layers."""
    kept = set(entries_of(chosen))
    fresh = [mend for mend in mends(layers) if not kept.issuperset(mend.entries)]
    notable = [mend for mend in fresh if mend.effect >= NOTABLE * fresh[0].effect]
    return fresh[: max(len(notable), len(chosen))]
