"""What a task may have beside its core. It takes a protocol by inheriting from it, and overrides what it needs.

Callers ask `isinstance(task, Exportable)` where lacking one means a refusal, and call through `Checking.of(task)` where
the defaults will do.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from nlpexp.data.cache import Example, Examples
from nlpexp.data.findings import Findings
from nlpexp.data.rows import Field, Row, Table
from nlpexp.data.sources import Source
from nlpexp.data.spans import SpanRules
from nlpexp.data.tools.marked import Marked
from nlpexp.errors import ConfigError
from nlpexp.models.backbone import Backbone
from nlpexp.models.inserts import Extension
from nlpexp.models.pretrained import Head, Pretrained
from nlpexp.tasks.shapes import Baseline, Batch, Doubt, Entry, Graph, Prediction, Review, TaskModel


class TaskProtocol:
    if TYPE_CHECKING:  # what the defaults use of the core
        name: ClassVar[str]
        fields: ClassVar[tuple[Field, ...]]
        pretrained: Pretrained

        def as_row(self, record: Any) -> dict[str, Any]: ...
        def backbone_kind(self) -> tuple[Head, dict[str, Any]]: ...

    @classmethod
    def of(cls, task: object) -> Self:
        """The task, or this protocol's defaults at work on it."""
        return task if isinstance(task, cls) else _stand_in(cls)(task)  # type: ignore[arg-type]


@cache
def _stand_in(protocol: type) -> type:
    class StandIn(protocol):
        def __init__(self, task: object) -> None:
            self._task = task

        def __getattr__(self, name: str) -> Any:
            return getattr(self._task, name)

    return StandIn


# Data


class Interpreting(TaskProtocol):
    """What a cell means depends on the other rows."""

    def tidy(self, rows: Iterable[Row], rules: SpanRules, findings: Findings) -> Iterable[Row]:
        """One file's rows, keyed by field, on their way to `read`."""
        return rows

    def survey(self, train: Sequence[Any], findings: Findings) -> None:
        """Settle how answers are spelt, and mend these records. Called before the other splits are read."""


class Learning(TaskProtocol):
    """Learns something other than weights from the training data, such as its labels."""

    def fit(self, train: Sequence[Any], findings: Findings) -> None:
        """From the records."""

    def more_records(self, train: Sequence[Any], findings: Findings) -> Sequence[Any]:
        """To train on beside the user's, after `fit`. They are `context`, so that no count includes them."""
        return ()

    def regrouped(self, train: Sequence[Any]) -> Sequence[Any]:
        """What train's examples are encoded from. Counts, checks and baselines keep to the records as they were."""
        return train

    def calibrate(self, backbone: Backbone, train: Examples) -> None:
        """From the untuned model. Runs once, on one process; the result travels in `state`."""

    def state(self) -> dict[str, Any]:
        """What was learned, as JSON."""
        return {}

    def load_state(self, state: dict[str, Any]) -> None:
        """Take back what `state` returned."""

    def sources(self) -> dict[str, Any]:
        """As JSON, what `fit` has read from files of its own. A run is resumed only while that stays the same."""
        return {}


class Labelled(TaskProtocol):
    def stratum(self, record: Any) -> Hashable:
        """What to keep in proportion when dev is drawn from train."""
        return None

    def labels_in(self, record: Any) -> Iterable[Hashable]:
        """What `dataset.shots` counts."""
        return [self.stratum(record)]

    def counted_in(self, record: Any) -> Iterable[Hashable]:
        """What the data report counts, after `Learning.fit`."""
        return self.labels_in(record)


class Checking(TaskProtocol):
    """Has its own say in the data report."""

    def content_of(self, record: Any) -> tuple[Any, Any]:
        """Its input and its answer, whose reprs are compared to find repeats."""
        row, answers = self.as_row(record), [wanted.name for wanted in self.fields if wanted.target]
        return [value for key, value in row.items() if key not in ("id", *answers)], [row.get(key) for key in answers]

    def inspect(self, records: Sequence[Any], findings: Findings) -> None:
        """Note what the user should know about a split, after `Learning.fit`."""

    def can_train_on(self, record: Any, findings: Findings) -> bool:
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

    def portray(self, record: Any) -> str:
        """As it was understood, for `nlpexp check` to print."""
        return "  ".join(f"{key}: {value!r:.200}" for key, value in self.as_row(record).items() if key != "id")

    def show(self, example: Example) -> str:
        return str(example)


class SideFiles(TaskProtocol):
    """Reads files beside the splits."""

    side_files: ClassVar[tuple[str, ...]] = ()
    """Their keys under `dataset`."""
    side_fields: ClassVar[tuple[Field, ...]] = ()
    """Their fields, which `dataset.columns` may name."""

    def arrange(self, splits: dict[str, list[Any]], findings: Mapping[str, Findings], source: Source) -> None:
        """Read them, and move or add records in `splits`, which holds those that the source has."""


class Streamed(TaskProtocol):
    """Its records wait on disk, so changing one after `read` has no effect."""


