"""The symbols that a CTC head chooses among, and text made fit for them."""

import json
import unicodedata
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import regex
import transformers

from nlpexp.data.language import UNSPACED

Orthography = Literal["standard", "turkic", "folded"]
"""`turkic` pairs I with ı, and İ with i. `folded` is NFKC throughout, with no joiners, and noise marks as words."""

# Letters that NFKC would take apart or exchange: Thai's and Lao's AM, Lao's HO NO and HO MO, Armenian's EW, lone jamo.
_WHOLE = "\u0e33\u0eb3\u0edc\u0edd\u0587" + "".join(map(chr, range(0x3131, 0x318F)))
# With the other signs that belong to a spelling: the joiners, Hebrew's geresh and gershayim, Tibetan's tsheg.
_SPELLING = frozenset(f"'{_WHOLE}\u200c\u200d\u05f3\u05f4\u0f0b")
_WHOLE_LETTER = regex.compile(f"([{_WHOLE}])")
# A joiner is spelling only in the scripts from Arabic to Sinhala, in Khmer and in Mongolian.
_UNSEEN = regex.compile(r"(?P<joiner>(?<=[\u0600-\u0dff\u1780-\u18af])(?:\u200d|\u200c(?=\u200c*\p{L})))|\p{Cf}")
# Beyond the 30 that Unicode allows on one letter (UAX #15). NFKC takes quadratic time to sort them.
_HEAPED_MARKS = regex.compile(r"[\p{M}\uff9e\uff9f]{30}\K[\p{M}\uff9e\uff9f]+")
_GAP_IN_UNSPACED = regex.compile(rf"(?<={UNSPACED}) (?={UNSPACED})")
_MARK = regex.compile(r"(?P<inner>(?<=\w)'(?=\w))|[\p{P}|]")
NOISE = regex.compile(r"\[[^\s\[\]]{1,30}(?: [^\s\[\]]{1,30}){0,2}\]|<[^\s<>]{1,30}>")
"""What transcribers put for a sound that is no word: [noise], [door slams], <unk>."""
DOTLESS_SHARE = 0.2  # of all kinds of i, which only ı and İ tell apart; Turkish has about 0.35
ONE_ALPHABET = 45  # letters


def is_turkic(texts: Iterable[str]) -> bool:
    """A few Turkish names in another language are not enough."""
    counts = Counter(letter for text in texts for letter in regex.findall("[iIıİ]", text))
    return counts["ı"] + counts["İ"] > DOTLESS_SHARE * counts.total()


def _in_case(text: str, case: str | None, orthography: Orthography) -> str:
    if case == "upper":
        return (text.replace("i", "İ") if orthography == "turkic" else text).upper()
    if case == "lower" and orthography != "folded":
        text = text.replace("İ", "i")  # Python would add a second dot
        return (text.replace("I", "ı") if orthography == "turkic" else text).lower()
    return text.lower() if case else text


def _plain_characters(text: str, kept: Container[str], orthography: Orthography) -> str:
    text = _HEAPED_MARKS.sub("", text)
    if orthography == "folded":
        return regex.sub(r"\p{Cf}", "", unicodedata.normalize("NFKC", text))
    parts = _WHOLE_LETTER.split(text)  # the odd ones are such letters
    text = "".join(
        part if n % 2 and part in kept else unicodedata.normalize("NFKC", part) for n, part in enumerate(parts)
    )
    text = _UNSEEN.sub(lambda match: match[0] if match["joiner"] and match[0] in kept else "", text)
    return NOISE.sub(lambda match: match[0] if match[0] in kept else " ", text)


def normalise(text: str, *, case: str | None, kept: Container[str], orthography: Orthography = "standard") -> str:
    """Punctuation becomes a space, unless it is among `kept`. An apostrophe only counts inside a word."""
    if text.isascii() and text.isalpha():  # most of a language model's words
        return _in_case(text, case, orthography)

    def mark(match: Any) -> str:
        if match["inner"]:
            return "'" if "'" in kept else ""
        return match[0] if match[0] in kept and match[0] != "'" else " "

    text = _in_case(_plain_characters(text, kept, orthography).replace("’", "'"), case, orthography)
    return _GAP_IN_UNSPACED.sub("", " ".join(_MARK.sub(mark, text).split()))


def normalise_plainly(text: str, orthography: Orthography) -> str:
    """Where no vocabulary says how."""
    return normalise(text, case="lower", kept="'" if orthography == "folded" else _SPELLING, orthography=orthography)


@dataclass
class Vocabulary:
    spellings: list[str]
    """What each symbol writes. The blank and other special symbols write nothing."""
    blank: int
    unknown: int | None
    orthography: Orthography | Literal["auto"] = field(default="auto", repr=False)
    """`auto` is for a model without transcripts, whose symbols are all that there is to go by."""

    def __post_init__(self) -> None:
        self._ids = {text: id for id, text in reversed(list(enumerate(self.spellings))) if text}
        self._longest = max(map(len, self._ids))
        self.has_word_pieces = any(len(text) > 1 and text[0] == " " for text in self._ids)
        written = "".join(self._ids)
        upper, lower = written != written.lower(), written != written.upper()
        self._case = None if upper and lower else "upper" if upper else "lower"
        self._characters = set(written)
        self._kept = self._characters.union(self._ids)
        if self.orthography == "auto":
            letters = set(filter(str.isalpha, written.lower()))
            is_dotless = "ğ" in letters and "ş" in letters and not self._characters.isdisjoint("ıİ")
            self.orthography = "turkic" if is_dotless and len(letters) <= ONE_ALPHABET else "standard"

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
        assert self.orthography != "auto"
        return normalise(text, case=self._case, kept=self._kept, orthography=self.orthography)

    def encode(self, text: str, stand_in: int | None = None) -> tuple[list[int], list[str]]:
        """Symbols by longest match, and the characters that have none. Those get `stand_in`, or the unknown symbol."""
        stand_in = self.unknown if stand_in is None else stand_in
        if self._longest == 1 and self._characters.issuperset(text):
            return list(map(self._ids.__getitem__, text)), []
        text, start, ids, unknown = f" {text}" if self.has_word_pieces else text, 0, [], []
        while start < len(text):
            size = next((n for n in range(self._longest, 0, -1) if text[start : start + n] in self._ids), 0)
            if size:
                ids.append(self._ids[text[start : start + size]])
            elif text[start] != " ":
                unknown.append(text[start])
                if stand_in is not None:
                    ids.append(stand_in)
            start += size or 1
        return ids, unknown


def frames_needed(ids: Sequence[int]) -> int:
    """A blank must separate equal neighbours."""
    return len(ids) + sum(a == b for a, b in pairwise(ids))
