"""Readers for formats whose rows name their own fields: JSON Lines, JSON arrays, Parquet. And raw text."""

import json
import math
import re
from array import array
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from nlpexp.data.rows import Reading, Row, Table
from nlpexp.data.text import HALF_A_CHARACTER, SURROGATE, first_lines, read_lines
from nlpexp.errors import DataError

MAX_DEPTH = 100
ROWS_AFTER_FAULT = 100_000
MAX_DOCUMENT = 2**29  # characters; JSON Lines has no such limit

_GAP = re.compile(r"[\s,]*")
_WRAPPER = re.compile(r'\s*\{\s*"(data|rows|records|items|examples|results)"\s*:\s*\[(?=\s*\{)')
_ESCAPED_HALF = re.compile(r"\\u[dD][89a-fA-F]")


def json_values(path: Path, encoding: str | None) -> Iterator[tuple[Row, Any]]:
    """A value a line; or a document of values: in an array, in `{"data": [...]}`, or one after another.

    Each comes with an empty row, which has its place and any problem.
    """
    opening, source, before = "\n".join(first_lines(path, encoding)).lstrip(), str(path), 0
    is_array = opening[:1] == "[" and not re.match(r'\[ *"', opening)
    by_line = not is_array and not _WRAPPER.match(opening) and opening.partition("\n")[0].strip() != "{"
    for count, (number, value, text) in enumerate((_lines if by_line else _document)(path, encoding), 1):
        yield Row({}, source, number, (), _problem(value, text), True, count if number == before else 0), value
        before = number


def json_rows(path: Path, encoding: str | None) -> Iterator[Row]:
    for row, value in json_values(path, encoding):
        if not row.problem and not isinstance(value, dict):
            row.problem = f'expected an object such as {{"text": ...}}, found {value!r:.60}.'
        row.values = {} if row.problem else value
        if row.problem or value:
            yield row


def table_of_objects(path: Path, rows: Callable[[], Iterable[Row]]) -> Table:
    # A first pass over the whole file: a column, such as the label, may be missing from the early rows.
    keys: dict[str, Any] = {}
    last = math.inf
    for count, row in enumerate(rows()):
        keys |= row.values
        if row.problem:  # it will most likely stop the command, which should not wait for the rest of a large file
            last = min(last, count + ROWS_AFTER_FAULT)
        if count > last:
            break
    columns = list(keys)
    if not columns and (first := next(iter(rows()), None)):
        first.require_sound()
    return Table(str(path), columns, rows())


def read_json(path: Path, reading: Reading) -> Table:
    return table_of_objects(path, lambda: json_rows(path, reading.encoding))


def _invalid(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg}, column {error.colno}). Write one object a line, or one array of objects."
    return f"the JSON is nested above the limit of {MAX_DEPTH} levels, or holds an endless number. Flatten it."


def _lines(path: Path, encoding: str | None) -> Iterator[tuple[int, Any, str]]:
    for number, line in read_lines(path, encoding):
        if line.strip():
            try:
                yield number, json.loads(line.rstrip().removesuffix(",")), line
            except (RecursionError, ValueError) as error:
                yield number, error, line


def _document(path: Path, encoding: str | None) -> Iterator[tuple[int, Any, str]]:
    parts, size = [], 0
    for _, part in read_lines(path, encoding, limit=MAX_DOCUMENT):
        parts.append(part)
        if (size := size + len(part) + 1) > MAX_DOCUMENT:
            raise DataError(f"{path} is one JSON document above {MAX_DOCUMENT:,} characters. Write one object a line.")
    text, decoder, number, counted = "\n".join(parts), json.JSONDecoder(), 1, 0
    del parts
    wrapped = _WRAPPER.match(text)
    opened = wrapped or re.match(r"\s*\[", text)
    at = opened.end() if opened else 0
    while (at := _GAP.match(text, at).end()) < len(text) and not (opened and text[at] == "]"):  # type: ignore[union-attr]
        number, counted = number + text.count("\n", counted, at), at
        try:
            value, at = decoder.raw_decode(text, at)
        except (RecursionError, ValueError) as error:  # there is no telling where the next row starts
            raise DataError(f"{path}:{getattr(error, 'lineno', number)}: {_invalid(error)}") from error
        yield number, value, text[counted:at]
    if opened and "".join(text[at:].split()) != ("]}" if wrapped else "]"):
        line = number + text.count("\n", counted, at)
        raise DataError(f"{path}:{line}: the array is cut short, or something follows it. Write one array of objects.")


def _problem(value: Any, text: str) -> str | None:
    if isinstance(value, Exception):
        return _invalid(value)
    if not isinstance(value, dict | list):
        return None
    level: list[Any] = [value] if text.count("[") + text.count("{") > MAX_DEPTH else []
    for _ in range(MAX_DEPTH if level else 0):
        inner = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        level = [item for item in inner if isinstance(item, dict | list)]
    if level:
        return _invalid(RecursionError())
    if _ESCAPED_HALF.search(text) and SURROGATE.search(json.dumps(value, ensure_ascii=False)):
        return HALF_A_CHARACTER
    return None


def read_parquet(path: Path, reading: Reading) -> Table:
    import pyarrow
    import pyarrow.parquet

    def rows() -> Iterator[Row]:
        try:
            values = (item for batch in file.iter_batches(4096) for item in batch.to_pylist())
            yield from (Row(item, str(path), number) for number, item in enumerate(values, 1))
        except (pyarrow.ArrowException, OSError) as error:
            raise DataError(f"{path} is damaged: {error} Write it again.") from error

    try:
        file = pyarrow.parquet.ParquetFile(path)
    except (pyarrow.ArrowException, OSError) as error:
        raise DataError(f"{path} is not a readable Parquet file: {error}") from error
    return Table(str(path), file.schema_arrow.names, rows())


def read_text(path: Path, reading: Reading) -> Table:
    """Raw text, an input a line."""
    blank_lines = array("q")

    def rows() -> Iterator[Row]:
        for number, line in read_lines(path, reading.encoding):
            if line.strip():
                yield Row({"text": line}, str(path), number)
            else:
                blank_lines.append(number)

    return Table(str(path), ["text"], rows(), blank_lines=blank_lines)
