"""All that depends on `task.head` stands in one object. These are the parts that tagging and classification share."""

import logging
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from nlpexp.data.cache import Examples
from nlpexp.errors import ConfigError, MissingHead
from nlpexp.io.files import write_json
from nlpexp.models.backbone import Backbone
from nlpexp.models.pretrained import Head, Pretrained
from nlpexp.tasks.label_words import SEARCH
from nlpexp.tasks.protocols import Exportable

log = logging.getLogger(__name__)

WORDS_SHOWN = 6
WORDS_FILE = "label_words.json"


class TaskHead:
    """The defaults are those of a new output layer.

    A copy of the task shares its head, so a head must not read from `task` what is fitted on dev.
    """

    kind: ClassVar[Head]

    def __init__(self, task: Any) -> None:
        self.task = task
        self.words: dict[str, list[int]] = {}
        """Each label's token ids, if it has any."""

    def check_settings(self) -> None:
        task = self.task
        is_asked = task.label_words != SEARCH or task.train_label_words or task.objective == "vocabulary"
        if is_asked or task.words_per_label not in (1, None):
            raise ConfigError(
                "task.label_words, .objective, .words_per_label and .train_label_words have no meaning with "
                f"task.head={task.head}. Drop them, or set task.head=label_words."
            )

    def idle_keys(self) -> dict[str, str]:
        return {}

    def bind(self, pretrained: Pretrained) -> None:
        """Refuse a model that cannot have this head."""

    def fit(self) -> None:
        """The task knows its labels now."""

    def calibrate(self, backbone: Backbone, train: Examples) -> None:
        """Learn from the untuned model."""

    def state(self) -> dict[str, Any]:
        return {"label_words": None}

    def load_state(self, state: dict[str, Any]) -> None:
        """Take back what `state` returned."""

    def output_names(self) -> list[str]:
        return self.task.labels

    def model_settings(self) -> dict[str, Any]:
        """For the Hugging Face config."""
        names = dict(enumerate(self.output_names()))
        return {"id2label": names, "label2id": {label: index for index, label in names.items()}}

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Around the making of the backbone."""
        yield

    def prepare(self, backbone: Backbone) -> None:
        """Change a backbone that has just been made."""

    def check_plain(self) -> None:
        """Refuse an export to plain transformers that would not be the trained model."""

    def check_peft(self) -> None:
        """The same for the model that peft would load."""
        self.check_plain()

    def fold(self, model: Any) -> None:
        """As `Exportable.fold`."""

    def write_plain(self, model: Any, folder: Path) -> None:
        Exportable.write_plain(self.task, model, folder)

    def read_plain(self, model: Any, folder: Path) -> None:
        """Follow what `write_plain` changed."""


class WordsHead(TaskHead):
    """Reads each label off the masked LM's own logits for that label's words."""

    kind: ClassVar[Head] = "masked_lm"

    @abstractmethod
    def search(self, backbone: Backbone, train: Examples, kept: dict[str, list[int]]) -> dict[str, list[int]]:
        """Words for every label. Those of `init_from` are `kept`."""

    def check_settings(self) -> None:
        """The keys of label words are all its own."""

    def idle_keys(self) -> dict[str, str]:
        return {} if self.task.label_words == SEARCH else {"words_per_label": "task.label_words is given"}

    def bind(self, pretrained: Pretrained) -> None:
        with self.loading():
            pretrained.require(self.kind)

    def calibrate(self, backbone: Backbone, train: Examples) -> None:
        earlier = self.task.earlier
        self.words = self.words or self.search(backbone, train, earlier.output_head.words if earlier else {})
        shown = (
            f"{label}={'+'.join(tokens[:WORDS_SHOWN])}{'+...' if len(tokens) > WORDS_SHOWN else ''}"
            for label, tokens in self._tokens().items()
        )
        log.info("Label words: %s", ", ".join(shown))

    def _tokens(self) -> dict[str, list[str]]:
        spell = self.task.pretrained.tokenizer.convert_ids_to_tokens
        return {label: spell(self.words[label]) for label in self.task.labels if label in self.words}

    def state(self) -> dict[str, Any]:
        return {"label_words": self._tokens() or None}

    def load_state(self, state: dict[str, Any]) -> None:
        ids_of = self.task.pretrained.tokenizer.convert_tokens_to_ids
        self.words = {label: ids_of(tokens) for label, tokens in (state["label_words"] or {}).items()}

    def model_settings(self) -> dict[str, Any]:
        return {}

    @contextmanager
    def loading(self) -> Iterator[None]:
        try:
            yield
        except MissingHead as error:
            raise ConfigError(f"{error} Or set task.head=linear.") from error

    def check_plain(self) -> None:
        if self.task.train_label_words:
            raise ConfigError(
                "With task.train_label_words the trained rows differ from the input embeddings that transformers ties "
                "them to, so the export would not be the trained model. Use format=onnx."
            )

    def write_plain(self, model: Any, folder: Path) -> None:
        model.head.vocabulary.give_back(model.backbone)
        write_json(folder / WORDS_FILE, self._tokens())
        super().write_plain(model, folder)
