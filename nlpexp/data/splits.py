"""Seeded samples of the training records."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from nlpexp.data.spool import pick

T = TypeVar("T")


def sample(records: Sequence[T], *, size: int, seed: int) -> Sequence[T]:
    """Draw `size` records, in input order. Under one seed a smaller sample lies within a larger one."""
    return pick(records, np.sort(np.random.default_rng(seed).permutation(len(records))[:size]))


def few_shot(
    records: Sequence[T], *, shots: int, seed: int, labels_in: Callable[[T], Iterable[Hashable]]
) -> Sequence[T]:
    """Draw until each label is in `shots` records, or has no more. Records with several labels may take one above."""
    counts, chosen = Counter[Hashable](), []
    for index in np.random.default_rng(seed).permutation(len(records)).tolist():
        labels = set(labels_in(records[index]))
        if any(counts[label] < shots for label in labels):
            counts.update(labels)
            chosen.append(index)
    return pick(records, np.array(sorted(chosen), np.int64))
