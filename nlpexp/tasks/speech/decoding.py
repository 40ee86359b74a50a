"""From frames to words. Every search gives a path, a symbol for each frame, from which the words and times follow."""

import math
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, ClassVar

import numpy as np

# A symbol this much less likely than a frame's best, in log-probability, extends no beam.
PRUNE = 12.0
BEAM_SYMBOLS = 16  # of each frame
QUIET = 30.0  # decibels below a word's loudest frame, where it has ended
ABOVE_NOISE = 6.0  # the same, above the quietest frames nearby
REACH, NEARBY = 15, 100  # frames: how far a word can outlast its symbols, and where the noise is measured


@dataclass
class Frames:
    """What the model heard in a recording."""

    SYMBOLS: ClassVar[int] = 32

    ids: np.ndarray  # [frames, SYMBOLS], the best first
    scores: np.ndarray  # their log-probabilities
    times: np.ndarray  # [frames, 2]: start and end, in seconds
    loudness: np.ndarray  # in decibels

    @classmethod
    def joined(cls, parts: Sequence["Frames"]) -> "Frames":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice) -> "Frames":
        return Frames(*(array[rows] for array in vars(self).values()))

    def of(self, symbols: np.ndarray) -> np.ndarray:
        """The log-probability of a symbol for each frame. One that was not kept counts as the least that was."""
        return np.where(self.ids == symbols[:, None], self.scores, self.scores[:, -1:]).max(1)

    def dense(self, size: int) -> np.ndarray:
        """The same for all symbols: [frames, size]."""
        scores = np.repeat(self.scores[:, -1:] - 1, size, 1)
        np.put_along_axis(scores, self.ids, self.scores, 1)
        return scores

    def pieces(self, blank: int, most: int) -> Iterator[slice]:
        """Of at most `most` frames, cut in the longest pause of each one's second half."""
        start = 0
        while len(self) - start > most:
            spoken = np.flatnonzero(np.r_[True, self.ids[start + most // 2 : start + most, 0] != blank, True])
            longest = np.diff(spoken).argmax()
            stop = start + most // 2 + int(spoken[longest] + spoken[longest + 1]) // 2
            yield slice(start, stop)
            start = stop
        if start < len(self):
            yield slice(start, len(self))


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


def searched_path(frames: Frames, blank: int, width: int) -> np.ndarray:
    """A symbol for each frame, by `beam_search`."""
    ranks = beam_search(frames.ids[:, :BEAM_SYMBOLS], frames.scores[:, :BEAM_SYMBOLS], blank, width)
    return frames.ids[np.arange(len(frames)), np.array(ranks, int)]


def spelt(path: Sequence[int], spellings: Sequence[str]) -> list[tuple[str, list[int]]]:
    """Merge repeats, then drop blanks. Each word comes with the frames of its symbols."""
    words: list[tuple[list[str], list[int]]] = [([], [])]
    for symbol, run in groupby(range(len(path)), key=path.__getitem__):
        spelling = spellings[symbol]
        if spelling.startswith(" "):
            words.append(([], []))
        if spelling.strip():
            words[-1][0].append(spelling.strip())
            words[-1][1].extend(run)
    return [("".join(parts), frames) for parts, frames in words if parts]


def extents(spans: Sequence[tuple[int, int]], loudness: np.ndarray) -> list[tuple[int, int]]:
    """From the first and last frame of each word's symbols to those of its sound.

    CTC writes a symbol in a frame or two, soon after its sound begins. So a word lasts as long as the sound stays up,
    and a gap between two words belongs to the first of them.
    """
    found: list[tuple[int, int]] = []
    for index, (first, last) in enumerate(spans):
        noise = np.quantile(loudness[max(0, first - NEARBY) : last + NEARBY], 0.05)
        peak = loudness[first : last + 3].max()
        is_up = partial(operator.le, min(max(peak - QUIET, noise + ABOVE_NOISE), peak - ABOVE_NOISE))
        following = spans[index + 1][0] if index + 1 < len(spans) else len(loudness) + 1
        least, most = max(first - REACH, found[-1][1] + 1 if found else 0), min(last + REACH, following - 2)
        while first > least and is_up(loudness[first - 1]):
            first -= 1
        while last < most and is_up(loudness[last + 1 : last + 4].max()):  # across the closure of a stop
            last += 1
        found.append((first, last))
    return found


def read_words(
    path: Sequence[int],
    scores: np.ndarray,
    times: np.ndarray,
    spellings: Sequence[str],
    loudness: np.ndarray | None = None,
) -> list[dict[str, Any]]:
    """`times` is [frames, 2], the start and end of each in seconds."""
    words = [(word, frames[0], frames[-1], np.exp(scores[frames]).mean()) for word, frames in spelt(path, spellings)]
    return timed(words, times, loudness)


def timed(
    words: Sequence[tuple[str, int, int, float]], times: np.ndarray, loudness: np.ndarray | None
) -> list[dict[str, Any]]:
    """From each word's text, first and last frame, and confidence."""
    spans = [(first, last) for _, first, last, _ in words]
    return [
        {
            "word": word,
            "start": round(float(times[first, 0]), 3),
            "end": round(float(times[last, 1]), 3),
            "confidence": round(float(confidence), 4),
        }
        for (word, _, _, confidence), (first, last) in zip(
            words, spans if loudness is None else extents(spans, loudness), strict=True
        )
    ]
