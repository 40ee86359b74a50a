"""Where to cut an input that is too long for the model. The right way depends on what the task predicts.

One answer for the whole input takes `sliding_windows`, and one for each word `windows_with_context`. Text that is only
learned from takes `even_parts`.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np


def sliding_windows(lengths: Sequence[int], sizes: Sequence[int], overlap: float) -> Iterator[list[slice]]:
    """Evenly spaced, with `sizes` tokens from each text of `lengths` tokens. The texts advance together."""
    slack = [length - size for length, size in zip(lengths, sizes, strict=True)]
    strides = [max(1, int(size * (1 - overlap))) for size in sizes]
    steps = max(math.ceil(extra / stride) for extra, stride in zip(slack, strides, strict=True))
    for step in range(steps + 1):
        starts = [extra * step // max(1, steps) for extra in slack]
        yield [slice(start, start + size) for start, size in zip(starts, sizes, strict=True)]


def even_parts(length: int, room: int, bounds: np.ndarray) -> Iterator[tuple[int, int]]:
    """Start and stop of parts that do not overlap. They are cut at the sorted `bounds`, where one is in reach."""
    start = 0
    while length - start > room:
        parts = math.ceil((length - start) / room)
        near = bounds[slice(*np.searchsorted(bounds, [start, start + room], "right"))]
        stop = int(near[np.abs(near - start - (length - start) / parts).argmin()]) if len(near) else start + room
        yield start, stop
        start = stop
    yield start, length


class Window(NamedTuple):
    """Ranges of words. A window reads `seen`, and answers for `owned`; each word is owned exactly once."""

    seen: range
    owned: range


def windows_with_context(sizes: Sequence[int], room: int, overlap: float) -> Iterator[Window]:
    """Cut words of `sizes` pieces into windows of `room` pieces, of which about the share `overlap` is context."""
    ends = [0, *accumulate(sizes)]
    margin, start = int(room * overlap / 2), 0
    while True:
        left = start
        while left > 0 and ends[start] - ends[left - 1] <= margin and ends[start + 1] - ends[left - 1] <= room:
            left -= 1
        right = start
        while right < len(sizes) and ends[right + 1] - ends[left] <= room:
            right += 1
        if right == len(sizes):
            while left > 0 and ends[right] - ends[left - 1] <= room:
                left -= 1
            yield Window(range(left, right), range(start, right))
            return
        stop = right
        while stop > start + 1 and ends[right] - ends[stop - 1] <= margin:
            stop -= 1
        yield Window(range(left, right), range(start, stop))
        start = stop


def widened(seen: range, sizes: Sequence[int], context: int, room: int) -> range:
    """By whole words on either side in turn, up to `context` pieces each, as far as the window has room."""
    edges, added, free = [seen.start, seen.stop], [0, 0], room - sum(sizes[seen.start : seen.stop])
    sides = [0, 1]
    while sides:
        side = min(sides, key=added.__getitem__)
        word = edges[side] - 1 + side
        if 0 <= word < len(sizes) and sizes[word] <= min(free, context - added[side]):
            edges[side], added[side], free = word + side, added[side] + sizes[word], free - sizes[word]
        else:
            sides.remove(side)
    return range(*edges)
