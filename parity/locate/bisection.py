"""Bisects a graph of layers for the first bad one, given a probe that judges the model cut at a layer."""

from __future__ import annotations

from collections.abc import Callable


def first_bad(inputs: dict[str, list[str]], bad: str, probe: Callable[[str], str]) -> list[str]:
    """`inputs` lists the layers in order, each with what it reads. More than one is left where cuts gave no verdict.

    The suspects are all that leads to a bad layer and to no good one, so the halving holds for branches too.
    """
    lineage: dict[str, set[str]] = {}
    for name, sources in inputs.items():
        lineage[name] = {name}.union(*(lineage.get(source, ()) for source in sources))
    said, suspects = {bad: "fail"}, set(lineage[bad])
    while True:
        untried = [name for name in inputs if name in suspects and name not in said]
        # A layer can hide the fault of one before it, so a culprit's own inputs have to be seen to pass.
        untried = untried or [name for name in inputs[bad] if name in inputs and name not in said]
        if not untried:
            return [name for name in inputs if name in suspects]
        name = min(untried, key=lambda name: abs(2 * len(lineage[name] & suspects) - len(suspects)))
        said[name] = probe(name)
        if said[name] == "fail":
            passed = {other for other in said if said[other] == "pass"}
            bad, suspects = name, lineage[name] & suspects if name in suspects else lineage[name] - passed
        elif said[name] == "pass":
            suspects -= lineage[name]
