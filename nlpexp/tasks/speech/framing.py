"""Samples to frames, long recordings to overlapping chunks, and the masks of training."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from nlpexp.data.cache import Example
from nlpexp.data.findings import Findings
from nlpexp.tasks.speech.decoding import Frames
from nlpexp.tasks.speech.records import Utterance

SILENCE = 1e-10  # in power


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

    def at_least(self, size: int) -> "Chunk":
        """A shorter one runs as padding, which no one reads."""
        lack = size - len(self.samples)
        return Chunk(np.pad(self.samples, (0, lack)), self.start, (0, 0)) if lack > 0 else self


def cut_chunks(blocks: Iterable[np.ndarray], size: int, context: int) -> Iterator[Chunk]:
    """Chunks of at most `size` samples whose owned parts tile the recording. There is always one."""
    held, start, left = np.empty(0, np.float32), 0, 0
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) > size:
            yield Chunk(held[:size].copy(), start, (left, size - context))
            held, start, left = held[size - 2 * context :], start + size - 2 * context, context
    yield Chunk(held, start, (left, len(held)))


def owned_frames(chunk: Chunk, ids: np.ndarray, scores: np.ndarray, framing: Framing, rate: int) -> Frames:
    """From the best symbols of all the chunk's frames, and their log-probabilities."""
    hop = framing.hop if len(ids) == framing.frames(len(chunk.samples)) else len(chunk.samples) / len(ids)
    starts = np.arange(len(ids)) * hop
    owned = np.flatnonzero((starts >= chunk.owned[0]) & (starts < chunk.owned[1]))
    times = (chunk.start + starts[owned, None] + [0, hop]) / rate
    power = np.add.reduceat(np.square(chunk.samples, dtype=np.float32), starts.astype(int)) / hop
    return Frames(ids[owned].astype(np.int32), scores[owned], times, 10 * np.log10(power[owned] + SILENCE))


@dataclass
class Chunker:
    """A recording becomes an example for each chunk, and their outputs become its frames."""

    framing: Framing
    rate: int
    chunk_seconds: float
    context_seconds: float

    @property
    def sizes(self) -> list[int]:
        """Of a chunk and of its context, in samples that make whole frames."""
        hop = self.framing.hop
        return [-int(-seconds * self.rate // hop) * hop for seconds in (self.chunk_seconds, self.context_seconds)]

    def examples(self, record: Utterance, ids: Sequence[int], findings: Findings) -> Iterator[Example]:
        for index, cut in enumerate(cut_chunks(record.sound.blocks(self.rate), *self.sizes)):
            if (chunk := cut.at_least(self.framing.window)) is not cut:
                findings.add("too_short", record.place, "Clips shorter than one frame get an empty transcript")
            if index == 1:
                findings.add(
                    "windowed", record.place, "Recordings above task.chunk_seconds are read in overlapping chunks"
                )
            yield {
                "length": self.framing.frames(len(chunk.samples)),
                "audio": chunk.samples,
                "start": chunk.start,
                "owned": np.array(chunk.owned),
                "labels": np.array([] if index else ids, np.int32),
            }

    def frames(self, examples: Sequence[Example], outputs: Tensor, *, joined: bool) -> list[Frames]:
        """Those that each chunk owns. The outputs are `joined` from several examples, or else are of one."""
        scores, ids = (
            part.cpu().numpy() for part in outputs.float().log_softmax(-1).topk(min(outputs.shape[1], Frames.SYMBOLS))
        )
        items, first = [], 0
        for example in examples:
            rows = slice(first, first := first + (int(example["length"]) if joined else len(outputs)))
            chunk = Chunk(example["audio"], example["start"], example["owned"])
            items.append(owned_frames(chunk, ids[rows], scores[rows], self.framing, self.rate))
        return items


def draw_spans(size: int, share: float, span: int, rng: np.random.Generator) -> np.ndarray:
    """[size]: spans that cover about `share` on average. transformers forces two on any clip, which erases a word."""
    masked, count = np.zeros(size, bool), int(share * size / span + rng.random())
    if size > span:
        for start in rng.integers(size - span + 1, size=count):
            masked[start : start + span] = True
    return masked
