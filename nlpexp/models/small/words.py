"""Tokenising by the word, for a model that costs less than its tokenizer. Most words have been met before."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from tokenizers import models, normalizers, pre_tokenizers

from nlpexp.models.tokenizers import encoding_of_words

KEPT_NUMBERS = 1_000_000
SLOT_SHIFT = 44  # which leaves a million slots
BORDER = "\ud800"  # half a character, which no text that has been read can hold
SPLITTERS = (pre_tokenizers.BertPreTokenizer, pre_tokenizers.Whitespace, pre_tokenizers.WhitespaceSplit)


def cuts_by_word(tokenizer: Any) -> bool:
    """Whether a text's tokens are those of its words, each cut alone."""
    backend = tokenizer.backend_tokenizer
    first = backend.pre_tokenizer[0] if isinstance(backend.pre_tokenizer, pre_tokenizers.Sequence) else None
    has_phrases = any(" " in token.content for token in backend.get_added_tokens_decoder().values())
    return isinstance(first or backend.pre_tokenizer, SPLITTERS) and not has_phrases


def whole_words(tokenizer: Any) -> dict[str, int]:
    """The words that are sure to be cut into one token, with its id. Of BERT's tokenizer, its own small ASCII words."""
    backend = tokenizer.backend_tokenizer
    parts = (type(backend.normalizer), type(backend.pre_tokenizer), type(backend.model))
    is_bert = parts == (normalizers.BertNormalizer, pre_tokenizers.BertPreTokenizer, models.WordPiece)
    if not is_bert or not all(token.special for token in backend.get_added_tokens_decoder().values()):
        return {}
    vocabulary, longest = backend.get_vocab(with_added_tokens=False), backend.model.max_input_chars_per_word
    is_plain = re.compile(f"[a-z0-9]{{1,{longest}}}").fullmatch
    return {word: vocabulary[word] for word in filter(is_plain, vocabulary)}


class WordCache:
    """A hash table in arrays. With a dict, looking the words up would take longer than the model does."""

    def __init__(self, tokenizer: Any, before: Sequence[int], after: Sequence[int]) -> None:
        """Each text gets the ids `before` and `after`."""
        self._tokenizer, self._border = tokenizer, [*after, -1, *before]
        self._start_anew()

    def _start_anew(self) -> None:
        whole = whole_words(self._tokenizer)
        self._hashes = _words_of(" ".join([BORDER, *whole, ""]))[2]  # [entries]
        self._ids = np.array([*self._border, *whole.values()])
        self._bounds = np.append(0, len(self._border) + np.arange(len(whole) + 1))  # [entries + 1], in `_ids`
        self._slots = np.zeros(2 ** (64 - SLOT_SHIFT), np.int32)  # by a hash's first bits, the last entry that had them
        self._slots[self._hashes >> SLOT_SHIFT] = np.arange(len(self._hashes))

    def cut(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """[tokens] ids end to end, and [texts] lengths. Python steps through the new words alone."""
        if len(self._ids) + len(self._hashes) > KEPT_NUMBERS:
            self._start_anew()
        text = f" {BORDER} ".join(["", *texts, ""]) + " "
        starts, stops, hashes = _words_of(text)
        self._slots[self._hashes[0] >> SLOT_SHIFT] = 0  # the border, which no tokenizer could cut
        entries = self._slots[hashes >> SLOT_SHIFT]
        if len(missed := np.flatnonzero(self._hashes[entries] != hashes)):
            new, first, which = np.unique(hashes[missed], return_index=True, return_inverse=True)
            places = zip(starts[missed[first]].tolist(), stops[missed[first]].tolist(), strict=True)
            entries[missed] = self._learn([text[start:stop] for start, stop in places], new)[which]
        ids = self._ids[_ranges(self._bounds[entries], self._bounds[entries + 1] - self._bounds[entries])]
        borders = np.flatnonzero(ids < 0)
        ids = ids[borders[0] : borders[-1]]
        return ids[ids >= 0], np.diff(borders) - 1

    def _learn(self, words: list[str], hashes: np.ndarray) -> np.ndarray:
        """Returns their entries."""
        found = encoding_of_words(self._tokenizer, words)
        self._slots[hashes >> SLOT_SHIFT] = entries = len(self._hashes) + np.arange(len(words))
        self._hashes = np.append(self._hashes, hashes)
        self._bounds = np.append(
            self._bounds, len(self._ids) + np.bincount(np.array(found.word_ids, int), minlength=len(words)).cumsum()
        )
        self._ids = np.append(self._ids, np.array(found.ids, int))
        return entries


def _words_of(text: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[words] starts, stops and hashes. A space ends each word, and counts as its last character."""
    codes = np.array([text]).view(np.uint32)
    stops = np.flatnonzero(codes == ord(" "))
    sizes = np.diff(stops, prepend=-1)
    starts = stops + 1 - sizes
    # A random factor for each place in a word. Two words then have one hash with a chance of 2 ** -44 at most.
    factors = np.random.PCG64(0).random_raw(sizes.max())
    return starts, stops, np.add.reduceat(codes * factors[_ranges(0, sizes)], starts)


def _ranges(starts: np.ndarray | int, counts: np.ndarray) -> np.ndarray:
    """Each start, and the numbers that follow it, end to end."""
    return np.arange(counts.sum()) + np.repeat(starts + counts - counts.cumsum(), counts)
