"""The core of a task. It knows its data, its model and its scores, and nothing of devices, ranks or checkpoints.

    row --read--> record --encode--> examples --collate--> batch --TaskModel.losses--> sums
                                                                 --TaskModel.outputs--> split --decode--> prediction

All else is optional, and stands in `protocols`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic

from pydantic import PositiveInt

from nlpexp.data.cache import Example, default_cache_dir
from nlpexp.data.findings import Findings
from nlpexp.data.rows import Field, Row
from nlpexp.errors import ConfigError
from nlpexp.models.backbone import Backbone
from nlpexp.models.pretrained import Head, Pretrained
from nlpexp.tasks.release_1 import Release1Task
from nlpexp.tasks.shapes import (
    SHARED,
    TOKEN_INPUTS,
    Batch,
    Draws,
    Graph,
    Prediction,
    R,
    Review,
    Scores,
    Share,
    TaskModel,
    labelled,
    note_unseen,
)

__all__ = [
    "SHARED",
    "TOKEN_INPUTS",
    "Batch",
    "Draws",
    "Graph",
    "Prediction",
    "R",
    "Review",
    "Scores",
    "Share",
    "Task",
    "TaskModel",
    "labelled",
    "note_unseen",
]

DEFAULT_MAX_LENGTH = 256
MIN_LENGTH = 4


@dataclass(kw_only=True)
class Task(Release1Task, ABC, Generic[R]):
    """Its dataclass fields are its config keys."""

    name: ClassVar[str]
    fields: ClassVar[tuple[Field, ...]]
    max_length: PositiveInt | None = None
    """Tokens in one example. By default 256, or what the model has room for."""
    cache_dir = default_cache_dir()
    """For what it derives from the data. No key of the task: a run sets its own before reading."""

    @abstractmethod
    def read(self, row: Row, id: str | int, findings: Findings) -> R | None:
        """Make a record of a row, or raise DataError."""

    @abstractmethod
    def as_row(self, record: R) -> dict[str, Any]:
        """A JSON row from which `read` makes the record again."""

    @abstractmethod
    def encode(self, records: Sequence[R], findings: Findings) -> Iterator[Example]:
        """One or more examples for each record, in order, each with `record` (its index) and `length`."""

    @abstractmethod
    def collate(self, examples: Sequence[Example], draws: Draws | None) -> Batch:
        """`draws` is given in training, and None in prediction."""

    @abstractmethod
    def backbone_kind(self) -> tuple[Head, dict[str, Any]]:
        """The Hugging Face head to load, and settings for its config."""

    @abstractmethod
    def build(self, backbone: Backbone) -> TaskModel: ...

    @abstractmethod
    def decode(self, record: R, outputs: Sequence[Any]) -> Prediction:
        """The prediction for a record, from the items of its examples. `id` is added by the caller."""

    @abstractmethod
    def score(self, records: Sequence[R], predictions: Sequence[Prediction]) -> Scores:
        """Flat scores as fractions. A name with `/`, such as `f1/PER`, is a detail."""

    @abstractmethod
    def metrics(self) -> dict[str, bool]:
        """The scores that may select a checkpoint, the default first, each with whether higher is better."""

    def split(self, examples: Sequence[Example], outputs: Any) -> Sequence[Any]:
        """A batch's outputs as one small item for each example."""
        return list(outputs.float().cpu().numpy())

    def bind(self, pretrained: Pretrained, extra_tokens: int) -> None:
        """Meet the model, whose weights are not loaded. The adapter takes `extra_tokens` positions."""
        self.pretrained, self.limit = pretrained, _limit(self.max_length, pretrained, extra_tokens)


def _limit(wanted: int | None, pretrained: Pretrained, extra_tokens: int) -> int:
    room = None if pretrained.max_length is None else pretrained.max_length - extra_tokens
    limit = wanted or min(DEFAULT_MAX_LENGTH, DEFAULT_MAX_LENGTH if room is None else room)
    if room is not None and not MIN_LENGTH <= limit <= room:
        raise ConfigError(
            f"task.max_length must be between {MIN_LENGTH} and {room}, not {limit}: {pretrained.name} has "
            f"{pretrained.max_length} positions"
            + (f" and adapter.length takes {extra_tokens}." if extra_tokens else ".")
        )
    return limit
