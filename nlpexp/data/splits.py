"""Seeded samples of the training records."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from nlpexp.data.spool import pick
from nlpexp.errors import DataError

T = TypeVar("T")

MAX_HELD_OUT = 5000


def _ranks_within_strata(
    records: Sequence[T], seed: int, stratum: Callable[[T], Hashable]
) -> tuple[np.ndarray, np.ndarray]:
    """Each record's place in a shuffle of its stratum, and the size of that stratum."""
    numbers: dict[Hashable, int] = {}
    strata = np.fromiter((numbers.setdefault(stratum(r), len(numbers)) for r in records), np.int32, len(records))
    order = np.random.default_rng(seed).permutation(len(records))
    order = order[np.argsort(strata[order], kind="stable")]
    sizes, ranks = np.bincount(strata), np.empty(len(records), np.int32)
    ranks[order] = np.arange(len(records)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ranks, sizes.astype(np.int32)[strata]


def hold_out(
    records: Sequence[T], *, share: float, seed: int, stratum: Callable[[T], Hashable]
) -> tuple[Sequence[T], Sequence[T]]:
    """Split into (train, dev), both in input order and neither empty, with each stratum in proportion.

    A stratum's last record stays in train, so that no label is lost to dev, unless all strata are single records.
    """
    if len(records) < 2:
        raise DataError("One training record cannot be split into train and dev. Add more, or set dataset.dev.")
    ranks, sizes = _ranks_within_strata(records, seed, stratum)
    last = ranks + 1 == sizes
    # Each stratum's records are spaced evenly over (0, 1], so that any prefix of this order is stratified.
    shuffled = np.random.default_rng([seed, 1]).permutation(len(records))
    order = shuffled[np.argsort((last + (ranks + 0.5) / sizes)[shuffled], kind="stable")]
    spare = len(records) - int(last.sum()) or len(records) - 1
    held = max(1, min(round(share * len(records)), MAX_HELD_OUT, spare))
    return pick(records, np.sort(order[held:])), pick(records, np.sort(order[:held]))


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
