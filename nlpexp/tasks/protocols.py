"""The capabilities that a task may lack. It takes one by inheriting from it; without it, a command refuses."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from nlpexp.config.plan import Decision
from nlpexp.data.cache import Example, Examples
from nlpexp.data.findings import Findings
from nlpexp.data.rows import Table
from nlpexp.errors import ConfigError
from nlpexp.tasks.shapes import Batch, Doubt, Entry, Graph, Guesses, Prediction, TaskModel


@dataclass(kw_only=True)
class Usage:
    """How an export answers without nlpexp."""

    script: str
    """The module that becomes its `example.py`. See `tasks/standalone.py`."""
    settings: dict[str, Any]
    """As JSON, for the script's `setting`."""
    input: str = "a text"
    """What a line of the script's input holds."""
    readme: list[str] = field(default_factory=list)
    """Paragraphs of Markdown: how other libraries call the model, and what they cannot give."""
    from_train: list[str] = field(default_factory=list)
    """What the export holds of the training data, beside the `labels`."""
    labels: Sequence[str] = ()
    """The names of an ONNX graph's logits."""
    tokenizer: dict[str, Any] = field(default_factory=dict)
    """Added to `tokenizer_config.json`."""
    own_row: Callable[[TaskModel, dict[str, Any]], Prediction] | None = None
    """What the script prints for an input, from the run's model, where that is not the row of `predict`."""


class Exportable:
    """To plain transformers, and with a `usage` to peft."""

    def check_export(self, format: str) -> None:
        """Raise ConfigError, with the reason, if this run cannot go to `hf`, `peft` or `onnx`."""

    def usage(self, format: str) -> Usage | None:
        """Without one, the export has no example."""
        return None

    def example_input(self: Any, record: Any) -> dict[str, Any]:
        """The fields on which the check compares the example with `predict`."""
        answers = {wanted.name for wanted in self.fields if wanted.target}
        return {key: value for key, value in self.as_row(record).items() if key not in answers}

    def fold(self, model: TaskModel) -> None:
        """For `hf` and `peft`: put into the Hugging Face model's weights what the run does outside them."""

    def write_plain(self: Any, model: TaskModel, folder: Path) -> None:
        """The adapter is already merged, and `fold` has been called."""
        model.backbone.plain().save_pretrained(folder)
        self.save_processor(folder)

    def read_plain(self, model: TaskModel, folder: Path) -> None:
        """Load what `write_plain` saved beside the Hugging Face model."""

    def comparable(self, outputs: Any) -> Tensor:
        """The numbers on which an export must agree with its source."""
        return outputs


class Traceable(Exportable):
    """To ONNX as well."""

    @abstractmethod
    def graph(self, model: TaskModel) -> Graph: ...

    @abstractmethod
    def run_graph(self, run: Callable[[dict[str, Tensor]], Tensor], batch: Batch) -> Tensor:
        """What `TaskModel.outputs` gives for the batch, computed by calling the exported graph."""


class Pooled:
    """A prediction depends on the other inputs, which are therefore all held at once."""

    def link(self: Any, records: Sequence[Any], tables: Sequence[Table], findings: Findings) -> None:
        """Take in the `pairs=` file of `predict` and `evaluate`."""
        raise ConfigError(f"task={self.name} has no use for pairs=. Drop it.")

    def for_scoring(self, records: Sequence[Any]) -> None:
        """These records of `evaluate` will be scored, and may ask for more than those of `predict`."""

    def relate(self, records: Sequence[Any], predictions: Sequence[Prediction]) -> np.ndarray | None:
        """Add to each prediction what depends on the others. Returns the inputs' embeddings, if they have any."""
        return None

    def settle_pool(self, records: Sequence[Any], predictions: Sequence[Prediction]) -> None:
        """As `Task.settle`, from all of dev's rows, which `relate` then gets."""


class Searchable(Pooled):
    """Its embeddings can go into an index."""

    @abstractmethod
    def entries(self, records: Sequence[Any]) -> list[Entry]: ...

    def as_query(self, record: Any) -> Any:
        """What a search embeds for it."""
        return record

    def candidates(self, wanted: int) -> int:
        """How many of the nearest vectors `rescore` should get."""
        return wanted

    def rescore(self, query: Entry, cosines: np.ndarray, traits: Sequence[bytes]) -> np.ndarray:
        """The scores by which a query's candidates are ranked."""
        return cosines


