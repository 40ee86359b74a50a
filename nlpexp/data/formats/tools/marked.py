"""A prediction as annotation tools think of one."""

from dataclasses import dataclass, field
from typing import NamedTuple

NO_SPANS = ()
"""Someone has said that the text holds no entity. An empty list may also be a text that nobody opened."""


class Stretch(NamedTuple):
    """Characters of a text, counted as Python does."""

    start: int
    end: int
    type: str


@dataclass
class Marked:
    """A text with either its spans or its labels."""

    id: str | int
    text: str
    spans: list[Stretch] | None = None
    labels: list[str] | None = None
    pair: str | None = None
    score: float | None = None
    notes: dict[str, str] = field(default_factory=dict)
    """More keys, which the tools keep beside the text and export again."""


@dataclass(frozen=True)
class Project:
    """The names in the user's Label Studio project."""

    from_name: str = "label"
    to_name: str = "text"
    text: str = "text"
    pair: str = "text_pair"
    control: str = "choices"
    """The type of the control that takes a text's labels."""
