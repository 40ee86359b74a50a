"""An export beside its source. Nothing here imports torch, since a launcher's own process reads it too."""

from dataclasses import dataclass


@dataclass
class Side:
    score: float | None
    megabytes: float
    rows_per_second: float


@dataclass
class Comparison:
    folder: str
    rows: int
    largest_difference: float
    metric: str
    source: Side
    export: Side
    rows_trained: bool = False
    """The run had no dev, so the scores only compare the two sides."""
    example_rows: int = 0
    """On which `example.py` was run."""
    example_rows_equal: int = 0
