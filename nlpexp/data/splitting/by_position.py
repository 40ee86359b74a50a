"""The draws of release 2, which its stored runs need in order to resume."""

import heapq
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import numpy as np

from nlpexp.data.rows import Record
from nlpexp.data.splitting.by_content import MAX_HELD_OUT
from nlpexp.data.spool import pick
from nlpexp.errors import DataError

T = TypeVar("T")
R = TypeVar("R", bound=Record)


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


def _shuffled_groups(records: Sequence[Record], seed: int) -> list[list[int]]:
    """The positions of each group's records. A record without a group is one of its own."""
    groups: dict[str | int, list[int]] = {}
    for index, record in enumerate(records):
        groups.setdefault(index if record.group is None else record.group, []).append(index)
    listed = list(groups.values())
    return [listed[index] for index in np.random.default_rng(seed).permutation(len(listed))]


def _apart(records: Sequence[T], held: Sequence[int]) -> tuple[Sequence[T], Sequence[T]]:
    is_held = np.zeros(len(records), bool)
    is_held[held] = True
    return pick(records, np.flatnonzero(~is_held)), pick(records, np.flatnonzero(is_held))


def hold_out_groups(records: Sequence[R], *, share: float, seed: int) -> tuple[Sequence[R], Sequence[R]]:
    """As `hold_out`, in whole groups: each goes to dev if that brings dev nearer to its share."""
    groups, wanted = _shuffled_groups(records, seed), min(share * len(records), MAX_HELD_OUT)
    if len(groups) < 2:
        raise DataError("All training rows are in one group of dataset.group_by, so none can be dev. Set dataset.dev.")
    held: list[int] = []
    for group in groups:
        if len(held) + len(group) / 2 <= wanted and len(held) + len(group) < len(records):
            held += group
    return _apart(records, held or min(groups, key=len))


def fold(
    records: Sequence[R], *, number: int, folds: int, seed: int, stratum: Callable[[R], Hashable]
) -> tuple[Sequence[R], Sequence[R]]:
    """The other folds and this one. Groups stay whole, and strata are spread as evenly as that allows."""
    groups = _shuffled_groups(records, seed)
    if len(groups) < folds:
        kind = "rows" if len(groups) == len(records) else "groups"
        raise DataError(f"dataset.folds={folds}, and train has only {len(groups)} {kind}. Lower it.")
    # Dealt largest first, stratum by stratum, each to the fold that is smallest then.
    groups.sort(key=lambda group: (-len(group), str(stratum(records[group[0]]))))
    sizes, held = [(0, fold) for fold in range(folds)], list[int]()
    for group in groups:
        size, smallest = sizes[0]
        heapq.heapreplace(sizes, (size + len(group), smallest))
        if smallest == number:
            held += group
    return _apart(records, held)