class Baselined(TaskProtocol):
    """Names the cheap methods that a run has to beat."""

    advice: ClassVar[str] = ""
    """What to try when it does not, beside more updates and another rate."""

    def baselines(self, train: Sequence[Any]) -> dict[str, Baseline]:
        """Fitted on `train`, or on a sample of it that keeps them cheap."""
        return {}

    def chance(self, train: Sequence[Any], batch_size: int) -> dict[str, float]:
        """For a loss term, its mean under a model that ignores its input."""
        return {}


# Model and training


class Starting(TaskProtocol):
    """Fits some weights to the untuned model's features, before the first update."""

    def start(self, model: TaskModel, train: Examples) -> dict[str, Tensor]:
        """Their values, by name. Runs once, on one process."""
        return {}


class Continuing(TaskProtocol):
    """Keeps what an earlier run learned, under `init_from`. Without it, `Learning.state` must come out the same."""

    def inherit(self, earlier: Any) -> None:
        """Called before `Learning.fit`, with that run's task. Old labels keep their places, and new ones follow."""

    def carry(self, name: str, old: Tensor, new: Tensor) -> Tensor:
        """A trained weight's starting value, from the earlier run's and a fresh one."""
        if old.shape[1:] != new.shape[1:] or old.shape[:1] > new.shape[:1]:
            raise ConfigError(
                f"init_from: {name} is {tuple(old.shape)} in that run and {tuple(new.shape)} in this one. "
                "Drop the task and adapter settings that differ from that run's."
            )
        return old if old.shape == new.shape else torch.cat([old, new[len(old) :]])


class Settling(TaskProtocol):
    """Fits how it reads its model's outputs, such as a threshold, on dev. The selected update's result is saved.

    `decode` must follow that result on the outputs of a model that was built before it, since those are used again.
    """

    settles_untrained: ClassVar[bool] = False
    """Also in a run of no updates."""

    def settling_rows(self) -> int:
        """How many dev records' outputs it wants held at once."""
        return 0

    def settle(self, records: Sequence[Any], outputs: Sequence[Sequence[Any]]) -> list[Prediction]:
        """Leave the result in `Learning.state`, and predict these records again with it."""
        raise NotImplementedError

    def settle_pool(self, records: Sequence[Any], predictions: Sequence[Prediction]) -> None:
        """The same for a `Pooled` task, from all of dev's rows, which `relate` then gets."""

    def settles(self) -> bool:
        return self.settling_rows() > 0


class OwnProcessor(TaskProtocol):
    """Encodes with something other than the model's tokenizer, or with more."""

    def processor_digest(self) -> str:
        """Changes when that does."""
        return self.pretrained.tokenizer_digest()

    def save_processor(self, folder: Path) -> None:
        self.pretrained.load_tokenizer().save_pretrained(folder)


class OwnBackbone(TaskProtocol):
    def make_backbone(self, model: Any, missing: set[str]) -> Backbone:
        """Around the Hugging Face model. `missing` names the weights that the checkpoint lacks."""
        return Backbone(model, self.pretrained, self.backbone_kind()[0], missing)


class Weighted(TaskProtocol):
    def term_weights(self) -> dict[str, float]:
        """The weight of each loss term, where it is not 1. A term of weight 0 is only logged."""
        return {}

    def rate_factor(self) -> float:
        """On the usual `optimizer.lr`, for this model. A rate that the user sets is left as it is."""
        return 1.0

    def length_factor(self, rows: int) -> float:
        """On the usual `trainer.epochs`, for this model and so many rows. A length that the user sets is left too."""
        return 1.0

    def peak_rates(self, done: float) -> dict[str, float]:
        """In place of `optimizer.lr`, for groups of weights, in the update that ends this share of training."""
        return {}


class Coupled(TaskProtocol):
    """Has a loss term that depends on all examples of an update."""

    coupled = False
    """Whether this run uses it."""

    def couple(self, shared: Tensor, examples: Sequence[Example]) -> dict[str, Tensor]:
        """The summed terms, from all the update's `SHARED` rows. They may use no weight."""
        raise NotImplementedError


class Pretraining(TaskProtocol):
    """Its runs can be another task's `model.name`."""

    def extension(self) -> Extension | None:
        """What those get beside the Hugging Face model."""
        return None


# Prediction


class Predicting(TaskProtocol):
    """Takes or gives more than rows when its saved model predicts."""

    adjustable: ClassVar[tuple[str, ...]] = ()
    """Keys that training does not depend on, so that `predict` and `evaluate` may change them."""

    def readjust(self, keys: Collection[str]) -> None:
        """The user has set these of them. Called after `Learning.load_state`."""

    def shorthand(self, value: Any) -> dict[str, Any]:
        """The row meant by a Python input that is not a dict."""
        return {"text": value}

    def layouts(self) -> dict[str, Callable[[Sequence[Any], Sequence[Prediction]], str]]:
        """Other ways than a row for each input in which `predict` can write its file."""
        return {}

    def reports(self, split: str, records: Sequence[Any], predictions: Sequence[Prediction]) -> dict[str, str]:
        """More files for the run's `predictions/`, as name and text."""
        return {}


