"""Nearest notes and the ranks of partners, a block of queries at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from nlpexp.models.linear import linear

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
            yield indices.tolist(), cosines.tolist(), [int(np.count_nonzero(row >= row[index])) for index in wanted]
