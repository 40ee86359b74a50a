"""Excel workbooks. `book.xlsx#Name` picks a sheet."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from nlpexp.data.formats.base import TITLE_ROWS
from nlpexp.data.formats.grids import Cells, table_of
from nlpexp.data.rows import Reading, Table, plain_name
from nlpexp.data.text import MAX_LINE
from nlpexp.errors import DataError, suggest

MAX_PACKING = 300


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
    """The rows that have something."""
    from openpyxl.utils import get_column_letter

    sheet.reset_dimensions()  # some writers state them wrongly
    # openpyxl would pad each row up to its last styled cell, which may be thousands of columns away.
    sheet._get_row = lambda cells, *_: [cell for cell in cells if cell["value"] is not None]
    width = 0
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if not cells:
            continue
        if error := next((cell for cell in cells if cell["data_type"] == "e"), None):
            place = f"{get_column_letter(error['column'])}{number}"
            yield number, f"the cell {place} holds the error {error['value']}. Mend it in the workbook."
        elif filled := {cell["column"]: text for cell in cells if (text := _text(cell["value"]))}:
            width = max(width, *filled)
            texts = [""] * width
            for column, text in filled.items():
                texts[column - 1] = text
            yield number, texts


def _require_small_cells(file: Path) -> None:
    """Before openpyxl reads one whole. A workbook is packed XML, so a small file can hold a vast text."""
    with zipfile.ZipFile(file) as archive:
        for part in (part for part in archive.infolist() if part.file_size > MAX_LINE and ".xml" in part.filename):
            with archive.open(part) as stream:
                blocks = iter(partial(stream.read, MAX_LINE), b"")
                is_bloated = part.file_size > MAX_PACKING * part.compress_size
                if is_bloated or any(len(block) == MAX_LINE and b"<" not in block for block in blocks):
                    raise DataError(
                        f"{file} unpacks to {part.file_size:,} bytes, most of it in vast cells; the limit for one is "
                        f"{MAX_LINE:,} characters. Split them, or save the sheet as CSV."
                    )


def read_excel(path: Path, reading: Reading) -> Table:
    import openpyxl

    file, wanted = split_sheet(path)
    try:
        _require_small_cells(file)
        with warnings.catch_warnings(action="ignore"):  # about styles
            # As a stream, since openpyxl judges a path by its extension. Formulas give their last results.
            book = openpyxl.load_workbook(file.open("rb"), read_only=True, data_only=True)
            tops = {sheet.title: list(islice(_grid(sheet), TITLE_ROWS)) for sheet in book.worksheets}
    except DataError:
        raise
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
