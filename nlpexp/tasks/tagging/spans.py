"""From character spans to words with BIO tags, and spans that overlap to layers in which none do."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Protocol, TypeVar

from nlpexp.data.formats.tools.marked import Stretch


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
