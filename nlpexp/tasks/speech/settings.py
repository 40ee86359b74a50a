"""The keys of the speech task."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from annotated_types import Interval, MinLen
from pydantic import FiniteFloat, NonNegativeFloat, PositiveFloat, PositiveInt

from nlpexp.errors import ConfigError

FROM_TRAIN = "train"


@dataclass(kw_only=True)
class SpeechSettings:
    vocabulary: Literal["auto", "checkpoint", "train"] = "auto"
    normalize: bool = True
    orthography: Literal["auto", "standard", "turkic", "folded"] = "auto"
    min_seconds: NonNegativeFloat = 0
    max_seconds: PositiveFloat = 20
    speeds: Annotated[list[Annotated[float, Interval(ge=0.5, le=2)]], MinLen(1)] = field(default_factory=lambda: [1.0])
    train_convolutions: bool = False
    feature_cache_gb: Annotated[float, Interval(ge=0, le=1e9)] = 8

    beam_size: PositiveInt = 1
    language_model: str | None = None
    """An ARPA file, or `train`."""
    language_weight: Literal["auto"] | NonNegativeFloat = "auto"
    word_bonus: Literal["auto"] | FiniteFloat = "auto"
    hotwords: str | list[str] | None = None
    hotword_weight: PositiveFloat = 2.25
    chunk_seconds: Annotated[float, Interval(ge=1, le=1e9)] = 30
    context_seconds: Annotated[float, Interval(ge=0.1)] = 3

    def __post_init__(self) -> None:
        if self.chunk_seconds < 3 * self.context_seconds:
            raise ConfigError(
                f"task.chunk_seconds must be at least three times task.context_seconds={self.context_seconds}."
            )
