"""The frames of each word of a known transcript.

Where the model has heard a stretch exactly as it is written, that pins the text down. Between such anchors a Viterbi
search is small, so an hour takes no more memory than a minute, and a mistake in the text moves no word beyond them.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import regex
from rapidfuzz.distance import Levenshtein

from nlpexp.data.language import UNSPACED
from nlpexp.tasks.speech.decoding import Frames
from nlpexp.tasks.speech.vocabulary import Vocabulary, frames_needed

ANCHOR, MARGIN = 12, 2  # symbols in a row that must agree, and those at each end that are not trusted
MOST_CELLS = 2 * 10**7  # frames times symbols, in one search
UNWRITTEN = 3.0  # the price, for each frame, of speech between two words of the text
ANYTHING = -1  # the symbol of what cannot be spelt, such as a number
ANYTHING_IN_SILENCE = 0.3  # its price for a frame: it spans the blanks between its sounds, but no long pause

_WORD = regex.compile(rf"{UNSPACED}\p{{P}}*|[^\s{UNSPACED[1:-1]}]+")

Cut = tuple[int, int]  # a frame, and the symbol that begins there


def words_of(text: str) -> list[str]:
    """As they are written. A character of a script without spaces is one, and a lone sign stays with its neighbour."""
    words: list[list[str]] = []
    has_letters = False  # so far; until then, all joins the first word
    for word in _WORD.findall(text):
        is_spoken = any(map(str.isalnum, word))
        if not words or (is_spoken and has_letters):
            words.append([])
        words[-1].append(word)
        has_letters |= is_spoken
    return list(map(" ".join, words))


def joined(words: Sequence[str]) -> str:
    return regex.sub(rf" (?={UNSPACED})(?<={UNSPACED}\p{{P}}* )", "", " ".join(words))


def _anchors(frames: Frames, labels: np.ndarray, blank: int) -> Iterator[Cut]:
    best = frames.ids[:, 0]
    starts = np.flatnonzero((best != blank) & (np.diff(best, prepend=-1) != 0))
    for block in Levenshtein.opcodes(best[starts].tolist(), (labels % 2**31).tolist()):
        size = block.src_end - block.src_start
        if block.tag == "equal" and size >= ANCHOR:
            for step in (*range(MARGIN, size - 1 - MARGIN, 10 * ANCHOR), size - 1 - MARGIN):
                yield int(starts[block.src_start + step]), block.dest_start + step


def _small(start: Cut, stop: Cut) -> Iterator[tuple[Cut, Cut]]:
    """Where nothing was recognised for minutes, all that is left is to assume an even pace."""
    count = 1 + int(((stop[0] - start[0]) * (stop[1] - start[1]) / MOST_CELLS) ** 0.5)
    return pairwise((int(frame), int(symbol)) for frame, symbol in np.linspace(start, stop, count + 1).round())


def _search(frames: Frames, labels: np.ndarray, is_gap: np.ndarray, symbols: Vocabulary) -> np.ndarray:
    """Each frame's place in `labels`, or -1 for a blank. `is_gap` marks the blanks, one more, that part two words."""
    scores, best = frames.dense(len(symbols.spellings)), frames.scores[:, 0]
    gaps = np.maximum(scores[:, symbols.blank], best - UNWRITTEN)
    is_silent = np.array([not spelling.strip() for spelling in symbols.spellings])
    anything = best - ANYTHING_IN_SILENCE * is_silent[frames.ids[:, 0]]
    scores = np.column_stack([scores, gaps, anything])
    columns = np.repeat(np.where(is_gap, -2, symbols.blank), 2)[:-1]
    columns[1::2] = labels
    skips = np.full(len(columns), -np.inf)
    skips[3::2] = np.where(labels[1:] != labels[:-1], 0, -np.inf)
    totals, steps = np.r_[-np.inf, -np.inf, 0, np.full(len(columns) - 1, -np.inf)], []
    for row in scores:
        stay, move, skip = totals[2:], totals[1:-1], totals[:-2] + skips
        better = np.maximum(stay, move)
        steps.append(np.where(skip > better, np.int8(2), move > stay))
        totals[2:] = np.maximum(better, skip) + row[columns]
    state, states = len(columns) - 1 - int(totals[-2] > totals[-1]), []
    for step in reversed(steps):
        states.append(state)
        state -= int(step[state])
    path = np.array(states[::-1], int)
    return np.where(path % 2, path // 2, -1)


def align(frames: Frames, words: Sequence[str], symbols: Vocabulary) -> list[tuple[str, int, int, float]]:
    """Each word with its first and last frame, and its confidence, which is 0 where the sound has no room for it."""
    space = [symbols.spellings.index(" ")] if " " in symbols.spellings and not symbols.has_word_pieces else []
    ids: list[int] = []
    bounds = []
    for before, word in pairwise(["", *words]):
        spelling = symbols.encode(symbols.normalise(word), ANYTHING)[0] or [ANYTHING]
        if before and " " in joined([before[-1:], word[0]]):
            ids += space
        spelling = spelling[:1] + [id for last, id in pairwise(spelling) if not id == last == ANYTHING]
        bounds.append((len(ids), len(ids) + len(spelling)))
        ids += spelling
    labels, is_gap = np.array(ids, int), np.zeros(len(ids) + 1, bool)
    is_gap[np.ravel(bounds)] = True
    firsts, lasts, chances = np.zeros(len(ids), int), np.zeros(len(ids), int), np.zeros(len(ids))
    cuts = [(0, 0), *_anchors(frames, labels, symbols.blank), (len(frames), len(ids))]
    for (start, low), (stop, high) in (piece for ends in pairwise(cuts) for piece in _small(*ends)):
        if frames_needed(ids[low:high]) > stop - start:
            firsts[low:high] = lasts[low:high] = np.linspace(start, stop, high - low, endpoint=False)
        elif high > low:
            places = _search(part := frames[start:stop], labels[low:high], is_gap[low : high + 1], symbols)
            spoken, wanted = np.flatnonzero(places >= 0), np.arange(high - low)
            opening = np.searchsorted(places[spoken], wanted)
            firsts[low:high] = start + spoken[opening]
            lasts[low:high] = start + spoken[np.searchsorted(places[spoken], wanted, "right") - 1]
            chances[low:high] = np.maximum.reduceat(np.exp(part.of(labels[low:high][places]))[spoken], opening)
    last = len(frames) - 1
    return [
        (word, min(int(firsts[low]), last), min(int(lasts[high - 1]), last), float(chances[low:high].mean()))
        for word, (low, high) in zip(words, bounds, strict=True)
    ]
