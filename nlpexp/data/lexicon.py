"""Names with their types, and what each token is told of those that it lies in."""

import logging
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
import regex

from nlpexp.data.graph.linking import SPACED_LETTER, Linker
from nlpexp.data.graph.tables import Graph
from nlpexp.data.lists import read_list
from nlpexp.data.rows import Field
from nlpexp.data.sources import find_files
from nlpexp.errors import DataError

log = logging.getLogger(__name__)

KEY = "task.lexicon"
LISTED, LEARNED = "listed:", "train:"
PLACES = 8  # a byte for each kind: first, inner, last and only token of any match, then the same of the longest ones
SHARED = 0
COLUMNS = (Field("name", ("entity", "pattern", "实体")), Field("type", ("label", "category", "类型")))

Entities = Iterable[tuple[str, list[tuple[str, str]]]]
"""Texts, each with the type and the name of its entities."""

_GAP = regex.compile(r"\s+")


class Match(NamedTuple):
    start: int
    end: int
    kinds: set[int]


def _squeezed(text: str) -> tuple[str, np.ndarray]:
    """Spaces stay only where they part two words, so that `AT&T` meets `AT & T`. With each character's old place."""
    kept = np.ones(len(text), bool)
    for start, end in (gap.span() for gap in _GAP.finditer(text)):
        parts = start and SPACED_LETTER.match(text[start - 1]) and SPACED_LETTER.match(text[end : end + 1])
        kept[start + bool(parts) : end] = False
    return "".join(compress(text, kept.tolist())), np.flatnonzero(kept)


def _checksum(text: str) -> int:
    return 1 + zlib.crc32("".join(text.split()).encode(errors="backslashreplace"))


def read_names(pattern: str) -> dict[str, list[str]]:
    """By type, the commonest first. Names without one are under the empty type."""
    found = defaultdict[str, set[str]](set)
    for path in find_files(pattern, KEY):
        for name, kind in read_list(path, COLUMNS, KEY):
            found[kind] |= {name, unicodedata.normalize("NFC", name)}  # as macOS may part an accent from its letter
    if not found:
        raise DataError(f"{KEY}={pattern} holds no name. Write one on each line.")
    spellings: dict[str, str] = {}
    for kind in (ordered := _ordered(found)):
        if (usual := spellings.setdefault(unicodedata.normalize("NFKC", kind).casefold().rstrip("."), kind)) != kind:
            log.warning("%s has the types %r and %r. If they are one, spell them alike", pattern, usual, kind)
    return ordered


def names_of(graph: Graph) -> dict[str, list[str]]:
    found = defaultdict(set)
    for name, kind in zip(graph.entities, graph.types.tolist(), strict=True):
        found[graph.type_names[kind]].add(name)
    return _ordered(found)


def _ordered(found: Mapping[str, set[str]]) -> dict[str, list[str]]:
    return {kind: sorted(found[kind]) for kind in sorted(found, key=lambda kind: (-len(found[kind]), kind))}


@dataclass
class Lexicon:
    kinds: list[str] = field(default_factory=lambda: [LISTED])
    """What the model tells apart: any name of the file, then the file's types and train's. New ones go last."""
    listed: dict[str, list[str]] = field(default_factory=dict)
    """The file's names, by type."""
    learned: dict[str, dict[str, int]] = field(default_factory=dict)
    """Train's entities by type, each with the checksum of the one text that has it, or SHARED."""

    def learn(self, text: str, entities: Iterable[tuple[str, str]]) -> None:
        """A training text with its types and names. Only before the first `find`."""
        owner = _checksum(text)
        for kind, name in entities:
            if (names := self.learned.setdefault(kind, {})).setdefault(name, owner) != owner:
                names[name] = SHARED

    def relearned(self, entities: Entities, old: "Lexicon | None") -> "Lexicon":
        """The same kinds and listed names, with these entities and what `old` has learned."""
        names = Lexicon(self.kinds, self.listed, {kind: dict(own) for kind, own in old.learned.items()} if old else {})
        for text, found in entities:
            names.learn(text, found)
        return names

    @cached_property
    def _index(self) -> tuple[Linker, list[tuple[set[int], int]]]:
        number = {kind: index for index, kind in enumerate(self.kinds)}
        names, entries = [], []
        for kind, some in self.listed.items():
            names += some
            entries += [({0, number.get(LISTED + kind, 0)}, SHARED)] * len(some)
        for kind, owners in self.learned.items():
            names += owners
            entries += [({number[LEARNED + kind]}, owner) for owner in owners.values()]
        return Linker([_squeezed(name)[0] for name in names], ambiguous=True), entries

    def find(self, text: str) -> list[Match]:
        """Every match, by start and then the longest first.

        A text does not see what it alone gave: that would be its answer, and the model would learn to copy it.
        """
        (linker, entries), (squeezed, places), checksum = self._index, _squeezed(text), _checksum(text)
        found = []
        for start, end, hits in linker.matches(squeezed):
            if kinds := {kind for hit in hits if entries[hit][1] != checksum for kind in entries[hit][0]}:
                found.append(Match(int(places[start]), int(places[end - 1]) + 1, kinds))
        return sorted(found, key=lambda match: (match.start, -match.end))

    def marks(self, text: str, offsets: np.ndarray) -> list[int]:
        """For [tokens, 2] character offsets. Bit `PLACES * kind + place` is set where a token has that place."""
        marks, covered, found = [0] * len(offsets), 0, self.find(text)
        firsts = np.searchsorted(offsets[:, 1], [match.start for match in found], "right").tolist()
        stops = np.searchsorted(offsets[:, 0], [match.end for match in found]).tolist()
        for match, first, stop in zip(found, firsts, stops, strict=True):
            bits = sum(1 << PLACES * kind for kind in match.kinds)
            if match.start >= covered:
                bits, covered = bits | bits << PLACES // 2, match.end
            for token in range(first, stop):
                marks[token] |= bits << (3 if stop - first == 1 else (token > first) + (token == stop - 1))
        return marks
