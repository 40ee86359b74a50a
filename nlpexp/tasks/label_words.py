"""What tagging and classification share: the choice of head, and maps from labels to vocabulary tokens."""

import logging
import math
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import PositiveInt
from torch import Tensor

from nlpexp.data.cache import Examples
from nlpexp.data.findings import Findings
from nlpexp.errors import ConfigError, MissingHead, RunError, suggest
from nlpexp.io.files import read_json, write_json
from nlpexp.models.backbone import Backbone
from nlpexp.models.pretrained import Head, Pretrained
from nlpexp.tasks.base import Batch, Task
from nlpexp.tasks.protocols import Traceable
from nlpexp.tasks.shapes import TOKEN_INPUTS, R

log = logging.getLogger(__name__)

WordMap = dict[str, str | list[str]]
SEARCH = "auto"
WORDS_SHOWN = 6


@dataclass(kw_only=True)
class LabelTask(Task[R], Traceable):
    """A task that chooses among labels, with a new linear head or through the masked LM's own words."""

    classifier: ClassVar[Head]

    head: Literal["label_words", "linear"] = "label_words"
    label_words: str | WordMap = SEARCH
    objective: Literal["restricted", "vocabulary"] = "restricted"
    words_per_label: PositiveInt = 1
    train_label_words: bool = False

    def __post_init__(self) -> None:
        asked = self.label_words != SEARCH or self.train_label_words or self.objective == "vocabulary"
        if self.head != "label_words" and (asked or self.words_per_label not in (1, None)):
            raise ConfigError(
                "task.label_words, .objective, .words_per_label and .train_label_words have no meaning with "
                f"task.head={self.head}. Drop them, or set task.head=label_words."
            )
        self.labels: list[str] = []
        self.words: dict[str, list[int]] | None = None
        self.earlier: Any = None

    def inherit(self, earlier: Any) -> None:
        self.earlier = earlier

    def kept_words(self) -> dict[str, list[int]]:
        return (self.earlier and self.earlier.words) or {}

    def after_earlier(self, labels: Sequence[str], findings: Findings, place: str) -> list[str]:
        """Under `init_from`, that run's labels and then the new ones."""
        old: list[str] = self.earlier.labels if self.earlier else []
        for kind, some, message in (
            ("new_labels", set(labels) - set(old) if old else (), "are added to those of init_from"),
            (
                "absent_labels",
                set(old) - set(labels),
                "are kept from init_from, but fade unless train has rows of them",
            ),
        ):
            if some:
                named = ", ".join(sorted(some)[:10]) + " and more" * (len(some) > 10)
                findings.add(kind, place, f"The labels {named} {message}", len(some))
        return list(dict.fromkeys([*old, *labels]))

    def bind(self, pretrained: Pretrained, extra_tokens: int) -> None:
        super().bind(pretrained, extra_tokens)
        if self.head == "label_words":
            with _offering_a_linear_head():
                pretrained.require("masked_lm")

    def make_backbone(self, model: Any, missing: set[str]) -> Backbone:
        with _offering_a_linear_head() if self.head == "label_words" else nullcontext():
            return super().make_backbone(model, missing)

    def output_names(self) -> list[str]:
        """Of a new head's logits."""
        return self.labels

    def backbone_kind(self) -> tuple[Head, dict[str, Any]]:
        if self.head == "label_words":
            return "masked_lm", {}
        names = dict(enumerate(self.output_names()))
        return self.classifier, {"id2label": names, "label2id": {label: index for index, label in names.items()}}

    @abstractmethod
    def search(self, backbone: Backbone, train: Examples) -> dict[str, list[int]]: ...

    def calibrate(self, backbone: Backbone, train: Examples) -> None:
        if self.head == "label_words":
            self.words = self.words or self.search(backbone, train)
            words = self.state()["label_words"].items()
            shown = (
                f"{label}={'+'.join(own[:WORDS_SHOWN])}" + "+..." * (len(own) > WORDS_SHOWN) for label, own in words
            )
            log.info("Label words: %s", ", ".join(shown))

    def state(self) -> dict[str, Any]:
        spell = self.pretrained.tokenizer.convert_ids_to_tokens
        words = self.words and {label: spell(self.words[label]) for label in self.labels if label in self.words}
        return {"labels": self.labels, "label_words": words}

    def load_state(self, state: dict[str, Any]) -> None:
        self.labels, words = state["labels"], state["label_words"]
        self.words = words and {k: self.pretrained.tokenizer.convert_tokens_to_ids(v) for k, v in words.items()}

    def idle_keys(self) -> dict[str, str]:
        return {} if self.label_words == SEARCH else {"words_per_label": "task.label_words is given"}

    def check_export(self, format: str) -> None:
        if format == "hf" and self.train_label_words:
            raise ConfigError(
                "With task.train_label_words the trained rows differ from the input embeddings that transformers ties "
                "them to, so format=hf would not be the trained model. Use format=onnx."
            )

    def write_plain(self, model: Any, folder: Path) -> None:
        if self.words:
            model.head.vocabulary.give_back(model.backbone)
            write_json(folder / "label_words.json", self.state()["label_words"])
        super().write_plain(model, folder)

    def graph_inputs(self, batch: Batch) -> dict[str, Tensor]:
        padded = batch.inputs["tokens"].padded(self.pretrained.pad_id)
        return dict(zip(TOKEN_INPUTS, padded, strict=True))


