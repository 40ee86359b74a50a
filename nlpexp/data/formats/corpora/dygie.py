"""DyGIE's layout, as SciERC has it: a document's `sentences`, and spans that count words through all of them."""

from collections.abc import Iterator
from pathlib import Path

from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.formats.objects import json_rows
from nlpexp.data.formats.tools.marked import NO_SPANS
from nlpexp.data.offsets import UNITS_COLUMN
from nlpexp.data.rows import Reading, Row, Table


def fits(file: Glimpse) -> bool:
    documents = (row["sentences"] for row in file.objects if isinstance(row.get("sentences"), list) and "ner" in row)
    return any(isinstance(words, list) for sentences in documents for words in sentences)


def _sentences(row: Row, document: int) -> Iterator[Row]:
    before = 0
    for words, spans in zip(row.values["sentences"], row.values["ner"], strict=True):
        own = [[start - before, end - before, kind] for start, end, kind, *_ in spans]
        values = {"tokens": words, "ner": own or NO_SPANS, UNITS_COLUMN: "words_inclusive"}
        yield Row(values, row.source, row.line, document=document)
        before += len(words)


def read(path: Path, reading: Reading) -> Table:
    def rows() -> Iterator[Row]:
        for document, row in enumerate(json_rows(path, reading.encoding), 1):
            try:
                yield from [row] if row.problem else list(_sentences(row, document))
            except (KeyError, TypeError, ValueError):
                yield Row.bad(row.source, row.line, "ner must have a list of [start, end, type] for each of sentences.")

    return Table(str(path), ["tokens", "ner", UNITS_COLUMN], rows())


FORMAT = FileFormat("dygie", read, fits, ("json",))
