"""Tokenising by the word, for a model that costs less than its tokenizer. Most words have been met before."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tokenizers import pre_tokenizers

from nlpexp.models.tokenizers import encodings

KEPT_CHARACTERS = 2_000_000  # some 30 MB with their ids
BORDER = "\ud800"  # half a character, which no text that has been read can hold
SPLITTERS = (pre_tokenizers.BertPreTokenizer, pre_tokenizers.Whitespace, pre_tokenizers.WhitespaceSplit)


def cuts_by_word(tokenizer: Any) -> bool:
    """Whether a text's tokens are those of its words, each cut alone."""
    backend = tokenizer.backend_tokenizer
    first = backend.pre_tokenizer[0] if isinstance(backend.pre_tokenizer, pre_tokenizers.Sequence) else None
    has_phrases = any(" " in token.content for token in backend.get_added_tokens_decoder().values())
    return isinstance(first or backend.pre_tokenizer, SPLITTERS) and not has_phrases


class WordCache:
    def __init__(self, tokenizer: Any, before: Sequence[int], after: Sequence[int]) -> None:
        """Each text gets the ids `before` and `after`."""
        self._tokenizer = tokenizer
        self._border = np.array([*after, -1, *before], np.int32).tobytes()
        self._ids: dict[str, bytes] = {}
        self._characters = 0

    def cut(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """[tokens] ids end to end, and [texts] lengths. No step goes through the words in Python."""
        words = f" {BORDER} ".join(["", *texts, ""]).split(" ")
        try:
            joined = b"".join(map(self._ids.__getitem__, words))
        except KeyError:
            self._learn(set(words))
            joined = b"".join(map(self._ids.__getitem__, words))
        ids = np.frombuffer(joined, np.int32)
        borders = np.flatnonzero(ids < 0)
        ids = ids[borders[0] : borders[-1]]
        return ids[ids >= 0], np.diff(borders) - 1

    def _learn(self, words: set[str]) -> None:
        if not self._ids or self._characters > KEPT_CHARACTERS:
            self._ids, self._characters = {BORDER: self._border}, 0
        new = list(words.difference(self._ids))
        for word, found in zip(new, encodings(self._tokenizer, new, offsets=False), strict=True):
            self._ids[word] = np.array(found.ids, np.int32).tobytes()
        self._characters += sum(map(len, new))