@contextmanager
def _offering_a_linear_head() -> Iterator[None]:
    try:
        yield
    except MissingHead as error:
        raise ConfigError(f"{error} Or set task.head=linear.") from error


def read_word_map(choice: str | WordMap, presets: Mapping[str, WordMap]) -> dict[str, list[str]]:
    """`task.label_words` as label -> tokens. It may be a mapping, a preset's name or a JSON file."""
    table: Any = presets.get(choice) if isinstance(choice, str) else choice
    if table is None:
        if not Path(str(choice)).is_file():
            raise ConfigError(
                f"task.label_words={choice} is neither a preset nor a file. {suggest(str(choice), [SEARCH, *presets])}"
            )
        try:
            table = read_json(Path(str(choice)))
        except RunError as error:
            raise ConfigError(f"task.label_words: {error}") from error
    lists = {k: [v] if isinstance(v, str) else v for k, v in table.items()} if isinstance(table, dict) else {}
    if not lists or not all(isinstance(v, list) and v and all(isinstance(w, str) for w in v) for v in lists.values()):
        raise ConfigError(f'task.label_words={choice} must look like {{"LABEL": "word", "OTHER": ["a", "b"]}}.')
    return {str(label): words for label, words in lists.items()}


def words_for(labels: Sequence[str], table: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """The labels come from the data, and the table may know more."""
    if missing := [label for label in labels if label not in table]:
        raise ConfigError(f"task.label_words has no word for {', '.join(missing)}. Add them, or use {SEARCH}.")
    return {label: table[label] for label in labels}


def token_ids(label: str, words: Sequence[str], tokenizer: Any) -> list[int]:
    """Each word must be a vocabulary entry, or become exactly one when it follows a space."""
    ids = []
    for word in words:
        entry = tokenizer.backend_tokenizer.token_to_id(word)
        pieces = [entry] if entry is not None else tokenizer.encode(f" {word}", add_special_tokens=False)
        if len(pieces) != 1 or pieces[0] in tokenizer.all_special_ids:
            raise ConfigError(
                f"task.label_words: '{word}' (for {label}) is not one ordinary token of {tokenizer.name_or_path}; it "
                f"becomes {tokenizer.convert_ids_to_tokens(pieces)}. Choose another word, or task.label_words=auto."
            )
        ids.append(pieces[0])
    return ids


def require_distinct(
    words: Mapping[str, Sequence[int]], tokenizer: Any, may_share: Collection[frozenset[str]] = ()
) -> None:
    owners: dict[frozenset[int], str] = {}
    for label, ids in words.items():
        other = owners.setdefault(frozenset(ids), label)
        if other != label and frozenset((other, label)) not in may_share:
            raise ConfigError(
                f"task.label_words gives {other} and {label} the same word "
                f"{tokenizer.convert_ids_to_tokens(list(ids))}, so they could never be told apart. Change one."
            )


def ordinary_tokens(tokenizer: Any) -> list[int]:
    """Ids of tokens that are made of letters. Reserved rows such as `[unused1]` are untrained and all alike."""
    special = set(tokenizer.all_special_ids)
    entries = sorted((id, token.lstrip("Ġ▁")) for token, id in tokenizer.get_vocab().items() if id not in special)
    return [id for id, text in entries if text.isalpha()]


def assign(
    rankings: Mapping[str, Sequence[int]], per_label: int, spare: Sequence[int], kept: Mapping[str, list[int]]
) -> dict[str, list[int]]:
    """Let the labels choose in the order given, never the same token twice. One left empty gets a spare token."""
    taken = {id for ids in kept.values() for id in ids}
    chosen = dict(kept)
    rankings = {label: ranking for label, ranking in rankings.items() if label not in kept}
    for label, ranking in rankings.items():
        chosen[label] = [id for id in dict.fromkeys(ranking) if id not in taken][:per_label]
        taken.update(chosen[label])
    left = (id for id in spare if id not in taken)
    for label, ids in chosen.items():
        if not ids:
            if (id := next(left, None)) is None:
                raise ConfigError(f"The vocabulary has no token left for the label {label}. Use task.head=linear.")
            ids.append(id)
    return chosen


def entropy(counts: Collection[float]) -> float:
    """The cross-entropy of always guessing these shares."""
    total = sum(counts)
    return -sum(count / total * math.log(count / total) for count in counts if count)
