"""What training gives back. Nothing here imports torch, since a launcher's own process reads it too."""

from dataclasses import dataclass, field
from pathlib import Path

from nlpexp.inference.export.comparison import Comparison


@dataclass
class Outcome:
    folder: Path
    metrics: dict[str, dict[str, float]]
    export: Comparison | None
    was_finished: bool = False
    baselines: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)
    """By name, and then as `metrics`."""
    cautions: list[str] = field(default_factory=list)
    """That it loses to a baseline, or has learned nothing, with what to try."""
    conclusions: list[str] = field(default_factory=list)
    """Which score to believe, how it compares with the last run's, and whether more labels would help."""
