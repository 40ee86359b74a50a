"""Argilla's records, nested or flattened. Each question is a column, `NAME.responses`; a suggestion is no answer."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.formats.delimited import read_delimited
from nlpexp.data.formats.objects import json_rows, read_parquet, table_of_objects
from nlpexp.data.formats.tools.marked import NO_SPANS
from nlpexp.data.formats.tools.votes import Votes
from nlpexp.data.rows import Reading, Row, Table, listed, plain_name
from nlpexp.data.text import opening_bytes

RESPONSES = ".responses"
_SUGGESTED = re.compile(r".+[.-]suggestion([.-].+)?|suggestions|prediction(_agent)?")
BOOKKEEPING = {"status", "_server_id", "inserted_at", "updated_at", "vectors", "annotation_agent", "event_timestamp"}
BOOKKEEPING |= {"explanation", "metrics", "multi_label", "search_keywords", "tokens"}
NOT_GIVEN = ("draft", "discarded", "edited")
VERSION_1 = {"annotation", "annotation_agent", "prediction_agent"}


def _are_its_columns(columns: Iterable[str]) -> bool:
    names = set(columns)
    is_flat = any(name.endswith((RESPONSES, "-suggestion-metadata")) for name in names)
    return is_flat or {"fields", "responses"} <= names or names >= VERSION_1


def _is_parquet(path: Path) -> bool:
    return path.is_file() and opening_bytes(path).startswith(b"PAR1")


def fits(file: Glimpse) -> bool:
    if file.is_json:
        return _are_its_columns(key for row in file.objects for key in row)
    return _are_its_columns(re.findall(r'[^,;\t"]+', file.filled[0]))


def _fits_parquet(file: Glimpse) -> bool:
    return _is_parquet(file.path) and _are_its_columns(read_parquet(file.path, file.reading).columns)


def _list(cell: Any) -> list[Any]:
    return value if isinstance(value := listed(cell), list) else []


def _responses(values: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """By question. Each has its `value`, and perhaps a `status`."""
    found = {}
    for name, cell in (values["responses"] if isinstance(values.get("responses"), dict) else {}).items():
        found[name] = _list(cell)
    for key, cell in values.items():
        if key.endswith(RESPONSES):
            states = _list(values.get(f"{key}.status")) or [None] * len(_list(cell))
            pairs = zip(_list(cell), states, strict=False)
            found[key.removesuffix(RESPONSES)] = [{"value": value, "status": status} for value, status in pairs]
        elif f"{key}-suggestion-metadata" in values:
            found[key] = _list(cell)
    if values.keys() >= VERSION_1:
        found["annotation"] = [{"value": listed(values["annotation"]), "status": values.get("status")}]
    return found


def _submitted(responses: list[Any]) -> list[Any]:
    given = (one for one in responses if isinstance(one, dict) and str(one.get("status")).lower() not in NOT_GIVEN)
    return [one["value"] for one in given if one.get("value") not in (None, "")]


def _data(values: dict[str, Any], questions: Iterable[str], reading: Reading) -> dict[str, Any]:
    """What was suggested is kept only for a user who names its column."""
    nested = [key for key in ("metadata", "inputs", "fields") if isinstance(values.get(key), dict)]
    dropped = {*BOOKKEEPING, *nested, "responses", *(name for name in questions if f"{name}{RESPONSES}" not in values)}
    return {
        key: value
        for key, value in values.items()
        if key not in dropped and RESPONSES not in key
        if not _SUGGESTED.fullmatch(key) or plain_name(key) in reading.names
    } | {key: value for name in nested for key, value in values[name].items()}


def read(path: Path, reading: Reading) -> Table:
    if _is_parquet(path):
        given = read_parquet(path, reading).rows
    else:
        is_json = Glimpse(path, reading, False).is_json
        given = json_rows(path, reading.encoding) if is_json else read_delimited(path, reading).rows
    rows, votes, marks_spans = list[Row](), Votes(), dict[str, bool]()
    for row in given:
        responses = _responses(row.values)
        values = _data(row.values, responses, reading)
        for question, answers in ((question, _submitted(own)) for question, own in responses.items()):
            if answers:
                column = question + RESPONSES
                values[column] = votes.decide(column, answers, row.place())
                items = (item for answer in answers if isinstance(answer, list) for item in answer)
                marks_spans[column] = marks_spans.get(column) or any(isinstance(item, dict | list) for item in items)
        rows.append(row if row.problem else row.with_values(values))
    spans = [column for column, has_spans in marks_spans.items() if has_spans]
    for row in rows:
        row.values |= {column: NO_SPANS for column in spans if row.values.get(column) == []}
    table = table_of_objects(path, lambda: rows)
    labels = [column for column in marks_spans if column not in spans]
    if not marks_spans:  # no other column is to pass for the answers
        spans = labels = ["responses"]
        table.columns += labels
    table.offer(reading.fields, "spans", spans)
    table.offer(reading.fields, "labels", labels)
    votes.report(table.findings, list(marks_spans))
    return table


FORMATS = (
    FileFormat("argilla", read, fits, ("json", "lines")),
    FileFormat("argilla_parquet", read, _fits_parquet, ("path",)),
)
