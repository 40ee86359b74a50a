"""The part of tagging that no head changes: reading sentences, their tags in the user's scheme, and their scores."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from pydantic import NonNegativeInt

from nlpexp.data.findings import Findings
from nlpexp.data.formats.layers import NESTED
from nlpexp.data.formats.tools.marked import Marked, Stretch
from nlpexp.data.lexicon import Lexicon
from nlpexp.data.rows import Row
from nlpexp.data.spans import SpanReader, SpanRules
from nlpexp.data.splits import sample
from nlpexp.errors import DataError
from nlpexp.tasks.lexicon import LexiconTask
from nlpexp.tasks.shapes import Baseline, Prediction, Review, Scores
from nlpexp.tasks.tagging import baselines, layouts, schemes
from nlpexp.tasks.tagging.documents import passages, with_neighbours
from nlpexp.tasks.tagging.records import FIELDS, Sentence, given_layers, read_sentence, segment, words_around
from nlpexp.tasks.tagging.schemes import BIO, OUTSIDE, Scheme, SchemeName, Span
from nlpexp.tasks.tagging.scoring import Mentions, review_tags, score_layers, spans_in
from nlpexp.tasks.tagging.spans import in_layers

BASELINE_SENTENCES = 100_000


def _layers(row: Prediction) -> list[list[str]]:
    return [row["tags"], *row.get(NESTED, ())]


@dataclass(kw_only=True)
class TaggedCorpus(LexiconTask[Sentence]):
    fields = FIELDS

    scheme: SchemeName = "auto"
    tag_names: list[str] | None = None
    merge_types: str | None = None
    context: NonNegativeInt = 0
    """Tokens of the same document that are read on each side of a sentence."""
    passage_words: NonNegativeInt = 0
    """With `context`, neighbouring sentences of up to so many words are one training example."""
    lexicon_adds_train: bool = True
    """Train's own entities join `lexicon`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.by_character = self.keeps_nested = False
        self.seen: Mentions | None = None

    # Reading

    def tidy(self, rows: Iterable[Row], rules: SpanRules, findings: Findings) -> Iterable[Row]:
        rows = SpanReader(rules, findings, text="text", cell="tags", may_overlap=self.keeps_nested).read(rows)
        return with_neighbours(rows, self.context, self.by_character) if self.context else rows

    def read(self, row: Row, id: str | int, findings: Findings) -> Sentence:
        sentence = read_sentence(row, id, by_character=self.by_character, tag_names=self.tag_names)
        if self.context:
            sentence.words_before, sentence.words_after = words_around(row)
        if row.values.get(NESTED) and sentence.tags and (layers := given_layers(row, sentence, self.tag_names)):
            if self.keeps_nested:
                sentence.nested = sentence.nested or layers
            else:
                findings.add(
                    "nested_spans", sentence.place, "Nested spans are left out; task.head=spans learns them too"
                )
        return sentence

    def shorthand(self, value: Any) -> dict[str, Any]:
        return {"text" if isinstance(value, str) else "tokens": value}

    def as_row(self, record: Sentence) -> dict[str, Any]:
        return {"id": record.id, "tokens": record.tokens, "tags": record.tags} | record.extras()

    def content_of(self, record: Sentence) -> tuple[Any, Any]:
        return [record.tokens], [record.tags, *record.nested]

    def stratum(self, record: Sentence) -> Hashable:
        return max((tag for tag in record.tags if tag != OUTSIDE), default=OUTSIDE)

    def labels_in(self, record: Sentence) -> set[str]:
        return {re.sub(r"^[BIESMLU][-_]", "", tag) for tags in record.layers for tag in tags} - {OUTSIDE}

    def counted_in(self, record: Sentence) -> list[str]:
        return [span.type for span in layouts.spans_of(self.spelling, record.layers)]

    def portray(self, record: Sentence) -> str:
        spans = layouts.spans_of(self.spelling, record.layers)
        return layouts.bracketed(record.tokens, spans, "" if self.by_character else " ")

    # Tags

    def fit(self, train: Sequence[Sentence], findings: Findings) -> None:
        self.spelling = schemes.detect(train, self.scheme)
        self.tags = sorted({tag for sentence in train for tags in sentence.layers for tag in tags})
        labels, mentions = set[str](), list[list[str]]()
        for sentence in train if self.spelling.has_spans else ():
            for kind, start, end in self.gold_spans(sentence):
                labels.update(BIO.spell(mark, kind) for mark in "BI"[: end - start])
                mentions.append(sentence.tokens[start:end])
        self.labels = [OUTSIDE, *sorted(labels)] if self.spelling.has_spans else self.tags
        if self.earlier and self.earlier.spelling.has_spans != self.spelling.has_spans:
            raise DataError("Of these tags and those of init_from, only one side marks spans. Check task.scheme.")
        self.labels = self.after_earlier(self.labels, findings, train[0].place)
        self.tags = sorted({*self.tags, *(self.earlier.tags if self.earlier else ())})
        if len(self.labels) < 2:
            raise DataError(
                f"Every training word is tagged {self.tags[0]}. Check dataset.columns.tags and dataset.limit."
            )
        before = self.earlier.seen.checksums if self.earlier and self.earlier.seen else frozenset()
        self.seen = Mentions(Mentions.of(mentions).checksums | before)
        lengths = Counter(len(word) == 1 for sentence in train for word in sentence.tokens)
        self.by_character = lengths[True] > 0.99 * lengths.total()
        if all(tag.isdecimal() for tag in self.tags):
            message = (
                "The tags are numbers, so spans cannot be read or scored; name them with task.tag_names=[O,B-X,...]"
            )
            findings.add("numeric_tags", train[0].place, message)
        self._fit_names(train, findings)

    def _entities(self, sentence: Sentence) -> tuple[str, list[tuple[str, str]]]:
        """Its text, and the type and the text of each span."""
        text, starts = sentence.spelled_out(self.by_character)
        return text, [
            (kind, text[starts[first] : starts[stop - 1] + len(sentence.tokens[stop - 1])])
            for kind, first, stop in self.gold_spans(sentence)
        ]

    def _fit_names(self, train: Sequence[Sentence], findings: Findings) -> None:
        adds = self.wants_lexicon and self.lexicon_adds_train and self.spelling.has_spans
        self.fit_lexicon(map(self._entities, self.regrouped(train) if adds else ()), findings)
        lists: dict[str, Any] = {"lexicon": self.names and self.names.listed and Lexicon(listed=self.names.listed).find}
        lists["graph"] = self.pretrained.linker and self.pretrained.linker.link
        for name, find in lists.items():
            if find and self.spelling.has_spans:
                entities = (own for sentence in train for _, own in self._entities(sentence)[1])
                covered = (any(match[:2] == (0, len(own)) for match in find(own)) for own in entities)
                self.cover(name, "entities", covered, findings)

    def regrouped(self, train: Sequence[Sentence]) -> Sequence[Sentence]:
        return list(passages(train, self.passage_words, self.spelling)) if self.passage_words else train

    def gold(self, sentence: Sentence) -> list[list[str]]:
        """Its layers of tags, as they are scored."""
        self.spelling.require_readable(sentence)
        if self.merge_types is None or not self.spelling.has_spans:
            return sentence.layers
        merged = (
            [own._replace(type=self.merge_types) for own in self.spelling.spans(tags)] for tags in sentence.layers
        )
        return [self.spelling.tags(spans, len(sentence.tags)) for spans in merged]

    def gold_spans(self, sentence: Sentence) -> list[Span]:
        return spans_in(self.spelling, self.gold(sentence))

    def model_labels(self, sentence: Sentence) -> list[str]:
        """Of the outer layer."""
        if not self.spelling.has_spans:
            return sentence.tags
        return BIO.tags(self.spelling.spans(self.gold(sentence)[0]), len(sentence.tags))

    def state(self) -> dict[str, Any]:
        own = {"scheme": asdict(self.spelling), "tags": self.tags, "by_character": self.by_character}
        return super().state() | own | {"seen_entities": self.seen and self.seen.packed()}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.spelling, self.tags, self.by_character = Scheme(**state["scheme"]), state["tags"], state["by_character"]
        self.seen = Mentions.unpacked(state["seen_entities"]) if state.get("seen_entities") else None

    def describe(self) -> dict[str, Any]:
        return {"labels": self.tags, "scheme": self.spelling.name} | super().describe()

    # Predictions

    def row_of(self, record: Sentence, spans: dict[Span, float]) -> Prediction:
        """From the spans that were found, each with its confidence."""
        tags, *nested = (self.spelling.tags(layer, len(record.tokens)) for layer in in_layers(spans))
        text, starts = record.spelled_out(self.by_character)
        entities = []
        for span in sorted(spans, key=lambda span: (span.start, -span.end)):
            start, end = starts[span.start], starts[span.end - 1] + len(record.tokens[span.end - 1])
            entity = {"type": span.type, "text": text[start:end], "start": start, "end": end, "words": list(span[1:])}
            entities.append(entity | {"confidence": round(spans[span], 4)})
        row = {"text": text, "tokens": record.tokens, "tags": tags, "entities": entities}
        return row | {NESTED: nested} if self.keeps_nested else row

    def marked(self, record: Sentence, prediction: Prediction) -> Marked:
        text, starts = record.spelled_out(self.by_character)
        spans = [
            Stretch(starts[first], starts[stop - 1] + len(record.tokens[stop - 1]), kind)
            for kind, first, stop in layouts.spans_of(self.spelling, _layers(prediction))
        ]
        confidences = prediction.get("confidence") or [
            entity["confidence"] for entity in prediction.get("entities", ())
        ]
        return Marked(record.id, text, spans=spans, score=min(confidences, default=None))

    def layouts(self) -> dict[str, Callable[[Sequence[Sentence], Sequence[Prediction]], str]]:
        return {"conll": lambda _, rows: layouts.conll(self.spelling, rows, nested=self.keeps_nested)}

    def score(self, records: Sequence[Sentence], predictions: Sequence[Prediction]) -> Scores:
        sides = [self.gold(record) for record in records], [_layers(row) for row in predictions]
        return score_layers(self.spelling, *sides, [record.tokens for record in records], self.seen)

    def review(self, records: Sequence[Sentence], predictions: Sequence[Prediction], metric: str) -> Iterator[Review]:
        joint = "" if self.by_character else " "
        for record, row in zip(records, predictions, strict=True):
            yield review_tags(self.spelling, record.tokens, self.gold(record), _layers(row), metric, joint)

    def baselines(self, train: Sequence[Sentence]) -> dict[str, Baseline]:
        tagged = [(own.tokens, self.gold(own)[0]) for own in sample(train, size=BASELINE_SENTENCES, seed=0)]
        spans = self.spelling.has_spans
        if not spans:
            taggers = {"commonest_tag": baselines.commonest_tags(tagged)}
        else:
            taggers = {"dictionary": baselines.dictionary(tagged, self.spelling)}
            if self.names and self.names.listed:
                listed = [[tuple(segment(n, self.by_character)) for n in own] for own in self.names.listed.values()]
                taggers["dictionary_with_lexicon"] = baselines.dictionary(tagged, self.spelling, listed)

        def rows(tag: baselines.Tagger, records: Sequence[Sentence], _own: Any) -> list[Prediction]:
            return [{"tags": tag(record.tokens)} for record in records]

        return {name: Baseline(partial(rows, tag)) for name, tag in taggers.items()}

    def definition(self, metric: str) -> str:
        return "all types as one" * bool(self.merge_types and self.spelling.has_spans)

    def metrics(self) -> dict[str, bool]:
        return dict.fromkeys(
            ["f1", "precision", "recall", "accuracy"] if self.spelling.has_spans else ["accuracy"], True
        )

    def metric_inputs(
        self, records: Sequence[Sentence], predictions: Sequence[Prediction]
    ) -> tuple[list[Any], list[Any]]:
        return [row["tags"] for row in predictions], [self.gold(record)[0] for record in records]
