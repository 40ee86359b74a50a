"""The tagging task: its heads, and what each makes of a sentence."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from annotated_types import Interval
from pydantic import FiniteFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from nlpexp.data.cache import Example, Examples
from nlpexp.data.findings import Findings
from nlpexp.data.splits import sample
from nlpexp.errors import ConfigError, DataError
from nlpexp.models.architectures import architecture
from nlpexp.models.backbone import Backbone
from nlpexp.models.pretrained import Head, Pretrained
from nlpexp.models.tokens import Tokens, concatenate
from nlpexp.tasks.base import Batch, TaskModel
from nlpexp.tasks.label_words import SEARCH, entropy, read_word_map, require_distinct, token_ids, words_for
from nlpexp.tasks.protocols import Doubting
from nlpexp.tasks.shapes import BatchRng, Doubt, Prediction, note_unseen
from nlpexp.tasks.tagging import span_head
from nlpexp.tasks.tagging.calibration import Calibration, fit_calibration
from nlpexp.tasks.tagging.corpus import BASELINE_SENTENCES
from nlpexp.tasks.tagging.decoding import Item, TagDecoder, few_span_bonus, same_type
from nlpexp.tasks.tagging.documents import are_single_sentences, sentence_starts
from nlpexp.tasks.tagging.encoding import WindowEncoder
from nlpexp.tasks.tagging.export import TaggerExport
from nlpexp.tasks.tagging.models import TRANSITIONS, CalibratedTagger, LabelWordTagger, LinearTagger, Tagger
from nlpexp.tasks.tagging.presets import PRESETS
from nlpexp.tasks.tagging.records import Sentence
from nlpexp.tasks.tagging.schemes import BIO, OUTSIDE
from nlpexp.tasks.tagging.search import Evidence, search
from nlpexp.tasks.tagging.span_stats import SpanStats

ENCODE_BATCH = 1000
FEW_SPANS = 500
SELDOM_TOUCHING = 0.05
VIRTUAL_WORDS = 32
IMPLIED_TAG_WEIGHT = 0.02  # keeps B and I apart for readers of an export, who take the best tag
TRANSITION_RATE = 0.02  # they start at zero, and must reach several logits in a short run


@dataclass(kw_only=True)
class Tagging(TaggerExport, Doubting):
    name: ClassVar[str] = "tagging"
    classifier: ClassVar[Head] = "token_classifier"
    adjustable = ("decoding", "max_length", "overlap", "sentences", "span_bonus", "lexicon")
    advice = "another task.head, a model that keeps letter case and knows the language, or more labelled sentences"

    head: Literal["label_words", "linear", "spans"] = "label_words"  # type: ignore[assignment]
    objective: Literal["auto", "restricted", "vocabulary"] = "restricted"  # type: ignore[assignment]
    """`auto` is calibrated, unless the model's vocabulary head is no plain matrix; then it is restricted."""
    search_by: Literal["auto"] | Evidence = "both"
    words_per_label: PositiveInt | None = 1  # type: ignore[assignment]
    boundaries: Literal["auto", "learned", "implied"] = "learned"
    """`implied`: only the types are learned, and neighbouring words of one type are one span."""
    crf: bool = False
    decoding: Literal["viterbi", "argmax"] = "viterbi"
    span_bonus: Literal["auto"] | FiniteFloat = 0.0
    """In logits, for each word inside a span when decoding. It trades precision for recall."""
    overlap: Annotated[float, Interval(ge=0, le=0.75)] = 0.25
    sentences: Literal["auto", "split", "whole"] = "whole"
    """Whether raw text is read a sentence at a time. `auto`: if train was."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.keeps_nested, self.span_stats, self.implied = self.head == "spans", SpanStats(), False
        self.single_sentences, self.has_documents, self.usual_bonus = False, True, 0.0
        self.calibration: Calibration | None = None
        asked = {"task.head=spans": self.head == "spans", "task.crf=true": self.crf}
        asked |= {"task.boundaries=implied": self.boundaries == "implied"}
        if sum(asked.values()) > 1:
            raise ConfigError(f"{' and '.join(filter(asked.get, asked))} each find spans in their own way. Keep one.")
        if self.crf and self.objective == "vocabulary":
            raise ConfigError(
                "task.crf=true chooses among the labels, and task.objective=vocabulary does not. Drop one."
            )

    def bind(self, pretrained: Pretrained, extra_tokens: int) -> None:
        super().bind(pretrained, extra_tokens)
        self.encoder = WindowEncoder(pretrained.tokenizer, self.limit, self.overlap, pretrained.linker, self.context)

    # Data

    def fit(self, train: Sequence[Sentence], findings: Findings) -> None:
        super().fit(train, findings)
        if self.head == "spans" and not self.spelling.has_spans:
            raise DataError("task.head=spans needs tags that mark spans, and these do not. Use task.head=linear.")
        if self.earlier and (self.earlier.head == "spans") != (self.head == "spans"):
            raise ConfigError("init_from has another kind of head. Drop task.head, to go on with that one.")
        self.single_sentences = are_single_sentences(train, self.by_character)
        self.has_documents = any(own.words_before for own in train)
        if self.spelling.has_spans:
            self.span_stats = SpanStats.of(
                map(self.gold_spans, train), self.labels, self.earlier and self.earlier.span_stats
            )
            self.implied = self._implies_boundaries()
            if self.span_stats.count <= FEW_SPANS:
                own = few_span_bonus([sentence.tags for sentence in train], self.span_stats.count)
                self.usual_bonus = self.earlier.usual_bonus if self.earlier else own
        self.fit_prior(train, self.span_stats.count, by_word=self.head != "spans")
        if self.head == "label_words" and self.label_words != SEARCH:
            self.words = self._given_words()

    @property
    def _is_calibrated(self) -> bool:
        is_wanted = self.head == "label_words" and self.objective == "auto"
        return (
            is_wanted
            and architecture(self.pretrained.config).plain_decoder
            and (not self.earlier or bool(self.earlier.calibration))
        )

    def _implies_boundaries(self) -> bool:
        """With few spans, telling B from I halves each label's examples, and pays only if two of a type often touch."""
        if self.boundaries != "auto":
            return self.boundaries == "implied"
        is_free = self.head != "spans" and not self.crf and (self.head == "linear" or self._is_calibrated)
        is_few = (
            self.span_stats.count <= FEW_SPANS and self.span_stats.touches <= SELDOM_TOUCHING * self.span_stats.count
        )
        return is_free and is_few and (not self.earlier or self.earlier.implied)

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
        evidence = self.search_by if self.search_by != "auto" else "vocabulary" if self._is_calibrated else "both"
        choosers = ["B" + label[1:] if self.implied and label != OUTSIDE else label for label in self.labels]
        words = search(
            backbone,
            self.pretrained.tokenizer,
            train,
            choosers,
            outside=0 if self.spelling.has_spans else None,
            evidence=evidence,
            per_label=self.words_per_label or (VIRTUAL_WORDS if evidence == "vocabulary" else 1),
            kept=self.kept_words(),
        )
        return {label: words[own] for label, own in zip(self.labels, choosers, strict=True) if own in words}

    def calibrate(self, backbone: Backbone, train: Examples) -> None:
        super().calibrate(backbone, train)
        if self.words and self._is_calibrated:
            earlier = self.earlier and self.earlier.calibration
            spans = self.span_stats.count if self.spelling.has_spans else int(train.lengths.sum())
            self.calibration = fit_calibration(backbone, train, self.labels, self.words, spans, earlier)

    def state(self) -> dict[str, Any]:
        return super().state() | {
            "implied_boundaries": self.implied,
            "spans": asdict(self.span_stats),
            "span_bonus": self.usual_bonus,
            "single_sentences": self.single_sentences,
            "calibration": self.calibration and asdict(self.calibration),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.implied, self.span_stats = state.get("implied_boundaries", False), SpanStats(**state.get("spans", {}))
        self.single_sentences, self.usual_bonus = state.get("single_sentences", False), state.get("span_bonus", 0.0)
        self.calibration = Calibration(**state["calibration"]) if state.get("calibration") else None

    def inspect(self, records: Sequence[Sentence], findings: Findings) -> None:
        known = {*self.labels, *(BIO.spell("I", kind) for kind in self.types if self._has_inside(kind))}
        for sentence in records:
            for given, tags in zip(sentence.layers, self.gold(sentence), strict=True):
                spans = self.spelling.spans(tags) if self.spelling.has_spans else None
                labels = tags if spans is None else BIO.tags(spans, len(tags))
                for index, label in enumerate(() if known.issuperset(labels) else labels):
                    if label not in known:
                        note_unseen(findings, sentence.place_of(index), f"tag {given[index]}")
                if spans is None or (self.spelling == BIO and labels == given):
                    continue
                valid = self.spelling.tags(self.spelling.spans(given), len(given))
                if wrong := [index for index, tag in enumerate(given) if tag != valid[index]]:
                    message = f"Tags that break the {self.spelling.name} scheme are read as CoNLL's scorer reads them"
                    findings.add("repaired_tags", sentence.place_of(wrong[0]), message, len(wrong))

    @property
    def types(self) -> list[str]:
        return [label[2:] for label in self.labels if label[0] == "B" and self.spelling.has_spans]

    def _has_inside(self, kind: str) -> bool:
        return self.head == "spans" or kind in self.span_stats.joined

    def idle_keys(self) -> dict[str, str]:
        searches, spans = self.head == "label_words" and self.label_words == SEARCH, self.spelling.has_spans
        reasons = {
            "no label words are searched": ["search_by"] * (not searches),
            "task.head is spans": ["decoding", "boundaries"] * (self.head == "spans"),
            "the tags mark no spans": ["merge_types", "boundaries", "span_bonus", *["decoding"] * (not self.crf)]
            * (not spans),
            "no spans can join a task.lexicon": ["lexicon_adds_train"] * (not (self.names and spans)),
            "there is no task.lexicon": ["lexicon_input"] * (not self.names),
            "task.context is 0": ["dataset.columns.document", "passage_words"] * (not self.context),
            "task.head is not spans": ["dataset.columns.nested"] * (self.head != "spans"),
            "train has no -DOCSTART- lines, and no dataset.columns.document": ["context", "passage_words"]
            * (bool(self.context) and not self.has_documents),
        }
        return super().idle_keys() | {key: reason for reason, keys in reasons.items() for key in keys}

    def encode(self, records: Sequence[Sentence], findings: Findings) -> Iterator[Example]:
        index_of = {label: index for index, label in enumerate(self.labels)}
        label_words = [ids[0] for ids in (self.words or {}).values() if len(ids) == 1 and self.spelling.has_spans]
        label_words *= not self._is_calibrated  # only where O is the word's own token can the two clash
        splits = self.sentences == "split" or (self.sentences == "auto" and self.single_sentences)
        for number, sentence in enumerate(records):
            if number % ENCODE_BATCH == 0:
                self.encoder.learn(records[number : number + ENCODE_BATCH])
            labels = [index_of.get(label, -1) for label in self.model_labels(sentence)] or [-1] * len(sentence.tokens)
            cuts = sentence_starts(sentence, self.by_character) if splits and sentence.text else []
            examples = self.encoder.encode(sentence, labels, findings, self.by_character, cuts, self.fed_names)
            if self.head == "spans":
                examples = self._span_decoder.with_targets(
                    examples, self.gold_spans(sentence), findings, sentence.place
                )
            for example in examples:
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

    def collate(self, examples: Sequence[Example], batch_rng: BatchRng | None) -> Batch:
        tokens = Tokens.of(examples)
        positions = tokens.flat_positions([example["starts"] for example in examples])
        if batch_rng is None:
            return Batch({"tokens": tokens, "positions": positions})
        if self.head == "spans":
            targets = span_head.span_targets(examples, self._span_decoder.widest)
            return Batch({"tokens": tokens, "positions": positions} | targets, {"spans": len(positions)})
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
        inputs = {"tokens": tokens, "positions": positions, "labels": labels, "first": first}
        inputs |= {"lengths": [len(example["starts"]) for example in examples]} if self.crf else {}
        return Batch(inputs, dict.fromkeys(["tags", *["types"] * self._has_type_term], len(labels)))

    # Model

    @property
    def _has_type_term(self) -> bool:
        return self.implied and self.head == "linear"

    def term_weights(self) -> dict[str, float]:
        return {"tags": IMPLIED_TAG_WEIGHT} if self._has_type_term else {}

    def peak_rates(self, done: float) -> dict[str, float]:
        return super().peak_rates(done) | ({TRANSITIONS: TRANSITION_RATE} if self.crf else {})

    def output_names(self) -> list[str]:
        return span_head.output_names(self.types) if self.head == "spans" else self.labels

    def build(self, backbone: Backbone) -> TaskModel:
        if self.head == "spans":
            return span_head.SpanTagger(backbone)
        model: Tagger
        if self.words is None:
            model = LinearTagger(backbone, same_type(self.labels) if self.implied else None)
        elif self.calibration:
            model = CalibratedTagger(
                backbone, self.labels, self.words, self.calibration, train_rows=self.train_label_words
            )
        else:
            model = LabelWordTagger(
                backbone,
                [self.words.get(label) for label in self.labels],
                whole_vocabulary=self.objective == "vocabulary",
                train_rows=self.train_label_words,
                stand_in=self.pretrained.tokenizer.mask_token_id or self.encoder.unknown,
            )
        if self.crf:
            model.learn_transitions(len(self.labels))
        return model

    def carry(self, name: str, old: Tensor, new: Tensor) -> Tensor:
        if name == TRANSITIONS:
            old = F.pad(old, (0, len(new) - len(old)))
        return super().carry(name, old, new)

    def chance(self, train: Sequence[Sentence], batch_size: int) -> dict[str, float]:
        some = sample(train, size=BASELINE_SENTENCES, seed=0)
        counts = Counter(label for sentence in some for label in self.model_labels(sentence))
        if self.implied:
            counts = Counter(label[1:] for label in counts.elements())
        term = "types" if self._has_type_term else "tags"
        return {} if self.objective == "vocabulary" or self.head == "spans" else {term: entropy(counts.values())}

    # Prediction

    def split(self, examples: Sequence[Example], outputs: Any) -> Sequence[Item]:
        logits, *transitions = (x.float().cpu() for x in (outputs if self.crf else [outputs]))
        parts = logits.split([len(example["starts"]) for example in examples])
        return [Item(part.numpy(), *(x.numpy() for x in transitions)) for part in parts]

    @cached_property
    def _tag_decoder(self) -> TagDecoder:
        words = self.words or {}
        return TagDecoder(
            self.labels,
            has_spans=self.spelling.has_spans,
            search=self.decoding == "viterbi",
            implied=self.implied,
            shared={label[2:] for label in words if label[0] == "B" and words[label] == words.get("I" + label[1:])},
            joined=self.span_stats.joined,
            merging=self.types if self.spelling.name == "IO" else (),
            bonus=self._bonus * self.spelling.has_spans,
        )

    @property
    def _bonus(self) -> float:
        return self.usual_bonus if self.span_bonus == "auto" else self.span_bonus

    @cached_property
    def _span_decoder(self) -> span_head.SpanDecoder:
        widest = min(max(span_head.LEAST_WIDTH, self.span_stats.longest), self.encoder.room)
        return span_head.SpanDecoder(self.types, widest, self.span_stats.overlap, self._bonus)

    def decode(self, record: Sentence, outputs: Sequence[Item]) -> Prediction:
        if self.head == "spans":
            return self.row_of(record, self._span_decoder.spans(outputs))
        outputs = self.with_prior(record, outputs)
        if self.spelling.has_spans:
            return self.row_of(record, self._tag_decoder.spans(outputs, self.spelling))
        tags, chances = self._tag_decoder.tags(outputs)
        return {"tokens": record.tokens, "tags": tags, "confidence": chances.round(4).tolist()}

    def doubt(self, record: Sentence, outputs: Sequence[Item]) -> Doubt:
        """By the word whose tag is believed least, or the span."""
        if self.head == "spans":
            belief = self._span_decoder.least_belief(outputs, self.gold_spans(record))
        else:
            belief = self._tag_decoder.least_belief(self.with_prior(record, outputs), self.model_labels(record))
        text = record.spelled_out(self.by_character)[0]
        return Doubt(text, self.gold(record)[0], self.decode(record, outputs)["tags"], round(float(1 - belief), 6))
