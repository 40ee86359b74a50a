"""From rows of cells to a table: what CSV, TSV and Excel share. It finds the header, if there is one."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest

from nlpexp.data import language
from nlpexp.data.formats.base import TITLE_ROWS
from nlpexp.data.profile import DATE, FEW_ROWS, MISSING, NUMBER, Profile, count_words
from nlpexp.data.rows import SAMPLE_ROWS, Reading, Row, Table, listed, plain_name
from nlpexp.errors import DataError

Cells = tuple[int, list[str] | str]
"""A line number with its cells, or with what is wrong there."""


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _is_data(first: list[str], rest: list[list[str]]) -> bool:
    """Whether a row with no usual name in it is a record: a header's cells are short, and unlike those below them."""
    for index, cell in enumerate(first):
        below = {_shape(values[index].strip()) for values in rest if index < len(values)}
        if re.fullmatch(r"(O|[BI]-\S+)( (O|[BI]-\S+))+", cell) or isinstance(listed(cell), list):
            return True
        if cell and (
            _shape(cell) in below or re.fullmatch(r"-?\d+([.,]\d+)?|.*\w ?[.!?。！？]|.*\.(wav|flac|mp3|ogg)", cell)
        ):
            return True
    return any(
        len(cell.split()) > (6 if len(first) > 1 else 4) or len(cell) > 60 or language.count(language.HAN, cell) > 8
        for cell in first
    )


def _is_typed(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or DATE.fullmatch(cell)) or cell.casefold() in ("true", "false")


def _names_its_columns(first: list[str], rest: list[list[str]]) -> bool:
    """Whether a row has words above all columns of numbers, dates or truths, or counts the columns as pandas does."""
    columns = [[cell.strip() for cell in column if cell.strip()] for column in zip_longest(*rest, fillvalue="")]
    typed = [len(column) >= FEW_ROWS and all(map(_is_typed, column)) for column in columns]
    counted = first[not first[0] :]
    if len(counted) > 1 and counted == list(map(str, range(len(counted)))):
        return any(Profile(column).kind == "text" for column in columns)
    above = [cell for cell, is_typed in zip(first, typed, strict=False) if is_typed and cell]
    is_record = any(re.fullmatch(r".*\w ?[.!。！]", cell) or len(cell) > 100 for cell in first)
    return bool(above) and not is_record and not any(_is_typed(cell) or cell in MISSING for cell in above)


def _is_odd(first: list[str], rest: list[list[str]]) -> bool:
    """Whether a row of single words stands above a column in which every cell has several."""
    if len(rest) < FEW_ROWS or not all(re.fullmatch(r"[A-Za-z_]+", cell) for cell in first):
        return False
    return any(all(count_words(cell) > 2 for cell in column) for column in zip(*rest, strict=False))


def _traits(cell: str) -> tuple[bool, ...]:
    """What cells often have, and the name of a column does not."""
    words = len(cell.split()) + language.count(language.HAN, cell) // 5
    return words > 1, words > 4, *(bool(re.search(mark, cell)) for mark in (r"^[-+]?\d", r"\d$", r"\W$", r"\w[./@]\w"))


def _is_header(first: list[str], rest: list[list[str]], reading: Reading) -> bool:
    """Whether a row is set apart from those below it, or speaks as headers do."""
    if _names_its_columns(first, rest):
        return True
    if _is_data(first, rest):
        return False
    if not first[0] or (any(re.fullmatch(r"[a-z]+(_[a-z]+)+", cell) for cell in first) and " " not in "".join(first)):
        return True
    for index, cell in enumerate(first):
        words = re.findall(r"[^\W_]+", cell.casefold())
        if len(words) == 2 and set(words) & set(reading.names):
            return True
        below = [_traits(cells[index].strip()) for cells in rest if _filled(cells[index : index + 1])]
        for trait, *others in zip(_traits(cell), *below, strict=True):
            if others and not trait and sum(others) >= 0.9 * len(others):
                return True
    return False


