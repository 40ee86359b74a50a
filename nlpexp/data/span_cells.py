"""The shapes in which files write a span, and what an empty list of them means."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from nlpexp.data.findings import Findings
from nlpexp.data.offsets import Given
from nlpexp.data.rows import EmptyLists, Row, listed
from nlpexp.errors import DataError

STARTS: tuple[str, ...] = ("start", "start_offset", "start_idx", "start_index", "startOffset", "start_pos")
STARTS += ("start_char", "begin", "startIndex", "startPos", "char_start", "span_start", "begin_offset")
PAIRS = ("span", "offset", "offsets", "char_span", "position", "pos", "range", "indices")
TYPES = ("label", "labels", "type", "entity_type", "entity_group", "label_type", "tag", "category", "entity")
QUOTES = ("text", "word", "mention", "span", "entity")
LEAST_UNOPENED = 10  # rows
BY_CHANCE = 1e-4


def are_spans(value: Any) -> bool:
    """An empty list is a text that was looked at and holds no entity."""
    is_list = isinstance(value, list | tuple) and all(isinstance(item, list | tuple | dict) for item in value)
    return is_list or isinstance(value, dict)


def _offset(value: Any) -> int | None:
    return int(float(str(value))) if re.fullmatch(r"\d{1,9}(\.0)?", str(value)) else None


def _alone(value: Any) -> Any:
    return value[0] if isinstance(value, list | tuple) and len(value) == 1 else value


def _place(item: dict[str, Any]) -> tuple[Any, Any]:
    if key := next((key for key in STARTS if key in item), None):
        end = item.get(key.replace("start", "end").replace("begin", "end"))
        start = item[key]
    else:
        for pair in (_alone(item.get(key)) for key in PAIRS):
            if isinstance(pair, list | tuple) and len(pair) == 2:
                return pair[0], pair[1]
        if isinstance(words := item.get("index"), list) and words and all(type(word) is int for word in words):
            return (words[0], words[-1]) if words == list(range(words[0], words[0] + len(words))) else (None, None)
        start, end = item.get("offset"), None
    if end is None and type(start) is type(item.get("length")) is int:
        end = start + item["length"]
    return start, end


def _of_object(item: dict[str, Any], text: str) -> tuple[Any, Any, Any, Any]:
    if isinstance(point := _alone(item.get("points")), dict):  # as Dataturks has it
        item = item | point
    named = next((key for key in TYPES if key in item), "")
    quote = next((quote for key in QUOTES if key != named and isinstance(quote := _alone(item.get(key)), str)), None)
    if quote is None and isinstance(name := item.get("name"), str) and name in text:  # it may be a thing's full name
        quote = name
    return *_place(item), item.get(named), quote


def _of_list(item: list[Any], text: str) -> tuple[Any, Any, Any, Any]:
    """Two offsets, side by side or as a pair, a type, and perhaps the words."""
    parts = [part for own in item for part in (own if _is_pair(own) else [own])]
    at = next((at for at in range(len(parts) - 1) if _is_pair(parts[at : at + 2])), None)
    if at is None or len(parts) not in (3, 4):
        return None, None, None, None
    first, *others = parts[:at] + parts[at + 2 :]
    start, end = parts[at : at + 2]
    if others and isinstance(first, str) and isinstance(others[0], str) and first in text:
        length = float(end) - float(start)
        if others[0] not in text or abs(len(first) - length) < abs(len(others[0]) - length):
            return start, end, others[0], first
    return start, end, first, None


def _is_pair(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and None not in map(_offset, value)


def _of_item(item: Any, text: str) -> list[Given]:
    if type(item) is list and list(map(type, item)) == [int, int, str] and item[2].strip():  # the usual, quickly
        return [Given(item[0], item[1], item[2].strip(), None)]
    start, end, kinds, quote = _of_object(item, text) if isinstance(item, dict) else _of_list(list(item), text)
    start, end = _offset(start), _offset(end)
    kinds = str(kinds) if type(kinds) is int else kinds  # as early doccano numbers them
    kinds = kinds if isinstance(kinds, list) and kinds else [kinds]
    if start is None or end is None or not all(isinstance(kind, str) and kind.strip() for kind in kinds):
        raise DataError(f"a span needs a start, an end and a label, not {item!r:.80}.")
    return [Given(start, end, kind.strip(), quote or None) for kind in kinds]


def given_spans(cell: Any, text: str) -> list[Given]:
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
    return [span for item in cell for span in _of_item(item, text)]


def without_unopened(rows: Iterable[Row], cell: str, rule: EmptyLists, findings: Findings) -> Iterator[Row]:
    """doccano and brat give a text that nobody has opened an empty list too. Such rows are made unlabelled.

    People work from the top, so `auto` takes those at the end for unopened, if chance does not explain so many.
    """
    marked, empty, first_empty, run = 0, 0, "", list[Row]()
    for row in rows:
        value = row.values[cell] = listed(row.values.get(cell))
        if not isinstance(value, list) or value:
            marked += are_spans(value) and bool(value)
            empty += len(run)
            yield from run
            run = []
        elif rule == "unlabelled":
            row.values[cell] = None
        else:
            first_empty = first_empty or row.place()
            if marked and rule == "auto":
                run.append(row)
                continue
            empty += 1
        yield row
    is_long = len(run) >= max(LEAST_UNOPENED, 0.1 * (marked + empty + len(run)))
    if is_long and ((empty + 1) / (marked + empty + 2)) ** len(run) < BY_CHANCE:
        message = (
            "The file ends in a long run of texts without spans, which are taken as never opened, and so as "
            "unlabelled; if they do hold no entity, add task.empty_lists=negative"
        )
        findings.add("empty_lists", run[0].place(), message, len(run))
        for row in run:
            row.values[cell] = None
    else:
        empty += len(run)
    if rule == "auto" and marked and empty > max(marked, LEAST_UNOPENED):
        message = "Most texts have no spans, and are read as holding no entity; if nobody has opened them, add "
        findings.add("empty_lists", first_empty, f"{message}task.empty_lists=unlabelled", empty)
    yield from run
