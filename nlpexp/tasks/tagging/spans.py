"""Spans of words: from character spans, into layers in which none overlap, and how those of train lie."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple, Protocol, TypeVar, get_args

from nlpexp.data.formats.tools.marked import Stretch

Overlap = Literal["none", "nested", "any"]
OVERLAPS = get_args(Overlap)


class Span(NamedTuple):
    type: str
    start: int
    end: int  # exclusive


class Extent(Protocol):
    @property
    def start(self) -> int: ...
    @property
    def end(self) -> int: ...


S = TypeVar("S", bound=Extent)


def in_layers(spans: Iterable[S]) -> list[list[S]]:
    """At least one. A span lies in the first that has room, and the outer of two that nest comes first."""
    layers: list[list[S]] = [[]]
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        room = next((layer for layer in layers if not layer or layer[-1].end <= span.start), None)
        if room is None:
            layers.append(room := [])
        room.append(span)
    return layers


def word_starts(text: str, words: Iterable[str]) -> list[int]:
    starts, position = [], 0
    for word in words:
        starts.append(text.index(word, position))
        position = starts[-1] + len(word)
    return starts


def first_words(offsets: Iterable[int], starts: Sequence[int]) -> list[int]:
    """The words, of those at `starts`, that open a new stretch at one of the offsets."""
    return sorted({bisect_left(starts, offset) for offset in offsets} - {0, len(starts)})


class Edges(NamedTuple):
    """Of a sentence's words, in its text."""

    starts: list[int]
    ends: list[int]

    @classmethod
    def of(cls, text: str, words: Sequence[str]) -> "Edges":
        starts = word_starts(text, words)
        return cls(starts, [start + len(word) for start, word in zip(starts, words, strict=True)])

    def place(self, span: Span) -> tuple[int, int]:
        return self.starts[span.start], self.ends[span.end - 1]


def moved(layer: Iterable[Span], source: Edges, target: Edges) -> dict[Span, Span]:
    """Each span as the target's words that it touches. Of two that share such a word, the first keeps it."""
    found, taken = {}, 0
    for span in layer:
        start, end = source.place(span)
        first, stop = max(taken, bisect_right(target.ends, start)), bisect_left(target.starts, end)
        if first < stop:
            found[span], taken = Span(span.type, first, stop), stop
    return found


def in_words(spans: dict[Span, float], text: str, units: Sequence[str], words: Sequence[str]) -> dict[Span, float]:
    """Spans of units, as spans of the words that they were cut from."""
    edges = Edges.of(text, units), Edges.of(text, words)
    return {new: spans[old] for layer in in_layers(spans) for old, new in moved(layer, *edges).items()}


def tag_by_spans(
    text: str, spans: Sequence[Stretch], segment: Callable[[str], list[str]]
) -> tuple[list[str], list[list[str]]]:
    """The words, and their tags in each layer. A word is cut where a span starts or ends inside it."""
    words: list[str] = []
    word_at = {0: 0}
    for start, end in pairwise(sorted({0, len(text), *(at for span in spans for at in span[:2])})):
        words += segment(text[start:end])
        word_at[end] = len(words)
    layers = []
    for layer in in_layers(spans):
        layers.append(tags := ["O"] * len(words))
        for start, end, kind in layer:
            first, stop = word_at[start], word_at[end]
            tags[first:stop] = [f"B-{kind}", *[f"I-{kind}"] * (stop - first - 1)][: stop - first]
    return words, layers


def overlap_of(first: Span, second: Span) -> Overlap:
    if first.end <= second.start or second.end <= first.start:
        return "none"
    return "any" if (first.start - second.start) * (first.end - second.end) > 0 else "nested"


@dataclass
class SpanStats:
    count: int = 0
    longest: int = 0
    overlap: Overlap = "none"
    """The most that two spans do."""
    touching: list[str] = field(default_factory=list)
    """The types of which one span starts where another ends."""
    touches: int = 0
    joined: list[str] = field(default_factory=list)
    """Those with no span of two words and none that touch, whose neighbouring words therefore count as one span."""

    @classmethod
    def of(cls, sentences: Iterable[Sequence[Span]], labels: Sequence[str], earlier: "SpanStats | None") -> "SpanStats":
        earlier = earlier or cls()
        count, longest, overlaps, touching = 0, earlier.longest, {earlier.overlap}, list(earlier.touching)
        for spans in sentences:
            count, reaching = count + len(spans), list[Span]()
            for span in sorted(spans, key=lambda span: span.start):
                longest = max(longest, span.end - span.start)
                reaching = [other for other in reaching if other.end >= span.start]
                for other in reaching:
                    overlaps.add(overlap_of(span, other))
                    if (other.type, other.end) == (span.type, span.start):
                        touching.append(span.type)
                reaching.append(span)
        lone = [label[2:] for label in labels if label[0] == "B" and "I" + label[1:] not in labels]
        joined = [kind for kind in lone if kind not in touching]
        return cls(count, longest, max(overlaps, key=OVERLAPS.index), sorted(set(touching)), len(touching), joined)