def _find_start(rows: list[list[str]], reading: Reading) -> tuple[int, bool]:
    """How many rows are a title, and whether the next is a header."""
    filled = list(map(_filled, rows))
    usual = Counter(filled).most_common(1)[0][0]
    if not _filled(rows[0][:1]) and all(_filled(cells[:1]) for cells in rows[1:]):
        filled[0] += 1  # pandas and R leave their index without a name
    for index, cells in enumerate(rows[:TITLE_ROWS]):
        cells = [cell.strip() for cell in cells]
        known = [column for column, cell in enumerate(cells) if plain_name(cell) in reading.names]
        # A label may be called "text" too, but then it recurs.
        repeats = [row for row in rows[index + 1 :] if [cell.strip() for cell in row] != cells]
        known = [n for n in known if len(known) > 1 or not any(row[n : n + 1] == [cells[n]] for row in repeats)]
        # Beside a clip it is a transcript, such as "start".
        is_alone = len(known) == 1 and any(re.fullmatch(r".*\.(wav|flac|mp3|ogg)", cell) for cell in cells)
        if len(known) > 1 or (known and filled[index] >= usual and not is_alone):
            return index, True
        if filled[index] >= usual and not cells[0].startswith("#") and _is_data(cells, rows[index + 1 :]):
            break
    start = next(index for index, count in enumerate(filled) if count >= usual)
    is_header = reading.header
    if not isinstance(is_header, bool):
        first, rest = [cell.strip() for cell in rows[start]], rows[start + 1 :]
        is_doubtful = reading.header == "auto" and _is_odd(first, rest)
        is_header = reading.other_headers and (
            is_doubtful or not _is_data(first, rest) or _names_its_columns(first, rest)
        )
    if not is_header and usual > 2 and 0 < start < TITLE_ROWS and all(_filled(cells) == 1 for cells in rows[:start]):
        return start, False
    # With no header, a short first row is more likely a record with an empty cell than a title.
    return (start, True) if is_header and start < TITLE_ROWS else (0, False)


def _lacks_row_names(header: list[str], rest: list[list[str]]) -> bool:
    """R's write.table numbers the rows, in a column that its header leaves out."""
    is_wider = len(rest) > 1 and all(len(cells) == len(header) + 1 and cells[0].isdecimal() for cells in rest)
    return is_wider and len({cells[0] for cells in rest}) == len(rest) and any(cells[-1].strip() for cells in rest)


def trimmed(cells: list[str]) -> list[str]:
    """Up to the last that is filled."""
    blank = next((count for count, cell in enumerate(reversed(cells)) if cell.strip()), len(cells))
    return cells[: len(cells) - blank]


def column_names(header: list[str]) -> list[str]:
    """A column without a name is called by its index, which also tells apart two of one name."""
    counts = Counter(names := [name or str(index) for index, name in enumerate(header)])
    return [f"{name} ({index})" if counts[name] > 1 else name for index, name in enumerate(names)]


def ask_about_header(place: str, cells: list[str]) -> DataError:
    return DataError(
        f"{place}: the row {cells!r:.80} could be data, or the names of the columns. Add dataset.header=false if it is "
        "data, and dataset.header=true if not; for predict and evaluate the key is header."
    )


def table_of(source: str, grid: Iterable[Cells], reading: Reading, advice: str) -> Table:
    """Every cell stays text, so `NA` and `007` survive. `advice` says how to mend a row of the wrong width."""
    grid = (row for row in grid if isinstance(row[1], str) or "".join(row[1]).strip())
    sample = list(islice(grid, SAMPLE_ROWS))
    sound = [(number, cells) for number, cells in sample if isinstance(cells, list)]
    if not sound:
        return Table(source, [], [Row.bad(source, number, str(problem)) for number, problem in sample])
    start, has_header = _find_start([cells for _, cells in sound], reading)
    first_line, header = sound[start][0], [cell.strip() for cell in sound[start][1]]
    is_named = any(plain_name(cell) in reading.names for cell in header)
    is_guess = has_header and not is_named and not isinstance(reading.header, bool)
    below = [cells for _, cells in sound[start + 1 :]]
    if is_guess and reading.header == "auto" and not _is_header(header, below, reading):
        raise ask_about_header(f"{source}:{first_line}", header)
    if not has_header:
        header = [""] * Counter(len(cells) for _, cells in sound).most_common(1)[0][0]
    # A separator at the end of each line makes no column.
    header = header[: max(len(trimmed(cells[: len(header)])) for _, cells in sound[start:]) or 1]
    if has_header and _lacks_row_names(header, below):
        header = ["", *header]
    columns = column_names(header)

    def rows() -> Iterator[Row]:
        for number, cells in chain(sample, grid):
            if number < first_line + has_header:
                continue
            if isinstance(cells, str):
                yield Row.bad(source, number, cells)
            elif len(cells) < len(columns) or "".join(cells[len(columns) :]).strip():
                yield Row.bad(source, number, f"{len(cells)} cells where the table has {len(columns)}. {advice}")
            elif not (
                has_header and cells[0].strip() == header[0] and list(map(str.strip, cells[: len(header)])) == header
            ):
                yield Row(dict(zip(columns, cells, strict=False)), source, number)  # files that were joined repeat it

    table = Table(source, columns, rows(), headerless=not has_header)
    if start:
        table.remark(
            f"The {'header is' if has_header else 'rows start'} in line {first_line}, and what is above is not read"
        )
    if is_guess:
        table.remark(f"The row {', '.join(header):.60} is read as the header; if it is data, add dataset.header=false")
    elif has_header and reading.header is False:
        table.remark("The first row has a usual column name, so it is the header in spite of dataset.header=false")
    return table
