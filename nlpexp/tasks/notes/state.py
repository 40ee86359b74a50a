"""What the notes task learns from train."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class NoteState:
    """Its fields are JSON, and the keys of a saved model's state. Those with a default are missing from older ones."""

    language: str
    categories: list[str]
    usual_tags: int
    """What `task.tag_count=null` means."""
    contrasts: bool
    pool_size: int
    """The notes that dev's pairs are ranked among; 0 without pairs."""
    vocabulary: int
    tags: list[str] | None = None
    tags_recur: bool = False
    """What `task.constrain_tags=auto` means."""
    shifts: dict[str, list[float]] = field(default_factory=dict)
    own_pairs: bool = False
    """The pairs were made, not given."""
    seeks_bodies: bool = False
    ranker: dict[str, Any] | None = None
    pooling: str = ""
    """Empty in release 1, which took the last state."""
    dimensions: int | None = None
    prompt: str = ""
    skipped: int = 0
    stages: list[dict[str, Any]] = field(default_factory=list)
    """These two are those of an encoder's `Pooling`."""
    sentence_encoder: bool = False
