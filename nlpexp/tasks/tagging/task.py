"""The tagging task."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from annotated_types import Interval
from scipy.special import softmax
from torch import Tensor

from nlpexp.data.cache import Example, Examples
from nlpexp.data.findings import Findings
from nlpexp.data.rows import Row
from nlpexp.data.spans import SpanReader, SpanRules
from nlpexp.data.splits import sample
from nlpexp.data.tools.marked import Marked, Stretch
from nlpexp.errors import ConfigError, DataError
from nlpexp.models.backbone import Backbone
from nlpexp.models.pretrained import Head, Pretrained
from nlpexp.models.tokens import Tokens, concatenate
from nlpexp.tasks.base import Batch, Draws, Graph, Prediction, Review, Scores, TaskModel, note_unseen
from nlpexp.tasks.label_words import SEARCH, LabelTask, entropy, read_word_map, require_distinct, token_ids, words_for
from nlpexp.tasks.protocols import (
    Baselined,
    Correctable,
    Doubting,
    Interpreting,
    Labelled,
    Measurable,
    Predicting,
    Reviewed,
    Weighted,
)
from nlpexp.tasks.shapes import Baseline, Doubt
from nlpexp.tasks.tagging import baselines, layouts, schemes
from nlpexp.tasks.tagging.decoding import Viterbi, best_types
from nlpexp.tasks.tagging.models import LabelWordTagger, LinearTagger
from nlpexp.tasks.tagging.presets import PRESETS
from nlpexp.tasks.tagging.records import FIELDS, Sentence, read_sentence
from nlpexp.tasks.tagging.schemes import BIO, OUTSIDE, Scheme, SchemeName
from nlpexp.tasks.tagging.scoring import review_tags, score_tags
from nlpexp.tasks.tagging.search import Evidence, search
from nlpexp.tasks.tagging.windows import WindowEncoder

ENCODE_BATCH = 1000
FEW_SPANS = 500
IMPLIED_TAG_WEIGHT = 0.02  # keeps B and I apart for readers of an export, who take the best tag
BASELINE_SENTENCES = 100_000


@dataclass(kw_only=True)
class Tagging(
    LabelTask[Sentence],
    Interpreting,
    Labelled,
    Baselined,
    Weighted,
    Predicting,
    Correctable,
    Reviewed,
    Doubting,
    Measurable,
):
    name: ClassVar[str] = "tagging"
    classifier: ClassVar[Head] = "token_classifier"
    fields = FIELDS
    adjustable = ("decoding", "max_length", "overlap")
    advice = "the other task.head, a model that keeps letter case and knows the language, or more labelled sentences"

    search_by: Evidence = "both"
    scheme: SchemeName = "auto"
    tag_names: list[str] | None = None
    merge_types: str | None = None
    boundaries: Literal["auto", "learned", "implied"] = "learned"
    """`implied`: only the types are learned, and neighbouring words of one type are one span."""
    decoding: Literal["viterbi", "argmax"] = "viterbi"
    overlap: Annotated[float, Interval(ge=0, le=0.75)] = 0.25

    def __post_init__(self) -> None:
        super().__post_init__()
        self.by_character = self.implied = False
        if self.boundaries == "implied" and self.head != "linear":
            raise ConfigError("task.boundaries=implied is for task.head=linear. Drop it, or set that.")

    def bind(self, pretrained: Pretrained, extra_tokens: int) -> None:
        super().bind(pretrained, extra_tokens)
        self.encoder = WindowEncoder(pretrained.tokenizer, self.limit, self.overlap, pretrained.linker)

    # Data

    def tidy(self, rows: Iterable[Row], rules: SpanRules, findings: Findings) -> Iterable[Row]:
        return SpanReader(rules, findings, text="text", cell="tags").read(rows)

    def read(self, row: Row, id: str | int, findings: Findings) -> Sentence:
        return read_sentence(row, id, by_character=self.by_character, tag_names=self.tag_names)

    def shorthand(self, value: Any) -> dict[str, Any]:
        return {"text" if isinstance(value, str) else "tokens": value}

    def as_row(self, record: Sentence) -> dict[str, Any]:
        return {"id": record.id, "tokens": record.tokens, "tags": record.tags}

    def stratum(self, record: Sentence) -> Hashable:
        return max((tag for tag in record.tags if tag != OUTSIDE), default=OUTSIDE)

    def labels_in(self, record: Sentence) -> set[str]:
        return {re.sub(r"^[BIESMLU][-_]", "", tag) for tag in record.tags} - {OUTSIDE}

    def counted_in(self, record: Sentence) -> list[str]:
        return [span.type for span in layouts.spans_of(self.spelling, record.tags)]

    def portray(self, record: Sentence) -> str:
        spans = layouts.spans_of(self.spelling, record.tags)
        return layouts.bracketed(record.tokens, spans, "" if self.by_character else " ")

    def fit(self, train: Sequence[Sentence], findings: Findings) -> None:
        self.spelling = schemes.detect(train, self.scheme)
        self.tags = sorted({tag for sentence in train for tag in sentence.tags})
        labels = {label for sentence in train for label in self._model_labels(sentence)}
        self.labels = [OUTSIDE, *sorted(labels - {OUTSIDE})] if self.spelling.has_spans else sorted(labels)
        if self.earlier and self.earlier.spelling.has_spans != self.spelling.has_spans:
            raise DataError("Of these tags and those of init_from, only one side marks spans. Check task.scheme.")
        self.labels = self.after_earlier(self.labels, findings, train[0].place)
        self.tags = sorted({*self.tags, *(self.earlier.tags if self.earlier else ())})
        if len(self.labels) < 2:
            raise DataError(
                f"Every training word is tagged {self.tags[0]}. Check dataset.columns.tags and dataset.limit."
            )
        self.implied = self.spelling.has_spans and self.head == "linear" and self._implies_boundaries(train)
        lengths = Counter(len(word) == 1 for sentence in train for word in sentence.tokens)
        self.by_character = lengths[True] > 0.99 * lengths.total()
        if all(tag.isdecimal() for tag in self.tags):
            message = (
                "The tags are numbers, so spans cannot be read or scored; name them with task.tag_names=[O,B-X,...]"
            )
            findings.add("numeric_tags", train[0].place, message)
        if self.head == "label_words" and self.label_words != SEARCH:
            self.words = self._given_words()

    def _implies_boundaries(self, train: Sequence[Sentence]) -> bool:
        """With few spans, telling B from I halves each label's examples, and pays only if two of a type ever touch."""
        if self.boundaries != "auto":
            return self.boundaries == "implied"
        count = 0
        for sentence in train:
            spans = self.spelling.spans(self._gold(sentence))
            touch = any((a.type, a.end) == (b.type, b.start) for a, b in pairwise(spans))
            if touch or (count := count + len(spans)) > FEW_SPANS:
                return False
        return not self.earlier or self.earlier.implied

    def _model_labels(self, sentence: Sentence) -> list[str]:
        if not self.spelling.has_spans:
            return sentence.tags
        spans = self.spelling.spans(self._gold(sentence))
        return BIO.tags(spans, len(sentence.tags))

    def _gold(self, sentence: Sentence) -> list[str]:
        self.spelling.require_readable(sentence)
        if self.merge_types is None or not self.spelling.has_spans:
            return sentence.tags
        spans = [span._replace(type=self.merge_types) for span in self.spelling.spans(sentence.tags)]
        return self.spelling.tags(spans, len(sentence.tags))

    def _given_words(self) -> dict[str, list[int]]:
        table, tokenizer = read_word_map(self.label_words, PRESETS), self.pretrained.tokenizer
        by_label = dict(table)
        for key, words in table.items() if self.spelling.has_spans else ():
            mark, kind = self.spelling.parse(key) or ("", key)  # a bare type gives B and I one word
            for own in {"B": "B", "S": "B", "U": "B", "M": "I", "E": "I", "L": "I"}.get(mark, "IB"):
                by_label.setdefault(f"{own}-{kind}".rstrip("-"), words)
        wanted = self.labels[self.spelling.has_spans :]
        ids = {label: token_ids(label, words, tokenizer) for label, words in words_for(wanted, by_label).items()}
        pairs = {frozenset(("B" + label[1:], "I" + label[1:])) for label in wanted if self.spelling.has_spans}
        require_distinct(ids, tokenizer, may_share=pairs)
        return ids

    def search(self, backbone: Backbone, train: Examples) -> dict[str, list[int]]:
        outside = 0 if self.spelling.has_spans else None
        options: dict[str, Any] = {"outside": outside, "evidence": self.search_by, "per_label": self.words_per_label}
        return search(backbone, self.pretrained.tokenizer, train, self.labels, kept=self.kept_words(), **options)

    def state(self) -> dict[str, Any]:
        own = {"scheme": asdict(self.spelling), "tags": self.tags, "by_character": self.by_character}
        return super().state() | own | {"implied_boundaries": self.implied}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.spelling, self.tags, self.by_character = Scheme(**state["scheme"]), state["tags"], state["by_character"]
        self.implied = state.get("implied_boundaries", False)

    def inspect(self, records: Sequence[Sentence], findings: Findings) -> None:
        known = {*self.labels, *("I" + label[1:] for label in self.labels if self.implied)}
        for sentence in records:
            for index, label in enumerate(self._model_labels(sentence)):
                if label not in known:
                    note_unseen(findings, sentence.place_of(index), f"tag {sentence.tags[index]}")
            if self.spelling.has_spans:
                valid = self.spelling.tags(self.spelling.spans(sentence.tags), len(sentence.tags))
                if wrong := [index for index, tag in enumerate(sentence.tags) if tag != valid[index]]:
                    message = f"Tags that break the {self.spelling.name} scheme are read as CoNLL's scorer reads them"
                    findings.add("repaired_tags", sentence.place_of(wrong[0]), message, len(wrong))

    def idle_keys(self) -> dict[str, str]:
        searches = self.head == "label_words" and self.label_words == SEARCH
        idle = super().idle_keys() | ({} if searches else {"search_by": "no label words are searched"})
        idle |= dict.fromkeys(
            ["decoding", "merge_types", "boundaries"] * (not self.spelling.has_spans), "the tags mark no spans"
        )
        return idle

    def describe(self) -> dict[str, Any]:
        return {"labels": self.tags, "scheme": self.spelling.name}

    def encode(self, records: Sequence[Sentence], findings: Findings) -> Iterator[Example]:
        index_of = {label: index for index, label in enumerate(self.labels)}
        label_words = [ids[0] for ids in (self.words or {}).values() if len(ids) == 1 and self.spelling.has_spans]
        for number, sentence in enumerate(records):
            if number % ENCODE_BATCH == 0:
                self.encoder.learn(records[number : number + ENCODE_BATCH])
            labels = [index_of.get(label, -1) for label in self._model_labels(sentence)] or [-1] * len(sentence.tokens)
            for example in self.encoder.encode(sentence, labels, findings, self.by_character):
                plain = example["ids"][example["starts"][example["labels"] == 0]]
                if label_words and (clashes := int(np.isin(plain, label_words).sum())):
                    message = (
                        "Some O words are label words; they are trained to give the mask token instead of themselves"
                    )
                    findings.add("label_word_clashes", sentence.place, message, clashes)
                yield example | {"record": number}

    def show(self, example: Example) -> str:
        pieces = self.pretrained.tokenizer.convert_ids_to_tokens(example["ids"].tolist())
        for start, label in zip(example["starts"], example["labels"], strict=True):
            pieces[start] += f"/{self.labels[label]}" if label >= 0 else ""
        return " ".join(pieces)

    def collate(self, examples: Sequence[Example], draws: Draws | None) -> Batch:
        tokens = Tokens.of(examples)
        positions = tokens.flat_positions([example["starts"] for example in examples])
        if draws is None:
            return Batch({"tokens": tokens, "positions": positions})
        labels = concatenate([example["labels"] for example in examples])
        first = torch.ones_like(labels, dtype=torch.bool)
        if self.objective == "vocabulary":  # as published, every piece of a word has a target
            sizes = concatenate([example["sizes"] for example in examples])
            within = torch.arange(int(sizes.sum())) - (sizes.cumsum(0) - sizes).repeat_interleave(sizes)
            positions, labels, first = (
                positions.repeat_interleave(sizes) + within,
                labels.repeat_interleave(sizes),
                within == 0,
            )
        counts = dict.fromkeys(["tags", *["types"] * self.implied], len(labels))
        return Batch({"tokens": tokens, "positions": positions, "labels": labels, "first": first}, counts)

    # Model

    def term_weights(self) -> dict[str, float]:
        return {"tags": IMPLIED_TAG_WEIGHT} if self.implied else {}

    def _same_type(self) -> np.ndarray:
        """[labels, labels]"""
        types = np.array([label[1:] if label != OUTSIDE else label for label in self.labels])
        return types[:, None] == types

    def build(self, backbone: Backbone) -> TaskModel:
        if self.words is None:
            return LinearTagger(backbone, self._same_type() if self.implied else None)
        return LabelWordTagger(
            backbone,
            [self.words.get(label) for label in self.labels],
            whole_vocabulary=self.objective == "vocabulary",
            train_rows=self.train_label_words,
            stand_in=self.pretrained.tokenizer.mask_token_id or self.encoder.unknown,
        )

    # Prediction

    def split(self, examples: Sequence[Example], outputs: Tensor) -> Sequence[Any]:
        return [part.numpy() for part in outputs.float().cpu().split([len(example["starts"]) for example in examples])]

    @cached_property
    def _shared_types(self) -> set[str]:
        """The types whose B and I have one label word."""
        words = self.words or {}
        return {label[2:] for label in words if label[0] == "B" and words[label] == words.get("I" + label[1:])}

    @cached_property
    def _viterbi(self) -> Viterbi:
        types = {label[2:] for label in self.labels}
        return Viterbi(self.labels, merging=types if self.spelling.name == "IO" else self._shared_types)

    def _best_path(self, outputs: Sequence[np.ndarray]) -> tuple[list[int], np.ndarray]:
        """And the [words, labels] log-probabilities."""
        logits, spans = np.concatenate(outputs).astype(np.float64), self.spelling.has_spans
        if self.implied and self.decoding == "viterbi":  # each label gets the chance of its whole type
            scores = np.log((softmax(logits, 1) @ self._same_type()).clip(min=1e-300))
            return best_types(scores, self._same_type()), scores
        doubles = [
            i for i, label in enumerate(self.labels) if spans and label[0] == "B" and label[2:] in self._shared_types
        ]
        distinct = np.delete(logits, doubles, 1)  # a shared word counts once
        scores = logits - np.logaddexp.reduce(distinct, 1, keepdims=True)
        if spans and self.decoding == "viterbi":
            path = self._viterbi(scores)
        else:
            logits[:, doubles] = -np.inf
            path = logits.argmax(1).tolist()
        return path, scores

    def decode(self, record: Sentence, outputs: Sequence[np.ndarray]) -> Prediction:
        (path, scores), spans = self._best_path(outputs), self.spelling.has_spans
        labels, confidence = [self.labels[index] for index in path], np.exp(scores[np.arange(len(path)), path])
        if not spans:
            return {"tokens": record.tokens, "tags": labels, "confidence": confidence.round(4).tolist()}
        if self.implied and self.decoding == "viterbi":
            labels = [label if label == OUTSIDE else "I" + label[1:] for label in labels]
        tags = self.spelling.tags(BIO.spans(labels), len(labels))
        text, starts = record.spelled_out(self.by_character)
        entities = []
        for kind, first, stop in self.spelling.spans(tags):
            start, end = starts[first], starts[stop - 1] + len(record.tokens[stop - 1])
            entity = {"type": kind, "text": text[start:end], "start": start, "end": end, "words": [first, stop]}
            entities.append(entity | {"confidence": round(float(confidence[first:stop].mean()), 4)})
        return {"text": text, "tokens": record.tokens, "tags": tags, "entities": entities}

    def marked(self, record: Sentence, prediction: Prediction) -> Marked:
        text, starts = record.spelled_out(self.by_character)
        spans = [
            Stretch(starts[first], starts[stop - 1] + len(record.tokens[stop - 1]), kind)
            for kind, first, stop in layouts.spans_of(self.spelling, prediction["tags"])
        ]
        confidences = prediction.get("confidence") or [
            entity["confidence"] for entity in prediction.get("entities", ())
        ]
        return Marked(record.id, text, spans=spans, score=min(confidences, default=None))

    def layouts(self) -> dict[str, Callable[[Sequence[Sentence], Sequence[Prediction]], str]]:
        return {"conll": lambda _, rows: layouts.conll(self.spelling, rows)}

    def score(self, records: Sequence[Sentence], predictions: Sequence[Prediction]) -> Scores:
        return score_tags(
            self.spelling, [self._gold(record) for record in records], [row["tags"] for row in predictions]
        )

    def review(self, records: Sequence[Sentence], predictions: Sequence[Prediction], metric: str) -> Iterator[Review]:
        joint = "" if self.by_character else " "
        for record, row in zip(records, predictions, strict=True):
            yield review_tags(self.spelling, record.tokens, self._gold(record), row["tags"], metric, joint)

    def doubt(self, record: Sentence, outputs: Sequence[np.ndarray]) -> Doubt:
        """By the word whose tag is believed least."""
        chances, index_of = np.exp(self._best_path(outputs)[1]), {label: i for i, label in enumerate(self.labels)}
        given = [
            row[index_of[own]] if own in index_of else 0
            for row, own in zip(chances, self._model_labels(record), strict=True)
        ]
        score = round(float(1 - min(given)), 6)
        text = record.spelled_out(self.by_character)[0]
        return Doubt(text, self._gold(record), self.decode(record, outputs)["tags"], score)

    def baselines(self, train: Sequence[Sentence]) -> dict[str, Baseline]:
        tagged = [(own.tokens, self._gold(own)) for own in sample(train, size=BASELINE_SENTENCES, seed=0)]
        spans = self.spelling.has_spans
        tag = baselines.dictionary(tagged, self.spelling) if spans else baselines.commonest_tags(tagged)
        name = "dictionary" if spans else "commonest_tag"
        return {name: Baseline(lambda records, _: [{"tags": tag(record.tokens)} for record in records])}

    def chance(self, train: Sequence[Sentence], batch_size: int) -> dict[str, float]:
        some = sample(train, size=BASELINE_SENTENCES, seed=0)
        counts = Counter(label for sentence in some for label in self._model_labels(sentence))
        if self.implied:
            return {"types": entropy(Counter(label[1:] for label in counts.elements()).values())}
        return {} if self.objective == "vocabulary" else {"tags": entropy(counts.values())}

    def metrics(self) -> dict[str, bool]:
        return dict.fromkeys(
            ["f1", "precision", "recall", "accuracy"] if self.spelling.has_spans else ["accuracy"], True
        )

    def metric_inputs(
        self, records: Sequence[Sentence], predictions: Sequence[Prediction]
    ) -> tuple[list[Any], list[Any]]:
        return [row["tags"] for row in predictions], [self._gold(record) for record in records]

    # Export

    def graph(self, model: Any) -> Graph:
        """Gives [batch, length, labels]."""

        def all_positions(ids: Tensor, mask: Tensor, types: Tensor) -> Tensor:
            outputs = model.backbone.run_padded(ids, mask, types, torch.arange(ids.shape[0] * ids.shape[1]))
            logits = model.label_logits(outputs, ids.flatten()) if self.words else outputs
            return logits.view(ids.shape[0], ids.shape[1], -1)

        return Graph.of_tokens(all_positions, self.encoder.unknown)

    def run_graph(self, run: Callable[[dict[str, Tensor]], Tensor], batch: Batch) -> Tensor:
        inputs = self.graph_inputs(batch)
        return run(inputs)[inputs["attention_mask"].bool()][batch.inputs["positions"]]
