"""Excel workbooks. `book.xlsx#Name` picks a sheet."""

import datetime
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from nlpexp.data.formats.base import TITLE_ROWS
from nlpexp.data.formats.grids import Cells, table_of
from nlpexp.data.rows import Reading, Table, plain_name
from nlpexp.errors import DataError, suggest


def split_sheet(path: Path) -> tuple[Path, str | None]:
    match = re.fullmatch(r"(.*\.xls[xm])#(.+)", path.name, re.IGNORECASE)
    return (path.with_name(match[1]), match[2]) if match and not path.exists() else (path, None)


def _text(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value).replace("_x000D_", "")


def _grid(sheet: Any) -> Iterator[Cells]:
    sheet.reset_dimensions()  # some writers state them wrongly
    width = 0
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if errors := [cell for cell in cells if cell.data_type == "e"]:
            yield number, f"the cell {errors[0].coordinate} holds the error {errors[0].value}. Mend it in the workbook."
            continue
        texts = [_text(cell.value) for cell in cells]
        width = max(width, len(texts))  # a row ends at its last filled cell
        yield number, texts + [""] * (width - len(texts))


def read_excel(path: Path, reading: Reading) -> Table:
    import openpyxl

    file, wanted = split_sheet(path)
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles
            # As a stream, since openpyxl judges a path by its extension. Formulas give their last results.
            book = openpyxl.load_workbook(file.open("rb"), read_only=True, data_only=True)
            tops = {sheet.title: list(islice(_grid(sheet), TITLE_ROWS)) for sheet in book.worksheets}
    except Exception as error:  # zip, XML and openpyxl each raise their own
        raise DataError(
            f"{file} is not a readable Excel workbook ({error}). Unpack it, or save it as .xlsx."
        ) from error
    if wanted is not None and wanted not in tops:
        raise DataError(f"{file} has no sheet '{wanted}'. {suggest(wanted, tops)}")
    filled = [name for name, top in tops.items() if any(any(cells) for _, cells in top)]
    named = [
        name for name in filled if any(plain_name(cell) in reading.names for _, cells in tops[name] for cell in cells)
    ]
    candidates = [wanted] if wanted else named or filled or list(tops)[:1]
    if len(candidates) != 1:
        raise DataError(
            f"{file} has the sheets {', '.join(candidates)}. Name one, as in '{file}#{''.join(candidates[:1])}'."
        )
    table = table_of(str(path), _grid(book[candidates[0]]), reading, "Keep the table's cells under its header.")
    if len(filled) > 1 and not wanted:
        table.remark(f"Of several sheets, {candidates[0]} is read")
    return table
