"""Pairs TensorFlow's inputs or outputs with those of a model that somebody else converted."""

from __future__ import annotations

from parity import Error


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
