"""Readers for formats that give a record a row: JSON Lines, JSON arrays, CSV and TSV, Parquet, plain text."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from nlpexp.data.rows import Row, Table
from nlpexp.data.text import read_lines
from nlpexp.errors import DataError

SEPARATORS = "\t,;|"
SAMPLE_ROWS = 1000
MAX_CELL = 16 * 2**20
NOTE_COLUMNS = ("id", "title", "body", "image", "category")


def read_json(path: Path, encoding: str | None) -> Table:
    """One object a line, or one array of objects."""
    first = next((line.lstrip() for _, line in read_lines(path, encoding) if line.strip()), "")
    items = _array_items if first.startswith("[") else _line_items

    def rows() -> Iterator[Row]:
        for number, value in items(path, encoding):
            if not isinstance(value, dict):
                raise DataError(f'{path}:{number}: expected an object such as {{"text": ...}}, found {value!r:.60}.')
            if value:
                yield Row(value, str(path), number)

    # A first pass over the whole file: a column, such as the label, may be missing from the early rows.
    return Table(str(path), list(dict.fromkeys(key for row in rows() for key in row.values)), rows())


def _line_items(path: Path, encoding: str | None) -> Iterator[tuple[int, Any]]:
    for number, line in read_lines(path, encoding):
        if line.strip():
            yield number, _parse(lambda line=line: json.loads(line), path, number)  # type: ignore[misc]


def _array_items(path: Path, encoding: str | None) -> Iterator[tuple[int, Any]]:
    text = "\n".join(line for _, line in read_lines(path, encoding))
    count = len(_parse(lambda: json.loads(text), path, 1))
    # The text is valid, so walk it again to learn on which line each item starts.
    decoder, position, number, counted = json.JSONDecoder(), text.index("[") + 1, 1, 0
    for _ in range(count):
        while text[position] in " \t\n,":
            position += 1
        number, counted = number + text.count("\n", counted, position), position
        value, position = decoder.raw_decode(text, position)
        yield number, value


def _parse(load: Callable[[], Any], path: Path, first_line: int) -> Any:
    try:
        return load()
    except json.JSONDecodeError as error:
        raise DataError(
            f"{path}:{first_line + error.lineno - 1}: not valid JSON ({error.msg}, column {error.colno}). "
            "Write one object a line, or one array of objects."
        ) from error
    except (RecursionError, ValueError) as error:
        raise DataError(f"{path}:{first_line}: the JSON is nested too deeply or holds an endless number.") from error


def read_delimited(path: Path, encoding: str | None) -> Table:
    """CSV or TSV. Every cell stays text, so `NA` and `007` survive."""
    csv.field_size_limit(MAX_CELL)
    first = next((line for _, line in read_lines(path, encoding) if line.strip()), "")
    separator = "\t" if "\t" in first else max(SEPARATORS, key=first.count)
    if separator not in first:
        separator = "," if ".csv" in path.suffixes else "\t"
    quoting = csv.QUOTE_NONE if separator in "\t|" and not _is_quoted(path, encoding, separator) else csv.QUOTE_MINIMAL
    cells = _cells(path, encoding, separator, quoting)
    sample = list(islice(cells, SAMPLE_ROWS))
    header = [name.strip() for name in sample[0][1]] if sample else []
    headerless = _is_data(header, [values for _, values in sample[1:]])
    header = [name if name and header.count(name) == 1 and not headerless else str(i) for i, name in enumerate(header)]

    def rows() -> Iterator[Row]:
        for number, values in chain(sample[not headerless :], cells):
            if len(values) < len(header) or any(values[len(header) :]):
                raise DataError(
                    f"{path}:{number}: {len(values)} cells where the first row has {len(header)}. "
                    f"Put quotes around a cell that holds {separator!r}, and give every row all its cells."
                )
            yield Row(dict(zip(header, values, strict=False)), str(path), number)

    return Table(str(path), header, rows(), headerless=headerless)


def are_note_rows(sample: list[str]) -> bool:
    """Whether a CSV file opens as NoteLLM's do: five cells, of which the first is an id, and no header."""
    try:
        first = next(csv.reader(f"{line}\n" for line in sample if line.strip()), [])
    except csv.Error:
        return False
    return len(first) == len(NOTE_COLUMNS) and bool(re.fullmatch(r"\S*\d\S*", first[0]) or first[-1].endswith("@"))


def read_note_rows(path: Path, encoding: str | None) -> Table:
    def rows() -> Iterator[Row]:
        for number, values in _cells(path, encoding, ",", csv.QUOTE_MINIMAL):
            if len(values) != len(NOTE_COLUMNS):
                raise DataError(
                    f"{path}:{number}: {len(values)} cells, where a note has five: {', '.join(NOTE_COLUMNS)}. "
                    "Put quotes around a cell that holds a comma."
                )
            yield Row(dict(zip(NOTE_COLUMNS, values, strict=True)), str(path), number)

    csv.field_size_limit(MAX_CELL)
    return Table(str(path), list(NOTE_COLUMNS), rows())


def _is_data(first: list[str], rest: list[list[str]]) -> bool:
    """Whether the first row is a record: a header's cells are short names, and do not recur below it."""
    for index, cell in enumerate(first):
        below = [values[index].strip() for values in rest if index < len(values)]
        if cell and (cell in below or re.fullmatch(r"-?\d+(\.\d+)?|.*\w[.!?。！？]|.*\.(wav|flac|mp3|ogg)", cell)):
            return not any(name.lower() in ("text", "label", "sentence", "id", "path") for name in first)
    return any(len(cell.split()) > 8 or len(cell) > 80 for cell in first)


def _cells(path: Path, encoding: str | None, separator: str, quoting: Any) -> Iterator[tuple[int, list[str]]]:
    lines = (line for _, line in read_lines(path, encoding, keep_ends=True))
    reader, start = csv.reader(lines, delimiter=separator, quoting=quoting, strict=True), 1
    try:
        for values in reader:
            if any(value.strip() for value in values):
                yield start, values
            start = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f'{path}:{start}: broken quoting ({error}). Write a quote inside a cell as "".') from error


def _is_quoted(path: Path, encoding: str | None, separator: str) -> bool:
    """Whether a TSV file's quotes are CSV quoting (RTE) or part of its text (MRPC, STS-B)."""
    plain = {len(values) for _, values in _cells(path, encoding, separator, csv.QUOTE_NONE)}
    try:
        widths, joined = set(), False
        for _, values in _cells(path, encoding, separator, csv.QUOTE_MINIMAL):
            widths.add(len(values))
            joined = joined or any("\n" in value for value in values)
    except DataError:
        return False
    # Two stray quotes can swallow the rows between them and still leave a row of the right width.
    return len(plain) > 1 or (len(widths) == 1 and not joined)


def read_parquet(path: Path, encoding: str | None) -> Table:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
    except (pyarrow.ArrowException, OSError) as error:
        raise DataError(f"{path} is not a readable Parquet file: {error}") from error
    values = (item for batch in file.iter_batches() for item in batch.to_pylist())
    return Table(str(path), file.schema_arrow.names, (Row(item, str(path), n) for n, item in enumerate(values, 1)))


def read_text(path: Path, encoding: str | None) -> Table:
    """Raw text, an input a line."""
    rows = (Row({"text": line}, str(path), number) for number, line in read_lines(path, encoding) if line.strip())
    return Table(str(path), ["text"], rows)


def first_lines(path: Path, encoding: str | None) -> list[str]:
    return [line for _, line in islice(read_lines(path, encoding), SAMPLE_ROWS)]
