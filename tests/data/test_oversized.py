"""A small file that unpacks to a vast one, or a fault at the top of a large one, costs little."""

import gzip
import time
import zipfile
from pathlib import Path

import openpyxl
import pytest
from openpyxl.styles import Font

from nlpexp.data import text
from nlpexp.data.formats import delimited, objects
from nlpexp.errors import DataError
from tests.support.commands import write
from tests.support.reading import texts


def workbook():
    book = openpyxl.Workbook()
    for row in (["text", "label"], ["good", "a"], ["bad", "b"]):
        book.active.append(row)
    return book


def test_styled_cells_in_the_far_corners():
    book = workbook()
    for place in ("A1048576", *(f"XFD{row}" for row in range(1, 2000))):
        book.active[place].font = Font(bold=True)
    book.save("a.xlsx")
    start = time.process_time()
    assert texts("a.xlsx") == [("good", "a"), ("bad", "b")]
    assert time.process_time() - start < 5


def test_a_vast_cell_is_refused_unread(monkeypatch):
    workbook().save("small.xlsx")
    with zipfile.ZipFile("small.xlsx") as small, zipfile.ZipFile("a.xlsx", "w", zipfile.ZIP_DEFLATED) as large:
        for name in small.namelist():
            large.writestr(
                name, small.read(name).replace(b">good<", b">" + b"a" * 2 * text.MAX_LINE + b"<"), compresslevel=1
            )
    monkeypatch.setattr(openpyxl, "load_workbook", None)
    with pytest.raises(DataError, match="vast cells"):
        texts("a.xlsx")


@pytest.mark.parametrize("blank", [b"\n", b",\r\n"])
def test_endless_blank_lines(blank, monkeypatch):
    monkeypatch.setattr(text, "MAX_BLANK_LINES", 5000)
    Path("a.gz").write_bytes(gzip.compress(b"text,label\ngood,a\n" + blank * 100_000))
    with pytest.raises(DataError, match=r"a\.gz:5003: over 5,000 lines are blank"):
        texts("a.gz")


@pytest.mark.parametrize(
    ("opening", "row", "message"),
    [
        ('text,label\n"never closed,a\n', "more of it,b\n", r"a:2: broken quoting"),
        ('text,label\n"never closed,a\n', 'more of \\"it\\",b\n', r"a:\d: "),
        ('{"text": "never closed\n', '{"text": "more", "label": 1}\n', r"a:1: not valid JSON"),
    ],
)
def test_an_unclosed_quote_is_named_without_reading_on(opening, row, message, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_LINE", 1000)
    monkeypatch.setattr(delimited, "LINES_AFTER_FAULT", 1000)
    monkeypatch.setattr(objects, "ROWS_AFTER_FAULT", 1000)
    Path("a").write_bytes((opening + row * 20_000).encode() + b"\xff")  # which would be the error, if it were reached
    with pytest.raises(DataError, match=message):
        texts("a")


def test_a_fault_late_in_a_file_still_decides_its_quoting():
    rows = [(f"text {n}", "a") for n in range(3000)] + [('"an open quote', "b"), ("last", "a")]
    assert texts(write("a.tsv", "text\tlabel\n" + "".join(f"{a}\t{b}\n" for a, b in rows))) == rows
