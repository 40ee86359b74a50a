"""The symbols that a CTC head chooses among, and text made fit for them."""

import json
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import regex
import transformers

from nlpexp.data.language import UNSPACED

_GAP_IN_UNSPACED = regex.compile(rf"(?<={UNSPACED}) (?={UNSPACED})")
_MARK = regex.compile(r"(?P<inner>(?<=\w)'(?=\w))|[\p{P}|]")


def normalise(text: str, *, case: str | None, kept: Iterable[str]) -> str:
    """Punctuation becomes a space, unless it is among `kept`. An apostrophe only counts inside a word."""

    if text.isascii() and text.isalpha():  # most of a language model's words
        return text.upper() if case == "upper" else text.lower() if case == "lower" else text

    def mark(match: Any) -> str:
        if match["inner"]:
            return "'" if "'" in kept else ""
        return match[0] if match[0] in kept and match[0] != "'" else " "

    text = regex.sub(r"\p{Cf}", "", unicodedata.normalize("NFKC", text)).replace("’", "'")
    text = text.upper() if case == "upper" else text.lower() if case == "lower" else text
    return _GAP_IN_UNSPACED.sub("", " ".join(_MARK.sub(mark, text).split()))


def normalise_plainly(text: str) -> str:
    """Where no vocabulary says how."""
    return normalise(text, case="lower", kept="'")


@dataclass
class Vocabulary:
    spellings: list[str]
    """What each symbol writes. The blank and other special symbols write nothing."""
    blank: int
    unknown: int | None

    def __post_init__(self) -> None:
        self._ids = {text: id for id, text in reversed(list(enumerate(self.spellings))) if text}
        self._longest = max(map(len, self._ids))
        self.has_word_pieces = any(len(text) > 1 and text[0] == " " for text in self._ids)
        written = "".join(self._ids)
        upper, lower = written != written.lower(), written != written.upper()
        self._case = None if upper and lower else "upper" if upper else "lower"
        self._characters = set(written)

    @classmethod
    def of_tokenizer(cls, tokenizer: Any, size: int, blank: int) -> "Vocabulary":
        delimiter = getattr(tokenizer, "word_delimiter_token", None)
        spellings = [""] * size
        for token, id in tokenizer.get_vocab().items():
            if id < size and id != blank and (token == delimiter or token not in tokenizer.all_special_tokens):
                spellings[id] = " " if token == delimiter else token.replace("▁", " ").replace("Ġ", " ")
        unknown = tokenizer.unk_token_id
        return cls(spellings, blank, unknown if unknown is not None and unknown < size and unknown != blank else None)

    @classmethod
    def of_texts(cls, texts: Iterable[str], earlier: Sequence[str] = ()) -> "Vocabulary":
        """New characters follow the `earlier` spellings."""
        known = [*earlier] or ["", "", " "]
        return cls([*known, *sorted({character for text in texts for character in text} - {*known, "|"})], 0, 1)

    def save_as_tokenizer(self, folder: Path) -> None:
        """For a vocabulary that `of_texts` made."""
        tokens = ["<pad>", "<unk>", "|", *self.spellings[3:]]
        (folder / "vocab.json").write_text(json.dumps({token: id for id, token in enumerate(tokens)}))
        tokenizer = transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"), bos_token=None, eos_token=None)
        tokenizer.save_pretrained(folder)

    def normalise(self, text: str) -> str:
        return normalise(text, case=self._case, kept=self._characters)

    def encode(self, text: str) -> tuple[list[int], list[str]]:
        """Symbols by longest match, and the characters that have none."""
        if self._longest == 1 and self._characters.issuperset(text):
            return list(map(self._ids.__getitem__, text)), []
        text, start, ids, unknown = f" {text}" if self.has_word_pieces else text, 0, [], []
        while start < len(text):
            size = next((n for n in range(self._longest, 0, -1) if text[start : start + n] in self._ids), 0)
            if size:
                ids.append(self._ids[text[start : start + size]])
            elif text[start] != " ":
                unknown.append(text[start])
                if self.unknown is not None:
                    ids.append(self.unknown)
            start += size or 1
        return ids, unknown


def frames_needed(ids: Sequence[int]) -> int:
    """A blank must separate equal neighbours."""
    return len(ids) + sum(a == b for a, b in pairwise(ids))
