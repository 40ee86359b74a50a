"""A task knows its data, its model and its scores, and nothing of devices, ranks or checkpoints.

    row --read--> record --encode--> examples --collate--> batch --TaskModel.losses--> sums
                                                                 --TaskModel.outputs--> split --decode--> prediction

The abstract methods are all that a task needs, and the others have defaults. What a task may lack altogether, such as
an export, stands in `protocols`.
"""

from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from nlpexp.config.plan import Decision, Plan
from nlpexp.data.cache import Example, Examples, default_cache_dir
from nlpexp.data.findings import Findings
from nlpexp.data.formats.tools.marked import Marked
from nlpexp.data.rows import Field, Row
from nlpexp.data.sources import Source
from nlpexp.data.spans import SpanRules
from nlpexp.errors import ConfigError
from nlpexp.models.backbone import Backbone
from nlpexp.models.choosing.candidates import Needs, Probe
from nlpexp.models.inserts.base import Extension
from nlpexp.models.pretrained import Head, Pretrained
from nlpexp.models.profile import ModelProfile
from nlpexp.models.small.backbone import StaticBackbone
from nlpexp.tasks.shapes import Baseline, Batch, BatchRng, PlainTexts, Prediction, R, Review, Scores, TaskModel

__all__ = ["Batch", "Task", "TaskModel"]

T = TypeVar("T")

DEFAULT_MAX_LENGTH = 256
MIN_LENGTH = 4


