"""Character spans as tools write them, made into sorted stretches that count as Python does."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import Any, Literal

import numpy as np

from nlpexp.data.findings import Findings
from nlpexp.data.formats.tools.marked import Stretch
from nlpexp.data.offsets import (
    CUTS_WORD,
    ENOUGH,
    UNITS,
    UNITS_COLUMN,
    USUAL,
    Evidence,
    Given,
    Marking,
    Units,
    is_inside_word,
)
from nlpexp.data.rows import Row, listed
from nlpexp.errors import DataError

Overlaps = Literal["longest", "shortest", "error"]
Offsets = Literal["auto"] | Units

ROWS_WEIGHED = 5000  # before any of them is read
STARTS = ("start", "start_offset", "start_idx", "start_index", "startOffset", "start_pos", "start_char", "begin")
TYPES = ("label", "labels", "type", "entity_type", "entity_group", "label_type", "tag", "category", "entity")
QUOTES = ("text", "word", "mention", "span", "entity")


@dataclass
class SpanRules:
    overlaps: Overlaps = "error"
    offsets: Offsets = "auto"
    is_used: bool = field(default=False, init=False)


def are_spans(value: Any) -> bool:
    """An empty list is a text that was looked at and holds no entity."""
    is_list = isinstance(value, list | tuple) and all(isinstance(item, list | tuple | dict) for item in value)
    return is_list or isinstance(value, dict)


def _of_item(item: Any) -> list[Given]:
    if type(item) is list and list(map(type, item)) == [int, int, str] and item[2].strip():  # the usual, quickly
        return [Given(item[0], item[1], item[2].strip(), None)]
    start = end = kinds = quote = None
    if isinstance(item, dict) and (key := next((key for key in STARTS if key in item), None)):
        start, end = item[key], item.get(key.replace("start", "end").replace("begin", "end"))
        named = next((key for key in TYPES if key in item), "")
        kinds, quote = item.get(named), next((item[key] for key in QUOTES if key in item and key != named), None)
    elif not isinstance(item, dict) and len(item) in (3, 4):
        start, end, kinds = item[:3]
    start, end = (int(float(str(at))) if re.fullmatch(r"\d{1,9}(\.0)?", str(at)) else None for at in (start, end))
    kinds = str(kinds) if type(kinds) is int else kinds  # as early doccano numbers them
    kinds = kinds if isinstance(kinds, list) and kinds else [kinds]
    if not (isinstance(start, int) and isinstance(end, int) and all(isinstance(k, str) and k.strip() for k in kinds)):
        raise DataError(f"a span needs a start, an end and a label, not {item!r:.80}.")
    return [Given(start, end, kind.strip(), quote if isinstance(quote, str) and quote else None) for kind in kinds]


def _given(cell: Any) -> list[Given]:
    if isinstance(cell, dict) and isinstance(cell.get("entities"), list) and are_spans(cell["entities"]):
        cell = cell["entities"]
    if isinstance(cell, dict):  # CLUENER's {type: {words: [[start, end]]}}
        try:
            cell = [
                {"start": start, "end": end, "type": kind, "text": words}
                for kind, mentions in cell.items()
                for words, places in mentions.items()
                for start, end in places
            ]
        except (AttributeError, TypeError, ValueError) as error:
            raise DataError(
                f"expected a list of spans, each with a start, an end and a label: {cell!r:.80}."
            ) from error
    return [span for item in cell for span in _of_item(item)]


class SpanReader:
    """For one file. A row's `cell` is replaced, if it has spans and its `text` is one.

    With `may_overlap`, spans that do are all kept, unless the rules choose among them.
    """

    def __init__(
        self, rules: SpanRules, findings: Findings, *, text: str, cell: str, may_overlap: bool = False
    ) -> None:
        self._rules, self._findings, self._text, self._cell = rules, findings, text, cell
        self._evidence, self._may_overlap = Evidence(), may_overlap

    def read(self, rows: Iterable[Row]) -> Iterator[Row]:
        rest, is_first = iter(rows), True
        while some := list(islice(rest, ROWS_WEIGHED)):
            marked = [(row, marking) for row in some if (marking := self._marking(row))]
            open_cases = [(row, marking) for row, marking in marked if not self._stated(row)]
            self._evidence.weigh([marking for _, marking in open_cases])
            self._require_fit(open_cases[:ENOUGH] if is_first else ())
            is_first = is_first and not open_cases
            for row, marking in marked:
                units = self._stated(row) or self._units(row, marking)
                try:
                    row.values[self._cell] = self._apart(row, marking.text, self._stretches(row, marking, units))
                except DataError as error:
                    row.problem = str(error)
            yield from some

    def _marking(self, row: Row) -> Marking | None:
        text = row.values.get(self._text)
        if not isinstance(text, str) or not are_spans(cell := listed(row.values.get(self._cell))):
            return None
        self._rules.is_used, row.values[self._cell] = True, []
        try:
            return Marking(text, spans) if (spans := _given(cell)) else None
        except DataError as error:
            row.problem = str(error)
            return None

    def _stated(self, row: Row) -> Units | None:
        stated = row.values.get(UNITS_COLUMN)
        return self._rules.offsets if self._rules.offsets != "auto" else stated if stated in UNITS else None

    def _require_fit(self, cases: Sequence[tuple[Row, Marking]]) -> None:
        units = self._evidence.best[0]
        cuts = [
            row
            for row, marking in cases
            for span, place in zip(marking.spans, marking.placed(units), strict=True)
            if span.quote is None and any(is_inside_word(marking.text, at) for at in place)
        ]
        if len(cuts) > 3 and 2 * len(cuts) > sum(len(marking.spans) for _, marking in cases):
            raise DataError(
                f"{cuts[0].place()}: most spans cut a word, however characters are counted. They may count words, or "
                "belong to another text. Only if they do mark parts of words, set dataset.offsets to characters."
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
                message = "Spans start or end inside a word, which is cut there; mend them unless that is meant"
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
