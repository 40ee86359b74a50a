"""Spans as tools count them, made into sorted stretches that count as Python does, or into tags for given words."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import Literal

import numpy as np

from nlpexp.data.findings import Findings
from nlpexp.data.formats.layers import NESTED
from nlpexp.data.formats.tools.marked import Stretch
from nlpexp.data.offsets import (
    CUTS_WORD,
    ENOUGH,
    UNITS,
    UNITS_COLUMN,
    USUAL,
    Evidence,
    Marking,
    Units,
    is_inside_word,
)
from nlpexp.data.rows import EmptyLists, Row, listed
from nlpexp.data.span_cells import are_spans as are_spans
from nlpexp.data.span_cells import given_spans, without_unopened
from nlpexp.data.word_spans import WORD_UNITS, WordMarking, WordUnits, units_of
from nlpexp.errors import DataError

Overlaps = Literal["longest", "shortest", "error"]
Offsets = Literal["auto"] | Units | WordUnits

ROWS_WEIGHED = 5000  # before any of them is read
WORDS = "tokens"


@dataclass
class SpanRules:
    overlaps: Overlaps = "error"
    offsets: Offsets = "auto"
    is_used: bool = field(default=False, init=False)


class SpanReader:
    """For one file. A row's `cell` is replaced, if it has spans: by stretches of its `text`, or by its words' tags.

    With `may_overlap`, spans that do are all kept, unless the rules choose among them.
    """

    def __init__(
        self,
        rules: SpanRules,
        findings: Findings,
        *,
        text: str,
        cell: str,
        may_overlap: bool = False,
        empty_lists: EmptyLists = "auto",
    ) -> None:
        self._rules, self._findings, self._text, self._cell = rules, findings, text, cell
        self._evidence, self._may_overlap, self._empty_lists = Evidence(), may_overlap, empty_lists
        self._has_spans = self._is_checked = False
        self._word_units: WordUnits | None = None

    def read(self, rows: Iterable[Row]) -> Iterator[Row]:
        rest = without_unopened(rows, self._cell, self._empty_lists, self._findings)
        while some := list(islice(rest, ROWS_WEIGHED)):
            given = [(row, marking) for row in some if (marking := self._marking(row))]
            if not self._has_spans and (marked := [pair for pair in given if pair[1].spans]):
                self._has_spans, self._word_units = True, self._counted_words(marked)
            if self._word_units:
                self._tag_words(given, self._word_units)
            else:
                self._place_spans([pair for pair in given if isinstance(pair[0].values.get(self._text), str)])
            yield from some

    def _marking(self, row: Row) -> Marking | None:
        if not are_spans(cell := row.values.get(self._cell)):
            return None
        text = row.values.get(self._text)
        text = text if isinstance(text, str) else " ".join(self._words(row))
        try:
            return Marking(text, given_spans(cell, text))
        except DataError as error:
            row.problem = str(error)
            return None

    def _stated(self, row: Row) -> Units | None:
        stated = self._rules.offsets if self._rules.offsets != "auto" else row.values.get(UNITS_COLUMN)
        return next((units for units in UNITS if units == stated), None)

    def _words(self, row: Row) -> list[str]:
        cells = (listed(row.values.get(WORDS)), row.values.get(self._text))
        words = next((cell for cell in cells if isinstance(cell, list)), [])
        return list(map(str, words)) if all(isinstance(word, str | int | float) for word in words) else []

    def _counted_words(self, marked: Sequence[tuple[Row, Marking]]) -> WordUnits | None:
        """None if the spans count characters. Where rows have both a text and its words, the better fit decides."""
        first = marked[0][0]
        stated = self._rules.offsets if self._rules.offsets != "auto" else first.values.get(UNITS_COLUMN)
        if stated in WORD_UNITS or self._stated(first) or not self._words(first):
            return next((units for units in WORD_UNITS if units == stated), None)
        by_word = [WordMarking(self._words(row), marking.spans) for row, marking in marked[:ENOUGH]]
        if isinstance(first.values.get(self._text), str):
            fitting = max(sum(own.fits(units) for own in by_word) for units in WORD_UNITS)
            as_characters = Counter(
                u for _, own in marked[:ENOUGH] for u, misfit in own.misfits().items() if not misfit
            )
            if fitting <= max(0.9 * len(by_word), *as_characters.values(), 0):
                return None
        units = units_of(by_word, first.place())
        self._findings.add("offsets", first.place(), f"Offsets are read as {units}")
        return units

    def _tag_words(self, given: Sequence[tuple[Row, Marking]], units: WordUnits) -> None:
        for row, marking in given:
            self._rules.is_used, own = True, WordMarking(self._words(row) or marking.text.split(), marking.spans)
            try:
                tags, *nested = own.layers(self._apart(row, own.text, own.stretches(units)))
                row.values |= {WORDS: own.words, self._text: None, self._cell: tags, NESTED: nested}
            except DataError as error:
                row.problem = str(error)

    def _place_spans(self, given: Sequence[tuple[Row, Marking]]) -> None:
        for row, marking in given:
            self._rules.is_used, row.values[self._cell] = True, []
            if self._has_spans and not marking.spans:  # words without tags would make the row unlabelled
                row.values[WORDS] = None
        marked = [(row, marking) for row, marking in given if marking.spans]
        open_cases = [(row, marking) for row, marking in marked if not self._stated(row)]
        self._evidence.weigh([marking for _, marking in open_cases])
        if open_cases and not self._is_checked:
            self._require_fit(open_cases[:ENOUGH])
            self._is_checked = True
        for row, marking in marked:
            units = self._stated(row) or self._units(row, marking)
            try:
                row.values[self._cell] = self._apart(row, marking.text, self._stretches(row, marking, units))
            except DataError as error:
                row.problem = str(error)

    def _require_fit(self, cases: Sequence[tuple[Row, Marking]]) -> None:
        """Names with suffixes cut words only at their ends, and those with prefixes only at their starts."""
        units, count = self._evidence.best[0], sum(len(marking.spans) for _, marking in cases)
        cuts = [
            (row, edges)
            for row, marking in cases
            for span, place in zip(marking.spans, marking.placed(units), strict=True)
            if span.quote is None and any(edges := [is_inside_word(marking.text, at) for at in place])
        ]
        at_both_edges = all(10 * sum(edges[edge] for _, edges in cuts) > count for edge in (0, 1))
        if len(cuts) > 3 and 2 * len(cuts) > count and at_both_edges:
            raise DataError(
                f"{cuts[0][0].place()}: most spans cut a word, however characters are counted. They may count words, "
                "or belong to another text. For words between spaces, set dataset.offsets to words, or to "
                "words_inclusive if the end is a span's last; only if they do mark parts of words, to characters."
            )

    def _units(self, row: Row, marking: Marking) -> Units:
        best = self._evidence.best
        if best[0] not in USUAL or not marking.is_disputed:
            return best[0]
        misfits = marking.misfits(self._evidence.known)
        least = min(misfits[units] for units in USUAL)
        fitting = [units for units in USUAL if misfits[units] == least]
        # A row differs from its file only if it then fits without a fault.
        first, *others = [units for units in best if units in fitting] or (fitting if least <= 0 else best)
        if least >= CUTS_WORD or all(span.quote is not None for span in marking.spans):
            return first  # it is checked span by span
        for other in (units for units in others if marking.placed(units) != marking.placed(first)):
            one, two = next(p for p in zip(marking.placed(first), marking.placed(other), strict=True) if p[0] != p[1])
            raise DataError(
                f"{row.place()}: tools count emoji and line ends in different ways, and nothing here shows which. Add "
                f"dataset.offsets={first} if the span is {marking.text[slice(*one)]!r:.40}, or dataset.offsets={other} "
                f"if it is {marking.text[slice(*two)]!r:.40}; for predict and evaluate the key is offsets."
            )
        return first

    def _stretches(self, row: Row, marking: Marking, units: Units) -> Iterator[Stretch]:
        text = marking.text
        for index, span in enumerate(marking.spans):
            (start, end), how = marking.placed(units)[index], f"as {units}"
            if span.quote is not None and marking.misfit(span, start, end):
                fitting = ((marking.placed(unit)[index], f"as {unit}") for unit in UNITS)
                place, how = next(
                    ((place, how) for place, how in fitting if not marking.misfit(span, *place)),
                    (marking.nearest(span), "by the quoted text, which is near them"),
                )
                if place is None:
                    raise DataError(
                        f"the span {span.quote!r:.40} is not at its offsets, which count characters from 0."
                    )
                start, end = place
            if not 0 <= start < end <= len(text) or not (words := text[start:end]).strip():
                raise DataError(
                    f"the span {span.start} to {span.end} holds nothing of the text's {len(text)} characters."
                )
            if (start, end) != span[:2]:
                self._findings.add("offsets", row.place(), f"Offsets are read {how}", example=f"{words!r:.40}")
            start, end = end - len(words.lstrip()), start + len(words.rstrip())
            if is_inside_word(text, start) or is_inside_word(text, end):
                whole = [*text[max(0, start - 30) : start].split(" ")[-1:], words, text[end : end + 30].split(" ")[0]]
                message = "Spans start or end inside a word; mend them unless that is meant"
                self._findings.add(
                    "cut_words", row.place(), message, example=f"{words!r:.40} of {''.join(whole)!r:.80}"
                )
            yield Stretch(start, end, span.type)

    def _apart(self, row: Row, text: str, spans: Iterable[Stretch]) -> list[Stretch]:
        spans = sorted(spans)
        if all(first.end <= second.start for first, second in pairwise(spans)):
            return spans
        if self._may_overlap and self._rules.overlaps == "error":
            return sorted(set(spans))
        rule, kept, taken = self._rules.overlaps, list[Stretch](), np.zeros(len(text), bool)
        sign = 1 if rule == "shortest" else -1
        for span in sorted(set(spans), key=lambda span: (sign * (span.end - span.start), span)):
            if not taken[span.start : span.end].any():
                taken[span.start : span.end] = True
                kept.append(span)
                continue
            rival = next(other for other in kept if other.start < span.end and span.start < other.end)
            shown = [f"{text[one.start : one.end]!r:.40} ({one.type})" for one in (span, rival)]
            if rule == "error":
                raise DataError(
                    f"the spans {' and '.join(shown)} overlap, and a word has one tag. Add dataset.overlaps=longest or "
                    "dataset.overlaps=shortest to keep one; for predict and evaluate the key is overlaps. "
                    "To keep both, train with task.head=spans."
                )
            message = f"Spans overlap another, and are dropped for the {rule}"
            self._findings.add("overlaps", row.place(), message, example=" for ".join(shown))
        return sorted(kept)
