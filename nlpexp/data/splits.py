"""Seeded samples of the training records."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import numpy as np

from nlpexp.errors import DataError

T = TypeVar("T")

MAX_HELD_OUT = 5000


def hold_out(
    records: Sequence[T], *, share: float, seed: int, stratum: Callable[[T], Hashable]
) -> tuple[list[T], list[T]]:
    """Split into (train, dev), both in input order and neither empty, with each stratum in proportion.

    A stratum's last record stays in train, so that no label is lost to dev, unless all strata are single records.
    """
    if len(records) < 2:
        raise DataError("One training record cannot be split into train and dev. Add more, or set dataset.dev.")
    groups = defaultdict(list)
    for index in np.random.default_rng(seed).permutation(len(records)).tolist():
        groups[stratum(records[index])].append(index)
    # Each stratum's records are spaced evenly over (0, 1], so that any prefix of this order is stratified.
    order = [
        (rank + 1 == len(group), (rank + 0.5) / len(group), index)
        for group in groups.values()
        for rank, index in enumerate(group)
    ]
    order.sort(key=lambda item: item[:2])
    spare = len(records) - len(groups) or len(records) - 1
    held = {index for *_, index in order[: max(1, min(round(share * len(records)), MAX_HELD_OUT, spare))]}
    return [r for i, r in enumerate(records) if i not in held], [r for i, r in enumerate(records) if i in held]


def sample(records: Sequence[T], *, size: int, seed: int) -> list[T]:
    """Draw `size` records, in input order. Under one seed a smaller sample lies within a larger one."""
    return [records[index] for index in sorted(np.random.default_rng(seed).permutation(len(records))[:size])]
