"""The two ways in which a record leaves a field out of its JSON."""

import enum
from dataclasses import field
from typing import Any, Literal


class Absent(enum.Enum):
    """For a field in which null is an answer: ABSENT leaves it out of the JSON, and None writes null."""

    ABSENT = enum.auto()

    def __bool__(self) -> Literal[False]:
        return False


ABSENT = Absent.ABSENT


def optional() -> Any:
    """A field that is left out of the JSON while it is None."""
    return field(default=None, metadata={"optional": True})
