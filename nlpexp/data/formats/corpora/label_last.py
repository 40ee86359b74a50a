"""A text, `@` and its label on each line, as Financial PhraseBank has it."""

import re
from collections.abc import Iterator
from pathlib import Path

from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.rows import Reading, Row, Table
from nlpexp.data.text import read_lines
from nlpexp.errors import DataError

_LABEL = re.compile(r"[\w+-][\w +/-]{0,39}")  # with no dot, as the end of an address has


def _parts(line: str) -> tuple[str, str]:
    text, _, label = line.rpartition("@")
    return text.rstrip("@"), label.strip()


def fits(file: Glimpse) -> bool:
    rows = [(text, label) for text, label in map(_parts, file.filled) if text.strip() and _LABEL.fullmatch(label)]
    if len(rows) < 0.9 * len(file.filled) or file.has_header or 2 * sum("\t" in text for text, _ in rows) > len(rows):
        return False
    labels = {label for _, label in rows}
    if not any(text.endswith(" ") for text, _ in rows[:3]) and len(labels) <= max(10, 0.6 * len(rows)):
        return True
    if file.may_be_raw or {".csv", ".tsv"} & file.suffixes or not 2 <= len(labels) <= 0.6 * len(rows):
        return False
    raise DataError(  # a post may end in a user's name
        f"{file.path} has no column of labels. If each line's label follows its last @ "
        f"({', '.join(sorted(labels)):.80}), add dataset.format=label_last."
    )


def read(path: Path, reading: Reading) -> Table:
    def rows() -> Iterator[Row]:
        for number, line in read_lines(path, reading.encoding):
            text, label = _parts(line)
            if text.strip():
                yield Row({"text": text, "label": label}, str(path), number)
            elif line.strip():
                yield Row.bad(str(path), number, f"expected a text, @ and a label, found {line[:80]!r}.")

    table = Table(str(path), ["text", "label"], rows())
    table.remark("What follows the last @ of each line is read as its label")
    return table


FORMAT = FileFormat("label_last", read, fits)
