"""Which of a converter's ops the entries of KEEP_FLOAT mean."""

from __future__ import annotations

import difflib
import fnmatch
from collections.abc import Mapping, Sequence

from parity.core.errors import Error


def means(entry: str, node: str) -> bool:
    """An entry is a node's name, any run of whole parts of it such as a layer's name, or a shell pattern for those."""
    parts = node.split("/")
    runs = ("/".join(parts[start:stop]) for start in range(len(parts)) for stop in range(start + 1, len(parts) + 1))
    return any(run == entry or fnmatch.fnmatchcase(run, entry) for run in runs)


def chosen(entries: Sequence[str], ops: Mapping[str, Sequence[str]]) -> list[str]:
    """`ops` leads from the converter's name for each op to the nodes that it stands for."""
    found: set[str] = set()
    for entry in entries:
        meant = {op for op, nodes in ops.items() if any(means(entry, node) for node in [op, *nodes])}
        if not meant:
            layers = list(dict.fromkeys(layer_of(node) for nodes in ops.values() for node in nodes))
            offer = difflib.get_close_matches(entry, layers, 5) or layers[:8]
            raise Error(f"KEEP_FLOAT names {entry}, which is no layer or node here; candidates: {', '.join(offer)}.")
        found |= meant
    return [op for op in ops if op in found]


def layer_of(node: str) -> str:
    """The scope in which a node lies, or the node itself if it lies in none."""
    return node.strip("/").split("/")[-2:][0]
