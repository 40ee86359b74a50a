"""Spans of words: from character spans, into layers in which none overlap, and how those of train lie."""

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
