"""From rows of cells to a table: what CSV, TSV and Excel share. It finds the header, if there is one."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from nlpexp.data.rows import SAMPLE_ROWS, Reading, Row, Table, plain_name

Cells = tuple[int, list[str] | str]
"""A line number with its cells, or with what is wrong there."""

TITLE_ROWS = 20


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _is_data(first: list[str], rest: list[list[str]]) -> bool:
    """Whether a row with no usual name in it is a record: a header's cells are short, and unlike those below them."""
    for index, cell in enumerate(first):
        below = {_shape(values[index].strip()) for values in rest if index < len(values)}
        if re.fullmatch(r"(O|[BI]-\S+)( (O|[BI]-\S+))+", cell):
            return True
        if cell and (
            _shape(cell) in below or re.fullmatch(r"-?\d+([.,]\d+)?|.*\w ?[.!?。！？]|.*\.(wav|flac|mp3|ogg)", cell)
        ):
            return True
    return any(
        len(cell.split()) > 6 or len(cell) > 60 or len(re.findall("[\u4e00-\u9fff]", cell)) > 8 for cell in first
    )


def _find_start(rows: list[list[str]], reading: Reading) -> tuple[int, bool]:
    """How many rows are a title, and whether the next is a header."""
    usual = Counter(map(_filled, rows)).most_common(1)[0][0]
    for index, cells in enumerate(rows[:TITLE_ROWS]):
        cells = [cell.strip() for cell in cells]
        known = [column for column, cell in enumerate(cells) if plain_name(cell) in reading.names]
        # A label may be called "text" too, but then it recurs.
        repeats = [own for own in rows[index + 1 :] if [cell.strip() for cell in own] != cells]
        known = [n for n in known if len(known) > 1 or not any(own[n : n + 1] == [cells[n]] for own in repeats)]
        if len(known) > 1 or (known and _filled(cells) >= usual):
            return index, True
        if _filled(cells) >= usual and not cells[0].startswith("#") and _is_data(cells, rows[index + 1 :]):
            break
    start = next(index for index, cells in enumerate(rows) if _filled(cells) >= usual)
    is_header = reading.other_headers and not _is_data([cell.strip() for cell in rows[start]], rows[start + 1 :])
    # With no header, a short first row is more likely a record with an empty cell than a title.
    return (start, True) if is_header and start < TITLE_ROWS else (0, False)


def table_of(source: str, grid: Iterable[Cells], reading: Reading, advice: str) -> Table:
    """Every cell stays text, so `NA` and `007` survive. `advice` says how to mend a row of the wrong width."""
    grid = (row for row in grid if isinstance(row[1], str) or _filled(row[1]))
    sample = list(islice(grid, SAMPLE_ROWS))
    sound = [(number, cells) for number, cells in sample if isinstance(cells, list)]
    if not sound:
        return Table(source, [], [Row.bad(source, number, str(problem)) for number, problem in sample])
    start, has_header = _find_start([cells for _, cells in sound], reading)
    first_line, header = sound[start][0], [cell.strip() for cell in sound[start][1]]
    if not has_header:
        header = [""] * Counter(len(cells) for _, cells in sound).most_common(1)[0][0]
    # A separator at the end of each line makes no column.
    while not header[-1] and not any(_filled(cells[len(header) - 1 : len(header)]) for _, cells in sound[start:]):
        header.pop()
    columns = [name or str(index) for index, name in enumerate(header)]
    columns = [f"{name} ({index})" if columns.count(name) > 1 else name for index, name in enumerate(columns)]

    def rows() -> Iterator[Row]:
        for number, cells in chain(sample, grid):
            if number < first_line + has_header:
                continue
            if isinstance(cells, str):
                yield Row.bad(source, number, cells)
            elif len(cells) < len(columns) or _filled(cells[len(columns) :]):
                yield Row.bad(source, number, f"{len(cells)} cells where the table has {len(columns)}. {advice}")
            elif not (has_header and all(cell.strip() == name for cell, name in zip(cells, header, strict=False))):
                yield Row(dict(zip(columns, cells, strict=False)), source, number)  # files that were joined repeat it

    table = Table(source, columns, rows(), headerless=not has_header)
    table.remarks += [f"The header is in line {first_line}, and what stands above it is not read"] * bool(start)
    return table
