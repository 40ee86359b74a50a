"""Tagging schemes. Whatever the user's scheme, the model sees BIO; predictions are spelt the user's way again."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from nlpexp.data.findings import Findings
from nlpexp.errors import DataError
from nlpexp.tasks.shapes import note_unseen
from nlpexp.tasks.tagging.records import Sentence
from nlpexp.tasks.tagging.spans import Span

SchemeName = Literal["auto", "BIO", "IOB1", "IO", "BIOES", "BMES", "BILOU", "plain"]

OUTSIDE = "O"
ALL_CHARACTERS = 0.99  # of train's words are single characters, where raw text is cut into those

# The marks of a span's first word, inner words and last word, and of a span of one word.
_MARKS = {"BIO": "BIIB", "IOB1": "IIII", "IO": "IIII", "BIOES": "BIES", "BMES": "BMES", "BILOU": "BILU"}
_MARK_FIRST = re.compile(r"(?P<mark>[BIMESLUT])(?:(?P<joint>[-_])(?P<type>.+))?")
_MARK_LAST = re.compile(r"(?P<type>.+)(?P<joint>[-_])(?P<mark>[BIMESLU])")


@lru_cache(4096)
def _parse(tag: str, mark_last: bool) -> tuple[str, str] | None:
    match = (_MARK_LAST if mark_last else _MARK_FIRST).fullmatch(tag)
    return (match["mark"], match["type"] or "") if match else None


@dataclass(frozen=True)
class Scheme:
    name: str
    joint: str = "-"
    mark_last: bool = False  # PER-B
    io_mark: str = "I"  # IO is written I-PER, T-PER or just PER

    @property
    def has_spans(self) -> bool:
        return self.name != "plain"

    def parse(self, tag: str) -> tuple[str, str] | None:
        """(mark, type), or None if the tag is not of this form."""
        if tag == OUTSIDE:
            return OUTSIDE, ""
        return _parse(tag, self.mark_last) if self.io_mark else ("I", tag)

    def spans(self, tags: Sequence[str]) -> list[Span]:
        """Reads leniently, as CoNLL's scorer does: an inner mark with nothing to continue opens a span."""
        spans: list[Span] = []
        is_open = False
        for index, tag in enumerate(tags):
            if tag == OUTSIDE:
                is_open = False
                continue
            mark, kind = self.parse(tag) or (OUTSIDE, "")
            if is_open and mark in "IMELT" and spans[-1].type == kind:
                spans[-1] = spans[-1]._replace(end=index + 1)
            elif mark != OUTSIDE:
                spans.append(Span(kind, index, index + 1))
            is_open = mark in "BIMT"
        return spans

    def tags(self, spans: Iterable[Span], length: int) -> list[str]:
        tags, previous = [OUTSIDE] * length, None
        first, inner, last, single = [self.io_mark] * 4 if self.name == "IO" else list(_MARKS[self.name])
        for span in spans:
            size = span.end - span.start
            marks = [single] if size == 1 else [first, *[inner] * (size - 2), last]
            if self.name == "IOB1" and previous and (previous.type, previous.end) == (span.type, span.start):
                marks[0] = "B"
            tags[span.start : span.end] = [self.spell(mark, span.type) for mark in marks]
            previous = span
        return tags

    def spell(self, mark: str, kind: str) -> str:
        parts = (kind, mark) if self.mark_last else (mark, kind)
        return self.joint.join(part for part in parts if part)

    def require_readable(self, sentence: Sentence) -> None:
        if not self.has_spans:
            return
        for tags in sentence.layers:
            if unreadable := [tag for tag in set(tags) if self.parse(tag) is None]:
                tag = min(unreadable, key=tags.index)
                raise DataError(
                    f"{sentence.place_of(tags.index(tag))}: the tag '{tag}' is not O or of the form "
                    f"{self.spell('B', 'TYPE')}, as the others are. "
                    "Mend it, or set task.scheme=plain if the tags do not mark spans."
                )


BIO = Scheme("BIO")


def spans_in(scheme: Scheme, layers: Sequence[list[str]]) -> list[Span]:
    if len(layers) == 1:
        return scheme.spans(layers[0])
    return list(dict.fromkeys(span for tags in layers for span in scheme.spans(tags)))


