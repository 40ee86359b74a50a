"""The Task protocol. A task knows its data, its model and its scores, and nothing of devices, ranks or checkpoints.

    row --read--> record --encode--> examples --collate--> batch --TaskModel.losses--> sums
                                                                 --TaskModel.outputs--> split --decode--> prediction

The dataclass fields of a task are its config keys. What it learns from the training data goes into `state`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar

import numpy as np
import torch
from annotated_types import Interval
from pydantic import PositiveInt
from torch import Tensor, nn

from nlpexp.data.cache import Example, Examples
from nlpexp.data.findings import Findings
from nlpexp.data.rows import Field, Record, Row, Table
from nlpexp.data.sources import Source
from nlpexp.errors import ConfigError
from nlpexp.models.backbone import Backbone
from nlpexp.models.pretrained import Head, Pretrained
from nlpexp.models.tokens import moved

R = TypeVar("R", bound=Record)
Prediction = dict[str, Any]
Scores = dict[str, float]
Share = Annotated[float, Interval(ge=0, le=1)]

DEFAULT_MAX_LENGTH = 256
MIN_LENGTH = 4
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
class Draws:
    """Randomness that does not depend on how an update is divided."""

    seed: int
    epoch: int
    step: int
    indices: Sequence[int]

    def per_example(self) -> list[np.random.Generator]:
        return [np.random.default_rng([self.seed, 1, self.epoch, index]) for index in self.indices]

    def per_update(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, 2, self.step])


@dataclass
class Review:
    """One record's part in a score, for the report of a sweep."""

    tallies: Sequence[float]
    """What `Task.formula` computes the score from."""
    merit: float
    """Higher for a better prediction."""
    text: str
    expected: str
    found: str


@dataclass
class Graph:
    """A function of plain tensors, for ONNX."""

    function: Callable[..., Tensor]
    inputs: dict[str, Tensor]
    """Example inputs, by name."""
    axes: tuple[str, ...] = ("batch", "length")
    """Names for the leading axes of every input, which are free."""

    @classmethod
    def of_tokens(cls, function: Callable[[Tensor, Tensor, Tensor], Tensor], token: int) -> "Graph":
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
        """The group of a trained weight, for `Task.peak_rates`."""
        return ""

    losses: Any
    """(**inputs) -> {term: its sum over the batch}. The loop divides by the term's count in the whole update.

    A coupled task adds `SHARED`: a tensor with a row for each example, for `Task.couple`.
    """
    outputs: Any
    """(**inputs) -> what `Task.split` takes, usually logits."""


