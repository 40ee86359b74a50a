"""Lists that a setting names, such as a lexicon or hotwords: an entry on each line, or in each row of a table."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from nlpexp.data.columns.roles import has_type_first
from nlpexp.data.formats.base import Glimpse
from nlpexp.data.formats.delimited import read_ragged
from nlpexp.data.formats.detection import DELIMITED, detect
from nlpexp.data.formats.grids import trimmed
from nlpexp.data.rows import SAMPLE_ROWS, Field, Reading, Table, plain_name
from nlpexp.errors import DataError

log = logging.getLogger(__name__)

COMMENTS = ("# ", "```")
TITLE_AMONG = 20  # rows; among fewer, a lone name without a type is no surprise

Entries = Iterator[tuple[str, list[str]]]
"""The cells of each, with its place."""


def read_list(path: Path, fields: Sequence[Field], key: str) -> Iterator[list[str]]:
    """A cell for each field, of which only the first must be filled. `key` is the setting that names the file."""
    try:
        for place, cells in _entries(path, fields):
            cells = [cell.strip() for cell in cells] + [""] * len(fields)
            if any(cells[len(fields) :]) or (any(cells) and not cells[0]):
                expected = ", and perhaps its ".join(field.name for field in fields)
                raise DataError(
                    f"{place}: {key} takes one {expected} in each row; found {list(filter(None, cells))!r:.80}. Mend "
                    f"the row, or add a header that names the columns: {', '.join(field.name for field in fields)}."
                )
            if cells[0]:
                yield cells[: len(fields)]
    except DataError as error:
        if "dataset.encoding" in str(error):
            raise DataError(f"{key}: {path} is not UTF-8 text. Save it as UTF-8.") from error
        raise


def _names(field: Field) -> set[str]:
    return {plain_name(name) for name in (field.name, *field.aliases)}


def _entries(path: Path, fields: Sequence[Field]) -> Entries:
    reading = Reading(None, {name for field in fields for name in _names(field)}, other_headers=False, fields=fields)
    format = detect(file := Glimpse(path, reading, may_be_raw=False))
    if format is DELIMITED and not any(len(cells) > 1 and _names(fields[0]) & set(cells) for cells in file.cells):
        return _in_order(_lines(file, fields), fields)
    table = format.read(path, reading)
    return _in_order(_rows(table, fields), fields) if table.headerless else _rows(table, fields)


def _in_order(entries: Entries, fields: Sequence[Field]) -> Entries:
    """Where no header helps: without a title above typed names or notes beside them, and each name before its type."""
    first = list(islice(entries, SAMPLE_ROWS))
    widths = [len(trimmed(cells)) for _, cells in first]
    if 0 in widths[:3] and set(widths[: (gap := widths.index(0))]) == {1} and set(widths[gap:]) == {0, 2}:
        first = first[gap:]
    elif len(widths) > TITLE_AMONG and widths[0] == 1 and 1 not in widths[1:] and max(widths) > 1:
        place, cells = first.pop(0)
        log.warning("%s: %r is the only row without a type, so it is read as a title", place, cells[0])
    rows, entries = [cells for _, cells in first if trimmed(cells)], chain(first, entries)
    if len(fields) != 2:
        return entries
    if all(len(cells) == 2 for cells in rows) and has_type_first(rows):
        return ((place, cells[::-1]) for place, cells in entries)
    has_notes = len(set(map(len, rows))) == 1 and any(trimmed(cells[2:]) for cells in rows)
    if has_notes and has_type_first([cells[1::-1] for cells in rows]):
        log.warning("%s: the first two columns are read as name and type, and the others are not", first[0][0])
        return ((place, cells[:2]) for place, cells in entries)
    return entries


def _lines(file: Glimpse, fields: Sequence[Field]) -> Entries:
    """Only a tab parts the cells of a plain list, since a name may hold a comma. A space follows that one."""
    is_parted = len(fields) > 1 and all(re.fullmatch(r"[^\t]+[,;|][^\s\d][^\t]*", line) for line in file.filled)
    for number, cells in read_ragged(file.path, None, None if is_parted or ".csv" in file.suffixes else "\t"):
        if isinstance(cells, str):
            raise DataError(f"{file.path}:{number}: {cells}")
        if len(trimmed(cells)) == 1 and cells[0].startswith(COMMENTS):
            continue
        if number > 1 or not any(plain_name(cell) in _names(fields[0]) for cell in cells[:1]):
            yield f"{file.path}:{number}", cells


def _rows(table: Table, fields: Sequence[Field]) -> Entries:
    """The columns that are named, and else all in their order."""
    named = [next((name for name in table.columns if plain_name(name) in _names(field)), "") for field in fields]
    if not named[0] and not table.headerless:
        raise DataError(f"{table.source} has no column named {fields[0].name}. Rename one of {table.columns!r:.80}.")
    columns = table.columns if table.headerless else named
    if len(named) == len(table.columns) == 2 and not named[1] and named[0] == table.columns[0]:
        columns = table.columns
    for row in table.rows:
        row.require_sound()
        yield row.place(), ["" if row.values.get(name) is None else str(row.values[name]) for name in columns]