@dataclass(kw_only=True)
class Task(Generic[R], metaclass=ABCMeta):
    """Its dataclass fields are its config keys, and never change. What it learns is its `state`."""

    name: ClassVar[str]
    fields: ClassVar[tuple[Field, ...]]
    side_files: ClassVar[tuple[str, ...]] = ()
    """The keys under `dataset` of files that it reads beside the splits."""
    side_fields: ClassVar[tuple[Field, ...]] = ()
    """Their fields, which `dataset.columns` may name."""
    adjustable: ClassVar[tuple[str, ...]] = ()
    """Keys that training does not depend on, so that `predict` and `evaluate` may change them."""
    advice: ClassVar[str] = ""
    """What to try when a run loses to a baseline, beside more updates and another rate."""
    selects_by: ClassVar[str] = ""
    """A score that costs far less than its main one, and chooses the checkpoint unless `trainer.metric` is set."""
    streams: ClassVar[bool] = False
    """Its records wait on disk, so changing one after `read` has no effect."""
    is_backbone: ClassVar[bool] = False
    """Its runs can be another task's `model.name`."""
    predicted_tokens: ClassVar[int] = 2048
    """In a micro-batch of prediction, by default."""
    settles_untrained: ClassVar[bool] = False
    """`settle` is called also in a run of no updates."""

    max_length: PositiveInt | None = None
    """Tokens in one example. By default 256, or what the model was made for."""

    # No keys: a run sets these before it reads.
    cache_dir = default_cache_dir()
    """For what it derives from the data."""
    decided = Plan()
    """The run's plan. A saved model has none, so what prediction needs of it belongs in `state`."""

    # The core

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
    def collate(self, examples: Sequence[Example], batch_rng: BatchRng | None) -> Batch:
        """`batch_rng` is given in training, and None in prediction."""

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

    # Reading

    def tidy(self, rows: Iterable[Row], rules: SpanRules, findings: Findings) -> Iterable[Row]:
        """One file's rows, keyed by field, on their way to `read`."""
        return rows

    def survey(self, train: Sequence[R], findings: Findings) -> None:
        """Find how answers are spelt, and mend these records. Called before the other splits are read."""

    def arrange(self, splits: dict[str, list[R]], findings: Mapping[str, Findings], source: Source) -> None:
        """Read the side files, and move or add records in `splits`, which holds those that the source has."""

    def stratum(self, record: R) -> Hashable:
        """What to keep in proportion when dev is drawn from train."""
        return None

    def input_text(self, record: R) -> str:
        """Its input. Rows in which it is nearly the same stay on one side of a split, and tables show it."""
        value = self.content_of(record)[0]
        return " ".join(_texts(value)) or repr(value)

    def wording(self, record: R) -> str:
        """The words by which a report calls it long, or new."""
        return self.input_text(record)

    def labels_in(self, record: R) -> Iterable[Hashable]:
        """What `dataset.shots` counts."""
        return [self.stratum(record)]

    # Planning, and learning from train

    def needs(self, train: Sequence[R]) -> Needs:
        """What `model=auto` chooses by, from a sample of train. By default, a model for the texts of its inputs."""
        return Needs(use="texts", probes=[Probe(self.input_text(record)) for record in train])

    def bind(self, pretrained: Pretrained, extra_tokens: int) -> None:
        """Meet the model, whose weights are not loaded. The adapter takes `extra_tokens` positions."""
        self.pretrained, self.limit = pretrained, _limit(self.setting("max_length"), pretrained, extra_tokens)

    def plan(self, train: Sequence[R], model: ModelProfile) -> Iterable[Decision]:
        """What it chooses for the keys that are left to it. It changes nothing, since a stored plan may overrule it."""
        return ()

    def setting(self, name: str) -> Any:
        """The plan's value for one of its keys, or else the config's."""
        return self.decided.get(f"task.{name}", getattr(self, name))

    def inherit(self, earlier: Any) -> None:
        """Gets the task of `init_from`, before `plan`. Unless this joins their labels, `state` must come out equal."""

    def fit(self, train: Sequence[R], findings: Findings) -> None:
        """Learn from the records, by the plan."""

    def more_records(self, train: Sequence[R], findings: Findings) -> Sequence[R]:
        """To train on beside the user's, after `fit`. They are `context`, so that no count includes them."""
        return ()

    def regrouped(self, train: Sequence[R]) -> Sequence[R]:
        """What train's examples are encoded from. Counts, checks and baselines keep to the records as they were."""
        return train

    def calibrate(self, backbone: Backbone, train: Examples) -> None:
        """Learn from the untuned model. Runs once, on one process; the result travels in `state`."""

    def state(self) -> dict[str, Any]:
        """What was learned, as JSON."""
        return {}

    def load_state(self, state: dict[str, Any]) -> None:
        """Take back what `state` returned."""

    def sources(self) -> dict[str, Any]:
        """As JSON, what `fit` has read from files of its own. A run is resumed only while that stays the same."""
        return {}

    # The data report

    def counted_in(self, record: R) -> Iterable[Hashable]:
        """The labels that it counts, after `fit`."""
        return self.labels_in(record)

    def content_of(self, record: R) -> tuple[Any, Any]:
        """Its input and its answer, whose reprs are compared to find repeats."""
        row, answers = self.as_row(record), [wanted.name for wanted in self.fields if wanted.target]
        return [value for key, value in row.items() if key not in ("id", *answers)], [row.get(key) for key in answers]

    def inspect(self, records: Sequence[R], findings: Findings) -> None:
        """Note what the user should know about a split, after `fit`."""

    def can_train_on(self, record: R, findings: Findings) -> bool:
        """False skips a training record; say why in `findings`. Dev and test records are never skipped."""
        return True

    def describe(self) -> dict[str, Any]:
        """Top-level entries of the data report."""
        return {}

    def remarks(self) -> list[str]:
        """Sentences on the data that are no warnings."""
        return []

    def idle_keys(self) -> dict[str, str]:
        """The reason for each of its keys that does nothing in this run. The user is warned of those that they set."""
        return {}

    def portray(self, record: R) -> str:
        """As it was understood, for `nlpexp check` to print."""
        return "  ".join(f"{key}: {value!r:.200}" for key, value in self.as_row(record).items() if key != "id")

    def show(self, example: Example) -> str:
        return str(example)

    # The model, and its training

    def processor_digest(self) -> str:
        """Changes when the tokenizer does, or whatever else encodes."""
        return self.pretrained.tokenizer_digest()

    def save_processor(self, folder: Path) -> None:
        self.pretrained.load_tokenizer().save_pretrained(folder)

    def make_backbone(self, model: Any, missing: set[str]) -> Backbone:
        """Around the Hugging Face model. `missing` names the weights that the checkpoint lacks."""
        kind = StaticBackbone if self.pretrained.is_static else Backbone
        return kind(model, self.pretrained, self.backbone_kind()[0], missing)

    def extension(self) -> Extension | None:
        """What a run that has this one as its `model.name` gets beside the Hugging Face model."""
        return None

    def carry(self, name: str, old: Tensor, new: Tensor) -> Tensor:
        """Under `init_from`, a trained weight's starting value, from that run's and a fresh one."""
        if old.shape[1:] != new.shape[1:] or old.shape[:1] > new.shape[:1]:
            raise ConfigError(
                f"init_from: {name} is {tuple(old.shape)} in that run and {tuple(new.shape)} in this one. "
                "Drop the task and adapter settings that differ from that run's."
            )
        return old if old.shape == new.shape else torch.cat([old, new[len(old) :]])

    def start(self, model: TaskModel, train: Examples) -> dict[str, Tensor]:
        """Weights that are fitted to the untuned model's features, by name. Runs once, on one process."""
        return {}

    def term_weights(self) -> dict[str, float]:
        """The weight of each loss term, where it is not 1. A term of weight 0 is only logged."""
        return {}

    def rate_factor(self) -> float:
        """On the usual `optimizer.lr`. A rate that the user sets is left as it is."""
        return self.decided.get("rate_factor", 1.0)

    def length_factor(self, rows: int) -> float:
        """On the usual `trainer.epochs`. A length that the user sets is left too."""
        return self.decided.get("length_factor", 1.0)

    def peak_rates(self, done: float) -> dict[str, float]:
        """In place of `optimizer.lr`, for groups of weights, in the update that ends this share of training."""
        return {}

    # Fitting on held-out rows

    def settling_rows(self) -> int:
        """How many dev records' outputs `settle` wants held at once."""
        return 0

    def settles(self) -> bool:
        return self.settling_rows() > 0

    def settle(self, records: Sequence[R], outputs: Sequence[Sequence[Any]]) -> list[Prediction]:
        """Fit how outputs are read, such as a threshold, and predict these records again with that.

        It is called on a shallow copy, so assign what it fits, and change nothing in place. The `state` that it leaves
        at the selected update is saved.
        """
        raise NotImplementedError

    def starts_near_its_best(self) -> bool:
        """`start` does most of the work, so a fold that is trained briefly still tells what the run will score."""
        return False

    def carry_over(self, of_folds: Sequence[Sequence[Any]], own: Sequence[Sequence[Any]]) -> None:
        """Suit what `settle` has fitted to such brief folds to the run's model. Both have trained on these rows."""

    def cross_fitted(self, folds: Sequence[tuple[Sequence[R], Sequence[R]]]) -> Self:
        """A copy that settles on, decodes and scores rows of train. A fold is its trained rows and its held-out ones.

        Whatever `fit` has learned from a held-out row's answer must not reach that row; `by_fold` keeps it away. The
        copy for a single fold also decodes for that fold's model, and encodes for it if `regrouped` gives a new list.
        """
        return copy(self)

    # Prediction and scores

    def selecting_by(self, metric: str) -> Self:
        """For dev in training: a copy that may leave out all that this score does not need."""
        return self

    def readjust(self, keys: Collection[str]) -> None:
        """The user has set these of `adjustable`. Called after `load_state`."""

    def shorthand(self, value: Any) -> dict[str, Any]:
        """The row meant by a Python input that is not a dict."""
        return {"text": value}

    def split(self, examples: Sequence[Example], outputs: Any) -> Sequence[Any]:
        """A batch's outputs as one small item for each example."""
        return list(outputs.float().cpu().numpy())

    def decode_each(self, records: Sequence[R], outputs: Sequence[Sequence[Any]]) -> list[Prediction]:
        """`decode` for a batch of records, where that is faster."""
        return list(map(self.decode, records, outputs))

    def plain_texts(self) -> PlainTexts | None:
        """Where the model costs less than encoding a record does, and `input_text` is all that it reads."""
        return None

    def layouts(self) -> dict[str, Callable[[Sequence[R], Sequence[Prediction]], str]]:
        """Other ways than a row for each input in which `predict` can write its file."""
        return {}

    def marked(self, record: R, prediction: Prediction) -> Marked:
        """For an annotation tool to import. Only a task that has its own gets those layouts, and `nlpexp suggest`."""
        raise NotImplementedError

    def unsureness(self, record: R, prediction: Prediction) -> float:
        """From 0 to 1, for `nlpexp suggest`. By default, of the least confident part of the answer."""
        score = self.marked(record, prediction).score
        return 0 if score is None else 1 - score

    def reports(self, split: str, records: Sequence[R], predictions: Sequence[Prediction]) -> dict[str, str]:
        """More files for the run's `predictions/`, as name and text."""
        return {}

    def baselines(self, train: Sequence[R]) -> dict[str, Baseline]:
        """The cheap methods to beat, fitted on `train` or on a sample of it."""
        return {}

    def chance(self, train: Sequence[R], batch_size: int) -> dict[str, float]:
        """For a loss term, its mean under a model that ignores its input."""
        return {}

    def review(self, records: Sequence[R], predictions: Sequence[Prediction], metric: str) -> Iterable[Review]:
        """Each record's part in a score. Without them, a report compares systems on their seeds alone."""
        return ()

    def formula(self, metric: str) -> str:
        """How a score follows from all records' tallies.

        For `sum_of_ratios` and `mean_of_ratios` they are numerators and denominators in turn, and each is summed over
        the records. For `pearson`, `spearman` and `matthews` they are the reference and the prediction. For
        `bleu` and `chrf` they are sacrebleu's counts.
        """
        return "sum_of_ratios"

    def definition(self, metric: str) -> str:
        """The settings that decide what a score means. A report compares runs only where those are equal."""
        return ""

    def metric_inputs(self, records: Sequence[R], predictions: Sequence[Prediction]) -> tuple[list[Any], list[Any]]:
        """Predictions and references, for the `evaluate` library's metrics."""
        raise ConfigError(f"task={self.name} does not take extra metrics. Leave metrics empty.")


