"""Finds a graph's names in text: leftmost, then longest, by character offsets."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import regex

from nlpexp.data.language import UNSPACED

SPACED_LETTER = regex.compile(rf"(?!{UNSPACED})[\p{{L}}\p{{N}}]")


class Mention(NamedTuple):
    start: int
    end: int
    entity: int


class _Folding(dict[int, str]):
    """Lower case and usual width, wherever that leaves one character for one, so that offsets hold."""

    def __missing__(self, code: int) -> str:
        folded = unicodedata.normalize("NFKC", chr(code)).lower()
        self[code] = " " if folded.isspace() else folded if len(folded) == 1 else chr(code)
        return self[code]


class Linker:
    """Names of one character, and numbers, link only where the `ambiguous` are wanted."""

    def __init__(self, names: Sequence[str], *, ambiguous: bool = False) -> None:
        self._folding, self._names = _Folding(), names
        import ahocorasick

        self._automaton = ahocorasick.Automaton()
        for entity, name in enumerate(names):
            if ambiguous or (len(name) > 1 and not name.isdecimal()):
                key = name.translate(self._folding)
                self._automaton.add_word(key, (*self._automaton.get(key, ()), entity))
        self._automaton.make_automaton()

    def matches(self, text: str) -> Iterator[tuple[int, int, tuple[int, ...]]]:
        """All of them, overlapping ones too: start, end, and the entities that are spelt so."""
        if not len(self._automaton):
            return
        for last, entities in self._automaton.iter(text.translate(self._folding)):
            start, end = last + 1 - len(self._names[entities[0]]), last + 1
            if not _inside_word(text, start) and not _inside_word(text, end):
                yield start, end, entities

    def link(self, text: str) -> list[Mention]:
        found = []
        for start, end, entities in self.matches(text):
            exact = (entity for entity in entities if self._names[entity] == text[start:end])
            found.append(Mention(start, end, next(exact, entities[0])))
        mentions: list[Mention] = []
        for mention in sorted(found, key=lambda mention: (mention.start, -mention.end)):
            if not mentions or mention.start >= mentions[-1].end:
                mentions.append(mention)
        return mentions


def _inside_word(text: str, at: int) -> bool:
    return 0 < at < len(text) and bool(SPACED_LETTER.match(text[at - 1]) and SPACED_LETTER.match(text[at]))


def link_tokens(mentions: Sequence[Mention], offsets: np.ndarray) -> tuple[np.ndarray, list[Mention]]:
    """The *link* of each token of [tokens, 2] character offsets, and the mentions that have tokens of their own.

    A link is 0 outside mentions. Inside one it is 2 * (entity + 1), plus 1 on its first token.
    """
    links, kept = np.zeros(len(offsets), np.int32), []
    for mention in mentions:
        first = np.searchsorted(offsets[:, 1], np.int32(mention.start), "right")
        stop = np.searchsorted(offsets[:, 0], np.int32(mention.end))
        if first < stop and not links[first]:
            links[first:stop] = 2 * (mention.entity + 1)
            links[first] += 1
            kept.append(mention)
    return links, kept


def spans_of(links: np.ndarray) -> np.ndarray:
    """[mentions, 3]: first token, token after the last, entity. A mention whose start was cut off is left out."""
    edges = np.flatnonzero((np.diff(links >> 1, prepend=np.int32(-1)) != 0) | (links & 1 == 1))
    spans = np.stack([edges, np.append(edges[1:], len(links))[: len(edges)], (links[edges] >> 1) - 1], 1)
    return spans[links[edges] & 1 == 1]
