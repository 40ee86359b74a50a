"""The task of a checkpoint that was trained elsewhere, with the state that training would have left."""

import re
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import transformers

from nlpexp.data.cache import Example
from nlpexp.data.findings import Findings
from nlpexp.data.language import is_unspaced
from nlpexp.errors import ConfigError
from nlpexp.models.backbone import Backbone
from nlpexp.models.heads.relabel import trained_labels
from nlpexp.models.pretrained import Head, Pretrained
from nlpexp.tasks.base import Task
from nlpexp.tasks.classification import Classification
from nlpexp.tasks.classification.records import Text, name_of
from nlpexp.tasks.speech import Speech
from nlpexp.tasks.speech.vocabulary import Vocabulary
from nlpexp.tasks.tagging import Tagging
from nlpexp.tasks.tagging.cutting import Cut
from nlpexp.tasks.tagging.schemes import BIO, OUTSIDE, Scheme

Made = tuple[Task, dict[str, Any]]

LONGEST = 8192  # tokens; longer inputs are read in windows, whatever the model allows


@dataclass(kw_only=True)
class ReadyClassifier(Classification):
    """A checkpoint does not say whether it was trained on pairs, so it takes both kinds of row."""

    adjustable = (*Classification.adjustable, "classes")  # type: ignore[assignment]

    def load_state(self, state: dict[str, Any]) -> None:
        """`classes` renames the checkpoint's labels, in their order."""
        if self.classes and len(set(map(name_of, self.described))) != len(state["labels"]):
            raise ConfigError(
                f"task.classes must give one name for each of {', '.join(state['labels'])}, in that order."
            )
        spellings = list(self.described) or state["labels"]
        super().load_state(state | {"labels": list(map(name_of, spellings)), "spellings": spellings})

    def backbone_kind(self) -> tuple[Head, dict[str, Any]]:
        return self.output_head.kind, {"pad_token_id": self.pretrained.pad_id}

    def make_backbone(self, model: Any, missing: set[str]) -> Backbone:
        backbone = super().make_backbone(model, missing)
        # Without a padding id a decoder reads the last token, even if that is the one that we pad with.
        if self.pretrained.config.pad_token_id is None and hasattr(model, "score"):
            backbone.head_reads = "last"
        return backbone

    @cached_property
    def _for_pairs(self) -> Classification:
        other = copy(self)
        other.paired = True
        other._make_encoder()
        return other

    def _alike(self, records: Sequence[Text]) -> Iterator[tuple[Classification, list[Text]]]:
        for paired, some in groupby(records, lambda record: record.pair is not None):
            yield self._for_pairs if paired else self, list(some)

    def shorthand(self, value: Any) -> dict[str, Any]:
        return Classification.shorthand(self._for_pairs, value)

    def inspect(self, records: Sequence[Text], findings: Findings) -> None:
        for task, some in self._alike(records):
            Classification.inspect(task, some, findings)

    def encode(self, records: Sequence[Text], findings: Findings) -> Iterator[Example]:
        start = 0
        for task, some in self._alike(records):
            for example in Classification.encode(task, some, findings):
                yield example | {"record": start + example["record"]}
            start += len(some)


def _recogniser(pretrained: Pretrained) -> Made:
    config, tokenizer = pretrained.config, pretrained.load_part(transformers.AutoTokenizer)
    symbols = Vocabulary.of_tokenizer(tokenizer, config.vocab_size, config.pad_token_id)
    return Speech(), {"vocabulary": asdict(symbols), "unspaced": is_unspaced(symbols.spellings)}


def _length(pretrained: Pretrained) -> int:
    """An input that transformers would read whole is read whole."""
    return min(pretrained.max_length or LONGEST, pretrained.tokenizer.model_max_length, LONGEST)


def _classifier(pretrained: Pretrained, labels: list[str]) -> Made:
    several = pretrained.config.problem_type == "multi_label_classification"
    problem = "multi_label" if several else "regression" if len(labels) == 1 else "single_label"
    if pretrained.config.problem_type == "regression" and len(labels) > 1:
        raise ConfigError(f"{pretrained.name} predicts {len(labels)} numbers, and nlpexp reads only one.")
    labels = ["value"] if problem == "regression" else [re.sub(r"^LABEL_(?=\d+$)", "", name) for name in labels]
    state = {"labels": labels, "label_words": None, "problem": problem, "paired": False}
    return ReadyClassifier(max_length=_length(pretrained)), state | {"reads_types": True}


def _tagger(pretrained: Pretrained, labels: list[str]) -> Made:
    """A checkpoint does not say whether B- or I- opens its spans, so each word gets its best tag, whatever precedes."""
    types = sorted({label[2:] for label in labels if re.match("[BIESMLU]-", label)})
    spelt = (BIO.spell(mark, kind) for mark in "BI" for kind in types)
    wanted = [OUTSIDE, *(label for label in spelt if label in labels)] if types else labels
    if set(wanted) != set(labels):
        raise ConfigError(
            f"The tags of {pretrained.name} mark spans, but are not O, B- and I-. "
            f"Train on from it, with model.name={pretrained.name} task.head=linear."
        )
    state = {"labels": wanted, "tags": sorted(labels), "label_words": None, "by_character": False, "cut": asdict(Cut())}
    task = Tagging(head="linear", decoding="argmax", max_length=_length(pretrained))
    return task, state | {"scheme": asdict(BIO if types else Scheme("plain"))}


def task_for(pretrained: Pretrained) -> Made | None:
    names, labels = " ".join(pretrained.config.architectures or ()), trained_labels(pretrained.config)
    if labels:
        return (_tagger if "ForTokenClassification" in names else _classifier)(pretrained, labels)
    return _recogniser(pretrained) if "CTC" in names else None
