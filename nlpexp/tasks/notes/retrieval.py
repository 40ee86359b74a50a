"""Nearest notes and the ranks of partners, a block of queries at a time."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nlpexp.data.splits import sample
from nlpexp.models.fast.linear import linear
from nlpexp.tasks.notes.ranking import Mix, Pool, Ranker, Traits
from nlpexp.tasks.notes.records import Content, Note
from nlpexp.tasks.notes.settings import NoteSettings
from nlpexp.tasks.shapes import Prediction

log = logging.getLogger(__name__)

BLOCK_SCORES = 2**24  # 64 MB, and a mix holds several
LEXICAL_WEIGHTS, LINK_WEIGHTS = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0), (0.0, 0.1, 0.25, 0.5, 1.0, 2.0)
LEAST_TO_TUNE, MOST_TO_TUNE = 50, 500  # pairs, and queries


@dataclass
class Lookup:
    """Queries, the notes that they are ranked among, and for each query the rows of those that it should find."""

    queries: np.ndarray
    pool: np.ndarray
    partners: Sequence[Sequence[int]]
    query_rows: Sequence[int] | None = None
    """Each query's row, if it is in the pool. It is not ranked there."""
    query_notes: Sequence[Content] = ()
    pool_notes: Sequence[Content] = ()

    def _cosines(self, chosen: Sequence[int]) -> Iterator[tuple[list[int], Tensor]]:
        vectors, size = torch.from_numpy(self.pool), max(1, BLOCK_SCORES // len(self.pool))
        for start in range(0, len(chosen), size):
            block = list(chosen[start : start + size])
            cosines = linear(torch.from_numpy(self.queries[block]), vectors)
            if self.query_rows is not None:
                cosines[range(len(block)), [self.query_rows[index] for index in block]] = -torch.inf
            yield block, cosines

    def _traits(self, ranker: Ranker) -> tuple[Traits, Pool]:
        pool = ranker.traits(self.pool_notes)
        queries = ranker.traits(self.query_notes) if self.query_rows is None else pool[list(self.query_rows)]
        return queries, ranker.among(pool)

    def _ranks(self, block: Sequence[int], scores: Tensor) -> list[list[int]]:
        return [
            [rank(row, at) for at in self.partners[query]] for query, row in zip(block, scores.numpy(), strict=True)
        ]

    def results(
        self, count: int, ranker: Ranker | None = None, mix: Mix | None = None
    ) -> Iterator[tuple[list[int], list[float], list[int], list[int]]]:
        """For each query its nearest rows, their scores, and each partner's rank, also by the cosine alone."""
        traits = self._traits(ranker) if ranker and mix and any(mix) and len(self.queries) else None
        for block, cosines in self._cosines(range(len(self.queries))):
            scores = traits[1].scores(cosines, traits[0][block], mix) if traits and mix else cosines
            best, nearest = scores.topk(min(count, len(self.pool) - (self.query_rows is not None)))
            ranks = self._ranks(block, scores)
            alone = self._ranks(block, cosines) if traits else ranks
            yield from zip(nearest.tolist(), best.tolist(), ranks, alone, strict=True)

    def best_mix(self, ranker: Ranker, lexical: Sequence[float], links: Sequence[float]) -> Mix:
        """By the mean log of the partners' ranks, which is steadier than recall at any one depth."""
        chosen = sample([index for index, some in enumerate(self.partners) if some], size=MOST_TO_TUNE, seed=0)
        if sum(len(self.partners[index]) for index in chosen) < LEAST_TO_TUNE:
            return Mix(lexical[0], links[0])
        (queries, pool), costs = self._traits(ranker), defaultdict[Mix, float](float)
        for block, cosines in self._cosines(chosen):
            words = pool.shared_words(queries[block])
            for first in lexical:
                lent = pool.lent(scores := cosines + first * words, queries[block])
                for second in links:
                    ranks = np.concatenate(self._ranks(block, scores + second * lent))
                    costs[Mix(first, second)] += float(np.log(ranks).sum())
        return min(costs, key=costs.__getitem__)


def rank(scores: np.ndarray, index: int) -> int:
    """From 1. A partner loses its ties, so that a model that gives all notes one vector gets no credit."""
    return int(np.count_nonzero(scores >= scores[index]))


def partners_of(records: Sequence[Note]) -> tuple[list[int], list[list[int]]]:
    """The positions of the queries, and those of each one's related notes."""
    index_of = {note.content.key: index for index, note in enumerate(records)}
    queries = [index for index, note in enumerate(records) if not note.context]
    return queries, [[index_of[key] for key in records[i].related if index_of.get(key, i) != i] for i in queries]


def among_notes(records: Sequence[Note], predictions: Sequence[Prediction]) -> Lookup:
    pool, (queries, partners) = np.stack([row["vector"] for row in predictions]), partners_of(records)
    return Lookup(pool[queries], pool, partners, queries, pool_notes=[record.content for record in records])


def among_bodies(records: Sequence[Note], predictions: Sequence[Prediction]) -> Lookup | None:
    """Of the records that seek their bodies, if any do. Tags are left out, or they would give the answer away."""
    rows = zip(records, predictions, strict=True)
    asked = [(record, row) for record, row in rows if "halves" in row and not record.context]
    if not asked:
        return None
    titles, bodies = np.stack([row["halves"] for _, row in asked], 1)
    notes = zip(*(record.content.untagged().halves() for record, _ in asked), strict=True)
    return Lookup(titles, bodies, [[index] for index in range(len(asked))], None, *notes)


def tune(records: Sequence[Note], predictions: Sequence[Prediction], ranker: Ranker, settings: NoteSettings) -> Mix:
    lexical = LEXICAL_WEIGHTS if settings.lexical_weight == "auto" else [settings.lexical_weight]
    links = LINK_WEIGHTS if settings.link_weight == "auto" else [settings.link_weight]
    lookup = among_bodies(records, predictions) or among_notes(records, predictions)
    return lookup.best_mix(ranker, lexical, links)


def relate(
    records: Sequence[Note], predictions: Sequence[Prediction], neighbours: int, ranker: Ranker | None, mix: Mix
) -> np.ndarray:
    """Trade each row's `vector` for its `nearest` notes and the ranks of its `related` ones. Returns the vectors."""

    def ranked(id: str | int, mixed: int, alone: int) -> dict[str, str | int]:
        return {"id": id, "rank": mixed} | ({"rank_alone": alone} if ranker else {})

    lookup, bodies = among_notes(records, predictions), among_bodies(records, predictions)
    queries = lookup.query_rows or ()
    if unknown := sum(len(records[index].related) for index in queries) - sum(map(len, lookup.partners)):
        log.warning("%d related ids name no other note of the input, and are not ranked", unknown)
    results = lookup.results(neighbours, ranker, mix)
    for index, wanted, (nearest, scores, *ranks) in zip(queries, lookup.partners, results, strict=True):
        row = predictions[index]
        row["nearest"] = [{"id": records[i].id, "score": round(s, 4)} for i, s in zip(nearest, scores, strict=True)]
        row["related"] = [ranked(records[i].id, *both) for i, *both in zip(wanted, *ranks, strict=True)]
    found = bodies.results(0, ranker, mix) if bodies else iter(())
    for record, row in zip(records, predictions, strict=True):
        del row["vector"]
        if row.pop("halves", None) is not None and not record.context:
            _, _, [mixed], [alone] = next(found)
            row["related"] = [ranked(record.id, mixed, alone)]
    return lookup.pool
