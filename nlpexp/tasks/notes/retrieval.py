"""Nearest notes and the ranks of partners, a block of queries at a time."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from nlpexp.models.linear import linear
from nlpexp.tasks.base import Prediction
from nlpexp.tasks.notes.records import Note

log = logging.getLogger(__name__)

BLOCK_SCORES = 2**26  # 256 MB


def search(
    pool: np.ndarray, queries: Sequence[int], partners: Sequence[Sequence[int]], count: int
) -> Iterator[tuple[list[int], list[float], list[int]]]:
    """For each query, a row of `pool`: its `count` nearest others, their cosines, and each partner's rank from 1.

    A partner loses its ties, so that a model that gives all notes one vector gets no credit.
    """
    vectors, size = torch.from_numpy(pool), max(1, BLOCK_SCORES // len(pool))
    for start in range(0, len(queries), size):
        block = torch.tensor(queries[start : start + size])
        scores = linear(vectors[block], vectors)
        scores[torch.arange(len(block)), block] = -torch.inf
        best, nearest = scores.topk(min(count, len(pool) - 1))
        for row, indices, cosines, wanted in zip(scores.numpy(), nearest, best, partners[start:], strict=False):
            yield indices.tolist(), cosines.tolist(), [rank(row, index) for index in wanted]


def rank(scores: np.ndarray, index: int) -> int:
    return int(np.count_nonzero(scores >= scores[index]))


def partners_of(records: Sequence[Note]) -> tuple[list[int], list[list[int]]]:
    """The positions of the queries, and those of each one's related notes."""
    index_of = {note.content.key: index for index, note in enumerate(records)}
    queries = [index for index, note in enumerate(records) if not note.context]
    return queries, [[index_of[key] for key in records[i].related if index_of.get(key, i) != i] for i in queries]


def relate(records: Sequence[Note], predictions: Sequence[Prediction], neighbours: int) -> np.ndarray:
    """Trade each row's `vector` for its `nearest` notes and the ranks of its `related` ones. Returns the vectors."""
    pool = np.stack([row.pop("vector") for row in predictions])
    queries, partners = partners_of(records)
    if unknown := sum(len(records[index].related) for index in queries) - sum(map(len, partners)):
        log.warning("%d related ids name no other note of the input, and are not ranked", unknown)
    results = search(pool, queries, partners, neighbours)
    for index, wanted, (nearest, cosines, ranks) in zip(queries, partners, results, strict=True):
        row = predictions[index]
        row["nearest"] = [{"id": records[i].id, "score": round(c, 4)} for i, c in zip(nearest, cosines, strict=True)]
        row["related"] = [{"id": records[i].id, "rank": rank} for i, rank in zip(wanted, ranks, strict=True)]
    return pool
