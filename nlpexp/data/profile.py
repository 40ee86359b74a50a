"""What a column holds, judged by a sample of its cells."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import islice, pairwise
from statistics import fmean
from typing import Any, Literal

from nlpexp.data import audio, language
from nlpexp.data.formats.layers import CHUNKS, TYPED_TAG, is_span_tag
from nlpexp.data.rows import listed

Kind = Literal["empty", "object", "spans", "audio", "tags", "date", "constant", "id", "number", "text", "values"]

FLAGS = dict.fromkeys(("0", "0.0", "false", "no"), False) | dict.fromkeys(("1", "1.0", "true", "yes", "x"), True)
NUMBER = re.compile(r"[-+]?(\d+([.,]\d+)?|\.\d+)([eE][-+]?\d+)?")
_MONTH = r"(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
_DAYS: tuple[str, ...] = (r"\d{4}[-/]\d\d?[-/]\d\d?", r"\d\d?[-/.]\d\d?[-/.]\d{4}", r"\d\d?/\d\d?/\d\d")
_DAYS += (rf"(\w{{3,9}},? )?({_MONTH} +\d\d?,?|\d\d?[ -]{_MONTH})([ -]\d{{4}}|(?= \d\d:))",)
DATE = re.compile(rf"({'|'.join(_DAYS)})(,?[T ]\d\d?:\d\d[\w:.+ -]{{0,30}})?")
MISSING = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"}
"""How programs write that a cell has no value."""
BLANKS = {"_", "-", "-X-"}
"""How column files say that a word has no value."""
FEW_ROWS = 5  # fewer say nothing of how values repeat
MANY_ROWS = 20
OPENING = 300  # characters of a cell
ITEMS = 200  # of a cell

_WHOLE = re.compile(r"-?\d{1,18}")
_DESCRIPTIONS: dict[Kind, str] = {
    "empty": "nothing",
    "object": "objects",
    "spans": "spans",
    "audio": "the names of recordings",
    "tags": "tags that mark spans",
    "date": "dates",
    "constant": "one value throughout",
    "id": "another value in each row",
    "number": "numbers",
    "text": "free text",
    "values": "a few repeated values",
}


def count_words(text: str) -> float:
    """About; a script without spaces has a word for each two to four characters."""
    if text.isascii():
        return len(text.split())
    return len(text.split()) + (language.count(language.HAN, text) + language.count(language.UNSPACED, text)) / 4


def _is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return not isinstance(cell, int | float | list | dict) or cell != cell


def _is_span(item: Any) -> bool:
    parts = list(item.values()) if isinstance(item, dict) else item if isinstance(item, list | tuple) else []
    parts = [inner for part in parts for inner in (part if isinstance(part, list) else [part])]
    return sum(type(part) is int for part in parts) >= 2 and any(isinstance(part, str) for part in parts)


def _items(cell: Any) -> list[str]:
    if isinstance(cell, list):
        return [str(item)[:OPENING].strip() for item in cell[:ITEMS]]
    return [] if _is_blank(cell) else str(cell)[: ITEMS * OPENING].split(maxsplit=ITEMS)[:ITEMS]


class Profile:
    """A cell may be a sequence: a list, or a text with its words. `texts` are of whole cells, and `items` of parts."""

    def __init__(self, cells: Sequence[Any], *, is_whole: bool = False) -> None:
        """With `is_whole`, these are all the cells. The first rows of a sorted file are alike, and show no constant."""
        self.cells, self.is_whole = list(map(listed, cells)), is_whole
        self.filled = [cell for cell in self.cells if not _is_blank(cell)]

    @cached_property
    def kind(self) -> Kind:
        if not self.filled:
            return "empty"
        if self._most_are(dict):
            return "object"
        if self.is_listed and (firsts := [cell[0] for cell in self.filled if isinstance(cell, list) and cell]):
            if 2 * sum(map(_is_span, firsts)) > len(firsts):
                return "spans"
            if 2 * sum(isinstance(item, list | tuple | dict) for item in firsts) > len(firsts):
                return "object"
        if self._mostly(re.compile(f"(?i).*({'|'.join(map(re.escape, audio.SUFFIXES))})")):
            return "audio"
        if self.span_types is not None and (self.is_listed or self.is_marked or max(self.lengths) > 1):
            return "tags"
        if self._mostly(DATE):
            return "date"
        if self.is_whole and len(self.filled) == len(self.cells) >= FEW_ROWS and self._is_alike():
            return "constant"
        if not self.is_numeric and (self.words >= 8 or (self.words >= 2.5 and self.variety > 0.5)):
            return "text"
        if self._are_ids():
            return "id"
        return "number" if self.is_numeric else "values"

    def describe(self) -> str:
        if self.kind in ("empty", "object", "spans"):
            return _DESCRIPTIONS[self.kind]
        by_item = self.kind == "tags" or self.is_listed
        shown = (self.items if by_item else self.texts).most_common(1 if self.kind == "text" and not by_item else 2)
        what = "sequences" if by_item and self.kind not in ("tags", "constant") else _DESCRIPTIONS[self.kind]
        what = "short texts" if self.kind == "values" and not by_item and self.variety > 0.8 else what
        return f"{what}, such as {' and '.join(repr(text[:30]) for text, _ in shown) or '[]'}"

    def _most_are(self, kind: type) -> bool:
        return 2 * sum(isinstance(cell, kind) for cell in self.filled) > len(self.filled)

    def _mostly(self, pattern: re.Pattern[str]) -> bool:
        return sum(count for text, count in self.texts.items() if pattern.fullmatch(text)) > 0.8 * len(self.filled)

    def _is_alike(self) -> bool:
        """A tool may offer its options in another order each time."""
        return len(set(map(frozenset, self.sequences)) if self.is_listed else self.texts) == 1

    def _are_ids(self) -> bool:
        if self.is_numeric and len(self.filled) >= MANY_ROWS and self._counts_up():
            return True
        if self.variety < 1 or len(self.filled) < 3 or self.is_listed:
            return False
        if self.is_numeric:
            return all(map(_WHOLE.fullmatch, self.texts))
        return all(re.search(r"\d|://|\w@\w", text) for text in self.texts)

    def _counts_up(self) -> bool:
        """However a spreadsheet has spelt the numbers, and though a few cells are something else."""
        bare = (re.sub(r"[.,](?=\d{3}\b)", "", text) for text in self.texts if NUMBER.fullmatch(text))
        numbers = [float(text.replace(",", ".")) for text in bare]
        return sum(second - first == 1 for first, second in pairwise(numbers)) >= 0.8 * len(self.filled)

    # Whole cells

    @cached_property
    def texts(self) -> Counter[str]:
        texts = (" ".join(_items(cell)) if isinstance(cell, list) else str(cell).strip() for cell in self.filled)
        # Long texts may differ only at their ends.
        return Counter(text if len(text) <= 2 * OPENING else text[:OPENING] + text[-OPENING:] for text in texts)

    @property
    def variety(self) -> float:
        return len(self.texts) / max(1, len(self.filled))

    def goes_with(self, other: "Profile") -> bool:
        """Whether the two spell the same things, as a class's number and its name do."""
        own, others = (list(map(str, column.cells)) for column in (self, other))
        return len(set(zip(own, others, strict=True))) == len(set(own)) == len(set(others))

    @cached_property
    def words(self) -> float:
        """In a cell, on average."""
        return sum(count_words(text) * count for text, count in self.texts.items()) / max(1, len(self.filled))

    @cached_property
    def is_numeric(self) -> bool:
        return self._mostly(NUMBER)

    @cached_property
    def is_flags(self) -> bool:
        return bool(self.filled) and {text.casefold() for text in self.texts} <= FLAGS.keys()

    @cached_property
    def density(self) -> float | None:
        """For whole numbers, the share of their range that occurs. Row numbers and class indices fill it."""
        if not self.texts or not all(map(_WHOLE.fullmatch, self.texts)):
            return None
        numbers = list(map(int, self.texts))
        return len(numbers) / (max(numbers) - min(numbers) + 1)

    @property
    def is_counts(self) -> bool:
        """As votes or lengths are: scattered whole numbers, and not of one width as codes would be."""
        return (self.density or 1) < 0.5 and len(self.texts) >= FEW_ROWS and len(set(map(len, self.texts))) > 1

    @property
    def is_sentences(self) -> bool:
        """Long, never repeated, and no list of labels."""
        if self.kind != "text" or self.is_listed or len(self.filled) < FEW_ROWS or self.variety < 0.9:
            return False
        return fmean(max(map(count_words, re.split(r"[#|;,]|\b\d+\b", text))) for text in self.texts) >= 5

    # Their items

    @cached_property
    def is_listed(self) -> bool:
        return self._most_are(list)

    @cached_property
    def sequences(self) -> list[list[str]]:
        return list(map(_items, self.cells))

    @cached_property
    def lengths(self) -> list[int]:
        return list(map(len, self.sequences))

    @cached_property
    def flat(self) -> list[str]:
        return [item for sequence in self.sequences for item in sequence]

    @cached_property
    def items(self) -> Counter[str]:
        return Counter(self.flat)

    def runs_with(self, other: "Profile") -> bool:
        """Whether it has an item for each of the other's, as tags have for words."""
        equal = sum(own == others > 0 for own, others in zip(self.lengths, other.lengths, strict=True))
        return equal >= 0.9 * len(self.cells) and (self.is_listed or max(self.lengths) > 1)

    def _share(self, pattern: str) -> float:
        return sum(count for item, count in self.items.items() if re.fullmatch(pattern, item)) / max(1, len(self.flat))

    @cached_property
    def span_types(self) -> set[str] | None:
        """None unless the items are tags of a scheme. A few may be broken, so that they are named later."""
        counts = Counter({item: count for item, count in self.items.items() if item not in BLANKS})
        outside = counts.pop("O", 0)
        if outside > counts.total() and outside > len(self.flat) / 3 and not any(map(is_span_tag, counts)):
            return set(counts)  # bare types
        broken = sum(count for item, count in counts.items() if not is_span_tag(item))
        if not counts or broken > 0.1 * (counts.total() + outside):
            return None
        types = {found[1] or found[2] for item in counts if (found := TYPED_TAG.fullmatch(item))}
        return types or ({""} if "B" in counts and (outside or counts.keys() & set("IME")) else None)

    @cached_property
    def is_marked(self) -> bool:
        """Its tags have both a mark and a type, which no other column has by chance."""
        has_both = any(item[:2] in ("B-", "B_") or item[-2:] in ("-B", "_B") for item in self.items)
        is_typed = any(map(TYPED_TAG.fullmatch, self.items)) and (has_both or "O" in self.items or self.is_listed)
        return self.span_types is not None and is_typed and not self.is_chunks

    @property
    def is_chunks(self) -> bool:
        return bool((self.span_types or set()) & CHUNKS)

    @cached_property
    def is_positions(self) -> bool:
        """Its items number or place the words: `3`, `1-2`, `10 14` or `w17`."""
        if self._share(r"[-+\d.,: ]*\d") > 0.9:
            return True
        return len(self.flat) > 2 and len(self.items) == len(self.flat) and self._share(r"\S*\d\S*") == 1

    @property
    def is_rising(self) -> bool:
        numbers = ([int(item) for item in sequence if _WHOLE.fullmatch(item)] for sequence in self.sequences)
        steps = [second > first for some in numbers for first, second in pairwise(some)]
        return len(steps) > 1 and sum(steps) >= 0.9 * len(steps)

    @property
    def varies(self) -> bool:
        """Within a cell. An annotator's name, or a sentence's number, does not."""
        return any(len(set(sequence) - BLANKS) > 1 for sequence in self.sequences)

    @property
    def is_coded(self) -> bool:
        """Its items are spelt as codes are, such as `NNP`, `Case=Nom` or `nmod:poss`."""
        return self._share(r"[A-Z\d\W_]+|.*\w[=|:+]\w.*") > 0.9

    @property
    def is_vocabulary(self) -> bool:
        """It has more distinct items than a tag set would, for its size."""
        return len(self.items) >= max(MANY_ROWS, 4 * math.sqrt(len(self.flat))) and not self.is_coded

    @property
    def has_long_items(self) -> bool:
        some = list(islice(self.items, ITEMS))
        return len(some) > 2 and self.span_types is None and fmean(map(count_words, some)) >= 4
