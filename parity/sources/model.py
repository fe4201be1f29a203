"""The one record that every kind of TensorFlow model gives."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import tensorflow as tf

from parity.core.errors import NeedsSetting, gist
from parity.core.tensors import Array, Spec
from parity.sources import aims, graph, runnable, state
from parity.sources.graph import Graph


@dataclass(frozen=True)
class Model:
    inputs: list[Spec]
    outputs: list[str]
    run: Callable[[list[Array]], list[Array]]
    graph: Graph  # as it runs, variables and all
    freeze: Callable[[], Any]  # that graph's definition, with constants for variables and its functions inlined
    aliases: dict[str, list[str]]  # what else a converter may have called an input or output
    export: Callable[[Path], tuple[Path, str]] | None = None  # as a SavedModel and signature, which keep state
    open_rank: tuple[str, ...] = ()  # inputs that declare no shape, and are fed a scalar
    signature: str | None = None  # of a SavedModel, the one that is run
    signatures: list[str] = field(default_factory=list)

    @cached_property
    def stateful(self) -> bool:
        return state.keeps_state(self.graph)

    @property
    def thresholds(self) -> list[float]:
        return aims.thresholds(self.graph)

    def frozen(self) -> Graph:
        return graph.cut(replace(self.graph, definition=self.freeze()), self.inputs)

    def refusal(self, values: list[Array]) -> str:
        """Why TensorFlow refuses these inputs, or nothing."""
        try:
            self.run(values)
        except (tf.errors.OpError, ValueError) as problem:
            return gist(problem)
        return ""

    def compute(self, values: list[Array]) -> list[Array]:
        """As `run`, with errors for the user."""
        try:
            results = self.run(values)
        except (tf.errors.OpError, ValueError) as problem:
            refusal = f"TensorFlow cannot run the model: {gist(problem)}"
            raise NeedsSetting(f"{refusal}; check INPUT_SHAPE and INPUT_RANGE.") from problem
        return runnable.numeric(self.outputs, results)
