"""What the steps need of a reference, and the record for one that is no TensorFlow model. Neither needs TensorFlow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from parity.core.errors import NeedsSetting, gist
from parity.core.tensors import Array, Spec
from parity.core.wording import show_shape


class Runnable(Protocol):
    @property
    def inputs(self) -> list[Spec]: ...

    @property
    def outputs(self) -> list[str]: ...

    @property
    def aliases(self) -> dict[str, list[str]]: ...

    @property
    def stateful(self) -> bool: ...

    @property
    def thresholds(self) -> list[float]:
        """The values that the model is known to treat apart."""

    def refusal(self, values: list[Array]) -> str:
        """Why it refuses these inputs, or nothing."""

    def compute(self, values: list[Array]) -> list[Array]: ...


def numeric(names: Sequence[str], results: Sequence[object]) -> list[Array]:
    arrays = [np.asarray(result) for result in results]
    for name, array in zip(names, arrays, strict=True):
        if array.dtype.kind not in "biufc":
            raise NeedsSetting(
                f"The output {name} is not numbers that NumPy holds; stop before it with TF_OUTPUT_NODE."
            )
    return arrays


def attempt(run: Callable[[list[Array]], Any], values: list[Array], runs_on: str) -> Any:
    try:
        return run(values)
    except MemoryError:
        raise
    except Exception as problem:  # A runtime's errors, and those of a user's function, share no narrower class.
        fed = ", ".join(f"{value.dtype} {show_shape(value.shape)}" for value in values)
        refusal = f"{runs_on} cannot run the reference on arrays of {fed}: {gist(problem)}"
        raise NeedsSetting(f"{refusal}; check that it takes such inputs, and INPUT_SHAPE and INPUT_RANGE.") from problem


@dataclass(frozen=True)
class Opaque:
    """A reference of which only the ends are seen: a .tflite or .onnx file, or a Python function."""

    runs_on: str  # for messages, such as "ONNX Runtime"
    inputs: list[Spec]
    outputs: list[str]
    run: Callable[[list[Array]], Sequence[object]]
    aliases: dict[str, list[str]] = field(default_factory=dict)
    stateful: bool = False
    holds: str | None = None  # the precision that a file shows
    signature: str | None = None
    signatures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    thresholds: list[float] = field(default_factory=list)

    def refusal(self, values: list[Array]) -> str:
        try:
            self.compute(values)
        except NeedsSetting as problem:
            return gist(problem.__cause__ or problem)
        return ""

    def compute(self, values: list[Array]) -> list[Array]:
        return numeric(self.outputs, attempt(self.run, values, self.runs_on))
