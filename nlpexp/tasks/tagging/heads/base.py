"""What all heads of a tagger share."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from nlpexp.data.cache import Example, Examples
from nlpexp.data.findings import Findings
from nlpexp.models.backbone import Backbone
from nlpexp.models.tokens import concatenate
from nlpexp.tasks.base import Batch
from nlpexp.tasks.label_heads import TaskHead
from nlpexp.tasks.tagging.decoding import Item, TagDecoder
from nlpexp.tasks.tagging.label_words import Calibration
from nlpexp.tasks.tagging.models import Tagger
from nlpexp.tasks.tagging.records import Sentence
from nlpexp.tasks.tagging.spans import Span


class TaggerHead(TaskHead):
    """The defaults are those of a head that gives each word a tag."""

    tags_words = True
    calibration: Calibration | None = None
    by_type = False
    """Under implied boundaries, the linear head's output for a type's I stands for its B too."""

    def span_finders(self) -> list[str]:
        """The settings that each find spans in a way of their own."""
        asked = {"task.crf=true": self.task.crf, "task.boundaries=implied": self.task.boundaries == "implied"}
        return [setting for setting, is_asked in asked.items() if is_asked]

    def idle_keys(self) -> dict[str, str]:
        idle = super().idle_keys() | {"search_by": "no label words are searched"}
        return idle | {"dataset.columns.nested": "task.head is not spans", "head_start": "task.head is not linear"}

    def state(self) -> dict[str, Any]:
        return super().state() | {"calibration": self.calibration and asdict(self.calibration)}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        for decoder in ("tag_decoder", "span_decoder"):  # they were made for the state before
            vars(self).pop(decoder, None)

    def can_continue(self, kind: str) -> bool:
        """Whether it can find a span of several words, though train has no I tag of this type."""
        return kind in self.task.rules.spans.joined

    def finish(self, examples: Iterable[Example], sentence: Sentence, findings: Findings) -> Iterable[Example]:
        """A sentence's windows, on their way to the cache."""
        return examples

    def training_batch(self, examples: Sequence[Example], inputs: dict[str, Any]) -> Batch:
        """`inputs` has those of prediction."""
        labels = concatenate([example["labels"] for example in examples])
        inputs = inputs | {"labels": labels, "first": torch.ones_like(labels, dtype=torch.bool)}
        if self.task.crf:
            inputs["lengths"] = [len(example["starts"]) for example in examples]
        return Batch(inputs, dict.fromkeys(self.terms(), len(labels)))

    def terms(self) -> dict[str, float]:
        """Of its loss, with their weights."""
        return {"tags": 1.0}

    def chance(self, sentences: Sequence[Sentence]) -> dict[str, float]:
        from scipy.stats import entropy

        labels = (label for sentence in sentences for label in self.task.tagset.model_labels(sentence))
        counts = Counter(label[1:] if self.task.rules.implied else label for label in labels)
        terms = self.terms()
        return {max(terms, key=terms.__getitem__): float(entropy(list(counts.values())))}

    @abstractmethod
    def build(self, backbone: Backbone) -> Tagger: ...

    def start(self, model: Any, train: Examples) -> dict[str, Tensor]:
        return {}

    def shared_types(self) -> list[str]:
        """Those whose B and I have one logit."""
        words = self.words
        return [label[2:] for label in words if label[0] == "B" and words[label] == words.get("I" + label[1:])]

    def decoder_settings(self) -> dict[str, Any]:
        """The arguments of its decoder, as JSON."""
        task, scheme = self.task, self.task.tagset.scheme
        return {
            "labels": task.labels,
            "has_spans": scheme.has_spans,
            "search": task.decoding == "viterbi",
            "implied": task.rules.implied,
            "shared": self.shared_types(),
            "joined": task.rules.spans.joined,
            "merging": task.types if scheme.name == "IO" else [],
            "bonus": task.bonus if scheme.has_spans else 0.0,
        }

    @cached_property
    def tag_decoder(self) -> TagDecoder:
        return TagDecoder(**self.decoder_settings())

    def plain_columns(self, format: str) -> list[int] | None:
        """For each label, its output in an export that is a token classifier, with the span bonus in its bias."""
        return None

    def spans(self, outputs: Sequence[Item]) -> dict[Span, float]:
        """With the confidence in each."""
        return self.tag_decoder.spans(outputs, self.task.tagset.scheme)

    def least_belief(self, outputs: Sequence[Item], sentence: Sentence) -> float:
        return self.tag_decoder.least_belief(outputs, self.task.tagset.model_labels(sentence))
