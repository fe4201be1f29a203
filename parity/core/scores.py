"""The records of accuracy and of detections. As in records.py, add fields and never rename or remove one."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Accuracy:
    """In per cent. The drop is the reference's accuracy less the engine's."""

    reference: float
    engine: float
    drop: float
    interval: list[float]  # of the drop, at 95%
    samples: int


@dataclass(frozen=True)
class Detections:
    matched: int
    missing: int
    extra: int
