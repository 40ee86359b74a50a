"""Passages to windows of tokens, with their words and mentions."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import regex

from nlpexp.data.findings import Findings
from nlpexp.data.graph.linking import Linker, link_tokens, spans_of
from nlpexp.data.language import HAN, each_chinese_word
from nlpexp.data.rows import Record
from nlpexp.tasks.frame import pieces_with_offsets
from nlpexp.tasks.windows import even_parts

_HAN = regex.compile(HAN)
_URL = re.compile(r"(?:https?://|www\.)[!-~]+")
UNMASKABLE = -1
BLOCK = 2**16  # tokens


@dataclass(slots=True, kw_only=True)
class Passage(Record):
    text: str

    @property
    def cleaned(self) -> str:
        """URLs become spaces, so that offsets still fit the user's text."""
        return _URL.sub(lambda match: " " * len(match[0]), self.text)


def _pairs(offsets: np.ndarray) -> Iterator[list[int]]:
    """A block at a time: as lists, a long passage's would take a hundred bytes each."""
    return (pair for start in range(0, len(offsets), BLOCK) for pair in offsets[start : start + BLOCK].tolist())


def _middle(bounds: np.ndarray, size: int) -> int:
    return int(bounds[np.abs(2 * bounds - size).argmin()]) if len(bounds) else 0


@dataclass
class PassageEncoder:
    tokenizer: Any
    linker: Linker | None
    room: int
    whole_words: bool

    def encode(self, passages: Sequence[Passage], findings: Findings) -> Iterator[tuple[int, dict[str, Any]]]:
        """`words` numbers each token's word, `middle` is where the halves meet, and `spans` are in characters."""
        texts = [passage.cleaned for passage in passages]
        for number, (text, (ids, offsets)) in enumerate(
            zip(texts, pieces_with_offsets(self.tokenizer, texts), strict=True)
        ):
            links, mentions = link_tokens(self.linker.link(text) if self.linker else [], offsets)
            firsts = spans_of(links)[:, 0]
            starts = self._word_starts(text, offsets)
            opens = starts | (np.diff(links >> 1, prepend=np.int32(-1)) != 0) | (links & 1 == 1)
            bounds = np.flatnonzero(opens & ((links == 0) | (links & 1 == 1)))  # never inside a word or a mention
            has_letters = np.fromiter((any(map(str.isalnum, text[a:b])) for a, b in _pairs(offsets)), bool, len(ids))
            words = self._words(opens, has_letters, links)
            if len(ids) > self.room:
                findings.add("windowed", passages[number].place, "Passages above task.max_length are read in parts")
            for start, stop in even_parts(len(ids), self.room, bounds):
                inner = bounds[slice(*np.searchsorted(bounds, [start + 1, stop]))] - start
                spans = [mention[:2] for mention in mentions[slice(*np.searchsorted(firsts, [start, stop]))]]
                example = {
                    "ids": np.array(ids[start:stop], np.int32),
                    "words": words[start:stop].astype(np.int32),
                    "links": links[start:stop].astype(np.int32),
                    "spans": np.array(spans, np.int32).ravel(),
                    "middle": _middle(inner, stop - start),
                    "plain": starts[start:stop] + 2 * has_letters[start:stop].astype(np.int8),
                }
                yield number, example

    def _words(self, opens: np.ndarray, has_letters: np.ndarray, links: np.ndarray) -> np.ndarray:
        words = np.cumsum(opens, dtype=np.int32) - opens[:1] if self.whole_words else np.arange(len(opens))
        lettered = np.zeros(len(opens), bool)  # by word
        lettered[words[has_letters]] = True
        words[~lettered[words] & (links == 0)] = UNMASKABLE
        return words

    def without_graph(self, example: dict[str, Any]) -> dict[str, Any]:
        """Its words and its middle, had there been no mentions."""
        opens, has_letters = example["plain"] & 1 == 1, example["plain"] > 1
        words = self._words(opens, has_letters, np.zeros_like(example["links"]))
        return example | {"words": words, "middle": _middle(np.flatnonzero(opens[1:]) + 1, len(opens))}

    @staticmethod
    def _word_starts(text: str, offsets: np.ndarray) -> np.ndarray:
        words = each_chinese_word(text) if _HAN.search(text) else (m[0] for m in re.finditer(r"\w+|\W", text))
        ends = np.fromiter(map(len, words), np.int32).cumsum(dtype=np.int32)
        # A token goes with the word of its last character, since it may open with a space.
        blocks = np.array_split(offsets[:, 1], 1 + len(offsets) // BLOCK)
        numbers = np.concatenate([np.searchsorted(ends, block).astype(np.int32) for block in blocks])
        return np.diff(numbers, prepend=np.int32(-1)) != 0
