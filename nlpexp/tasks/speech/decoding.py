"""From frames to words. Both searches give a path, a symbol for each frame, from which the words and times follow."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

# A symbol this much less likely than a frame's best, in log-probability, extends no beam.
PRUNE = 12.0


@dataclass(slots=True)
class _Paths:
    """All paths that spell one prefix and end in one symbol."""

    total: float = -math.inf
    best: float = -math.inf
    trail: Any = None
    """The best of them, as nested (earlier frames, rank of this frame's symbol)."""


def _add(a: float, b: float) -> float:
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))


def beam_search(ids: np.ndarray, scores: np.ndarray, blank: int, width: int) -> list[int]:
    """CTC prefix search over each frame's best symbols, [frames, k] with the best first.

    Returns the rank chosen at each frame, along the best path of the transcript whose paths add up to the most.
    """
    prefixes: dict[tuple[int, int], int] = {}  # (prefix, symbol) -> the longer prefix
    beams, totals = {(0, blank): _Paths(0.0, 0.0)}, {0: 0.0}
    for symbols, row in zip(ids.tolist(), scores.tolist(), strict=True):
        grown: dict[tuple[int, int], _Paths] = defaultdict(_Paths)
        for rank, (symbol, score) in enumerate(zip(symbols, row, strict=True)):
            if score < row[0] - PRUNE:
                break
            for (prefix, last), paths in beams.items():
                same = symbol in (blank, last)
                entry = grown[prefix if same else prefixes.setdefault((prefix, symbol), len(prefixes) + 1), symbol]
                entry.total = _add(entry.total, paths.total + score)
                if paths.best + score > entry.best:
                    entry.best, entry.trail = paths.best + score, (paths.trail, rank)
        totals = {}
        for (prefix, _), paths in grown.items():
            totals[prefix] = _add(totals.get(prefix, -math.inf), paths.total)
        kept = set(sorted(totals, key=totals.__getitem__, reverse=True)[:width])
        beams = {key: paths for key, paths in grown.items() if key[0] in kept}
    winner = max(totals, key=totals.__getitem__)
    trail, ranks = max((paths for key, paths in beams.items() if key[0] == winner), key=lambda p: p.best).trail, []
    while trail:
        trail, rank = trail
        ranks.append(rank)
    return ranks[::-1]


def read_words(
    path: Sequence[int], scores: np.ndarray, times: np.ndarray, spellings: Sequence[str]
) -> list[dict[str, Any]]:
    """Merge repeats, then drop blanks. `times` is [frames, 2], the start and end of each in seconds."""
    words: list[tuple[list[str], list[int]]] = [([], [])]
    for symbol, run in groupby(range(len(path)), key=path.__getitem__):
        spelling = spellings[symbol]
        if spelling.startswith(" "):
            words.append(([], []))
        if spelling.strip():
            words[-1][0].append(spelling.strip())
            words[-1][1].extend(run)
    return [
        {
            "word": "".join(parts),
            "start": round(float(times[frames[0], 0]), 3),
            "end": round(float(times[frames[-1], 1]), 3),
            "confidence": round(float(np.exp(scores[frames]).mean()), 4),
        }
        for parts, frames in words
        if parts
    ]
