"""What differs between a causal model, which writes its answers, and an encoder, which chooses them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor

from nlpexp.data.cache import Example
from nlpexp.models.pretrained import Head, Pretrained
from nlpexp.tasks.base import Batch, TaskModel
from nlpexp.tasks.notes.planning import usual_dimensions
from nlpexp.tasks.notes.prompts import Formatter
from nlpexp.tasks.notes.records import Content
from nlpexp.tasks.notes.settings import NoteSettings
from nlpexp.tasks.notes.state import NoteState
from nlpexp.tasks.shapes import BatchRng, Prediction

HEAD_FILE = "notes_head.safetensors"


@dataclass
class Method(ABC):
    term: ClassVar[str]
    """The loss on categories and tags."""
    head: ClassVar[Head]
    backbone_class: ClassVar[Any]

    settings: NoteSettings
    pretrained: Pretrained
    limit: int
    fitted: NoteState

    @staticmethod
    @abstractmethod
    def check(settings: NoteSettings, pretrained: Pretrained, extra_tokens: int, max_length: int | None) -> None:
        """Raise ConfigError for settings that this model cannot follow."""

    @staticmethod
    def answer_tokens(settings: NoteSettings) -> int:
        return 0

    @staticmethod
    def width(pretrained: Pretrained) -> int:
        """Of the states that are pooled."""
        return pretrained.config.hidden_size

    @property
    @abstractmethod
    def prompts(self) -> Formatter: ...

    @property
    def tag_count(self) -> int:
        return self.fitted.usual_tags if self.settings.tag_count is None else self.settings.tag_count

    def head_settings(self, width: int) -> tuple[int | None, float | None, bool]:
        """The dimensions, the log scale, and whether the projection will be fitted."""
        if not self.fitted.contrasts:
            return None, None, False
        wanted = self.settings.dimensions
        dimensions = (self.fitted.dimensions or usual_dimensions(width)) if wanted == "auto" else wanted
        return dimensions, float(self.settings.log_scale), self.settings.fitted_start

    @abstractmethod
    def idle_keys(self) -> dict[str, str]: ...

    @abstractmethod
    def length(self, note: Content, *, asked: bool) -> int:
        """About how many tokens run for a shortened note."""

    @abstractmethod
    def show(self, note: Content) -> str: ...

    @abstractmethod
    def training_batch(self, examples: Sequence[Example], batch_rng: BatchRng) -> Batch: ...

    @abstractmethod
    def prediction_batch(self, examples: Sequence[Example]) -> Batch:
        """Its outputs have `vectors`, which begin with one for each of the examples' `views`."""

    @abstractmethod
    def answers(self, examples: Sequence[Example], outputs: Any) -> Iterator[Prediction]:
        """The category and tags of each example that was asked."""

    def probe_answers(self, examples: Sequence[Example], outputs: Any) -> list[Any]:
        return [(row["category"], row["tags"][:1]) for row in self.answers(examples, outputs)]

    @abstractmethod
    def build(self, backbone: Any) -> TaskModel: ...

    @abstractmethod
    def start(
        self, model: Any, notes: Sequence[Content], known: Collection[frozenset[str]], earlier: NoteState | None
    ) -> dict[str, Tensor]:
        """As `Task.start`. `earlier` is the state of `init_from`."""

    def comparable(self, outputs: Any) -> Tensor:
        return 10 * outputs.vectors  # unit vectors, brought to the size of logits

    @abstractmethod
    def example_settings(self) -> dict[str, Any]:
        """For an export's example, as JSON."""

    def _sizes(self) -> dict[str, Any]:
        """Those of its `prompts`."""
        return {"limit": self.limit} | {key: getattr(self.settings, key) for key in ("title_tokens", "body_tokens")}

    @abstractmethod
    def write_plain(self, model: Any, folder: Path) -> None: ...
