"""What differs between a causal model, which writes its answers, and an encoder, which chooses them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor

from nlpexp.data.cache import Example
from nlpexp.models.pretrained import Pretrained
from nlpexp.tasks.base import Batch, TaskModel
from nlpexp.tasks.notes.prompts import Shortening
from nlpexp.tasks.notes.records import Content
from nlpexp.tasks.notes.settings import NoteSettings
from nlpexp.tasks.shapes import BatchRng, Prediction

MOST_DIMENSIONS = 768  # unless more are asked for


@dataclass
class Method(ABC):
    term: ClassVar[str]
    """The loss on categories and tags."""

    settings: NoteSettings
    pretrained: Pretrained
    limit: int
    state: dict[str, Any]

    @property
    @abstractmethod
    def prompts(self) -> Shortening: ...

    @property
    def tag_count(self) -> int:
        return self.state["usual_tags"] if self.settings.tag_count is None else self.settings.tag_count

    def head_settings(self, width: int) -> tuple[int | None, float | None, bool]:
        """The dimensions, the log scale, and whether the projection will be fitted."""
        if not self.state["contrasts"]:
            return None, None, False
        wanted = self.settings.dimensions
        dimensions = min(width, MOST_DIMENSIONS) if wanted == "auto" else wanted
        return dimensions, float(self.settings.log_scale), self.settings.fitted_start

    @abstractmethod
    def length(self, note: Content, *, asked: bool) -> int:
        """About how many tokens run for a shortened note."""

    @abstractmethod
    def show(self, note: Content) -> str: ...

    @abstractmethod
    def training_batch(self, examples: Sequence[Example], batch_rng: BatchRng) -> Batch: ...

    @abstractmethod
    def asking_batch(self, examples: Sequence[Example]) -> Batch:
        """Its outputs have `vectors`, which begin with one for each of the examples' `views`."""

    @abstractmethod
    def answers(self, examples: Sequence[Example], outputs: Any) -> Iterator[Prediction]:
        """The category and tags of each example that was asked."""

    @abstractmethod
    def build(self, backbone: Any) -> TaskModel: ...

    @abstractmethod
    def start(
        self, model: Any, notes: Sequence[Content], known: Collection[frozenset[str]], earlier: dict[str, Any]
    ) -> dict[str, Tensor]:
        """As `Task.start`. `earlier` is the state of the run that this one goes on from, or empty."""

    @abstractmethod
    def write_plain(self, model: Any, folder: Path) -> None: ...