def overrides(task: Task, method: Callable[..., Any]) -> bool:
    """Whether the task has its own version of a method of `Task`."""
    return getattr(type(task), method.__name__) is not method


def by_fold(folds: Sequence[tuple[Sequence[R], Sequence[R]]], learn: Callable[[Sequence[R]], T]) -> Callable[[R], T]:
    """For a held-out record, what `learn` makes of its fold's trained rows. A single fold's stands for any record."""
    learned = cache(lambda number: learn(folds[number][0]))
    numbers = {id(record): number for number, (_, held) in enumerate(folds) for record in held}
    return lambda record: learned(numbers[id(record)] if len(folds) > 1 else 0)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item)


def _limit(wanted: int | None, pretrained: Pretrained, extra_tokens: int) -> int:
    positions, usual = pretrained.max_length, min(DEFAULT_MAX_LENGTH, pretrained.own_length or DEFAULT_MAX_LENGTH)
    limit = wanted or (usual if positions is None else min(usual, positions - extra_tokens))
    if positions is not None and not MIN_LENGTH <= limit <= positions - extra_tokens:
        taken = f" and adapter.length takes {extra_tokens}" if extra_tokens else ""
        raise ConfigError(
            f"task.max_length must be between {MIN_LENGTH} and {positions - extra_tokens}, not {limit}: "
            f"{pretrained.name} has {positions} positions{taken}."
        )
    return limit
