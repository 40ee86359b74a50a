"""Spans that count words, as GLiNER's and SpERT's do, made into a tag for each word."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Literal, get_args

from nlpexp.data.formats.tools.marked import Stretch
from nlpexp.data.offsets import Given, same_words
from nlpexp.errors import DataError

WordUnits = Literal["words", "words_inclusive"]
"""With `words`, the end is the word after the span; with `words_inclusive`, its last."""

WORD_UNITS: tuple[WordUnits, ...] = get_args(WordUnits)
MISSES, ENDS_ODDLY = 10, 1
ENOUGH = 20  # spans, among which one is surely a single word


@dataclass
class WordMarking:
    """One sentence with its spans."""

    words: list[str]
    spans: Sequence[Given]

    @cached_property
    def text(self) -> str:
        return " ".join(self.words)

    def covered(self, span: Given, units: WordUnits) -> list[str]:
        """Empty if the span does not lie among the words, or quotes others."""
        stop = span.end + (units == "words_inclusive")
        words = self.words[span.start : stop] if stop <= len(self.words) else []
        return words if span.quote is None or same_words("".join(words), span.quote) else []

    def fits(self, units: WordUnits) -> bool:
        return all(self.covered(span, units) for span in self.spans)

    def misfit(self, units: WordUnits) -> int:
        total = 0
        for span in self.spans:
            if not (words := self.covered(span, units)):
                total += MISSES
            elif span.quote is None:
                first, last = words[0], words[-1]
                total += ENDS_ODDLY * (not any(map(str.isalnum, last)) or (first[:1].isupper() and last.islower()))
        return total

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(len(word) + 1 for word in self.words)]

    def stretches(self, units: WordUnits) -> list[Stretch]:
        """In `text`."""
        found = []
        for span in self.spans:
            if not (words := self.covered(span, units)):
                what = "is not among the" if span.quote is None else f"is not {span.quote!r:.40} in the"
                raise DataError(
                    f"the span {span.start} to {span.end} {what} {len(self.words)} words, counted from 0 as "
                    f"dataset.offsets={units} does. If it counts characters, give the row its text."
                )
            found.append(Stretch(self._starts[span.start], self._starts[span.start + len(words)] - 1, span.type))
        return found

    def layers(self, stretches: Sequence[Stretch]) -> list[list[str]]:
        """BIO tags. A span lies in the first layer that has room, and the outer of two comes first."""
        word_at, layers = {start: word for word, start in enumerate(self._starts)}, [["O"] * len(self.words)]
        for start, end, kind in sorted(stretches, key=lambda stretch: (stretch.start, -stretch.end)):
            first, stop = word_at[start], word_at[end + 1]
            if (tags := next((tags for tags in layers if set(tags[first:stop]) == {"O"}), None)) is None:
                layers.append(tags := ["O"] * len(self.words))
            tags[first:stop] = [f"B-{kind}", *[f"I-{kind}"] * (stop - first - 1)]
        return layers


def units_of(markings: Sequence[WordMarking], place: str) -> WordUnits:
    exclusive, inclusive = (sum(marking.misfit(units) for marking in markings) for units in WORD_UNITS)
    spans = [(marking, span) for marking in markings for span in marking.spans]
    if len(spans) >= ENOUGH and all(span.start != span.end and span.quote is None for _, span in spans):
        inclusive += MISSES * any(span.end - span.start == 1 for _, span in spans)
    if exclusive != inclusive or not spans:
        return "words" if exclusive < inclusive else "words_inclusive"
    marking, span = spans[0]
    if not any(marking.covered(span, units) for units in WORD_UNITS):
        return "words"  # its row is named
    shorter, longer = (" ".join(marking.words[span.start : span.end + more]) for more in (0, 1))
    raise DataError(
        f"{place}: the spans count words, and nothing shows where they end. Add dataset.offsets=words if this one is "
        f"{shorter!r:.40}, or dataset.offsets=words_inclusive if it is {longer!r:.40}; for predict and evaluate the "
        "key is offsets."
    )
