"""The records of `make locate` and `make repair`. As in records.py, add fields and never rename or remove one."""

from dataclasses import dataclass, field

from parity.core.fields import optional


@dataclass(frozen=True)
class Layer:
    """One op of the engine, by the reference's nodes that it stands for."""

    name: str
    nodes: list[str]
    own: float | None = None
    cumulative: float | None = None
    verdict: str | None = None  # of the model cut after it, if bisection tried that
    inputs: list[str] | None = optional()  # the layers or model inputs that it reads
    feeds: list[str] | None = optional()  # the model inputs that lead to it


@dataclass(frozen=True)
class Structure:
    """A frozen graph as layers, for cutting it."""

    layers: list[Layer]
    feeds: list[str]
    fetches: list[str]


@dataclass(frozen=True)
class Location:
    """Where an engine parts from the reference."""

    layers: list[Layer] = field(default_factory=list)
    blamed: list[Layer] = field(default_factory=list)  # the worst first
    finding: str | None = None


@dataclass(frozen=True)
class Cause:
    kind: str  # as docs/locating.md lists them
    advice: str


@dataclass(frozen=True)
class Repaired:
    """The conversion that `make repair` found."""

    model: str  # its path
    settings: dict[str, str]  # the keys and values that make it again
