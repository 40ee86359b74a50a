"""A row's side follows from its text, so neither the file's order nor added rows draw it anew."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from nlpexp.data.rows import Record
from nlpexp.data.splitting.copies import Copies, hashes, joined
from nlpexp.data.spool import pick

T = TypeVar("T")

MAX_HELD_OUT = 5000
NEVER_HELD = -1


def apart(records: Sequence[T], is_held: np.ndarray) -> tuple[Sequence[T], Sequence[T]]:
    return pick(records, np.flatnonzero(~is_held)), pick(records, np.flatnonzero(is_held))


def lots(keys: np.ndarray, seed: int) -> np.ndarray:
    """Evenly from 0 to 1, by SplitMix64."""
    mixed = keys ^ hashes([str(seed)])
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ mixed >> shift) * np.uint64(factor)
    return (mixed >> 11) / 2**53


@dataclass(frozen=True)
class Groups:
    """Rows that stay on one side: copies, near copies, and those that share a cell of `dataset.group_by`."""

    of_rows: np.ndarray
    """Each row's group, from 0. The other arrays have an entry for each group."""
    keys: np.ndarray
    strata: np.ndarray
    is_new: np.ndarray
    """None of its rows has trained the model that this run starts from, or was picked for being hard."""
    distinct_rows: int

    @classmethod
    def of(
        cls,
        records: Sequence[Record],
        text: Callable[[Any], str],
        stratum: Callable[[Any], Hashable],
        trained: np.ndarray | None = None,
    ) -> "Groups":
        """`trained` has the fingerprints of the rows that are not new."""
        copies = Copies.among(map(text, records))
        sets, keys = copies.sets, copies.fingerprints.copy()
        if named := {index: record.group for index, record in enumerate(records) if record.group is not None}:
            rows = np.array(list(named))
            keys[rows] = hashes(named.values())
            _, firsts, cells = np.unique(keys[rows], return_index=True, return_inverse=True)
            sets = joined(sets.max() + 1, sets[np.stack([rows, rows[firsts][cells]])])[sets]
        order = np.lexsort((keys, sets))
        _, starts, of_rows = np.unique(sets[order], return_index=True, return_inverse=True)
        of_rows, leaders = of_rows[np.argsort(order)], order[starts]
        is_new = np.ones(len(leaders), bool)
        if trained is not None:
            is_new[of_rows[np.isin(copies.fingerprints, trained)]] = False
        is_new[of_rows[[record.is_picked for record in records]]] = False
        numbers: dict[Hashable, int] = {}
        strata = np.fromiter((numbers.setdefault(stratum(r), len(numbers)) for r in records), int, len(records))
        stratum_keys = hashes(map(str, numbers))[strata[leaders]]
        return cls(of_rows, keys[leaders], stratum_keys, is_new, len(np.unique(copies.fingerprints)))

    @property
    def new(self) -> int:
        return int(self.is_new.sum())

    def hold_out(self, share: float, seed: int) -> np.ndarray:
        """For each row, whether it is dev. Each stratum keeps a group in train, unless that leaves dev empty."""
        drawn = np.where(self.is_new, lots(self.keys, seed), np.inf)
        order = np.argsort(-drawn)
        may_go = self.is_new.copy()
        may_go[order[np.unique(self.strata[order], return_index=True)[1]]] = False
        is_held = may_go & (drawn < min(share, MAX_HELD_OUT / len(self.of_rows)))
        if not is_held.any() and self.new and len(drawn) > 1:
            is_held[(drawn + ~may_go).argmin()] = True
        return is_held[self.of_rows]

    def folds(self, count: int, seed: int) -> np.ndarray:
        """Each row's fold. With at least `count` new groups, none is empty."""
        new = np.flatnonzero(self.is_new)
        new = new[np.lexsort((lots(self.keys[new], seed), self.strata[new]))]
        _, starts, stratum, sizes = np.unique(self.strata[new], True, True, True)
        # Each stratum's groups are spaced evenly from 0 to 1, so any stretch of that line has its share of them.
        places = (np.arange(len(new)) - starts[stratum] + lots(self.strata[new], seed)) / sizes[stratum]
        new = new[np.argsort(places, kind="stable")]
        rows = np.bincount(self.of_rows)[new]
        dealt = (count * (rows.cumsum() - rows / 2) / rows.sum()).astype(int)
        if len(set(dealt.tolist())) < count:  # a group is larger than a fold
            dealt = count * np.arange(len(new)) // len(new)
        numbers = np.full(len(self.keys), NEVER_HELD)
        numbers[new] = dealt
        return numbers[self.of_rows]