@dataclass(kw_only=True)
class Task(ABC, Generic[R]):
    name: ClassVar[str]
    fields: ClassVar[tuple[Field, ...]]
    adjustable: ClassVar[tuple[str, ...]] = ()
    """Keys that training does not depend on, so that `predict` and `evaluate` may change them."""
    side_files: ClassVar[tuple[str, ...]] = ()
    """The keys under `dataset` that name files beside the splits, and the fields of those files."""
    side_fields: ClassVar[tuple[Field, ...]] = ()
    whole_input: ClassVar[bool] = False
    """`relate` must see all inputs at once."""
    steady_calls: ClassVar[bool] = True
    """False if the data decides how often `outputs` runs the model, as in generation."""
    streams: ClassVar[bool] = False
    """Its records wait on disk, so changing one after `read` has no effect."""
    is_backbone: ClassVar[bool] = False
    """Its runs can be another task's `model.name`."""
    cache_dir = Path()
    """For what it derives from the training data. Set before `arrange`."""
    coupled = False
    """A loss term depends on all examples of an update. See `couple`."""

    max_length: PositiveInt | None = None
    """Tokens in one example. By default 256, or what the model has room for."""

    # Setting up

    def bind(self, pretrained: Pretrained, extra_tokens: int) -> None:
        """Meet the model, whose weights are not loaded. The adapter takes `extra_tokens` positions."""
        self.pretrained = pretrained
        room = None if pretrained.max_length is None else pretrained.max_length - extra_tokens
        self.limit = self.max_length or min(DEFAULT_MAX_LENGTH, DEFAULT_MAX_LENGTH if room is None else room)
        if room is not None and not MIN_LENGTH <= self.limit <= room:
            raise ConfigError(
                f"task.max_length must be between {MIN_LENGTH} and {room}, not {self.limit}: {pretrained.name} has "
                f"{pretrained.max_length} positions"
                + (f" and adapter.length takes {extra_tokens}." if extra_tokens else ".")
            )

    def processor_digest(self) -> str:
        """Changes when the tokenizer, or whatever stands for it, does."""
        return self.pretrained.tokenizer_digest()

    def save_processor(self, folder: Path) -> None:
        self.pretrained.load_tokenizer().save_pretrained(folder)

    def fit(self, train: Sequence[R], findings: Findings) -> None:
        """Learn labels and the like from the training records."""

    def calibrate(self, backbone: Backbone, train: Examples) -> None:
        """Learn what needs the untuned model. Runs once, on one process; the result travels in `state`."""

    def state(self) -> dict[str, Any]:
        """What `fit` and `calibrate` learned, as JSON."""
        return {}

    def load_state(self, state: dict[str, Any]) -> None:
        """Take back what `state` returned."""

    # Data

    @abstractmethod
    def read(self, row: Row, id: str | int, findings: Findings) -> R | None:
        """Make a record of a row, or raise DataError."""

    def shorthand(self, value: Any) -> dict[str, Any]:
        """The row meant by a Python input that is not a dict."""
        return {"text": value}

    @abstractmethod
    def as_row(self, record: R) -> dict[str, Any]:
        """A JSON row from which `read` makes the record again. A run keeps some dev rows to check exports with."""

    def arrange(self, splits: dict[str, list[R]], findings: Mapping[str, Findings], source: Source) -> None:
        """Read the side files, and move or add records in `splits`, which holds those that the source has."""

    def link(self, records: Sequence[R], tables: Sequence[Table], findings: Findings) -> None:
        """Take in the `pairs=` file of `predict` and `evaluate`."""
        raise ConfigError(f"task={self.name} has no use for pairs=. Drop it.")

    def stratum(self, record: R) -> Hashable:
        """What to keep in proportion when dev is drawn from train."""
        return None

    def labels_in(self, record: R) -> Iterable[Hashable]:
        """What `dataset.shots` and the check of label balance count."""
        return [self.stratum(record)]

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

    @abstractmethod
    def encode(self, records: Sequence[R], findings: Findings) -> Iterator[Example]:
        """One or more examples for each record, in order, each with `record` (its index) and `length`."""

    def show(self, example: Example) -> str:
        return str(example)

    @abstractmethod
    def collate(self, examples: Sequence[Example], draws: Draws | None) -> Batch:
        """`draws` is given in training, and None in prediction."""

    # Model

    @abstractmethod
    def backbone_kind(self) -> tuple[Head, dict[str, Any]]:
        """The Hugging Face head to load, and settings for its config."""

    def make_backbone(self, model: Any, missing: set[str]) -> Backbone:
        return Backbone(model, self.pretrained, self.backbone_kind()[0], missing)

    @abstractmethod
    def build(self, backbone: Backbone) -> TaskModel: ...

    def term_weights(self) -> dict[str, float]:
        """The weight of each loss term, where it is not 1. A term of weight 0 is only logged."""
        return {}

    def peak_rates(self, done: float) -> dict[str, float]:
        """In place of `optimizer.lr`, for groups of weights, in the update that ends this share of training."""
        return {}

    def couple(self, shared: Tensor, examples: Sequence[Example]) -> dict[str, Tensor]:
        """The summed terms that depend on a whole update, from all its `SHARED` rows. They may use no weight."""
        raise NotImplementedError

    # Prediction

    def split(self, examples: Sequence[Example], outputs: Any) -> Sequence[Any]:
        """A batch's outputs as one small item for each example."""
        return list(outputs.float().cpu().numpy())

    @abstractmethod
    def decode(self, record: R, outputs: Sequence[Any]) -> Prediction:
        """The prediction for a record, from the items of its examples. `id` is added by the caller."""

    def relate(self, records: Sequence[R], predictions: Sequence[Prediction]) -> np.ndarray | None:
        """Add to each prediction what depends on the other inputs. Returns the inputs' embeddings, if they have any."""
        return None

    @abstractmethod
    def score(self, records: Sequence[R], predictions: Sequence[Prediction]) -> Scores:
        """Flat scores as fractions. A name with `/`, such as `f1/PER`, is a detail."""

    @abstractmethod
    def metrics(self) -> dict[str, bool]:
        """The scores that may select a checkpoint, the default first, each with whether higher is better."""

    def formula(self, metric: str) -> str:
        """How a score follows from all records' tallies.

        For `sum_of_ratios` and `mean_of_ratios` they are numerators and denominators in turn, and each is summed over
        the records. For `pearson`, `spearman` and `matthews` they are the reference and the prediction.
        """
        return "sum_of_ratios"

    def review(self, records: Sequence[R], predictions: Sequence[Prediction], metric: str) -> Iterable[Review]:
        """One for each record. Without them, a report compares systems on their seeds alone."""
        return ()

    def metric_inputs(self, records: Sequence[R], predictions: Sequence[Prediction]) -> tuple[list[Any], list[Any]]:
        """Predictions and references, as the `evaluate` library's metrics take them."""
        raise ConfigError(f"task={self.name} does not take extra metrics. Leave metrics empty.")

    def reports(self, split: str, records: Sequence[R], predictions: Sequence[Prediction]) -> dict[str, str]:
        """More files for the run's `predictions/`, as name and text."""
        return {}

    def layouts(self) -> dict[str, Callable[[Sequence[R], Sequence[Prediction]], str]]:
        """Other ways than a row for each input in which `predict` can write its file."""
        return {}

    # Export

    def check_export(self, format: str) -> None:
        """Raise ConfigError, with the reason, unless this task exports to `hf` or `onnx`."""
        raise ConfigError(f"task={self.name} has no export to format={format}.")

    def write_plain(self, model: TaskModel, folder: Path) -> None:
        """Save what plain transformers needs. The adapter is already merged."""
        model.backbone.plain().save_pretrained(folder)
        self.save_processor(folder)

    def read_plain(self, model: TaskModel, folder: Path) -> None:
        """Load what `write_plain` saved beside the Hugging Face model."""

    def comparable(self, outputs: Any) -> Tensor:
        """The numbers on which an export must agree with its source."""
        return outputs

    def graph(self, model: TaskModel) -> Graph:
        raise NotImplementedError

    def run_graph(self, run: Callable[[dict[str, Tensor]], Tensor], batch: Batch) -> Tensor:
        """What `TaskModel.outputs` gives for the batch, computed by calling the exported graph."""
        raise NotImplementedError
