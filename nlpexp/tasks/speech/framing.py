"""Samples to frames, long recordings to overlapping chunks, and the masks of training."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass
class Framing:
    window: int
    """Samples that one frame sees."""
    hop: int

    @classmethod
    def of(cls, config: Any, rate: int) -> "Framing":
        """A model that reads spectrograms is taken to give a frame for each 20 ms of at least a tenth of a second."""
        if not hasattr(config, "conv_stride"):
            return cls(rate // 10, rate // 50)
        strides = list(config.conv_stride)
        window = 1 + sum((kernel - 1) * math.prod(strides[:index]) for index, kernel in enumerate(config.conv_kernel))
        return cls(window, math.prod(strides))

    def frames(self, samples: int) -> int:
        return max(0, (samples - self.window) // self.hop + 1)


@dataclass
class Chunk:
    samples: np.ndarray
    start: int
    """In the recording."""
    owned: tuple[int, int]
    """The samples of the chunk that it answers for. The rest is context."""


def cut_chunks(blocks: Iterable[np.ndarray], size: int, context: int) -> Iterator[Chunk]:
    """Chunks of at most `size` samples whose owned parts tile the recording. There is always one."""
    held, start, left = np.empty(0, np.float32), 0, 0
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) > size:
            yield Chunk(held[:size].copy(), start, (left, size - context))
            held, start, left = held[size - 2 * context :], start + size - 2 * context, context
    yield Chunk(held, start, (left, len(held)))


def draw_spans(size: int, share: float, span: int, rng: np.random.Generator) -> np.ndarray:
    """[size]: spans that cover about `share` on average. transformers forces two on any clip, which erases a word."""
    masked, count = np.zeros(size, bool), int(share * size / span + rng.random())
    for start in rng.integers(size - span + 1, size=count) if size > span else ():
        masked[start : start + span] = True
    return masked
