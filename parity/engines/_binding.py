"""Pairs TensorFlow's inputs or outputs with those of a model that somebody else converted."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from parity import Error
from parity.core import cache, tensors
from parity.core.keys import Config


def bind(wanted: dict[str, list[str]], offered: list[list[str]], told: list[str] | None, key: str) -> list[int]:
    """For each wanted tensor (its name and other names), which of the offered (each with all its names) it is.

    Names decide. Shapes, order and values never do: they would hide two swapped tensors.
    """
    listed = ", ".join(names[0] for names in offered)
    if told and len(told) != len(wanted):
        raise Error(f"{key} has {len(told)} names for {', '.join(wanted)}; give one each, out of: {listed}.")
    found: list[int | None] = []
    for at, (name, others) in enumerate(wanted.items()):
        hits = (
            [place for place, names in enumerate(offered) if names[rank : rank + 1] == [candidate]]
            for candidate in ([told[at]] if told else [name, *others])
            for rank in range(max(map(len, offered), default=0))
        )
        found.append(next((places[0] for places in hits if len(places) == 1), None))
    left = set(range(len(offered))) - set(found)
    if not told and found.count(None) == 1 == len(left) and len(offered) == len(wanted):
        found[found.index(None)] = left.pop()  # There is nothing else that it could be.
    if None in found or len(set(found)) < len(found):
        raise Error(f"The converted model's {listed} cannot be paired by name with {', '.join(wanted)}; set {key}.")
    return [place for place in found if place is not None]


def places(config: Config, reference: Path, ins: list[list[str]], outs: list[list[str]]) -> tuple[list[int], list[int]]:
    """Where among the offered the reference's inputs are, and its outputs."""
    listed = tensors.listing(reference / "inputs")
    if len(ins) != len(listed["tensors"]):
        raise Error(f"The converted model has {len(ins)} inputs, not {len(listed['tensors'])}; check TF_INPUT_NODE.")

    def wanted(names: list[str]) -> dict[str, list[str]]:
        return {name: [*listed["aliases"].get(name, []), re.sub(r"\W", "_", name)] for name in names}

    return (
        bind(
            wanted([tensor["name"] for tensor in listed["tensors"]]), ins, config.converted_inputs, "CONVERTED_INPUTS"
        ),
        bind(wanted(listed["outputs"]), outs, config.converted_outputs, "CONVERTED_OUTPUTS"),
    )


def names(
    config: Config, converted: Path, reference: Path, ins: list[str], outs: list[str], inner: Sequence[str] = ()
) -> tuple[list[str], list[str]]:
    """The engine's names for the reference's inputs and outputs. Its `inner` tensors can be asked for by name only."""
    about = cache.read_json(converted / "about.json")
    if "inputs" in about:  # Parity converted it, and noted them.
        return about["inputs"], about["outputs"]
    asked = config.converted_outputs or tensors.listing(reference / "inputs")["outputs"]
    outs = outs + [name for name in asked if name in inner and name not in outs]
    found = places(config, reference, *([[name.removesuffix(":0")] for name in side] for side in (ins, outs)))
    return [ins[at] for at in found[0]], [outs[at] for at in found[1]]