class Aligning(TaskProtocol):
    """Can tell where each part of a known answer lies in its input."""

    def to_align(self, record: Any, *, segments: bool) -> Any:
        """The record, so marked that `decode` aligns it."""
        raise ConfigError(f"task={self.name} has nothing to align. Use a run of task=speech.")

    def segments(self, record: Any, row: Prediction) -> list[Prediction]:
        """The training rows that an aligned record is cut into."""
        raise NotImplementedError


class Correctable(TaskProtocol):
    """Its predictions can go to an annotation tool."""

    def marked(self, record: Any, prediction: Prediction) -> Marked:
        raise NotImplementedError


class Pooled(TaskProtocol):
    """A prediction depends on the other inputs, which are therefore all held at once."""

    def link(self, records: Sequence[Any], tables: Sequence[Table], findings: Findings) -> None:
        """Take in the `pairs=` file of `predict` and `evaluate`."""
        raise ConfigError(f"task={self.name} has no use for pairs=. Drop it.")

    def for_scoring(self, records: Sequence[Any]) -> None:
        """These records of `evaluate` will be scored, and may ask for more than those of `predict`."""

    def relate(self, records: Sequence[Any], predictions: Sequence[Prediction]) -> np.ndarray | None:
        """Add to each prediction what depends on the others. Returns the inputs' embeddings, if they have any."""
        return None


class Searchable(Pooled):
    """Its embeddings can go into an index."""

    def entries(self, records: Sequence[Any]) -> list[Entry]:
        raise NotImplementedError

    def candidates(self, wanted: int) -> int:
        """How many of the nearest vectors `rescore` should get."""
        return wanted

    def rescore(self, query: Entry, cosines: np.ndarray, traits: Sequence[bytes]) -> np.ndarray:
        """The scores by which a query's candidates are ranked."""
        return cosines


class Generating(TaskProtocol):
    """The data decides how often `outputs` runs the model."""

    keeps_in_step: ClassVar[bool] = False
    """It calls `CausalBackbone.generate` equally often for every batch of asked records, and never for context.

    Processes that hold a shard each can then generate for different batches. Otherwise each generates for all.
    """
    probes: ClassVar[tuple[Any, ...]] = ()
    """Inputs of unequal length, on which `engine=deepspeed` is compared with plain generation before use."""

    def answers(self, examples: Sequence[Example], outputs: Any) -> tuple[Tensor, list[Any]]:
        """For the probes: unit vectors that must stay close, and answers that must stay equal."""
        raise NotImplementedError


class Reviewed(TaskProtocol):
    """Gives each record's part in a score. Without that, a report compares systems on their seeds alone."""

    def review(self, records: Sequence[Any], predictions: Sequence[Prediction], metric: str) -> Iterable[Review]:
        return ()

    def formula(self, metric: str) -> str:
        """How a score follows from all records' tallies.

        For `sum_of_ratios` and `mean_of_ratios` they are numerators and denominators in turn, and each is summed over
        the records. For `pearson`, `spearman` and `matthews` they are the reference and the prediction.
        """
        return "sum_of_ratios"

    def definition(self, metric: str) -> str:
        """The settings that decide what a score means. A report compares runs only where those are equal."""
        return ""


class Doubting(TaskProtocol):
    """Can tell which references its model believes least, for `nlpexp suspects`."""

    def doubt(self, record: Any, outputs: Sequence[Any]) -> Doubt:
        raise NotImplementedError


class Measurable(TaskProtocol):
    """Takes the `evaluate` library's metrics."""

    def metric_inputs(self, records: Sequence[Any], predictions: Sequence[Prediction]) -> tuple[list[Any], list[Any]]:
        """Predictions and references."""
        raise ConfigError(f"task={self.name} does not take extra metrics. Leave metrics empty.")


# Export


class Exportable(OwnProcessor):
    """To plain transformers."""

    def check_export(self, format: str) -> None:
        """Raise ConfigError, with the reason, if this run cannot go to `hf` or `onnx`."""
        if format == "onnx" and not isinstance(self, Traceable):
            raise ConfigError(f"task={self.name} has no export to format=onnx. Use format=hf.")

    def write_plain(self, model: TaskModel, folder: Path) -> None:
        """The adapter is already merged."""
        model.backbone.plain().save_pretrained(folder)
        self.save_processor(folder)

    def read_plain(self, model: TaskModel, folder: Path) -> None:
        """Load what `write_plain` saved beside the Hugging Face model."""

    def comparable(self, outputs: Any) -> Tensor:
        """The numbers on which an export must agree with its source."""
        return outputs


class Traceable(Exportable):
    """To ONNX as well."""

    def graph(self, model: TaskModel) -> Graph:
        raise NotImplementedError

    def run_graph(self, run: Callable[[dict[str, Tensor]], Tensor], batch: Batch) -> Tensor:
        """What `TaskModel.outputs` gives for the batch, computed by calling the exported graph."""
        raise NotImplementedError
