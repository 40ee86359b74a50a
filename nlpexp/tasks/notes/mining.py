"""The pairs that train, and the pairs and hard negatives that are found in train itself."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nlpexp.data.language import is_unspaced
from nlpexp.data.splits import sample
from nlpexp.tasks.lexical import fit_tfidf
from nlpexp.tasks.notes.records import Content, Note, distinct_notes

CANDIDATES = 20_000  # a sample, which keeps the work linear in the size of train
BLOCK_SCORES = 2**24
TAG_PARTNERS, LEAST_SHARED = 3, 0.3
HARD = 30  # the very nearest notes are often related without being listed, so negatives are drawn from so many


class TrainingPairs:
    def __init__(self, train: Sequence[Note], *, made: bool) -> None:
        """The pairs are `made` of the notes, or else are those of the records."""
        self._train, self.made = train, made
        self.links = [(record.content, record.partner) for record in train if record.partner]
        self.counts = Counter(note.key for pair in self.links for note in pair)
        self.related = {frozenset(note.key for note in pair) for pair in self.links}
        if made:
            notes = distinct_notes(train)
            self._tag_partners = list(tag_partners(notes))
            for note, partners in zip(notes, self._tag_partners, strict=True):
                self.related.update(frozenset((note.key, notes[index].key)) for index in partners)

    def records(self, train: Sequence[Note], negatives: int, given: set[frozenset[str]]) -> Sequence[Note]:
        """One for each pair, with so many hard negatives."""
        pairs = made_pairs(train, self._tag_partners) if self.made else train
        return with_negatives(pairs, distinct_notes(train), negatives, given | self.related) if negatives else pairs

    def shuffled_notes(self) -> list[Content]:
        return distinct_notes([self._train[index] for index in np.random.default_rng(0).permutation(len(self._train))])

    def false_negatives(self, keys: Sequence[str]) -> Tensor:
        """[notes, notes]: the same note again, or one that is known to be related."""
        return torch.tensor([[a == b or frozenset((a, b)) in self.related for b in keys] for a in keys])


def cosines(queries: Any, pool: Any) -> Iterator[np.ndarray]:
    """Of each query with all the pool, for sparse unit rows."""
    columns, size = pool.T.tocsr(), max(1, BLOCK_SCORES // pool.shape[0])
    for start in range(0, queries.shape[0], size):
        yield from (queries[start : start + size] @ columns).toarray()


def _nearest(rows: Any, count: int, least: float) -> Iterator[list[int]]:
    """For each of the sparse unit rows, the nearest others whose cosine is above `least`."""
    chosen = np.array(sample(range(rows.shape[0]), size=CANDIDATES, seed=0))
    for row, scores in enumerate(cosines(rows, rows[chosen])):
        near = np.flatnonzero((scores > least) & (chosen != row))
        near = np.roll(near, -row)  # or all ties would go to the first notes
        yield chosen[near[np.argsort(-scores[near], kind="stable")[:count]]].tolist()


def tag_partners(notes: Sequence[Content]) -> Iterator[list[int]]:
    """For each note, a few that share most of its tags, where a rare tag counts for more."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    if not any(note.tags for note in notes):
        return ([] for _ in notes)
    rows = TfidfVectorizer(analyzer=lambda note: [tag.casefold() for tag in note.tags]).fit_transform(notes)
    return _nearest(rows, TAG_PARTNERS, LEAST_SHARED)


def made_pairs(train: Sequence[Note], partners: Sequence[Sequence[int]]) -> list[Note]:
    """One for each note: with a note of like tags, or its title with its body. A lone title meets itself."""
    rng, pairs = np.random.default_rng(0), []
    for record, some in zip(train, partners, strict=True):
        note = other = record.content
        has_halves = bool(note.title and note.body)
        if some and (not has_halves or rng.random() < 0.5):
            other = train[rng.choice(some)].content
        elif has_halves:
            note, other = note.halves()
        pairs.append(replace(record, content=note, partner=other, seeks_body=False))
    return pairs


def with_negatives(
    pairs: Sequence[Note], notes: Sequence[Content], count: int, known: Collection[frozenset[str]]
) -> list[Note]:
    """Notes that share the query's words, and are no known partner of it or of its partner.

    Where there are too few, the query fills the places, and the loss leaves it out.
    """
    texts, partners = [note.text() for note in notes], defaultdict[str, set[str]](set)
    for pair in known:
        for key in pair:
            partners[key] |= pair
    rows = fit_tfidf(texts, pairs=is_unspaced(texts)).transform(texts)
    nearest = dict(zip((note.key for note in notes), _nearest(rows, HARD + count, 0), strict=True))
    rng, done = np.random.default_rng(0), []
    for record in pairs:
        keys = [note.key for note in record.members()]
        barred = set(keys).union(*(partners[key] for key in keys))
        free = [notes[index] for index in rng.permutation(nearest[keys[0]]) if notes[index].key not in barred]
        done.append(replace(record, negatives=tuple((free + [record.content] * count)[:count])))
    return done
