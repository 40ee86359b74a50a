"""The part of tagging that no head changes: reading sentences, their tags in the user's scheme, and their scores."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Literal, Self

from pydantic import NonNegativeInt

from nlpexp.data.findings import Findings
from nlpexp.data.formats.layers import NESTED
from nlpexp.data.formats.tools.marked import Marked, Stretch
from nlpexp.data.lexicon import Entities, Lexicon
from nlpexp.data.rows import EmptyLists, Row
from nlpexp.data.spans import SpanReader, SpanRules
from nlpexp.data.splits import sample
from nlpexp.errors import DataError
from nlpexp.tasks.base import by_fold
from nlpexp.tasks.label_task import LabelTask
from nlpexp.tasks.shapes import Baseline, Prediction, Review, Scores
from nlpexp.tasks.tagging import baselines, layouts
from nlpexp.tasks.tagging.cutting import Aligned, Cut, CutName, Cutter, aligned, has_raw_text
from nlpexp.tasks.tagging.documents import passages, with_neighbours
from nlpexp.tasks.tagging.heads.base import TaggerHead
from nlpexp.tasks.tagging.records import CUT_FROM, FIELDS, Sentence, given_layers, read_sentence, segment, words_around
from nlpexp.tasks.tagging.schemes import BIO, OUTSIDE, Scheme, SchemeName, TagSet
from nlpexp.tasks.tagging.scoring import Mentions, review_tags, score_layers
from nlpexp.tasks.tagging.spans import Span, in_words
from nlpexp.tasks.tagging.unlabelled.teaching import require_word_tags

BASELINE_SENTENCES = 100_000


def _layers(row: Prediction) -> list[list[str]]:
    return [row["tags"], *row.get(NESTED, ())]


@dataclass(kw_only=True)
class TaggedCorpus(LabelTask[Sentence, TaggerHead]):
    fields = FIELDS

    scheme: SchemeName = "auto"
    cut: Literal["auto"] | CutName = "auto"
    """The units that get a tag."""
    tag_names: list[str] | None = None
    merge_types: str | None = None
    empty_lists: EmptyLists = "auto"
    """Of spans. `auto` takes a long run of them at a file's end for texts that nobody has opened."""
    context: NonNegativeInt = 0
    """Tokens of the same document that are read on each side of a sentence."""
    passage_words: NonNegativeInt = 0
    """With `context`, neighbouring sentences of up to so many words are one training example."""
    lexicon_adds_train: bool = True
    """Train's own entities join `lexicon`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.tagset, self.keeps_nested = TagSet(), not self.output_head.tags_words
        self.cutter = Cutter(Cut(), self.tagset, None)
        self.has_documents = True
        self.seen: Mentions | None = None
        self._seen_in_fold: Callable[[Sentence], Mentions] | None = None

    # Reading

    def tidy(self, rows: Iterable[Row], rules: SpanRules, findings: Findings) -> Iterable[Row]:
        options: dict[str, Any] = {"may_overlap": self.keeps_nested, "empty_lists": self.empty_lists}
        rows = SpanReader(rules, findings, text="text", cell="tags", **options).read(rows)
        return with_neighbours(rows, self.context, self.tagset.by_character) if self.context else rows

    def read(self, row: Row, id: str | int, findings: Findings) -> Sentence:
        sentence = read_sentence(row, id, by_character=self.tagset.by_character, tag_names=self.tag_names)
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
        row = {"id": record.id, "tokens": record.tokens, "tags": record.tags} | record.extras()
        return row if self.cutter.words_of(record) == record.tokens else row | {CUT_FROM: record.text}

    def content_of(self, record: Sentence) -> tuple[Any, Any]:
        words = record.tokens if record.text is None else segment(record.text, by_character=False)
        edges = [] if words == record.tokens else [record.tokens]  # of the spans, and so a part of the answer
        return [words], [record.tags, *record.nested, *edges]

    def stratum(self, record: Sentence) -> Hashable:
        return max((tag for tag in record.tags if tag != OUTSIDE), default=OUTSIDE)

    def labels_in(self, record: Sentence) -> set[str]:
        return {re.sub(r"^[BIESMLU][-_]", "", tag) for tags in record.layers for tag in tags} - {OUTSIDE}

    def counted_in(self, record: Sentence) -> list[str]:
        return [span.type for span in layouts.spans_of(self.tagset.scheme, record.layers)]

    def portray(self, record: Sentence) -> str:
        spans = layouts.spans_of(self.tagset.scheme, record.layers)
        return layouts.bracketed(record.tokens, spans, "" if self.tagset.by_character else " ")

    # Tags

    def fit(self, train: Sequence[Sentence], findings: Findings) -> None:
        earlier, place = self.earlier, train[0].place
        self.tagset = tagset = TagSet.of(train, self.setting("scheme"), self.merge_types)
        if earlier and earlier.tagset.has_spans != tagset.has_spans:
            raise DataError("Of these tags and those of init_from, only one side marks spans. Check task.scheme.")
        self.cutter = self.cutter_for(self.setting("cut"), train, tagset)
        labels = tags = sorted({tag for sentence in train for layer in sentence.layers for tag in layer})
        if tagset.has_spans:
            spans = (span for sentence in train for span in tagset.gold_spans(sentence))
            inside = {BIO.spell(mark, kind) for kind, start, end in spans for mark in "BI"[: end - start]}
            views = (view for sentence in train if (view := self.cutter.view(sentence)) is not sentence)
            cut = (span for view in views for span in tagset.gold_spans(view))
            inside |= {BIO.spell("I", kind) for kind, start, end in cut if end - start > 1}
            labels = [OUTSIDE, *sorted(inside)]
        if self.teacher:
            labels = self._with_taught(labels, findings, place)
        self.labels = self.after_earlier(labels, findings, place)
        self.tags = sorted({*tags, *(earlier.tags if earlier else ())})
        if len(self.labels) < 2:
            raise DataError(
                f"Every training word is tagged {self.tags[0]}. Check dataset.columns.tags and dataset.limit."
            )
        self.seen = self._mentions(train)
        self.has_documents = any(sentence.words_before for sentence in train)
        if all(tag.isdecimal() for tag in self.tags):
            message = (
                "The tags are numbers, so spans cannot be read or scored; name them with task.tag_names=[O,B-X,...]"
            )
            findings.add("numeric_tags", place, message)
        self.fit_lexicon(self.entities_to_add(train), findings)
        if tagset.has_spans:
            self._measure_coverage(train, findings)

    def _with_taught(self, labels: list[str], findings: Findings, place: str) -> list[str]:
        """A teacher's spans of any type may be longer than train's."""
        require_word_tags(self)
        if not self.tagset.has_spans:
            return [*labels, *self.lacking_in_train(labels, self.teacher.labels, findings, place)]
        own, taught = ({label[2:] for label in side if label != OUTSIDE} for side in (labels, self.teacher.labels))
        self.lacking_in_train(own, sorted(taught), findings, place)
        return [OUTSIDE, *sorted(BIO.spell(mark, kind) for kind in taught for mark in "BI")]

    def _mentions(self, train: Sequence[Sentence]) -> Mentions:
        before = self.earlier.seen.checksums if self.earlier and self.earlier.seen else frozenset()
        rows = train if self.tagset.has_spans else ()
        own = Mentions.of(row.tokens[span.start : span.end] for row in rows for span in self.tagset.gold_spans(row))
        return Mentions(own.checksums | before)

    def entities_to_add(self, train: Sequence[Sentence]) -> Entities:
        """To the lexicon."""
        adds = self.lexicon_adds_train and self.tagset.has_spans and self.setting("lexicon")
        return map(self.tagset.entities, self.regrouped(train)) if adds else ()

    def cutter_for(self, name: CutName, train: Sequence[Sentence], tagset: TagSet) -> Cutter:
        cut = Cut(name, has_raw_text(train)) if tagset.has_spans and not tagset.by_character else Cut()
        if self.earlier and self.earlier.cutter.cut.name == cut.name:
            cut = replace(cut, knows_spaces=self.earlier.cutter.cut.knows_spaces)
        return Cutter(cut, tagset, self.pretrained.tokenizer)

    def _measure_coverage(self, train: Sequence[Sentence], findings: Findings) -> None:
        names, linker = self.lexicon_use.names, self.pretrained.linker
        finders: dict[str, Any] = {"lexicon": names and names.listed and Lexicon(listed=names.listed).find}
        for source, find in (finders | {"graph": linker and linker.link}).items():
            if find:
                entities = (name for sentence in train for _, name in self.tagset.entities(sentence)[1])
                covered = (any(match[:2] == (0, len(name)) for match in find(name)) for name in entities)
                self.lexicon_use.cover(source, "entities", covered, findings, str(self.lexicon))

    @property
    def types(self) -> list[str]:
        return [label[2:] for label in self.labels if label[0] == "B" and self.tagset.has_spans]

    def regrouped(self, train: Sequence[Sentence]) -> Sequence[Sentence]:
        return list(passages(train, self.passage_words, self.tagset.scheme)) if self.passage_words else train

    def state(self) -> dict[str, Any]:
        state = {"scheme": asdict(self.tagset.scheme), "tags": self.tags, "by_character": self.tagset.by_character}
        return (
            super().state()
            | state
            | {"cut": asdict(self.cutter.cut), "seen_entities": self.seen and self.seen.packed()}
        )

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.tagset = TagSet(Scheme(**state["scheme"]), self.merge_types, state["by_character"])
        self.cutter = Cutter(Cut.from_state(state), self.tagset, self.pretrained.tokenizer)
        self.tags = state["tags"]
        self.seen = Mentions.unpacked(state["seen_entities"]) if state.get("seen_entities") else None

    # The data report

    def inspect(self, records: Sequence[Sentence], findings: Findings) -> None:
        known = {*self.labels, *(BIO.spell("I", kind) for kind in self.types if self.output_head.can_continue(kind))}
        for sentence in records:
            self.tagset.inspect(sentence, known, findings)
            for text in self.cutter.out_of_reach(sentence):
                message = (
                    f"Spans cross a line end or end inside one of the {self.cutter.cut.name} of task.cut, so they "
                    "can only be scored as a miss"
                )
                findings.add("spans_out_of_reach", sentence.place, message, example=f"{text!r:.40}")

    def idle_keys(self) -> dict[str, str]:
        idle = super().idle_keys()
        if not self.tagset.has_spans:
            idle |= dict.fromkeys(["merge_types", "cut"], "the tags mark no spans")
        elif self.tagset.by_character:
            idle["cut"] = "train's words are single characters"
        if not (self.lexicon_use.names and self.tagset.has_spans):
            idle["lexicon_adds_train"] = "no spans can join a task.lexicon"
        if not self.context:
            idle |= dict.fromkeys(["dataset.columns.document", "passage_words"], "task.context is 0")
        elif not self.has_documents:
            reason = "train has no -DOCSTART- lines, and no dataset.columns.document"
            idle |= dict.fromkeys(["context", "passage_words"], reason)
        return idle

    def describe(self) -> dict[str, Any]:
        return {"labels": self.tags, "scheme": self.tagset.scheme.name} | super().describe()

    # Predictions

    def row_of(self, record: Sentence, view: Sentence, spans: dict[Span, float]) -> Prediction:
        """From the spans that were found in its view, each with its confidence. Words that were given stay whole."""
        text, words = record.written(self.tagset.by_character), (record if record.text is None else view).tokens
        if words != view.tokens:
            spans = in_words(spans, text, view.tokens, words)
        return layouts.span_row(self.tagset.scheme, text, words, spans, nested=self.keeps_nested)

    def aligned(self, record: Sentence, row: Prediction) -> Aligned:
        return aligned(self.tagset, record, row.get("tokens", record.tokens), _layers(row))

    def marked(self, record: Sentence, prediction: Prediction) -> Marked:
        record = replace(record, tokens=prediction["tokens"])
        text, starts = record.spelled_out(self.tagset.by_character)
        spans = [
            Stretch(starts[first], starts[stop - 1] + len(record.tokens[stop - 1]), kind)
            for kind, first, stop in layouts.spans_of(self.tagset.scheme, _layers(prediction))
        ]
        confidences = prediction.get("confidence") or [
            entity["confidence"] for entity in prediction.get("entities", ())
        ]
        return Marked(record.id, text, spans=spans, score=min(confidences, default=None))

    def layouts(self) -> dict[str, Callable[[Sequence[Sentence], Sequence[Prediction]], str]]:
        return {"conll": lambda _, rows: layouts.conll(self.tagset.scheme, rows, nested=self.keeps_nested)}

    def score(self, records: Sequence[Sentence], predictions: Sequence[Prediction]) -> Scores:
        tokens, gold, found = zip(*map(self.aligned, records, predictions), strict=True)
        seen = [self.seen] * len(records) if self.seen else []
        if self._seen_in_fold:
            seen = list(map(self._seen_in_fold, records))
        return score_layers(self.tagset.scheme, gold, found, tokens, seen)

    def cross_fitted(self, folds: Sequence[tuple[Sequence[Sentence], Sequence[Sentence]]]) -> Self:
        other = super().cross_fitted(folds)
        other._seen_in_fold = by_fold(folds, self._mentions)
        return other

    def review(self, records: Sequence[Sentence], predictions: Sequence[Prediction], metric: str) -> Iterator[Review]:
        for record, row in zip(records, predictions, strict=True):
            tokens, gold, found = self.aligned(record, row)
            text, starts = replace(record, tokens=tokens).spelled_out(self.tagset.by_character)
            words = [text[start:stop] for start, stop in pairwise([*starts, len(text)])]
            yield review_tags(self.tagset.scheme, words, gold, found, metric)

    def baselines(self, train: Sequence[Sentence]) -> dict[str, Baseline]:
        cutter, views = self.cutter, map(self.cutter.view, sample(train, size=BASELINE_SENTENCES, seed=0))
        tagged = [(view.tokens, self.tagset.gold(view)[0]) for view in views]
        if not self.tagset.has_spans:
            taggers = {"commonest_tag": baselines.commonest_tags(tagged)}
        else:
            taggers = {"dictionary": baselines.dictionary(tagged, self.tagset.scheme)}
            if (names := self.lexicon_use.names) and names.listed:
                listed = [
                    [tuple(cutter.units(segment(name, self.tagset.by_character))) for name in some]
                    for some in names.listed.values()
                ]
                taggers["dictionary_with_lexicon"] = baselines.dictionary(tagged, self.tagset.scheme, listed)

        def row(tag: baselines.Tagger, record: Sentence) -> Prediction:
            tags = tag((view := cutter.view(record)).tokens)
            if not self.tagset.has_spans:
                return {"tokens": view.tokens, "tags": tags}
            return self.row_of(record, view, dict.fromkeys(self.tagset.scheme.spans(tags), 1.0))

        def rows(tag: baselines.Tagger, records: Sequence[Sentence], _predictions: Any) -> list[Prediction]:
            return [row(tag, record) for record in records]

        return {name: Baseline(partial(rows, tag)) for name, tag in taggers.items()}

    def definition(self, metric: str) -> str:
        return "all types as one" if self.merge_types and self.tagset.has_spans else ""

    def metrics(self) -> dict[str, bool]:
        return dict.fromkeys(["f1", "precision", "recall", "accuracy"] if self.tagset.has_spans else ["accuracy"], True)

    def metric_inputs(
        self, records: Sequence[Sentence], predictions: Sequence[Prediction]
    ) -> tuple[list[Any], list[Any]]:
        pairs = list(map(self.aligned, records, predictions))
        return [pair.found[0] for pair in pairs], [pair.gold[0] for pair in pairs]
