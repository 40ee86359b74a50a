"""What passes between a task and the rest: batches, reviews, graphs, and the task's model."""

from abc import ABC
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import numpy as np
import torch
from annotated_types import Interval
from torch import Tensor, nn

from nlpexp.data.cache import Example
from nlpexp.data.findings import Findings
from nlpexp.data.rows import Record
from nlpexp.models.backbone import Backbone
from nlpexp.models.tokens import moved

R = TypeVar("R", bound=Record)
Prediction = dict[str, Any]
Scores = dict[str, float]
Share = Annotated[float, Interval(ge=0, le=1)]

TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
SHARED = "shared"


@dataclass
class Batch:
    inputs: dict[str, Any]
    """Keyword arguments of the model's methods. Whatever has a `to` method is moved to the device."""
    counts: dict[str, int] = field(default_factory=dict)
    """For each loss term, how many items its sum runs over."""

    def on(self, device: torch.device) -> dict[str, Any]:
        return {name: moved(value, device) for name, value in self.inputs.items()}


@dataclass(frozen=True)
class BatchRng:
    """Randomness that does not depend on how an update is divided."""

    seed: int
    epoch: int
    step: int
    indices: Sequence[int]

    def per_example(self) -> list[np.random.Generator]:
        return [np.random.default_rng([self.seed, 1, self.epoch, index]) for index in self.indices]

    def per_update(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, 2, self.step])


class Match(NamedTuple):
    """A label of the reference beside the one that was found. None for a side that has none."""

    expected: str | None
    found: str | None
    error: str = ""
    """Its kind. Empty if it is right, or counts as part of another error."""
    expected_at: tuple[int, int] | None = None
    """Characters of the review's text."""
    found_at: tuple[int, int] | None = None


def matched_labels(expected: str | Collection[str], found: str | Collection[str]) -> list[Match]:
    """Of one label on each side, or of two sets."""
    if isinstance(expected, str) and isinstance(found, str):
        return [Match(expected, found, "" if expected == found else "label")]
    given = [Match(label, label) if label in found else Match(label, None, "missed") for label in expected]
    return given + [Match(None, label, "spurious") for label in found if label not in expected]


@dataclass
class Review:
    """One record's part in a score, for the report."""

    tallies: Sequence[float]
    """What `Task.formula` computes the score from."""
    merit: float
    """Higher for a better prediction."""
    text: str
    expected: str
    found: str
    view: Literal["texts", "labels", "spans", "graded"] = "texts"
    """How errors are shown: as two texts' differences, by `matches`, or the worst first where none is plain wrong."""
    matches: Sequence[Match] = ()
    confidence: float | None = None
    """The one that `task.abstain_below` is compared with."""


@dataclass
class Doubt:
    """How far a model that has not seen a record disagrees with its reference."""

    text: str
    label: Any
    suggested: Any
    score: float
    """Higher for a likelier mistake."""


@dataclass
class PlainTexts:
    """How a task answers a text that has no record. Its model takes `tokens` alone."""

    before: Sequence[int]
    """Token ids."""
    after: Sequence[int]
    room: int
    """For the text's own tokens."""
    rows: Callable[[Sequence[str | int], np.ndarray, bool], list[Prediction]]
    """From a batch's ids and outputs, and whether the rows should have `probabilities`."""


@dataclass
class Guesses:
    """What a task makes of unlabelled examples before the first update."""

    start: dict[str, Tensor] = field(default_factory=dict)
    """Weights by name, in place of those of `Task.start`."""
    examples: list[Example] = field(default_factory=list)
    """To train on, each marked by `guesses.guessed`."""
    state: dict[str, Any] = field(default_factory=dict)
    """From `guess_from`: changes to the task's state, for the model that learns them."""
    remark: str = ""


@dataclass
class Entry:
    """What an index keeps of a record, beside its id and its vector."""

    title: str
    digest: bytes
    """Changes when the vector would."""
    traits: bytes
    """For `Searchable.rescore`."""
    opening: str = ""
    """The first words of its text, for a search's results."""


@dataclass
class Baseline:
    predict: Callable[[Sequence[Any], Sequence[Prediction]], Sequence[Prediction]] | None
    """From a split's records and the run's own rows, to a row for each record but context. None: the untuned model."""
    scores: Collection[str] | None = None
    """Those that mean something for it; by default all."""
    prompted: Callable[[Sequence[Any]], Sequence[Any]] | None = None
    """The records that the untuned model gets in place of a split's own."""


@dataclass
class Graph:
    """A function of plain tensors, for ONNX."""

    function: Callable[..., Any]
    inputs: dict[str, Tensor]
    """Example inputs, by name."""
    axes: tuple[str, ...] = ("batch", "length")
    """Names for the leading axes of every input, which are free."""
    outputs: tuple[str, ...] = ("logits",)
    """With several, `function` gives a tuple."""

    @classmethod
    def of_tokens(cls, function: Callable[[Tensor, Tensor, Tensor], Any], token: int) -> "Graph":
        ids, mask = torch.full((2, 8), token), torch.ones(2, 8, dtype=torch.long)
        mask[1, -2:] = 0
        return cls(function, dict(zip(TOKEN_INPUTS, (ids, mask, torch.zeros_like(ids)), strict=True)))


def labelled(records: Sequence[R], predictions: Sequence[Prediction]) -> tuple[list[R], list[Prediction]]:
    """The records that have a reference, and their predictions."""
    rows = [row for record, row in zip(records, predictions, strict=True) if record.labelled]
    return [record for record in records if record.labelled], rows


def note_unseen(findings: Findings, place: str, what: str) -> None:
    findings.add("unseen_labels", place, f"The {what} is not in train, so it can only be scored as a miss")


class TaskModel(nn.Module, ABC):
    """All use of weights happens inside `forward`, where the sharding engines have gathered them."""

    backbone: Backbone

    def forward(self, method: Literal["losses", "outputs"], inputs: dict[str, Any]) -> Any:
        return getattr(self, method)(**inputs)

    def group_of(self, name: str) -> str:
        """The group of a trained weight, for `Task.peak_rates`. An insert is one of its own."""
        return next((insert for insert in self.backbone.inserts if name.startswith(f"backbone.{insert}.")), "")

    losses: Any
    """(**inputs) -> {term: its sum over the batch}. The loop divides by the term's count in the whole update.

    A coupled task adds `SHARED`: a tensor with a row for each example, for `Coupled.couple`.
    """
    outputs: Any
    """(**inputs) -> what `Task.split` takes, usually logits."""
