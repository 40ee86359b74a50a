"""A sample from a stream of any length, in bounded memory."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Generic, TypeVar

import numpy as np

from nlpexp.data.splitting.by_content import lots
from nlpexp.data.splitting.copies import fingerprints

T = TypeVar("T")

CHUNK = 10_000


@dataclass
class Drawn(Generic[T]):
    items: list[T]
    """In the order of their lots, so the first few are a sample too."""
    read: int
    barred: int

    @classmethod
    def among(
        cls, items: Iterable[T], text: Callable[[T], str], *, size: int, seed: int, barred: np.ndarray
    ) -> "Drawn[T]":
        """Distinct texts that have none of the `barred` fingerprints. A lot follows from the text, not its place."""
        drawn, prints, stream = cls([], 0, 0), np.empty(0, np.uint64), iter(items)
        while chunk := list(islice(stream, CHUNK)):
            held, prints = [*drawn.items, *chunk], np.append(prints, fingerprints(map(text, chunk)))
            is_barred = np.isin(prints, barred)
            kept = np.unique(prints, return_index=True)[1]
            kept = kept[~is_barred[kept]]
            kept = kept[np.argsort(lots(prints[kept], seed), kind="stable")[:size]]
            drawn = cls([held[index] for index in kept], drawn.read + len(chunk), drawn.barred + int(is_barred.sum()))
            prints = prints[kept]
        return drawn
