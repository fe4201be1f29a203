"""Each engine op's own error: its output, against TensorFlow's for the very inputs that the engine gave it.

The first or the largest cumulative error cannot find a bad int8 layer, since sound layers drift as far.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from parity.core.findings import Layer
from parity.core.tensors import Array, Inner
from parity.locate.layers import covered, fused_into, live
from parity.sources import graph, simplify
from parity.sources.graph import Graph, full


def matched(inner: list[Inner], shapes: dict[str, tuple[int, ...]], following: dict[str, str]) -> dict[str, Inner]:
    """Which node each tensor is. Its name lists nodes, separated by `;`. Of several for one node, the last counts."""

    def split(name: str) -> tuple[str, str]:
        layer, op = ["", *(part for part in name.split("/") if part != "batchnorm")][-2:]
        return layer, op

    # Keras 2 and 3 put a layer in different scopes, and build it of different ops.
    by_layer: dict[str, list[str]] = {}
    for name in shapes:
        if scope := split(name)[0]:
            by_layer.setdefault(scope, []).append(name)

    def node_for(part: str, shape: tuple[int, ...]) -> str | None:
        counted = [part, re.sub(r"\d$", "", part), re.sub(r"\d\d$", "", part)]
        own, (layer, op) = [name for name in counted if name in shapes][:1], split(part)
        near = own or by_layer.get(layer, [])
        near = [name for name in near if [n for n in shapes[name] if n != 1] == [n for n in shape if n != 1]]
        return next(iter([name for name in near if split(name)[1] == op] or near[-1:]), None)

    found = {}
    for one in inner:
        parts = [node_for(part, one.values.shape) for part in one.name.split(";")]
        node = later = parts[0]
        while later in following:  # The first is mostly the last of the fused nodes, but not after a MatMul.
            later = following[later]
            node = later if later in parts else node
        if node:
            found[node] = one
    return {name: found[name] for name in shapes if name in found}


def own_outputs(frozen: Graph, shown: dict[str, Array], feeds: dict[str, Array]) -> list[Array]:
    """One run of a graph in which every shown node's users read the engine's value instead."""
    definition = tf.compat.v1.GraphDef()
    definition.CopyFrom(frozen.definition)
    for node in definition.node:
        node.input[:] = [f"{graph.short(t)}/engine" if graph.short(t) in shown else t for t in node.input]
    for name, values in shown.items():
        node = definition.node.add(name=f"{name}/engine", op="Placeholder")
        node.attr["dtype"].type = tf.as_dtype(values.dtype).as_datatype_enum
    given = feeds | {f"{name}/engine:0": values for name, values in shown.items()}
    return list(simplify.evaluate(graph.imported(definition), [full(name) for name in shown], given))


def error(got: Array, wanted: Array, about: Inner | None = None) -> float:
    """The larger of RMS error over deviation and largest error over largest value, less what quantising must cost."""
    known = np.isfinite(wanted)
    if not np.isfinite(got[known]).all():
        return np.inf
    a, e = got[known].astype(float), wanted[known].astype(float)
    top = max(abs(e).max(initial=0), abs(a).max(initial=0))
    if not top:
        return 0.0
    step, span = (about.step, about.span) if about else (0, (-np.inf, np.inf))
    rms = (np.sqrt(np.mean((a - e) ** 2)) - step) / max(e.std(), a.std(), top / 100)
    return float(max(rms, (abs(a - e.clip(*span)).max() - step) / top, 0))


@dataclass(frozen=True)
class Survey:
    layers: list[Layer]
    values: dict[str, Array]  # the engine's tensors, and the model's inputs
    own: dict[str, Array]  # what TensorFlow makes of each op's inputs in the engine

    def over(self, limit: float) -> list[Layer]:
        return [layer for layer in self.layers if (layer.own or 0) > limit]


def survey(frozen: Graph, sample: list[Array], inner: list[Inner], limit: float) -> Survey:
    sources, feeds = live(frozen), dict(zip(map(full, frozen.feeds), sample, strict=True))
    loaded = graph.imported(frozen.definition)
    names = [name for name in sources if sources[name] and loaded.is_fetchable(loaded.get_operation_by_name(name))]
    names = [name for name in names if loaded.get_tensor_by_name(full(name)).dtype.is_numpy_compatible]
    truth = dict(zip(names, map(np.asarray, simplify.evaluate(loaded, list(map(full, names)), feeds)), strict=True))
    shown = matched(inner, {name: value.shape for name, value in truth.items()}, fused_into(frozen))
    draws_random = graph.draws_random(frozen)

    def measured(kept: list[str]) -> Survey:
        values = {name: shown[name].values.reshape(truth[name].shape).astype(truth[name].dtype) for name in kept}
        own = dict(zip(kept, own_outputs(frozen, values, feeds) if kept else [], strict=True))
        layers = []
        for name in kept:
            nodes, starts = covered(sources, name, set(kept))
            fed_badly = any(not np.isfinite(values[start]).all() for start in starts if start in values)
            is_random = draws_random and graph.draws_random(Graph(frozen.definition, starts, [name]))
            own_error = 0 if fed_badly or is_random else error(values[name], own[name], shown[name])
            layers.append(Layer(name, nodes, own_error, error(values[name], truth[name]), inputs=starts))
        return Survey(layers, values | dict(zip(frozen.feeds, sample, strict=True)), own)

    # A tensor that bears the name of another node than it holds makes two ops look wrong: that node and its user.
    # If leaving a tensor out clears both, it was misnamed.
    best = measured(list(shown))
    for suspect in best.over(limit)[:8]:
        over = best.over(limit)
        if any(suspect.name in (layer.inputs or []) for layer in over):
            trial = measured([layer.name for layer in best.layers if layer.name != suspect.name])
            if len(trial.over(limit)) <= len(over) - 2:
                best = trial
    return best
