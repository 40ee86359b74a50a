"""The ways in which tools count characters, and how well spans fit a text under each."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal, NamedTuple, get_args

import regex

from nlpexp.data.language import UNSPACED

Units = Literal[
    "characters", "utf16", "characters_lf", "utf16_lf", "characters_crlf", "graphemes", "bytes", "inclusive"
]
"""`_lf` counts CR LF as one, and `_crlf` a lone LF as two. With `inclusive`, the end is the last character."""

UNITS: tuple[Units, ...] = get_args(Units)
USUAL, UNUSUAL = UNITS[:4], UNITS[4:]  # one file may mix Python's and the browsers'
UNITS_COLUMN = "offset_units"

ENOUGH = 1000  # rows that can speak only for the unusual units
MISSES, CUTS_WORD, HAS_BLANK, IS_KNOWN = 4, 2, 1, -1

# Scripts that write no space between words, or none before a particle, say nothing of where a span may end.
_LETTER = rf"(?!{UNSPACED}|[\p{{Hangul}}\p{{Lao}}\p{{Khmer}}\p{{Myanmar}}ー])[\p{{L}}\p{{M}}\p{{N}}]"
_DISPUTED = re.compile("[\r\U00010000-\U0010ffff]")
_INSIDE_WORD = regex.compile(rf"(?<={_LETTER}){_LETTER}")


class Given(NamedTuple):
    """A span as the file has it."""

    start: int
    end: int
    type: str
    quote: str | None


def utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def is_inside_word(text: str, at: int) -> bool:
    return at > 0 and " " not in text[at - 1 : at + 1] and bool(_INSIDE_WORD.match(text, at))


def same_words(first: str, second: str) -> bool:
    """A quote may have other blanks than its text, and Label Studio spells out a line end."""
    return first == second or re.sub(r"\s|\\[nr]", "", first) == re.sub(r"\s|\\[nr]", "", second)


def _places(text: str, units: Units) -> dict[int, int] | None:
    """Python's index for each offset, or None where they are the same."""
    parts = regex.findall(r"\X", text) if units == "graphemes" else re.findall(r"(?s)\r\n|.", text)
    width = {"utf16": utf16_length, "bytes": lambda part: len(part.encode())}.get(units.removesuffix("_lf"), len)
    places, offset, index = {0: 0}, 0, 0
    for part in parts:
        is_one = units == "graphemes" or (part == "\r\n" and units.endswith("_lf"))
        size = 1 if is_one else 2 if (part, units) == ("\n", "characters_crlf") else width(part)
        places |= {offset + 1: index + 1} if part == "\r\n" else {}
        offset, index = offset + size, index + len(part)
        places[offset] = index
    return None if all(offset == index for offset, index in places.items()) else places


@dataclass
class Marking:
    """One text with its spans."""

    text: str
    spans: Sequence[Given]

    def __post_init__(self) -> None:
        self._placed: dict[Units, list[tuple[int, int]]] = {}

    @cached_property
    def _is_plain(self) -> bool:
        return self.text.isascii() and "\n" not in self.text

    def placed(self, units: Units) -> list[tuple[int, int]]:
        """-1 where an offset falls on no character's edge."""
        if units not in self._placed:
            places = None if self._is_plain or units in ("characters", "inclusive") else _places(self.text, units)
            pairs = [(span.start, span.end + (units == "inclusive")) for span in self.spans]
            self._placed[units] = [(places.get(a, -1), places.get(b, -1)) for a, b in pairs] if places else pairs
        return self._placed[units]

    def misfit(self, span: Given, start: int, end: int, known: Collection[str] = ()) -> int:
        words = self.text[start:end]
        if not 0 <= start < end <= len(self.text) or not words.strip():
            return MISSES
        if span.quote is not None:
            return 0 if same_words(words, span.quote) else MISSES
        cuts = is_inside_word(self.text, start) + is_inside_word(self.text, end)
        blanks = words[0].isspace() + words[-1].isspace()
        return CUTS_WORD * cuts + HAS_BLANK * blanks + (IS_KNOWN if words in known else 0)

    def misfits(self, known: Collection[str] = ()) -> dict[Units, int]:
        """`known` are the words of spans whose place is not in doubt."""
        totals: dict[tuple[tuple[int, int], ...], int] = {}
        for placed in {tuple(self.placed(units)) for units in UNITS}:
            totals[placed] = sum(
                self.misfit(span, *place, known) for span, place in zip(self.spans, placed, strict=True)
            )
        return {units: totals[tuple(self.placed(units))] for units in UNITS}

    @cached_property
    def is_disputed(self) -> bool:
        return bool(_DISPUTED.search(self.text)) and any(self.placed(units) != self.placed(USUAL[0]) for units in USUAL)

    def nearest(self, span: Given) -> tuple[int, int] | None:
        """Where its quote is, if one place is far nearer than any other."""
        pattern = r"\s*".join(map(re.escape, (span.quote or "").split()))
        found = [match.span() for match in re.finditer(pattern, self.text)] if pattern else []
        found.sort(key=lambda place: abs(place[0] - span.start))
        distances = [abs(start - span.start) for start, _ in found]
        return found[0] if found and (len(found) == 1 or distances[1] > 3 * distances[0]) else None


class Evidence:
    """What a file's spans say about its units."""

    def __init__(self) -> None:
        self._totals, self._gains = Counter[Units](), Counter[tuple[Units, Units]]()
        self.known: set[str] = set()
        self.best: list[Units] = list(USUAL)
        """Several if they tie."""
        self._undisputed = 0

    def weigh(self, markings: Sequence[Marking]) -> None:
        sure = (marking for marking in markings if not marking.is_disputed)
        self.known = {marking.text[span.start : span.end] for marking in sure for span in marking.spans}
        for marking in markings:
            self._undisputed += not marking.is_disputed
            if self._undisputed > ENOUGH and not marking.is_disputed:
                continue
            misfits = marking.misfits(self.known if marking.is_disputed else ())
            self._totals.update(misfits)
            weight = 1 + any(span.quote is not None for span in marking.spans)
            self._gains.update(
                {pair: weight for pair in product(UNUSUAL, USUAL) if misfits[pair[0]] < misfits[pair[1]]}
            )
        self.best = self._best()

    def _best(self) -> list[Units]:
        """An unusual one must halve the misfits, by more than one row that may be a slip."""
        usual, other = (min(some, key=self._totals.__getitem__) for some in (USUAL, UNUSUAL))
        least = self._totals[usual]
        if least > 0 and 2 * self._totals[other] < least and self._gains[other, usual] > 1:
            return [other]
        return [units for units in USUAL if self._totals[units] == least]