class Generating:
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


class Chatting(Generating):
    """Answers a conversation, for `/v1/chat/completions`."""

    @abstractmethod
    def chat(
        self, messages: Any, options: Mapping[str, Any], stop: Sequence[str], listener: Callable[[str], bool] | None
    ) -> Any:
        """A record whose prediction has `text`, `finished`, `prompt_tokens` and `completion_tokens`.

        `options` are those of `CausalBackbone.generate`. The `listener` gets the text so far, and can end it.
        """


class Coupled:
    """Has a loss term that depends on all examples of an update."""

    coupled = False
    """Whether this run uses it."""

    @abstractmethod
    def couple(self, shared: Tensor, examples: Sequence[Example]) -> dict[str, Tensor]:
        """The summed terms, from all the update's `SHARED` rows. They may use no weight."""


class Aligning:
    """Can tell where each part of a known answer lies in its input."""

    @abstractmethod
    def to_align(self, record: Any, *, segments: bool) -> Any:
        """The record, so marked that `decode` aligns it."""

    def segments(self, record: Any, row: Prediction) -> list[Prediction]:
        """The training rows that an aligned record is cut into."""
        raise NotImplementedError


class Guessing:
    """Learns from texts without answers, by guessing them. Its `collate` takes examples that `guesses` has marked."""

    guesses_after_training: ClassVar[bool] = False
    """By `guess_from`, in place of `guess`."""
    unlabelled_tokens: ClassVar[int] = 250_000
    """The most that it uses by default. They take some minutes of a CPU."""
    teacher: Any = None
    """The task of the run's `teacher`, whose answers are then the guesses. A run sets it before it reads."""

    @abstractmethod
    def without_answer(self, record: Any) -> Any: ...

    @abstractmethod
    def in_place_of_rows(self, unlabelled: Sequence[Any]) -> Sequence[Any]:
        """`context` records to train on where no row has an answer, or raise ConfigError."""

    @abstractmethod
    def plan_unlabelled(self, rows: int, *, is_asked: bool) -> Decision:
        """`task.use_unlabelled`, after `fit` on so many labelled rows. It may refuse what `is_asked` for."""

    def guess(self, model: TaskModel, train: Examples, unlabelled: Examples) -> Guesses:
        """After `start`, on one process. A fold's `train` lacks its held-out rows, which must not guide the guesses."""
        raise NotImplementedError

    def guess_from(self, records: Sequence[Any], examples: Examples, outputs: Sequence[Sequence[Any]]) -> Guesses:
        """With each record's outputs from a first model, which has trained on the labelled rows alone."""
        raise NotImplementedError

    def taught(self, records: Sequence[Any], answers: Sequence[Example]) -> Iterator[Example]:
        """As `encode`, with a teacher's `soft_answer` for each record.

        A task that has this takes `teacher`. It also has the four methods below, and the key `noisy_copies`.
        """
        raise NotImplementedError

    def soft_answer(self, record: Any, outputs: Sequence[Any]) -> Example:
        """As a teacher: flat arrays."""
        raise NotImplementedError

    def with_answer(self, record: Any, prediction: Prediction) -> Any:
        """As a teacher: a `context` record with its own answer, to stand in for a labelled row."""
        raise NotImplementedError

    def words_in(self, record: Any) -> list[str]:
        """What noisy copies are made of. Empty if it can have none."""
        raise NotImplementedError

    def with_words(self, record: Any, words: list[str]) -> Any:
        raise NotImplementedError


class Doubting:
    """Can tell which references its model believes least, for `nlpexp suspects`."""

    @abstractmethod
    def doubt(self, record: Any, outputs: Sequence[Any]) -> Doubt: ...


class Explaining:
    """Its answer can be weighed against that for the same input with some words left out, for `explain`."""

    @abstractmethod
    def texts_of(self, record: Any) -> dict[str, str]:
        """By field."""

    @abstractmethod
    def without(self, record: Any, field: str, start: int, end: int) -> Any | None:
        """A copy that lacks these characters of one text. None if they cannot be left out."""

    @abstractmethod
    def losses(self, records: Sequence[Any], outputs: Sequence[Sequence[Any]]) -> list[float]:
        """For each record but the first, how much less it speaks for the first one's answer."""
