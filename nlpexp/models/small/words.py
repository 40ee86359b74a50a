"""Tokenising by the word, for a model that costs less than its tokenizer. Most words have been met before."""

from collections.abc import Sequence
from operator import itemgetter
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
        self._border = _as_text([*after, -1, *before])
        self._ids: dict[str, str] = {}
        self._characters = 0

    def cut(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """[tokens] ids end to end, and [texts] lengths. No step goes through the words in Python."""
        words = f" {BORDER} ".join(["", *texts, ""]).split(" ")
        try:
            joined = "".join(itemgetter(*words)(self._ids))
        except KeyError:
            self._learn(set(words))
            joined = "".join(itemgetter(*words)(self._ids))
        ids = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), np.int32) - 1
        borders = np.flatnonzero(ids < 0)
        ids = ids[borders[0] : borders[-1]]
        return ids[ids >= 0], np.diff(borders) - 1

    def _learn(self, words: set[str]) -> None:
        if not self._ids or self._characters > KEPT_CHARACTERS:
            self._ids, self._characters = {BORDER: self._border}, 0
        new = list(words.difference(self._ids))
        for word, found in zip(new, encodings(self._tokenizer, new, offsets=False), strict=True):
            self._ids[word] = _as_text(found.ids)
        self._characters += sum(map(len, new))


def _as_text(ids: Sequence[int]) -> str:
    """A character for each, since Python joins nothing faster than strings."""
    return "".join([chr(id + 1) for id in ids])
