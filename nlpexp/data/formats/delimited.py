"""CSV and TSV, with any usual separator and quoting."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from nlpexp.data.formats.base import SEPARATORS, TITLE_ROWS
from nlpexp.data.formats.grids import Cells, table_of
from nlpexp.data.rows import Reading, Row, Table, plain_name
from nlpexp.data.text import MAX_LINE, first_lines, read_lines

NOTE_COLUMNS = ("id", "title", "body", "image", "category")

_HINT = re.compile(r'"?sep=(.)"?\s*')  # Excel's first line


def _parse(lines: Iterable[str], **dialect: Any) -> Iterator[Cells]:
    reader = csv.reader(lines, strict=True, **dialect)
    while True:
        start, limit = reader.line_num + 1, csv.field_size_limit(MAX_LINE)
        try:
            cells: list[str] | str = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            cells = f'broken quoting, up to line {reader.line_num} ({error}). Write a quote inside a cell as "".'
        finally:
            csv.field_size_limit(limit)  # it is the whole process's
        yield start, cells


def _grid(path: Path, encoding: str | None, **dialect: Any) -> Iterator[Cells]:
    lines = read_lines(path, encoding, keep_ends=True)
    return _parse(("\n" if number == 1 and _HINT.fullmatch(line) else line for number, line in lines), **dialect)


def _separator(sample: list[str], reading: Reading, usual: str) -> str:
    """The one that splits a line into known names, or else the most lines into equally many cells."""
    if hint := _HINT.fullmatch(sample[0]):
        return hint[1]
    lines = [f"{line}\n" for line in sample if line.strip()]

    def merit(separator: str) -> tuple[int, float, bool]:
        named = [[plain_name(cell) in reading.names for cell in line.split(separator)] for line in lines[:TITLE_ROWS]]
        quoted = [
            cells for _, cells in _parse(lines, delimiter=separator, skipinitialspace=True) if isinstance(cells, list)
        ]
        evenness = 0.0
        for rows in (quoted, [line.split(separator) for line in lines]):
            width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (1, 0)
            evenness = max(evenness, count / len(rows) if width > 1 else 0)
        # Tabs seldom occur by chance, where every sentence may well hold one comma.
        evenness += 0.2 if separator == "\t" and evenness > 0.5 else 0
        names = max((sum(hits) for hits in named if len(hits) > 1), default=0) if evenness > 0 else 0
        return names, evenness, separator == usual

    best = max(SEPARATORS, key=merit)
    names, evenness, _ = merit(best)
    return best if names or evenness > 0.6 else usual


def _quoting(path: Path, encoding: str | None, separator: str, sample: list[str]) -> dict[str, Any]:
    """Whether quotes are CSV's (as in RTE), escaped by a backslash, or part of the text (as in MRPC)."""
    filled = [line for line in sample if line.strip()]
    cut = re.escape(separator)
    single_quoted = sum(bool(re.match(rf"'.*'{cut}|.*{cut}'.*'$", line)) for line in filled)
    mark = "'" if 2 * single_quoted > len(filled) else '"'
    spaced = any(f"{separator} " in line for line in filled[:1]) or any(f"{separator} {mark}" in x for x in filled)
    usual = {"quotechar": mark, "skipinitialspace": spaced and separator != "\t"}
    choices: list[Any] = [usual, usual | {"escapechar": "\\", "doublequote": False}, {"quoting": csv.QUOTE_NONE}]

    def faults(choice: dict[str, Any]) -> tuple[int, bool]:
        widths, joined = Counter[int](), False
        for _, cells in _grid(path, encoding, delimiter=separator, **choice):
            if isinstance(cells, str) or any(cells):
                widths[len(cells) if isinstance(cells, list) else -1 - widths.total()] += 1
                joined = joined or any("\n" in cell for cell in cells)
        # Two stray quotes can swallow the rows between them and still leave a row of the right width.
        return widths.total() - max((n for width, n in widths.items() if width > 0), default=0), joined

    found = [faults(choices[0])]
    escapes = any(f"\\{mark}" in line for line in filled)
    if found[0] == (0, False) and not escapes:
        return choices[0]
    found += [faults(choices[1]) if escapes else (MAX_LINE, True)]
    # Without quoting, a broken row of a CSV file would pass as sound, with its quotes left in the text.
    found += [faults(choices[2])] if separator in "\t|" else []
    return choices[found.index(min(found))]


def read_delimited(path: Path, reading: Reading) -> Table:
    sample = first_lines(path, reading.encoding)
    separator = _separator(sample, reading, "," if ".csv" in path.name.lower() else "\t")
    grid = _grid(path, reading.encoding, delimiter=separator, **_quoting(path, reading.encoding, separator, sample))
    advice = f"Put quotes around a cell that holds {separator!r}, and give every row all its cells."
    return table_of(str(path), grid, reading, advice)


def are_note_rows(sample: list[str]) -> bool:
    """Whether a CSV file opens as NoteLLM's do: five cells, of which the first is an id, and no header."""
    [(_, first)] = list(islice(_parse(f"{line}\n" for line in sample if line.strip()), 1)) or [(0, [])]
    return len(first) == len(NOTE_COLUMNS) and bool(re.fullmatch(r"\S*\d\S*", first[0]) or first[-1].endswith("@"))


def read_note_rows(path: Path, reading: Reading) -> Table:
    def rows() -> Iterator[Row]:
        for number, cells in _grid(path, reading.encoding):
            if isinstance(cells, str):
                yield Row.bad(str(path), number, cells)
            elif len(cells) == len(NOTE_COLUMNS) and any(cells):
                yield Row(dict(zip(NOTE_COLUMNS, cells, strict=True)), str(path), number)
            elif any(cell.strip() for cell in cells):
                problem = f"{len(cells)} cells, where a note has five: {', '.join(NOTE_COLUMNS)}."
                yield Row.bad(str(path), number, f"{problem} Put quotes around a cell that holds a comma.")

    return Table(str(path), list(NOTE_COLUMNS), rows())


def read_ragged(path: Path, encoding: str | None, separator: str | None = None) -> Iterator[Cells]:
    """The cells of a file whose rows may differ in width. Without a `separator`, the commonest is taken."""
    sample = first_lines(path, encoding)
    usual = max(",\t;", key=lambda mark: sum(mark in line for line in sample))
    separator = separator or _separator(sample, Reading(), usual)
    return _grid(path, encoding, delimiter=separator, **_quoting(path, encoding, separator, sample))
