"""CSV and TSV, with any usual separator and quoting."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from nlpexp.data.formats.base import SEPARATORS, TITLE_ROWS
from nlpexp.data.formats.grids import Cells, table_of
from nlpexp.data.profile import DATE, NUMBER
from nlpexp.data.rows import Reading, Row, Table, plain_name
from nlpexp.data.text import MAX_LINE, Lines, first_lines, read_lines

NOTE_COLUMNS = ("id", "title", "body", "image", "category")
LINES_AFTER_FAULT = 100_000  # quotings are compared no further, so that a large broken file is refused soon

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
    return _cells(read_lines(path, encoding, keep_ends=True), **dialect)


def _cells(lines: Lines, **dialect: Any) -> Iterator[Cells]:
    return _parse(("\n" if number == 1 and _HINT.fullmatch(line) else line for number, line in lines), **dialect)


def _separator(sample: list[str], reading: Reading, usual: str) -> str:
    """The one that splits a line into known names, or else the most lines into equally many cells."""
    if hint := _HINT.fullmatch(sample[0]):
        return hint[1]
    lines = [f"{line}\n" for line in sample if line.strip()]

    def merit(separator: str) -> tuple[int, float, bool]:
        named = [[plain_name(cell) in reading.names for cell in line.split(separator)] for line in lines[:TITLE_ROWS]]
        grids = (_parse(lines, delimiter=separator, skipinitialspace=True, quotechar=mark) for mark in "\"'")
        double, single = ([cells for _, cells in grid if isinstance(cells, list)] for grid in grids)
        evenness = 0.0
        for rows in (double, single if len(single) == len(lines) else [], [line.split(separator) for line in lines]):
            width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (1, 0)
            evenness = max(evenness, count / len(rows) if width > 1 else 0)
        # Tabs seldom occur by chance, where every sentence may well hold one comma.
        evenness += 0.2 if separator == "\t" and evenness > 0.5 else 0
        names = max((sum(hits) for hits in named if len(hits) > 1), default=0) if evenness > 0 else 0
        return names, evenness, separator == usual

    best = max(SEPARATORS, key=merit)
    names, evenness, _ = merit(best)
    return best if names or evenness > 0.6 else usual


def _quotings(separator: str, sample: list[str]) -> list[dict[str, Any]]:
    """Quotes may be CSV's (as in RTE), single, escaped by a backslash, or part of the text (as in MRPC)."""
    filled = [line for line in sample if line.strip()]
    cut = re.escape(separator)
    bare = (re.sub(rf'(?<![^{cut}]) ?"(?:[^"]|"")*+"(?![^{cut}])', "", line) for line in filled)
    single_quoted = sum(bool(re.search(rf"(^|{cut} ?)'", line) and re.search(rf"'({cut}|$)", line)) for line in bare)
    marks = ["'"] if 2 * single_quoted > len(filled) else ['"', "'"] if single_quoted else ['"']
    choices: list[dict[str, Any]] = []
    for mark in marks:
        spaced = any(f"{separator} " in line for line in filled[:1]) or any(f"{separator} {mark}" in x for x in filled)
        choices.append({"quotechar": mark, "skipinitialspace": spaced and separator != "\t"})
        if any(f"\\{mark}" in line for line in filled):
            choices.append(choices[-1] | {"escapechar": "\\", "doublequote": False})
        # Without quoting, a broken row of a CSV file would pass as sound, with its quotes left in the text.
        if mark == marks[0] and separator in "\t|":
            choices.append({"quoting": csv.QUOTE_NONE})
    return choices


def _faults(grid: Iterable[Cells], bound: float | None) -> tuple[int, bool, float]:
    """How many rows are broken or of another width, whether a cell has several lines, and the bound for the next."""
    widths, broken, joined, last_line = Counter[int](), 0, False, bound or math.inf
    for number, cells in grid:
        if number > last_line:
            break
        if isinstance(cells, str):
            broken += 1
            if broken == 1 and bound is None:
                last_line = number + LINES_AFTER_FAULT
        elif any(cells):
            widths[len(cells)] += 1
            joined = joined or "\n" in "".join(cells)
    # Two stray quotes can swallow the rows between them and still leave a row of the right width.
    return broken + widths.total() - max(widths.values(), default=0), joined, last_line


def _quoting(path: Path, encoding: str | None, separator: str, sample: list[str]) -> dict[str, Any]:
    """The first of those under which the fewest rows are broken."""
    choices, found, last_line = _quotings(separator, sample), [], None
    for choice in choices if len(choices) > 1 else ():
        *faults, last_line = _faults(_grid(path, encoding, delimiter=separator, **choice), last_line)
        found.append(faults)
        if faults == [0, False]:
            break
    return choices[found.index(min(found)) if found else 0]


def _is_from_r(sample: list[str], separator: str) -> bool:
    """R quotes every text, so that a bare NA is none."""
    bare = "".join((text := "\n".join(sample)).replace('\\"', "").split('"')[::2])
    cells = {cell.strip() for cell in re.split(f"[{separator}\n]", bare)} - {"", "NA", "TRUE", "FALSE"}
    return text.startswith('"') and all(NUMBER.fullmatch(cell) or DATE.fullmatch(cell) for cell in cells)


def _without_na(lines: Lines, separator: str, *, escaped: bool) -> Lines:
    bare_na, is_quoted = re.compile(rf"(?<![^{separator}])NA(?![^{separator}\r\n])"), False
    for number, line in lines:
        parts = re.split(r'(?<!\\)"', line) if escaped else line.split('"')
        if "NA" in line:
            parts[is_quoted::2] = [bare_na.sub("", part) for part in parts[is_quoted::2]]
            line = '"'.join(parts)
        is_quoted ^= len(parts) % 2 == 0
        yield number, line


def read_delimited(path: Path, reading: Reading) -> Table:
    sample = first_lines(path, reading.encoding)
    separator = _separator(sample, reading, "," if ".csv" in path.name.lower() else "\t")
    quoting = _quoting(path, reading.encoding, separator, sample)
    lines = read_lines(path, reading.encoding, keep_ends=True)
    if quoting.get("quotechar") == '"' and not reading.by_layout and _is_from_r(sample, separator):
        lines = _without_na(lines, separator, escaped="escapechar" in quoting)
    advice = f"Put quotes around a cell that holds {separator!r}, and give every row all its cells."
    return table_of(str(path), _cells(lines, delimiter=separator, **quoting), reading, advice)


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