def detect(sentences: Sequence[Sentence], wanted: SchemeName) -> Scheme:
    """Find the scheme and spelling of the training tags, or only the spelling if `wanted` names the scheme."""
    counts = Counter(tag for sentence in sentences for tag in sentence.tags)
    outside = counts.pop(OUTSIDE, 0)
    if wanted == "plain":
        return Scheme("plain")
    for pattern in (_MARK_FIRST, _MARK_LAST):
        matches = [(match, count) for tag, count in counts.most_common() if (match := pattern.fullmatch(tag))]
        if 2 * sum(count for _, count in matches) <= counts.total():
            continue
        marks = {match["mark"] for match, _ in matches}
        joint = next((match["joint"] for match, _ in matches if match["joint"]), "-")
        spelling = Scheme("BIO", joint, pattern is _MARK_LAST, "T" if "T" in marks else "I")
        name = _name(marks, spelling, sentences) if wanted == "auto" else wanted
        return Scheme(name, joint, spelling.mark_last, spelling.io_mark)
    # Bare types among a majority of O mark spans. In a tag set such as parts of speech, O would be one tag of many.
    if wanted == "IO" or (wanted == "auto" and outside > counts.total()):
        return Scheme("IO", io_mark="")
    if wanted != "auto":
        found = ", ".join(tag for tag, _ in counts.most_common(4))
        raise DataError(f"task.scheme={wanted}, but the training tags look like {found}. Use task.scheme=auto.")
    return Scheme("plain")


def _name(marks: set[str], spelling: Scheme, sentences: Sequence[Sentence]) -> str:
    for name, telling in (("BMES", "M"), ("BILOU", "LU"), ("BIOES", "ES")):
        if marks & set(telling):
            return name
    if "B" not in marks:
        return "IO"
    # IOB1 writes B only between touching spans of one type. BIO with a few stray I tags opens most spans with B.
    opened_by: Counter[str] = Counter()
    for sentence in sentences:
        previous = None
        for span in spelling.spans(sentence.tags):
            if not previous or (previous.type, previous.end) != (span.type, span.start):
                opened_by[(spelling.parse(sentence.tags[span.start]) or "I")[0]] += 1
            previous = span
    return "IOB1" if opened_by["I"] > 9 * opened_by["B"] else "BIO"


@dataclass(frozen=True)
class TagSet:
    """How a corpus is tagged, and so what each of its sentences says."""

    scheme: Scheme = BIO
    merged_type: str | None = None
    by_character: bool = False

    @classmethod
    def of(cls, train: Sequence[Sentence], scheme: SchemeName, merged_type: str | None) -> "TagSet":
        lengths = Counter(len(word) == 1 for sentence in train for word in sentence.tokens)
        return cls(detect(train, scheme), merged_type, lengths[True] > ALL_CHARACTERS * lengths.total())

    @property
    def has_spans(self) -> bool:
        return self.scheme.has_spans

    def gold(self, sentence: Sentence) -> list[list[str]]:
        """Its layers of tags, as they are scored."""
        self.scheme.require_readable(sentence)
        if self.merged_type is None or not self.has_spans:
            return sentence.layers
        merged = (
            [span._replace(type=self.merged_type) for span in self.scheme.spans(tags)] for tags in sentence.layers
        )
        return [self.scheme.tags(spans, len(sentence.tags)) for spans in merged]

    def gold_spans(self, sentence: Sentence) -> list[Span]:
        return spans_in(self.scheme, self.gold(sentence))

    def model_labels(self, sentence: Sentence) -> list[str]:
        """Of the outer layer."""
        if not self.has_spans:
            return sentence.tags
        return BIO.tags(self.scheme.spans(self.gold(sentence)[0]), len(sentence.tags))

    def entities(self, sentence: Sentence) -> tuple[str, list[tuple[str, str]]]:
        """Its text, and the type and the text of each span."""
        text, starts = sentence.spelled_out(self.by_character)
        return text, [
            (kind, text[starts[first] : starts[stop - 1] + len(sentence.tokens[stop - 1])])
            for kind, first, stop in self.gold_spans(sentence)
        ]

    def inspect(self, sentence: Sentence, known: set[str], findings: Findings) -> None:
        """Note the tags that the model's `known` labels cannot give, and those that break the scheme."""
        scheme = self.scheme
        for given, tags in zip(sentence.layers, self.gold(sentence), strict=True):
            labels = BIO.tags(scheme.spans(tags), len(tags)) if self.has_spans else tags
            if not known.issuperset(labels):
                for index in (index for index, label in enumerate(labels) if label not in known):
                    note_unseen(findings, sentence.place_of(index), f"tag {given[index]}")
            if not self.has_spans or (scheme == BIO and labels == given):
                continue
            valid = scheme.tags(scheme.spans(given), len(given))
            if wrong := [index for index, tag in enumerate(given) if tag != valid[index]]:
                message = f"Tags that break the {scheme.name} scheme are read as CoNLL's scorer reads them"
                findings.add("repaired_tags", sentence.place_of(wrong[0]), message, len(wrong))
